//! Repetition that is not a loop.

use super::{LlmCall, LlmResult, Script, ToolCall, ToolResult, uuid};

const CITIES: [&str; 6] = ["Lima", "Oslo", "Accra", "Hanoi", "Quito", "Perth"];

#[test]
fn batches_of_calls_on_different_items() {
    let variants: [fn(usize) -> String; 10] = [
        |n| format!(r#"{{"id":"A1{n}"}}"#),
        |n| format!(r#"{{"id":"{}","reason":"asked for by the customer"}}"#, uuid(n)),
        |n| format!("\"{}\"", uuid(n)),
        |n| format!(r#"{{"message_id":{n},"folder":"spam"}}"#),
        |n| format!(r#"{{"request_id":"R{n}"}}"#),
        |n| format!(r#"{{"city":"{}","units":"metric","detail":"full"}}"#, CITIES[n - 1]),
        |n| {
            format!(
                r#"{{"arguments":"{{\"city\": \"{}\", \"units\": \"metric\"}}"}}"#,
                CITIES[n - 1]
            )
        },
        |n| {
            format!(
                r#"{{"query":"delete from visits where city = '{}'"}}"#,
                CITIES[n - 1].to_lowercase()
            )
        },
        |n| format!(r#"{{"job":"backup","run_at":"2031-03-0{n}T02:00:00Z"}}"#),
        |_| String::new(),
    ];
    for variant in variants {
        println!("{}", variant(1));
        Script::rounds(6, |s, n| s.call(&variant(n), "\"ok\"")).finds(0);
    }
}

#[test]
fn parallel_calls_with_equal_results() {
    Script::rounds(4, |s, n| {
        (0..6).for_each(|i| s.push(ToolCall, "ann", "", &format!(r#"{{"id":"B{n}{i}"}}"#)));
        (0..6).for_each(|_| s.push(ToolResult, "ann", "", "ok"));
    })
    .finds(0);
}

#[test]
fn batches_by_message() {
    Script::rounds(9, |s, n| s.trade(&format!(r#"{{"do":"ship","id":"A{n}"}}"#), "ok")).finds(0);
    Script::rounds(9, |s, n| s.trade(&format!(r#"{{"order":"{}"}}"#, uuid(n)), "ok")).finds(0);
    Script::rounds(6, |s, n| s.talk(&format!("Refresh the map of {} now", CITIES[n - 1]), "Done"))
        .finds(0);
    let chores = ["给花园里的玫瑰浇水", "预订明天的火车票", "翻译这份年度报告", "检查服务器的日志"];
    Script::rounds(4, |s, n| s.talk(chores[n - 1], "好的")).finds(0);
}

#[test]
fn paging() {
    Script::rounds(9, |s, n| s.call(&format!(r#"{{"page":{n}}}"#), r#"{"more":true}"#)).finds(0);
    Script::rounds(9, |s, n| s.call("{}", &format!(r#"{{"more":true,"cursor":"{}"}}"#, uuid(n))))
        .finds(0);
    Script::rounds(9, |s, n| s.talk("Next page", &format!("Here is page {n} of the ledger")))
        .finds(0);
}

#[test]
fn polling_that_advances() {
    Script::rounds(9, |s, n| s.call("{}", &format!(r#"{{"state":"running","progress":"{n}0%"}}"#)))
        .finds(0);
    Script::rounds(9, |s, n| s.talk("How is the export?", &format!("Still going, progress {n}0%")))
        .finds(0);
    Script::rounds(18, |s, n| s.call("{}", &format!("{}0% done", n / 2))).finds(0);
    let stages = ["queued", "fetching", "compiling", "linking", "testing", "done"];
    Script::rounds(6, |s, n| s.call("{}", &format!("The nightly build is now {}", stages[n - 1])))
        .finds(0);
    Script::rounds(3, |s, n| s.call("{}", if n < 3 { "pending" } else { "ready" })).finds(0);
}

#[test]
fn revisions_that_converge() {
    let reviews =
        ["I count 7 errors", "There are 5 errors", "I still count 3 errors", "I count 1 error"];
    Script::rounds(4, |s, n| s.talk("Here is the revised draft", reviews[n - 1])).finds(0);
    Script::rounds(9, |s, n| {
        s.trade(
            "Here is the revised draft",
            &format!(r#"{{"verdict":"rejected","round":{n},"score":0.{n}}}"#),
        );
    })
    .finds(0);
    Script::rounds(5, |s, n| s.talk("Updated", &format!("Missing: {}", CITIES[n..].join(", "))))
        .finds(0);
}

#[test]
fn a_pipeline_that_passes_one_payload_on() {
    for addressed in [true, false] {
        Script::rounds(6, |s, n| {
            let next = if addressed { format!("stage{}", n + 1) } else { String::new() };
            s.say(&format!("stage{n}"), &next, "Parcel for the lighthouse");
        })
        .finds(0);
    }
}

#[test]
fn a_fan_out() {
    let mut script = Script::default();
    script.talk("Shall I tell everyone?", "Yes please");
    for city in CITIES {
        script.say("ann", city, "The office closes at noon");
        script.say(city, "ann", "Noted");
    }
    script.finds(0);
    Script::rounds(9, |s, _| s.say("ann", "", "The office closes at noon")).finds(0);
}

#[test]
fn one_way_streams() {
    for beat in [r#"{"status":"alive"}"#, r#"{"text":"alive"}"#, "ping", "{}", ""] {
        Script::rounds(9, |s, _| s.send("pump", "", beat)).finds(0);
        Script::rounds(9, |s, n| {
            if n == 1 {
                s.say("monitor", "pump", "Report in from now on");
            }
            s.send("pump", "monitor", beat);
            s.send("valve", "monitor", beat);
        })
        .finds(0);
    }
    Script::rounds(9, |s, n| s.send("meter", "log", &format!(r#"{{"volts":23{}}}"#, n % 2)))
        .finds(0);
    Script::rounds(9, |s, _| {
        s.send("meter", "relay", r#"{"volts":230}"#);
        s.send("relay", "log", r#"{"volts":230}"#);
    })
    .finds(0);
}

#[test]
fn events_without_payloads_prove_nothing() {
    Script::rounds(9, |s, _| s.trade("", "")).finds(0);
    Script::rounds(9, |s, _| s.call("", "")).finds(0);
    Script::rounds(9, |s, _| {
        s.push(LlmCall, "ann", "", "");
        s.push(LlmResult, "ann", "", r#"{"finish":"stop"}"#);
    })
    .finds(0);
}

#[test]
fn huge_payloads_that_differ_only_far_in() {
    let preamble = "the same old preamble ".repeat(900);
    Script::rounds(6, |s, n| s.talk(&format!("{preamble}{}", CITIES[n - 1]), "ok")).finds(0);
}
