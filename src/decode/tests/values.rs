//! Times and numbers in every spelling.

use super::*;

#[test]
fn one_moment_reads_alike_in_every_spelling() {
    for time in [
        json!("2026-03-01T10:00:00.25Z"),
        json!("2026-03-01T11:00:00.250+01:00"),
        json!("2026-03-01T10:00:00.250000"),
        json!("2026-03-01 10:00:00,250"),
        json!("2026-03-01 05:00:00.25 -0500"),
        json!("2026-03-01 10:00:00.25 +0000 UTC"),
        json!("2026/03/01 10:00:00.25"),
        json!(1_772_359_200.25),
        json!(1_772_359_200_250_u64),
        json!("1772359200250000"),
        json!(1_772_359_200_250_000_000_u64),
        json!({"seconds": 1_772_359_200, "nanos": 250_000_000}),
    ] {
        let event = read(message(&json!({"agent": "a", "ts": time})));
        assert_eq!(event["ts"], "2026-03-01T10:00:00.25Z", "{time}");
    }
}

#[test]
fn an_absurd_or_ambiguous_value_is_left_out_with_a_warning() {
    let times = [json!(0), json!("9999-12-31T00:00:00Z"), json!(1e300), json!("01/02/2026 10:00")];
    let counts = [json!(-1), json!(1.5), json!("many")];
    let cases = times.map(|time| ("ts", time)).into_iter().chain(counts.map(|n| ("seq", n)));
    for (role, value) in cases {
        let mut decoder = decoder("");
        let event = json!({"agent": "a", role: value, "payload": 1});
        assert_eq!(read_with(&mut decoder, message(&event)), json!({"agent": "a", "payload": 1}));
        assert!(decoder.warnings()[0].starts_with(&format!("`{role}` was left out of 1 event")));
    }
}

#[test]
fn python_s_non_finite_numbers_read_as_null() {
    let body = r#"{"agent": "NaN", "payload": [NaN, -Infinity, -1, "\"Infinity"]}"#;
    let expected = json!({"agent": "NaN", "payload": [null, null, -1, "\"Infinity"]});
    assert_eq!(read(Message::new("t", body)), expected);
}

#[test]
fn long_names_are_cut_but_stay_distinct() {
    let [one, two] = ["1", "2"]
        .map(|end| read(message(&json!({"agent": "é".repeat(500) + end})))["agent"].take());
    assert!(one != two && one.as_str().unwrap().len() <= 256);
}

#[test]
fn a_body_is_found_behind_a_mark_a_frame_or_a_second_serialisation() {
    let body = r#"{"agent":"é"}"#;
    for bytes in [
        format!("\u{feff}{body}\r\n").into_bytes(),
        format!("\0\0\0\0\x07{body}").into_bytes(),
        json!(body).to_string().into_bytes(),
        b"{\"agent\":\"\xe9\"}".to_vec(),
    ] {
        assert_eq!(read(Message::new("t", bytes)), json!({"agent": "é"}));
    }
}
