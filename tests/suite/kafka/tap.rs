//! What the tap must get right on a real log.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use faultdeck::Interceptor;

use super::{kcat, sasl, tool, unique, variable};
use crate::control::Agent;
use crate::support::{User, eventually, repository};
use crate::watch::{agents, event, from_and_topic_choose_what_is_read, report_after};

fn watch_flags(topic: &str) -> String {
    format!("watch --record run.jsonl --namespace {topic}-own --topic '{topic}*'")
}

#[test]
#[ignore = "needs scripts/kafka"]
fn from_and_topic_choose_what_is_read_from_kafka() {
    from_and_topic_choose_what_is_read(&variable("KAFKA_PLAIN"), &unique("orders"));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn later_topics_and_partitions_transactions_and_odd_headers_are_all_read() {
    let (plain, topic) = (variable("KAFKA_PLAIN"), unique("orders"));
    let user = User::on(&plain);
    let watch = user.headless(&watch_flags(&topic));
    for agent in ["first", "second"] {
        kcat(&plain, &format!("-t {topic} -p 0 -X transactional.id={topic}"), &event(agent));
    }
    tool(&format!("topics --alter --topic {topic} --partitions 5"));
    kcat(&plain, &format!("-t {topic} -p 4 -z lz4"), &event("third"));
    user.write("event", event("fourth"));
    let mut odd = user.program("kcat");
    odd.args(["-P", "-b", &plain, "-t", &topic, "-H"])
        .arg(OsStr::from_bytes(b"\xff\xfe=1"))
        .arg("event");
    assert!(odd.status().unwrap().success());

    let report = report_after(&user, watch, &["first", "second", "third", "fourth"]);
    assert_eq!((&report["events"], &report["gap_count"]), (&4.into(), &0.into()));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_is_made_anew_while_the_tap_is_stopped_is_a_reported_gap() {
    let (plain, topic) = (variable("KAFKA_PLAIN"), unique("orders"));
    let user = User::on(&plain);
    let watch = user.headless(&watch_flags(&topic));
    kcat(&plain, &format!("-t {topic} -p 0"), &[event("a"), event("b"), event("last")].join("\n"));
    eventually("the first events", || user.read("run.jsonl").contains("last").then_some(()));
    watch.signal("STOP");
    tool(&format!("topics --delete --topic {topic}"));
    kcat(&plain, &format!("-t {topic} -p 0"), &event("reborn"));
    watch.signal("CONT");
    let report = report_after(&user, watch, &["reborn", "was deleted"]);
    assert_eq!((&report["events"], &report["gaps"][0]["topic"]), (&4.into(), &topic.into()));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_that_may_not_be_read_is_said_to_be_so_and_the_rest_is_read() {
    let (plain, topic) = (variable("KAFKA_PLAIN"), unique("orders"));
    tool(&format!(
        "acls --add --deny-principal User:watcher --operation Read --topic {topic}-private"
    ));
    kcat(&plain, &format!("-t {topic}-private"), &event("hidden"));
    kcat(&plain, &format!("-t {topic}-public"), &event("shop"));
    let user = User::new();
    let watch = user.headless(&format!(
        "{} --from start {}",
        watch_flags(&topic),
        sasl("PLAIN", "watcher", "watcher-secret")
    ));
    watch.wait_for_stderr("not authorised to read");
    let report = report_after(&user, watch, &["shop"]);
    assert_eq!((agents(&report), &report["gap_count"]), (vec!["shop"], &1.into()));
}

/// A broker of this test's own, which it may restart.
struct OwnKafka(tempfile::TempDir);

impl OwnKafka {
    const PORT: &str = "19192";

    fn run(&self, action: &str) -> bool {
        let mut script = Command::new(repository("scripts/kafka"));
        script.arg(action).arg(self.0.path()).env("FAULTDECK_KAFKA_PORT", Self::PORT);
        script.output().unwrap().status.success()
    }
}

impl Drop for OwnKafka {
    fn drop(&mut self) {
        self.run("stop");
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn the_tap_and_an_interceptor_carry_on_after_a_broker_restart() {
    let kafka = OwnKafka(tempfile::tempdir().unwrap());
    assert!(kafka.run("start"));
    let plain = format!("127.0.0.1:{}", OwnKafka::PORT);
    let (user, agent) =
        (User::on(&plain), Agent::start(Interceptor::builder("payment").bus(&plain)));
    let watch = user.headless("watch --record run.jsonl");
    kcat(&plain, "-t orders", &event("before"));
    eventually("the first event", || user.read("run.jsonl").contains("before").then_some(()));

    assert!(kafka.run("stop"));
    watch.wait_for_stderr("disconnected");
    assert!(kafka.run("start"));
    kcat(&plain, "-t orders", &event("after"));
    watch.wait_for_stderr("Connected again");
    let report = report_after(&user, watch, &["after"]);
    assert_eq!((&report["events"], &report["gap_count"]), (&2.into(), &0.into()));
    user.run("arm error");
    eventually("the fault", || agent.call_fails().then_some(()));
}
