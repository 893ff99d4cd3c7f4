//! Judges a trial as `faultdeck run` would judge an experiment that had been the only one.
//!
//! A fresh observer is given the baseline as its warm-up, then the trial's own conversations and some
//! untouched ones, with the experiment's steps in between. Other trials' conversations are left out.

use std::sync::Arc;
use std::time::Duration;

use super::baseline::Baseline;
use super::traffic::{Conversation, Seen};
use crate::model::{Command, Event, Phase, Plan, ProbeResult, Status, Step, Text, Timestamp};
use crate::observe::{Board, Digested, Observer};

/// Ticks advance the observer's clock. Each makes it judge again, so even a long trial gets few.
const MOST_TICKS: u32 = 3;
const MOMENT: Duration = Duration::from_millis(1);

enum Entry {
    Seen(Seen),
    Step(Step),
    Tick,
}

pub struct Slice<'a> {
    pub plan: Plan,
    pub baseline: &'a Baseline,
    /// Those that come from the baseline form the warm-up.
    pub conversations: Vec<&'a Conversation>,
    pub notices: Vec<&'a (Timestamp, Seen)>,
    /// The ids of the plan's faults.
    pub ids: &'a [Text],
    pub armed: Timestamp,
    pub cooldown: Timestamp,
    pub end: Timestamp,
    pub probes: &'a [ProbeResult],
}

impl Slice<'_> {
    pub fn judge(self, mut observer: Observer) -> Board {
        for (at, entry) in self.entries() {
            observer.handle_arrival(Some(at));
            match entry {
                Entry::Step(step) => observer.handle_step(step),
                Entry::Tick => observer.handle_tick(false),
                Entry::Seen(Seen::Event(event)) => {
                    observer.handle_event(Digested::new(as_decoded(&event)).into());
                }
                Entry::Seen(Seen::Command(command)) => observer.handle_command(*command, None),
                Entry::Seen(Seen::Status(status)) => observer.handle_status(*status, None),
                Entry::Seen(Seen::Unreadable(message)) => observer.handle_unreadable(*message),
                Entry::Seen(Seen::Gap(gap)) => observer.handle_gap(*gap),
                Entry::Seen(Seen::Unread(topics)) => observer.handle_unread(topics),
            }
        }
        observer.board().clone()
    }

    fn entries(self) -> Vec<(Timestamp, Entry)> {
        let events: Vec<_> = self.conversations.iter().flat_map(|it| &it.events).collect();
        let notices = self.notices.iter().copied().filter(|(_, seen)| self.concerns(seen, &events));
        let mut entries: Vec<_> = (self.baseline.receipts.iter().chain(notices).cloned())
            .chain(events.iter().map(|(at, event)| (*at, Seen::Event(Arc::clone(event)))))
            .map(|(at, seen)| (at, Entry::Seen(seen)))
            .collect();

        let warmup = self.armed - self.baseline.length;
        let start = entries.iter().map(|(at, _)| *at).fold(warmup, Timestamp::min) - MOMENT;
        let mut steps = vec![
            (start, Step::Begin(Arc::new(self.plan))),
            (warmup, Step::Enter(Phase::Warmup)),
            (self.armed, Step::Enter(Phase::Faults)),
        ];
        let armed = self.ids.iter().cloned().enumerate();
        steps.extend(armed.map(|(fault, id)| (self.armed, Step::Armed { fault, id })));
        steps.push((self.cooldown + MOMENT, Step::Enter(Phase::Cooldown)));
        let end = self.end.max(self.cooldown + MOMENT);
        steps.push((end, Step::Enter(Phase::Probes)));
        let probed = self.probes.iter().cloned().enumerate();
        steps.extend(probed.map(|(probe, result)| (end, Step::Probed { probe, result })));
        steps.push((end, Step::Enter(Phase::Done)));

        let interval = end.since(self.armed) / MOST_TICKS;
        let ticks = (0..=MOST_TICKS).map(|tick| self.armed + interval * tick);
        let ticks = [start, self.baseline.end.min(self.armed)].into_iter().chain(ticks);
        entries.extend(ticks.map(|at| (at, Entry::Tick)));
        entries.extend(steps.into_iter().map(|(at, step)| (at, Entry::Step(step))));
        entries.sort_by_key(|(at, _)| *at);
        entries
    }

    /// Whether a notice concerns this trial, or a blind spot that affects every trial.
    fn concerns(&self, notice: &Seen, events: &[&(Timestamp, Arc<Event>)]) -> bool {
        match notice {
            Seen::Command(command) => match &**command {
                Command::Arm(arm) => self.ids.contains(&arm.id),
                Command::Disarm(disarm) => {
                    disarm.id.as_ref().is_none_or(|id| self.ids.contains(id))
                }
                Command::Ping => false,
            },
            Seen::Status(status) => match &**status {
                Status::Ack(status) | Status::Hits(status) => self.ids.contains(&status.fault),
                _ => true,
            },
            // An unreadable message that still gave an event matters only to that event's
            // conversation.
            Seen::Unreadable(message) if message.is_salvaged => {
                events.iter().any(|(_, it)| it.is_salvaged && it.message.place() == message.place)
            }
            _ => true,
        }
    }
}

/// The event without what the live observer added to it, apart from its conversation.
fn as_decoded(event: &Event) -> Event {
    Event {
        ties: None,
        answers: None,
        answers_unaddressed: false,
        latency: event.latency.filter(|_| event.is_span),
        ..event.clone()
    }
}
