//! Parses names, counts and times in the many ways that they are written.

use std::borrow::Cow;
use std::ops::Range;

use compact_str::format_compact;
use jiff::fmt::{rfc2822, strtime, temporal::Pieces};
use jiff::tz::Offset;
use xxhash_rust::xxh3::xxh3_64;

use super::scan::has_backslash;
use super::{Role, json};
use crate::model::{Text, Timestamp};

pub const MAX_NAME_BYTES: usize = 256;
/// The years 2000 to 2099.
const PLAUSIBLE_SECONDS: Range<i64> = 946_684_800..4_102_444_800;
/// Date formats in which the day and the month cannot be confused.
const DATE_FORMATS: [&str; 5] = [
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
    "%a %b %e %H:%M:%S %Y",
];

/// A field's value as it is written in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raw<'a> {
    Json(&'a str),
    /// From a header, the key or the topic.
    Plain(&'a str),
}

impl<'a> Raw<'a> {
    pub fn written(self) -> &'a str {
        let (Self::Json(text) | Self::Plain(text)) = self;
        text
    }

    /// The value as text, for use as `role`. An object gives its name or id, and a list of one
    /// recipient gives that recipient.
    #[expect(clippy::inline_always, reason = "it is called for every field of every event")]
    #[inline(always)]
    pub fn text(self, role: Role) -> Option<Cow<'a, str>> {
        // Nearly every value is a number, or a string that needs no work.
        match (self, self.written().as_bytes()) {
            (Self::Json(value), all @ [b'"', b'!'..=u8::MAX, .., b'"']) if !has_backslash(all) => {
                value.get(1..all.len() - 1).map(Cow::Borrowed)
            }
            (Self::Json(value), [b'0'..=b'9', ..]) => Some(Cow::Borrowed(value)),
            _ => self.unusual_text(role),
        }
    }

    #[inline(never)]
    fn unusual_text(self, role: Role) -> Option<Cow<'a, str>> {
        let text = match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Json(value) => json::scalar(value).or_else(|| inner_text(value, role))?,
        };
        (!text.trim_ascii().is_empty()).then_some(text)
    }
}

fn inner_text(value: &str, role: Role) -> Option<Cow<'_, str>> {
    let keys: &[&str] = match role {
        Role::To if value.starts_with('[') => {
            let [only] = json::items(value).ok()?[..] else { return None };
            return Raw::Json(only).text(role);
        }
        Role::Agent | Role::To | Role::Tool | Role::Model => &["name", "id", "type"],
        Role::Conversation | Role::Parent => &["id"],
        Role::Id => &["$oid"],
        Role::Time => &["$date", "seconds"],
        _ => return None,
    };
    let members = json::members(value);
    let text = keys.iter().find_map(|key| {
        json::scalar(members.iter().find(|member| member.key.eq_ignore_ascii_case(key))?.value)
    })?;
    match json::get(&members, "nanos").and_then(count) {
        Some(nanos) if role == Role::Time => Some(format!("{text}.{nanos:09}").into()),
        _ => Some(text),
    }
}

/// Trims a name. One that is too long is cut and ends in a hash, so that different names stay
/// different.
#[inline]
pub fn name(text: &str) -> Text {
    let text = text.trim_ascii();
    if text.len() <= MAX_NAME_BYTES { text.into() } else { shortened(text) }
}

fn shortened(text: &str) -> Text {
    let start = &text[..text.floor_char_boundary(MAX_NAME_BYTES - 20)];
    format_compact!("{start}…{:016x}", xxh3_64(text.as_bytes()))
}

/// If `text` is a W3C `traceparent`, returns its trace id, the part that is the same at every hop.
/// Otherwise returns `text`.
pub fn trace_of(text: &str) -> &str {
    // The format is version-trace-parent-flags, with 2, 32, 16 and 2 hexadecimal digits.
    let is_traceparent =
        text.len() == 55 && [2, 35, 52].iter().all(|at| text.as_bytes()[*at] == b'-');
    if is_traceparent { &text[3..35] } else { text }
}

pub fn count(text: &str) -> Option<u64> {
    let text = text.trim_ascii();
    text.parse().ok().or_else(|| {
        let number: f64 = text.parse().ok()?;
        ((0.0..1e19).contains(&number) && number.fract() == 0.0).then_some(number as u64)
    })
}

pub fn time(text: &str) -> Option<Timestamp> {
    let text = text.trim_ascii();
    let micros = epoch(text).or_else(|| calendar(text).map(jiff::Timestamp::as_microsecond))?;
    let time = Timestamp::from_micros(micros);
    PLAUSIBLE_SECONDS.contains(&time.seconds()).then_some(time)
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds, and returns
/// microseconds. The plausible times span less than a factor of 1,000, so at most one unit fits.
fn epoch(text: &str) -> Option<i64> {
    if text.as_bytes().get(4) == Some(&b'-') {
        return None;
    }
    let whole = text.parse::<i64>();
    let number = whole.as_ref().map_or_else(|_| text.parse().ok(), |whole| Some(*whole as f64))?;
    let per_second = [1, 1_000, 1_000_000, 1_000_000_000_i64]
        .into_iter()
        .find(|unit| PLAUSIBLE_SECONDS.contains(&((number / *unit as f64) as i64)))?;
    Some(match whole {
        Ok(whole) => (i128::from(whole) * 1_000_000 / i128::from(per_second)) as i64,
        Err(_) => (number * (1e6 / per_second as f64)).round() as i64,
    })
}

/// A time without a zone is taken as UTC.
fn calendar(text: &str) -> Option<jiff::Timestamp> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    if let Ok(zoned) = rfc2822::parse(text) {
        return Some(zoned.timestamp());
    }
    // Go writes `2026-01-02 03:04:05 +0000 UTC`.
    let text = text.trim_end_matches(" UTC").trim_end_matches(" GMT");
    let joined = text.replace(" +", "+").replace(" -", "-");
    if let Ok(pieces) = Pieces::parse(&joined) {
        let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
        return offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok();
    }
    let parse = |format| strtime::parse(format, text).ok()?.to_datetime().ok();
    Offset::UTC.to_timestamp(DATE_FORMATS.into_iter().find_map(parse)?).ok()
}
