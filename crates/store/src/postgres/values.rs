//! From the statements and values that the queries use to PostgreSQL's, and back.

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::{Result, sql::Value};

/// Rewrites the parameters `?1`, `?2`... as `$1`, `$2`... A null is written into the statement, since nothing says
/// which type it has.
pub(super) fn to_postgres_syntax(statement: &str, args: &[Value<'_>]) -> String {
    let mut parts = statement.split('?');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let (number, rest) = part.split_at(part.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(part.len()));
        match number.parse::<usize>().ok().and_then(|number| args.get(number.checked_sub(1)?)) {
            Some(Value::Null) => text + "NULL" + rest,
            _ => text + "$" + part,
        }
    })
}

/// A parameter's type, and its value in PostgreSQL's binary format.
#[derive(Debug)]
pub(super) struct Parameter(Type, Vec<u8>);

impl Parameter {
    pub fn kind(&self) -> Type {
        self.0.clone()
    }
}

impl From<&Value<'_>> for Parameter {
    fn from(value: &Value<'_>) -> Self {
        match *value {
            Value::Null => Self(Type::TEXT, Vec::new()),
            Value::Integer(number) => Self(Type::INT8, number.to_be_bytes().into()),
            // PostgreSQL's text cannot hold a NUL. Inside JSON a NUL is escaped, and so is kept.
            Value::Text(text) if text.contains('\0') => Self(Type::TEXT, text.replace('\0', "\u{fffd}").into()),
            Value::Text(text) => Self(Type::TEXT, text.into()),
            Value::Bytes(bytes) => Self(Type::BYTEA, bytes.into()),
        }
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.1);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) fn read(row: &tokio_postgres::Row) -> Result<Vec<Value<'_>>> {
    let read = |(place, column): (usize, &tokio_postgres::Column)| {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(place)?.map(Value::Integer),
            Type::INT4 => row.try_get::<_, Option<i32>>(place)?.map(|number| Value::Integer(number.into())),
            Type::BOOL => row.try_get::<_, Option<bool>>(place)?.map(|flag| Value::Integer(flag.into())),
            Type::BYTEA => row.try_get::<_, Option<_>>(place)?.map(Value::Bytes),
            _ => row.try_get::<_, Option<_>>(place)?.map(Value::Text),
        };
        Ok(value.unwrap_or(Value::Null))
    };
    row.columns().iter().enumerate().map(read).collect()
}
