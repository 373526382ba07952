//! The rows of a list above the input: a picker's entries, or the completions.

use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};

use super::{
    completion::Completion,
    picker::Picker,
    text::{self, Lines},
};
use crate::screen::one_line;

struct Row<'a> {
    label: &'a str,
    detail: &'a str,
    is_current: bool,
}

pub fn of_picker(picker: &Picker, height: usize, width: usize) -> Lines {
    let matches = picker.matches();
    if matches.is_empty() && height > 0 {
        let words = match picker.choice() {
            Some(_) => "  No listed model matches. Enter uses the name as you typed it",
            None if picker.is_loading => "  Loading…",
            None if picker.query.is_empty() => "  There are none yet",
            None => "  Nothing matches",
        };
        return vec![words.dim().into()];
    }
    let rows: Vec<_> = matches
        .iter()
        .map(|entry| Row { label: &entry.label, detail: &entry.detail, is_current: entry.is_current })
        .collect();
    lines(&rows, picker.selected(&matches), height, width)
}

pub fn of_completions(completions: &[Completion], selected: usize, height: usize, width: usize) -> Lines {
    let rows: Vec<_> = completions
        .iter()
        .map(|known| Row { label: &known.word, detail: &known.description, is_current: false })
        .collect();
    lines(&rows, selected.min(rows.len().saturating_sub(1)), height, width)
}

/// The rows around the selected one, in two columns. If some are left out, the last line says how many there are.
fn lines(rows: &[Row], selected: usize, height: usize, width: usize) -> Lines {
    let has_counter = rows.len() > height && height > 2;
    let length = rows.len().min(height - usize::from(has_counter));
    let first = selected.saturating_sub(length / 2).min(rows.len() - length);
    let shown = &rows[first..first + length];

    let has_details = shown.iter().any(|row| !row.detail.is_empty());
    let room = if has_details { width / 2 } else { width.saturating_sub(4) }.max(1);
    let label = |row: &Row| one_line(row.label, room) + if row.is_current { " ✓" } else { "" };
    let label_width = shown.iter().map(|row| text::width(&label(row))).max().unwrap_or(0);
    let detail_width = width.saturating_sub(label_width + 4).max(1);

    let mut lines = Vec::new();
    for (index, row) in (first..).zip(shown) {
        let label = label(row);
        let padding = " ".repeat(label_width + 2 - text::width(&label));
        let (mark, style) = if index == selected { ("❯ ", Style::new().cyan().bold()) } else { ("  ", Style::new()) };
        let detail = one_line(row.detail, detail_width).dim();
        lines.push(Line::from(vec![Span::styled(format!("{mark}{label}{padding}"), style), detail]));
    }
    if has_counter {
        lines.push(format!("  {} of {}", selected + 1, rows.len()).dim().into());
    }
    lines
}
