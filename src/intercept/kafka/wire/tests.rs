use std::cell::{Cell, RefCell};

use bytes::BufMut;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{self as m, ApiVersionsResponse};
use kafka_protocol::protocol::Message;
use memchr::memmem;

use super::addresses::{self, HostPort};
use super::shape::{Field, Kind, Shaped, fits};
use super::*;

/// Writes a message in which every list has two items, every tag is there and every text is `real`.
struct Sample {
    out: Vec<u8>,
    version: i16,
    flexible: bool,
}

impl Sample {
    fn of<M: Shaped>(version: i16) -> Vec<u8> {
        let mut sample = Self { out: Vec::new(), version, flexible: version >= M::FLEXIBLE };
        sample.group(M::FIELDS);
        sample.out
    }

    fn length(&mut self, kind: &Kind, length: u8) {
        match kind {
            _ if self.flexible => self.out.put_u8(length + 1),
            Kind::Text => self.out.put_i16(length.into()),
            _ => self.out.put_i32(length.into()),
        }
    }

    fn value(&mut self, kind: &Kind) {
        match kind {
            // Any four bytes that could be a port read as 1.
            Kind::Fixed(size) => self.out.extend((0..*size).map(|at| u8::from(at == 3))),
            Kind::Text | Kind::Blob => {
                self.length(kind, 4);
                self.out.put_slice(b"real");
            }
            Kind::Ints => {
                self.length(kind, 2);
                self.out.put_u64(0);
            }
            Kind::Texts => {
                self.length(kind, 2);
                self.value(&Kind::Text);
                self.value(&Kind::Text);
            }
            Kind::Group(fields) => self.group(fields),
            Kind::Optional(fields) => {
                self.out.put_u8(1);
                self.group(fields);
            }
            Kind::List(fields) => {
                self.length(kind, 2);
                self.group(fields);
                self.group(fields);
            }
            Kind::Tagged(..) => {}
        }
    }

    fn group(&mut self, fields: &[Field]) {
        let present: Vec<_> =
            fields.iter().filter(|field| field.0.contains(&self.version)).collect();
        let mut tagged = Vec::new();
        for Field(_, kind) in present {
            self.value(kind);
            if let Kind::Tagged(tag, kind) = kind {
                tagged.push((*tag, *kind));
            }
        }
        if self.flexible {
            tagged.push((99, &Kind::Fixed(3)));
            self.out.put_u8(tagged.len() as u8);
            for (tag, kind) in tagged {
                self.out.put_slice(&[tag as u8, 0]);
                let start = self.out.len();
                self.value(kind);
                self.out[start - 1] = (self.out.len() - start) as u8;
            }
        }
    }
}

fn call(api: ApiKey, version: i16) -> Call {
    Call { api: Some(api), version, correlation: 7 }
}

/// The crate reads exactly what the shape describes, and no damage gets past the shape to abort it.
fn check_shape<M: Shaped + Message + Decodable>() {
    let mut dice = fastrand::Rng::with_seed(1);
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        let (sample, name) = (Sample::of::<M>(version), std::any::type_name::<M>());
        let mut rest = Bytes::from(sample.clone());
        M::decode(&mut rest, version).unwrap_or_else(|error| panic!("{name} {version}: {error}"));
        assert!(rest.is_empty() && fits::<M>(&sample, version), "{name} {version}");
        assert!(!fits::<M>(&sample[..sample.len() - 1], version), "{name} {version}");
        for at in 0..sample.len() {
            for damage in
                [&[0x7f, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0xff, 7], &[dice.u8(..)]]
            {
                let damaged = [&sample[..at], damage, &sample[at + 1..]].concat();
                if fits::<M>(&damaged, version) {
                    let _ = M::decode(&mut Bytes::from(damaged), version);
                }
            }
        }
    }
}

#[test]
fn every_shape_agrees_with_the_crate_in_every_version() {
    check_shape::<m::ProduceRequest>();
    check_shape::<m::ProduceResponse>();
    check_shape::<m::FetchRequest>();
    check_shape::<m::FetchResponse>();
    check_shape::<m::MetadataResponse>();
    check_shape::<m::FindCoordinatorResponse>();
    check_shape::<m::DescribeClusterResponse>();
    check_shape::<m::ApiVersionsResponse>();
    check_shape::<m::ShareFetchResponse>();
    check_shape::<m::ShareAcknowledgeResponse>();
    check_shape::<m::JoinGroupRequest>();
    check_shape::<m::JoinGroupResponse>();
    check_shape::<m::HeartbeatRequest>();
    check_shape::<m::HeartbeatResponse>();
    check_shape::<m::ConsumerGroupHeartbeatRequest>();
    check_shape::<m::ConsumerGroupHeartbeatResponse>();
    check_shape::<m::OffsetCommitRequest>();
    check_shape::<m::TxnOffsetCommitRequest>();
    check_shape::<m::TxnOffsetCommitResponse>();
    check_shape::<m::OffsetFetchRequest>();
    check_shape::<m::OffsetFetchResponse>();
}

