//! The one path from records to the board, for live buses and files alike.

use anyhow::{Result, bail};

use super::Analysis;
use super::interpreter::{Interpretation, Interpreter, fetching_ahead};
use super::workers::{Threads, in_order};
use crate::decode::{Decoder, Mapping, Role};
use crate::model::{Entry, FindingKind, Record, Subjects, Unreadable};
use crate::observe::{Board, Observer};
use crate::recording::{Preamble, Reader};

pub struct Pipeline {
    pub interpreter: Interpreter,
    pub observer: Observer,
}

impl Pipeline {
    /// `analysis` wins over the settings in `preamble`.
    pub fn new(preamble: &Preamble, analysis: &Analysis) -> Result<Self> {
        let settings = analysis.over(&preamble.settings).resolve()?;
        Ok(Self {
            interpreter: Interpreter::new(
                Decoder::new(&settings.mapping).listing_ties(),
                &preamble.namespace,
            )
            .with_catalog(analysis.catalog().clone()),
            observer: Observer::new(&settings.detect, preamble.since)
                .with_prices(settings.prices, settings.price_list)
                .with_mapped_topics(mapped_by_topic(&settings.mapping)),
        })
    }

    pub fn handle(&mut self, record: Record) {
        self.interpreter.read(record, |interpretation| observe(&mut self.observer, interpretation));
    }
}

/// The checks whose fields, effects or token counts, the user has mapped for particular topics.
fn mapped_by_topic(mapping: &Mapping) -> Subjects {
    let effects = Subjects::from(FindingKind::DuplicateEffect) | FindingKind::SagaIncomplete;
    let counts = [Role::InputTokens, Role::OutputTokens, Role::TotalTokens];
    effects.only_if(mapping.places_by_topic(Role::Effect))
        | Subjects::SPEND.only_if(counts.into_iter().any(|role| mapping.places_by_topic(role)))
}

pub(super) fn observe(observer: &mut Observer, interpretation: Interpretation) {
    match interpretation {
        Interpretation::Arrival(at) => observer.handle_arrival(at),
        Interpretation::Event(event) => observer.handle_event(event),
        Interpretation::Spans(batch) => observer.handle_spans(batch),
        Interpretation::Command(command, sent) => observer.handle_command(*command, sent),
        Interpretation::Status(status, sent) => observer.handle_status(*status, sent),
        Interpretation::Unreadable(message) => observer.handle_unreadable(*message),
        Interpretation::Garbled(message) => observer.count_unreadable(*message),
        Interpretation::Other(entry) => match *entry {
            Entry::Message(_) | Entry::Schema(_) => {}
            Entry::Skipped { place, reason } => {
                observer.handle_unreadable(Unreadable::skipped(place, reason));
            }
            Entry::Tick { behind } => observer.handle_tick(behind),
            Entry::Gap(gap) => observer.handle_gap(gap),
            Entry::Unread(topics) => observer.handle_unread(topics),
            Entry::Lag(lag) => observer.handle_lag(lag),
            Entry::Command(end) => observer.handle_command_end(end),
            Entry::Bookmark { note } => observer.handle_bookmark(note),
            Entry::Experiment(step) => observer.handle_step(step),
        },
    }
}

/// Reads a whole file, and returns the final board.
pub fn read_whole(reader: &mut Reader, analysis: &Analysis, threads: Threads) -> Result<Board> {
    let pipeline = Pipeline::new(&reader.preamble().cloned().unwrap_or_default(), analysis)?;
    read_through(reader, pipeline, threads, |_| Ok(()))
}

/// Calls `after` between records, and at the end.
pub(super) fn read_through(
    reader: &mut Reader,
    Pipeline { interpreter, mut observer }: Pipeline,
    threads: Threads,
    mut after: impl FnMut(&mut Observer) -> Result<()>,
) -> Result<Board> {
    let mut decoder = interpreter.decoder.clone();
    let chunks = std::iter::from_fn(|| reader.next_chunk().transpose());
    in_order(
        threads.for_a_file(),
        chunks,
        |chunk| interpreter.read_all(chunk.schemas.clone(), chunk.records()),
        |(interpretations, copy)| {
            decoder.absorb(copy);
            for interpretation in fetching_ahead(interpretations) {
                if matches!(interpretation, Interpretation::Arrival(_)) {
                    after(&mut observer)?;
                }
                observe(&mut observer, interpretation);
            }
            interpreter.bin.put(observer.take_spent());
            Ok(())
        },
    )?;
    reader.add_warnings(decoder.warnings());
    if reader.is_cut() {
        observer.handle_early_end("the file was cut short");
    }
    observer.finish();
    after(&mut observer)?;
    let board = observer.board();
    // A recording with no events is valid: the bus was quiet. Any other file with no events is
    // probably the wrong file.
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
