//! The tree of recent spans, used to look up a span's ancestors and descendants.

use std::ops::BitOrAssign;

use crate::model::{Event, Operation, Span, Text, Timestamp};
use crate::observe::table::{Table, heap_of, key_of};

/// Limits each walk up the tree, so that it ends even if the parent ids form a cycle.
const MAX_ANCESTORS: usize = 128;

/// What a span's descendants have reported. The span itself may just repeat that.
#[derive(Clone, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Below {
    pub usage: bool,
    pub content: bool,
    /// This field and the next three cover only descendants with no tool or agent span in between.
    /// Such a call is the same call as seen by an inner layer, while one inside a tool or agent is
    /// a separate call.
    pub model_call: bool,
    pub model_usage: bool,
    pub model_content: bool,
    pub tool_with_content: Option<u64>,
    /// The first agent that a descendant named.
    pub agent: Option<Text>,
}

impl Below {
    fn of(event: &Event, span: &Span) -> Self {
        let (usage, is_model) = (event.tokens() > 0, span.operation == Operation::Model);
        Self {
            usage,
            content: span.has_content,
            model_call: is_model,
            model_usage: is_model && usage,
            model_content: is_model && span.has_content,
            tool_with_content: tool_of(event).filter(|_| span.has_content),
            agent: span.agent.clone().filter(|_| !span.is_agent_guessed),
        }
    }

    /// The part of this that is still visible above a span with this operation.
    fn through(self, operation: Operation) -> Self {
        if is_boundary(operation) {
            Self { usage: self.usage, content: self.content, agent: self.agent, ..Self::default() }
        } else {
            self
        }
    }
}

impl BitOrAssign<&Self> for Below {
    fn bitor_assign(&mut self, other: &Self) {
        self.usage |= other.usage;
        self.content |= other.content;
        self.model_call |= other.model_call;
        self.model_usage |= other.model_usage;
        self.model_content |= other.model_content;
        self.tool_with_content = self.tool_with_content.or(other.tool_with_content);
        self.agent = self.agent.take().or_else(|| other.agent.clone());
    }
}

fn is_boundary(operation: Operation) -> bool {
    matches!(operation, Operation::Tool | Operation::Agent)
}

pub fn tool_of(event: &Event) -> Option<u64> {
    event.tool.as_ref().map(|tool| key_of(&[tool]))
}

#[derive(Default)]
struct Node {
    /// False while the span is known only as the parent of other spans.
    has_arrived: bool,
    start: Option<Timestamp>,
    parent: Option<u64>,
    operation: Operation,
    agent: Option<Text>,
    is_agent_guessed: bool,
    /// Its tokens have been counted.
    is_counted: bool,
    below: Below,
}

pub struct Tree(Table<Node>);

impl Tree {
    pub fn new(budget: usize) -> Self {
        let heap = |node: &Node| node.agent.iter().chain(&node.below.agent).map(heap_of).sum();
        Self(Table::new(budget, heap))
    }

    /// Adds a span. Returns false if it is already here, as when an export is retried.
    pub fn add(&mut self, event: &Event, span: &Span) -> bool {
        let mut news = Below::of(event, span);
        if let Some(key) = span.key {
            let is_new = self.0.update(key, Node::default, |node| {
                let is_new = !node.has_arrived || node.start != event.ts;
                (node.has_arrived, node.start, node.parent) = (true, event.ts, span.parent);
                (node.operation, node.agent) = (span.operation, span.agent.clone());
                node.is_agent_guessed = span.is_agent_guessed;
                news |= &node.below.clone().through(span.operation);
                is_new
            });
            if !is_new {
                return false;
            }
        }
        let mut above = span.parent;
        for _ in 0..MAX_ANCESTORS {
            let Some(key) = above else { break };
            (above, news) = self.0.update(key, Node::default, |node| {
                node.below |= &news;
                (node.parent, news.through(node.operation))
            });
        }
        true
    }

    /// The ancestors that have arrived, nearest first.
    fn ancestors(&self, span: &Span) -> impl Iterator<Item = &Node> {
        let node = |key: Option<u64>| self.0.get(key?).filter(|node| node.has_arrived);
        std::iter::successors(node(span.parent), move |child| node(child.parent))
            .take(MAX_ANCESTORS)
    }

    pub fn has_parent_of(&self, span: &Span) -> bool {
        self.ancestors(span).next().is_some()
    }

    /// Whether all the ancestors of `span` have arrived.
    pub fn reaches_root(&self, span: &Span) -> bool {
        span.parent.is_none() || self.ancestors(span).any(|node| node.parent.is_none())
    }

    /// The agent named by `span` or by its nearest ancestor that names one, and whether the name
    /// was only guessed from a span's name.
    pub fn agent_of<'a>(&'a self, span: &'a Span) -> Option<(&'a Text, bool)> {
        let named = |node: &'a Node| Some((node.agent.as_ref()?, node.is_agent_guessed));
        let own = span.agent.as_ref().map(|agent| (agent, span.is_agent_guessed));
        own.or_else(|| self.ancestors(span).find_map(named))
    }

    pub fn below(&self, span: &Span) -> Below {
        span.key.and_then(|key| self.0.get(key)).map(|node| node.below.clone()).unwrap_or_default()
    }

    /// Whether to count the span's tokens. They are not counted if they are the sum of its
    /// descendants' tokens, or are included in an ancestor's sum that was already counted.
    pub fn claim_usage(&mut self, span: &Span, below: &Below) -> bool {
        let is_sum =
            if span.operation == Operation::Model { below.model_usage } else { below.usage };
        let mut is_same_call = !is_boundary(span.operation);
        let is_in_a_sum = self.ancestors(span).any(|node| {
            is_same_call &= !is_boundary(node.operation);
            node.is_counted && (is_same_call || node.operation != Operation::Model)
        });
        let counts = !is_sum && !is_in_a_sum;
        if let Some(key) = span.key.filter(|_| counts) {
            self.0.update(key, Node::default, |node| node.is_counted = true);
        }
        counts
    }
}
