//! Connections to the one server that a listener forwards to.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use smallvec::SmallVec;

use super::body::Body;
use super::cloud::{Cloud, NO_CREDENTIALS, Signing};
use super::incoming::Incoming;
use super::notices;
use super::target::Target;
use crate::net::tls::trusting;
use crate::net::{self, Connector, Dialler};

/// Under the five seconds after which Node and uvicorn close an idle connection, so that no call
/// is sent on one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct Server {
    target: Target,
    cloud: Cloud,
    /// Describes the route for error messages: the origin, and the proxy if there is one.
    way: String,
    connector: Connector,
    client: Client<Connector, Body>,
}

impl Server {
    /// Trusts the system's root certificates and those in `ca_file`. Errors never include `url`,
    /// which may hold a key.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let target = Target::parse(url)
            .context("the upstream must be a URL such as https://api.openai.com/v1")?;
        let tls = trusting(target.is_secure(), ca_file)?.with_no_client_auth();
        let dialler = Dialler::to(&target.origin(), &Matcher::from_env());
        let way = match dialler.proxy() {
            Some(proxy) => format!("{} through the proxy {proxy}", target.origin()),
            None => target.origin(),
        };
        let connector = net::connector(dialler, tls);
        Ok(Self { target, cloud: Cloud::Unknown, way, client: pool(&connector), connector })
    }

    #[must_use]
    pub fn in_cloud(self, cloud: Cloud) -> Self {
        Self { cloud, ..self }
    }

    /// The same server, with a connection pool of its own.
    pub fn with_own_pool(&self) -> Self {
        Self { client: pool(&self.connector), ..self.clone() }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Sends `request`, whose URI must come from [`Target::locate`]. An error gives the cause, but
    /// never the request's path.
    pub async fn forward(&self, mut request: Request<Body>) -> Result<Response<Incoming>, String> {
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        remove_hop_by_hop(headers, |name| {
            name == header::EXPECT || name.as_str().starts_with("x-faultdeck-")
        });
        let (called, mut signing) = (self.target.address(headers), Signing::Sound);
        if self.cloud.concerns(headers) {
            (request, signing) = Box::pin(self.cloud.prepare(request, called)).await?;
        }
        let mut response = self.client.request(request).await.map_err(|error| {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause().to_string();
            let remedy = if cause.contains("UnknownIssuer") {
                "; give its CA with --ca-file, or install ca-certificates"
            } else {
                ""
            };
            format!("faultdeck got no answer from {}: {cause}{remedy}", self.way)
        })?;
        if signing.is_rejected(response.status(), response.headers()) {
            return Err(NO_CREDENTIALS.to_owned());
        }
        *response.version_mut() = Version::HTTP_11;
        remove_hop_by_hop(response.headers_mut(), |_| false);
        self.keep_redirect_here(response.headers_mut());
        if response.status() == StatusCode::UNAUTHORIZED {
            warn_of_oauth(response.headers());
        }
        Ok(response.map(Incoming::Peer))
    }

    /// Turns a redirect to the upstream into a relative one. Otherwise the caller would follow it
    /// and bypass the sidecar from then on.
    pub fn keep_redirect_here(&self, headers: &mut HeaderMap) -> Option<()> {
        let path = self.target.local_path(headers.get(header::LOCATION)?.to_str().ok()?)?;
        let path = HeaderValue::from_str(path).ok()?;
        headers.insert(header::LOCATION, path).map(drop)
    }
}

/// Warns if the upstream asks for an OAuth login. That fails through a proxy, because a client must
/// reject a server whose metadata names a different URL from the one it called.
fn warn_of_oauth(headers: &HeaderMap) {
    let mut challenges = headers.get_all(header::WWW_AUTHENTICATE).iter();
    if challenges.any(|it| it.to_str().is_ok_and(|it| it.contains("resource_metadata"))) {
        notices::warn(
            "the upstream asks for an OAuth login, which MCP clients refuse through a proxy; log in directly, and give the client that token".to_owned(),
        );
    }
}

fn pool(connector: &Connector) -> Client<Connector, Body> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(connector.clone())
}

/// Removes the headers that concern one connection only, and any others that are `unwanted`.
fn remove_hop_by_hop(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let listed: SmallVec<[_; 2]> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    let goes = |name: &&HeaderName| {
        let text = name.as_str();
        HOP_BY_HOP.contains(&text)
            || unwanted(name)
            || listed.iter().any(|item| item.eq_ignore_ascii_case(text))
    };
    let going: SmallVec<[_; 2]> = headers.keys().filter(goes).cloned().collect();
    drop(listed);
    for name in going {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_server_that_never_finishes_its_handshake_is_given_up() {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", silent.local_addr().unwrap());
        let server = Server::new(&url, None).unwrap();
        let request = Request::get(&url).body(Body::default()).unwrap();
        let call = tokio::spawn(async move { server.forward(request).await.map(drop) });
        let (mut held, _) = silent.accept().await.unwrap();
        held.read_u8().await.unwrap();
        tokio::time::pause();
        let outcome = tokio::time::timeout(Duration::from_secs(11), call).await.unwrap();
        assert!(outcome.unwrap().unwrap_err().ends_with("no connection within 10 s"));
    }
}
