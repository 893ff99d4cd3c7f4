//! Opens connections, and turns the broker's errors into advice.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::AMQPScheme;
use lapin::{Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind};
use tokio::sync::Notify;

use super::AmqpAddress;
use crate::bus::ClientSettings;
use crate::bus::plumbing::{Settings, within};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
/// In seconds. With the broker's default of 60, a dead connection would go unnoticed for two
/// minutes.
const HEARTBEAT: u16 = 15;
const CA: &str = "ssl.ca.location";
const CERTIFICATE: &str = "ssl.certificate.location";
const KEY: &str = "ssl.key.location";
const MAX_MESSAGES: &str = "tap.max.messages";
const MAX_BYTES: &str = "tap.max.bytes";
const KNOWN: [&str; 7] = ["username", "password", CA, CERTIFICATE, KEY, MAX_MESSAGES, MAX_BYTES];

pub struct Connector {
    address: AmqpAddress,
    authority: Option<String>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The prefix of a tap's private queues.
    pub prefix: String,
    /// How much may wait on the broker for a slow tap.
    pub max_messages: u32,
    pub max_bytes: u32,
    /// Wakes the taps that wait for a topic to appear.
    pub created: Notify,
}

impl Connector {
    pub fn new(address: &AmqpAddress, client: &ClientSettings) -> Result<Self> {
        let settings = Settings::check(client, "RabbitMQ", &KNOWN)?;
        let mut address = address.clone();
        let user = &mut address.uri.authority.userinfo;
        for (key, part) in [("username", &mut user.username), ("password", &mut user.password)] {
            if let Some(value) = settings.text(key) {
                value.clone_into(part);
            }
        }
        address.uri.query.heartbeat.get_or_insert(HEARTBEAT);
        let file = |key: &str| {
            let read = |path| {
                std::fs::read_to_string(path).with_context(|| format!("{key}: cannot read {path}"))
            };
            settings.text(key).map(read).transpose()
        };
        let identity = match (file(CERTIFICATE)?, file(KEY)?) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => bail!("{CERTIFICATE} and {KEY} must be given together"),
        };
        let authority = file(CA)?;
        if (authority.is_some() || identity.is_some()) && address.uri.scheme == AMQPScheme::AMQP {
            bail!("TLS settings are given, but the URL is amqp://; use amqps://");
        }
        let limit = |key| {
            settings.read(key, "a number above 0", |text| text.parse().ok().filter(|n| *n > 0))
        };
        Ok(Self {
            address,
            authority,
            identity,
            prefix: client.group_prefix.clone().unwrap_or_else(|| "faultdeck-".to_owned()),
            max_messages: limit(MAX_MESSAGES)?.unwrap_or(100_000),
            max_bytes: limit(MAX_BYTES)?.unwrap_or(64 << 20),
            created: Notify::new(),
        })
    }

    /// `purpose` shows in the broker's list of connections.
    pub async fn open(&self, purpose: &str) -> Result<Connection> {
        let connect = async {
            let identity =
                self.identity.clone().map(|(pem, key)| OwnedIdentity::PKCS8 { pem, key });
            let name = format!("faultdeck {purpose}");
            let builder = DefaultConnectionBuilder::new()?
                .with_uri(self.address.uri.clone())
                .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
                .with_tls_config(OwnedTLSConfig { identity, cert_chain: self.authority.clone() });
            builder.connect().await.map_err(|error| explain_connect(&error))
        };
        within(CONNECT_TIMEOUT, connect)
            .await
            .with_context(|| format!("cannot connect to {}", self.address))
    }
}

fn explain_connect(error: &lapin::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::ProtocolError(refusal) => match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => {
                return anyhow!("the login was refused; check the user and the password");
            }
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                "check the vhost and the user's rights"
            }
            _ => "see the broker's log",
        },
        _ if error.to_string().contains("certificate") => {
            "check the host's name, and give the authority's file as -X ssl.ca.location"
        }
        _ => "check the address, and whether the port takes amqp:// or amqps://",
    };
    anyhow!("{}; {remedy}", explain(error))
}

/// Converts an error, using the broker's message if it sent one.
pub fn explain(error: &lapin::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => anyhow!("{}", refusal.get_message()),
        ErrorKind::IOError(cause) => anyhow!("{cause}"),
        ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => {
            anyhow!("the broker closed the connection")
        }
        _ => anyhow!("{error}"),
    }
}

pub fn is_not_found(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal)
        if matches!(refusal.kind(), AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND)))
}

pub fn is_refused(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal)
        if matches!(refusal.kind(), AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)))
}

pub trait Explained<T> {
    fn explained(self) -> Result<T>;
}

impl<T> Explained<T> for lapin::Result<T> {
    fn explained(self) -> Result<T> {
        self.map_err(|error| explain(&error))
    }
}
