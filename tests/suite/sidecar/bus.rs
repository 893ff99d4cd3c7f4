//! When the bus is down, or does not answer.

use std::time::{Duration, Instant};

use super::wire::{Upstream, closed_port};
use super::{CHAT, Proxy, completion, question};
use crate::support::{Broker, User, eventually};

#[test]
fn it_starts_and_forwards_without_its_bus_and_counts_what_it_could_not_publish() {
    let upstream = Upstream::of_json(completion("Fine"));
    let (down, _kept) = closed_port();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for bus in [down, silent.local_addr().unwrap().to_string()] {
        let proxy = Proxy::start(&User::on(&bus), &format!("--upstream {}", upstream.url));
        for _ in 0..3 {
            assert_eq!(proxy.post(CHAT, &[], question("m")).text(), completion("Fine"));
        }
        let outcome = proxy.process.stop();
        outcome.ok();
        assert!(outcome.stderr.contains("6 events could not be published"), "{outcome:?}");
    }
}

#[test]
fn a_fault_ends_on_time_while_the_bus_is_frozen() {
    let (upstream, broker) = (Upstream::of_json(completion("Fine")), Broker::start());
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let before = Instant::now();
    broker.user().run("arm hang --for 6s").ok();
    broker.process.signal("STOP");
    assert_eq!(proxy.post(CHAT, &[], question("m")).text(), completion("Fine"));
    assert!(before.elapsed() >= Duration::from_secs(5), "the call was not held");
    let outcome = proxy.process.stop();
    assert!(outcome.stderr.contains("could not be published"), "{outcome:?}");
}

#[test]
fn a_sidecar_that_starts_late_takes_up_what_is_armed_for_an_agent_that_it_has_not_met() {
    let (upstream, broker) = (Upstream::of_json(completion("Fine")), Broker::start());
    let user = broker.user();
    assert_eq!(user.run("arm error --agent writer --for 10m").code, Some(3));
    let proxy = Proxy::connected(&user, &format!("--upstream {} --agent gateway", upstream.url));
    let status = |agent: &str| {
        let response = proxy.post(CHAT, &[&format!("x-faultdeck-agent: {agent}")], question("m"));
        response.second_word().to_owned()
    };
    assert_eq!([status("reader"), status("writer")], ["200", "500"]);
    eventually("the hit to be listed", || {
        let fault = &user.run("faults --format json").json()["faults"][0];
        (fault["state"] == "active" && fault["hits"] == 1).then_some(())
    });
}
