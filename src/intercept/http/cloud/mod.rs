//! What a request to a model in a cloud needs on its way out: the host of its region, and for
//! Bedrock a new signature.

mod aws;
mod sigv4;

pub use aws::AwsSettings;
use http_body_util::{BodyExt, Limited};
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode, Uri};
use sigv4::Signature;

use super::body::Body;

/// Google's SDK drops the project from its requests unless its base URL ends with a Google host
/// name. So the sidecar's URL ends in this path, which is removed before forwarding.
pub const VERTEX_MARK: &str = "/aiplatform.googleapis.com";
/// A body must be buffered whole to be signed. Bedrock's own limit is lower than this.
const MAX_SIGNED_BYTES: usize = 64 << 20;

pub const NO_CREDENTIALS: &str = "faultdeck has no AWS keys with which to sign the caller's requests to Bedrock \
    again; export them first with `eval \"$(aws configure export-credentials --format env)\"`";

/// What is known of an upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cloud {
    /// The user gave the upstream's URL. Requests to Bedrock are signed with whichever keys the
    /// sidecar has.
    #[default]
    Unknown,
    /// The sidecar was put in front of Bedrock automatically, so it signs only with the key that
    /// the caller used. If `regional`, each request goes to the host of its own region.
    Bedrock {
        regional: bool,
    },
    Vertex {
        regional: bool,
    },
    /// Gemini's own host. Google's SDK also uses this base URL for Vertex AI when the environment
    /// selects Vertex AI. Those requests are routed to the host of their location.
    Gemini,
}

/// Whether a forwarded request's signature can be relied on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signing {
    Sound,
    /// The request still has the caller's signature, which may no longer be valid.
    Stale,
}

impl Signing {
    /// Whether the answer to the request says that its stale signature was rejected.
    pub fn is_rejected(self, status: StatusCode, headers: &HeaderMap) -> bool {
        let kind = || headers.get("x-amzn-errortype").and_then(|kind| kind.to_str().ok());
        self == Self::Stale
            && status == StatusCode::FORBIDDEN
            && kind().is_none_or(|kind| kind.contains("Signature"))
    }
}

impl Cloud {
    /// Whether [`Self::prepare`] has anything to do for a request with these headers.
    pub(super) fn concerns(self, headers: &HeaderMap) -> bool {
        self != Self::Unknown || Signature::for_bedrock(headers).is_some()
    }

    /// Routes and signs a request, as the last step before it is sent. `called` is the `Host`
    /// header that the caller sent.
    pub(super) async fn prepare(
        self,
        request: Request<Body>,
        called: Option<HeaderValue>,
    ) -> Result<(Request<Body>, Signing), String> {
        let (mut head, body) = request.into_parts();
        let signature = Signature::for_bedrock(&head.headers);
        let settings = match self {
            Self::Vertex { .. } | Self::Gemini => AwsSettings::default(),
            Self::Unknown | Self::Bedrock { .. } => AwsSettings::from_environment(),
        };
        let region = signature.as_ref().map(|it| it.region.as_str()).or(settings.region());
        self.route(&mut head, region)
            .ok_or("the request names no valid region; set AWS_REGION for Bedrock")?;
        let Some(signature) = signature else {
            return Ok((Request::from_parts(head, body), Signing::Sound));
        };

        let own = || settings.credentials().filter(|_| self == Self::Unknown);
        let Some(credentials) = settings.credentials_with(&signature.key_id).or_else(own) else {
            // The caller's signature can be valid only with the host that it was made for.
            if let Some(host) = called.filter(|_| self != Self::Unknown) {
                head.headers.insert(HOST, host);
            }
            return Ok((Request::from_parts(head, body), Signing::Stale));
        };
        let body = Limited::new(body, MAX_SIGNED_BYTES).collect().await;
        let body =
            body.map_err(|_| "a request to be signed must be whole, and under 64 MiB")?.to_bytes();
        signature
            .renew(&mut head, &body, &credentials, jiff::Timestamp::now())
            .ok_or("the AWS access key or session token has a character that no header can hold")?;
        Ok((Request::from_parts(head, Body::whole(body)), Signing::Sound))
    }

