//! A member of a consumer group that takes its assignment and fetches nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Clients, Context};
use super::subscription::COORDINATOR_TIMEOUT;
use super::tap::explain_missing;
use super::{REQUEST_TIMEOUT, with_leader};
use crate::bus::{Commit, Commits, Membership, Offsets, Partition, Rebalance, TapPlan};
use crate::model::{Text, Timestamp};

const LISTING_INTERVAL: Duration = Duration::from_secs(3);

pub struct Rebalances {
    events: mpsc::Sender<Rebalance>,
    /// The member is being dropped, so the callback must handle a revocation itself.
    is_leaving: AtomicBool,
}

impl ConsumerContext for Context<Rebalances> {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            // The client waits for this answer, and with an empty list it fetches nothing.
            let _ = consumer.assign(&TopicPartitionList::new());
            let partitions =
                list.elements().iter().map(|it| (it.topic().into(), it.partition())).collect();
            let _ = self.state.events.send(Rebalance::Assigned(partitions));
        } else if self.state.is_leaving.load(Ordering::Relaxed) {
            let _ = consumer.unassign();
        } else {
            let _ = self.state.events.send(Rebalance::Revoked);
        }
    }
}

pub struct KafkaMembership {
    consumer: BaseConsumer<Context<Rebalances>>,
    events: mpsc::Receiver<Rebalance>,
    group_id: String,
    plan: TapPlan,
    topics: BTreeMap<Text, i32>,
    listed: Instant,
    /// The partitions were revoked, and the client is waiting for us to call `unassign`.
    owes_answer: bool,
}

impl KafkaMembership {
    pub fn join(clients: &Clients, name: &str, plan: TapPlan) -> Result<Self> {
        // The prefix keeps a mistyped name from joining a real consumer's group and taking its
        // partitions.
        let group_id = if name.starts_with(&clients.group("")) {
            name.to_owned()
        } else {
            clients.group(name)
        };
        let (sender, events) = mpsc::channel();
        let rebalances = Rebalances { events: sender, is_leaving: AtomicBool::new(false) };
        let consumer = clients.member(&group_id, rebalances)?;
        let (topics, listed) = (BTreeMap::new(), Instant::now());
        let mut member =
            Self { consumer, events, group_id, plan, topics, listed, owes_answer: false };
        member.follow_topics()?;
        if let Some(name) = member.plan.required().find(|name| !member.topics.contains_key(*name)) {
            return Err(explain_missing(clients.probe()?.client(), name));
        }
        // Read the commits now, so that missing rights are reported at start-up.
        member.committed_within(COORDINATOR_TIMEOUT)?;
        Ok(member)
    }

    fn follow_topics(&mut self) -> Result<()> {
        self.listed = Instant::now();
        let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT);
        let metadata = metadata.context("the broker does not answer")?;
        let wanted = metadata.topics().iter().filter(|it| self.plan.start_of(it.name()).is_some());
        let topics = wanted.map(|it| (Text::from(it.name()), it.partitions().len() as i32));
        let topics: BTreeMap<_, _> = topics.filter(|(_, count)| *count > 0).collect();
        if !topics.is_empty() && !topics.keys().eq(self.topics.keys()) {
            self.consumer.subscribe(&topics.keys().map(Text::as_str).collect::<Vec<_>>())?;
        }
        self.topics = topics;
        Ok(())
    }

    fn committed_within(&self, timeout: Duration) -> Result<Commits> {
        let mut partitions = TopicPartitionList::new();
        for (topic, count) in &self.topics {
            partitions.add_partition_range(topic, 0, count - 1);
        }
        if self.topics.is_empty() {
            return Ok(Commits::new());
        }
        let found = self
            .consumer
            .committed_offsets(partitions, timeout)
            .map_err(|error| self.explain(&error))?;
        let commits = found.elements().into_iter().filter_map(|it| {
            let Offset::Offset(offset) = it.offset() else { return None };
            Some((
                (it.topic().into(), it.partition()),
                Commit { offset, note: it.metadata().to_owned() },
            ))
        });
        Ok(commits.collect())
    }

    fn explain(&self, error: &KafkaError) -> anyhow::Error {
        let remedy = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::GroupAuthorizationFailed) => {
                "; grant Read on it, or fit its name to your ACLs with --group-prefix"
            }
            Some(RDKafkaErrorCode::InconsistentGroupProtocol) => {
                "; other programs use it, so choose another name"
            }
            _ => "",
        };
        anyhow::anyhow!("the group {}: {error}{remedy}", self.group_id)
    }

    fn look_up(&self, partitions: &BTreeSet<Partition>, question: Offset) -> Result<Offsets> {
        let mut list = TopicPartitionList::new();
        for (topic, number) in partitions {
            list.add_partition_offset(topic, *number, question)?;
        }
        let mut offsets = Offsets::new();
        if partitions.is_empty() {
            return Ok(offsets);
        }
        let answers =
            with_leader(|| self.consumer.offsets_for_times(list.clone(), REQUEST_TIMEOUT));
        for answer in answers.context("cannot look up offsets")?.elements() {
            answer
                .error()
                .with_context(|| format!("cannot look up offsets in {}", answer.topic()))?;
            if let Offset::Offset(offset) = answer.offset() {
                offsets.insert((answer.topic().into(), answer.partition()), offset);
            }
        }
        Ok(offsets)
    }
}

