//! Reads and edits the consumer group protocols' messages to cause a redelivery.
//!
//! A member is first asked to give up its partitions through a normal rebalance, so that it
//! finishes its current work and none of its commits fails. Only a member that then has no
//! partitions, or that is already rejoining, is told that the group has dropped it.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::Assignment;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{self as m, ApiKey};
use kafka_protocol::protocol::StrBytes;

use super::groups::Member;
use super::{Position, Redeliveries};
use crate::intercept::engine::Pause;
use crate::intercept::kafka::cursor::Cursor;
use crate::intercept::kafka::tables::key_of;
use crate::intercept::kafka::wire::{Call, Decoded, RequestHead};

/// While a record waits for its commit, a member under the new protocol heartbeats this often.
/// librdkafka also takes the interval as its timeout for a heartbeat, so it must not be too short.
const HURRIED_HEARTBEAT_MS: i32 = 1000;
/// The longest that a heartbeat's response is delayed. Under the classic protocol the member sets
/// its own heartbeat interval, so the sidecar delays the response instead. This is the usual
/// interval.
const LONGEST_HEARTBEAT_WAIT: Duration = Duration::from_secs(3);
const LEAVE_EPOCH: i32 = -1;
const NO_LEADER_EPOCH: i32 = -1;
/// The errors sent in turn to a member that rejoins while it still owns partitions, until it gives
/// them up. librdkafka does so after the first, and the Java client after the second.
const JOIN_REFUSALS: [ResponseError; 2] =
    [ResponseError::MemberIdRequired, ResponseError::UnknownMemberId];

/// What becomes of a request.
#[derive(Default)]
pub struct Routing {
    /// A changed request to send to the broker instead of the original.
    pub request: Option<Bytes>,
    /// The sidecar's own response. If this is set, nothing is sent to the broker.
    pub answer: Option<Bytes>,
    pub follow_up: Option<FollowUp>,
}

impl Routing {
    fn answered(answer: Bytes) -> Self {
        Self { answer: Some(answer), ..Self::default() }
    }

    fn followed(follow_up: FollowUp) -> Self {
        Self { follow_up: Some(follow_up), ..Self::default() }
    }
}

/// What is left to do when the broker responds.
pub enum FollowUp {
    /// With the member's session timeout, or zero if that is not known.
    Heartbeat(Member, Duration),
    ConsumerHeartbeat(Member),
    /// The heartbeat was turned into a request to leave the group.
    Fence,
    /// With the group that was asked about, which responses before version 8 do not name.
    Offsets(u64),
}

/// The group protocol state of one connection.
#[derive(Default)]
pub struct Exchanges {
    refused: Option<RefusedJoin>,
    session: Duration,
}

/// A join that the sidecar refused. If the member drops its id as a result, the id is restored in
/// its next join. Otherwise the group would wait a whole session timeout for the old member.
struct RefusedJoin {
    group: m::GroupId,
    member: StrBytes,
    times: usize,
}

/// Both kinds of commit list their offsets in the same way.
macro_rules! positions {
    ($request:expr) => {{
        let mut positions = Vec::<Position>::new();
        for topic in &$request.topics {
            for it in &topic.partitions {
                positions.push((key_of((&**topic.name, it.partition_index)), it.committed_offset));
            }
        }
        positions
    }};
}

impl Exchanges {
    pub fn is_concerned(call: Call) -> bool {
        use ApiKey::{
            ConsumerGroupHeartbeat, Heartbeat, JoinGroup, OffsetCommit, OffsetFetch,
            TxnOffsetCommit,
        };
        let is_of_groups = matches!(
            call.api,
            Some(
                Heartbeat
                    | JoinGroup
                    | ConsumerGroupHeartbeat
                    | OffsetCommit
                    | TxnOffsetCommit
                    | OffsetFetch
            )
        );
        is_of_groups && call.is_readable()
    }

    pub fn route(
        &mut self,
        state: &mut Redeliveries,
        agent: &str,
        frame: &Bytes,
        head: &RequestHead<'_>,
    ) -> Result<Routing> {
        match head.call.api {
            Some(ApiKey::Heartbeat) => {
                let request = Decoded::<m::HeartbeatRequest>::request(frame, head)?.body;
                state.groups.note_member(key_of(&**request.group_id), agent);
                let member = Member::new(&request.group_id, &request.member_id);
                Ok(Routing {
                    follow_up: member.map(|member| FollowUp::Heartbeat(member, self.session)),
                    ..Routing::default()
                })
            }
            Some(ApiKey::JoinGroup) => {
                self.join(state, agent, Decoded::request(frame, head)?, head.call)
            }
            Some(ApiKey::ConsumerGroupHeartbeat) => {
                consumer_heartbeat(state, agent, Decoded::request(frame, head)?)
            }
            Some(ApiKey::OffsetCommit) if state.is_busy() => {
                let request = Decoded::<m::OffsetCommitRequest>::request(frame, head)?.body;
                let member = Member::new(&request.group_id, &request.member_id);
                state.note_commit(agent, member, key_of(&**request.group_id), &positions!(request));
                Ok(Routing::default())
            }
            Some(ApiKey::TxnOffsetCommit) if state.is_busy() || state.groups.is_any_fenced() => {
                transaction(state, Decoded::request(frame, head)?.body, head.call)
            }
            Some(ApiKey::OffsetFetch) => {
                let request = Decoded::<m::OffsetFetchRequest>::request(frame, head)?.body;
                Ok(Routing::followed(FollowUp::Offsets(key_of(&**request.group_id))))
            }
            _ => Ok(Routing::default()),
        }
    }

