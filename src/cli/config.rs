//! The config file. `docs/config.md` describes it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::contexts::{Chosen, Contexts};
use super::logging::user_folder;
use super::schemas::SchemaFiles;
use crate::decode::Mapping;
use crate::model::text::{pasted_flaw, suggest};
use crate::model::{Preset, encoding};
use crate::observe::{Contract, Prices, Settings};
use crate::session::{Analysis, Threads};

const VERSION: u32 = 1;
/// Keys that users put at the top level by mistake, each with advice on where it belongs.
const MISPLACED: [(&str, &str); 3] = [
    ("read_only", "put it in a [contexts.NAME] table"),
    ("context", "write [contexts.NAME] for a context, and `default_context` to choose one"),
    ("webhook", "give the URL in FAULTDECK_WEBHOOK"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: Option<u32>,
    pub bus: Option<String>,
    pub control_bus: Option<String>,
    pub namespace: Option<String>,
    pub group_prefix: Option<String>,
    pub secret_file: Option<PathBuf>,
    pub schema_registry: Option<toml::Value>,
    pub schemas: SchemaFiles,
    pub theme: Option<String>,
    pub ascii: bool,
    pub price_list: Option<PathBuf>,
    #[serde(rename = "preset")]
    pub presets: Vec<Preset>,
    pub client: toml::Table,
    pub control_client: toml::Table,
    pub contexts: Contexts,
    pub default_context: Option<String>,
    /// The selected context, whose settings have replaced those above.
    #[serde(skip)]
    pub chosen: Option<Chosen>,
    // These four are parsed into `analysis`. They are listed so that they are not unknown keys.
    #[serde(rename = "mapping")]
    _mapping: IgnoredAny,
    #[serde(rename = "detect")]
    _detect: IgnoredAny,
    #[serde(rename = "prices")]
    _prices: IgnoredAny,
    #[serde(rename = "effect")]
    _effect: IgnoredAny,
    #[serde(skip)]
    pub analysis: Analysis,
    /// The part of `analysis` that flags gave.
    #[serde(skip)]
    pub mapped: Analysis,
    #[serde(skip)]
    pub threads: Threads,
    /// The config file's folder, against which its relative paths are resolved.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Config {
    /// Loads the `given` file, or else the user's default one. The working directory is not
    /// searched, because a config file can name a command to run.
    pub fn load(given: Option<&Path>) -> Result<Self> {
        let usual =
            user_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("config.toml"));
        let Some(path) = given.or(usual.as_deref().filter(|path| path.exists())) else {
            return Ok(Self::default());
        };
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut config = read_text(path)
            .and_then(|text| Self::parse(&text, folder))
            .with_context(|| path.display().to_string())?;
        config.secret_file = config.secret_file.map(|file| folder.join(file));
        config.price_list = config.price_list.map(|file| folder.join(file));
        folder.clone_into(&mut config.folder);
        Ok(config)
    }

    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let tables: toml::Table = from_toml(text)?;
        if let Some(version) = tables.get("version").and_then(toml::Value::as_integer)
            && version != i64::from(VERSION)
        {
            bail!("it is version {version}, and this faultdeck reads version {VERSION}; upgrade");
        }
        if let Some((key, place)) = MISPLACED.iter().find(|(key, _)| tables.contains_key(*key)) {
            bail!("`{key}` is no key of the file itself; {place}");
        }
        let config: Self = from_toml(text)?;
        Ok(Self { analysis: analysis_in(text, folder)?, ..config })
    }

    pub fn client(&self) -> BTreeMap<String, String> {
        self.settings(&self.client)
    }

    pub fn control_client(&self) -> BTreeMap<String, String> {
        self.settings(&self.control_client)
    }

    fn settings(&self, table: &toml::Table) -> BTreeMap<String, String> {
        let mut settings = flatten(table);
        for (key, value) in &mut settings {
            // `probe` is not a path: it tells librdkafka to search the system's usual locations.
            let is_path = key.ends_with(".location") || key == "checkpoint.dir";
            if is_path && !["", "probe"].contains(&value.as_str()) {
                *value = self.folder.join(&value).display().to_string();
            }
        }
        settings
    }
}

