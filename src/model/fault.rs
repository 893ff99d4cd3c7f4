//! A fault's definition: what it selects and what it does, as flags and as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;
use wildmatch::WildMatch;

use super::text::suggest;
use super::time::{exact, parse_duration};
use super::{FaultKind, Nth, Point, agent_name};

const MAX_COPIES: u32 = 100;
const MAX_WINDOW: u32 = 1000;
const MAX_FACTOR: f64 = 1000.0;

/// Valid JSON, kept as text so that no number is ever rounded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonText(String);

impl JsonText {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Unlike serde's own `Option`, this takes `null` as a value.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<JsonText>, D::Error> {
    Ok(Some(JsonText(Box::<RawValue>::deserialize(deserializer)?.get().to_owned())))
}

/// `--where path=value`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub path: String,
    pub value: String,
}

/// The `fault` object of an arm message. It may come from a newer release: see [`Self::check`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<Point>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nth: Option<Nth>,
    /// The fault ends in an interceptor after this many hits there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times: Option<u32>,
    /// The share of matches that are hit, from 0 to 1; all of them if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub factor: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub value: Option<JsonText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_minute: Option<u64>,
    /// Unknown keys are kept so that the fault can be refused. Ignoring an unknown selector would
    /// widen the blast radius.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

impl Fault {
    /// Flags that every kind of fault takes.
    pub const COMMON_SETTINGS: [&str; 11] = [
        "agent",
        "on",
        "topic",
        "tool",
        "type",
        "where",
        "conversation",
        "nth",
        "times",
        "rate",
        "seed",
    ];
    pub const DEFAULT_DURATION: Duration = Duration::from_secs(60);
    pub const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

