//! The text that is being typed, what was typed before, and what its last word may become.

use ratatui::{crossterm::event::KeyEvent, style::Style};
use ratatui_textarea::{TextArea, WrapMode};

use super::text::printable;

const MAX_HISTORY: usize = 500;

#[derive(Default)]
pub struct Input {
    pub area: TextArea<'static>,
    history: Vec<String>,
    recalled: Option<Recalled>,
    pub completions: Vec<Completion>,
}

/// The entry of the history that the input is showing.
struct Recalled {
    /// How far back it is from: 1 is the latest.
    depth: usize,
    /// The text that was being typed before.
    draft: String,
}

/// A word that Tab can complete.
pub struct Completion {
    /// It begins with `/`, `$` or `@`.
    pub word: String,
    pub description: String,
}

impl Input {
    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn set(&mut self, text: &str) {
        self.area = TextArea::default();
        self.area.set_cursor_line_style(Style::new());
        self.area.set_wrap_mode(WrapMode::WordOrGlyph);
        self.paste(text);
    }

    pub fn paste(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        self.area.insert_str(text.split('\t').map(printable).collect::<Vec<_>>().join("\t"));
    }

    pub fn press(&mut self, key: KeyEvent) {
        self.area.input(key);
        self.recalled = None;
    }

    pub fn take(&mut self) -> String {
        let text = self.text();
        self.set("");
        self.recalled = None;
        text
    }

    pub fn add_to_history(&mut self, text: &str) {
        self.history.retain(|earlier| earlier != text);
        self.history.insert(0, text.to_owned());
        self.history.truncate(MAX_HISTORY);
    }

    pub fn is_recalled(&self) -> bool {
        self.recalled.is_some()
    }

    /// Moves the cursor, or from the first or last line goes through the history.
    pub fn move_or_recall(&mut self, key: KeyEvent, is_back: bool) {
        let edge_row = if is_back { 0 } else { self.area.lines().len() - 1 };
        if self.area.cursor().0 != edge_row {
            self.area.input(key);
            return;
        }
        let Recalled { depth, draft } =
            self.recalled.take().unwrap_or_else(|| Recalled { depth: 0, draft: self.text() });
        let depth = if is_back { (depth + 1).min(self.history.len()) } else { depth.saturating_sub(1) };
        if depth == 0 {
            self.set(&draft);
        } else {
            self.set(&self.history[depth - 1].clone());
            self.recalled = Some(Recalled { depth, draft });
        }
    }

    /// The part of a word that stands before the cursor.
    fn word(&self) -> String {
        let cursor = self.area.cursor();
        let before: String = self.area.lines()[cursor.0].chars().take(cursor.1).collect();
        before.rsplit(char::is_whitespace).next().unwrap_or_default().to_owned()
    }

    /// The completions that contain the word at the cursor. Those that begin with it come first, and then the shortest.
    pub fn matching_completions(&self) -> Vec<&Completion> {
        let word = self.word().to_lowercase();
        let Some((sigil, rest)) = word.split_at_checked(1) else { return Vec::new() };
        // A command stands only at the start of a message.
        if sigil == "/" && self.text().len() != word.len() {
            return Vec::new();
        }
        let matches = |known: &&Completion| known.word.starts_with(sigil) && known.word.to_lowercase().contains(rest);
        let mut found: Vec<_> = self.completions.iter().filter(matches).collect();
        found.sort_by_key(|known| (!known.word.starts_with(&word), known.word.len()));
        found
    }

    /// Replaces the word at the cursor by `whole`.
    pub fn complete(&mut self, whole: &str) {
        for _ in self.word().chars() {
            self.area.delete_char();
        }
        self.paste(&format!("{whole} "));
    }
}
