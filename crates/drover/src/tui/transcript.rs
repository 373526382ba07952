//! The conversation as the terminal app shows it, built up from a session's updates.
//!
//! The `TranscriptFold` turns each update into an `Item`, such as a message or a tool call. `Lines` are styled lines for
//! the screen.

use drover_client::protocol::{
    CallId, ChangeStatus, Message, MessageId, ToolOutcome, ToolStarted, TurnOutcome, Update,
};
use ratatui::style::Style;
use serde_json::Value;

use super::text::{self, Lines};
use crate::{
    screen::one_line,
    transcript::{Item, TranscriptFold, call_summary, task_line},
};

const MAX_ENTRIES: usize = 20_000;
const SHOWN_OUTPUT_LINES: usize = 4;
const SHOWN_CHANGE_LINES: usize = 40;
const MAX_LIVE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Transcript {
    fold: TranscriptFold,
    entries: Vec<Entry>,
    /// The reply that is being written, and the end of the reasoning before it.
    draft: String,
    reasoning: String,
    /// Each turn's number, and where in `entries` it begins.
    turns: Vec<(u32, usize)>,
    /// What rewinds have taken away, the latest last.
    undone: Vec<Undone>,
    /// What the latest rewind has changed and left. It is shown after `entries` and kept apart from them, since it may
    /// arrive before the rewind's event, which hides the latest entries.
    rewind_report: Lines,
    pub is_busy: bool,
    /// The model of the latest reply, and the tokens that its context held.
    pub context: Option<(String, u64)>,
    /// The git tree of the worktree's files, as `/diff` has last shown them.
    pub shown_tree: Option<String>,
}

/// The entries and turns that one rewind has hidden, and the index where they began.
struct Undone {
    start: usize,
    entries: Vec<Entry>,
    turns: Vec<(u32, usize)>,
}

enum Entry {
    Markdown(String),
    Lines(Lines),
    Call(Call),
}

struct Call {
    id: CallId,
    header: Lines,
    output: String,
    has_failed: bool,
}

impl Transcript {
    pub fn add(&mut self, lines: Lines) {
        self.entries.push(Entry::Lines(lines));
    }

    pub fn note(&mut self, text: &str) {
        self.add(text::lines(text, Style::new().dim()));
    }

    pub fn error(&mut self, text: &str) {
        self.add(text::lines(text, Style::new().red()));
    }

    pub fn show_rewind_report(&mut self, lines: Lines) {
        self.rewind_report = lines;
    }

    /// Makes the rewind's report an ordinary entry, so that whatever comes next is shown after it.
    pub fn settle_rewind_report(&mut self) {
        let lines = std::mem::take(&mut self.rewind_report);
        if !lines.is_empty() {
            self.add(lines);
        }
    }

    pub fn apply(&mut self, update: &Update) {
        if let Some(item) = self.fold.apply(update) {
            self.add_item(item);
        }
        if self.entries.len() > MAX_ENTRIES {
            self.entries.drain(..MAX_ENTRIES / 2);
            for (_, start) in &mut self.turns {
                *start = start.saturating_sub(MAX_ENTRIES / 2);
            }
        }
    }

