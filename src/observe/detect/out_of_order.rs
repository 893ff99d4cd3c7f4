//! Detects events that are out of order within one partition: `seq` goes backwards, or an event
//! comes before its parent.
//!
//! The detector gets events sorted by time, so it reads their order on the bus from `arrival`. A
//! file that names no partitions may mix several of them, so there the time order is used instead.

use super::Detector;
use crate::model::{Event, Finding, FindingKind, Text, Timestamp};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, ByKey, Conversations, Stake};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::rules::{Rules, rule};
use crate::observe::table::{Table, heap_of, joined};

rule! {
    /// Whether to report an event that comes before its parent.
    causality: bool = true,
}

/// The `seq` numbers of one sender in one conversation and partition. `name`, `arrival` and `ts`
/// are those of the event with the highest number.
struct Stream {
    name: Name,
    highest: u64,
    lowest: u64,
    /// Bit `n` is set if `highest - n` has been seen.
    seen: u64,
    arrival: u64,
    ts: Option<Timestamp>,
}

impl Stream {
    fn new(event: &Event, name: &Name, seq: u64) -> Self {
        let (name, arrival, ts) = (name.clone(), event.arrival, event.ts);
        Self { name, highest: seq, lowest: seq, seen: 1, arrival, ts }
    }

    /// Records `event`. If it is out of order, returns the name and `seq` of the event that it
    /// swapped places with.
    fn follow(&mut self, event: &Event, name: &Name, seq: u64) -> Option<(Name, u64)> {
        let by_arrival = !event.message.position.partition.is_empty();
        let distance = u32::try_from(seq.abs_diff(self.highest)).unwrap_or(u32::MAX);
        if seq > self.highest {
            let seen = self.seen.unbounded_shl(distance) | 1;
            let next = Self { lowest: self.lowest, seen, ..Self::new(event, name, seq) };
            let old = std::mem::replace(self, next);
            return (by_arrival && event.arrival < old.arrival).then_some((old.name, old.highest));
        }
        if seq == self.highest {
            return None;
        }
        let bit = 1_u64.unbounded_shl(distance);
        let sent_earlier = event.ts.zip(self.ts).is_some_and(|(this, other)| this < other);
        let fills_hole = bit != 0 && self.seen & bit == 0 && seq + 1 >= self.lowest;
        if self.seen & bit == 0 && (sent_earlier || fills_hole) {
            self.seen |= bit;
            self.lowest = self.lowest.min(seq);
            let is_late = if by_arrival { event.arrival > self.arrival } else { !sent_earlier };
            return is_late.then(|| (self.name.clone(), self.highest));
        }
        // The number was used before, or is far behind, so the sender has restarted its counter.
        if !sent_earlier {
            *self = Self::new(event, name, seq);
        }
        None
    }
}

/// An event whose parent has not been seen.
struct Orphan {
    name: Text,
    arrival: u64,
}

#[derive(Default)]
pub struct Part {
    streams: ByKey<Stream>,
    episode: Option<Episode>,
}

impl conversations::Part for Part {
    fn heap(&self, per_name: usize) -> usize {
        self.streams.heap(per_name)
    }

    fn stake(&self) -> Stake {
        Stake::history_if(!self.streams.is_empty())
    }

    fn prefetch(&self) {
        self.streams.prefetch();
    }
}

pub struct OutOfOrder {
    rules: Rules<Rule>,
    /// By partition and parent.
    orphans: Table<Orphan>,
    dropped: u64,
}

impl OutOfOrder {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let orphans = Table::new(memory.share(Share::Names), |it: &Orphan| heap_of(&it.name));
        Self { rules, orphans, dropped: 0 }
    }

    fn by_seq(
        &mut self,
        event: &Event,
        digest: &Digest,
        records: &mut Conversations,
    ) -> Option<(Text, String)> {
        let (seq, keys, name) = (event.seq?, &digest.keys, &digest.name);
        let streams = &mut records.entry(keys.conversation?).out_of_order.streams;
        // If a file names no partitions, assume that each recipient had its own.
        let to = keys.to.filter(|_| event.message.position.partition.is_empty());
        let key = joined([keys.partition, keys.agent, to.unwrap_or(0)]);
        let stream = streams.entry(key, || Stream::new(event, name, seq), &mut self.dropped);
        let (other, its_seq) = stream.follow(event, name, seq)?;
        let (early, late) = (seq.max(its_seq), seq.min(its_seq));
        Some((other.text(), format!("{}'s seq {late} came after its seq {early}", event.agent)))
    }

    fn by_cause(
        &mut self,
        event: &Event,
        digest: &Digest,
        context: &Context<'_>,
    ) -> Option<(Text, String)> {
        let (link, keys) = (&context.link, &digest.keys);
        // A span is reported when it ends, which is after its children do.
        if link.is_span
            || event.message.position.partition.is_empty()
            || !self.rules.of(&event.agent).causality
        {
            return None;
        }
        let summary = |child, parent| format!("{child} came before {parent}, which caused it");
        match (&event.parent_id, link.parent) {
            (Some(id), Some(parent))
                if parent.partition == link.partition && parent.arrival > event.arrival =>
            {
                return Some((id.clone(), summary(&event.name(), id)));
            }
            (Some(_), None) => {
                let orphan = Orphan { name: event.name(), arrival: event.arrival };
                self.orphans.insert(link.partition ^ keys.parent?, orphan);
            }
            _ => {}
        }
        let id = event.id.as_ref().filter(|_| !self.orphans.is_empty())?;
        let orphan = self.orphans.remove(link.partition ^ keys.id?)?;
        (orphan.arrival < event.arrival).then(|| (orphan.name.clone(), summary(&orphan.name, id)))
    }
}

impl Detector for OutOfOrder {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let link = context.link;
        if link.is_copy || link.is_dead_letter {
            return Use::Ignored;
        }
        let (by_seq, by_cause) =
            (self.by_seq(event, digest, records), self.by_cause(event, digest, context));
        let Some((other, summary)) = by_seq.or(by_cause) else {
            let is_counted = event.seq.is_some() && event.conversation.is_some();
            let follows_parent = link.parent.is_some_and(|it| it.partition == link.partition)
                && !event.message.position.partition.is_empty();
            let has_order = is_counted || event.id.is_some() || event.parent_id.is_some();
            return if has_order {
                Use::checked_if(is_counted || follows_parent)
            } else {
                Use::Ignored
            };
        };
        let episode =
            &mut records.entry(link.thread.unwrap_or(link.partition)).out_of_order.episode;
        if let Some(episode) = episode {
            context.extend(*episode, |finding| finding.evidence.push(event.name()));
            return Use::Checked;
        }
        let mut finding = Finding::new(FindingKind::OutOfOrder, event, summary);
        finding.evidence.insert(0, other);
        *episode = Some(context.raise(finding));
        Use::Checked
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.seq.min(seen.conversation) + seen.parent_id.min(seen.partition) == 0)
            .then_some("a `seq` with a `conversation`, or a `parent_id` with partitions")
    }

    fn evicted(&self) -> u64 {
        self.dropped + self.orphans.evicted()
    }

    fn missed(&self) -> u64 {
        self.evicted()
    }
}
