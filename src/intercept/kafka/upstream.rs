//! Connections to the real brokers, over TCP or TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::frames::{Reader, Writer};
use super::wire::addresses::HostPort;
use crate::net::tls::{read_pem, trusting};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_PORT: u16 = 9092;

pub struct Tls {
    /// Trusted besides the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key, used on behalf of every client of the sidecar.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Upstream {
    /// Where clients are sent first. Never empty.
    pub(super) seeds: Vec<HostPort>,
    tls: Option<TlsConnector>,
}

impl Upstream {
    /// `brokers` is a comma-separated list. Errors never include it, because it may hold a
    /// password.
    pub fn new(brokers: &str, tls: Option<&Tls>) -> Result<Self> {
        let seed = |text: &str| {
            let HostPort { host, port } = text.parse::<HostPort<Option<u16>>>().ok()?;
            Some(HostPort { host, port: port.unwrap_or(DEFAULT_PORT) })
        };
        let brokers = brokers.trim().trim_start_matches("kafka://").trim_end_matches('/');
        let seeds = brokers.split(',').map(seed).collect::<Option<_>>();
        let seeds =
            seeds.context("--upstream must list brokers as HOST:PORT, separated by commas")?;
        Ok(Self { seeds, tls: tls.map(connector).transpose()? })
    }

    pub fn brokers(&self) -> String {
        self.seeds.iter().map(HostPort::to_string).collect::<Vec<_>>().join(",")
    }

    /// The first of `brokers` that answers.
    pub(super) async fn connect(&self, brokers: &[HostPort]) -> Result<(HostPort, Reader, Writer)> {
        let mut failure = anyhow!("there is no broker");
        for broker in brokers {
            let cause = match tokio::time::timeout(CONNECT_TIMEOUT, self.open(broker)).await {
                Ok(Ok((reader, writer))) => return Ok((broker.clone(), reader, writer)),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            let remedy = if cause.contains("UnknownIssuer") {
                "give its CA with --ca-file"
            } else if cause.contains("certificate") {
                "check its certificate, and the name that it advertises"
            } else if cause.contains("handshake") {
                "check that this listener speaks TLS"
            } else {
                "check the address and that the broker is running"
            };
            failure = anyhow!("cannot reach the broker {broker}: {cause}; {remedy}");
        }
        Err(failure)
    }

    async fn open(&self, broker: &HostPort) -> Result<(Reader, Writer)> {
        let tcp = TcpStream::connect((&*broker.host, broker.port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else {
            let (reader, writer) = tcp.into_split();
            return Ok((Box::new(reader), Box::new(writer)));
        };
        let stream = match tls.connect(ServerName::try_from(broker.host.clone())?, tcp).await {
            Ok(stream) => stream,
            Err(error) => bail!("the TLS handshake failed: {error}"),
        };
        let (reader, writer) = tokio::io::split(stream);
        Ok((Box::new(reader), Box::new(writer)))
    }
}

fn connector(Tls { ca_file, identity }: &Tls) -> Result<TlsConnector> {
    let builder = trusting(true, ca_file.as_deref())?;
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => builder
            .with_client_auth_cert(chain(certificate)?, private_key(key)?)
            .context("--key-file does not fit --cert-file")?,
    };
    Ok(Arc::new(config).into())
}

fn chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(path)?).flatten().collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(chain)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?)
        .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", path.display()))
}
