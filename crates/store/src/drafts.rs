//! The text of a step in flight, saved so that a crash does not lose it.
//!
//! An `attempt` is the number of a model call within its session.

use drover_protocol::{EventData, SessionId};

use crate::{
    Result, Store,
    sql::{Sql, args},
};

impl Store {
    /// Adds the piece that begins at byte `start` of the attempt's text.
    pub async fn save_draft(&self, session: &SessionId, attempt: u32, start: u64, piece: String) -> Result<()> {
        let session = session.clone();
        let upsert = "INSERT INTO drafts (session_id, attempt, start, text) VALUES (?1, ?2, ?3, ?4)
                      ON CONFLICT (session_id, attempt, start) DO UPDATE SET text = excluded.text";
        self.write(move |sql| sql.execute_deferred(upsert, args![session, attempt, start, piece.into_bytes()])).await
    }

    pub async fn draft(&self, session: &SessionId, attempt: u32) -> Result<String> {
        let session = session.clone();
        let query = "SELECT text FROM drafts WHERE session_id = ?1 AND attempt = ?2 ORDER BY start";
        let pieces =
            self.read(move |sql| sql.query_all(query, args![session, attempt], |row| row.get::<Vec<u8>>(0))).await?;
        Ok(String::from_utf8_lossy(&pieces.concat()).into_owned())
    }
}

pub(crate) fn update_projection(sql: &dyn Sql, session: &SessionId, event: &EventData) -> Result<()> {
    if matches!(event, EventData::StepStarted(_) | EventData::TurnFinished(_)) {
        sql.execute_deferred("DELETE FROM drafts WHERE session_id = ?1", args![session])?;
    }
    Ok(())
}
