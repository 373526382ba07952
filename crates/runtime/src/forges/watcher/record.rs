//! What the store remembers of a watched repository: how far it has been read, its problems, and the issues that have
//! had their session.

use std::collections::BTreeSet;

use drover_protocol::{SessionId, Timestamp, WatchFailed};
use drover_requests::Result;
use drover_store::{KeyValue, Store};
use serde::{Deserialize, Serialize};

use super::{Watched, requests::Window};

/// The scope of the key-value rows that hold a [`WatchRecord`] for each watched repository.
const RECORDS_SCOPE: &str = "watches";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct WatchRecord {
    pub window: Window,
    /// Why issues cannot be started.
    pub errors: Vec<String>,
    /// The issues that are held back, each in a sentence.
    pub notes: Vec<String>,
}

impl WatchRecord {
    pub async fn read(store: &Store, watched: &Watched) -> Result<Option<Self>> {
        Ok(store.key_value(RECORDS_SCOPE, &watched.key).await?)
    }

    /// Reads the record. A new one is stored at once, so that a mention counts even if the forge is down just now.
    pub async fn read_or_begin(store: &Store, watched: &Watched, now: Timestamp) -> Result<Self> {
        if let Some(record) = Self::read(store, watched).await? {
            return Ok(record);
        }
        let record = Self { window: Window::beginning_at(now), errors: Vec::new(), notes: Vec::new() };
        store.put_key_values([KeyValue::new(RECORDS_SCOPE, &watched.key, &record)]).await?;
        Ok(record)
    }

    /// Stores the record if it has changed, and has people notified of its new problems.
    pub async fn save(&self, store: &Store, watched: &Watched, before: &Self) -> Result<()> {
        if self == before {
            return Ok(());
        }
        store.put_key_values([KeyValue::new(RECORDS_SCOPE, &watched.key, self)]).await?;
        // The words of an outage may differ from poll to poll, so only its beginning is news.
        let new_errors = if before.errors.is_empty() { &self.errors[..] } else { &[] };
        let new_notes = self.notes.iter().filter(|note| !before.notes.contains(note));
        for text in new_errors.iter().chain(new_notes) {
            tracing::warn!("{text}");
            let failed = WatchFailed { repository: watched.repository.clone(), text: text.clone() };
            store.append_global_event(Timestamp::now(), failed.into()).await?;
        }
        Ok(())
    }

    /// Drops the records of all other repositories. One that is watched again must not act on the mentions in between.
    pub async fn keep_only(store: &Store, watched: &[Watched]) -> Result<()> {
        for (key, serde::de::IgnoredAny) in store.key_values(RECORDS_SCOPE).await? {
            if watched.iter().all(|watched| watched.key != key) {
                store.put_key_values([KeyValue::deletion(RECORDS_SCOPE, &key)]).await?;
            }
        }
        Ok(())
    }
}

/// The scope of the key-value rows that name a repository's started issues. They outlast the sessions and the watch.
fn started_scope(watched: &Watched) -> String {
    format!("issues {}", watched.key)
}

pub(super) async fn started_issues(store: &Store, watched: &Watched) -> Result<BTreeSet<u64>> {
    let rows = store.key_values::<SessionId>(&started_scope(watched)).await?;
    Ok(rows.into_iter().filter_map(|(number, _)| number.parse().ok()).collect())
}

pub(super) async fn mark_started(store: &Store, watched: &Watched, issue: u64, session: &SessionId) -> Result<()> {
    Ok(store.put_key_values([KeyValue::new(&started_scope(watched), &issue.to_string(), session)]).await?)
}

/// What an issue's session has been told.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Heard {
    /// The label of the watch that has started it.
    pub label: String,
    /// The ids of the comments that it has had.
    pub comments: BTreeSet<String>,
}

impl Heard {
    pub async fn read(store: &Store, watched: &Watched, issue: u64) -> Result<Self> {
        Ok(store.key_value(&Self::scope(watched), &issue.to_string()).await?.unwrap_or_default())
    }

    pub async fn save(&self, store: &Store, watched: &Watched, issue: u64) -> Result<()> {
        Ok(store.put_key_values([KeyValue::new(&Self::scope(watched), &issue.to_string(), self)]).await?)
    }

    fn scope(watched: &Watched) -> String {
        format!("issue comments {}", watched.key)
    }
}
