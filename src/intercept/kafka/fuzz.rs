//! All that the sidecar reads of Kafka's protocol, as a function of any bytes.

use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};

use super::Notices;
use super::batch::{self, Codec};
use super::redelivery::{Exchanges, Redeliveries};
use super::wire::{Decoded, LENGTH_BYTES, RequestHead, addresses, versions};

/// Parses `data` as a request, as a response (without the API key and version) and as batches.
///
/// # Panics
/// If a rebuilt batch does not hold the same records.
pub fn frame(data: &[u8]) {
    let framed = |bytes: &[u8]| Bytes::from([&[0; LENGTH_BYTES], bytes].concat());
    let request = framed(data);
    let Some(head) = RequestHead::read(&request) else { return };
    let (call, response) = (head.call, framed(&data[4..]));
    let _ = Decoded::<FetchRequest>::request(&request, &head).map(|it| it.frame());
    let _ = Decoded::<ProduceRequest>::request(&request, &head).map(|it| it.frame());
    let _ = Decoded::<ProduceResponse>::response(&response, call).map(|it| it.frame());
    let _ = Decoded::<FetchResponse>::response(&response, call).map(|it| it.frame());
    let _ = addresses::rewrite(response.clone(), call, &|_, real| Ok(real));
    if Exchanges::is_concerned(call) {
        let mut state = Redeliveries::new(Notices::new(|_| {}, |_| {}).into());
        let routing = Exchanges::default().route(&mut state, "agent", &request, &head);
        if let Some(follow_up) = routing.ok().and_then(|routing| routing.follow_up) {
            let _ = follow_up.respond(&mut state, "agent", response.clone(), call);
        }
    }
    let _ = versions::clamp(response, call, |_| {});

    for batch in batch::split(&request.slice(head.end..)).unwrap_or_default() {
        let batch = batch.resealed();
        let Some(records) = batch.records() else { continue };
        let mut rebuilt = Vec::new();
        batch.rebuild(&records, batch.last_offset(), Codec::None, &mut rebuilt);
        let again = batch::split(&rebuilt.into()).and_then(|all| all.first()?.records());
        assert_eq!(again.as_ref(), Some(&records));
        for record in records {
            record.content.message("orders");
        }
    }
}
