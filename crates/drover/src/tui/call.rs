//! A tool call and its output, either short or whole. The short form always says how much it hides.

use drover_client::protocol::{CallId, ToolFinished, ToolOutcome, ToolStarted};
use ratatui::{
    style::{Style, Stylize},
    text::Line,
};

use super::{
    diff,
    text::{self, Lines, View, count, printable},
};
use crate::transcript::call_summary;

const SHORT_OUTPUT_LINES: usize = 4;
const SHORT_PATCH_LINES: usize = 20;
/// How much of a running command's output is kept. Its result replaces that.
const MAX_LIVE_BYTES: usize = 64 << 10;
/// The columns before each line of output.
const INDENT: usize = 4;

#[derive(Default)]
pub struct Call {
    pub id: Option<CallId>,
    tool: String,
    summary: String,
    /// The whole command, if the summary does not have it as it was written.
    long_command: Option<String>,
    patch: String,
    output: String,
    /// How many lines have been dropped from the start of a running command's output.
    dropped_lines: usize,
    /// `None` while it runs.
    outcome: Option<ToolOutcome>,
}

impl Call {
    pub fn started(call: &ToolStarted) -> Self {
        let summary = call_summary(call);
        Self {
            id: Some(call.call_id.clone()),
            tool: call.name.clone(),
            long_command: call.input["command"]
                .as_str()
                .filter(|whole| !summary.ends_with(whole.trim()))
                .map(printable),
            summary,
            patch: printable(&diff::of_call(&call.name, &call.input)),
            ..Self::default()
        }
    }

    /// A call that has ended without running, as one does that is denied.
    pub fn never_started(call: &ToolFinished) -> Self {
        let mut ended = Self { summary: printable(&call.name), ..Self::default() };
        ended.finish(call);
        ended
    }

    /// A `!COMMAND` of the user's own.
    pub fn of_user(command: &str, output: &str) -> Self {
        Self {
            tool: "shell".to_owned(),
            summary: format!("! {}", printable(command).replace('\n', " ")),
            output: output.to_owned(),
            outcome: Some(ToolOutcome::Ok),
            ..Self::default()
        }
    }

    pub fn add_output(&mut self, piece: &str) {
        self.output.push_str(piece);
        let excess = self.output.floor_char_boundary(self.output.len().saturating_sub(MAX_LIVE_BYTES));
        self.dropped_lines += self.output.drain(..excess).filter(|letter| *letter == '\n').count();
    }

    pub fn finish(&mut self, call: &ToolFinished) {
        self.output = call.output.clone();
        self.dropped_lines = 0;
        self.outcome = Some(call.outcome);
    }

    fn has_failed(&self) -> bool {
        self.outcome.is_some_and(|outcome| outcome != ToolOutcome::Ok)
    }

    pub fn lines(&self, view: View) -> Lines {
        // The list of tasks has its own place, above the input.
        if self.tool == "plan" && !self.has_failed() && !view.is_expanded {
            return Vec::new();
        }
        let mark = match self.outcome {
            None => "• ".dim(),
            Some(ToolOutcome::Ok) => "• ".green(),
            Some(_) => "✗ ".red(),
        };
        let (name, subject) = self.summary.split_once(' ').unwrap_or((&self.summary, ""));
        let mut lines = vec![Line::from(vec![mark, name.to_owned().bold(), format!(" {subject}").into()])];
        if view.is_expanded
            && let Some(command) = &self.long_command
        {
            lines.extend(command.lines().map(|line| Line::raw(format!("  {line}"))));
        }
        lines.extend(self.patch_lines(view));
        lines.extend(self.output_lines(view));
        lines
    }

    fn patch_lines(&self, view: View) -> Lines {
        let mut lines = diff::highlight(&self.patch);
        if !view.is_expanded && lines.len() > SHORT_PATCH_LINES {
            let hidden = lines.split_off(SHORT_PATCH_LINES).len();
            lines.push(hidden_note(&count(hidden, "more line")).dim());
        }
        lines.into_iter().map(|line| text::prefixed("  ".into(), line)).collect()
    }

