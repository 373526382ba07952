//! The log's span for each request.
//!
//! It names the route's pattern and not the path, and never a query, a header or a body: those may hold content or secrets.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::Method,
    middleware::Next,
    response::Response,
};
use tracing::{Instrument, Span, field};

/// The span of one request. It has no `route` if none matched, as for the web app's files.
pub(crate) struct RequestSpan(Span);

impl RequestSpan {
    pub fn new(method: &Method, route: Option<&str>) -> Self {
        Self(tracing::info_span!("request", %method, route = route.map(field::display), status = field::Empty))
    }

    /// Runs `handler` in the span, and logs the status. A streamed body may go on after that.
    pub async fn run(self, handler: impl Future<Output = Response>) -> Response {
        let began = Instant::now();
        let response = handler.instrument(self.0.clone()).await;
        self.0.record("status", response.status().as_u16());
        tracing::debug!(parent: &self.0, took = ?began.elapsed(), "answered");
        response
    }
}

/// Middleware that gives each request to a router its span.
pub(crate) async fn middleware(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let span = RequestSpan::new(request.method(), route);
    span.run(next.run(request)).await
}
