//! How `run`, `attach` and `merge` show a session's work: progress on stderr, and the answer on stdout.
//!
//! An `Update` is a stored event, or a *delta*: a piece of text that is still being written. The `TranscriptFold` turns
//! updates into the `Item`s that are drawn here.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use console::{StyledObject, style};
use drover_client::protocol::{
    DeltaKind, Denial, EventData, MessageId, Purpose, SessionId, Timestamp, ToolFinished, ToolOutcome, TurnFinished,
    TurnOutcome, Update,
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    screen::{self, compact_number, one_line, short_id, terminal_safe},
    transcript::{Item, LINE_WIDTH, Reply, TranscriptFold, call_summary, task_line},
};

const SPINNER_TICK: Duration = Duration::from_millis(100);

/// Draws one turn's updates as lines on a terminal, or prints them as JSON.
pub struct View {
    json: bool,
    /// Whether stderr is a terminal, where text is shown as it is written.
    is_live: bool,
    session: SessionId,
    /// The caller's own message, which they need not be shown.
    own_message: Option<MessageId>,
    spinner: Option<ProgressBar>,
    /// What the spinner says, whenever it is there.
    activity: &'static str,
    /// The kind of text that the cursor stands in, in the middle of a line.
    open_line: Option<DeltaKind>,
    fold: TranscriptFold,
    /// A reply that has not been shown, since it goes to stdout if it turns out to be the turn's last.
    held_answer: Option<String>,
    /// What the turn was last said to wait for. A turn that wakes and waits for the same work again does not repeat it.
    awaited_work: String,
    /// Updates that came while a person was being asked.
    paused_updates: Option<Vec<Update>>,
    /// Whether no more events are printed as JSON.
    has_json_ended: bool,
    pub last_warning: Option<String>,
}

impl View {
    pub fn new(json: bool, session: SessionId, own_message: Option<MessageId>) -> Self {
        let mut view = Self {
            json,
            is_live: !json && io::stderr().is_terminal(),
            session,
            own_message,
            spinner: None,
            activity: "starting",
            open_line: None,
            fold: TranscriptFold::default(),
            held_answer: None,
            awaited_work: String::new(),
            paused_updates: None,
            has_json_ended: false,
            last_warning: None,
        };
        view.show_spinner();
        view
    }

    /// Stops drawing while a person is asked something. Events are kept until [`Self::resume`].
    pub fn pause(&mut self) {
        self.clear();
        self.paused_updates.get_or_insert_default();
    }

    pub fn resume(&mut self) {
        for update in self.paused_updates.take().unwrap_or_default() {
            self.draw(&update);
        }
        self.show_spinner();
    }

    /// Prints no more events, so that `turn.finished` is the last line that a script reads.
    pub fn end_json(&mut self) {
        self.has_json_ended = self.json;
    }

    pub fn show(&mut self, update: &Update) -> Result<()> {
        match (update, &mut self.paused_updates) {
            _ if self.has_json_ended => {}
            // A script that waits for `turn.finished` must not take a child's for it.
            (Update::Event(event), _)
                if self.json
                    && event.session_id.as_ref() != Some(&self.session)
                    && !event.data.kind().starts_with("interaction.") => {}
            (Update::Event(event), _) if self.json => screen::stream_json(event)?,
            (Update::Delta(delta), _) if self.json && delta.kind != DeltaKind::Notice => {}
            (Update::Event(_), Some(paused_updates)) => paused_updates.push(update.clone()),
            (Update::Delta(_), Some(_)) => {}
            (_, None) => self.draw(update),
        }
        Ok(())
    }

    fn draw(&mut self, update: &Update) {
        if let Update::Event(event) = update
            && let Some(child) = event.session_id.as_ref().filter(|id| **id != self.session)
        {
            // Of a child's work, only its calls are shown.
            if let EventData::ToolStarted(call) = &event.data {
                self.print_line(dim(&format!("  {} • {}", short_id(child.as_str()), call_summary(call))));
                self.show_spinner();
            }
        } else if let Some(item) = self.fold.apply(update) {
            self.draw_item(item);
        }
    }

