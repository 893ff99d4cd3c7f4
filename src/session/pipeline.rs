//! The one path from records to the board, for live buses and files alike.

use std::sync::mpsc::{self, SyncSender};

use anyhow::{Result, bail};

use super::Analysis;
use super::interpreter::{Interpreter, Meaning};
use crate::decode::{Decoder, Mapping, Role};
use crate::model::{Entry, FindingKind, Record, Subjects, Unreadable};
use crate::observe::{Board, Observer};
use crate::recording::{Preamble, Reader};

const BATCH_BYTES: usize = 512 << 10;
const BATCHES_AHEAD: usize = 2;

pub struct Pipeline {
    pub interpreter: Interpreter,
    pub observer: Observer,
}

impl Pipeline {
    /// `analysis` wins over the settings in `preamble`.
    pub fn new(preamble: &Preamble, analysis: &Analysis) -> Result<Self> {
        let settings = analysis.over(&preamble.settings).resolve()?;
        Ok(Self {
            interpreter: Interpreter::new(Decoder::new(&settings.mapping), &preamble.namespace),
            observer: Observer::new(&settings.detect, preamble.since)
                .with_prices(settings.prices)
                .with_mapped_topics(mapped_by_topic(&settings.mapping)),
        })
    }

    pub fn handle(&mut self, record: Record) {
        self.interpreter.read(record, |meaning| observe(&mut self.observer, meaning));
    }
}

/// The subjects of which the user has said on which topics their fields are.
fn mapped_by_topic(mapping: &Mapping) -> Subjects {
    let effects = Subjects::from(FindingKind::DuplicateEffect) | FindingKind::SagaIncomplete;
    let counts = [Role::InputTokens, Role::OutputTokens, Role::TotalTokens];
    effects.only_if(mapping.places_by_topic(Role::Effect))
        | Subjects::SPEND.only_if(counts.into_iter().any(|role| mapping.places_by_topic(role)))
}

pub(super) fn observe(observer: &mut Observer, meaning: Meaning) {
    match meaning {
        Meaning::Arrival(at) => observer.handle_arrival(at),
        Meaning::Event(event) => observer.handle_event(event),
        Meaning::Command(command, sent) => observer.handle_command(command, sent),
        Meaning::Status(status, sent) => observer.handle_status(*status, sent),
        Meaning::Unreadable(message) => observer.handle_unreadable(*message),
        Meaning::Garbled(message) => observer.count_unreadable(*message),
        Meaning::Other(entry) => match *entry {
            Entry::Message(_) => {}
            Entry::Skipped { place, reason } => {
                observer.handle_unreadable(Unreadable::skipped(place, reason));
            }
            Entry::Tick { behind } => observer.handle_tick(behind),
            Entry::Gap(gap) => observer.handle_gap(gap),
            Entry::Unread(topics) => observer.handle_unread(topics),
            Entry::Command(end) => observer.handle_command_end(end),
            Entry::Bookmark { note } => observer.handle_bookmark(note),
            Entry::Experiment(step) => observer.handle_step(step),
        },
    }
}

/// Ends early if nobody takes the batches any more.
fn read_ahead(
    reader: &mut Reader,
    mut interpreter: Interpreter,
    batches: &SyncSender<Vec<Meaning>>,
) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some(record) = reader.next_record()? {
        bytes += record.size();
        interpreter.read(record, |meaning| batch.push(meaning));
        if bytes >= BATCH_BYTES {
            let next = Vec::with_capacity(batch.len());
            if batches.send(std::mem::replace(&mut batch, next)).is_err() {
                return Ok(());
            }
            bytes = 0;
        }
    }
    let _ = batches.send(batch);
    reader.add_warnings(interpreter.decoder.warnings());
    Ok(())
}

/// The board at the end of a file.
pub fn read_whole(reader: &mut Reader, analysis: &Analysis) -> Result<Board> {
    let pipeline = Pipeline::new(&reader.preamble().cloned().unwrap_or_default(), analysis)?;
    read_through(reader, pipeline, |_| Ok(()))
}

/// Reads and decodes on a second thread. Calls `after` between records, and at the end.
pub(super) fn read_through(
    reader: &mut Reader,
    Pipeline { interpreter, mut observer }: Pipeline,
    mut after: impl FnMut(&mut Observer) -> Result<()>,
) -> Result<Board> {
    std::thread::scope(|scope| {
        let ((sender, batches), reader) = (mpsc::sync_channel(BATCHES_AHEAD), &mut *reader);
        let reading = scope.spawn(move || read_ahead(reader, interpreter, &sender));
        for meaning in batches.into_iter().flatten() {
            if matches!(meaning, Meaning::Arrival(_)) {
                after(&mut observer)?;
            }
            observe(&mut observer, meaning);
        }
        reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    if reader.is_cut() {
        observer.handle_early_end("the file was cut short");
    }
    observer.finish();
    after(&mut observer)?;
    let board = observer.board();
    // A recording of a quiet bus is a true record of nothing. A dump of nothing is a wrong file.
    if board.events == 0 && reader.preamble().is_none() {
        let cause = match &board.first_unreadable {
            Some((place, reason)) => format!("{place}: {reason}"),
            None => "it is empty".to_owned(),
        };
        bail!(
            "{} holds no readable event ({cause}); give a recording, or JSON events",
            reader.name()
        );
    }
    Ok(board.clone())
}
