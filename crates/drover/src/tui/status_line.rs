//! The last row of the screen: the mode and what needs attention on the left, and facts about the session on the right.

use drover_client::protocol::Mode;
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::chat::{Chat, SecondPress};
use crate::screen::{compact_number, cost_text, one_line, short_id};

const SEPARATOR: &str = " · ";
const WIDTH_FOR_HINTS: usize = 70;
/// From this share of the context on, it is shown in yellow.
const NEARLY_FULL_PERCENT: u64 = 80;

/// One part of the line. In a narrow window, those with the highest `rank` are left out first.
struct Part {
    rank: u8,
    is_left: bool,
    text: Span<'static>,
}

impl Chat {
    pub fn status_line(&self, width: usize) -> Line<'static> {
        match self.screen.second_press {
            Some(SecondPress::EscClears) => "Esc again clears the text".yellow().into(),
            Some(SecondPress::EscRemovesAttachments) => "Esc again removes the attachments".yellow().into(),
            Some(SecondPress::CtrlCLeaves) => {
                "Esc stops the turn. Ctrl-C again leaves, and the turn continues".yellow().into()
            }
            None => fit(self.status_parts(width), width),
        }
    }

    fn status_parts(&self, width: usize) -> Vec<Part> {
        let waiting = self.status.inbox.len() + self.status.changes.len() + self.status.forge_problems.len();
        let left = [
            (0, self.is_offline.then(|| "offline".red().bold())),
            (1, self.mode().map(|mode| mode_label(mode, width))),
            (2, (self.screen.scroll > 0).then(|| "scrolled back".cyan())),
            (2, (!self.shells.is_empty()).then(|| "your command is running; Esc stops it".cyan())),
            (4, self.screen.is_expanded.then(|| "all output (Ctrl-O)".cyan())),
            (3, (waiting > 0).then(|| format!("{waiting} in /inbox").yellow())),
            (8, Some("? for help".dim())),
        ];
        let title = self.session.as_ref().map(|session| {
            format!("{} {}", short_id(session.id.as_str()), session.title.as_deref().unwrap_or_default())
        });
        let right = [
            (10, title.map(|title| one_line(&title, 40).dim())),
            (6, self.external_agent().map(|agent| one_line(agent, 20).dim())),
            (6, self.model().map(|model| one_line(model, 50).dim())),
            (7, self.effort().map(|effort| format!("{effort} effort").dim())),
            (5, self.context_label()),
            (7, self.cost_label()),
        ];
        let side = |is_left| move |(rank, text): (u8, Option<Span<'static>>)| Some(Part { rank, is_left, text: text? });
        left.into_iter().filter_map(side(true)).chain(right.into_iter().filter_map(side(false))).collect()
    }

    fn context_label(&self) -> Option<Span<'static>> {
        let context = self.context()?;
        Some(match context.percent() {
            Some(percent @ NEARLY_FULL_PERCENT..) => format!("{percent}% of context").yellow(),
            Some(percent) => format!("{percent}% of context").dim(),
            None => format!("{} in context", compact_number(context.tokens)).dim(),
        })
    }

    fn cost_label(&self) -> Option<Span<'static>> {
        let mut spend = self.children.total_spend();
        spend += self.status.spend;
        (spend.calls > 0).then(|| cost_text(&spend).replace("unknown", "cost unknown").dim())
    }
}

fn mode_label(mode: Mode, width: usize) -> Span<'static> {
    let key = if width >= WIDTH_FOR_HINTS { " (Shift-Tab)" } else { "" };
    let label = format!("{mode} mode{key}");
    match mode {
        Mode::Full => "full mode: no sandbox".red().bold(),
        Mode::Auto => label.green(),
        Mode::Ask => label.yellow(),
        _ => label.cyan(),
    }
}

fn fit(mut parts: Vec<Part>, width: usize) -> Line<'static> {
    let length = |parts: &[Part]| parts.iter().map(|part| part.text.width() + SEPARATOR.chars().count()).sum::<usize>();
    while parts.len() > 1 && length(&parts) > width + SEPARATOR.chars().count() {
        let least = parts.iter().enumerate().max_by_key(|(_, part)| part.rank).map_or(0, |(index, _)| index);
        parts.remove(least);
    }
    let side = |is_left| {
        let texts = parts.iter().filter(move |part| part.is_left == is_left).map(|part| part.text.clone());
        Line::from_iter(texts.flat_map(|text| [SEPARATOR.dim(), text]).skip(1))
    };
    let (mut line, right) = (side(true), side(false));
    line.push_span(" ".repeat(width.saturating_sub(line.width() + right.width())));
    line.extend(right);
    line
}
