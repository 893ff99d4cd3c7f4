//! Tests that the configuration which `doctor` prints can replace what it learned.

use super::fleet::{self, Mishap, Trouble, time};
use super::for_each_seed;
use super::shape::Shape;
use super::watching::{check, trouble};
use crate::model::{Entry, FindingKind, Record};
use crate::recording::{Preamble, Reader, Writer};
use crate::session::{Analysis, sample_file};

fn config_for(shape: &Shape, trouble: Option<&Trouble>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.jsonl");
    let mut writer = Writer::create(&path, &Preamble::default()).unwrap();
    for (at, message) in fleet::run(shape, trouble, 40_000).messages {
        writer.write(&Record { at: Some(time(at)), entry: Entry::Message(message) }).unwrap();
    }
    writer.finish().unwrap();
    let text =
        sample_file(&mut Reader::open(&path, None).unwrap(), &Analysis::default()).unwrap().text();
    text[text.find("# To fix these").unwrap()..].to_owned()
}

#[test]
fn pasted_as_it_is_it_finds_the_same_with_learning_off() {
    for_each_seed(|seed| {
        let shape = Shape::new(seed + 14_000);
        let config = config_for(&shape, None)
            .replace("[detect.workflow]\n", "[detect.workflow]\nlearn = false\n");
        let last = shape.stages.len() - 1;
        let (trouble, kind) = if seed % 2 == 0 {
            (trouble(Mishap::Malformed, last, 0.3), FindingKind::LostEvent)
        } else {
            (trouble(Mishap::Redelivery, last, 0.3), FindingKind::DuplicateEffect)
        };
        check(&shape, Some(&trouble), kind, &config)
    });
}

#[test]
fn the_routes_lead_past_a_log() {
    let config = config_for(&Shape { has_log: true, ..Shape::plain() }, None);
    assert!(config.contains(r#""work.checked" = ["work.done"]"#), "{config}");
}

#[test]
fn a_steady_loss_is_pointed_out_and_found_once_the_endings_are_corrected() {
    let steady = Trouble { during: 3000..70_000, ..trouble(Mishap::Malformed, 1, 0.2) };
    let config = config_for(&Shape::plain(), Some(&steady));
    assert!(config.contains(r#"ended at "work.read". If they were lost"#), "{config}");
    let corrected = config.replace(r#"endings = ["work.read", "#, "endings = [");
    check(&Shape::plain(), Some(&steady), FindingKind::LostEvent, &corrected).unwrap();
}
