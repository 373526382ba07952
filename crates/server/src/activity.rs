//! Detects that a server is idle, so that one which was started in the background can exit.
//!
//! A *service* here is a plugin's long-running program, and `processes` are the agents' commands.

use std::sync::Arc;

use axum::body::Body;
use drover_channels::Channels;
use drover_config::Config;
use drover_runtime::{Plugins, Processes, Runtime};
use drover_store::Store;
use http_body_util::BodyExt;
use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Activity {
    /// How many requests have replies that are still being written.
    open_requests: watch::Sender<usize>,
    config: Arc<Config>,
    store: Store,
    processes: Processes,
    plugins: Arc<Plugins>,
    channels: Arc<Channels>,
}

impl Activity {
    pub fn new(config: Arc<Config>, store: Store, runtime: &Runtime, channels: Arc<Channels>) -> Self {
        Self {
            open_requests: watch::Sender::new(0),
            config,
            store,
            processes: runtime.processes.clone(),
            plugins: runtime.extensions.plugins.clone(),
            channels,
        }
    }

    /// Counts a request as open, until the result is dropped.
    pub fn begin_request(&self) -> OpenRequest {
        self.open_requests.send_modify(|open| *open += 1);
        OpenRequest(self.open_requests.clone())
    }

    /// Returns once `server.idle_seconds` have passed with no request and no event, and there is nothing to wait for.
    pub async fn idle(&self) {
        let mut requests = self.open_requests.subscribe();
        let mut feed = self.store.watch_feed_head();
        let mut settings = self.config.changes();
        loop {
            let after_idle_time = async {
                tokio::time::sleep(self.config.current().server.idle).await;
                self.has_no_work().await
            };
            tokio::select! {
                biased;
                _ = requests.changed() => {}
                _ = feed.changed() => {}
                _ = settings.changed() => {}
                has_no_work = after_idle_time => if has_no_work { return },
            }
        }
    }

    /// Whether there is no request, service, channel, open turn, schedule, process, queued merge, open pull request or
    /// watched label. What cannot be read counts as work.
    async fn has_no_work(&self) -> bool {
        let open_requests = *self.open_requests.borrow();
        open_requests == 0
            && !self.plugins.has_services()
            // The channels are needed if a chat is declared, or a notification has yet to go out.
            && self.channels.is_needed().await.is_ok_and(|is_needed| !is_needed)
            && self.store.counts().await.is_ok_and(|counts| counts.running + counts.waiting + counts.schedules == 0)
            && self.store.has_changes_to_follow().await.is_ok_and(|has_any| !has_any)
            && self.config.current().forges.values().all(|forge| forge.watch.is_empty())
            && self.processes.list().await.is_ok_and(|processes| processes.is_empty())
    }
}

/// A request that is being served.
pub(crate) struct OpenRequest(watch::Sender<usize>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}

impl OpenRequest {
    /// Keeps the request open until `body` is dropped, so that a stream counts for as long as it lasts.
    pub fn until_end_of(self, body: Body) -> Body {
        Body::new(body.map_err(move |error| {
            // This moves the request into the closure, which lives as long as the body.
            let _ = &self;
            error
        }))
    }
}
