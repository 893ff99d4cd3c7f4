//! What keys and clicks do.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::watch;

use super::story::{Story, at, reject};
use super::{Desk, Effect, Options, Snapshot, VIEWS, live, options};
use crate::console::Pane;
use crate::console::courier::{Order, Outcome};
use crate::model::{Event, FaultKind, Finding, FindingKind, Preset, Usage};
use crate::observe::{Board, Change};
use crate::session::{Request, Transport};

fn desk() -> Desk {
    Desk::at(&Story::of_a_loop())
}

fn quiet() -> Story {
    let mut story = Story::of_a_loop();
    story.board.faults = Board::default().faults;
    story.hello("checker");
    story
}

/// The one fault that was ordered, as a command.
#[track_caller]
fn armed(desk: &mut Desk) -> String {
    match &desk.effects()[..] {
        [Effect::Order(Order::Arm(preset))] => preset.command(),
        other => panic!("{other:?} on\n{}", desk.screen()),
    }
}

#[test]
fn a_number_or_space_switches_a_preset_on_and_off() {
    let disarm = [Effect::Order(Order::Disarm(Some("f1".into())))];
    for keys in ["1", "d Space"] {
        assert_eq!(armed(Desk::at(&quiet()).press(keys)), reject().command());
        assert_eq!(desk().press(keys).effects(), disarm);
    }
}

#[test]
fn a_second_press_before_the_bus_answers_recalls_the_fault() {
    let expected = [Order::Arm(Box::new(reject())), Order::Recall(Box::new(reject().fault))];
    assert_eq!(Desk::at(&quiet()).press("1 1").effects(), expected.map(Effect::Order));
}

#[test]
fn without_presets_the_numbers_aim_at_the_agent_under_the_cursor() {
    let mut desk =
        Desk::new(live(&quiet().board), Options { presets: Vec::new(), ..options() }, true);
    assert_eq!(armed(desk.press("j 1")), "faultdeck arm latency --agent checker --delay 2s");
}

#[test]
fn a_preset_that_would_be_refused_is_not_offered_and_says_why() {
    let mut desk =
        Desk::new(live(&quiet().board), Options { presets: Vec::new(), ..options() }, true);
    desk.press("j").shows("1 slow  3 drop").lacks("bloat");
    assert_eq!(desk.press("2").shows("duplicate would be refused by checker").effects(), []);
}

#[test]
fn the_form_shows_every_kind_at_80_by_24() {
    let mut desk = desk();
    desk.press("a");
    for kind in FaultKind::ALL {
        desk.shows(&format!(" {kind} "));
    }
}

#[test]
fn findings_fold_into_groups_and_the_first_effect_of_a_fault_comes_first() {
    let mut story = Story::of_a_loop();
    let events = [Arc::clone(story.board.recent.back().unwrap())];
    story.raise(story.finding(FindingKind::RateLimitCascade, "the calls got a 429", &events));
    for agents in [["fixer", "checker"], ["reader", "payer"]] {
        let finding = story.finding(FindingKind::Loop, "once more", &events);
        story.raise(Finding { agents: agents.map(Into::into).into(), ..finding });
    }
    let mut desk = Desk::at(&story);
    desk.press("f").shows("▌▲ loop ×4  checker, fixer").shows("▲ loop ×1  reader, payer");
    desk.lacks("order-30").press("Space").shows("order-30").press("j j Space").lacks("order-30");
    desk.press("Enter").shows("╭ loop #1 ");
}

#[test]
fn one_key_sorts_each_table_and_another_reverses_it() {
    let mut desk = desk();
    desk.shows("▌reader").press("O O O O").shows("by err").shows("▌payer");
    desk.press("O").shows("▌checker").press("I").shows("▌reader").press("O").lacks("  by ");
    desk.press("s O").shows("by cost").shows("▌checker").press("I").shows("▌fixer");
    desk.press("w O").shows("by rate").shows("▌checker fixer");
}

