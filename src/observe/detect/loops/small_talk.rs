//! Detects talk that continues after the work is done: thanks, goodbyes and empty messages.
//!
//! The usual search for rounds misses these turns, because they share few words and their speakers
//! come in any order.

use std::sync::LazyLock;

use super::Occasion;
use super::drift::Drift;
use super::sketch::{Form, Sketch};
use super::window::{Aside, Change, SketchedTurn, Window};
use super::words::{WordSet, share};
use crate::model::EventKind;

/// A polite message is small talk if at most this share of its words is new and meaningful.
const NEWS_IN_A_COURTESY: f32 = 0.2;
/// The same limit once the small talk has begun.
const NEWS_IN_SMALL_TALK: f32 = 0.34;
/// A text with more distinct words than this is not small talk.
const MOST_WORDS: usize = 100;

const COURTESIES: &str = "thank thanks welcome goodbye bye farewell appreciate appreciated grateful \
    gratitude pleasure glad cheers congratulations luck wishes likewise hesitate anytime terminate \
    assistance assist wonderful care kudos regards delighted thrilled pleased happy \
    agreed acknowledged confirmed noted understood complete finished done wraps \
    gracias merci danke obrigado grazie спасибо 谢谢 \
    感谢 再见 客气";
/// Function words, and other words that are common in polite phrases.
const FILLER: &str = "a about absolutely additional after again ahead all also always am amazing an \
    and another any anyone anything are as ask at available away awesome back be been best both \
    but by can certainly chat close collaborate collaborating collaboration come complete completed \
    conclude concludes contributions conversation could course d day days definitely delighted did \
    do don done during each effort efforts else empty end endeavors enjoy evening ever everyone \
    everything excellent fantastic feedback feel fine for forward free from further future get go \
    going good got great had happy has have hear help helpful helping here hope how i if in indeed \
    information input is it its journey just keep kind know later let like ll look looking looks \
    lot lovely m make many may me mean means meant message more most much my need needed needs next \
    nice night no not nothing now of oh ok okay on once one opportunity or other our out perfect \
    please pleased problem project projects provide queries question questions re reach ready \
    really request requests require rest s safe same say see seems sent session share should so \
    some something soon sorry stay success support sure t take talk task tasks team that the their \
    them then there these they things this time to today together too truly until up us ve very \
    want was we well were what when whenever will wish wishing with words work working would yes you \
    your yours \
    achieve agree agreed appreciation continue continued dedication encouragement exciting \
    expertise guidance honor insights part participation positive productive sentiment service \
    action closing right side successful such teamwork thrilled valuable warm";

static COURTESY_WORDS: LazyLock<WordSet> = LazyLock::new(|| set_of(&[COURTESIES]));
/// Words that never count as new content.
pub static EMPTY_WORDS: LazyLock<WordSet> = LazyLock::new(|| set_of(&[COURTESIES, FILLER]));

fn set_of(lists: &[&str]) -> WordSet {
    let mut set = WordSet::new();
    for list in lists {
        set.insert_all(Sketch::new(list, false).words());
    }
    set
}

/// Whether `entry` is small talk: an empty message, or one that adds nothing new and is either a
/// courtesy or a reply to an empty message.
pub fn is_small_talk(window: &Window, entry: &SketchedTurn, occasion: &Occasion<'_>) -> bool {
    let new = &entry.sketch;
    if entry.kind != EventKind::Message || new.form == Form::Blank {
        return entry.kind == EventKind::Message;
    }
    let said = || window.turns.iter().rev().filter(|turn| !turn.kind.is_llm());
    let Some(last) = said().next() else { return false };
    let answers_a_blank = last.is(Aside::SmallTalk) && last.sketch.form == Form::Blank;
    if new.words().len() > MOST_WORDS
        || (!answers_a_blank && COURTESY_WORDS.count_known(new.words()) == 0)
    {
        return false;
    }
    // A polite template may be filled in with new work each time, so it gets the stricter limit.
    let has_begun = last.is(Aside::SmallTalk) && !entry.drift.has(Drift::FILLED_IN);
    let allowed = if has_begun { NEWS_IN_SMALL_TALK } else { NEWS_IN_A_COURTESY };
    let is_known = |value| said().any(|turn| turn.sketch.has(value));
    // On a voice's first turn, even fixed fields such as its role are new, so ignore them.
    let has_new_field = entry.change != Change::First && !new.values_in(false).all(is_known);
    if has_new_field || !new.values_in(true).all(is_known) {
        return false;
    }
    let mut known = EMPTY_WORDS.clone();
    for turn in said() {
        known.insert_all(turn.sketch.words());
    }
    let news = new.words().len() - known.count_known(new.words());
    // A question is not small talk if it has any new word, which may be its whole point.
    let asks = || !answers_a_blank && occasion.text().contains(['?', '？']);
    news == 0 || (share(news, new.words().len()) <= allowed && !asks())
}

/// Returns the first turn and the length of the run of small talk that `end` continues. `None`
/// until a speaker has spoken twice, so a single round of goodbyes does not count.
pub fn stretch<'a>(window: &'a Window, end: &SketchedTurn) -> Option<(&'a SketchedTurn, usize)> {
    let said = window.turns.iter().rev().filter(|turn| !turn.kind.is_llm());
    let talk = said.take_while(|turn| turn.is(Aside::SmallTalk) || turn.repeats_a_message());
    let goes_round = talk.clone().any(|turn| turn.voice == end.voice)
        && talk.clone().any(|turn| turn.agent != end.agent)
        && talk.clone().any(|turn| turn.sketch.form != Form::Blank);
    goes_round.then_some(talk.clone().last()?).map(|first| (first, talk.count() + 1))
}
