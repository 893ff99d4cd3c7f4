//! How to reach the bus: flags, then the environment, then the config file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::config::{Config, read_text};
use crate::bus::{Address, ClientSettings};
use crate::control::Secret;
use crate::model::Namespace;
use crate::session::{Endpoint, LinkOptions};

/// Values stay strings here, because clap's error would print a rejected value with its password.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        help = "Use this context of the config file: its bus, credentials, registry and namespace [env: FAULTDECK_CONTEXT]"
    )]
    context: Option<String>,
    #[arg(
        long,
        global = true,
        value_name = "URL",
        help = "HOST:9092, kafka://HOST:9092, amqp://HOST/VHOST or kinesis://REGION [env: FAULTDECK_BUS]"
    )]
    bus: Option<String>,
    #[arg(
        short = 'X',
        global = true,
        value_name = "KEY=VALUE",
        help = "A client setting, as for kcat: -X security.protocol=SASL_SSL"
    )]
    client: Vec<String>,
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        help = "Prefix of the control, status and events topics [default: faultdeck] [env: FAULTDECK_NAMESPACE]"
    )]
    namespace: Option<String>,
    #[arg(
        long,
        global = true,
        value_name = "URL",
        help = "Keep those three topics on another broker [env: FAULTDECK_CONTROL_BUS]"
    )]
    control_bus: Option<String>,
    /// A client setting for --control-bus, to which -X does not apply
    #[arg(short = 'Y', global = true, value_name = "KEY=VALUE")]
    control_client: Vec<String>,
    /// Prefix of the tap's group id, to fit your ACLs [default: faultdeck-]
    #[arg(long, global = true, value_name = "PREFIX")]
    group_prefix: Option<String>,

    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help = "Sign control messages with the secret in this file [or env: FAULTDECK_SECRET]"
    )]
    secret_file: Option<PathBuf>,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn address(url: &str) -> Result<Address> {
    url.parse().map_err(|cause: String| anyhow!(cause))
}

impl ConnectionArgs {
    /// Call this before anything else reads the connection's settings from `config`.
    pub fn choose_context(&self, config: &mut Config) -> Result<()> {
        config.choose_context(self.context.as_deref(), self.bus.as_deref())
    }

    /// Whether `--bus` or `--context` was given. A demo uses a real bus only then, and never
    /// because of the environment or the config file.
    pub fn has_bus_flag(&self) -> bool {
        self.bus.is_some() || self.context.is_some()
    }

    fn bus(&self, config: &Config) -> Option<String> {
        self.bus.clone().or_else(|| config.variable("FAULTDECK_BUS")).or(config.bus.clone())
    }

    pub fn names_a_bus(&self, config: &Config) -> bool {
        self.bus(config).is_some()
    }

    pub fn namespace(&self, config: &Config) -> Result<Namespace> {
        let name = self.namespace.clone().or_else(|| config.variable("FAULTDECK_NAMESPACE"));
        name.or(config.namespace.clone()).map_or_else(
            || Ok(Namespace::default()),
            |name| name.parse().map_err(|cause: String| anyhow!(cause)),
        )
    }

    /// For commands that use only the control topics. If a control bus is given, they need no
    /// `--bus`.
    pub fn control_only(&self, config: &Config) -> Result<LinkOptions> {
        match self.control_endpoint(config)? {
            Some(watched) => self.link(watched, None, config),
            None => self.resolve(config),
        }
    }

    fn control_endpoint(&self, config: &Config) -> Result<Option<Endpoint>> {
        let url = self.control_bus.clone().or_else(|| config.variable("FAULTDECK_CONTROL_BUS"));
        let url = url.or(config.control_bus.clone()).filter(|url| !url.is_empty());
        url.map(|url| self.endpoint(&url, config.control_client(), &self.control_client, config))
            .transpose()
    }

    pub fn resolve(&self, config: &Config) -> Result<LinkOptions> {
        let url = self.bus(config).with_context(|| match config.contexts.names() {
            names if names.is_empty() => {
                "no bus is given; use --bus HOST:9092, FAULTDECK_BUS or the config file".to_owned()
            }
            names => format!("no bus is given; use --context with one of: {}", names.join(", ")),
        })?;
        let watched = self.endpoint(&url, config.client(), &self.client, config)?;
        self.link(watched, self.control_endpoint(config)?, config)
    }

    fn link(
        &self,
        watched: Endpoint,
        control: Option<Endpoint>,
        config: &Config,
    ) -> Result<LinkOptions> {
        let namespace = self.namespace(config)?;
        let commands_go_to = &control.as_ref().unwrap_or(&watched).address;
        let (context, is_read_only) = config.context_of(commands_go_to, &namespace);
        Ok(LinkOptions {
            watched,
            control,
            namespace,
            secret: self.secret(config)?,
            context,
            is_read_only,
        })
    }

    /// For an interceptor, which needs only the control bus and can run with none.
    pub fn resolve_control(&self, config: &Config) -> Result<Option<LinkOptions>> {
        let is_given = self.control_endpoint(config)?.is_some() || self.names_a_bus(config);
        is_given.then(|| self.control_only(config)).transpose()
    }

    /// Like [`Self::resolve_control`], but falls back to the bus at `url` if none is given.
    pub fn resolve_control_or(&self, url: &str, config: &Config) -> Result<LinkOptions> {
        if let Some(link) = self.resolve_control(config)? {
            return Ok(link);
        }
        self.link(self.endpoint(url, config.client(), &self.client, config)?, None, config)
    }

    /// Options for the embedded broker. They ignore the user's client settings and control bus.
    pub fn embedded(&self, address: &Address, config: &Config) -> Result<LinkOptions> {
        Ok(LinkOptions {
            watched: Endpoint { address: address.clone(), settings: ClientSettings::default() },
            control: None,
            namespace: self.namespace(config)?,
            secret: self.secret(config)?,
            context: None,
            is_read_only: false,
        })
    }

    fn endpoint(
        &self,
        url: &str,
        mut values: BTreeMap<String, String>,
        flags: &[String],
        config: &Config,
    ) -> Result<Endpoint> {
        for flag in flags {
            let (key, value) =
                flag.split_once('=').context("a client setting must be written KEY=VALUE")?;
            values.insert(key.trim().to_owned(), value.to_owned());
        }
        let group_prefix = self.group_prefix.clone().or(config.group_prefix.clone());
        let settings = ClientSettings { values, group_prefix, namespace: self.namespace(config)? };
        Ok(Endpoint { address: address(url)?, settings })
    }

    fn secret(&self, config: &Config) -> Result<Option<Secret>> {
        let read = |path: &PathBuf| {
            read_text(path).with_context(|| format!("the secret file {}", path.display()))
        };
        let has_its_own = config.is_pinned() && config.secret_file.is_some();
        let text = match (&self.secret_file, variable("FAULTDECK_SECRET").filter(|_| !has_its_own))
        {
            (None, Some(secret)) => Some(secret),
            (flag, _) => flag.as_ref().or(config.secret_file.as_ref()).map(read).transpose()?,
        };
        text.map(|text| Secret::new(&text).map_err(|cause| anyhow!(cause))).transpose()
    }
}
