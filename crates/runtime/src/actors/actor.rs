//! A session's actor: fold the log, then decide, commit and dispatch until nothing is under way.
//!
//! A [`Log`] is the replayed state of a session or a schedule. A [`Submission`] is a command with the blobs and secrets
//! to store beside its events. A slot is one of the limited places for children that work at once.
//!
//! `resting` is the cache of retired actors' states. The `delta_handle` is where the session's deltas are shared with
//! its readers. `rules` are what an approval adds to the policy. `external_work` is what an external agent carries out
//! itself, which has deltas but no task here.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use drover_effects::{DeltaHandle, DeltaWriter, EffectRunner};
use drover_protocol::{EventData, OutboxMessage, Rule, Session, SessionId, Signal, Status, Timestamp, WorktreeChange};
use drover_requests::{Error, Result};
use drover_session::{Command, Decision, Effect, Input, Log, Refusal, Report, State};
use drover_store::{Blob, Commit, Fence, Sealed};
use futures_util::FutureExt;
use tokio::task::{AbortHandle, JoinSet};

use super::{
    Actors, Committed, Host, Mailbox, Reply, STORE_PAUSE, Submission,
    resting::{RetiredActor, estimate_bytes},
    slots::Slot,
    summary::{first_commit, is_upkeep, summarise_change, summarise_log},
};

/// Inputs that are committed together.
type Batch = Vec<Queued>;

enum Queued {
    /// A caller's command, and where its reply goes.
    Submitted(Submission, Reply),
    /// An input that nobody waits for.
    Internal(Input),
}

impl Queued {
    fn internal(input: impl Into<Input>) -> Self {
        Self::Internal(input.into())
    }
}

/// What has been decided, and is not yet durable.
#[derive(Default)]
struct Pending {
    events: Vec<(Timestamp, EventData)>,
    blobs: Vec<Blob>,
    secrets: Vec<Sealed>,
    rules: Vec<Rule>,
    outbox_messages: Vec<OutboxMessage>,
    /// The keys of the outbox messages that have been dealt with.
    handled_messages: Vec<String>,
    /// Whoever waits for an input, each with whether that input has led to an event.
    replies: Vec<(Reply, Result<bool, Refusal>)>,
    /// The error that forbids this commit, if a decision has broken the state.
    fault: Option<Error>,
}

/// The actor's task. After a failure it begins again from the log.
pub(super) async fn run(actors: Arc<Actors>, id: SessionId, mut mailbox: Mailbox) {
    let delta_handle = actors.delta_handle(&id);
    loop {
        // An actor reads its outbox messages whenever it has been loaded.
        mailbox.wakeups.mark_unchanged();
        let served = async { Actor::load(&actors, &id, &delta_handle).await?.serve(&mut mailbox).await };
        let error = match AssertUnwindSafe(served).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(_) => Error::Quarantined("Drover hit a bug while loading it; see the server's log".into()),
        };
        if let Error::Quarantined(reason) = &error {
            // The reason may quote an event.
            tracing::error!(
                "session {id} is set aside because its log cannot be replayed; `drover sessions show {id}` says why"
            );
            drop(actors.host.quarantine(&id, reason.clone()).await);
        }
        // Either way there may be outbox messages that nobody has been told of.
        actors.wakeups_changed.notify_one();
        while let Ok((_, reply)) = mailbox.mail.try_recv() {
            drop(reply.send(Err(error.clone())));
        }
        // `Elsewhere` means that another node has the session.
        if let Error::Store(cause) = &error
            && !matches!(cause, drover_store::Error::Elsewhere)
        {
            // The commit may or may not have happened, so only the log can say what is to be done next.
            tracing::warn!("session {id} is blocked: {cause}");
            delta_handle.show_notice(cause.to_string());
            tokio::time::sleep(STORE_PAUSE).await;
        } else if actors.retire(&id, &mailbox) {
            return;
        }
    }
}

struct Actor<'a> {
    actors: &'a Arc<Actors>,
    delta_handle: &'a Arc<DeltaHandle>,
    runner: Box<dyn EffectRunner>,
    /// About how much memory the state and the runner take.
    bytes: u64,
    session: Session,
    /// The summary of its change that this actor has last committed, with no time in it.
    change: Option<WorktreeChange>,
    /// The head and the epoch that the next commit expects to find.
    fence: Fence,
    log: Log,
    /// The task of each effect that is running.
    under_way: BTreeMap<Effect, AbortHandle>,
    reports: JoinSet<(Effect, Report)>,
    /// Its slot, if it is a child at work. A child needs one to begin any work.
    slot: Option<Slot>,
    /// How many slots there are in all.
    max_slots: usize,
}

