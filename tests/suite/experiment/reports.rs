//! Event text stays text in every form of report.

use serde_json::json;

use crate::support::{Running, User};

const HOSTILE: &str = "]]></svg></pre><img src=x onerror=alert(1)><script>document.title='ran'</script>\
                       \"'&|\n# [a](http://b) \u{1b}[2J\u{0}\u{ffff}";

/// A user with `page.html`, `junit.xml` and `summary.md`, of an experiment that is hostile throughout.
fn with_reports() -> User {
    let (user, start) = (User::new(), 1_800_000_000_000_000_i64);
    let plan = json!({
        "name": HOSTILE, "description": HOSTILE, "seed": 0, "warmup": "0s", "cooldown": "1s",
        "completed_by": [], "probes": [HOSTILE],
        "faults": [{"arguments": HOSTILE, "after": "0s", "lasts": "1s"}],
        "expectations": [{"measure": {"findings": "duplicate_effect"}, "agent": "]]>*", "limit": {"at_most": 0}}],
    });
    let event = |number: u32| {
        let body = json!({
            "id": format!("{number}{HOSTILE}"), "agent": HOSTILE, "to": HOSTILE, "type": HOSTILE,
            "conversation": HOSTILE, "effect": HOSTILE, "usage": {"input_tokens": 5},
            "payload": {"text": HOSTILE},
        });
        let (offset, body) = (number.to_string(), body.to_string());
        json!({"message": {"topic": HOSTILE, "partition": "0", "offset": offset, "body": body}})
    };
    let step = |step| json!({"experiment": step});
    let lines = [
        step(json!({"begin": plan})),
        step(json!({"enter": "faults"})),
        event(1),
        event(2),
        json!({"skipped": {"place": HOSTILE, "reason": HOSTILE}}),
        step(json!({"enter": "cooldown"})),
        step(json!({"enter": "probes"})),
        step(json!({"probed": {"probe": 0, "result": {"exited": {"code": 1, "said": HOSTILE}}}})),
        step(json!({"enter": "done"})),
    ];
    let mut recording = vec![r#"{"faultdeck_recording":1,"experiment":true}"#.to_owned()];
    for (second, mut line) in (0..).zip(lines) {
        line["at"] = (start + second * 1_000_000).into();
        recording.push(line.to_string());
    }
    user.write("run.jsonl", recording.join("\n") + "\n{\"end\":true}\n");
    let outcome = user.run("report run.jsonl -o page.html -o junit.xml -o summary.md");
    assert!(outcome.code == Some(1) && !outcome.stdout.contains(['\u{1b}', '\0']), "{outcome:#?}");
    let last_word = outcome.stderr.lines().last().unwrap();
    assert!(last_word.starts_with("FAIL: ") && !last_word.contains('\u{1b}'), "{outcome:#?}");
    user
}

#[test]
fn no_report_holds_an_event_s_markup() {
    let user = with_reports();
    for name in ["page.html", "junit.xml", "summary.md"] {
        let text = user.read(name);
        assert!(
            text.contains("&lt;script&gt;") && text.contains("duplicate_effect"),
            "{name}: {text}"
        );
        for markup in ["<img", "<script", "]]>", "\n# [a]", "\u{1b}", "\0", "\u{ffff}"] {
            assert!(!text.contains(markup), "{name} holds {markup:?}");
        }
    }
    assert!(!user.read("summary.md").contains("[a](http://"));
}

#[test]
fn without_an_experiment_each_kind_of_finding_is_a_test_case() {
    let user = User::new();
    user.write(
        "events.jsonl",
        "{\"id\":\"a\",\"effect\":\"e\"}\n{\"id\":\"b\",\"effect\":\"e\"}\n",
    );
    let junit = user.run("report events.jsonl --format junit");
    let case = |name: &str| {
        let rest = junit.ok().split_once(&format!("name=\"{name}\">")).unwrap().1;
        rest.split_once("</testcase>").unwrap().0.to_owned()
    };
    assert!(case("duplicate_effect").contains("<failure message=\"1 finding\">"));
    assert!(case("duplicate_effect").contains("name=\"checked\" value=\"2\""));
    assert!(case("token_spike").contains("<skipped"));
    assert!(user.run("report events.jsonl --format html").ok().contains("1 finding in 2 events"));
}

#[test]
#[ignore = "needs Python"]
fn parsers_of_xml_and_markdown_see_the_text_as_text() {
    const CHECK: &str = r#"
import xml.etree.ElementTree as tree
from markdown_it import MarkdownIt

root = tree.parse("junit.xml").getroot()
tags = {it.tag for it in root.iter()}
assert tags == {"testsuites", "testsuite", "testcase", "properties", "property", "failure", "system-out"}, tags
assert root[0].get("name").startswith("]]></svg></pre><img")
blocks = MarkdownIt("gfm-like").parse(open("summary.md", encoding="utf-8").read())
inline = [child for block in blocks for child in block.children or []]
assert {it.type for it in inline} <= {"text", "strong_open", "strong_close"}, {it.type for it in inline}
assert "html_block" not in {it.type for it in blocks}
assert any("<script>document.title='ran'</script>\"'&| # [a](http://b)" in it.content for it in inline)
"#;
    let user = with_reports();
    let mut python =
        user.program(std::env::var("FAULTDECK_TEST_PYTHON").unwrap_or("python3".into()));
    python.args(["-c", CHECK]);
    Running::spawn(python).wait().ok();
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_the_page_has_its_charts_and_no_element_from_an_event() {
    use std::os::unix::fs::MetadataExt;

    let user = with_reports();
    let mut chromium = user.program("chromium");
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                 --disable-background-networking --disable-component-update --dump-dom";
    chromium
        .args(flags.split(' '))
        .arg(format!("--user-data-dir={}", user.path("profile").display()));
    if user.path("page.html").metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("file://{}", user.path("page.html").display()));
    let outcome = Running::spawn(chromium).wait();
    let page = outcome.ok();
    assert!(page.contains("<title>FAIL: ]]&gt;&lt;/svg&gt;"), "{page}");
    assert_eq!(
        ["<svg", "<img", "<script", "<link"].map(|tag| page.matches(tag).count()),
        [2, 0, 0, 0]
    );
}
