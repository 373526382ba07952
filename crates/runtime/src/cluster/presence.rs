//! Lets a session's stream be read on any node. Each posts which sessions it is watching, and the deltas of those of
//! its own that others watch.
//!
//! `forwards` are ports that are forwarded out of sessions' sandboxes. `mirror` shows another node's drafts to the
//! readers on this one. `watchers.own` counts the streams on this node, and `watchers.others` those on each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_environments::Forwards;
use drover_protocol::{Delta, SessionId};
use drover_store::{Store, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    actors::Actors,
    watchers::{Watched, Watchers},
};

/// The least time between two reads of the feed, or of the other nodes' presence.
const PAUSE: Duration = Duration::from_millis(25);
/// The time between two posts of the deltas that other nodes wait for.
const DELTA_PAUSE: Duration = Duration::from_millis(75);

/// What one node tells the others.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Presence {
    /// The sessions that its clients are watching.
    watched: Watched,
    /// For each of its sessions that others watch: the `seq` of the last event, and the deltas since.
    #[serde(rename = "boards")]
    buffers: BTreeMap<SessionId, (u64, Vec<Delta>)>,
}

/// Wakes the readers of sessions that other nodes write, and ends the actors and forwards of those that they delete.
pub(super) async fn follow_feed(store: Store, actors: Arc<Actors>, forwards: Arc<Forwards>) {
    let mut feed = store.watch_feed_head();
    let mut read = *feed.borrow();
    while let Ok(head) = feed.wait_for(|head| *head > read).await.map(|head| *head) {
        if let Ok(heads) = store.session_heads(read, head).await {
            for (session, head, is_deleted) in heads {
                if is_deleted {
                    forwards.close_all(&session);
                    actors.evict(&session).await;
                } else {
                    actors.delta_handle(&session).advance_head(head);
                }
            }
            read = head;
        }
        sleep(PAUSE).await;
    }
}

/// A background task that reads the other nodes' presence, and posts this node's whenever it changes.
pub(super) async fn exchange(store: Store, actors: Arc<Actors>, watchers: Arc<Watchers>) {
    let mut hints = store.watch_topic(Topic::Presence);
    let mut own_changes = watchers.own.subscribe();
    let mut posted = None;
    let mut watched_elsewhere = Vec::<SessionId>::new();
    hints.mark_changed();
    loop {
        if hints.borrow_and_update().has_changed()
            && let Ok((others, has_own)) = store.presences::<Presence>().await
        {
            // A crash of the database loses this node's row, which must then be posted again.
            if !has_own {
                posted = None;
            }
            watched_elsewhere = others
                .iter()
                .flat_map(|other| &other.watched)
                .filter(|(_, audience)| audience.streams > 0)
                .map(|(id, _)| id.clone())
                .collect();
            *watchers.others.lock() = others.iter().map(|other| other.watched.clone()).collect();
            for (session, (head, drafts)) in
                others.into_iter().flat_map(|other| other.buffers).filter(|(id, _)| !actors.has_actor(id))
            {
                actors.delta_handle(&session).mirror(head, drafts);
            }
        }
        let buffers = watched_elsewhere
            .iter()
            .filter(|id| actors.has_actor(id))
            .filter_map(|id| Some((id.clone(), actors.delta_handle(id).drafts()?)));
        let own = Presence { watched: watchers.own.borrow().clone(), buffers: buffers.collect() };
        if posted.as_ref() != Some(&own) && store.post_presence(&own).await.is_ok() {
            posted = Some(own);
        }
        sleep(PAUSE).await;
        tokio::select! {
            _ = hints.changed() => hints.mark_changed(),
            // A new reader on this node needs the deltas that the others have posted already.
            _ = own_changes.changed() => hints.mark_changed(),
            () = sleep(DELTA_PAUSE), if !watched_elsewhere.is_empty() => {}
        }
    }
}
