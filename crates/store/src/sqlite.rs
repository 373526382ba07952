//! The SQLite backend.

use std::{cell::Cell, fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc, time::Duration};

use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter, types::ValueRef};

use crate::{
    Error, Result,
    hints::Hints,
    sql::{Row, Sql, Value},
    workers::{self, Access, Queues},
};

/// The migrations, in order. A store's format is the number of these that it has had. Only ever append.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/sqlite/0001_sessions.sql"),
    include_str!("../migrations/sqlite/0002_keys_and_usage.sql"),
    include_str!("../migrations/sqlite/0003_continuations.sql"),
    include_str!("../migrations/sqlite/0004_policy.sql"),
    include_str!("../migrations/sqlite/0005_unattended.sql"),
    include_str!("../migrations/sqlite/0006_devices.sql"),
    include_str!("../migrations/sqlite/0007_channels.sql"),
    include_str!("../migrations/sqlite/0008_pinned.sql"),
    include_str!("../migrations/sqlite/0009_secret_answers.sql"),
    include_str!("../migrations/sqlite/0010_changes.sql"),
];
const READERS: usize = 2;

pub(crate) fn open(path: &Path, hints: Arc<Hints>) -> Result<Queues> {
    // SQLite gives its journal the mode of the file.
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let first_reader = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let found: u32 = first_reader.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let pending = MIGRATIONS.get(found as usize..).ok_or(Error::Newer { found, known: MIGRATIONS.len() as u32 })?;
    drop(first_reader);

    let writer = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if found == 0 {
        // This lets a deletion give room back to the disk. It can be switched on only while the file is empty.
        writer.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    writer.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608;",
    )?;
    if !pending.is_empty() {
        writer.execute_batch(&format!(
            "BEGIN; {} PRAGMA user_version = {}; COMMIT;",
            pending.concat(),
            MIGRATIONS.len()
        ))?;
    }

    let readers = (0..READERS).map(|_| connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map(Sqlite::new));
    workers::start(Sqlite::new(writer), readers.collect::<Result<_>>()?, hints)
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(96);
    // A statement's own journal would otherwise be a file outside the home.
    connection.execute_batch("PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

struct Sqlite {
    connection: Connection,
    /// The feed's last position, which a writer loads as its transaction begins and stores as it commits.
    head: Cell<u64>,
}

impl Sqlite {
    fn new(connection: Connection) -> Self {
        Self { connection, head: Cell::default() }
    }
}

impl workers::Connection for Sqlite {
    fn begin(&self, access: Access) -> Result<()> {
        match access {
            Access::Autocommit => Ok(()),
            // A `SideWrite` runs beside the writers, so unlike a `Write` it does not take the write lock as it begins.
            Access::Read | Access::SideWrite => self.execute_deferred("BEGIN", &[]),
            Access::Write => self
                .execute_deferred("BEGIN IMMEDIATE", &[])
                .and_then(|()| workers::read_head(self, "SELECT head FROM store")),
        }
    }

    /// Undoes one change of a batch. Each runs under a savepoint named `change`.
    fn undo_change(&self) -> Result<()> {
        Ok(self.connection.execute_batch("ROLLBACK TO change; RELEASE change")?)
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit()
            && let Err(error) = self.execute_deferred("ROLLBACK", &[])
        {
            tracing::error!("cannot end a transaction: {error}");
        }
    }

    fn erase_deleted_data(&self) -> Result<()> {
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

impl Sql for Sqlite {
    fn feed_head(&self) -> &Cell<u64> {
        &self.head
    }

    fn is_postgres(&self) -> bool {
        false
    }

    fn execute(&self, statement: &str, args: &[Value<'_>]) -> Result<usize> {
        Ok(self.connection.prepare_cached(statement)?.execute(params_from_iter(args.iter().map(parameter)))?)
    }

    fn for_each_row(
        &self,
        query: &str,
        args: &[Value<'_>],
        take: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(query)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(args.iter().map(parameter)))?;
        while let Some(row) = rows.next()? {
            let values = (0..columns).map(|column| Ok(value_of(row.get_ref(column)?))).collect::<Result<Vec<_>>>()?;
            if !take(Row(&values))? {
                break;
            }
        }
        Ok(())
    }
}

fn value_of(value: ValueRef<'_>) -> Value<'_> {
    match value {
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Text(bytes) => str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text),
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    }
}

fn parameter<'a>(value: &Value<'a>) -> ValueRef<'a> {
    match *value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            // The shared-memory index is the first file that has to grow.
            _ if error.sqlite_error().is_some_and(|e| e.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => {
                Self::Full
            }
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::StorageFull { Self::Full } else { Self::Failed(error.to_string()) }
    }
}
