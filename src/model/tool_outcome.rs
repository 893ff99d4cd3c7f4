//! Guesses from a tool's result whether the tool failed, for results that have no error flag.
//!
//! Most model APIs have no flag for a tool that failed, so frameworks say it in the answer's text.

use serde::Deserialize;
use serde_json::Value;

/// A longer answer is assumed to be data, and is not parsed as JSON.
const MAX_REPORT_BYTES: usize = 8 << 10;
/// How frameworks and tools begin the text of a failure, in lower case.
const OPENINGS: [&str; 6] = [
    "error",
    "an error occurred",
    "exception",
    "failed",
    "tool execution failed",
    "traceback (most",
];
const ENDINGS: [&str; 3] =
    ["fix the errors and try again.", "please fix your mistakes.", "(injected by faultdeck)"];
const FAILED_STATUSES: [&str; 3] = ["error", "failed", "failure"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    error: Value,
    #[serde(alias = "isError")]
    is_error: Value,
    status: Value,
    success: Value,
    ok: Value,
}

/// `answer` is plain text, JSON, or a dictionary as Python prints it.
pub fn reports_failure(answer: &str) -> bool {
    let answer = answer.trim();
    if answer.len() > MAX_REPORT_BYTES || !answer.starts_with(['{', '"']) {
        return is_text_of_failure(answer);
    }
    if let Ok(text) = serde_json::from_str::<String>(answer) {
        return reports_failure(&text);
    }
    let from_python = || {
        let json = answer.replace('\'', "\"").replace("None", "null");
        serde_json::from_str(&json.replace("False", "false").replace("True", "true"))
    };
    let report = serde_json::from_str(answer).or_else(|_| from_python());
    report.is_ok_and(|Report { error, is_error, status, success, ok }| {
        let has_error = match &error {
            Value::String(text) => !text.is_empty(),
            Value::Object(members) => !members.is_empty(),
            other => *other == true,
        };
        let is_status =
            |word: &&str| status.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word));
        has_error
            || is_error == true
            || success == false
            || ok == false
            || FAILED_STATUSES.iter().any(is_status)
    })
}

fn is_text_of_failure(text: &str) -> bool {
    let is =
        |part: Option<&str>, words: &str| part.is_some_and(|it| it.eq_ignore_ascii_case(words));
    // As in `TimeoutError: …`.
    let first_word = text.split([' ', '(']).next().unwrap_or_default().trim_end_matches(':');
    let names_exception = ["Error", "Exception"]
        .iter()
        .any(|ending| first_word.strip_suffix(ending).is_some_and(|start| !start.is_empty()));
    // `Errors: 0` and `error_count` are no failures.
    let opens = |words: &&str| {
        is(text.get(..words.len()), words)
            && !text[words.len()..].starts_with(|next: char| next.is_alphabetic() || next == '_')
    };
    names_exception
        || OPENINGS.iter().any(opens)
        || ENDINGS.iter().any(|words| is(text.get(text.len().saturating_sub(words.len())..), words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_from_an_answer_that_only_mentions_one() {
        for failure in [
            "An error occurred while running the tool. Please try again. Error: boom",
            "Error: ValueError('boom')\n Please fix your mistakes.",
            "no such order\n\nFix the errors and try again.",
            "TimeoutError: too slow",
            r#""Error: quoted""#,
            r#"{"id": 7, "status": "FAILED"}"#,
            r#"{"error": {"code": 7}}"#,
            "{'success': False, 'receipt': None}",
        ] {
            assert!(reports_failure(failure), "{failure}");
        }
        for answer in [
            "",
            "Refunded with no error",
            "Errors: 0",
            "é",
            r#"{"error": null, "status": "paid", "ok": true}"#,
            r#"{"jobs": [{"status": "failed"}]}"#,
            "{'error': None}",
        ] {
            assert!(!reports_failure(answer), "{answer}");
        }
    }
}
