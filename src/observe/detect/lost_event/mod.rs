//! An addressed event that nothing follows, a parent that never came, or a gap in `seq`.

mod counters;
mod losses;
mod wait;

use std::time::Duration;

use counters::Counters;
use losses::Losses;
use smallvec::SmallVec;
use wait::{Missing, Wait};

use super::Detector;
use crate::model::{Event, FindingKind, Receipt, Text, Timestamp};
use crate::observe::Memory;
use crate::observe::board::Coverage;
use crate::observe::context::Context;
use crate::observe::look::Use;
use crate::observe::rules::{Rules, Span, rule};
use crate::observe::table::{Table, key_of};

const WAITS_BYTES: usize = 6 << 20;
const TABLE_BYTES: usize = 3 << 20;
const SMALL_TABLE_BYTES: usize = 1 << 20;
const MAX_WAITS: usize = 64;
/// A recipient gets this many times its slowest answer, if that is more than the timeout.
const SLOWNESS: u32 = 2;

rule! {
    timeout: Span = Span::seconds(30),
}

struct Waits {
    thread: u64,
    conversation: Option<Text>,
    list: SmallVec<[Wait; 1]>,
}

/// How an agent's events have turned out so far.
#[derive(Clone, Copy, Default)]
struct Habits {
    parents_seen: u64,
    parents_missed: u64,
    steps: u64,
    skips: u64,
    /// When it last answered, and when the newest event that it has answered was sent.
    answered_at: Timestamp,
    answered_up_to: Timestamp,
}

struct Settled {
    /// The event's own answer came before it.
    was_answered: bool,
    /// The event answers one that was addressed to its sender.
    is_answer: bool,
}

pub struct LostEvent {
    rules: Rules<Rule>,
    waits: Table<Waits>,
    counters: Table<Counters>,
    habits: Table<Habits>,
    /// With the time of the tick before each.
    receipts: Table<Timestamp>,
    last_tick: Timestamp,
    /// No wait runs out before this.
    next_due: Timestamp,
    losses: Losses,
    overflowed: u64,
    /// Waits that were let go because their receipt may have been evicted.
    unsure: u64,
}

impl LostEvent {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self {
            rules,
            waits: Table::new(memory.scale(WAITS_BYTES), |waits| {
                let slots = waits.list.capacity();
                usize::from(waits.list.spilled()) * slots * size_of::<Wait>() + slots * 48
            }),
            counters: Table::new(memory.scale(TABLE_BYTES), Counters::heap).keeping_evicted_keys(),
            habits: Table::new(memory.scale(SMALL_TABLE_BYTES), |_| 0),
            receipts: Table::new(memory.scale(TABLE_BYTES), |_| 0),
            last_tick: Timestamp::default(),
            next_due: Timestamp::default(),
            losses: Losses::new(memory),
            overflowed: 0,
            unsure: 0,
        }
    }

    /// Ends the waits that `event` satisfies.
    fn settle(&mut self, thread: u64, event: &Event, context: &mut Context<'_>) -> Settled {
        self.losses.reconsider(thread, event, context);
        let (now, mut answered, mut up_to) = (context.clock(), false, None);
        self.waits.retain_one(thread, |waits| {
            waits.list.retain_mut(|wait| {
                let ended = wait.is_ended_by(event, &context.link, now);
                match wait.missing {
                    Missing::Parent(_) if ended => answered = true,
                    Missing::Answer { .. } if ended => up_to = up_to.max(Some(wait.since)),
                    _ => {}
                }
                !ended
            });
            !waits.list.is_empty()
        });
        if let Some(sent) = up_to {
            self.habits.update(key_of(&[&event.agent]), Habits::default, |habits| {
                (habits.answered_at, habits.answered_up_to) =
                    (now, habits.answered_up_to.max(sent));
            });
        }
        Settled { was_answered: answered, is_answer: up_to.is_some() }
    }

    fn expect(&mut self, thread: u64, event: &Event, missing: Missing, context: &Context<'_>) {
        let counts = !matches!(missing, Missing::Parent(_)) || context.link.seen_from_start;
        let wait = Wait {
            missing,
            agent: event.agent.clone(),
            name: event.name(),
            tokens: event.tokens(),
            cost: event.cost.unwrap_or(0.0),
            since: context.clock(),
            counts,
        };
        self.next_due = self.next_due.min(due(&wait, &self.rules));
        let conversation = || event.conversation.clone();
        let empty = || Waits { thread, conversation: conversation(), list: SmallVec::new() };
        self.waits.update(thread, empty, |waits| {
            if waits.list.len() == MAX_WAITS {
                waits.list.remove(0);
                self.overflowed += 1;
            }
            waits.list.push(wait);
        });
    }
}

fn subject_of(wait: &Wait) -> &Text {
    wait.recipient().unwrap_or(&wait.agent)
}

fn due(wait: &Wait, rules: &Rules<Rule>) -> Timestamp {
    wait.since + rules.of(subject_of(wait)).timeout.0
}

enum Verdict {
    Waiting,
    Harmless,
    /// With the limit that it passed, and the key of an episode wider than its conversation.
    Lost(Duration, Option<u64>),
}

