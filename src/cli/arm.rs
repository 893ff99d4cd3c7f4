//! `faultdeck arm`

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::config::Config;
use super::connection::ConnectionArgs;
use super::faults::ControlSession;
use super::{Exit, output};
use crate::bus::Start;
use crate::model::text::printable;
use crate::model::time::{exact, parse_duration};
use crate::model::{Fault, FaultKind};
use crate::observe::Board;
use crate::observe::board::FaultRecord;
use crate::session::Forecast;

/// After the first answer, the time that other interceptors get to add theirs.
const OTHER_ANSWERS: Duration = Duration::from_millis(250);
const SECOND_OPINION: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = catalogue())]
pub struct Args {
    /// One of the kinds listed below
    kind: String,
    /// How long it lasts, at most 24h
    #[arg(long = "for", value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    duration: Duration,
    /// End after this many hits in an interceptor, if that comes first
    #[arg(long, value_name = "N")]
    times: Option<String>,
    /// The share of matches to hit, such as 10% [default: 100%]
    #[arg(long)]
    rate: Option<String>,
    /// The same seed hits the same messages [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
    /// Show who would be asked, and arm nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    selectors: Selectors,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Selectors")]
struct Selectors {
    /// The agents whose interceptors obey [default: all]
    #[arg(long, value_name = "GLOB")]
    agent: Option<String>,
    /// publish, consume, llm or tool [default: wherever the kind works]
    #[arg(long, value_name = "POINT")]
    on: Option<String>,
    /// Only messages on these topics
    #[arg(long, value_name = "GLOB")]
    topic: Option<String>,
    /// Only these tools
    #[arg(long, value_name = "GLOB")]
    tool: Option<String>,
    /// Only events of these types
    #[arg(long = "type", value_name = "GLOB")]
    type_name: Option<String>,
    /// Only where a field of the message or request has this value
    #[arg(long = "where", value_name = "PATH=VALUE")]
    conditions: Vec<String>,
    /// Only these conversations
    #[arg(long, value_name = "GLOB")]
    conversation: Option<String>,
    /// Only the Nth match within each conversation, from 1, or a range such as 2-4
    #[arg(long, value_name = "N|N-M")]
    nth: Option<String>,
}

/// Each kind's settings are flags, taken from the catalogue.
struct Settings(Vec<(&'static str, String)>);

fn setting_names() -> indexmap::IndexSet<&'static str> {
    FaultKind::ALL.iter().flat_map(|kind| kind.settings()).map(|setting| setting.name).collect()
}

impl clap::Args for Settings {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |name| clap::Arg::new(name).long(name).allow_negative_numbers(true).hide(true);
        command.args(setting_names().into_iter().map(flag))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Settings {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_one::<String>(name)?.clone()));
        Ok(Self(setting_names().into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|settings| *self = settings)
    }
}

fn catalogue() -> String {
    let mut help = "Kinds and their settings:\n".to_owned();
    for kind in FaultKind::ALL {
        let points: Vec<_> = kind.points().iter().map(|point| point.name()).collect();
        let _ = writeln!(help, "  {kind:<18}{} ({})", kind.summary(), points.join(", "));
        for setting in kind.settings() {
            let choices = if setting.choices.is_empty() {
                String::new()
            } else {
                format!("{}: ", setting.choices.join("|"))
            };
            let _ = writeln!(help, "      --{:<11} {choices}{}", setting.name, setting.help);
        }
    }
    help + "\nExample: faultdeck arm latency --agent payment --on tool --delay 500ms --rate 10%"
}

impl Args {
    fn fault(&self) -> Result<Fault, String> {
        let Selectors { agent, on, topic, tool, type_name, conditions, conversation, nth } =
            &self.selectors;
        let single = [
            ("agent", agent),
            ("on", on),
            ("topic", topic),
            ("tool", tool),
            ("type", type_name),
            ("conversation", conversation),
            ("nth", nth),
            ("times", &self.times),
            ("rate", &self.rate),
            ("seed", &self.seed),
        ];
        let flags = single
            .into_iter()
            .filter_map(|(name, text)| Some((name, text.as_deref()?)))
            .chain(conditions.iter().map(|text| ("where", text.as_str())))
            .chain(self.settings.0.iter().map(|(name, text)| (*name, text.as_str())));
        Fault::check_duration(self.duration).map_err(|cause| format!("--for: {cause}"))?;
        Fault::from_flags(&self.kind, flags)
    }
}

pub async fn run(args: &Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let fault = args.fault().map_err(|cause| anyhow!(cause))?;
    if !args.dry_run {
        connection.control_only(config)?.check_may_arm()?;
    }
    let mut control =
        ControlSession::connect(connection, config, Start::Now, !args.dry_run).await?;
    if args.dry_run {
        control.catch_up().await;
        let (board, kind) = (control.board(), fault.check().map_err(|cause| anyhow!(cause))?);
        let agents = listening(&board, &fault);
        let whom =
            if agents.is_empty() { "no interceptor now".to_owned() } else { agents.join(", ") };
        let mut text = format!(
            "Would arm {} --for {}\nIt selects: {whom}\n",
            fault.arguments(),
            exact(args.duration)
        );
        for refusal in Forecast::new(kind, &fault, &board, control.operator.signs()).refusal_texts()
        {
            writeln!(text, "It would be refused by {}", printable(&refusal))?;
        }
        output::result(&text)?;
        return Ok(Exit::Success);
    }

    let id = control.operator.arm(fault.clone(), args.duration).await?;
    control.catch_up().await;
    let answered =
        |board: &Board| board.faults.get(&id).is_some_and(|record| !record.answers.is_empty());
    if control.wait(ControlSession::PATIENCE, answered).await {
        let taken = |board: &Board| board.faults.get(&id).is_some_and(FaultRecord::was_active);
        let all_answered = |board: &Board| {
            let selected =
                board.faults.peers(board.now).filter(|peer| fault.selects_agent(&peer.hello.agent));
            board.faults.get(&id).is_some_and(|record| record.answers.len() >= selected.count())
        };
        control.wait(SECOND_OPINION, taken).await;
        control.wait(OTHER_ANSWERS, all_answered).await;
    }
    let board = control.board();
    let Some(record) = board.faults.get(&id).filter(|record| !record.answers.is_empty()) else {
        output::result(&format!("{id}\n"))?;
        let all = listening(&board, &Fault::default());
        let others = if all.is_empty() {
            "none is listening".to_owned()
        } else {
            format!("listening: {}", all.join(", "))
        };
        output::warn(&format!(
            "no interceptor answered ({others}); {id} stays requested for {}, or until `faultdeck disarm {id}`",
            exact(args.duration)
        ));
        return Ok(Exit::Inconclusive);
    };
    if !record.was_active() {
        // Disarm it, or an interceptor that starts later could apply a fault that was reported as
        // refused.
        control.operator.disarm(Some(id)).await?;
        bail!("refused by {}", record.refusal().unwrap_or_else(|| "every interceptor".to_owned()));
    }
    output::result(&format!("{id}\n"))?;
    let taken = record.answers.values().filter(|(_, status)| status.objection().is_none());
    let agents: std::collections::BTreeSet<_> =
        taken.map(|(_, status)| status.agent.as_str()).collect();
    output::note(&format!(
        "Active for {} in {}",
        exact(args.duration),
        Vec::from_iter(agents).join(", ")
    ));
    record.refusal().inspect(|refusal| output::warn(&format!("refused by {refusal}")));
    Ok(Exit::Success)
}

/// The agents with a living interceptor that `fault` selects.
fn listening(board: &Board, fault: &Fault) -> Vec<String> {
    let agents = board.faults.peers(board.now).map(|peer| peer.hello.agent.to_string());
    let agents: std::collections::BTreeSet<_> =
        agents.filter(|agent| fault.selects_agent(agent)).collect();
    agents.into_iter().collect()
}
