//! The log, its projections and its timers. It knows nothing of what events lead to.
//!
//! This crate is internal: its API may change in any release.
//!
//! Each query is written once, as a closure over `sql::Sql`, in the SQL that SQLite and PostgreSQL share. A backend
//! brings the connections that `workers` runs them on, its own migrations, and full-text search.

mod blobs;
mod changes;
mod commands;
mod commit;
mod continuations;
mod copy;
mod deletion;
mod devices;
mod drafts;
mod error;
mod events;
mod fork;
mod hints;
mod interactions;
mod key_values;
mod keys;
mod log;
mod node_rpc;
mod nodes;
mod notifications;
mod outbox;
mod policy;
mod postgres;
mod receipts;
mod restore;
mod search;
mod search_merge;
mod secrets;
mod sessions;
mod sql;
mod sqlite;
mod usage;
mod wakeups;
mod workers;

use std::{path::Path, sync::Arc};

pub use blobs::{Blob, Sealed};
pub use commands::RunningJob;
pub use commit::{Commit, Fence};
pub use continuations::{Continuation, Retention};
pub use error::{Error, Result};
pub use fork::Source;
pub use hints::Topic;
use hints::{Hints, Topics};
pub use key_values::KeyValue;
pub use keys::KeyClash;
pub use node_rpc::{PolledRpcs, RpcResult};
pub use nodes::Lease;
pub use postgres::Address;
pub use receipts::Receipt;
pub use restore::{Position, RestoreCheck};
pub use secrets::SealedSecret;
pub use sessions::Counts;
use sql::Sql;
use tokio::sync::{oneshot, watch};
pub use usage::Scope;
pub use wakeups::DueSessions;
use workers::{Access, Connection, Queues, ReportCommit, Write};

/// The node that owns every session of a store that has only one.
const ONLY_NODE: &str = "local";

/// A handle on the store, cheap to clone.
#[derive(Clone)]
pub struct Store {
    id: Arc<str>,
    node: Arc<str>,
    queues: Queues,
    hints: Arc<Hints>,
}

impl Store {
    /// Opens or creates the SQLite file and migrates it. One from a newer release is refused, untouched.
    pub async fn open(path: &Path) -> Result<Self> {
        let hints = Arc::<Hints>::default();
        Self::new(ONLY_NODE.into(), sqlite::open(path, hints.clone())?, hints).await
    }

    /// Connects to PostgreSQL and migrates it, as one node among any number.
    pub async fn connect(address: Address, node: &str) -> Result<Self> {
        let hints = Arc::<Hints>::default();
        Self::new(node.into(), postgres::open(address, node.into(), hints.clone()).await?, hints).await
    }

    async fn new(node: Arc<str>, queues: Queues, hints: Arc<Hints>) -> Result<Self> {
        let store = Self { id: "".into(), node, queues, hints };
        let (id, head) = store.identity().await?;
        store.hints.notify(head, Topics::default());
        Ok(Self { id: id.into(), ..store })
    }

    async fn identity(&self) -> Result<(String, u64)> {
        let row =
            self.read(|sql| sql.query_one("SELECT id, head FROM store", &[], |row| Ok((row.get(0)?, row.get(1)?))));
        row.await?.ok_or_else(|| Error::Damaged("it has no id".into()))
    }

    /// Fails unless the database answers.
    pub async fn ping(&self) -> Result<()> {
        self.identity().await.map(drop)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// This node's id, if the store is shared with other nodes.
    pub fn node(&self) -> Option<&str> {
        Some(&*self.node).filter(|node| *node != ONLY_NODE)
    }

    /// The feed's last position. A change is only a hint: read the log for what happened.
    pub fn watch_feed_head(&self) -> watch::Receiver<u64> {
        self.hints.head.subscribe()
    }

    /// A hint that something of this topic may have changed.
    pub fn watch_topic(&self, topic: Topic) -> watch::Receiver<()> {
        self.hints.subscribe(topic)
    }

    /// Runs `query` on one snapshot.
    async fn read<T: Send + 'static>(&self, query: impl FnOnce(&dyn Sql) -> Result<T> + Send + 'static) -> Result<T> {
        self.run(Access::Read, |connection| query(connection)).await
    }

    /// Runs `query` outside any transaction, which saves PostgreSQL a round trip and two statements.
    async fn read_without_snapshot<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Access::Autocommit, |connection| query(connection)).await
    }

    /// Runs a change that appends no event, in a transaction of its own, without waiting for the writers.
    async fn write_concurrently<T: Send + 'static>(
        &self,
        topics: Topics,
        change: impl FnOnce(&dyn Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Access::SideWrite, move |connection| {
            let done = change(connection)?;
            if topics != Topics::default() {
                connection.hint(topics)?;
            }
            connection.execute("COMMIT", &[]).map(|_| done)
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        access: Access,
        job: impl FnOnce(&dyn Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job = Box::new(move |connection: Result<&dyn Connection>| drop(reply.send(connection.and_then(job))));
        // Despite its name, this queue takes every job that need not wait for the writers.
        self.queues.reads.send((access, job)).await.map_err(|_| Error::Closed)?;
        result.await.map_err(|_| Error::Closed)?
    }

    /// Runs `change` wholly or not at all, with no other writer on any node, and returns once it is durable.
    async fn write<T: Send + 'static>(&self, change: impl FnOnce(&dyn Sql) -> Result<T> + Send + 'static) -> Result<T> {
        self.write_and_hint(Topics::default(), change).await
    }

    /// Like [`Self::write`], and then hints at these topics.
    async fn write_and_hint<T: Send + 'static>(
        &self,
        topics: impl Into<Topics>,
        change: impl FnOnce(&dyn Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        // The job gives the writer its result, and a callback for the outcome of the commit. Only that callback
        // replies, so no caller sees a change that is not durable.
        let job = Box::new(move |sql: Result<&dyn Sql>| -> (Result<()>, ReportCommit) {
            let done = sql.and_then(change);
            (
                done.as_ref().map(drop).map_err(Error::clone),
                Box::new(move |committed| drop(reply.send(committed.and(done)))),
            )
        });
        self.queues.writes.send(Write::Change(job, topics.into())).await.map_err(|_| Error::Closed)?;
        result.await.map_err(|_| Error::Closed)?
    }

    /// Returns once no journal of SQLite's holds a copy of deleted data.
    pub async fn erase_deleted_data(&self) -> Result<()> {
        let (reply, result) = oneshot::channel();
        self.queues.writes.send(Write::EraseDeletedData(reply)).await.map_err(|_| Error::Closed)?;
        result.await.map_err(|_| Error::Closed)?
    }
}
