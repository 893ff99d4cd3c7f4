//! Passes the events that the observer has finished with to the reader threads, which free them.
//! That takes the work off the observer's thread.

use crate::observe::Spent;

#[derive(Clone)]
pub struct Bin(flume::Sender<Spent>, flume::Receiver<Spent>);

impl Bin {
    const ROOM: usize = 4;

    pub fn new() -> Self {
        let (sender, receiver) = flume::bounded(Self::ROOM);
        Self(sender, receiver)
    }

    /// Queues events to be freed. If the queue is full, frees them on this thread.
    pub fn put(&self, spent: Spent) {
        if !spent.is_empty()
            && let Err(refused) = self.0.try_send(spent)
        {
            refused.into_inner().free();
        }
    }

    pub fn empty(&self) {
        self.1.try_iter().take(Self::ROOM).for_each(Spent::free);
    }
}
