//! The config file's named contexts, each of which says how to reach one environment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Deserialize;

use super::config::Config;
use super::connection::variable;
use crate::bus::Address;
use crate::model::Namespace;
use crate::model::text::suggest;

#[derive(Default, Deserialize)]
pub struct Contexts(BTreeMap<String, Context>);

/// A context inherits none of these settings from the rest of the file, so that one environment's
/// credentials are never sent to another.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [contexts.staging]")]
struct Context {
    bus: Option<String>,
    control_bus: Option<String>,
    namespace: Option<String>,
    group_prefix: Option<String>,
    secret_file: Option<PathBuf>,
    schema_registry: Option<toml::Value>,
    client: toml::Table,
    control_client: toml::Table,
    #[serde(alias = "read-only", alias = "readonly")]
    read_only: bool,
}

pub struct Chosen {
    name: String,
    is_read_only: bool,
    /// It was named by `--context`, so it overrides environment variables.
    is_pinned: bool,
}

/// Two lists of Kafka brokers name one cluster if they have a broker in common.
fn is_same_bus(url: &str, other: &Address) -> bool {
    match (url.parse(), other) {
        (Ok(Address::Kafka { brokers }), Address::Kafka { brokers: others }) => {
            let plain = |broker: &str| {
                broker.trim_end_matches(":9092").to_lowercase().replace("localhost", "127.0.0.1")
            };
            brokers.split(',').any(|one| others.split(',').any(|other| plain(one) == plain(other)))
        }
        (address, other) => address.is_ok_and(|address| address.to_string() == other.to_string()),
    }
}

impl Context {
    fn has_bus(&self, url: &str) -> bool {
        let both = self.bus.as_ref().zip(url.parse().ok());
        both.is_some_and(|(own, other)| is_same_bus(own, &other))
    }

    fn takes_commands_at(&self, address: &Address, namespace: &Namespace) -> bool {
        let own = self.namespace.as_ref().map_or(Ok(Namespace::default()), |name| name.parse());
        let url = self.control_bus.as_ref().or(self.bus.as_ref());
        own.is_ok_and(|own| own == *namespace) && url.is_some_and(|url| is_same_bus(url, address))
    }
}

impl Contexts {
    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn find(&self, name: &str) -> Result<(&String, &Context)> {
        let in_any_case =
            || self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        self.0.get_key_value(name).or_else(in_any_case).ok_or_else(|| {
            let remedy = if self.0.is_empty() {
                format!("add [contexts.{name}] to the config file, or name that file with --config")
            } else {
                suggest(name, self.names())
            };
            anyhow!("there is no context `{name}`; {remedy}")
        })
    }
}

impl Config {
    /// Replaces the file's connection settings with those of a context. The context is named by
    /// `flag`, else by `FAULTDECK_CONTEXT`, else by `default_context`. The last two are ignored if
    /// the user names a different bus.
    pub fn choose_context(&mut self, flag: Option<&str>, bus_flag: Option<&str>) -> Result<()> {
        let name = flag.map(str::to_owned).or_else(|| variable("FAULTDECK_CONTEXT"));
        let Some(name) = name.or(self.default_context.clone()) else { return Ok(()) };
        let (name, context) = self.contexts.find(&name)?;
        context.bus.as_ref().with_context(|| format!("the context `{name}` needs a `bus`"))?;
        let is_pinned = flag.is_some();
        let bus = bus_flag.map(str::to_owned).or(variable("FAULTDECK_BUS").filter(|_| !is_pinned));
        if bus.is_some_and(|bus| !context.has_bus(&bus)) {
            ensure!(!is_pinned, "--bus names another bus than the context `{name}`; give only one");
            return Ok(());
        }
        self.chosen =
            Some(Chosen { name: name.clone(), is_read_only: context.read_only, is_pinned });
        let secret_file;
        Context {
            bus: self.bus,
            control_bus: self.control_bus,
            namespace: self.namespace,
            group_prefix: self.group_prefix,
            secret_file,
            schema_registry: self.schema_registry,
            client: self.client,
            control_client: self.control_client,
            read_only: _,
        } = context.clone();
        self.secret_file = secret_file.map(|file| self.folder.join(file));
        Ok(())
    }

    /// Whether `--context` was given.
    pub fn is_pinned(&self) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.is_pinned)
    }

    /// Reads an environment variable that selects a bus or namespace, unless `--context` overrides
    /// it.
    pub fn variable(&self, name: &str) -> Option<String> {
        variable(name).filter(|_| !self.is_pinned())
    }

    /// The context that this bus and namespace belong to, and whether it is read-only. A read-only
    /// context is recognised even if its bus was given directly, for example with `--bus`.
    pub fn context_of(&self, address: &Address, namespace: &Namespace) -> (Option<String>, bool) {
        let mut guarded = self.contexts.0.iter().filter(|(_, context)| context.read_only);
        match &self.chosen {
            // The user may have a read-only and a writable context for one environment.
            Some(chosen)
                if chosen.is_read_only
                    || self.contexts.0[&chosen.name].takes_commands_at(address, namespace) =>
            {
                (Some(chosen.name.clone()), chosen.is_read_only)
            }
            chosen => {
                match guarded.find(|(_, context)| context.takes_commands_at(address, namespace)) {
                    Some((name, _)) => (Some(name.clone()), true),
                    None => (chosen.as_ref().map(|chosen| chosen.name.clone()), false),
                }
            }
        }
    }
}
