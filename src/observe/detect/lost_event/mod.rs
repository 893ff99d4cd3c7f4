//! Detects lost events: an addressed event that gets no answer, a parent that never arrives, or a
//! gap in `seq`.

mod counters;
mod losses;
mod wait;

use counters::Counters;
use losses::{Loss, Losses};
use wait::{Missing, Wait};

use super::Detector;
use crate::model::{Event, Receipt, Text, Timestamp};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, Agenda, Conversations, Listing, Stake};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::prefetch::prefetch;
use crate::observe::rules::{ConfigDuration, Rules, rule};
use crate::observe::table::{Table, key_of};

const MAX_WAITS: usize = 64;
/// A recipient is allowed this many times its slowest recent latency, if that is longer than the
/// timeout.
const SLOWNESS: u32 = 2;

rule! {
    timeout: ConfigDuration = ConfigDuration::seconds(30),
}

#[derive(Default)]
pub struct Part {
    waits: Vec<Wait>,
    /// The conversation's name, from the event that started these waits.
    conversation: Option<Name>,
    listing: Listing,
    counters: Counters,
    /// The number of gaps in the tap when the counters began. Another gap resets them.
    gaps: u64,
    losses: Option<Box<Losses>>,
}

impl conversations::Part for Part {
    fn heap(&self, per_name: usize) -> usize {
        self.waits.capacity() * (size_of::<Wait>() + per_name)
            + self.conversation.as_ref().map_or(0, Name::heap)
            + self.counters.heap()
            + self.losses.as_ref().map_or(0, |losses| losses.heap(per_name))
    }

    fn stake(&self) -> Stake {
        if self.waits.is_empty() {
            Stake::history_if(!self.counters.is_empty())
        } else {
            Stake::OpenQuestion
        }
    }

    fn prefetch(&self) {
        prefetch(&self.waits[..]);
        self.counters.prefetch();
    }
}

/// Statistics on one agent's events, used to tell a real loss from what is normal for that agent.
#[derive(Clone, Copy, Default)]
struct Habits {
    parents_seen: u64,
    parents_missed: u64,
    steps: u64,
    skips: u64,
    /// When the agent last answered. `answered_up_to` is when the newest event that it has answered
    /// was sent.
    answered_at: Timestamp,
    answered_up_to: Timestamp,
}

#[derive(Default)]
struct Settled {
    /// The answer to this event arrived before the event itself.
    was_answered: bool,
    /// If this event answers any that were addressed to its sender, when the newest of them was
    /// sent.
    answers: Option<Timestamp>,
}

impl Part {
    /// Ends the waits that `event` satisfies.
    fn settle(&mut self, event: &Event, context: &mut Context<'_>) -> Settled {
        if let Some(losses) = &mut self.losses {
            losses.reconsider(event, context);
        }
        let mut settled = Settled::default();
        self.waits.retain_mut(|wait| {
            let ended = wait.is_ended_by(event, &context.link, context.clock());
            match wait.missing {
                Missing::Parent(_) if ended => settled.was_answered = true,
                Missing::Answer { .. } if ended => {
                    settled.answers = settled.answers.max(Some(wait.since));
                }
                _ => {}
            }
            !ended
        });
        settled
    }
}

pub struct LostEvent {
    rules: Rules<Rule>,
    agenda: Agenda,
    /// How many times a conversation has started waiting. It orders timeouts that expire together.
    opened: u64,
    habits: Table<Habits>,
    /// The events that have a receipt, each with the time of the last tick before the receipt.
    receipts: Table<Timestamp>,
    /// The episode for each recipient that has gone silent, so that its losses form one finding.
    silences: Table<Episode>,
    last_tick: Timestamp,
    gaps: u64,
    overflowed: u64,
    /// How many waits were dropped without a finding because their receipt may have been evicted.
    unsure: u64,
}