impl<'a> Actor<'a> {
    /// Loads a session from the cache of retired actors, or else by replaying its log.
    async fn load(actors: &'a Arc<Actors>, id: &SessionId, delta_handle: &'a Arc<DeltaHandle>) -> Result<Self> {
        let (session, fence) =
            actors.host.session(id).await.map_err(quarantine_if_damaged)?.ok_or_else(|| Error::no_session(id))?;
        let resting = actors.resting.lock().take(id);
        let RetiredActor { log, runner, bytes, .. } = match resting {
            Some(resting) if (resting.fence.head, resting.fence.epoch) == (fence.head, fence.epoch) => resting,
            _ => {
                let (log, bytes) = replay(&*actors.host, &session, fence).await?;
                RetiredActor { fence, log, runner: actors.host.runner(actors, id, fence.epoch), bytes }
            }
        };
        Ok(Self {
            actors,
            delta_handle,
            runner,
            bytes,
            session,
            change: None,
            fence,
            log,
            under_way: BTreeMap::new(),
            reports: JoinSet::new(),
            slot: None,
            max_slots: 0,
        })
    }

    /// The main loop. It returns when the actor retires.
    async fn serve(mut self, mailbox: &mut Mailbox) -> Result<()> {
        // A model call that the log shows in flight has died. `partial` is the text that it had saved.
        let partial = match self.step_in_flight() {
            Some(attempt) => self.actors.host.draft(&self.session.id, attempt).await?,
            None => String::new(),
        };
        let mut batch: Batch = vec![Queued::internal(Report::Loaded { partial })];
        mailbox.wakeups.mark_changed();
        loop {
            while let Ok((submission, reply)) = mailbox.mail.try_recv() {
                batch.push(Queued::Submitted(submission, reply));
            }
            let mut pending = Pending::default();
            // `wakeups` changes when the store may have outbox messages for this session.
            if mailbox.wakeups.borrow_and_update().has_changed() {
                let outbox_messages = self.actors.host.outbox_messages(&self.session.id).await;
                for outbox_message in outbox_messages.inspect_err(|error| refuse(std::mem::take(&mut batch), error))? {
                    pending.handled_messages.push(outbox_message.key);
                    // A session whose log has come from a backup must end its work before any other input resumes it.
                    let place = if outbox_message.signal == Signal::BackupRestored { 0 } else { batch.len() };
                    batch.insert(place, Queued::internal(Report::Signal(outbox_message.signal)));
                }
            }
            self.decide(std::mem::take(&mut batch), &mut pending);
            self.commit(pending).await?;
            let lacks_slot = !self.dispatch();
            // `retire` takes this actor off the running ones, unless something has come into its mailbox meanwhile.
            if self.under_way.is_empty() && !lacks_slot && self.actors.retire(&self.session.id, mailbox) {
                // `wake_at` is the session's timer. From now on the task that starts due sessions has to watch it.
                if self.log.wake_at().is_some() {
                    self.actors.wakeups_changed.notify_one();
                }
                self.runner.on_retire();
                let Self { actors, session, fence, log, runner, bytes, .. } = self;
                actors.resting.lock().put(session.id, RetiredActor { fence, log, runner, bytes });
                return Ok(());
            }
            tokio::select! {
                biased;
                Some(report) = self.reports.join_next() => {
                    let reports = std::iter::successors(Some(report), |_| self.reports.try_join_next());
                    for (effect, report) in reports.flatten() {
                        self.under_way.remove(&effect);
                        batch.push(Queued::internal(report));
                    }
                }
                Some((submission, reply)) = mailbox.mail.recv() => batch.push(Queued::Submitted(submission, reply)),
                Ok(()) = mailbox.wakeups.changed() => mailbox.wakeups.mark_changed(),
                () = self.actors.slots.wait_for_room(self.max_slots), if lacks_slot => {}
                () = self.actors.sleep_towards(self.log.wake_at()) => batch.push(Queued::internal(Command::Tick)),
            }
        }
    }

