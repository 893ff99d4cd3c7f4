//! Reads our topics from their streams and a user's through a mirror, and reconnects.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use compact_str::ToCompactString;
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Connection};

use super::connector::{Connector, Explained};
use super::convert;
use super::history::History;
use super::mirror::{FIREHOSE, Mirror};
use super::topology::{self, Lookup, Place};
use crate::bus::plan::is_glob;
use crate::bus::plumbing::{self, Inflow, within};
use crate::bus::{Health, Start, TapPlan};
use crate::model::{Entry, Gap, Position, Text};

const PREFETCH: u16 = 256;
const ACK_EVERY: u64 = 64;
const CATCH_UP_CHECK: Duration = Duration::from_millis(50);
const CHECK: Duration = Duration::from_millis(500);
/// How often to look for missing topics. It is slow because the broker logs each failed lookup.
const SEARCH: Duration = Duration::from_secs(2);
const RECONNECT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const FIREHOSE_OFF: &str = "the firehose is off, so only exchanges named with --topic are seen; \
                            name them, or have an administrator run `rabbitmqctl trace_on`";

/// A delivery and its source: the index of a stream, or `None` for the mirror. The delivery is
/// `None` when the consumer has ended.
type Arrival = (Option<usize>, Option<lapin::Result<Delivery>>);

/// The tap's state that survives a reconnect.
struct Pump {
    connector: Arc<Connector>,
    plan: TapPlan,
    inflow: Inflow,
    histories: Vec<History>,
    mirrored: u64,
    seen: BTreeSet<Text>,
    started: bool,
    /// When the mirror's queue was last found empty.
    level_at: Instant,
}

/// The tap's state for one connection.
struct Line {
    connection: Connection,
    arrivals: SelectAll<BoxStream<'static, Arrival>>,
    streams: Vec<(usize, Channel)>,
    mirror: Option<Mirror>,
    /// The exchanges that the mirror is bound to. Their messages are skipped in the firehose.
    bound: Vec<String>,
    missing: Vec<String>,
    problem: Option<String>,
}

/// Starts the tap. It will see every message that is sent after this returns.
pub async fn start(connector: Arc<Connector>, plan: TapPlan, inflow: Inflow) -> Result<()> {
    let mut pump = Pump {
        connector,
        plan,
        inflow,
        histories: Vec::new(),
        mirrored: 0,
        seen: BTreeSet::new(),
        started: false,
        level_at: Instant::now(),
    };
    let line = pump.connect().await?;
    if let Some(name) = pump.plan.required().find(|name| line.missing.iter().any(|m| m == name)) {
        bail!("there is no exchange or queue named {name}; check the name and the vhost");
    }
    pump.started = true;
    plumbing::spawn(pump.run(line))
}

impl Pump {
    async fn run(mut self, mut line: Line) {
        while let Err(mut cause) = self.serve(&mut line).await {
            if line.mirror.is_some() {
                self.gap("the connection was lost, and RabbitMQ keeps nothing for a tap").await;
            }
            drop(line);
            line = loop {
                let problem = Some(format!("{cause:#}"));
                self.inflow.health(Health { behind: true, problem, ..Health::default() }).await;
                tokio::time::sleep(RECONNECT).await;
                match self.connect().await {
                    _ if self.inflow.is_closed() => return,
                    Ok(line) => break line,
                    Err(again) => cause = again,
                }
            };
        }
    }

    async fn gap(&self, reason: &str) {
        let gap = Gap { topic: "*".into(), reason: reason.to_owned(), missed: None };
        self.inflow.entry(Entry::Gap(gap)).await;
    }

    async fn connect(&mut self) -> Result<Line> {
        let mut line = Line {
            connection: self.connector.open("tap").await?,
            arrivals: SelectAll::new(),
            streams: Vec::new(),
            mirror: None,
            bound: Vec::new(),
            missing: self.plan.patterns().map(|(pattern, _)| pattern.to_owned()).collect(),
            problem: None,
        };
        within(REQUEST_TIMEOUT, self.search(&mut line)).await?;
        Ok(line)
    }

