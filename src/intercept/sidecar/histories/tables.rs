//! What is remembered of histories, and the rules by which a request is placed among them.

use compact_str::format_compact;
use hashlink::LruCache;

use super::remarks::{Remark, Remarks};
use super::{Awaited, Handover, Seat, key};
use crate::fault::api::{Request, ToolCall};
use crate::intercept::sidecar::agents::Speaker;
use crate::model::Text;

/// The size of each table: histories, responses, and tool calls that await their result.
const REMEMBERED: usize = 10_000;

pub struct History {
    conversation: Text,
    opener: Speaker,
    /// The first request is still unanswered, or a later one has followed it. In either case, a
    /// repeat of the first request is not a retry.
    pub is_under_way: bool,
    /// Whether a later request has continued this history.
    pub has_moved: bool,
    pub last_call: Option<ToolCall>,
}

pub struct Tables {
    /// Keeps the conversations of two sidecars apart.
    salt: u64,
    begun: u64,
    pub histories: LruCache<u64, History>,
    pub responses: LruCache<u64, Seat>,
    /// By call id and history, because some models number each history's calls from one.
    pub awaited: LruCache<u64, Awaited>,
    /// The keys in `awaited` by call id alone, for a history that has lost its first message.
    pub by_call_id: LruCache<u64, u64>,
    /// The conversations whose last call to a model went wrong.
    pub broken_off: LruCache<Text, ()>,
    pub remarks: Remarks,
    /// Until a second speaker is met, there is nobody to take over from.
    only_speaker: Option<Speaker>,
    has_company: bool,
}

fn is_continued(request: &Request) -> bool {
    request.has_history || request.follows.is_some()
}

impl Tables {
    pub fn new(instance: &str) -> Self {
        Self {
            salt: key(instance, 0),
            begun: 0,
            histories: LruCache::new(REMEMBERED),
            responses: LruCache::new(REMEMBERED),
            awaited: LruCache::new(REMEMBERED),
            by_call_id: LruCache::new(REMEMBERED),
            broken_off: LruCache::new(REMEMBERED),
            remarks: Remarks::default(),
            only_speaker: None,
            has_company: false,
        }
    }

    pub fn meet(&mut self, speaker: &Speaker) {
        self.has_company |= self.only_speaker.get_or_insert_with(|| speaker.clone()) != speaker;
    }

    fn followed(&self, request: &Request) -> Option<&Seat> {
        self.responses.peek(&key(request.follows.as_ref()?, 0))
    }

    pub fn history_of(&self, request: &Request, named: Option<&str>) -> u64 {
        let own = || named.map_or(request.opening, |name| key(name, request.opening));
        self.followed(request).map_or_else(own, |seat| seat.history)
    }

    /// For each of the request's results, the key of its call.
    pub fn calls_answered_in(
        &self,
        request: &Request,
        history: u64,
    ) -> impl Iterator<Item = Option<u64>> {
        request.results.iter().map(move |result| {
            let own =
                Some(key(&result.call_id, history)).filter(|it| self.awaited.contains_key(it));
            own.or_else(|| self.by_call_id.peek(&key(&result.call_id, 0)).copied())
        })
    }

    /// The conversation that `request` belongs to, or `None` if it begins a new one. `speaker` is
    /// `None` while the agent is still unknown.
    pub fn conversation_of(
        &self,
        request: &Request,
        history: u64,
        named: Option<&str>,
        speaker: Option<&Speaker>,
    ) -> Option<Text> {
        let mut calls = self.calls_answered_in(request, history).flatten();
        let answered = calls.find_map(|key| Some(&self.awaited.peek(&key)?.seat));
        let proven = self.followed(request).or(answered).map(|seat| seat.conversation.clone());
        if let Some(conversation) = named.map(Text::from).or(proven) {
            return Some(conversation);
        }
        let known = self.histories.peek(&history);
        let own = known.map(|history| &history.conversation);
        let may_take_over = self.has_company || speaker.is_none();
        let remarks = Some(&self.remarks).filter(|_| may_take_over);
        let waiting = || remarks.into_iter().flat_map(|it| it.waiting_hand_offs(speaker));
        // Two conversations may have begun with the same message.
        let handed_on = || {
            waiting()
                .filter(|it| it.history == history)
                .max_by_key(|it| Some(&it.conversation) == own)
        };
        // Starting again after a failure is a retry in the same conversation, so that work done
        // twice is noticed.
        let is_retry = own.is_some_and(|conversation| self.broken_off.contains_key(conversation));
        let conversation = if is_continued(request) {
            // A hand-off may replace the history with a summary of it.
            own.or_else(|| Some(&waiting().next()?.conversation))
        } else if !is_retry
            && known.is_some_and(|it| it.is_under_way && Some(&it.opener) == speaker)
        {
            // A restarted task is a new conversation. Otherwise three runs would look like a loop.
            remarks.and_then(|it| it.quoted(&request.news, speaker, own)).map(|it| &it.conversation)
        } else {
            let quoted = remarks.and_then(|it| it.quoted(&request.news, speaker, own));
            quoted.or_else(handed_on).map(|it| &it.conversation).or(own)
        };
        conversation.cloned()
    }

