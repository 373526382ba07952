//! A text that is being typed, with the keys of readline.
//!
//! The cursor always stands between two *graphemes*: the characters that a person sees. A flag or an accented letter
//! is one grapheme, though it may be several `char`s.

use std::ops::Range;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

use super::text::{self, printable};

const MAX_UNDO_STEPS: usize = 100;

#[derive(Default)]
pub struct Editor {
    text: String,
    /// A byte offset in `text`.
    cursor: usize,
    /// What was cut last. Ctrl-Y puts it back.
    cut: String,
    /// The text and the cursor before each change, the latest last.
    undo_steps: Vec<(String, usize)>,
}

/// The text as it is shown in a box of some width.
#[derive(Debug, PartialEq)]
pub struct Rows {
    pub rows: Vec<String>,
    pub cursor_row: usize,
    pub cursor_column: usize,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Takes the text out. Nothing of it is kept for Ctrl-Y or for undoing, since it may be a secret.
    pub fn take(&mut self) -> String {
        std::mem::take(self).text
    }

    pub fn set(&mut self, text: &str) {
        self.take();
        self.paste(text);
    }

    pub fn paste(&mut self, text: &str) {
        self.replace_before_cursor(0, text);
    }

    /// Replaces the last `length` bytes before the cursor.
    pub fn replace_before_cursor(&mut self, length: usize, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let safe = text.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        self.replace(self.cursor - length..self.cursor, &safe);
    }

