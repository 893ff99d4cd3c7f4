//! Protobuf: compiles a schema with its imports, and finds the message that a frame names.

mod prune;
mod read;
mod write;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};
pub use read::read;
pub use write::write;

use crate::model::SchemaSource;

/// A registry does not say what the schema's own file is called.
const OWN_FILE: &str = "faultdeck-schema.proto";

/// Imports that Confluent's serializers do not register, because they expect the reader to have
/// them built in. Each entry is a file's path and its declarations.
const UNREGISTERED: [(&str, &str); 12] = [
    // It declares only options.
    ("confluent/meta.proto", ""),
    ("confluent/type/decimal.proto", DECIMAL),
    ("confluent/types/decimal.proto", DECIMAL),
    ("google/type/date.proto", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/datetime.proto",
        r#"import "google/protobuf/duration.proto";
        message TimeZone { string id = 1; string version = 2; }
        message DateTime {
            int32 year = 1; int32 month = 2; int32 day = 3;
            int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
            oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
        }"#,
    ),
    (
        "google/type/dayofweek.proto",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3;
            THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }",
    ),
    ("google/type/decimal.proto", "message Decimal { string value = 1; }"),
    (
        "google/type/interval.proto",
        r#"import "google/protobuf/timestamp.proto";
        message Interval {
            google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2;
        }"#,
    ),
    ("google/type/latlng.proto", "message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/postal_address.proto",
        "message PostalAddress { int32 revision = 1; string region_code = 2;
            string language_code = 3; string postal_code = 4; string sorting_code = 5;
            string administrative_area = 6; string locality = 7; string sublocality = 8;
            repeated string address_lines = 9; repeated string recipients = 10;
            string organization = 11; }",
    ),
    (
        "google/type/timeofday.proto",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];
const DECIMAL: &str = "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }";

pub struct Codec {
    file: FileDescriptor,
    usual_message: Option<MessageDescriptor>,
}

impl Codec {
    pub fn new(source: &SchemaSource) -> Result<Self, String> {
        let references = source.references.iter().map(|it| (it.name.as_str(), it.text.as_str()));
        let texts = [(OWN_FILE, source.text.as_str())].into_iter().chain(references);
        let files =
            texts.filter(|(name, _)| !is_built_in(name)).map(|(name, text)| parse(name, text));
        let files = Files(files.collect::<Result<_, _>>()?);
        let mut compiler = protox::Compiler::with_file_resolver(files);
        compiler.open_file(OWN_FILE).map_err(|error| error.to_string())?;
        let file = compiler.descriptor_pool().get_file_by_name(OWN_FILE).ok_or("it is empty")?;
        let usual_message = match &source.message {
            None => file.messages().next(),
            Some(name) => {
                let pool = file.parent_pool();
                let in_package = format!("{}.{name}", file.package_name());
                let found =
                    pool.get_message_by_name(name).or(pool.get_message_by_name(&in_package));
                Some(found.ok_or_else(|| format!("it has no message `{name}`"))?)
            }
        };
        Ok(Self { file, usual_message })
    }

    /// The message type to use for records that have no frame.
    pub fn usual_message(&self) -> Option<MessageDescriptor> {
        self.usual_message.clone()
    }

    pub fn message_at(&self, indexes: &[usize]) -> Option<MessageDescriptor> {
        let (first, nested) = indexes.split_first()?;
        let outermost = self.file.messages().nth(*first)?;
        nested.iter().try_fold(outermost, |outer, index| {
            // A map's entry type is a nested message too, but is never a record. If the index
            // points at one, the serializer did not count entry types, so count again without them.
            let counted = outer.child_messages().nth(*index).filter(|it| !it.is_map_entry());
            counted.or_else(|| outer.child_messages().filter(|it| !it.is_map_entry()).nth(*index))
        })
    }
}

fn is_built_in(name: &str) -> bool {
    GoogleFileResolver::new().open_file(name).is_ok()
}

/// `text` is a `.proto` file, or its descriptor in base64.
fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    let binary = BASE64_STANDARD.decode(text.trim()).ok();
    let mut file = match binary.and_then(|it| FileDescriptorProto::decode(&*it).ok()) {
        Some(file) => file,
        None => File::from_source(name, text).map_err(|error| error.to_string())?.into(),
    };
    file.name = Some(name.to_owned());
    prune::prune(&mut file)?;
    Ok(file)
}

/// Gives the compiler its files from memory, so that an import never reaches the disk.
struct Files(Vec<FileDescriptorProto>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.iter().find(|file| file.name() == name) {
            return Ok(File::from_file_descriptor_proto(file.clone()));
        } else if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let (_, declarations) = (UNREGISTERED.iter().find(|(path, _)| *path == name))
            .ok_or_else(|| protox::Error::file_not_found(name))?;
        let folder = name.rsplit_once('/').unwrap_or_default().0;
        let package = folder.replace("/types", "/type").replace('/', ".");
        File::from_source(name, &format!("syntax = \"proto3\"; package {package}; {declarations}"))
    }
}

/// Whether Protobuf's JSON has a notation of its own for the message, as for a timestamp.
fn has_own_notation(message: &MessageDescriptor) -> bool {
    let name = message.full_name().strip_prefix("google.protobuf.").unwrap_or_default();
    // `Any` is left out, because the library would follow nested `Any` values without a limit.
    ["Timestamp", "Duration", "FieldMask", "Struct", "Value", "ListValue"].contains(&name)
        || message.parent_file().name() == "google/protobuf/wrappers.proto"
}
