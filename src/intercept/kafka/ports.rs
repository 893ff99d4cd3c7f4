//! The sidecar's own ports: one to bootstrap from, and one for each broker.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};

use super::wire::addresses::HostPort;

const MAX_BROKERS: usize = 1000;
/// How many ports to try for one broker before giving up.
const MAX_TRIES: u16 = 100;
const LISTEN_QUEUE: u32 = 1024;

/// Where a port leads.
#[derive(Clone, Copy)]
pub enum Route {
    Bootstrap,
    Broker(i32),
}

pub struct Ports {
    pub bootstrap: SocketAddr,
    /// The user chose the bootstrap port, so the others follow it and can be published in advance.
    are_fixed: bool,
    advertise: Option<HostPort<Option<u16>>>,
    /// Our port and the real address, by broker id.
    brokers: Mutex<HashMap<i32, (u16, HostPort)>>,
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_QUEUE)
}

impl Ports {
    pub fn bind(
        address: SocketAddr,
        advertise: Option<HostPort<Option<u16>>>,
    ) -> Result<(Self, TcpListener)> {
        let are_fixed = address.port() != 0;
        ensure!(
            are_fixed || advertise.as_ref().is_none_or(|advertise| advertise.port.is_none()),
            "a port in --advertise needs a port in --listen that it leads to"
        );
        let listener = listen(address)
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let bootstrap = listener.local_addr()?;
        Ok((Self { bootstrap, are_fixed, advertise, brokers: Mutex::default() }, listener))
    }

    /// The address of `port` to advertise to a client that connected to us at `reached`.
    pub fn advertised(&self, reached: IpAddr, port: u16) -> HostPort {
        let Some(HostPort { host, port: first }) = &self.advertise else {
            return HostPort { host: reached.to_canonical().to_string(), port };
        };
        let shifted = first.map(|first| first.saturating_add(port - self.bootstrap.port()));
        HostPort { host: host.clone(), port: shifted.unwrap_or(port) }
    }

    fn listen_for_broker(&self, after: u16) -> Result<TcpListener> {
        let on = |port| listen(SocketAddr::new(self.bootstrap.ip(), port));
        if !self.are_fixed {
            return on(0).context("cannot open a port for a broker");
        }
        (1..=MAX_TRIES).find_map(|step| on(after.checked_add(step)?).ok()).with_context(|| {
            format!("no port after {after} is free for a broker; choose another --listen")
        })
    }

    /// The port that leads to this broker. If the broker is new, a listener on that port comes too.
    pub fn for_broker(&self, id: i32, real: &HostPort) -> Result<(u16, Option<TcpListener>)> {
        let mut brokers = self.brokers.lock();
        if let Some((port, known)) = brokers.get_mut(&id) {
            known.clone_from(real);
            return Ok((*port, None));
        }
        ensure!(brokers.len() < MAX_BROKERS, "the cluster has over {MAX_BROKERS} brokers");
        let last = brokers.values().map(|(port, _)| *port).max();
        let listener = self.listen_for_broker(last.unwrap_or(self.bootstrap.port()))?;
        let port = listener.local_addr()?.port();
        brokers.insert(id, (port, real.clone()));
        Ok((port, Some(listener)))
    }

    pub fn real_address(&self, broker: i32) -> Option<HostPort> {
        self.brokers.lock().get(&broker).map(|(_, real)| real.clone())
    }
}
