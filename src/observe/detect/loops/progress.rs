//! The state of one conversation: counts fruitless rounds, and keeps an episode to one alarm.

use super::round::Round;
use super::window::{Change, Entry, MAX_TURNS, Window};
use super::words::{WordSet, share};
use super::{Step, Tuning};

/// Turns of news that end an episode. One alone is usually a detour within the same loop.
const NEWS_TO_END: u8 = 2;

/// Follows one conversation. Push its turns in order.
#[derive(Clone, Default)]
pub struct Progress {
    window: Window,
    /// Wraps; only differences are used.
    pushed: u32,
    episode: Option<Episode>,
}

#[derive(Clone, Copy)]
struct Episode {
    /// Whether it is the model calls that go round.
    llm: bool,
    /// Turns since the last fruitless round, and how many of them were news.
    idle: usize,
    news: u8,
}

impl Progress {
    /// Takes the conversation's next turn.
    pub fn push(&mut self, mut entry: Entry, tuning: &Tuning) -> Step {
        self.pushed = self.pushed.wrapping_add(1);
        if entry.kind.is_llm() && !entry.has_payload {
            return self.ongoing();
        }
        (entry.since, entry.change) = (self.pushed, entry.as_first());
        if self.window.turns.iter().any(|old| old.voice == entry.voice) {
            self.compare(&mut entry, tuning);
        }
        let step = if self.episode.is_some() {
            self.follow(&entry, tuning)
        } else {
            self.begin(&entry, tuning)
        };
        self.window.push(entry);
        step
    }

    fn compare(&self, entry: &mut Entry, tuning: &Tuning) {
        let mut words = WordSet::new();
        words.insert_all(&entry.sketch.words);
        entry.change = self.window.change(entry, &words);
        if let Some(round) = Round::fruitless(&self.window, entry, &words, tuning) {
            let first = round.first();
            (entry.since, entry.rounds, entry.verbatim) =
                (first.since, first.rounds.saturating_add(1), first.verbatim && round.verbatim());
        }
    }

    pub fn prefetch(&self) {
        self.window.prefetch();
    }

    /// Heap in use: under 16 KB, however long the conversation.
    #[must_use]
    pub fn bytes(&self) -> usize {
        self.window.bytes()
    }

    fn ongoing(&self) -> Step {
        if self.episode.is_some() { Step::StillStuck } else { Step::Moving }
    }

    fn begin(&mut self, entry: &Entry, tuning: &Tuning) -> Step {
        // A call opens its round, and the answer to it may yet be news.
        let rounds = entry.rounds - u32::from(entry.kind.is_call());
        if rounds < tuning.rounds.max(2) {
            return Step::Moving;
        }
        self.episode = Some(Episode { llm: entry.kind.is_llm(), idle: 0, news: 0 });
        let turns = (self.pushed.wrapping_sub(entry.since) as usize).saturating_add(1);
        Step::Stuck { turns, rounds, verbatim: entry.verbatim }
    }

    fn follow(&mut self, entry: &Entry, tuning: &Tuning) -> Step {
        let Some(mut episode) = self.episode else { return Step::Moving };
        if entry.rounds > 1 {
            episode = Episode { llm: episode.llm && entry.kind.is_llm(), idle: 0, news: 0 };
        } else if episode.llm || !entry.kind.is_llm() {
            episode.idle += 1;
            episode.news += u8::from(self.is_news(entry, tuning));
        }
        let over = episode.news >= NEWS_TO_END || episode.idle >= MAX_TURNS;
        self.episode = (!over).then_some(episode);
        if over {
            // The next episode must earn all of its own rounds.
            self.window = Window::default();
        }
        self.ongoing()
    }

    fn is_news(&self, entry: &Entry, tuning: &Tuning) -> bool {
        if !matches!(entry.change, Change::First | Change::Worded) {
            return entry.change != Change::Same;
        }
        let mut known = WordSet::new();
        for turn in self.window.turns.iter().filter(|turn| !turn.kind.is_llm()) {
            known.insert_all(&turn.sketch.words);
        }
        let words = &entry.sketch.words;
        share(known.insert_all(words), words.len()) > tuning.novelty
    }
}
