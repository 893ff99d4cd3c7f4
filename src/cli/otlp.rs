//! `--otlp`, which `watch`, `run` and `wrap` share.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;

use super::config::Config;
use super::connection::{ConnectionArgs, variable};
use super::output;
use super::sidecar::listen_address;
use crate::bus::{EmbeddedBroker, TopicSpec};
use crate::otlp::{Listener, Receiver};
use crate::session::{Inlet, Link, Session};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
/// OpenTelemetry variables for the command, used unless the user has set them.
const DEFAULTS: [(&str, &str); 2] = [
    // Export every 500 ms and not every five seconds, so that the console keeps up.
    ("OTEL_BSP_SCHEDULE_DELAY", "500"),
    // With the usual limit of 128 attributes, a long prompt pushes the token counts out of its
    // span.
    ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "4000"),
];

#[derive(clap::Args)]
pub struct OtlpArgs {
    /// Receive OpenTelemetry traces over HTTP and gRPC, at HOST:PORT or at a PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    otlp: Option<SocketAddr>,
}

/// Parses a listen address. It also accepts a URL, since users may paste an exporter's endpoint.
fn address(text: &str) -> Result<SocketAddr, String> {
    let bare = text.strip_prefix("http://").and_then(|rest| rest.split('/').next());
    listen_address(bare.unwrap_or(text))
}

/// The receiver's port, if one was asked for.
pub struct Otlp(Option<Listener>);

impl OtlpArgs {
    /// Binds the port now, so that a port in use is reported before anything else starts.
    pub async fn bind(&self) -> Result<Otlp> {
        let Some(address) = self.otlp else { return Ok(Otlp(None)) };
        Ok(Otlp(Some(Listener::bind(address).await?)))
    }
}

impl Otlp {
    /// The receiver's URL, for a process on this machine.
    pub fn url(&self) -> Option<String> {
        let mut address = self.0.as_ref()?.address;
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        Some(format!("http://{address}"))
    }

    /// Connects to the user's bus. With `--otlp` and no bus, it starts an embedded broker instead.
    pub fn link(
        &self,
        connection: &ConnectionArgs,
        config: &Config,
    ) -> Result<(Link, Option<EmbeddedBroker>)> {
        if self.0.is_none() || connection.names_a_bus(config) {
            return Ok((Link::connect(connection.resolve(config)?)?, None));
        }
        let broker = EmbeddedBroker::start(TopicSpec::own(&connection.namespace(config)?).into())?;
        Ok((Link::connect(connection.embedded(broker.address(), config)?)?, Some(broker)))
    }

    /// The variables that point a command's exporter here.
    pub fn variables(&self) -> Vec<(String, Option<String>)> {
        let Some(url) = self.url() else { return Vec::new() };
        // The variable for traces wins over the general one. It has a path only for HTTP.
        let for_traces = variable(TRACES_ENDPOINT).map(|old| {
            let has_path = old.trim_end_matches('/').matches('/').count() > 2;
            format!("{url}{}", if has_path { "/v1/traces" } else { "" })
        });
        let endpoints = [(ENDPOINT, Some(url)), (TRACES_ENDPOINT, for_traces)];
        let defaults = DEFAULTS.map(|(name, value)| (name, variable(name).or(Some(value.into()))));
        endpoints.into_iter().chain(defaults).map(|(name, value)| (name.into(), value)).collect()
    }

    /// Passes the spans that arrive to `session`, until the receiver is dropped.
    pub fn serve(self, session: &Session) -> Option<Receiver> {
        self.serve_into(session.inlet.clone()?)
    }

    pub fn serve_into(self, inlet: Inlet) -> Option<Receiver> {
        let (url, listener) = (self.url()?, self.0?);
        output::note(&format!("Receiving OTLP at {url}"));
        if !listener.address.ip().is_loopback() {
            output::warn("anyone who can reach this port can send spans, with no TLS and no login");
        }
        Some(listener.serve(move |entries| inlet.deliver(entries)))
    }
}
