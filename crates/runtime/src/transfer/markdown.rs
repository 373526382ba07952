//! The Markdown form, for people. Whatever a user, a model or a tool wrote stays text: it is fenced, or escaped.

use std::collections::BTreeSet;

use drover_protocol::{Attachment, EventData, Role, Session, TurnOutcome, WorktreeCommand};

pub(super) fn heading(session: &Session) -> String {
    let title = escaped(session.title.as_deref().unwrap_or("Untitled"));
    let folder = escaped(&session.cwd);
    let model = escaped(session.model.as_deref().unwrap_or("none yet"));
    format!("# {title}\n\n- Folder: {folder}\n- Model: {model}\n- Started: {}\n", session.created_at)
}

/// Turns the events of one log into text, in their order.
pub(super) struct Sections {
    rewound_turns: BTreeSet<u32>,
    /// Whether the current turn has been rewound.
    is_rewound: bool,
}

impl Sections {
    pub fn new(rewound_turns: BTreeSet<u32>) -> Self {
        Self { rewound_turns, is_rewound: false }
    }

    pub fn next(&mut self, event: &EventData) -> String {
        let EventData::TurnStarted(started) = event else {
            return section(event, if self.is_rewound { " (rewound)" } else { "" });
        };
        self.is_rewound = self.rewound_turns.contains(&started.turn);
        let label = format!("Turn {} was rewound, and is not part of the conversation", started.turn);
        match started.only_runs {
            Some(WorktreeCommand::Verify) => "\n## Drover runs the check\n".to_owned(),
            Some(WorktreeCommand::Teardown) => "\n## Drover runs the teardown\n".to_owned(),
            None if self.is_rewound => block(&label, ""),
            None => String::new(),
        }
    }
}

/// The text for one event. `suffix` follows the name of a message's author.
fn section(event: &EventData, suffix: &str) -> String {
    match event {
        EventData::MessageAdded(message) => {
            let speaker = match message.role {
                Role::User => "User",
                Role::Assistant => "Assistant",
                Role::System => "Drover",
            };
            let calls = message.calls().map(|call| block(&format!("Calls {}", call.name), &call.arguments));
            let text = fenced(&message.text);
            let calls = calls.collect::<String>();
            format!("\n## {speaker}{suffix}\n{text}{}{calls}", attached(&message.attachments))
        }
        EventData::ToolFinished(call) => {
            block(&format!("Result of {} ({})", call.name, call.outcome), &call.output) + &attached(&call.attachments)
        }
        EventData::InteractionOpened(opened) => block(&format!("Asks: {}", opened.request.title), &opened.request.body),
        EventData::HistoryCompacted(compacted) => block("The history was compacted", &compacted.summary),
        EventData::HistoryElided(_) => block("Old tool output was left out of the prompt", ""),
        EventData::TurnFinished(turn) => match turn.outcome {
            TurnOutcome::Completed => String::new(),
            TurnOutcome::Interrupted => block("The turn was interrupted", ""),
            TurnOutcome::Failed if turn.only_runs.is_some() => block("The command failed", ""),
            TurnOutcome::Failed => block("The turn failed", &turn.text),
        },
        _ => String::new(),
    }
}

fn block(label: &str, text: &str) -> String {
    format!("\n**{}**\n{}", escaped(label.trim()), fenced(text))
}

fn attached(attachments: &[Attachment]) -> String {
    attachments
        .iter()
        .map(|file| format!("\n*Attached: {}, {} bytes*\n", escaped(&file.media_type), file.size))
        .collect()
}

/// Puts text in a code block, whose fence is longer than any run of backticks inside.
fn fenced(text: &str) -> String {
    if text.trim().is_empty() {
        return String::new();
    }
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("\n{fence}\n{}\n{fence}\n", text.trim_end())
}

fn escaped(line: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '#' | '~' => format!("\\{c}"),
        c if c.is_control() => " ".to_owned(),
        c => c.to_string(),
    };
    line.chars().map(escape).collect()
}
