//! Addresses, agents, refusals and broken frames, in front of the embedded broker.

use std::io::Write;
use std::net::TcpListener;

use rdkafka::mocking::MockCluster;

use super::clients::{Client, Library, metadata};
use super::matrix::{changed, records};
use super::{API_VERSIONS, METADATA, Sidecar, Socket, free_ports, request};
use crate::support::{Broker, User, Writer, eventually};

/// A list of no topics.
const NO_TOPICS: &[u8] = &[0; 4];

fn holds(response: &[u8], host: &str, port: u16) -> bool {
    let address = [host.as_bytes(), &i32::from(port).to_be_bytes()].concat();
    response.windows(address.len()).any(|part| part == address)
}

#[test]
fn each_broker_gets_the_next_port_and_is_advertised_as_told() {
    let (cluster, port) = (MockCluster::new(3).unwrap(), free_ports(4));
    let brokers = cluster.bootstrap_servers();
    let flags = format!("--upstream {brokers} --listen {port} --advertise sidecar.test:7000");
    let sidecar = Sidecar::start(&brokers, &flags);
    assert_eq!(sidecar.address, "sidecar.test:7000");
    for reached in port..port + 4 {
        let response = Socket::to(&format!("127.0.0.1:{reached}")).call(METADATA, 1, NO_TOPICS);
        assert!((7001..=7003).all(|port| holds(&response, "sidecar.test", port)), "{response:?}");
    }
}

#[test]
fn a_fault_follows_its_partition_to_a_new_leader() {
    let cluster = MockCluster::new(3).unwrap();
    cluster.create_topic("orders", 1, 3).unwrap();
    let sidecar = Sidecar::before(&cluster.bootstrap_servers());
    let mut client = Client::start(Library::Linked, &sidecar.address, &["orders".to_owned()]);
    sidecar.arm("set --on consume --where tier=gold --field score --value 0");
    for leader in 1..=3 {
        cluster.partition_leader("orders", 0, Some(leader)).unwrap();
        client.send("orders", "plain", "none", &records(0..10)).unwrap();
        client.expect("orders", &changed(0..10, r#""score":5"#, r#""score":0"#));
    }
}

#[test]
fn the_agent_is_the_client_id_unless_the_sidecar_names_one() {
    let broker = Broker::start();
    metadata(broker.url.trim_start_matches("kafka://"), "orders");
    let by_id = Sidecar::before(&broker.url);
    let named = Sidecar::start(&broker.url, &format!("--upstream {} --agent payment", broker.url));
    let [mut first, second] = [&by_id, &named]
        .map(|sidecar| Client::start(Library::Linked, &sidecar.address, &["orders".into()]));
    first.send("orders", "plain", "none", &records([0])).unwrap();
    first.expect("orders", &records([0]));
    second.expect("orders", &records([0]));

    by_id.arm("drop --agent writer --on consume");
    by_id.arm("drop --agent reader --on consume --where n=1");
    named.arm("drop --agent payment --on consume --where n=2");
    first.send("orders", "plain", "none", &records(1..4)).unwrap();
    first.expect("orders", &records([2, 3]));
    second.expect("orders", &records([1, 3]));
}

#[test]
fn what_the_protocol_forbids_is_refused_with_the_alternative() {
    let broker = Broker::start();
    let sidecar = Sidecar::before(&broker.url);
    let arm = |line: &str| sidecar.operator.run(&format!("arm {line}"));
    arm("drop --on publish").refused("sequence numbers; use --on consume");
    arm("reorder --on publish").refused("out of sequence; use --on consume");
    arm("hang").refused("none of the points");
}

#[test]
fn a_broken_frame_closes_only_its_own_connection() {
    let broker = Broker::start();
    let sidecar = Sidecar::before(&broker.url);
    let mut bystander = Socket::to(&sidecar.address);
    let framed = |payload: &[u8]| [&(payload.len() as i32).to_be_bytes(), payload].concat();
    let produce_of_endless_topics = request(0, 7, b"\xff\xff\0\x01\0\0\0\x01\x7f\xff\xff\xff");
    for (bytes, warning) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "over 100 MiB"),
        (b"\x16\x03\x01\x02\0".to_vec(), "use PLAINTEXT or SASL_PLAINTEXT"),
        (framed(b"\0"), "no Kafka request"),
        (framed(&produce_of_endless_topics), "a broken Produce frame"),
        (framed(&request(1, 11, b"\0\0")), "a broken Fetch frame"),
    ] {
        let mut socket = Socket::to(&sidecar.address);
        socket.0.write_all(&bytes).unwrap();
        socket.assert_closed();
        sidecar.process.wait_for_stderr(warning);
        assert_eq!(bystander.call(API_VERSIONS, 0, b"")[..2], [0, 0]);
    }
}

