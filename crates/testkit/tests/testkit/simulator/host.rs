//! The simulated store and machine, which outlive a crash, and one server's view of them.
//!
//! [`Host`] is the trait through which the real actors reach the clock, the store and the effects. [`Scripted`] plays
//! the effects, and a [`Process`] plays an external agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use drover_effects::EffectRunner;
use drover_protocol::{CallId, Event, EventData, OutboxMessage, Page, Session, SessionId, Timestamp};
use drover_runtime::actors::{Actors, Host};
use drover_session::{Effect, Log};
use drover_store::{Commit, DueSessions, Error, Fence, Result};
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::Instant};

use super::{agent::Scripted, changes::Repository, external::Process};

/// A crash or an error at a commit, before or after that has become durable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    ErrorBefore,
    ErrorAfter,
}

pub type Shared = Arc<Mutex<Outside>>;

/// All that is outside the server: the store, the executor, and the record of what has happened.
pub struct Outside {
    pub random: Rng,
    began: Instant,
    /// The faults to cause, by the number of the commit.
    faults: BTreeMap<usize, Fault>,
    /// Whether this run has children, jobs, checks, schedules and workflows.
    pub is_unattended: bool,
    /// Whether its sessions have hooks.
    pub has_hooks: bool,
    pub commits: usize,
    /// How many events the actors have read back from the logs.
    pub events_read: usize,
    /// Reading the outbox fails while this is set.
    pub is_outbox_broken: bool,
    head: u64,
    pub sessions: BTreeMap<SessionId, Stored>,
    pub incarnation: u32,
    /// The commands that this incarnation of the executor has started, and when each ends.
    pub commands: BTreeMap<CallId, Timestamp>,
    /// The external agents' processes, by their names.
    pub processes: BTreeMap<String, Process>,
    /// The repository of the sessions that have worktrees, and its forge.
    pub repository: Repository,
    /// Every command that any executor has started, and every model call.
    pub started: BTreeSet<(SessionId, Effect)>,
    /// The messages that a server has said are durable.
    pub accepted: Vec<(SessionId, String)>,
    /// The invariants that have been found broken.
    pub breaches: Vec<String>,
}

/// What the store holds for one session.
pub struct Stored {
    pub session: Session,
    pub log: Vec<Event>,
    /// The fold of the log, as it reads back from JSON.
    pub replayed: Log,
    pub wake_at: Option<Timestamp>,
    pub outbox_messages: Vec<OutboxMessage>,
}

impl Outside {
    pub fn new(seed: u64, faults: BTreeMap<usize, Fault>) -> Shared {
        let outside = Self {
            random: Rng::with_seed(seed),
            began: Instant::now(),
            faults,
            is_unattended: super::UNATTENDED.contains(&seed),
            has_hooks: seed % super::HOOKS_STRIDE == 1,
            commits: 0,
            events_read: 0,
            is_outbox_broken: false,
            head: 0,
            sessions: BTreeMap::new(),
            incarnation: 0,
            commands: BTreeMap::new(),
            processes: BTreeMap::new(),
            repository: Repository::default(),
            started: BTreeSet::new(),
            accepted: Vec::new(),
            breaches: Vec::new(),
        };
        Arc::new(Mutex::new(outside))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(1000) + self.began.elapsed()
    }

    /// Stores a new session. The fields of the JSON object `overrides` replace the default settings.
    pub fn create(&mut self, id: &SessionId, overrides: serde_json::Value) {
        let mut fields = json!({
            "id": id, "status": "idle", "cwd": "/", "agent": "native", "mode": "ask", "environment": "local", "turns": 0,
            "turn_after": 0, "usage": {}, "created_at": self.now(), "updated_at": self.now(),
        });
        for (name, value) in overrides.as_object().into_iter().flatten() {
            fields[name] = value.clone();
        }
        let session = serde_json::from_value(fields.clone()).expect("a session");
        let data = EventData::from_json("session.created", &fields.to_string()).expect("its first event");
        self.head += 1;
        let replayed = Log::begin(&data).expect("a state");
        let log = vec![Event { seq: self.head, session_id: Some(id.clone()), at: self.now(), data }];
        self.sessions.insert(id.clone(), Stored { session, log, replayed, wake_at: None, outbox_messages: Vec::new() });
    }

    /// Stores an outbox message, in place of any with the same key.
    pub fn post(&mut self, outbox_message: OutboxMessage) {
        let outbox_messages =
            &mut self.sessions.get_mut(&outbox_message.to).expect("a session that exists").outbox_messages;
        outbox_messages.retain(|earlier| earlier.key != outbox_message.key);
        outbox_messages.push(outbox_message);
    }

    /// Sometimes lets the executor die with the server. Returns how long the server stays down.
    pub fn finish_crash(&mut self) -> Duration {
        if self.random.u8(..4) == 0 {
            self.incarnation += 1;
            self.commands.clear();
        }
        Duration::from_millis(self.random.u64(..3000))
    }

    pub fn breach(&mut self, what: impl ToString) {
        self.breaches.push(what.to_string());
    }

    pub fn logs_as_text(&self) -> String {
        let events = self.sessions.values().flat_map(|stored| &stored.log);
        events.map(|event| format!("{}\n", json!(event))).collect()
    }