    async fn search(&mut self, line: &mut Line) -> Result<()> {
        for pattern in std::mem::take(&mut line.missing) {
            let start = self.plan.patterns().find(|(other, _)| *other == pattern);
            let start = start.map_or(Start::Now, |(_, start)| start);
            // AMQP cannot list exchanges, so only the firehose can match their names.
            let place = if is_glob(pattern.split('/').next().unwrap_or_default()) {
                Lookup::Found(Place::Queue)
            } else {
                topology::locate(&line.connection, &pattern).await?
            };
            // Tell the user's topics from ours, which are optional and are never globs.
            let is_the_users =
                is_glob(&pattern) || self.plan.required().any(|name| name == pattern);
            match place {
                Lookup::Found(Place::Kept) => {
                    self.follow(line, &pattern, start).await?;
                    continue;
                }
                Lookup::Found(place) => self.copy(line, place).await?,
                Lookup::Refused if is_the_users => {
                    self.copy_unconfirmed(line, &pattern).await?;
                }
                Lookup::Missing | Lookup::Refused => {
                    line.missing.push(pattern);
                    continue;
                }
            }
            if start != Start::Now && line.problem.is_none() {
                let note = format!("RabbitMQ keeps no past of {pattern}; it is read from now");
                line.problem = Some(note);
            }
        }
        Ok(())
    }

    async fn follow(&mut self, line: &mut Line, topic: &str, start: Start) -> Result<()> {
        let known = self.histories.iter().position(|history| history.topic == topic);
        let index = known.unwrap_or_else(|| {
            self.histories
                .push(History::new(topic, if self.started { Start::Beginning } else { start }));
            self.histories.len() - 1
        });
        if line.streams.iter().all(|(followed, _)| *followed != index) {
            let channel = line.connection.create_channel().await.explained()?;
            let (queue, arguments) = (topology::history_of(topic), self.histories[index].resume());
            let consumer = consume(&channel, &queue, arguments, Some(index)).await;
            line.arrivals.push(consumer.with_context(|| format!("cannot read {topic}"))?);
            line.streams.push((index, channel));
        }
        Ok(())
    }

    /// Takes the line's mirror, which the caller puts back, or else declares one.
    async fn take_mirror(&self, line: &mut Line) -> Result<Mirror> {
        if let Some(mirror) = line.mirror.take() {
            return Ok(mirror);
        }
        let mirror = Mirror::declare(&line.connection, &self.connector).await?;
        let arguments = FieldTable::default();
        line.arrivals.push(consume(&mirror.channel, &mirror.name, arguments, None).await?);
        Ok(mirror)
    }

    /// Taps a topic whose existence the broker will not confirm. It first tries to bind to it as an
    /// exchange. Failing that it may be a queue, so it uses the firehose, which needs no right on
    /// the queue.
    async fn copy_unconfirmed(&self, line: &mut Line, topic: &str) -> Result<()> {
        let mirror = self.take_mirror(line).await?;
        let mirror = line.mirror.insert(mirror);
        if let Some(exchange) = mirror.try_copy(&line.connection, topic).await? {
            line.bound.push(exchange);
            return Ok(());
        }
        let unknown = format!("{topic} is not an exchange that this user may read");
        mirror.copy_firehose(&line.connection).await.with_context(|| {
            format!("{unknown}; check the name and the rights. A queue needs the firehose")
        })?;
        line.problem = Some(format!(
            "{unknown}, and RabbitMQ does not say whether it is a queue; it is looked for in the \
             firehose, so check the name if nothing comes"
        ));
        Ok(())
    }

    async fn copy(&self, line: &mut Line, place: Place) -> Result<()> {
        let mirror = self.take_mirror(line).await?;
        let mirror = line.mirror.insert(mirror);
        if let Place::Exchange { name, key } = place {
            mirror.copy(&line.connection, &name, key.as_deref()).await?;
            line.bound.push(name);
        } else if let Err(cause) = mirror.copy_firehose(&line.connection).await {
            line.problem = Some(format!("{cause:#}; or name the exchanges with --topic"));
        }
        Ok(())
    }

