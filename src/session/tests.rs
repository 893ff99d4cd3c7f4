//! Tests that a replayed moment looks as it did live, however the player got there.

use std::io::Cursor;
use std::time::Duration;

use serde_json::json;

use super::player::Player;
use super::recorder::Recorder;
use super::tape::Tape;
use super::*;
use crate::control::wire;
use crate::model::{Arm, Command, Entry, Fault, Message, Record};
use crate::observe::Board;
use crate::recording::{Preamble, Reader};

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + millis)
}

fn arm(millis: i64) -> Record {
    let fault = Fault::from_flags("set", [("field", "a"), ("value", "1e400")]).unwrap();
    let arm = Arm {
        id: "f1".into(),
        operator: "ops".into(),
        issued: at(millis),
        deadline: at(millis + 60_000),
        duration_ms: 60_000,
        fault,
    };
    let mut message =
        Message::new("faultdeck.control", wire::encode_command(&Command::Arm(Box::new(arm))));
    message.time = Some(at(millis));
    Record { at: Some(at(millis)), entry: Entry::Message(message) }
}

/// An event every 10 ms. Each thousandth id comes three times.
fn event(number: i64) -> Record {
    let id = if number % 1000 > 997 { number / 1000 * 1000 + 997 } else { number };
    let body = json!({"id": format!("e{id}"), "agent": format!("a{}", number % 3), "usage": {"input_tokens": 9}});
    let message =
        Message::new("t", body.to_string()).with_position(0, number).with_header("h", [255]);
    Record { at: Some(at(number * 10)), entry: Entry::Message(message) }
}

/// The tape of `events` events, and the board as it really was at some positions.
fn taped(events: i64, tape: impl FnOnce(&Board) -> Tape) -> (Tape, Vec<(u64, Board)>) {
    let mut pipeline = Pipeline::new(&Preamble::default(), &Analysis::default()).unwrap();
    pipeline.observer.take_changes();
    let (mut tape, mut truth) = (tape(pipeline.observer.board()), Vec::new());
    for number in 0..events {
        pipeline.handle(if number == 500 { arm(5000) } else { event(number) });
        tape.append(pipeline.observer.take_changes(), pipeline.observer.board()).unwrap();
        if [3, 1100, 20_050, 27_000].contains(&number) || number == events - 1 {
            truth.push((tape.end().position, pipeline.observer.board().clone()));
        }
    }
    (tape, truth)
}

fn replay(events: i64) -> Player {
    let mut player = Player::new(taped(events, |board| Tape::on_disk(board).unwrap()).0);
    player.obey(&Request::SeekFraction(0.0)).unwrap();
    player
}

fn after(player: &mut Player, request: &Request) -> Board {
    player.obey(request).unwrap();
    player.board().unwrap().clone()
}

#[test]
fn every_route_to_a_moment_gives_the_board_as_it_was() {
    let (mut tape, truth) = taped(28_000, |board| Tape::on_disk(board).unwrap());
    let mut moment = None;
    for index in [4, 2, 3, 0, 1, 3] {
        let (position, board) = &truth[index];
        let reached = tape.moment(*position, moment).unwrap();
        assert!(reached.board == *board, "at position {position}");
        moment = Some(reached);
    }
    assert!(truth[4].1.findings.total() > 0 && truth[4].1.faults.get("f1").is_some());
}

#[test]
fn steps_and_jumps_land_where_they_say() {
    let mut player = replay(2100);
    let jump = |target, forward| Request::Jump { target, forward };
    assert_eq!(player.board().unwrap().events, 1);
    assert_eq!(after(&mut player, &Request::Step(3)).events, 4);
    assert_eq!(after(&mut player, &Request::Step(-1)).events, 3);
    assert_eq!(after(&mut player, &jump(Landmark::Fault, true)).now, at(5000));
    let first = after(&mut player, &jump(Landmark::Finding, true));
    assert_eq!(first.findings.total(), 1);
    assert_eq!(after(&mut player, &jump(Landmark::Finding, true)).findings.total(), 2);
    assert!(after(&mut player, &jump(Landmark::Finding, false)) == first);
    assert_eq!(after(&mut player, &Request::Step(-1)).findings.total(), 0);
    assert_eq!(player.obey(&jump(Landmark::Bookmark, true)).unwrap().unwrap(), "No later bookmark");
}

