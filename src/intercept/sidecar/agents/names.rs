//! Finds a readable name for an agent, in its instructions or in the tools that lead to it.

use serde_json::Value;

use crate::model::text::{shorten, words_of};

const MAX_NAME_CHARS: usize = 32;
const MAX_NAME_WORDS: usize = 3;
/// A role is a short phrase. More than this is a description.
const MAX_ROLE_WORDS: usize = 6;
const INTRODUCTIONS: [&str; 7] = [
    "you are ",
    "you're ",
    "act as ",
    "your name is ",
    "your internal name is ",
    "role: ",
    "your role is ",
];
/// Words that end a role, such as `for` in `the billing agent for Acme`.
const LINKS: [&str; 19] = [
    "for",
    "of",
    "at",
    "in",
    "on",
    "to",
    "with",
    "from",
    "by",
    "and",
    "that",
    "who",
    "which",
    "whose",
    "named",
    "called",
    "responsible",
    "tasked",
    "specialized",
];
const ARTICLES: [&str; 5] = ["a", "an", "the", "our", "your"];
/// Words that could describe any agent, and so are left out of names.
const FILLERS: [&str; 9] =
    ["agent", "ai", "helpful", "friendly", "expert", "assistant", "bot", "model", "tool"];
const HAND_OFF_VERBS: [&str; 7] =
    ["transfer", "handoff", "hand", "handover", "delegate", "route", "switch"];
/// What the name of a tool that asks another agent may begin with.
const ASKING_VERBS: [&str; 7] = ["ask", "call", "consult", "run", "invoke", "use", "query"];

pub fn is_possessive(word: &str) -> bool {
    word.ends_with("'s") || word.ends_with("’s")
}

/// The role that `sentence` gives the model: `Billing` for `You are the billing agent for Acme`.
pub fn role_in(sentence: &str) -> Option<String> {
    let sentence = sentence.trim_start_matches(|c: char| !c.is_alphabetic());
    let opens =
        |lead: &str| sentence.get(..lead.len()).is_some_and(|it| it.eq_ignore_ascii_case(lead));
    let rest = &sentence[INTRODUCTIONS.into_iter().find(|lead| opens(lead))?.len()..];
    let phrase = rest.split([',', ';', ':', '(', '—']).next()?;
    let words = phrase.split_whitespace().map(|it| it.trim_matches(|c: char| !c.is_alphanumeric()));
    let words: Vec<_> = words.collect();
    // `You are talking to Ada` and `You are concise` name nobody.
    let first = *words.first()?;
    let has_article = ARTICLES.contains(&first) || is_possessive(first);
    let is_name = !first.starts_with(char::is_lowercase) || first.contains('_') || !opens("you");
    let is_told = opens("your") && first != "to";
    if !(has_article || is_name || is_told) {
        return None;
    }
    let head = words.iter().skip(usize::from(has_article));
    let mut head: Vec<_> = head.take_while(|word| !LINKS.contains(word)).copied().collect();
    // In `a coding agent helping Ada`, the role ends at the participle.
    let participle = head.windows(2).position(|it| is_filler(it[0]) && it[1].ends_with("ing"));
    let has_noun = |at: &usize| !head[at + 2..].iter().any(|word| is_filler(word));
    head.truncate(participle.filter(has_noun).map_or(MAX_ROLE_WORDS, |at| at + 1));
    let owner = head.iter().rposition(|word| is_possessive(word));
    readable(head.into_iter().skip(owner.map_or(0, |at| at + 1)).flat_map(words_of))
}

fn is_filler(word: &str) -> bool {
    FILLERS.iter().any(|filler| filler.eq_ignore_ascii_case(word))
}

/// Makes a capitalized name from the last few words that are not fillers.
fn readable<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let words: Vec<_> = words.into_iter().filter(|word| !is_filler(word)).collect();
    capitalised(&words[words.len().saturating_sub(MAX_NAME_WORDS)..])
}

fn capitalised(words: &[&str]) -> Option<String> {
    let name = words.join(" ");
    let mut letters = name.chars();
    let name: String = letters.next()?.to_uppercase().chain(letters).collect();
    Some(shorten(&name, MAX_NAME_CHARS).into_owned())
}

