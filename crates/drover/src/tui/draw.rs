//! The screen, from the top: the transcript, the progress of the work, a menu, the input and the status line.
//!
//! In a short window, the lower parts get their rows first.

use drover_client::protocol::Timestamp;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::Paragraph,
};

use super::{
    chat::Chat,
    editor::Rows,
    help, menu, progress,
    text::{self, Lines, View},
};
use crate::screen::one_line;

const MAX_INPUT_ROWS: usize = 10;
const MAX_MENU_ROWS: usize = 10;
/// How many rows the tasks take until Ctrl-T is pressed, and as many for the children.
const SHORT_LIST_ROWS: usize = 7;
/// A lower window has no rule below the input.
const ROOMY_HEIGHT: usize = 16;
const INPUT_MARK: &str = "› ";

/// The columns for the typed text. One is kept free for the cursor.
pub fn input_width(screen_width: usize) -> usize {
    screen_width.saturating_sub(text::width(INPUT_MARK) + 1).max(1)
}

impl Chat {
    pub fn draw(&mut self, frame: &mut Frame) {
        let width = usize::from(frame.area().width).max(1);
        let height = usize::from(frame.area().height);
        self.screen.width = width;

        let (input, cursor) = self.input_box(width, height);
        let free = height.saturating_sub(input.len() + 1);
        let menu = self.menu_rows(width, free);
        let progress = self.progress_rows(width, free - menu.len(), !menu.is_empty());
        let parts = [progress, menu, input, vec![self.status_line(width)]];
        let heights = parts.iter().map(|part| Constraint::Length(part.len() as u16));
        let [above, areas @ ..]: [Rect; 5] =
            Layout::vertical(std::iter::once(Constraint::Fill(1)).chain(heights)).areas(frame.area());

        self.draw_transcript(frame, above);
        let [_, _, input_area, _] = areas;
        frame.set_cursor_position((cursor.column as u16, input_area.y + cursor.row as u16));
        for (part, area) in parts.into_iter().zip(areas) {
            frame.render_widget(Paragraph::new(part), area);
        }
    }

    /// The typed text between its rules, and where the cursor is among those rows.
    fn input_box(&self, width: usize, height: usize) -> (Lines, Cursor) {
        let Rows { rows, cursor_row, cursor_column } = match &self.picker {
            Some(picker) => picker.query.rows(input_width(width)),
            None if self.is_typing_secret() => self.input.editor.masked().rows(input_width(width)),
            None => self.input.editor.rows(input_width(width)),
        };
        let (label, style) = self.input_label();
        let mut lines = rule(&label, style, width);
        let shown = rows.len().min(MAX_INPUT_ROWS).min(height / 2).max(1);
        let first = (cursor_row + 1).saturating_sub(shown);
        let cursor = Cursor { row: lines.len() + cursor_row - first, column: text::width(INPUT_MARK) + cursor_column };
        for (index, row) in rows.into_iter().enumerate().skip(first).take(shown) {
            lines.push(Line::from(vec![if index == 0 { INPUT_MARK.bold() } else { "  ".into() }, row.into()]));
        }
        if height >= ROOMY_HEIGHT {
            lines.extend(rule("", style, width));
        }
        (lines, cursor)
    }

    /// The words in the rule above the input, which say what the typed text is for.
    fn input_label(&self) -> (String, Style) {
        let scroll = self.screen.scroll;
        match (&self.picker, &self.prompt) {
            (Some(picker), _) => {
                (format!("{}: type to filter. Enter picks, Esc closes", picker.title()), Style::new().cyan())
            }
            (None, Some(prompt)) if scroll > 0 => {
                (format!("{scroll} more rows: PageDown. {}", prompt.label()), Style::new().red())
            }
            (None, Some(prompt)) => (prompt.label(), Style::new().yellow()),
            (None, None) if self.input.text().starts_with('!') => {
                ("Shell command: it runs as you, outside the sandbox".to_owned(), Style::new().magenta())
            }
            (None, None) => (self.attachments.label(), Style::new().dim()),
        }
    }

    /// The picker, the keys or the completions, in at most `free` rows.
    fn menu_rows(&self, width: usize, free: usize) -> Lines {
        let rows = free.min(MAX_MENU_ROWS);
        if let Some(picker) = &self.picker {
            menu::of_picker(picker, rows, width)
        } else if self.shows_help() {
            help::keys(width).into_iter().take(free).collect()
        } else {
            menu::of_completions(&self.menu(), self.screen.selected, rows, width)
        }
    }

    /// The running turn, the tasks and the children. They leave most of the `free` rows to the transcript.
    fn progress_rows(&self, width: usize, free: usize, has_menu: bool) -> Lines {
        // A request needs all the room that there is.
        if self.prompt.is_some() || free == 0 {
            return Vec::new();
        }
        let mut lines = Vec::new();
        if let Some(start) = self.transcript.busy_since {
            lines.push(progress::working(Timestamp::now().since(start)));
        }
        if has_menu {
            return lines;
        }
        let (room, most_each) =
            if self.screen.shows_all_progress { (free - lines.len(), free) } else { (free / 2, SHORT_LIST_ROWS) };
        let children: Vec<_> = self.children.recent().collect();
        let kept_for_children = if children.is_empty() { 0 } else { (children.len() + 1).min(room / 2) };
        let tasks = progress::tasks(&self.transcript.tasks, (room - kept_for_children).min(most_each), width);
        let children = progress::children(children, &self.status.inbox, (room - tasks.len()).min(most_each), width);
        [lines, tasks, children].concat()
    }