    pub fn new_conversation(&mut self) -> Text {
        self.begun += 1;
        // The final number is the same in every run, so `--conversation '*-3'` can select it.
        format_compact!("c-{:08x}-{}", self.salt >> 32, self.begun)
    }

    pub fn enter(&mut self, seat: &Seat, request: &Request, is_new: bool) {
        let is_continued = is_continued(request);
        if let Some(history) = self.histories.get_mut(&seat.history).filter(|_| !is_new) {
            history.conversation.clone_from(&seat.conversation);
            history.has_moved |= is_continued;
            history.is_under_way = true;
        } else {
            let (conversation, opener) = (seat.conversation.clone(), seat.speaker.clone());
            let (is_under_way, has_moved) = (true, is_continued);
            let history =
                History { conversation, opener, is_under_way, has_moved, last_call: None };
            self.histories.insert(seat.history, history);
        }
    }

    /// Finds the work that the request takes over from other agents. It also drops the remarks of
    /// the calls that the request has `answered`.
    pub fn take_over(
        &mut self,
        request: &Request,
        seat: &Seat,
        answered: &[Option<u64>],
    ) -> Vec<Handover> {
        let is_answered =
            |it: &Remark| it.call.as_ref().is_some_and(|it| answered.contains(&Some(it.key)));
        let open = if self.has_company {
            self.remarks.open_in(&seat.conversation, Some(&seat.speaker))
        } else {
            Vec::new()
        };
        let remarks = &mut self.remarks.0;
        let is_plain = |it: &Remark| {
            !it.is_taken() && (it.hands_to().is_some() || it.is_quoted_in(&request.news))
        };
        let mut taken: Vec<_> = open.iter().copied().filter(|at| is_plain(&remarks[*at])).collect();
        // Otherwise assume that it continues from the latest remark, unless it is only returning
        // from one of its own tools that ran no agent.
        let is_own_work =
            |it: &Remark| is_answered(it) && it.seat.speaker == seat.speaker && !it.is_taken();
        if taken.is_empty() && !open.is_empty() && !remarks.iter().any(is_own_work) {
            taken.push(open[0]);
        }
        let handover = |at: &usize| {
            let remark = &mut remarks[*at];
            remark.take(&seat.speaker);
            let hand_off = remark.call.as_ref().filter(|call| call.hands_to.is_some());
            if let Some(call) = hand_off.and_then(|call| self.awaited.peek_mut(&call.key)) {
                call.is_hand_off = true;
            }
            // For a call without arguments, use the tool's name as the text.
            let bare =
                remark.call.as_ref().filter(|_| !remark.text.contains(char::is_alphanumeric));
            Handover {
                from: remark.seat.speaker.clone(),
                text: bare.map_or_else(|| remark.text.clone(), |call| call.tool.to_string()),
                target: remark.hands_to().map(str::to_owned),
            }
        };
        let handovers = taken.iter().rev().map(handover).collect();
        let is_outdated = |it: &Remark| {
            let is_own =
                it.seat.conversation == seat.conversation && it.seat.speaker == seat.speaker;
            is_answered(it) || (is_own && it.call.is_none())
        };
        if is_continued(request) || !open.is_empty() {
            remarks.retain(|it| !is_outdated(it));
        }
        handovers
    }
}
