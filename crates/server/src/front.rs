//! What every request passes first. These are plain calls, since layers of middleware cost a small model call a tenth of its time.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, header},
    response::Response,
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::{
    activity::Activity,
    gateway::{Gateway, Route},
    guard::{Names, refuse},
    request_span::RequestSpan,
};

pub(crate) struct Front {
    pub names: Names,
    pub activity: Activity,
    pub gateway: Arc<Gateway>,
    pub routes: TowerToHyperService<Router>,
}

impl Front {
    pub async fn serve(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        // A probe must not keep an idle server.
        let open = (!["/healthz", "/readyz"].contains(&request.uri().path())).then_some(&self.activity);
        let mut response = match self.names.check(request.headers()).map(|()| open.map(Activity::open)) {
            Err(problem) => RequestSpan::new(request.method(), None).run(async { refuse(request, problem) }).await,
            Ok(open) => {
                let response = match Route::of(&request) {
                    Some(route) => {
                        // The path is one of a few fixed ones, so it is its own pattern.
                        let span = RequestSpan::new(request.method(), Some(request.uri().path()));
                        span.run(Box::pin(self.gateway.clone().serve(route, request))).await
                    }
                    None => self.routes.call(request).await?,
                };
                match open {
                    Some(open) => response.map(|body| open.until_end_of(body)),
                    None => response,
                }
            }
        };
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Ok(response)
    }
}
