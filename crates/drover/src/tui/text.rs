//! From text to the screen's lines. All that comes from outside passes through here, where it loses its control characters.

use ratatui::{
    style::Style,
    text::{Line, Span},
};
use unicode_segmentation::UnicodeSegmentation;

use crate::screen::terminal_safe;

/// What may stand before a line's text. The line's further rows are indented as far.
const LEADING_MARKS: [char; 5] = [' ', '•', '›', '⎿', '✗'];

pub type Lines = Vec<Line<'static>>;

/// How the transcript is to be shown.
#[derive(Clone, Copy)]
pub struct View {
    pub width: usize,
    /// Whether tool calls show all their output.
    pub is_expanded: bool,
}

/// Text with its control characters spelled out, and spaces for its tabs.
pub fn printable(text: &str) -> String {
    terminal_safe(text).replace('\t', "    ")
}

pub fn lines(text: &str, style: Style) -> Lines {
    printable(text).lines().map(|line| Line::styled(line.to_owned(), style)).collect()
}

/// How many columns a text takes.
pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// Cuts a text to `columns`, with an ellipsis if it was longer.
pub fn truncate(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |grapheme: &&str| {
        used += width(grapheme);
        used < columns
    };
    text.graphemes(true).take_while(fits).chain(["…"]).collect()
}

/// A number with its noun: `1 line`, `2 lines`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn prefixed(prefix: Span<'static>, mut line: Line<'static>) -> Line<'static> {
    line.spans.insert(0, prefix);
    line
}

/// Wraps a line into rows of `columns`, between words where it can. A line's background fills each of its rows.
pub fn wrap(line: &Line, columns: usize) -> Lines {
    let letters = line.spans.iter().flat_map(|span| span.content.chars());
    let indent = letters.take_while(|letter| LEADING_MARKS.contains(letter)).count().min(columns / 4);
    let mut rows = Vec::new();
    let mut row = Line::default();
    let mut used = 0;
    for span in &line.spans {
        for word in span.content.split_inclusive(' ') {
            let fits_a_row = width(word) <= columns - indent;
            let pieces: Vec<_> = if fits_a_row { vec![word] } else { word.graphemes(true).collect() };
            for piece in pieces {
                // A space at the end of a row need not be seen.
                if used > indent && used + width(piece.strip_suffix(' ').unwrap_or(piece)).max(1) > columns {
                    let next = Line::from(Span::styled(" ".repeat(indent), line.style));
                    rows.push(std::mem::replace(&mut row, next));
                    used = indent;
                }
                used += width(piece);
                row.push_span(Span::styled(piece.to_owned(), line.style.patch(span.style)));
            }
        }
    }
    rows.push(row);
    if line.style.bg.is_some() {
        for row in &mut rows {
            row.push_span(Span::styled(" ".repeat(columns.saturating_sub(row.width())), line.style));
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_indent_and_whole_graphemes() {
        let rows = |text, columns| wrap(&Line::raw(text), columns).iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(rows("• one two three", 9), ["• one two ", "  three"]);
        assert_eq!(rows("🇳🇴🇳🇴", 3), ["🇳🇴", "🇳🇴"]);
        assert_eq!(truncate("🇳🇴🇳🇴🇳🇴", 4), "🇳🇴…");
    }
}
