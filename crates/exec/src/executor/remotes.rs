//! Which of a repository's remotes are the user's own. Sandboxed commands may fetch from those with no approval, and
//! with the user's credentials. All of it blocks.
//!
//! A command may add a remote too, and would thereby name a host to send to. So a remote counts only if it first
//! appeared while no command could change git's settings.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    files, git,
    sandbox::SandboxSpec,
    wire::{Access, Mechanism, Sandbox, digest},
};

const MAX_SETTINGS_BYTES: usize = 1 << 20;

pub struct Remotes {
    /// Holds a [`Record`] for each file of git's settings.
    folder: PathBuf,
    /// How many commands that can change each file are running.
    writers: Mutex<HashMap<PathBuf, usize>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    users: BTreeSet<String>,
    added_by_commands: BTreeSet<String>,
    /// A command that can change the file is running, or was when its executor died.
    has_writer: bool,
}

/// Lasts as long as a command that can change one file of git's settings.
pub struct Watch {
    remotes: Arc<Remotes>,
    settings: PathBuf,
}

impl Remotes {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, writers: Mutex::default() }
    }

    /// The addresses of the user's own remotes, for a command that is about to start.
    pub fn begin(self: &Arc<Self>, sandbox: &Sandbox, spec: &SandboxSpec) -> (Vec<String>, Vec<Watch>) {
        // A command may also make a repository where there is none.
        let git_folders = sandbox.git.iter().cloned().chain(sandbox.workspace.iter().map(|root| root.join(".git")));
        let mut addresses = Vec::new();
        let mut watches = Vec::new();
        for git_folder in git_folders.filter(|folder| !folder.is_file()).collect::<BTreeSet<_>>() {
            let settings = git_folder.join("config");
            let has_mount = spec.mechanism != Mechanism::Landlock
                && spec.access_to(&settings) != Access::Write
                && settings.exists();
            let can_change = spec.access_to(&git_folder) == Access::Write && !has_mount;
            addresses.extend(self.update(&settings, isize::from(can_change)));
            if can_change {
                watches.push(Watch { remotes: self.clone(), settings });
            }
        }
        (addresses, watches)
    }

    /// Sorts the file's new remotes, changes its count of writers, and gives the user's remotes.
    fn update(&self, settings: &Path, more_writers: isize) -> Vec<String> {
        let mut all_writers = self.writers.lock();
        let saved = self.read(settings);
        let writers = all_writers.remove(settings).unwrap_or(0);
        let present = addresses_in(settings);
        let mut record = saved.clone().unwrap_or_else(|| self.first_record(settings));
        let new = &(&present - &record.users) - &record.added_by_commands;
        if record.has_writer || writers > 0 {
            record.added_by_commands.extend(new);
        } else {
            record.users.extend(new);
        }
        // So that a person can make one their own, by removing it and adding it again after the next command.
        record.added_by_commands.retain(|address| present.contains(address));
        let writers = writers.saturating_add_signed(more_writers);
        record.has_writer = writers > 0;
        if record.has_writer {
            all_writers.insert(settings.to_owned(), writers);
        }
        if Some(&record) != saved.as_ref() {
            // A full disk must not keep a command from running, since that may be the one to make room.
            let _ = fs::create_dir_all(&self.folder)
                .and_then(|()| fs::write(self.file_of(settings), serde_json::to_vec(&record)?));
        }
        Vec::from_iter(&present & &record.users)
    }

    /// The record for a repository that is seen for the first time. If it lies in a folder where commands have run, one
    /// of those may have made it, so it has only that folder's remotes for the user's.
    fn first_record(&self, settings: &Path) -> Record {
        let outer = settings.ancestors().find_map(|above| self.read(&above.join(".git/config")));
        outer.map(|outer| Record { users: outer.users, has_writer: true, ..Record::default() }).unwrap_or_default()
    }

    fn read(&self, settings: &Path) -> Option<Record> {
        let bytes = fs::read(self.file_of(settings)).ok()?;
        // One that is damaged trusts nothing.
        Some(serde_json::from_slice(&bytes).unwrap_or(Record { has_writer: true, ..Record::default() }))
    }

    fn file_of(&self, settings: &Path) -> PathBuf {
        self.folder.join(&digest(settings.as_os_str().as_encoded_bytes())[..32])
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.remotes.update(&self.settings, -1);
    }
}

fn addresses_in(settings: &Path) -> BTreeSet<String> {
    let bytes = files::read(settings, 0, MAX_SETTINGS_BYTES).map(|slice| slice.bytes).unwrap_or_default();
    let entries = if bytes.is_empty() { Default::default() } else { git::config::parse(&bytes).unwrap_or_default() };
    entries.iter().filter(|entry| entry.is("remote.*.url")).map(|entry| entry.value.clone()).collect()
}
