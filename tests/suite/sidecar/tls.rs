//! An HTTPS upstream under a private authority, whose certificates are made here.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, SignatureScheme, StreamOwned};

use super::Proxy;
use super::wire::Upstream;
use crate::support::User;

const ED25519: &[u8] = &[0x30, 5, 6, 3, 0x2b, 0x65, 0x70];
const SEQUENCE: u8 = 0x30;

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match content.len() {
        short @ 0..128 => vec![short as u8],
        long @ 128..256 => vec![0x81, long as u8],
        longer => vec![0x82, (longer >> 8) as u8, longer as u8],
    };
    [&[tag][..], &length, &content].concat()
}

pub fn key(name: &str) -> PrivateKeyDer<'static> {
    let seed = der(4, &[format!("{name:32}").as_bytes()]);
    PrivateKeyDer::Pkcs8(der(SEQUENCE, &[&[2, 1, 0], ED25519, &der(4, &[&seed])]).into())
}

/// For the address 127.0.0.1 and the name model.invalid.
pub fn certificate(subject: &str, issuer: &str) -> Vec<u8> {
    let name = |name: &str| {
        let common = der(SEQUENCE, &[&[6, 3, 0x55, 4, 3], &der(0x0c, &[name.as_bytes()])]);
        der(SEQUENCE, &[&der(0x31, &[&common])])
    };
    let validity = der(SEQUENCE, &[b"\x17\x0d200101000000Z", b"\x18\x0f99991231235959Z"]);
    let addresses =
        der(4, &[&der(SEQUENCE, &[&[0x87, 4, 127, 0, 0, 1], &der(0x82, &[b"model.invalid"])])]);
    let alternative_name = der(SEQUENCE, &[&[6, 3, 0x55, 0x1d, 0x11], &addresses]);
    let extensions = der(0xa3, &[&der(SEQUENCE, &[&alternative_name])]);
    let [own, signer] = [subject, issuer].map(|name| any_supported_type(&key(name)).unwrap());
    let (version_and_serial, public) = ([0xa0, 3, 2, 1, 2, 2, 1, 1], own.public_key().unwrap());
    let [issuer, subject] = [issuer, subject].map(name);
    let signed = der(
        SEQUENCE,
        &[&version_and_serial, ED25519, &issuer, &validity, &subject, &public, &extensions],
    );
    let signature = signer.choose_scheme(&[SignatureScheme::ED25519]).unwrap().sign(&signed);
    der(SEQUENCE, &[&signed, ED25519, &der(3, &[&[0], &signature.unwrap()])])
}

fn echo_over_tls() -> Upstream {
    #[expect(deprecated, reason = "it is the provider that the sidecar has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate("server", "ours").into()], key("server"));
    let config = Arc::new(config.unwrap());
    Upstream::over(
        move |tcp| Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp)),
        |request, peer| peer.answer(200, &[], &request.body),
    )
}

pub fn trust(user: &User, authority: &str) {
    let encoded = BASE64_STANDARD.encode(certificate(authority, authority));
    let pem = format!("-----BEGIN CERTIFICATE-----\r\n{encoded}\r\n-----END CERTIFICATE-----");
    user.write("ca.pem", format!("\u{feff}{pem}"));
}

#[test]
fn an_https_upstream_is_trusted_only_under_a_known_authority() {
    let (upstream, user) = (echo_over_tls(), User::new());
    let call = |authority: &str| {
        trust(&user, authority);
        let url = upstream.url.replace("http", "https");
        Proxy::start(&user, &format!("--upstream {url} --ca-file ca.pem")).post("/", &[], "hello")
    };
    let refused = call("another");
    assert!(refused.second_word() == "502" && refused.text().contains("--ca-file"), "{refused:?}");
    assert!(upstream.seen().requests.is_empty());
    assert_eq!(call("ours").text(), "hello");
}

/// A company's proxy, which alone knows where model.invalid is, and lets in only `me:p@ss`.
fn company_proxy(upstream: &Upstream) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, behind) = (listener.local_addr().unwrap(), upstream.url.replace("http://", ""));
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let lines = BufReader::new(&caller).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let login = format!("Basic {}", BASE64_STANDARD.encode("me:p@ss"));
            if head[0] != "CONNECT model.invalid:443 HTTP/1.1"
                || !head.iter().any(|line| line.ends_with(&login))
            {
                caller.write_all(b"HTTP/1.1 407 X\r\n\r\n").unwrap();
                continue;
            }
            caller.write_all(b"HTTP/1.1 200 X\r\n\r\n").unwrap();
            let server = TcpStream::connect(&behind).unwrap();
            for (from, to) in [(&caller, &server), (&server, &caller)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    address.to_string()
}

#[test]
fn an_https_upstream_is_reached_through_the_company_s_proxy() {
    let upstream = echo_over_tls();
    let gate = company_proxy(&upstream);
    let call = |proxy: &str| {
        let user = User::new().with("https_proxy", &format!("{proxy}@{gate}"));
        trust(&user, "ours");
        let flags = "--upstream https://model.invalid --ca-file ca.pem";
        Proxy::start(&user, flags).post("/", &[], "hello")
    };
    assert_eq!(call("http://me:p%40ss").text(), "hello");
    for (proxy, cause) in
        [("http://me:wrong", "authorization required"), ("socks5://me:wrong", "http:// proxy")]
    {
        let refused = call(proxy);
        let said = refused.text();
        assert_eq!(refused.second_word(), "502");
        assert!(said.contains(&gate) && said.contains(cause) && !said.contains("wrong"), "{said}");
    }
}
