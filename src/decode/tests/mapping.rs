//! The user's own mapping.

use super::*;

#[test]
fn the_most_particular_table_decides_each_role() {
    let mut decoder = decoder(
        r#"agent = "who.0"
           conversation = "@key"
           topics."orders.*" = { agent = "header:By", to = "" }
           topics."orders.eu" = { agent = ["absent", "$.Who[1]"] }
           command_line.topics.audit.agent = "@topic"
           topics.audit.agent = "who.1""#,
    );
    let body = json!({"who": ["first", "second"], "agent": "decoy", "to": "b"}).to_string();
    for (topic, agent, to) in [
        ("other", "first", Some("b")),
        ("orders.us", "header", None),
        ("orders.eu", "second", None),
        ("audit", "audit", Some("b")),
    ] {
        let message = Message::new(topic, &*body).with_key("k").with_header("by", "header");
        let event = read_with(&mut decoder, message);
        assert_eq!((&event["agent"], &event["to"]), (&agent.into(), &to.into()), "{topic}");
        assert_eq!(event["conversation"], "k");
    }
    assert_eq!(decoder.warnings(), Vec::<String>::new());
}

#[test]
fn a_mapped_sender_makes_the_object_an_envelope() {
    let event = read_with(&mut decoder("agent = 'who'"), message(&json!({"id": 1, "who": "a"})));
    assert_eq!(event, json!({"id": "1", "agent": "a"}));
}

#[test]
fn a_path_that_never_matches_is_pointed_out() {
    let mut decoder = decoder("agent = 'sendr'");
    assert_eq!(read_with(&mut decoder, message(&json!({"sender": "a"})))["agent"], "topic");
    assert!(decoder.warnings()[0].contains("`agent` is mapped to `sendr`"));
}

#[test]
fn a_wrong_role_gets_the_right_one() {
    for (flag, advice) in
        [("sender=x", "`agent`"), ("t:conversaton=x", "`conversation`"), ("agent", "ROLE=PATH")]
    {
        assert!(Mapping::table_of_flag(flag).unwrap_err().contains(advice), "{flag}");
    }
}
