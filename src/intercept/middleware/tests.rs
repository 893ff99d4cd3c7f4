//! Each fault through the public API, on simulated time and with no bus.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;
use crate::control::Armed;
use crate::model::Fault;

const SECOND: Duration = Duration::from_secs(1);

type Flags<'a> = &'a [(&'a str, &'a str)];

/// The faults are `f0`, `f1` and so on, and last a minute.
fn armed(faults: &[(&str, Flags<'_>)]) -> Interceptor {
    let arm = |(index, (kind, flags)): (usize, &(&str, Flags<'_>))| {
        let fault = Fault::from_flags(kind, flags.iter().copied()).unwrap();
        Armed {
            id: format!("f{index}").into(),
            kind: fault.check().unwrap(),
            fault,
            ends: 60 * SECOND,
            refused_disarm: None,
        }
    };
    let engine = Engine::new(false);
    engine.set_armed(faults.iter().enumerate().map(arm).collect::<Vec<_>>().iter());
    Interceptor { engine, connection: None, sends_receipts: false }
}

fn counts(chaos: &Interceptor) -> (u64, u64) {
    let tallies = chaos.engine.tallies.get("f0").unwrap();
    tallies.get(&0).map_or((0, 0), |tally| (tally.hits, tally.undecodable))
}

#[derive(Clone, Default)]
struct Wire(Arc<Mutex<Vec<String>>>);

impl Wire {
    fn sender(&self) -> impl Fn(Message) -> std::future::Ready<Result<(), Infallible>> + use<> {
        let wire = self.clone();
        move |message| {
            wire.0.lock().push(String::from_utf8_lossy(message.body()).into_owned());
            std::future::ready(Ok(()))
        }
    }

    fn seen(&self) -> String {
        self.0.lock().join(" ")
    }
}

async fn published(chaos: &Interceptor, bodies: &str) -> Wire {
    let wire = Wire::default();
    let publisher = chaos.publisher(wire.sender());
    for body in bodies.split(' ') {
        publisher.publish(Message::new("t", body)).await.unwrap();
    }
    wire
}

/// What the agent gets within ten seconds from a topic that holds `bodies` and then goes quiet.
async fn consumed(chaos: &Interceptor, bodies: &str) -> String {
    let (mut inbox, mut topic, mut got) = (chaos.inbox(), bodies.split(' '), Vec::new());
    let mut receive = || {
        let next = topic.next().map(|body| Message::new("t", body));
        async {
            Ok::<_, Infallible>(if let Some(message) = next {
                message
            } else {
                std::future::pending().await
            })
        }
    };
    while let Ok(message) = tokio::time::timeout(10 * SECOND, inbox.next(&mut receive)).await {
        got.push(String::from_utf8(message.unwrap().body().to_vec()).unwrap());
    }
    assert!(inbox.is_drained());
    got.join(" ")
}

async fn answer_after(took: Duration, body: &str) -> Result<Vec<u8>, Infallible> {
    sleep(took).await;
    Ok(body.into())
}

#[tokio::test(start_paused = true)]
async fn message_faults_act_alike_on_publish_and_consume() {
    let cases: [(&str, Flags<'_>, &str, &str); 6] = [
        ("drop", &[("where", "n=2")], r#"{"n":1} {"n":2} {"n":3}"#, r#"{"n":1} {"n":3}"#),
        ("duplicate", &[("copies", "2")], "1 2", "1 1 1 2 2 2"),
        ("reorder", &[("window", "2")], "1 2 3 4 5 6", "2 3 1 5 6 4"),
        ("set", &[("field", "n"), ("value", "0")], r#"{"n":1}"#, r#"{"n":0}"#),
        ("drift", &[("mode", "label")], r#"{"payload":{"p":0.93}}"#, r#"{"payload":{"p":"High"}}"#),
        ("malformed", &[("mode", "fence")], "{}", "```json\n{}\n```"),
    ];
    for (kind, flags, before, after) in cases {
        assert_eq!(published(&armed(&[(kind, flags)]), before).await.seen(), after, "{kind}");
        assert_eq!(consumed(&armed(&[(kind, flags)]), before).await, after, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_message_goes_even_if_nothing_overtakes_it() {
    assert_eq!(consumed(&armed(&[("reorder", &[])]), "1 2").await, "2 1");
    let wire = published(&armed(&[("reorder", &[])]), "1 2").await;
    sleep(4 * SECOND).await;
    assert_eq!(wire.seen(), "2");
    sleep(2 * SECOND).await;
    assert_eq!(wire.seen(), "2 1");
}

#[tokio::test(start_paused = true)]
async fn a_fault_ends_by_itself_with_no_controller_and_cuts_its_delay_short() {
    let chaos = armed(&[("latency", &[("delay", "1h")]), ("duplicate", &[])]);
    let started = Instant::now();
    assert_eq!(published(&chaos, "1 2").await.seen(), "1 1 2");
    assert_eq!((started.elapsed(), counts(&chaos)), (60 * SECOND, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn disarming_delivers_what_was_delayed() {
    let chaos = armed(&[("latency", &[("delay", "30s")])]);
    let started = Instant::now();
    let disarm = async {
        sleep(SECOND).await;
        chaos.engine.set_armed(std::iter::empty());
    };
    let (wire, ()) = tokio::join!(published(&chaos, "1"), disarm);
    assert_eq!((wire.seen().as_str(), started.elapsed()), ("1", SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_loses_no_message() {
    let mut inbox = armed(&[("latency", &[("delay", "3s")])]).inbox();
    let receive = |body| move || std::future::ready(Ok::<_, Infallible>(Message::new("t", body)));
    assert!(tokio::time::timeout(SECOND, inbox.next(receive("1"))).await.is_err());
    assert!(!inbox.is_drained());
    assert_eq!(inbox.next(receive("2")).await.unwrap().body(), b"1");
}

#[tokio::test(start_paused = true)]
async fn a_factor_multiplies_the_real_duration() {
    let chaos = armed(&[("latency", &[("factor", "10"), ("tool", "search")])]);
    for (call, expected) in
        [(Call::tool("search", "q"), 20), (Call::tool("other", "q"), 2), (Call::llm("q"), 2)]
    {
        let started = Instant::now();
        chaos.call(call, answer_after(2 * SECOND, "ok")).await.unwrap();
        assert_eq!(started.elapsed(), expected * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_stops_the_operation_from_happening() {
    let chaos = armed(&[("error", &[("status", "429")])]);
    let outcome =
        chaos.call::<Infallible>(Call::llm("q"), async { panic!("it must not run") }).await;
    assert!(
        matches!(outcome, Err(Error::Injected(e)) if e.status() == 429 && e.body().contains("rate_limit"))
    );
    let wire = Wire::default();
    assert!(chaos.publisher(wire.sender()).publish(Message::new("t", "1")).await.is_err());
    assert_eq!((wire.seen().as_str(), counts(&chaos)), ("", (2, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_response_is_bloated() {
    let chaos = armed(&[("token-bloat", &[("factor", "2")])]);
    let response = chaos
        .call(Call::llm("q"), answer_after(SECOND, r#"{"text":"a","usage":{"output_tokens":4}}"#));
    assert_eq!(response.await.unwrap(), br#"{"text":"aa","usage":{"output_tokens":8}}"#);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_decoded_passes_and_is_counted_apart() {
    let chaos = armed(&[("drift", &[("field", "n")])]);
    assert_eq!(
        published(&chaos, r#"<xml> {"other":1} {"n":1}"#).await.seen(),
        r#"<xml> {"other":1} {"n":"1"}"#
    );
    assert_eq!(counts(&chaos), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn hits_follow_ids_not_order_and_a_retry_rolls_anew() {
    let survivors = async |ids: Vec<u32>| {
        let bodies: Vec<_> = ids.iter().map(|id| format!(r#"{{"id":{id}}}"#)).collect();
        let wire = published(&armed(&[("drop", &[("rate", "50%")])]), &bodies.join(" ")).await;
        let mut seen = wire.0.lock().clone();
        seen.sort();
        seen
    };
    assert_eq!(survivors((0..40).collect()).await, survivors((0..40).rev().collect()).await);
    assert!((10..30).contains(&survivors(vec![7; 40]).await.len()));
}

#[tokio::test(start_paused = true)]
async fn a_crash_hits_only_when_asked_and_a_new_process_rolls_anew() {
    let flags = [("rate", "50%")];
    let message = Message::new("t", r#"{"id":"order-1","event_id":"m-1"}"#);
    let rolls = async |chaos: &Interceptor| {
        let mut rolls = Vec::new();
        for _ in 0..20 {
            rolls.push(chaos.should_crash(&message).await);
        }
        rolls
    };
    let chaos = armed(&[("crash", &flags), ("duplicate", &[])]);
    assert_eq!(consumed(&chaos, r#"{"id":"m-1"}"#).await, r#"{"id":"m-1"} {"id":"m-1"}"#);
    assert_eq!(counts(&chaos), (0, 0));
    let first = rolls(&chaos).await;
    let crashes = first.iter().filter(|crashed| **crashed).count() as u64;
    assert!((1..20).contains(&crashes) && counts(&chaos).0 == crashes);

    let restarted = armed(&[("crash", &flags)]);
    restarted.engine.count_earlier_crash("f0", "m-1");
    assert_eq!(rolls(&restarted).await[..19], first[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_hit_has_the_observer_s_name_though_the_dice_go_by_the_id() {
    let hits = async |body: fn(u32) -> String| {
        let chaos = armed(&[("drop", &[("rate", "50%")])]);
        published(&chaos, &(0..40).map(body).collect::<Vec<_>>().join(" ")).await;
        let samples =
            chaos.engine.tallies.get_mut("f0").unwrap().entry(0).or_default().samples.take();
        samples.into_iter().map(|sample| sample.event.to_string()).collect::<Vec<_>>()
    };
    let by_id = hits(|n| format!(r#"{{"id":"order-{n}"}}"#)).await;
    let by_event = hits(|n| format!(r#"{{"id":"order-{n}","event_id":"e-{n}"}}"#)).await;
    assert!((10..30).contains(&by_id.len()));
    assert_eq!(by_event, by_id.iter().map(|id| id.replace("order", "e")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn drift_keeps_the_frame_and_the_envelope() {
    let framed = |total: &str| {
        let meta = r#"{"eventId":"e","emittedAt":"2026-03-01T10:00:00Z","tier":"gold"}"#;
        format!("\0\0\0\0\x07{{\"meta\":{meta},\"body\":{{\"total\":{total}}}}}")
    };
    let chaos = armed(&[("drift", &[("where", "meta.tier=gold")])]);
    let wire = published(&chaos, &vec![framed("5"); 10].join(" ")).await;
    assert_eq!(wire.seen(), vec![framed("\"5\""); 10].join(" "));
}
