//! Which of a server's listings have failed. A server can be connected and still fail to list its tools, prompts or
//! resources, which would otherwise look as if it had none.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Failure;

/// The latest outcome of each listing, by what it lists.
#[derive(Default)]
pub(crate) struct Listings(Mutex<BTreeMap<&'static str, Outcome>>);

struct Outcome {
    at: Instant,
    failure: Option<String>,
}

impl Listings {
    pub fn record(&self, kind: &'static str, failure: Option<&Failure>) {
        self.0.lock().insert(kind, Outcome { at: Instant::now(), failure: failure.map(ToString::to_string) });
    }

    /// Whether `kind` has never been listed, or has last failed at least `age` ago.
    pub fn is_due(&self, kind: &str, age: std::time::Duration) -> bool {
        self.0.lock().get(kind).is_none_or(|outcome| outcome.failure.is_some() && outcome.at.elapsed() >= age)
    }

    /// What has failed and why, for a person.
    pub fn problem(&self) -> Option<String> {
        let outcomes = self.0.lock();
        let failures: Vec<_> = outcomes
            .iter()
            .filter_map(|(kind, outcome)| {
                Some(format!("its {kind} cannot be listed: {:.500}", outcome.failure.as_ref()?))
            })
            .collect();
        (!failures.is_empty()).then(|| failures.join("; "))
    }
}
