//! What the router remembers of keys. It is only a guide: after a restart the providers teach it again.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Of each kind: keys that failed, and conversations that moved to another key.
const MAX_REMEMBERED: usize = 10_000;
const MAX_REST: Duration = Duration::from_hours(24);

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The least pause after a rate limit, which doubles while the limit persists.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).without_max_times();
/// More than it takes to reach the longest pause.
const MAX_DOUBLINGS: u32 = 20;

/// The same in every process, so that a conversation finds its key again after a restart.
pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// One key, for one model at one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane(pub u64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Good,
    /// It failed of late, so it is tried last. It is not left out, since the cause may have been mended.
    Doubtful,
    /// It is rate-limited for this long.
    Resting(Duration),
}

struct Mark {
    until: Instant,
    /// How many rate limits in a row; none if the lane is only doubtful.
    limits: u32,
}

impl Mark {
    fn is_resting(&self, now: Instant) -> bool {
        self.limits > 0 && self.until > now
    }
}

#[derive(Default)]
pub(super) struct Pool {
    marks: Mutex<HashMap<Lane, Mark>>,
    /// The key that each conversation failed over to. It stays there, where its cache and its reasoning now are.
    moved: Mutex<HashMap<u64, u64>>,
}

impl Pool {
    /// Puts keys in the order that a conversation prefers. Adding a key to a pool moves only its share of them.
    pub(super) fn order(&self, conversation: u64, keys: &mut [&str]) {
        if keys.len() > 1 {
            let moved = self.moved.lock().get(&conversation).copied();
            keys.sort_by_cached_key(|key| (Some(hash(key)) != moved, hash((conversation, key))));
        }
    }

    pub(super) fn moved(&self, conversation: u64, key: &str) {
        let mut moved = self.moved.lock();
        if moved.len() >= MAX_REMEMBERED {
            moved.clear();
        }
        moved.insert(conversation, hash(key));
    }

    pub(super) fn standing(&self, lane: Lane) -> Standing {
        let marks = self.marks.lock();
        match marks.get(&lane).map(|mark| (mark.until.saturating_duration_since(Instant::now()), mark.limits)) {
            None | Some((Duration::ZERO, _)) => Standing::Good,
            Some((_, 0)) => Standing::Doubtful,
            Some((left, _)) => Standing::Resting(left),
        }
    }

    /// Rests a lane that is rate-limited, and says for how long.
    pub(super) fn rest(&self, lane: Lane, hint: Option<Duration>) -> Duration {
        self.mark(lane, |mark, now| {
            // Calls that were in flight together met one limit.
            if !mark.is_resting(now) {
                *mark = Mark { until: now, limits: mark.limits.saturating_add(1) };
            }
            let doublings = (mark.limits - 1).min(MAX_DOUBLINGS);
            let least = BACKOFF.build().nth(doublings as usize).unwrap_or(LONGEST_PAUSE);
            mark.until = mark.until.max(now + hint.unwrap_or(least).clamp(least, MAX_REST));
            mark.until - now
        })
    }

    pub(super) fn doubt(&self, lane: Lane, span: Duration) {
        self.mark(lane, |mark, now| {
            if !mark.is_resting(now) {
                *mark = Mark { until: now + span, limits: 0 };
            }
        });
    }

    /// A rest that began while this call was in flight stands.
    pub(super) fn answered(&self, lane: Lane) {
        let mut marks = self.marks.lock();
        if marks.get(&lane).is_some_and(|mark| !mark.is_resting(Instant::now())) {
            marks.remove(&lane);
        }
    }

    fn mark<T>(&self, lane: Lane, change: impl FnOnce(&mut Mark, Instant) -> T) -> T {
        let (mut marks, now) = (self.marks.lock(), Instant::now());
        if marks.len() >= MAX_REMEMBERED {
            marks.clear();
        }
        change(marks.entry(lane).or_insert(Mark { until: now, limits: 0 }), now)
    }
}
