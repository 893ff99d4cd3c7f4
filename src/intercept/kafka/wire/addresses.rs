//! Replaces every broker address in a response with the sidecar's. If one were missed, the client
//! would connect to it and bypass the sidecar from then on.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::share_fetch_response::NodeEndpoint;
use kafka_protocol::messages::{self as m, ApiKey};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::shape::{self, Shaped};
use super::{Call, Decoded, LENGTH_BYTES, header_end};
use crate::intercept::kafka::cursor::Cursor;

/// The first versions in which a response may name a partition's new leader with its address.
const PRODUCE_WITH_ENDPOINTS: i16 = 10;
const FETCH_WITH_ENDPOINTS: i16 = 16;
/// An endpoint is laid out the same in every version of both share group responses.
const ENDPOINT_VERSION: i16 = 1;

/// A host and, if it was given, a port. An IPv6 host has no brackets here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort<Port = u16> {
    pub host: String,
    pub port: Port,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for HostPort<Option<u16>> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as HOST or HOST:PORT";
        let text = text.trim();
        let is_bare_ipv6 = text.parse::<std::net::Ipv6Addr>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_bare_ipv6) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|p| *p > 0).ok_or(FORM)?)),
            None => (text, None),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let legal = |c: char| c.is_ascii_alphanumeric() || ".-_:%".contains(c);
        let sound = (1..=255).contains(&host.len()) && host.chars().all(legal);
        sound.then(|| Self { host: host.to_owned(), port }).ok_or(FORM)
    }
}

/// From a broker's id and address to the address that the client is told.
pub type Readdress<'a> = &'a dyn Fn(i32, HostPort) -> Result<HostPort>;

type Named<'a> = (i32, &'a mut StrBytes, &'a mut i32);

macro_rules! named {
    ($list:expr, $id:ident) => {
        $list.iter_mut().map(|node| (node.$id.into(), &mut node.host, &mut node.port)).collect()
    };
}

pub fn may_be_in(call: Call) -> bool {
    call.is_readable()
        && match call.api {
            Some(ApiKey::Produce) => call.version >= PRODUCE_WITH_ENDPOINTS,
            Some(ApiKey::Fetch) => call.version >= FETCH_WITH_ENDPOINTS,
            Some(
                ApiKey::Metadata
                | ApiKey::FindCoordinator
                | ApiKey::DescribeCluster
                | ApiKey::ShareFetch
                | ApiKey::ShareAcknowledge,
            ) => true,
            _ => false,
        }
}

/// A response that names no broker comes back as it was.
pub fn rewrite(frame: Bytes, call: Call, to: Readdress<'_>) -> Result<Bytes> {
    match call.api.filter(|_| may_be_in(call)) {
        Some(ApiKey::Metadata) => {
            edit(frame, call, to, |r: &mut m::MetadataResponse| named!(r.brokers, node_id))
        }
        Some(ApiKey::FindCoordinator) => edit(frame, call, to, coordinators),
        Some(ApiKey::DescribeCluster) => {
            edit(frame, call, to, |r: &mut m::DescribeClusterResponse| named!(r.brokers, broker_id))
        }
        Some(ApiKey::Produce) => {
            edit(frame, call, to, |r: &mut m::ProduceResponse| named!(r.node_endpoints, node_id))
        }
        Some(ApiKey::Fetch) => {
            edit(frame, call, to, |r: &mut m::FetchResponse| named!(r.node_endpoints, node_id))
        }
        Some(ApiKey::ShareFetch) => edit_endpoints::<m::ShareFetchResponse>(frame, call, to),
        Some(ApiKey::ShareAcknowledge) => {
            edit_endpoints::<m::ShareAcknowledgeResponse>(frame, call, to)
        }
        _ => Ok(frame),
    }
}

/// Up to version 3 there is one top-level coordinator. Later versions have a list.
fn coordinators(response: &mut m::FindCoordinatorResponse) -> Vec<Named<'_>> {
    let mut all: Vec<_> = named!(response.coordinators, node_id);
    all.push((response.node_id.into(), &mut response.host, &mut response.port));
    all
}

fn edit<M: Shaped + Decodable + Encodable>(
    frame: Bytes,
    call: Call,
    readdress: Readdress<'_>,
    brokers: impl Fn(&mut M) -> Vec<Named<'_>>,
) -> Result<Bytes> {
    let mut response = Decoded::<M>::response(&frame, call)?;
    if replace(brokers(&mut response.body), readdress)? { response.frame() } else { Ok(frame) }
}

/// A share group's responses end in a list of endpoints. Only that is decoded, so this works in
/// versions that kafka-protocol does not have, and the records before it stay as bytes.
fn edit_endpoints<M: Shaped>(frame: Bytes, call: Call, readdress: Readdress<'_>) -> Result<Bytes> {
    let locate = || {
        let body = header_end(&frame, LENGTH_BYTES + 4, true)?;
        let mut cursor = Cursor::new(&frame);
        cursor.take(body + shape::last_field::<M>(&frame[body..], call.version)?)?;
        Some((cursor.unsigned()?.saturating_sub(1), cursor.at()))
    };
    let (count, start) = locate().with_context(|| call.broken())?;
    let mut rest = frame.slice(start..);
    let decoded = (0..count).map(|_| NodeEndpoint::decode(&mut rest, ENDPOINT_VERSION));
    let mut endpoints = decoded.collect::<Result<Vec<_>>>().with_context(|| call.broken())?;
    if !replace(named!(endpoints, node_id), readdress)? {
        return Ok(frame);
    }
    let mut edited = frame[..start].to_vec();
    endpoints.iter().try_for_each(|endpoint| endpoint.encode(&mut edited, ENDPOINT_VERSION))?;
    edited.extend_from_slice(&rest);
    let length = i32::try_from(edited.len() - LENGTH_BYTES)?;
    edited[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(edited.into())
}

/// False if there was no address to replace.
fn replace(mut brokers: Vec<Named<'_>>, readdress: Readdress<'_>) -> Result<bool> {
    // An error leaves the address empty.
    brokers.retain(|(_, host, port)| !host.is_empty() && **port > 0);
    let has_any = !brokers.is_empty();
    // Ports are assigned as brokers are first seen. Sort, so that the response's order has no
    // effect.
    brokers.sort_by_key(|(id, ..)| *id);
    for (id, host, port) in brokers {
        let real = (*port).try_into().ok().context("a broker's port is out of range")?;
        let ours = readdress(id, HostPort { host: host.to_string(), port: real })?;
        (*host, *port) = (StrBytes::from_string(ours.host), ours.port.into());
    }
    Ok(has_any)
}
