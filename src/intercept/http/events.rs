//! Reads the events of a stream a little ahead of whoever takes them.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;

use super::coding::Decoder;
use super::incoming::{Broken, Incoming};
use crate::fault::api::{Framing, Splitter};
use crate::intercept::sidecar::{Account, MAX_BODY_BYTES, Reservation};

/// About what an event takes in the queue besides its own bytes.
const EVENT_OVERHEAD_BYTES: usize = 128;

pub struct Arrival {
    pub event: Bytes,
    pub at: Instant,
    /// True for a piece of an event that did not fit in memory. It must be forwarded unchanged.
    pub is_fragment: bool,
}

type Queued = (Result<Arrival, Broken>, Option<OwnedSemaphorePermit>);

pub struct Events(mpsc::UnboundedReceiver<Queued>);

impl Events {
    /// Returns the events, and the future that reads them. The future reads ahead by up to `ahead`
    /// bytes, or one event. It never completes: the consumer decides when the stream is over.
    pub fn read(
        body: Incoming,
        decoder: Decoder,
        framing: Framing,
        account: Account,
        ahead: usize,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let queue = Queue { sender, space: Arc::new(Semaphore::new(ahead)), ahead };
        let mut reader = Reader {
            queue,
            account,
            splitter: Splitter::new(framing),
            reservation: account.reservation(),
            is_in_fragments: false,
        };
        let reading = async move {
            let outcome = reader.read(body, decoder).await;
            reader.pass_unfinished(reader.is_in_fragments).await;
            if outcome.is_none() {
                let _ = reader.queue.sender.send((Err(Broken), None));
            }
            drop(reader);
            std::future::pending::<()>().await;
        };
        (Self(receiver), reading)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Arrival, Broken>> {
        self.0.recv().await.map(|(arrival, _space)| arrival)
    }
}

struct Queue {
    sender: mpsc::UnboundedSender<Queued>,
    space: Arc<Semaphore>,
    ahead: usize,
}

impl Queue {
    async fn pass(&self, event: Bytes, is_fragment: bool) {
        let (at, size) = (Instant::now(), (event.len() + EVENT_OVERHEAD_BYTES).min(self.ahead));
        let space = Arc::clone(&self.space).acquire_many_owned(size as u32).await.ok();
        let _ = self.sender.send((Ok(Arrival { event, at, is_fragment }), space));
    }
}

struct Reader {
    queue: Queue,
    account: Account,
    splitter: Splitter,
    /// The memory budget reserved for the splitter's buffer.
    reservation: Reservation,
    /// The start of the present event has already been passed on.
    is_in_fragments: bool,
}

impl Reader {
    /// `None` if the stream breaks.
    async fn read(&mut self, mut body: Incoming, mut decoder: Decoder) -> Option<()> {
        while let Some(frame) = body.frame().await {
            let mut chunk = frame.ok()?.into_data().unwrap_or_default();
            while !chunk.is_empty() {
                self.split(&decoder.step(&mut chunk)?).await;
            }
        }
        Some(())
    }

    async fn split(&mut self, piece: &[u8]) {
        if self.splitter.unfinished().len() > MAX_BODY_BYTES
            || self.reservation.resize(self.splitter.size()).await.is_none()
        {
            self.is_in_fragments |= self.pass_unfinished(true).await;
        }
        self.splitter.push(piece);
        while let Some(event) = self.splitter.next_event() {
            let mut reservation = self.account.reservation();
            // The event is in memory already, so forward it whole even if the budget has no room.
            let _ = reservation.resize(event.len()).await;
            let is_fragment = std::mem::take(&mut self.is_in_fragments);
            self.queue.pass(reservation.attach(event.to_vec()), is_fragment).await;
        }
    }

    /// Empties the splitter, and says whether it held anything.
    async fn pass_unfinished(&mut self, is_fragment: bool) -> bool {
        let unfinished = self.splitter.take_unfinished();
        let reservation = std::mem::replace(&mut self.reservation, self.account.reservation());
        let has_any = !unfinished.is_empty();
        if has_any {
            self.queue.pass(reservation.attach(unfinished), is_fragment).await;
        }
        has_any
    }
}
