//! A session's actor: fold the log, then decide, commit and dispatch until nothing is under way.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use drover_effects::{DeltaWriter, EffectRunner, Live};
use drover_protocol::{
    EventData, Letter, Notice, Rule, Session, SessionCreated, SessionId, Status, Timestamp, TitleSet, TitleSource,
};
use drover_requests::{Error, Result};
use drover_session::{Effect, Input, Refusal, State};
use drover_store::{Blob, Commit, Fence, Sealed};
use futures_util::FutureExt;
use tokio::task::{AbortHandle, JoinSet};

use super::{
    Actors, Committed, Host, Mailbox, Reply, STORE_PAUSE, Submission,
    resting::{Resting, estimate_bytes},
    slots::Slot,
};

/// Inputs that are committed together, each with whoever waits for it.
type Batch = Vec<(Submission, Option<Reply>)>;

/// What has been decided, and is not yet durable.
#[derive(Default)]
struct Pending {
    events: Vec<(Timestamp, EventData)>,
    blobs: Vec<Blob>,
    secrets: Vec<Sealed>,
    rules: Vec<Rule>,
    letters: Vec<Letter>,
    /// The keys of the letters that have been dealt with.
    read: Vec<String>,
    /// Whoever waits for an input, each with whether that input has led to an event.
    replies: Vec<(Reply, Result<bool, Refusal>)>,
    /// Why nothing may be committed.
    fault: Option<Error>,
}

/// The actor's task. After a failure it begins again from the log.
pub(super) async fn run(actors: Arc<Actors>, id: SessionId, mut mailbox: Mailbox) {
    let live = actors.live(&id);
    loop {
        // An actor reads its letters whenever it has been loaded.
        mailbox.wakeups.mark_unchanged();
        let served = async { Actor::load(&actors, &id, &live).await?.serve(&mut mailbox).await };
        let error = match AssertUnwindSafe(served).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(_) => Error::SetAside("Drover panicked on it; see the server's log".into()),
        };
        if let Error::SetAside(reason) = &error {
            tracing::error!("session {id} is set aside: {reason}");
            drop(actors.host.set_aside(&id, reason.clone()).await);
        }
        // Either way there may be letters that nobody has been told of.
        actors.rescheduled.notify_one();
        while let Ok((_, reply)) = mailbox.mail.try_recv() {
            drop(reply.send(Err(error.clone())));
        }
        if let Error::Store(cause) = &error
            && !matches!(cause, drover_store::Error::Elsewhere)
        {
            // The commit may or may not have happened, so only the log can say what is to be done next.
            tracing::warn!("session {id} is held up: {cause}");
            live.notice(cause.to_string());
            tokio::time::sleep(STORE_PAUSE).await;
        } else if actors.retire(&id, &mailbox) {
            return;
        }
    }
}

struct Actor<'a> {
    actors: &'a Arc<Actors>,
    live: &'a Arc<Live>,
    runner: Box<dyn EffectRunner>,
    /// About how much memory the state and the runner take.
    bytes: u64,
    session: Session,
    /// The head and the epoch that the next commit expects to find.
    fence: Fence,
    state: State,
    under_way: BTreeMap<Effect, AbortHandle>,
    reports: JoinSet<(Effect, Input)>,
    /// Its place among the children that work at once. A child needs one to begin any work.
    slot: Option<Slot>,
    /// How many such places there are.
    slots: usize,
}

impl<'a> Actor<'a> {
    async fn load(actors: &'a Arc<Actors>, id: &SessionId, live: &'a Arc<Live>) -> Result<Self> {
        let (session, fence) = actors.host.session(id).await.map_err(damaged)?.ok_or_else(|| Error::no_session(id))?;
        let resting = actors.resting.lock().take(id);
        let Resting { state, runner, bytes, .. } = match resting {
            Some(resting) if (resting.fence.head, resting.fence.epoch) == (fence.head, fence.epoch) => resting,
            _ => {
                let (state, bytes) = replay(&*actors.host, &session, fence).await?;
                Resting { fence, state, runner: actors.host.runner(actors, id, fence.epoch), bytes }
            }
        };
        Ok(Self {
            actors,
            live,
            runner,
            bytes,
            session,
            fence,
            state,
            under_way: BTreeMap::new(),
            reports: JoinSet::new(),
            slot: None,
            slots: 0,
        })
    }