#[test]
fn the_flow_starts_where_conversations_begin_and_says_when_it_does_not_fit() {
    let mut story = Story::default();
    let send = |story: &mut Story, from: &str, to: &str| {
        story.add(story.event(&json!({"agent": from, "to": to, "conversation": "c"})));
    };
    for (from, to) in [("intake", "drafter"), ("drafter", "auditor"), ("auditor", "intake")] {
        send(&mut story, from, to);
    }
    Desk::at(&story)
        .shows("▌intake")
        .press("w")
        .shows("intake ━━► drafter ──► auditor ──► (intake)");
    (0..20).for_each(|number| send(&mut story, "intake", &format!("worker-{number:02}")));
    let mut desk = Desk::at(&story);
    desk.press("w").shows("13 more rows").lacks("► worker-19").press("G k k").shows("► worker-19");
}

#[test]
fn a_rare_short_cut_does_not_decide_the_order_of_the_flow() {
    let mut story = Story::default();
    for (from, to, times) in
        [("intake", "archive", 1), ("intake", "reader", 20), ("reader", "archive", 20)]
    {
        (0..times).for_each(|_| _ = story.add(story.event(&json!({"agent": from, "to": to}))));
    }
    let mut desk = Desk::at(&story);
    desk.press("w").shows("► reader ──► archive").shows("► (archive)").shows("▌intake reader");
}

#[test]
fn the_tabs_and_the_counts_of_what_was_lost_are_whole_at_80_by_24() {
    let mut story = Story::of_a_loop();
    (story.board.unreadable, story.board.gap_count) = (1300, 2);
    let pane = Pane { title: "Experiment", ..Pane::default() };
    let options = Options { pane: Some(watch::channel(pane).1), ..options() };
    Desk::new(live(&story.board), options, true)
        .shows("v Experiment")
        .shows("1.3k unreadable  2 gaps");
    let pane = Pane { title: "Output", ..Pane::default() };
    let options = Options { pane: Some(watch::channel(pane).1), ..super::options() };
    Desk::new(live(&story.board), options, true).press("o").shows("v Output");
}

#[test]
fn stop_all_is_one_key_from_anywhere() {
    let story = Story::of_a_loop();
    for (name, keys) in VIEWS {
        let key = if matches!(name, "form" | "filter") { "Ctrl-x" } else { "x" };
        let mut desk = Desk::at(&story);
        let effects = desk.press(keys).shows("stop all").press(key).effects();
        assert_eq!(effects, [Effect::Order(Order::Disarm(None))], "{name}");
    }
}

#[test]
fn a_fault_for_every_agent_asks_first() {
    for agent in ["Ctrl-u", "*", "* e *"] {
        let mut desk = desk();
        desk.press("a Down").press(agent).press("Enter").shows("Are you sure?");
        assert_eq!(desk.press("Enter n").effects(), []);
        assert!(armed(desk.press("Enter y")).starts_with("faultdeck arm latency"));
    }
}

