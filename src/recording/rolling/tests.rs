use std::path::Path;

use super::*;
use crate::model::Message;
use crate::recording::Reader;

const LIMIT: u64 = 1 << 20;

fn at(second: u64) -> Timestamp {
    Timestamp::from_millis(1_700_000_000_000) + Duration::from_secs(second)
}

fn open(folder: &Path, redacted: &[&str]) -> Result<Rolling> {
    let (before, after) = (Duration::from_secs(100), Duration::from_secs(20));
    let mut rolling =
        Rolling::open(RollingOptions { folder: folder.into(), limit: LIMIT, before, after })?;
    let redacted = redacted.iter().map(|path| (*path).to_owned()).collect();
    rolling.start(&Preamble { redacted, ..Preamble::default() });
    Ok(rolling)
}

/// One message a second, whose offset is that second. `noise` bytes of it do not compress.
fn run(rolling: &mut Rolling, seconds: std::ops::Range<u64>, noise: usize) {
    for second in seconds {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(noise).collect();
        let body = format!(r#"{{"email":"ann@example.com","noise":"{noise}"}}"#);
        let message = Message::new("orders", body).with_position(0, second);
        rolling.write(&[Entry::Message(message)], at(second)).unwrap();
    }
}

fn files(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix));
    paths.sort();
    paths
}

/// Its messages, and whether it was closed cleanly.
fn read(path: &Path) -> (Vec<Message>, bool) {
    let (mut reader, mut messages) = (Reader::open(path, None).unwrap(), Vec::new());
    while let Some(chunk) = reader.next_chunk().unwrap() {
        for record in chunk.records() {
            if let Entry::Message(message) = record.entry {
                messages.push(message);
            }
        }
    }
    (messages, !reader.is_cut())
}

fn seconds_in(path: &Path) -> Vec<u64> {
    let orders = read(path).0.into_iter().filter(|message| message.topic == "orders");
    orders.map(|message| message.position.offset.parse().unwrap()).collect()
}

#[test]
fn a_clip_holds_the_time_around_its_findings_and_the_faults_armed_before() {
    let folder = tempfile::tempdir().unwrap();
    let mut rolling = open(folder.path(), &["email"]).unwrap();
    rolling.write(&[Entry::Message(Message::new("faultdeck.control", "{}"))], at(0)).unwrap();
    run(&mut rolling, 0..601, 100);
    let clip = rolling.keep_around("loop".into(), at(600), at(600)).unwrap().unwrap();
    let first = seconds_in(&clip)[0];
    assert!((480..=500).contains(&first), "{first}");
    assert_eq!(seconds_in(&clip), (first..601).collect::<Vec<_>>(), "the past is there at once");
    run(&mut rolling, 601..611, 100);
    assert_eq!(rolling.keep_around("stall".into(), at(610), at(610)).unwrap(), Some(clip.clone()));
    run(&mut rolling, 611..700, 100);

    assert_eq!(seconds_in(&clip), (first..630).collect::<Vec<_>>());
    let (messages, is_whole) = read(&clip);
    assert!(is_whole && messages[0].topic == "faultdeck.control");
    let email = |message: &Message| {
        serde_json::from_slice::<serde_json::Value>(message.body()).unwrap()["email"].to_string()
    };
    assert!(email(&messages[1]).contains("redacted"));
    assert_eq!(email(&messages[1]), email(messages.last().unwrap()));
}

#[test]
fn the_folder_stays_within_its_limit_over_restarts_and_other_files_are_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mine = folder.path().join("finding-keep-this.jsonl.zst");
    std::fs::write(&mine, "").unwrap();
    for start in [0, 500] {
        let mut rolling = open(folder.path(), &[]).unwrap();
        assert!(
            format!("{:#}", open(folder.path(), &[]).err().unwrap()).contains("its own folder")
        );
        for second in (start..start + 500).step_by(10) {
            run(&mut rolling, second..second + 10, 3000);
            rolling.keep_around(String::new(), at(second + 9), at(second + 9)).unwrap().unwrap();
            let all = files(folder.path(), "");
            assert!(all.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= LIMIT);
        }
        rolling.finish().unwrap();
    }
    let segments = files(folder.path(), "rolling-");
    let kept: Vec<_> = segments.iter().flat_map(|path| seconds_in(path)).collect();
    assert!(kept[0] > 500 && kept.len() > 150, "{}", kept[0]);
    assert_eq!(kept, (kept[0]..1000).collect::<Vec<_>>());
    assert!(segments.iter().all(|path| read(path).1) && mine.exists());
}

#[test]
fn after_a_failure_it_pauses_and_then_records_again() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("tape");
    let mut rolling = open(&folder, &[]).unwrap();
    run(&mut rolling, 0..10, 0);
    std::fs::remove_dir_all(&folder).unwrap();
    assert!(rolling.keep_around(String::new(), at(10), at(10)).is_err());
    std::fs::create_dir(&folder).unwrap();
    run(&mut rolling, 10..80, 0);
    rolling.finish().unwrap();
    assert_eq!(seconds_in(&files(&folder, "rolling-")[0]), (70..80).collect::<Vec<_>>());
}

#[test]
fn a_clip_reaches_back_to_where_its_trouble_began() {
    let folder = tempfile::tempdir().unwrap();
    let mut rolling = open(folder.path(), &[]).unwrap();
    run(&mut rolling, 0..401, 0);
    let mut first_second = |began| {
        seconds_in(&rolling.keep_around(String::new(), at(began), at(400)).unwrap().unwrap())[0]
    };
    assert_eq!([400, 350, 200].map(&mut first_second), [300, 300, 100]);
}