fn check_addresses<M: Shaped + Message + Decodable + Encodable + std::fmt::Debug>(api: ApiKey) {
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        let call = call(api, version);
        let body = M::decode(&mut Bytes::from(Sample::of::<M>(version)), version).unwrap();
        let before = format!("{body:?}");
        let (frame, met) = (Decoded::answer(call, body).frame().unwrap(), Cell::new(0));
        let rewritten = addresses::rewrite(frame, call, &|_, real| {
            assert_eq!(real.to_string(), "real:1");
            met.set(met.get() + 1);
            Ok(HostPort { host: "ours".to_owned(), port: 4242 })
        })
        .unwrap();
        let after = format!("{:?}", Decoded::<M>::response(&rewritten, call).unwrap().body);
        let expected = before.replace(r#"host: "real", port: 1"#, r#"host: "ours", port: 4242"#);
        assert_eq!(after, expected, "{api:?} {version}");
        assert!(!after.contains(r#"host: "real""#));
        assert_eq!(memmem::find_iter(&rewritten, "ours").count(), met.get());
        assert_eq!(met.get() > 0, addresses::may_be_in(call), "{api:?} {version}");
    }
}

#[test]
fn every_address_is_rewritten_and_nothing_else() {
    check_addresses::<m::MetadataResponse>(ApiKey::Metadata);
    check_addresses::<m::FindCoordinatorResponse>(ApiKey::FindCoordinator);
    check_addresses::<m::DescribeClusterResponse>(ApiKey::DescribeCluster);
    check_addresses::<m::ProduceResponse>(ApiKey::Produce);
    check_addresses::<m::FetchResponse>(ApiKey::Fetch);
    check_addresses::<m::ShareFetchResponse>(ApiKey::ShareFetch);
    check_addresses::<m::ShareAcknowledgeResponse>(ApiKey::ShareAcknowledge);
}

#[test]
fn only_the_maximums_of_what_it_reads_are_lowered() {
    let offers = |offers: [(i16, i16, i16); 4]| {
        let offer = |(key, min, max)| {
            ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
        };
        let body = ApiVersionsResponse::default().with_api_keys(offers.map(offer).to_vec());
        Decoded::answer(call(ApiKey::ApiVersions, 3), body).frame().unwrap()
    };
    let given = offers([(0, 0, 13), (3, 0, 99), (19, 0, 99), (500, 1, 2)]);
    let told = RefCell::new(Vec::new());
    let tell = |text: &str| told.borrow_mut().push(text.to_owned());
    assert_eq!(
        versions::clamp(given, call(ApiKey::ApiVersions, 3), tell).unwrap(),
        offers([(0, 0, 12), (3, 0, 13), (19, 0, 99), (500, 1, 2)])
    );
    let negotiation = versions::ask_again(call(ApiKey::ApiVersions, 9)).unwrap();
    assert_eq!(&negotiation[4..], b"\0\0\0\x07\0\x23\0\0\0\x01\0\x12\0\0\0\x04");
    assert_eq!(
        versions::clamp(negotiation.clone(), call(ApiKey::ApiVersions, 3), tell).unwrap(),
        negotiation
    );
    // Produce 13 only names topics by id, so no client misses it.
    let told = told.into_inner();
    assert!(told.len() == 1 && told[0].contains("Metadata version 99"), "{told:?}");
}

#[test]
fn a_share_group_s_endpoints_are_rewritten_in_each_of_kafka_s_versions() {
    // The fields of Kafka's ShareFetchResponse.json and ShareAcknowledgeResponse.json.
    let response = |has_lock_timeout: bool, host: &[u8], port: u8| {
        let (header, throttle_and_error, no_topics) = (b"\0\0\0\x07\0", [0; 7], [1]);
        let lock_timeout: &[u8] = if has_lock_timeout { &[0, 0, 0x75, 0x30] } else { &[] };
        let endpoint = [&[0, 0, 0, 3, host.len() as u8 + 1], host, &[0, 0, 0, port, 0, 0]].concat();
        let payload =
            [&header[..], &throttle_and_error, lock_timeout, &no_topics, &[2], &endpoint, &[0]]
                .concat();
        Bytes::from([&(payload.len() as i32).to_be_bytes()[..], &payload].concat())
    };
    for (api, with_lock_timeout) in [(ApiKey::ShareFetch, 1), (ApiKey::ShareAcknowledge, 2)] {
        for version in 0..=2 {
            let has_it = version >= with_lock_timeout;
            let rewritten = addresses::rewrite(
                response(has_it, b"real", 1),
                call(api, version),
                &|id, real| {
                    assert_eq!((id, real.to_string().as_str()), (3, "real:1"));
                    Ok(HostPort { host: "sidecar".to_owned(), port: 2 })
                },
            );
            assert_eq!(rewritten.unwrap(), response(has_it, b"sidecar", 2), "{api:?} {version}");
        }
    }
}

#[test]
fn bare_sasl_tokens_are_told_from_requests() {
    let framed = |bytes: &[u8]| [&[0; LENGTH_BYTES], bytes].concat();
    for token in [&b"\0user\0secret"[..], b"\0u\0p", b"n,,n=user,r=abc", b"\x60\x82", b""] {
        assert!(is_sasl_token(&framed(token)), "{token:?}");
    }
    assert!(!is_sasl_token(&framed(b"\0\x03\0\x01\0\0\0\x07\xff\xff")));
}

#[test]
fn addresses_are_read_as_people_write_them() {
    let read = |text: &str| text.parse::<HostPort<Option<u16>>>().ok().map(|a| (a.host, a.port));
    assert_eq!(read(" sidecar:9192 "), Some(("sidecar".to_owned(), Some(9192))));
    assert_eq!(read("[::1]:9192"), Some(("::1".to_owned(), Some(9192))));
    assert_eq!(read("::1"), Some(("::1".to_owned(), None)));
    assert_eq!(
        [read(""), read("a:0"), read("a:b"), read("me:secret@a:1")],
        [None, None, None, None]
    );
}
