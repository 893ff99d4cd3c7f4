//! Turns a payload into a compact signature: its words, which can be rephrased, and its values,
//! which cannot.
//!
//! The payload is scanned flat, not parsed, so that JSON, JSON inside a string, broken JSON and
//! plain text are all read alike.

use xxhash_rust::xxh3::xxh3_64;

use super::noise::{self, Field, Figure};
use super::scan;
use super::value::{Sort, Value};
use super::words::{Word, WordSet, mix, short, word};

/// This many bytes of a payload are split into words.
const READ: usize = 4096;
/// The most bytes that are examined. Those past `READ` are hashed as one value, so any change in
/// them counts as progress.
const HASHED: usize = 256 * 1024;
const MAX_WORDS: usize = 384;
pub const MAX_VALUES: usize = 32;
const MAX_KEY: usize = 48;
const WORDS_OF_A_SENTENCE: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// It has data fields, or no payload.
    Data,
    /// Nothing but free text.
    Chat,
    /// A text without a word.
    Blank,
}

#[derive(Clone)]
pub struct Sketch {
    /// Its values, each split into two 16-bit halves, followed by its words. They share one
    /// allocation because turns are the largest part of a conversation's record.
    parts: Box<[Word]>,
    value_count: u8,
    /// A hash of the words and values, without noise such as ids and times.
    pub gist: u32,
    /// A hash of the words in order, without the values.
    pub template: u32,
    /// A hash of the capitalised words inside sentences.
    pub names: u16,
    /// A hash of the error messages in the payload. Zero if there are none.
    pub error: u16,
    /// The number of words and values, including repeats.
    pub length: u16,
    pub form: Form,
    /// Carries a time or a machine-made id.
    pub stamped: bool,
}

impl Sketch {
    /// Sketches a payload. Set `arguments` for a call: there, ids and times say what to work on, so
    /// they are not noise.
    pub fn new(payload: &str, arguments: bool) -> Self {
        let (head, tail) = payload.split_at(payload.floor_char_boundary(READ));
        let mut set = WordSet::new();
        let mut reader = Reader::new(arguments, &mut set);
        reader.read(head);
        if !tail.is_empty() {
            let hashed = &tail.as_bytes()[..tail.len().min(HASHED - READ)];
            reader.label(mix(xxh3_64(hashed), tail.len() as u64));
        }
        reader.finish(head)
    }

    /// The hashes of its distinct words and values.
    pub fn words(&self) -> &[Word] {
        &self.parts[2 * usize::from(self.value_count)..]
    }

    /// Its first `MAX_VALUES` numbers, codes and short fields.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> {
        let (halves, _) = self.parts[..2 * usize::from(self.value_count)].as_chunks();
        halves.iter().copied().map(Value::from_halves)
    }

    pub fn has(&self, value: Value) -> bool {
        self.values().any(|it| it == value)
    }

    /// The values inside free text if `prose` is true, otherwise those that are whole fields.
    pub fn values_in(&self, prose: bool) -> impl Iterator<Item = Value> {
        self.values().filter(move |value| value.in_prose() == prose)
    }

    pub fn is_chat(&self) -> bool {
        self.form != Form::Data
    }

    pub fn is_sentence(&self) -> bool {
        usize::from(self.length) >= usize::from(self.value_count) + WORDS_OF_A_SENTENCE
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.parts)
    }
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Reader<'a> {
    arguments: bool,
    set: &'a mut WordSet,
    words: [Word; MAX_WORDS + 1],
    word_count: usize,
    /// Each value is split into two 16-bit halves.
    values: [[Word; 2]; MAX_VALUES],
    value_count: usize,
    template: u64,
    names: u64,
    error: u64,
    all_values: u64,
    length: u16,
    /// The hash of the latest JSON key. `field` is what that key says about its value.
    key: u64,
    field: Field,
    /// Where the value of that key begins, give or take a space.
    value_at: usize,
    /// Hashes of ids, which `finish` adds as values only if the payload has little else.
    opaque: u64,
    bare_id: u64,
    chat: bool,
    has_empty_text: bool,
    stamped: bool,
}

impl<'a> Reader<'a> {
    fn new(arguments: bool, set: &'a mut WordSet) -> Self {
        Self {
            arguments,
            set,
            words: [0; _],
            word_count: 0,
            values: [[0; 2]; _],
            value_count: 0,
            template: 0,
            names: 0,
            error: 0,
            all_values: 0,
            length: 0,
            key: 0,
            field: Field::Text,
            value_at: 0,
            opaque: 0,
            bare_id: 0,
            chat: true,
            has_empty_text: false,
            stamped: false,
        }
    }

