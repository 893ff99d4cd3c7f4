//! An `amqp://` or `amqps://` URL.

use std::fmt;
use std::str::FromStr;

use lapin::uri::AMQPUri;

/// Neither `Display` nor `Debug` shows the credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct AmqpAddress {
    pub(super) uri: AMQPUri,
    /// As it was given, credentials and all.
    pub(in crate::bus) url: String,
}

impl FromStr for AmqpAddress {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let malformed = || {
            "a RabbitMQ URL is amqp://USER:PASSWORD@HOST:5672/VHOST, with any of / ? # @ in the \
             password percent-encoded"
                .to_owned()
        };
        // With an unescaped `/` in the password, the rest of it would be parsed as the vhost, and
        // shown.
        let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?']));
        if after_host.is_some_and(|(_, rest)| rest.contains('@')) {
            return Err(malformed());
        }
        let mut uri: AMQPUri = url.parse().map_err(|_| malformed())?;
        if uri.vhost.is_empty() {
            // The specification reads a trailing slash as the vhost "", which nobody means.
            "/".clone_into(&mut uri.vhost);
        }
        Ok(Self { uri, url: url.to_owned() })
    }
}

impl fmt::Display for AmqpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        let (host, port) = (&authority.host, authority.port);
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")?;
        } else {
            write!(f, "{scheme}://{host}:{port}")?;
        }
        if vhost == "/" { Ok(()) } else { write!(f, "/{vhost}") }
    }
}

impl fmt::Debug for AmqpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
