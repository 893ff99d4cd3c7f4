//! TLS to the upstream, and SASL through the sidecar.

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::clients::{Client, Library, create_topics, headers};
use super::matrix::{changed, record, records};
use super::{API_VERSIONS, METADATA, Sidecar, Socket, request};
use crate::kafka::{unique, variable};
use crate::support::User;

const SASL_HANDSHAKE: i16 = 17;

#[test]
#[ignore = "needs scripts/kafka"]
fn clients_sign_in_as_themselves_through_a_sidecar_that_speaks_tls() {
    let (plain, topics) = (variable("KAFKA_PLAIN"), [unique("orders")]);
    create_topics(&plain, &topics, |_| vec![1]);
    let flags = format!(
        "--upstream {} --ca-file '{}' -X sasl.mechanism=PLAIN -X sasl.username=admin \
         -X sasl.password=admin-secret",
        variable("KAFKA_SASL"),
        variable("KAFKA_CA"),
    );
    let sidecar = Sidecar::start(&plain, &flags);
    sidecar.arm("set --on publish --where tier=gold --field score --value 0");
    let send = |mechanism: &str, user: &str| {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &sidecar.address)
            .set("security.protocol", "SASL_PLAINTEXT");
        config.set("sasl.mechanism", mechanism).set("sasl.username", user);
        let producer: FutureProducer =
            config.set("sasl.password", format!("{user}-secret")).create().unwrap();
        let record = record(2);
        let (key, value) = record.split_once('|').unwrap();
        let record = FutureRecord::to(&topics[0]).key(key).payload(value).headers(headers());
        let delivery = producer.send_result(record).map_err(|(error, _)| error).unwrap();
        futures_executor::block_on(delivery).unwrap().map_err(|(error, _)| error.to_string())
    };
    let direct = Client::start(Library::Linked, &plain, &topics);
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        send(mechanism, "admin").unwrap();
        direct.expect(&topics[0], &changed(2..3, r#""score":5"#, r#""score":0"#));
    }
    assert!(send("PLAIN", "watcher").unwrap_err().contains("uthorization"));

    // The older handshake, after which tokens have no header.
    let mut old = Socket::to(&sidecar.address);
    assert_eq!(old.call(SASL_HANDSHAKE, 0, b"\0\x05PLAIN")[..2], [0, 0]);
    old.send(b"\0admin\0admin-secret");
    assert_eq!(old.receive(), b"");
    let port: i32 = sidecar.address.rsplit(':').next().unwrap().parse().unwrap();
    assert!(old.call(METADATA, 1, &[0; 4]).windows(4).any(|part| part == port.to_be_bytes()));
    assert!(!sidecar.process.stop().stderr.contains("secret"));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn mutual_tls_uses_the_sidecar_s_certificate() {
    let (plain, topics) = (variable("KAFKA_PLAIN"), [unique("orders")]);
    create_topics(&plain, &topics, |_| vec![1]);
    let flags = format!(
        "--bus {plain} --upstream {} --ca-file '{}' --cert-file '{}' --key-file '{}'",
        variable("KAFKA_MTLS"),
        variable("KAFKA_CA"),
        variable("KAFKA_CLIENT_CERT"),
        variable("KAFKA_CLIENT_KEY"),
    );
    let sidecar = Sidecar::start(&plain, &flags);
    let reader = Client::start(Library::Linked, &sidecar.address, &topics);
    Client::start(Library::Linked, &plain, &topics)
        .send(&topics[0], "plain", "none", &records(0..2000))
        .unwrap();
    reader.expect(&topics[0], &records(0..2000));
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_wrong_way_in_is_named() {
    let (plain, secured) = (variable("KAFKA_PLAIN"), variable("KAFKA_SASL"));
    let user = User::on(&plain).with("FAULTDECK_NAMESPACE", &unique("faultdeck"));
    let untrusting = user.start(&format!("proxy kafka --upstream {secured} --tls"));
    untrusting.wait_for_stderr("give its CA with --ca-file");
    let plaintext = user.start(&format!("proxy kafka --upstream {secured}"));
    Socket::to(&plaintext.wait_for_stdout(":")).send(&request(API_VERSIONS, 0, b""));
    plaintext.wait_for_stderr("add --tls");
}
