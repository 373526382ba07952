//! The message that is being typed, with the earlier ones that Up and Down bring back.

use super::editor::Editor;

const MAX_HISTORY: usize = 2000;

#[derive(Default)]
pub struct Input {
    pub editor: Editor,
    /// The earlier messages, the latest first.
    history: Vec<String>,
    recalled: Option<Recalled>,
}

/// The entry of the history that the input is showing.
struct Recalled {
    /// How far back it is from: 1 is the latest.
    depth: usize,
    /// The text that was being typed before.
    draft: String,
}

impl Input {
    pub fn text(&self) -> &str {
        self.editor.text()
    }

    pub fn is_empty(&self) -> bool {
        self.editor.is_empty()
    }

    pub fn take(&mut self) -> String {
        self.edit().take()
    }

    /// The editor, for a change that makes a recalled message the draft. The former draft goes into the history.
    pub fn edit(&mut self) -> &mut Editor {
        if let Some(recalled) = self.recalled.take() {
            self.add_to_history(&recalled.draft);
        }
        &mut self.editor
    }

    pub fn history(&self) -> &[String] {
        &self.history
    }

    pub fn add_to_history(&mut self, text: &str) {
        if text.trim().is_empty() {
            return;
        }
        self.history.retain(|earlier| earlier != text);
        self.history.insert(0, text.to_owned());
        self.history.truncate(MAX_HISTORY);
    }

    /// Adds messages that are older than all known ones. They come latest first.
    pub fn add_older(&mut self, messages: Vec<String>) {
        for message in messages {
            if self.history.len() < MAX_HISTORY && !self.history.contains(&message) {
                self.history.push(message);
            }
        }
    }

    pub fn is_recalled(&self) -> bool {
        self.recalled.is_some()
    }

    /// Shows the message before or after the one that is shown. After the latest comes the draft. Says whether
    /// there is one.
    pub fn recall(&mut self, is_back: bool) -> bool {
        let shown = self.recalled.as_ref().map_or(0, |recalled| recalled.depth);
        let depth = if is_back { (shown + 1).min(self.history.len()) } else { shown.saturating_sub(1) };
        if depth == shown {
            return false;
        }
        let draft = self.recalled.take().map_or_else(|| self.text().to_owned(), |recalled| recalled.draft);
        if depth == 0 {
            self.editor.set(&draft);
        } else {
            self.editor.set(&self.history[depth - 1]);
            self.recalled = Some(Recalled { depth, draft });
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_sessions_come_after_this_one_and_the_draft_is_kept() {
        let mut input = Input::default();
        input.add_to_history("new");
        input.add_older(vec!["new".into(), "old".into()]);
        input.edit().set("draft");
        let shown = [true, true, true, false, false].map(|is_back| {
            input.recall(is_back);
            input.text().to_owned()
        });
        assert_eq!(shown, ["new", "old", "old", "new", "draft"]);
    }
}
