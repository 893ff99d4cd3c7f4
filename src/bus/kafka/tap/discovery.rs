//! Makes surveys: asks the brokers which partitions the tap should read, where each one starts
//! and ends, and which of them cannot be reached.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, anyhow, bail};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::survey::{Ends, Obstacle, Origin, PartitionState, Survey, TopicState};
use crate::bus::kafka::client::{Clients, Context};
use crate::bus::kafka::ffi::{self, Isolation, OffsetRequest};
use crate::bus::kafka::{LEADER_STEP, REQUEST_TIMEOUT};
use crate::bus::{Start, TapPlan};
use crate::model::text::suggest;
use crate::model::{Text, Timestamp};

const MAX_NAMES_SUGGESTED: usize = 12;
const PARTITIONS_LISTED_PER_SECOND: u64 = 2000;
const LONGEST_REST_SECONDS: u64 = 10;
/// librdkafka's time to collect the answers grows with the square of a request's partitions.
const PARTITIONS_PER_REQUEST: usize = 500;
/// A leader gets this long to answer, and more on a large cluster.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// A new or moving partition gets this long to find its leader before it is reported.
const SETTLING_TIME: Duration = Duration::from_secs(1);

type Key = (Text, i32);

/// Each wanted partition's leader, which is negative if it has none.
type Leaders = BTreeMap<Key, i32>;

pub struct Discovery {
    plan: TapPlan,
    seeks_by_time: bool,
    isolation: Isolation,
    started: Timestamp,
    /// The id of each topic in the last survey, and whether each of its partitions answered.
    known: BTreeMap<Text, (u128, BTreeMap<i32, bool>)>,
    /// The partitions that existed when the tap started, and whose start offset is still unknown.
    /// `None` before the first survey.
    unplaced: Option<BTreeSet<Key>>,
    /// How many partitions the last listing held, wanted or not.
    listed: usize,
}

impl Discovery {
    pub fn new(clients: &Clients, plan: TapPlan) -> Self {
        Self {
            plan,
            seeks_by_time: !clients.embedded,
            isolation: clients.isolation(),
            started: SystemTime::now().into(),
            known: BTreeMap::new(),
            unplaced: None,
            listed: 0,
        }
    }

    /// How long to wait before looking again. A large cluster is asked less often.
    pub fn rest(&self) -> Duration {
        Duration::from_secs(
            (self.listed as u64 / PARTITIONS_LISTED_PER_SECOND).clamp(1, LONGEST_REST_SECONDS),
        )
    }

    /// Like [`Self::survey`], but fails if a topic that the plan requires is missing.
    pub fn first(&mut self, client: &Client<Context>) -> Result<Survey> {
        let survey = self.survey(client)?;
        match self.plan.required().find(|name| !survey.topics.contains_key(*name)) {
            Some(name) => Err(explain_missing(client, name)),
            None => Ok(survey),
        }
    }

    pub fn survey(&mut self, client: &Client<Context>) -> Result<Survey> {
        let began = Instant::now();
        let (asked, mut topics) = loop {
            let (asked, topics) = (Instant::now(), self.look(client)?);
            // If a topic was just recreated, its end offsets may still be the old topic's, so look
            // again.
            let mut is_replaced = false;
            for (name, topic) in &topics {
                if let Some((id, _)) = self.known.get_mut(name) {
                    is_replaced |= std::mem::replace(id, topic.id) != topic.id;
                }
            }
            if !is_replaced && (began.elapsed() >= SETTLING_TIME || !self.has_new_obstacle(&topics))
            {
                break (asked, topics);
            }
            std::thread::sleep(LEADER_STEP);
        };
        self.place(client, &mut topics);
        let summary = |topic: &TopicState| {
            let answers = topic.partitions.iter().map(|(number, it)| (*number, it.ends.is_ok()));
            (topic.id, answers.collect())
        };
        self.known = topics.iter().map(|(name, topic)| (name.clone(), summary(topic))).collect();
        // Allow for the next survey to take as long as this one, plus a timeout on a leader.
        let allowance = self.rest() + began.elapsed() + SETTLING_TIME + self.leader_timeout();
        Ok(Survey { asked, expires: Instant::now() + allowance, topics })
    }

    fn has_new_obstacle(&self, topics: &BTreeMap<Text, TopicState>) -> bool {
        topics.iter().any(|(name, topic)| {
            let answered = |number| self.known.get(name).and_then(|(_, all)| all.get(number));
            topic
                .partitions
                .iter()
                .any(|(number, it)| it.ends.is_err() && answered(number) != Some(&false))
        })
    }

