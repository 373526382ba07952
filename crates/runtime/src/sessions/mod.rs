//! What people ask of sessions. Each request is checked here, and then handed to the session's actor.
//!
//! A [`Sealed`] is a caller's variables, encrypted. A message's `screen` is the reviewer that sees children's approvals
//! before a person does.
//!
//! A message's `rounds` is how often its checks may fail. `env_inherited` says that `env` is the caller's whole
//! environment, whose secrets sandboxed commands do not get. `forwards` are ports that are forwarded out of sandboxes.

mod admission;
mod calls;
mod closing;
mod delete;
mod fork;
mod leave;
mod merge;
mod model_warnings;
mod outages;
mod retention;
mod rewind;
mod runs;
mod unused_worktrees;
mod waiting;

use std::sync::Arc;

use drover_accounts::{CallerEnv, Meter};
use drover_config::AgentKind;
use drover_effects::{Services, SessionBuilder, checks, replay};
use drover_environments::{Checkout, Environments, Forwards, Workspaces, folders};
use drover_exec::Reserve;
use drover_extensions::Extensions;
use drover_protocol::{
    Accepted, Attachment, BlobId, EventData, Message, MessageId, NewMessage, NewSession, Page, Reviewer, Role, Session,
    SessionCreated, SessionId, SessionPatch, SessionQuery, SessionUpdated, Timestamp, TurnOptions,
};
use drover_requests::{
    Error, Result, Seed,
    ids::find_session,
    limits::{self, page_length},
    run_uncancelled,
};
use drover_session::{Command, Refusal, State, World};
use drover_store::{Blob, Commit, Fence, Sealed, Store};

pub(crate) use self::closing::held_up;
use crate::actors::{Actors, Submission, first_commit, summarise_change, summarise_log};

/// The requests about sessions. Wherever a method takes a session's id, a unique prefix will do.
#[derive(Clone)]
pub struct Sessions {
    pub(crate) store: Store,
    pub(crate) actors: Arc<Actors>,
    pub(crate) builder: SessionBuilder,
    pub(crate) meter: Arc<Meter>,
    pub(crate) environments: Arc<Environments>,
    pub(crate) forwards: Arc<Forwards>,
    pub(crate) workspaces: Workspaces,
    pub(crate) extensions: Arc<Extensions>,
    /// Disk space that is held back, and released when the disk is full.
    pub(crate) reserve: Reserve,
}

impl Sessions {
    pub(crate) fn new(services: &Services, actors: Arc<Actors>, forwards: Arc<Forwards>) -> Self {
        Self {
            store: services.store.clone(),
            actors,
            builder: services.session_builder(),
            meter: services.meter.clone(),
            environments: services.environments.clone(),
            forwards,
            workspaces: services.workspaces.clone(),
            extensions: services.extensions.clone(),
            reserve: Reserve::of(&services.home),
        }
    }

    /// The agents that a session in this environment could have.
    pub async fn agents(&self, environment: Option<&str>, checks_login: bool) -> Result<Vec<drover_protocol::Agent>> {
        let snapshot = self.environments.snapshot_after_save().await;
        drover_effects::agents::list(&self.workspaces, &snapshot, environment, checks_login).await
    }

    pub async fn create(&self, new: NewSession, seed: Seed) -> Result<Session> {
        let id = SessionId::from_bits(seed.0);
        let title = new.title.as_deref().map(checks::title).transpose()?;
        self.reserve.refill();
        let (created, secret) = self.builder.build(new, &id).await?;
        let has_worktree = created.worktree.is_some();
        let opened = self.open(id.clone(), created, title, secret, None).await;
        if has_worktree && opened.is_err() {
            self.remove_unused_worktree(&id).await;
        }
        opened
    }

    /// Stores a new session, together with what follows from its first input.
    pub(crate) async fn open(
        &self,
        id: SessionId,
        created: SessionCreated,
        title: Option<String>,
        secret: Option<Sealed>,
        first: Option<Command>,
    ) -> Result<Session> {
        let now = Timestamp::now();
        let (mut commit, mut log) = first_commit(id.clone(), created, title, now)?;
        let Some(first) = first else {
            return store_first(&self.store, Commit { secrets: Vec::from_iter(secret), ..commit }).await;
        };
        let world = World {
            session: id.clone(),
            now,
            random: drover_requests::ids::random(),
            deadlines: drover_effects::deadlines(&self.environments.snapshot().settings),
            ..World::default()
        };
        commit.events.extend(log.handle(first, &world)?.events.into_iter().map(|event| (now, event)));
        // A session with work is due at once. Which tools only read does not matter for whether it has any.
        let has_work = !log.effects(|_| false).is_empty();
        let wake_at = if has_work { Some(Timestamp::default()) } else { log.wake_at() };
        let commit = Commit {
            session: summarise_log(id.clone(), &log, now, now),
            change: summarise_change(&id, &log, now),
            secrets: Vec::from_iter(secret),
            wake_at,
            ..commit
        };
        let sessions = self.clone();
        run_uncancelled(async move {
            let stored = store_first(&sessions.store, commit).await;
            sessions.actors.wake(&id);
            stored
        })
        .await
    }

