//! The simulated services behind the agents' tools.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::payments::Payments;
use super::{chance, reference};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    VendorHistory,
    Company,
    Reserve,
    Release,
    Charge,
    Refund,
    Ship,
}

impl Tool {
    const ACTIONS: [Self; 5] =
        [Self::Reserve, Self::Release, Self::Charge, Self::Refund, Self::Ship];

    /// The action that a saga's command of this type asks for.
    pub fn commanded_by(type_name: &str) -> Option<Self> {
        Self::ACTIONS.into_iter().find(|tool| tool.name() == type_name)
    }

    fn words(self) -> [&'static str; 3] {
        match self {
            Self::VendorHistory => ["vendor_history", "found", "lookup_failed"],
            Self::Company => ["company_lookup", "found", "lookup_failed"],
            Self::Reserve => ["reserve", "reserved", "reserve_failed"],
            Self::Release => ["release", "released", "release_failed"],
            Self::Charge => ["charge", "charged", "charge_failed"],
            Self::Refund => ["refund", "refunded", "refund_failed"],
            Self::Ship => ["ship", "shipped", "ship_failed"],
        }
    }

    pub fn name(self) -> &'static str {
        self.words()[0]
    }

    /// The type of the event that reports its success.
    pub fn done(self) -> &'static str {
        self.words()[1]
    }

    pub fn failed(self) -> &'static str {
        self.words()[2]
    }

    /// Names what it does in one conversation, which must happen once.
    pub fn effect(self, conversation: &str) -> String {
        format!("{}:{conversation}", self.name())
    }

    /// How long the agents of both fleets wait for it.
    pub fn timeout(self) -> Duration {
        Duration::from_millis(if Self::ACTIONS.contains(&self) { 2000 } else { 400 })
    }
}

pub struct Tools {
    seed: u64,
    payments: Payments,
}

impl Tools {
    pub fn new(seed: u64, ledger: Option<&Path>) -> Result<Self> {
        Ok(Self { seed, payments: Payments::new(ledger)? })
    }

    /// It acts first and answers later, so a caller that stops waiting has not stopped the action.
    pub async fn perform(&self, tool: Tool, request: &Value) -> std::io::Result<Vec<u8>> {
        let mut chance = chance(self.seed, request.to_string().as_bytes());
        let answer = match tool {
            Tool::VendorHistory => json!({"disputed": chance.u8(..10) == 0}),
            Tool::Company => json!({"employees": chance.u32(50..400)}),
            Tool::Charge | Tool::Refund => {
                json!({"receipt": self.payments.book(tool.name(), request)?})
            }
            Tool::Reserve | Tool::Release => json!({"receipt": reference("STOCK", &mut chance)}),
            Tool::Ship => json!({"receipt": reference("PARCEL", &mut chance)}),
        };
        tokio::time::sleep(Duration::from_millis(chance.u64(50..90))).await;
        Ok(answer.to_string().into())
    }
}
