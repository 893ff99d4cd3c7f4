//! Splits objects that wrap a list of events, such as a saved session, into one piece for each
//! event.

use std::collections::VecDeque;

use anyhow::{Result, anyhow};
use bytes::Bytes;

use super::dump;
use super::splitter::{Piece, Splitter};
use crate::decode::export::{self, Whereabouts};
use crate::model::encoding::repair;

/// The value of `--events` that means "each object is an event".
const ITSELF: &str = ".";

#[derive(Default)]
pub struct Unwrapper {
    ready: VecDeque<Piece>,
    /// The file's first object wrapped events, so the others may too. If false, they are not
    /// checked.
    is_export: bool,
    path: Option<String>,
    /// The place of the latest piece.
    line: u64,
    item: u64,
    pub doubt: Option<String>,
}

impl Unwrapper {
    /// `first` has been taken from `pieces`. `path` is where the user says that the events are.
    pub fn new(first: Piece, pieces: &mut Splitter, path: Option<&str>) -> Result<Self> {
        let mut unwrapper = Self { path: path.map(Into::into), ..Self::default() };
        if path == Some(ITSELF) {
            unwrapper.ready.push_back(first);
            return Ok(unwrapper);
        }
        let second = pieces.next_piece()?;
        let guess =
            if second.is_some() { Whereabouts::InOneOfMany } else { Whereabouts::InWholeFile };
        let whereabouts = path.map_or(guess, Whereabouts::At);
        unwrapper.is_export =
            unwrapper.open(&first, whereabouts).map_err(|cause| anyhow!(cause))?;
        if !unwrapper.is_export {
            unwrapper.push(first);
        }
        if let Some(piece) = second {
            unwrapper.add(piece);
        }
        Ok(unwrapper)
    }

    /// For an excerpt of a recording, which wraps nothing.
    pub fn holding(first: Piece) -> Self {
        Self { ready: [first].into(), ..Self::default() }
    }

    #[inline]
    pub fn next_piece(&mut self, pieces: &mut Splitter) -> std::io::Result<Option<Piece>> {
        while self.ready.is_empty() {
            match pieces.next_piece()? {
                Some(piece) if self.is_export => self.add(piece),
                piece => return Ok(piece),
            }
        }
        Ok(self.ready.pop_front())
    }

    /// An object that lacks the list is an event like any other.
    fn add(&mut self, piece: Piece) {
        let path = self.path.clone();
        let whereabouts = path.as_deref().map_or(Whereabouts::InOneOfMany, Whereabouts::At);
        if !self.is_export || self.open(&piece, whereabouts) != Ok(true) {
            self.push(piece);
        }
    }

    /// Queues a piece, and renumbers it within its line, since one piece may have become many.
    fn push(&mut self, piece: Piece) {
        self.item = if piece.line == self.line { self.item + 1 } else { 1 };
        self.line = piece.line;
        self.ready.push_back(Piece { item: self.item, ..piece });
    }

    /// False if `piece` wraps nothing.
    fn open(&mut self, piece: &Piece, whereabouts: Whereabouts<'_>) -> Result<bool, String> {
        let Some(bytes) = piece.text.as_ref().filter(|it| dump::consumed(it).is_none()) else {
            return Ok(false);
        };
        let text = repair(bytes);
        let text = export::mended(&text).unwrap_or(text);
        let Some(export) = export::unwrap(&text, whereabouts)? else { return Ok(false) };
        self.doubt = self.doubt.take().or(export.doubt);
        let (mut line, mut counted) = (piece.line, 0);
        for item in export.items {
            let start = (item.source.as_ptr().addr() - text.as_ptr().addr()).max(counted);
            line += text[counted..start].matches('\n').count() as u64;
            counted = start;
            let text = Some(Bytes::from(item.text.into_owned()));
            let headers = (!item.headers.is_empty()).then(|| item.headers.into());
            self.push(Piece { text, is_cut: false, line, item: 0, headers });
        }
        Ok(true)
    }
}