    /// Builds and checks a fault from flag names and values as a user types them.
    pub fn from_flags<'a>(
        kind: &str,
        flags: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let kind: FaultKind = kind.parse()?;
        let mut fault = Self { kind: kind.name().to_owned(), ..Self::default() };
        for (name, text) in flags {
            fault.set(kind, name, text).map_err(|cause| format!("--{name}: {cause}"))?;
        }
        fault.check()?;
        Ok(fault)
    }

    fn set(&mut self, kind: FaultKind, name: &str, text: &str) -> Result<(), String> {
        let millis = |text| parse_duration(text).map(|d| d.as_millis().min(u64::MAX.into()) as u64);
        let owned = Some(text.to_owned());
        match name {
            "agent" => self.agent = owned,
            "on" => self.on = Some(text.parse()?),
            "topic" => self.topic = owned,
            "tool" => self.tool = owned,
            "type" => self.type_name = owned,
            "where" => {
                let (path, value) = text.split_once('=').ok_or("write it as path=value")?;
                self.conditions.push(Condition { path: path.into(), value: value.into() });
            }
            "conversation" => self.conversation = owned,
            "nth" => self.nth = Some(text.parse()?),
            "times" => self.times = Some(number(text)?),
            "rate" => self.rate = Some(parse_rate(text)?),
            "seed" => self.seed = Some(number(text)?),
            "delay" => self.delay_ms = Some(millis(text)?),
            "jitter" => self.jitter_ms = Some(millis(text)?),
            "factor" => self.factor = Some(number(text.trim_end_matches(['x', '×']))?),
            "field" => self.field = owned,
            "mode" => self.mode = Some(text.to_lowercase()),
            "value" => {
                let raw: &RawValue = serde_json::from_str(text).map_err(|_| {
                    format!("`{text}` is not JSON; a string needs its quotes: '\"{text}\"'")
                })?;
                self.value = Some(JsonText(raw.get().to_owned()));
            }
            "copies" => self.copies = Some(number(text)?),
            "window" => self.window = Some(number(text)?),
            "tokens-per-minute" => self.tokens_per_minute = Some(number(text)?),
            "status" => self.status = Some(text.to_lowercase()),
            _ => {
                let own = kind.settings().iter().map(|setting| setting.name);
                return Err(format!(
                    "unknown; {}",
                    suggest(name, own.chain(Self::COMMON_SETTINGS))
                ));
            }
        }
        Ok(())
    }

    /// The flags that [`Self::from_flags`] would build this fault from.
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        let millis = |ms| exact(Duration::from_millis(ms));
        let selectors = [
            ("agent", self.agent.clone()),
            ("on", self.on.map(|point| point.to_string())),
            ("topic", self.topic.clone()),
            ("tool", self.tool.clone()),
            ("type", self.type_name.clone()),
        ];
        let conditions =
            self.conditions.iter().map(|c| ("where", Some(format!("{}={}", c.path, c.value))));
        let settings = [
            ("conversation", self.conversation.clone()),
            ("delay", self.delay_ms.map(millis)),
            ("jitter", self.jitter_ms.map(millis)),
            ("factor", self.factor.map(|factor| factor.to_string())),
            ("field", self.field.clone()),
            ("mode", self.mode.clone()),
            ("value", self.value.as_ref().map(|value| value.0.clone())),
            ("copies", self.copies.map(|copies| copies.to_string())),
            ("window", self.window.map(|window| window.to_string())),
            ("status", self.status.clone()),
            ("tokens-per-minute", self.tokens_per_minute.map(|tokens| tokens.to_string())),
            ("nth", self.nth.map(|nth| nth.to_string())),
            ("times", self.times.map(|times| times.to_string())),
            ("rate", self.rate.map(|rate| format!("{}%", (rate * 1e8).round() / 1e6))),
            ("seed", self.seed.map(|seed| seed.to_string())),
        ];
        let all = selectors.into_iter().chain(conditions).chain(settings);
        all.filter_map(|(name, text)| Some((name, text?))).collect()
    }

    /// The fault as the arguments of `faultdeck arm`, quoted for a POSIX shell.
    pub fn arguments(&self) -> String {
        let quote = |text: &str| {
            let plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
            if !text.is_empty() && text.chars().all(plain) {
                text.to_owned()
            } else {
                format!("'{}'", text.replace('\'', r"'\''"))
            }
        };
        let flags =
            self.flags().into_iter().map(|(name, text)| format!("--{name} {}", quote(&text)));
        std::iter::once(quote(&self.kind)).chain(flags).collect::<Vec<_>>().join(" ")
    }

    /// Returns the fault's kind, or an error if the definition is invalid or uses anything that
    /// this release does not know.
    pub fn check(&self) -> Result<FaultKind, String> {
        let kind: FaultKind = self.kind.parse()?;
        if let Some(key) = self.unknown.keys().next() {
            return Err(format!("unknown setting `{key}`; upgrade this side, or leave it out"));
        }
        for (name, text) in
            self.flags().iter().filter(|(name, _)| !Self::COMMON_SETTINGS.contains(name))
        {
            let Some(setting) = kind.settings().iter().find(|setting| setting.name == *name) else {
                return Err(format!("`{kind}` takes no --{name}; see `faultdeck arm --help`"));
            };
            if !setting.choices.is_empty() && !setting.choices.contains(&text.as_str()) {
                let remedy = suggest(text, setting.choices.iter().copied());
                return Err(format!("--{name}: `{text}` is unknown; {remedy}"));
            }
        }
        if let Some(point) = self.on.filter(|point| !kind.points().contains(point)) {
            let points: Vec<_> = kind.points().iter().map(|point| point.name()).collect();
            return Err(format!(
                "`{kind}` does not work on {point}; use --on {}",
                points.join("|")
            ));
        }
        self.check_values(kind).map(|()| kind)
    }

    fn check_values(&self, kind: FaultKind) -> Result<(), String> {
        // A path may begin with a dot, as jq writes it.
        let bad_path =
            |path: &String| path.strip_prefix('.').unwrap_or(path).split('.').any(str::is_empty);
        let longest = Self::MAX_DURATION.as_millis() as u64;
        let problem = if kind == FaultKind::Set && (self.field.is_none() || self.value.is_none()) {
            "`set` needs --field PATH and --value JSON".to_owned()
        } else if self.field.iter().chain(self.conditions.iter().map(|c| &c.path)).any(bad_path) {
            "a path has an empty part; write it like payload.confidence".to_owned()
        } else if self.rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
            "--rate must be from 0% to 100%".to_owned()
        } else if self.factor.is_some_and(|factor| !(1.0..=MAX_FACTOR).contains(&factor)) {
            format!("--factor must be from 1 to {MAX_FACTOR}")
        } else if self.copies.is_some_and(|copies| !(1..=MAX_COPIES).contains(&copies)) {
            format!("--copies must be from 1 to {MAX_COPIES}")
        } else if self.window.is_some_and(|window| !(1..=MAX_WINDOW).contains(&window)) {
            format!("--window must be from 1 to {MAX_WINDOW}")
        } else if self.times == Some(0) {
            "--times must be at least 1".to_owned()
        } else if self.tokens_per_minute == Some(0) {
            "--tokens-per-minute must be at least 1".to_owned()
        } else if self.delay_ms.max(self.jitter_ms).is_some_and(|ms| ms > longest) {
            "--delay and --jitter must be at most 24h".to_owned()
        } else if self.points(kind).next().is_none() {
            "nothing can match: --topic selects messages only, and model calls have no --tool"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(problem)
    }

    /// The points at which its selectors can match.
    pub fn points(&self, kind: FaultKind) -> impl Iterator<Item = Point> {
        kind.points().iter().copied().filter(|point| {
            let selectable = match point {
                Point::Publish | Point::Consume => true,
                Point::Tool => self.topic.is_none(),
                Point::Llm => self.topic.is_none() && self.tool.is_none(),
            };
            selectable && self.on.is_none_or(|on| on == *point)
        })
    }

    /// Whether it says `--on tool` or `--tool`, and so reaches the tools that run inside an agent.
    pub fn asks_for_tools(&self) -> bool {
        self.on == Some(Point::Tool) || self.tool.is_some()
    }

    pub fn selects_agent(&self, agent: &str) -> bool {
        self.agent.as_ref().is_none_or(|glob| agent_name::selects(&WildMatch::new(glob), agent))
    }

    /// Checks how long a fault is asked to last.
    pub fn check_duration(duration: Duration) -> Result<Duration, String> {
        if (Duration::from_millis(1)..=Self::MAX_DURATION).contains(&duration) {
            Ok(duration)
        } else {
            Err("a fault lasts from 1ms to 24h".to_owned())
        }
    }
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("`{text}` is not a number that fits here"))
}

