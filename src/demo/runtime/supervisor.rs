//! Keeps an agent alive, as a process manager would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

use super::consumer::consume;
use super::{Agent, Worker};
use crate::bus::{Bus, Subscription};
use crate::demo::role::topic;
use crate::model::Message;

const RESTART_DELAY: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(200);

/// Subscribes, so that nothing sent from now on is missed. The future that it returns runs the
/// agent until `stop`, with a new worker from `boot` and a new subscription for each life.
pub async fn supervise<W: Worker>(
    agent: Arc<Agent>,
    bus: Arc<dyn Bus>,
    run: String,
    mut stop: watch::Receiver<bool>,
    boot: impl Fn(u32) -> Result<W> + Send + Sync,
) -> Result<impl Future<Output = ()> + Send> {
    let source = Source { bus, topic: topic(&agent.namespace, agent.role.name()), run };
    let mut first = Some(source.subscribe().await?);
    Ok(async move {
        for life in 0.. {
            let lived = async {
                let subscription = match first.take() {
                    Some(subscription) => subscription,
                    None => source.subscribe().await?,
                };
                let worker = boot(life)?;
                let (messages, reader) = read(Arc::clone(&subscription), source.run.clone());
                tokio::select! {
                    () = consume(worker, &agent.chaos, &*subscription, messages) => {}
                    _ = stop.changed() => {}
                }
                // The next life must find this one's acknowledgements stored.
                let _ = reader.await;
                anyhow::Ok(spawn_blocking(|| drop(subscription)).await?)
            };
            if let Err(error) = lived.await {
                tracing::warn!("{} cannot start: {error:#}", agent.role.name());
            }
            if *stop.borrow() {
                break;
            }
            tokio::time::sleep(RESTART_DELAY).await;
        }
        let Source { bus, topic, run } = source;
        if let Ok(Err(error)) = spawn_blocking(move || bus.unsubscribe(&topic, &run)).await {
            tracing::warn!("{error:#}");
        }
    })
}

#[derive(Clone)]
struct Source {
    bus: Arc<dyn Bus>,
    topic: String,
    run: String,
}

impl Source {
    async fn subscribe(&self) -> Result<Arc<dyn Subscription>> {
        let Self { bus, topic, run } = self.clone();
        Ok(spawn_blocking(move || bus.subscribe(&topic, &run)).await??.into())
    }
}

/// Reads until the first receiver is dropped. The second then tells that it has let go.
fn read(
    subscription: Arc<dyn Subscription>,
    run: String,
) -> (mpsc::Receiver<Message>, oneshot::Receiver<()>) {
    let ((sender, messages), (done, reader)) = (mpsc::channel(1), oneshot::channel());
    std::thread::spawn(move || {
        while !sender.is_closed() {
            match subscription.receive(POLL) {
                Some(message) if message.key().is_some_and(|it| it.starts_with(run.as_bytes())) => {
                    let _ = sender.blocking_send(message);
                }
                // Another fleet shares the topic.
                Some(message) => subscription.acknowledge(&message.position),
                None => {}
            }
        }
        drop(subscription);
        let _ = done.send(());
    });
    (messages, reader)
}
