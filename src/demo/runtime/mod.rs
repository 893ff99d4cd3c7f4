//! What both fleets run on: reading a topic, calling out, and restarting after a crash.

mod calls;
mod consumer;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use calls::{CallError, ModelClient};
pub use supervisor::supervise;

use super::role::Role;
use super::world::Tools;
use crate::bus::{Delivery, Producer};
use crate::intercept::middleware::{Interceptor, Publisher};
use crate::model::{Message, Namespace, Point};
use crate::session::Link;

type Sender = Box<dyn Fn(Message) -> Delivery + Send + Sync>;

/// An agent's connections. They hold nothing of its work, and outlast its crashes.
pub struct Agent {
    pub role: Role,
    pub namespace: Namespace,
    pub chaos: Interceptor,
    publisher: Publisher<Sender>,
    model: ModelClient,
    tools: Arc<Tools>,
}

impl Agent {
    pub fn connect(
        role: Role,
        link: &Link,
        run: &str,
        producer: Arc<dyn Producer>,
        model: ModelClient,
        tools: Arc<Tools>,
    ) -> Result<Self> {
        let (options, control) = (&link.options, link.options.control_endpoint());
        let chaos = Interceptor::builder(role.name())
            .connection(&control.address, &control.settings, options.secret.as_ref())
            .namespace(&options.namespace.to_string())
            .instance(run)
            .points(&[Point::Publish, Point::Consume, Point::Tool])
            .allow(["*", "crash"])
            .publish_bodies(true)
            .start()?;
        let send: Sender = Box::new(move |message| {
            producer.send(&message).unwrap_or_else(|error| Box::pin(async { Err(error) }))
        });
        let (namespace, publisher) = (options.namespace.clone(), chaos.publisher(send));
        Ok(Self { role, namespace, chaos, publisher, model, tools })
    }

    pub async fn publish(&self, message: Message) -> Result<()> {
        self.publisher.publish(message).await.map_err(|error| anyhow!("{error}"))
    }
}

/// One life of an agent. A crash drops it, with all that it holds and all that it is doing.
pub trait Worker: Send + Sync + 'static {
    /// Messages of one conversation come one at a time. This one first came `waited` ago.
    fn handle(&self, message: &Message, waited: Duration) -> impl Future<Output = Outcome> + Send;

    /// Runs beside the handlers for as long as the agent lives.
    fn background(&self) -> impl Future<Output = ()> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Acknowledge the message.
    Done,
    /// Leave it unacknowledged, and offer it again after the others of its conversation.
    Later,
    Crash,
}
