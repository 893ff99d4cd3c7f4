//! Uses all that the release's `src/lib.rs` exported, with the types spelt out. Most of the test is
//! that it compiles. `python/tests/test_released.py` does the same for the Python package.

use std::fmt::Debug;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use faultdeck::{
    Builder, Call, Error, Inbox, Injected, Interceptor, Message, Publisher, SetupError,
};

fn shared<T: Debug + Send + Sync + 'static>(value: T) -> T {
    value
}

fn error<T: std::error::Error + Send + Sync + 'static>(value: T) -> T {
    value
}

/// Callers put these futures on other threads.
fn sent<F: Future + Send>(future: F) -> F {
    future
}

/// Callers match without a wildcard, so a new variant would break them.
fn describe(failure: Error<io::Error>) -> String {
    match error(failure) {
        Error::Injected(injected) => {
            let injected: Injected = error(injected.clone());
            let parts: (u16, &str, &str) =
                (injected.status(), injected.body(), injected.fault_id());
            format!("{parts:?}")
        }
        Error::Real(real) => real.to_string(),
    }
}

#[test]
fn a_message_has_the_same_parts() {
    let message: Message = Message::new("orders", b"body".to_vec())
        .with_key("key")
        .with_header("tenant", "eu")
        .with_position(2, "41");
    let parts: (&str, Option<&[u8]>, &[u8]) = (message.topic(), message.key(), message.body());
    assert_eq!(parts, ("orders", Some(&b"key"[..]), &b"body"[..]));
    let headers: Vec<(&str, Option<&[u8]>)> = message.headers().collect();
    assert_eq!(headers, [("tenant", Some(&b"eu"[..]))]);
    assert_ne!(shared(message.clone()), Message::default());
}

#[tokio::test]
async fn an_interceptor_is_built_and_used_in_the_same_way() {
    let _: fn() -> ExitCode = faultdeck::run_command_line;
    let builder = || -> Builder {
        shared(Interceptor::builder("billing"))
            .bus("kafka://127.0.0.1:1")
            .client_setting("linger.ms", "5")
            .namespace("team-a")
            .secret("not-a-real-secret")
            .allow(["*", "crash"])
            .publish_bodies(true)
            .send_receipts(true)
    };
    let refusal: SetupError = error(builder().allow(["latancy"]).start().unwrap_err().clone());
    assert!(refusal.to_string().contains("latancy"));
    let chaos: Interceptor = shared(builder().start().unwrap().clone());
    let ready: Result<(), SetupError> = sent(chaos.ready(Duration::ZERO)).await;
    assert!(ready.is_err());

    let message = Message::new("orders", "{}");
    let mut inbox: Inbox = shared(chaos.inbox());
    let receive = || async { Ok(message.clone()) };
    let received: Result<Message, io::Error> = sent(inbox.next(receive)).await;
    assert_eq!(received.unwrap(), message);
    assert!(inbox.is_drained() && !sent(chaos.should_crash(&message)).await);

    let call: Call<'_> = shared(Call::tool("charge", "{}")).id("o1").conversation("c1");
    for call in [call, call, Call::llm(&b"{}"[..])] {
        let answer: Result<Vec<u8>, Error<io::Error>> =
            sent(chaos.call(call, async { Ok(b"paid".to_vec()) })).await;
        assert_eq!(answer.unwrap(), b"paid");
    }

    let send = |_: Message| async { Err::<u8, _>(io::Error::other("the broker is down")) };
    let publisher: Publisher<_> = shared(chaos.publisher(send).clone());
    let published: Result<(), Error<io::Error>> = sent(publisher.publish(message)).await;
    assert_eq!(describe(published.unwrap_err()), "the broker is down");
    let flushed: Result<(), io::Error> = sent(publisher.flush()).await;
    flushed.unwrap();
    sent(chaos.shutdown()).await;
}
