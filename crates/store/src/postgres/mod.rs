//! The PostgreSQL backend. Each worker drives a connection of its own, and makes it again when it is lost.
//!
//! A *worker* is one of the store's threads, and a *job* here is a read or a write that waits for one. [`Access`] is
//! the kind of transaction that a job runs in; a `SideWrite` runs beside the writers, and appends no event. [`Hints`]
//! wakes the tasks that wait for a change, and counts the lost connections as *outages*.

mod address;
mod listener;
mod values;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

pub use address::Address;
use futures_util::{TryStreamExt, future::join_all};
use tokio::{runtime::Runtime, time::timeout};
use tokio_postgres::{Client, Statement, error::SqlState};

use self::values::Parameter;
use crate::{
    Error, Result,
    hints::{Hints, Topics},
    sql::{Row, Sql, Value, args},
    workers::{self, Access, Connection, Queues},
};

/// The migrations, in order. A store's format is the number of these that it has had. Only ever append.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/postgres/0001_store.sql"),
    include_str!("../../migrations/postgres/0002_secret_answers.sql"),
    include_str!("../../migrations/postgres/0003_changes.sql"),
];
/// The key of the advisory lock that is held while migrating: "drover", in ASCII.
const MIGRATION_LOCK: i64 = 0x6472_6f76_6572;
const READERS: usize = 4;
/// The settings of each connection. A node that freezes in a transaction holds up all writers until the database ends
/// it. An acknowledged write must be on disk.
const SESSION_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '4s'; SET statement_timeout = '25s'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// How long to wait for any answer. It is longer than the database gives a statement.
const TIMEOUT: Duration = Duration::from_secs(30);
/// For how long after a failure to connect the waiting jobs get the same error, with no new attempt.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MAX_UNSENT: usize = 256;
const MAX_PREPARED: usize = 512;

pub(crate) async fn open(address: Address, node: Arc<str>, hints: Arc<Hints>) -> Result<Queues> {
    migrate(&mut address.connect(|_| {}).await?).await?;
    let worker = || -> Result<_> {
        Ok(Postgres {
            address: address.clone(),
            node: node.clone(),
            hints: hints.clone(),
            runtime: WorkerRuntime::new()?,
            connection: RefCell::default(),
            head: Cell::default(),
            last_failure: RefCell::default(),
        })
    };
    let queues = workers::start(worker()?, (0..READERS).map(|_| worker()).collect::<Result<_>>()?, hints.clone())?;
    tokio::spawn(listener::listen(address, node, Arc::downgrade(&hints)));
    Ok(queues)
}

async fn migrate(client: &mut Client) -> Result<()> {
    let encoding: String = client.query_one("SHOW server_encoding", &[]).await?.try_get(0)?;
    if encoding != "UTF8" {
        return Err(Error::Failed(format!(
            "the database's encoding is {encoding}; create a database with ENCODING 'UTF8'"
        )));
    }
    let transaction = client.transaction().await?;
    let begin = format!(
        "SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock({MIGRATION_LOCK}); CREATE TABLE IF NOT EXISTS format (number BIGINT NOT NULL)"
    );
    transaction.batch_execute(&begin).await?;
    let found: i64 = transaction.query_one("SELECT coalesce(max(number), 0) FROM format", &[]).await?.try_get(0)?;
    let known = MIGRATIONS.len() as u32;
    let pending = MIGRATIONS.get(found as usize..).ok_or(Error::Newer { found: found as u32, known })?;
    if !pending.is_empty() {
        transaction.batch_execute(&format!("{} INSERT INTO format VALUES ({known})", pending.concat())).await?;
    }
    Ok(transaction.commit().await?)
}

struct Postgres {
    address: Address,
    node: Arc<str>,
    hints: Arc<Hints>,
    runtime: WorkerRuntime,
    connection: RefCell<Option<OpenConnection>>,
    head: Cell<u64>,
    /// The latest failure to connect, and its time.
    last_failure: RefCell<Option<(Instant, Error)>>,
}

/// The runtime of one worker's connection. It runs only while the worker waits, so a query crosses no thread.
struct WorkerRuntime(Option<Runtime>);

impl WorkerRuntime {
    fn new() -> Result<Self> {
        Ok(Self(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?)))
    }

    fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.as_ref().ok_or(Error::Closed)?.block_on(work)
    }
}

impl Drop for WorkerRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

struct OpenConnection {
    client: Client,
    prepared: HashMap<String, Statement>,
    /// Statements that go out with the next one whose answer is needed.
    unsent: Vec<(Statement, Vec<Parameter>)>,
    in_transaction: bool,
}

