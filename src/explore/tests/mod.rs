//! The search on simulated programs and fleets.

mod benchmark;
mod fleet;
mod program;

use program::{Call, Program, explore};

use super::{Ending, Exploration, Mark, Oracle, Schedule, Search};
use crate::model::{Fault, FaultKind, Verdict};

fn summary(search: &Search) -> Exploration {
    let mut exploration = Exploration::default();
    exploration.update(search);
    exploration.conclude(Ending::NothingLeft);
    exploration
}

fn faults_of(exploration: &Exploration) -> Vec<String> {
    let told = |fault: &Fault| format!("{} {}", fault.kind, fault.tool.as_deref().unwrap_or(""));
    let all = exploration.weaknesses.iter();
    all.map(|it| it.faults.iter().map(told).collect::<Vec<_>>().join(" + ")).collect()
}

#[test]
fn every_planted_bug_is_found_with_no_fault_to_spare() {
    for seed in 0..4 {
        let program = Program::generate(seed, 8);
        let found = summary(&explore(&program, seed, |_| {}));
        let mut sizes: Vec<_> = found.weaknesses.iter().map(|it| it.faults.len()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [1, 2, 3], "seed {seed}: {:?}", faults_of(&found));
        for weakness in &found.weaknesses {
            assert!(program.run(&weakness.faults, None).is_some(), "{}", weakness.summary);
            for left_out in 0..weakness.faults.len() {
                let mut fewer = weakness.faults.clone();
                fewer.remove(left_out);
                assert_eq!(program.run(&fewer, None), None, "{}", weakness.summary);
            }
        }
    }
}

#[test]
fn the_same_seed_gives_the_same_trials_and_another_seed_another_order() {
    let program = Program::generate(1, 6);
    let trials = |seed| explore(&program, seed, |_| {}).news;
    assert_eq!(trials(5), trials(5));
    assert_ne!(trials(5), trials(6));
}

#[test]
fn a_fallback_behind_retries_is_reached_by_an_outage() {
    let backup = Call { breaks_on: vec![FaultKind::Error], ..Call::named("backup") };
    let primary = Call { tries: 3, fallback: Some(backup.into()), ..Call::named("primary") };
    let found = summary(&explore(&Program::of(vec![primary]), 0, |_| {}));
    assert_eq!(faults_of(&found), ["error primary + error backup"]);
    let [outage, once] = &found.weaknesses[0].faults[..] else { unreachable!() };
    assert_eq!((outage.times, once.times), (None, Some(1)));
}

#[test]
fn faults_with_one_cause_are_one_weakness_and_only_one_of_them_is_repeated() {
    let breaks_on = vec![FaultKind::Error, FaultKind::Truncate, FaultKind::LostAck];
    let program = Program::of(vec![Call { breaks_on, ..Call::named("pay") }]);
    let search = explore(&program, 0, |_| {});
    let found = summary(&search);
    assert_eq!(faults_of(&found), ["error pay"]);
    let weakness = &found.weaknesses[0];
    assert_eq!((weakness.reproduced, weakness.tries, weakness.also.len()), (3, 3, 2));
    assert_eq!(search.trials, search.cases.len() as u64 + 2);
    let marks = ["truncate", "malformed"].map(|kind| found.mark("app", kind));
    assert_eq!(marks, [Some(Mark::Broke), Some(Mark::Held)]);
}

#[test]
fn a_second_fault_that_breaks_it_alone_is_reported_alone() {
    let shared = || Call { breaks_on: vec![FaultKind::Truncate], ..Call::named("shared") };
    let primary = Call { fallback: Some(shared().into()), ..Call::named("primary") };
    let found = summary(&explore(&Program::of(vec![primary, shared()]), 0, |_| {}));
    assert_eq!(faults_of(&found), ["truncate shared"]);
}

#[test]
fn a_break_that_does_not_come_again_is_no_weakness_and_no_proof_that_it_held() {
    let program = Program::of(vec![Call::named("a"), Call::named("b")]);
    let mut is_first = true;
    let search =
        explore(&program, 0, |bug| *bug = std::mem::take(&mut is_first).then_some("luck".into()));
    let found = summary(&search);
    let doubts: Vec<_> = found.cases(Mark::NotJudged).map(|it| it.note.as_deref()).collect();
    assert_eq!(doubts, [Some("it dies at luck, but only in 1 of 4 trials")]);
    assert_eq!(found.verdict, Some(Verdict::Inconclusive));
    assert!(found.reasons[0].ends_with("it dies at luck, but only in 1 of 4 trials"));
}

#[test]
fn a_break_that_there_was_no_time_to_repeat_is_no_pass() {
    let program = Program::of(vec![Call::named("a")]);
    let mut search = Search::new(program.healthy().injections(&super::Playbook::default()), 0);
    let [first, second, ..] = search.queue()[..] else { unreachable!() };
    search.record(first, super::Outcome::Held.into());
    search.record(second, program::broken("a").into());
    assert_eq!(summary(&search).verdict, Some(Verdict::Inconclusive));
}

#[test]
fn finding_nothing_in_the_first_few_trials_is_no_pass() {
    let program = Program::of(["a", "b", "c", "d"].map(Call::named).into());
    let mut search = Search::new(program.healthy().injections(&super::Playbook::default()), 0);
    let verdicts = [(); 2].map(|()| {
        search.record(search.queue()[0], super::Outcome::Held.into());
        summary(&search).verdict.unwrap()
    });
    assert_eq!(verdicts, [Verdict::Inconclusive, Verdict::Pass]);
}

#[test]
fn a_file_keeps_the_user_s_checks_and_of_the_defaults_only_what_broke() {
    let given = "name = 'mine'\n[Expect]\nloop = 2\n[[probe]]\ncommand = ['./check']\n[[fault]]\nkind = 'drop'";
    let mut oracle = Oracle::with(given.parse().unwrap(), "/checks");
    for check in ["loop", "lost_event", "duplicate_effect"] {
        oracle.expect(check, 0);
    }
    oracle.limit_conversations(900);
    oracle.set(&["effect"], vec!["pay"].into());
    let faults = vec![Fault::from_flags("error", [("tool", "a\"b")]).unwrap()];
    let schedule = Schedule { faults, phases: None };
    let summary = "When it fails, all is lost, and later work stops there too.";
    let text = oracle.weakness_file("it fails", summary, &["lost_event".into()], &schedule);
    let expected = r#"
        version = 1
        name = "should hold when it fails"
        description = "When it fails, all is lost, and later work stops there too."
        effect = ["pay"]
        fault = [{ kind = "error", tool = 'a"b' }]
        expect = { loop = 2, lost_event = 0 }
        probe = [{ command = ["./check"], folder = "/checks/" }]
    "#;
    assert_eq!(text.parse::<toml::Table>().unwrap(), expected.parse().unwrap(), "{text}");
}
