//! A change's facts in a few words, as the command line, notifications and chat all say them.

use crate::{ChangeStatus, CheckResult, NewSession, WorktreeChange};

/// How much of a task is sent as its topic.
const MAX_TOPIC_CHARS: usize = 200;

impl WorktreeChange {
    /// As in `3 files, +40 -2`.
    pub fn size_text(&self) -> String {
        match self.files {
            0 => "no files".to_owned(),
            1 => format!("1 file, +{} -{}", self.insertions, self.deletions),
            files => format!("{files} files, +{} -{}", self.insertions, self.deletions),
        }
    }

    /// How all its checks stand together, as in `checks: 1 failed, 2 passed`.
    pub fn checks_text(&self) -> String {
        let mut counts = Vec::new();
        for state in ["failed", "stale", "pending", "passed"] {
            let count = self.checks.iter().filter(|check| check.state_text() == state).count();
            if count > 0 {
                counts.push(format!("{count} {state}"));
            }
        }
        if counts.is_empty() { "no checks".to_owned() } else { format!("checks: {}", counts.join(", ")) }
    }
}

impl CheckResult {
    /// `pending`, `stale`, `passed` or `failed`. A stale check is neither of the last two, since it ran on other files.
    pub fn state_text(&self) -> &'static str {
        match self {
            Self { pending: true, .. } => "pending",
            Self { stale: true, .. } => "stale",
            Self { passed: true, .. } => "passed",
            _ => "failed",
        }
    }
}

impl ChangeStatus {
    /// The status for a person to read, as in `in review`.
    pub fn label(self) -> String {
        self.to_string().replace('_', " ")
    }
}

impl NewSession {
    /// Has its worktree's branch named after the start of `task`. A session with no worktree stays as it is.
    pub fn with_topic(mut self, task: &str) -> Self {
        if self.worktree || self.pull_request {
            self.topic = Some(task.trim().chars().take(MAX_TOPIC_CHARS).collect());
        }
        self
    }
}
