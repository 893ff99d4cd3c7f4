//! The sidecar for an MCP server that speaks over standard input and output, one message a line.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex as AsyncMutex, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::sidecar::{BUDGET, Caller, MAX_BODY_BYTES, Plan, PublishedCall, Sidecar};
use crate::fault::api::{self, Request};

/// How long the first call waits for the control topic to be read. A client starts its server and
/// calls it at once.
const FIRST_CALL_PATIENCE: Duration = Duration::from_secs(3);
const LAST_CALLS_PATIENCE: Duration = Duration::from_secs(10);
/// Any further call passes as it is.
const MAX_OPEN_CALLS: usize = 10_000;

/// One output pipe, or `None` once closed. The lock is held for a whole line, so lines never mix.
type Pipe = AsyncMutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>;

#[derive(Default, Deserialize)]
struct Head {
    id: Option<Value>,
    method: Option<IgnoredAny>,
}

enum Awaiting {
    /// No fault hits it, so its answer keeps its place among the server's messages.
    Passing(Box<PublishedCall>),
    Faulted(oneshot::Sender<Bytes>),
}

struct Session {
    sidecar: Sidecar,
    to_client: Pipe,
    to_server: Pipe,
    /// The calls that are waiting for an answer, keyed by their JSON-RPC id as JSON text.
    calls: Mutex<HashMap<String, Awaiting>>,
    faulted: Mutex<JoinSet<io::Result<()>>>,
}

/// Runs until the server closes its output. Its input is closed when the client's is.
pub async fn relay(
    sidecar: &Sidecar,
    (from_client, to_client): (impl AsyncRead + Unpin, impl AsyncWrite + Send + Unpin + 'static),
    (from_server, to_server): (impl AsyncRead + Unpin, impl AsyncWrite + Send + Unpin + 'static),
) -> io::Result<()> {
    let session = Arc::new(Session {
        sidecar: sidecar.clone(),
        to_client: AsyncMutex::new(Some(Box::new(to_client))),
        to_server: AsyncMutex::new(Some(Box::new(to_server))),
        calls: Mutex::default(),
        faulted: Mutex::default(),
    });
    let requests = async {
        let _ = session.relay_requests(BufReader::new(from_client)).await;
        session.to_server.lock().await.take();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = session.relay_answers(BufReader::new(from_server)) => outcome,
        outcome = requests => outcome,
    };
    for (_, awaiting) in std::mem::take(&mut *session.calls.lock()) {
        if let Awaiting::Passing(mut entry) = awaiting {
            entry.failed(502, "the server has ended", &Value::Null);
        }
    }
    // Answers that a fault is delaying still go out.
    session.finish_faulted().await;
    outcome
}

async fn write(
    pipe: &mut Option<Box<dyn AsyncWrite + Send + Unpin>>,
    bytes: &[u8],
) -> io::Result<()> {
    let pipe = pipe.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    pipe.write_all(bytes).await?;
    pipe.flush().await
}

/// The next line with its ending. One that is too long to hold goes straight to `overflow`.
async fn next_line(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
    overflow: &Pipe,
) -> io::Result<Option<Bytes>> {
    let mut passing = None;
    loop {
        let mut line = Vec::new();
        if reader.take(MAX_BODY_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
        let has_ended = line.ends_with(b"\n") || line.len() < MAX_BODY_BYTES;
        let mut pipe = match passing.take() {
            Some(pipe) => pipe,
            None if has_ended => return Ok(Some(line.into())),
            None => overflow.lock().await,
        };
        write(&mut pipe, &line).await?;
        passing = (!has_ended).then_some(pipe);
    }
}

impl Session {
    async fn relay_requests(
        self: &Arc<Self>,
        mut client: BufReader<impl AsyncRead + Unpin>,
    ) -> io::Result<()> {
        let patience = Instant::now() + FIRST_CALL_PATIENCE;
        while let Some(line) = next_line(&mut client, &self.to_server).await? {
            let request = Request::read("", Some(&line)).filter(|request| request.api.is_rpc());
            if let Some(request) = request.filter(|_| self.calls.lock().len() < MAX_OPEN_CALLS) {
                let _ =
                    self.sidecar.ready(patience.saturating_duration_since(Instant::now())).await;
                if let Some((entry, plan)) =
                    self.sidecar.begin(&Caller::default(), &request, &line, BUDGET.open_account())
                {
                    let id = request.rpc_id.to_string();
                    if !plan.is_empty() {
                        self.start_faulted(id, line, entry, plan);
                        continue;
                    }
                    self.calls.lock().insert(id, Awaiting::Passing(Box::new(entry)));
                }
            } else if let Some(id) = api::cancelled_call(&line) {
                // A cancelled call that a fault is holding back must not reach the server later.
                self.calls.lock().remove(&id.to_string());
            }
            write(&mut *self.to_server.lock().await, &line).await?;
        }
        // Wait for delayed calls: a script that pipes in its requests closes its end long before.
        let _ = tokio::time::timeout(LAST_CALLS_PATIENCE, self.finish_faulted()).await;
        Ok(())
    }

    async fn finish_faulted(&self) {
        while std::future::poll_fn(|context| self.faulted.lock().poll_join_next(context))
            .await
            .is_some()
        {}
    }

    fn start_faulted(self: &Arc<Self>, id: String, line: Bytes, entry: PublishedCall, plan: Plan) {
        let (answer, answered) = oneshot::channel();
        self.calls.lock().insert(id, Awaiting::Faulted(answer));
        let mut faulted = self.faulted.lock();
        while faulted.try_join_next().is_some() {}
        faulted.spawn(Arc::clone(self).call(line, entry, plan, answered));
    }

    async fn relay_answers(&self, mut server: BufReader<impl AsyncRead + Unpin>) -> io::Result<()> {
        while let Some(line) = next_line(&mut server, &self.to_client).await? {
            let head: Head = serde_json::from_slice(&line).unwrap_or_default();
            let id = head.id.filter(|_| head.method.is_none());
            let awaiting = id.and_then(|id| self.calls.lock().remove(&id.to_string()));
            match awaiting {
                Some(Awaiting::Faulted(answer)) => {
                    let _ = answer.send(line);
                    continue;
                }
                Some(Awaiting::Passing(mut entry)) => entry.answered(&line),
                None => {}
            }
            write(&mut *self.to_client.lock().await, &line).await?;
        }
        Ok(())
    }

    /// `answered` fails when the call is cancelled or the server ends.
    async fn call(
        self: Arc<Self>,
        line: Bytes,
        mut entry: PublishedCall,
        mut plan: Plan,
        mut answered: oneshot::Receiver<Bytes>,
    ) -> io::Result<()> {
        let admitted = tokio::select! {
            admitted = plan.admit(&mut entry) => admitted,
            _ = &mut answered => return Ok(()),
        };
        if let Err(refusal) = admitted {
            self.calls.lock().remove(&plan.rpc_id.to_string());
            let line = [&plan.refusal_message(&refusal, &mut entry)[..], b"\n"].concat();
            return write(&mut *self.to_client.lock().await, &line).await;
        }
        let sent = Instant::now();
        write(&mut *self.to_server.lock().await, &line).await?;
        let Ok(answer) = answered.await else { return Ok(()) };
        let answer = answer.slice_ref(answer.trim_ascii_end());
        let answer = plan.answer_message(answer, sent, &mut entry).await;
        let mut client = self.to_client.lock().await;
        for (index, piece) in plan.pieces(&answer).iter().enumerate() {
            plan.drip(index).await;
            write(&mut client, piece).await?;
        }
        entry.answered(&answer);
        write(&mut client, b"\n").await
    }
}
