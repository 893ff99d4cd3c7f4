//! A user's own command, as a check on what the bus cannot show.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::model::ProbeResult;
use crate::model::text::shorten;
use crate::model::time::exact;

const TAIL_BYTES: usize = 8 << 10;
const MAX_LINE_CHARS: usize = 300;
/// A child of the probe may hold its output open long after it has ended.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub timeout: Duration,
    pub runs_before: bool,
}

/// Where a shell in `folder` would find the program.
pub fn locate(name: &str, folder: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if name.contains('/') {
        return Some(folder.join(name)).filter(runs);
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|listed| folder.join(listed).join(name)).find(runs)
}

/// Kills a probe's process group when dropped, so that an abandoned probe leaves no children.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            // The standard library signals single processes only.
            let mut kill = std::process::Command::new("/bin/sh");
            let _ =
                kill.args(["-c", &format!("kill -s KILL -- -{id}")]).stderr(Stdio::null()).status();
        }
    }
}

impl Probe {
    /// Runs the probe. Also returns the last line of its standard error, which is shown to the
    /// operator but not recorded.
    pub async fn run(&self, phase: &str) -> (ProbeResult, String) {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.folder).env("FAULTDECK_PHASE", phase);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.process_group(0).kill_on_drop(true).spawn() {
            Ok(child) => child,
            Err(error) => {
                return (
                    ProbeResult::Failed(format!("it could not start: {error}")),
                    String::new(),
                );
            }
        };
        let mut group = ProcessGroup(child.id());
        let (mut said, mut complaint) = (Vec::new(), Vec::new());
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ended = {
            let output = async {
                tokio::join!(keep_tail(stdout, &mut said), keep_tail(stderr, &mut complaint));
            };
            let exit = tokio::time::timeout(self.timeout, child.wait());
            tokio::pin!(output, exit);
            tokio::select! {
                () = &mut output => exit.await,
                ended = &mut exit => {
                    let _ = tokio::time::timeout(LAST_OUTPUT, output).await;
                    ended
                }
            }
        };
        group.0 = group.0.filter(|_| ended.is_err());
        let result = match ended.map(|status| status.ok().and_then(|status| status.code())) {
            Ok(Some(code)) => ProbeResult::Exited { code, said: last_line(&said) },
            Ok(None) => ProbeResult::Failed("a signal ended it".to_owned()),
            Err(_) => ProbeResult::Failed(format!("it timed out after {}", exact(self.timeout))),
        };
        (result, last_line(&complaint))
    }
}

async fn keep_tail(stream: Option<impl AsyncRead + Unpin>, tail: &mut Vec<u8>) {
    let Some(mut stream) = stream else { return };
    loop {
        tail.reserve(TAIL_BYTES);
        if !stream.read_buf(tail).await.is_ok_and(|length| length > 0) {
            return;
        }
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
}

fn last_line(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty());
    shorten(line.unwrap_or_default(), MAX_LINE_CHARS).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(folder: &Path, words: &[&str], timeout: Duration) -> Probe {
        Probe {
            program: locate(words[0], folder).unwrap(),
            arguments: words[1..].iter().map(ToString::to_string).collect(),
            folder: folder.to_owned(),
            timeout,
            runs_before: true,
        }
    }

    const GENEROUS: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn no_shell_reads_the_arguments() {
        let words = ["echo", "$HOME; exit 1"];
        let (result, _) = probe(Path::new("/"), &words, GENEROUS).run("after").await;
        assert_eq!(result, ProbeResult::Exited { code: 0, said: "$HOME; exit 1".into() });
    }

    #[tokio::test]
    async fn a_flood_of_output_leaves_its_last_line() {
        let script = "seq 200000; echo $FAULTDECK_PHASE; echo oops >&2; exit 4";
        let outcome = probe(Path::new("/"), &["sh", "-c", script], GENEROUS).run("before").await;
        assert_eq!(
            outcome,
            (ProbeResult::Exited { code: 4, said: "before".into() }, "oops".into())
        );
    }

    #[tokio::test]
    async fn a_timeout_is_no_answer() {
        let probe =
            probe(Path::new("/"), &["sh", "-c", "sleep 600 & wait"], Duration::from_millis(50));
        assert_eq!(
            probe.run("after").await.0,
            ProbeResult::Failed("it timed out after 50ms".into())
        );
    }
}
