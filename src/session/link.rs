//! The buses that a session works with.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::bus::{self, Address, Bus, ClientSettings};
use crate::control::Secret;
use crate::model::Namespace;

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: Address,
    pub settings: ClientSettings,
}

#[derive(Clone, Debug)]
pub struct LinkOptions {
    pub watched: Endpoint,
    /// Where our own topics are, if not on the watched bus.
    pub control: Option<Endpoint>,
    pub namespace: Namespace,
    pub secret: Option<Secret>,
    /// The name of the config file's context that describes this bus.
    pub context: Option<String>,
    /// Whether that context forbids arming faults.
    pub is_read_only: bool,
}

impl LinkOptions {
    pub fn check_may_arm(&self) -> Result<()> {
        if self.is_read_only {
            bail!(
                "the context `{}` is read-only, so no fault may be armed there; choose another with --context",
                self.context.as_deref().unwrap_or_default()
            );
        }
        Ok(())
    }

    pub fn control_endpoint(&self) -> &Endpoint {
        self.control.as_ref().unwrap_or(&self.watched)
    }
}

#[derive(Clone)]
pub struct Link {
    pub options: LinkOptions,
    pub watched: Arc<dyn Bus>,
    pub control: Arc<dyn Bus>,
}

impl Link {
    pub fn connect(options: LinkOptions) -> Result<Self> {
        let connect = |endpoint: &Endpoint| bus::connect(&endpoint.address, &endpoint.settings);
        let watched = connect(&options.watched)?;
        let control = options.control.as_ref().map_or_else(|| Ok(Arc::clone(&watched)), connect)?;
        Ok(Self { options, watched, control })
    }
}
