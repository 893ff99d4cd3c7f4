//! Outgoing connections, as the sidecars and the schema registry's client both make them.

mod dial;
pub mod tls;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use dial::Dialler;
use dial::Timed;
use hyper::header::HeaderValue;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use rustls::ClientConfig;

pub type Connector = Timed<HttpsConnector<Dialler>>;

/// For HTTP/1.1, with or without TLS.
pub fn connector(dialler: Dialler, tls: ClientConfig) -> Connector {
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    Timed(builder.wrap_connector(dialler))
}

/// The `Authorization` header for a URL's percent-encoded `user:password`.
pub fn basic_login(user: &str) -> Option<HeaderValue> {
    let mut parts = user.split('%');
    let mut login = parts.next()?.as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => login.extend([&byte, &part.as_bytes()[2..]].concat()),
            None => login.extend([b"%", part.as_bytes()].concat()),
        }
    }
    if !user.contains(':') {
        login.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(login)).parse().ok()
}
