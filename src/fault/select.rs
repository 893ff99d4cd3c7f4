//! Whether a fault's selectors match a message or a call.

use std::borrow::Cow;
use std::cell::OnceCell;

use memchr::memmem::Finder;
use wildmatch::WildMatch;

use super::{json, observed, pinned};
use crate::decode::schema::{self, Decoded, Lookup};
use crate::decode::{Body, Format, Path, key_as_text};
use crate::model::{Event, Fault, FaultKind, Message, Point, Text, agent_name};

/// A message or a call, as selectors see it.
pub struct Traffic<'a> {
    point: Point,
    /// Known only where one interceptor serves several agents.
    agent: Option<&'a str>,
    message: Option<&'a Message>,
    tool: Option<&'a str>,
    /// The model that is called. Some providers name it only in the URL, where `--where model=NAME`
    /// would not find it.
    model: Option<&'a str>,
    /// The conversation of a call. A message's conversation is read from the message itself.
    conversation: Option<&'a str>,
    /// The body of the message, or of the call's request.
    body: &'a [u8],
    /// Where the message came from, if that is not its own topic.
    origin: Option<&'a str>,
    /// Set for the result of a tool that runs inside the agent.
    inner: Option<InnerTool<'a>>,
    /// Set if the message has a schema.
    decoded: OnceCell<Option<Box<Result<Decoded, String>>>>,
    document: OnceCell<Option<Cow<'a, str>>>,
    /// The event in a message that holds just one.
    event: OnceCell<Option<Box<Event>>>,
}

struct InnerTool<'a> {
    /// The tool name of the request that this tool itself sent through the sidecar, if it sent one.
    went_out_as: Option<&'a str>,
}

impl<'a> Traffic<'a> {
    pub fn message(point: Point, message: &'a Message) -> Self {
        Self { point, message: Some(message), ..Self::call(None, message.body()) }
    }

    /// A call to `tool`, or without one, to a model.
    pub fn call(tool: Option<&'a str>, request: &'a [u8]) -> Self {
        let point = if tool.is_some() { Point::Tool } else { Point::Llm };
        let (decoded, document, event) = Default::default();
        Self {
            point,
            agent: None,
            message: None,
            tool,
            model: None,
            conversation: None,
            body: request,
            origin: None,
            inner: None,
            decoded,
            document,
            event,
        }
    }

    /// For a call that belongs to a conversation.
    pub fn within(self, conversation: Option<&'a str>) -> Self {
        Self { conversation, ..self }
    }

    pub fn with_model(self, model: Option<&'a str>) -> Self {
        Self { model, ..self }
    }

    /// Marks a message as forwarded from `topic`, so that it is decoded with that topic's schema.
    pub fn coming_from(self, topic: &'a str) -> Self {
        Self { origin: Some(topic), ..self }
    }

    /// Decodes a record that has a schema, so that selectors can read it. Call it before selecting.
    pub fn decode_with(&self, schemas: &dyn Lookup) {
        self.decoded.get_or_init(|| {
            let message = self.message?;
            schema::decode(message, self.origin.unwrap_or(&message.topic), schemas).map(Box::new)
        });
    }

    /// The result of [`Self::decode_with`], if the message has a schema.
    pub fn decoded(&self) -> Option<&Result<Decoded, String>> {
        self.decoded.get()?.as_deref()
    }

    fn decoded_message(&self) -> Option<&Message> {
        Some(&self.decoded()?.as_ref().ok()?.message)
    }

