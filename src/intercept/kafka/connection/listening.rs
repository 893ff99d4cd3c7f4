//! Accepts clients on the sidecar's ports, and opens a port for each broker that a response names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;

use super::serve;
use crate::intercept::kafka::ports::Route;
use crate::intercept::kafka::{HostPort, Shared};

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

impl Shared {
    /// The port that leads to this broker, opened if it is new.
    pub(super) fn port_for(self: &Arc<Self>, id: i32, real: &HostPort) -> Result<u16> {
        // If this broker is the only seed, reuse the bootstrap port: one broker then needs one
        // port.
        if self.upstream.seeds == std::slice::from_ref(real) {
            return Ok(self.ports.bootstrap.port());
        }
        let (port, new_listener) = self.ports.for_broker(id, real)?;
        if let Some(listener) = new_listener {
            self.notices.note(&format!("Port {port} leads to broker {id} at {real}."));
            tokio::spawn(Arc::clone(self).accept(listener, Route::Broker(id)));
        }
        Ok(port)
    }

    pub(super) fn brokers_on(&self, route: Route) -> Vec<HostPort> {
        match route {
            Route::Bootstrap => self.upstream.seeds.clone(),
            Route::Broker(id) => self.ports.real_address(id).into_iter().collect(),
        }
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener, route: Route) {
        while let Ok(place) = Arc::clone(&self.places).acquire_owned().await {
            match listener.accept().await {
                Ok((client, _)) => {
                    let shared = Arc::clone(&self);
                    tokio::spawn(async move {
                        serve(&shared, client, route).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    self.notices.warn(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}
