//! The interface that queries are written against, which each backend provides, and the values that cross it.

use std::cell::Cell;

use drover_protocol::{BlobId, DeviceId, InteractionId, KeyId, Page, SecretId, SessionId, Timestamp};

use crate::{Error, Result};

/// A connection inside a transaction. Parameters are written `?1`, `?2` and so on.
pub(crate) trait Sql {
    /// Returns how many rows were changed.
    fn execute(&self, statement: &str, args: &[Value<'_>]) -> Result<usize>;

    /// Executes a statement whose result is not needed. PostgreSQL sends it with the next statement whose result is
    /// needed, at the latest with the commit, so a failure may show only there. SQLite runs it at once.
    fn execute_deferred(&self, statement: &str, args: &[Value<'_>]) -> Result<()> {
        self.execute(statement, args).map(drop)
    }

    /// Hands over each row, for as long as `take` says true.
    fn for_each_row(
        &self,
        query: &str,
        args: &[Value<'_>],
        take: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()>;

    /// The feed's last position, for a writer. It holds the counter's row, and stores this there when it commits.
    fn feed_head(&self) -> &Cell<u64>;

    /// Whether this is PostgreSQL.
    fn is_postgres(&self) -> bool;
}

impl dyn Sql + '_ {
    pub fn query_all<T>(&self, query: &str, args: &[Value<'_>], read: impl Fn(Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.for_each_row(query, args, &mut |row| read(row).map(|row| rows.push(row)).map(|()| true))?;
        Ok(rows)
    }

    pub fn query_one<T>(
        &self,
        query: &str,
        args: &[Value<'_>],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.query_all(query, args, read)?.pop())
    }

    /// Inserts rows with few statements, each of which is a message to PostgreSQL. `row` has a `?` for each value.
    pub fn insert_all<const N: usize>(&self, into: &str, row: &str, mut rows: &[[Value<'_>; N]]) -> Result<()> {
        const MAX_ROWS: usize = 32;
        while !rows.is_empty() {
            // A power of two, so that there are few statements to keep prepared.
            let these;
            (these, rows) = rows.split_at(1 << rows.len().min(MAX_ROWS).ilog2());
            let template = format!("INSERT INTO {into} VALUES {}", vec![row; these.len()].join(", "));
            let numbered = template
                .split_inclusive('?')
                .zip(1..)
                .map(|(text, place)| if text.ends_with('?') { format!("{text}{place}") } else { text.to_owned() });
            self.execute_deferred(&numbered.collect::<String>(), these.as_flattened())?;
        }
        Ok(())
    }

    /// Up to `limit` rows, or fewer if they are large. The first column is the cursor.
    pub fn page<T>(
        &self,
        query: &str,
        args: &[Value<'_>],
        limit: u32,
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Page<T>> {
        const MAX_PAGE_BYTES: usize = 4 << 20;
        const MAX_PAGE_ROWS: u32 = 1000;
        let mut page = Page { items: Vec::new(), next: None };
        let mut last = 0;
        let mut bytes = 0;
        let limit = limit.clamp(1, MAX_PAGE_ROWS);
        self.for_each_row(&format!("{query} LIMIT {}", limit + 1), args, &mut |row| {
            if page.items.len() >= limit as usize || bytes >= MAX_PAGE_BYTES {
                page.next = Some(last.to_string());
                return Ok(false);
            }
            last = row.get::<i64>(0)?;
            bytes +=
                row.0.iter().map(|value| if let Value::Text(text) = value { text.len() } else { 0 }).sum::<usize>();
            page.items.push(read(row)?);
            Ok(true)
        })?;
        Ok(page)
    }

    /// A page of rows that have no column to serve as a cursor. The cursor is the number of rows to skip.
    pub fn page_by_offset<T>(
        &self,
        query: &str,
        args: &[Value<'_>],
        after: Option<&str>,
        limit: u32,
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Page<T>> {
        let skipped = parse_cursor(after)?.unwrap_or(0).max(0);
        let limit = limit.max(1) as usize;
        let mut items = self.query_all(&format!("{query} LIMIT {} OFFSET {skipped}", limit + 1), args, read)?;
        let next = (items.len() > limit).then(|| (skipped + limit as i64).to_string());
        items.truncate(limit);
        Ok(Page { items, next })
    }

    /// Two at most of the table's ids that begin with `prefix`, which tells none from one from several.
    pub fn ids_with_prefix<T: FromValue>(&self, table: &'static str, prefix: &str) -> Result<Vec<T>> {
        let query = format!("SELECT id FROM {table} WHERE id >= ?1 AND id < ?2 LIMIT 2");
        self.query_all(&query, args![prefix, format!("{prefix}~")], |row| row.get(0))
    }
}

pub(crate) fn parse_cursor(after: Option<&str>) -> Result<Option<i64>> {
    after.map(|text| text.parse().map_err(|_| Error::BadCursor(text.to_owned()))).transpose()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub &'a [Value<'a>]);

impl Row<'_> {
    pub fn json<T: serde::de::DeserializeOwned>(self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(&self.get::<String>(column)?)?)
    }

    pub fn get<T: FromValue>(self, column: usize) -> Result<T> {
        let value = self.0.get(column).and_then(|value| T::from_value(*value));
        value.ok_or_else(|| Error::Damaged(format!("column {column} of a row has the wrong type of value")))
    }
}

macro_rules! args {
    ($($arg:expr),*) => { &[$($crate::sql::ToValue::to_value(&$arg)),*] };
}
pub(crate) use args;

pub(crate) trait ToValue {
    fn to_value(&self) -> Value<'_>;
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value<'_>) -> Option<Self>;
}

macro_rules! conversions {
    ($($type:ty: $variant:ident, $to:expr, $from:expr;)*) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value<'_> {
                Value::$variant($to(self))
            }
        }

        impl FromValue for $type {
            fn from_value(value: Value<'_>) -> Option<Self> {
                if let Value::$variant(inner) = value { $from(inner) } else { None }
            }
        }
    )*};
}

fn number<T: TryFrom<i64>>(value: i64) -> Option<T> {
    value.try_into().ok()
}

fn text<T: for<'a> From<&'a str>>(value: &str) -> Option<T> {
    Some(value.into())
}

conversions! {
    i64: Integer, |n: &i64| *n, Some;
    bool: Integer, |flag: &bool| i64::from(*flag), |n| Some(n != 0);
    u32: Integer, |n: &u32| i64::from(*n), number;
    u64: Integer, |n: &u64| i64::try_from(*n).unwrap_or(i64::MAX), number;
    Timestamp: Integer, |at: &Timestamp| at.as_millis(), |millis| Some(Timestamp::from_millis(millis));
    Vec<u8>: Bytes, Vec::as_slice, |bytes: &[u8]| Some(bytes.to_vec());
    String: Text, String::as_str, text;
    SessionId: Text, SessionId::as_str, text;
    InteractionId: Text, InteractionId::as_str, text;
    KeyId: Text, KeyId::as_str, text;
    DeviceId: Text, DeviceId::as_str, text;
    BlobId: Text, BlobId::as_str, text;
    SecretId: Text, SecretId::as_str, text;
}

impl ToValue for [u8] {
    fn to_value(&self) -> Value<'_> {
        Value::Bytes(self)
    }
}

impl ToValue for str {
    fn to_value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value<'_> {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if matches!(value, Value::Null) { Some(None) } else { T::from_value(value).map(Some) }
    }
}
