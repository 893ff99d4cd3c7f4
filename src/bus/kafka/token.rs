//! OAUTHBEARER tokens, from a command of the user's.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use serde_json::Value;

use crate::model::Timestamp;
use crate::model::encoding::unmarked_text;

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// The lifetime of a token that does not say when it expires. MSK's tokens last three times as
/// long.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone)]
struct Token {
    value: String,
    fetched: Timestamp,
    expires: Timestamp,
}

pub struct TokenCommand {
    program: String,
    arguments: Vec<String>,
    /// Shared by all clients, so that the command runs once and not once for each.
    latest: Mutex<Option<Token>>,
}

impl TokenCommand {
    /// Splits `line` into words as a shell would, though no shell runs it.
    pub fn parse(line: &str) -> Result<Self> {
        let mut words =
            shlex::split(line).context("the token command has an unclosed quote")?.into_iter();
        let program = words.next().context("the token command is empty")?;
        Ok(Self { program, arguments: words.collect(), latest: Mutex::default() })
    }

    pub fn token(&self) -> Result<OAuthToken> {
        let mut latest = self.latest.lock();
        let now = Timestamp::from(SystemTime::now());
        let fresh =
            |token: &Token| now.since(token.fetched) < token.expires.since(token.fetched) / 2;
        let token = match latest.clone().filter(fresh) {
            Some(token) => token,
            None => latest.insert(read_token(&self.run()?, now)?).clone(),
        };
        Ok(OAuthToken {
            token: token.value,
            principal_name: "faultdeck".into(),
            lifetime_ms: token.expires.millis(),
        })
    }

    /// Neither its arguments nor its output appear in an error: both may be secret.
    fn run(&self) -> Result<String> {
        let program = &self.program;
        let mut child = Command::new(program)
            .args(&self.arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run the token command `{program}`"))?;
        let stdout = child.stdout.take().context("the token command has no output")?;
        let (sender, output) = mpsc::channel();
        thread::spawn(move || sender.send(std::io::read_to_string(stdout.take(MAX_OUTPUT_BYTES))));
        let Ok(output) = output.recv_timeout(TIMEOUT) else {
            let _ = child.kill().and_then(|()| child.wait());
            bail!("the token command `{program}` gave no token within {} s", TIMEOUT.as_secs());
        };
        let status = child.wait()?;
        if !status.success() {
            bail!("the token command `{program}` failed ({status}); run it yourself to see why");
        }
        output.context("the token command's output is not text")
    }
}

/// Parses the command's output, which is either the bare token or an OAuth token response.
fn read_token(output: &str, now: Timestamp) -> Result<Token> {
    let output = unmarked_text(output).trim();
    let response = serde_json::from_str::<Value>(output).ok().filter(Value::is_object);
    let value = match &response {
        Some(response) => {
            ["access_token", "accessToken", "token"].iter().find_map(|key| response[key].as_str())
        }
        None => Some(output),
    };
    let Some(value) =
        value.filter(|value| !value.is_empty() && !value.contains(char::is_whitespace))
    else {
        bail!("the token command must print the token alone, or JSON with `access_token`");
    };
    let lifetime = response.as_ref().and_then(|response| response["expires_in"].as_u64());
    let stated =
        lifetime.map(|seconds| now + Duration::from_secs(seconds)).or_else(|| jwt_expiry(value));
    Ok(Token {
        value: value.to_owned(),
        fetched: now,
        expires: stated.unwrap_or(now + ASSUMED_LIFETIME),
    })
}

fn jwt_expiry(token: &str) -> Option<Timestamp> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Some(Timestamp::from_millis((seconds * 1000.0) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_comes_from_the_response_then_the_token_then_a_guess() {
        let expiry =
            |output: &str| read_token(output, Timestamp::default()).unwrap().expires.seconds();
        let jwt = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":900}"#));
        assert_eq!(expiry(r#"{"access_token":"abc","expires_in":60}"#), 60);
        assert_eq!(expiry(&format!("{jwt}\r\n")), 900);
        assert_eq!(expiry("opaque"), 300);
    }

    #[test]
    fn a_failing_command_is_named_without_its_arguments_or_output() {
        for line in
            ["sh -c 'echo hunter2; exit 3'", "echo hunter2 and more", "no-such-program hunter2"]
        {
            let error = format!("{:#}", TokenCommand::parse(line).unwrap().token().err().unwrap());
            assert!(error.contains("token command") && !error.contains("hunter2"), "{error}");
        }
    }
}
