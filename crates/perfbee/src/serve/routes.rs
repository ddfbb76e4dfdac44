//! What each path answers.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::{Method, Request, StatusCode};

use super::access::Access;
use super::exposition;
use super::metrics::Metrics;
use super::profiles::{Detail, Kind, Profiler};
use super::response::{PLAIN_TEXT, Refusal, Response, respond};
use super::warnings::Warnings;
use crate::values::quantity;

const DEFAULT_SECONDS: u64 = 30;
const LONGEST_SECONDS: u64 = 300;

const PATHS: &str = "\
/metrics
/debug/pprof/profile?seconds=N
/debug/pprof/wall?seconds=N
/healthz";

pub struct Routes {
    access: Access,
    metrics: Metrics,
    profiler: Profiler,
    warnings: Arc<Warnings>,
    refusals: Cell<u64>,
}

impl Routes {
    pub fn new(
        access: Access,
        metrics: Metrics,
        profiler: Profiler,
        warnings: Arc<Warnings>,
    ) -> Self {
        Self { access, metrics, profiler, warnings, refusals: Cell::new(0) }
    }

    pub fn count_refusal(&self) {
        self.refusals.update(|count| count + 1);
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let path = request.uri().path();
        self.access.check_origin(request.headers())?;
        // Health checkers often cannot send a token, and the answer reveals nothing.
        if path != "/healthz" {
            self.access.check_token(request.headers())?;
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "only GET and HEAD are served",
            ));
        }
        if !request.body().is_end_stream() {
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a request may have no body"));
        }
        let query = request.uri().query().unwrap_or_default();
        match path {
            "/" => Ok(respond(PLAIN_TEXT, format!("{PATHS}\n"))),
            "/healthz" => self.metrics.check_health().map(|()| respond(PLAIN_TEXT, "ok\n")),
            "/metrics" => self.metrics().await,
            "/debug/pprof/profile" => self.profile(Kind::Cpu, query).await,
            "/debug/pprof/wall" => self.profile(Kind::Wall, query).await,
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, format!("the paths are\n{PATHS}"))),
        }
    }

    async fn metrics(&self) -> Result<Response, Refusal> {
        let mut out = self.metrics.scrape().await?;
        self.profiler.expose(&mut out);
        self.warnings.expose(&mut out);
        out.counter(
            "perfbee_requests_refused_total",
            "Requests refused, and slow clients dropped.",
        )
        .value(&[], self.refusals.get());
        Ok(respond(exposition::CONTENT_TYPE, out.into_text()))
    }

    async fn profile(&self, kind: Kind, query: &str) -> Result<Response, Refusal> {
        let (length, detail) = parameters(query)?;
        let profile = self.profiler.profile(kind, length, detail).await?;
        Ok(respond("application/octet-stream", profile))
    }
}

fn parameters(query: &str) -> Result<(Duration, Detail), Refusal> {
    let mut parameters: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
    let full = parameters.extract_if(.., |(name, value)| name == "detail" && value == "full");
    let detail = if full.count() > 0 { Detail::Full } else { Detail::Compact };
    let seconds = match &parameters[..] {
        [] => Some(DEFAULT_SECONDS),
        [(name, value)] if name == "seconds" => {
            let length = quantity::duration(value, quantity::SECOND);
            length.filter(|length| length.subsec_nanos() == 0).map(|length| length.as_secs())
        }
        _ => None,
    };
    let seconds = seconds.filter(|seconds| (1..=LONGEST_SECONDS).contains(seconds));
    seconds.map(|seconds| (Duration::from_secs(seconds), detail)).ok_or_else(|| {
        let reason =
            format!("the parameters are detail=full, and seconds=N, a whole number from 1 to {LONGEST_SECONDS}");
        Refusal::new(StatusCode::BAD_REQUEST, reason)
    })
}
