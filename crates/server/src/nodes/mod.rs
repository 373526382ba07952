//! Lets any node of a cluster take any request, by passing it on to the nodes that it concerns.

mod fanout;
mod parcel;
mod pinned;

use axum::Router;
use drover_runtime::Visit;
pub(crate) use fanout::spread;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
pub(crate) use pinned::divert;
use tokio::{sync::mpsc, task::JoinSet};

use self::parcel::{Asked, Reply};

/// Marks a request that another node has passed on, and that goes no further.
#[derive(Clone, Copy)]
struct Visiting {
    was_sealed: bool,
}

/// Serves other nodes' requests with `api`, until this is dropped.
pub(crate) async fn serve(mut visits: mpsc::Receiver<Visit>, api: Router) {
    let (mut open, api) = (JoinSet::new(), TowerToHyperService::new(api));
    while let Some(Visit { request, was_sealed, reply }) = visits.recv().await {
        while open.try_join_next().is_some() {}
        let api = api.clone();
        open.spawn(async move {
            let mut request = Asked::unpack(&request)?.request().ok()?;
            request.extensions_mut().insert(Visiting { was_sealed });
            reply.send(Reply::read(api.call(request).await.ok()?).await.ok()?.pack()).ok()
        });
    }
}
