//! Every change to the board, kept so that the board of any moment can be rebuilt.
//!
//! A *position* is a count of changes. The board at a position is rebuilt from a checkpoint and the
//! changes since. It is therefore the same however the user got there, and no detector has to run
//! again.

mod block;
mod conversations;
mod store;

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use conversations::{ConversationIndex, ConversationList, ConversationSummary};
use store::Stored;

use super::{Landmark, Transcript};
use crate::model::{Command, Text, Timestamp};
use crate::observe::board::MAX_RECENT_EVENTS;
use crate::observe::{Board, Change};

const BLOCK_CHANGES: usize = 2000;
const BLOCK_BYTES: usize = 2 << 20;
const CHECKPOINT_CHANGES: u64 = 40_000;
/// With more checkpoints than this, a file's tape drops every second one, and a live tape evicts
/// its oldest changes.
const MAX_CHECKPOINTS: usize = 32;
const MEMORY_BUDGET_BYTES: usize = 32 << 20;
const MAX_LANDMARKS: usize = 200_000;
const MAX_TRANSCRIPT_BYTES: usize = 16 << 20;

/// A position, with the board's count of events and its time there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub position: u64,
    pub events: u64,
    pub time: Timestamp,
}

impl Point {
    fn after(self, change: &Change) -> Self {
        Self {
            position: self.position + 1,
            events: self.events + u64::from(matches!(change, Change::Event(_))),
            time: if let Change::Clock(now) = change { *now } else { self.time },
        }
    }
}

struct Block {
    start: Point,
    stored: Stored,
}

/// The board at a position.
#[derive(Clone)]
pub struct Moment {
    pub position: u64,
    pub board: Board,
}

struct Checkpoint {
    /// Its board omits the recent events, and also the agents if those are stored in `agents`.
    moment: Moment,
    /// The agents, compressed. With their timelines they make up most of a board's size.
    agents: Option<Stored>,
}

pub struct Tape {
    spool: Option<File>,
    blocks: VecDeque<Block>,
    memory_bytes: usize,
    /// The latest changes, which are not yet sealed into a block.
    open: Arc<Vec<Change>>,
    open_start: Point,
    open_bytes: usize,
    end: Point,
    first_time: Option<Timestamp>,
    /// Each checkpoint is at the start of a block.
    checkpoints: VecDeque<Checkpoint>,
    checkpoint_changes: u64,
    /// Each landmark, with the position just after it.
    landmarks: VecDeque<(u64, Landmark)>,
    findings_seen: u64,
    conversations: ConversationIndex,
    cached: Option<(u64, Arc<Vec<Change>>)>,
}

impl Tape {
    /// Holds as much of the recent past as fits its budget.
    pub fn in_memory(first: &Board) -> Self {
        Self {
            spool: None,
            blocks: VecDeque::new(),
            memory_bytes: 0,
            open: Arc::default(),
            open_start: Point::default(),
            open_bytes: 0,
            end: Point::default(),
            first_time: None,
            checkpoints: [Checkpoint {
                moment: Moment { position: 0, board: first.clone() },
                agents: None,
            }]
            .into(),
            checkpoint_changes: CHECKPOINT_CHANGES,
            landmarks: VecDeque::new(),
            findings_seen: 0,
            conversations: ConversationIndex::default(),
            cached: None,
        }
    }

    /// Holds everything, in a temporary file that has no name and so cannot be left behind.
    pub fn on_disk(first: &Board) -> Result<Self> {
        let spool = tempfile::tempfile()
            .context("cannot create the replay's index; set TMPDIR to a writable folder")?;
        Ok(Self { spool: Some(spool), ..Self::in_memory(first) })
    }

    /// Whether this is a replay's tape, which is on disk and evicts nothing.
    pub fn is_whole(&self) -> bool {
        self.spool.is_some()
    }

    pub fn start(&self) -> Point {
        let start = self.blocks.front().map_or(self.open_start, |block| block.start);
        Point { time: start.time.max(self.first_time.unwrap_or_default()), ..start }
    }

