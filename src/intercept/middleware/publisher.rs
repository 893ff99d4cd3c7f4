//! Faults on `publish`.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::treatment::{Held, Reorder, Treatment, overtake, try_hold};
use super::{Error, Injected, Interceptor};
use crate::fault::error::Problem;
use crate::fault::reorder::Hold;
use crate::intercept::delays::wait_out;
use crate::model::{Message, Point};

/// Sends messages through an [`Interceptor`]. Made by [`Interceptor::publisher`].
pub struct Publisher<F>(Arc<Shared<F>>);

struct Shared<F> {
    interceptor: Interceptor,
    send: F,
    /// Lets `publish` skip the lock until a reorder has first held a message.
    ever_held: AtomicBool,
    /// The held message, and a count of those held so far, so that a timer releases only its own.
    hold: Mutex<(Hold<Held>, u64)>,
}

impl<F> Shared<F> {
    fn is_empty_handed(&self) -> bool {
        !self.ever_held.load(Ordering::Acquire) || self.hold.lock().0.held().is_none()
    }
}

impl<F> Clone for Publisher<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F> Publisher<F> {
    pub(super) fn new(interceptor: Interceptor, send: F) -> Self {
        Self(Arc::new(Shared {
            interceptor,
            send,
            ever_held: AtomicBool::new(false),
            hold: Mutex::default(),
        }))
    }

    fn hold(&self) -> MutexGuard<'_, (Hold<Held>, u64)> {
        self.0.hold.lock()
    }
}

impl<F, Fut, T, E> Publisher<F>
where
    F: Fn(Message) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<T, E>> + Send,
    E: Display,
{
    /// Sends `message`, unless a fault drops it, fails it or holds it back. A message that is held
    /// back counts as sent here, and goes within five seconds; see [`Self::flush`].
    ///
    /// # Errors
    /// If sending fails, really or through a fault.
    pub async fn publish(&self, message: Message) -> Result<(), Error<E>> {
        if self.0.interceptor.engine.is_idle() && self.0.is_empty_handed() {
            return (self.0.send)(message).await.map(drop).map_err(Error::Real);
        }
        // Boxed, so that the usual case does not carry its large state.
        Box::pin(self.treat_and_send(message)).await
    }

    async fn treat_and_send(&self, message: Message) -> Result<(), Error<E>> {
        let Treatment { message, deliveries, delays, reorder, failure, lost_ack } =
            Treatment::of(&self.0.interceptor.engine, Point::Publish, message);
        wait_out(&delays.before()).await;
        if deliveries == 0 {
            return failure.map_or(Ok(()), |failure| Err(Error::Injected(failure)));
        }
        let Some(message) = self.hold_back(reorder.as_ref(), message, deliveries) else {
            return Ok(());
        };
        let topic = self.0.ever_held.load(Ordering::Acquire).then(|| message.topic.clone());
        let started = (!delays.is_empty()).then(Instant::now);
        self.send(message, deliveries).await.map_err(Error::Real)?;
        if let Some(started) = started {
            wait_out(&delays.after(started.elapsed())).await;
        }
        let overtaken = topic.and_then(|topic| overtake(&mut self.hold().0, &topic));
        self.send_late(overtaken).await;
        lost_ack.map_or(Ok(()), |pending_hit| {
            Err(Error::Injected(Injected::by(&pending_hit, &Problem::lost_ack())))
        })
    }

    /// Sends the message that a `reorder` fault is holding back, if any. Call it before exiting.
    ///
    /// # Errors
    /// If sending fails.
    pub async fn flush(&self) -> Result<(), E> {
        let Some(held) = self.hold().0.release() else { return Ok(()) };
        self.send(held.message, held.deliveries).await
    }

    async fn send(&self, message: Message, deliveries: u32) -> Result<(), E> {
        for message in std::iter::repeat_n(message, deliveries as usize) {
            (self.0.send)(message).await?;
        }
        Ok(())
    }

    /// Sends a message that was held back. Its caller was told that it was sent, so a failure can
    /// only be logged.
    async fn send_late(&self, held: Option<Held>) {
        if let Some(held) = held
            && let Err(error) = self.send(held.message, held.deliveries).await
        {
            tracing::error!("a message that a reorder fault held back could not be sent: {error}");
        }
    }

    fn hold_back(
        &self,
        reorder: Option<&Reorder>,
        message: Message,
        deliveries: u32,
    ) -> Option<Message> {
        if reorder.is_none() {
            return Some(message);
        }
        let mut state = self.hold();
        if let Some(message) = try_hold(&mut state.0, reorder, message, deliveries) {
            return Some(message);
        }
        self.0.ever_held.store(true, Ordering::Release);
        state.1 += 1;
        let (limit, turn, this) = (state.0.held()?.limit.clone(), state.1, self.clone());
        tokio::spawn(async move {
            limit.over().await;
            let held = Some(this.hold())
                .filter(|state| state.1 == turn)
                .and_then(|mut state| state.0.release());
            this.send_late(held).await;
        });
        None
    }
}

impl<F> std::fmt::Debug for Publisher<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
