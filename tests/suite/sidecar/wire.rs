//! HTTP by hand, so that tests see every chunk and decide when each is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::support::{PATIENCE, eventually};

/// A request or a response.
#[derive(Clone, Debug, Default)]
pub struct Http {
    pub head: String,
    pub body: Vec<u8>,
    /// The body ended as its head said that it would.
    pub is_whole: bool,
}

impl Http {
    /// A request's target, or a response's status.
    pub fn second_word(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON: {}", self.text()))
    }
}

pub trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub struct Connection(BufReader<Box<dyn Socket>>);

impl Connection {
    pub fn to(url: &str) -> Self {
        let stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(Box::new(stream)))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let socket = self.0.get_mut();
        let _ = socket.write_all(bytes.as_ref()).and_then(|()| socket.flush());
        self
    }

    fn write_whole(&mut self, first: &str, headers: &[&str], body: &[u8]) -> &mut Self {
        let length = format!("content-length: {}", body.len());
        let head = [&[first, &length], headers, &["\r\n"]].concat().join("\r\n");
        self.write([head.as_bytes(), body].concat())
    }

    pub fn send(&mut self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> &mut Self {
        self.write_whole(&format!("{line} HTTP/1.1\r\nhost: sidecar"), headers, body.as_ref())
    }

    pub fn answer(&mut self, status: u16, headers: &[&str], body: impl AsRef<[u8]>) {
        self.write_whole(&format!("HTTP/1.1 {status} X"), headers, body.as_ref());
    }

    pub fn begin_stream(&mut self) -> &mut Self {
        self.write("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            .write("transfer-encoding: chunked\r\n\r\n")
    }

    /// An empty one ends the body.
    pub fn write_chunk(&mut self, chunk: impl AsRef<[u8]>) -> &mut Self {
        let chunk = chunk.as_ref();
        self.write([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.0.read_line(&mut line).ok()? > 0).then_some(line)
    }

    pub fn head(&mut self) -> Option<Http> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line()?;
        }
        Some(Http { head, ..Http::default() })
    }

    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = vec![0; usize::from_str_radix(self.line()?.trim(), 16).unwrap()];
        self.0.read_exact(&mut chunk).ok()?;
        self.line().map(|_| chunk)
    }

    fn message(&mut self) -> Option<Http> {
        let mut message = self.head()?;
        if message.header("transfer-encoding").is_none() {
            let length = message.header("content-length").map_or(0, |n| n.parse().unwrap());
            let _ = self.0.by_ref().take(length).read_to_end(&mut message.body);
            message.is_whole = message.body.len() as u64 == length;
            return Some(message);
        }
        while !message.is_whole
            && let Some(chunk) = self.chunk()
        {
            message.is_whole = chunk.is_empty();
            message.body.extend(chunk);
        }
        Some(message)
    }

    #[track_caller]
    pub fn response(&mut self) -> Http {
        self.message().expect("the connection closed without a response")
    }
}

#[derive(Clone, Default)]
pub struct Seen {
    pub requests: Vec<Http>,
    pub opened: usize,
    pub closed: usize,
}

/// Serves until the tests end.
pub struct Upstream {
    pub url: String,
    seen: Arc<Mutex<Seen>>,
}

impl Upstream {
    pub fn start(answer: impl Fn(&Http, &mut Connection) + Send + Sync + 'static) -> Self {
        Self::over(|stream| Box::new(stream), answer)
    }

    /// Gives every request the same answer.
    pub fn of_json(body: String) -> Self {
        Self::start(move |_, peer| peer.answer(200, &["content-type: application/json"], &body))
    }

    pub fn over(
        wrap: impl Fn(TcpStream) -> Box<dyn Socket> + Send + 'static,
        answer: impl Fn(&Http, &mut Connection) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, answer) = (Arc::<Mutex<Seen>>::default(), Arc::new(answer));
        let shared = Arc::clone(&seen);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                stream.set_nodelay(true).unwrap();
                let mut peer = Connection(BufReader::new(wrap(stream)));
                let (seen, answer) = (Arc::clone(&shared), Arc::clone(&answer));
                seen.lock().unwrap().opened += 1;
                thread::spawn(move || {
                    while let Some(request) = peer.message() {
                        seen.lock().unwrap().requests.push(request.clone());
                        answer(&request, &mut peer);
                        if request.header("x-then").is_some_and(|then| then == "close") {
                            break;
                        }
                    }
                    seen.lock().unwrap().closed += 1;
                });
            }
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Seen) -> bool) {
        eventually(what, || holds(&self.seen()).then_some(()));
    }
}

/// An address of our own that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().to_string(), socket)
}
