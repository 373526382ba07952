//! The rows that the store keeps beside a log: its session and its change, as the API shows them.
//!
//! A [`Log`] is the replayed state of a session or a schedule.

use drover_protocol::{
    ChangeRequest, EventData, Session, SessionCreated, SessionId, SessionState, Status, Timestamp, TitleSet,
    TitleSource, Usage, WorktreeChange,
};
use drover_requests::{Error, Result};
use drover_session::{Log, State};
use drover_store::{Commit, Fence};

/// A new session's first commit, and the state that it leads to.
pub(crate) fn first_commit(
    id: SessionId,
    created: SessionCreated,
    title: Option<String>,
    now: Timestamp,
) -> Result<(Commit, Log)> {
    let mut log = Log::new(created.clone());
    let mut events = vec![(now, created.into())];
    if let Some(title) = title {
        let named = TitleSet { title, source: TitleSource::User, error: None, usage: None }.into();
        log.apply(now, &named).map_err(Error::internal)?;
        events.push((now, named));
    }
    let change = summarise_change(&id, &log, now);
    let commit = Commit::new(summarise_log(id, &log, now, now), Fence::default(), events);
    Ok((Commit { change, ..commit }, log))
}

/// The row that the store keeps for a log's change, if it has one.
pub(crate) fn summarise_change(id: &SessionId, log: &Log, updated_at: Timestamp) -> Option<WorktreeChange> {
    log.as_session()?.change_summary(id, updated_at)
}

/// Whether these events, which have led to `log`, are only what Drover does for a change by itself. A warning of a
/// conflict or a look at a pull request must not make its session the latest, which commands with no id act on.
pub(crate) fn is_upkeep(log: &Log, events: &[(Timestamp, EventData)]) -> bool {
    let Some(state) = log.as_session().filter(|state| state.change().is_some()) else { return false };
    let is_agent_at_work = state.status() != Status::Idle && state.only_runs().is_none();
    let is_use = |event: &EventData| match event {
        EventData::ChangeRequested(requested) => requested.request != ChangeRequest::AutoMerge,
        EventData::ChangeEnded(ended) => !ended.on_forge,
        EventData::TurnFinished(finished) => finished.only_runs.is_none(),
        EventData::MessageQueued(_)
        | EventData::SessionUpdated(_)
        | EventData::SessionRewound(_)
        | EventData::TitleSet(_) => true,
        _ => false,
    };
    !is_agent_at_work && !events.iter().any(|(_, event)| is_use(event))
}

/// The row that the store keeps for a log of either kind.
pub(crate) fn summarise_log(id: SessionId, log: &Log, created_at: Timestamp, updated_at: Timestamp) -> Session {
    match log {
        Log::Session(state) => summarise(id, state, created_at, updated_at),
        Log::Schedule(schedule) => {
            Session { status: schedule.status(), ..summarise_settings(id, &schedule.settings, created_at, updated_at) }
        }
    }
}

/// A session as the API shows it. The store fills in what depends on positions.
pub(crate) fn summarise(id: SessionId, state: &State, created_at: Timestamp, updated_at: Timestamp) -> Session {
    let (overall_state, detail) = state.overview();
    Session {
        state: overall_state,
        detail,
        status: state.status(),
        title: state.title().map(str::to_owned),
        forked_from: state.forked_from.clone(),
        turns: state.turns,
        outcome: state.standing_outcome(),
        rewound: state.is_rewound(),
        usage: state.usage,
        hosts: state.reached_hosts().to_vec(),
        notice: state.outage_notice(),
        ..summarise_settings(id, &state.settings, created_at, updated_at)
    }
}

/// The summary of a log in which nothing has happened.
fn summarise_settings(
    id: SessionId,
    settings: &SessionCreated,
    created_at: Timestamp,
    updated_at: Timestamp,
) -> Session {
    Session {
        id,
        status: Status::Idle,
        state: SessionState::New,
        detail: String::new(),
        project: settings.project_folder().to_owned(),
        parent_id: settings.lineage.ancestors.last().map(|parent| parent.id.clone()),
        ancestors: settings.lineage.ancestors.clone(),
        schedule_id: settings.lineage.schedule_id.clone(),
        title: None,
        cwd: settings.cwd.clone(),
        agent: settings.agent.clone(),
        model: settings.model.clone(),
        mode: settings.mode,
        effort: settings.effort,
        environment: settings.environment.clone(),
        worktree: settings.worktree.clone(),
        forked_from: None,
        turns: 0,
        turn_after: 0,
        outcome: None,
        rewound: false,
        usage: Usage::default(),
        hosts: Vec::new(),
        created_at,
        updated_at,
        error: None,
        snippet: None,
        node: None,
        pinned: false,
        notice: None,
    }
}
