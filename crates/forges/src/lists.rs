//! What all forges do with their lists of comments, reviews and checks.

use std::collections::BTreeMap;

use drover_protocol::Timestamp;

use crate::{Comment, Verdict};

impl Comment {
    /// A comment in the main conversation.
    pub(crate) fn plain(id: String, author: String, text: String, created_at: Timestamp) -> Self {
        Self { id, author, text, created_at, thread: None, path: None, line: None, is_approval: false }
    }
}

/// The comments that say something, the oldest first. Those of the same moment keep their order.
pub(crate) fn in_order(mut comments: Vec<Comment>) -> Vec<Comment> {
    comments.retain(|comment| !comment.text.trim().is_empty());
    comments.sort_by_key(|comment| comment.created_at);
    comments
}

/// What one review does to its author's verdict.
pub(crate) enum Judgement {
    Approves,
    RequestsChanges,
    Dismissed,
}

/// Each author's standing verdict, from their reviews in order.
pub(crate) fn standing_verdicts(reviews: impl IntoIterator<Item = (String, Judgement)>) -> Vec<Verdict> {
    let latest: BTreeMap<_, _> = reviews.into_iter().collect();
    let verdict = |(author, judgement)| match judgement {
        Judgement::Approves => Some(Verdict { author, approves: true }),
        Judgement::RequestsChanges => Some(Verdict { author, approves: false }),
        Judgement::Dismissed => None,
    };
    latest.into_iter().filter_map(verdict).collect()
}

/// Of the items that have the same key, the one with the highest id. They are sorted by their keys.
pub(crate) fn latest_of_each<T, K: Ord>(mut items: Vec<T>, id: impl Fn(&T) -> u64, key: impl Fn(&T) -> K) -> Vec<T> {
    items.sort_by_key(id);
    let mut latest = BTreeMap::new();
    for item in items {
        latest.insert(key(&item), item);
    }
    latest.into_values().collect()
}

/// Whether two names stand for one label. Case does not matter.
pub(crate) fn is_same_label(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}
