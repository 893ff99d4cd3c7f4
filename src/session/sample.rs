//! Runs part of a bus or a file through the pipeline, noting how each event was understood.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;

use super::{Analysis, Link, Pipeline};
use crate::bus::{Start, TapPlan};
use crate::credentials::mask_credentials;
use crate::model::text::{counted, grouped};
use crate::model::{Entry, Namespace, Record, Text};
use crate::recording::{Preamble, Reader};
use crate::registry::Patience;
use crate::report::Checkup;

const MAX_MESSAGES: u64 = 50_000;
const MAX_MESSAGES_PER_TOPIC: u64 = 1000;
const UNBROKEN_MESSAGES: u64 = 20_000;
const POLL: Duration = Duration::from_millis(100);

pub fn sample_file(reader: &mut Reader, analysis: &Analysis) -> Result<Checkup> {
    let preamble = reader.preamble().cloned().unwrap_or_default();
    let mut pipeline = surveying(&preamble, analysis)?;
    let mut messages = 0;
    while messages < MAX_MESSAGES
        && let Some(record) = reader.next_record()?
    {
        messages += u64::from(matches!(record.entry, Entry::Message(_)));
        pipeline.handle(record);
    }
    let is_whole = messages < MAX_MESSAGES;
    let extent =
        if is_whole { "whole".to_owned() } else { format!("to message {}", grouped(messages)) };
    let source = format!("{}, read {extent}", reader.name());
    let mut checkup = conclude(pipeline, source, &preamble.namespace);
    checkup.warnings.extend(reader.warning().filter(|_| is_whole));
    Ok(checkup)
}

/// Samples a bus until `patience` runs out, or until there is nothing more to learn.
pub fn sample_bus(
    link: &Link,
    topics: &[String],
    from: Start,
    patience: Duration,
    analysis: &Analysis,
) -> Result<Checkup> {
    let namespace = &link.options.namespace;
    let preamble = Preamble { namespace: namespace.clone(), ..Preamble::default() };
    let mut pipeline = surveying(&preamble, analysis)?;
    let catalog = analysis.catalog().clone().with_patience(Patience::Tap);
    pipeline.interpreter = pipeline.interpreter.with_catalog(catalog);
    let plan = TapPlan::default().skip(&namespace.control()).skip(&namespace.status());
    let plan = topics.iter().fold(plan, |plan, topic| plan.require(topic, from));
    let mut tap = link.watched.tap(plan)?;

    let (started, mut checked) = (Instant::now(), Instant::now());
    let (mut taken, mut total) = (HashMap::<Text, u64>::default(), 0);
    while started.elapsed() < patience && total < MAX_MESSAGES {
        match tap.poll(POLL) {
            Some(Entry::Message(mut message)) => {
                let of_topic = taken.entry(message.topic.clone()).or_default();
                // Learning the workflow needs whole conversations, so at first every message is
                // used. After `UNBROKEN_MESSAGES`, topics that have filled their quota are skipped,
                // and learning stops.
                let is_wanted = *of_topic < MAX_MESSAGES_PER_TOPIC;
                if !is_wanted && total >= UNBROKEN_MESSAGES {
                    pipeline.observer.stop_learning();
                } else {
                    (*of_topic, total) = (*of_topic + u64::from(is_wanted), total + 1);
                    mask_credentials(&mut message);
                    pipeline.handle(Record { at: None, entry: Entry::Message(message) });
                }
            }
            Some(entry) => pipeline.handle(Record { at: None, entry }),
            None => {}
        }
        if checked.elapsed() >= POLL {
            let health = tap.health();
            let full = taken.values().filter(|count| **count == MAX_MESSAGES_PER_TOPIC).count();
            let is_drained = from != Start::Now && !health.behind && health.lag == 0;
            if is_drained || (full > 0 && full >= health.topics) {
                break;
            }
            checked = Instant::now();
        }
    }
    let health = tap.health();
    let source = format!(
        "{} is reachable: {} to read, {} with messages",
        link.options.watched.address,
        counted(health.topics as u64, "topic"),
        grouped(taken.len() as u64)
    );
    let mut checkup = conclude(pipeline, source, namespace);
    checkup.warnings.extend(health.problem);
    Ok(checkup)
}

fn surveying(preamble: &Preamble, analysis: &Analysis) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(preamble, analysis)?;
    pipeline.interpreter.decoder.take_survey();
    Ok(pipeline)
}

fn conclude(mut pipeline: Pipeline, source: String, namespace: &Namespace) -> Checkup {
    pipeline.observer.finish();
    let survey = pipeline.interpreter.decoder.take_survey();
    let mut checkup = Checkup::of(source, pipeline.observer.board(), survey, &namespace.events());
    checkup.warnings = pipeline.interpreter.decoder.warnings();
    checkup
}
