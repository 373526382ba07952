//! The screen: the transcript, a menu, the input and the status line.
//!
//! The *prompt* is the interaction that is on the screen to be answered. The *picker* is the list of `/sessions` or
//! `/inbox`.
//!
//! `shells` are the user's own `!COMMAND`s. `frozen_blocks` keeps the transcript still while it is scrolled back.
//! `new_session` holds the settings to show until the first message has made a session.
//!
//! `scroll` is how many rows back the transcript is scrolled, and its `blocks` come latest first. `status` is what the
//! server last said when polled; its `model` is the server's default.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, List, ListState, Paragraph},
};

use super::{Chat, text};
use crate::screen::{compact_number, one_line, short_id};

const MAX_INPUT_ROWS: usize = 10;
const MAX_MENU_ROWS: usize = 8;

impl Chat {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let menu = self.menu();
        let width = usize::from(frame.area().width).max(1);
        let input_rows: usize =
            self.input.area.lines().iter().map(|typed| text::wrap(&Line::raw(typed), width).len()).sum();
        let heights = [menu.len().min(MAX_MENU_ROWS), input_rows.min(MAX_INPUT_ROWS) + 1, 1]
            .map(|rows| Constraint::Length(rows as u16));
        let [above, choices, input, status] =
            Layout::vertical([Constraint::Fill(1)].into_iter().chain(heights)).areas(frame.area());
        self.draw_transcript(frame, above);

        self.selected = self.selected.min(menu.len().saturating_sub(1));
        let list =
            List::new(menu.iter().map(|(label, _)| one_line(label, width))).highlight_style(Style::new().reversed());
        frame.render_stateful_widget(list, choices, &mut ListState::default().with_selected(Some(self.selected)));

        let (label, colour) = match (&self.picker, &self.prompt) {
            (Some(_), _) => ("Type to narrow it; Enter picks, Esc leaves".to_owned(), Style::new().cyan()),
            (None, Some(prompt)) if self.scroll > 0 => {
                (format!("{} more rows: PageDown. {}", self.scroll, prompt.label()), Style::new().red())
            }
            (None, Some(prompt)) => (prompt.label(), Style::new().yellow()),
            (None, None) if self.images.is_empty() => (String::new(), Style::new().dim()),
            (None, None) => (format!("with {}", "[image] ".repeat(self.images.len())), Style::new().dim()),
        };
        let frame_of_input = Block::new().borders(Borders::TOP).border_style(colour);
        self.input.area.set_block(if label.is_empty() {
            frame_of_input
        } else {
            frame_of_input.title(format!("─ {} ", one_line(&label, width)))
        });
        if self.prompt.as_ref().is_some_and(|prompt| prompt.is_secret()) {
            self.input.area.set_mask_char('•');
        } else {
            self.input.area.clear_mask_char();
        }
        frame.render_widget(&self.input.area, input);
        frame.render_widget(self.status_line(), status);
    }

    fn draw_transcript(&mut self, frame: &mut Frame, area: Rect) {
        let height = usize::from(area.height);
        let mut rows = Vec::new();
        let asked = self.prompt.as_ref().map(|prompt| prompt.lines());
        // `mark_drawn` is true only the first time that a prompt is drawn.
        if self.prompt.as_mut().is_some_and(|prompt| prompt.mark_drawn()) {
            // A new request is shown from its first line.
            let rows: usize = asked.iter().flatten().map(|line| text::wrap(line, area.width.into()).len()).sum();
            self.scroll = (rows + 1).saturating_sub(height);
            self.frozen_blocks = None;
        }
        if self.scroll == 0 {
            self.frozen_blocks = None;
        } else if self.frozen_blocks.is_none() {
            self.frozen_blocks = Some(self.transcript.blocks().collect());
        }
        let blocks: Box<dyn Iterator<Item = text::Lines>> = match &self.frozen_blocks {
            Some(frozen) => Box::new(frozen.iter().cloned()),
            None => Box::new(self.transcript.blocks()),
        };
        // The rows are gathered from the bottom up, and only as far as they are shown.
        for block in asked.into_iter().chain(blocks).filter(|block| !block.is_empty()) {
            rows.push(Line::default());
            for line in block.iter().rev() {
                if rows.len() <= height + self.scroll {
                    rows.extend(text::wrap(line, area.width.into()).into_iter().rev());
                }
            }
            if rows.len() > height + self.scroll {
                break;
            }
        }
        self.scroll = self.scroll.min(rows.len().saturating_sub(height));
        self.page_rows = height.saturating_sub(2).max(1);
        frame.render_widget(
            Paragraph::new(rows.into_iter().skip(self.scroll).take(height).rev().collect::<Vec<_>>()),
            area,
        );
    }

    fn status_line(&self) -> Line<'static> {
        let session = self.session.as_ref();
        let context = self.transcript.context.as_ref();
        let model = session.map_or(&self.new_session.model, |session| &session.model).clone();
        let external_agent = session
            .map(|session| &session.agent)
            .or(self.new_session.agent.as_ref())
            .filter(|agent| *agent != drover_client::protocol::NATIVE);
        let context_used =
            context.map(|(model, tokens)| match self.context_windows.iter().find(|(known, _)| known == model) {
                Some((_, window)) => format!("{}% of context", tokens * 100 / window.max(&1)),
                None => format!("{} in context", compact_number(*tokens)),
            });
        let facts = [
            external_agent.cloned(),
            if external_agent.is_some() { model } else { model.or(self.status.model.clone()) },
            session.map(|session| session.mode).or(self.new_session.mode).map(|mode| mode.to_string()),
            session
                .map_or(self.new_session.effort, |session| session.effort)
                .map(|effort| format!("{effort:?} effort").to_lowercase()),
            context_used,
            Some(self.status.cost.replace("unknown", "cost unknown")).filter(|cost| !cost.is_empty()),
            Some(session.map_or("/help".to_owned(), |session| {
                format!("{} {}", short_id(session.id.as_str()), session.title.as_deref().unwrap_or_default())
            })),
        ];
        let waiting = self.status.inbox.len() + self.status.changes.len() + self.status.forge_problems.len();
        let state = if self.is_offline {
            "offline · ".red().bold()
        } else if self.scroll > 0 {
            "scrolled back · ".cyan()
        } else if !self.shells.is_empty() {
            "your command runs, Esc ends it · ".cyan()
        } else if self.transcript.is_busy && self.prompt.is_none() {
            "working, Esc interrupts · ".cyan()
        } else {
            "".into()
        };
        let inbox = if waiting > 0 { format!("{waiting} in /inbox · ") } else { String::new() };
        Line::from(vec![
            state,
            inbox.yellow(),
            one_line(&facts.into_iter().flatten().collect::<Vec<_>>().join(" · "), 300).dim(),
        ])
    }
}
