//! The findings that wait for the next post, and the post that is made of them.

use std::collections::BTreeMap;
use std::fmt::Write;

use foldhash::HashSet;
use serde_json::{Value, json};

use crate::model::text::{counted, grouped, printable, shorten};
use crate::model::{FindingId, FindingKind};
use crate::serve::line::Line;
use crate::session::FindingStatus;

/// For each kind of finding, a post lists at most `MAX_LISTED` as data, and quotes at most
/// `MAX_QUOTED` in its text.
const MAX_LISTED: usize = 20;
const MAX_QUOTED: usize = 3;
/// How many ids of each kind are remembered. If one of these findings is withdrawn before the post
/// is sent, the post leaves it out.
const MAX_IDS: usize = 10_000;
const MAX_SUMMARY_CHARS: usize = 300;
const MAX_NAME_CHARS: usize = 60;

#[derive(Default)]
struct OfKind {
    count: u64,
    listed: Vec<Line>,
    ids: HashSet<FindingId>,
}

#[derive(Default)]
pub struct Batch {
    raised: BTreeMap<FindingKind, OfKind>,
    /// Withdrawals of findings that were in earlier posts.
    withdrawn: BTreeMap<FindingKind, OfKind>,
}

/// Shortens `text` and escapes `&`, `<` and `>`, which Slack reads as markup for links and
/// mentions.
fn escaped(text: &str, limit: usize) -> String {
    printable(&shorten(text, limit)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl OfKind {
    fn add(&mut self, line: Line) {
        self.count += 1;
        if self.ids.len() < MAX_IDS {
            self.ids.insert(line.id);
        }
        if self.listed.len() < MAX_LISTED {
            self.listed.push(line);
        }
    }

    fn describe(&self, heading: &str, text: &mut String) {
        let _ = write!(text, "\n\n{heading}: {}", grouped(self.count));
        let quoted = &self.listed[..self.listed.len().min(MAX_QUOTED)];
        for Line { id, summary, agents, conversation, fault, .. } in quoted {
            let _ = write!(text, "\n• {} (id {id}", escaped(summary, MAX_SUMMARY_CHARS));
            let _ = write!(text, ", agents {}", escaped(&agents.join(" and "), MAX_SUMMARY_CHARS));
            for (what, name) in [("conversation", conversation), ("under the fault", fault)] {
                text.extend(
                    name.iter().map(|it| format!(", {what} {}", escaped(it, MAX_NAME_CHARS))),
                );
            }
            text.push(')');
        }
        if let more @ 1.. = self.count - quoted.len() as u64 {
            let _ = write!(text, "\n• and {} more", grouped(more));
        }
    }
}

impl Batch {
    pub fn add(&mut self, line: Line) {
        match line.status {
            FindingStatus::Raised => self.raised.entry(line.kind).or_default().add(line),
            FindingStatus::Withdrawn if self.take_back(&line) => {}
            FindingStatus::Withdrawn => self.withdrawn.entry(line.kind).or_default().add(line),
            FindingStatus::Ended | FindingStatus::Resumed => {}
        }
    }

    /// Removes a withdrawn finding from the batch. Returns false if it was not there.
    fn take_back(&mut self, line: &Line) -> bool {
        let Some(waiting) = self.raised.get_mut(&line.kind) else { return false };
        let was_waiting = waiting.ids.remove(&line.id);
        waiting.count -= u64::from(was_waiting);
        waiting.listed.retain(|listed| listed.id != line.id);
        self.raised.retain(|_, waiting| waiting.count > 0);
        was_waiting
    }

    pub fn count(&self) -> u64 {
        self.raised.values().chain(self.withdrawn.values()).map(|it| it.count).sum()
    }

    /// The body of the post. Slack shows `text`, and ignores the members that it does not know.
    pub fn post(&self, source: &str) -> Value {
        let headline = match self.raised.values().map(|it| it.count).sum() {
            0 => format!("{} withdrawn", counted(self.count(), "finding")),
            count => counted(count, "new finding"),
        };
        let mut text = format!("faultdeck on {}: {headline}", escaped(source, MAX_SUMMARY_CHARS));
        for (kind, findings) in &self.raised {
            findings.describe(kind.name(), &mut text);
        }
        for (kind, findings) in &self.withdrawn {
            findings.describe(&format!("Withdrawn {kind}"), &mut text);
        }
        let all = self.raised.values().chain(self.withdrawn.values());
        let listed: Vec<_> = all.flat_map(|findings| &findings.listed).collect();
        if let Some(path) = listed.iter().find_map(|line| line.recording.as_deref()) {
            let quoted = shlex::try_quote(path).unwrap_or_default();
            let _ = write!(text, "\n\nfaultdeck replay {}", escaped(&quoted, usize::MAX));
        }
        let counts = |all: &BTreeMap<FindingKind, OfKind>| -> BTreeMap<_, _> {
            all.iter().map(|(kind, findings)| (*kind, findings.count)).collect()
        };
        json!({
            "text": text,
            "mrkdwn": false,
            "unfurl_links": false,
            "unfurl_media": false,
            "source": source,
            "raised": counts(&self.raised),
            "withdrawn": counts(&self.withdrawn),
            "findings": listed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Event, Finding, Timestamp};
    use crate::session::News;

    fn line(status: FindingStatus, id: u64, summary: &str) -> Line {
        let finding = Finding::new(FindingKind::Loop, &Event::default(), summary.to_owned());
        Line::new(News { status, id: FindingId(id), finding }, Timestamp::default(), None)
    }

    #[test]
    fn a_storm_is_one_short_post_whose_text_has_no_markup() {
        let mut batch = Batch::default();
        (0..5000).for_each(|id| batch.add(line(FindingStatus::Raised, id, "<!channel> &\n<a|b>")));
        let post = batch.post("staging");
        let text = post["text"].as_str().unwrap();
        assert!(text.starts_with("faultdeck on staging: 5,000 new findings\n\nloop: 5,000\n"));
        assert!(
            text.contains("• &lt;!channel&gt; &amp; &lt;a|b&gt; (id")
                && text.ends_with("4,997 more")
        );
        assert_eq!(post["findings"].as_array().unwrap().len(), MAX_LISTED);
    }

    #[test]
    fn a_withdrawal_is_posted_only_if_its_finding_was() {
        let mut batch = Batch::default();
        batch.add(line(FindingStatus::Raised, 1, "waiting"));
        batch.add(line(FindingStatus::Withdrawn, 1, "waiting"));
        assert_eq!(batch.count(), 0);
        batch.add(line(FindingStatus::Withdrawn, 2, "posted"));
        let post = batch.post("");
        assert_eq!((&post["raised"], &post["withdrawn"]), (&json!({}), &json!({"loop": 1})));
    }
}
