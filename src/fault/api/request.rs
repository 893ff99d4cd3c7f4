//! Reads a request: which API it uses, and what it asks for.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::dialect::{Dialect, Prompt};
use super::history::raw_items;
use super::kind::{Api, DIALECTS};
use super::object::{Object, value};
use super::turn::{Item, Speaker, ToolResult, name, pair_by_order, said};
use crate::fault::json;
use crate::model::Text;

const MAX_PATH_WORD: usize = 40;
/// MCP's methods that only set a session up or keep it going.
const HOUSEKEEPING: [&str; 7] = [
    "initialize",
    "ping",
    "notifications/",
    "server/",
    "logging/",
    "subscriptions/",
    "completion/",
];

#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    /// Absent in a call to a model.
    pub tool: Option<Text>,
    pub model: Option<Text>,
    pub rpc_id: Value,
    /// The new content of the request, without ids. For a model this is everything since the model
    /// last spoke, and for JSON-RPC it is the arguments. It is empty for any other tool.
    pub news: String,
    /// A hash that is the same in every request of one conversation with a model. It is made from
    /// the provider's conversation id, or else from the first message that is not a system prompt.
    pub opening: u64,
    /// Whether the request's history has an earlier turn by the model.
    pub has_history: bool,
    /// The id of the response that the request continues, if the provider stores the history.
    pub follows: Option<String>,
    /// The results of tools since the model last spoke.
    pub results: Vec<ToolResult>,
    /// All system and developer text, wherever the API keeps it.
    pub instructions: String,
    /// The names of the tools that it offers to the model.
    pub tools: Vec<Text>,
}

impl Request {
    /// Returns `None` for MCP's housekeeping requests, which do not count as calls. Pass `None` as
    /// `body` if it could not be read.
    pub fn read(path: &str, body: Option<&[u8]>) -> Option<Self> {
        let (members, path) =
            (body.map(Object::read).unwrap_or_default(), path.trim_end_matches('/'));
        if members.raw("jsonrpc").is_some() {
            return Self::rpc(&members);
        }
        let to_model = DIALECTS.iter().find(|it| it.serves(path, &members)).and_then(|dialect| {
            let prompt = dialect.prompt(&members);
            (body.is_none() || prompt.history.is_some()).then(|| Self {
                model: dialect.asked_model(path, &members).as_deref().map(name),
                tools: dialect.tools(&members),
                ..Self::to_model(*dialect, prompt)
            })
        });
        Some(to_model.unwrap_or_else(|| Self::new(Api::Plain, Some(tool_in(path)))))
    }

    fn new(api: Api, tool: Option<&str>) -> Self {
        Self {
            api,
            tool: tool.map(name),
            model: None,
            rpc_id: Value::Null,
            news: String::new(),
            opening: 0,
            has_history: false,
            follows: None,
            results: Vec::new(),
            instructions: String::new(),
            tools: Vec::new(),
        }
    }

    fn rpc(body: &Object<'_>) -> Option<Self> {
        let (method, rpc_id): (String, Value) = (body.get("method")?, body.get("id")?);
        let (method, mut params) =
            (method.as_str(), body.get::<Value>("params").unwrap_or_default());
        if method != "tools/call" {
            let is_chore = method.ends_with("/list")
                || HOUSEKEEPING.iter().any(|start| method.starts_with(start));
            if let Some(params) = params.as_object_mut() {
                params.remove("_meta");
            }
            params.sort_all_objects();
            let request =
                || Self { rpc_id, news: params.to_string(), ..Self::new(Api::Rpc, Some(method)) };
            return (!is_chore).then(request);
        }
        let mut arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
        arguments.sort_all_objects();
        let tool = params["name"].as_str().unwrap_or(method);
        Some(Self { rpc_id, news: arguments.to_string(), ..Self::new(Api::Mcp, Some(tool)) })
    }

