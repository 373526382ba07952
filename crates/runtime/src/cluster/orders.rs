//! An order on its way to the node that has its session, and the answer on its way back.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_protocol::{BlobId, Rule, SecretId, SessionId};
use drover_requests::{Error, Result};
use drover_session::{Command, Refusal};
use drover_store::{Blob, Sealed};
use serde::{Deserialize, Serialize};

use super::{
    Cluster,
    mailbox::{ORDER, away},
};
use crate::actors::{Actors, Committed, Submission};

/// Longer than a lease, after which the order comes back.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Sent {
    session: SessionId,
    input: Command,
    rules: Vec<Rule>,
    secrets: Vec<(SecretId, Vec<u8>)>,
    /// Each with its media type, and in base 64.
    blobs: Vec<(BlobId, String, String)>,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Committed(Option<u64>),
    Refused(Refusal),
    SetAside(String),
    Deleted,
    Failed(String),
}

impl Cluster {
    /// `None` if the session's node was gone, so that it may be this one's by now.
    pub(crate) async fn forward(&self, id: &SessionId, order: &Submission) -> Result<Option<Committed>> {
        let current = async || Ok::<_, Error>(self.store.session(id).await?.ok_or_else(|| Error::no_session(id))?.0);
        let session = current().await?;
        if !self.store.is_elsewhere(&session) {
            return Ok(None);
        }
        let sent = Sent {
            session: id.clone(),
            input: order.input.clone(),
            rules: order.rules.clone(),
            secrets: order.secrets.iter().map(|secret| (secret.id.clone(), secret.bytes.clone())).collect(),
            blobs: order
                .blobs
                .iter()
                .map(|blob| (blob.id.clone(), blob.media_type.clone(), BASE64_STANDARD.encode(&blob.bytes)))
                .collect(),
        };
        let mut body = vec![ORDER];
        serde_json::to_writer(&mut body, &sent).map_err(Error::internal)?;
        let Some(answer) =
            self.send(session.node.unwrap_or_default(), body, TIMEOUT + self.config.current().store.lease).await?
        else {
            return if session.pinned {
                Err(away(&current().await?))
            } else {
                self.claim(Some(id.clone())).await.map(|_| None)
            };
        };
        match serde_json::from_slice(&answer).map_err(Error::internal)? {
            Answer::Committed(after) => Ok(Some(Committed { session: current().await?, after })),
            Answer::Refused(refusal) => Err(refusal.into()),
            Answer::SetAside(why) => Err(Error::SetAside(why)),
            Answer::Deleted => Err(Error::no_session(id)),
            Answer::Failed(detail) => Err(Error::Unavailable { code: "node_lost", detail }),
        }
    }
}

pub(super) async fn perform(actors: &Arc<Actors>, body: &[u8]) -> Option<Vec<u8>> {
    let Sent { session, input, rules, secrets, blobs } = serde_json::from_slice(body).ok()?;
    let blob = |(id, media_type, text)| Some(Blob { id, media_type, bytes: BASE64_STANDARD.decode(text).ok()? });
    let secrets = secrets.into_iter().map(|(id, bytes)| Sealed { id, bytes }).collect();
    let order = Submission { input, rules, secrets, blobs: blobs.into_iter().map(blob).collect::<Option<_>>()? };
    let answer = match actors.submit(&session, order).await {
        Ok(done) => Answer::Committed(done.after),
        Err(Error::Refused(refusal)) => Answer::Refused(refusal),
        Err(Error::SetAside(why)) => Answer::SetAside(why),
        Err(Error::NotFound { .. }) => Answer::Deleted,
        Err(other) => Answer::Failed(other.to_string()),
    };
    serde_json::to_vec(&answer).ok()
}
