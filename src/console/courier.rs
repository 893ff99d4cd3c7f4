//! Sends the console's orders to the operator from a background task, one at a time, so that a slow
//! bus never delays a frame.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::model::{Fault, Preset, Text};
use crate::session::Operator;

const PARTING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Arm(Box<Preset>),
    /// Disarms the fault with this id, or every fault if there is no id.
    Disarm(Option<Text>),
    /// Disarms a fault that was armed so recently that the console does not know its id yet.
    Recall(Box<Fault>),
}

pub enum Outcome {
    Armed(Box<Preset>, Text),
    Failed(Order, String),
}

pub struct Courier {
    orders: mpsc::UnboundedSender<Order>,
    outcomes: mpsc::UnboundedReceiver<Outcome>,
    worker: Option<(Arc<Operator>, JoinHandle<()>)>,
}

impl Courier {
    pub fn start(operator: Option<Operator>) -> Self {
        let (orders, inbox) = mpsc::unbounded_channel();
        let (reports, outcomes) = mpsc::unbounded_channel();
        let worker = operator.map(Arc::new).map(|operator| {
            (Arc::clone(&operator), tokio::spawn(deliver(operator, inbox, reports)))
        });
        Self { orders, outcomes, worker }
    }

    pub fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub async fn next_outcome(&mut self) -> Outcome {
        match self.outcomes.recv().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }

    /// Sends the disarm orders that are still queued, then disarms this console's own faults.
    /// Returns how many of those there were.
    pub async fn finish(self) -> Result<usize> {
        let Some((operator, mut worker)) = self.worker else { return Ok(0) };
        drop((self.orders, self.outcomes));
        let _ = tokio::time::timeout(PARTING_PATIENCE, &mut worker).await;
        worker.abort();
        let disarmed = tokio::time::timeout(PARTING_PATIENCE, operator.disarm_own()).await;
        disarmed.unwrap_or_else(|_| Err(anyhow!("the bus does not answer"))).context(
            "this console's faults stay armed until their time is up, or until `faultdeck disarm --all`",
        )
    }
}

async fn deliver(
    operator: Arc<Operator>,
    mut inbox: mpsc::UnboundedReceiver<Order>,
    reports: mpsc::UnboundedSender<Outcome>,
) {
    let mut armed: Vec<(Fault, Text)> = Vec::new();
    while let Some(order) = inbox.recv().await {
        let done = match &order {
            Order::Arm(_) if reports.is_closed() => Ok(()),
            Order::Arm(preset) => {
                operator.arm(preset.fault.clone(), preset.duration).await.map(|id| {
                    armed.retain(|(fault, _)| *fault != preset.fault);
                    armed.push((preset.fault.clone(), id.clone()));
                    let _ = reports.send(Outcome::Armed(preset.clone(), id));
                })
            }
            Order::Disarm(id) => operator.disarm(id.clone()).await,
            Order::Recall(wanted) => match armed.iter().find(|(fault, _)| *fault == **wanted) {
                Some((_, id)) => operator.disarm(Some(id.clone())).await,
                None => Ok(()),
            },
        };
        if let Err(error) = done {
            let _ = reports.send(Outcome::Failed(order, format!("{error:#}")));
        }
    }
}