fn judge(
    wait: &Wait,
    rules: &Rules<Rule>,
    habits: &Table<Habits>,
    context: &Context<'_>,
) -> Verdict {
    let subject = subject_of(wait);
    let timeout = rules.of(subject).timeout.0.min(context.longest_wait);
    let waited = context.now.since(wait.since);
    if waited < timeout || context.is_held_up(wait.recipient().map(Text::as_str)) {
        return Verdict::Waiting;
    }
    let habits = habits.get(key_of(&[subject])).copied().unwrap_or_default();
    // What is missing as a rule goes over a topic that is not being watched.
    let is_lost = match &wait.missing {
        Missing::Parent(_) => wait.counts && habits.parents_missed <= 2 + 4 * habits.parents_seen,
        Missing::Numbers { .. } => habits.skips <= 1 + habits.steps,
        Missing::Answer { to, route } => {
            let slowest = context.slowest_answer(*route).filter(|_| !context.is_sink(to));
            let Some(slowest) = slowest else { return Verdict::Harmless };
            let limit = timeout.max(slowest.saturating_mul(SLOWNESS));
            let passed_over = habits.answered_up_to > wait.since;
            let is_catching_up = !passed_over && context.now.since(habits.answered_at) < timeout;
            if waited < limit || is_catching_up {
                return Verdict::Waiting;
            }
            let silence = key_of(&[to]) ^ habits.answered_at.micros() as u64;
            return Verdict::Lost(limit, (!passed_over).then_some(silence));
        }
    };
    if is_lost { Verdict::Lost(timeout, None) } else { Verdict::Harmless }
}

impl Detector for LostEvent {
    fn kind(&self) -> FindingKind {
        FindingKind::LostEvent
    }

    fn on_event(&mut self, event: &Event, context: &mut Context<'_>) -> Use {
        let link = context.link;
        let Some(thread) = link.thread else { return Use::Ignored };
        let Settled { was_answered: mut answered, is_answer } = self.settle(thread, event, context);
        // The answer may stand in another conversation, or in none.
        if let Some(parent) = link.parent.filter(|parent| parent.thread != thread) {
            self.settle(parent.thread, event, context);
        }
        if let Some(id) = event.id.as_ref().filter(|_| link.parent.is_some()) {
            answered |= event.conversation.is_none()
                && self.settle(key_of(&[id]), event, context).was_answered;
        }
        if link.is_span || event.from_interceptor || event.time.is_none() {
            return Use::Ignored;
        } else if link.is_copy {
            return Use::Noted;
        }
        let sender = key_of(&[&event.agent]);
        let skipped = event.seq.filter(|_| event.conversation.is_some()).and_then(|seq| {
            self.counters.update(thread, Counters::default, |it| it.advance(sender, seq))
        });
        let orphaned = event.parent_id.as_ref().filter(|_| link.parent.is_none());
        self.habits.update(sender, Habits::default, |habits| {
            habits.parents_seen += u64::from(link.parent.is_some());
            habits.parents_missed += u64::from(orphaned.is_some());
            if let Some(skipped) = &skipped {
                *(if skipped.is_empty() { &mut habits.steps } else { &mut habits.skips }) += 1;
            }
        });
        let is_owed = event.to.as_ref().zip(link.awaits).is_some_and(|(to, route)| {
            context.slowest_answer(route).is_some() && !context.is_sink(to)
        });
        let could_show_a_loss =
            is_owed || is_answer || skipped.is_some() || event.parent_id.is_some();
        if let Some(skipped) = skipped.filter(|skipped| !skipped.is_empty()) {
            let (first, bits) = (skipped.start, (1 << (skipped.end - skipped.start)) - 1);
            self.expect(thread, event, Missing::Numbers { first, bits }, context);
        }
        if let Some(id) = orphaned {
            self.expect(thread, event, Missing::Parent(id.clone()), context);
        }
        if let (Some(to), Some(route), false) = (&event.to, link.awaits, answered) {
            self.expect(thread, event, Missing::Answer { to: to.clone(), route }, context);
        }
        Use::checked_if(could_show_a_loss)
    }

    fn on_tick(&mut self, context: &mut Context<'_>) {
        self.last_tick = context.now;
        if context.now < self.next_due && context.longest_wait == Duration::MAX {
            return;
        }
        let Self { rules, waits, habits, receipts, losses, next_due, unsure, .. } = self;
        *next_due = Timestamp::from_micros(i64::MAX);
        let forgotten = receipts.oldest().filter(|_| receipts.evicted() > 0).copied();
        waits.retain(|Waits { thread, conversation, list }| {
            list.retain(|wait| {
                let (limit, key) = match judge(wait, rules, habits, context) {
                    Verdict::Waiting => {
                        *next_due = due(wait, rules).min(*next_due);
                        return true;
                    }
                    Verdict::Harmless => return false,
                    Verdict::Lost(limit, wider) => (limit, wider.unwrap_or(*thread)),
                };
                let recipient = wait.recipient();
                let has_receipt = receipts.get(key_of(&[&wait.name])).is_some();
                let may_have_had = forgotten.is_some_and(|until| wait.since <= until);
                if recipient.is_some() && (has_receipt || may_have_had) {
                    *unsure += u64::from(!has_receipt);
                    return false;
                }
                losses.report(wait, limit, [*thread, key], conversation.as_ref(), context);
                false
            });
            !list.is_empty()
        });
    }

    fn on_receipt(&mut self, receipt: &Receipt) {
        for id in &receipt.events {
            self.receipts.insert(key_of(&[id]), self.last_tick);
        }
    }

    fn on_gap(&mut self) {
        self.waits.clear();
        self.counters.clear();
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.time == 0 {
            return Some("times");
        }
        (seen.parent_id + seen.conversation.min(seen.to + seen.seq) == 0)
            .then_some("a `parent_id`, or a `conversation` with `to` or `seq`")
    }

    fn evicted(&self) -> u64 {
        self.waits.evicted() + self.counters.evicted() + self.receipts.evicted() + self.overflowed
    }

    fn missed(&self) -> u64 {
        self.waits.evicted() + self.counters.missed() + self.unsure + self.overflowed
    }
}
