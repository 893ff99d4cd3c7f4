//! `faultdeck serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};

use super::config::Config;
use super::connection::{ConnectionArgs, variable};
use super::narrator::Narrator;
use super::otlp::OtlpArgs;
use super::sidecar::listen_address;
use super::watch::TopicArgs;
use super::{Exit, output};
use crate::model::time::parse_duration;
use crate::recording::{Rolling, RollingOptions};
use crate::serve::{GroupOptions, Listener, Member, Notice, Options, Service, Target};
use crate::session::{LiveOptions, StopSignals};

const LEAST_RECORD_LIMIT: u64 = 1 << 20;
const LEAVING_PATIENCE: Duration = Duration::from_secs(10);
const NARRATION_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Serve /metrics, /healthz, /readyz and /report at HOST:PORT, or at a PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = listen_address, default_value = "127.0.0.1:9470")]
    listen: SocketAddr,
    #[command(flatten)]
    watched: TopicArgs,
    #[command(flatten)]
    otlp: OtlpArgs,
    /// Share the partitions with the other members of the Kafka consumer group faultdeck-NAME
    #[arg(long, value_name = "NAME", conflicts_with = "otlp")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// How much a member rereads when it takes a partition over
    #[arg(long, value_name = "DURATION", value_parser = at_least_a_second, default_value = "10m", requires = "group")]
    group_window: Duration,
    /// A finding has ended when it has not recurred for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    end_after: Duration,
    /// Stop after this long rather than at a signal
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    // It stays a string here, because clap's error would print a rejected URL, which is a secret.
    #[arg(
        long,
        value_name = "URL",
        help = "Post findings here, in a form that Slack takes too [env: FAULTDECK_WEBHOOK]",
        help_heading = "Alerts"
    )]
    webhook: Option<String>,
    /// The least time between two posts; what comes meanwhile is posted together
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10s", help_heading = "Alerts")]
    webhook_interval: Duration,
    #[command(flatten)]
    recording: RecordingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
struct RecordingArgs {
    /// Keep a rolling recording in this folder, and a clip of the minutes around each finding
    #[arg(long, value_name = "FOLDER", alias = "record-dir")]
    record: Option<PathBuf>,
    /// The most that those files take together; the oldest are deleted
    #[arg(long, value_name = "SIZE", value_parser = record_limit, default_value = "1GiB", requires = "record")]
    record_limit: u64,
    /// How much a clip holds of the time before its finding
    #[arg(long, value_name = "DURATION", value_parser = at_least_a_second, default_value = "5m", requires = "record")]
    record_before: Duration,
    /// How much a clip holds of the time after its finding
    #[arg(long, value_name = "DURATION", value_parser = at_least_a_second, default_value = "1m", requires = "record")]
    record_after: Duration,
    /// Keep a field, such as payload.*.email, out of recordings, and all payloads out of /report
    #[arg(long, value_name = "PATH")]
    redact: Vec<String>,
}

fn record_limit(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64());
    let size = size.ok().filter(|size| *size >= LEAST_RECORD_LIMIT);
    size.ok_or_else(|| "give a size of 1MiB or more, such as 500MiB or 20GiB".to_owned())
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let length = Some(parse_duration(text)?).filter(|length| length.as_secs() >= 1);
    length.ok_or_else(|| "give 1s or more".to_owned())
}

