//! Serves the calls from other nodes, and hands the answers to this node's own calls to those who wait for them.
//!
//! A call's first byte gives its kind: a command for a session (`SUBMISSION`), an API request, or an API request that
//! is sealed, which means encrypted.

use std::{sync::Arc, time::Duration};

use drover_store::Topic;
use tokio::sync::oneshot;

use super::{
    Cluster,
    rpc::{NodeRequest, REPLY_LABEL, REQUEST, REQUEST_LABEL, SEALED_REQUEST, SUBMISSION},
    submissions,
};
use crate::actors::Actors;

/// How often to try to store an answer, a second apart.
const ANSWER_ATTEMPTS: u32 = 30;

impl Cluster {
    /// A background task that polls the store for calls and answers.
    pub(super) async fn serve_calls(self: Arc<Self>, actors: Arc<Actors>) {
        let mut hints = self.store.watch_topic(Topic::Rpcs);
        loop {
            match self.store.poll_rpcs().await {
                Ok(polled) => {
                    for (id, result) in polled.finished {
                        if let Some(caller) = self.waiting.lock().remove(&id) {
                            drop(caller.send(result));
                        }
                    }
                    for (id, body) in polled.taken {
                        actors.spawn(self.clone().serve_call(actors.clone(), id, body));
                    }
                }
                // The failed poll may have consumed answers, so no caller should go on waiting.
                Err(_) => self.waiting.lock().clear(),
            }
            drop(hints.changed().await);
        }
    }

    /// Carries out one call, and stores its answer. The answer is empty if the call cannot be served.
    async fn serve_call(self: Arc<Self>, actors: Arc<Actors>, id: String, body: Vec<u8>) {
        let answer = match body.split_first() {
            Some((&SUBMISSION, submission)) => submissions::serve(&actors, submission).await,
            Some((&REQUEST, request)) => self.serve_request(request.to_vec(), false).await,
            Some((&SEALED_REQUEST, sealed)) => self.serve_sealed_request(sealed).await,
            _ => None,
        };
        let answer = answer.unwrap_or_default();
        for _ in 0..ANSWER_ATTEMPTS {
            let Err(error) = self.store.answer_rpc(id.clone(), answer.clone()).await else { break };
            tracing::warn!("cannot answer another node: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Hands an API request to the HTTP server, and waits for its reply.
    async fn serve_request(&self, request: Vec<u8>, was_sealed: bool) -> Option<Vec<u8>> {
        let (reply, receiver) = oneshot::channel();
        self.node_requests.send(NodeRequest { request, was_sealed, reply }).await.ok()?;
        receiver.await.ok()
    }

    async fn serve_sealed_request(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let request = self.cipher.open(REQUEST_LABEL, sealed).ok()?;
        let reply = self.serve_request(request, true).await?;
        self.cipher.seal(REPLY_LABEL, &reply).ok()
    }
}