    fn draw_item(&mut self, item: Item) {
        if matches!(item, Item::StepStarted(Purpose::Reply) | Item::Waiting(_) | Item::Change(_))
            && let Some(text) = self.held_answer.take()
        {
            self.print_line(terminal_safe(&text));
        }
        match item {
            Item::Text(text) => return self.stream(DeltaKind::Text, text),
            Item::Reasoning(text) => return self.stream(DeltaKind::Reasoning, text),
            Item::CallOutput { text, .. } => return self.stream(DeltaKind::Output, text),
            Item::UserMessage(message) => {
                if !self.is_own(&message.id) {
                    self.print_line(style(format!("> {}", one_line(&message.text, LINE_WIDTH))).bold().for_stderr());
                }
            }
            Item::MessageQueued(queued) if self.is_own(&queued.message.id) => {
                self.print_line(dim(if queued.queue {
                    "queued for the next turn"
                } else {
                    "steering the running turn"
                }));
            }
            Item::StepStarted(Purpose::Summary) => self.activity = "summarising",
            Item::StepStarted(_) => self.activity = "thinking",
            Item::Reply(reply) => self.draw_reply(&reply),
            Item::Retrying { error, at } => {
                self.activity = "waiting to try again";
                self.warn(&format!("{error}; trying again in {}", screen::duration(at.since(Timestamp::now()))));
            }
            // Only one try of an outage has a text, so that the others do not fill the screen.
            Item::Outage(text) => {
                self.activity = "waiting for the provider";
                if let Some(text) = text {
                    self.warn(&text);
                }
            }
            Item::CallMade { purpose, .. } => self.print_line(dim(purpose)),
            Item::CommandTurnStarted => self.activity = "running",
            Item::Change(text) => {
                self.activity = "working on the change";
                self.print_line(dim(&text));
            }
            Item::CallStarted(call) => {
                self.activity = "running";
                self.print_line(format_args!("{} {}", style("•").cyan().for_stderr(), call_summary(call)));
            }
            Item::CallFinished(call) => {
                if call.outcome != ToolOutcome::Ok {
                    let text =
                        one_line(&format!("{} {}: {}", call.name, call.outcome, failure_cause(call)), LINE_WIDTH);
                    self.print_line(format_args!("  {}", style(text).red().for_stderr()));
                }
            }
            Item::Plan(tasks) => {
                for task in tasks {
                    self.print_line(dim(&one_line(&task_line(task), LINE_WIDTH)));
                }
            }
            Item::WorkflowStep(text) => self.print_line(style(text).bold().for_stderr()),
            Item::Note(text) | Item::JobFinished { summary: text, .. } => self.print_line(dim(&text)),
            Item::Warning(text) => self.warn(&text),
            Item::Waiting(work) => {
                self.activity = "waiting for work in the background";
                if work != self.awaited_work {
                    self.print_line(dim(&format!("waiting for {work}")));
                    self.awaited_work = work;
                }
            }
            Item::Stopping => self.activity = "stopping; press Ctrl-C again to exit now",
            // `finish` shows the end of the one turn that is being followed.
            Item::TurnStarted(_) | Item::TurnFinished(_) => return,
            Item::MessageQueued(_) | Item::ModeChanged(_) | Item::Rewound(_) | Item::ChangeWaits { .. } => return,
        }
        self.show_spinner();
    }

    fn is_own(&self, message: &MessageId) -> bool {
        self.own_message.as_ref() == Some(message)
    }

    /// Writes a piece of live text, if stderr is a terminal.
    fn stream(&mut self, kind: DeltaKind, text: &str) {
        if !self.is_live || text.is_empty() {
            return;
        }
        let styled = match kind {
            DeltaKind::Reasoning => dim(text).italic(),
            DeltaKind::Output => dim(&console::strip_ansi_codes(text)),
            _ => style(terminal_safe(text).into_owned()),
        };
        if self.open_line != Some(kind) {
            self.clear();
        }
        drop(write!(io::stderr(), "{styled}"));
        self.open_line = if text.ends_with('\n') { None } else { Some(kind) };
        if kind == DeltaKind::Output && self.open_line.is_none() {
            self.show_spinner();
        }
    }

