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
/// Those of Kafka 4.0 to 4.2, which `shape` describes. Renewing a lock needs the last.
const SHARE_VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

/// `None` for an API that always passes as bytes.
fn readable(api: ApiKey) -> Option<VersionRange> {
    Some(match api {
        ApiKey::Produce => m::ProduceResponse::VERSIONS,
        ApiKey::Fetch => m::FetchResponse::VERSIONS,
        ApiKey::Metadata => m::MetadataResponse::VERSIONS,
        ApiKey::FindCoordinator => m::FindCoordinatorResponse::VERSIONS,
        ApiKey::DescribeCluster => m::DescribeClusterResponse::VERSIONS,
        ApiKey::ShareFetch | ApiKey::ShareAcknowledge => SHARE_VERSIONS,
        ApiKey::JoinGroup => m::JoinGroupRequest::VERSIONS,
        ApiKey::Heartbeat => m::HeartbeatRequest::VERSIONS,
        ApiKey::ConsumerGroupHeartbeat => m::ConsumerGroupHeartbeatRequest::VERSIONS,
        ApiKey::OffsetCommit => m::OffsetCommitRequest::VERSIONS,
        ApiKey::OffsetFetch => m::OffsetFetchRequest::VERSIONS,
        ApiKey::TxnOffsetCommit => m::TxnOffsetCommitRequest::VERSIONS,
        ApiKey::ApiVersions => ApiVersionsResponse::VERSIONS,
        _ => return None,
    })
}

/// The newest version whose features a client is known to keep. Those between the offered one and
/// this only name topics by id, or add what brokers say to each other.
fn newest_known(api: ApiKey) -> Option<i16> {
    Some(match api {
        ApiKey::OffsetCommit => m::OffsetCommitResponse::VERSIONS.max,
        ApiKey::OffsetFetch => m::OffsetFetchResponse::VERSIONS.max,
        _ => readable(api)?.max,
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
/// compressing unless Produce 0 is on offer. `tell` hears of each version that is withheld although
/// a client might need it.
pub fn clamp(frame: Bytes, call: Call, tell: impl Fn(&str)) -> Result<Bytes> {
    // An error is the broker's part in the negotiation, and comes in the layout of version 0.
    if frame.get(LENGTH_BYTES + 4..LENGTH_BYTES + 6) != Some(&[0, 0]) {
        return Ok(frame);
    }
    let mut response = Decoded::<ApiVersionsResponse>::response(&frame, call)?;
    for offer in &mut response.body.api_keys {
        let Ok(api) = ApiKey::try_from(offer.api_key) else { continue };
        let most = match (api, readable(api)) {
            (ApiKey::Produce | ApiKey::Fetch, _) => LAST_WITH_TOPIC_NAMES,
            (_, Some(versions)) => versions.max,
            (_, None) => continue,
        };
        let newest = offer.max_version;
        offer.max_version = newest.min(most.max(offer.min_version));
        if newest_known(api).is_some_and(|known| newest > known) {
            tell(&format!(
                "The broker has {api:?} version {newest}, which is newer than this sidecar knows, \
                 so clients are offered version {}. If one fails for lack of it, upgrade faultdeck.",
                offer.max_version
            ));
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
