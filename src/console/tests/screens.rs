//! What each view looks like. After a change, `INSTA_UPDATE=always cargo test console` redraws them.

use std::sync::Arc;

use insta::assert_snapshot;
use tokio::sync::watch;

use super::story::{Story, at};
use super::{Desk, Options, Snapshot, VIEWS, live, options};
use crate::console::{Mood, Pane};
use crate::model::{Event, Message};
use crate::session::{Landmark, Transport};

fn check(name: &str, desk: &Desk) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        assert_snapshot!(name, desk.screen());
    });
}

#[test]
fn every_view_at_80_by_24() {
    let story = Story::of_a_loop();
    for (name, keys) in VIEWS {
        check(name, Desk::at(&story).press(keys));
    }
}

#[test]
fn the_overview_large_small_and_in_ascii() {
    let mut desk = Desk::at(&Story::of_a_loop());
    check("overview_large", desk.resize(200, 60));
    check("overview_small", desk.resize(50, 12));
    desk.console.look.ascii = true;
    check("overview_ascii", desk.resize(80, 24));
}

#[test]
fn a_workflow_with_a_stall() {
    let mut story = Story::of_a_loop();
    story.learn_a_workflow("claims.");
    let event = story.event(&serde_json::json!({"id": "x", "agent": "checker"}));
    story.add(Event { message: Message::new("claims.approved", "{}").into(), ..event });
    let mut desk = Desk::at(&story);
    desk.resize(120, 30).shows("stalled");
    check("workflow", desk.resize(80, 24).press("w j j"));
    desk.press("c").shows("Edges").press("c Enter").shows("Events 1 ").shows(" claims.approved ");
}

#[test]
fn a_replay_while_indexing_and_paused() {
    let marks = Arc::new(vec![(0.4, Landmark::Fault), (0.5, Landmark::Finding)]);
    let transport = Transport { is_live: false, indexing: Some(0.4), ..Transport::default() };
    let options = Options { file: Some("incident.jsonl".to_owned()), ..options() };
    let indexing = Snapshot { transport: transport.clone(), ..Snapshot::default() };
    let mut desk = Desk::new(indexing, options, false);
    check("indexing", &desk);
    let transport = Transport {
        paused: true,
        fraction: 0.7,
        start: at(0),
        end: at(55_000),
        marks,
        indexing: None,
        ..transport
    };
    check("replay", desk.show(Snapshot { transport, ..live(&Story::of_a_loop().board) }));
}

#[test]
fn a_command_s_own_pane() {
    let mut pane = Pane { title: "Output", is_log: true, ..Pane::default() };
    pane.status = (Mood::Good, "running".to_owned());
    (0..40).for_each(|number| pane.push(Mood::Plain, format!("step {number}")));
    let options = Options { pane: Some(watch::channel(pane).1), ..options() };
    let mut desk = Desk::new(live(&Story::of_a_loop().board), options, true);
    check("pane", desk.press("v"));
    desk.press("k").lacks("step 39").shows("held").press("G").shows("step 39");
}
