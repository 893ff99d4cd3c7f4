//! Ways in, and the rights that each job needs.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use faultdeck::Interceptor;

use super::{kcat, sasl, tool, unique, variable};
use crate::control::Agent;
use crate::main_job::each_fault_leads_to_its_finding;
use crate::support::User;
use crate::watch::{agents, event, report_after};

fn token_file(user: &User) {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let claims = format!(r#"{{"sub":"watcher","iat":{now},"exp":{}}}"#, now + 600);
    let parts = [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    user.write("my token", parts.join("."));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_read_only_principal_sees_kcat_s_events_by_every_mechanism_and_leaves_no_trace() {
    let (plain, ca) = (variable("KAFKA_PLAIN"), variable("KAFKA_CA"));
    let (topic, prefix) = (unique("orders"), unique("faultdeck"));
    kcat(&plain, &format!("-t {topic}"), &event("before"));
    let ways = [
        format!("--bus {plain}"),
        sasl("PLAIN", "watcher", "watcher-secret"),
        sasl("scram-sha-256", "watcher", "watcher-secret"),
        sasl("SCRAM-SHA-512", "watcher", "watcher-secret"),
        // This principal has no right on any group.
        sasl("PLAIN", "scoped", "scoped-secret"),
        format!(
            "--bus {} -X security.protocol=SASL_SSL -X 'ssl.ca.location={ca}' \
             -X 'sasl.oauthbearer.token.command=cat \"my token\"'",
            variable("KAFKA_SASL"),
        ),
        format!(
            "--bus {} -X security.protocol=SSL -X 'ssl.ca.location={ca}' \
             -X 'ssl.certificate.location={}' -X 'ssl.key.location={}'",
            variable("KAFKA_MTLS"),
            variable("KAFKA_CLIENT_CERT"),
            variable("KAFKA_CLIENT_KEY"),
        ),
    ];
    for way in ways {
        let user = User::new();
        token_file(&user);
        let flags = format!(
            "--topic {topic} --namespace {prefix} --group-prefix {prefix} --record run.jsonl"
        );
        let watch = user.headless(&format!("watch {way} {flags}"));
        kcat(&plain, &format!("-t {topic} -z zstd"), &event("shop"));
        let report = report_after(&user, watch, &["shop"]);
        assert_eq!((agents(&report), &report["gap_count"]), (vec!["shop"], &0.into()), "{way}");
        assert!(!user.read("run.jsonl").contains("-secret"));
    }
    assert!(!tool("groups --list").contains(&prefix));
    assert!(!tool("topics --list").contains(&prefix));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_failure_to_get_in_is_one_line_with_its_cause_and_no_password() {
    let (secure, mutual, ca) =
        (variable("KAFKA_SASL"), variable("KAFKA_MTLS"), variable("KAFKA_CA"));
    for (flags, cause) in [
        (sasl("PLAIN", "watcher", "hunter2"), "check the credentials"),
        (sasl("SCRAM-SHA-512", "watcher", "hunter2"), "check the credentials"),
        (format!("--bus {secure} -X security.protocol=SSL"), "ssl.ca.location"),
        (format!("--bus {secure}"), "security.protocol"),
        (
            format!("--bus {mutual} -X security.protocol=SSL -X 'ssl.ca.location={ca}'"),
            "ssl.certificate.location",
        ),
        (sasl("PLAIN", "watcher", "watcher-secret") + " --topic no-such-topic", "does not exist"),
    ] {
        let user = User::new();
        let outcome = user.run(&format!("watch --headless {flags}"));
        outcome.refused(cause);
        let logs = std::fs::read_dir(user.path(".local/state/faultdeck")).unwrap();
        let logs: String =
            logs.map(|log| std::fs::read_to_string(log.unwrap().path()).unwrap()).collect();
        assert!(!(outcome.stderr + &logs).contains("hunter2"));
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn arming_needs_our_topics_and_the_right_to_write_them() {
    let (user, namespace) = (User::new(), unique("faultdeck"));
    let as_user = |name: &str| {
        format!("--namespace {namespace} {}", sasl("PLAIN", name, &format!("{name}-secret")))
    };
    let create = format!("kafka-topics.sh --create --topic {namespace}.control --partitions 1");
    user.run(&format!("arm error {}", as_user("operator"))).refused(&create);

    let agent = Agent::start(
        Interceptor::builder("payment").bus(&variable("KAFKA_PLAIN")).namespace(&namespace),
    );
    let control = tool(&format!("topics --describe --topic {namespace}.control"));
    for setting in ["PartitionCount: 1", "retention.ms=604800000", "LogAppendTime"] {
        assert!(control.contains(setting), "{control}");
    }
    user.run(&format!("arm error {}", as_user("watcher"))).refused("needs Write");
    let id = user.run(&format!("arm error {}", as_user("operator"))).ok().to_owned();
    assert!(agent.call_fails());
    assert!(user.run(&format!("faults {}", as_user("watcher"))).ok().contains(&id));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn over_sasl_and_tls_each_fault_leads_to_its_finding() {
    let flags = format!(
        "--namespace {} {}",
        unique("faultdeck"),
        sasl("SCRAM-SHA-256", "admin", "admin-secret")
    );
    each_fault_leads_to_its_finding(&User::new(), &flags);
}
