//! Consumes one topic, applies faults, and republishes to another.
//!
//! Three stages overlap: `intake` reads and rolls the dice, `send` waits out delays and publishes
//! in order, and `settle` acknowledges what the broker has confirmed. Whatever is in between is
//! unacknowledged, so the bus delivers it again if the relay dies.

mod intake;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use intake::{Intake, Parcel};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use super::delays::wait_out;
use super::engine::{Engine, Pause};
use super::sidecar::{self, Sidecar};
use crate::bus::{Bus, Delivery, Producer, Subscription};
use crate::fault::reorder::{Hold, MAX_HOLD};
use crate::intercept::middleware::Reorder;
use crate::model::{FaultKind, Limitation, Message, Point, Position, Text};

/// The capacity of each of the two queues between the stages. Further messages stay on the broker.
const IN_FLIGHT: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const QUEUE_PAUSE: Duration = Duration::from_millis(10);
const QUEUE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Route {
    pub from: Text,
    pub to: Text,
    pub agent: Text,
}

pub struct Relay {
    bus: Arc<dyn Bus>,
    producer: Arc<dyn Producer>,
    route: Arc<Route>,
    first: Option<Arc<dyn Subscription>>,
    warn: fn(&str),
}

/// One message's copies, on their way to the broker.
struct Sent {
    message: Message,
    deliveries: Vec<Delivery>,
    settles: Option<Position>,
}

impl Route {
    fn subscribe(&self, bus: &dyn Bus) -> Result<Arc<dyn Subscription>> {
        Ok(bus.subscribe(&self.from, &format!("relay-{}", self.agent))?.into())
    }
}

impl Relay {
    /// Narrows an interceptor to what a relay can do.
    pub fn interceptor(options: sidecar::Options) -> sidecar::Options {
        let points = [Point::Publish, Point::Consume];
        let reason = "a relay does not see how long the agent takes over a message; \
                      use --delay in place of --factor";
        let no_factor = |point| Limitation::new(FaultKind::Latency, point, Some("factor"), reason);
        let limitations =
            points.map(no_factor).into_iter().chain([Limitation::no_disconnect()]).collect();
        sidecar::Options { points: points.into(), serves_fleet: false, limitations, ..options }
    }

    /// Subscribes, so that nothing sent from now on is missed.
    pub fn open(bus: Arc<dyn Bus>, route: Route, warn: fn(&str)) -> Result<Self> {
        let Route { from, to, .. } = &route;
        // What follows a slash is a routing key, which the exchange may ignore or match loosely.
        ensure!(
            from.split('/').next() != to.split('/').next(),
            "what goes to `{to}` could come back from `{from}` for ever; give --to another name"
        );
        for topic in [from, to] {
            ensure!(bus.has_topic(topic)?, "`{topic}` does not exist; the relay creates nothing");
        }
        let (producer, first) = (bus.producer()?, Some(route.subscribe(&*bus)?));
        Ok(Self { bus, producer, route: Arc::new(route), first, warn })
    }

    /// Once `stop` is set, it passes on what it has read and returns.
    pub async fn run(self, sidecar: &Sidecar, stop: watch::Receiver<bool>) {
        self.run_with(sidecar.engine(), stop).await;
    }

    async fn run_with(mut self, engine: Arc<Engine>, stop: watch::Receiver<bool>) {
        while !*stop.borrow() {
            let Some(subscription) = self.next_subscription().await else { continue };
            let ((parcels, treated), (sent, unconfirmed)) =
                (mpsc::channel(IN_FLIGHT), mpsc::channel(IN_FLIGHT));
            let intake = Intake {
                subscription: Arc::clone(&subscription),
                engine: Arc::clone(&engine),
                route: Arc::clone(&self.route),
                stop: stop.clone(),
            };
            let _ = tokio::join!(
                spawn_blocking(move || intake.run(&parcels)),
                self.send(treated, sent),
                self.settle(unconfirmed, &*subscription),
            );
            let _ = spawn_blocking(|| drop(subscription)).await;
        }
    }

    /// The initial subscription, or a new one after a `crash` fault has ended the previous one.
    async fn next_subscription(&mut self) -> Option<Arc<dyn Subscription>> {
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        let (bus, route) = (Arc::clone(&self.bus), Arc::clone(&self.route));
        let opened = spawn_blocking(move || route.subscribe(&*bus)).await.ok()?;
        opened.inspect_err(|error| tracing::warn!("the relay will try again: {error:#}")).ok()
    }

    async fn send(&self, mut treated: mpsc::Receiver<Parcel>, sent: mpsc::Sender<Sent>) {
        let mut hold = Hold::<(Parcel, Pause)>::default();
        let dispatch = async |Parcel { message, copies, settles, .. }| {
            let mut deliveries = Vec::new();
            for _ in 0..copies {
                deliveries.push(self.hand_over(&message).await);
            }
            let _ = sent.send(Sent { message, deliveries, settles }).await;
        };
        loop {
            let next = match hold.held() {
                None => treated.recv().await,
                Some((_, limit)) => tokio::select! {
                    () = limit.over() => None,
                    parcel = treated.recv() => parcel,
                },
            };
            let Some(mut parcel) = next else {
                let Some((held, _)) = hold.release() else { return };
                dispatch(held).await;
                continue;
            };
            if let Some((_, limit)) = hold.held() {
                let is_due = tokio::select! {
                    biased;
                    () = wait_out(&parcel.pauses) => false,
                    () = limit.over() => true,
                };
                if is_due && let Some((held, _)) = hold.release() {
                    dispatch(held).await;
                }
            }
            wait_out(&parcel.pauses).await;
            if let Some(Reorder { pending_hit, window }) =
                parcel.reorder.take().filter(|_| hold.held().is_none())
            {
                pending_hit.count_hit();
                hold.hold((parcel, pending_hit.pause(MAX_HOLD)), window);
                continue;
            }
            let overtakes = parcel.copies > 0;
            dispatch(parcel).await;
            if overtakes && let Some((held, _)) = hold.overtaken() {
                dispatch(held).await;
            }
        }
    }

    async fn settle(&self, mut sent: mpsc::Receiver<Sent>, subscription: &dyn Subscription) {
        while let Some(Sent { message, deliveries, settles }) = sent.recv().await {
            for delivery in deliveries {
                self.insist(&message, delivery).await;
            }
            settles.inspect(|position| subscription.acknowledge(position));
        }
    }

    /// Waits for room in the producer's queue, so that no later message passes this one.
    async fn hand_over(&self, message: &Message) -> Delivery {
        let (started, mut told) = (Instant::now(), None);
        loop {
            match self.producer.send(message) {
                Ok(delivery) => return delivery,
                Err(error) if started.elapsed() > QUEUE_PATIENCE => {
                    self.complain(&error, &mut told);
                }
                Err(_) => {}
            }
            tokio::time::sleep(QUEUE_PAUSE).await;
        }
    }

    /// Retries until the broker accepts the message. The relay stalls for as long as that takes.
    async fn insist(&self, message: &Message, mut delivery: Delivery) {
        let mut told = None;
        while let Err(error) = delivery.await {
            self.complain(&error, &mut told);
            tokio::time::sleep(RETRY_PAUSE).await;
            delivery = self.hand_over(message).await;
        }
    }

    fn complain(&self, error: &anyhow::Error, told: &mut Option<String>) {
        let warning = format!("the relay will keep trying: {error:#}");
        if told.as_ref() != Some(&warning) {
            (self.warn)(told.insert(warning));
        }
    }
}
