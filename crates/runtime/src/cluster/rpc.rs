//! Calls to other nodes, through the store. A call is carried out once at most.
//!
//! "Sealed" means encrypted with the cluster's secret key. A request that `is_secret` is sent sealed, and so is its
//! reply.
//!
//! A session's `notice` is the text that says that its node is away.

use std::time::Duration;

use drover_protocol::{Node, NodeStatus, Session};
use drover_requests::{
    Error, Result,
    ids::{find_session, random},
};
use drover_store::RpcResult;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::Cluster;

/// The first byte of a call says what the rest is: input for a session, an API request, or an encrypted API request.
pub(super) const SUBMISSION: u8 = b'o';
pub(super) const REQUEST: u8 = b'v';
pub(super) const SEALED_REQUEST: u8 = b's';
/// The labels under which a request and its reply are encrypted.
pub(super) const REQUEST_LABEL: &str = "visit";
pub(super) const REPLY_LABEL: &str = "reply";
/// How long to wait for the reply to an API request. A merge or a rewind may take long.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(10);

/// An API request that another node has received, and that this one is to serve.
pub struct NodeRequest {
    pub request: Vec<u8>,
    /// Whether it was encrypted. If so, it comes from a node that has the secret key, and not just from someone who can
    /// write to the database.
    pub was_sealed: bool,
    pub reply: oneshot::Sender<Vec<u8>>,
}

/// The error for a call that may or may not have been carried out.
fn node_lost() -> Error {
    Error::Unavailable {
        code: "node_lost",
        detail: "the session's node went offline, and may already have done this; send it again with the same \
             Idempotency-Key"
            .into(),
    }
}

/// The error for a call that was not carried out, since the session's node is away.
pub(super) fn node_away(session: &Session) -> Error {
    // Only a pinned session's notice names its node.
    let why = match &session.notice {
        Some(notice) if session.pinned => notice.as_str(),
        _ => "its node is offline; try again",
    };
    Error::Unavailable { code: "node_away", detail: format!("the session cannot be reached: {why}") }
}

impl Cluster {
    /// The session, if its files are on another node.
    pub async fn pinned_elsewhere(&self, prefix: &str) -> Result<Option<Session>> {
        let found = self.store.session(&find_session(&self.store, prefix).await?).await?;
        Ok(found.map(|(session, _)| session).filter(|session| session.pinned && self.store.is_elsewhere(session)))
    }

    /// Whether the node that has this session is up.
    pub async fn is_node_up(&self, session: &Session) -> Result<bool> {
        let nodes = self.store.nodes().await?;
        Ok(nodes.iter().any(|node| Some(&node.id) == session.node.as_ref() && node.status == NodeStatus::Up))
    }

    /// Has that session's node serve a request, and gives the reply.
    pub async fn forward_request(&self, session: &Session, request: &[u8], is_secret: bool) -> Result<Vec<u8>> {
        self.send_request(session.node.clone().unwrap_or_default(), request, is_secret)
            .await?
            .ok_or_else(|| node_away(session))
    }

    /// Has every other node serve a request. Those that are away are left out.
    pub async fn forward_request_to_all(
        &self,
        request: &[u8],
        is_secret: bool,
    ) -> Result<Vec<(Node, Result<Vec<u8>>)>> {
        let mut others = self.nodes().await?;
        others.retain(|node| node.status == NodeStatus::Up && Some(&*node.id) != self.store.node());
        let replies = others.into_iter().map(async |node| {
            let reply = self.send_request(node.id.clone(), request, is_secret).await.transpose()?;
            Some((node, reply))
        });
        Ok(join_all(replies).await.into_iter().flatten().collect())
    }

    async fn send_request(&self, node: String, request: &[u8], is_secret: bool) -> Result<Option<Vec<u8>>> {
        if !is_secret {
            return self.send(node, [&[REQUEST][..], request].concat(), REQUEST_TIMEOUT).await;
        }
        let body = [&[SEALED_REQUEST][..], &self.cipher.seal(REQUEST_LABEL, request)?].concat();
        let reply = self.send(node, body, REQUEST_TIMEOUT).await?;
        Ok(reply.map(|sealed| self.cipher.open(REPLY_LABEL, &sealed)).transpose()?)
    }

    /// Sends a call, and waits for its answer. `None` if that node is away, and has not seen it.
    pub(super) async fn send(&self, node: String, body: Vec<u8>, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let id = format!("{:x}", random());
        let (sender, result) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), sender);
        scopeguard::defer!(drop(self.waiting.lock().remove(&id)));
        if !self.store.send_rpc(id.clone(), node, body).await? {
            return Ok(None);
        }
        match tokio::time::timeout(timeout, result).await {
            Ok(Ok(RpcResult::Answered(answer))) => Ok(Some(answer)),
            // The other node went away before it took the call.
            Ok(Ok(RpcResult::Returned)) => Ok(None),
            _ => Err(node_lost()),
        }
    }
}