    fn output_lines(&self, view: View) -> Lines {
        let style = if self.has_failed() { Style::new().red() } else { Style::new().dim() };
        let all: Vec<_> = self.output.trim_end().lines().collect();
        let mut lines = Vec::new();
        if view.is_expanded {
            if self.dropped_lines > 0 {
                lines.push(Line::raw(format!("… {}", count(self.dropped_lines, "earlier line"))));
            }
            lines.extend(all.iter().map(|line| Line::raw(last_frame(line))));
        } else {
            lines = self.short_output(&all, view.width.saturating_sub(INDENT));
        }
        let indent = |(index, line): (usize, Line<'static>)| {
            text::prefixed(if index == 0 { "  ⎿ ".dim() } else { "    ".into() }, line.style(style))
        };
        lines.into_iter().enumerate().map(indent).collect()
    }

    /// A few rows of the output, and a note on the rest.
    fn short_output(&self, all: &[&str], width: usize) -> Lines {
        // A file that was read is no news, but an error is.
        let is_file = self.tool == "read" && !self.has_failed() && all.len() > 1;
        if is_file {
            return vec![hidden_note(&count(all.len(), "line"))];
        }
        // A command says at its end how it went.
        let shows_end = self.outcome.is_none() || ["shell", "process"].contains(&self.tool.as_str());
        let length = all.len().min(SHORT_OUTPUT_LINES);
        let shown = if shows_end { &all[all.len() - length..] } else { &all[..length] };
        let hidden = all.len() - length + self.dropped_lines;
        // A few lines may wrap, as long as they fill no more rows than many would.
        let rows_each = (SHORT_OUTPUT_LINES / length.max(1)).max(1);
        let mut lines = Vec::new();
        let mut is_cut = false;
        for line in shown {
            let whole = last_frame(line);
            let cut = text::truncate(&whole, width * rows_each);
            is_cut |= cut != whole;
            lines.push(Line::raw(cut));
        }
        match hidden {
            0 if is_cut => lines.push(hidden_note("long lines are cut")),
            0 => {}
            _ if shows_end => lines.insert(0, hidden_note(&count(hidden, "earlier line"))),
            _ => lines.push(hidden_note(&count(hidden, "more line"))),
        }
        lines
    }
}

fn hidden_note(what: &str) -> Line<'static> {
    Line::raw(format!("… {what} (Ctrl-O shows all)"))
}

/// A line of output as a terminal would leave it: with no colours, and with only the last state of a progress bar.
fn last_frame(line: &str) -> String {
    let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
    printable(&console::strip_ansi_codes(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(call: &Call, is_expanded: bool) -> Vec<String> {
        call.lines(View { width: 40, is_expanded }).iter().map(|line| line.to_string().trim().to_owned()).collect()
    }

    fn ended(tool: &str, output: &str) -> Call {
        let outcome = Some(ToolOutcome::Ok);
        Call { tool: tool.into(), summary: tool.into(), output: output.into(), outcome, ..Call::default() }
    }

    #[test]
    fn short_output_says_how_much_is_hidden() {
        let six = "1\n2\n3\n4\n5\n6\n";
        let end = ["• shell", "⎿ … 2 earlier lines (Ctrl-O shows all)", "3", "4", "5", "6"];
        assert_eq!(shown(&ended("shell", six), false), end);
        let start = ["• grep", "⎿ 1", "2", "3", "4", "… 2 more lines (Ctrl-O shows all)"];
        assert_eq!(shown(&ended("grep", six), false), start);
        assert_eq!(shown(&ended("read", six), false), ["• read", "⎿ … 6 lines (Ctrl-O shows all)"]);
        assert_eq!(shown(&ended("read", six), true), ["• read", "⎿ 1", "2", "3", "4", "5", "6"]);
        assert_eq!(shown(&ended("shell", "10%\r\x1b[32m99%\x1b[0m\r\n"), false), ["• shell", "⎿ 99%"]);
    }

    #[test]
    fn a_long_line_and_a_long_patch_are_whole_once_expanded() {
        let long = "x".repeat(1000);
        let call = Call { patch: "+a\n".repeat(21), ..ended("write", &long) };
        let short = shown(&call, false);
        assert_eq!(short[21], "… 1 more line (Ctrl-O shows all)");
        assert_eq!(short[23], "… long lines are cut (Ctrl-O shows all)");
        assert_eq!(shown(&call, true)[21..], ["+a".to_owned(), format!("⎿ {long}")]);
    }

    #[test]
    fn lines_that_a_running_command_has_pushed_out_are_counted() {
        let mut call = Call::default();
        call.add_output(&"abc\n".repeat(50_000));
        assert_eq!(shown(&call, false)[1], "⎿ … 49996 earlier lines (Ctrl-O shows all)");
    }
}