/// Makes an identifier readable: `billing_agent` becomes `Billing`. Filler words are otherwise
/// kept, so `assistant` becomes `Assistant`.
pub fn of_identifier(name: &str) -> Option<String> {
    let mut words: Vec<_> = words_of(name).collect();
    if words.len() > 1 {
        words.pop_if(|word| word.eq_ignore_ascii_case("agent"));
    }
    capitalised(&words)
}

/// What follows `to` in the name of a tool such as `transfer_back_to_billing`.
fn after_hand_off_verb(tool: &str) -> Option<String> {
    let words: Vec<_> = words_of(tool).collect();
    let to = words.iter().take(3).position(|word| word.eq_ignore_ascii_case("to"))?;
    let is_hand_off = HAND_OFF_VERBS.iter().any(|verb| verb.eq_ignore_ascii_case(words[0]));
    of_identifier(&words[to + 1..].join(" ")).filter(|_| is_hand_off)
}

/// The agent that a tool hands off to, if its name alone tells.
pub fn offered_hand_off(tool: &str) -> Option<String> {
    after_hand_off_verb(tool).filter(|target| !is_filler(target))
}

/// The agent that a call hands off to. `transfer_to_agent` has that among its `arguments`.
pub fn hand_off_target(tool: &str, arguments: &str) -> Option<String> {
    let target = after_hand_off_verb(tool)?;
    if !is_filler(&target) {
        return Some(target);
    }
    let arguments: Value = serde_json::from_str(arguments).ok()?;
    let names_agent = |key: &str| key.contains("name") || key.contains("agent");
    let mut members = arguments.as_object()?.iter();
    of_identifier(members.find(|(key, _)| names_agent(key))?.1.as_str()?)
}

/// The agent that runs inside a tool such as `ask_billing`.
pub fn behind_tool(tool: &str) -> Option<String> {
    let words: Vec<_> = words_of(tool).collect();
    let asks = words.len() > 1 && ASKING_VERBS.contains(&words[0].to_lowercase().as_str());
    of_identifier(&words[usize::from(asks)..].join(" "))
}

/// A fallback name for an agent, made from the first meaningful words of `sentence`.
pub fn of_sentence(sentence: &str) -> Option<String> {
    let is_empty_word = |word: &&str| {
        ["you", "are"].iter().chain(&ARTICLES).chain(&LINKS).any(|it| it == word) || is_filler(word)
    };
    let words: Vec<_> = sentence.split(' ').filter(|word| !is_empty_word(word)).take(2).collect();
    capitalised(&words.into_iter().flat_map(words_of).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_who_the_instructions_say_that_the_model_is() {
        for (sentence, role) in [
            ("You are the billing agent for Acme.", Some("Billing")),
            ("You are Billing, and you give refunds.", Some("Billing")),
            ("You're a helpful senior travel booking assistant.", Some("Senior travel booking")),
            ("You are a coding agent helping Ada.", Some("Coding")),
            ("You are Ada's travel agent.", Some("Travel")),
            ("Your internal name is \"refund_agent\".", Some("Refund")),
            ("**Role: editor", Some("Editor")),
            ("You are a helpful AI assistant.", None),
            ("You are talking to Ada.", None),
            ("You are part of a multi-agent system.", None),
            ("Your role is to find flights.", None),
            ("If you are Unsure, ask.", None),
        ] {
            assert_eq!(role_in(sentence).as_deref(), role, "{sentence}");
        }
    }

    #[test]
    fn a_hand_off_names_its_target_in_the_tool_or_in_the_arguments() {
        for (tool, arguments, target) in [
            ("transfer_to_billing_agent", "{}", Some("Billing")),
            ("transfer_back_to_supervisor", "{}", Some("Supervisor")),
            ("handOffToOrderDesk", "{}", Some("Order Desk")),
            ("transfer_to_agent", r#"{"agent_name": "refunds"}"#, Some("Refunds")),
            ("transfer_funds", r#"{"name": "Ada"}"#, None),
            ("convert_to_euros", "{}", None),
            ("to", "{}", None),
        ] {
            assert_eq!(hand_off_target(tool, arguments).as_deref(), target, "{tool}");
        }
        assert_eq!(behind_tool("ask_billing_agent").unwrap(), "Billing");
    }
}
