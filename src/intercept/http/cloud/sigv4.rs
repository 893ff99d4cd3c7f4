//! Signs a request to Bedrock again. The caller's signature covers the sidecar's address and the
//! body as it was, so it is void once the request is forwarded.

use std::fmt::Write;

use hmac::{Hmac, KeyInit, Mac};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use sha2::{Digest, Sha256};

use super::aws::Credentials;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE: &str = "x-amz-date";
const TOKEN: &str = "x-amz-security-token";
const BODY_HASH: &str = "x-amz-content-sha256";

/// The fields of a caller's signature, read from its `Authorization` header.
pub struct Signature {
    pub key_id: String,
    pub region: String,
    service: String,
    headers: String,
}

impl Signature {
    /// `None` for any other service, so that the sidecar's credentials serve Bedrock only.
    pub fn for_bedrock(headers: &HeaderMap) -> Option<Self> {
        let fields = headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(ALGORITHM.as_bytes())?;
        let fields = std::str::from_utf8(fields).ok()?.split(',');
        let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
        let scope: Vec<_> = field("Credential=")?.split('/').map(str::to_owned).collect();
        let [key_id, _date, region, service, _] = scope.try_into().ok()?;
        let headers = field("SignedHeaders=")?.to_owned();
        service.starts_with("bedrock").then_some(Self { key_id, region, service, headers })
    }

    /// Signs the request again at time `now`, for the same region and the same headers. `None` if
    /// the credentials have characters that a header cannot hold.
    pub fn renew(
        &self,
        head: &mut Parts,
        body: &[u8],
        credentials: &Credentials,
        now: jiff::Timestamp,
    ) -> Option<()> {
        let (time, body_hash) = (now.strftime("%Y%m%dT%H%M%SZ").to_string(), hash(body));
        let headers = &mut head.headers;
        headers.insert(DATE, time.parse().ok()?);
        match &credentials.token {
            Some(token) => headers.insert(TOKEN, secret(token)?),
            None => headers.remove(TOKEN),
        };
        if let Some(stated) = headers.get_mut(BODY_HASH) {
            *stated = body_hash.parse().ok()?;
        }
        let mut names: Vec<_> = self.headers.split(';').chain(["host", DATE, TOKEN]).collect();
        names.retain(|name| headers.contains_key(*name));
        names.sort_unstable();
        names.dedup();

        let request = canonical(head, &names, &body_hash);
        let scope = [&time[..8], &self.region, &self.service, "aws4_request"];
        let text = [ALGORITHM, &time, &scope.join("/"), &hash(request.as_bytes())].join("\n");
        let key = format!("AWS4{}", credentials.secret).into_bytes();
        let signature = scope.into_iter().chain([&*text]).try_fold(key, |key, it| mac(&key, it))?;
        let value = format!(
            "{ALGORITHM} Credential={}/{}, SignedHeaders={}, Signature={}",
            credentials.key_id,
            scope.join("/"),
            names.join(";"),
            hex::encode(signature)
        );
        head.headers.insert(AUTHORIZATION, secret(&value)?);
        Some(())
    }
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn mac(key: &[u8], text: &str) -> Option<Vec<u8>> {
    Some(
        Hmac::<Sha256>::new_from_slice(key)
            .ok()?
            .chain_update(text)
            .finalize()
            .into_bytes()
            .to_vec(),
    )
}

/// The request in the form that is signed, in which the path is encoded a second time.
fn canonical(head: &Parts, names: &[&str], body_hash: &str) -> String {
    let mut path = String::new();
    for byte in head.uri.path().bytes() {
        if byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte) {
            path.push(byte.into());
        } else {
            let _ = write!(path, "%{byte:02X}");
        }
    }
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let mut pairs: Vec<_> = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    pairs.sort_unstable();
    let query: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut headers = String::new();
    for name in names {
        let tidy = |value: &HeaderValue| {
            String::from_utf8_lossy(value.as_bytes())
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        };
        let values: Vec<_> = head.headers.get_all(*name).iter().map(tidy).collect();
        let _ = writeln!(headers, "{name}:{}", values.join(","));
    }
    [head.method.as_str(), &path, &query.join("&"), &headers, &names.join(";"), body_hash]
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(service: &str) -> Parts {
        let old = format!(
            "{ALGORITHM} Credential=old/20200101/eu-west-1/{service}/aws4_request, \
             SignedHeaders=:authority;content-type;x-faultdeck-agent, Signature=00"
        );
        let request = hyper::Request::post("http://model.invalid/model/a.b%3A0/converse?b=2&a")
            .header("host", "model.invalid")
            .header("content-type", "application/json;  charset=utf-8")
            .header(TOKEN, "old")
            .header(AUTHORIZATION, old);
        request.body(()).unwrap().into_parts().0
    }

    /// The expected signature is what botocore makes of the same request.
    #[test]
    fn a_request_is_signed_as_botocore_signs_it() {
        let mut head = head("bedrock");
        let credentials = Credentials {
            key_id: "id".into(),
            secret: "secret".into(),
            token: Some("token".into()),
        };
        let (signature, now) =
            (Signature::for_bedrock(&head.headers), "2026-01-02T03:04:05Z".parse());
        signature.unwrap().renew(&mut head, b"{}", &credentials, now.unwrap()).unwrap();
        assert_eq!(
            head.headers[AUTHORIZATION],
            "AWS4-HMAC-SHA256 Credential=id/20260102/eu-west-1/bedrock/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date;x-amz-security-token, \
             Signature=2df42219bab003299431b230b0180df3850bcc10861ef5d42f8b258a61406d9a"
        );
    }

    #[test]
    fn no_other_service_is_signed_for() {
        assert!(Signature::for_bedrock(&head("iam").headers).is_none());
    }
}