impl Membership for KafkaMembership {
    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn poll(&mut self, timeout: Duration) -> Result<Option<Rebalance>> {
        use RDKafkaErrorCode::{
            Fatal, GroupAuthorizationFailed, InconsistentGroupProtocol, InvalidSessionTimeout,
        };
        if std::mem::take(&mut self.owes_answer) {
            self.consumer.unassign()?;
        }
        // The client retries after any other error by itself, and the log has it.
        if let Some(Err(error)) = self.consumer.poll(timeout)
            && let Some(
                Fatal
                | GroupAuthorizationFailed
                | InconsistentGroupProtocol
                | InvalidSessionTimeout,
            ) = error.rdkafka_error_code()
        {
            return Err(self.explain(&error));
        }
        let event = self.events.try_recv().ok();
        self.owes_answer = matches!(event, Some(Rebalance::Revoked));
        let is_due = event.is_some() || self.listed.elapsed() >= LISTING_INTERVAL;
        if is_due
            && !self.owes_answer
            && let Err(error) = self.follow_topics()
        {
            tracing::warn!("cannot list the group's topics: {error:#}");
        }
        Ok(event)
    }

    fn topics(&self) -> &BTreeMap<Text, i32> {
        &self.topics
    }

    fn committed(&self) -> Result<Commits> {
        self.committed_within(REQUEST_TIMEOUT)
    }

    fn commit(&self, commits: &Commits) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for ((topic, number), Commit { offset, note }) in commits {
            let mut element = list.add_partition(topic, *number);
            element.set_offset(Offset::Offset(*offset))?;
            element.set_metadata(note);
        }
        if commits.is_empty() {
            return Ok(());
        }
        self.consumer.commit(&list, CommitMode::Sync).map_err(|error| self.explain(&error))
    }

    fn offsets_at(
        &self,
        partitions: &BTreeSet<Partition>,
        time: Option<Timestamp>,
    ) -> Result<Offsets> {
        // Look up the ends first, so that a message which arrives between the two lookups is not
        // skipped.
        let mut offsets = self.look_up(partitions, Offset::End)?;
        if offsets.len() < partitions.len() {
            bail!("the end of a partition cannot be looked up");
        }
        if let Some(millis) = time.map(Timestamp::millis) {
            let question = if millis > 0 { Offset::Offset(millis) } else { Offset::Beginning };
            offsets.extend(self.look_up(partitions, question)?);
        }
        Ok(offsets)
    }
}

impl Drop for KafkaMembership {
    fn drop(&mut self) {
        self.consumer.context().state.is_leaving.store(true, Ordering::Relaxed);
        if self.owes_answer || self.events.try_iter().any(|it| matches!(it, Rebalance::Revoked)) {
            let _ = self.consumer.unassign();
        }
    }
}
