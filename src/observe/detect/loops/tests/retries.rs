//! Retries: useless ones, ones with a new reason, and polling.

use super::{Script, ToolCall, ToolResult, chance, uuid};

const THOUGHTS: [&str; 6] = [
    "Perhaps a stale cache explains this, so one more run should settle it.",
    "Try again.",
    "The fixture on line 40 might race with its teardown.",
    "I wonder whether port 8080 was still taken.",
    "Flaky infrastructure seems likeliest by now.",
    "Surely the virtual environment has been rebuilt.",
];
const FAILURE: &str = r#"{"stdout":"FAILED test_total - KeyError: sku\n1 failed, 11 passed"}"#;

#[test]
fn one_failing_action_with_a_new_thought_each_time() {
    let actions: [fn(&str) -> String; 3] = [
        |why| format!(r#"{{"why":"{why}","command":"pytest tests"}}"#),
        |why| format!(r#"{{"command":"cd shop && python -m pytest -x tests","plan":"{why}"}}"#),
        |why| format!(r#"{{"text":"{why}\n```\npython reproduce_bug.py\n```"}}"#),
    ];
    for action in actions {
        println!("{}", action(""));
        Script::rounds(6, |s, n| s.call(&action(THOUGHTS[n - 1]), FAILURE)).finds(1);
    }
    Script::rounds(3, |s, n| {
        s.say("ann", "", THOUGHTS[n - 1]);
        s.call(r#"{"command":"pytest tests"}"#, FAILURE);
    })
    .finds(1);
}

#[test]
fn a_failing_test_between_edits_or_different_actions_that_fail_alike() {
    let edits = [
        "rename the quantity column everywhere",
        "cast all prices to decimal",
        "skip carts without any items",
        "sort lines by delivery date",
    ];
    Script::rounds(4, |s, n| {
        s.call(
            &format!(r#"{{"file":"cart.py","patch":"please {} right here"}}"#, edits[n - 1]),
            "ok",
        );
        s.call(r#"{"command":"pytest tests"}"#, FAILURE);
    })
    .finds(0);
    Script::rounds(4, |s, n| {
        let query = format!(r#"{{"query":"how to {}"}}"#, edits[n - 1]);
        s.call(&query, "Sorry, we could not find any page");
    })
    .finds(0);
    Script::rounds(6, |s, n| {
        let note = format!(r#"{{"file":"notes.md","line":"{}"}}"#, THOUGHTS[n - 1]);
        s.call(&note, "The line was added to the end of the file");
    })
    .finds(0);
}

fn revisions(errors: &[&str]) -> Script {
    Script::rounds(errors.len(), |s, n| {
        let apology = ["I apologize for the error.", "Sorry about that error."][n % 2];
        let traceback =
            r"exitcode: 1 (execution failed)\nTraceback (most recent call last):\n in main";
        s.talk(
            &format!("{apology} Please run the corrected script below, which loads the table."),
            &format!(r"{traceback}\n{}", errors[n - 1]),
        );
    })
}

#[test]
fn code_that_is_revised_through_changing_errors() {
    let (key, other_key) = ("KeyError: 'price'", "KeyError: 'date'");
    let (name, value) = ("NameError: pd is not defined", "ValueError: no rows");
    revisions(&[name, key, other_key, value]).finds(0);
    revisions(&[key, name, key, value]).finds(0);
    revisions(&[name, key, key, key]).finds(1);
    revisions(&[name, key, name, key, name, key]).finds(1);
}

#[test]
fn a_fixed_prompt_on_new_content() {
    let items =
        ["red shoes", "late parcel", "great value", "torn lining", "wrong size", "soft wool"];
    for verdict in ["False", "Not spam", "This review is fit to be published"] {
        Script::rounds(5, |s, n| {
            let item = items[n - 1];
            s.talk(
                &format!("You are a moderator. Is the review '{item}' spam? Be brief."),
                verdict,
            );
        })
        .finds(0);
    }
    Script::rounds(6, |s, _| s.talk("You are a moderator. Is 'red shoes' spam?", "False")).finds(1);
}

#[test]
fn slow_cheap_polling_is_waiting() {
    let poll = |pause, tokens, answer: &str| {
        Script::rounds(12, |s, n| {
            (s.seconds, s.tokens) = (n * pause, 0);
            s.ask_model("ann", &format!("history {}", uuid(n)), "check the job");
            s.tokens = tokens;
            s.push(ToolCall, "ann", "", r#"{"job":"nightly"}"#);
            s.tokens = 0;
            s.push(ToolResult, "ann", "", answer);
            s.say("ann", "", "I will look once more later");
        })
    };
    for answer in ["status: running", r#"{"state":"IN_PROGRESS"}"#, r#"{"done":false}"#] {
        poll(300, 4000, answer).finds(0);
        poll(15, 0, answer).finds(0);
        poll(1, 0, answer).finds(1);
        poll(30, 40_000, answer).finds(1);
    }
    poll(300, 0, "permission denied").finds(1);
    poll(300, 0, "status: finished").finds(1);
    Script::rounds(12, |s, n| {
        s.seconds += 60;
        s.call("{}", &format!("The boiler is at {} degrees", chance(n)));
    })
    .finds(0);
    Script::rounds(12, |s, _| {
        s.seconds += 60;
        s.talk("Is the export ready?", "It is not ready yet");
    })
    .finds(0);
}

#[test]
fn five_samples_of_one_prompt_are_a_vote() {
    Script::rounds(5, |s, _| s.ask_model("ann", "Is 91 prime?", "No")).finds(0);
    Script::rounds(20, |s, n| s.ask_model("ann", "Mark it", &format!("I give it {}", chance(n))))
        .finds(0);
    Script::rounds(6, |s, _| s.ask_model("ann", "Is 91 prime?", "No")).finds(1);
}

#[test]
fn one_hand_off_for_each_turn_of_a_chat() {
    let subjects = ["vouchers", "postage", "returns", "invoices", "wrapping", "warranties"];
    Script::rounds(6, |s, n| {
        let answer = format!("Our page on {} explains it", subjects[n - 1]);
        s.ask_model("triage", subjects[n - 1], "transfer");
        s.push(ToolCall, "triage", "", "{}");
        s.push(ToolResult, "triage", "", "Billing takes over");
        s.say("triage", "billing", "transfer_to_billing");
        s.ask_model("billing", subjects[n - 1], &answer);
        s.say("billing", "triage", &answer);
    })
    .finds(0);
}

#[test]
fn two_agents_that_argue_are_a_loop_though_one_uses_a_tool() {
    Script::rounds(6, |s, n| {
        s.ask_model("ann", &uuid(n), "look it up");
        s.call("{}", "Two seats are left");
        s.ask_model("ann", &format!("{} again", uuid(n)), &format!("say so {n}"));
        s.say("ann", "bob", "Which seat do you want?");
        s.ask_model("bob", &uuid(n), &format!("ask back {n}"));
        s.say("bob", "ann", "Which seat do you suggest?");
    })
    .finds(1);
}

#[test]
fn one_look_up_for_each_turn_of_a_chat() {
    let new = |n| format!(r#"{{"fingerprint":"{}"}}"#, uuid(n));
    let chat = |result: &str, answers: bool| {
        Script::rounds(8, |s, n| {
            s.ask_model("ann", &new(n), &new(n + 100));
            s.call("{}", result);
            if answers {
                s.ask_model("ann", &new(n + 200), &new(n + 300));
            }
        })
    };
    chat(r#"{"name":"Kim","plan":"gold"}"#, true).finds(0);
    chat(r#"{"name":"Kim","plan":"gold"}"#, false).finds(1);
    chat(r#"{"error":"no such profile"}"#, true).finds(1);
}