fn parse_rate(text: &str) -> Result<f64, String> {
    if let Some(percent) = text.trim().strip_suffix('%') {
        return Ok(number::<f64>(percent)? / 100.0);
    }
    match number(text)? {
        share if share > 1.0 => Err(format!("write `{text}%`, or a share from 0 to 1")),
        share => Ok(share),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_and_json_both_round_trip() {
        let flags = [
            ("agent", "valid*"),
            ("on", "publish"),
            ("where", "payload.tier=gold"),
            ("conversation", "order-*"),
            ("field", "payload.n"),
            ("value", "123456789012345678901234567890"),
            ("nth", "2-3"),
            ("times", "4"),
            ("rate", "7%"),
        ];
        let fault = Fault::from_flags("set", flags).unwrap();
        assert_eq!(fault.flags(), flags.map(|(name, text)| (name, text.to_owned())));
        let json = serde_json::to_string(&fault).unwrap();
        assert!(json.contains(r#""value":123456789012345678901234567890"#), "{json}");
        assert_eq!(serde_json::from_str::<Fault>(&json).unwrap(), fault);
    }

    #[test]
    fn null_is_a_value_that_can_be_set() {
        let fault: Fault =
            serde_json::from_str(r#"{"kind":"set","field":"a","value":null}"#).unwrap();
        assert_eq!(fault.check(), Ok(FaultKind::Set));
    }

    #[test]
    fn arguments_survive_a_shell() {
        let fault =
            Fault::from_flags("set", [("field", "a"), ("value", r#""it's $HOME""#)]).unwrap();
        let words = shlex::split(&fault.arguments()).unwrap();
        assert_eq!(words, ["set", "--field", "a", "--value", r#""it's $HOME""#]);
    }

    #[test]
    fn mistakes_name_their_remedy() {
        let refusal = |kind, flags: &[(&'static str, &'static str)]| {
            Fault::from_flags(kind, flags.iter().copied()).unwrap_err()
        };
        assert!(refusal("dupe", &[]).contains("duplicate"));
        assert!(refusal("drop", &[("on", "llm")]).contains("use --on publish|consume"));
        assert!(refusal("drop", &[("delay", "1s")]).contains("takes no --delay"));
        assert!(refusal("drop", &[("rate", "10")]).contains("`10%`"));
        assert!(refusal("drop", &[("rate", "NaN")]).contains("0% to 100%"));
        assert!(refusal("set", &[("field", "a"), ("value", "no")]).contains("'\"no\"'"));
        assert!(refusal("drop", &[("nth", "0")]).contains("count from 1"));
        assert!(refusal("drop", &[("nth", "3-2")]).contains("`2-3`"));
        assert!(refusal("drop", &[("nth", "2nd")]).contains("such as `2`"));
        assert!(refusal("drop", &[("times", "0")]).contains("at least 1"));
        assert!(refusal("drift", &[("mode", "lable")]).contains("`label`"));
        assert!(refusal("token-bloat", &[("topic", "orders")]).contains("nothing can match"));
    }

    #[test]
    fn a_selector_from_a_newer_release_is_refused_not_ignored() {
        let fault: Fault = serde_json::from_str(r#"{"kind":"drop","region":"eu"}"#).unwrap();
        assert!(fault.check().unwrap_err().contains("`region`"));
    }
}