/// The `[mapping]`, `[detect]` and `[prices]` tables and the `effect` of a config file or an
/// experiment in `folder`.
pub fn analysis_in(text: &str, folder: &Path) -> Result<Analysis> {
    /// Read only so that a mistake is reported with its line.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Checked {
        #[serde(rename = "mapping")]
        _mapping: Mapping,
        #[serde(rename = "detect")]
        _detect: Settings,
        #[serde(rename = "prices")]
        _prices: Prices,
        effect: Option<Tools>,
    }
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "`effect` takes a tool's name or a list, like [\"refund\", \"send_*\"]"
    )]
    enum Tools {
        One(String),
        Several(Vec<String>),
    }
    let effect = from_toml::<Checked>(text)?.effect;
    let (mut tables, mut analysis) =
        (from_toml::<BTreeMap<String, serde_json::Value>>(text)?, Analysis::default());
    analysis.0.extend(Analysis::TABLES.into_iter().filter_map(|name| tables.remove_entry(name)));
    analysis.0.remove("effect");
    match effect {
        Some(Tools::One(tool)) => analysis.add_effects(&[tool]),
        Some(Tools::Several(tools)) => analysis.add_effects(&tools),
        None => {}
    }
    if let Some(drift) = analysis.0.get_mut("detect").and_then(|it| it.get_mut("schema_drift")) {
        inline_schemas(drift, folder)?;
    }
    Ok(analysis)
}

/// Replaces each schema's file name with the file's text, so that a recording includes the schema.
fn inline_schemas(rule: &mut serde_json::Value, folder: &Path) -> Result<()> {
    let schemas = rule.get_mut("schemas").and_then(serde_json::Value::as_object_mut);
    for schema in schemas.into_iter().flat_map(|schemas| schemas.values_mut()) {
        if let Some(name) = schema.as_str().filter(|text| !Contract::is_inline(text)) {
            let file = folder.join(name);
            let named = || format!("the schema {}", file.display());
            let text = read_text(&file).with_context(named)?;
            Contract::compile(&text).map_err(anyhow::Error::msg).with_context(named)?;
            *schema = text.into();
        }
    }
    let agents = rule.get_mut("agents").and_then(serde_json::Value::as_object_mut);
    let mut exceptions = agents.into_iter().flat_map(|agents| agents.values_mut());
    exceptions.try_for_each(|rule| inline_schemas(rule, folder))
}

/// Reads a text file of at most 1 MiB, in UTF-8 or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, 1)
}

pub fn read_text_up_to(path: &Path, mebibytes: u64) -> Result<String> {
    let limit = mebibytes << 20;
    let file = std::fs::File::open(path).context("cannot open it")?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        bail!("it is larger than {mebibytes} MiB");
    }
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).context("cannot read it")?;
    let text = encoding::decode(&bytes).context("cannot read it as text; save it as UTF-8")?;
    Ok(text.into_owned())
}

/// Parses TOML. An error gives the line's number but does not quote it, as it may hold a password.
pub fn from_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        if let Some(key) = quoted.next().filter(|_| error.message().starts_with("unknown field")) {
            return anyhow!("line {line}: unknown key `{key}`; {}", suggest(key, quoted));
        }
        let flaw = text.lines().nth(line - 1).and_then(pasted_flaw);
        anyhow!("line {line}: {}", flaw.unwrap_or(&error.message().replace("u32", "a number")))
    })
}

/// Flattens nested tables into dotted keys, since TOML reads `sasl.username` as a nested table.
pub fn flatten(table: &toml::Table) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        match value {
            toml::Value::Table(inner) => {
                settings.extend(
                    flatten(inner)
                        .into_iter()
                        .map(|(rest, value)| (format!("{key}.{rest}"), value)),
                );
            }
            toml::Value::String(text) => drop(settings.insert(key.clone(), text.clone())),
            other => drop(settings.insert(key.clone(), other.to_string())),
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Config::parse(text, Path::new("")).err().unwrap().to_string()
    }

    #[test]
    fn client_settings_read_with_or_without_quotes() {
        let config = Config::parse(
            "[client]\r\nsasl.username = 'u'\r\n\"linger.ms\" = 5\r\n",
            Path::new(""),
        )
        .unwrap();
        let expected = [("linger.ms", "5"), ("sasl.username", "u")];
        assert_eq!(config.client(), expected.map(|(k, v)| (k.to_owned(), v.to_owned())).into());
    }

    #[test]
    fn paths_among_client_settings_start_from_the_file() {
        let text = "[client]\ncheckpoint.dir = 'marks'\nssl.ca.location = 'probe'\n\
                    ssl.certificate.location = '/keys/me.pem'\nssl.key.location = 'me.key'";
        let config = Config::parse(text, Path::new("")).unwrap();
        let values = Config { folder: "/etc/deck".into(), ..config }.client().into_values();
        let expected = ["/etc/deck/marks", "probe", "/keys/me.pem", "/etc/deck/me.key"];
        assert_eq!(values.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn mistakes_name_their_line_and_never_quote_it() {
        assert_eq!(
            refusal("\nnamspace = 'x'"),
            "line 2: unknown key `namspace`; did you mean `namespace`?"
        );
        let unquoted = refusal("[client]\nsasl.password = hunter2");
        assert!(unquoted.starts_with("line 2") && !unquoted.contains("hunter2"), "{unquoted}");
        assert!(refusal("read_only = true").contains("[contexts.NAME]"));
        assert!(refusal("version = 2\nnew_key = 1").contains("version 2"));
    }
}