    pub async fn get(&self, id: &str) -> Result<Session> {
        let id = find_session(&self.store, id).await?;
        Ok(self.store.session(&id).await?.ok_or_else(|| Error::no_session(id))?.0)
    }

    pub async fn list(&self, mut query: SessionQuery) -> Result<Page<Session>> {
        if let Some(parent) = query.parent_id.as_mut().filter(|parent| *parent != "none") {
            *parent = find_session(&self.store, parent).await?.to_string();
        }
        if let Some(ancestor) = &mut query.ancestor_id {
            *ancestor = find_session(&self.store, ancestor).await?.to_string();
        }
        let length = page_length(query.limit);
        Ok(self.store.sessions(query, length).await?)
    }

    pub async fn update(&self, id: &str, patch: SessionPatch) -> Result<Session> {
        let title = patch.title.as_deref().map(checks::title).transpose()?;
        let snapshot = self.environments.snapshot_after_save().await;
        let session = self.get(id).await?;
        let model = match patch.model {
            Some(model) if model.trim().is_empty() => Some(self.builder.default_model(&snapshot, &session).await?),
            named => named,
        };
        let environment = session.environment;
        let settings = SessionUpdated {
            agent: None,
            max_mode: None,
            cwd: match patch.cwd {
                Some(cwd) => Some(folders::resolve_folder(&snapshot, &environment, &cwd).await?),
                None => None,
            },
            model: self.builder.check_model(&snapshot.settings, model)?,
            roots: patch.roots.map(folders::check_roots).transpose()?,
            mode: patch.mode,
            effort: patch.effort,
            allowed_tools: patch.allowed_tools.map(checks::tools).transpose()?,
            add_dirs: match patch.add_dirs {
                Some(folders) => Some(folders::resolve_add_dirs(&snapshot, &environment, &folders).await?),
                None => None,
            },
        };
        self.submit(id, Command::Update { title, settings }).await
    }

