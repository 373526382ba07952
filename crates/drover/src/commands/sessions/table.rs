//! The table of `drover sessions`: one line for each session, under a heading for its project.

use console::{Alignment, Style, measure_text_width, pad_str, style, truncate_str};
use drover_client::protocol::{LOCAL, Session, SessionId, SessionState};

use crate::screen::{ago, one_line, short_id};

const HEADERS: [&str; 5] = ["ID", "STATE", "CHANGED", "TITLE", "DETAIL"];
const STATE_COLUMN: usize = 1;
const DETAIL_COLUMN: usize = 4;
const WIDEST_CELL: usize = 400;
/// On a terminal, a title takes at most this share of the width, so that the detail has room too.
const TITLE_PERCENT: usize = 35;

struct Row {
    cells: [String; 5],
    state: SessionState,
}

/// The table's lines, safe for a terminal. The projects come in the order of their first sessions. With a
/// `terminal_width`, each line is cut to fit.
pub(super) fn lines(sessions: &[Session], terminal_width: Option<usize>) -> Vec<String> {
    let title_width = terminal_width.map_or(WIDEST_CELL, |width| (width * TITLE_PERCENT / 100).max(HEADERS[3].len()));
    let is_listed = |id: &SessionId| sessions.iter().any(|session| session.id == *id);
    let mut groups: Vec<(String, Vec<Row>)> = Vec::new();
    for top in sessions.iter().filter(|session| !session.parent_id.as_ref().is_some_and(is_listed)) {
        let heading = project_heading(top);
        let mut rows = Vec::new();
        add_tree(&mut rows, top, 0, sessions, title_width);
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, earlier)) => earlier.append(&mut rows),
            None => groups.push((heading, rows)),
        }
    }

    let mut widths = HEADERS.map(str::len);
    for row in groups.iter().flat_map(|(_, rows)| rows) {
        for (width, cell) in widths.iter_mut().zip(&row.cells) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let header = join(HEADERS.map(str::to_owned), widths, |_| Style::new().dim());
    let mut lines = vec![header];
    for (index, (heading, rows)) in groups.into_iter().enumerate() {
        if index > 0 {
            lines.push(String::new());
        }
        lines.push(style(heading).bold().to_string());
        lines.extend(rows.into_iter().map(|row| join(row.cells, widths, |column| cell_style(row.state, column))));
    }
    let room = terminal_width.unwrap_or(usize::MAX);
    lines.iter().map(|line| truncate_str(line, room, "…").into_owned()).collect()
}

fn project_heading(session: &Session) -> String {
    let Session { project, environment, .. } = session;
    let heading = if environment == LOCAL { project.clone() } else { format!("{environment}:{project}") };
    one_line(&heading, WIDEST_CELL)
}

/// Adds a session's row, and below it those of its descendants among `all`.
fn add_tree(rows: &mut Vec<Row>, session: &Session, depth: usize, all: &[Session], title_width: usize) {
    let mut title = session.title.clone().unwrap_or_else(|| "(no title)".to_owned());
    let mut indent = String::new();
    match (&session.parent_id, depth) {
        (None, _) => {}
        (Some(parent), 0) => title += &format!(" (child of {})", short_id(parent.as_str())),
        (Some(_), _) => indent = format!("{}└ ", "  ".repeat(depth - 1)),
    }
    let title = truncate_str(&(indent + &one_line(&title, WIDEST_CELL)), title_width, "…").into_owned();
    let detail = one_line(session.snippet.as_ref().unwrap_or(&session.detail), WIDEST_CELL);
    let cells = [short_id(session.id.as_str()), session.state.label(), ago(session.updated_at), title, detail];
    rows.push(Row { cells, state: session.state });
    for child in all.iter().filter(|other| other.parent_id.as_ref() == Some(&session.id)) {
        add_tree(rows, child, depth + 1, all, title_width);
    }
}

fn join(cells: [String; 5], widths: [usize; 5], style_of: impl Fn(usize) -> Style) -> String {
    let mut line = String::new();
    for (column, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let styled = style_of(column).apply_to(cell).to_string();
        line += "  ";
        line += &pad_str(&styled, widths[column], Alignment::Left, None);
    }
    line.trim_end().to_owned()
}

fn cell_style(state: SessionState, column: usize) -> Style {
    use SessionState::*;
    let plain = Style::new();
    match (column, state) {
        (STATE_COLUMN, NeedsYou) => plain.yellow().bold(),
        (STATE_COLUMN, Interrupted) => plain.yellow(),
        (STATE_COLUMN, Running | Waiting | Merging | InReview) => plain.cyan(),
        (STATE_COLUMN, Done | Ready | Merged) => plain.green(),
        (STATE_COLUMN, Failed | SetAside) => plain.red(),
        (DETAIL_COLUMN, _) => plain.dim(),
        _ => plain,
    }
}

#[cfg(test)]
mod tests {
    use drover_client::protocol::Timestamp;
    use serde_json::json;

    use super::*;

    fn session(id: &str, parent: Option<&str>, project: &str, state: &str, title: &str, detail: &str) -> Session {
        let (environment, project) = project.split_once(':').unwrap_or((LOCAL, project));
        let days_ago = Timestamp::now().since(Timestamp::default()) - std::time::Duration::from_hours(80);
        let at = Timestamp::default() + days_ago;
        let row = json!({
            "id": id, "parent_id": parent, "project": project, "environment": environment, "state": state,
            "title": title, "detail": detail, "status": "idle", "cwd": "/", "agent": "native", "mode": "auto",
            "turns": 0, "turn_after": 0, "usage": {}, "created_at": at, "updated_at": at,
        });
        serde_json::from_value(row).unwrap()
    }

    #[test]
    fn sessions_stand_under_their_projects_and_children_under_their_parents() {
        let sessions = [
            session("c", Some("a"), "/elsewhere", "needs_you", "Count", "Run a command"),
            session("b", None, "box:/shop", "failed", "Two\nlines", "No \x1b[2Jkey"),
            session("a", None, "/shop", "waiting", "Survey", ""),
            session("d", Some("gone"), "/shop", "in_review", "Fix", "pull request #3"),
        ];
        let shown = |width| console::strip_ansi_codes(&lines(&sessions, width).join("\n")).into_owned();
        let expected = "  \
  ID  STATE      CHANGED  TITLE                DETAIL
box:/shop
  b   failed     3d ago   Two lines            No \\u{1b}[2Jkey

/shop
  a   waiting    3d ago   Survey
  c   needs you  3d ago   └ Count              Run a command
  d   in review  3d ago   Fix (child of gone)  pull request #3";
        assert_eq!(shown(None), expected);
        assert_eq!(shown(Some(45)).lines().last(), Some("  d   in review  3d ago   Fix (child of …  p…"));
    }
}
