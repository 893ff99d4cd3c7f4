//! Where a listener's calls go: to a server, through a cassette if there is one.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hyper::{Request, Response};

use super::body::Body;
use super::cassette::{Cassette, Slot};
use super::cloud::Cloud;
use super::incoming::Incoming;
use super::server::Server;
use super::target::Target;

#[derive(Clone)]
pub struct Upstream {
    server: Server,
    cassette: Option<Arc<Slot>>,
}

impl Upstream {
    /// Takes the same arguments as [`Server::new`].
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        Ok(Self { server: Server::new(url, ca_file)?, cassette: None })
    }

    /// Serves answers from `cassette`, and records new ones there. `variable` is the environment
    /// variable that holds this upstream's URL. It separates the calls of several tools in one
    /// file.
    #[must_use]
    pub fn behind(self, cassette: Option<&Cassette>, variable: Option<&str>) -> Self {
        Self { cassette: cassette.map(|it| Arc::new(Slot::new(it.clone(), variable))), ..self }
    }

    pub(super) fn has_cassette(&self) -> bool {
        self.cassette.is_some()
    }

    #[must_use]
    pub fn in_cloud(self, cloud: Cloud) -> Self {
        Self { server: self.server.in_cloud(cloud), ..self }
    }

    /// The same upstream, with a connection pool of its own.
    pub(super) fn with_own_pool(&self) -> Self {
        Self { server: self.server.with_own_pool(), cassette: self.cassette.clone() }
    }

    pub fn target(&self) -> &Target {
        self.server.target()
    }

    /// Like [`Server::forward`], but the cassette may answer instead.
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, String> {
        match &self.cassette {
            Some(slot) => Box::pin(slot.exchange(&self.server, request)).await,
            None => self.server.forward(request).await,
        }
    }
}
