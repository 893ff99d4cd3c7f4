//! The upstream's URL, and how request paths map onto it. A request cannot choose another host.

use hyper::Uri;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use hyper::http::uri::{Authority, Scheme};

use crate::net::basic_login;

const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];

/// The upstream's parsed URL. Every part except the origin may be a secret.
#[derive(Clone)]
pub struct Target {
    scheme: Scheme,
    authority: Authority,
    host: HeaderValue,
    /// From the URL's user and password.
    login: Option<HeaderValue>,
    path: String,
    query: String,
}

impl Target {
    pub(super) fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://")?;
        let authority = rest.split(['/', '?', '#']).next()?;
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        let rest = &rest[user.map_or(0, |user| user.len() + 1)..];
        let uri: Uri = format!("{}://{rest}", scheme.to_lowercase()).parse().ok()?;
        let (scheme, authority) = (uri.scheme()?.clone(), uri.authority()?.clone());
        let has_sound_port = authority.port().is_some() || authority.host() == authority.as_str();
        if !has_sound_port || !(scheme == Scheme::HTTP || scheme == Scheme::HTTPS) {
            return None;
        }
        Some(Self {
            host: authority.as_str().parse().ok()?,
            login: user.and_then(basic_login),
            path: uri.path().to_owned(),
            query: uri.query().unwrap_or_default().to_owned(),
            scheme,
            authority,
        })
    }

    pub fn is_secure(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }

    /// The ways in which a server may write its own origin. One on loopback has several names.
    pub(super) fn origins(&self) -> Vec<String> {
        let host = self.authority.host().to_lowercase();
        let hosts = if LOOPBACK.contains(&&*host) { &LOOPBACK[..] } else { &[&*host] };
        let usual = if self.is_secure() { 443 } else { 80 };
        let port = self.authority.port_u16().unwrap_or(usual);
        let spellings = hosts.iter().flat_map(|host| {
            let bare = format!("{}://{host}", self.scheme);
            [Some(format!("{bare}:{port}")), (port == usual).then_some(bare)]
        });
        spellings.flatten().collect()
    }

    /// The path and query of `url`, if that is on the upstream's origin.
    pub(super) fn path_in<'a>(&self, url: &'a str) -> Option<&'a str> {
        self.origins().iter().find_map(|origin| {
            let (start, rest) = url.split_at_checked(origin.len())?;
            (start.eq_ignore_ascii_case(origin) && is_under(rest, "")).then_some(rest)
        })
    }

    pub fn path(&self) -> &str {
        if self.path == "/" { "" } else { &self.path }
    }

    pub(super) fn base(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// Where a request for `target` goes. The upstream's own path is put first unless it is there
    /// already, so a base URL works with or without its `/v1`.
    pub(super) fn locate(&self, target: &Uri) -> Result<Uri, &'static str> {
        let (path, base) = (target.path(), self.base());
        if target.authority().is_some() || !path.starts_with('/') {
            return Err("faultdeck is not a forward proxy; give its address as the base URL");
        }
        if !base.is_empty() && climbs(path) {
            return Err("a path must not hold `..`");
        }
        let builder = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        let located = match target.path_and_query() {
            Some(whole) if is_under(path, base) && self.query.is_empty() => {
                builder.path_and_query(whole.clone())
            }
            _ => {
                let path = match path {
                    "/" => self.path.clone(),
                    _ if is_under(path, base) => path.to_owned(),
                    _ => [base, path].concat(),
                };
                builder.path_and_query(path + &self.query_with(target.query().unwrap_or_default()))
            }
        };
        located.build().map_err(|_| "the path is not valid")
    }

    /// The part of `located` that is not the upstream's own path and query.
    pub(super) fn relative(&self, located: &Uri) -> String {
        let path = located.path();
        let path = if is_under(path, self.base()) { &path[self.base().len()..] } else { path };
        let pairs = located.query().unwrap_or_default().split('&');
        let added: Vec<_> = pairs
            .filter(|pair| !pair.is_empty() && !self.query.split('&').any(|own| own == *pair))
            .collect();
        if added.is_empty() { path.to_owned() } else { format!("{path}?{}", added.join("&")) }
    }

    /// Puts `target` on the upstream's origin, ignoring its base path. Use it only for a path that
    /// the upstream itself has announced.
    pub(super) fn at_origin(&self, target: &Uri) -> Result<Uri, &'static str> {
        let mut parts = target.clone().into_parts();
        (parts.scheme, parts.authority) = (Some(self.scheme.clone()), Some(self.authority.clone()));
        Uri::from_parts(parts).map_err(|_| "the path is not valid")
    }

    /// Resolves `link`, found in the answer for `path`, to a path and query. `None` if it points at
    /// another host.
    pub(super) fn resolve(&self, path: &str, link: &str) -> Option<String> {
        let link =
            link.strip_prefix(&self.origin()).filter(|rest| rest.starts_with('/')).unwrap_or(link);
        match link.as_bytes() {
            [b'/', b'/', ..] => None,
            [b'/', ..] => Some(link.to_owned()),
            [b'?', ..] => Some([path, link].concat()),
            _ if link.split(['/', '?']).next()?.contains(':') => None,
            _ => Some([&path[..=path.rfind('/')?], link].concat()),
        }
    }

    /// A request's query with its `?`, and with the upstream's parameters that it lacks.
    fn query_with(&self, given: &str) -> String {
        let is_given = |own: &str| {
            given.split('&').any(|pair| pair.split('=').next() == own.split('=').next())
        };
        let own = self.query.split('&').filter(|own| !is_given(own));
        let parts: Vec<_> =
            [given].into_iter().chain(own).filter(|part| !part.is_empty()).collect();
        if parts.is_empty() { String::new() } else { format!("?{}", parts.join("&")) }
    }

    /// Sets the `Host` header, and returns the one that the caller sent. A login in the upstream's
    /// URL replaces the request's `Authorization`, as it does in the SDKs' HTTP client.
    pub(super) fn address(&self, headers: &mut HeaderMap) -> Option<HeaderValue> {
        if let Some(login) = &self.login {
            headers.insert(AUTHORIZATION, login.clone());
        }
        headers.insert(HOST, self.host.clone())
    }

    /// The path that reaches `url` through the sidecar, if one does.
    pub(super) fn local_path<'a>(&self, url: &'a str) -> Option<&'a str> {
        let path = url.strip_prefix(&self.origin())?;
        (path.starts_with('/') && !path.starts_with("//") && is_under(path, self.base()))
            .then_some(path)
    }
}

