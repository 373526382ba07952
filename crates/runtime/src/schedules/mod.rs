//! What people ask of schedules. Each is a log with an actor, as a session is, and has a [`Session`] row in the store.
//!
//! A schedule's `overlap` says what becomes of a run that falls due during another. The `payload` is the body of the
//! webhook that starts a run. The event `schedule.progressed` records a run's new status, and `schedule.saved` the
//! whole state of the schedule, in which the `open` runs are those that are pending or running.

mod edit;
mod webhook;

use drover_effects::checks;
use drover_protocol::{
    EventData, NewMessage, NewSchedule, OutboxMessage, Overlap, Page, PlaceQuery, RunStatus, SCHEDULE, Schedule,
    ScheduleRun, Session, SessionCreated, SessionId, SessionQuery, Signal, Timestamp,
};
use drover_requests::{Error, Result, Seed, ids::unique_match, limits::page_length};
use drover_session::{Command, schedule::Timing};
use drover_store::Sealed;

use crate::Sessions;

pub use webhook::{Credential, WebhookDelivery, WebhookOutcome};

const DEFAULT_TIMEOUT_SECONDS: u32 = 2 * 60 * 60;
/// How many of its next times a schedule lists.
const SHOWN_TIMES: usize = 5;
/// How many pages of a schedule's history are searched for a request's run.
const MAX_SEARCHED_PAGES: usize = 100;
/// How far in the past `at` may be. It can then be now, whatever the request's delay and the client's clock.
const LEEWAY: std::time::Duration = std::time::Duration::from_secs(60);
/// How long "run now" waits for its run to be prepared.
const LAUNCH_WAIT: std::time::Duration = std::time::Duration::from_secs(10);

/// The requests about schedules.
#[derive(Clone)]
pub struct Schedules {
    pub(crate) sessions: Sessions,
}

impl Schedules {
    pub async fn create(&self, mut new: NewSchedule, seed: Seed) -> Result<Schedule> {
        let id = SessionId::from_bits(seed.0);
        fill_in_defaults(&mut new);
        check_timing(&new)?;
        let default_name = check_task(&new)?;
        new.name = Some(checks::title(new.name.as_deref().unwrap_or(&default_name))?);
        let (settings, secret) = self.settings_of_runs(&mut new).await?;
        if let Some(workflow) = &new.workflow {
            self.check_workflow(workflow, &new, &settings).await?;
        }
        let webhook_secret = new.webhook.then(|| self.secret(&id)).transpose()?;
        let created = SessionCreated { agent: SCHEDULE.to_owned(), schedule: Some(new.into()), ..settings };
        // A new schedule begins by being resumed.
        let row = self.sessions.open(id, created, None, secret, Some(Command::Pause(false))).await?;
        Ok(Schedule { webhook_secret, ..self.describe(row).await? })
    }

    /// The settings that the runs will have, and their variables, encrypted. Fills in what `new` has left open.
    async fn settings_of_runs(&self, new: &mut NewSchedule) -> Result<(SessionCreated, Option<Sealed>)> {
        match (&mut new.session, &mut new.session_id) {
            (Some(session), None) => {
                let (settings, secret) = self.sessions.builder.build_without_worktree(session.clone()).await?;
                // A later change of the defaults must not widen its runs.
                session.mode = Some(settings.mode);
                session.cwd.clone_from(&settings.cwd);
                session.env = None;
                Ok((settings, secret))
            }
            (None, Some(target)) => {
                let (full_id, state) = self.sessions.replay(target.as_str()).await?;
                if state.settings.workflow.is_some() {
                    return Err(bad_schedule("a workflow run does not accept messages"));
                }
                *target = full_id;
                let settings = SessionCreated {
                    mode: state.mode(),
                    env: None,
                    worktree: None,
                    lineage: Default::default(),
                    ..state.settings
                };
                Ok((settings, None))
            }
            _ => Err(bad_schedule("give either session or session_id")),
        }
    }

    /// Fails if the workflow could not be run with these inputs.
    async fn check_workflow(&self, workflow: &str, new: &NewSchedule, settings: &SessionCreated) -> Result<()> {
        let place = PlaceQuery {
            cwd: Some(settings.cwd.clone()),
            environment: Some(settings.environment.clone()),
            ..PlaceQuery::default()
        };
        let extension_set = self.sessions.extensions.extension_set_at(&place).await?;
        let mut inputs = new.inputs.clone();
        // A webhook will fill in the input `payload`, so an empty one stands for it.
        if let Some(kind) = extension_set.input_type(workflow, "payload").await?
            && new.webhook
        {
            inputs.entry("payload").or_insert(if kind == "array" { "[]" } else { "{}" }.into());
        }
        extension_set.snapshot_workflow(workflow, inputs).await.map(drop)
    }

