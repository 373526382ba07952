//! Hints that something has changed. One may come without cause, so whoever gets it reads the store.

use std::{
    ops::BitOr,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::sync::watch;

/// What a hint is about. Nodes send each other a topic as its number, so only ever append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Devices,
    KeyValues,
    /// The notifications that are to be sent.
    Deliveries,
    Secrets,
    /// Messages in the outbox, and sessions that have lost their node.
    Work,
    /// Calls between nodes, and their results.
    Rpcs,
    /// The nodes' presence.
    Presence,
    /// The list of changes.
    Changes,
}

/// A set of topics, with one bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Topics(pub u8);

impl Topics {
    pub const ALL: Self = Self(u8::MAX);
}

impl From<Topic> for Topics {
    fn from(topic: Topic) -> Self {
        Self(1 << topic as u8)
    }
}

impl BitOr for Topics {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The channels for the hints that tell waiting tasks to read the store again.
#[derive(Default)]
pub(crate) struct Hints {
    pub head: watch::Sender<u64>,
    topics: [watch::Sender<()>; u8::BITS as usize],
    /// How many connections to the database have been lost. A commit whose fence has an older count is refused.
    outages: AtomicU64,
}

impl Hints {
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.topics[topic as usize].subscribe()
    }

    /// Sends a hint for each of these topics, and one for the feed's head if that has advanced.
    pub fn notify(&self, head: u64, topics: Topics) {
        self.head.send_if_modified(|known| {
            let has_advanced = head > *known;
            if has_advanced {
                *known = head;
            }
            has_advanced
        });
        for (bit, topic) in self.topics.iter().enumerate() {
            if topics.0 >> bit & 1 == 1 {
                topic.send_replace(());
            }
        }
    }

    /// Counts a lost connection. Call it before the error is returned to the job that met it.
    pub fn note_outage(&self) {
        self.outages.fetch_add(1, Ordering::SeqCst);
    }

    pub fn outages(&self) -> u64 {
        self.outages.load(Ordering::SeqCst)
    }
}
