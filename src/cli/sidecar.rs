//! What every command that runs a sidecar does as it starts and stops.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::output;
use crate::intercept::sidecar::{ControlPlane, Options, Sidecar};
use crate::model::FaultKind;
use crate::model::text::counted;
use crate::session::{Endpoint, LinkOptions};

/// How long to wait for the bus before printing the sidecar's address, so that a script which calls
/// at once is already subject to the armed faults.
pub const FIRST_CONTACT: Duration = Duration::from_secs(1);
/// How long to wait before warning that the bus is down. A connection attempt fails within this
/// time, so the warning can give the cause.
const SECOND_CONTACT: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// Refuse every kind of fault but these
    #[arg(long, value_name = "KIND,…", value_delimiter = ',')]
    allow: Vec<FaultKind>,
    /// Publish what passes through as text, not only as fingerprints
    #[arg(long)]
    pub bodies: bool,
}

impl PolicyArgs {
    pub fn allowed(&self) -> Vec<FaultKind> {
        if self.allow.is_empty() { FaultKind::ALL.to_vec() } else { self.allow.clone() }
    }

    pub fn options(&self, agent: &str, control: Option<ControlPlane>) -> Options {
        let options = Options::new(agent, control);
        Options { allowed: self.allowed(), publishes_bodies: self.bodies, ..options }
    }
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write it as HOST:PORT or PORT".to_owned())
}

/// Raises the limit on open files and disables huge pages. Do not call it in a process that runs a
/// user's command, which would inherit both changes.
pub fn prepare_for_many_connections() {
    // Each connection takes two sockets, and the usual limit is 1,024 open files.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    #[cfg(target_os = "linux")]
    refuse_huge_pages();
}

/// With transparent huge pages, the connections' mostly empty buffers would all become resident.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no prctl")]
fn refuse_huge_pages() {
    let [on, unused]: [libc::c_ulong; 2] = [1, 0];
    // SAFETY: this option takes numbers only, and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

pub fn control_plane(link: &LinkOptions) -> ControlPlane {
    let Endpoint { address, settings: client } = link.control_endpoint().clone();
    ControlPlane { address, client, namespace: link.namespace.clone(), secret: link.secret.clone() }
}

pub async fn tell_of_bus(sidecar: Sidecar) {
    if let Err(cause) = sidecar.ready(SECOND_CONTACT).await {
        output::warn(&format!("it only forwards, with no faults and no events: {cause}"));
        if sidecar.ready(Duration::MAX).await.is_err() {
            return;
        }
    }
    output::note("Connected to the bus; ready for faults.");
}

/// Stops the sidecar, and returns how many events it could not publish.
pub async fn stop(sidecar: &Sidecar) -> u64 {
    let lost = sidecar.shutdown().await;
    if lost > 0 {
        output::warn(&format!("{} could not be published", counted(lost, "event")));
    }
    lost
}