    fn add_item(&mut self, item: Item) {
        match item {
            Item::TurnStarted(turn) => {
                self.settle_rewind_report();
                self.turns.push((turn, self.entries.len()));
                self.is_busy = true;
                self.undone.clear();
            }
            Item::CommandTurnStarted => self.is_busy = true,
            Item::CallMade { purpose, .. } => self.note(purpose),
            Item::Change(text) => self.note(&text),
            Item::ChangeWaits { status, warnings } => {
                for warning in warnings {
                    self.error(&warning.text);
                }
                self.note(if status == ChangeStatus::Ready {
                    "the change is ready: /diff shows it, /merge merges it, and /pr opens a pull request"
                } else {
                    "the change has failed: /diff shows it, and a message asks for more"
                });
            }
            Item::UserMessage(message) => {
                let images = " [image]".repeat(message.attachments.len());
                self.add(text::lines(&format!("› {}{images}", message.text), Style::new().bold()));
            }
            Item::MessageQueued(queued) => {
                self.note(&format!("waits for the next step: {}", one_line(&queued.message.text, 60)))
            }
            Item::StepStarted(_) => self.clear_draft(),
            Item::Text(text) => self.draft.push_str(text),
            Item::Reasoning(text) => push_keeping_end(&mut self.reasoning, text),
            Item::Reply(reply) => self.add_reply(reply.message),
            Item::Retrying { error, .. } => self.error(&format!("{error}; trying again")),
            Item::CallStarted(call) => self.entries.push(Entry::Call(Call {
                id: call.call_id.clone(),
                header: header(call),
                output: String::new(),
                has_failed: false,
            })),
            Item::CallOutput { call_id, text } => {
                if let Some(call) = call_id.and_then(|id| self.find_call(id)) {
                    push_keeping_end(&mut call.output, text);
                }
            }
            Item::CallFinished(finished) => match self.find_call(&finished.call_id) {
                Some(call) => {
                    call.output = last_lines(&finished.output);
                    call.has_failed = finished.outcome != ToolOutcome::Ok;
                }
                None => self.note(&one_line(&format!("{}: {}", finished.name, finished.output), 200)),
            },
            Item::Plan(tasks) => self.note(&tasks.iter().map(task_line).collect::<Vec<_>>().join("\n")),
            Item::WorkflowStep(text) | Item::Note(text) | Item::JobFinished { summary: text, .. } => self.note(&text),
            Item::Warning(text) | Item::Outage(Some(text)) => self.error(&text),
            Item::Waiting(work) => self.note(&format!("waiting for {work}")),
            Item::Rewound(first) => self.rewind(first),
            Item::TurnFinished(turn) => {
                self.is_busy = false;
                self.clear_draft();
                match turn.outcome {
                    TurnOutcome::Completed => {}
                    TurnOutcome::Interrupted => self.note("interrupted"),
                    TurnOutcome::Failed => self.error(&turn.text),
                }
            }
            // The status line shows the mode, and that the turn is still open.
            Item::ModeChanged(_) | Item::Stopping | Item::Outage(None) => {}
        }
    }

    fn add_reply(&mut self, message: &Message) {
        self.clear_draft();
        if !message.text.trim().is_empty() {
            self.entries.push(Entry::Markdown(message.text.clone()));
        }
        if let Some(usage) = message.usage {
            self.context = Some((message.model.clone().unwrap_or_default(), usage.input_tokens + usage.output_tokens));
        }
    }

    fn clear_draft(&mut self) {
        self.draft.clear();
        self.reasoning.clear();
    }

    fn find_call(&mut self, id: &CallId) -> Option<&mut Call> {
        self.entries.iter_mut().rev().find_map(|entry| match entry {
            Entry::Call(call) if call.id == *id => Some(call),
            _ => None,
        })
    }

    /// Hides the turn `first` and all later ones. With no turn, it takes the latest rewind back.
    fn rewind(&mut self, first: Option<u32>) {
        if let Some(first) = first {
            let turns: Vec<_> = self.turns.extract_if(.., |(turn, _)| *turn >= first).collect();
            let start = turns.first().map_or(usize::MAX, |(_, start)| *start).min(self.entries.len());
            self.undone.push(Undone { start, entries: self.entries.split_off(start), turns });
            self.note(&format!("rewound to before turn {first}"));
        } else if let Some(Undone { start, entries, turns }) = self.undone.pop() {
            self.entries.truncate(start);
            self.entries.extend(entries);
            self.turns.extend(turns);
        }
    }

    /// Whether Drover has written this message itself, to send a change back to the agent.
    pub fn is_sent_back(&self, message: &MessageId) -> bool {
        self.fold.is_sent_back(message)
    }

    pub fn last_turn(&self) -> Option<u32> {
        self.turns.last().map(|(turn, _)| *turn)
    }

    /// The blocks of lines, the latest first. Each is made on demand, so that a long session costs no more to draw than a short one.
    pub fn blocks(&self) -> impl Iterator<Item = Lines> {
        let live = [
            text::markdown(&self.draft),
            text::lines(&last_lines(&self.reasoning), Style::new().dim().italic()),
            self.rewind_report.clone(),
        ];
        live.into_iter().chain(self.entries.iter().rev().map(|entry| match entry {
            Entry::Markdown(text) => text::markdown(text),
            Entry::Lines(lines) => lines.clone(),
            Entry::Call(Call { header, output, has_failed, .. }) => {
                let style = if *has_failed { Style::new().red() } else { Style::new().dim() };
                let indented: String = last_lines(output).lines().map(|line| format!("  {line}\n")).collect();
                [header.clone(), text::lines(&indented, style)].concat()
            }
        }))
    }
}