    pub async fn list(&self, after: Option<String>, limit: Option<u32>) -> Result<Page<Schedule>> {
        let query = SessionQuery { agent: Some(SCHEDULE.to_owned()), after, ..SessionQuery::default() };
        let Page { items: rows, next } = self.sessions.store.sessions(query, page_length(limit)).await?;
        let mut items = Vec::new();
        for row in rows {
            match self.describe(row).await {
                Ok(schedule) => items.push(schedule),
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(Page { items, next })
    }

    /// Each schedule that names a model for its runs, as its name and that model.
    pub async fn named_models(&self) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        let mut after = None;
        loop {
            let page = self.list(after, None).await?;
            for Schedule { definition, .. } in page.items {
                if let Some(model) = definition.session.and_then(|session| session.model) {
                    found.push((definition.name.unwrap_or_default(), model));
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    pub async fn get(&self, id: &str) -> Result<Schedule> {
        let id = self.find(id).await?;
        let found = self.sessions.store.session(&id).await?;
        let (row, _) = found.ok_or_else(|| Error::NotFound { what: "schedule", id: id.to_string() })?;
        self.describe(row).await
    }

    /// Deletes a schedule. The runs that are under way go on.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let id = self.find(id).await?;
        self.sessions.store.remove(&id, Timestamp::now()).await?;
        self.sessions.actors.evict(&id).await;
        Ok(self.sessions.store.purge_events(&id).await?)
    }

    /// Starts a run, and gives it as it stands. The schedule's `overlap` holds for this too.
    ///
    /// A run can still be skipped or fail as it is prepared, so this waits for that. The run is `pending` only if it
    /// is queued behind another, or takes long to prepare.
    pub async fn run_now(&self, id: &str, seed: Seed) -> Result<ScheduleRun> {
        let id = self.find(id).await?;
        let request = format!("{:x}", seed.0);
        let signal = Signal::Trigger { payload: None, event: None, request: Some(request.clone()) };
        self.trigger(&id, format!("now {request}"), signal).await?;
        let mut commits = self.sessions.store.watch_feed_head();
        let deadline = tokio::time::Instant::now() + LAUNCH_WAIT;
        loop {
            // In this order, a run that is launched between the two reads shows as launched.
            let preparing = self.runs_in_preparation(&id).await?;
            let run = self.run_of(&id, &request).await?;
            let run = run.ok_or_else(|| Error::NotFound { what: "run", id: request.clone() })?;
            if run.status != RunStatus::Pending || !preparing.contains(&run.number) {
                return Ok(run);
            }
            if !matches!(tokio::time::timeout_at(deadline, commits.changed()).await, Ok(Ok(()))) {
                return Ok(run);
            }
        }
    }

    /// The numbers of the pending runs that wait for no other run.
    async fn runs_in_preparation(&self, id: &SessionId) -> Result<Vec<u32>> {
        let saved = self.saved(id).await?;
        let (_, definition) = self.settings_and_definition(id, saved.edited).await?;
        let at_once = if definition.overlap == Overlap::Allow { saved.open.len() } else { 1 };
        let oldest = saved.open.iter().take(at_once);
        Ok(oldest.filter(|run| run.status == RunStatus::Pending).map(|run| run.number).collect())
    }

    /// The latest run that this request has started, as it stands.
    async fn run_of(&self, id: &SessionId, request: &str) -> Result<Option<ScheduleRun>> {
        let mut cursor = None;
        for _ in 0..MAX_SEARCHED_PAGES {
            let page =
                self.sessions.store.latest_events(id, &["schedule.progressed"], cursor, page_length(None)).await?;
            for event in page.items {
                if let EventData::ScheduleProgressed(run) = event.data
                    && run.request.as_deref() == Some(request)
                {
                    return Ok(Some(run));
                }
            }
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(None)
    }

    /// Each run as it stands, the latest first.
    pub async fn runs(&self, id: &str, after: Option<String>, limit: Option<u32>) -> Result<Page<ScheduleRun>> {
        let id = self.find(id).await?;
        let is_first_page = after.is_none();
        let page = self.sessions.store.latest_events(&id, &["schedule.progressed"], after, page_length(limit)).await?;
        let mut latest = std::collections::BTreeMap::new();
        for event in page.items {
            if let EventData::ScheduleProgressed(run) = event.data {
                latest.entry(run.number).or_insert(run);
            }
        }
        // A later page may show a run as pending or running whose newer status was on an earlier page. It is left out.
        let open = self.saved(&id).await?.open;
        let is_current = |run: &ScheduleRun| {
            is_first_page
                || !matches!(run.status, RunStatus::Pending | RunStatus::Running)
                || open.iter().any(|open| open.number == run.number && open.status == run.status)
        };
        Ok(Page { items: latest.into_values().rev().filter(is_current).collect(), next: page.next })
    }

    /// Sends a schedule a trigger, and returns once that has been dealt with. Returns false if this key has come
    /// before.
    async fn trigger(&self, id: &SessionId, key: String, signal: Signal) -> Result<bool> {
        let is_new =
            self.sessions.store.deliver(OutboxMessage { to: id.clone(), key, signal, fallback_for: None }).await?;
        self.sessions.actors.wake(id);
        self.sessions.actors.submit(id, Command::Tick).await.map(|_| is_new)
    }

    async fn find(&self, prefix: &str) -> Result<SessionId> {
        unique_match(
            "schedule",
            prefix,
            // `true` looks among schedules, and not among sessions.
            self.sessions.store.session_ids_with_prefix(&prefix.to_ascii_lowercase(), true).await?,
        )
    }

    /// The schedule's state, from its latest `schedule.saved`.
    async fn saved(&self, id: &SessionId) -> Result<drover_protocol::ScheduleSaved> {
        let latest = self.sessions.store.latest_events(id, &["schedule.saved"], None, 1).await?.items.pop();
        Ok(if let Some(EventData::ScheduleSaved(saved)) = latest.map(|event| event.data) {
            saved
        } else {
            Default::default()
        })
    }

    /// The settings of the schedule's runs, and its definition: as they were last `edited`, or else as they were created.
    async fn settings_and_definition(
        &self,
        id: &SessionId,
        edited: Option<Box<SessionCreated>>,
    ) -> Result<(SessionCreated, NewSchedule)> {
        let unreadable = || Error::internal(format!("the schedule {id} cannot be read"));
        let mut settings = match edited {
            Some(edited) => *edited,
            None => match self.sessions.store.events(id, 0, 1).await?.items.pop().map(|event| event.data) {
                Some(EventData::SessionCreated(created)) => created,
                _ => return Err(unreadable()),
            },
        };
        let definition = settings.schedule.take().ok_or_else(unreadable)?;
        Ok((settings, *definition))
    }

    /// The schedule as the API shows it, given its row.
    async fn describe(&self, Session { id, created_at, .. }: Session) -> Result<Schedule> {
        let saved = self.saved(&id).await?;
        let (_, definition) = self.settings_and_definition(&id, saved.edited).await?;
        // `saved.next` is the next due time, and `from` lists it with those after it.
        let next = Timing::of(&definition).map_err(Error::Internal)?.from(saved.next).take(SHOWN_TIMES).collect();
        Ok(Schedule {
            id,
            definition,
            paused: saved.paused,
            next,
            runs: saved.runs,
            open: saved.open.len() as u32,
            created_at,
            webhook_secret: None,
        })
    }
}

fn fill_in_defaults(new: &mut NewSchedule) {
    if new.timezone.is_none() {
        new.timezone = jiff::tz::TimeZone::system().iana_name().map(str::to_owned);
    }
    new.timeout_seconds.get_or_insert(DEFAULT_TIMEOUT_SECONDS);
}

fn check_timing(new: &NewSchedule) -> Result<()> {
    let timing = Timing::of(new).map_err(|why| bad_schedule(&why))?;
    let now = Timestamp::now();
    match timing {
        Timing::At(at) if at + LEEWAY < now => Err(bad_schedule(&format!("{at} is in the past"))),
        Timing::Cron(..) if timing.after(now, now).is_none() => {
            Err(bad_schedule("this cron pattern never matches a date"))
        }
        _ => Ok(()),
    }
}

/// Checks the prompt or the workflow, and gives a name that follows from it.
fn check_task(new: &NewSchedule) -> Result<String> {
    match (&new.prompt, &new.workflow) {
        (Some(prompt), None) if new.inputs.is_empty() => {
            checks::message(&NewMessage { verify: new.verify.clone(), ..NewMessage::new(prompt) })?;
            Ok(drover_session::clean_title(prompt).unwrap_or_default())
        }
        (None, Some(workflow)) if new.session_id.is_none() && new.verify.is_none() => Ok(workflow.clone()),
        _ => Err(bad_schedule(
            "give either a prompt or a workflow; a workflow may have inputs, but not session_id or verify",
        )),
    }
}

fn bad_schedule(why: &str) -> Error {
    Error::invalid("bad_schedule", why)
}