    fn join(
        &mut self,
        state: &mut Redeliveries,
        agent: &str,
        mut request: Decoded<m::JoinGroupRequest>,
        call: Call,
    ) -> Result<Routing> {
        let (join, mut routing) = (&mut request.body, Routing::default());
        state.groups.note_member(key_of(&**join.group_id), agent);
        self.session = Duration::from_millis(join.session_timeout_ms.max(0) as u64);
        let refused = self.refused.take_if(|refused| refused.group == join.group_id);
        let refusals = refused.as_ref().map_or(0, |refused| refused.times);
        let forgotten = refused.filter(|_| join.member_id.is_empty());
        let is_restored = forgotten.map(|refused| join.member_id = refused.member).is_some();
        if let Some(member) = Member::new(&join.group_id, &join.member_id) {
            // A cooperative member keeps its partitions through a rebalance, and its place in them.
            let keeps_partitions =
                join.protocols.iter().any(|it| owns_partitions(&it.metadata) == Some(true));
            let error = JOIN_REFUSALS.get(refusals).filter(|_| keeps_partitions);
            if let Some(error) = error.filter(|_| state.must_rejoin(member)) {
                let (group, member) = (join.group_id.clone(), join.member_id.clone());
                let refusal = m::JoinGroupResponse::default()
                    .with_error_code(error.code())
                    .with_protocol_name(Some(StrBytes::default()))
                    .with_member_id(member.clone());
                self.refused = Some(RefusedJoin { group, member, times: refusals + 1 });
                return Ok(Routing::answered(Decoded::answer(call, refusal).frame()?));
            }
            state.note_rejoin(member);
        }
        if is_restored {
            routing.request = Some(request.frame()?);
        }
        Ok(routing)
    }
}

/// Reads a `ConsumerProtocolSubscription`, whose version 0 ends before the owned partitions.
fn owns_partitions(subscription: &[u8]) -> Option<bool> {
    let mut cursor = Cursor::new(subscription);
    let version = cursor.i16()?;
    for _ in 0..cursor.i32()? {
        let length = cursor.i16()?;
        cursor.take(length.try_into().ok()?)?;
    }
    let user_data = cursor.i32()?.max(0);
    cursor.take(user_data as usize)?;
    Some(version >= 1 && cursor.i32()? > 0)
}

fn consumer_heartbeat(
    state: &mut Redeliveries,
    agent: &str,
    mut request: Decoded<m::ConsumerGroupHeartbeatRequest>,
) -> Result<Routing> {
    let heartbeat = &mut request.body;
    state.groups.note_member(key_of(&**heartbeat.group_id), agent);
    let Some(member) = Member::new(&heartbeat.group_id, &heartbeat.member_id) else {
        return Ok(Routing::default());
    };
    if heartbeat.member_epoch <= 0 {
        state.groups.set_in_step(member, true);
        state.note_rejoin(member);
        return Ok(Routing::followed(FollowUp::ConsumerHeartbeat(member)));
    }
    let owned = heartbeat.topic_partitions.as_deref();
    let owns_nothing = owned.is_some_and(|topics| topics.iter().all(|it| it.partitions.is_empty()));
    // The broker resends an assignment only to a member that joins. So an unknown member with no
    // partitions is fenced too: an earlier sidecar may have taken them and then died.
    if !owns_nothing || state.groups.is_in_step(member) {
        return Ok(Routing::followed(FollowUp::ConsumerHeartbeat(member)));
    }
    // Make the member really leave. A static member can rejoin only after its instance id is
    // released, and librdkafka's heartbeats do not show whether it has one.
    (heartbeat.member_epoch, heartbeat.instance_id) = (LEAVE_EPOCH, None);
    Ok(Routing { request: Some(request.frame()?), ..Routing::followed(FollowUp::Fence) })
}