#[test]
fn an_unknown_request_passes_as_bytes_and_a_broken_response_goes_nowhere() {
    let (bus, upstream) = (Broker::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!("--upstream {} --bus {}", upstream.local_addr().unwrap(), bus.url);
    let sidecar = Sidecar::start(&bus.url, &flags);
    let _check_at_start = upstream.accept().unwrap();
    let mut client = Socket::to(&sidecar.address);
    let mut broker = Socket(upstream.accept().unwrap().0);

    let (unknown, answer) = (request(9999, 3, b"anything"), b"\0\0\0\x07anything else");
    client.send(&unknown);
    assert_eq!(broker.receive(), unknown);
    broker.send(answer);
    assert_eq!(client.receive(), answer);

    client.send(&request(METADATA, 1, NO_TOPICS));
    broker.receive();
    broker.send(b"\0\0\0\x07\x7f\xff\xff\xff");
    client.assert_closed();
    sidecar.process.wait_for_stderr("a broken Metadata frame");
}

#[test]
fn mistakes_in_the_flags_name_their_remedy() {
    let (user, taken) = (User::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap();
    user.write("empty.pem", "");
    let run = |flags: &str| user.run(&format!("proxy kafka --upstream {flags}"));
    run("me:hunter2@a:1").refused("HOST:PORT");
    run(&format!("{taken} --listen {taken}")).refused("choose another --listen");
    run(&format!("{taken} --advertise a:7000")).refused("needs a port in --listen");
    run(&format!("{taken} --ca-file empty.pem")).refused("no certificate");
}

#[test]
fn a_dry_run_foretells_each_refusal_and_the_hello_names_the_topics_that_are_read() {
    let broker = Broker::start();
    let flags = format!("--upstream {} --agent billing", broker.url);
    let sidecar = Sidecar::start(&broker.url, &flags);
    let writer = Writer::to(&broker.url);
    writer.send("orders", "{}");
    writer.send("notes", "{}");
    let _reader = Client::start(Library::Linked, &sidecar.address, &["orders".to_owned()]);
    eventually("a hello that names the topic", || {
        let listing = sidecar.operator.run("faults --format json").json();
        (listing["interceptors"][0]["reads"] == serde_json::json!(["orders"])).then_some(())
    });
    let faults = [
        "{ kind = 'reorder', on = 'publish' }",
        "{ kind = 'latency', on = 'consume', factor = 3 }",
        "{ kind = 'drop', topic = 'orders' }",
        "{ kind = 'drop', topic = 'notes' }",
    ];
    sidecar.operator.write("e.toml", format!("fault = [{}]", faults.join(", ")));
    let outcome = std::thread::scope(|scope| {
        let run = scope.spawn(|| sidecar.operator.run("run e.toml --dry-run"));
        eventually("the dry run to end", || {
            for topic in ["orders", "notes"] {
                writer.send(topic, r#"{"agent":"shop"}"#);
            }
            run.is_finished().then_some(())
        });
        run.join().unwrap()
    });
    let parts: Vec<_> = outcome.ok().split("\nAfter ").skip(1).collect();
    let refusal = |flags| {
        let stderr = sidecar.operator.run(&format!("arm {flags}")).stderr;
        stderr.trim().replace("error: ", "would be ")
    };
    let expected = [
        refusal("reorder --on publish"),
        refusal("latency --on consume --factor 3"),
        "just seen, such as orders ".to_owned(),
        "interceptors: billing\n  matches 0 of".to_owned(),
    ];
    assert_eq!(parts.len(), expected.len());
    for (part, expected) in parts.iter().zip(expected) {
        assert!(part.contains(&expected), "no `{expected}` in {part}");
    }
}