#[test]
fn a_transcript_is_read_from_the_whole_tape_and_the_moment_shown_stays() {
    let mut pipeline = Pipeline::new(&Preamble::default(), &Analysis::default()).unwrap();
    pipeline.observer.take_changes();
    let mut tape = Tape::on_disk(pipeline.observer.board()).unwrap();
    for number in 0..6000 {
        let body = json!({"id": format!("e{number}"), "agent": "a", "conversation": format!("c{}", number % 2500)});
        let entry = Entry::Message(Message::new("t", body.to_string()));
        pipeline.handle(Record { at: Some(at(number * 10)), entry });
        tape.append(pipeline.observer.take_changes(), pipeline.observer.board()).unwrap();
    }
    let mut player = Player::new(tape);
    let first = after(&mut player, &Request::SeekFraction(0.0));
    player.obey(&Request::ListConversations).unwrap();
    assert!(after(&mut player, &Request::Transcript("c7".into())) == first && player.is_playing());
    let Lookups { conversations, transcript, last_board } = player.lookups;
    let ids: Vec<_> = transcript.unwrap().events.iter().map(|event| event.name()).collect();
    assert_eq!(ids, ["e7", "e2507", "e5007"]);
    assert_eq!(conversations.unwrap().summaries.len(), 2500);
    assert!(last_board.unwrap().events > 5007);
}

#[test]
fn playing_keeps_to_its_speed_and_pauses_at_the_end() {
    let mut player = replay(1000);
    let start = player.board().unwrap().now;
    player.obey(&Request::Speed(0.1)).unwrap();
    (0..50).for_each(|_| player.play(Duration::from_millis(40)).unwrap());
    assert_eq!(player.board().unwrap().now.since(start), Duration::from_millis(200));
    player.obey(&Request::Speed(f64::INFINITY)).unwrap();
    player.play(Duration::from_millis(1)).unwrap();
    assert_eq!((player.transport().fraction, player.transport().paused), (1.0, true));
    assert_eq!(after(&mut player, &Request::Resume).now, start);
}

#[test]
fn playing_and_skipping_pass_over_a_long_silence_in_a_dump() {
    let dump = "{\"id\":\"a\",\"ts\":\"2026-01-01T00:00:00Z\"}\n{\"id\":\"b\",\"ts\":\"2026-01-01T00:30:00Z\"}\n";
    let mut reader = Reader::new("dump", Cursor::new(dump)).unwrap();
    let pipeline = Pipeline::new(&Preamble::default(), &Analysis::default()).unwrap();
    let mut player =
        Player::new(replay::index(&mut reader, pipeline, Threads::ONE, || Ok(())).unwrap());
    assert_eq!(after(&mut player, &Request::SeekFraction(0.0)).events, 1);
    player.play(Duration::from_secs(2)).unwrap();
    assert_eq!(player.board().unwrap().events, 2);
    assert_eq!(after(&mut player, &Request::Skip(-10)).events, 1);
    assert_eq!(after(&mut player, &Request::Skip(10)).events, 2);
}

#[test]
fn live_a_pause_holds_the_board_and_resume_returns_to_the_present() {
    let (tape, truth) = taped(1200, Tape::in_memory);
    let mut player = Player::new(tape);
    assert!(after(&mut player, &Request::Pause) == truth[2].1);
    assert_eq!(
        after(&mut player, &Request::Skip(-10)).now,
        truth[2].1.now - Duration::from_secs(10)
    );
    assert!(player.transport().paused);
    player.obey(&Request::Resume).unwrap();
    assert!(player.board().is_none() && !player.transport().paused);
}

#[test]
fn a_recording_made_after_the_fact_knows_the_fault_that_was_armed_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (midway, recent) = (folder.path().join("midway"), folder.path().join("recent"));
    let mut recorder = Recorder::new(Preamble::default(), true);
    recorder.write(event(0));
    recorder.write(arm(650_000));
    recorder.write(event(65_500));
    recorder.start_midway(&midway, at(660_000)).unwrap();
    recorder.write(event(66_500));
    recorder.stop().unwrap();
    assert!(recorder.save_recent(&recent).unwrap().starts_with("Saved the last 15s"));
    assert!(recorder.save_recent(&midway).unwrap_err().to_string().contains("already exists"));
    for (path, events) in [(midway, 1), (recent, 2)] {
        let board =
            read_whole(&mut Reader::open(&path, None).unwrap(), &Analysis::default(), Threads::ONE)
                .unwrap();
        assert_eq!((board.events, board.faults.get("f1").unwrap().armed), (events, at(650_000)));
    }
}