#[test]
fn the_form_starts_from_the_row_completes_from_the_bus_and_previews() {
    let mut desk = desk();
    desk.press("j a s e Down Down Down").paste("ok").press("Right Down").paste("7");
    desk.shows(r#"-     "ok": false"#).shows(r#"+     "ok": 7"#);
    let command = "faultdeck arm set --agent checker --field payload.ok --value 7";
    assert_eq!(armed(desk.shows(command).press("Enter")), command);
    desk.lacks("Arm a fault");
}

#[test]
fn the_deck_shows_a_change_though_later_hits_came_without_bodies() {
    let mut story = Story::of_a_loop();
    let samples: Vec<_> = (0..500).map(|n| json!({"event": format!("n{n}")})).collect();
    story.status(json!({"Hits": {
        "interceptor": "checker", "agent": "checker", "fault": "f1", "state": "active",
        "hits": 515, "samples": samples,
    }}));
    Desk::at(&story).resize(120, 50).press("d").shows("e39-2").shows(r#"+     "ok": false"#);
}

#[test]
fn the_form_foretells_a_refusal_and_says_when_it_cannot_know_what_an_agent_reads() {
    let mut story = quiet();
    story.status(json!({"Hello": {
        "interceptor": "i", "agent": "mailer", "kinds": ["latency"], "points": ["publish", "consume"],
        "limitations": [{"kind": "latency", "on": "publish", "reason": "use --on consume"}],
    }}));
    let mut desk = Desk::at(&story);
    desk.resize(160, 36).press("a Down").paste("mailer").press("Down").paste("publish");
    desk.shows("It would be refused by mailer: use --on consume.").lacks("match");
    desk.press("Ctrl-u").paste("consume").lacks("refused");
    desk.shows("No match is known: nothing shows yet which topics are read by mailer.");
}

#[test]
fn the_form_arms_nothing_that_the_command_line_would_refuse() {
    let mut desk = desk();
    desk.press("a Down Down Down").paste("soon").shows("is not a duration");
    assert_eq!(desk.press("Enter").effects(), []);
}

#[test]
fn every_kind_in_the_catalogue_has_a_card_and_a_form() {
    let story = Story::of_a_loop();
    for kind in FaultKind::ALL {
        let mut desk = Desk::at(&story);
        desk.resize(120, 60).press("d").click(&format!("+  {kind} ")).press("Enter");
        let names = kind.settings().iter().map(|setting| setting.name.len());
        let column = names.fold("conversation".len(), usize::max);
        desk.shows("Arm a fault").shows(&format!("{:column$} {kind} ", "kind"));
        kind.settings().iter().for_each(|setting| _ = desk.shows(&format!("│ {}", setting.name)));
    }
}

#[test]
fn a_refusal_and_a_missing_interceptor_are_told() {
    let mut story = quiet();
    let mut desk = Desk::at(&story);
    desk.press("1").console.handle_outcome(Outcome::Armed(reject().into(), "f2".into()));
    story.arm("f2", &reject());
    story.status(json!({"Ack": {
        "interceptor": "i", "agent": "checker", "fault": "f2", "state": "refused", "reason": "not allowed",
    }}));
    desk.show(live(&story.board)).shows("refused by checker: not allowed");

    let lone = Preset::from_flags("lone", "drop", &[("agent", "payer")]).unwrap();
    desk.console.arm(lone.clone());
    desk.console.handle_outcome(Outcome::Armed(lone.into(), "f3".into()));
    desk.draw().shows("no interceptor is listening for payer");
}

#[test]
fn read_only_has_neither_the_keys_nor_their_hints() {
    let mut desk = Desk::new(live(&Story::of_a_loop().board), options(), false);
    desk.lacks("arm").lacks("stop all").press("1 a x Ctrl-x d Space Enter").shows("read-only");
    desk.click("reject").click("reject").press("?").resize(200, 60).lacks("stop every fault");
    assert_eq!(desk.effects(), []);
}

#[test]
fn pasted_text_is_never_taken_for_keys() {
    assert_eq!(desk().paste("1xq").effects(), []);
}

#[test]
fn the_evidence_can_be_copied_and_saved() {
    let effects = desk().press("f y S").effects();
    let [Effect::Copy(copied), Effect::Save { name, text }] = &effects[..] else {
        panic!("{effects:?}")
    };
    assert_eq!((name.as_str(), copied), ("finding-1-loop.md", text));
    for part in ["went round 3 times", "faultdeck arm set --agent checker", r#"{"id":"e25-2""#] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_finding_leads_back_to_its_moment() {
    assert_eq!(desk().press("f m").effects(), [Effect::Request(Request::Seek(at(25_700)))]);
}

#[test]
fn choosing_another_kind_drops_what_was_filled_in_for_the_first() {
    let mut desk = desk();
    desk.press("f Enter a").shows("--on publish --topic orders").paste("token-bloat");
    assert_eq!(armed(desk.press("Enter")), "faultdeck arm token-bloat --agent checker");
}

#[test]
fn in_a_crowd_those_at_work_come_first() {
    let mut story = Story::default();
    for number in 0..50 {
        story.board.apply(&Change::Clock(at(number * 100_000)));
        story.add(
            story.event(&json!({"agent": format!("a{number:02}"), "to": format!("b{number:02}")})),
        );
    }
    Desk::at(&story).shows("▌a49").press("w").shows("▌a49");
}

#[test]
fn the_tail_follows_until_the_cursor_moves() {
    let mut story = Story::of_a_loop();
    let mut desk = Desk::at(&story);
    desk.press("e k");
    story.add(story.event(&json!({"agent": "newcomer"})));
    desk.show(live(&story.board)).lacks("newcomer").press("G").shows("newcomer");
}

#[test]
fn a_filter_that_matches_nothing_says_so_and_escape_clears_it() {
    let mut desk = desk();
    desk.press("e /").paste("agent=nobody").press("Enter").shows("Nothing matches agent=nobody");
    desk.press("Esc").shows("PAYLOAD").press("Esc").shows("TOK/MIN");
}

#[test]
fn the_mouse_chooses_tabs_and_rows_and_a_second_click_opens() {
    let mut desk = desk();
    desk.click("payer").lacks("Latency").click("payer").shows("Latency");
    desk.click("Spend").shows("tokens a minute");
}

#[test]
fn while_looking_back_the_header_counts_the_faults_of_the_present() {
    let transport = Transport { paused: true, ..Transport::default() };
    let past =
        Snapshot { board: Arc::new(quiet().board), transport, ..live(&Story::of_a_loop().board) };
    let mut desk = desk();
    desk.show(past).shows("PAUSED").shows("1 FAULT LIVE");
    assert_eq!(desk.press("p").effects(), [Effect::Request(Request::Resume)]);
}

#[test]
fn empty_views_tell_a_quiet_bus_from_a_lost_one() {
    let mut snapshot = live(&Board::default());
    let mut desk = Desk::new(snapshot.clone(), options(), true);
    for key in ["o", "w", "C", "e", "f", "s"] {
        desk.press(key).shows("Waiting for the first event").shows("--from 10m");
    }
    snapshot.health.connected = false;
    desk.show(snapshot).shows("OFFLINE").shows("cannot be reached");
}

#[test]
fn tables_leave_out_the_process_that_all_agents_share() {
    let mut story = Story::default();
    for (from, to) in [("Triage", "Billing specialist"), ("Billing specialist", "Triage")] {
        let body = json!({"agent": format!("{from} (app)"), "to": format!("{to} (app)")});
        story.add(Event { usage: Some(Usage::new(8, 1)), ..story.event(&body) });
    }
    let mut desk = Desk::at(&story);
    desk.shows("Billing specialist ").lacks("(app)");
    desk.press("w").shows("Billing specialist Triage ").lacks("(app)");
    desk.press("s").shows("▌Billing specialist ");
    for width in 60..90 {
        let screen = desk.resize(width, 24).screen();
        assert_eq!(screen.contains(" IN "), screen.contains(" OUT "), "{screen}");
    }
}

#[test]
fn a_group_of_findings_never_shows_part_of_a_cost() {
    let mut desk = desk();
    desk.press("f");
    for width in 50..100 {
        let screen = desk.resize(width, 24).screen();
        let heading = screen.lines().find(|line| line.contains("▲ loop ×3")).unwrap();
        assert!(!(heading.contains("wasted") && heading.contains('…')), "{heading}");
    }
    desk.shows("wasted 16k tokens ($0.0720)");
}

#[test]
fn evidence_opens_in_the_conversation_of_its_finding() {
    let mut story = Story::default();
    let events = [("healthy", json!(7)), ("drifted", json!("seven"))].map(|(name, n)| {
        story.add(story.event(&json!({"agent": "a", "conversation": name, "payload": {"n": n}})))
    });
    let finding = story.finding(FindingKind::SchemaDrift, "n is a string", &events);
    story.raise(Finding { conversation: Some("drifted".into()), ..finding });
    for keys in ["f c", "f Enter c"] {
        Desk::at(&story).press(keys).shows("Conversation drifted,");
    }
}

#[test]
fn a_title_under_the_counts_of_what_was_lost_ends_in_an_ellipsis() {
    let mut story = Story::of_a_loop();
    (story.board.unreadable, story.board.gap_count) = (1300, 2);
    let mut desk = Desk::at(&story);
    desk.shows("─ 1.3k unreadable").press("f c").shows("… 1.3k unreadable");
}

#[test]
fn an_agent_without_latency_asks_only_for_fields_that_are_missing() {
    let mut story = Story::default();
    story.add(story.event(&json!({"agent": "intake"})));
    Desk::at(&story).press("Enter").shows("Events need a time");
    (story.board.coverage.time, story.board.coverage.conversation) = (1, 1);
    Desk::at(&story).press("Enter").shows("No answer or call");
}
