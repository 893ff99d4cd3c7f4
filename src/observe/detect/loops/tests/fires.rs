//! Loops, each of which is one finding.

use super::{Error, LlmCall, LlmResult, LoopStatus, Script, ToolCall, ToolResult, uuid};

#[test]
fn verbatim_rounds_with_or_without_recipients() {
    Script::rounds(3, |s, _| s.trade("\"your turn\"", "not JSON at all")).finds(1);
    Script::rounds(3, |s, _| {
        s.say("ann", "", "After you.");
        s.say("bob", "", "No, after you.");
    })
    .finds(1);
}

#[test]
fn reworded_rounds() {
    let rounds = [
        (
            "Please send me the signed lease for the shop.",
            "I cannot find the signed lease anywhere.",
        ),
        ("Could you send the signed lease for the shop?", "Sorry, I still cannot find the lease."),
        (
            "I need the shop's signed lease, please send it.",
            "The signed lease is something I cannot find.",
        ),
        (
            "Do send over the signed lease for that shop.",
            "Again, I really cannot find that signed lease.",
        ),
    ];
    let script = Script::rounds(4, |s, n| s.talk(rounds[n - 1].0, rounds[n - 1].1));
    script.finds(1);
    assert!(
        script.steps.iter().any(|step| matches!(step, LoopStatus::Stuck { verbatim: false, .. }))
    );
}

#[test]
fn reworded_rounds_in_other_scripts() {
    let chinese = [
        ("请把签好的租赁合同发给我", "我找不到签好的租赁合同"),
        ("麻烦把签好的租赁合同发给我吧", "抱歉，我还是找不到签好的租赁合同"),
        ("请尽快把签好的租赁合同发给我", "我真的找不到签好的租赁合同"),
    ];
    let russian = [
        ("Пришлите мне подписанный договор аренды", "Я не могу найти договор аренды"),
        ("Пожалуйста, пришлите подписанный договор", "Извините, не могу найти договор"),
        ("Пришлите же подписанный договор аренды", "Договор аренды найти никак не могу"),
    ];
    let escaped = |text: &str| {
        text.encode_utf16().map(|u| format!("\\u{u:04x}")).collect::<Vec<_>>().concat()
    };
    for rounds in [chinese, russian] {
        Script::rounds(3, |s, n| s.talk(rounds[n - 1].0, rounds[n - 1].1)).finds(1);
        Script::rounds(3, |s, n| s.talk(&escaped(rounds[n - 1].0), &escaped(rounds[n - 1].1)))
            .finds(1);
    }
}

#[test]
fn rounds_that_differ_only_in_bookkeeping() {
    let variants: [fn(usize) -> String; 9] = [
        |n| format!(r#"{{"ref":"{}","note":"no stock"}}"#, uuid(n)),
        |n| format!(r#"{{"id":"m{n}","text":"there is no stock"}}"#),
        |n| format!(r#"{{"requestId":{n},"status":"denied"}}"#),
        |n| format!(r#"{{"status":"denied","checked":"2031-03-0{n}T10:00:0{n}Z"}}"#),
        |n| format!(r#"{{"status":"denied","when":193000000{n}}}"#),
        |n| format!("no stock (request id {n}7)"),
        |n| format!("[2031-03-0{n} 10:0{n}:00] no stock for job {}", uuid(n)),
        |n| format!("no stock as of {n} minutes ago, ticket {}", &uuid(n).replace('-', "")),
        |n| format!("req-{n}: no stock"),
    ];
    for variant in variants {
        println!("{}", variant(1));
        Script::rounds(3, |s, n| s.trade(&variant(n), &variant(n + 4))).finds(1);
    }
}

#[test]
fn rings() {
    for size in [3, 4, 9] {
        Script::rounds(3, |s, _| {
            for i in 0..size {
                s.say(&format!("desk{i}"), &format!("desk{}", (i + 1) % size), "Not my department");
            }
        })
        .finds(1);
    }
}

#[test]
fn an_agent_stuck_on_a_tool() {
    Script::rounds(3, |s, _| s.call(r#"{"id":"A17"}"#, r#"{"error":"locked"}"#)).finds(1);
    Script::rounds(3, |s, n| {
        let arguments = format!(r#"{{"id":"A17","attempt":{n},"request_id":"{}"}}"#, uuid(n));
        s.call(&arguments, &format!("timed out after 3{n}ms"));
    })
    .finds(1);
    let queries = ["otter census data", "otter census data by river", "the river otter census"];
    Script::rounds(3, |s, n| s.call(&format!(r#"{{"query":"{}"}}"#, queries[n - 1]), "[]"))
        .finds(1);
    Script::rounds(3, |s, _| {
        s.push(ToolCall, "ann", "", r#"{"path":"/tmp/x"}"#);
        s.push(Error, "ann", "", "permission denied");
    })
    .finds(1);
    Script::rounds(4, |s, _| s.push(ToolCall, "ann", "", r#"{"path":"/tmp/x"}"#)).finds(1);
}

#[test]
fn the_same_parallel_calls_again_and_again() {
    Script::rounds(4, |s, _| {
        (1..4).for_each(|id| s.push(ToolCall, "ann", "", &format!(r#"{{"id":{id}}}"#)));
        (1..4).for_each(|_| s.push(ToolResult, "ann", "", "busy"));
    })
    .finds(1);
}

#[test]
fn one_side_sends_empty_messages() {
    let puzzled = ["Did you mean to write something?", "Nothing came through.", "How can I help?"];
    Script::rounds(3, |s, n| s.talk(puzzled[n - 1], "")).finds(1);
    for empty in ["", "\"\"", "{}", "null"] {
        Script::rounds(3, |s, _| s.trade("Anything else?", empty)).finds(1);
    }
    let mut script = Script::default();
    script.talk("Plan the picnic", "Bring bread and olives");
    (0..3).for_each(|_| script.say("ann", "bob", ""));
    script.finds(1);
}

#[test]
fn a_validator_that_always_rejects() {
    let summaries =
        ["Bakery with two shops", "A bakery that has two shops", "Small bakery, with two shops"];
    for (reworded, thoughts) in [(false, false), (true, false), (false, true), (true, true)] {
        Script::rounds(9, |s, n| {
            let think = |s: &mut Script, agent| {
                let payload =
                    if thoughts { format!(r#"{{"hash":"{}"}}"#, uuid(n)) } else { String::new() };
                s.push(LlmCall, agent, "", &payload);
                s.push(LlmResult, agent, "", &payload);
            };
            let summary = summaries[if reworded { (n - 1) % 3 } else { 0 }];
            think(s, "corrector");
            s.send(
                "corrector",
                "validator",
                &format!(r#"{{"draft":{{"summary":"{summary}","staff":12}},"revision":{n}}}"#),
            );
            think(s, "validator");
            s.send("validator", "corrector", &format!(r#"{{"verdict":"rejected","round":{n}}}"#));
            s.finds(usize::from(n >= 3));
        });
    }
}

#[test]
fn one_prompt_and_one_completion_over_and_over() {
    Script::rounds(6, |s, _| {
        s.push(LlmCall, "ann", "", r#"{"fingerprint":"09afc3d1e2b4a697"}"#);
        s.push(LlmResult, "ann", "", r#"{"fingerprint":"77b0c3d1e2b4a6ff"}"#);
    })
    .finds(1);
}