impl RecordingArgs {
    fn open(&self) -> Result<Option<Rolling>> {
        let (limit, before, after) = (self.record_limit, self.record_before, self.record_after);
        let open = |folder| Rolling::open(RollingOptions { folder, limit, before, after });
        self.record.clone().map(open).transpose()
    }
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?.ignoring_hangup();
    let url = args.webhook.or_else(|| variable("FAULTDECK_WEBHOOK"));
    let webhook = url.map(|url| Target::new(&url, args.webhook_interval)).transpose()?;
    let (listener, otlp) = (Listener::bind(args.listen).await?, args.otlp.bind().await?);
    let (link, stand_in) = otlp.link(connection, config)?;
    let source = stand_in.as_ref().and(otlp.url());
    let bus = source.clone().unwrap_or_else(|| link.options.watched.address.to_string());
    let (address, redact) = (listener.address, args.recording.redact.clone());
    let (service, notices) = Service::new(Options {
        source: link.options.context.clone().unwrap_or_else(|| bus.clone()),
        quiet: args.end_after,
        webhook,
        recording: args.recording.open()?,
        shows_bodies: redact.is_empty() && address.ip().is_loopback(),
    });
    let (watched, analysis, threads) = (args.watched, config.analysis.clone(), config.threads);
    let watching = move || LiveOptions {
        topics: watched.topic.clone(),
        redact: redact.clone(),
        analysis: analysis.clone(),
        threads,
        source: source.clone(),
        ..LiveOptions::control_only(watched.from)
    };
    let (mut member, mut receiver, is_stopping) = (None, None, Arc::new(AtomicBool::new(false)));
    if let Some(name) = args.group {
        let options =
            GroupOptions { name, window: args.group_window, watching: Box::new(watching) };
        let (joined, is_stopping) =
            (Member::join(Arc::clone(&service), link, options)?, Arc::clone(&is_stopping));
        member = Some(spawn_blocking(move || joined.run(&is_stopping)));
    } else {
        receiver = service.observe(&link, watching())?.and_then(|inlet| otlp.serve_into(inlet));
    }
    tokio::spawn(listener.serve(Arc::clone(&service)));
    output::note(&format!("Watching {bus}"));
    output::note(&format!("Serving /metrics, /healthz, /readyz and /report at http://{address}"));
    if !address.ip().is_loopback() {
        output::warn(
            "anyone who can reach this port can read the findings, with no TLS and no login",
        );
    }

    let has_failed =
        || service.has_failed() || member.as_ref().is_some_and(JoinHandle::is_finished);
    tokio::select! {
        () = signals.next() => {}
        () = tokio::time::sleep(args.duration.unwrap_or(Duration::MAX)) => {}
        () = narrate(&service, &notices, has_failed) => {}
    }
    drop(receiver);
    is_stopping.store(true, Ordering::Relaxed);
    let outcome = shut_down(&service, member).await;
    notices.try_iter().for_each(say);
    outcome.map(|()| Exit::Success)
}

async fn shut_down(service: &Arc<Service>, member: Option<JoinHandle<Result<()>>>) -> Result<()> {
    // The group member stops the observer too, but it may be blocked on a broker that is down.
    let mut outcome = service.stop_observing();
    if let Some(member) = member {
        match tokio::time::timeout(LEAVING_PATIENCE, member).await {
            Ok(left) => outcome = outcome.and(left?),
            Err(_) => {
                output::warn("the group does not answer, so the next owner may repeat a little");
            }
        }
    }
    service.flush().await;
    outcome
}

/// Writes the service's log to standard error, until `has_failed` returns true.
async fn narrate(
    service: &Service,
    notices: &flume::Receiver<Notice>,
    has_failed: impl Fn() -> bool,
) {
    let (mut narrator, mut unmatched) = (Narrator::new(), Vec::new());
    while !has_failed() {
        notices.try_iter().for_each(say);
        if let Some(snapshot) = service.snapshot() {
            narrator.describe(&snapshot);
            if let Some(matches) = &snapshot.health.matches {
                let before = std::mem::replace(&mut unmatched, matches.unmatched.clone());
                unmatched
                    .iter()
                    .filter(|glob| !before.contains(glob))
                    .for_each(|glob| say(Notice::unmatched(glob)));
            }
        }
        tokio::time::sleep(NARRATION_INTERVAL).await;
    }
}

fn say(notice: Notice) {
    match notice {
        Notice::Note(text) => output::note(&text),
        Notice::Warning(text) => output::warn(&text),
    }
}