impl LostEvent {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self {
            rules,
            agenda: Agenda::new(|record| Some(&mut record.lost_event.listing)),
            opened: 0,
            habits: Table::new(memory.share(Share::Names), |_| 0),
            receipts: Table::new(memory.share(Share::Receipts), |_| 0),
            silences: Table::new(memory.share(Share::Names), |_| 0),
            last_tick: Timestamp::default(),
            gaps: 0,
            overflowed: 0,
            unsure: 0,
        }
    }

    fn expect(
        &mut self,
        (thread, part): (u64, &mut Part),
        event: &Event,
        name: &Name,
        missing: Missing,
        context: &Context<'_>,
    ) {
        let counts = !matches!(missing, Missing::Parent(_)) || context.link.parent_was_due;
        let wait = Wait {
            missing,
            agent: event.agent.clone(),
            name: name.clone(),
            tokens: event.tokens(),
            cost: event.cost.unwrap_or(0.0),
            since: context.clock(),
            counts,
        };
        self.agenda.add(thread, &mut part.listing, due(&wait, &self.rules));
        match part.waits.len() {
            0 => {
                self.opened += 1;
                part.listing.order = self.opened;
                part.conversation = event.conversation.as_deref().map(Name::new);
                part.waits.reserve_exact(1);
            }
            MAX_WAITS => {
                part.waits.remove(0);
                self.overflowed += 1;
            }
            _ => {}
        }
        part.waits.push(wait);
    }
}

fn subject_of(wait: &Wait) -> &Text {
    wait.recipient().unwrap_or(&wait.agent)
}

fn due(wait: &Wait, rules: &Rules<Rule>) -> Timestamp {
    wait.since + rules.of(subject_of(wait)).timeout.0
}

enum WaitOutcome {
    Waiting,
    Harmless,
    Lost(Loss),
}

fn judge(
    wait: &Wait,
    rules: &Rules<Rule>,
    habits: &Table<Habits>,
    context: &Context<'_>,
) -> WaitOutcome {
    let subject = subject_of(wait);
    let timeout = rules.of(subject).timeout.0.min(context.longest_wait);
    let waited = context.now.since(wait.since);
    if waited < timeout || context.is_held_up(wait.recipient().map(Text::as_str)) {
        return WaitOutcome::Waiting;
    }
    let habits = habits.get(key_of(&[subject])).copied().unwrap_or_default();
    // If an agent's parents or `seq` numbers are usually missing, they are on a topic that is not
    // being watched.
    let is_lost = match &wait.missing {
        Missing::Parent(_) => wait.counts && habits.parents_missed <= 2 + 4 * habits.parents_seen,
        Missing::Numbers { .. } => habits.skips <= 1 + habits.steps,
        Missing::Answer { to, route } => {
            let slowest = context.slowest_answer(*route).filter(|_| !context.is_sink(to));
            let Some(slowest) = slowest else { return WaitOutcome::Harmless };
            let limit = timeout.max(slowest.saturating_mul(SLOWNESS));
            let passed_over = habits.answered_up_to > wait.since;
            let is_catching_up = !passed_over && context.now.since(habits.answered_at) < timeout;
            if waited < limit || is_catching_up {
                return WaitOutcome::Waiting;
            }
            let silence = key_of(&[to]) ^ habits.answered_at.micros() as u64;
            return WaitOutcome::Lost(Loss { limit, silence: (!passed_over).then_some(silence) });
        }
    };
    if is_lost {
        WaitOutcome::Lost(Loss { limit: timeout, silence: None })
    } else {
        WaitOutcome::Harmless
    }
}

