//! Removes today's date from prompts. Many agents tell the model the date, so a cassette would
//! otherwise match for only one day.

use jiff::civil::Date;
use serde_json::Value;

/// Date formats. Where one can match part of another, the longer comes first.
const SPELLINGS: [&str; 14] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%-m/%-d/%Y",
    "%d.%m.%Y",
    "%B %d, %Y",
    "%B %-d, %Y",
    "%b %d, %Y",
    "%b %-d, %Y",
    "%b %d %Y",
    "%d %B %Y",
    "%-d %B %Y",
    "%d %b %Y",
];
const MARK: &str = "[today]";

pub fn day() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%d").to_string()
}

/// Takes the date `day` out of the texts in `value`, with the weekday and the time that go with
/// it. Any other date stays, because it says something about the task.
pub fn remove(value: &mut Value, day: &str) {
    match value {
        Value::String(text) => {
            let Ok(day) = day.parse::<Date>() else { return };
            // The agent's time zone may be a day ahead of UTC, or behind it.
            for date in [Ok(day), day.yesterday(), day.tomorrow()].into_iter().flatten() {
                remove_date(text, date);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, day)),
        Value::Object(members) => members.values_mut().for_each(|member| remove(member, day)),
        _ => {}
    }
}

fn remove_date(text: &mut String, date: Date) {
    let spelt = |format: &str| date.strftime(format).to_string();
    let undated = SPELLINGS.iter().fold(text.clone(), |text, it| replace_date(&text, &spelt(it)));
    if undated != *text {
        let short_weekday = spelt("%a");
        let undated = (undated.replace(&spelt("%A"), ""))
            .replace(&format!("{short_weekday}, {MARK}"), MARK)
            .replace(&format!("{short_weekday} {MARK}"), MARK);
        *text = without_times(&undated);
    }
}

/// Replaces `date` with [`MARK`], unless a digit precedes it: `2 May` must not match in `12 May`.
fn replace_date(text: &str, date: &str) -> String {
    let mut parts = text.split(date);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        let is_inside = done.ends_with(|c: char| c.is_ascii_digit());
        done + if is_inside { date } else { MARK } + part
    })
}

/// Replaces times of day with `[time]`. A time is a run of digits and `:.+-` that has a colon
/// between two digits.
fn without_times(text: &str) -> String {
    let is_part = |byte: &u8| byte.is_ascii_digit() || b":.+-".contains(byte);
    let is_time = |run: &[u8]| {
        run.windows(3).any(|it| it[1] == b':' && it[0].is_ascii_digit() && it[2].is_ascii_digit())
    };
    let runs = text.as_bytes().chunk_by(|a, b| is_part(a) == is_part(b));
    let kept: Vec<u8> =
        runs.flat_map(|run| if is_time(run) { b"[time]" } else { run }).copied().collect();
    String::from_utf8_lossy(&kept).replace("[time] PM", "[time] AM")
}
