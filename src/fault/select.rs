//! Whether a fault's selectors match a message or a call.

use std::cell::OnceCell;

use memchr::memmem::Finder;
use wildmatch::WildMatch;

use super::json;
use crate::model::{Condition, Fault, FaultKind, Message, Point};

const ID_NAMES: [&str; 4] = ["id", "eventid", "messageid", "msgid"];
const TYPE_NAMES: [&str; 4] = ["type", "eventtype", "messagetype", "kind"];
const TOOL_NAMES: [&str; 2] = ["tool", "toolname"];

/// A message or a call, as selectors see it.
pub struct Traffic<'a> {
    point: Point,
    /// Known only where one interceptor serves several agents.
    agent: Option<&'a str>,
    message: Option<&'a Message>,
    tool: Option<&'a str>,
    /// For a call, the request.
    body: &'a [u8],
    document: OnceCell<Option<&'a str>>,
}

impl<'a> Traffic<'a> {
    pub fn message(point: Point, message: &'a Message) -> Self {
        Self {
            point,
            agent: None,
            message: Some(message),
            tool: None,
            body: message.body(),
            document: OnceCell::new(),
        }
    }

    /// A call to `tool`, or without one, to a model.
    pub fn call(tool: Option<&'a str>, request: &'a [u8]) -> Self {
        let point = if tool.is_some() { Point::Tool } else { Point::Llm };
        Self { point, agent: None, message: None, tool, body: request, document: OnceCell::new() }
    }

    pub fn by(self, agent: &'a str) -> Self {
        Self { agent: Some(agent), ..self }
    }

