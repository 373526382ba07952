//! A cache of what the latest actors had in memory when they retired, so that waking a long session does not replay its
//! log.

use std::collections::VecDeque;

use drover_effects::EffectRunner;
use drover_protocol::{EventData, SessionId};
use drover_session::Log;
use drover_store::Fence;

/// The smallest state worth keeping. A shorter log is replayed in less time than a commit takes.
const MIN_BYTES: u64 = 64 * EVENT_BYTES;
/// What an event is taken to cost, apart from its text.
const EVENT_BYTES: u64 = 256;
const MAX_SESSIONS: usize = 32;
/// The most memory for all cached states together. The latest is kept whatever its size.
const MAX_BYTES: u64 = 128 << 20;

/// What a retired actor has left for the next.
pub(super) struct RetiredActor {
    /// Where the log stood. If that has changed, the rest is of no use.
    pub fence: Fence,
    pub log: Log,
    /// The runner of its effects, which holds the built prompt.
    pub runner: Box<dyn EffectRunner>,
    /// The sum of [`estimate_bytes`] over the log.
    pub bytes: u64,
}

/// What an event adds to the memory of its session: its text is in the history, and once more in the prompt.
pub(super) fn estimate_bytes(event: &EventData) -> u64 {
    let text = match event {
        EventData::MessageAdded(message) => {
            message.text.len() + message.calls().map(|call| call.arguments.len()).sum::<usize>()
        }
        EventData::ToolFinished(finished) => finished.output.len(),
        _ => 0,
    };
    EVENT_BYTES + 2 * text as u64
}

/// The states of retired actors. The oldest comes first, and is dropped first.
#[derive(Default)]
pub(super) struct Cache(VecDeque<(SessionId, RetiredActor)>);

impl Cache {
    pub fn take(&mut self, id: &SessionId) -> Option<RetiredActor> {
        let place = self.0.iter().position(|(known, _)| known == id)?;
        self.0.remove(place).map(|(_, resting)| resting)
    }

    pub fn put(&mut self, id: SessionId, resting: RetiredActor) {
        if resting.bytes < MIN_BYTES {
            return;
        }
        self.take(&id);
        self.0.push_back((id, resting));
        while self.0.len() > MAX_SESSIONS || (self.0.len() > 1 && self.estimated_bytes() > MAX_BYTES) {
            self.0.pop_front();
        }
    }

    fn estimated_bytes(&self) -> u64 {
        self.0.iter().map(|(_, resting)| resting.bytes).sum()
    }
}
