//! The console's state, and how it responds to new snapshots and to requests from its views.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use ratatui::layout::Rect;
use tokio::sync::watch;

use super::actions::{Action, Powers, Scope, Tab, key_for};
use super::courier::{Order, Outcome};
use super::scene::Scene;
use super::views::{self, Intent, Pane, View};
use super::widgets::Scroll;
use super::{Look, Options, presets};
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Fault, FindingKind, Preset, Text};
use crate::observe::board::FaultState;
use crate::recording::Preamble;
use crate::session::{Request, Snapshot};

const TOAST_TIME: Duration = Duration::from_secs(4);
const MAX_DEPTH: usize = 32;

/// An action that needs I/O. The console queues it, and the event loop performs it.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Order(Order),
    Request(Request),
    Copy(String),
    Save { name: String, text: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Finding,
    Error,
}

pub struct Toast {
    pub text: String,
    pub tone: Tone,
    pub until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Filter,
    Bookmark,
    Record,
    SaveRecent,
}

pub enum Overlay {
    Help(Scroll),
    Prompt(Asking, String),
    /// Whether to arm a fault that matches every agent.
    Question(Box<Preset>),
}

/// The part of the console that views read. It is a separate struct so that it can be borrowed
/// while a view is borrowed mutably.
pub struct Stage {
    pub snapshot: Arc<Snapshot>,
    pub presets: Vec<Preset>,
    pub span: Option<i64>,
    pub pane: Option<watch::Receiver<Pane>>,
    /// Whether the operator has a secret to sign commands with.
    pub signs: bool,
    arming: bool,
    stopping: bool,
    zone: TimeZone,
}

impl Stage {
    pub fn scene(&self) -> Scene<'_> {
        Scene {
            snapshot: &self.snapshot,
            board: &self.snapshot.board,
            presets: &self.presets,
            powers: Powers {
                arming: self.arming,
                signs: self.signs,
                stopping: self.stopping,
                live: self.snapshot.transport.is_live,
                pane: self.pane.is_some(),
            },
            zone: &self.zone,
            span: self.span,
        }
    }
}

pub struct Views {
    pub tab: Tab,
    tabs: Vec<Box<dyn View>>,
    /// The stack of views that were opened from the tab. The last one is shown.
    pub opened: Vec<Box<dyn View>>,
}

impl Views {
    pub fn tabs(&self) -> Vec<Tab> {
        Tab::BUILT_IN.into_iter().chain([Tab::Pane]).take(self.tabs.len()).collect()
    }

    pub fn top(&mut self) -> &mut dyn View {
        self.opened.last_mut().unwrap_or(&mut self.tabs[self.tab as usize]).as_mut()
    }

    pub fn is_home(&mut self) -> bool {
        let is_filtered = self.top().filter().is_some_and(|filter| !filter.text.is_empty());
        self.tab == Tab::Overview && self.opened.is_empty() && !is_filtered
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Box<dyn View>> {
        self.tabs.iter_mut().chain(&mut self.opened)
    }
}

pub struct Console {
    pub look: Look,
    pub source: String,
    pub context: Option<String>,
    pub simulated: bool,
    pub stage: Stage,
    pub views: Views,
    pub overlay: Option<Overlay>,
    pub toast: Option<Toast>,
    pub effects: Vec<Effect>,
    /// The clickable areas of the last frame, each with its action.
    pub spots: Vec<(Rect, Action)>,
    /// Whether the presets target the agent under the cursor. They do if the user has defined none.
    pub aims_presets: bool,
    /// The faults that this console has armed and no interceptor has answered yet, each with its id
    /// once that is known.
    awaited: Vec<(Fault, Option<Text>)>,
    announced: HashSet<(FindingKind, Option<Text>)>,
}

impl Console {
    pub fn new(options: Options, preamble: &Preamble, arming: bool, zone: TimeZone) -> Self {
        let Options { look, file, presets, pane, leaving_disarms } = options;
        let pane_first = pane.as_ref().is_some_and(|pane| !pane.borrow().is_log);
        Self {
            look,
            source: file.unwrap_or_else(|| preamble.bus.clone()),
            context: preamble.context.clone(),
            simulated: preamble.simulated,
            aims_presets: presets.is_empty() && arming,
            stage: Stage {
                snapshot: Arc::default(),
                presets,
                span: None,
                pane: pane.clone(),
                signs: false,
                arming,
                stopping: arming || leaving_disarms,
                zone,
            },
            views: Views {
                tab: if pane_first { Tab::Pane } else { Tab::Overview },
                tabs: views::tabs(pane),
                opened: Vec::new(),
            },
            overlay: None,
            toast: None,
            effects: Vec::new(),
            spots: Vec::new(),
            awaited: Vec::new(),
            announced: HashSet::new(),
        }
    }