    async fn serve(mut self, mailbox: &mut Mailbox) -> Result<()> {
        let partial = match &self.state.step {
            Some(step) => self.actors.host.draft(&self.session.id, step.attempt).await?,
            None => String::new(),
        };
        let mut batch: Batch = vec![(Input::Loaded { partial }.into(), None)];
        mailbox.wakeups.mark_changed();
        loop {
            while let Ok((submission, reply)) = mailbox.mail.try_recv() {
                batch.push((submission, Some(reply)));
            }
            let mut pending = Pending::default();
            if mailbox.wakeups.borrow_and_update().has_changed() {
                let letters = self.actors.host.letters(&self.session.id).await;
                for letter in letters.inspect_err(|error| refuse(std::mem::take(&mut batch), error))? {
                    pending.read.push(letter.key);
                    // Nothing else may move a session whose log has come from a backup.
                    let place = if letter.notice == Notice::BackupRestored { 0 } else { batch.len() };
                    batch.insert(place, (Input::Notice(letter.notice).into(), None));
                }
            }
            self.decide(std::mem::take(&mut batch), &mut pending);
            self.commit(pending).await?;
            let lacks_slot = !self.dispatch();
            if self.under_way.is_empty() && !lacks_slot && self.actors.retire(&self.session.id, mailbox) {
                if self.state.wake_at().is_some() {
                    self.actors.rescheduled.notify_one();
                }
                self.runner.rest();
                let Self { actors, session, fence, state, runner, bytes, .. } = self;
                actors.resting.lock().put(session.id, Resting { fence, state, runner, bytes });
                return Ok(());
            }
            tokio::select! {
                biased;
                Some(report) = self.reports.join_next() => {
                    let reports = std::iter::successors(Some(report), |_| self.reports.try_join_next());
                    for (effect, input) in reports.flatten() {
                        self.under_way.remove(&effect);
                        batch.push((input.into(), None));
                    }
                }
                Some((submission, reply)) = mailbox.mail.recv() => batch.push((submission, Some(reply))),
                Ok(()) = mailbox.wakeups.changed() => mailbox.wakeups.mark_changed(),
                () = self.actors.slots.has_room(self.slots), if lacks_slot => {}
                () = self.actors.sleep_towards(self.state.wake_at()) => batch.push((Input::Tick.into(), None)),
            }
        }
    }

    fn decide(&mut self, batch: Batch, pending: &mut Pending) {
        for (mut submission, reply) in batch {
            if let (Input::Interrupt { partial }, Some(step)) = (&mut submission.input, &self.state.step) {
                *partial = self.live.text(&Effect::Step { attempt: step.attempt }, 0);
            }
            let world = self.runner.world(&self.state);
            self.slots = world.slots;
            let decided = self.state.handle(submission.input, &world).map(|decided| {
                let has_events = !decided.events.is_empty();
                pending.events.extend(decided.events.into_iter().map(|event| (world.now, event)));
                pending.letters.extend(decided.letters);
                pending.blobs.extend(submission.blobs);
                pending.secrets.extend(submission.secrets);
                pending.rules.extend(submission.rules);
                has_events
            });
            if let Err(Refusal::Broken(cause)) = &decided {
                pending.fault = Some(Error::SetAside(cause.to_string()));
            }
            pending.replies.extend(reply.map(|reply| (reply, decided)));
        }
    }

    /// Makes the events durable, and only then replies.
    async fn commit(&mut self, pending: Pending) -> Result<()> {
        let Pending { events, blobs, secrets, rules, letters, read, replies, fault } = pending;
        let mut outcome = fault.map_or(Ok(()), Err);
        let after = self.fence.head;
        if outcome.is_ok() && !(events.is_empty() && read.is_empty()) {
            let now = events.last().map_or(self.session.updated_at, |(now, _)| *now);
            self.session = summarise(self.session.id.clone(), &self.state, self.session.created_at, now);
            // A session with work is due at once, so that a restart resumes it.
            let wake_at = if self.effects().is_empty() { self.state.wake_at() } else { Some(Timestamp::default()) };

            let born = events.iter().filter_map(|(_, event)| {
                if let EventData::ChildStarted(child) = event { Some(child.clone()) } else { None }
            });
            let births = born
                .map(|child| first_commit(child.id, *child.settings, Some(child.title), now).map(|(commit, _)| commit))
                .collect::<Result<_>>()?;
            // A stand-in is due at once if its session has gone already.
            let addressed: Vec<_> = letters.iter().map(|letter| letter.to.clone()).collect();
            let commit = Commit {
                session: self.session.clone(),
                fence: self.fence,
                events: events.clone(),
                wake_at,
                blobs,
                secrets,
                rules,
                births,
                letters,
                read,
            };
            outcome = self.actors.host.commit(commit).await.map(|fence| self.fence = fence).map_err(Error::from);
            if outcome.is_ok() {
                tracing::debug!(session = %self.session.id, events = ?Vec::from_iter(events.iter().map(|(_, it)| it.kind())), "committed");
                self.bytes += events.iter().map(|(_, event)| estimate_bytes(event)).sum::<u64>();
                self.runner.committed(&events, &self.state);
                addressed.iter().for_each(|id| self.actors.wake(id));
            }
        }
        for (reply, decided) in replies {
            let done = outcome.clone().and(decided.map_err(Error::from));
            drop(reply.send(
                done.map(|has_events| Committed { session: self.session.clone(), after: has_events.then_some(after) }),
            ));
        }
        outcome
    }

    fn effects(&self) -> Vec<Effect> {
        self.state.effects(|tool| self.runner.reads_only(tool))
    }

