//! The settings in force, kept in step with the file.
//!
//! A `SavedFile` gives a file's `Content` (its bytes, or a read error) only once a save has ended. `Sources` are the
//! server's variables and the stored secrets. A problem's `unit` is the keys of the section or entry at fault.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use drover_protocol::Variables;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::watch;

use crate::load::{Sources, load};
use crate::saved_file::{Content, MAX_FILE_BYTES, SavedFile, too_large};
use crate::{Error, Home, Settings, add, patch, text};

/// How often the file is read. It is polled, since change notices miss links, bind mounts and network folders, where
/// such files often live.
const POLL: Duration = Duration::from_millis(200);

/// The home's `config.toml`, and the latest [`Settings`] that were read from it.
pub struct Config {
    file: SavedFile,
    current: watch::Sender<Arc<Settings>>,
    /// Held from reading the file to publishing it, so that a reload never overtakes a write.
    state: Mutex<State>,
}

struct State {
    sources: Sources,
    /// The content from which the current settings were made.
    applied: Content,
}

impl Config {
    /// Reads the home's settings. Whatever is wrong with them shows in [`Settings::health`].
    pub fn load(home: &Home, variables: Variables) -> Arc<Self> {
        let file = SavedFile::open(home.config_file());
        let sources = Sources { variables, ..Sources::default() };
        let applied = file.content();
        let current = watch::Sender::new(Arc::new(load_snapshot(&applied, None, &sources)));
        Arc::new(Self { file, current, state: Mutex::new(State { sources, applied }) })
    }

    /// Follows the file from now on, until this is dropped.
    pub fn follow(self: &Arc<Self>) -> Result<(), Error> {
        let config = Arc::downgrade(self);
        let follower = thread::Builder::new().name("settings".into()).spawn(move || {
            while config.upgrade().map(|config| config.poll()).is_some() {
                thread::sleep(POLL);
            }
        });
        follower.map(drop).map_err(Error::io("watch", self.file.path()))
    }

    pub fn current(&self) -> Arc<Settings> {
        self.current.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Settings>> {
        self.current.subscribe()
    }

    /// Takes one look at the file, and applies a save that has ended.
    pub fn poll(&self) {
        self.file.poll();
        self.apply(&mut self.state.lock());
    }

    /// The settings, after waiting for any save that is under way. It is for requests that a person may have made
    /// straight after editing the file.
    pub async fn current_after_save(self: &Arc<Self>) -> Arc<Settings> {
        let config = self.clone();
        let reload = tokio::task::spawn_blocking(move || {
            config.file.wait_for_save();
            config.apply(&mut config.state.lock());
        });
        if let Err(error) = reload.await {
            tracing::warn!("cannot read the settings: {error}");
        }
        self.current()
    }

    /// Replaces the stored secrets, by name, that snapshots can see.
    pub fn set_secrets(&self, secrets: Variables) {
        let mut state = self.state.lock();
        state.sources.secrets = secrets;
        let content = state.applied.clone();
        self.publish(&mut state, content);
    }

    /// Applies a JSON merge patch to the file, unless that would add a fault. It blocks on the disk.
    pub fn patch(&self, patch: &Value) -> Result<Arc<Settings>, Error> {
        let mut state = self.state.lock();
        let bytes = self.edited_bytes(&state, |text| patch::apply(text, patch).map_err(Error::Invalid))?;
        self.save(&mut state, bytes)
    }

    /// Adds a named entry to the file, unless its name is in use or it would add a fault. It blocks on the disk.
    pub fn add_entry(&self, section: &str, name: &str, entry: &Map<String, Value>) -> Result<Arc<Settings>, Error> {
        let mut state = self.state.lock();
        let bytes = self.edited_bytes(&state, |text| add::apply(text, &self.current(), section, name, entry))?;
        self.save(&mut state, bytes)
    }

    /// Fails as [`Self::add_entry`] would, and writes nothing.
    pub fn check_entry(&self, section: &str, name: &str, entry: &Map<String, Value>) -> Result<(), Error> {
        self.edited_bytes(&self.state.lock(), |text| add::apply(text, &self.current(), section, name, entry)).map(drop)
    }

    /// The file's bytes after an edit of its text, unless that would add a fault.
    fn edited_bytes(&self, state: &State, edit: impl FnOnce(&str) -> Result<String, Error>) -> Result<Vec<u8>, Error> {
        // Writing half a save back would lose the rest of it.
        if !self.file.wait_for_save() {
            return Err(Error::Invalid("another program is saving config.toml; try again when it has finished".into()));
        }
        // `form` is the file's encoding and its kind of line end, which the edit keeps.
        let (before, form) = text::decode(&self.file.content().map_err(Error::Invalid)?);
        let after = edit(&before)?;
        let bytes = form.encode(&after);
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Error::Invalid(too_large(self.file.path())));
        }

        // Faults are compared without their lines, which a patch may move.
        let faults = |text: &str| load(Ok(text), None, &state.sources).derived.problems.into_iter();
        let without_line =
            |message: String| message.split_once(' ').map(|(_, rest)| rest.to_owned()).unwrap_or(message);
        let old: Vec<_> = faults(&before).map(|problem| (problem.unit, without_line(problem.message))).collect();
        let mut new = faults(&after).map(|problem| (problem.unit, without_line(problem.message)));
        if let Some((_, message)) = new.find(|fault| !old.contains(fault)) {
            return Err(Error::Invalid(message));
        }
        Ok(bytes)
    }

    fn save(&self, state: &mut State, bytes: Vec<u8>) -> Result<Arc<Settings>, Error> {
        self.file.replace(bytes)?;
        self.apply(state);
        Ok(self.current())
    }

    fn apply(&self, state: &mut State) {
        let content = self.file.content();
        if content != state.applied {
            self.publish(state, content);
        }
    }

    fn publish(&self, state: &mut State, content: Content) {
        let settings = load_snapshot(&content, Some(&self.current()), &state.sources);
        if content != state.applied {
            for problem in settings.derived.problems.iter() {
                tracing::warn!("{}", problem.message);
            }
        }
        state.applied = content;
        self.current.send_replace(Arc::new(settings));
    }
}

impl Settings {
    /// The settings that a file with this text would give.
    pub fn parse(text: &str, variables: Variables) -> Self {
        load_snapshot(&Ok(text.into()), None, &Sources { variables, ..Sources::default() })
    }
}

/// Makes the settings from a file's content. A section or entry that has a fault keeps its value from `last`.
fn load_snapshot(content: &Content, last: Option<&Settings>, sources: &Sources) -> Settings {
    let text = content.as_deref().map(|bytes| text::decode(bytes).0);
    load(text.as_deref().map_err(|message| message.as_str()), last, sources)
}
