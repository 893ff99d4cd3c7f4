//! Keeps clients to the versions of the protocol that the sidecar can read.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self as m, ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::{Message, VersionRange};

use super::{Call, Decoded, LENGTH_BYTES};

/// Later versions of Produce and Fetch name topics by id. Java's transactions need this one.
const LAST_WITH_TOPIC_NAMES: i16 = 12;

/// `None` for an API that always passes as bytes.
fn readable(api: ApiKey) -> Option<VersionRange> {
    Some(match api {
        ApiKey::Produce => m::ProduceResponse::VERSIONS,
        ApiKey::Fetch => m::FetchResponse::VERSIONS,
        ApiKey::Metadata => m::MetadataResponse::VERSIONS,
        ApiKey::FindCoordinator => m::FindCoordinatorResponse::VERSIONS,
        ApiKey::DescribeCluster => m::DescribeClusterResponse::VERSIONS,
        ApiKey::ShareFetch => m::ShareFetchResponse::VERSIONS,
        ApiKey::ShareAcknowledge => m::ShareAcknowledgeResponse::VERSIONS,
        ApiKey::ApiVersions => ApiVersionsResponse::VERSIONS,
        _ => return None,
    })
}

impl Call {
    pub fn is_readable(self) -> bool {
        self.api.and_then(readable).is_some_and(|v| (v.min..=v.max).contains(&self.version))
    }

    /// Whether faults can select among the records of this Produce or Fetch.
    pub fn shows_records(self) -> bool {
        self.is_readable() && self.version <= LAST_WITH_TOPIC_NAMES
    }
}

/// Lowers the maximums in a response to `ApiVersions`. The minimums stay: older librdkafka stops
/// compressing unless Produce 0 is on offer.
pub fn clamp(frame: Bytes, call: Call) -> Result<Bytes> {
    // An error is the broker's part in the negotiation, and comes in the layout of version 0.
    if frame.get(LENGTH_BYTES + 4..LENGTH_BYTES + 6) != Some(&[0, 0]) {
        return Ok(frame);
    }
    let mut response = Decoded::<ApiVersionsResponse>::response(&frame, call)?;
    for offer in &mut response.body.api_keys {
        let most = match ApiKey::try_from(offer.api_key) {
            Ok(ApiKey::Produce | ApiKey::Fetch) => Some(LAST_WITH_TOPIC_NAMES),
            api => api.ok().and_then(readable).map(|versions| versions.max),
        };
        if let Some(most) = most {
            offer.max_version = offer.max_version.min(most.max(offer.min_version));
        }
    }
    response.frame()
}

/// What a broker says to an `ApiVersions` that is too new: ask again in one of these.
pub fn ask_again(call: Call) -> Result<Bytes> {
    let offer = ApiVersion::default()
        .with_api_key(ApiKey::ApiVersions as i16)
        .with_max_version(ApiVersionsResponse::VERSIONS.max);
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![offer]);
    Decoded::answer(Call { version: 0, ..call }, response).frame()
}
