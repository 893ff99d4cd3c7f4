//! `proxy mcp`

use serde_json::{Value, json};

use super::Published;
use crate::support::{Broker, Outcome, Running, User};

/// Answers each call with its own spacing, and notes every line that reaches it.
const SERVER: &str = r#"
while IFS= read -r line; do
    printf '%s\n' "$line" >> received
    id=${line#*'"id":'}
    case $line in *tools/call*)
        printf '{ "jsonrpc":"2.0", "id":%s, "result":{"content":[],"structuredContent":{"n":1.10}}}\r\n' "${id%%,*}" ;;
    *resources/read*)
        printf '{"jsonrpc":"2.0","id":%s,"result":{"contents":[{"text":"a"}]}}\n' "${id%%,*}"
    esac
done
"#;

fn call(id: u32, tool: &str) -> String {
    let params = json!({"name": tool, "arguments": {"order": 17}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string() + "\n"
}

fn session(user: &User, input: &str) -> Outcome {
    user.write("server.sh", SERVER);
    user.write("input", input);
    let mut command = user.command("proxy mcp --agent billing -- sh server.sh");
    command.stdin(std::fs::File::open(user.path("input")).unwrap());
    Running::spawn(command).wait()
}

#[test]
fn lines_pass_unchanged_and_only_calls_are_published() {
    let broker = Broker::start();
    let user = broker.user();
    let input = format!(
        "not json\n{{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"ping\"}}\r\n{}",
        call(1, "pay")
    );
    let answer =
        r#"{ "jsonrpc":"2.0", "id":1, "result":{"content":[],"structuredContent":{"n":1.10}}}"#;
    assert_eq!(session(&user, &input).stdout, format!("{answer}\r\n"));
    assert_eq!(user.read("received"), input);
    let events = Published::on(&broker).events_of("billing", 2);
    assert_eq!([&events[0]["type"], &events[1]["type"]], ["tool_call", "tool_result"]);
    assert_eq!([&events[0]["tool"], &events[1]["tool"]], ["pay"; 2]);
}

#[test]
fn faults_armed_before_the_server_starts_hit_its_first_calls() {
    let broker = Broker::start();
    let user = broker.user();
    let faults =
        ["error --tool a", "lost-ack --tool b", "hang --tool c", "drift --tool d --mode null"];
    for arming in faults.map(|fault| user.start(&format!("arm {fault} --for 10m"))) {
        arming.wait();
    }
    let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}"#;
    let input = [call(1, "a"), call(2, "b"), call(3, "c"), call(4, "d"), format!("{cancel}\n")];
    let outcome = session(&user, &input.concat());
    let mut answers: Vec<Value> = outcome.ok().lines().map(|line| line.parse().unwrap()).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(answers.len(), 3, "{outcome:?}");
    assert_eq!(answers[0]["result"]["isError"], true);
    assert_eq!(answers[1]["error"]["code"], -32001);
    assert_eq!(answers[2]["result"]["structuredContent"], json!({"n": null}));
    let reached = input.map(|line| user.read("received").contains(&line));
    assert_eq!(reached, [false, true, false, true, true]);
}

#[test]
fn any_other_request_that_does_work_is_a_call_too() {
    let broker = Broker::start();
    let user = broker.user();
    let faults = ["error --where params.uri=a", "drift --tool resources/read --mode null"];
    for arming in faults.map(|fault| user.start(&format!("arm {fault} --for 10m"))) {
        arming.wait();
    }
    let read = |id: u32, uri: &str| {
        let params = json!({"uri": uri});
        json!({"jsonrpc": "2.0", "id": id, "method": "resources/read", "params": params})
    };
    let outcome = session(&user, &format!("{}\n{}\n", read(1, "a"), read(2, "b")));
    let mut answers: Vec<Value> = outcome.ok().lines().map(|line| line.parse().unwrap()).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(answers[0]["error"]["code"], -32603);
    let drifted = json!({"jsonrpc": "2.0", "id": 2, "result": {"contents": [{"text": null}]}});
    assert_eq!(answers[1], drifted);
    let events = Published::on(&broker).events_of("billing", 4);
    assert!(events.iter().all(|event| event["tool"] == "resources/read"), "{events:?}");
}

#[test]
fn a_server_that_fails_is_reported() {
    let outcome = User::new().run("proxy mcp -- sh -c 'exit 7'");
    assert!(outcome.code == Some(2) && outcome.stderr.contains('7'), "{outcome:?}");
}
