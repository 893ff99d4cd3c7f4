//! What the Rust interceptor adds to a message or a call while nothing is armed.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use faultdeck::{Call, Interceptor, Message};
use futures_executor::block_on;

const ROUNDS: u32 = 5;

/// Nanoseconds in the best round, and allocations, each for one turn.
fn measure(turns: u32, mut turn: impl AsyncFnMut()) -> (f64, f64) {
    let mut best = Duration::MAX;
    let allocations = allocation_counter::measure(|| {
        for _ in 0..ROUNDS {
            let started = Instant::now();
            block_on(async {
                for _ in 0..turns {
                    turn().await;
                }
            });
            best = best.min(started.elapsed());
        }
    });
    let turns = f64::from(turns);
    (best.as_nanos() as f64 / turns, allocations.count_total as f64 / turns / f64::from(ROUNDS))
}

fn compare(name: &str, turns: u32, bare: impl AsyncFnMut(), through: impl AsyncFnMut()) {
    let (bare, through) = (measure(turns, bare), measure(turns, through));
    println!(
        "{name}: {:.0} ns bare, {:.0} ns added, {:.2} allocations added",
        bare.0,
        through.0 - bare.0,
        (through.1 - bare.1).abs()
    );
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut broker = Command::new(env!("CARGO_BIN_EXE_faultdeck"));
    let mut broker = broker.arg("broker").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let url = broker.stdout.take().and_then(|out| BufReader::new(out).lines().next());
    let chaos = Interceptor::builder("bench").bus(&url.transpose()?.unwrap_or_default()).start()?;
    chaos.ready(Duration::from_secs(30)).await?;

    let body = format!(r#"{{"id":"e1","text":"{}"}}"#, "word ".repeat(96));
    let message = Message::new("orders", body.clone());
    let send = |message| ready(Ok::<_, Infallible>(black_box(message)));
    let receive = || ready(Ok::<_, Infallible>(message.clone()));
    let answer = || ready(Ok::<_, Infallible>(body.clone().into_bytes()));
    let (publisher, mut inbox) = (chaos.publisher(send), chaos.inbox());
    compare(
        "publish",
        2_000_000,
        async || drop(send(message.clone()).await),
        async || drop(publisher.publish(message.clone()).await),
    );
    compare(
        "consume",
        2_000_000,
        async || drop(black_box(receive().await)),
        async || drop(black_box(inbox.next(receive).await)),
    );
    compare(
        "tool call, which publishes two events",
        20_000,
        async || drop(black_box(answer().await)),
        async || drop(black_box(chaos.call(Call::tool("charge", &body), answer()).await)),
    );
    broker.kill()?;
    broker.wait()?;
    Ok(())
}
