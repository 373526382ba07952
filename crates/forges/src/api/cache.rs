//! What forges have said lately, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Result;

const MAX_CACHED_BYTES: usize = 32 << 20;
/// What an answer's key and headers are taken to weigh.
const OVERHEAD_BYTES: usize = 4096;
const MAX_EXPIRING_VALUES: usize = 4096;

pub(super) struct Answer {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the forge has said only that the body is as before. It may then have left headers out.
    pub is_from_cache: bool,
}

/// The answers that have an `ETag`. The one that was used longest ago goes first.
#[derive(Default)]
pub(super) struct AnswerCache(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    by_key: HashMap<String, CachedAnswer>,
    bytes: usize,
    /// Counts the uses of the cache.
    clock: u64,
}

struct CachedAnswer {
    answer: Arc<Answer>,
    used_at: u64,
}

impl AnswerCache {
    pub fn get(&self, key: &str) -> Option<Arc<Answer>> {
        let mut answers = self.0.lock();
        let now = answers.tick();
        let cached = answers.by_key.get_mut(key)?;
        cached.used_at = now;
        Some(cached.answer.clone())
    }

    pub fn put(&self, key: String, answer: Arc<Answer>) {
        let mut answers = self.0.lock();
        answers.remove(&key);
        answers.bytes += answer.body.len() + OVERHEAD_BYTES;
        let used_at = answers.tick();
        answers.by_key.insert(key, CachedAnswer { answer, used_at });
        while answers.bytes > MAX_CACHED_BYTES
            && let Some(oldest) = answers.oldest_key()
        {
            answers.remove(&oldest);
        }
    }
}

impl Answers {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn oldest_key(&self) -> Option<String> {
        self.by_key.iter().min_by_key(|(_, cached)| cached.used_at).map(|(key, _)| key.clone())
    }

    fn remove(&mut self, key: &str) {
        if let Some(removed) = self.by_key.remove(key) {
            self.bytes -= removed.answer.body.len() + OVERHEAD_BYTES;
        }
    }
}

/// Small values, each with the time at which it was asked for.
#[derive(Default)]
pub(super) struct Expiring<T>(Mutex<HashMap<String, (T, Instant)>>);

impl<T: Clone> Expiring<T> {
    pub async fn get_or_ask(&self, key: String, max_age: Duration, ask: impl Future<Output = Result<T>>) -> Result<T> {
        let known = self.0.lock().get(&key).cloned();
        if let Some((value, asked_at)) = known
            && asked_at.elapsed() < max_age
        {
            return Ok(value);
        }
        let asked_at = Instant::now();
        let value = ask.await?;
        let mut values = self.0.lock();
        if values.len() >= MAX_EXPIRING_VALUES {
            values.clear();
        }
        values.insert(key, (value.clone(), asked_at));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_that_was_used_longest_ago_makes_room() {
        let body = Bytes::from(vec![0; MAX_CACHED_BYTES / 3]);
        let answer = Arc::new(Answer { headers: HeaderMap::new(), body, is_from_cache: false });
        let cache = AnswerCache::default();
        for key in ["a", "b", "b"] {
            cache.put(key.into(), answer.clone());
        }
        assert!(cache.get("a").is_some());
        cache.put("c".into(), answer);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(key).is_some()), [true, false, true]);
    }
}
