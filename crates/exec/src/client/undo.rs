//! The requests about checkpoints.
//!
//! A checkpoint is the log of one turn's changes to the files. A [`Selection`] names some of a session's checkpoints,
//! and a [`Comparison`] reports their changes. [`Target`] says which incarnation of the executor gets a request, and
//! `default_if_gone` gives an empty answer if none runs.
//!
//! An [`Effect`] here names one command, and the incarnation that runs it.

use std::time::Duration;

use super::{Error, Executor, Target, default_if_gone};
use crate::wire::{Activity, Comparison, Effect, Request, Restore, Selection, TurnStart};

impl Executor {
    /// Opens a turn's checkpoint, and gives warnings.
    pub async fn begin_turn(&self, start: TurnStart) -> Result<Vec<String>, Error> {
        self.send_request(Target::StartIfNeeded, Request::BeginTurn(start)).await
    }

    /// Reports work on the files that the executor does not run itself, under a key of the caller's. `None` ends it.
    pub async fn set_activity(&self, key: &str, activity: Option<Activity>) -> Result<(), Error> {
        self.send_request(Target::StartIfNeeded, Request::Activity { key: key.to_owned(), activity }).await
    }

    /// Says that nobody waits for a command any longer.
    pub async fn move_to_background(&self, effect: &Effect) -> Result<(), Error> {
        self.send_request(Target::Incarnation(&effect.incarnation), Request::Background { effect: effect.id.clone() })
            .await
    }

    /// Logs all that a session has changed. Call it when the session begins to wait or a turn ends. Starts no executor.
    /// With `ended_turn`, the executor also drops what lasts only for that turn, such as answers about hosts.
    pub async fn record_changes(&self, session: &str, ended_turn: Option<u32>) -> Result<(), Error> {
        default_if_gone(
            self.send_request(Target::IfRunning, Request::RecordChanges { session: session.to_owned(), ended_turn })
                .await,
        )
    }

    /// What a session has changed in these checkpoints, with `patch` also as a diff.
    pub async fn compare_checkpoints(&self, selection: Selection, patch: bool) -> Result<Comparison, Error> {
        self.send_request(Target::StartIfNeeded, Request::Compare { selection, patch }).await
    }

    /// Rewinds the files, wholly or not at all.
    pub async fn restore(&self, restore: Restore) -> Result<Comparison, Error> {
        self.send_request(Target::StartIfNeeded, Request::Restore(restore)).await
    }

    /// Gives a fork the checkpoints of its source.
    pub async fn share_checkpoints(&self, from: &str, to: &str, checkpoints: Vec<String>) -> Result<(), Error> {
        self.send_request(
            Target::StartIfNeeded,
            Request::Share { from: from.to_owned(), to: to.to_owned(), checkpoints },
        )
        .await
    }

    /// Removes all that is kept for a session that has been deleted.
    pub async fn forget(&self, session: &str) -> Result<(), Error> {
        self.send_request(Target::StartIfNeeded, Request::Forget { session: session.to_owned() }).await
    }

    /// Drops the checkpoints and scratch folders (temp folders and caches) that are older than `age`, and the oldest
    /// checkpoints of each folder that has more than `bytes` of them. Returns how many checkpoints went.
    pub async fn prune_checkpoints_and_scratch(&self, age: Duration, bytes: u64) -> Result<u64, Error> {
        self.send_request(Target::StartIfNeeded, Request::Tidy { age, bytes }).await
    }
}