    fn leader_timeout(&self) -> Duration {
        LEADER_TIMEOUT.max(self.rest())
    }

    /// Fetches the end offsets and then the topic ids. In that order, an unchanged id proves that
    /// the offsets belong to the same topic.
    fn look(&mut self, client: &Client<Context>) -> Result<BTreeMap<Text, TopicState>> {
        let (leaders, broker) = self.list(client)?;
        let ends = self.ends(client, &leaders);
        let names = leaders.keys().map(|(topic, _)| topic).chain(self.known.keys());
        let names: Vec<_> = names.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        // A leader that has just answered is surely alive.
        let broker = ends.keys().next().map_or(broker, |key| leaders[key]);
        let ids = ffi::topic_ids(client, broker, &names, REQUEST_TIMEOUT);
        let mut topics = BTreeMap::new();
        for (name, id) in ids.context("the broker does not answer")? {
            let known = self.known.get(&name);
            // A topic is also missing from the listing if we lost the right to describe it. Only
            // `UnknownTopicOrPartition` means that it was deleted.
            let (id, if_unlisted) = match (id, known) {
                (Ok(id), _) => (id, Obstacle::NoLeader),
                (Err(RDKafkaErrorCode::UnknownTopicOrPartition), _) | (Err(_), None) => continue,
                (Err(RDKafkaErrorCode::TopicAuthorizationFailed), Some((id, _))) => {
                    (*id, Obstacle::Denied)
                }
                (Err(_), Some((id, _))) => (*id, Obstacle::NoLeader),
            };
            let state = |ends| PartitionState { ends, origin: Some(Origin::default()) };
            let listed = leaders.range((name.clone(), 0)..=(name.clone(), i32::MAX));
            let mut partitions: BTreeMap<_, _> = listed
                .map(|(key, leader)| {
                    let obstacle =
                        if *leader < 0 { Obstacle::NoLeader } else { Obstacle::LeaderSilent };
                    (key.1, state(ends.get(key).copied().ok_or(obstacle)))
                })
                .collect();
            for number in known.filter(|(old, _)| *old == id).iter().flat_map(|(_, all)| all.keys())
            {
                partitions.entry(*number).or_insert_with(|| state(Err(if_unlisted.clone())));
            }
            topics.insert(name, TopicState { id, partitions });
        }
        // Forget the partitions of a topic that was recreated.
        for (name, (id, partitions)) in &mut self.known {
            if topics.get(name).is_some_and(|topic| topic.id != *id) {
                partitions.clear();
            }
        }
        Ok(topics)
    }

    /// The wanted partitions, and a broker that can be asked about them.
    fn list(&mut self, client: &Client<Context>) -> Result<(Leaders, i32)> {
        // Listing every topic of a large cluster is costly, so it is only done for a glob.
        let requests =
            self.plan.names().map_or(vec![None], |names| names.into_iter().map(Some).collect());
        let (mut leaders, mut broker) = (Leaders::new(), 0);
        for request in requests {
            let metadata = client.fetch_metadata(request, REQUEST_TIMEOUT);
            let metadata = metadata.context("the broker does not answer")?;
            // A bootstrap connection has no id.
            let others = metadata.brokers().iter().map(|broker| broker.id());
            broker = [metadata.orig_broker_id()]
                .into_iter()
                .chain(others)
                .find(|id| *id >= 0)
                .unwrap_or(broker);
            self.listed = metadata.topics().iter().map(|topic| topic.partitions().len()).sum();
            for topic in metadata.topics().iter().filter(|it| self.plan.may_include(it.name())) {
                let partitions = topic.partitions().iter();
                let led = partitions.map(|it| ((topic.name().into(), it.id()), it.leader()));
                leaders.extend(led.filter(|(key, _)| self.plan.includes(key)));
            }
        }
        Ok((leaders, broker))
    }

    fn ends(&self, client: &Client<Context>, leaders: &Leaders) -> BTreeMap<Key, Ends> {
        let led = leaders.iter().filter(|(_, leader)| **leader >= 0);
        let questions: Vec<_> = led.map(|(key, _)| (key.clone(), Offset::End)).collect();
        let readable = self.ask(client, &questions, self.isolation);
        let written = self.ask(client, &questions, Isolation::Uncommitted);
        let (readable, written) = (collect(readable), collect(written));
        let both = readable.into_iter().filter_map(|(key, readable)| {
            // The two answers come a moment apart, in either order.
            let written = readable.max(*written.get(&key)?);
            (readable >= 0).then_some((key, Ends { readable, written }))
        });
        both.collect()
    }

