//! A set of background tasks that is kept in step with a list of keys.

use tokio_util::task::AbortOnDropHandle;

/// One running task for each key. Dropping the set ends them.
pub struct TaskSet<K>(Vec<(K, AbortOnDropHandle<()>)>);

impl<K> Default for TaskSet<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Clone + PartialEq> TaskSet<K> {
    /// Ends the tasks that are no longer wanted, and starts those that are missing.
    pub fn reconcile<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        wanted: impl IntoIterator<Item = K>,
        mut work: impl FnMut(K) -> F,
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        for key in wanted {
            let running = earlier.extract_if(.., |(known, _)| *known == key).next();
            self.0.push(running.unwrap_or_else(|| (key.clone(), AbortOnDropHandle::new(tokio::spawn(work(key))))));
        }
    }
}
