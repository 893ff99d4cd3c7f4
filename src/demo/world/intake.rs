//! The work that comes in: invoices, sales leads and orders.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::answers::REQUIRED;
use super::{chance, reference};
use crate::bus::Producer;
use crate::demo::event::{Origin, Outgoing};
use crate::demo::role::{INTAKE, Role};
use crate::model::Namespace;

const TRADES: [&str; 5] =
    ["paper mill", "freight line", "cloud hosting", "office cleaning", "coffee roastery"];
const GOODS: [&str; 4] = ["desk lamp", "keyboard", "kettle", "rain jacket"];
/// These invoices were waiting when the fleet started. They give the detectors their baselines.
const BACKLOG: u64 = 32;
const BACKLOG_PACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Stream {
    Invoices,
    Leads,
    Orders,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Invoices, Self::Leads, Self::Orders];

    fn noun(self) -> &'static str {
        match self {
            Self::Invoices => "invoice",
            Self::Leads => "lead",
            Self::Orders => "order",
        }
    }

    fn pause_after(self, number: u64, chance: &mut Rng) -> Duration {
        match self {
            Self::Invoices if number < BACKLOG => BACKLOG_PACE,
            Self::Invoices | Self::Leads => Duration::from_millis(chance.u64(250..750)),
            Self::Orders => Duration::from_millis(chance.u64(400..900)),
        }
    }

    /// What opens one conversation.
    fn events(self, number: u64, chance: &mut Rng) -> Vec<Outgoing> {
        let (trade, cents) = (chance.choice(TRADES), chance.u32(5_000..40_000));
        match self {
            Self::Invoices => {
                let number = format!("INV-{}", 1000 + number);
                let mut scan = json!({"number": number, "vendor": trade, "cents": cents});
                // About one invoice in four lacks something that the validator requires.
                for (field, prefix) in REQUIRED {
                    let is_blank = chance.u8(..100) < 14;
                    scan[field] =
                        if is_blank { "".into() } else { reference(prefix, chance).into() };
                }
                vec![Outgoing::to(Role::Extractor, "invoice_received", json!({"scan": scan}))]
            }
            Self::Leads => {
                let lead = json!({
                    "domain": format!("company-{number}.example"),
                    "trade": trade,
                    "seats": chance.u32(10..80),
                    "asked_for_demo": chance.bool(),
                });
                vec![Outgoing::to(Role::Enricher, "lead_received", json!({"lead": lead}))]
            }
            Self::Orders => {
                let number = format!("ORD-{}", 1000 + number);
                let order = json!({"number": number, "item": chance.choice(GOODS), "cents": cents});
                vec![
                    Outgoing::to(Role::Saga, "order_placed", json!({"order": order})),
                    Outgoing::to(Role::Saga, "order_confirmed", json!({"terms_accepted": true})),
                ]
            }
        }
    }
}

#[derive(Clone)]
pub struct Intake {
    pub producer: Arc<dyn Producer>,
    pub namespace: Namespace,
    pub run: String,
    pub seed: u64,
}

impl Intake {
    pub async fn run(self, stream: Stream) {
        let mut chance = chance(self.seed, stream.noun().as_bytes());
        for number in 1.. {
            let conversation = &format!("{}-{}-{number}", self.run, stream.noun());
            for (seq, event) in (1..).zip(stream.events(number, &mut chance)) {
                let id = &format!("{conversation}.{INTAKE}.{seq}");
                let origin = Origin { id, agent: INTAKE, conversation, parent_id: None, seq };
                let message = event.into_message(&self.namespace, &origin);
                if let Err(error) = async { self.producer.send(&message)?.await }.await {
                    tracing::warn!("the demo's intake gives up on {conversation}: {error}");
                    break;
                }
            }
            tokio::time::sleep(stream.pause_after(number, &mut chance)).await;
        }
    }
}
