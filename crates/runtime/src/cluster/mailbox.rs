//! Asking another node to do something, through the store. An errand is done once at most.

use std::{sync::Arc, time::Duration};

use drover_protocol::{Node, NodeStatus, Session};
use drover_requests::{
    Error, Result,
    ids::{find_session, random},
};
use drover_store::{Fate, Topic};
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::Cluster;
use crate::actors::Actors;

/// The first byte of an errand says what the rest is.
pub(super) const ORDER: u8 = b'o';
const VISIT: u8 = b'v';
const SEALED_VISIT: u8 = b's';
const ANSWER_ATTEMPTS: u32 = 30;
const SEAL_LABEL: &str = "visit";
const REPLY_LABEL: &str = "reply";
/// A merge or a rewind may take long.
const VISIT_PATIENCE: Duration = Duration::from_mins(10);

/// A request that another node has taken, and that this one is to serve.
pub struct Visit {
    pub request: Vec<u8>,
    /// Then it comes from a node that has the secret key, and not just from one who can write to the database.
    pub was_sealed: bool,
    pub reply: oneshot::Sender<Vec<u8>>,
}

pub(super) fn unknown() -> Error {
    Error::Unavailable {
        code: "node_lost",
        detail: "the session's node went away, and may have done this; send it again with the same Idempotency-Key"
            .into(),
    }
}

pub(super) fn away(session: &Session) -> Error {
    let why = session.notice.as_deref().unwrap_or("its node is away; try again");
    Error::Unavailable { code: "node_away", detail: format!("the session cannot be reached: {why}") }
}

impl Cluster {
    /// The session, if its files are on another node.
    pub async fn pinned_elsewhere(&self, prefix: &str) -> Result<Option<Session>> {
        let found = self.store.session(&find_session(&self.store, prefix).await?).await?;
        Ok(found.map(|(session, _)| session).filter(|session| session.pinned && self.store.is_elsewhere(session)))
    }

    /// Has that session's node serve a request, and gives the reply.
    pub async fn visit(&self, session: &Session, request: &[u8], is_secret: bool) -> Result<Vec<u8>> {
        self.visit_node(session.node.clone().unwrap_or_default(), request, is_secret)
            .await?
            .ok_or_else(|| away(session))
    }

    /// Has every other node serve a request. Those that are away are left out.
    pub async fn visit_all(&self, request: &[u8], is_secret: bool) -> Result<Vec<(Node, Result<Vec<u8>>)>> {
        let mut others = self.nodes().await?;
        others.retain(|node| node.status == NodeStatus::Up && Some(&*node.id) != self.store.node());
        let replies = others.into_iter().map(async |node| {
            let reply = self.visit_node(node.id.clone(), request, is_secret).await.transpose()?;
            Some((node, reply))
        });
        Ok(join_all(replies).await.into_iter().flatten().collect())
    }

    async fn visit_node(&self, node: String, request: &[u8], is_secret: bool) -> Result<Option<Vec<u8>>> {
        if !is_secret {
            return self.send(node, [&[VISIT][..], request].concat(), VISIT_PATIENCE).await;
        }
        let body = [&[SEALED_VISIT][..], &self.cipher.seal(SEAL_LABEL, request)?].concat();
        let reply = self.send(node, body, VISIT_PATIENCE).await?;
        Ok(reply.map(|sealed| self.cipher.open(REPLY_LABEL, &sealed)).transpose()?)
    }

    /// `None` if that node is away, and has not seen it.
    pub(super) async fn send(&self, node: String, body: Vec<u8>, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let (id, (teller, fate)) = (format!("{:x}", random()), oneshot::channel());
        self.waiting.lock().insert(id.clone(), teller);
        scopeguard::defer!(drop(self.waiting.lock().remove(&id)));
        if !self.store.send_errand(id.clone(), node, body).await? {
            return Ok(None);
        }
        match tokio::time::timeout(timeout, fate).await {
            Ok(Ok(Fate::Answered(answer))) => Ok(Some(answer)),
            Ok(Ok(Fate::Returned)) => Ok(None),
            _ => Err(unknown()),
        }
    }

    pub(super) async fn keep_mailbox(self: Arc<Self>, actors: Arc<Actors>) {
        let mut hints = self.store.changes(Topic::Errands);
        loop {
            match self.store.collect_errands().await {
                Ok(mail) => {
                    for (id, fate) in mail.settled {
                        drop(self.waiting.lock().remove(&id).map(|teller| teller.send(fate)));
                    }
                    for (id, body) in mail.taken {
                        actors.spawn(self.clone().perform(actors.clone(), id, body));
                    }
                }
                // Their answers may have gone with it.
                Err(_) => self.waiting.lock().clear(),
            }
            drop(hints.changed().await);
        }
    }

    async fn perform(self: Arc<Self>, actors: Arc<Actors>, id: String, body: Vec<u8>) {
        let serve = async |request: Option<_>, was_sealed| {
            let (teller, reply) = oneshot::channel();
            self.visits.send(Visit { request: request?, was_sealed, reply: teller }).await.ok()?;
            reply.await.ok()
        };
        let answer = match body.split_first() {
            Some((&ORDER, order)) => super::orders::perform(&actors, order).await,
            Some((&VISIT, request)) => serve(Some(request.to_vec()), false).await,
            Some((&SEALED_VISIT, sealed)) => {
                let reply = serve(self.cipher.open(SEAL_LABEL, sealed).ok(), true).await;
                reply.and_then(|reply| self.cipher.seal(REPLY_LABEL, &reply).ok())
            }
            _ => None,
        };
        for _ in 0..ANSWER_ATTEMPTS {
            let Err(error) = self.store.answer_errand(id.clone(), answer.clone().unwrap_or_default()).await else {
                break;
            };
            tracing::warn!("cannot answer another node: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