    /// Makes what is under way match what the committed state wants. Says false if that must wait for a slot.
    fn dispatch(&mut self) -> bool {
        let wanted = self.effects();
        self.live.publish(self.fence.head, &wanted.iter().cloned().chain(self.state.shown()).collect::<Vec<_>>());
        self.under_way.extract_if(.., |effect, _| !wanted.contains(effect)).for_each(|(_, task)| task.abort());
        let lineage = &self.state.settings.lineage;
        let is_child = !lineage.ancestors.is_empty() && !lineage.is_reviewer && self.state.settings.workflow.is_none();
        let needs_slot = is_child && self.state.status() == Status::Running && !self.state.is_stopping();
        if !needs_slot {
            self.slot = None;
        } else if self.slot.is_none() {
            self.slot = self.actors.slots.take(self.slots);
        }
        if needs_slot && self.slot.is_none() {
            return false;
        }
        for effect in wanted {
            if !self.under_way.contains_key(&effect) {
                let deltas = DeltaWriter::new(Arc::clone(self.live), effect.clone());
                let work = AssertUnwindSafe(self.runner.perform(&effect, &self.state, deltas)).catch_unwind();
                let token = effect.clone();
                let task = self.reports.spawn(async move {
                    let panicked = |_| token.clone().failed("Drover hit a bug; see the server's log".into());
                    let input = work.await.unwrap_or_else(panicked);
                    (token, input)
                });
                self.under_way.insert(effect, task);
            }
        }
        true
    }
}

/// Folds a log up to the fence. Also says about how much memory that takes.
async fn replay(host: &dyn Host, session: &Session, fence: Fence) -> Result<(State, u64)> {
    let id = &session.id;
    let mut bytes = 0;
    let (mut state, mut head) = (None::<State>, 0);
    while head < fence.head {
        let events = host.events(id, head).await.map_err(damaged)?.items;
        head = events.last().ok_or_else(|| Error::SetAside(format!("event {} is missing", fence.head)))?.seq;
        for event in &events {
            bytes += estimate_bytes(&event.data);
            let folded = match (&mut state, &event.data) {
                (_, EventData::EventRemoved(_)) => return Err(Error::no_session(id)),
                (_, EventData::EventDamaged(damaged)) => Err(damaged.error.clone()),
                (Some(state), data) => state.apply(event.at, data).map_err(|error| error.to_string()),
                (None, data) => State::begin(data).map(|first| state = Some(first)).map_err(|error| error.to_string()),
            };
            folded.map_err(|error| Error::SetAside(format!("event {}: {error}", event.seq)))?;
            if event.seq < session.turn_after && state.as_ref().is_some_and(|state| state.settings.schedule.is_some()) {
                // A schedule's latest `schedule.saved` stands for all before it, and follows this position.
                head = session.turn_after;
                break;
            }
        }
    }
    let state = state.ok_or_else(|| Error::SetAside("it has no events".into()))?;
    Ok((state, bytes))
}

/// A log that cannot be read sets its session aside.
fn damaged(error: drover_store::Error) -> Error {
    match error {
        drover_store::Error::Damaged(cause) => Error::SetAside(cause),
        other => other.into(),
    }
}

/// Tells whoever waits for these inputs why they were not taken.
fn refuse(batch: Batch, error: &drover_store::Error) {
    for reply in batch.into_iter().filter_map(|(_, reply)| reply) {
        drop(reply.send(Err(error.clone().into())));
    }
}

/// A new session's first commit, and the state that it leads to.
pub(crate) fn first_commit(
    id: SessionId,
    created: SessionCreated,
    title: Option<String>,
    now: Timestamp,
) -> Result<(Commit, State)> {
    let (mut state, mut events) = (State::new(created.clone()), vec![(now, created.into())]);
    if let Some(title) = title {
        let named = TitleSet { title, source: TitleSource::User, error: None, usage: None }.into();
        state.apply(now, &named).map_err(Error::internal)?;
        events.push((now, named));
    }
    Ok((Commit::new(summarise(id, &state, now, now), Fence::default(), events), state))
}

/// A session as the API shows it. The store fills in what depends on positions.
pub(crate) fn summarise(id: SessionId, state: &State, created_at: Timestamp, updated_at: Timestamp) -> Session {
    let settings = &state.settings;
    Session {
        id,
        status: state.status(),
        parent_id: settings.lineage.ancestors.last().map(|parent| parent.id.clone()),
        ancestors: settings.lineage.ancestors.clone(),
        schedule_id: settings.lineage.schedule_id.clone(),
        title: state.title().map(str::to_owned),
        cwd: settings.cwd.clone(),
        agent: settings.agent.clone(),
        model: settings.model.clone(),
        mode: settings.mode,
        effort: settings.effort,
        environment: settings.environment.clone(),
        worktree: settings.worktree.clone(),
        forked_from: state.forked_from.clone(),
        turns: state.turns,
        turn_after: 0,
        outcome: state.standing_outcome(),
        rewound: state.is_rewound(),
        usage: state.usage,
        created_at,
        updated_at,
        error: None,
        snippet: None,
        node: None,
        pinned: false,
        notice: None,
    }
}
