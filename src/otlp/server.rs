//! The receiver's socket and its limits.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::protocol::{Answer, Protocol, Refusal, Signal};
use super::{TOPIC, export};
use crate::model::{Entry, Gap, MAX_MESSAGE_BYTES, Message};

/// Further connections wait until one closes.
const MAX_CONNECTIONS: usize = 512;
const MAX_STREAMS_PER_CONNECTION: u32 = 32;
/// The total size of the requests that are being read or are waiting for the observer.
const MAX_WAITING_BYTES: usize = 48 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
/// The pause after `accept` fails, as when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Hands entries to the observer, and blocks until it has them.
type Deliver = Box<dyn Fn(Vec<Entry>) -> Result<()> + Send + Sync>;

/// A socket that is bound, but not yet serving.
pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// The running server, which stops when this is dropped.
pub struct Receiver(JoinHandle<()>);

impl Drop for Receiver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen for OTLP on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    pub fn serve(
        self,
        deliver: impl Fn(Vec<Entry>) -> Result<()> + Send + Sync + 'static,
    ) -> Receiver {
        let intake = Intake {
            deliver: Box::new(deliver),
            room: Semaphore::new(MAX_WAITING_BYTES).into(),
            turn: Semaphore::new(1).into(),
            exports: AtomicU64::new(0),
            turned_away: AtomicU64::new(0),
        };
        Receiver(tokio::spawn(accept(self.socket, intake.into())))
    }
}

async fn accept(socket: TcpListener, intake: Arc<Intake>) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder.http2().max_concurrent_streams(MAX_STREAMS_PER_CONNECTION);
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (builder, intake) = (builder.clone(), Arc::clone(&intake));
        connections.spawn(async move {
            let service = service_fn(|request| Arc::clone(&intake).answer(request));
            let _ = builder.serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

struct Intake {
    deliver: Deliver,
    /// A permit for each byte that may wait.
    room: Arc<Semaphore>,
    /// A single permit. Exports are decompressed and decoded one at a time, to bound memory.
    turn: Arc<Semaphore>,
    exports: AtomicU64,
    /// How many exports were refused for overload since the observer was last told of a gap.
    turned_away: AtomicU64,
}

/// A request's body, with the permits for its bytes.
type Held = (Vec<u8>, Option<OwnedSemaphorePermit>);

impl Intake {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        let (head, mut body) = request.into_parts();
        let outcome = self.take(&head, &mut body).await;
        // Drain the body, or a client that is still sending would see a broken connection instead
        // of the response.
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = tokio::time::timeout(BODY_PATIENCE, discard).await;
        Ok(Protocol::of(&head.headers).unwrap_or(Protocol::Json).answer(&outcome))
    }

    async fn take(self: Arc<Self>, head: &Parts, body: &mut Incoming) -> Result<(), Refusal> {
        if Signal::of(head)? == Signal::Other {
            return Ok(());
        }
        let protocol = Protocol::of(&head.headers)?;
        let compression = protocol.compression(&head.headers);
        let held = tokio::time::timeout(BODY_PATIENCE, self.read(body)).await;
        let held = held.unwrap_or(Err(Refusal::Unavailable));
        if matches!(held, Err(Refusal::Unavailable)) {
            self.turned_away.fetch_add(1, Ordering::Relaxed);
            // Report the gap in the background. A slow observer may be the cause of the overload.
            if let Ok(turn) = Arc::clone(&self.turn).try_acquire_owned() {
                spawn_blocking(move || (self.report_overload(), turn));
            }
            return Err(Refusal::Unavailable);
        }
        let turn = Arc::clone(&self.turn).acquire_owned().await;
        let work = spawn_blocking(move || {
            let _turn = turn;
            self.pass_on(held.and_then(|(body, _room)| export::read(protocol, &compression, &body)))
        });
        work.await.unwrap_or(Err(Refusal::Unavailable))
    }

    async fn read(&self, body: &mut Incoming) -> Result<Held, Refusal> {
        let (mut bytes, mut room): Held = Default::default();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::BadData("its body broke off".to_owned()))?;
            let Ok(data) = frame.into_data() else { continue };
            let expected = (bytes.len() + data.len()) as u64;
            if expected.saturating_add(body.size_hint().lower()) > MAX_MESSAGE_BYTES as u64 {
                return Err(Refusal::TooLarge);
            }
            let more = Arc::clone(&self.room).try_acquire_many_owned(data.len() as u32);
            let more = more.map_err(|_| Refusal::Unavailable)?;
            match &mut room {
                Some(room) => room.merge(more),
                None => room = Some(more),
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, room))
    }

    /// Delivers the export to the observer, or a `Skipped` entry if it was unreadable.
    fn pass_on(&self, export: Result<Option<String>, Refusal>) -> Result<(), Refusal> {
        let number = self.exports.fetch_add(1, Ordering::Relaxed);
        let message = |json: String| Message::new(TOPIC, json).with_position(0, number);
        let (entry, outcome) = match export {
            Ok(json) => (json.map(message).map(Entry::Message), Ok(())),
            Err(refusal) => {
                let (place, reason) = (message(String::new()).place(), refusal.to_string());
                (Some(Entry::Skipped { place, reason }), Err(refusal))
            }
        };
        let delivered = (self.deliver)(entry.into_iter().collect());
        self.report_overload();
        delivered.map_err(|_| Refusal::Unavailable).and(outcome)
    }

    /// Reports refused exports as a gap. An exporter may not retry them, so no check may assume
    /// that it saw every span.
    fn report_overload(&self) {
        if self.turned_away.swap(0, Ordering::Relaxed) > 0 {
            let reason = "the receiver had to turn exports away".to_owned();
            let _ =
                (self.deliver)(vec![Entry::Gap(Gap { topic: TOPIC.into(), reason, missed: None })]);
        }
    }
}
