//! Runs a user's command as a child process that ends when faultdeck does.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// The time between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const ONLY_LOOK: libc::c_int = 0;

/// `words` are the program and its arguments.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

pub struct Child {
    process: tokio::process::Child,
    /// The target for `kill`: the process id, negated for a process group. It is cleared once the
    /// process has been reaped, since the id may then be reused.
    target: Option<libc::pid_t>,
}

impl Child {
    /// Starts the command in its own process group, so that its children end with it. A command
    /// that `reads_terminal` stays in our group, since only the foreground group may read the
    /// terminal.
    ///
    /// Call this on the main thread: on Linux the child gets `SIGTERM` when the calling thread
    /// ends.
    pub fn spawn(mut command: Command, reads_terminal: bool) -> Result<Self> {
        if !reads_terminal {
            command.process_group(0);
        }
        // SAFETY: between fork and exec this makes one system call, and touches no memory.
        #[cfg(target_os = "linux")]
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
                Ok(())
            });
        }
        let program = command.as_std().get_program().display().to_string();
        let process = command.spawn().with_context(|| format!("cannot run `{program}`"))?;
        let id = process.id().map(|id| id as libc::pid_t);
        Ok(Self { process, target: id.map(|id| if reads_terminal { id } else { -id }) })
    }

    pub fn take_pipes(&mut self) -> Option<(ChildStdout, ChildStdin)> {
        self.process.stdout.take().zip(self.process.stdin.take())
    }

    /// Safe to cancel and to await again.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.process.wait().await?;
        if let Some(group @ ..0) = self.target {
            signal(group, libc::SIGTERM);
            let deadline = Instant::now() + GRACE;
            while signal(group, ONLY_LOOK) && Instant::now() < deadline {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
            signal(group, libc::SIGKILL);
        }
        self.target = None;
        Ok(status)
    }

    pub async fn end(mut self) {
        self.target.map(|target| signal(target, libc::SIGTERM));
        let _ = tokio::time::timeout(GRACE, self.wait()).await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.target.map(|target| signal(target, libc::SIGKILL));
    }
}

/// Sends a signal, and returns whether the target exists. Signal 0 only checks that.
fn signal(target: libc::pid_t, signal: libc::c_int) -> bool {
    // SAFETY: it takes no pointers.
    unsafe { libc::kill(target, signal) == 0 }
}
