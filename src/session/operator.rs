//! Arms and disarms faults.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Link, wall_clock};
use crate::bus::{BrokerClock, Producer, TopicSpec};
use crate::control::{Signer, wire};
use crate::model::{Arm, Command, CommandExit, Disarm, Fault, Message, Status, Text, Timestamp};

/// Letters and digits that cannot be mistaken for one another.
const ID_ALPHABET: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
const ID_LENGTH: usize = 7;

/// Sends commands on the control topic. It does not use the bus until its first command.
pub struct Operator {
    link: Link,
    name: Text,
    signer: Option<Signer>,
    producer: OnceCell<Arc<dyn Producer>>,
    clock: BrokerClock,
    /// The faults that it armed and has not disarmed, with their deadlines.
    own: Mutex<Vec<(Text, Timestamp)>>,
}

impl Operator {
    pub fn new(link: &Link) -> Self {
        let user = ["FAULTDECK_OPERATOR", "USER", "USERNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok());
        let host = gethostname::gethostname();
        let name = match user {
            Some(name) if name.contains('@') => name,
            user => format!("{}@{}", user.as_deref().unwrap_or("someone"), host.to_string_lossy()),
        };
        let options = &link.options;
        Self {
            link: link.clone(),
            name: name.into(),
            signer: options.secret.as_ref().map(|secret| Signer::new(secret, &options.namespace)),
            producer: OnceCell::new(),
            clock: BrokerClock::default(),
            own: Mutex::default(),
        }
    }

    pub fn signs(&self) -> bool {
        self.signer.is_some()
    }

    /// A new operator on the same bus, which has armed nothing.
    pub fn twin(&self) -> Self {
        Self::new(&self.link)
    }

    /// Whether a fault that it armed may still be running.
    pub fn has_armed(&self) -> bool {
        !self.own.lock().is_empty()
    }

    /// Creates faultdeck's topics if they are missing, reads the broker's clock, and asks every
    /// interceptor to say hello. All arming goes through here, so this is where a read-only context
    /// is enforced.
    pub async fn prepare(&self) -> Result<&Arc<dyn Producer>> {
        self.link.options.check_may_arm()?;
        self.prepare_to_disarm().await
    }

    /// Like `prepare`, but also allowed in a read-only context, where faults may still be stopped.
    pub async fn prepare_to_disarm(&self) -> Result<&Arc<dyn Producer>> {
        let open = || async {
            let (bus, topics) =
                (Arc::clone(&self.link.control), TopicSpec::own(&self.link.options.namespace));
            let producer =
                tokio::task::spawn_blocking(move || bus.command_producer(&topics)).await??;
            self.send(&producer, &Command::Ping).await?;
            Ok(producer)
        };
        self.producer.get_or_try_init(open).await
    }

    /// Returns the fault's id once the broker has the request. Whether any interceptor accepted it
    /// shows only on the board.
    pub async fn arm(&self, fault: Fault, duration: Duration) -> Result<Text> {
        Fault::check_duration(duration).map_err(|cause| anyhow!(cause))?;
        let producer = self.prepare().await?;
        let random = std::iter::repeat_with(|| {
            char::from(ID_ALPHABET[fastrand::usize(..ID_ALPHABET.len())])
        });
        let id: Text = std::iter::once('f').chain(random.take(ID_LENGTH)).collect();
        let issued = self.clock.now();
        let deadline = issued + duration;
        // Remember it before sending, because a request that times out may still reach the broker.
        self.own.lock().push((id.clone(), deadline));
        let duration_ms = duration.as_millis() as u64;
        let arm = Arm {
            id: id.clone(),
            operator: self.name.clone(),
            issued,
            deadline,
            duration_ms,
            fault,
        };
        self.send(producer, &Command::Arm(Box::new(arm))).await?;
        Ok(id)
    }

    /// With no id, disarms every fault, whoever armed it.
    pub async fn disarm(&self, id: Option<Text>) -> Result<()> {
        let producer = self.prepare_to_disarm().await?;
        let disarm =
            Disarm { id: id.clone(), operator: self.name.clone(), issued: self.clock.now() };
        self.send(producer, &Command::Disarm(disarm)).await?;
        self.own.lock().retain(|(own, _)| id.as_ref().is_some_and(|id| id != own));
        Ok(())
    }

    /// Disarms what this operator armed and is still running. Returns how many that was.
    pub async fn disarm_own(&self) -> Result<usize> {
        let now = self.clock.now();
        let running: Vec<_> = self
            .own
            .lock()
            .iter()
            .filter(|(_, end)| *end > now)
            .map(|(id, _)| id.clone())
            .collect();
        for id in &running {
            self.disarm(Some(id.clone())).await?;
        }
        Ok(running.len())
    }

    /// Tells every observer on the bus how a command has ended.
    pub async fn announce(&self, exit: CommandExit) -> Result<()> {
        let (topic, key) = (self.link.options.namespace.status(), exit.interceptor.clone());
        let message = Message::new(&topic, wire::encode_status(&Status::Exit(exit)));
        self.prepare().await?.send(&message.with_key(key.as_bytes()))?.await.map(drop)
    }

    async fn send(&self, producer: &Arc<dyn Producer>, command: &Command) -> Result<()> {
        let body = wire::encode_command(command);
        let body = self.signer.as_ref().map_or_else(|| body.clone(), |signer| signer.sign(&body));
        // One key keeps commands in order even if someone gave the topic several partitions.
        let message =
            Message::new(&self.link.options.namespace.control(), body).with_key("control");
        let sent = wall_clock();
        let stamped = producer.send(&message)?.await?;
        self.clock.correct(sent, stamped);
        Ok(())
    }
}