    fn draw_reply(&mut self, reply: &Reply) {
        let text = reply.message.text.trim();
        let is_answer = reply.message.calls().next().is_none();
        if self.is_live {
            self.stream(DeltaKind::Text, reply.unstreamed_text);
        } else if is_answer && !text.is_empty() {
            self.held_answer = Some(text.to_owned());
        } else if !text.is_empty() {
            self.print_line(terminal_safe(text));
        }
    }

    pub fn finish(&mut self, turn: &TurnFinished) -> Result<()> {
        self.resume();
        self.clear();
        self.held_answer = None;
        if self.json {
            return Ok(());
        }
        let is_shown = self.is_live && io::stdout().is_terminal();
        match turn.outcome {
            TurnOutcome::Completed if !is_shown && !turn.text.is_empty() => screen::print_text(&turn.text)?,
            TurnOutcome::Completed => {}
            TurnOutcome::Interrupted => screen::note("interrupted"),
            TurnOutcome::Failed => screen::error(&turn.text),
        }
        if !turn.denied.is_empty() {
            screen::warn(describe_denials(&turn.denied));
        }
        let used = turn.usage;
        let cached = if used.cache_read_tokens > 0 {
            format!(" ({} cached)", compact_number(used.cache_read_tokens))
        } else {
            "".into()
        };
        screen::note(format_args!(
            "{} tokens in{cached}, {} out · {} · session {}",
            compact_number(used.input_tokens),
            compact_number(used.output_tokens),
            screen::duration(Duration::from_millis(turn.duration_ms)),
            short_id(self.session.as_str())
        ));
        Ok(())
    }

    /// Shows a warning on a line of its own.
    pub fn warn(&mut self, text: &str) {
        self.clear();
        screen::warn(text);
        self.last_warning = Some(text.to_owned());
    }

    fn print_line(&mut self, text: impl std::fmt::Display) {
        self.clear();
        screen::print_stderr(text);
    }

    /// Puts the cursor at the start of an empty line.
    fn clear(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
        if self.open_line.take().is_some() {
            screen::print_stderr("");
        }
    }

    fn show_spinner(&mut self) {
        if !self.is_live {
            return;
        }
        if self.spinner.is_none() {
            self.clear();
            let look = ProgressStyle::with_template("{spinner:.cyan} {msg:.dim} {elapsed:.dim}");
            let spinner =
                ProgressBar::new_spinner().with_style(look.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            spinner.enable_steady_tick(SPINNER_TICK);
            self.spinner = Some(spinner);
        }
        if let Some(spinner) = &self.spinner {
            spinner.set_message(self.activity);
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.clear();
    }
}

fn dim(text: &str) -> StyledObject<String> {
    style(terminal_safe(text).into_owned()).dim().for_stderr()
}

/// What a run with limits was denied, with the flags that would allow it the next time.
fn describe_denials(denied: &[Denial]) -> String {
    let mut text = match denied.len() {
        1 => "1 action was denied:".to_owned(),
        count => format!("{count} actions were denied:"),
    };
    for Denial { action, reason, rules } in denied {
        text += &format!("\n  {action} ({reason})");
        if !rules.is_empty() {
            text += "\n    to allow it, add";
        }
        for rule in rules {
            let line = rule.to_string();
            text += &format!(" --allow {}", screen::shell_word(line.strip_prefix("allow ").unwrap_or(&line)));
        }
    }
    text
}

/// The part of a failed call's output that says why it failed.
fn failure_cause(call: &ToolFinished) -> String {
    let lines: Vec<_> = call.output.lines().map(str::trim).filter(|text| !text.is_empty()).collect();
    // A command's output ends with its exit status and hints, in brackets. Any other tool begins with the cause.
    if matches!(&*call.name, "shell" | "Bash")
        && let Some(last) = lines.iter().rposition(|text| !text.starts_with('['))
    {
        return match lines.get(last + 1) {
            Some(status) => format!("{status} {}", lines[last]),
            None => lines[last].to_owned(),
        };
    }
    match lines[..] {
        [introduction, cause, ..] if introduction.ends_with(':') => format!("{introduction} {cause}"),
        [cause, ..] => cause.to_owned(),
        [] => String::new(),
    }
}
