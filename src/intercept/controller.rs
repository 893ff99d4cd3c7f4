//! An interceptor's background thread: it reads the control topic and answers on the status topic.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use compact_str::format_compact;
use tokio::sync::watch;
use wildmatch::WildMatch;

use super::crashes::earlier_crashes;
use super::engine::Engine;
use super::outcomes::Outcomes;
use super::telemetry::Telemetry;
use crate::bus::{
    self, Address, BrokerClock, ClientSettings, Delivery, Producer, Start, Tap, TapPlan, TopicSpec,
};
use crate::control::{Armed, Armory, Capabilities, Now, Secret, Signer, wire};
use crate::model::{
    Answer, Entry, FaultStatus, Hello, Message, Namespace, Receipt, Status, Text, agent_name,
};

const POLL: Duration = Duration::from_millis(100);
const CATCH_UP_POLL: Duration = Duration::from_millis(10);
const COUNTS_INTERVAL: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// However many pings come, hellos are no closer than this.
const MIN_HELLO_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
const LAST_FLUSH: Duration = Duration::from_secs(1);
const MAX_COMMANDS_AT_ONCE: usize = 10_000;

pub struct Settings {
    /// The suffix of the interceptor's id, which is `{agent}-{instance}`.
    pub instance: Text,
    pub address: Address,
    pub client: ClientSettings,
    pub namespace: Namespace,
    pub secret: Option<Secret>,
    pub capabilities: Capabilities,
    /// Whether it also reports for the engine's guests (the other agents that use this
    /// interceptor), as if each had an interceptor of its own.
    pub serves_fleet: bool,
}

impl Settings {
    fn id(&self, agent: &str) -> Text {
        format_compact!("{agent}-{}", self.instance)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    /// With the reason why the last try failed, if one has.
    Connecting(Option<String>),
    Ready,
    Stopped,
}

/// A running controller. Dropping this stops it in the background.
pub struct Handle {
    pub telemetry: Arc<Telemetry>,
    pub outcomes: Arc<Outcomes>,
    phase: watch::Receiver<Phase>,
    stop: mpsc::Sender<()>,
}

impl Handle {
    /// Returns at once and connects in the background, trying again for as long as it takes.
    pub fn start(settings: Settings, engine: &Arc<Engine>) -> Result<Self> {
        bus::check(&settings.address, &settings.client)?;
        let agent = &settings.capabilities.agent;
        let telemetry = Arc::new(Telemetry::new(
            &settings.id(agent),
            agent,
            &settings.namespace,
            engine.publishes_bodies,
        ));
        let (phase_sender, phase) = watch::channel(Phase::Connecting(None));
        let (stop, stopped) = mpsc::channel();
        let outcomes = Arc::new(Outcomes::new(engine));
        let controller = Controller {
            outcomes: Arc::clone(&outcomes),
            agents: vec![agent.clone()],
            settings,
            engine: Arc::clone(engine),
            telemetry: Arc::clone(&telemetry),
            phase: phase_sender,
            stop: stopped,
        };
        std::thread::Builder::new()
            .name("faultdeck-control".into())
            .spawn(move || controller.run())?;
        Ok(Self { telemetry, outcomes, phase, stop })
    }

    /// Waits until the controller knows which faults are armed. After `timeout`, the error says why
    /// it does not know yet.
    pub async fn ready(&self, timeout: Duration) -> Result<(), String> {
        let mut phase = self.phase.clone();
        let settled = phase.wait_for(|phase| !matches!(phase, Phase::Connecting(_)));
        let _ = tokio::time::timeout(timeout, settled).await;
        match phase.borrow().clone() {
            Phase::Ready => Ok(()),
            Phase::Connecting(cause) => {
                Err(cause.unwrap_or_else(|| "the bus has not answered yet".to_owned()))
            }
            Phase::Stopped => Err("the interceptor has been shut down".to_owned()),
        }
    }

    /// Ends its faults, reports their final counts and says goodbye.
    pub async fn shutdown(&self) {
        let _ = self.stop.send(());
        let _ = self.phase.clone().wait_for(|phase| *phase == Phase::Stopped).await;
    }
}

struct Controller {
    settings: Settings,
    /// The agents that it reports for: its own, and then the engine's guests.
    agents: Vec<Text>,
    engine: Arc<Engine>,
    telemetry: Arc<Telemetry>,
    outcomes: Arc<Outcomes>,
    phase: watch::Sender<Phase>,
    /// A message, or the loss of the sender, stops it.
    stop: mpsc::Receiver<()>,
}

struct Connection {
    bus: Arc<dyn bus::Bus>,
    tap: Box<dyn Tap>,
    producer: Arc<dyn Producer>,
    clock: BrokerClock,
}

impl Controller {
    fn run(mut self) {
        loop {
            match self.connect() {
                Ok(connection) => break self.serve(connection),
                Err(error) => {
                    tracing::warn!("faultdeck passes all traffic unchanged for now: {error:#}");
                    self.phase.send_replace(Phase::Connecting(Some(format!("{error:#}"))));
                }
            }
            if self.stop.recv_timeout(RETRY) != Err(mpsc::RecvTimeoutError::Timeout) {
                break;
            }
        }
        self.phase.send_replace(Phase::Stopped);
    }

