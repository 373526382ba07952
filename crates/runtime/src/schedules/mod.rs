//! What people ask of schedules. Each is a log with an actor, as a session is.

mod webhook;

use drover_effects::checks;
use drover_protocol::{
    BlobId, EventData, Letter, NewSchedule, Notice, Page, PlaceQuery, SCHEDULE, Schedule, ScheduleRun, Session,
    SessionCreated, SessionId, SessionQuery, Timestamp,
};
use drover_requests::{Error, Result, Seed, ids::only, limits::page_length};
use drover_session::{Command, schedule::Timing};

use crate::Sessions;

pub use webhook::Signature;

const USUAL_TIMEOUT: u32 = 2 * 60 * 60;
const SHOWN_TIMES: usize = 5;
/// So that `at` can be now, whatever the request's delay and the client's clock.
const LEEWAY: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone)]
pub struct Schedules(pub(crate) Sessions);

impl Schedules {
    pub async fn create(&self, mut new: NewSchedule, seed: Seed) -> Result<Schedule> {
        let (sessions, id, unfit) =
            (&self.0, SessionId::from_bits(seed.0), |why: &str| Error::invalid("bad_schedule", why));
        new.timezone = new.timezone.or_else(|| jiff::tz::TimeZone::system().iana_name().map(str::to_owned));
        new.timeout_seconds.get_or_insert(USUAL_TIMEOUT);
        let (timing, now) = (Timing::of(&new).map_err(|why| unfit(&why))?, Timestamp::now());
        match timing {
            Timing::At(at) if at + LEEWAY < now => return Err(unfit(&format!("{at} has passed"))),
            Timing::Cron(..) if timing.after(now, now).is_none() => {
                return Err(unfit("this cron pattern never comes true"));
            }
            _ => {}
        }
        let what = match (&new.prompt, &new.workflow) {
            (Some(prompt), None) if new.inputs.is_empty() => {
                checks::content(&drover_protocol::NewMessage {
                    verify: new.verify.clone(),
                    ..drover_protocol::NewMessage::new(prompt)
                })?;
                drover_session::clean_title(prompt).unwrap_or_default()
            }
            (None, Some(workflow)) if new.session_id.is_none() && new.verify.is_none() => workflow.clone(),
            _ => return Err(unfit("give a prompt; or a workflow, with its inputs and with no session_id or verify")),
        };
        new.name = Some(checks::title(new.name.as_deref().unwrap_or(&what))?);
        let (own, secret) = match (&mut new.session, &mut new.session_id) {
            (Some(session), None) => {
                let (own, secret) = sessions
                    .builder
                    .settle(drover_protocol::NewSession { worktree: false, ..session.clone() }, &id)
                    .await?;
                // A later change of the defaults must not widen its runs.
                (session.mode, session.cwd, session.env) = (Some(own.mode), own.cwd.clone(), None);
                (own, secret)
            }
            (None, Some(standing)) => {
                let (whole, state) = sessions.replay(standing.as_str()).await?;
                if state.settings.workflow.is_some() {
                    return Err(unfit("a workflow's run takes no messages"));
                }
                *standing = whole;
                (
                    SessionCreated {
                        mode: state.mode(),
                        env: None,
                        worktree: None,
                        lineage: Default::default(),
                        ..state.settings
                    },
                    None,
                )
            }
            _ => return Err(unfit("give either session or session_id")),
        };
        if let Some(workflow) = &new.workflow {
            let place = PlaceQuery {
                cwd: Some(own.cwd.clone()),
                environment: Some(own.environment.clone()),
                ..PlaceQuery::default()
            };
            let (extension_set, mut inputs) = (sessions.extensions.extension_set_at(&place).await?, new.inputs.clone());
            if let Some(kind) = extension_set.payload_type(workflow).await?.filter(|_| new.webhook) {
                inputs.entry("payload").or_insert(if kind == "array" { "[]" } else { "{}" }.into());
            }
            extension_set.pin(workflow, inputs).await?;
        }
        let webhook_secret = new.webhook.then(|| self.secret(&id)).transpose()?;
        let created = SessionCreated { agent: SCHEDULE.to_owned(), schedule: Some(new.into()), ..own };
        Ok(Schedule {
            webhook_secret,
            ..self.describe(sessions.open(id, created, None, secret, Some(Command::Pause(false))).await?).await?
        })
    }

