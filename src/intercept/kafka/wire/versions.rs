//! Keeps clients to the versions of the protocol that the sidecar can read.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self as m, ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::{Message, VersionRange};

use super::{Call, Decoded, LENGTH_BYTES};

/// The last version of Produce and Fetch that names topics, where later ones use ids. It must be
/// offered, because the Java client's transactions need it.
const LAST_WITH_TOPIC_NAMES: i16 = 12;
/// The share group versions of Kafka 4.0 to 4.2, which `shape` describes. Renewing a lock needs the
/// last of them.
const SHARE_VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

/// The versions of `api` that the sidecar can decode. `None` if it always forwards `api` undecoded.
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

/// The newest version that can be withheld without a client losing a feature. The versions between
/// the offered one and this only add topic ids, or fields that brokers send to each other.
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

/// Lowers the maximum versions in a response to `ApiVersions`. The minimums are kept, because older
/// librdkafka stops compressing unless Produce 0 is offered. `tell` is called with a notice for
/// each withheld version that a client might need.
pub fn clamp(frame: Bytes, call: Call, tell: impl Fn(&str)) -> Result<Bytes> {
    // An error response is part of version negotiation and has version 0's layout. Forward it.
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

/// The response to an `ApiVersions` request that is too new. Like a broker's, it lists the versions
/// in which to ask again.
pub fn ask_again(call: Call) -> Result<Bytes> {
    let offer = ApiVersion::default()
        .with_api_key(ApiKey::ApiVersions as i16)
        .with_max_version(ApiVersionsResponse::VERSIONS.max);
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![offer]);
    Decoded::answer(Call { version: 0, ..call }, response).frame()
}
