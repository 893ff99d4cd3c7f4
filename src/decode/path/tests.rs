use super::*;
use crate::decode::json;

fn mapped<'a>(text: &str, message: &'a Message, body: &'a str) -> Option<&'a str> {
    follow(&Path::parse(text), message, &json::members(body)).map(Raw::written)
}

fn selected<'a>(text: &str, message: &'a Message, body: &'a str) -> Option<&'a str> {
    Path::readings(text).iter().find_map(|path| path.value(Some(message), Some(body)))
}

fn globbed<'a>(text: &str, body: &'a str) -> Vec<&'a str> {
    Globs::new(&[text.to_owned()]).values_in(body, "")
}

#[test]
fn every_flag_takes_every_spelling() {
    let body = r#"{"a":{"gen_ai.m\u006fdel":[0,{"n":7}]}}"#;
    let message = Message::new("t", body).with_key("k").with_header("X-By", "h");
    for text in ["a.gen_ai.model.1.n", "$.a.gen_ai.model[1].n", ".a.gen_ai.model[1].n"] {
        let found = (mapped(text, &message, body), selected(text, &message, body));
        assert_eq!((found, globbed(text, body)), ((Some("7"), Some("7")), vec!["7"]), "{text}");
    }
    for (text, value) in [("@key", "k"), ("header:x-by", "h")] {
        let found = (mapped(text, &message, body), selected(text, &message, body));
        assert_eq!(found, (Some(value), Some(value)), "{text}");
        let mut globs = Globs::new(&[text.to_owned()]);
        assert_eq!((globs.names_key(), globs.names_header("X-By")), (value == "k", value == "h"));
    }
    assert_eq!(selected("$[1]", &message, "[5,6]"), Some("6"));
    assert_eq!(globbed("a.*[*].n", body), ["7"]);
    assert_eq!(globbed(".a.gen_ai.model[].n", body), ["7"]);
}

#[test]
fn a_key_that_looks_like_a_spelling_is_still_a_key() {
    let body = r#"{"@key":1,"tags[0]":2,"tags":[3],"$":{"n":4},"n":5}"#;
    let message = Message::new("t", body).with_key("k");
    for (text, value) in [("@key", "1"), ("tags[0]", "2"), ("$.n", "4")] {
        assert_eq!(selected(text, &message, body), Some(value));
        assert!(globbed(text, body).contains(&value), "{text}");
    }
}

#[test]
fn a_mapping_takes_any_key_that_fits_and_a_fault_only_the_exact_one() {
    let message = Message::default();
    for (body, path, by_mapping, by_fault) in [
        (r#"{"Tier":1}"#, "tier", Some("1"), None),
        (r#"{"Tier":1,"tier":2}"#, "tier", Some("2"), Some("2")),
        (r#"{"a":1,"a":2}"#, "a", Some("1"), Some("2")),
        (r#"{"a":{"b":1},"a":{}}"#, "a.b", Some("1"), None),
        (r#"{"a":{"b":1},"a.b":2}"#, "a.b", Some("1"), Some("2")),
    ] {
        let found = (mapped(path, &message, body), selected(path, &message, body));
        assert_eq!(found, (by_mapping, by_fault), "{body}");
    }
}

#[test]
fn a_fault_steps_past_nesting_of_any_depth() {
    let body = format!(r#"{{"deep":{}{},"n":1}}"#, "[".repeat(50_000), "]".repeat(50_000));
    assert_eq!(walk(&body, "n").arrived(), Some("1"));
}
