//! Declaring routes. A handler's `#[utoipa::path]` gives its path and method, and `routes!` gives its rules.

use axum::{
    Router,
    handler::Handler,
    http::Method,
    routing::{MethodFilter, MethodRouter, get},
};
use utoipa::openapi::{HttpMethod, OpenApi};

use crate::route_rules::{RouteRules, Rules};

pub(super) const PREFIX: &str = "/api/v1";

/// Some routes, with their rules and their parts of the OpenAPI file.
pub(crate) struct Routes<S = ()> {
    pub router: Router<S>,
    pub rules: RouteRules,
    /// Called only when the OpenAPI file is asked for: the schemas take more memory than all else in an idle server.
    pub descriptions: Vec<fn() -> OpenApi>,
}

/// `routes! { state: STATE; HANDLER => ACCESS, PLACEMENT; ... }`. `ACCESS` is the least role that may call the handler,
/// and `PLACEMENT` says which node of a cluster serves it. The variants of the enums in `route_rules` are in scope.
macro_rules! routes {
    (state: $state:expr; $($handler:ident => $access:expr, $placement:expr;)+) => {{
        #[allow(unused_imports, reason = "few modules need them all")]
        use $crate::route_rules::{Access::*, Fanout::*, HomeChange::*, Placement::*};

        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($handler),+))]
        struct Description;

        $crate::api::routes::Routes::described_by(<Description as utoipa::OpenApi>::openapi)
            $(.handle::<pastey::paste!([<__path_ $handler>])>(
                $crate::route_rules::Rules { access: $access, placement: $placement },
                |method| axum::routing::on(method, $handler),
            ))+
            .with_state($state)
    }};
}
pub(super) use routes;

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn described_by(description: fn() -> OpenApi) -> Self {
        Self { router: Router::new(), rules: RouteRules::default(), descriptions: vec![description] }
    }

    /// Adds a handler at the path and methods that `P` describes.
    pub fn handle<P: utoipa::Path>(mut self, rules: Rules, handler: fn(MethodFilter) -> MethodRouter<S>) -> Self {
        let path = format!("{PREFIX}{}", P::path());
        for described in P::methods() {
            let (method, filter) = method_and_filter(described);
            self.router = self.router.route(&path, handler(filter));
            self.rules.insert(method, &path, rules);
        }
        self
    }

    pub fn with_state(self, state: S) -> Routes {
        Routes { router: self.router.with_state(state), rules: self.rules, descriptions: self.descriptions }
    }
}

impl Routes {
    /// One GET route that the OpenAPI file does not describe. `path` is the whole path.
    pub fn undescribed<T: 'static>(path: &str, rules: Rules, handler: impl Handler<T, ()>) -> Self {
        let mut all_rules = RouteRules::default();
        all_rules.insert(Method::GET, path, rules);
        Self { router: Router::new().route(path, get(handler)), rules: all_rules, descriptions: Vec::new() }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.router = self.router.merge(other.router);
        self.rules.merge(other.rules);
        self.descriptions.extend(other.descriptions);
        self
    }
}

fn method_and_filter(method: HttpMethod) -> (Method, MethodFilter) {
    match method {
        HttpMethod::Get => (Method::GET, MethodFilter::GET),
        HttpMethod::Put => (Method::PUT, MethodFilter::PUT),
        HttpMethod::Post => (Method::POST, MethodFilter::POST),
        HttpMethod::Head => (Method::HEAD, MethodFilter::HEAD),
        HttpMethod::Patch => (Method::PATCH, MethodFilter::PATCH),
        HttpMethod::Trace => (Method::TRACE, MethodFilter::TRACE),
        HttpMethod::Delete => (Method::DELETE, MethodFilter::DELETE),
        HttpMethod::Options => (Method::OPTIONS, MethodFilter::OPTIONS),
    }
}