impl Detector for LostEvent {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let (link, keys, now) = (context.link, &digest.keys, context.clock());
        let Some(thread) = link.thread else { return Use::Ignored };
        let mut settle = |thread| {
            records.get(thread).map(|it| it.lost_event.settle(event, context)).unwrap_or_default()
        };
        let own = settle(thread);
        // The event may answer one in another conversation, or one that has no conversation.
        let of_parent = link.parent.filter(|it| it.thread != thread).map(|it| settle(it.thread));
        let chain = keys.id.filter(|_| link.parent.is_some() && event.conversation.is_none());
        let of_chain = chain.map(settle).unwrap_or_default();
        let (is_answer, answered) =
            (own.answers.is_some(), own.was_answered || of_chain.was_answered);
        let answers = own.answers.max(of_chain.answers).max(of_parent.and_then(|it| it.answers));
        let is_ignored = link.is_span || event.from_interceptor || event.time.is_none();
        let note_answer = |habits: &mut Habits| {
            if let Some(sent) = answers {
                (habits.answered_at, habits.answered_up_to) =
                    (now, habits.answered_up_to.max(sent));
            }
        };
        if is_ignored || link.is_copy {
            if answers.is_some() {
                self.habits.update(keys.agent, Habits::default, note_answer);
            }
            return if is_ignored { Use::Ignored } else { Use::Noted };
        }
        let part = &mut records.entry(thread).lost_event;
        if std::mem::replace(&mut part.gaps, self.gaps) != self.gaps {
            part.counters = Counters::default();
        }
        let seq = event.seq.filter(|_| event.conversation.is_some());
        let skipped = seq.and_then(|seq| part.counters.advance(keys.agent, seq));
        let orphaned = event.parent_id.as_ref().filter(|_| link.parent.is_none());
        self.habits.update(keys.agent, Habits::default, |habits| {
            note_answer(habits);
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
        let mut expect =
            |missing| self.expect((thread, part), event, &digest.name, missing, context);
        if let Some(skipped) = skipped.filter(|skipped| !skipped.is_empty()) {
            let (first, bits) = (skipped.start, (1 << (skipped.end - skipped.start)) - 1);
            expect(Missing::Numbers { first, bits });
        }
        if let Some(id) = orphaned {
            expect(Missing::Parent(id.clone()));
        }
        if let (Some(to), Some(route), false) = (&event.to, link.awaits, answered) {
            expect(Missing::Answer { to: to.clone(), route });
        }
        self.agenda.tidy(records);
        Use::checked_if(could_show_a_loss)
    }

    fn on_tick(&mut self, records: &mut Conversations, context: &mut Context<'_>) {
        self.last_tick = context.now;
        let Self { rules, agenda, habits, receipts, silences, unsure, .. } = self;
        let forgotten = receipts.oldest().filter(|_| receipts.evicted() > 0).copied();
        for thread in agenda.take_due(context.due_by(), records) {
            let Some(record) = records.get(thread) else { continue };
            let Part { waits, conversation, listing, losses, .. } = &mut record.lost_event;
            waits.retain(|wait| {
                let loss = match judge(wait, rules, habits, context) {
                    WaitOutcome::Waiting => return true,
                    WaitOutcome::Harmless => return false,
                    WaitOutcome::Lost(loss) => loss,
                };
                let has_receipt = receipts.get(key_of(&[&wait.name.text()])).is_some();
                let may_have_had = forgotten.is_some_and(|until| wait.since <= until);
                if wait.recipient().is_some() && (has_receipt || may_have_had) {
                    *unsure += u64::from(!has_receipt);
                } else {
                    let losses = losses.get_or_insert_default();
                    losses.report(wait, &loss, conversation.as_ref(), silences, context);
                }
                false
            });
            if let Some(due) = waits.iter().map(|wait| due(wait, rules)).min() {
                agenda.add(thread, listing, due);
            }
        }
    }

    fn on_receipt(&mut self, receipt: &Receipt) {
        for id in &receipt.events {
            self.receipts.insert(key_of(&[id]), self.last_tick);
        }
    }

    fn on_gap(&mut self, records: &mut Conversations) {
        self.gaps += 1;
        for thread in self.agenda.take_due(None, records) {
            records.get(thread).into_iter().for_each(|it| it.lost_event.waits.clear());
        }
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.time == 0 {
            return Some("times");
        }
        (seen.parent_id + seen.conversation.min(seen.to + seen.seq) == 0)
            .then_some("a `parent_id`, or a `conversation` with `to` or `seq`")
    }

    fn evicted(&self) -> u64 {
        self.receipts.evicted() + self.overflowed
    }

    fn missed(&self) -> u64 {
        self.unsure + self.overflowed
    }
}
