//! A subscription that is served by a background task.

use std::convert::Infallible;
use std::time::Duration;

use crate::bus::Subscription;
use crate::model::{Message, Position};

const CAPACITY: usize = 64;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The background task's end of the channels. The subscription has been dropped once `acknowledged`
/// is closed and empty.
pub struct Supply {
    pub messages: flume::Sender<Message>,
    pub acknowledged: flume::Receiver<Position>,
    _serving: flume::Sender<Infallible>,
}

pub fn subscription_channel() -> (Supply, Box<dyn Subscription>) {
    let (messages, received) = flume::bounded(CAPACITY);
    let (acknowledge, acknowledged) = flume::unbounded();
    let (serving, served) = flume::bounded(0);
    let subscription = ChannelSubscription { received, acknowledge: Some(acknowledge), served };
    (Supply { messages, acknowledged, _serving: serving }, Box::new(subscription))
}

struct ChannelSubscription {
    received: flume::Receiver<Message>,
    acknowledge: Option<flume::Sender<Position>>,
    served: flume::Receiver<Infallible>,
}

impl Subscription for ChannelSubscription {
    fn receive(&self, timeout: Duration) -> Option<Message> {
        self.received.recv_timeout(timeout).ok()
    }

    fn acknowledge(&self, position: &Position) {
        self.acknowledge.as_ref().map(|sender| sender.send(position.clone()));
    }
}

impl Drop for ChannelSubscription {
    /// Waits for the task to store the last acknowledgements, so that the next reader sees them.
    fn drop(&mut self) {
        self.acknowledge = None;
        let _ = self.served.recv_timeout(CLOSE_TIMEOUT);
    }
}
