//! Avro on the embedded broker, with a registry on the loopback.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::producer::FutureRecord;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::sidecar::tls::{certificate, key, trust};
use crate::sidecar::wire::{Connection, Http, Upstream, closed_port};
use crate::support::{Broker, Outcome, User, Writer, eventually, findings};

const CLAIM: &str = r#"{"type":"record","name":"Claim","fields":[{"name":"msgId","type":"string"},
    {"name":"producer","type":"string"}, {"name":"email","type":"string"}]}"#;

fn answer_with_claim(_: &Http, peer: &mut Connection) {
    peer.answer(200, &[], json!({ "schema": CLAIM }).to_string());
}

/// Framed with the id 7. `id` has two letters.
fn claim(id: &str) -> Vec<u8> {
    [b"\0\0\0\0\x07\x04", id.as_bytes(), b"\x10reviewer\x0aann@x"].concat()
}

fn with_login(url: &str) -> String {
    url.replace("//", "//key:hunter2@")
}

/// Watches twelve JSON events, and then these keys and bodies on the topic `claims`.
fn watched(user: &User, broker: &Broker, flags: &str, records: &[(&str, Vec<u8>)]) -> Outcome {
    let watch = user.headless(&format!("watch --record run.jsonl {flags}"));
    let writer = Writer::to(&broker.url);
    (0..12).for_each(|n| writer.send("plain", format!(r#"{{"id":"e{n}","agent":"shop"}}"#)));
    for (key, body) in records {
        writer.send_record(FutureRecord::to("claims").key(key.as_bytes()).payload(&body[..]));
    }
    eventually("the records", || {
        let count =
            |topic| user.read("run.jsonl").matches(&format!(r#""topic":"{topic}""#)).count();
        (count("plain") == 12 && count("claims") == records.len()).then_some(())
    });
    watch.stop()
}

fn summaries(report: &Value) -> Vec<&str> {
    findings(report, "duplicate_key").iter().map(|it| it["summary"].as_str().unwrap()).collect()
}

fn assert_no_password(user: &User, outcome: &Outcome) {
    let logs = std::fs::read_dir(user.path(".local/state/faultdeck")).unwrap();
    let logs: String =
        logs.map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let all = format!("{outcome:?}{logs}{}", user.read("run.jsonl"));
    assert!(!all.contains("hunter2") && !all.contains(&BASE64_STANDARD.encode("key:hunter2")));
}

#[test]
fn a_recording_replays_without_the_registry_and_a_redacted_one_has_no_raw_bytes() {
    let registry = Upstream::start(answer_with_claim);
    for redaction in ["", "--redact email"] {
        let broker = Broker::start();
        let user = broker.user();
        let flags = format!("--schema-registry {} {redaction}", with_login(&registry.url));
        let records = [("a", claim("m1")), ("b", claim("m2")), ("c", claim("m1"))];
        let live = watched(&user, &broker, &flags, &records);
        let asked = registry.seen().requests.len();
        for report in [live.json(), user.run("report run.jsonl --format json").json()] {
            assert_eq!(summaries(&report), ["reviewer sent m1 twice; the payloads match"]);
            assert_eq!(report["unreadable"], 0);
        }
        assert_eq!(registry.seen().requests.len(), asked);
        assert_eq!(user.read("run.jsonl").contains("ann@x"), redaction.is_empty());
        assert!(!user.read("run.jsonl").contains("base64"));
        assert_no_password(&user, &live);
    }
}

#[test]
fn what_a_dead_or_silent_registry_leaves_unread_makes_a_check_inconclusive() {
    let ((closed, _kept), silent) = (closed_port(), Upstream::start(|_, _| {}));
    for url in [format!("http://{closed}"), silent.url] {
        let broker = Broker::start();
        let user = broker.user();
        let gate = "--fail-on duplicate_key";
        let flags = format!("--schema-registry {} --redact email {gate}", with_login(&url));
        let live = watched(&user, &broker, &flags, &[("a", claim("m1"))]);
        for outcome in [&live, &user.run(&format!("report run.jsonl {gate}"))] {
            assert_eq!(outcome.code, Some(3), "{outcome:#?}");
            assert!(outcome.stderr.contains("schema 7 is unavailable"), "{outcome:#?}");
        }
        assert!(!user.read("run.jsonl").contains("ann@x"));
        assert_no_password(&user, &live);
    }
}

#[test]
fn without_a_schema_only_equal_bytes_under_one_key_are_duplicates_and_a_file_reads_the_rest() {
    let broker = Broker::start();
    let user = broker.user();
    let records = [("a", "m1"), ("a", "m2"), ("b", "m2"), ("a", "m1")];
    let report = watched(&user, &broker, "", &records.map(|(key, id)| (key, claim(id)))).json();
    assert_eq!(summaries(&report), ["claims sent one record twice; the payloads match"]);
    user.write("claim.avsc", CLAIM);
    user.write("c.toml", "[schemas]\n7 = 'claim.avsc'");
    for flags in ["--schema 7=claim.avsc", "--schema claims=claim.avsc", "--config c.toml"] {
        let report = user.run(&format!("report run.jsonl --format json {flags}")).json();
        assert_eq!((summaries(&report).len(), &report["unreadable"]), (2, &json!(0)), "{flags}");
        let checkup = user.run(&format!("doctor run.jsonl {flags}"));
        assert!(checkup.ok().contains("Topic claims: Avro (4)\n"), "{checkup:#?}");
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

fn registry_over_mutual_tls() -> Upstream {
    #[expect(deprecated, reason = "it is the provider that faultdeck has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ours", "ours").into()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("server", "ours").into()], key("server"));
    let config = Arc::new(config.unwrap());
    Upstream::over(
        move |tcp| Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp)),
        answer_with_claim,
    )
}

#[test]
fn the_config_file_gives_certificates_and_a_token_to_its_own_registry_alone() {
    let (registry, other, user) =
        (registry_over_mutual_tls(), Upstream::start(answer_with_claim), User::new());
    let body = String::from_utf8(claim("m1")).unwrap();
    let message = json!({"topic": "claims", "partition": "0", "offset": "0", "body": body});
    let message = json!({"at": 1, "message": message});
    user.write(
        "run.jsonl",
        format!("{{\"faultdeck_recording\":1}}\n{message}\n{{\"end\":true}}\n"),
    );
    user.write("me.pem", pem("CERTIFICATE", &certificate("me", "ours")));
    user.write("me.key", pem("PRIVATE KEY", key("me").secret_der()));
    user.write("token", "hunter2\r\n");
    let url = registry.url.replace("http", "https");
    let files =
        "ca_file = 'ca.pem'\ncert_file = 'me.pem'\nkey_file = 'me.key'\ntoken_file = 'token'";
    user.write("c.toml", format!("[schema_registry]\nurl = '{url}'\n{files}"));
    let report =
        |flags: &str| user.run(&format!("report run.jsonl --config c.toml --format json {flags}"));

    trust(&user, "theirs");
    let untrusted = report("");
    assert!(untrusted.ok().contains("give its CA with --schema-registry-ca"), "{untrusted:#?}");
    trust(&user, "ours");
    assert_eq!(report("").json()["agents"][0]["name"], "reviewer");
    assert_eq!(registry.seen().requests[0].header("authorization"), Some("Bearer hunter2"));
    assert_eq!(report(&format!("--schema-registry {}", other.url)).json()["unreadable"], 0);
    assert_eq!(other.seen().requests[0].header("authorization"), None);

    user.write("c.toml", "[schema_registry]\npasword = 'hunter2'");
    let slip = report("");
    slip.refused("password");
    assert_no_password(&user, &slip);
}
