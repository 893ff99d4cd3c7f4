//! Keeps credentials and the upstream's address out of a cassette.
//!
//! Every credential gets the same mask, so a request still matches when its key has changed.

use std::borrow::Cow;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::format::{Content, parse_exactly};
use crate::credentials::{is_credential, may_be_credential};
use crate::fault::api::sse;
use crate::intercept::secrets::masked_alike;

pub const MASK: &str = "[masked]";
/// A placeholder for the upstream's origin, which may be different when the cassette is replayed.
pub const ORIGIN: &str = "http://upstream.invalid";
/// A name that has one of these words and ends in `token` is a cursor, which a replay needs.
const CURSOR_WORDS: [&str; 7] =
    ["page", "next", "continuation", "cursor", "sync", "progress", "paging"];
/// In a query or a form these are credentials too.
const SECRET_PARAMETERS: [&str; 7] =
    ["key", "sig", "signature", "x-amz-signature", "x-goog-signature", "appid", "code_verifier"];
/// The members of these describe credentials, and hold none.
const DESCRIPTIONS: [&str; 2] = ["securitySchemes", "securityRequirements"];
/// An object under one of these is the schema of a field, whatever the field's name.
const SCHEMA_HOLDERS: [&str; 3] = ["properties", "$defs", "definitions"];

const MIN_KEY_BYTES: usize = 16;

pub struct Redactor {
    /// The credentials seen in this call's URL and headers, to be masked if a body repeats them.
    known: Vec<String>,
    origins: Vec<String>,
}

fn is_secret(name: &str, value: &[u8]) -> bool {
    // Prose may begin with "bearer", so check the value's format only if it has one or two words.
    let value = value.split(|byte| b"\"\\".contains(byte)).next().unwrap_or_default();
    let words: Vec<_> = value.splitn(3, |byte| *byte == b' ').collect();
    let has_shape = matches!(words[..], [token] | [_, token] if token.len() >= 8);
    let is_cursor = || {
        let name = name.to_lowercase();
        name.ends_with("token") && CURSOR_WORDS.iter().any(|word| name.contains(word))
    };
    is_credential(name, if has_shape { value } else { b"" }) && !is_cursor()
}

fn is_secret_parameter(name: &str, value: &str) -> bool {
    // `issue_key=OPS-17` is data, and requests for two issues must not become equal.
    let is_suspect = value.len() >= MIN_KEY_BYTES && !name.to_lowercase().ends_with("token");
    SECRET_PARAMETERS.iter().any(|it| name.eq_ignore_ascii_case(it))
        || is_secret(name, value.as_bytes())
        || (is_suspect && may_be_credential(name, value.as_bytes()))
}

pub fn is_secret_header(name: &HeaderName, value: &HeaderValue) -> bool {
    name.as_str().contains("session") || may_be_credential(name.as_str(), value.as_bytes())
}

/// Whether `text` is unusual enough to mask wherever it appears. A dummy key may be a common word.
fn is_distinctive(text: &str) -> bool {
    text.len() >= MIN_KEY_BYTES
        || (text.len() >= 8 && !text.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// Replaces `origin` with `to` in `text`, except where it is only the prefix of a longer origin.
pub fn replace_origin<'a>(text: &'a str, origin: &str, to: &str) -> Cow<'a, str> {
    if !text.contains(origin) {
        return text.into();
    }
    let mut parts = text.split(origin);
    let start = parts.next().unwrap_or_default().to_owned();
    let whole = parts.fold(start, |done, part| {
        let rest = part.strip_prefix(['.', ':', '-']).unwrap_or(part);
        let goes_on = rest.starts_with(|c: char| c.is_ascii_alphanumeric());
        done + if goes_on { origin } else { to } + part
    });
    whole.into()
}

impl Redactor {
    /// `base` is the path of the upstream's URL. Some services put the API key there.
    pub fn new(origins: Vec<String>, base: &str, query: &str, headers: &HeaderMap) -> Self {
        let mut redactor = Self { known: Vec::new(), origins };
        let is_key = |part: &&str| part.len() >= 20 && part.contains(|c: char| c.is_ascii_digit());
        redactor.learn(base.split('/').filter(is_key));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        redactor.learn(pairs.filter(|it| is_secret_parameter(it.0, it.1)).map(|it| it.1));
        redactor.learn_headers(headers);
        redactor
    }

