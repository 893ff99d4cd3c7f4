//! Fetches a schema and its references over Confluent's REST API.
//!
//! Its errors go into recordings and reports, so they never include a URL, a credential, or any
//! part of a response but its status.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::legacy;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;

use crate::decode::schema::{MAX_REFERENCES, MAX_SCHEMA_BYTES};
use crate::model::text::{printable, shorten};
use crate::model::{SchemaKey, SchemaReference, SchemaSource, SchemaType};
use crate::net::{self, Connector, Dialler, tls};

const MEDIA_TYPES: &str = "application/vnd.schemaregistry.v1+json, application/json";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each attempt at a request. They are short, because a record may be waiting.
const PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(100)];

/// A registry's address and credentials.
#[derive(Default)]
pub struct Access {
    /// One or more URLs, separated by commas. Credentials in a URL override `login`.
    pub url: String,
    pub login: Option<Login>,
    pub headers: Vec<(String, String)>,
    /// A CA certificate to trust in addition to the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub enum Login {
    Basic { user: String, password: String },
    Bearer(String),
}

pub struct Client {
    servers: Vec<Server>,
    /// The index of the server that last succeeded, which is tried first.
    preferred: AtomicUsize,
}

struct Server {
    /// The URL, without credentials or a trailing slash.
    base: String,
    headers: HeaderMap,
    http: legacy::Client<Connector, Empty<Bytes>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<SchemaType>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl Client {
    pub fn new(access: &Access) -> Result<Self> {
        // A password may hold a comma too, so a new URL begins only with its scheme.
        let url = access.url.replace(", ", ",").replace(",http://", "\nhttp://");
        let urls = url.replace(",https://", "\nhttps://");
        let servers = urls.split('\n').map(|url| Server::new(url.trim(), access));
        Ok(Self { servers: servers.collect::<Result<_>>()?, preferred: AtomicUsize::new(0) })
    }

    pub async fn schema(&self, key: &SchemaKey) -> Result<SchemaSource, String> {
        let path = match key {
            SchemaKey::Id(id) => format!("/schemas/ids/{id}"),
            SchemaKey::Guid(guid) => format!("/schemas/guids/{guid}"),
            SchemaKey::Topic(_) => return Err("a registry knows schemas by their ids".to_owned()),
        };
        let Registered { schema, schema_type, references } = self.get(&path).await?;
        let schema_type = schema_type.unwrap_or_default();
        let mut source = SchemaSource { schema_type, text: schema, ..SchemaSource::default() };
        self.add_references(references, &mut HashSet::new(), &mut source).await?;
        Ok(source)
    }

    /// Fetches references recursively. Each is added once, after its own references.
    async fn add_references(
        &self,
        references: Option<Vec<Reference>>,
        seen: &mut HashSet<String>,
        source: &mut SchemaSource,
    ) -> Result<(), String> {
        for Reference { name, subject, version } in references.into_iter().flatten() {
            let size: usize = source.references.iter().map(|it| it.text.len()).sum();
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES || size > MAX_SCHEMA_BYTES {
                return Err("its references are too many or too large".to_owned());
            }
            // Include deleted subjects, because old records may still need them.
            let path = format!("/subjects/{}/versions/{version}?deleted=true", escaped(&subject));
            let found = self.get(&path).await.map_err(|reason| {
                format!("for its reference `{}`, {reason}", printable(&shorten(&name, 80)))
            })?;
            Box::pin(self.add_references(found.references, seen, source)).await?;
            source.references.push(SchemaReference { name, text: found.schema });
        }
        Ok(())
    }

    async fn get(&self, path: &str) -> Result<Registered, String> {
        let (first, mut reason) = (self.preferred.load(Ordering::Relaxed), String::new());
        for pause in PAUSES {
            tokio::time::sleep(pause).await;
            for index in (first..self.servers.len()).chain(0..first) {
                let late =
                    format!("the registry gave no answer in {} s", REQUEST_TIMEOUT.as_secs());
                let asked = tokio::time::timeout(REQUEST_TIMEOUT, self.servers[index].get(path));
                match asked.await.unwrap_or(Err(Failure::Passing(late))) {
                    Ok(found) => {
                        self.preferred.store(index, Ordering::Relaxed);
                        return Ok(found);
                    }
                    Err(Failure::Lasting(reason)) => return Err(reason),
                    Err(Failure::Passing(latest)) => reason = latest,
                }
            }
        }
        Err(reason)
    }
}

impl Server {
    fn new(url: &str, access: &Access) -> Result<Self> {
        let (base, user) = split_url(url).context(
            "the schema registry must be a URL such as https://registry.example.com:8081",
        )?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MEDIA_TYPES))]);
        for (name, value) in &access.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            let (name, value) = header.with_context(|| format!("`{name}` cannot be a header"))?;
            headers.insert(name, value);
        }
        let login = match (user, &access.login) {
            (Some(user), _) => Some(net::basic_login(user)),
            (None, Some(Login::Basic { user, password })) => {
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                Some(format!("Basic {pair}").parse().ok())
            }
            (None, Some(Login::Bearer(token))) => Some(format!("Bearer {token}").parse().ok()),
            (None, None) => None,
        };
        if let Some(login) = login {
            headers.insert(AUTHORIZATION, login.context("the registry's token must be one line")?);
        }
        let is_secure = base.starts_with("https:");
        ensure!(
            is_secure || (access.ca_file.is_none() && access.identity.is_none()),
            "certificates are given for the schema registry, so its URL must begin with https://"
        );
        let trust = tls::trusting(is_secure, access.ca_file.as_deref())?;
        let tls = match &access.identity {
            Some((certificate, key)) => tls::identified(trust, certificate, key)
                .map_err(|error| anyhow!("the schema registry's `cert_file`: {error:#}"))?,
            None => trust.with_no_client_auth(),
        };
        let connector = net::connector(Dialler::to(&base, &Matcher::from_env()), tls);
        Ok(Self {
            base,
            headers,
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
        })
    }

    /// Redirects are not followed, because they would send the credentials elsewhere.
    async fn get(&self, path: &str) -> Result<Registered, Failure> {
        let lasting = |reason: &str| Failure::Lasting(reason.to_owned());
        let request = Request::get([&self.base, path].concat()).body(Empty::new());
        let mut request = request.map_err(|_| lasting("its subject cannot be asked for"))?;
        *request.headers_mut() = self.headers.clone();
        let response =
            self.http.request(request).await.map_err(|error| unreachable(error.into()))?;
        if !response.status().is_success() {
            return Err(refusal(response.status()));
        }
        let body = match Limited::new(response.into_body(), MAX_SCHEMA_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(lasting("it is too large")),
            Err(error) => return Err(unreachable(anyhow!(error))),
        };
        serde_json::from_slice(&body)
            .map_err(|_| lasting("the registry's answer is not a schema; check its URL"))
    }
}

