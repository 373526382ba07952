//! The screen: the transcript, a menu, the input and the status line.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, List, ListState, Paragraph},
};

use super::{Chat, text};
use crate::screen::{count, line, short};

const MAX_INPUT_ROWS: usize = 10;
const MAX_MENU_ROWS: usize = 8;

impl Chat {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let (menu, width) = (self.menu(), usize::from(frame.area().width).max(1));
        let typed: usize = self.input.area.lines().iter().map(|typed| text::wrap(&Line::raw(typed), width).len()).sum();
        let heights = [menu.len().min(MAX_MENU_ROWS), typed.min(MAX_INPUT_ROWS) + 1, 1]
            .map(|rows| Constraint::Length(rows as u16));
        let [above, choices, input, status] =
            Layout::vertical([Constraint::Fill(1)].into_iter().chain(heights)).areas(frame.area());
        self.draw_transcript(frame, above);

        self.selected = self.selected.min(menu.len().saturating_sub(1));
        let list = List::new(menu.iter().map(|(label, _)| line(label, width))).highlight_style(Style::new().reversed());
        frame.render_stateful_widget(list, choices, &mut ListState::default().with_selected(Some(self.selected)));

        let (prompt, colour) = match (&self.picker, &self.asking) {
            (Some(_), _) => ("Type to narrow it; Enter picks, Esc leaves".to_owned(), Style::new().cyan()),
            (None, Some(asking)) if self.scroll > 0 => {
                (format!("{} more rows: PageDown. {}", self.scroll, asking.prompt()), Style::new().red())
            }
            (None, Some(asking)) => (asking.prompt(), Style::new().yellow()),
            (None, None) if self.images.is_empty() => (String::new(), Style::new().dim()),
            (None, None) => (format!("with {}", "[image] ".repeat(self.images.len())), Style::new().dim()),
        };
        let frame_of_input = Block::new().borders(Borders::TOP).border_style(colour);
        self.input.area.set_block(if prompt.is_empty() {
            frame_of_input
        } else {
            frame_of_input.title(format!("─ {} ", line(&prompt, width)))
        });
        match self.asking.as_ref().is_some_and(|asking| asking.is_secret()) {
            true => self.input.area.set_mask_char('•'),
            false => self.input.area.clear_mask_char(),
        }
        frame.render_widget(&self.input.area, input);
        frame.render_widget(self.status(), status);
    }

    fn draw_transcript(&mut self, frame: &mut Frame, area: Rect) {
        let (height, mut rows) = (usize::from(area.height), Vec::new());
        let asked = self.asking.as_ref().map(|asking| asking.lines());
        if self.asking.as_mut().is_some_and(|asking| asking.mark_drawn()) {
            let rows: usize = asked.iter().flatten().map(|line| text::wrap(line, area.width.into()).len()).sum();
            (self.scroll, self.held) = ((rows + 1).saturating_sub(height), None);
        }
        self.held = (self.scroll > 0).then(|| self.held.take().unwrap_or_else(|| self.transcript.blocks().collect()));
        let blocks =
            self.held.iter().flatten().cloned().chain(self.transcript.blocks().take_while(|_| self.held.is_none()));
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
        (self.scroll, self.page) =
            (self.scroll.min(rows.len().saturating_sub(height)), height.saturating_sub(2).max(1));
        frame.render_widget(
            Paragraph::new(rows.into_iter().skip(self.scroll).take(height).rev().collect::<Vec<_>>()),
            area,
        );
    }

    fn status(&self) -> Line<'static> {
        let (session, context) = (self.session.as_ref(), self.transcript.context.as_ref());
        let model = session.map_or(&self.new.model, |session| &session.model).clone();
        let outside = session
            .map(|session| &session.agent)
            .or(self.new.agent.as_ref())
            .filter(|agent| *agent != drover_client::protocol::NATIVE);
        let used = context.map(|(model, tokens)| match self.windows.iter().find(|(known, _)| known == model) {
            Some((_, window)) => format!("{}% of context", tokens * 100 / window.max(&1)),
            None => format!("{} in context", count(*tokens)),
        });
        let facts = [
            outside.cloned(),
            model.or(self.standing.model.clone().filter(|_| outside.is_none())),
            session.map(|session| session.mode).or(self.new.mode).map(|mode| mode.to_string()),
            session
                .map_or(self.new.effort, |session| session.effort)
                .map(|effort| format!("{effort:?} effort").to_lowercase()),
            used,
            Some(self.standing.cost.replace("unknown", "cost unknown")).filter(|cost| !cost.is_empty()),
            Some(session.map_or("/help".to_owned(), |session| {
                format!("{} {}", short(session.id.as_str()), session.title.as_deref().unwrap_or_default())
            })),
        ];
        let waiting = self.standing.inbox.len();
        let state = match () {
            () if self.is_offline => "offline · ".red().bold(),
            () if self.scroll > 0 => "scrolled back · ".cyan(),
            () if !self.shells.is_empty() => "your command runs, Esc ends it · ".cyan(),
            () if self.transcript.is_busy && self.asking.is_none() => "working, Esc interrupts · ".cyan(),
            () => "".into(),
        };
        let inbox = if waiting > 0 { format!("{waiting} in /inbox · ") } else { String::new() };
        Line::from(vec![
            state,
            inbox.yellow(),
            line(&facts.into_iter().flatten().collect::<Vec<_>>().join(" · "), 300).dim(),
        ])
    }
}
