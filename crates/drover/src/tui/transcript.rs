//! The conversation as the terminal app shows it, built up from a session's updates.
//!
//! The `TranscriptFold` turns each update into an `Item`, such as a message or a tool call. `Lines` are styled lines for
//! the screen.

use drover_client::protocol::{
    CallId, ChangeStatus, EventData, Message, MessageId, Task, TaskStatus, Timestamp, TurnOutcome, Update,
};
use ratatui::{
    style::{Color, Style, Stylize},
    text::Line,
};

use super::{
    attachments::typed_part,
    call::Call,
    markdown, progress,
    text::{self, Lines, View},
};
use crate::{
    screen::one_line,
    transcript::{Item, TranscriptFold},
};

const MAX_ENTRIES: usize = 20_000;
const SHORT_REASONING_LINES: usize = 4;
const MAX_REASONING_BYTES: usize = 4 << 10;
const USER_MESSAGE: Style = Style::new().fg(Color::Indexed(255)).bg(Color::Indexed(238));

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
    /// When the turn under way began.
    pub busy_since: Option<Timestamp>,
    /// The agent's latest list of tasks.
    pub tasks: Vec<Task>,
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
    Tasks(Vec<Task>),
}

impl Transcript {
    pub fn is_busy(&self) -> bool {
        self.busy_since.is_some()
    }

    /// Adds the first lines of a session in the folder `cwd`.
    pub fn greet(&mut self, cwd: &str) {
        let name = Line::from(vec!["Drover".bold(), concat!(" ", env!("CARGO_PKG_VERSION")).dim()]);
        self.add([vec![name], text::lines(cwd, Style::new().dim())].concat());
    }

    pub fn add_shell_output(&mut self, command: &str, output: &str) {
        self.entries.push(Entry::Call(Call::of_user(command, output)));
    }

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
            if let (Item::TurnStarted(_) | Item::CommandTurnStarted, Update::Event(event)) = (&item, update) {
                self.busy_since = Some(event.at);
            }
            self.add_item(item);
        }
        // Only the next reply can say how large the shortened history is.
        if let Update::Event(event) = update
            && matches!(event.data, EventData::HistoryCompacted(_) | EventData::HistoryElided(_))
        {
            self.context = None;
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
                self.undone.clear();
                if self.tasks.iter().all(|task| task.status == TaskStatus::Completed) {
                    self.tasks.clear();
                }
            }
            Item::CallMade { purpose, .. } => self.note(purpose),
            Item::Change(text) => self.note(&text),
            Item::ChangeWaits { status, warnings } => {
                for warning in warnings {
                    self.error(&warning.text);
                }
                self.note(if status == ChangeStatus::Ready {
                    "the change is ready: /diff shows it, /merge merges it, and /pr opens a pull request"
                } else {
                    "the change has failed: /diff shows it. To have the agent fix it, send a message"
                });
            }
            Item::UserMessage(message) => self.add(user_lines(message)),
            Item::MessageQueued(queued) => {
                let text = one_line(typed_part(&queued.message.text), 60);
                self.note(&format!("the agent will read this next: {text}"));
            }
            Item::StepStarted(_) => self.clear_draft(),
            Item::Text(text) => self.draft.push_str(text),
            Item::Reasoning(text) => {
                self.reasoning.push_str(text);
                let excess = self.reasoning.len().saturating_sub(MAX_REASONING_BYTES);
                self.reasoning.drain(..self.reasoning.floor_char_boundary(excess));
            }
            Item::Reply(reply) => self.add_reply(reply.message),
            Item::Retrying { error, .. } => self.error(&format!("{error}; trying again")),
            Item::CallStarted(call) => self.entries.push(Entry::Call(Call::started(call))),
            Item::CallOutput { call_id, text } => {
                if let Some(call) = call_id.and_then(|id| self.find_call(id)) {
                    call.add_output(text);
                }
            }
            Item::CallFinished(finished) => match self.find_call(&finished.call_id) {
                Some(call) => call.finish(finished),
                None => self.entries.push(Entry::Call(Call::never_started(finished))),
            },
            Item::Plan(tasks) => {
                self.tasks = tasks.to_vec();
                self.entries.push(Entry::Tasks(tasks.to_vec()));
            }
            Item::WorkflowStep(text) | Item::Note(text) | Item::JobFinished { summary: text, .. } => self.note(&text),
            Item::Warning(text) | Item::Outage(Some(text)) => self.error(&text),
            Item::Waiting(work) => self.note(&format!("waiting for {work}")),
            Item::Rewound(first) => self.rewind(first),
            Item::TurnFinished(turn) => {
                self.busy_since = None;
                self.clear_draft();
                match turn.outcome {
                    TurnOutcome::Completed => {}
                    TurnOutcome::Interrupted => self.note("interrupted"),
                    TurnOutcome::Failed => self.error(&turn.text),
                }
            }
            // The rows around the input show the mode, and that a turn is open.
            Item::CommandTurnStarted | Item::ModeChanged(_) | Item::Stopping | Item::Outage(None) => {}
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
            Entry::Call(call) if call.id.as_ref() == Some(id) => Some(call),
            _ => None,
        })
    }

    /// Hides the turn `first` and all later ones. With no turn, it takes the latest rewind back.
    fn rewind(&mut self, first: Option<u32>) {
        self.context = None;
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
        let latest = self.entries.iter().rev().find_map(|entry| match entry {
            Entry::Tasks(tasks) => Some(tasks.clone()),
            _ => None,
        });
        self.tasks = latest.unwrap_or_default();
    }

    /// Whether Drover has written this message itself, to send a change back to the agent.
    pub fn is_sent_back(&self, message: &MessageId) -> bool {
        self.fold.is_sent_back(message)
    }

    pub fn last_turn(&self) -> Option<u32> {
        self.turns.last().map(|(turn, _)| *turn)
    }

    /// The blocks of lines, the latest first. Each is made on demand, so that a long session costs no more to draw than a short one.
    pub fn blocks(&self, view: View) -> impl Iterator<Item = Lines> {
        let mut reasoning = text::lines(&self.reasoning, Style::new().dim().italic());
        if !view.is_expanded {
            reasoning.drain(..reasoning.len().saturating_sub(SHORT_REASONING_LINES));
        }
        let live = [markdown::render(&self.draft), reasoning, self.rewind_report.clone()];
        live.into_iter().chain(self.entries.iter().rev().map(move |entry| match entry {
            Entry::Markdown(text) => markdown::render(text),
            Entry::Lines(lines) => lines.clone(),
            Entry::Call(call) => call.lines(view),
            Entry::Tasks(tasks) if view.is_expanded => {
                tasks.iter().map(|task| progress::task_line(task, usize::from(u16::MAX))).collect()
            }
            Entry::Tasks(_) => Vec::new(),
        }))
    }
}

