//! Members that hand over to each other through their commits, on simulated time.

use std::collections::BTreeMap;

use super::alignment::Alignment;
use super::note::MAX_TOLD_PER_NOTE;
use super::share::PriorProgress;
use super::told::Told;
use super::*;
use crate::model::{Entry, Event, Finding, FindingKind, Message, Text};
use crate::observe::Change;
use crate::session::{Admission, FindingStatus, News};

const WINDOW: Duration = Duration::from_secs(600);

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(1_700_000_000_000 + seconds * 1000)
}

fn topics() -> BTreeMap<Text, i32> {
    [("claims".into(), 2)].into()
}

/// The owner of one of the two partitions, which has caught up as soon as it took over.
fn member(partition: i32, commits: &Commits, now: i64) -> Share {
    let (key, notes) = (("claims".into(), partition), notes_in(commits));
    let counted = [(key.clone(), commits.get(&key).map_or(0, |commit| commit.offset))].into();
    let own = [key].into();
    let heritage = (PriorProgress::of(&own, &notes, at(0)), Told::inherit(notes.values()));
    let mut share =
        Share::new(&counted, Alignment::new(&topics(), &own, WINDOW), heritage, WINDOW, at(now));
    tick(&mut share, now);
    share
}

fn tick(share: &mut Share, now: i64) {
    share.on_entries(&[Entry::Tick { behind: false }], at(now));
}

fn finding(kind: FindingKind, event: &str, conversation: &str, raised: i64) -> Finding {
    let event = Event {
        id: Some(event.into()),
        conversation: Some(conversation.into()),
        ..Event::default()
    };
    Finding { raised: at(raised), ..Finding::new(kind, &event, String::new()) }
}

fn tell(share: &mut Share, status: FindingStatus, finding: &Finding) {
    share.on_news(&News { status, id: finding.id(), finding: finding.clone() });
}

fn event_at(offset: i64) -> (Entry, Change) {
    let message = Message::new("claims", "").with_position(0, offset);
    let event = Event {
        message: message.clone().into(),
        conversation: Some("c".into()),
        ..Event::default()
    };
    (Entry::Message(message), Change::Event(event.into()))
}

#[test]
fn the_next_owner_counts_and_tells_only_what_the_last_did_not() {
    use FindingKind::{DuplicateKey, Loop};
    let mut first = member(0, &Commits::new(), 0);
    first.on_entries(&[event_at(41).0], at(1000));
    let (looping, duplicate) =
        (finding(Loop, "round-3", "a", 1000), finding(DuplicateKey, "p", "b", 1000));
    tell(&mut first, FindingStatus::Raised, &looping);
    tell(&mut first, FindingStatus::Raised, &duplicate);
    tell(&mut first, FindingStatus::Ended, &duplicate);
    // A member that lived for only a moment passes on what it inherited.
    let commits = member(0, &first.commits(), 1005).commits();

    let mut next = member(0, &commits, 1010);
    assert_eq!([41, 42].map(|offset| next.counts(&event_at(offset).1)), [false, true]);
    for (finding, expected) in [
        (finding(Loop, "round-9", "a", 990), Admission::Adopt { id: looping.id(), ended: None }),
        (duplicate.clone(), Admission::Adopt { id: duplicate.id(), ended: Some(at(1000)) }),
        (finding(DuplicateKey, "unseen", "b", 999), Admission::Tell),
        (finding(DuplicateKey, "long ago", "c", 500), Admission::Mute),
    ] {
        assert_eq!(next.admit(&finding), expected, "{}", finding.event);
    }
}

#[test]
fn a_storm_that_does_not_fit_into_the_commits_is_still_not_told_twice() {
    let mut first = member(0, &Commits::new(), 0);
    let storm = (0..2 * MAX_TOLD_PER_NOTE as i64)
        .map(|it| finding(FindingKind::DuplicateKey, &it.to_string(), "", it));
    for (finding, second) in storm.clone().zip(1..) {
        tick(&mut first, second);
        tell(&mut first, FindingStatus::Raised, &finding);
    }
    let mut next = member(0, &first.commits(), 300);
    assert_eq!(storm.filter(|finding| next.admit(finding) == Admission::Tell).count(), 0);
}

#[test]
fn a_loss_waits_for_the_other_member_which_alone_may_see_the_split() {
    for (is_split, expected) in [(false, Admission::Tell), (true, Admission::Mute)] {
        let [mut other, mut own] = [0, 1].map(|partition| member(partition, &Commits::new(), 0));
        let loss = finding(FindingKind::LostEvent, "e", "c", 10);
        tick(&mut own, 12);
        own.hear(&notes_in(&other.commits()), &topics());
        assert_eq!(own.admit(&loss), Admission::Hold);

        if is_split {
            other.on_changes(&[event_at(0).1]);
        }
        tick(&mut other, 12);
        own.hear(&notes_in(&other.commits()), &topics());
        assert_eq!((own.admit(&loss), own.is_blind()), (expected, is_split));
    }
}
