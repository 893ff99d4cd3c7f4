//! Schemas in the user's own files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};

use crate::decode::schema::{MAX_REFERENCES, MAX_SCHEMA_BYTES, Schema, guid};
use crate::model::{SchemaKey, SchemaReference, SchemaSource, SchemaType, encoding};

/// One `--schema`, or one line of `[schemas]`.
pub struct LocalSchema {
    /// Which records the schema is for: a schema id, a GUID, or a topic's name or glob.
    pub records: String,
    /// The schema, then any files that it refers to, with commas between. `#NAME` at the end
    /// chooses a Protobuf message.
    pub files: String,
    /// Where relative paths start.
    pub folder: PathBuf,
}

impl LocalSchema {
    pub(super) fn key(&self) -> SchemaKey {
        let text = self.records.trim();
        let bytes = hex::decode(text.replace('-', "")).unwrap_or_default();
        match text.parse() {
            Ok(id) => SchemaKey::Id(id),
            Err(_) if bytes.len() == size_of::<u128>() => SchemaKey::Guid(guid(&bytes)),
            Err(_) => SchemaKey::Topic(text.into()),
        }
    }

    pub(super) fn load(&self) -> Result<Arc<Schema>> {
        let (files, message) = match self.files.rsplit_once('#') {
            Some((files, message)) if !message.contains('/') => (files, Some(message.trim())),
            _ => (&*self.files, None),
        };
        let paths: Vec<_> = files.split(',').map(|name| self.folder.join(name.trim())).collect();
        let compile = |source| Schema::compile(Arc::new(source)).map_err(anyhow::Error::msg);
        (source(&paths[0], &paths[1..], message).and_then(compile))
            .with_context(|| format!("the schema {}", paths[0].display()))
    }
}

fn source(path: &Path, others: &[PathBuf], message: Option<&str>) -> Result<SchemaSource> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let source = match ending.as_str() {
        "avsc" => with_references(SchemaType::Avro, path, others)?,
        "json" => with_references(SchemaType::Json, path, others)?,
        "proto" => with_imports(path, others)?,
        "desc" | "pb" | "binpb" | "protoset" | "dsc" => from_descriptors(&read(path)?, message)?,
        _ => bail!("end its name with .avsc, .proto, .desc or .json, which tells its format"),
    };
    let is_protobuf = source.schema_type == SchemaType::Protobuf;
    ensure!(message.is_none() || is_protobuf, "only Protobuf has messages to choose with `#`");
    Ok(SchemaSource { message: message.map(str::to_owned), ..source })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), MAX_SCHEMA_BYTES as u64 + 1);
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_SCHEMA_BYTES, "it is larger than {} MiB", MAX_SCHEMA_BYTES >> 20);
    Ok(bytes)
}

fn read_text(path: &Path) -> Result<String> {
    let text = encoding::decode(&read(path)?).map(|text| text.into_owned());
    text.with_context(|| format!("cannot read {} as text; save it as UTF-8", path.display()))
}

fn with_references(
    schema_type: SchemaType,
    path: &Path,
    others: &[PathBuf],
) -> Result<SchemaSource> {
    let reference = |other: &PathBuf| {
        let relative = path.parent().and_then(|folder| other.strip_prefix(folder).ok());
        let name = relative.or(other.file_name().map(Path::new)).unwrap_or(other);
        Ok(SchemaReference { name: name.to_string_lossy().into_owned(), text: read_text(other)? })
    };
    let references = others.iter().map(reference).collect::<Result<_>>()?;
    Ok(SchemaSource { schema_type, text: read_text(path)?, references, message: None })
}

/// Loads a `.proto` file with its imports. Each is looked for among `others`, then in the file's
/// folder and its ancestors. One that is not found is left to the compiler, which has the
/// well-known ones built in.
fn with_imports(path: &Path, others: &[PathBuf]) -> Result<SchemaSource> {
    let imports_of = |name: &str, text: &str| match protox::file::File::from_source(name, text) {
        Ok(file) => Ok(file.file_descriptor_proto().dependency.clone()),
        Err(error) => Err(anyhow!("it is not valid Protobuf: {error:?}")),
    };
    let (text, absolute) = (read_text(path)?, std::path::absolute(path)?);
    let mut wanted = imports_of(&path.display().to_string(), &text)?;
    let mut references = Vec::<SchemaReference>::new();
    while let Some(name) = wanted.pop().filter(|_| references.len() <= MAX_REFERENCES) {
        let given = others.iter().filter(|other| other.ends_with(&name)).cloned();
        let nearby = absolute.ancestors().skip(1).map(|folder| folder.join(&name));
        if references.iter().all(|known| known.name != name)
            && let Some(found) = given.chain(nearby).find(|candidate| candidate.is_file())
        {
            let text = read_text(&found)?;
            wanted.extend(imports_of(&name, &text)?);
            references.insert(0, SchemaReference { name, text });
        }
    }
    Ok(SchemaSource { schema_type: SchemaType::Protobuf, text, references, message: None })
}

/// Loads a descriptor set from `protoc --descriptor_set_out` or `buf build`. The schema is the file
/// that declares `message`, or else the last file, which is the one that was compiled.
fn from_descriptors(bytes: &[u8], message: Option<&str>) -> Result<SchemaSource> {
    let set = FileDescriptorSet::decode(bytes).ok().filter(|set| !set.file.is_empty());
    let mut files = set.context("it is not a set of Protobuf descriptors")?.file;
    let declares = |file: &FileDescriptorProto| {
        let Some(name) = message else { return false };
        let local = name.strip_prefix(file.package()).and_then(|it| it.strip_prefix('.'));
        let outermost = local.unwrap_or(name).split('.').next();
        file.message_type.iter().any(|it| Some(it.name()) == outermost)
    };
    let own = files.remove(files.iter().rposition(declares).unwrap_or(files.len() - 1));
    // A set may hold a whole company's schemas, and a recording should carry only what it needs.
    let (mut wanted, mut references) = (own.dependency.clone(), Vec::new());
    let encoded = |file: FileDescriptorProto| {
        BASE64_STANDARD
            .encode(FileDescriptorProto { source_code_info: None, ..file }.encode_to_vec())
    };
    while let Some(name) = wanted.pop() {
        if let Some(index) = files.iter().position(|file| file.name() == name) {
            let file = files.remove(index);
            wanted.extend(file.dependency.iter().cloned());
            references.insert(0, SchemaReference { name, text: encoded(file) });
        }
    }
    let schema_type = SchemaType::Protobuf;
    Ok(SchemaSource { schema_type, text: encoded(own), references, message: None })
}