    fn ask<'client>(
        &self,
        client: &'client Client<Context>,
        questions: &[(Key, Offset)],
        isolation: Isolation,
    ) -> Vec<OffsetRequest<'client>> {
        let send = |questions: &[(Key, Offset)]| {
            let mut list = TopicPartitionList::with_capacity(questions.len());
            for ((topic, number), offset) in questions {
                // This fails only for a negative time, and that partition then gets no answer.
                let _ = list.add_partition(topic, *number).set_offset(*offset);
            }
            OffsetRequest::send(client, &list, isolation, self.leader_timeout())
        };
        questions.chunks(PARTITIONS_PER_REQUEST).map(send).collect()
    }

    /// Finds the start offsets of the partitions that existed when the tap started. A newer
    /// partition is read from offset zero, so that anything deleted before the tap reads it shows
    /// as a gap.
    fn place(&mut self, client: &Client<Context>, topics: &mut BTreeMap<Text, TopicState>) {
        let unplaced = self.unplaced.take();
        let (mut questions, mut still_unplaced) = (Vec::new(), BTreeSet::new());
        let mut waiting = BTreeMap::new();
        for (name, topic) in topics {
            for (number, partition) in &mut topic.partitions {
                let key = (name.clone(), *number);
                if unplaced.as_ref().is_some_and(|unplaced| !unplaced.contains(&key)) {
                    continue;
                }
                if let Some(offset) = self.plan.offset_of(&key) {
                    partition.origin = Some(Origin { offset, not_before: None });
                    continue;
                }
                let start = self.plan.start_of(name).unwrap_or(Start::Beginning);
                if let (Ok(ends), Start::Now, None) = (&partition.ends, start, &unplaced) {
                    partition.origin = Some(Origin { offset: ends.readable, not_before: None });
                    continue;
                }
                partition.origin = None;
                still_unplaced.insert(key.clone());
                if let Ok(ends) = partition.ends {
                    let since = start.moment(self.started);
                    let time = since.filter(|_| self.seeks_by_time).map(|it| it.millis().max(0));
                    questions.push((key.clone(), time.map_or(Offset::Beginning, Offset::Offset)));
                    waiting.insert(key, (partition, ends, since.filter(|_| !self.seeks_by_time)));
                }
            }
        }
        for (key, offset) in collect(self.ask(client, &questions, self.isolation)) {
            if let Some((partition, ends, not_before)) = waiting.remove(&key) {
                // A negative offset means that no record is that recent, so start at the end.
                let offset = if offset < 0 { ends.readable } else { offset };
                partition.origin = Some(Origin { offset, not_before });
                still_unplaced.remove(&key);
            }
        }
        self.unplaced = Some(still_unplaced);
    }
}

fn collect(requests: Vec<OffsetRequest<'_>>) -> BTreeMap<Key, i64> {
    let answers = requests.into_iter().flat_map(OffsetRequest::answers);
    answers.map(|(topic, number, offset)| ((topic, number), offset)).collect()
}

pub fn explain_missing(client: &Client<Context>, name: &str) -> anyhow::Error {
    let explain = || -> Result<std::convert::Infallible> {
        let named = client.fetch_metadata(Some(name), REQUEST_TIMEOUT)?;
        let code =
            named.topics().first().and_then(|topic| topic.error()).map(RDKafkaErrorCode::from);
        if code == Some(RDKafkaErrorCode::TopicAuthorizationFailed) {
            bail!(
                "not authorised to see topic `{name}`; this principal needs Describe and Read on it"
            );
        }
        let all = client.fetch_metadata(None, REQUEST_TIMEOUT)?;
        let mut names: Vec<_> =
            all.topics().iter().map(|t| t.name()).filter(|t| !t.starts_with('_')).collect();
        names.sort_by(|a, b| {
            strsim::jaro_winkler(b, name).total_cmp(&strsim::jaro_winkler(a, name))
        });
        names.truncate(MAX_NAMES_SUGGESTED);
        if names.is_empty() {
            bail!("topic `{name}` does not exist; to wait for it, use a glob such as '{name}*'");
        }
        Err(anyhow!("topic `{name}` does not exist; {}", suggest(name, names)))
    };
    let Err(error) = explain();
    error
}