    /// Points the request at its region's host. `None` if the region is missing, or has characters
    /// that could make it name another host.
    fn route(self, head: &mut Parts, aws_region: Option<&str>) -> Option<()> {
        let mut target = head.uri.path_and_query()?.as_str();
        if let Self::Vertex { .. } | Self::Gemini = self {
            target = target
                .strip_prefix(VERTEX_MARK)
                .filter(|rest| rest.starts_with('/'))
                .unwrap_or(target);
        }
        let mut prefix = "";
        let host = match self {
            // Anthropic's SDK has one base URL for models and for its managed agents.
            Self::Bedrock { regional: true } if target.starts_with("/v1/") => {
                prefix = "/anthropic";
                format!("bedrock.{}.amazonaws.com", plain(aws_region?)?)
            }
            Self::Bedrock { regional: true } => {
                format!("bedrock-runtime.{}.amazonaws.com", plain(aws_region?)?)
            }
            Self::Vertex { regional: true } => vertex_host(head.uri.path())?,
            Self::Gemini if matches!(target.split('/').nth(2), Some("projects" | "publishers")) => {
                vertex_host(head.uri.path())?
            }
            Self::Vertex { regional: false } | Self::Gemini => head.uri.authority()?.to_string(),
            Self::Unknown | Self::Bedrock { regional: false } => return Some(()),
        };
        head.headers.insert(HOST, host.parse().ok()?);
        let uri = Uri::builder().scheme(head.uri.scheme()?.clone()).authority(host);
        head.uri = uri.path_and_query([prefix, target].concat()).build().ok()?;
        Some(())
    }
}

fn plain(region: &str) -> Option<&str> {
    let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_plain && !region.is_empty()).then_some(region)
}

fn vertex_host(path: &str) -> Option<String> {
    let location = path.split('/').skip_while(|part| *part != "locations").nth(1);
    Some(match plain(location.unwrap_or("global"))? {
        "global" => "aiplatform.googleapis.com".to_owned(),
        area @ ("us" | "eu") => format!("aiplatform.{area}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only works out the address. Nothing is sent.
    fn routed(cloud: Cloud, target: &str, region: Option<&str>) -> Option<String> {
        let request = Request::post(format!("https://given.invalid{target}")).body(()).unwrap();
        let mut head = request.into_parts().0;
        cloud.route(&mut head, region)?;
        assert!(head.headers.get(HOST).is_none_or(|host| host == head.uri.host().unwrap()));
        Some(head.uri.to_string())
    }

    #[test]
    fn bedrock_s_host_follows_the_region_and_nothing_else() {
        let to =
            |regional, region| routed(Cloud::Bedrock { regional }, "/model/m/converse", region);
        assert_eq!(
            to(true, Some("eu-west-1")).unwrap(),
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse"
        );
        assert_eq!([to(true, None), to(true, Some("a.invalid#"))], [None, None]);
        assert_eq!(to(false, Some("eu-west-1")).unwrap(), "https://given.invalid/model/m/converse");
    }

    #[test]
    fn gemini_s_base_url_serves_vertex_too() {
        for (target, host) in [
            ("/v1beta/models/m:go", "given.invalid"),
            (
                "/v1beta1/projects/p/locations/asia-east1/m:go",
                "asia-east1-aiplatform.googleapis.com",
            ),
        ] {
            let found = routed(Cloud::Gemini, &[VERTEX_MARK, target].concat(), None);
            assert_eq!(found.unwrap(), format!("https://{host}{target}"));
        }
    }

    #[test]
    fn vertex_s_host_follows_the_location_and_the_mark_is_not_forwarded() {
        for (regional, target, host) in [
            (
                true,
                "/v1/projects/p/locations/europe-west4/m:go?alt=sse",
                "europe-west4-aiplatform.googleapis.com",
            ),
            (true, "/v1/projects/p/locations/eu/m:go", "aiplatform.eu.rep.googleapis.com"),
            (true, "/v1/publishers/google/m:go", "aiplatform.googleapis.com"),
            (false, "/v1/projects/p/locations/eu/m:go", "given.invalid"),
        ] {
            let found = routed(Cloud::Vertex { regional }, &[VERTEX_MARK, target].concat(), None);
            assert_eq!(found.unwrap(), format!("https://{host}{target}"));
        }
    }
}
