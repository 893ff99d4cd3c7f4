//! Puts agents or steps in the order in which work flows, by finding a spanning tree of their
//! edges.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use indexmap::IndexSet;

use crate::model::Text;
use crate::observe::Board;
use crate::observe::board::{self, Agent};

/// An edge is minor if its sender's busiest edge has at least this many times as many events.
const MINOR: u64 = 10;

/// `from` and `to` are node indices.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub weight: u64,
}

pub struct Tree {
    /// The nodes in preorder: each comes directly before its descendants.
    pub order: Vec<usize>,
    /// For each node, the index of the edge from its parent. A root has none.
    pub reached_by: Vec<Option<usize>>,
    /// For each node, the indices of its outgoing edges, heaviest first.
    pub outgoing: Vec<Vec<usize>>,
}

impl Tree {
    /// The first root is `entry`. The next are the nodes with no incoming edge, and then any nodes
    /// that are left. Each node is attached by the heaviest edge that reaches it. Among equal
    /// edges, the one nearest to the root wins.
    pub fn span(nodes: usize, edges: &[Edge], entry: Option<usize>) -> Self {
        let (mut outgoing, mut is_source) = (vec![Vec::new(); nodes], vec![true; nodes]);
        for (number, edge) in edges.iter().enumerate() {
            outgoing[edge.from].push(number);
            is_source[edge.to] &= edge.from == edge.to;
        }
        for numbers in &mut outgoing {
            numbers.sort_by_key(|number| Reverse(edges[*number].weight));
        }
        let sources = (0..nodes).filter(|node| is_source[*node]);
        let mut tree = Self { order: Vec::new(), reached_by: vec![None; nodes], outgoing };
        let mut is_placed = vec![false; nodes];
        for root in entry.into_iter().chain(sources).chain(0..nodes) {
            if !is_placed[root] {
                tree.grow(root, edges, &mut is_placed);
                tree.list_from(root, edges);
            }
        }
        tree
    }

    fn grow(&mut self, root: usize, edges: &[Edge], is_placed: &mut [bool]) {
        let mut frontier = BinaryHeap::from([(0, Reverse(0), Reverse(None), root)]);
        while let Some((_, Reverse(depth), Reverse(by), node)) = frontier.pop() {
            if !std::mem::replace(&mut is_placed[node], true) {
                self.reached_by[node] = by;
                frontier.extend(self.outgoing[node].iter().map(|number| {
                    let Edge { to, weight, .. } = edges[*number];
                    (weight, Reverse(depth + 1), Reverse(Some(*number)), to)
                }));
            }
        }
    }

    fn list_from(&mut self, root: usize, edges: &[Edge]) {
        let mut waiting = vec![root];
        while let Some(node) = waiting.pop() {
            self.order.push(node);
            let own = self.outgoing[node].iter().rev();
            let branches =
                own.filter(|number| self.reached_by[edges[**number].to] == Some(**number));
            waiting.extend(branches.map(|number| edges[*number].to));
        }
    }
}

/// Returns a function that weighs each of `sender`'s edges: 0 if it is minor, and otherwise 1. With
/// only two weights, the order stays stable while the counts grow.
pub fn weights_of(sender: &Agent) -> impl Fn(&board::Edge) -> u64 + use<> {
    let most = sender.recipients.values().map(|edge| edge.events).max().unwrap_or(0);
    move |edge| u64::from(edge.events > most / MINOR)
}

/// The agent that began most of the recent conversations, among the agents that send to others.
pub fn entry_point(board: &Board) -> Option<&Text> {
    let mut begun = HashSet::<_, foldhash::fast::RandomState>::default();
    let openings = board
        .recent
        .iter()
        .filter(|event| event.conversation.as_ref().is_some_and(|name| begun.insert(name)));
    let mut openers: Vec<_> = openings.map(|event| &event.agent).collect();
    openers.sort_unstable();
    let passes_on =
        |name: &Text| board.agents.get(name).is_some_and(|it| !it.recipients.is_empty());
    let runs = openers.chunk_by(|a, b| a == b).filter(|run| passes_on(run[0]));
    runs.min_by_key(|run| Reverse(run.len())).map(|run| run[0])
}

/// The entry point comes first, and each agent is followed by those that it passes work to.
pub fn in_order_of_flow(board: &Board) -> Vec<(&Text, &Arc<Agent>)> {
    let agents: Vec<_> = board.agents.iter().collect();
    let names: IndexSet<_, foldhash::fast::RandomState> = board.agents.keys().collect();
    let mut edges = Vec::new();
    for (from, (_, agent)) in agents.iter().enumerate() {
        let weight_of = weights_of(agent);
        edges.extend(agent.recipients.iter().filter_map(|(name, edge)| {
            Some(Edge { from, to: names.get_index_of(name)?, weight: weight_of(edge) })
        }));
    }
    let entry = entry_point(board).and_then(|name| names.get_index_of(name));
    Tree::span(agents.len(), &edges, entry).order.into_iter().map(|node| agents[node]).collect()
}
