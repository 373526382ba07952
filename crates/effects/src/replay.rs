//! Reading a whole log outside its actor: to look at its state, or to copy it.

use std::collections::HashMap;

use drover_extensions::{FindSession, FoundSession};
use drover_protocol::{Event, EventData, InteractionId, SessionId, Timestamp};
use drover_requests::{
    Error, Result,
    ids::{find_session, random},
};
use drover_session::{Report, State, World};
use drover_store::Store;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

/// All the events of a log, a page at a time.
pub fn events(store: Store, id: SessionId) -> impl Stream<Item = Result<Event>> {
    let pages = stream::try_unfold((store, id, 0), async |(store, id, after)| {
        let events = store.events(&id, after, u32::MAX).await?.items;
        let last = events.last().map(|event| event.seq);
        Ok::<_, Error>(last.map(|last| (stream::iter(events).map(Ok), (store, id, last))))
    });
    // Folding a page of large events takes long, and other tasks must get their turns meanwhile.
    pages.try_flatten().then(async |event| {
        tokio::task::coop::consume_budget().await;
        event
    })
}

/// The state that a session's log leads to.
pub async fn state(store: &Store, id: &SessionId) -> Result<State> {
    let mut state = None;
    let mut log = std::pin::pin!(events(store.clone(), id.clone()));
    while let Some(event) = log.try_next().await? {
        fold(&mut state, event.at, &event.data).map_err(Error::Quarantined)?;
    }
    state.ok_or_else(|| Error::no_session(id))
}

/// Applies one event. The first event of a log makes the state.
pub fn fold<'a>(state: &'a mut Option<State>, at: Timestamp, event: &EventData) -> Result<&'a State, String> {
    match state {
        Some(state) => state.apply(at, event).map(|()| &*state).map_err(|error| error.to_string()),
        None => Ok(state.insert(State::begin(event).map_err(|_| "a log must begin with session.created")?)),
    }
}

/// The events of an exported file, replayed one by one so that they can be stored as a new session.
#[derive(Default)]
pub struct ImportedLog {
    pub state: Option<State>,
    events: Vec<(Timestamp, EventData)>,
    /// The new id of each open interaction. They are unique in a store, which may hold the original too.
    renamed: HashMap<InteractionId, InteractionId>,
}

impl ImportedLog {
    /// Applies the next event, and keeps it. Interactions get new ids.
    pub fn append(&mut self, at: Timestamp, mut event: EventData) -> Result<&State, String> {
        match &mut event {
            EventData::SessionCreated(created) if created.workflow.is_some() || created.schedule.is_some() => {
                return Err("a workflow's run or a schedule cannot be copied".into());
            }
            EventData::InteractionOpened(opened) => {
                let new = InteractionId::from_bits(random());
                self.renamed.insert(std::mem::replace(&mut opened.id, new.clone()), new);
            }
            EventData::InteractionResolved(resolved) => {
                resolved.id = self.renamed.remove(&resolved.id).ok_or("it resolves an interaction that is not open")?;
            }
            _ => {}
        }
        let state = fold(&mut self.state, at, &event)?;
        self.events.push((at, event));
        Ok(state)
    }

    /// Gives the state and all events. `closing` is the report that ends whatever the log shows under way.
    pub fn close(mut self, closing: Report, now: Timestamp) -> Result<(State, Vec<(Timestamp, EventData)>), String> {
        let mut state = self.state.ok_or("it has no events")?;
        self.events.extend(end_open_work(&mut state, closing, now)?);
        Ok((state, self.events))
    }
}

/// Applies the report `closing`, which ends whatever a copied log shows under way. Returns the events that follow from
/// it.
pub fn end_open_work(
    state: &mut State,
    closing: Report,
    now: Timestamp,
) -> Result<Vec<(Timestamp, EventData)>, String> {
    let closed = state.handle(closing, &World { now, random: random(), ..World::default() });
    Ok(closed.map_err(|refusal| refusal.to_string())?.events.into_iter().map(|event| (now, event)).collect())
}

/// Finds a session by reading its log.
pub struct SessionFinder(pub Store);

#[async_trait::async_trait]
impl FindSession for SessionFinder {
    async fn find(&self, prefix: &str) -> Result<FoundSession> {
        let id = find_session(&self.0, prefix).await?;
        let state = state(&self.0, &id).await?;
        Ok(FoundSession {
            id,
            settings: state.settings,
            catalogs: state.skills.catalogs,
            nested_folders: state.skills.nested_folders,
        })
    }
}