    pub fn scope(&mut self) -> Scope {
        match self.overlay {
            Some(Overlay::Prompt(..)) => Scope::Prompt,
            Some(Overlay::Question(_)) => Scope::Question,
            Some(Overlay::Help(_)) => Scope::General,
            None => self.views.top().scope(),
        }
    }

    /// The request for recorded data that the view on screen has, if any.
    pub fn take_lookup(&mut self) -> Option<Request> {
        self.views.top().take_lookup(&self.stage.scene())
    }

    pub fn say(&mut self, text: impl Into<String>) {
        self.show_toast(Tone::Plain, text.into());
    }

    pub fn complain(&mut self, text: impl Into<String>) {
        self.show_toast(Tone::Error, text.into());
    }

    fn show_toast(&mut self, tone: Tone, text: String) {
        let time = if tone == Tone::Error { 3 * TOAST_TIME } else { TOAST_TIME };
        self.toast = Some(Toast { text, tone, until: Instant::now() + time });
    }

    /// Aims the general presets at the agent under the cursor. If there is none, they keep their
    /// target.
    pub fn aim_presets(&mut self) {
        if self.aims_presets {
            let agent = self.views.top().focus(&self.stage.scene()).agent;
            if agent.is_some() || self.stage.presets.is_empty() {
                self.stage.presets = presets::aimed_at(agent.as_deref());
            }
        }
    }

    pub fn handle_snapshot(&mut self, snapshot: &Arc<Snapshot>) {
        let previous = std::mem::replace(&mut self.stage.snapshot, Arc::clone(snapshot));
        if snapshot.transport.is_live {
            self.announce_findings(snapshot);
        }
        self.announce_answers(snapshot);
        if let Some(notice) =
            snapshot.notice.as_ref().filter(|_| snapshot.notice != previous.notice)
        {
            self.show_toast(
                if notice.is_error { Tone::Error } else { Tone::Plain },
                notice.text.clone(),
            );
        }
    }

    /// Shows one toast for each kind and cause, so that a burst of findings is announced once.
    fn announce_findings(&mut self, snapshot: &Snapshot) {
        let findings = &snapshot.present.findings;
        for (kind, _) in findings.counts() {
            let Some(latest) = findings.of_kind(kind).next_back() else { continue };
            let is_news = self.announced.insert((kind, latest.fault.clone()));
            let is_free = self.toast.as_ref().is_none_or(|toast| toast.tone != Tone::Error);
            if is_news && is_free && self.views.tab != Tab::Findings {
                let key = key_for(Action::Show(Tab::Findings));
                self.show_toast(
                    Tone::Finding,
                    format!("New finding: {kind}. Press {key} to see it."),
                );
            }
        }
    }

    fn announce_answers(&mut self, snapshot: &Snapshot) {
        let board = &snapshot.present;
        for (fault, id) in std::mem::take(&mut self.awaited) {
            let record = id.as_ref().and_then(|id| board.faults.get(id));
            match record.map(|record| (record, record.state(board.now))) {
                None | Some((_, FaultState::Requested)) => self.awaited.push((fault, id)),
                Some((record, FaultState::Refused)) => {
                    let reason = record.refusal().unwrap_or_else(|| "every interceptor".to_owned());
                    self.complain(format!("{} was refused by {reason}", fault.kind));
                }
                Some((_, FaultState::Active | FaultState::Ended)) => {}
            }
        }
    }