pub(super) fn is_under(path: &str, base: &str) -> bool {
    path.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}

/// Whether `path` has a `..` segment, in any spelling that a server might decode.
pub(super) fn climbs(path: &str) -> bool {
    path.contains(['.', '%'])
        && path
            .to_lowercase()
            .replace("%2e", ".")
            .replace("%2f", "/")
            .replace("%5c", "/")
            .split(['/', '\\', ';'])
            .any(|part| part == "..")
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn located(upstream: &str, target: &str) -> Option<String> {
        let uri = Target::parse(upstream).unwrap().locate(&target.parse().unwrap());
        uri.ok().map(|uri| uri.to_string())
    }

    #[test]
    fn every_target_stays_under_the_upstream_or_is_refused() {
        for (target, expected) in [
            ("/chat?a=1", Some("/v1/chat?a=1")),
            ("/v1/chat?a=1", Some("/v1/chat?a=1")),
            ("/v10", Some("/v1/v10")),
            ("/", Some("/v1/")),
            ("//other.invalid/x", Some("/v1//other.invalid/x")),
            ("http://other.invalid/v1", None),
            ("other.invalid:443", None),
            ("/v1/%2E%2e/admin", None),
            ("*", None),
        ] {
            assert_eq!(
                located("http://127.0.0.1:9/v1/", target),
                expected.map(|path| format!("http://127.0.0.1:9{path}")),
                "{target}"
            );
        }
    }

    #[test]
    fn the_url_s_query_and_login_go_with_every_request() {
        let url = "HTTP://me:p@ss%2F%@a.invalid/mcp?key=k&v=1";
        assert_eq!(located(url, "/").unwrap(), "http://a.invalid/mcp?key=k&v=1");
        assert_eq!(located(url, "/mcp?v=2").unwrap(), "http://a.invalid/mcp?v=2&key=k");
        let (target, mut headers) = (Target::parse(url).unwrap(), HeaderMap::new());
        target.address(&mut headers);
        assert_eq!(
            headers[AUTHORIZATION],
            format!("Basic {}", BASE64_STANDARD.encode("me:p@ss/%"))
        );
        assert_eq!(target.origin(), "http://a.invalid");
    }

    #[test]
    fn an_announced_endpoint_is_followed_only_on_the_same_host() {
        let target = Target::parse("http://a.invalid/mcp/sse").unwrap();
        for (link, expected) in [
            ("http://a.invalid/post?s=1", Some("/post?s=1")),
            ("post?s=1", Some("/mcp/post?s=1")),
            ("?s=1", Some("/mcp/sse?s=1")),
            ("http://a.invalid.other.invalid/post", None),
            ("//other.invalid/post", None),
        ] {
            assert_eq!(target.resolve("/mcp/sse", link).as_deref(), expected, "{link}");
        }
    }

    #[test]
    fn what_is_no_http_url_is_refused() {
        for url in ["", "localhost:80", "ftp://a", "http://", "http://a:password", "http://a b"] {
            assert!(Target::parse(url).is_none(), "{url}");
        }
    }
}
