//! `faultdeck proxy`

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::cassette::{self, CassetteArgs};
use super::child::{self, Child};
use super::config::Config;
use super::connection::ConnectionArgs;
use super::sidecar::{
    FIRST_CONTACT, PolicyArgs, control_plane, listen_address, prepare_for_many_connections, stop,
    tell_of_bus,
};
use super::{Exit, output, proxy_kafka, proxy_relay};
use crate::intercept::http::{Listener, Upstream, show_warnings};
use crate::intercept::mcp;
use crate::intercept::sidecar::Sidecar;
use crate::model::Point;
use crate::session::StopSignals;

const SERVER_EXIT: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stand in front of a model's API, an MCP server or any HTTP tool
    #[command(after_help = HTTP_EXAMPLE)]
    Http(HttpArgs),
    /// Stand in front of an MCP server that speaks over stdio
    #[command(after_help = "Example: faultdeck proxy mcp --agent researcher -- python server.py")]
    Mcp(McpArgs),
    /// Stand in front of a Kafka cluster, and apply faults to single records
    #[command(after_help = proxy_kafka::EXAMPLE)]
    Kafka(proxy_kafka::Args),
    /// Consume a topic or queue, apply faults, and republish to another
    #[command(after_help = proxy_relay::EXAMPLE)]
    Relay(proxy_relay::Args),
}

const HTTP_EXAMPLE: &str = "Example:
  faultdeck proxy http --listen 8787 --upstream https://api.openai.com/v1 --agent researcher
  OPENAI_BASE_URL=http://127.0.0.1:8787/v1 python agent.py

The headers x-faultdeck-agent and x-faultdeck-conversation name a call's agent and conversation.";

#[derive(clap::Args)]
pub struct HttpArgs {
    /// The only server that it forwards to
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// HOST:PORT, or a port on loopback; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = listen_address)]
    listen: SocketAddr,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    cassette: CassetteArgs,
    #[command(flatten)]
    sidecar: SidecarArgs,
}

#[derive(clap::Args)]
pub struct McpArgs {
    #[command(flatten)]
    sidecar: SidecarArgs,
    /// The server and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct SidecarArgs {
    /// The calling agent. Repeat it for a fleet; calls that name no agent are the first one's
    #[arg(long, value_name = "NAME", default_value = "agent", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: Vec<String>,
    /// Count all calls as one agent's, whatever their instructions and tools
    #[arg(long)]
    single_agent: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl SidecarArgs {
    fn start(
        &self,
        points: &[Point],
        connection: &ConnectionArgs,
        config: &Config,
    ) -> Result<Sidecar> {
        let control = connection.resolve_control(config)?.as_ref().map(control_plane);
        let mut options = self.policy.options(&self.agent[0], control);
        options.guests = self.agent[1..].iter().map(Into::into).collect();
        options.tells_agents_apart = !self.single_agent;
        options.points = points.to_vec();
        Sidecar::start(options)
    }
}

pub async fn run(command: &Command, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    match command {
        Command::Http(args) => http(args, connection, config).await,
        Command::Kafka(args) => proxy_kafka::run(args, connection, config).await,
        Command::Relay(args) => proxy_relay::run(args, connection, config).await,
        Command::Mcp(args) => stdio(args, connection, config).await,
    }
}

async fn http(args: &HttpArgs, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let upstream = Upstream::new(&args.upstream, args.ca_file.as_deref())?;
    let cassette = args.cassette.open()?;
    let upstream = upstream.behind(cassette.as_ref(), None);
    show_warnings(output::warn);
    prepare_for_many_connections();
    let sidecar = args.sidecar.start(&[Point::Llm, Point::Tool], connection, config)?;
    let origin = upstream.target().origin();
    let listener = Listener::bind(&sidecar, args.listen, &upstream)?;
    let _ = sidecar.ready(FIRST_CONTACT).await;
    output::result(&format!("{}\n", listener.url()))?;
    output::note(&match &cassette {
        Some(it) if args.cassette.offline => format!("Replaying {}. Ctrl-C stops it.", it.name()),
        _ => format!("Forwarding to {origin}. Ctrl-C stops it."),
    });
    tokio::spawn(tell_of_bus(sidecar.clone()));
    signals.next().await;
    cassette::close(cassette.as_ref()).await;
    drop(listener);
    stop(&sidecar).await;
    Ok(Exit::Success)
}

/// Runs `proxy mcp`. Standard output carries the MCP protocol, so nothing else may be written
/// there.
async fn stdio(args: &McpArgs, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let sidecar = args.sidecar.start(&[Point::Tool], connection, config)?;
    let mut command = child::command(&args.command);
    command.env_remove("FAULTDECK_SECRET").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = Child::spawn(command, false)?;
    let pipes = server.take_pipes().context("the server has no pipes")?;
    tokio::spawn(tell_of_bus(sidecar.clone()));
    let interrupted = tokio::select! {
        _ = mcp::relay(&sidecar, (tokio::io::stdin(), tokio::io::stdout()), pipes) => false,
        () = signals.next() => true,
    };
    let (status, _) =
        tokio::join!(tokio::time::timeout(SERVER_EXIT, server.wait()), stop(&sidecar));
    server.end().await;
    match status {
        Ok(Ok(status)) if !status.success() && !interrupted => {
            bail!("`{}` failed ({status})", args.command[0].display())
        }
        _ => Ok(Exit::Success),
    }
}