    fn append(&mut self, commit: Commit) -> Result<Fence> {
        let stored = self.sessions.get_mut(&commit.session.id).expect("a session that exists");
        if stored.fence() != commit.fence {
            return Err(Error::Conflict);
        }
        let mut turn_after = stored.session.turn_after;
        for (at, data) in commit.events {
            // As in the real store, a schedule's `turn_after` is the position before its latest saved state.
            if matches!(data, EventData::ScheduleSaved(_)) {
                turn_after = self.head;
            }
            let data = EventData::from_json(data.kind(), &data.to_json()?)?;
            self.breaches.extend(stored.replayed.apply(at, &data).err().map(|error| error.to_string()));
            self.head += 1;
            stored.log.push(Event { seq: self.head, session_id: Some(commit.session.id.clone()), at, data });
        }
        stored.session = Session { turn_after, ..commit.session };
        stored.wake_at = commit.wake_at;
        stored.outbox_messages.retain(|outbox_message| !commit.handled_messages.contains(&outbox_message.key));
        let fence = stored.fence();
        for new_child in commit.new_children {
            let Some((_, EventData::SessionCreated(created))) = new_child.events.first() else {
                unreachable!("a log must begin with session.created")
            };
            let id = new_child.session.id.clone();
            if self.sessions.contains_key(&id) {
                self.breach(format!("{id} was created twice"));
            }
            self.create(&id, json!(created));
            self.append(Commit::new(new_child.session, self.sessions[&id].fence(), new_child.events[1..].to_vec()))?;
        }
        for outbox_message in commit.outbox_messages {
            self.post(outbox_message);
        }
        Ok(fence)
    }
}

impl Stored {
    fn fence(&self) -> Fence {
        Fence { head: self.log.last().map_or(0, |event| event.seq), ..Fence::default() }
    }
}

/// One life of the server.
pub struct Node {
    outside: Shared,
    is_dead: AtomicBool,
    up_since: Timestamp,
    pub crashed: Arc<Notify>,
}

impl Node {
    pub fn new(outside: Shared) -> Self {
        let up_since = outside.lock().now();
        Self { outside, up_since, is_dead: AtomicBool::new(false), crashed: Arc::default() }
    }

    /// Waits as a real query would, so that other tasks run meanwhile. It never returns once the server has crashed.
    async fn wait_for_store(&self) {
        let delay = self.outside.lock().random.u64(..3);
        tokio::time::sleep(Duration::from_millis(delay)).await;
        if self.is_dead.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    }
}

#[async_trait]
impl Host for Node {
    fn now(&self) -> Timestamp {
        self.outside.lock().now()
    }

    fn runner(&self, _: &Arc<Actors>, session: &SessionId, _: u64) -> Box<dyn EffectRunner> {
        Box::new(Scripted { outside: self.outside.clone(), session: session.clone(), up_since: self.up_since })
    }

    async fn session(&self, id: &SessionId) -> Result<Option<(Session, Fence)>> {
        self.wait_for_store().await;
        Ok(self.outside.lock().sessions.get(id).map(|stored| (stored.session.clone(), stored.fence())))
    }

    async fn events(&self, id: &SessionId, after: u64) -> Result<Page<Event>> {
        let mut outside = self.outside.lock();
        let items: Vec<_> =
            outside.sessions[id].log.iter().filter(|event| event.seq > after).take(16).cloned().collect();
        outside.events_read += items.len();
        Ok(Page { items, next: None })
    }

    async fn draft(&self, _: &SessionId, _: u32) -> Result<String> {
        Ok("so far".into())
    }

    async fn commit(&self, commit: Commit) -> Result<Fence> {
        self.wait_for_store().await;
        let (fault, result) = {
            let mut outside = self.outside.lock();
            let fault = outside.faults.get(&outside.commits).copied();
            outside.commits += 1;
            let is_lost = matches!(fault, Some(Fault::CrashBefore | Fault::ErrorBefore));
            (fault, if is_lost { Err(Error::Full) } else { outside.append(commit) })
        };
        match fault {
            None => result,
            Some(Fault::ErrorBefore | Fault::ErrorAfter) => Err(Error::Failed("nobody knows if it was written".into())),
            Some(Fault::CrashBefore | Fault::CrashAfter) => {
                self.is_dead.store(true, Ordering::Relaxed);
                self.crashed.notify_one();
                std::future::pending().await
            }
        }
    }

    async fn quarantine(&self, id: &SessionId, error: String) -> Result<()> {
        self.outside.lock().breach(format!("{id} was set aside: {error}"));
        Ok(())
    }

    async fn outbox_messages(&self, id: &SessionId) -> Result<Vec<OutboxMessage>> {
        self.wait_for_store().await;
        if self.outside.lock().is_outbox_broken {
            return Err(Error::Failed("the outbox is broken".into()));
        }
        Ok(self.outside.lock().sessions[id]
            .outbox_messages
            .iter()
            .filter(|outbox_message| outbox_message.fallback_for.is_none())
            .cloned()
            .collect())
    }

    async fn wakeups(&self, now: Timestamp) -> Result<DueSessions> {
        self.wait_for_store().await;
        let outside = self.outside.lock();
        let times = outside.sessions.iter().filter_map(|(id, stored)| Some((id.clone(), stored.wake_at?)));
        let (due, later): (Vec<_>, Vec<_>) = times.partition(|(_, at)| *at <= now);
        let outbox_messages = outside
            .sessions
            .values()
            .flat_map(|stored| &stored.outbox_messages)
            .filter(|outbox_message| outbox_message.fallback_for.is_none());
        Ok(DueSessions {
            sessions: due.into_iter().map(|(id, _)| id).collect(),
            with_messages: outbox_messages.map(|outbox_message| outbox_message.to.clone()).collect(),
            next: later.into_iter().map(|(_, at)| at).min(),
        })
    }
}
