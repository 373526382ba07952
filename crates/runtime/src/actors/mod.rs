//! One actor for each session that has work, and none for any other.
//!
//! The [`Host`] is the actors' way to the clock, the store and the effects. `slots` bound how many children work at
//! once. A submission's `rules` are what an approval adds to the policy.

mod actor;
mod host;
mod resting;
mod slots;
mod summary;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_effects::{DeltaBuffers, DeltaHandle};
use drover_protocol::{Rule, Session, SessionId, Timestamp};
use drover_requests::{Error, Result};
use drover_session::Command;
use drover_store::{Blob, Sealed};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinHandle,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use host::Host;
pub(crate) use summary::{first_commit, summarise, summarise_change, summarise_log};

const MAILBOX_LENGTH: usize = 256;
/// How many times a submission is tried while its session moves between nodes.
const MAX_HOPS: usize = 5;
/// The pause before a failing store is tried again.
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// The longest single sleep. Sleeps do not count time spent suspended, nor see the clock being set, so a long one is
/// taken in parts.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// An input for a session, with what must be stored along with its events.
#[derive(Clone)]
pub struct Submission {
    pub input: Command,
    pub blobs: Vec<Blob>,
    pub secrets: Vec<Sealed>,
    pub rules: Vec<Rule>,
}

impl From<Command> for Submission {
    fn from(input: Command) -> Self {
        Self { input, blobs: Vec::new(), secrets: Vec::new(), rules: Vec::new() }
    }
}

/// The answer to a submission, once its events are durable.
pub struct Committed {
    pub session: Session,
    /// The session's head before those events. `None` if there were no events.
    pub after: Option<u64>,
}

/// Where the result of a submission is sent.
type Reply = oneshot::Sender<Result<Committed>>;
type Mail = (Submission, Reply);

/// The actor's end of its channels.
struct Mailbox {
    mail: mpsc::Receiver<Mail>,
    /// Changes when the store may have outbox messages for the session.
    wakeups: watch::Receiver<()>,
}

/// A running actor: the sending ends of its [`Mailbox`], and its task.
struct Running {
    mail: mpsc::Sender<Mail>,
    wakeups: watch::Sender<()>,
    task: JoinHandle<Option<()>>,
}

