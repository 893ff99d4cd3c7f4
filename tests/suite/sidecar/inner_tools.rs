//! Tools that run inside the agent, whose results the sidecar meets in the next prompt.

use serde_json::{Value, json};

use super::app::{Agent, App, calls, result_of, says, user};
use crate::support::findings;

const CLERK: Agent = Agent("Sort out the charges.", &["read", "refund"]);
const INVOICE: &str = "{'total': 27}";

/// The tool results in the last prompt that reached the model.
fn results_seen(app: &App) -> Vec<String> {
    let request = app.upstream.seen().requests.last().unwrap().json();
    let results = request["messages"].as_array().unwrap().iter().filter(|it| it["role"] == "tool");
    results.map(|it| it["content"].as_str().unwrap().to_owned()).collect()
}

fn three_reads(app: &App, task: &str) -> Vec<String> {
    let mut history = vec![user(task)];
    (0..3).for_each(|_| app.use_tool(CLERK, &mut history, "read", INVOICE));
    app.ask(CLERK, &history, &says("Done"));
    results_seen(app)
}

#[test]
fn a_changed_result_stays_changed_in_later_prompts_and_its_like_do_not() {
    let app = App::start("", "");
    for (fault, changed) in [
        (
            "error --on tool --status 503",
            "Error 503: The service is unavailable (injected by faultdeck)",
        ),
        ("set --tool read --field total --value 0", r#"{"total": 0}"#),
        ("drift --tool re* --mode string", r#"{"total": "27"}"#),
        ("malformed --on tool --mode empty", ""),
    ] {
        app.broker.user().run(&format!("arm {fault} --nth 2 --times 1")).ok();
        assert_eq!(three_reads(&app, fault), [INVOICE, changed, INVOICE]);
    }
    let (_, report) = app.finish();
    assert_eq!([0, 1, 2, 3].map(|place| &report["faults"][place]["hits"]), [1; 4]);
}

#[test]
fn a_fault_that_does_not_ask_for_tools_leaves_their_results_alone() {
    let app = App::start("", "");
    app.broker.user().run("arm set --field total --value 0").ok();
    app.broker.user().run("arm error --tool refund").ok();
    assert_eq!(three_reads(&app, "Check"), [INVOICE; 3]);
}

#[test]
fn an_effect_whose_result_a_fault_hid_counts_but_one_that_failed_does_not() {
    for (first_result, repeats) in [("Paid", 1), ("Error: the bank is closed", 0)] {
        let app = App::start("", "--effect refund");
        app.broker.user().run("arm error --tool refund --nth 1 --times 1").ok();
        let mut history = vec![user("Refund me")];
        app.use_tool(CLERK, &mut history, "refund", first_result);
        app.use_tool(CLERK, &mut history, "refund", "Paid");
        app.ask(CLERK, &history, &says("Done"));
        let (_, report) = app.finish();
        assert_eq!(findings(&report, "duplicate_effect").len(), repeats, "{report}");
    }
}

#[test]
fn a_retried_prompt_with_another_result_shows_that_the_tool_ran_again() {
    let first = "Paid, with receipt 1";
    for (second, repeats) in [("Paid, with receipt 2", 1), (first, 0), ("Paid, w…", 0)] {
        let app = App::start("", "--effect refund");
        let call = calls("refund", &json!({"invoice": 1}));
        app.ask(CLERK, &[user("Refund me")], &call);
        app.broker.user().run("arm error --on llm --times 1").ok();
        for result in [first, second] {
            let history = [user("Refund me"), call.clone(), result_of(&call, result)];
            app.ask(CLERK, &history, &says("Done"));
        }
        let (_, report) = app.finish();
        assert_eq!(findings(&report, "duplicate_effect").len(), repeats, "{second}: {report}");
    }
}

#[test]
fn a_tool_that_is_seen_on_the_wire_is_one_call_and_is_hit_once() {
    let app = App::start("", "--effect refund");
    app.broker.user().run("arm malformed --on tool --mode fence").ok();
    let call = calls("shop_refund", &json!({"invoice": 1}));
    app.ask(CLERK, &[user("Refund me")], &call);
    let params = json!({"name": "refund", "arguments": {"invoice": 1}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    app.proxy.post("/mcp", &[], request.to_string());
    let over_http = calls("read", &json!({}));
    let mut history = vec![user("Refund me"), call.clone(), result_of(&call, "as it came")];
    app.ask(CLERK, &history, &over_http);
    app.proxy.post("/invoices", &[], "{}");
    history.extend([over_http.clone(), result_of(&over_http, "as it came")]);
    app.ask(CLERK, &history, &says("Done"));
    assert_eq!(results_seen(&app), ["as it came"; 2]);
    app.broker.user().run("disarm --all").ok();

    let (events, report) = app.finish();
    let is_refund =
        |event: &&Value| event["tool"].as_str().is_some_and(|it| it.ends_with("refund"));
    let refunds: Vec<_> = events.iter().filter(is_refund).map(|event| &event["type"]).collect();
    assert_eq!(refunds, ["tool_call", "tool_result"]);
    assert_eq!((&report["faults"][0]["hits"], &report["findings"]), (&json!(2), &json!([])));
}

#[test]
fn a_hand_off_is_no_tool_to_break_but_a_tool_with_such_a_name_is() {
    let app = App::start("", "");
    app.broker.user().run("arm malformed --on tool --mode empty").ok();
    let mut history = vec![user("Help")];
    app.use_tool(CLERK, &mut history, "transfer_to_savings", "moved");
    app.use_tool(CLERK, &mut history, "transfer_to_manager", "handed over");
    app.ask(Agent("Calm the customer.", &[]), &history, &says("Done"));
    assert_eq!(results_seen(&app), ["", "handed over"]);
}

#[test]
fn a_call_on_the_wire_that_lost_its_answer_and_is_made_again_is_one_duplicate() {
    for (fault, repeats) in [("lost-ack", 1), ("error", 0)] {
        let app = App::start("", "--effect refund");
        app.broker.user().run(&format!("arm {fault} --tool refund --times 1")).ok();
        let call = calls("shop_refund", &json!({"invoice": 1}));
        app.ask(CLERK, &[user("Refund me")], &call);
        for id in [1, 2] {
            let params = json!({"name": "refund", "arguments": {"invoice": 1}});
            let request =
                json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
            app.proxy.post("/mcp", &[], request.to_string());
        }
        app.ask(CLERK, &[user("Refund me"), call.clone(), result_of(&call, "done")], &says("Done"));
        let (_, report) = app.finish();
        assert_eq!(findings(&report, "duplicate_effect").len(), repeats, "{report}");
    }
}

#[test]
fn a_task_that_is_begun_again_after_a_failure_repeats_its_effects_and_one_after_a_success_does_not()
{
    for (fault, repeats) in [("error", 1), ("latency --delay 1ms", 0)] {
        let app = App::start("", "--effect refund");
        app.broker.user().run(&format!("arm {fault} --on llm --nth 2 --times 1")).ok();
        for _ in 0..2 {
            let mut history = vec![user("Refund me")];
            app.use_tool(CLERK, &mut history, "refund", "Paid");
            app.ask(CLERK, &history, &says("Done"));
        }
        let (_, report) = app.finish();
        assert_eq!(findings(&report, "duplicate_effect").len(), repeats, "{fault}");
    }
}

#[test]
fn a_reworded_retry_of_an_effect_leaves_a_doubt_and_another_order_does_not() {
    for (order, is_in_doubt) in [(17, true), (18, false)] {
        let app = App::start("", "--effect refund");
        app.broker.user().run("arm error --tool refund --times 1").ok();
        let mut history = vec![user("Refund me")];
        for (order, reason) in [(17, "it broke"), (order, "it broke (retry)")] {
            let call = calls("refund", &json!({"order": order, "reason": reason}));
            app.ask(CLERK, &history, &call);
            history.extend([call.clone(), result_of(&call, "Paid")]);
        }
        app.ask(CLERK, &history, &says("Done"));
        let (_, report) = app.finish();
        assert_eq!(report["detectors"].to_string().contains("may have been a repeat"), is_in_doubt);
    }
}
