//! The webhook's receiver. Its URL is a secret, so errors never include the URL or the body of a
//! response.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;

use crate::net::{self, Connector, Dialler, tls};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Target {
    uri: Uri,
    login: Option<HeaderValue>,
    client: Client<Connector, Full<Bytes>>,
    /// The least time between two posts.
    pub(super) interval: Duration,
}

pub struct Failure {
    pub reason: String,
    /// Absent if trying again will not help.
    pub retry_after: Option<Duration>,
}

fn split_url(url: &str) -> Option<(Uri, Option<HeaderValue>)> {
    let uri: Uri = url.trim().parse().ok()?;
    let (scheme, authority) = (uri.scheme_str()?.to_lowercase(), uri.authority()?.as_str());
    let (user, host) =
        authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let bare: Uri = format!("{scheme}://{host}{path}").parse().ok()?;
    let has_sound_port = bare.port().is_some() || bare.host() == Some(host);
    (matches!(&*scheme, "http" | "https") && has_sound_port)
        .then(|| (bare, user.and_then(net::basic_login)))
}

impl Target {
    pub fn new(url: &str, interval: Duration) -> Result<Self> {
        let (uri, login) = split_url(url)
            .context("the webhook must be a URL that begins with https:// or http://")?;
        let tls = tls::trusting(uri.scheme_str() == Some("https"), None)?.with_no_client_auth();
        let connector = net::connector(Dialler::to(&uri.to_string(), &Matcher::from_env()), tls);
        // Do not pool connections. Posts are rare, and a stale connection would waste an attempt.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { uri, login, client, interval })
    }

    /// Redirects are not followed, because they would send the findings elsewhere.
    pub(super) async fn post(&self, body: Bytes) -> Result<(), Failure> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (hyper::Method::POST, self.uri.clone());
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static("faultdeck"));
        headers.extend(self.login.clone().map(|login| (AUTHORIZATION, login)));
        let passing = |reason| Failure { reason, retry_after: Some(Duration::ZERO) };
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.client.request(request)).await;
        let answer = answer.map_err(|_| {
            passing(format!("it gave no answer in {} s", REQUEST_TIMEOUT.as_secs()))
        })?;
        let answer = answer.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            passing(format!(
                "it cannot be reached: {}",
                cause.replace(self.uri.host().unwrap_or("\0"), "its host")
            ))
        })?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds =
            answer.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        Err(Failure {
            reason: format!("it answered {status}"),
            retry_after: may_pass.then(|| Duration::from_secs(seconds.unwrap_or(0))),
        })
    }
}
