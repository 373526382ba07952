//! What is kept beside a session's log, and is deleted with it: blobs, and *sealed* (encrypted) variables and answers.

use drover_protocol::{BlobId, SecretId, SessionId};

use crate::{
    Result, Store,
    sql::{Row, Sql, args},
};

const BLOBS: &str = "SELECT id, media_type, bytes FROM blobs WHERE session_id = ?1";

/// A file that is kept beside a log. Its id is a hash of the bytes, so storing it twice changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    pub id: BlobId,
    pub media_type: String,
    pub bytes: Vec<u8>,
}

/// An encrypted secret of a session, which the store cannot read.
#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    pub id: SecretId,
    pub bytes: Vec<u8>,
}

impl Store {
    pub async fn put_blob(&self, session: &SessionId, blob: Blob) -> Result<()> {
        let session = session.clone();
        self.write(move |sql| put(sql, &session, &blob)).await
    }

    pub async fn blob(&self, session: &SessionId, id: &BlobId) -> Result<Option<Blob>> {
        let session = session.clone();
        let id = id.clone();
        self.read(move |sql| sql.query_one(&format!("{BLOBS} AND id = ?2"), args![session, id], blob_from_row)).await
    }

    /// The ids of every session's secret answers, in order.
    pub async fn secret_answer_ids(&self) -> Result<Vec<SecretId>> {
        let query = "SELECT DISTINCT id FROM session_secrets WHERE is_answer = 1 ORDER BY id";
        self.read_without_snapshot(move |sql| sql.query_all(query, &[], |row| row.get(0))).await
    }

    pub async fn secret_answer(&self, id: &SecretId) -> Result<Option<Vec<u8>>> {
        let id = id.clone();
        let query = "SELECT sealed FROM session_secrets WHERE is_answer = 1 AND id = ?1 LIMIT 1";
        self.read(move |sql| sql.query_one(query, args![id], |row| row.get(0))).await
    }

    /// The encrypted bytes of one of a session's secrets.
    pub async fn sealed_secret(&self, session: &SessionId, id: &SecretId) -> Result<Option<Vec<u8>>> {
        let session = session.clone();
        let id = id.clone();
        let query = "SELECT sealed FROM session_secrets WHERE session_id = ?1 AND id = ?2";
        self.read(move |sql| sql.query_one(query, args![session, id], |row| row.get(0))).await
    }
}

fn blob_from_row(row: Row<'_>) -> Result<Blob> {
    Ok(Blob { id: row.get(0)?, media_type: row.get(1)?, bytes: row.get(2)? })
}

pub(crate) fn put(sql: &dyn Sql, session: &SessionId, blob: &Blob) -> Result<()> {
    let insert = "INSERT INTO blobs (session_id, id, media_type, bytes) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
    sql.execute_deferred(insert, args![session, blob.id, blob.media_type, blob.bytes])
}

pub(crate) fn put_sealed(sql: &dyn Sql, session: &SessionId, sealed: &Sealed) -> Result<()> {
    let insert = "INSERT INTO session_secrets (session_id, id, sealed) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
    sql.execute_deferred(insert, args![session, sealed.id, sealed.bytes])
}
