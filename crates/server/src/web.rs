//! The web app's files, which `build.rs` has made.

use axum::{
    extract::Request,
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use rust_embed::Embed;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; font-src 'self'; \
    connect-src 'self'; manifest-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const MISSING: &str = "This drover was built without its web app. Install Node.js 20.19 or later, with npm, and then run\n\
    `cargo clean -p drover-server` and build it again. The command line and the API work as they are.\n";

#[derive(Embed)]
#[folder = "$DROVER_BUNDLE"]
struct Bundle;

/// Middleware that serves the files of the bundle, which take no token, and passes all other requests on.
pub(crate) async fn serve(request: Request, next: Next) -> Response {
    let path = request.uri().path().trim_start_matches('/');
    if !matches!(*request.method(), Method::GET | Method::HEAD) || path.starts_with("api/") {
        return next.run(request).await;
    }
    match Bundle::get(if path.is_empty() { "index.html" } else { path }) {
        Some(file) => {
            // An asset's name holds its hash, so its content never changes.
            let caching = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
            let headers = [
                (header::CONTENT_TYPE, file.metadata.mimetype()),
                (header::CACHE_CONTROL, caching),
                (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
                (header::REFERRER_POLICY, "same-origin"),
            ];
            (headers, file.data).into_response()
        }
        None if path.is_empty() => (StatusCode::NOT_IMPLEMENTED, MISSING).into_response(),
        None => next.run(request).await,
    }
}