    fn read(&mut self, text: &str) {
        let bytes = text.as_bytes();
        // The range of the previous word, extended over a following "id", as in "request id".
        let mut previous = 0..0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at = if byte.is_ascii_alphanumeric() {
                let (end, hash, digits) = scan::token(bytes, at);
                if digits {
                    let in_prose = self.key == 0 || at > self.value_at + 1;
                    self.figure(&bytes[previous], &bytes[at..end], &bytes[end..], in_prose);
                    previous = 0..0;
                } else {
                    let follows = previous.end + 1 == at && !previous.is_empty();
                    if follows && byte.is_ascii_uppercase() {
                        self.names = mix(self.names, hash);
                    }
                    self.word(hash);
                    let joined =
                        follows && end - at == 2 && bytes[at..end].eq_ignore_ascii_case(b"id");
                    previous = if joined { previous.start..end } else { at..end };
                }
                end + usize::from(bytes.get(end) == Some(&b' '))
            } else if byte == b'"' {
                previous = 0..0;
                self.quoted(bytes, at)
            } else if byte == b'\\' || !byte.is_ascii() {
                scan::foreign(text, at, |hash| self.word(hash))
            } else {
                if byte == b'}' {
                    (self.key, self.field) = (0, Field::Text);
                } else if byte == b':'
                    && let Some(error) = scan::error_line(bytes, at)
                {
                    self.error = mix(self.error, error);
                }
                at + 1
            };
        }
    }

    /// Handles the quote at `at`, and returns where to continue. A key or a short field is consumed
    /// whole, while a longer string is left to be read as words.
    #[inline(never)]
    fn quoted(&mut self, bytes: &[u8], at: usize) -> usize {
        let Some((inner, end)) = scan::short_string(bytes, at) else { return at + 1 };
        if inner.len() <= MAX_KEY && bytes.get(end) == Some(&b':') {
            self.key = xxh3_64(inner);
            self.field = noise::field(inner);
            // A key inside a string, as in a code sample, does not make the payload structured
            // data.
            let is_quoted = bytes[..at].ends_with(b"\\");
            self.chat &= self.field == Field::Text || is_quoted;
            if self.arguments && self.field == Field::Id && !is_quoted && is_a_record(bytes) {
                self.field = Field::Trace;
            }
            self.template = mix(self.template, self.key);
            self.value_at = end + 1;
            if self.field == Field::Text {
                match bytes[self.value_at..].trim_ascii_start() {
                    [b'"', b'"', ..] => self.has_empty_text = true,
                    [b'n', b'u', b'l', b'l', rest @ ..] => {
                        self.has_empty_text = true;
                        return bytes.len() - rest.len();
                    }
                    _ => {}
                }
            }
            return end + 1;
        }
        if self.field == Field::Text || !scan::is_label(inner, self.arguments) {
            return at + 1;
        }
        self.figure(&[], inner, &[], false);
        end
    }

    #[inline(never)]
    fn figure(&mut self, before: &[u8], token: &[u8], after: &[u8], in_prose: bool) {
        if self.field == Field::Noise || noise::announces_id(before) {
            self.stamped = true;
            return;
        }
        let hash = mix(self.key, xxh3_64(token));
        if self.field == Field::Digest || (self.arguments && self.field == Field::Id) {
            return self.label(hash);
        }
        if !self.arguments || self.field == Field::Trace {
            match (noise::figure(token), self.field) {
                (Figure::Time, _) => return self.stamped = true,
                (Figure::Opaque, _) | (_, Field::Trace | Field::Stamp) => {
                    return self.opaque = mix(self.opaque, hash);
                }
                (Figure::Value, Field::Id) => return self.bare_id = mix(self.bare_id, hash),
                (Figure::Value, _) => {}
            }
        }
        let value = Value::amount(token, after, in_prose).unwrap_or_else(|| {
            let is_code =
                !in_prose && token.iter().any(u8::is_ascii_digit) && !token.contains(&b' ');
            Value::hashed(if is_code { Sort::Code } else { Sort::Label }, hash, in_prose)
        });
        self.value(value, hash);
    }

    #[inline]
    fn word(&mut self, hash: u64) {
        self.template = mix(self.template, hash);
        self.note(hash);
    }

    fn label(&mut self, hash: u64) {
        self.value(Value::hashed(Sort::Label, hash, false), hash);
    }

    fn value(&mut self, value: Value, hash: u64) {
        self.all_values = mix(self.all_values, hash);
        if let Some(slot) = self.values.get_mut(self.value_count) {
            *slot = value.halves();
            self.value_count += 1;
        }
        self.note(hash);
    }

    #[inline]
    fn note(&mut self, hash: u64) {
        self.length = self.length.saturating_add(1);
        if self.word_count < MAX_WORDS {
            // Always write the word, and keep it only if it is new. A branch here would be
            // mispredicted half the time.
            self.words[self.word_count] = word(hash);
            self.word_count += usize::from(self.set.insert(word(hash)));
        }
    }

    fn finish(mut self, text: &str) -> Sketch {
        // Next to a sentence, an `id` only labels the message. In a payload of fields alone, it is
        // the content.
        let sentence = usize::from(self.length) >= self.value_count + WORDS_OF_A_SENTENCE;
        if self.bare_id != 0 && !sentence {
            self.label(self.bare_id);
        }
        if self.opaque != 0 && self.length == 0 {
            self.label(self.opaque);
        }
        let is_chat = self.chat && !matches!(text, "" | "{}" | "null");
        // A message with empty text is still blank if it has a role or a name, but not if it has a
        // number.
        let is_blank = self.has_empty_text
            && usize::from(self.length) == self.value_count
            && self.values[..self.value_count]
                .iter()
                .all(|it| Value::from_halves(*it).sort() == Sort::Label);
        let form = match (is_chat, self.length) {
            _ if is_blank => Form::Blank,
            (true, 0) => Form::Blank,
            (true, _) => Form::Chat,
            (false, _) => Form::Data,
        };
        let parts =
            [self.values[..self.value_count].as_flattened(), &self.words[..self.word_count]];
        Sketch {
            parts: parts.concat().into(),
            value_count: self.value_count as u8,
            gist: short(mix(self.template, self.all_values)),
            template: short(self.template),
            names: word(self.names),
            error: if self.error == 0 { 0 } else { word(self.error) + 1 },
            length: self.length,
            form,
            stamped: self.stamped || self.opaque != 0,
        }
    }
}

/// Whether a call has its arguments in a string, as models write them. An `id` next to that string
/// is then the id of the call, not an argument.
fn is_a_record(call: &[u8]) -> bool {
    let key = b"\"arguments\":";
    let value = memchr::memmem::find(call, key).map(|at| &call[at + key.len()..]);
    value.is_some_and(|value| value.trim_ascii_start().starts_with(b"\""))
}
