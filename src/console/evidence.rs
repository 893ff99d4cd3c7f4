//! Exports a finding and its events as Markdown.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{ErrorKind, Write as _};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::filter::own_body;
use super::format::spend;
use super::scene::Scene;
use crate::model::text::{counted, printable};
use crate::model::{Event, Finding};

/// The events of a finding's evidence that are still in memory, oldest first.
pub fn events_of(finding: &Finding, scene: &Scene) -> Vec<Arc<Event>> {
    if !finding.exhibits.is_empty() {
        return finding.exhibits.clone();
    }
    let named = |event: &&Arc<Event>| finding.evidence.iter().any(|name| event.is_named(name));
    scene.board.recent.iter().filter(named).cloned().collect()
}

/// A message on one line.
pub fn body_line(event: &Event) -> String {
    printable(&String::from_utf8_lossy(own_body(event))).into_owned()
}

/// Users' text goes only into code blocks, so that it cannot become a link or an image.
pub fn markdown(finding: &Finding, scene: &Scene) -> String {
    let mut facts = vec![
        ("What", finding.summary.clone()),
        ("When", scene.format_time(finding.raised, "%F %T%.3f %:z")),
        ("Agents", finding.agents.join(", ")),
        ("Raised by", finding.event.to_string()),
        ("Seen", counted(finding.occurrences, "time")),
    ];
    facts.extend(finding.conversation.as_ref().map(|name| ("Conversation", name.to_string())));
    if finding.wasted_tokens > 0 {
        facts.push(("Wasted", spend(finding.wasted_tokens, finding.wasted_cost)));
    }
    if let Some(record) = finding.fault.as_ref().and_then(|id| scene.board.faults.get(id)) {
        facts.push(("Likely cause", format!("faultdeck arm {}", record.arm.fault.arguments())));
    }
    facts.push(("Evidence", finding.evidence.join(", ")));

    let mut text = format!("# Finding {}: {}\n\n", finding.number, finding.kind);
    for (label, value) in facts {
        let _ = writeln!(text, "    {:<14}{}", format!("{label}:"), printable(&value));
    }
    let _ = writeln!(text, "\nUsual remedy: {}\n\n## Events", finding.kind.remedy());
    let events = events_of(finding, scene);
    if events.is_empty() {
        text.push_str("\nThey are no longer in memory. A recording of the session has them.\n");
    }
    for event in events {
        let (time, place) = (scene.fine_clock(event.seen), event.message.place());
        let _ = writeln!(text, "\n    {time}  {}\n    {}", printable(&place), body_line(&event));
    }
    text
}

/// Writes a file in the working directory and returns its name. If `wanted` exists, a number is
/// added to the name.
pub fn save(wanted: &str, text: &str) -> Result<String> {
    let (stem, ending) = wanted.split_at(wanted.rfind('.').unwrap_or(wanted.len()));
    let mut name = wanted.to_owned();
    for attempt in 2.. {
        match File::create_new(&name).and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                name = format!("{stem}-{attempt}{ending}");
            }
            written => {
                written.with_context(|| format!("cannot save {name} in the working directory"))?;
                break;
            }
        }
    }
    Ok(name)
}
