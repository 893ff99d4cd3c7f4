//! Opens connections to an upstream: directly, or through a company's proxy.

use std::error::Error;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use hyper::Uri;
use hyper::http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

type Failure = Box<dyn Error + Send + Sync>;

/// Gives up on a connection that is not ready in time, whether at TCP, a tunnel or TLS.
#[derive(Clone)]
pub struct Timed<C>(pub C);

impl<C: Service<Uri, Error = Failure, Future: Send + 'static>> Service<Uri> for Timed<C> {
    type Response = C::Response;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<C::Response, Failure>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, upstream: Uri) -> Self::Future {
        let late = |_| format!("no connection within {} s", CONNECT_TIMEOUT.as_secs());
        let opening = tokio::time::timeout(CONNECT_TIMEOUT, self.0.call(upstream));
        opening.map(move |opened| opened.map_err(late)?).boxed()
    }
}

#[derive(Clone)]
pub struct Dialler {
    tcp: HttpConnector,
    proxy: Option<Intercept>,
}

impl Dialler {
    pub fn to(origin: &str, proxies: &Matcher) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // The timeout is divided among a host's addresses, so that a dead one leaves time for the
        // next.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        // Few proxies tunnel to anything but HTTPS, and none can reach our loopback.
        let origin = origin.parse::<Uri>().ok();
        let origin = origin.filter(|uri| uri.scheme() == Some(&Scheme::HTTPS) && !is_loopback(uri));
        Self { tcp, proxy: origin.and_then(|origin| proxies.intercept(&origin)) }
    }

    /// The proxy's host and port, without its password.
    pub fn proxy(&self) -> Option<&str> {
        let authority = self.proxy.as_ref()?.uri().authority()?.as_str();
        authority.rsplit('@').next()
    }
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Service<Uri> for Dialler {
    type Response = TokioIo<TcpStream>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.tcp.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, upstream: Uri) -> Self::Future {
        let Self { mut tcp, proxy } = self.clone();
        async move {
            let Some(proxy) = proxy else { return Ok(tcp.call(upstream).await?) };
            if proxy.uri().scheme() != Some(&Scheme::HTTP) {
                return Err("only an http:// proxy works; name one in HTTPS_PROXY".into());
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            Ok(tunnel.call(upstream).await?)
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_another_machine_goes_through_the_proxy() {
        let proxies =
            Matcher::builder().all("me:secret@gate.invalid:3128").no(".inside.invalid").build();
        for (origin, expected) in [
            ("https://model.invalid", Some("gate.invalid:3128")),
            ("http://model.invalid", None),
            ("https://model.inside.invalid", None),
            ("https://LOCALHOST:8443", None),
            ("https://127.0.0.2", None),
            ("https://[::1]:8443", None),
        ] {
            assert_eq!(Dialler::to(origin, &proxies).proxy(), expected, "{origin}");
        }
    }
}
