//! `faultdeck run` on a user's own system.

mod reports;
mod shop;
mod stopping;

use serde_json::Value;
use shop::{Billing, Shop};

use crate::support::{Broker, Outcome, User, findings};

const PHASES: &str = "warmup = '2s'\ncooldown = '3s'\n";
const DUPLICATES: &str = "[[fault]]\nkind = 'duplicate'\nagent = 'billing'\non = 'consume'\n";
const BOOKS: &str = r#"
[[probe]]
name = "no order is charged twice"
command = ["sh", "-c", "echo $FAULTDECK_PHASE >> probed; ! uniq -d books.txt | grep .", "hunter2"]
"#;

#[track_caller]
fn report(outcome: &Outcome, code: i32, verdict: &str, reason: &str) -> Value {
    assert_eq!(outcome.code, Some(code), "{outcome:#?}");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let reasons = report["experiment"]["reasons"].to_string();
    assert!(report["verdict"] == verdict && reasons.contains(reason), "{:#}", report["experiment"]);
    report
}

fn duplicates(billing: Billing, flags: &str) -> (Shop, Outcome) {
    let shop = Shop::open(billing);
    let expectations = "[expect]\nduplicate_effect = 0\nlost_event = 0\ncompleted = '100%'\n\
                        latency_p99 = '1m'\ncost = 50\n[prices]\nhome-grown = { input = 1, output = 2 }";
    let file = format!("{PHASES}{DUPLICATES}rate = '50%'\nfor = '3s'\n{expectations}\n{BOOKS}");
    shop.user.write("twice.toml", file);
    let outcome =
        shop.user.run(&format!("run twice.toml --format json --record run.jsonl {flags}"));
    (shop, outcome)
}

#[test]
fn careless_billing_fails_as_its_books_show_and_the_recording_says_the_same() {
    let (shop, outcome) = duplicates(Billing::Careless, "-o out/junit.xml -o out/page.html");
    let (user, live) =
        (&shop.user, report(&outcome, 1, "fail", "no order is charged twice: exit code 1"));
    assert_eq!(live["experiment"]["expectations"][0]["value"], shop.charged_twice() as f64);
    assert_eq!(findings(&live, "duplicate_effect")[0]["fault"], live["faults"][0]["id"]);
    assert!(outcome.stderr.contains("Failed: duplicate_effect"), "{}", outcome.stderr);
    assert!(user.read("out/junit.xml").contains(r#"tests="7" failures="3" errors="0""#));

    // A colleague's settings change nothing, and the probe's command stayed at home.
    user.write("theirs.toml", "[detect]\nmute = ['*']");
    let offline = user.run("report run.jsonl --config theirs.toml --format json -o again.html");
    assert_eq!(report(&offline, 1, "fail", ""), live);
    assert_eq!(user.read("again.html"), user.read("out/page.html"));
    assert_eq!(user.read("probed"), "before\nafter\n");
    assert!(!user.read("run.jsonl").contains("hunter2"));
}

#[test]
fn idempotent_billing_passes_but_not_from_a_recording_that_was_cut() {
    let (shop, outcome) = duplicates(Billing::Idempotent, "--seed 5");
    let live = report(&outcome, 0, "pass", "");
    let ledger = &live["experiment"]["ledger"];
    assert!(ledger["sent"].as_u64() > Some(10) && ledger["handled"] == ledger["sent"], "{ledger}");
    assert!(live["faults"][0]["arguments"].as_str().unwrap().ends_with("--seed 5"));
    assert_eq!(shop.charged_twice(), 0);

    let recording = shop.user.read("run.jsonl");
    shop.user.write("cut.jsonl", &recording[..recording.find(r#"{"enter":"probes"}"#).unwrap()]);
    report(&shop.user.run("report cut.jsonl --format json"), 3, "inconclusive", "recording ends");
}

#[test]
fn the_ledger_counts_exactly_the_dropped_orders_as_lost() {
    let shop = Shop::open(Billing::Idempotent);
    let fault = "[[fault]]\nkind = 'drop'\non = 'consume'\nrate = '50%'\nfor = '3s'";
    shop.user.write(
        "e.toml",
        format!("warmup = '2s'\ncooldown = '8s'\n{fault}\n[expect]\nlost_event = 0"),
    );
    let live = report(&shop.user.run("run e.toml --format json"), 1, "fail", "lost_event");
    let ledger = &live["experiment"]["ledger"];
    // The last hit may fall in the first instant of the cooldown, outside the ledger.
    let (hits, lost) =
        (live["faults"][0]["hits"].as_u64().unwrap(), ledger["lost"].as_u64().unwrap());
    assert!(lost > 0 && lost <= hits, "{ledger} of {hits}");
    for missing in ledger["missing"].as_array().unwrap() {
        assert!(!shop.charges().contains(&missing["event"].to_string()), "{missing}");
    }
}

#[test]
fn a_fault_that_hits_nothing_is_inconclusive_and_a_dry_run_foretells_it() {
    let shop = Shop::open(Billing::Careless);
    let idle = "[[fault]]\nkind = 'drop'\nagent = 'biling'\nfor = '1s'\n";
    let file = format!(
        "{PHASES}{DUPLICATES}for = '1s'\nwhere = 'eventType=Refund'\n{idle}[expect]\ncost = 1"
    );
    shop.user.write("e.toml", file);
    let dry = shop.user.run("run e.toml --dry-run");
    for line in [
        "interceptors: billing\n  matches 0 of",
        "interceptors: none matches; listening: billing",
        "cannot be judged so far",
        "A real run watches for longer",
    ] {
        assert!(dry.ok().contains(line), "{}", dry.ok());
    }
    assert!(shop.user.run("faults").ok().starts_with("No fault"));

    let live =
        report(&shop.user.run("run e.toml --format json"), 3, "inconclusive", "had no hit; check");
    let reasons = live["experiment"]["reasons"].to_string();
    assert!(
        reasons.contains("no interceptor answered; for its `agent`, did you mean `billing`?")
            && reasons.contains("had no price"),
        "{reasons}"
    );
}

#[test]
fn a_broken_steady_state_or_a_quiet_bus_arms_nothing() {
    let (shop, quiet) = (Shop::open(Billing::Careless), Broker::start());
    let file = format!("{PHASES}{DUPLICATES}[[probe]]\ncommand = ['false']");
    let users = [(&shop.user, "steady state is broken"), (&quiet.user(), "no traffic")];
    let runs = users.map(|(user, reason)| {
        user.write("e.toml", &file);
        (user.start("run e.toml --format json"), reason)
    });
    for (run, reason) in runs {
        assert_eq!(
            report(&run.wait(), 3, "inconclusive", reason)["faults"],
            Value::Array(Vec::new())
        );
    }
}

#[test]
fn mistakes_are_refused_before_anything_connects() {
    let user = User::new();
    user.write("e.toml", format!("\u{feff}{DUPLICATES}").replace('\n', "\r\n"));
    assert!(
        user.run("run e.toml --dry-run").ok().contains("duplicate --agent billing --on consume")
    );
    user.run("run e.toml").refused("no bus is given");
    user.run("run absent.toml").refused("absent.toml: cannot open it");
    user.run("run e.toml -o report.pdf").refused("end its name with");
    user.run("run e.toml --record r.json -o r.json").refused("another use");
    user.write("e.toml", format!("{DUPLICATES}[detect.stall]\ntimeot = '1s'"));
    user.run("run e.toml").refused("e.toml: line 6: unknown key `timeot`; did you mean `timeout`?");
}