    /// Reads from one connection until it fails. Returns `Ok` only when the tap has been dropped.
    async fn serve(&mut self, line: &mut Line) -> Result<()> {
        let connector = Arc::clone(&self.connector);
        let mut created = Box::pin(connector.created.notified());
        let (mut check_at, mut searched) = (Instant::now(), Instant::now());
        while !self.inflow.is_closed() {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(check_at.into()) => {
                    if !line.missing.is_empty() && searched.elapsed() >= SEARCH {
                        within(REQUEST_TIMEOUT, self.search(line)).await?;
                        searched = Instant::now();
                    }
                    let health = self.check(line).await?;
                    check_at = Instant::now() + if health.behind { CATCH_UP_CHECK } else { CHECK };
                    self.inflow.health(health).await;
                }
                () = &mut created => {
                    created = Box::pin(connector.created.notified());
                    within(REQUEST_TIMEOUT, self.search(line)).await?;
                }
                Some(arrival) = line.arrivals.next() => self.handle(line, arrival).await?,
            }
        }
        Ok(())
    }

    async fn handle(&mut self, line: &mut Line, (stream, delivery): Arrival) -> Result<()> {
        let delivery = delivery.context("the broker ended the tap's consumer")?.explained()?;
        if delivery.delivery_tag.is_multiple_of(ACK_EVERY) {
            delivery.ack(BasicAckOptions { multiple: true }).await.explained()?;
        }
        if let Some(index) = stream {
            let (gap, message) = self.histories[index].read(delivery);
            if let Some(gap) = gap {
                self.inflow.entry(Entry::Gap(gap)).await;
            }
            self.inflow.message(message).await;
            return Ok(());
        }
        let message = if delivery.exchange.as_str() == FIREHOSE {
            line.mirror.as_mut().map(Mirror::handle_trace);
            convert::traced(delivery)
                .filter(|(exchange, message)| self.wants(line, exchange, &message.topic))
                .map(|(_, message)| message)
        } else {
            Some(convert::message(delivery))
        };
        if let Some(mut message) = message {
            self.mirrored += 1;
            message.position =
                Position { partition: "tap".into(), offset: self.mirrored.to_compact_string() };
            if self.seen.len() < 10_000 && !self.seen.contains(&message.topic) {
                self.seen.insert(message.topic.clone());
            }
            self.inflow.message(message).await;
        }
        Ok(())
    }

    /// Whether a message from the firehose matches the plan, and does not also arrive another way.
    fn wants(&self, line: &Line, exchange: &str, topic: &str) -> bool {
        let probe = exchange.starts_with(&format!("{}tap-", self.connector.prefix));
        let otherwise = line.bound.iter().chain(&line.missing).any(|name| name == exchange)
            || self.histories.iter().any(|history| history.topic == exchange);
        let asked = [topic, exchange]
            .iter()
            .any(|name| !name.is_empty() && self.plan.start_of(name).is_some());
        asked && !probe && !otherwise
    }

    async fn check(&mut self, line: &mut Line) -> Result<Health> {
        if !line.connection.status().connected() {
            bail!("the broker closed the connection");
        }
        let ask = async {
            for (index, channel) in &line.streams {
                if self.histories[*index].is_behind() {
                    // This is only a round trip to the broker. `basic_qos` is used because it needs
                    // no rights.
                    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await.explained()?;
                }
            }
            match &mut line.mirror {
                Some(mirror) => mirror.check().await,
                None => Ok((0, false)),
            }
        };
        let (waiting, dropped) = within(REQUEST_TIMEOUT, ask).await?;
        if dropped {
            self.gap("the tap fell so far behind that its queue overflowed").await;
        }
        let mut delivered = 0;
        while delivered < PREFETCH
            && let Some(Some(arrival)) = line.arrivals.next().now_or_never()
        {
            self.handle(line, arrival).await?;
            delivered += 1;
        }
        if delivered < PREFETCH {
            self.histories.iter_mut().for_each(History::handle_silence);
        }
        if waiting == 0 {
            self.level_at = Instant::now();
        }
        let firehose_off = line.mirror.as_ref().and_then(Mirror::firehose_is_on) == Some(false);
        Ok(Health {
            connected: true,
            lag: waiting.into(),
            behind: self.level_at.elapsed() > Duration::from_secs(1)
                || line.streams.iter().any(|(index, _)| self.histories[*index].is_behind()),
            unread: Vec::new(),
            topics: line.streams.len() + self.seen.len().max(line.bound.len()),
            matches: None,
            problem: firehose_off.then(|| FIREHOSE_OFF.to_owned()).or(line.problem.clone()),
        })
    }
}

async fn consume(
    channel: &Channel,
    queue: &str,
    arguments: FieldTable,
    stream: Option<usize>,
) -> Result<BoxStream<'static, Arrival>> {
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await.explained()?;
    let options = BasicConsumeOptions::default();
    let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await;
    let arrivals = consumer.explained()?.map(Some).chain(stream::once(async { None }));
    Ok(arrivals.map(move |delivery| (stream, delivery)).boxed())
}