    pub fn agent(&self) -> Option<&'a str> {
        self.agent
    }

    pub fn point(&self) -> Point {
        self.point
    }

    /// A message's own id, else its position if it has one.
    pub fn identity(&self) -> Option<String> {
        let message = self.message?;
        self.field(&ID_NAMES)
            .or_else(|| (!message.position.offset.is_empty()).then(|| message.place()))
    }

    fn document(&self) -> Option<&'a str> {
        *self.document.get_or_init(|| json::document(self.body))
    }

    /// The first of `names` at the top of the body, else in the headers, however it is spelled.
    fn field(&self, names: &[&str]) -> Option<String> {
        let is = |given: &str, name: &str| {
            let letters = given.chars().filter(|c| !matches!(c, '_' | '-'));
            letters.map(|c| c.to_ascii_lowercase()).eq(name.chars())
        };
        let in_body = self.document().and_then(|text| {
            let members = json::members(text, json::root(text));
            let member =
                names.iter().find_map(|name| members.iter().find(|m| is(&m.name, name)))?;
            Some(&text[member.value.clone()]).filter(|value| *value != "null").map(json::plain)
        });
        in_body.or_else(|| {
            names.iter().find_map(|name| {
                let mut headers = self.message?.headers();
                let (_, value) =
                    headers.find(|(given, _)| is(given.trim_start_matches("ce_"), name))?;
                Some(String::from_utf8_lossy(value?).into_owned())
            })
        })
    }

    fn type_name(&self) -> Option<String> {
        match self.point {
            Point::Llm => Some("llm_call".to_owned()),
            Point::Tool => Some("tool_call".to_owned()),
            Point::Publish | Point::Consume => self.field(&TYPE_NAMES),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    Selected,
    Passed,
    /// The selectors look into the body, which is not JSON.
    Undecodable,
}

/// For traffic that names no agent, that selector was settled when the fault was armed.
pub struct Selector {
    points: Vec<Point>,
    agent: Option<WildMatch>,
    topic: Option<WildMatch>,
    tool: Option<WildMatch>,
    type_name: Option<WildMatch>,
    conditions: Vec<Condition>,
    /// The conditions' values, where JSON can spell them only as they are or with `\u`.
    needles: Vec<Finder<'static>>,
    unicode_escape: Finder<'static>,
}

impl Selector {
    pub fn new(kind: FaultKind, fault: &Fault) -> Self {
        let glob = |pattern: &Option<String>| pattern.as_deref().map(WildMatch::new);
        Self {
            points: fault.points(kind).collect(),
            agent: glob(&fault.agent),
            topic: glob(&fault.topic),
            tool: glob(&fault.tool),
            type_name: glob(&fault.type_name),
            conditions: fault.conditions.clone(),
            needles: (fault.conditions.iter())
                .map(|condition| json::plain(&condition.value))
                .filter(|value| !value.contains(|c: char| c.is_control() || "\"\\/".contains(c)))
                .map(|value| Finder::new(&value).into_owned())
                .collect(),
            unicode_escape: Finder::new("\\u"),
        }
    }

    /// Whether it can select anything of this agent at this point, on this topic or on any.
    pub fn reaches(&self, agent: &str, point: Point, topic: Option<&str>) -> bool {
        self.points.contains(&point)
            && self.agent.as_ref().is_none_or(|glob| glob.matches(agent))
            && self.topic.as_ref().zip(topic).is_none_or(|(glob, topic)| glob.matches(topic))
    }

    /// Whether a search, with no parsing, shows that `body` is not selected. What does not even
    /// look like an object is left to [`Self::select`], which calls it undecodable.
    pub fn rules_out(&self, body: &[u8]) -> bool {
        matches!(body.trim_ascii(), [b'{', .., b'}'])
            && self.needles.iter().any(|needle| needle.find(body).is_none())
            && self.unicode_escape.find(body).is_none()
    }

    pub fn select(&self, traffic: &Traffic<'_>) -> Selection {
        let fits = |glob: &Option<WildMatch>, value: &dyn Fn() -> Option<String>| {
            glob.as_ref().is_none_or(|glob| value().is_some_and(|value| glob.matches(&value)))
        };
        let topic = || traffic.message.map(|message| message.topic().to_owned());
        let other_agent = self
            .agent
            .as_ref()
            .zip(traffic.agent)
            .is_some_and(|(glob, agent)| !glob.matches(agent));
        if other_agent || !self.points.contains(&traffic.point) || !fits(&self.topic, &topic) {
            return Selection::Passed;
        }
        let tool = || traffic.tool.map(str::to_owned).or_else(|| traffic.field(&TOOL_NAMES));
        let labelled = fits(&self.tool, &tool) && fits(&self.type_name, &|| traffic.type_name());
        let holds = |condition: &Condition| {
            let value = traffic.document().and_then(|text| json::get(text, &condition.path));
            value.is_some_and(|value| {
                value == condition.value || value == json::plain(&condition.value)
            })
        };
        if labelled && self.conditions.iter().all(holds) {
            Selection::Selected
        } else if (labelled || traffic.message.is_some()) && traffic.document().is_none() {
            Selection::Undecodable
        } else {
            Selection::Passed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Selection::{Passed, Selected, Undecodable};
    use super::*;

    fn select(flags: &[(&str, &str)], traffic: &Traffic<'_>) -> Selection {
        let fault = Fault::from_flags("latency", flags.iter().copied()).unwrap();
        Selector::new(FaultKind::Latency, &fault).select(traffic)
    }

    #[test]
    fn every_selector_must_match() {
        let message =
            Message::new("orders.eu", r#"{"eventType":"Paid","payload":{"n":5,"tier":"gold"}}"#);
        let traffic = Traffic::message(Point::Publish, &message);
        let all = [("topic", "orders.*"), ("type", "Paid"), ("where", "payload.n=5")];
        assert_eq!(select(&all, &traffic), Selected);
        assert_eq!(select(&[("where", r#"payload.tier="gold""#)], &traffic), Selected);
        for miss in
            [("on", "consume"), ("topic", "orders"), ("tool", "*"), ("where", "payload.n=6")]
        {
            assert_eq!(select(&[miss], &traffic), Passed, "{miss:?}");
        }
    }

    #[test]
    fn a_binary_body_is_selected_by_topic_and_headers_but_not_by_content() {
        let message =
            Message::new("t", [0, 159]).with_header("ce_type", "Paid").with_position(2, 40);
        let traffic = Traffic::message(Point::Consume, &message);
        assert_eq!(select(&[("topic", "t"), ("type", "Paid")], &traffic), Selected);
        assert_eq!(select(&[("where", "a=1")], &traffic), Undecodable);
        assert_eq!(traffic.identity().as_deref(), Some("t 2@40"));
    }

    #[test]
    fn a_search_rules_out_only_what_parsing_would_pass() {
        for (condition, body, ruled_out, selection) in [
            ("a=gold", r#"{"a":"tin\n"}"#, true, Passed),
            ("a=gold", r#"{"a":"gold"}"#, false, Selected),
            (r#"a="gold""#, r#"{"a":"g\u006fld"}"#, false, Selected),
            ("a=x/y", r#"{"a":"x\/y"}"#, false, Selected),
            (r#"a="x\ny""#, r#"{"a":"x\ny"}"#, false, Selected),
            ("a=gold", "tin", false, Undecodable),
        ] {
            let fault = Fault::from_flags("drop", [("where", condition)]).unwrap();
            let (selector, message) =
                (Selector::new(FaultKind::Drop, &fault), Message::new("t", body));
            let selected = selector.select(&Traffic::message(Point::Consume, &message));
            assert_eq!(
                (selector.rules_out(body.as_bytes()), selected),
                (ruled_out, selection),
                "{body}"
            );
        }
    }

    #[test]
    fn calls_are_selected_by_tool_and_never_by_topic() {
        let traffic = Traffic::call(Some("search"), b"plain words");
        assert_eq!(select(&[("tool", "sea*")], &traffic), Selected);
        assert_eq!(select(&[("tool", "other")], &traffic), Passed);
        assert_eq!(select(&[("topic", "*")], &traffic), Passed);
    }
}
