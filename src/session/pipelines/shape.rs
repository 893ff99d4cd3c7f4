//! What a seed decides about a pipeline: its stages, their pace, and what links its messages.

use fastrand::Rng;

const NOUNS: [&str; 12] = [
    "intake", "parsed", "scored", "priced", "drafted", "vetted", "routed", "booked", "packed",
    "signed", "merged", "ranked",
];
const FIELDS: [&str; 5] = ["dossier", "ticketRef", "vorgang", "batch_item", "sku7"];

/// What a stage does with its input. Each share is a fraction of the conversations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Plain,
    /// It publishes nothing for this share.
    Filter(f64),
    /// It sends this share to an ending of their own.
    Branch(f64),
    /// It sends this share through a retry topic, some of them more than once.
    Retry(f64),
    DeadLetters(f64),
    /// A reviewer sends this share back, up to three times.
    Review(f64),
    /// It splits the work into up to this many parts, whose results are gathered.
    FanOut(u32),
    /// Two agents work on it side by side, and a third waits for both.
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Some stages also stamp each message with a new `correlation_id`.
    Trace,
    Key,
    /// A custom field links the messages. The key does not, since it is one of a few customers.
    Field,
    Number,
    /// Every message has a new `correlation_id` and a trace of its own.
    KeyAmongFreshIds,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Shape {
    pub seed: u64,
    pub names: Vec<&'static str>,
    /// `names[0]` is the step that starts the work, so stage `n` is `names[n + 1]`. The last stage
    /// is always `Plain`.
    pub stages: Vec<Stage>,
    pub link: Link,
    pub field: &'static str,
    /// The stage whose output is Avro, with no schema to read it by.
    pub opaque: Option<usize>,
    /// All steps are types of event on one topic.
    pub shares_a_topic: bool,
    /// Every stage also writes to a log.
    pub has_log: bool,
    pub has_ids: bool,
    pub mean_pause_ms: i64,
    pub slowest_hop_ms: i64,
    /// No new work comes after this time.
    pub closes_at: i64,
    /// A reviewer that rejects everything stops doing so when the trouble is over.
    pub relents: bool,
}

impl Shape {
    pub fn new(seed: u64) -> Self {
        let mut chance = Rng::with_seed(seed);
        let mut names = NOUNS.to_vec();
        chance.shuffle(&mut names);
        let mut stages: Vec<_> = (0..chance.usize(1..=4))
            .map(|_| {
                let share = 0.1 + 0.3 * chance.f64();
                match chance.u8(..9) {
                    0 => Stage::Filter(share),
                    1 => Stage::Branch(share),
                    2 => Stage::Retry(share),
                    3 => Stage::DeadLetters(share / 4.0),
                    4 => Stage::Review(share),
                    5 => Stage::FanOut(chance.u32(2..=14)),
                    6 => Stage::Parallel,
                    _ => Stage::Plain,
                }
            })
            .collect();
        stages.push(Stage::Plain);
        let links = [Link::Trace, Link::Key, Link::Field, Link::Number, Link::KeyAmongFreshIds];
        let link = chance.choice(links).unwrap();
        let shares_a_topic = link == Link::Trace && chance.u8(..3) == 0;
        let can_be_opaque = !matches!(link, Link::Field | Link::Number) && !shares_a_topic;
        Self {
            seed,
            names,
            opaque: (can_be_opaque && chance.bool()).then(|| chance.usize(..stages.len())),
            stages,
            link,
            field: chance.choice(FIELDS).unwrap(),
            shares_a_topic,
            has_log: chance.u8(..5) == 0,
            has_ids: chance.bool(),
            mean_pause_ms: chance.i64(120..300),
            slowest_hop_ms: chance.choice([30, 200, 700]).unwrap(),
            closes_at: i64::MAX,
            relents: false,
        }
    }

    /// Three stages in a row, from `work.new` to `work.done`.
    pub fn plain() -> Self {
        let (names, stages) = (vec!["new", "read", "checked", "done"], vec![Stage::Plain; 3]);
        let (link, opaque, shares_a_topic, has_log) = (Link::Key, None, false, false);
        Self { names, stages, link, opaque, shares_a_topic, has_log, ..Self::new(0) }
    }

    pub fn agent(&self, stage: usize) -> String {
        format!("{}-agent", self.names[stage + 1])
    }

    /// The index of a stage that passes on all of its work, chosen by the seed.
    pub fn plain_stage(&self) -> usize {
        let plain = (0..self.stages.len()).filter(|place| self.stages[*place] == Stage::Plain);
        Rng::with_seed(!self.seed).choice(plain.collect::<Vec<_>>()).unwrap()
    }

    /// The same pipeline, with a reviewer at the end if it has none.
    pub fn with_a_review(mut self) -> (Self, usize) {
        let found = self.stages.iter().position(|stage| matches!(stage, Stage::Review(_)));
        let place = found.unwrap_or_else(|| {
            self.stages.insert(self.stages.len() - 1, Stage::Review(0.2));
            self.stages.len() - 2
        });
        (self, place)
    }
}
