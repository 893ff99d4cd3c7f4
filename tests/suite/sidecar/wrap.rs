//! `faultdeck wrap`. Every base URL is one of our own servers.

use serde_json::json;

use super::wire::Upstream;
use super::{completion, question};
use crate::screen::Screen;
use crate::support::{Broker, Running, User};

/// Calls the model at once, prints the status, and exits with its argument.
const AGENT: &str = r#"
url=${OPENAI_BASE_URL#http://} body=$(cat question)
address=${url%%/*}
exec 3<>"/dev/tcp/${address/://}"
printf 'POST /%s/chat/completions HTTP/1.0\r\ncontent-length: %d\r\n\r\n%s' "${url#*/}" ${#body} "$body" >&3
answer=$(cat <&3)
echo "the model said ${answer:9:3} on $FAULTDECK_BUS"
exit "${1:-0}"
"#;

fn user_of(upstream: &Upstream) -> User {
    let user = User::new()
        .with("OPENAI_BASE_URL", &format!("{}/gateway/v1", upstream.url))
        .with("ANTHROPIC_BASE_URL", &upstream.url);
    user.write("triage.sh", AGENT);
    user.write("question", question("m"));
    user
}

#[test]
fn it_forwards_to_the_url_that_was_set_and_reports_every_call() {
    let upstream = Upstream::of_json(completion("Fine"));
    let user = user_of(&upstream);
    let outcome = user.run("wrap --headless --format json --record run.jsonl -- bash triage.sh");
    assert!(outcome.stderr.contains("said 200 on kafka://127.0.0.1:"), "{outcome:?}");
    assert_eq!(upstream.seen().requests[0].second_word(), "/gateway/v1/chat/completions");
    let report = outcome.json();
    assert_eq!([&report["events"], &report["input_tokens"]], [2, 70]);
    assert_eq!(report["agents"][0]["name"], "triage");
    assert!(user.read("run.jsonl").contains("Rate my plan"));
}

#[test]
fn a_fault_hits_the_first_call_and_the_exit_code_tells_how_it_went() {
    let upstream = Upstream::of_json(completion("Fine"));
    let user = user_of(&upstream);
    let wrap = |fault: &str, code: u8| {
        user.start(&format!(
            "wrap --headless --format json --fault '{fault}' -- bash triage.sh {code}"
        ))
    };
    let runs = [wrap("error --status 429", 0), wrap("error", 7), wrap("error --tool pay", 0)];
    let [survived, failed, missed] = runs.map(crate::support::Running::wait);
    assert!(survived.stderr.contains("said 429"), "{survived:?}");
    let fault = &survived.json()["faults"][0];
    assert_eq!((&fault["hits"], &fault["state"]), (&1.into(), &"ended".into()));
    assert!(failed.code == Some(1) && failed.stderr.contains("status: 7"), "{failed:?}");
    assert!(missed.code == Some(3) && missed.stderr.contains("hit nothing"), "{missed:?}");
    assert_eq!(upstream.seen().requests.len(), 1);
}

#[test]
fn on_a_shared_bus_its_faults_are_for_its_own_agent_and_end_with_it() {
    let (upstream, broker) = (Upstream::of_json(completion("Fine")), Broker::start());
    let user = user_of(&upstream);
    let wrap = format!("wrap --bus {} --headless --fault 'error --for 9m' --", broker.url);
    let outcome = user.run(&format!("{wrap} bash triage.sh"));
    assert!(outcome.stderr.contains(&format!("said 500 on {}", broker.url)), "{outcome:?}");
    user.run(&format!("{wrap} ./missing")).refused("cannot run `./missing`");
    let listing = broker.user().run("faults --format json").json();
    assert_eq!(listing["faults"][0]["arguments"], "error --agent triage");
    assert_eq!([0, 1].map(|index| &listing["faults"][index]["time_left_ms"]), [0, 0]);
}

#[test]
fn the_command_and_what_it_started_end_with_it() {
    let (upstream, witness) = (Upstream::of_json(String::new()), Upstream::of_json(String::new()));
    let user = user_of(&upstream);
    // Every process holds this connection, so it closes when the last has gone.
    let hold = format!("exec 3<>/dev/tcp/{}", witness.url[7..].replace(':', "/"));
    let mut cases = vec![
        ("TERM", "trap \"\" TERM; sleep 600 & echo up; wait"),
        ("TERM", "(trap \"\" TERM; echo up; sleep 600) & wait"),
    ];
    if cfg!(target_os = "linux") {
        cases.push(("KILL", "echo up; exec sleep 600"));
    }
    for (done, (signal, script)) in cases.into_iter().enumerate() {
        let wrap = user.start(&format!("wrap --headless -- bash -c '{hold}; {script}'"));
        wrap.wait_for_stderr("up");
        assert_eq!(witness.seen().closed, done);
        wrap.signal(signal);
        witness.wait_until("the command to end", |seen| seen.closed > done);
    }
}

#[test]
fn any_other_url_can_go_through_it_without_its_credentials() {
    let upstream = Upstream::of_json("{}".into());
    let url = upstream.url.replace("//", "//me:hunter2@") + "/mcp/?key=hunter2";
    let user = user_of(&upstream).with("TOOL_URL", &url);
    user.run("wrap --headless --url-var OTHER -- true").refused("OTHER is not set");
    let wrap =
        user.start("wrap --headless --url-var TOOL_URL -- sh -c 'echo at $TOOL_URL; sleep 600'");
    let line = wrap.wait_for_stderr("at http://");
    let address =
        line.strip_prefix("at http://").and_then(|url| url.strip_suffix("/mcp/")).unwrap();
    super::Connection::to(address).send("GET /mcp/", &[], "").response();
    assert_eq!(upstream.seen().requests[0].second_word(), "/mcp/?key=hunter2");
    let outcome = wrap.stop();
    assert!(!format!("{} {}", outcome.ok(), outcome.stderr).contains("hunter2"));
}

#[test]
fn its_spend_limit_disarms_a_fault_that_would_run_for_ever() {
    let upstream = Upstream::of_json(completion("Fine"));
    let user = user_of(&upstream);
    user.write("again.sh", "until bash triage.sh | grep 'said 200'; do sleep 0.1; done");
    user.write("cheap", question("cheap"));
    let script = "bash triage.sh; cp cheap question; bash again.sh";
    let fault = "error --where model=cheap --for 1h";
    let wrap = format!("wrap --headless --abort-tokens 99 --fault '{fault}' -- sh -c '{script}'");
    let outcome = user.run(&wrap);
    assert!(outcome.stderr.contains("Disarmed every fault: tokens reached"), "{outcome:?}");
    assert_eq!(upstream.seen().requests.len(), 2);
}

#[test]
fn a_recording_holds_no_credential_from_a_prompt_and_on_request_no_text() {
    let upstream = Upstream::of_json(completion(r#"Use {"password":"hunter2"}"#));
    let user = user_of(&upstream);
    let content = r#"Rate my plan: {"api_key": "hunter2"}"#;
    user.write("question", json!({"messages": [{"role": "user", "content": content}]}).to_string());
    for (file, flag, has_text) in [("a.jsonl", "", true), ("b.jsonl", "--no-bodies", false)] {
        user.run(&format!("wrap --headless --record {file} {flag} -- bash triage.sh")).ok();
        let recording = user.read(file);
        assert!(recording.contains("llm_result") && !recording.contains("hunter2"), "{recording}");
        assert_eq!(recording.contains("Rate my plan"), has_text);
    }
}

#[test]
fn a_finding_can_fail_it_and_a_company_s_proxy_is_kept_off_loopback() {
    let upstream = Upstream::of_json(completion("Fine"));
    let user = user_of(&upstream).with("no_proxy", "inside.invalid");
    let script = "echo spared $NO_PROXY; for n in 1 2 3 4 5 6 7 8; do bash triage.sh; done";
    let outcome = user.run(&format!("wrap --headless --fail-on loop -- sh -c '{script}'"));
    assert!(outcome.stderr.contains("spared inside.invalid,127.0.0.1"), "{outcome:?}");
    assert!(outcome.code == Some(1) && !outcome.stderr.contains("command failed"), "{outcome:?}");
}

#[test]
fn a_pass_of_the_command_names_the_findings_that_it_did_not_judge() {
    let upstream = Upstream::of_json(completion("Fine"));
    let script = "for n in 1 2 3 4 5 6 7 8 9; do bash triage.sh; done";
    let line = format!("wrap --headless --fault 'error --times 1' -- sh -c '{script}'");
    let outcome = user_of(&upstream).run(&line);
    let headline =
        "PASS: command (its exit code only; to fail on what was found, add --fail-on loop)";
    assert!(outcome.code == Some(0) && outcome.stdout.contains(headline), "{outcome:?}");
}

#[test]
fn in_the_console_the_command_runs_again_under_the_fault_that_a_key_armed() {
    let upstream = Upstream::of_json(completion("Fine"));
    let user = user_of(&upstream);
    user.write("config.toml", "[[preset]]\nkind = 'error'\nstatus = 503\nagent = 'triage'");
    let mut screen = Screen::open(&user, "wrap --config config.toml -- bash triage.sh");
    screen.wait_for("finished").press("v").wait_for("the model said 200");
    screen.press("1").wait_for("1 FAULT LIVE").press("\r").wait_for("the model said 503");
    assert_eq!(screen.press("q").wait_for_exit(), 0);
}

#[test]
fn the_command_keeps_the_limits_that_it_would_have_had() {
    let user = user_of(&Upstream::of_json(completion("Fine")));
    let mut limited = user.program("sh");
    let script =
        r#"ulimit -Sn 321; exec "$0" wrap --headless -- sh -c 'echo "files: $(ulimit -Sn)"'"#;
    limited.args(["-c", script, env!("CARGO_BIN_EXE_faultdeck")]);
    let outcome = Running::spawn(limited).wait();
    assert!(outcome.stderr.contains("files: 321\n"), "{outcome:?}");
}

#[test]
fn a_command_that_makes_no_call_cannot_be_checked_for_loops() {
    let outcome = User::new().run("wrap --headless --fail-on loop -- true");
    assert!(
        outcome.code == Some(3) && outcome.stdout.contains("loop cannot be judged"),
        "{outcome:?}"
    );
}

#[test]
fn a_crash_of_the_command_is_in_every_report_and_in_the_recording() {
    let user = User::new();
    let outcome =
        user.run("wrap --headless -o r.xml -o r.json --record r.jsonl -- sh -c 'kill -9 $$'");
    assert!(outcome.code == Some(1) && outcome.stdout.starts_with("FAIL: command"), "{outcome:?}");
    assert!(user.read("r.xml").contains("<failure message=\"exit code 137"));
    let live: serde_json::Value = serde_json::from_str(&user.read("r.json")).unwrap();
    let recorded = user.run("report r.jsonl --format json").json();
    assert_eq!([&live, &recorded].map(|it| &it["command"]["exit_code"]), [137, 137]);
}