    /// For the result of a tool that runs inside the agent.
    pub fn inside_agent(self, went_out_as: Option<&'a str>) -> Self {
        Self { inner: Some(InnerTool { went_out_as }), ..self }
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

    /// The message as the observer reads it, unless this is a call.
    pub fn as_message(&self) -> Option<&Message> {
        self.decoded_message().or(self.message)
    }

    /// The identity that seeds the dice: a message's own id, or else its position if it has one.
    /// Reports name the message with [`observed::hit_name`] instead.
    pub fn identity(&self) -> Option<String> {
        let message = self.message?;
        self.own_id().or_else(|| (!message.position.offset.is_empty()).then(|| message.place()))
    }

    pub(super) fn own_id(&self) -> Option<String> {
        self.pinned(&pinned::IDS)
    }

    fn document(&self) -> Option<&str> {
        let open = || match self.decoded_message() {
            Some(message) => json::opened(message.body()).map(|json| json.into_owned().into()),
            None => json::opened(self.body),
        };
        self.document.get_or_init(open).as_deref()
    }

    /// Looks up one of the pinned `names`. The body is searched only if it is plain JSON, so that
    /// supporting a new format does not change which messages a seed hits.
    fn pinned(&self, names: &[&str]) -> Option<String> {
        let is_binary = matches!(self.decoded(), Some(Ok(it)) if it.encoding.is_binary());
        let is_plain =
            !is_binary && Body::open(self.body).is_some_and(|body| body.format == Format::Plain);
        pinned::field(names, is_plain.then(|| self.document()).flatten(), self.message)
    }

    fn only_event(&self) -> Option<&Event> {
        let read = || {
            let [event] = <[Event; 1]>::try_from(observed::events(self.as_message()?)).ok()?;
            Some(Box::new(event))
        };
        self.event.get_or_init(read).as_deref()
    }

    /// The first of the pinned `names`, else what the observer finds for `role`.
    fn label(&self, names: &[&str], role: fn(&Event) -> Option<&Text>) -> Option<String> {
        self.pinned(names).or_else(|| role(self.only_event()?).map(Text::to_string))
    }

    /// The conversation that this traffic belongs to. For a message it is the one that the observer
    /// finds, or else the message's key. All traffic without one shares the empty name.
    pub fn conversation(&self) -> Text {
        let of_event = || {
            let event = self.only_event()?;
            let of_span = event.span().and_then(|span| span.conversation.as_deref());
            of_span.or(event.conversation.as_deref())
        };
        let named = self.conversation.or_else(of_event);
        let keyed = || Some(key_as_text(self.as_message()?)?.trim_ascii().into());
        named.map(Text::from).or_else(keyed).unwrap_or_default()
    }

    fn type_name(&self) -> Option<String> {
        match self.point {
            Point::Llm => Some("llm_call".to_owned()),
            Point::Tool => Some("tool_call".to_owned()),
            Point::Publish | Point::Consume => {
                self.label(&pinned::TYPES, |event| event.type_name.as_ref())
            }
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

/// One `--where`.
struct Condition {
    readings: Vec<Path>,
    is_on_model: bool,
    value: String,
}

impl Condition {
    fn is_on_body(&self) -> bool {
        self.readings.iter().all(Path::is_in_body)
    }

    fn holds(&self, traffic: &Traffic<'_>) -> bool {
        let mut readings = self.readings.iter();
        let found = readings.find_map(|path| path.value(traffic.as_message(), traffic.document()));
        let model = || traffic.model.filter(|_| self.is_on_model).map(str::to_owned);
        let found = found.map(json::plain).or_else(model);
        found.is_some_and(|found| found == self.value || found == json::plain(&self.value))
    }
}

/// A fault's selectors, ready for matching. The agent selector is skipped for traffic that names no
/// agent, because it was checked when the fault was armed.
pub struct Selector {
    points: Vec<Point>,
    /// The fault says `--on tool` or `--tool`.
    asks_for_tools: bool,
    agent: Option<WildMatch>,
    topic: Option<WildMatch>,
    tool: Option<WildMatch>,
    type_name: Option<WildMatch>,
    conversation: Option<WildMatch>,
    conditions: Vec<Condition>,
    /// The conditions' values, for the quick search in [`Self::rules_out`]. Values that JSON could
    /// write with an escape other than `\u` are left out.
    needles: Vec<Finder<'static>>,
    unicode_escape: Finder<'static>,
}

impl Selector {
    pub fn new(kind: FaultKind, fault: &Fault) -> Self {
        let glob = |pattern: &Option<String>| pattern.as_deref().map(WildMatch::new);
        let conditions: Vec<_> = (fault.conditions.iter())
            .map(|it| Condition {
                readings: Path::readings(&it.path),
                is_on_model: it.path == "model",
                value: it.value.clone(),
            })
            .collect();
        Self {
            points: fault.points(kind).collect(),
            asks_for_tools: fault.asks_for_tools(),
            agent: glob(&fault.agent),
            topic: glob(&fault.topic),
            tool: glob(&fault.tool),
            type_name: glob(&fault.type_name),
            conversation: glob(&fault.conversation),
            needles: (conditions.iter())
                .filter(|condition| condition.is_on_body())
                .map(|condition| json::plain(&condition.value))
                .filter(|value| !value.contains(|c: char| c.is_control() || "\"\\/".contains(c)))
                .map(|value| Finder::new(&value).into_owned())
                .collect(),
            conditions,
            unicode_escape: Finder::new("\\u"),
        }
    }

    /// Whether the fault could select any of this agent's traffic at `point`. A `topic` of `None`
    /// means any topic.
    pub fn reaches(&self, agent: &str, point: Point, topic: Option<&str>) -> bool {
        self.points.contains(&point)
            && self.agent.as_ref().is_none_or(|glob| agent_name::selects(glob, agent))
            && self.topic.as_ref().zip(topic).is_none_or(|(glob, topic)| glob.matches(topic))
    }

    /// Whether the agent, point and topic match. This does not read the body.
    pub fn concerns(&self, traffic: &Traffic<'_>) -> bool {
        let topic = traffic.message.map(Message::topic);
        self.points.contains(&traffic.point)
            && traffic.inner.as_ref().is_none_or(|inner| self.reaches_inside(inner))
            && self
                .agent
                .as_ref()
                .zip(traffic.agent)
                .is_none_or(|(glob, agent)| agent_name::selects(glob, agent))
            && self.topic.as_ref().is_none_or(|glob| topic.is_some_and(|it| glob.matches(it)))
    }

    /// Whether the fault applies to the result of a tool that runs inside the agent. It does not if
    /// it already matched the request that the tool sent, so that one call is not hit twice.
    fn reaches_inside(&self, inner: &InnerTool<'_>) -> bool {
        let met = |tool| self.tool.as_ref().is_none_or(|glob| glob.matches(tool));
        self.asks_for_tools && !inner.went_out_as.is_some_and(met)
    }

    /// Whether a text search, without parsing, proves that `body` is not selected. A body that does
    /// not look like a JSON object is left to [`Self::select`], which reports it as undecodable.
    pub fn rules_out(&self, body: &[u8]) -> bool {
        let Some(Body { json, .. }) = Body::open(body) else { return false };
        matches!(*json, [b'{', .., b'}'])
            && self.needles.iter().any(|needle| needle.find(&json).is_none())
            && self.unicode_escape.find(&json).is_none()
    }

    pub fn select(&self, traffic: &Traffic<'_>) -> Selection {
        let fits = |glob: &Option<WildMatch>, value: &dyn Fn() -> Option<String>| {
            glob.as_ref().is_none_or(|glob| value().is_some_and(|value| glob.matches(&value)))
        };
        let is_within = |glob: &WildMatch| glob.matches(&traffic.conversation());
        if !(self.concerns(traffic) && self.conversation.as_ref().is_none_or(is_within)) {
            return Selection::Passed;
        }
        let named_tool = || traffic.label(&pinned::TOOLS, |event| event.tool.as_ref());
        let tool = || traffic.tool.map(str::to_owned).or_else(named_tool);
        let labelled = fits(&self.tool, &tool) && fits(&self.type_name, &|| traffic.type_name());
        let all_hold = |on_body: bool| {
            let mut conditions = self.conditions.iter().filter(|it| it.is_on_body() == on_body);
            conditions.all(|condition| condition.holds(traffic))
        };
        if !all_hold(false) {
            Selection::Passed
        } else if labelled && all_hold(true) {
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
            ("a=gold", "\0\0\0\0\x07{\"a\":\"tin\"}", true, Passed),
            ("a=gold", "\0\0\0\0\x07{\"a\":\"gold\"}", false, Selected),
            ("@topic=t", r#"{"a":1}"#, false, Selected),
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
    fn a_model_is_selected_even_if_only_the_url_names_it() {
        let traffic = Traffic::call(None, br#"{"contents":[]}"#).with_model(Some("small"));
        assert_eq!(select(&[("where", "model=small")], &traffic), Selected);
        assert_eq!(select(&[("where", "model=large")], &traffic), Passed);
    }

    #[test]
    fn calls_are_selected_by_tool_and_never_by_topic() {
        let traffic = Traffic::call(Some("search"), b"plain words");
        assert_eq!(select(&[("tool", "sea*")], &traffic), Selected);
        assert_eq!(select(&[("tool", "other")], &traffic), Passed);
        assert_eq!(select(&[("topic", "*")], &traffic), Passed);
    }
}