    pub fn end(&self) -> Point {
        self.end
    }

    pub fn landmarks(&self) -> &VecDeque<(u64, Landmark)> {
        &self.landmarks
    }

    pub fn conversations(&self) -> ConversationList {
        self.conversations.list()
    }

    /// The latest events of a conversation, as far as the tape still has them.
    pub fn transcript(&mut self, name: &Text) -> Result<Transcript> {
        let summary = self.conversations.get(name).cloned().unwrap_or_default();
        let (mut events, mut bytes, first) = (Vec::new(), 0, self.start().position);
        for block in summary.blocks.into_iter().rev().take_while(|block| *block >= first) {
            if events.len() >= MAX_RECENT_EVENTS || bytes >= MAX_TRANSCRIPT_BYTES {
                break;
            }
            for change in self.block_where(|point| point.position <= block)?.1.iter().rev() {
                if let Change::Event(event) = change
                    && event.conversation.as_ref() == Some(name)
                {
                    bytes += event.size();
                    events.push(Arc::clone(event));
                }
            }
        }
        events.reverse();
        Ok(Transcript { conversation: name.clone(), events, total: summary.events })
    }

    /// Appends `changes`. `board` is the state after them.
    pub fn append(&mut self, changes: Vec<Change>, board: &Board) -> Result<()> {
        for mut change in changes {
            self.end = self.end.after(&change);
            self.note(&mut change, board);
            self.conversations.add(&change, self.open_start.position);
            Arc::make_mut(&mut self.open).push(change);
            if self.open.len() >= BLOCK_CHANGES || self.open_bytes >= BLOCK_BYTES {
                self.seal()?;
            }
        }
        let last_checkpoint = self.checkpoints.back().map_or(0, |it| it.moment.position);
        let over_budget = self.memory_bytes > MEMORY_BUDGET_BYTES;
        if self.end.position - last_checkpoint >= self.checkpoint_changes
            || (over_budget && self.checkpoints.len() < 3)
        {
            self.add_checkpoint(board)?;
        }
        if over_budget || self.has_too_many_checkpoints() {
            self.shed();
        }
        Ok(())
    }

    fn add_checkpoint(&mut self, board: &Board) -> Result<()> {
        self.seal()?;
        let mut board = board.without_recent();
        let packed = block::compress(&std::mem::take(&mut board.agents))?;
        let agents = Some(Stored::new(packed, self.spool.as_ref())?);
        let moment = Moment { position: self.end.position, board };
        self.checkpoints.push_back(Checkpoint { moment, agents });
        Ok(())
    }

    fn has_too_many_checkpoints(&self) -> bool {
        let agents = self.checkpoints.iter().flat_map(|checkpoint| &checkpoint.agents);
        let is_large = || agents.map(Stored::bytes_in_memory).sum::<usize>() > MEMORY_BUDGET_BYTES;
        let count = self.checkpoints.len();
        count > MAX_CHECKPOINTS || (count > 2 && !self.is_whole() && is_large())
    }

    fn note(&mut self, change: &mut Change, board: &Board) {
        let landmark = match change {
            Change::Clock(now) => return self.first_time = self.first_time.or(Some(*now)),
            Change::Event(event) => return self.open_bytes += event.size(),
            Change::Finding(finding) if finding.number > self.findings_seen => {
                self.findings_seen = finding.number;
                Landmark::Finding
            }
            // An update repeats the finding's exhibits, so drop them here. `advance` restores them.
            Change::Finding(finding) => return Arc::make_mut(finding).exhibits = Vec::new(),
            Change::Command { command: Command::Arm(arm), .. }
                if board.faults.iter().any(|f| f.arm.id == arm.id) =>
            {
                Landmark::Fault
            }
            Change::Bookmark { .. } => Landmark::Bookmark,
            _ => return,
        };
        if self.landmarks.len() < MAX_LANDMARKS || landmark != Landmark::Finding {
            self.landmarks.push_back((self.end.position, landmark));
        }
    }