impl OpenConnection {
    async fn prepare(&mut self, statement: &str, args: &[Value<'_>]) -> Result<(Statement, Vec<Parameter>)> {
        let text = values::to_postgres_syntax(statement, args);
        let parameters = args.iter().map(Parameter::from).collect::<Vec<_>>();
        if let Some(prepared) = self.prepared.get(&text) {
            return Ok((prepared.clone(), parameters));
        }
        let types: Vec<_> = parameters.iter().map(Parameter::kind).collect();
        let prepared = with_timeout(self.client.prepare_typed(&text, &types)).await?;
        if self.prepared.len() == MAX_PREPARED {
            self.prepared.clear();
        }
        self.prepared.insert(text, prepared.clone());
        Ok((prepared, parameters))
    }

    /// Sends them all at once, and gives how many rows the last has changed.
    async fn flush(client: &Client, unsent: Vec<(Statement, Vec<Parameter>)>) -> Result<u64> {
        let sent = join_all(unsent.iter().map(|(statement, parameters)| client.execute_raw(statement, parameters)));
        with_timeout(async { sent.await.into_iter().try_fold(0, |_, changed| changed) }).await
    }
}

impl Postgres {
    fn with_connection<T>(&self, work: impl AsyncFnOnce(&mut OpenConnection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.borrow_mut();
        let done =
            self.runtime.run(work(connection.as_mut().ok_or_else(|| Error::Down("the connection was lost".into()))?));
        if let Err(Error::Down(_)) = &done {
            *connection = None;
            self.hints.note_outage();
        }
        done
    }

    fn connect(&self) -> Result<()> {
        // Lets the connection notice that the database has hung up since its last use.
        let is_open = self.connection.borrow().as_ref().is_some_and(|connection| {
            let look = async {
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
                Ok(!connection.client.is_closed())
            };
            self.runtime.run(look).unwrap_or(false)
        });
        if is_open {
            return Ok(());
        }
        self.connection.take();
        let recent = self.last_failure.borrow().clone().filter(|(at, _)| at.elapsed() < RETRY_PAUSE);
        let made = match recent {
            Some((_, error)) => Err(error),
            None => self.runtime.run(self.address.connect(|_| {})).inspect_err(|error| {
                self.last_failure.replace(Some((Instant::now(), error.clone())));
            }),
        };
        let client = made.inspect_err(|_| self.hints.note_outage())?;
        self.connection.replace(Some(OpenConnection {
            client,
            prepared: HashMap::new(),
            unsent: Vec::new(),
            in_transaction: false,
        }));
        Ok(())
    }
}

impl Sql for Postgres {
    fn execute(&self, statement: &str, args: &[Value<'_>]) -> Result<usize> {
        self.with_connection(async |connection| {
            let prepared = connection.prepare(statement, args).await?;
            connection.unsent.push(prepared);
            let changed = OpenConnection::flush(&connection.client, std::mem::take(&mut connection.unsent)).await?;
            connection.in_transaction &= !matches!(statement, "COMMIT" | "ROLLBACK");
            Ok(changed as usize)
        })
    }

    fn execute_deferred(&self, statement: &str, args: &[Value<'_>]) -> Result<()> {
        self.with_connection(async |connection| {
            let prepared = connection.prepare(statement, args).await?;
            connection.unsent.push(prepared);
            if connection.unsent.len() >= MAX_UNSENT {
                OpenConnection::flush(&connection.client, std::mem::take(&mut connection.unsent)).await?;
            }
            Ok(())
        })
    }

    fn for_each_row(
        &self,
        query: &str,
        args: &[Value<'_>],
        take: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        self.with_connection(async |connection| {
            let (statement, parameters) = connection.prepare(query, args).await?;
            let unsent = std::mem::take(&mut connection.unsent);
            let flush = OpenConnection::flush(&connection.client, unsent);
            let query = with_timeout(connection.client.query_raw(&statement, &parameters));
            let (earlier, rows) = tokio::join!(biased; flush, query);
            let mut rows = pin!(earlier.and(rows)?);
            while let Some(row) = with_timeout(rows.try_next()).await?
                && take(Row(&values::read(&row)?))?
            {}
            Ok(())
        })
    }

    fn feed_head(&self) -> &Cell<u64> {
        &self.head
    }

    fn is_postgres(&self) -> bool {
        true
    }
}

impl Connection for Postgres {
    fn begin(&self, access: Access) -> Result<()> {
        self.connect()?;
        if let Some(connection) = self.connection.borrow_mut().as_mut() {
            connection.in_transaction = !matches!(access, Access::Autocommit);
        }
        match access {
            Access::Autocommit => Ok(()),
            Access::Read => self.execute_deferred("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[]),
            Access::SideWrite => self.execute_deferred("BEGIN ISOLATION LEVEL READ COMMITTED", &[]),
            Access::Write => {
                // The counter is locked first. Locked last, one node's batch could hold it and want a row of another's.
                self.execute_deferred("BEGIN ISOLATION LEVEL READ COMMITTED", &[])?;
                workers::read_head(self, "SELECT head FROM store FOR UPDATE")
            }
        }
    }

    fn undo_change(&self) -> Result<()> {
        // The unsent statements go first, since the savepoint itself may be among them.
        drop(self.with_connection(async |connection| {
            OpenConnection::flush(&connection.client, std::mem::take(&mut connection.unsent)).await
        }));
        self.execute("ROLLBACK TO SAVEPOINT change", &[])?;
        self.execute_deferred("RELEASE SAVEPOINT change", &[])
    }

    fn roll_back(&self) {
        let is_open = self.connection.borrow_mut().as_mut().is_some_and(|connection| {
            connection.unsent.clear();
            connection.in_transaction
        });
        if is_open && self.execute("ROLLBACK", &[]).is_err() {
            self.connection.take();
        }
    }

    fn hint(&self, topics: Topics) -> Result<()> {
        self.execute_deferred(
            "SELECT pg_notify('drover_' || id, head || ' ' || ?1) FROM store",
            args![format!("{} {}", topics.0, self.node)],
        )
    }
}

async fn with_timeout<T>(answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    Ok(timeout(TIMEOUT, answer).await.map_err(|_| Error::Down(format!("no answer within {TIMEOUT:?}")))??)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Down(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string));
        };
        let code = refusal.code();
        let message = refusal.message().to_owned();
        // Connections, rights, resources and the operator; then a standby, and a transaction that was too slow.
        let is_transient = ["08", "28", "53", "57"].iter().any(|class| code.code().starts_with(class))
            || [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT].contains(code);
        if *code == SqlState::DISK_FULL {
            Self::Full
        } else if is_transient {
            Self::Down(message)
        } else {
            Self::Failed(message)
        }
    }
}
