//! `faultdeck explore`, around a shell script and on the demo.

use serde_json::{Value, json};

use crate::screen::Screen;
use crate::sidecar::wire::Upstream;
use crate::support::{Broker, Outcome, User};

/// `call TOOL` succeeds if the shop answers 200.
const CLIENT: &str = r#"
call() {
    local address=${SHOP_URL#http://}
    exec 3<>"/dev/tcp/${address/://}"
    printf 'POST /%s HTTP/1.0\r\ncontent-length: 11\r\n\r\n{"order":%s}' "$1" "${2:-7}" >&3
    answer=$(cat <&3)
    [[ ${answer:9:3} == 200 ]]
}
"#;
const WEAK: &str =
    "call weather; call primary || call backup || exit 4; call refund || call refund; true";
const SOUND: &str = "call weather; call primary || call backup; call refund; true";

fn shop(script: &str) -> User {
    let user = User::new().with("SHOP_URL", &Upstream::of_json(r#"{"price":7}"#.to_owned()).url);
    user.write("app.sh", format!("{CLIENT}{script}\n"));
    user
}

fn explore(user: &User, flags: &str) -> Outcome {
    user.run(&format!("explore --url-var SHOP_URL --allow error,lost-ack {flags} -- bash app.sh"))
}

#[track_caller]
fn report(outcome: &Outcome, code: i32) -> Value {
    assert_eq!(outcome.code, Some(code), "{}{}", outcome.stderr, outcome.stdout);
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn it_finds_a_blind_retry_and_an_unguarded_fallback_and_their_files_fail_until_repaired() {
    let user = shop(WEAK);
    let outcome =
        explore(&user, "--effect refund --format json -o r.txt -o r.md -o r.html -o r.xml");
    let found = report(&outcome, 1);
    let [retry, fallback] = &found["weaknesses"].as_array().unwrap()[..] else {
        panic!("{found:#}")
    };
    assert_eq!(
        retry["summary"],
        "When `refund` times out after succeeding, app calls `refund` again."
    );
    assert_eq!(
        [&retry["broke"], &retry["reproduced"], &retry["tries"]],
        [&json!(["duplicate_effect"]), &json!(3), &json!(3)]
    );
    let once = |tool| json!({"kind": "error", "on": "tool", "tool": tool, "times": 1});
    assert_eq!(fallback["faults"], json!([once("primary"), once("backup")]));
    for file in ["r.txt", "r.md", "r.html", "r.xml"] {
        assert!(user.read(file).contains("times out after succeeding"), "{file}");
    }
    assert!(user.read("r.html").contains(r##"class="badge broke" href="#weakness-0""##));

    let run = |weakness: &Value| {
        let file = weakness["experiment"].as_str().unwrap();
        user.run(&format!("run {file} --url-var SHOP_URL -- bash app.sh")).code
    };
    assert_eq!([run(retry), run(fallback)], [Some(1); 2]);
    user.write("app.sh", format!("{CLIENT}{SOUND}"));
    assert_eq!([run(retry), run(fallback)], [Some(0); 2]);
}

#[test]
fn a_sound_script_passes_and_leaves_no_folder() {
    let user = shop(SOUND);
    let found = report(&explore(&user, "--effect refund --format json"), 0);
    let cells = found["coverage"].as_array().unwrap();
    assert!(cells.len() == 2 && cells.iter().all(|cell| cell["outcome"] == "held"), "{found:#}");
    assert!(!user.path("weaknesses").exists());
}

#[test]
fn giving_up_after_three_tries_is_no_weakness_however_the_faults_share_them() {
    let user = shop("call weather || call backup 1 || call backup 2 || call backup 3");
    let outcome = user.run("explore --url-var SHOP_URL --allow error --format json -- bash app.sh");
    let found: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(found["weaknesses"], json!([]), "{found:#}");
    assert!(found["coverage"].to_string().contains("tried 3 times"), "{found:#}");
}

#[test]
fn a_repeat_whose_effect_is_unknown_is_not_called_held() {
    let found = report(
        &explore(&shop("call weather; call refund || call refund; true"), "--format json"),
        0,
    );
    let cell = &found["coverage"][1];
    assert_eq!([&cell["kind"], &cell["outcome"]], ["lost-ack", "not_judged"]);
    assert!(cell.to_string().contains("--effect refund"), "{cell}");
}

#[test]
fn an_effect_that_is_repeated_with_other_arguments_is_no_pass() {
    let user = shop("call weather; call refund 1 || call refund 2; true");
    let found = report(&explore(&user, "--effect refund --format json"), 3);
    assert!(found["coverage"][1].to_string().contains("with other arguments"), "{found:#}");
}

#[test]
fn a_tool_that_the_model_asks_for_is_hit_where_it_calls_out() {
    let function = json!({"name": "refund", "arguments": "{}"});
    let message = json!({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]});
    let model = Upstream::of_json(json!({"choices": [{"message": message}]}).to_string());
    let ask = r#"ask() {
        local url=${OPENAI_BASE_URL#http://} body="{\"model\":\"m\",\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}$1]}"
        local address=${url%%/*}
        exec 3<>"/dev/tcp/${address/://}"
        printf 'POST /v1/chat/completions HTTP/1.0\r\ncontent-length: %d\r\n\r\n%s' ${#body} "$body" >&3
        cat <&3
    }"#;
    let result = json!({"role": "tool", "tool_call_id": "c", "content": "done"});
    let user = shop(&format!("{ask}\nask; call refund || call refund; ask ',{message},{result}'"));
    let user = user.with("OPENAI_BASE_URL", &format!("{}/v1", model.url));
    let line =
        "explore --url-var SHOP_URL --allow lost-ack --effect refund --format json -- bash app.sh";
    assert_eq!(report(&user.run(line), 1)["weaknesses"][0]["broke"], json!(["duplicate_effect"]));
}

#[test]
fn a_probe_of_the_user_s_file_finds_what_the_exit_code_hides() {
    let user = shop("call weather && touch done || rm -f done");
    user.write("checks.toml", "[[probe]]\nname = 'it is done'\ncommand = ['test', '-e', 'done']");
    let found = report(&explore(&user, "--with checks.toml --format json"), 1);
    assert_eq!(found["weaknesses"][0]["broke"], json!(["it is done"]));
    let file = found["weaknesses"][0]["experiment"].as_str().unwrap();
    let rerun = user.run(&format!("run {file} --url-var SHOP_URL -- bash app.sh"));
    assert!(rerun.code == Some(1) && user.read(file).contains("folder"), "{rerun:?}");
}

#[test]
fn a_baseline_that_is_broken_or_empty_cannot_be_judged() {
    for (script, reason) in [
        ("call weather; echo out of cheese; exit 3", "broken with no fault"),
        ("true", "no call came through"),
        ("call weather; mkdir state", "broken with no fault"),
    ] {
        let found = report(&explore(&shop(script), "--format json"), 3);
        assert!(found["reasons"].to_string().contains(reason), "{script}: {found:#}");
    }
}

#[test]
fn a_dry_run_lists_the_same_plan_for_the_same_seed_and_breaks_nothing() {
    let user = shop("for tool in a b c d; do call $tool || touch failed; done");
    let plan = |seed| {
        report(&explore(&user, &format!("--dry-run --seed {seed} --format json")), 0)["plan"]
            .clone()
    };
    let first = plan(1);
    assert_eq!((first.as_array().unwrap().len(), &first), (8, &plan(1)));
    assert!(explore(&user, "--dry-run").ok().contains("8 trials would take about"));
    assert!(!user.path("failed").exists());
}

#[test]
fn ctrl_c_still_writes_what_was_found() {
    let user = shop("call weather || exit 1; call slow || sleep 600; true");
    let seeds = (0..20).map(|seed| format!("--allow error --seed {seed} --url-var SHOP_URL"));
    let is_weather_first = |flags: &String| {
        user.run(&format!("explore {flags} --dry-run -- bash app.sh")).ok().contains("1  `weather`")
    };
    let flags = seeds.into_iter().find(is_weather_first).unwrap();
    let running =
        user.start(&format!("explore {flags} --timeout 10m --format json -- bash app.sh"));
    running.wait_for_stderr("Weakness: ");
    running.signal("INT");
    let found = report(&running.wait(), 1);
    assert!(user.read(found["weaknesses"][0]["experiment"].as_str().unwrap()).contains("weather"));
}

#[test]
fn the_map_fills_in_and_enter_opens_a_cell_s_evidence() {
    let user = shop("call weather || exit 4");
    let mut screen = Screen::open(&user, "explore --url-var SHOP_URL --allow error -- bash app.sh");
    screen
        .wait_for("DONE")
        .wait_for("[×")
        .press("\r")
        .wait_for("Remedy")
        .wait_for("weather fails")
        .press("q");
    assert_eq!(screen.wait_for_exit(), 1);
}

#[test]
fn a_user_s_bus_needs_an_agent_and_an_interceptor() {
    let broker = Broker::start();
    broker.user().run("explore").refused("--agent GLOB");
    assert!(broker.user().run("explore --agent a --share 0").stderr.contains("1% to 100%"));
    let found =
        report(&broker.user().run("explore --agent 'claims-*' --warmup 1s --format json"), 3);
    assert!(
        found["reasons"].to_string().contains("no interceptor answers for `claims-*`"),
        "{found:#}"
    );
}
