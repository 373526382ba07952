//! A provider's `api_key_command`, and the keys that such commands have printed. The router runs the commands.
//!
//! A `Hidden` is a string that is kept out of logs.

use std::collections::VecDeque;

use drover_protocol::{Hidden, Variables};
use parking_lot::Mutex;

use crate::variable;

/// How many printed keys are remembered. One that has been replaced may still be valid.
const MAX_PRINTED_KEYS: usize = 64;

/// A program that prints a provider's key. No shell interprets its words.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyCommand {
    pub program: String,
    pub arguments: Vec<Hidden>,
}

impl KeyCommand {
    /// Reads the words of the setting. A `~/` at the start of one stands for the user's home.
    pub(crate) fn new(words: &[Hidden], variables: &Variables) -> Result<Self, String> {
        let mut words =
            words.iter().map(|word| match (word.expose().strip_prefix("~/"), variable(variables, "HOME")) {
                (Some(path), Some(home)) => format!("{home}/{path}"),
                _ => word.expose().to_owned(),
            });
        let program = words.next().unwrap_or_default();
        let is_name = !program.is_empty() && !program.contains([' ', '/']);
        if !is_name && !program.starts_with(['/', '~']) {
            return Err("api_key_command must be a list that starts with a program's name or absolute path, such as \
                 [\"gcloud\", \"auth\", \"print-access-token\"]"
                .to_owned());
        }
        Ok(Self { program, arguments: words.map(Hidden::from).collect() })
    }

    /// Its words, joined by spaces.
    pub fn command_line(&self) -> String {
        let words: Vec<_> =
            [self.program.as_str()].into_iter().chain(self.arguments.iter().map(Hidden::expose)).collect();
        words.join(" ")
    }
}

/// The keys that commands have printed, with the one that was used last at the end. They are kept only in memory, for
/// masking. All snapshots of the settings share them.
#[derive(Default)]
pub(crate) struct PrintedKeys(Mutex<VecDeque<String>>);

impl PrintedKeys {
    pub(crate) fn add(&self, key: &str) {
        let mut keys = self.0.lock();
        keys.retain(|known| known != key);
        keys.push_back(key.to_owned());
        if keys.len() > MAX_PRINTED_KEYS {
            keys.pop_front();
        }
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