    pub async fn list(&self, after: Option<String>, limit: Option<u32>) -> Result<Page<Schedule>> {
        let query = SessionQuery { agent: Some(SCHEDULE.to_owned()), after, ..SessionQuery::default() };
        let (Page { items: logs, next }, mut items) =
            (self.0.store.sessions(query, page_length(limit)).await?, Vec::new());
        for log in logs {
            items.extend(self.describe(log).await.inspect_err(|error| tracing::error!("{error}")).ok());
        }
        Ok(Page { items, next })
    }

    pub async fn get(&self, id: &str) -> Result<Schedule> {
        let id = self.find(id).await?;
        self.describe(
            self.0.store.session(&id).await?.ok_or_else(|| Error::NotFound { what: "schedule", id: id.to_string() })?.0,
        )
        .await
    }

    pub async fn pause(&self, id: &str, paused: bool) -> Result<Schedule> {
        self.0.actors.submit(&self.find(id).await?, Command::Pause(paused)).await?;
        self.get(id).await
    }

    /// The runs that are under way go on.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let id = self.find(id).await?;
        self.0.store.remove(&id, Timestamp::now()).await?;
        self.0.actors.evict(&id).await;
        Ok(self.0.store.purge(&id).await?)
    }

    /// Its `overlap` holds for this too.
    pub async fn run_now(&self, id: &str, seed: Seed) -> Result<ScheduleRun> {
        self.trigger(&self.find(id).await?, format!("now {:x}", seed.0), None).await?;
        self.runs(id, None, None)
            .await?
            .items
            .into_iter()
            .next()
            .ok_or_else(|| Error::internal("the run has left no trace"))
    }

    /// Each run as it stands, the latest first.
    pub async fn runs(&self, id: &str, after: Option<String>, limit: Option<u32>) -> Result<Page<ScheduleRun>> {
        let (id, is_first) = (self.find(id).await?, after.is_none());
        let page = self.0.store.latest_events(&id, &["schedule.progressed"], after, page_length(limit)).await?;
        let mut latest = std::collections::BTreeMap::new();
        for event in page.items {
            if let EventData::ScheduleProgressed(run) = event.data {
                latest.entry(run.number).or_insert(run);
            }
        }
        // A run that has moved on is on an earlier page, if there is one.
        let open = self.saved(&id).await?.open;
        let stands = |run: &ScheduleRun| {
            is_first
                || !matches!(run.status, drover_protocol::RunStatus::Pending | drover_protocol::RunStatus::Running)
                || open.iter().any(|open| open.number == run.number && open.status == run.status)
        };
        Ok(Page { items: latest.into_values().rev().filter(stands).collect(), next: page.next })
    }

    /// Returns once the schedule has dealt with it. Says false if this key has come before.
    async fn trigger(&self, id: &SessionId, key: String, payload: Option<BlobId>) -> Result<bool> {
        let is_new = self
            .0
            .store
            .deliver(Letter { to: id.clone(), key, notice: Notice::Trigger { payload }, unless: None })
            .await?;
        self.0.actors.wake(id);
        self.0.actors.submit(id, Command::Tick).await.map(|_| is_new)
    }

    async fn find(&self, prefix: &str) -> Result<SessionId> {
        only("schedule", prefix, self.0.store.sessions_from(&prefix.to_ascii_lowercase(), true).await?)
    }

    async fn saved(&self, id: &SessionId) -> Result<drover_protocol::ScheduleSaved> {
        let latest = self.0.store.latest_events(id, &["schedule.saved"], None, 1).await?.items.pop();
        Ok(if let Some(EventData::ScheduleSaved(saved)) = latest.map(|event| event.data) {
            saved
        } else {
            Default::default()
        })
    }

    async fn describe(&self, Session { id, created_at, .. }: Session) -> Result<Schedule> {
        let Some(EventData::SessionCreated(SessionCreated { schedule: Some(definition), .. })) =
            self.0.store.events(&id, 0, 1).await?.items.pop().map(|event| event.data)
        else {
            return Err(Error::internal(format!("the schedule {id} cannot be read")));
        };
        let saved = self.saved(&id).await?;
        let next = Timing::of(&definition).map_err(Error::Internal)?.from(saved.next).take(SHOWN_TIMES).collect();
        Ok(Schedule {
            id,
            definition: *definition,
            paused: saved.paused,
            next,
            runs: saved.runs,
            open: saved.open.len() as u32,
            created_at,
            webhook_secret: None,
        })
    }
}
