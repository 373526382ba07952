//! Noticing that opencode has compacted its conversation.
//!
//! ACP has no message for that. But opencode streams its summary like any reply, and has the model write it under fixed
//! headings.

use serde::{Deserialize, Serialize};

const HEADINGS: [&str; 3] = ["## Objective", "## Work State", "## Next Move"];

/// How much of a summary the reply has been so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SummaryWatch {
    headings_seen: usize,
    /// The end of the reply, as far as it could become the next heading.
    partial_heading: String,
}

impl SummaryWatch {
    /// Takes the next piece of a reply. True if that completes the headings of a summary.
    pub fn completes_summary(&mut self, piece: &str) -> bool {
        let mut is_complete = false;
        for letter in piece.chars() {
            let heading = HEADINGS[self.headings_seen % HEADINGS.len()];
            self.partial_heading.push(letter);
            while !heading.starts_with(&self.partial_heading) {
                self.partial_heading.remove(0);
            }
            if self.partial_heading == heading {
                self.partial_heading.clear();
                self.headings_seen = (self.headings_seen + 1) % HEADINGS.len();
                is_complete |= self.headings_seen == 0;
            }
        }
        is_complete
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_all_the_headings_in_order_however_it_is_split() {
        let summary = "Done.## Objective\n- é\n\n## Work State\n### Active\n\n## Next Move\n1. b";
        let mut watch = SummaryWatch::default();
        assert_eq!(summary.split_inclusive(|_| true).filter(|piece| watch.completes_summary(piece)).count(), 1);
        assert!(watch.completes_summary(summary));
        assert!(!watch.completes_summary("## Next Move\n## Objective\n## Next Move\n"));
    }
}