    /// Connects to the bus. Commands are read only after the broker has stored the hello, so that
    /// no fault is applied by an interceptor that cannot report it.
    fn connect(&self) -> Result<Connection> {
        let Settings { address, client, namespace, .. } = &self.settings;
        let client = ClientSettings { namespace: namespace.clone(), ..client.clone() };
        let bus = bus::connect(address, &client)?;
        bus.ensure_topics(&TopicSpec::own(namespace))?;
        let (producer, clock) = (bus.producer()?, BrokerClock::default());
        let sent = SystemTime::now().into();
        let hello = self.send(&*producer, &Status::Hello(self.hello(&*producer, 0)))?;
        clock.correct(sent, futures_executor::block_on(hello)?);
        let tap =
            bus.tap(TapPlan::default().require(&namespace.control(), Start::LONGEST_FAULT))?;
        self.telemetry.connect(Arc::clone(&producer));
        Ok(Connection { bus, tap, producer, clock })
    }

    fn serve(&mut self, Connection { bus, mut tap, producer, clock }: Connection) {
        let Settings { namespace, secret, capabilities, .. } = &self.settings;
        let mut armory =
            Armory::new(capabilities, secret.as_ref().map(|s| Signer::new(s, namespace)))
                .serving_fleet(self.settings.serves_fleet);
        let started = self.engine.started;
        let now = || Now { wall: clock.now(), uptime: started.elapsed() };
        let (mut greeted, mut counted, mut pinged, mut ready) =
            (Instant::now(), Instant::now(), false, false);
        while self.stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let first = tap.poll(if ready { POLL } else { CATCH_UP_POLL });
            let entries = std::iter::successors(first, |_| tap.poll(Duration::ZERO));
            for (count, entry) in entries.enumerate() {
                if let Entry::Message(message) = entry {
                    armory.handle_message(message.body(), now());
                }
                if count == MAX_COMMANDS_AT_ONCE {
                    break;
                }
            }
            self.engine.spent().iter().for_each(|id| armory.handle_spent(id));
            armory.handle_time(now());
            if !ready {
                // Catch up before applying anything: an old arm may be followed by its disarm.
                let health = tap.health();
                if health.behind || !health.unread.is_empty() {
                    continue;
                }
                armory.forget_history();
            }
            let crashes = if ready {
                Vec::new()
            } else {
                earlier_crashes(
                    &*bus,
                    &self.settings.namespace,
                    &self.settings.capabilities.agent,
                    &armory,
                )
            };
            self.welcome_guests(&*producer, &armory);
            self.publish_news(&*producer, &mut armory);
            for (fault, event) in crashes {
                self.engine.count_earlier_crash(&fault, &event);
            }
            if !std::mem::replace(&mut ready, true) {
                self.phase.send_replace(Phase::Ready);
            }
            pinged |= armory.take_ping() | self.engine.reads.take_changed();
            let greet = greeted.elapsed() >= if pinged { MIN_HELLO_INTERVAL } else { HEARTBEAT };
            if greet {
                for agent in 0..self.agents.len() {
                    self.tell(&*producer, &Status::Hello(self.hello(&*producer, agent)));
                }
                (greeted, pinged) = (Instant::now(), false);
            }
            if greet || counted.elapsed() >= COUNTS_INTERVAL {
                self.publish_counts(&*producer, &armory, greet);
                counted = Instant::now();
            }
        }
        self.say_goodbye(&*producer, &armory);
    }

    fn say_goodbye(&mut self, producer: &dyn Producer, armory: &Armory) {
        self.engine.set_armed(std::iter::empty());
        self.welcome_guests(producer, armory);
        for armed in armory.armed() {
            for agent in self.selected(&armed.id, armed.fault.agent.as_deref()) {
                self.tell(
                    producer,
                    &Status::Ack(self.fault_status(&armed.id, agent, Answer::Ended, None)),
                );
            }
        }
        for agent in 0..self.agents.len() {
            self.tell(producer, &Status::Bye(self.hello(producer, agent)));
        }
        producer.flush(LAST_FLUSH);
    }

