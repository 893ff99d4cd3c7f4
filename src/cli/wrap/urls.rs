//! The variables from which SDKs take their base URL, and a listener in front of each.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::clouds::{Base, Bases, OF_AWS_SDKS};
use super::trust::Trust;
use crate::cli::output;
use crate::intercept::http::cloud::{AwsSettings, Cloud};
use crate::intercept::http::{Cassette, Listener, Upstream};
use crate::intercept::sidecar::Sidecar;

struct Provider {
    /// The official SDK's variable, then those of LangChain and LiteLLM.
    variables: &'static [&'static str],
    default: Option<&'static str>,
}

const PROVIDERS: [Provider; 3] = [
    Provider {
        variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
        default: Some("https://api.openai.com/v1"),
    },
    Provider {
        variables: &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"],
        default: Some("https://api.anthropic.com"),
    },
    Provider { variables: &["AZURE_OPENAI_ENDPOINT"], default: None },
];

/// Each variable to redirect, with its upstream URL. If only a framework's variable is set, the
/// SDK's variable gets the same upstream. Otherwise calls meant for a gateway could go to the
/// provider.
fn urls(
    others: &[String],
    value_of: impl Fn(&str) -> Option<String>,
) -> Result<indexmap::IndexMap<String, String>> {
    let value_of = |name: &str| value_of(name).filter(|value| !value.trim().is_empty());
    let mut urls = indexmap::IndexMap::new();
    for Provider { variables, default } in PROVIDERS {
        let set: Vec<_> = variables
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), value_of(name)?)))
            .collect();
        let first = set.first().map(|(_, url)| url.as_str()).or(default);
        urls.extend(first.map(|url| (variables[0].to_owned(), url.to_owned())));
        urls.extend(set);
    }
    for name in others {
        // The user may have passed a URL with an API key in place of a name, so do not print it.
        let shown = if name.contains(['=', '/']) { "that variable" } else { name };
        let url = value_of(name).with_context(|| {
            format!("--url-var: {shown} is not set; export it with the real URL")
        })?;
        urls.insert(name.clone(), url);
    }
    Ok(urls)
}

pub struct Upstreams {
    by_variable: Vec<(String, Upstream)>,
    /// Set if AWS's SDKs must reach the sidecar over TLS.
    trust: Option<Trust>,
}

/// A variable to set for the command.
pub struct Route {
    pub variable: String,
    /// The variable's value: a listener's URL, or the path of a CA bundle.
    pub url: String,
    /// The upstream's origin. Absent if the variable names a CA bundle.
    pub origin: Option<String>,
    _listener: Option<Listener>,
    _file: Option<NamedTempFile>,
}

impl Upstreams {
    pub fn from_environment(others: &[String], ca_file: Option<&Path>) -> Result<Self> {
        let upstream = |(name, url): (String, String)| {
            let upstream = Upstream::new(&url, ca_file).with_context(|| format!("for {name}"))?;
            Ok((name, upstream))
        };
        let value_of = |name: &str| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        let by_variable =
            urls(others, value_of)?.into_iter().map(upstream).collect::<Result<_>>()?;
        let (mut upstreams, aws) =
            (Self { by_variable, trust: None }, AwsSettings::from_environment());
        let Bases { found, warnings } = Bases::find(&value_of, &aws);
        for warning in warnings {
            output::warn(&warning);
        }
        for base in found.iter().filter(|base| others.iter().all(|name| name != base.variable)) {
            // Only warn, since the command may not use this provider at all.
            if let Err(error) = upstreams.add(base, &aws, ca_file) {
                output::warn(&format!("{} is left as it is: {error}", base.variable));
            }
        }
        Ok(upstreams)
    }

    fn add(&mut self, base: &Base, aws: &AwsSettings, ca_file: Option<&Path>) -> Result<()> {
        let bundle = aws.ca_bundle().filter(|_| matches!(base.cloud, Cloud::Bedrock { .. }));
        let upstream = Upstream::new(&base.url, ca_file.or(bundle.as_deref()))?;
        if base.variable == OF_AWS_SDKS && aws.has_bearer_token() && upstream.target().is_secure() {
            self.trust = Some(Trust::new(bundle.as_deref())?);
        }
        self.by_variable.push((base.variable.to_owned(), upstream.in_cloud(base.cloud)));
        Ok(())
    }

    /// Puts every upstream behind one cassette. For the variables in `tools`, the cassette
    /// identifies the upstream by the variable's name.
    pub fn behind(self, cassette: Option<&Cassette>, tools: &[String]) -> Self {
        let behind = |(name, upstream): (String, Upstream)| {
            let upstream = upstream.behind(cassette, tools.contains(&name).then_some(&name));
            (name, upstream)
        };
        Self { by_variable: self.by_variable.into_iter().map(behind).collect(), ..self }
    }

    pub fn listen(self, sidecar: &Sidecar) -> Result<Vec<Route>> {
        let mut routes = Vec::new();
        for (variable, upstream) in self.by_variable {
            let tls =
                self.trust.as_ref().filter(|_| variable == OF_AWS_SDKS).map(|it| &it.acceptor);
            let listener =
                Listener::bind_with(sidecar, (Ipv4Addr::LOCALHOST, 0).into(), &upstream, tls)?;
            let (url, origin) =
                (listener.url() + upstream.target().path(), Some(upstream.target().origin()));
            routes.push(Route { variable, url, origin, _listener: Some(listener), _file: None });
        }
        for (variable, file) in self.trust.into_iter().flat_map(|trust| trust.bundles) {
            let (variable, url) = (variable.to_owned(), file.path().display().to_string());
            routes.push(Route { variable, url, origin: None, _listener: None, _file: Some(file) });
        }
        Ok(routes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_is_set_outranks_the_provider_s_own() {
        let set = [("OPENAI_API_BASE", "http://gateway"), ("ANTHROPIC_BASE_URL", ""), ("T", "t")];
        let value_of = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let found = urls(&["T".to_owned()], value_of).unwrap();
        assert_eq!(
            found.iter().map(|(name, url)| format!("{name}={url}")).collect::<Vec<_>>(),
            [
                "OPENAI_BASE_URL=http://gateway",
                "OPENAI_API_BASE=http://gateway",
                "ANTHROPIC_BASE_URL=https://api.anthropic.com",
                "T=t"
            ]
        );
    }
}