    pub fn press(&mut self, key: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, End, Home, Left, Right};
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        let cursor = self.cursor;
        match (key.code, control, alt) {
            (Char(letter), false, false) => self.paste(letter.encode_utf8(&mut [0; 4])),
            (Left, false, false) | (Char('b'), true, false) => self.cursor = self.previous_grapheme(),
            (Right, false, false) | (Char('f'), true, false) => self.cursor = self.next_grapheme(),
            (Left, ..) | (Char('b'), false, true) => self.cursor = self.word_start(char::is_alphanumeric),
            (Right, ..) | (Char('f'), false, true) => self.cursor = self.word_end(),
            (Home, ..) | (Char('a'), true, false) => self.cursor = self.line_start(cursor),
            (End, ..) | (Char('e'), true, false) => self.cursor = self.line_end(cursor),
            (Backspace, false, false) | (Char('h'), true, false) => self.replace(self.previous_grapheme()..cursor, ""),
            (Delete, false, false) | (Char('d'), true, false) => self.replace(cursor..self.next_grapheme(), ""),
            (Backspace, ..) => self.cut(self.word_start(char::is_alphanumeric)..cursor),
            (Delete, ..) | (Char('d'), false, true) => self.cut(cursor..self.word_end()),
            (Char('w'), true, false) => self.cut(self.word_start(|letter| !letter.is_whitespace())..cursor),
            // At the edge of a line, these two take the line break.
            (Char('u'), true, false) => self.cut(self.line_start(cursor).min(self.previous_grapheme())..cursor),
            (Char('k'), true, false) => self.cut(cursor..self.line_end(cursor).max(self.next_grapheme())),
            (Char('y'), true, false) => self.replace(cursor..cursor, &self.cut.clone()),
            // Terminals send the same byte for Ctrl-_ and Ctrl-7.
            (Char('_' | '7'), true, false) => self.undo(),
            _ => {}
        }
    }

    /// Moves to the row above or below, in a box of `width` columns. Says whether there is such a row.
    pub fn move_by_row(&mut self, is_up: bool, width: usize) -> bool {
        let ranges = self.row_ranges(width);
        let row = self.cursor_row(&ranges);
        let target = if is_up { row.checked_sub(1) } else { Some(row + 1) };
        let Some(range) = target.and_then(|target| ranges.get(target)) else { return false };
        let column = shown_width(&self.text[ranges[row].start..self.cursor]);
        // The end of a row that wraps is the start of the next one.
        let wraps = ranges.iter().any(|next| next.start == range.end && next != range);
        let mut used = 0;
        self.cursor = range.start;
        for grapheme in self.text[range.clone()].graphemes(true) {
            used += shown_width(grapheme);
            if used > column || (wraps && self.cursor + grapheme.len() == range.end) {
                break;
            }
            self.cursor += grapheme.len();
        }
        true
    }

    pub fn rows(&self, width: usize) -> Rows {
        let ranges = self.row_ranges(width);
        let cursor_row = self.cursor_row(&ranges);
        Rows {
            cursor_row,
            cursor_column: shown_width(&self.text[ranges[cursor_row].start..self.cursor]),
            rows: ranges.into_iter().map(|range| printable(&self.text[range])).collect(),
        }
    }

    /// A copy with a dot for each grapheme, to show in place of a secret.
    pub fn masked(&self) -> Self {
        let dots = |text: &str| "•".repeat(text.graphemes(true).count());
        Self { text: dots(&self.text), cursor: dots(self.before_cursor()).len(), ..Self::default() }
    }

    /// The bytes of each row. A row ends after a space where it can.
    fn row_ranges(&self, width: usize) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut start = 0;
        let mut used = 0;
        let mut after_space = 0;
        for (offset, grapheme) in self.text.grapheme_indices(true) {
            if grapheme == "\n" {
                ranges.push(start..offset);
                start = offset + 1;
                used = 0;
                continue;
            }
            let columns = shown_width(grapheme);
            while used > 0 && used + columns > width {
                let end = if after_space > start { after_space } else { offset };
                ranges.push(start..end);
                start = end;
                used = shown_width(&self.text[start..offset]);
            }
            used += columns;
            if grapheme == " " {
                after_space = offset + 1;
            }
        }
        ranges.push(start..self.text.len());
        ranges
    }

    fn cursor_row(&self, ranges: &[Range<usize>]) -> usize {
        ranges.iter().rposition(|range| range.start <= self.cursor).unwrap_or(0)
    }

    fn replace(&mut self, range: Range<usize>, text: &str) {
        if range.is_empty() && text.is_empty() {
            return;
        }
        if self.undo_steps.len() == MAX_UNDO_STEPS {
            self.undo_steps.remove(0);
        }
        self.undo_steps.push((self.text.clone(), self.cursor));
        let end = range.start + text.len();
        self.text.replace_range(range, text);
        // The change may have joined two graphemes into one.
        let line_start = self.line_start(end);
        let mut starts = self.text[line_start..].grapheme_indices(true).map(|(offset, _)| line_start + offset);
        self.cursor =
            if end == self.text.len() { end } else { starts.find(|at| *at >= end).unwrap_or(self.text.len()) };
    }

    fn cut(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.cut = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    fn undo(&mut self) {
        if let Some((text, cursor)) = self.undo_steps.pop() {
            self.text = text;
            self.cursor = cursor;
        }
    }

    fn previous_grapheme(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn next_grapheme(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn word_start(&self, is_in_word: fn(char) -> bool) -> usize {
        self.cursor - word_length(self.before_cursor().graphemes(true).rev(), is_in_word)
    }

    fn word_end(&self) -> usize {
        self.cursor + word_length(self.text[self.cursor..].graphemes(true), char::is_alphanumeric)
    }

    fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |line_break| line_break + 1)
    }

    fn line_end(&self, offset: usize) -> usize {
        self.text[offset..].find('\n').map_or(self.text.len(), |length| offset + length)
    }
}

/// How many bytes of `graphemes` lead up to the end of their first word.
fn word_length<'a>(graphemes: impl Iterator<Item = &'a str>, is_in_word: fn(char) -> bool) -> usize {
    let mut length = 0;
    let mut has_begun = false;
    for grapheme in graphemes {
        let is_letter = grapheme.starts_with(is_in_word);
        if has_begun && !is_letter {
            break;
        }
        has_begun |= is_letter;
        length += grapheme.len();
    }
    length
}

