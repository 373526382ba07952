//! The title of a pull request. On GitLab and Gitea, a mark at its start makes it a draft.

/// The forges take 255 characters, and a mark must fit too.
const MAX_TITLE_CHARS: usize = 240;

/// The marks that a forge knows, in any case. Drover writes the first.
pub(crate) struct DraftMarks(&'static [&'static str]);

pub(crate) const GITLAB_MARKS: DraftMarks = DraftMarks(&["Draft:", "[Draft]", "(Draft)"]);
pub(crate) const GITEA_MARKS: DraftMarks = DraftMarks(&["WIP:", "[WIP]"]);

impl DraftMarks {
    /// The title with one mark, or with none.
    pub fn apply(&self, title: &str, is_draft: bool) -> String {
        let mut bare = title.trim();
        while let Some(rest) = self.after_mark(bare) {
            bare = rest.trim_start();
        }
        match self.0.first() {
            Some(mark) if is_draft => format!("{mark} {}", shortened(bare)),
            _ => bare.to_owned(),
        }
    }

    fn after_mark<'a>(&self, title: &'a str) -> Option<&'a str> {
        self.0.iter().find_map(|mark| {
            let (start, rest) = title.split_at_checked(mark.len())?;
            start.eq_ignore_ascii_case(mark).then_some(rest)
        })
    }
}

pub(crate) fn shortened(title: &str) -> String {
    title.chars().take(MAX_TITLE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_has_one_mark_or_none() {
        assert_eq!(GITEA_MARKS.apply("[wip] WIP: Wipe the cache", false), "Wipe the cache");
        assert_eq!(GITEA_MARKS.apply("wip:Größe", true), "WIP: Größe");
        assert_eq!(GITLAB_MARKS.apply("Draft a plan", false), "Draft a plan");
        assert!(GITLAB_MARKS.apply(&"ä".repeat(300), true).chars().count() < 255);
    }
}
