//! Lets a session's stream be read on any node. Each posts which sessions it is watching, and the deltas of those of
//! its own that others watch.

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

/// Between two looks at the feed, or at the bulletins.
const PAUSE: Duration = Duration::from_millis(25);
/// Between two looks at the deltas that others wait for.
const DELTA_PAUSE: Duration = Duration::from_millis(75);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Bulletin {
    watched: Watched,
    /// Each session's drafts, and the head that they follow.
    buffers: BTreeMap<SessionId, (u64, Vec<Delta>)>,
}

/// Wakes the readers of sessions that other nodes write, and ends the actors and forwards of those that they delete.
pub(super) async fn follow_feed(store: Store, actors: Arc<Actors>, forwards: Arc<Forwards>) {
    let mut feed = store.watch();
    let mut read = *feed.borrow();
    while let Ok(head) = feed.wait_for(|head| *head > read).await.map(|head| *head) {
        if let Ok(heads) = store.heads(read, head).await {
            for (session, head, is_deleted) in heads {
                if is_deleted {
                    forwards.close_all(&session);
                    actors.evict(&session).await;
                } else {
                    actors.live(&session).reach(head);
                }
            }
            read = head;
        }
        sleep(PAUSE).await;
    }
}

pub(super) async fn exchange(store: Store, actors: Arc<Actors>, watchers: Arc<Watchers>) {
    let (mut hints, mut own_changes) = (store.changes(Topic::Bulletins), watchers.own.subscribe());
    let (mut posted, mut wanted) = (None, Vec::<SessionId>::new());
    hints.mark_changed();
    loop {
        if hints.borrow_and_update().has_changed()
            && let Ok((others, has_own)) = store.bulletins::<Bulletin>().await
        {
            posted.take_if(|_| !has_own);
            wanted = others
                .iter()
                .flat_map(|other| &other.watched)
                .filter(|(_, audience)| audience.streams > 0)
                .map(|(id, _)| id.clone())
                .collect();
            *watchers.others.lock() = others.iter().map(|other| other.watched.clone()).collect();
            for (session, (head, drafts)) in
                others.into_iter().flat_map(|other| other.buffers).filter(|(id, _)| !actors.has(id))
            {
                actors.live(&session).mirror(head, drafts);
            }
        }
        let buffers =
            wanted.iter().filter(|id| actors.has(id)).filter_map(|id| Some((id.clone(), actors.live(id).drafts()?)));
        let own = Bulletin { watched: watchers.own.borrow().clone(), buffers: buffers.collect() };
        if posted.as_ref() != Some(&own) && store.post_bulletin(&own).await.is_ok() {
            posted = Some(own);
        }
        sleep(PAUSE).await;
        tokio::select! {
            _ = hints.changed() => hints.mark_changed(),
            // A new reader wants what is there already.
            _ = own_changes.changed() => hints.mark_changed(),
            () = sleep(DELTA_PAUSE), if !wanted.is_empty() => {}
        }
    }
}
