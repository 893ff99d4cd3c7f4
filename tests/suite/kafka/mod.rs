//! Tests on Apache Kafka. Start it with `eval "$(scripts/kafka start)"`.

mod access;
mod backlog;
mod hidden;
mod lag;
mod sdks;
mod tap;

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::repository;

/// One of the variables that `scripts/kafka` exports.
pub fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run: eval \"$(scripts/kafka start)\""))
}

/// A name that no other test on this broker uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// Runs one of Kafka's own tools as the super user.
pub fn tool(line: &str) -> String {
    let mut command = Command::new(repository("scripts/kafka"));
    let output = command.args(["tool", "--"]).args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Writes each line as a message, with kcat.
pub fn kcat(brokers: &str, flags: &str, lines: &str) {
    let mut command = Command::new("kcat");
    command.args(["-P", "-b", brokers]).args(flags.split(' ')).stdin(Stdio::piped());
    let mut kcat = command.spawn().expect("kcat is not installed");
    kcat.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    assert!(kcat.wait().unwrap().success());
}

/// Flags for the listener with SASL over TLS.
pub fn sasl(mechanism: &str, user: &str, password: &str) -> String {
    format!(
        "--bus {} -X security.protocol=SASL_SSL -X 'ssl.ca.location={}' -X sasl.mechanism={mechanism} \
         -X sasl.username={user} -X sasl.password={password}",
        variable("KAFKA_SASL"),
        variable("KAFKA_CA"),
    )
}
