//! Where schemas come from: flags, then the environment, then the config file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::config::{Config, flatten, read_text};
use super::connection::variable;
use crate::model::text::suggest;
use crate::registry::{Access, Catalog, LocalSchema, Login};

const KEYS: [&str; 9] = [
    "url",
    "user",
    "password",
    "token",
    "token_file",
    "headers",
    "ca_file",
    "cert_file",
    "key_file",
];

/// The URL stays a string here, because clap's error would print a rejected value with its
/// password.
#[derive(clap::Args)]
#[command(next_help_heading = "Events")]
pub struct SchemaArgs {
    #[arg(
        long,
        global = true,
        value_name = "URL",
        help = "Read Avro and Protobuf with the schemas of this registry [env: FAULTDECK_SCHEMA_REGISTRY]"
    )]
    schema_registry: Option<String>,
    /// Also trust the certificate authorities in this PEM file for the registry
    #[arg(long, global = true, value_name = "FILE")]
    schema_registry_ca: Option<PathBuf>,
    /// The schema of an id or a topic: 7=claim.avsc, or orders=shop.proto#Order
    #[arg(long, global = true, value_name = "ID|TOPIC=FILE")]
    schema: Vec<String>,
}

/// The config file's `[schemas]`, in the order in which they apply.
#[derive(Default)]
pub struct SchemaFiles(Vec<(String, String)>);

impl<'de> Deserialize<'de> for SchemaFiles {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut files: Vec<_> =
            flatten(&toml::Table::deserialize(deserializer)?).into_iter().collect();
        // A TOML table has no order, so sort it: exact names before globs, and longer globs first.
        files.sort_by_key(|(records, _)| {
            (records.contains(['*', '?']), std::cmp::Reverse(records.len()))
        });
        Ok(Self(files))
    }
}

impl SchemaArgs {
    /// Sets the schema catalogs in `config`. `config.mapped`, which is used to judge an
    /// experiment's recording, gets one only if a flag asks for it: a verdict must not depend on
    /// the reader's config.
    pub fn apply(&self, config: &mut Config) -> Result<()> {
        let of_flag = |flag: &String| {
            let parts = flag.split_once('=').filter(|(records, _)| !records.trim().is_empty());
            let (records, files) = parts.context(
                "--schema must say which records the file is for, as in 7=claim.avsc or TOPIC=claim.avsc",
            )?;
            Ok(LocalSchema { records: records.into(), files: files.into(), folder: PathBuf::new() })
        };
        let mut files = self.schema.iter().map(of_flag).collect::<Result<Vec<_>>>()?;
        files.extend(config.schemas.0.iter().cloned().map(|(records, files)| LocalSchema {
            records,
            files,
            folder: config.folder.clone(),
        }));
        let catalog = Catalog::new(&files, self.access(config)?.as_ref())?;
        if self.schema_registry.is_some() || !self.schema.is_empty() {
            config.mapped.use_catalog(catalog.clone());
        }
        config.analysis.use_catalog(catalog);
        Ok(())
    }

    fn access(&self, config: &Config) -> Result<Option<Access>> {
        let table = config.schema_registry.as_ref();
        let in_file = table.map(|table| access_in(table, &config.folder)).transpose();
        let mut access =
            in_file.context("[schema_registry] in the config file")?.unwrap_or_default();
        let variable = |name| variable(name).filter(|_| !(config.is_pinned() && table.is_some()));
        if let Some(url) =
            self.schema_registry.clone().or_else(|| variable("FAULTDECK_SCHEMA_REGISTRY"))
        {
            // One registry's credentials are not sent to another.
            let is_same =
                ["", url.trim_end_matches('/')].contains(&access.url.trim_end_matches('/'));
            access = Access { url, ..if is_same { access } else { Access::default() } };
        }
        if let Some(token) = super::connection::variable("FAULTDECK_SCHEMA_REGISTRY_TOKEN")
            && !(config.is_pinned() && access.login.is_some())
        {
            access.login = Some(Login::Bearer(token.trim().to_owned()));
        }
        access.ca_file = self.schema_registry_ca.clone().or(access.ca_file);
        Ok((!access.url.is_empty()).then_some(access))
    }
}

/// Parses `[schema_registry]` without serde, whose errors would quote a password of the wrong type.
fn access_in(setting: &toml::Value, folder: &Path) -> Result<Access> {
    let table = match setting {
        toml::Value::String(url) => return Ok(Access { url: url.clone(), ..Access::default() }),
        toml::Value::Table(table) => table,
        _ => bail!("it must be a URL or a table"),
    };
    let (mut values, mut headers) = (flatten(table), Vec::new());
    for (key, value) in &values {
        match key.strip_prefix("headers.") {
            Some(name) => headers.push((name.to_owned(), value.clone())),
            None => {
                ensure!(
                    KEYS.contains(&key.as_str()),
                    "unknown key `{key}`; {}",
                    suggest(key, KEYS)
                );
            }
        }
    }
    ensure!(!values.contains_key("headers"), "`headers` must be a table");
    let mut path = |key| values.remove(key).map(|name| folder.join(name));
    let (ca_file, token_file) = (path("ca_file"), path("token_file"));
    let identity = match (path("cert_file"), path("key_file")) {
        (None, None) => None,
        (certificate, key) => {
            Some(certificate.zip(key).context("give both `cert_file` and `key_file`")?)
        }
    };
    let read = |file: PathBuf| read_text(&file).with_context(|| file.display().to_string());
    let token = token_file.map(read).transpose()?.or(values.remove("token"));
    let login = match (values.remove("user"), values.remove("password"), token) {
        (None, None, token) => token.map(|token| Login::Bearer(token.trim().to_owned())),
        (Some(user), Some(password), None) => Some(Login::Basic { user, password }),
        _ => bail!("give either `user` and `password`, or a token"),
    };
    Ok(Access { url: values.remove("url").unwrap_or_default(), login, headers, ca_file, identity })
}