fn fence(call: Call) -> Result<Bytes> {
    let response = m::ConsumerGroupHeartbeatResponse::default()
        .with_error_code(ResponseError::FencedMemberEpoch.code())
        .with_error_message(Some("faultdeck has this member rejoin".into()));
    Decoded::answer(call, response).frame()
}

fn transaction(
    state: &mut Redeliveries,
    request: m::TxnOffsetCommitRequest,
    call: Call,
) -> Result<Routing> {
    let member = Member::new(&request.group_id, &request.member_id);
    if !state.refuses_transaction(member, key_of(&**request.group_id), &positions!(request)) {
        return Ok(Routing::default());
    }
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(ResponseError::IllegalGeneration.code())
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    let refusal = m::TxnOffsetCommitResponse::default().with_topics(topics.collect());
    Ok(Routing::answered(Decoded::answer(call, refusal).frame()?))
}

impl FollowUp {
    /// How long to delay a heartbeat's response while the client sends nothing else. If the commit
    /// that a record is waiting for arrives meanwhile, this heartbeat can start the rebalance
    /// instead of the next one.
    pub fn patience(&self, state: &mut Redeliveries, agent: &str) -> Option<Pause> {
        let Self::Heartbeat(member, session) = *self else { return None };
        if state.must_rejoin(member) {
            return None;
        }
        let pending_hit = state.repeats.waiting_for_commit(agent)?;
        Some(pending_hit.pause(LONGEST_HEARTBEAT_WAIT.min(session / 3)))
    }

    /// What the client gets in place of the broker's response. The broker's errors always pass.
    pub fn respond(
        self,
        state: &mut Redeliveries,
        agent: &str,
        frame: Bytes,
        call: Call,
    ) -> Result<Bytes> {
        match self {
            Self::Heartbeat(member, _) if state.must_rejoin(member) => {
                let mut response = Decoded::<m::HeartbeatResponse>::response(&frame, call)?;
                if response.body.error_code == 0 {
                    response.body.error_code = ResponseError::RebalanceInProgress.code();
                }
                response.frame()
            }
            Self::Heartbeat(..) => Ok(frame),
            Self::ConsumerHeartbeat(member) => {
                let mut response =
                    Decoded::<m::ConsumerGroupHeartbeatResponse>::response(&frame, call)?;
                let body = &mut response.body;
                if body.error_code != 0 {
                    return Ok(frame);
                }
                let must_rejoin = state.must_rejoin(member);
                if body.assignment.is_some() {
                    state.groups.set_in_step(member, true);
                } else if body.member_epoch > 0 && must_rejoin {
                    state.groups.set_in_step(member, false);
                    body.assignment = Some(Assignment::default());
                }
                // Do not shorten the interval for a member that must rejoin. If a static member's
                // join times out and is sent again, it is refused permanently.
                if !must_rejoin && state.repeats.waiting_for_commit(agent).is_some() {
                    body.heartbeat_interval_ms =
                        body.heartbeat_interval_ms.min(HURRIED_HEARTBEAT_MS);
                }
                response.frame()
            }
            Self::Fence => {
                let left = Decoded::<m::ConsumerGroupHeartbeatResponse>::response(&frame, call)?;
                if left.body.error_code == 0 { fence(call) } else { Ok(frame) }
            }
            Self::Offsets(group) => {
                let mut response = Decoded::<m::OffsetFetchResponse>::response(&frame, call)?;
                let has_moved = move_offsets(state, agent, group, &mut response.body);
                if has_moved { response.frame() } else { Ok(frame) }
            }
        }
    }
}

/// Rewinds the offsets in `response` to the records to deliver again. Returns whether any changed.
fn move_offsets(
    state: &mut Redeliveries,
    agent: &str,
    asked: u64,
    response: &mut m::OffsetFetchResponse,
) -> bool {
    let mut has_moved = false;
    // Up to version 7 there is one top-level group. Later versions have a list, with other types.
    macro_rules! move_in {
        ($group:expr, $key:expr) => {
            for topic in $group.topics.iter_mut().filter(|_| $group.error_code == 0) {
                for it in topic.partitions.iter_mut().filter(|it| it.error_code == 0) {
                    let partition = key_of((&**topic.name, it.partition_index));
                    let committed = Some(it.committed_offset).filter(|offset| *offset >= 0);
                    let offset = state.resume_at(agent, $key, partition, committed);
                    if let Some(offset) = offset.filter(|_| offset != committed) {
                        // The epoch and the metadata describe the later offset.
                        (it.committed_offset, it.committed_leader_epoch) =
                            (offset, NO_LEADER_EPOCH);
                        it.metadata = Some(StrBytes::default());
                        has_moved = true;
                    }
                }
            }
        };
    }
    state.sweep();
    move_in!(response, asked);
    for group in &mut response.groups {
        move_in!(group, key_of(&**group.group_id));
    }
    has_moved
}
