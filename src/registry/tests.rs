//! A registry on the loopback, and schemas in files.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use prost_reflect::prost::Message as _;
use prost_reflect::prost_types::FileDescriptorSet;
use serde_json::json;

use super::*;
use crate::decode::schema::decode;
use crate::decode::schema::tests::{CLAIM, claim, framed};
use crate::model::Message;

const SEVEN: SchemaKey = SchemaKey::Id(7);

struct Mock {
    url: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` gives the status and the body for a path.
    fn start(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                seen.lock().push(head.join("\n"));
                let (status, body) = answer(head[0].split(' ').nth(1).unwrap());
                let _ = write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}");
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

fn found(schema: &str) -> (u16, String) {
    (200, json!({ "schema": schema }).to_string())
}

fn access(url: &str) -> Access {
    Access { url: url.to_owned(), ..Access::default() }
}

fn catalog(url: &str) -> Catalog {
    Catalog::new(&[], Some(&access(url))).unwrap()
}

fn failure(catalog: &Catalog) -> String {
    catalog.find(&SEVEN).unwrap().err().unwrap()
}

fn read(catalog: &Catalog, topic: &str, body: impl Into<Vec<u8>>) -> String {
    let decoded = decode(&Message::new(topic, body.into()), topic, catalog).unwrap().unwrap();
    String::from_utf8(decoded.message.body().into()).unwrap()
}

fn wait_until_found(catalog: &Catalog) {
    let started = Instant::now();
    while catalog.find(&SEVEN).unwrap().is_err() {
        assert!(started.elapsed() < Duration::from_secs(90));
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_schema_and_its_references_are_fetched_once() {
    let registry = Mock::start(|path| {
        let refer = |schema: &str, name: &str, subject: &str| {
            let references = [json!({"name": name, "subject": subject, "version": 2})];
            (200, json!({"schema": schema, "references": references}).to_string())
        };
        match path {
            "/api/schemas/ids/7" => refer(r#"["null","acme.Claim"]"#, "acme.Claim", "a/b c"),
            // It refers to itself too.
            "/api/subjects/a%2Fb%20c/versions/2?deleted=true" => {
                refer(CLAIM, "acme.Claim", "a/b c")
            }
            _ => (404, String::new()),
        }
    });
    let catalog = catalog(&format!("{}/api/", registry.url));
    for _ in 0..3 {
        let body = framed(&[vec![2], claim("m1", 5)].concat());
        assert!(read(&catalog, "t", body).starts_with(r#"{"msgId":"m1""#));
    }
    assert_eq!(registry.requests().len(), 2);
}

#[test]
fn each_kind_of_login_is_sent_and_no_error_repeats_it() {
    let registry = Mock::start(|_| (401, "s/cret is wrong".into()));
    let basic = Login::Basic { user: "key".into(), password: "s/cret".into() };
    for (user, login, expected) in [
        ("key:s/cret@", None, "Basic a2V5OnMvY3JldA=="),
        ("key:s%2Fcret@", None, "Basic a2V5OnMvY3JldA=="),
        ("", Some(basic), "Basic a2V5OnMvY3JldA=="),
        ("", Some(Login::Bearer("s/cret".into())), "Bearer s/cret"),
    ] {
        let headers = vec![("target-sr-cluster".to_owned(), "lsrc-1".to_owned())];
        let url = registry.url.replace("//", &format!("//{user}"));
        let catalog = Catalog::new(&[], Some(&Access { login, headers, ..access(&url) })).unwrap();
        let reason = "the registry answered 401 Unauthorized; check its credentials";
        assert_eq!(failure(&catalog), reason);
        let request = registry.requests().pop().unwrap();
        assert!(request.contains(&format!("authorization: {expected}")), "{request}");
        assert!(request.contains("target-sr-cluster: lsrc-1"), "{request}");
    }
    for url in ["key:secret@host", "ftp://key:secret@host", "http://key:secret", "http://h?secret"]
    {
        let refusal = format!("{:#}", Catalog::new(&[], Some(&access(url))).unwrap_err());
        assert!(refusal.contains("must be a URL") && !refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn what_is_no_schema_is_explained() {
    for (answer, reason) in [
        ((404, String::new()), "check that it is the producers' registry"),
        ((302, String::new()), "check its URL"),
        ((200, "<html>".to_owned()), "is not a schema"),
        ((200, " ".repeat(9 << 20)), "too large"),
        (found(r#""acme.Unknown""#), "the type `acme.Unknown` is not defined"),
    ] {
        let failure = failure(&catalog(&Mock::start(move |_| answer.clone()).url));
        assert!(failure.contains(reason), "{failure}");
    }
    let endless = Mock::start(|path| {
        let name = format!("n{}", path.len());
        let next = json!({"name": name, "subject": "s".repeat(path.len()), "version": 1});
        (200, json!({"schema": "", "references": [next]}).to_string())
    });
    assert!(failure(&catalog(&endless.url)).contains("too many"));
}

#[test]
fn a_second_server_stands_in_for_one_that_fails() {
    let (down, up) = (Mock::start(|_| (503, String::new())), Mock::start(|_| found(CLAIM)));
    let catalog = catalog(&format!("{}, {}", down.url, up.url));
    assert!([7, 8].iter().all(|id| catalog.find(&SchemaKey::Id(*id)).unwrap().is_ok()));
    assert_eq!((down.requests().len(), up.requests().len()), (1, 2));
}

#[test]
fn a_registry_that_was_down_is_asked_again() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let answer =
        |_: &str| if IS_UP.load(Ordering::SeqCst) { found(CLAIM) } else { (503, String::new()) };
    let catalog = catalog(&Mock::start(answer).url);
    assert!(failure(&catalog).contains("503"));
    IS_UP.store(true, Ordering::SeqCst);
    wait_until_found(&catalog);
}

#[test]
fn only_the_first_record_waits_for_a_silent_registry_and_its_late_answer_is_used() {
    let (release, released) = mpsc::channel::<()>();
    let registry = Mock::start(move |_| {
        let _ = released.recv();
        found(CLAIM)
    });
    let catalog = catalog(&registry.url).with_patience(Patience::Traffic);
    assert_eq!(failure(&catalog), "the registry has not answered in time");
    assert!(!catalog.prefetch(&SEVEN), "no other record would wait");
    drop(release);
    wait_until_found(&catalog);
}

/// `schemas` are as `--schema` takes them.
fn of_files(files: &[(&str, &[u8])], schemas: &[&str]) -> Result<Catalog> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let local = |schema: &&str| {
        let (records, files) = schema.split_once('=').unwrap();
        LocalSchema { records: records.into(), files: files.into(), folder: folder.path().into() }
    };
    Catalog::new(&schemas.iter().map(local).collect::<Vec<_>>(), None)
}

#[test]
fn an_avro_file_serves_an_id_or_topics_however_it_was_saved() {
    let windows = format!("\u{feff}{}\r\n\r\n", CLAIM.replace('\n', "\r\n"));
    let files = [("Claim.AVSC", windows.as_bytes()), ("any.avsc", br#"["acme.Claim"]"#)];
    let catalog = of_files(&files, &["7=Claim.AVSC", "bare.*=any.avsc, Claim.AVSC"]).unwrap();
    let expected = r#"{"msgId":"m1","producer":"reviewer","cents":5,"email":"ann@x"}"#;
    assert_eq!(read(&catalog, "t", framed(&claim("m1", 5))), expected);
    assert_eq!(read(&catalog, "bare.1", [vec![0], claim("m1", 5)].concat()), expected);
}

#[test]
fn protobuf_comes_from_a_source_with_its_imports_or_from_descriptors() {
    let money = "syntax = 'proto3'; message Money { int64 cents = 1; }";
    let shop = "syntax = 'proto3'; package shop; import 'common/money.proto';
        message Other {} message Order { Money price = 1; }";
    let sources = [("common/money.proto", money), ("shop/shop.proto", shop)];
    let file =
        sources.map(|(name, text)| protox::file::File::from_source(name, text).unwrap().into());
    let set = FileDescriptorSet { file: file.into() }.encode_to_vec();
    let mut files = sources.map(|(name, text)| (name, text.as_bytes())).to_vec();
    files.push(("all.desc", &set));
    for schema in ["t=shop/shop.proto#Order", "t=all.desc#shop.Order"] {
        let catalog = of_files(&files, &[schema]).unwrap();
        assert_eq!(read(&catalog, "t", b"\n\x02\x08\x05"), r#"{"price":{"cents":5}}"#);
    }
}

#[test]
fn a_file_that_is_no_schema_is_refused_with_the_cause() {
    for (name, content, cause) in [
        ("a.avsc", "{\n\"type\": }", "line 2"),
        ("a.avsc", r#"{"type":"record","name":"R"}"#, "`fields` is missing"),
        ("a.proto", "message {", "not valid Protobuf"),
        ("a.proto", "import 'gone.proto';", "gone.proto"),
        ("a.desc", "text", "not a set of Protobuf descriptors"),
        ("a.txt", "", "end its name with"),
    ] {
        let refusal = of_files(&[(name, content.as_bytes())], &[&format!("7={name}")]).unwrap_err();
        let refusal = format!("{refusal:#}");
        assert!(refusal.contains(name) && refusal.contains(cause), "{refusal}");
    }
}
