//! Answers and refusals.

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub type Response = hyper::Response<Full<Bytes>>;

pub fn respond(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn into_response(self) -> Response {
        let mut response = respond(PLAIN_TEXT, self.reason + "\n");
        *response.status_mut() = self.status;
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => ("www-authenticate", "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => ("allow", "GET, HEAD"),
            // With this header, `go tool pprof` shows the reason.
            _ => ("x-go-pprof", "1"),
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