    /// The attempt of the model call that the log shows in flight.
    fn step_in_flight(&self) -> Option<u32> {
        Some(self.log.as_session()?.steps.current.as_ref()?.attempt)
    }

    fn decide(&mut self, batch: Batch, pending: &mut Pending) {
        for queued in batch {
            match queued {
                // Nobody waits to hear of a refusal.
                Queued::Internal(input) => drop(self.handle(input, pending)),
                Queued::Submitted(submission, reply) => self.handle_submission(submission, reply, pending),
            }
        }
    }

    fn handle_submission(&mut self, mut submission: Submission, reply: Reply, pending: &mut Pending) {
        if let Command::Interrupt { partial } = &mut submission.input
            && let Some(attempt) = self.step_in_flight()
        {
            *partial = self.delta_handle.text(&Effect::Step { attempt }, 0);
        }
        let decided = self.handle(submission.input.into(), pending);
        if decided.is_ok() {
            pending.blobs.extend(submission.blobs);
            pending.secrets.extend(submission.secrets);
            pending.rules.extend(submission.rules);
        }
        pending.replies.push((reply, decided));
    }

    /// Adds what follows from an input to `pending`. Returns whether that includes any event.
    fn handle(&mut self, input: Input, pending: &mut Pending) -> Result<bool, Refusal> {
        let world = self.runner.world(&self.log);
        self.max_slots = world.max_working_children;
        let decided = self.log.handle(input, &world);
        // `Broken` means that an event did not fit the state. After any other refusal the state is still fit for use.
        if let Err(Refusal::Broken(cause)) = &decided {
            pending.fault = Some(Error::Quarantined(cause.to_string()));
        }
        let Decision { events, outbox_messages } = decided?;
        let has_events = !events.is_empty();
        pending.events.extend(events.into_iter().map(|event| (world.now, event)));
        pending.outbox_messages.extend(outbox_messages);
        Ok(has_events)
    }