    fn seal(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let packed = block::pack(&std::mem::take(&mut self.open))?;
        let stored = Stored::new(packed, self.spool.as_ref())?;
        self.memory_bytes += stored.bytes_in_memory();
        self.blocks.push_back(Block { start: self.open_start, stored });
        (self.open_start, self.open_bytes) = (self.end, 0);
        Ok(())
    }

    fn shed(&mut self) {
        if self.is_whole() {
            let mut keep = false;
            self.checkpoints.retain(|_| {
                keep = !keep;
                keep
            });
            self.checkpoint_changes *= 2;
        } else if self.checkpoints.len() > 1 {
            self.checkpoints.pop_front();
            let start = self.checkpoints[0].moment.position;
            while let Some(block) = self.blocks.pop_front_if(|block| block.start.position < start) {
                self.memory_bytes -= block.stored.bytes_in_memory();
            }
            while self.landmarks.pop_front_if(|(position, _)| *position < start).is_some() {}
        }
    }

    /// The last block that starts at a point for which `reached` holds, else the first.
    fn block_where(
        &mut self,
        reached: impl Fn(Point) -> bool,
    ) -> Result<(Point, Arc<Vec<Change>>)> {
        let index = self.blocks.partition_point(|block| reached(block.start)).saturating_sub(1);
        let Some(Block { start, stored }) =
            self.blocks.get(index).filter(|_| !reached(self.open_start))
        else {
            return Ok((self.open_start, Arc::clone(&self.open)));
        };
        if let Some((_, changes)) =
            self.cached.as_ref().filter(|(position, _)| *position == start.position)
        {
            return Ok((*start, Arc::clone(changes)));
        }
        let changes = Arc::new(block::unpack(&stored.read(self.spool.as_ref())?)?);
        self.cached = Some((start.position, Arc::clone(&changes)));
        Ok((*start, changes))
    }

    /// The last point for which `reached` is true, or else the start. This is a binary search, so
    /// once `reached` is false it must be false for all later points.
    pub fn last_where(&mut self, reached: impl Fn(Point) -> bool) -> Result<Point> {
        let (mut point, changes) = self.block_where(&reached)?;
        for change in changes.iter() {
            if !reached(point.after(change)) {
                break;
            }
            point = point.after(change);
        }
        Ok(point)
    }

    /// The board at `position`. Advances `from` if that is nearer than the checkpoint.
    pub fn moment(&mut self, position: u64, from: Option<Moment>) -> Result<Moment> {
        let target = self.last_where(|point| point.position <= position)?;
        // A checkpoint omits the recent events, so pick one early enough to refill that list.
        let usable =
            |it: &&Checkpoint| it.moment.board.events + MAX_RECENT_EVENTS as u64 <= target.events;
        let checkpoint = self.checkpoints.iter().rfind(usable).unwrap_or(&self.checkpoints[0]);
        let from = from
            .filter(|from| (checkpoint.moment.position..=target.position).contains(&from.position));
        let mut moment = from.map_or_else(|| checkpoint.restore(self.spool.as_ref()), Ok)?;
        while moment.position < target.position {
            let (start, changes) = self.block_where(|point| point.position <= moment.position)?;
            let wanted = changes.iter().take((target.position - start.position) as usize);
            for change in wanted.skip((moment.position - start.position) as usize) {
                moment.advance(change);
            }
        }
        Ok(moment)
    }
}

impl Checkpoint {
    fn restore(&self, spool: Option<&File>) -> Result<Moment> {
        let mut moment = self.moment.clone();
        if let Some(agents) = &self.agents {
            moment.board.agents = block::expand(&agents.read(spool)?)?;
        }
        Ok(moment)
    }
}

impl Moment {
    fn advance(&mut self, change: &Change) {
        self.position += 1;
        if let Change::Finding(finding) = change
            && let Some(earlier) = self.board.findings.get(finding.kind, finding.number)
        {
            let mut finding = Arc::clone(finding);
            Arc::make_mut(&mut finding).exhibits.clone_from(&earlier.exhibits);
            return self.board.apply(&Change::Finding(finding));
        }
        self.board.apply(change);
    }
}
