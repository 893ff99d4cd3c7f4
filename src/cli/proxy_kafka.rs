//! `faultdeck proxy kafka`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::config::Config;
use super::connection::ConnectionArgs;
use super::sidecar::{
    FIRST_CONTACT, PolicyArgs, control_plane, listen_address, prepare_for_many_connections, stop,
    tell_of_bus,
};
use super::{Exit, output};
use crate::bus::ClientSettings;
use crate::intercept::kafka::{HostPort, Notices, Options, Proxy, Tls, Upstream};
use crate::session::StopSignals;

pub const EXAMPLE: &str = "Example:
  faultdeck proxy kafka --listen 9192 --upstream localhost:9092 --agent payment
  kcat -C -b 127.0.0.1:9192 -t orders
  faultdeck arm drop --bus localhost:9092 --agent payment --on consume --where payload.tier=gold

Each further broker gets the next free port after --listen. --bus is the upstream by default.";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster: one broker or several, separated by commas
    #[arg(long, value_name = "HOST:PORT")]
    upstream: String,
    /// HOST:PORT, or a port on loopback; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = listen_address)]
    listen: SocketAddr,
    /// How clients reach --listen [default: the address that each connected to]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<HostPort<Option<u16>>>,
    /// The agent of every client [default: each client's id]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: Option<String>,
    #[command(flatten)]
    policy: PolicyArgs,
    /// Speak TLS to the brokers; clients still speak plaintext to the sidecar
    #[arg(long)]
    tls: bool,
    /// Also trust the certificate authorities in this PEM file; implies --tls
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Show the brokers this certificate, on behalf of every client; implies --tls
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The private key of --cert-file
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

const PROTOCOL: &str = "security.protocol";
const CA: &str = "ssl.ca.location";

impl Args {
    /// The TLS settings for the upstream. `bus` holds the settings of the sidecar's own Kafka
    /// client, if that connects to the same cluster. Its CA is reused, but never its client
    /// certificate.
    fn tls(&self, bus: Option<&ClientSettings>) -> Option<Tls> {
        let setting = |key| bus.and_then(|bus| bus.values.get(key));
        let bus_has_tls =
            setting(PROTOCOL).is_some_and(|name| name.to_uppercase().ends_with("SSL"));
        let bus_ca = setting(CA).map(PathBuf::from).filter(|path| path.is_file());
        (self.tls || self.ca_file.is_some() || self.cert_file.is_some() || bus_has_tls).then(|| {
            Tls {
                ca_file: self.ca_file.clone().or(bus_ca),
                identity: self.cert_file.clone().zip(self.key_file.clone()),
            }
        })
    }
}

/// Copies the upstream's TLS settings to the sidecar's own client, so the user gives them only
/// once.
fn share_with_bus(tls: &Tls, bus: &mut ClientSettings) {
    let has_sasl = bus.values.keys().any(|key| key.starts_with("sasl."));
    let protocol = if has_sasl { "SASL_SSL" } else { "SSL" };
    bus.values.entry(PROTOCOL.to_owned()).or_insert_with(|| protocol.to_owned());
    let (certificate, key) = tls.identity.clone().unzip();
    let files = [
        (CA, tls.ca_file.clone()),
        ("ssl.certificate.location", certificate),
        ("ssl.key.location", key),
    ];
    for (setting, path) in files {
        if let Some(path) = path {
            bus.values.entry(setting.to_owned()).or_insert_with(|| path.display().to_string());
        }
    }
}

pub async fn run(args: &Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let brokers = Upstream::new(&args.upstream, None)?.brokers();
    let link = connection.resolve_control_or(&brokers, config)?;
    let mut control = control_plane(&link);
    let is_bus = control.address.to_string() == format!("kafka://{brokers}");
    let tls = args.tls(is_bus.then_some(&control.client));
    if let Some(tls) = tls.as_ref().filter(|_| is_bus) {
        share_with_bus(tls, &mut control.client);
    }
    prepare_for_many_connections();
    let proxy = Proxy::bind(Options {
        agent: args.agent.as_deref().map(Into::into),
        allowed: args.policy.allowed(),
        publishes_bodies: args.policy.bodies,
        control,
        listen: args.listen,
        advertise: args.advertise.clone(),
        upstream: Upstream::new(&brokers, tls.as_ref())?,
        notices: Notices::new(output::note, output::warn),
    })?;
    let sidecar = proxy.sidecar.clone();
    sidecar.use_catalog(config.analysis.catalog());
    let _ = sidecar.ready(FIRST_CONTACT).await;
    output::result(&format!("{}\n", proxy.address()))?;
    let how = if tls.is_some() { " over TLS" } else { "" };
    output::note(&format!("Forwarding to {brokers}{how}. Ctrl-C stops it."));
    tokio::spawn(tell_of_bus(sidecar.clone()));
    tokio::spawn(proxy.serve());
    signals.next().await;
    stop(&sidecar).await;
    Ok(Exit::Success)
}