/// Splits a URL into its base and its `user:password`. Returns `None` if it is not a valid HTTP
/// URL.
fn split_url(url: &str) -> Option<(String, Option<&str>)> {
    let (scheme, rest) = url.split_once("://")?;
    // Split at the last `@`. Confluent's API secrets can contain slashes, and people paste them
    // unescaped.
    let (user, rest) =
        rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
    let base = format!("{}://{}", scheme.to_lowercase(), rest.trim_end_matches('/'));
    let uri: Uri = base.parse().ok()?;
    let authority = uri.authority()?;
    let is_sound = matches!(uri.scheme_str(), Some("http" | "https"))
        && (authority.port().is_some() || authority.host() == authority.as_str())
        && !base.contains(['?', '#']);
    is_sound.then_some((base, user))
}

fn escaped(subject: &str) -> String {
    subject.bytes().fold(String::new(), |mut text, byte| {
        if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
        text
    })
}

#[expect(clippy::needless_pass_by_value, reason = "it is the end of the error")]
fn unreachable(error: anyhow::Error) -> Failure {
    let cause = error.root_cause().to_string();
    let remedy = if cause.contains("UnknownIssuer") {
        "; give its CA with --schema-registry-ca"
    } else {
        ""
    };
    Failure::Passing(format!("the registry cannot be reached: {cause}{remedy}"))
}

fn refusal(status: StatusCode) -> Failure {
    let answered = format!("the registry answered {status}");
    match status.as_u16() {
        408 | 429 | 500 | 502..=504 => Failure::Passing(answered),
        401 | 403 => Failure::Lasting(format!("{answered}; check its credentials")),
        404 => Failure::Lasting(format!("{answered}; check that it is the producers' registry")),
        _ => Failure::Lasting(format!("{answered}; check its URL")),
    }
}
