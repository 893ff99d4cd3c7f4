//! Whether a changing number is progress depends on how it and the answers behave, not on its name.

use super::{Script, chance, uuid};

type Payload = fn(usize) -> String;

const DRAFT: &str = r#""text":"The cover applies, less the deductible""#;
const REFUSAL: &str = r#""text":"Rejected, the liability is unclear""#;

/// What a field holds in each round, when it counts, times, measures or jumps about.
const IDLE_VALUES: [Payload; 10] = [
    |n| n.to_string(),
    |n| (2 * n + 40).to_string(),
    |n| format!("\"v{n}\""),
    |n| format!("{:.2}", n as f32 * 7.1),
    |n| (n * 7000 + chance(n) as usize).to_string(),
    |n| (1200 + n * n * 37).to_string(),
    |n| (128_000 - n * 913).to_string(),
    |n| chance(n).to_string(),
    |n| format!("0.{}", chance(n)),
    |n| format!("\"k{}x\"", chance(n)),
];

fn timed(rounds: usize, round: impl Fn(&mut Script, usize)) -> Script {
    Script::rounds(rounds, |s, n| {
        s.seconds += 7;
        round(s, n);
    })
}

#[test]
fn a_refused_request_goes_round_whichever_side_has_the_number() {
    for value in IDLE_VALUES {
        println!("{}", value(1));
        let with = |text: &str, n| format!(r#"{{{text},"zork":{}}}"#, value(n));
        let bare = |text: &str| format!("{{{text}}}");
        for rounds in [10, 40] {
            timed(rounds, |s, n| s.trade(&with(DRAFT, n), &bare(REFUSAL))).finds(1);
            timed(rounds, |s, n| s.trade(&bare(DRAFT), &with(REFUSAL, n))).finds(1);
            timed(rounds, |s, n| s.trade(&with(DRAFT, n), &with(REFUSAL, n))).finds(1);
            timed(rounds, |s, n| s.call(&with(r#""path":"a""#, n), r#"{"error":"EACCES"}"#))
                .finds(1);
        }
    }
}

#[test]
fn the_same_numbers_are_a_batch_when_the_answer_reports_work() {
    let answers = [
        r#"{"ok":true,"error":null}"#,
        r#"{"status":"sent"}"#,
        r#"{"errors":0,"failed":false}"#,
        r#"{"text":"Checked and booked, all is in order"}"#,
        r#"{"text":"The scan is done, with no error"}"#,
        r#"{"text":"No"}"#,
        "12 passed, 0 failed",
    ];
    for value in &IDLE_VALUES[..7] {
        for answer in answers {
            println!("{} {answer}", value(1));
            let request =
                |n| format!(r#"{{"text":"Look into this failed order","zork":{}}}"#, value(n));
            timed(30, |s, n| s.trade(&request(n), answer)).finds(0);
            timed(30, |s, n| s.call(&request(n), answer)).finds(0);
        }
    }
}

#[test]
fn a_count_of_the_rounds_is_seen_through_at_once() {
    let refusals: [Payload; 5] = [
        |n| format!("Attempt {n} of 9: the stock is locked"),
        |n| format!("That is the {n}th time, and it is still wrong"),
        |n| format!(r#"{{"status":"denied","lap":{n},"hops":{}}}"#, 2 * n),
        |n| format!(r#"{{"approved":false,"pass":{n}}}"#),
        |n| format!("Draft v{n} does not meet the bar"),
    ];
    for refusal in refusals {
        println!("{}", refusal(1));
        Script::rounds(2, |s, n| s.trade("Here is the draft", &refusal(n))).finds(0);
        Script::rounds(3, |s, n| s.trade("Here is the draft", &refusal(n))).finds(1);
    }
}

#[test]
fn a_counter_beside_sentences_needs_no_refusal() {
    Script::rounds(3, |s, n| {
        let say = |text| format!(r#"{{"text":"{text}","k":{n}}}"#);
        s.trade(&say("Das ist eine Frage für Bob"), &say("Das ist eine Frage für Ann"));
    })
    .finds(1);
    Script::rounds(6, |s, n| {
        let say =
            |text, id| format!(r#"{{"messageId":"{}","parts":[{{"text":"{text}"}}]}}"#, uuid(id));
        s.call(&say("Here is the draft", n), &say("Make it a little shorter", n + 50));
    })
    .finds(1);
}

#[test]
fn a_result_that_only_times_or_measures_itself() {
    let results: [Payload; 4] = [
        |n| format!(r#"{{"rows":[],"zork":{}}}"#, chance(n)),
        |n| format!(r#"{{"state":"running","zork":{}}}"#, n * 7000 + 3),
        |n| format!("Nothing new after {} seconds", n * 7),
        |n| format!("Blocked: this call was made {} times", n + 9),
    ];
    for result in results {
        println!("{}", result(1));
        timed(9, |s, n| s.call(r#"{"path":"a"}"#, &result(n))).finds(1);
    }
}

#[test]
fn answers_that_advance() {
    let answers: [Payload; 13] = [
        |n| format!(r#"{{"state":"running","zork":{n}}}"#),
        |n| format!(r#"{{"copied":{},"failed":0}}"#, n * 12_345_678),
        |n| format!(r#"{{"state":"running","elapsed":{},"rows":{}}}"#, n * 7, n * 250),
        |n| format!("Not done yet: {n} of 40 files"),
        |n| format!("Processed {} rows, and 2 are invalid", n * 500),
        |n| format!("Epoch {n}, loss 0.{}", chance(n)),
        |n| format!("Ready in about {} seconds", 200 - 9 * n),
        |n| format!("Your place in the queue is {}", 30 - n),
        |n| format!("Round {n}: rejected, {} tests failed", 40 - 3 * n),
        |n| format!("Rejected: the coverage is {}%, which is not enough", 60 + n),
        |n| format!(r#"{{"verdict":"rejected","score":{}}}"#, 30 + 5 * n),
        |n| format!("Order {} for {} euros", chance(n), chance(n + 40)),
        |n| format!("Here is page {n} of the ledger"),
    ];
    for answer in answers {
        println!("{}", answer(1));
        timed(12, |s, n| s.call(r#"{"job":"a"}"#, &answer(n))).finds(0);
        timed(12, |s, n| s.trade("How do things stand?", &answer(n))).finds(0);
    }
}

#[test]
fn a_few_bad_items_in_a_batch() {
    Script::rounds(20, |s, n| {
        let answer = if (8..12).contains(&n) { "Rejected, no receipt" } else { "Approved" };
        s.talk(&format!("Check claim {}", 4400 + n), answer);
    })
    .finds(0);
    Script::rounds(9, |s, n| s.call(&format!(r#"{{"user":{n}}}"#), "not found")).finds(0);
}

#[test]
fn a_request_that_speaks_of_failure_is_no_refusal() {
    Script::rounds(20, |s, n| s.talk(&format!("Test {n} failed"), &format!("Fixed test {n}")))
        .finds(0);
}