    /// Sends a message, which starts a turn, steers the running one, or is queued.
    pub async fn send(&self, id: &str, mut new: NewMessage, seed: Seed) -> Result<Accepted> {
        let Session { id: session, agent, cwd, .. } = self.get(id).await?;
        if agent == drover_protocol::WORKFLOW {
            return Err(Refusal::Unsupported(agent, "take messages".into()).into());
        }
        let place = drover_protocol::PlaceQuery { session_id: Some(session.to_string()), ..Default::default() };
        let (text, expansion) = self.extensions.expand(&place, new.text).await?;
        new.text = text;
        let blobs = checks::message(&new)?;
        let limits = drover_effects::run_limits::accept(new.limits.unwrap_or_default(), &cwd)?;
        // Limits are for one run, so they join no turn that is somebody else's.
        new.queue |= limits.is_some();
        if !new.queue
            && self.environments.snapshot().settings.agents().values().any(|agent| agent.kind == AgentKind::Acp)
        {
            self.check_steering(&session, &MessageId::from_bits(seed.0)).await?;
        }
        let secret = self.builder.encrypt_env(CallerEnv::new(new.env, new.env_inherited).as_ref())?;
        let attach = |blob: &Blob| Attachment {
            blob: blob.id.clone(),
            media_type: blob.media_type.clone(),
            size: blob.bytes.len() as u64,
        };
        let deadline = new
            .timeout_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| Timestamp::now() + std::time::Duration::from_secs(seconds.into()));
        let review = self.reviewer(new.review).await?;
        let screen = self.reviewer(new.screen).await?;
        let id = MessageId::from_bits(seed.0);
        let message = Message {
            turn_options: TurnOptions {
                verify: new.verify,
                rounds: new.rounds,
                review,
                screen,
                deadline,
                limits,
                ..TurnOptions::default()
            }
            .into(),
            attachments: blobs.iter().map(attach).collect(),
            env: secret.as_ref().map(|secret| secret.id.clone()),
            output_schema: new.output_schema,
            expansion: expansion.into(),
            ..Message::new(id.clone(), Role::User, new.text)
        };
        // Whoever has just saved the settings expects this turn to use them.
        self.environments.snapshot_after_save().await;
        let submission =
            Submission { blobs, secrets: Vec::from_iter(secret), ..Command::Send { message, queue: new.queue }.into() };
        // `after` is the session's head before the new events. There are none if it has had this message already.
        let after = match self.actors.submit(&session, submission).await?.after {
            Some(after) => after,
            None => self.position_before(&session, &id).await?,
        };
        Ok(Accepted { id, after })
    }

    /// Checks a reviewer's agent and model, so that a mistake shows before the work and not after it.
    async fn reviewer(&self, reviewer: Option<Reviewer>) -> Result<Option<Reviewer>> {
        let Some(Reviewer { agent, model }) = reviewer else { return Ok(None) };
        let settings = &self.environments.snapshot_after_save().await.settings;
        if let Some(agent) = &agent {
            drover_effects::agents::external_settings(settings, agent)?;
        }
        Ok(Some(Reviewer { agent, model: self.builder.check_model(settings, model)? }))
    }

    /// Refuses a message for an ACP agent that is at work, since ACP has no way to send it.
    async fn check_steering(&self, id: &SessionId, message: &MessageId) -> Result<()> {
        let Session { agent, status, .. } = self.get(id.as_str()).await?;
        let is_acp = self
            .environments
            .snapshot()
            .settings
            .agents()
            .get(&agent)
            .is_some_and(|agent| agent.kind == AgentKind::Acp);
        if is_acp && status != drover_protocol::Status::Idle && !replay::state(&self.store, id).await?.has_seen(message)
        {
            return Err(
                Refusal::Unsupported(agent, "be steered; queue the message, or interrupt the turn".into()).into()
            );
        }
        Ok(())
    }

    pub async fn withdraw(&self, id: &str, message: MessageId) -> Result<()> {
        self.submit(id, Command::Withdraw(message)).await.map(drop)
    }

    pub async fn interrupt(&self, id: &str) -> Result<Session> {
        self.free_disk_space(&find_session(&self.store, id).await?).await?;
        self.submit(id, Command::Interrupt { partial: String::new() }).await
    }

    pub async fn compact(&self, id: &str, focus: Option<String>) -> Result<Session> {
        limits::check_length("the focus", focus.as_deref().unwrap_or_default(), limits::MAX_NOTE_BYTES)?;
        self.submit(id, Command::Compact { focus }).await
    }

    pub async fn retitle(&self, id: &str) -> Result<Session> {
        self.submit(id, Command::Retitle).await
    }

    /// Reads a session's whole log. This is for rare requests that need more than its summary.
    pub(crate) async fn replay(&self, id: &str) -> Result<(SessionId, State)> {
        let id = find_session(&self.store, id).await?;
        replay::state(&self.store, &id).await.map(|state| (id, state))
    }

    pub async fn blob(&self, id: &str, blob: &BlobId) -> Result<Blob> {
        let found = self.store.blob(&find_session(&self.store, id).await?, blob).await?;
        found.ok_or_else(|| Error::NotFound { what: "blob", id: blob.to_string() })
    }

    /// Hides the secrets in a text that leaves the server. If it is not whole yet, an end that may become a secret is held back.
    pub fn mask(&self, text: &str, is_whole: bool) -> String {
        let masker = self.workspaces.known_secrets(&self.environments.snapshot().settings).apply(None).masker;
        if is_whole { masker.mask(text) } else { masker.stream().push(text) }
    }

    /// The session's worktree. It fails if there is none.
    pub(crate) async fn checkout(&self, id: &SessionId, state: &State) -> Result<Checkout> {
        Checkout::of(&self.workspaces, &self.environments.snapshot(), id, &state.settings).await
    }

    async fn submit(&self, id: &str, input: Command) -> Result<Session> {
        Ok(self.actors.submit(&find_session(&self.store, id).await?, input).await?.session)
    }

    /// The position just before a message that is already in the log. A message is sent again when the server has died
    /// before it could answer.
    async fn position_before(&self, session: &SessionId, id: &MessageId) -> Result<u64> {
        let mut read = 0;
        let mut before = 0;
        loop {
            let page = self.store.events(session, read, u32::MAX).await?;
            for event in page.items {
                read = event.seq;
                match event.data {
                    EventData::MessageAdded(message) if message.id == *id => return Ok(before),
                    EventData::MessageQueued(queued) if queued.message.id == *id => return Ok(before),
                    EventData::TurnStarted(_) => {}
                    _ => before = event.seq,
                }
            }
            if page.next.is_none() {
                return Ok(before);
            }
        }
    }
}

/// Stores the first events of a session that has no work to do.
pub(crate) async fn store_idle_session(
    store: &Store,
    session: Session,
    events: Vec<(Timestamp, EventData)>,
    blobs: Vec<Blob>,
) -> Result<Session> {
    store_first(store, Commit { blobs, ..Commit::new(session, Fence::default(), events) }).await
}

async fn store_first(store: &Store, commit: Commit) -> Result<Session> {
    let id = commit.session.id.clone();
    read_back_new_session(store, &id, store.commit(commit).await.map(drop)).await
}

/// Reads back a new session, given the result of writing its first events. A conflict is no error: the id is taken
/// because the request was sent before.
pub(crate) async fn read_back_new_session(
    store: &Store,
    id: &SessionId,
    written: drover_store::Result<()>,
) -> Result<Session> {
    match written {
        Ok(()) | Err(drover_store::Error::Conflict) => {}
        Err(error) => return Err(error.into()),
    }
    let gone =
        || Error::invalid("idempotency_key_reused", "the session that this Idempotency-Key created has been deleted");
    Ok(store.session(id).await?.ok_or_else(gone)?.0)
}