fn shown_width(typed: &str) -> usize {
    text::width(&printable(typed))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Presses keys that are named as in `C-a Left x`, and shows the cursor as `|`.
    fn after(text: &str, keys: &str) -> String {
        let mut editor = Editor::default();
        editor.set(text);
        for name in keys.split_whitespace() {
            let (modifiers, name) = match name.split_once('-') {
                Some(("C", name)) => (KeyModifiers::CONTROL, name),
                Some((_, name)) => (KeyModifiers::ALT, name),
                None => (KeyModifiers::NONE, name),
            };
            let code = match name {
                "Left" => KeyCode::Left,
                "Right" => KeyCode::Right,
                "Backspace" => KeyCode::Backspace,
                "Delete" => KeyCode::Delete,
                "Up" | "Down" => {
                    editor.move_by_row(name == "Up", 8);
                    continue;
                }
                letter => KeyCode::Char(letter.parse().unwrap()),
            };
            editor.press(KeyEvent::new(code, modifiers));
            assert!(editor.rows(1).cursor_row < editor.rows(1).rows.len());
        }
        format!("{}|{}", editor.before_cursor(), &editor.text[editor.cursor..])
    }

    #[test]
    fn keys_take_whole_graphemes() {
        for one in ["🇳🇴", "👨‍👩‍👧", "e\u{301}", "👍🏽", "❤️", "한", "षि"] {
            let text = format!("a{one}{one}");
            assert_eq!(after(&text, "Backspace"), format!("a{one}|"));
            assert_eq!(after(&text, "Left"), format!("a{one}|{one}"));
            assert_eq!(after(&text, "C-a Right Delete"), format!("a|{one}"));
            assert_eq!(after(&text, "C-a C-f C-f C-h"), format!("a|{one}"));
            assert_eq!(after(&format!("{one}\nx"), "Up C-e C-b C-d"), "|\nx");
        }
        assert_eq!(after("🇳x🇴", "Left Backspace"), "🇳🇴|");
    }

    #[test]
    fn the_keys_of_readline_work() {
        for (text, keys, expected) in [
            ("one src/two", "C-w", "one |"),
            ("one src/two", "M-Backspace", "one src/|"),
            ("one two", "M-b C-u", "|two"),
            ("one two", "C-a M-f C-k", "one|"),
            ("one two", "C-a M-d C-e C-y", " twoone|"),
            ("one\ntwo", "C-u C-u", "one|"),
            ("one two", "C-w x C-7 C-7", "one two|"),
            ("", "Backspace Delete C-w C-u C-k Left Right Up Down", "|"),
            ("one two three", "Up", "one t|wo three"),
            ("a\nlonger", "Up Down", "a\nl|onger"),
        ] {
            assert_eq!(after(text, keys), expected, "{keys}");
        }
    }

    #[test]
    fn rows_wrap_between_words_and_know_the_cursor() {
        let mut editor = Editor::default();
        editor.set("one two\r\n\n日本語です");
        let rows = ["one ", "two", "", "日本語", "です"].map(str::to_owned).to_vec();
        assert_eq!(editor.rows(6), Rows { rows, cursor_row: 4, cursor_column: 4 });
        assert_eq!(editor.rows(0).rows.len(), 13);
    }

    #[test]
    fn no_keys_split_a_grapheme_of_any_text() {
        let pieces = ["a", " ", "\r\n", "\t", "\u{301}", "\u{200d}", "\u{600}", "🇳", "👩", "日", "\x1b"];
        let keys = "Up C-d Left C-w Down C-y M-b C-k Right Backspace C-7 M-d Up C-u C-y C-e";
        for first in pieces {
            for second in pieces {
                let text = [first, second, second, first, "🇴", second].concat().repeat(2);
                for (end, _) in keys.match_indices(' ') {
                    let shown = after(&text, &keys[..end]);
                    let whole = shown.replace('|', "");
                    let mut starts = whole.grapheme_indices(true).map(|(offset, _)| offset).chain([whole.len()]);
                    assert!(starts.any(|start| Some(start) == shown.find('|')), "{shown:?}");
                }
            }
        }
    }

    #[test]
    fn a_secret_is_masked_and_leaves_no_trace() {
        let mut editor = Editor::default();
        editor.set("hunter2 🇳🇴");
        assert_eq!(editor.masked().rows(20).rows, ["•".repeat(9)]);
        editor.press(KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL));
        editor.take();
        for letter in ['y', '7'] {
            editor.press(KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL));
        }
        assert!(editor.is_empty());
    }
}