    /// A history is long and mostly seen before, so only the items that are needed are parsed.
    fn to_model(dialect: &'static dyn Dialect, prompt: Prompt<'_>) -> Self {
        let (items, read) = (raw_items(&prompt), |raw: &&RawValue| dialect.item(&value(raw)));
        let mut turn: Vec<_> = items
            .iter()
            .rev()
            .map(read)
            .take_while(|item| item.speaker != Speaker::Model)
            .collect();
        turn.reverse();
        if dialect.pairs_by_order() {
            pair_by_order(&mut turn);
        }
        let earlier = &items[..items.len() - turn.len()];
        let has_history = !earlier.is_empty();

        // A system prompt often includes the current time, so it cannot identify a conversation.
        let opening = |item: &Item| {
            (item.speaker != Speaker::System).then(|| xxh3_64(item.words().as_bytes()))
        };
        let (mut instructions, mut first) = (Vec::from_iter(prompt.system.clone()), None);
        for raw in earlier {
            if first.is_none() || may_instruct(raw) {
                let item = read(raw);
                first = first.or_else(|| opening(&item));
                instructions.extend((item.speaker == Speaker::System).then_some(item.text));
            }
        }
        let of_system = turn.iter().filter(|item| item.speaker == Speaker::System);
        instructions.extend(of_system.map(|item| item.text.clone()));
        let named = prompt.conversation.map(|it| xxh3_64(said(&it).as_bytes()));

        let system = prompt.system.filter(|_| !has_history).map(Into::into);
        let news: Vec<_> = system.into_iter().chain(turn.iter().map(Item::words)).collect();
        Self {
            news: json::text_object(&news.join("\n")),
            opening: named.or(first).or_else(|| turn.iter().find_map(opening)).unwrap_or_default(),
            has_history,
            follows: prompt.follows,
            results: turn.into_iter().flat_map(|item| item.results).collect(),
            instructions: instructions.join("\n"),
            ..Self::new(Api::Model(dialect), None)
        }
    }
}

/// Whether `item` may be a system or developer message. A text search is far cheaper than parsing.
fn may_instruct(item: &RawValue) -> bool {
    static ROLES: LazyLock<[Finder<'_>; 2]> =
        LazyLock::new(|| [r#""system""#, r#""developer""#].map(Finder::new));
    ROLES.iter().any(|role| role.find(item.get().as_bytes()).is_some())
}

/// Names a tool after the last segment of `path` that looks like a word. Segments with digits,
/// other than a single final one, are skipped because they may be ids or secrets.
fn tool_in(path: &str) -> &str {
    let is_word = |part: &&str| {
        let stem = part.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or(part);
        let capitals = stem.bytes().filter(u8::is_ascii_uppercase).count();
        (1..=MAX_PATH_WORD).contains(&stem.len())
            && capitals * 4 <= stem.len()
            && stem.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte))
    };
    path.rsplit('/').find(is_word).unwrap_or("http")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str, body: &Value) -> Option<Request> {
        Request::read(path, Some(body.to_string().as_bytes()))
    }

    #[test]
    fn a_growing_history_keeps_its_opening_and_a_repeated_turn_its_news() {
        let request = |rounds: usize| {
            let mut messages = vec![json!({"role": "user", "content": "Find it"})];
            for round in 0..rounds {
                let id = format!("toolu_{round}");
                let call = json!({"type": "tool_use", "id": id, "name": "search", "input": {}});
                messages.push(json!({"role": "assistant", "content": [call]}));
                let result =
                    json!({"type": "tool_result", "tool_use_id": id, "content": "nothing"});
                messages.push(json!({"role": "user", "content": [result]}));
            }
            read("/v1/messages", &json!({"system": format!("Turn {rounds}"), "messages": messages}))
                .unwrap()
        };
        let [first, second, third] = [0, 1, 2].map(request);
        assert_eq!([first.opening, second.opening], [third.opening; 2]);
        assert!(first.news != second.news && second.news == third.news);
        let result = ToolResult::new(&json!("toolu_1"), "nothing", false);
        assert_eq!(third.results, [result]);
    }

    #[test]
    fn anything_else_is_a_tool_whose_name_holds_no_id() {
        for (path, tool) in [
            ("/v1/threads/t1/messages", "messages"),
            ("/orders/17/", "orders"),
            ("/hooks/T024/xQzLmPaRkWbN", "hooks"),
            ("/", "http"),
        ] {
            assert_eq!(read(path, &json!({"content": "hi"})).unwrap().tool.unwrap(), tool);
        }
    }

    #[test]
    fn of_mcp_only_the_work_is_a_call() {
        let tool = |method: &str| {
            let body =
                json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "pay"}});
            read("/messages", &body).and_then(|request| request.tool)
        };
        assert_eq!(tool("tools/call").unwrap(), "pay");
        assert_eq!(tool("resources/read").unwrap(), "resources/read");
        assert_eq!([tool("initialize"), tool("tools/list")], [None, None]);
    }
}