    /// Makes the events durable, and only then replies.
    async fn commit(&mut self, pending: Pending) -> Result<()> {
        let Pending { events, blobs, secrets, rules, outbox_messages, handled_messages, replies, fault } = pending;
        let mut outcome = fault.map_or(Ok(()), Err);
        let after = self.fence.head;
        if outcome.is_ok() && !(events.is_empty() && handled_messages.is_empty()) {
            let now = events.last().map_or(self.session.updated_at, |(now, _)| *now);
            let is_upkeep = is_upkeep(&self.log, &events);
            let updated_at = if is_upkeep { self.session.updated_at } else { now };
            self.session = summarise_log(self.session.id.clone(), &self.log, self.session.created_at, updated_at);
            // A session with work is due at once, so that a restart resumes it.
            let at_once = Timestamp::default();
            let wake_at = if self.effects().is_empty() { self.log.wake_at() } else { Some(at_once) };

            let started_children = events.iter().filter_map(|(_, event)| {
                if let EventData::ChildStarted(child) = event { Some(child.clone()) } else { None }
            });
            let new_children = started_children
                .map(|child| first_commit(child.id, *child.settings, Some(child.title), now).map(|(commit, _)| commit))
                .collect::<Result<_>>()?;
            // The addressees are woken after the commit. A fallback reply is due at once if its session has gone.
            let addressed: Vec<_> = outbox_messages.iter().map(|outbox_message| outbox_message.to.clone()).collect();
            let commit = Commit {
                session: self.session.clone(),
                change: self.changed_summary(now),
                is_upkeep,
                fence: self.fence,
                events: events.clone(),
                wake_at,
                blobs,
                secrets,
                rules,
                new_children,
                outbox_messages,
                handled_messages,
            };
            outcome = self.actors.host.commit(commit).await.map(|fence| self.fence = fence).map_err(Error::from);
            if outcome.is_ok() {
                tracing::debug!(session = %self.session.id, events = ?Vec::from_iter(events.iter().map(|(_, it)| it.kind())), "committed");
                self.bytes += events.iter().map(|(_, event)| estimate_bytes(event)).sum::<u64>();
                self.runner.committed(&events, &self.log);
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

    /// The summary of the session's change, unless that is as it was at the last commit.
    fn changed_summary(&mut self, now: Timestamp) -> Option<WorktreeChange> {
        let change = summarise_change(&self.session.id, &self.log, Timestamp::default());
        if change == self.change {
            return None;
        }
        self.change.clone_from(&change);
        Some(WorktreeChange { updated_at: now, ..change? })
    }

    fn effects(&self) -> Vec<Effect> {
        self.log.effects(|tool| self.runner.reads_only(tool))
    }

    /// Starts the effects that the committed state calls for, and aborts the others. Returns false if none can start
    /// until a slot is free.
    fn dispatch(&mut self) -> bool {
        let wanted = self.effects();
        let external = self.log.as_session().map(State::external_work).unwrap_or_default();
        self.delta_handle.publish(self.fence.head, &[wanted.as_slice(), &external].concat());
        self.under_way.extract_if(.., |effect, _| !wanted.contains(effect)).for_each(|(_, task)| task.abort());
        let needs_slot = self.log.as_session().is_some_and(needs_slot);
        if !needs_slot {
            self.slot = None;
        } else if self.slot.is_none() {
            self.slot = self.actors.slots.take(self.max_slots);
        }
        if needs_slot && self.slot.is_none() {
            return false;
        }
        for effect in wanted {
            if !self.under_way.contains_key(&effect) {
                let deltas = DeltaWriter::new(Arc::clone(self.delta_handle), effect.clone());
                let work = AssertUnwindSafe(self.runner.perform(&effect, &self.log, deltas)).catch_unwind();
                let reported_effect = effect.clone();
                let task = self.reports.spawn(async move {
                    let panicked = |_| reported_effect.clone().failed("Drover hit a bug; see the server's log".into());
                    let report = work.await.unwrap_or_else(panicked);
                    (reported_effect, report)
                });
                self.under_way.insert(effect, task);
            }
        }
        true
    }
}

/// Whether the session is a child at work, of which only so many may be at once.
fn needs_slot(state: &State) -> bool {
    let lineage = &state.settings.lineage;
    let is_child = !lineage.ancestors.is_empty() && !lineage.is_reviewer && !state.is_workflow_run();
    // A parent keeps its slot while it waits for a child's worktree to close, so closing one must take none.
    let is_closing = state.settings.worktree.is_some() && state.has_change_ended();
    is_child && state.status() == Status::Running && !state.is_stopping() && !is_closing
}

/// Folds a log up to the fence. Also says about how much memory that takes.
async fn replay(host: &dyn Host, session: &Session, fence: Fence) -> Result<(Log, u64)> {
    let id = &session.id;
    let mut bytes = 0;
    let mut log = None::<Log>;
    let mut head = 0;
    while head < fence.head {
        let events = host.events(id, head).await.map_err(quarantine_if_damaged)?.items;
        head = events.last().ok_or_else(|| Error::Quarantined(format!("event {} is missing", fence.head)))?.seq;
        for event in &events {
            bytes += estimate_bytes(&event.data);
            let folded = match (&mut log, &event.data) {
                (_, EventData::EventRemoved(_)) => return Err(Error::no_session(id)),
                (_, EventData::EventDamaged(damaged)) => Err(damaged.error.clone()),
                (Some(log), data) => log.apply(event.at, data).map_err(|error| error.to_string()),
                (None, data) => Log::begin(data).map(|first| log = Some(first)).map_err(|error| error.to_string()),
            };
            folded.map_err(|error| Error::Quarantined(format!("event {}: {error}", event.seq)))?;
            if event.seq < session.turn_after && matches!(log, Some(Log::Schedule(_))) {
                // A schedule's latest `schedule.saved` stands for all before it, and follows this position.
                head = session.turn_after;
                break;
            }
        }
    }
    let log = log.ok_or_else(|| Error::Quarantined("it has no events".into()))?;
    Ok((log, bytes))
}

/// Converts a store's error. A log that cannot be read quarantines its session.
fn quarantine_if_damaged(error: drover_store::Error) -> Error {
    match error {
        drover_store::Error::Damaged(cause) => Error::Quarantined(cause),
        other => other.into(),
    }
}

/// Sends `error` to all who wait for an input of this batch.
fn refuse(batch: Batch, error: &drover_store::Error) {
    for queued in batch {
        if let Queued::Submitted(_, reply) = queued {
            drop(reply.send(Err(error.clone().into())));
        }
    }
}
