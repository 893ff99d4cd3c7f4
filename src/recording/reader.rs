//! Opens a recording or a plain dump, and yields its records.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use memchr::memmem;

use super::dump;
use super::format::{FirstLine, Line, MAGIC, Preamble, VERSION};
use super::input::Input;
use super::splitter::{Piece, Splitter};
use super::unwrapper::Unwrapper;
use crate::decode::schema::Schemas;
use crate::model::{Entry, MAX_MESSAGE_BYTES, Record, SchemaNotice};

/// A JSON escape can take six bytes for one, so a line can be much larger than its message.
const MAX_LINE_BYTES: usize = 7 * MAX_MESSAGE_BYTES;
/// Small enough to stay in the CPU's cache while it is parsed.
const CHUNK_BYTES: usize = 128 << 10;

pub struct Reader {
    name: String,
    preamble: Option<Preamble>,
    pieces: Splitter,
    /// It also buffers the first pieces, which were read to detect the kind of file.
    unwrapper: Unwrapper,
    /// A recording's latest line. In a complete recording the last one is the `end` line.
    last: Option<Piece>,
    /// The schemas in the chunks read so far.
    schemas: Schemas,
    warnings: Vec<String>,
}

impl Reader {
    /// `-` is standard input. `events` is the path at which the file's objects hold their events.
    pub fn open(path: &Path, events: Option<&str>) -> Result<Self> {
        if path == Path::new("-") {
            return Self::with_events_at("standard input", io::stdin(), events);
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Self::with_events_at(&name, file, events)
    }

    #[cfg(any(test, fuzzing))]
    pub fn new(name: &str, input: impl Read + Send + 'static) -> Result<Self> {
        Self::with_events_at(name, input, None)
    }

    pub fn with_events_at(
        name: &str,
        input: impl Read + Send + 'static,
        events: Option<&str>,
    ) -> Result<Self> {
        Self::start(name, input, events).with_context(|| format!("cannot read {name}"))
    }

    fn start(name: &str, input: impl Read + Send + 'static, events: Option<&str>) -> Result<Self> {
        let mut pieces = Splitter::new(Input::new(input)?, MAX_MESSAGE_BYTES);
        let (mut preamble, mut warnings) = (None, Vec::new());
        let mut unwrapper = Unwrapper::default();
        if let Some(piece) = pieces.next_piece()? {
            preamble = read_preamble(&piece)?;
            if is_excerpt(&piece) {
                (preamble, unwrapper) = (Some(Preamble::default()), Unwrapper::holding(piece));
                warnings.push(format!(
                    "{name} lacks a recording's first line, with its namespace and settings"
                ));
            } else if preamble.is_none() {
                unwrapper = Unwrapper::new(piece, &mut pieces, events)?;
                warnings.extend(unwrapper.doubt.take());
            }
        } else if pieces.is_cut() {
            bail!("it was cut short before its first record");
        }
        if preamble.is_some() {
            pieces.max_bytes = MAX_LINE_BYTES;
        }
        let (name, schemas) = (name.to_owned(), Schemas::default());
        Ok(Self { name, preamble, pieces, unwrapper, last: None, schemas, warnings })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A plain dump has none.
    pub fn preamble(&self) -> Option<&Preamble> {
        self.preamble.as_ref()
    }

    /// Adds what the decoder had to say about the file's events.
    pub fn add_warnings(&mut self, warnings: Vec<String>) {
        self.warnings.extend(warnings);
    }

    /// What the user should know about the file, once it has been read to its end.
    pub fn warning(&self) -> Option<String> {
        let cut = self.is_cut().then(|| {
            format!("{} was cut short; it was read up to its last whole record", self.name)
        });
        cut.into_iter().chain(self.warnings.iter().cloned()).reduce(|a, b| format!("{a}; {b}"))
    }

    /// Whether the file was truncated. Call this after reading it to its end.
    pub fn is_cut(&self) -> bool {
        if self.preamble.is_none() {
            return self.pieces.is_cut();
        }
        !self.last.as_ref().and_then(line_of).is_some_and(|line| line.end)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while let Some(piece) = self.next_piece()? {
            if let Some(record) = record_of(piece, self.preamble.is_some()) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The next stretch of the file, which is split but not yet parsed.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let (mut pieces, mut bytes, schemas) = (Vec::new(), 0, self.schemas.clone());
        while bytes < CHUNK_BYTES
            && let Some(piece) = self.next_piece()?
        {
            bytes += size_of::<Record>() + piece.text.as_ref().map_or(0, Bytes::len);
            // A schema applies only to the records after it, so it ends the chunk.
            if let Some(notice) = self.preamble.as_ref().and_then(|_| schema_in(&piece)) {
                self.schemas.learn(&notice);
                break;
            }
            pieces.push(piece);
        }
        Ok((bytes > 0).then_some(Chunk { pieces, is_recording: self.preamble.is_some(), schemas }))
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        let piece = self.unwrapper.next_piece(&mut self.pieces);
        let piece = piece.with_context(|| format!("cannot read {}", self.name))?;
        if self.preamble.is_some() && piece.is_some() {
            self.last.clone_from(&piece);
        }
        Ok(piece)
    }
}

/// A run of unparsed pieces, so that parsing can happen on whichever thread takes it.
pub struct Chunk {
    pieces: Vec<Piece>,
    is_recording: bool,
    /// The schemas that the recording defined before this chunk.
    pub schemas: Schemas,
}

impl Chunk {
    pub fn records(self) -> impl Iterator<Item = Record> {
        self.pieces.into_iter().filter_map(move |piece| record_of(piece, self.is_recording))
    }
}

fn line_of(piece: &Piece) -> Option<Line> {
    serde_json::from_slice(piece.text.as_ref()?).ok()
}

fn schema_in(piece: &Piece) -> Option<Box<SchemaNotice>> {
    let members = piece.text.as_ref()?.strip_prefix(b"{")?.trim_ascii_start();
    members.starts_with(br#""schema""#).then(|| line_of(piece)?.schema)?
}

/// Nothing for a recording's closing line, a kind of line that a later release added, or a last
/// line that was cut short.
fn record_of(piece: Piece, is_recording: bool) -> Option<Record> {
    if !is_recording {
        return Some(Record { at: None, entry: dump::entry(piece) });
    }
    match line_of(&piece) {
        Some(line) => line.into_record(),
        None if piece.is_cut => None,
        None => {
            let (place, reason) = (piece.place().into(), "a damaged record".to_owned());
            Some(Record { at: None, entry: Entry::Skipped { place, reason } })
        }
    }
}

/// `None` if `piece` does not begin a recording.
fn read_preamble(piece: &Piece) -> Result<Option<Preamble>> {
    let text = piece.text.as_deref().unwrap_or_default();
    if piece.is_cut && (text.starts_with(MAGIC) || (text.len() > 2 && MAGIC.starts_with(text))) {
        return Ok(Some(Preamble::default()));
    }
    // Search without the opening brace, since `jq` may have reformatted the line.
    if memmem::find(text, &MAGIC[1..]).is_none() {
        return Ok(None);
    }
    match serde_json::from_slice(text) {
        Ok(FirstLine { faultdeck_recording: VERSION, preamble }) => Ok(Some(preamble)),
        Ok(FirstLine { faultdeck_recording: version, .. }) => {
            bail!(
                "it is a version {version} recording, and this faultdeck reads version {VERSION}; upgrade"
            )
        }
        Err(error) => bail!("its first line is damaged: {error}"),
    }
}

/// A line from the middle of a recording, as `grep` or `tail` leaves it.
fn is_excerpt(piece: &Piece) -> bool {
    line_of(piece).and_then(Line::into_record).is_some_and(|record| {
        record.at.is_some()
            && !matches!(
                record.entry,
                Entry::Bookmark { .. } | Entry::Command(_) | Entry::Unread(_) | Entry::Lag(_)
            )
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use serde_json::{Value, json};

    use super::*;
    use crate::model::{Gap, GroupLag, Header, Message, Timestamp, TopicLag};
    use crate::recording::Writer;

    fn records() -> Vec<Record> {
        let mut binary = Message::new("avro", [0, 255, 10]).with_key([200]).with_position(3, 41);
        binary.headers = vec![
            Header { name: "h".into(), value: None },
            Header { name: "h".into(), value: Some(vec![254].into()) },
        ];
        binary.time = Some(Timestamp::from_micros(5));
        let entries = [
            Entry::Message(binary),
            Entry::Message(Message::new("t", "{\"a\":\n\"é\"}").with_key("")),
            Entry::Message(Message { topic: "tombstone".into(), ..Message::default() }),
            Entry::Tick { behind: true },
            Entry::oversized("t 0@1".into()),
            Entry::Gap(Gap { topic: "t".into(), reason: "retention".into(), missed: Some(4) }),
            Entry::Lag(TopicLag {
                topic: "t".into(),
                groups: vec![GroupLag { name: "g".into(), lag: 3, is_empty: true }],
            }),
            Entry::Bookmark { note: "here".into() },
        ];
        entries.map(|entry| Record { at: Some(Timestamp::from_micros(9)), entry }).into()
    }

    fn recorded() -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.jsonl");
        let mut writer = Writer::create(&path, &Preamble::default()).unwrap();
        records().iter().try_for_each(|record| writer.write(record)).unwrap();
        writer.finish().unwrap();
        let refusal = Writer::create(&path, &Preamble::default()).err().unwrap();
        assert!(refusal.to_string().contains("already exists"));
        std::fs::read(path).unwrap()
    }

    fn read(bytes: &[u8]) -> (Vec<Record>, Option<String>) {
        let mut reader = Reader::new("r", Cursor::new(bytes.to_vec())).unwrap();
        (std::iter::from_fn(|| reader.next_record().unwrap()).collect(), reader.warning())
    }

    #[test]
    fn every_record_comes_back_as_it_was() {
        assert_eq!(read(&recorded()), (records(), None));
    }

    #[test]
    fn a_cut_at_any_byte_keeps_every_whole_record_and_warns() {
        let bytes = recorded();
        for end in 3..bytes.len() - 1 {
            // A record is whole from its closing brace on.
            let whole = bytes[..=end].split(|byte| *byte == b'\n').count().saturating_sub(2);
            let (found, warning) = read(&bytes[..end]);
            assert_eq!(found, records()[..whole], "cut at {end}");
            assert!(warning.unwrap().contains("cut short"));
        }
    }

    #[test]
    fn a_damaged_line_is_counted_and_the_rest_is_read() {
        let text = String::from_utf8(recorded()).unwrap().replacen("\"tick\"", "tick", 1);
        let (found, _) = read(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes());
        assert!(matches!(&found[3].entry, Entry::Skipped { place, .. } if place == "line 5"));
        assert_eq!(found[4..], records()[4..]);
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let error = Reader::new("r", Cursor::new("{\"faultdeck_recording\":2}\n")).err().unwrap();
        assert!(format!("{error:#}").contains("version 2"));
    }

    #[test]
    fn a_zstd_recording_cut_at_any_byte_keeps_all_that_was_flushed() {
        let (mut encoder, mut flushed) = (zstd::Encoder::new(Vec::new(), 1).unwrap(), Vec::new());
        for line in recorded().split_inclusive(|byte| *byte == b'\n') {
            encoder.write_all(line).and_then(|()| encoder.flush()).unwrap();
            flushed.push(encoder.get_ref().len());
        }
        let bytes = encoder.finish().unwrap();
        assert_eq!(read(&bytes), (records(), None));
        for end in flushed[0]..flushed[records().len()] {
            let whole = flushed[1..].iter().filter(|length| **length <= end).count();
            let (found, warning) = read(&bytes[..end]);
            assert!(found.len() >= whole && records().starts_with(&found), "cut at {end}");
            assert!(warning.unwrap().contains("cut short"));
        }
        let error = Reader::new("r", Cursor::new(bytes[..8].to_vec())).err().unwrap();
        assert!(format!("{error:#}").contains("cut short before its first record"));
    }

    #[test]
    fn a_recording_survives_jq_and_tail() {
        let bytes = recorded();
        let values = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>();
        let values: Vec<_> = values.map(Result::unwrap).collect();
        assert_eq!(read(&serde_json::to_vec_pretty(&values).unwrap()), (records(), None));
        let (found, warning) = read(bytes.splitn(2, |byte| *byte == b'\n').last().unwrap());
        assert!(found == records() && warning.unwrap().contains("first line"));
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn bodies(records: &[Record]) -> Vec<Value> {
        let body = |record: &Record| match &record.entry {
            Entry::Message(message) => serde_json::from_slice(message.body()).unwrap(),
            other => panic!("{other:?}"),
        };
        records.iter().map(body).collect()
    }

    #[test]
    fn events_read_alike_in_every_layout_encoding_and_compression() {
        let events = [json!({"a": "é😀}", "b": [{"c": 1}, {"c": 2}]}), json!({"a": "\\"})];
        let [one, two] = &events;
        let pretty = format!("{one:#}\n{two:#}\n");
        let layouts = [
            format!("{one}\n{two}"),
            format!("\r\n{one}\r\n\r\n{two}\r\n"),
            format!("{one}\r{two}\r"),
            format!("{one}{two}"),
            format!("[{one},{two}]"),
            format!("[{one}]\n[{two}]\n"),
            format!("{:#}", json!(events)),
            pretty.replace("  ", ""),
            pretty,
        ];
        for layout in layouts {
            for text in [format!("\u{feff}{layout}"), layout] {
                let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for plain in [text.clone().into_bytes(), little, big] {
                    let (start, rest) = plain.split_at(3);
                    let joined = [gzip(start), gzip(rest)].concat();
                    for bytes in [zstd::encode_all(&*plain, 1).unwrap(), joined, plain] {
                        let (found, warning) = read(&bytes);
                        assert_eq!((&*bodies(&found), warning), (&events[..], None), "{text}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_dump_that_stops_early_says_so() {
        let whole = gzip(b"{}\n{}\n");
        for bytes in [&whole[..whole.len() - 4], b"[{},{},"] {
            let (found, warning) = read(bytes);
            assert!(found.len() == 2 && warning.unwrap().contains("cut short"));
        }
    }

    #[test]
    fn other_formats_are_named_with_a_remedy() {
        let error = Reader::new("r", Cursor::new(b"\xfd7zXZ\0\0")).err().unwrap();
        assert!(format!("{error:#}").contains("`xz -dc`"));
    }
}