    pub fn handle_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Armed(preset, id) => {
                let unnamed = self
                    .awaited
                    .iter_mut()
                    .find(|(fault, id)| *fault == preset.fault && id.is_none());
                let Some((_, known)) = unnamed else { return };
                *known = Some(id);
                let board = &self.stage.snapshot.present;
                let listens = board
                    .faults
                    .peers(board.now)
                    .any(|peer| preset.fault.selects_agent(&peer.hello.agent));
                let (whom, time) = (views::target_of(&preset.fault), brief(preset.duration));
                if listens {
                    self.say(format!("Requested {} on {whom} for {time}", preset.name));
                } else {
                    self.complain(format!(
                        "Requested {}, but no interceptor is listening for {whom}. Nothing happens until one is.",
                        preset.name
                    ));
                }
            }
            Outcome::Failed(Order::Arm(preset), cause) => {
                self.awaited.retain(|(fault, id)| *fault != preset.fault || id.is_some());
                self.complain(format!("Cannot arm {}: {cause}", preset.name));
            }
            Outcome::Failed(_, cause) => self.complain(format!("Cannot disarm: {cause}")),
        }
    }

    pub fn carry_out(&mut self, intent: Intent) {
        match intent {
            Intent::Open(view) => {
                if self.views.opened.len() == MAX_DEPTH {
                    self.views.opened.remove(0);
                }
                self.views.opened.push(view);
            }
            Intent::Toggle(preset) => self.toggle(preset),
            Intent::Arm(preset) if self.matches_everyone(&preset.fault) => {
                self.overlay = Some(Overlay::Question(Box::new(preset)));
            }
            Intent::Arm(preset) => self.arm(preset),
            Intent::Disarm(id) => {
                self.awaited.retain(|(_, known)| known.as_ref() != Some(&id));
                self.say(format!("Stopping {id}"));
                self.effects.push(Effect::Order(Order::Disarm(Some(id))));
            }
            Intent::Copy(text) => {
                self.say(format!(
                    "Sent {} to the clipboard",
                    counted(text.lines().count() as u64, "line")
                ));
                self.effects.push(Effect::Copy(text));
            }
            Intent::Save { name, text } => self.effects.push(Effect::Save { name, text }),
            Intent::Say(text) => self.say(text),
            Intent::Revisit(time) => self.travel(Request::Seek(time)),
        }
    }

    pub fn travel(&mut self, request: Request) {
        if request != Request::Pause {
            self.views.all().for_each(|view| view.handle_time_travel());
        }
        self.effects.push(Effect::Request(request));
    }

    fn toggle(&mut self, preset: Preset) {
        let stopping = format!("Stopping {}", preset.name);
        let armed = self.stage.scene().armed_as(&preset.fault).map(|record| record.arm.id.clone());
        if let Some(id) = armed {
            self.carry_out(Intent::Disarm(id));
        } else if let Some(index) =
            self.awaited.iter().position(|(fault, _)| *fault == preset.fault)
        {
            self.effects.push(Effect::Order(Order::Recall(Box::new(self.awaited.remove(index).0))));
        } else if let Some(refusal) = self.stage.scene().refusal_of(&preset.fault) {
            return self.complain(format!("{} would be refused by {refusal}", preset.name));
        } else {
            return self.carry_out(Intent::Arm(preset));
        }
        self.say(stopping);
    }

    fn matches_everyone(&self, fault: &Fault) -> bool {
        let Some(glob) = &fault.agent else { return true };
        let mut agents = self.stage.snapshot.present.agents.keys();
        glob.contains(['*', '?']) && agents.all(|agent| fault.selects_agent(agent))
    }

    pub fn arm(&mut self, preset: Preset) {
        self.views.opened.pop_if(|view| view.scope() == Scope::Form);
        self.awaited.push((preset.fault.clone(), None));
        self.say(format!("Arming {}…", preset.name));
        self.effects.push(Effect::Order(Order::Arm(Box::new(preset))));
    }

    pub fn disarm_all(&mut self) {
        self.awaited.clear();
        self.overlay.take_if(|overlay| matches!(overlay, Overlay::Question(_)));
        self.say("Stopping every fault");
        self.effects.push(Effect::Order(Order::Disarm(None)));
    }
}
