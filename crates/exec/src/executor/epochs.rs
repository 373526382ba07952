//! The latest epoch of each session that has changed nodes, so that requests from its earlier node are refused.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many sessions are remembered. Forgetting one lets nothing run twice, since effects have ids, and the next
/// request of its owner puts it back.
const MAX_SESSIONS: usize = 100_000;

#[derive(Default)]
pub struct Epochs(Mutex<HashMap<String, u64>>);

impl Epochs {
    /// Records the epoch, and says whether it is at least as late as any seen for this session.
    pub fn accept_if_latest(&self, session: &str, epoch: u64) -> bool {
        let mut epochs = self.0.lock();
        let latest = epochs.get(session).copied().unwrap_or(0);
        if epoch > latest {
            if epochs.len() == MAX_SESSIONS {
                epochs.clear();
            }
            epochs.insert(session.to_owned(), epoch);
        }
        epoch >= latest
    }
}