/// A user's message. The output of commands that went with it is only named, since it has been shown before.
fn user_lines(message: &Message) -> Lines {
    let typed = typed_part(&message.text);
    let output = if typed == message.text { "" } else { " [command output]" };
    let images = " [image]".repeat(message.attachments.len());
    text::lines(&format!("› {}{images}{output}", typed.replace('\n', "\n  ")), USER_MESSAGE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::tests::{child_started, command_finished, rewind_failed};

    const VIEW: View = View { width: 80, is_expanded: false };

    #[test]
    fn background_work_and_a_failed_rewind_reach_the_screen() {
        let mut transcript = Transcript::default();
        for update in [child_started(), command_finished(false), rewind_failed()] {
            transcript.apply(&update);
        }
        let latest_first: Vec<_> = transcript.blocks(VIEW).flatten().map(|line| line.to_string()).collect();
        let expected = [
            "the rewind failed: a.txt has changed",
            "a command in the background has ended: ok",
            "started the child 01234567: Read the logs",
        ];
        assert_eq!(latest_first, expected);
    }

    #[test]
    fn the_tasks_follow_a_rewind_and_a_finished_list_leaves_with_the_next_turn() {
        let mut transcript = Transcript::default();
        for (turn, status) in [(1, "pending"), (2, "completed")] {
            transcript.add_item(Item::TurnStarted(turn));
            let task = serde_json::from_value(serde_json::json!({"text": "a", "status": status})).unwrap();
            transcript.add_item(Item::Plan(&[task]));
        }
        transcript.add_item(Item::Rewound(Some(2)));
        assert_eq!(transcript.tasks[0].status, TaskStatus::Pending);
        transcript.add_item(Item::Rewound(None));
        assert_eq!(transcript.tasks[0].status, TaskStatus::Completed);
        transcript.add_item(Item::TurnStarted(3));
        assert!(transcript.tasks.is_empty());
    }

    #[test]
    fn a_rewinds_report_stays_if_it_arrives_before_the_event() {
        let mut transcript = Transcript::default();
        transcript.add_item(Item::TurnStarted(1));
        transcript.note("the turn");
        transcript.show_rewind_report(text::lines("a warning", Style::new()));
        transcript.add_item(Item::Rewound(Some(1)));
        transcript.settle_rewind_report();
        let latest_first: Vec<_> = transcript.blocks(VIEW).flatten().map(|line| line.to_string()).collect();
        assert_eq!(latest_first, ["a warning", "rewound to before turn 1"]);
    }
}