    /// The indices in `agents` of the agents that a fault with this `glob` applies to. Index 0 is
    /// also included if the fault has counts there, because it may have hit a process's first agent
    /// while that agent still had the process's name.
    fn selected(&self, fault: &str, glob: Option<&str>) -> impl Iterator<Item = usize> {
        let glob = WildMatch::new(glob.unwrap_or("*"));
        let has_hit_own = self.engine.tallies.get(fault).is_some_and(|it| it.contains_key(&0));
        (0..self.agents.len()).filter(move |agent| {
            agent_name::selects(&glob, &self.agents[*agent]) || (*agent == 0 && has_hit_own)
        })
    }

    /// Sends a hello for each new guest, and acknowledges the armed faults that apply to it. Such a
    /// fault may already have hit the guest's first call.
    fn welcome_guests(&mut self, producer: &dyn Producer, armory: &Armory) {
        for guest in self.engine.guests(self.agents.len() - 1) {
            let agent = self.agents.len();
            self.agents.push(guest);
            self.tell(producer, &Status::Hello(self.hello(producer, agent)));
            let applies = |armed: &&Armed| {
                armed.fault.selects_agent(&self.agents[agent])
                    && self.engine.tallies.contains_key(&armed.id)
            };
            for armed in armory.armed().filter(applies) {
                self.tell(
                    producer,
                    &Status::Ack(self.fault_status(&armed.id, agent, Answer::Active, None)),
                );
            }
        }
    }

    /// Applies changes to the engine before acknowledging them, so that an operator who reads an
    /// acknowledgement can rely on it.
    fn publish_news(&self, producer: &dyn Producer, armory: &mut Armory) {
        let news = armory.take_news();
        if !news.is_empty() {
            self.engine.set_armed(armory.armed());
        }
        for (id, news) in news {
            for agent in self.selected(&id, news.agents.as_deref()) {
                let status = self.fault_status(&id, agent, news.state, news.reason.clone());
                self.tell(producer, &Status::Ack(status));
            }
            self.outcomes.note(&id, &news);
            if news.state != Answer::Active {
                self.engine.tallies.remove(&id);
            }
        }
    }

    fn publish_counts(&self, producer: &dyn Producer, armory: &Armory, even_unchanged: bool) {
        for armed in armory.armed() {
            let changed = |agent: &usize| {
                let tallies = self.engine.tallies.get(&armed.id);
                tallies.is_some_and(|tallies| tallies.get(agent).is_some_and(|tally| tally.changed))
            };
            for agent in self.selected(&armed.id, armed.fault.agent.as_deref()) {
                if even_unchanged || changed(&agent) {
                    let status = self.fault_status(
                        &armed.id,
                        agent,
                        Answer::Active,
                        armed.refused_disarm.clone(),
                    );
                    self.tell(producer, &Status::Hits(status));
                }
            }
        }
        for events in self.telemetry.take_receipts().chunks(500) {
            let (interceptor, agent) = (self.settings.id(&self.agents[0]), self.agents[0].clone());
            self.tell(
                producer,
                &Status::Receipt(Receipt { interceptor, agent, events: events.to_vec() }),
            );
        }
    }

    fn fault_status(
        &self,
        id: &Text,
        agent: usize,
        state: Answer,
        reason: Option<String>,
    ) -> FaultStatus {
        let mut status = FaultStatus {
            interceptor: self.settings.id(&self.agents[agent]),
            agent: self.agents[agent].clone(),
            fault: id.clone(),
            state,
            reason,
            hits: 0,
            undecodable: 0,
            obstacle: None,
            samples: Vec::new(),
        };
        if let Some(mut tallies) = self.engine.tallies.get_mut(id)
            && let Some(tally) = tallies.get_mut(&agent)
        {
            (status.hits, status.undecodable) = (tally.hits, tally.undecodable);
            status.obstacle.clone_from(&tally.obstacle);
            (status.samples, tally.changed) = (tally.samples.take(), false);
        }
        status
    }

    fn hello(&self, producer: &dyn Producer, agent: usize) -> Hello {
        Hello {
            interceptor: self.settings.id(&self.agents[agent]),
            agent: self.agents[agent].clone(),
            signed: self.settings.secret.is_some(),
            dropped: if agent == 0 { self.telemetry.dropped() + producer.failed() } else { 0 },
            reads: self.engine.reads.of(agent),
            ..self.settings.capabilities.announced()
        }
    }

    fn send(&self, producer: &dyn Producer, status: &Status) -> Result<Delivery> {
        let message = Message::new(&self.settings.namespace.status(), wire::encode_status(status));
        producer.send(&message.with_key(self.settings.id(&self.agents[0]).as_bytes()))
    }

    /// Sends `status` without retrying. Counts are running totals and heartbeats repeat, so a later
    /// status makes up for a lost one.
    fn tell(&self, producer: &dyn Producer, status: &Status) {
        if self.send(producer, status).is_err() {
            self.telemetry.count_dropped();
        }
    }
}