/// All the actors of this server.
pub struct Actors {
    host: Arc<dyn Host>,
    running: Mutex<BTreeMap<SessionId, Running>>,
    buffers: Arc<DeltaBuffers>,
    /// The states of the actors that have retired most recently.
    resting: Mutex<resting::Cache>,
    /// Notified when the store may have a new wake-up.
    wakeups_changed: Notify,
    slots: slots::Slots,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Actors {
    /// Resumes every session that has work, and from then on wakes each when it is due.
    pub fn start(host: Arc<dyn Host>) -> Arc<Self> {
        let actors = Arc::new(Self {
            host,
            running: Mutex::default(),
            buffers: Arc::default(),
            resting: Mutex::default(),
            wakeups_changed: Notify::new(),
            slots: slots::Slots::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        actors.spawn(Arc::clone(&actors).wake_when_due());
        actors
    }

    /// Returns once the events that follow from the submission are durable.
    pub async fn submit(self: &Arc<Self>, id: &SessionId, submission: impl Into<Submission>) -> Result<Committed> {
        use drover_store::Error::{Conflict, Elsewhere};
        let submission = submission.into();
        for _ in 0..MAX_HOPS {
            match self.enqueue(id, submission.clone()).await {
                // The session has changed since it was read, or another node has it. Either way nothing was written.
                Err(Error::Store(Conflict | Elsewhere)) => {
                    // This sends it to the session's node. `None` means that the session may be this node's by now.
                    if let Some(done) = self.host.forward(id, &submission).await? {
                        return Ok(done);
                    }
                }
                reply => return reply,
            }
        }
        let detail = "the session's node is offline, and this node could not take the session over; try again, or use a node \
             that has its environment and the secret key";
        Err(Error::Unavailable { code: "node_lost", detail: detail.into() })
    }

    async fn enqueue(self: &Arc<Self>, id: &SessionId, submission: Submission) -> Result<Committed> {
        let (reply, done) = oneshot::channel();
        self.with_actor(id, |actor| {
            actor.mail.try_send((submission, reply)).map_err(|refusal| match refusal {
                mpsc::error::TrySendError::Full(_) => Error::Busy,
                mpsc::error::TrySendError::Closed(_) => Error::Stopping,
            })
        })?;
        done.await.unwrap_or(Err(Error::Stopping))
    }

    /// Tells a session's actor that the store has outbox messages or work for it. If this is lost, the next read of the
    /// wake-ups finds them.
    pub fn wake(self: &Arc<Self>, id: &SessionId) {
        self.with_actor(id, |actor| actor.wakeups.send_replace(()));
    }

    /// Drops every actor wherever it stands. That is safe for the same reason that a crash is.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        *self.resting.lock() = resting::Cache::default();
    }

    /// Returns once the actors are being stopped.
    pub(crate) async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// How many sessions hold a task and memory.
    pub fn count(&self) -> usize {
        self.running.lock().len()
    }

    /// A handle on a session's deltas.
    pub(crate) fn delta_handle(&self, id: &SessionId) -> Arc<DeltaHandle> {
        self.buffers.handle_for(id)
    }

    pub(crate) fn has_actor(&self, id: &SessionId) -> bool {
        self.running.lock().contains_key(id)
    }

    pub(crate) fn sessions(&self) -> Vec<SessionId> {
        self.running.lock().keys().cloned().collect()
    }

    /// Has the wake-ups read from the store again, since they may have changed.
    pub(crate) fn recheck_wakeups(&self) {
        self.wakeups_changed.notify_one();
    }

    /// Aborts a session's actor, whatever it is doing.
    pub(crate) async fn abort_actor(&self, id: &SessionId) {
        let running = self.running.lock().remove(id);
        if let Some(Running { task, .. }) = running {
            task.abort();
            drop(task.await);
        }
    }

    /// Ends the actor and the streams of a session that has been deleted.
    pub(crate) async fn evict(&self, id: &SessionId) {
        self.abort_actor(id).await;
        drop(self.resting.lock().take(id));
        self.delta_handle(id).mark_deleted();
        // Whoever waited for it has a fallback reply now.
        self.wakeups_changed.notify_one();
    }

    /// Starts a task that ends when the actors stop.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(work))
    }

    /// Calls a function with the session's actor, which is started if need be.
    fn with_actor<T>(self: &Arc<Self>, id: &SessionId, enqueue: impl FnOnce(&Running) -> T) -> T {
        // Mail is posted under this lock, and an actor retires under it, so none is left in a dead mailbox.
        let mut running = self.running.lock();
        let actor = running.entry(id.clone()).or_insert_with(|| {
            let (mail, unread) = mpsc::channel(MAILBOX_LENGTH);
            let wakeups = watch::Sender::new(());
            let mailbox = Mailbox { mail: unread, wakeups: wakeups.subscribe() };
            Running { mail, wakeups, task: self.spawn(actor::run(Arc::clone(self), id.clone(), mailbox)) }
        });
        enqueue(actor)
    }

    /// Removes an actor from the running ones, unless it has mail. Returns whether it has been removed.
    fn retire(&self, id: &SessionId, mailbox: &Mailbox) -> bool {
        let mut running = self.running.lock();
        let empty = mailbox.mail.is_empty() && !mailbox.wakeups.has_changed().unwrap_or(false);
        if empty {
            running.remove(id);
        }
        empty
    }

    /// A background task that starts the actor of each session that is due.
    async fn wake_when_due(self: Arc<Self>) {
        loop {
            let next = match self.host.wakeups(self.host.now()).await {
                Ok(due) => {
                    for id in &due.sessions {
                        // Starting the actor is enough: it finds its work when it loads.
                        self.with_actor(id, |_| {});
                    }
                    for id in &due.with_messages {
                        self.wake(id);
                    }
                    due.next
                }
                Err(error) => {
                    tracing::error!("cannot read the sessions' timers: {error}");
                    Some(self.host.now() + STORE_PAUSE)
                }
            };
            tokio::select! {
                biased;
                () = self.wakeups_changed.notified() => {}
                () = self.sleep_towards(next) => {}
            }
        }
    }

    /// Sleeps until that time, or for a part of the way there.
    async fn sleep_towards(&self, due: Option<Timestamp>) {
        match due {
            Some(due) => tokio::time::sleep(due.since(self.host.now()).min(LONGEST_SLEEP)).await,
            None => std::future::pending().await,
        }
    }
}