    fn draw_transcript(&mut self, frame: &mut Frame, area: Rect) {
        let height = usize::from(area.height);
        let screen = &mut self.screen;
        let view = View { width: screen.width, is_expanded: screen.is_expanded };
        let asked = self.prompt.as_ref().map(|prompt| prompt.lines());
        // `mark_drawn` is true only the first time that a prompt is drawn.
        if self.picker.is_none() && self.prompt.as_mut().is_some_and(|prompt| prompt.mark_drawn()) {
            // A new request is shown from its first line.
            let rows: usize = asked.iter().flatten().map(|line| text::wrap(line, view.width).len()).sum();
            screen.scroll = (rows + 1).saturating_sub(height);
            screen.frozen_blocks = None;
        }
        if screen.scroll == 0 {
            screen.frozen_blocks = None;
        } else if screen.frozen_blocks.is_none() {
            screen.frozen_blocks = Some(self.transcript.blocks(view).collect());
        }
        let blocks: Box<dyn Iterator<Item = Lines>> = match &screen.frozen_blocks {
            Some(frozen) => Box::new(frozen.iter().cloned()),
            None => Box::new(self.transcript.blocks(view)),
        };
        // The rows are gathered from the bottom up, and only as far as they are shown.
        let mut rows = Vec::new();
        for block in asked.into_iter().chain(blocks).filter(|block| !block.is_empty()) {
            rows.push(Line::default());
            for line in block.iter().rev() {
                if rows.len() <= height + screen.scroll {
                    rows.extend(text::wrap(line, view.width).into_iter().rev());
                }
            }
            if rows.len() > height + screen.scroll {
                break;
            }
        }
        screen.scroll = screen.scroll.min(rows.len().saturating_sub(height));
        screen.page_rows = height.saturating_sub(2).max(1);
        let shown: Lines = rows.into_iter().skip(screen.scroll).take(height).rev().collect();
        frame.render_widget(Paragraph::new(shown), area);
    }
}

struct Cursor {
    row: usize,
    column: usize,
}

/// A rule across the screen with a label in it. A label that is too long for one row takes two.
fn rule(label: &str, style: Style, width: usize) -> Lines {
    let start = if label.is_empty() { String::new() } else { format!("─ {} ", one_line(label, width * 2)) };
    let mut rows = text::wrap(&Line::styled(start, style), width);
    rows.truncate(2);
    if let Some(last) = rows.last_mut() {
        last.push_span(ratatui::text::Span::styled("─".repeat(width.saturating_sub(last.width())), style));
    }
    rows
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};
    use serde_json::json;

    use super::*;
    use crate::{
        transcript::tests::{child_started, event},
        tui::{commands::Command, diff},
    };

    fn busy_chat() -> Chat {
        let mut chat =
            Chat { session: serde_json::from_value(crate::tui::tests::session()).unwrap(), ..Chat::default() };
        let edit = json!({
            "call_id": "c", "name": "edit", "input": {"path": "a", "old": "old", "new": "a new line that wraps once"},
            "executor": "e", "environment": "local", "sandboxed": false,
        });
        chat.apply_update(&event("turn.started", json!({"turn": 1})));
        chat.apply_update(&event("plan.updated", json!({"tasks": [{"text": "Fix 日本", "status": "in_progress"}]})));
        chat.apply_update(&child_started());
        chat.apply_update(&event("tool.started", edit));
        chat
    }

    fn drawn(chat: &mut Chat, width: u16, height: u16) -> ratatui::buffer::Buffer {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| chat.draw(frame)).unwrap().buffer.clone()
    }

    #[test]
    fn a_changed_line_has_its_colour_up_to_the_edge_in_each_of_its_rows() {
        let screen = drawn(&mut busy_chat(), 20, 24);
        let at_edge = |style: Style| (0..24).filter(|row| Some(screen[(19, *row)].bg) == style.bg).count();
        assert_eq!([at_edge(diff::REMOVED), at_edge(diff::ADDED)], [1, 2]);
    }

    #[test]
    fn the_input_and_the_mode_are_shown_in_any_window() {
        for (typed, has_picker) in [("?", false), ("/", false), ("日本 x\n\n\ny", false), ("", true)] {
            for (width, height) in [(0, 0), (1, 1), (2, 3), (5, 2), (20, 5), (20, 16), (200, 4)] {
                let mut chat = busy_chat();
                chat.screen.shows_all_progress = height % 2 == 0;
                chat.input.edit().set(typed);
                if has_picker {
                    chat.show(Command::Mode, "");
                }
                let text: String = drawn(&mut chat, width, height).content.iter().map(|cell| cell.symbol()).collect();
                let has_input = text.contains('›') || text.contains("  y");
                assert!(width < 20 || (has_input && text.contains("auto mode")), "{width}x{height}: {text}");
            }
        }
    }
}
