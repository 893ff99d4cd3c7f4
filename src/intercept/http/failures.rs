//! The error responses that the sidecar itself produces.

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

use super::body::Body;
use crate::fault::api::Api;
use crate::fault::error::Problem;
use crate::intercept::sidecar::{Plan, PublishedCall, Refusal};

fn json_response(status: u16, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::whole(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn bad_request(reason: &str) -> Response<Body> {
    json_response(
        400,
        json!({"error": {"message": reason, "type": "invalid_request_error"}}).to_string(),
    )
}

pub fn unreachable(cause: &str, api: Api, rpc_id: &Value) -> Response<Body> {
    failure(&Problem::new(502, cause), api, rpc_id)
}

fn failure(problem: &Problem, api: Api, rpc_id: &Value) -> Response<Body> {
    let reply = problem.reply(api, rpc_id);
    let mut response = json_response(reply.status, reply.body.to_string());
    if let Some((name, value)) = reply.header {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if let Some(wait) = problem.retry_after {
        let (headers, millis) = (response.headers_mut(), wait.as_millis() as u64);
        headers.insert(header::RETRY_AFTER, millis.div_ceil(1000).into());
        headers.insert("retry-after-ms", millis.into());
    }
    response
}

pub fn refuse(refusal: &Refusal, entry: &mut PublishedCall, plan: &Plan) -> Response<Body> {
    entry.refused(refusal);
    let mut response = failure(&refusal.problem, plan.api, &plan.rpc_id);
    if let Ok(id) = refusal.fault.parse() {
        response.headers_mut().insert("x-faultdeck-fault", id);
    }
    response
}