    pub fn learn_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers.iter().filter(|it| is_secret_header(it.0, it.1)) {
            let mut items = value.to_str().unwrap_or_default().split(';');
            let cookie_value = |item| str::split_once(item, '=').map_or(item, |it| it.1);
            match name.as_str() {
                "cookie" => self.learn(items.map(cookie_value)),
                "set-cookie" => self.learn(items.next().map(cookie_value)),
                _ => self.learn(items.filter_map(|item| item.rsplit(' ').next())),
            }
        }
    }

    fn learn<'a>(&mut self, values: impl IntoIterator<Item = &'a str>) {
        let values = values.into_iter().filter(|it| is_distinctive(it) && *it != MASK);
        self.known.extend(values.map(str::to_owned));
    }

    /// Masks the credentials in a query string or a form body.
    pub fn parameters(&self, text: &str) -> String {
        let mask = |pair: &str| match pair.split_once('=') {
            Some((name, value)) if is_secret_parameter(name, value) => format!("{name}={MASK}"),
            _ => self.without_known(pair),
        };
        text.split('&').map(mask).collect::<Vec<_>>().join("&")
    }

    /// Masks the credentials in a URL, or in a path with its query.
    pub fn url(&self, url: &str) -> String {
        let (address, query) = url.split_once('?').map_or((url, None), |it| (it.0, Some(it.1)));
        let mut address = self.without_known(address);
        if let Some(start) = address.find("://").map(|at| at + 3)
            && let Some(login) = address[start..].split('/').next().and_then(|it| it.rfind('@'))
        {
            address.replace_range(start..start + login, MASK);
        }
        query.map_or_else(|| address.clone(), |it| format!("{address}?{}", self.parameters(it)))
    }

    fn without_known(&self, text: &str) -> String {
        let unplaced =
            |text: String, origin: &String| replace_origin(&text, origin, ORIGIN).into_owned();
        let text = self.origins.iter().fold(text.to_owned(), unplaced);
        self.known.iter().fold(text, |text, secret| text.replace(secret, MASK))
    }

    /// Masks the credentials in any text. Text without credentials keeps its exact formatting.
    pub fn text(&self, text: &str) -> String {
        if let Some(parsed) = parse_exactly(text) {
            let mut masked = parsed.clone();
            self.json(&mut masked);
            return if masked == parsed { text.to_owned() } else { masked.to_string() };
        }
        let scheme = text.split_once("://").map(|it| it.0).filter(|it| it.len() <= 16);
        if scheme.is_some() && !text.contains(char::is_whitespace) {
            return self.url(text);
        }
        self.without_known(&masked_alike(text, MASK, is_secret))
    }

    pub fn json(&self, value: &mut Value) {
        self.member("", value);
    }

    fn member(&self, holder: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.member(holder, item)),
            Value::Object(members) => {
                let is_logprob =
                    members.contains_key("logprob") || members.contains_key("logProbability");
                for (name, value) in members {
                    let is_data = (value.is_object() && SCHEMA_HOLDERS.contains(&holder))
                        || (name == "token" && is_logprob)
                        || (value.is_number() && name.to_lowercase().ends_with("token"));
                    if DESCRIPTIONS.contains(&name.as_str()) {
                        self.texts(value);
                    } else if !is_data && is_secret(name, value.as_str().unwrap_or("").as_bytes()) {
                        mask_all(value);
                    } else {
                        self.member(name, value);
                    }
                }
            }
            _ => {}
        }
    }

    /// Masks within strings, and takes no notice of the names of members.
    fn texts(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.texts(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.texts(member)),
            _ => self.json(value),
        }
    }

    pub fn event(&self, event: &[u8]) -> String {
        let masked =
            sse::data(event).and_then(|data| Some(self.text(&data)).filter(|it| *it != data));
        let event = masked.map_or(Cow::Borrowed(event), |data| sse::with_data(event, &data).into());
        self.without_known(&String::from_utf8_lossy(&event))
    }

    /// A body as the cassette keeps it. `None` if it is not text.
    pub fn content(&self, bytes: &[u8], content_type: &str) -> Option<Content> {
        let mut content = Content::readable(bytes)?;
        match &mut content {
            Content::Json(value) => self.json(value),
            Content::Text(text) if content_type.contains("x-www-form") => {
                *text = self.parameters(text);
            }
            Content::Text(text) => *text = self.text(text),
            _ => {}
        }
        Some(content)
    }
}

/// Masks every string and number in `value`. The structure is kept, because a client may check it.
fn mask_all(value: &mut Value) {
    match value {
        Value::String(text) if !text.is_empty() => MASK.clone_into(text),
        Value::Number(_) => *value = 0.into(),
        Value::Array(items) => items.iter_mut().for_each(mask_all),
        Value::Object(members) => members.values_mut().for_each(mask_all),
        _ => {}
    }
}
