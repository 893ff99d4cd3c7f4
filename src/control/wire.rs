//! Commands and statuses as versioned JSON. `docs/control.md` describes the format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Command, Status, Text};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 20;

/// The fields that can be read from any control message, even if the rest is not understood.
#[derive(Deserialize)]
pub struct Head {
    version: u32,
    #[serde(rename = "type")]
    pub type_name: Text,
    pub id: Option<Text>,
}

/// Reads the agent glob from an arm command that could not be decoded as a whole.
pub fn addressees(body: &[u8]) -> Option<String> {
    Some(decode::<serde_json::Value>(body).ok()?["fault"]["agent"].as_str()?.to_owned())
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    version: u32,
    r#type: &'a str,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Serialize)]
struct Nothing {}

fn encode(r#type: &str, content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Envelope { version: VERSION, r#type, content })
        .expect("control messages are plain data")
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("a control message is malformed: {error}"))
}

pub fn head(body: &[u8]) -> Result<Head, String> {
    if body.len() > MAX_BYTES {
        return Err("a control message is larger than 1 MiB".to_owned());
    }
    decode(body)
}

fn known_type(body: &[u8]) -> Result<Text, String> {
    match head(body)? {
        Head { version: VERSION, type_name, .. } => Ok(type_name),
        Head { version, .. } => {
            Err(format!("control version {version} is unknown; upgrade this side"))
        }
    }
}

pub fn encode_command(command: &Command) -> Vec<u8> {
    match command {
        Command::Arm(arm) => encode("arm", arm),
        Command::Disarm(disarm) => encode("disarm", disarm),
        Command::Ping => encode("ping", &Nothing {}),
    }
}

/// `None` for a type that a later release added.
pub fn decode_command(body: &[u8]) -> Result<Option<Command>, String> {
    Ok(Some(match known_type(body)?.as_str() {
        "arm" => Command::Arm(decode(body)?),
        "disarm" => Command::Disarm(decode(body)?),
        "ping" => Command::Ping,
        _ => return Ok(None),
    }))
}

pub fn encode_status(status: &Status) -> Vec<u8> {
    match status {
        Status::Hello(hello) => encode("hello", hello),
        Status::Ack(status) => encode("ack", status),
        Status::Hits(status) => encode("hits", status),
        Status::Receipt(receipt) => encode("receipt", receipt),
        Status::Bye(hello) => encode("bye", hello),
        Status::Exit(exit) => encode("exit", exit),
    }
}

/// `None` for a type that a later release added.
pub fn decode_status(body: &[u8]) -> Result<Option<Status>, String> {
    Ok(Some(match known_type(body)?.as_str() {
        "hello" => Status::Hello(decode(body)?),
        "ack" => Status::Ack(decode(body)?),
        "hits" => Status::Hits(decode(body)?),
        "receipt" => Status::Receipt(decode(body)?),
        "bye" => Status::Bye(decode(body)?),
        "exit" => Status::Exit(decode(body)?),
        _ => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Interceptors are written from the manual, so its examples must be the format to the byte.
    #[test]
    fn every_example_in_the_manual_round_trips() {
        let manual = include_str!("../../docs/control.md");
        let examples: Vec<_> =
            manual.lines().filter(|line| line.starts_with(r#"{"version""#)).collect();
        assert!(examples.len() >= 8, "one of each type");
        for example in examples {
            let body = example.as_bytes();
            let encoded = match decode_command(body).unwrap() {
                Some(command) => encode_command(&command),
                None => encode_status(&decode_status(body).unwrap().unwrap()),
            };
            assert_eq!(String::from_utf8(encoded).unwrap(), example);
        }
    }

    #[test]
    fn a_new_type_is_passed_over_and_a_new_version_is_named() {
        assert_eq!(decode_command(br#"{"version":1,"type":"pause"}"#), Ok(None));
        assert!(
            decode_command(br#"{"version":2,"type":"arm"}"#).unwrap_err().contains("version 2")
        );
    }
}
