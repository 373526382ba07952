//! Detects a store that has been restored from a backup. A file in the home, the note, records the position of the
//! store's latest event. A store that is found behind that position is a backup.
//!
//! A [`Position`] has the store's id, its `head`, and the time when a restore was last dealt with.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use drover_requests::Result;
use drover_store::{Position, Store};
use serde::{Deserialize, Serialize};

const FILE: &str = "store.position";
/// The least time between two writes of the note.
const WRITE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Note {
    #[serde(flatten)]
    position: Position,
    /// When the note's file was created. A copy of the file has another creation time, which gives it away.
    created: Option<SystemTime>,
}

#[derive(Clone)]
pub(crate) struct PositionNote {
    path: PathBuf,
    store: Store,
    at_start: Position,
    pub was_restored: bool,
}

impl PositionNote {
    /// Compares the store with the note. If the store is a backup, its sessions are told before any of them wakes.
    pub async fn check(home: &Path, store: &Store) -> Result<Self> {
        let path = home.join(FILE);
        // The note is not synced, so a power cut may leave it empty. It is then written anew.
        let note: Option<Note> =
            tokio::fs::read(&path).await.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let created = tokio::fs::metadata(&path).await.and_then(|found| found.created()).ok();
        let seen = note.map(|Note { position, created: first_created }| {
            // If the note itself is a copy, the whole home has been restored, and the store always counts as behind.
            // That does not hold for a store that is shared with other nodes, which is when `node()` is `Some`.
            let is_copy = store.node().is_none() && first_created.zip(created).is_some_and(|(first, now)| first != now);
            if is_copy { Position { head: u64::MAX, ..position } } else { position }
        });
        let opening = store.detect_restore(seen).await?;
        if opening.was_restored {
            tracing::warn!("the store was restored from a backup, so its open turns are ended and not resumed");
        }
        Ok(Self { path, store: store.clone(), at_start: opening.position, was_restored: opening.was_restored })
    }

    /// A background task that updates the note as the store's head moves.
    pub async fn keep_writing(self) {
        let mut head = self.store.watch_feed_head();
        loop {
            self.write();
            tokio::time::sleep(WRITE_PAUSE).await;
            if head.changed().await.is_err() {
                return;
            }
        }
    }

    /// Writes the store's current head to the note. The head is known only once it is durable, so the note is never
    /// ahead of a store that has merely crashed.
    pub fn write(&self) {
        let position = Position { head: *self.store.watch_feed_head().borrow(), ..self.at_start.clone() };
        let draft = self.path.with_extension("position.new");
        let written = File::create(&draft).and_then(|file| {
            let note = Note { position, created: file.metadata()?.created().ok() };
            (&file).write_all(&serde_json::to_vec(&note)?)
        });
        if let Err(error) = written.and_then(|()| std::fs::rename(&draft, &self.path)) {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }
}
