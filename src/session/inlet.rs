//! The input to a live session for messages that are pushed to faultdeck, such as OTLP exports, and
//! so need no tap.

use std::sync::mpsc;

use anyhow::{Result, anyhow};

use super::handle::Input;
use super::interpreter::{Interpretation, Interpreter};
use crate::decode::Decoder;
use crate::decode::schema::Schemas;
use crate::model::{Entry, Record};

pub(super) struct Delivery {
    pub entries: Vec<Entry>,
    pub interpretations: Vec<Interpretation>,
    /// The clone of the decoder that read them, which holds its warnings.
    pub decoder: Decoder,
    pub receipt: mpsc::Sender<()>,
}

#[derive(Clone)]
pub struct Inlet {
    pub(super) interpreter: Interpreter,
    pub(super) inputs: mpsc::SyncSender<Input>,
}

impl Inlet {
    /// Blocks until the session has processed the entries, so that whatever the caller then
    /// acknowledges is sure to be in the report.
    pub fn deliver(&self, entries: Vec<Entry>) -> Result<()> {
        let records = entries.iter().map(|entry| Record { at: None, entry: entry.clone() });
        let (interpretations, decoder) = self.interpreter.read_all(Schemas::default(), records);
        let (receipt, taken) = mpsc::channel();
        let delivery = Box::new(Delivery { entries, interpretations, decoder, receipt });
        let sent = self.inputs.send(Input::Delivery(delivery)).ok();
        sent.and_then(|()| taken.recv().ok()).ok_or_else(|| anyhow!("the session has ended"))
    }
}