/// Appends `piece`, and drops all but the last `MAX_LIVE_BYTES`.
fn push_keeping_end(text: &mut String, piece: &str) {
    text.push_str(piece);
    text.drain(..text.floor_char_boundary(text.len().saturating_sub(MAX_LIVE_BYTES)));
}

/// The lines above a call's output: its name, its subject and what it changes.
fn header(tool: &ToolStarted) -> Lines {
    let changed = changed_lines(&tool.name, &tool.input);
    let mut patch: String = changed.iter().take(SHOWN_CHANGE_LINES).map(|line| format!("  {line}\n")).collect();
    if changed.len() > SHOWN_CHANGE_LINES {
        patch.push_str("  … /diff shows it all");
    }
    [text::lines(&format!("• {}", call_summary(tool)), Style::new().cyan()), text::highlight_diff(&patch)].concat()
}

/// The lines that a call removes from files and adds to them, each after `-` or `+`.
fn changed_lines(tool: &str, input: &Value) -> Vec<String> {
    if tool == "apply_patch" {
        let patch = input["input"].as_str().unwrap_or_default();
        return patch.lines().filter(|line| line.starts_with(['-', '+'])).map(str::to_owned).collect();
    }
    let mut lines = Vec::new();
    // A call has one change among its own arguments, or several under `edits`.
    for change in std::iter::once(input).chain(input["edits"].as_array().into_iter().flatten()) {
        for (argument, mark) in [("old", '-'), ("new", '+'), ("content", '+')] {
            let text = change[argument].as_str().unwrap_or_default();
            lines.extend(text.lines().map(|line| format!("{mark}{line}")));
        }
    }
    lines
}

fn last_lines(output: &str) -> String {
    let mut last: Vec<_> = output
        .lines()
        .rev()
        .take(SHOWN_OUTPUT_LINES)
        .map(|line| format!("{:.400}\n", console::strip_ansi_codes(line)))
        .collect();
    last.reverse();
    last.concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::tests::{child_started, command_finished, rewind_failed};

    #[test]
    fn background_work_and_a_failed_rewind_reach_the_screen() {
        let mut transcript = Transcript::default();
        for update in [child_started(), command_finished(false), rewind_failed()] {
            transcript.apply(&update);
        }
        let latest_first: Vec<_> = transcript.blocks().flatten().map(|line| line.to_string()).collect();
        let expected = [
            "the rewind failed: a.txt has changed",
            "a command in the background has ended: ok",
            "01234567 Read the logs",
        ];
        assert_eq!(latest_first, expected);
    }

    #[test]
    fn each_kind_of_edit_shows_its_change() {
        let edits = serde_json::json!({"edits": [{"old": "a", "new": "b\nc"}, {"old": "d", "new": ""}]});
        assert_eq!(changed_lines("edit", &edits), ["-a", "+b", "+c", "-d"]);
        assert_eq!(changed_lines("write", &serde_json::json!({"content": "a\n"})), ["+a"]);
        let patch = "*** Begin Patch\n*** Update File: f\n@@\n same\n-a\n+b\n*** End Patch";
        assert_eq!(changed_lines("apply_patch", &serde_json::json!({"input": patch})), ["-a", "+b"]);
    }

    #[test]
    fn a_rewinds_report_stays_if_it_arrives_before_the_event() {
        let mut transcript = Transcript::default();
        transcript.add_item(Item::TurnStarted(1));
        transcript.note("the turn");
        transcript.show_rewind_report(text::lines("a warning", Style::new()));
        transcript.add_item(Item::Rewound(Some(1)));
        transcript.settle_rewind_report();
        let latest_first: Vec<_> = transcript.blocks().flatten().map(|line| line.to_string()).collect();
        assert_eq!(latest_first, ["a warning", "rewound to before turn 1"]);
    }
}
