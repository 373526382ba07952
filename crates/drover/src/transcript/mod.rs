//! The one fold from a session's events and deltas to the items of its transcript.
//!
//! `drover run`, the terminal app and ACP each draw these items in their own way. Each of them matches on every
//! [`Item`], so none can miss a new one.
//!
//! A *job* is a command that runs on in the background. A finished one `is_told` if the model got its end as the result
//! of a call. `GuardianJudged` is the verdict of a `verify` command or a reviewer.

mod change;

use drover_client::protocol::{
    CallId, ChangeStatus, CheckWarning, CommandDetached, CommandFinished, Delta, DeltaKind, EventData, Message,
    MessageId, MessageQueued, Mode, Part, Purpose, Role, SessionId, StepFailed, Task, TaskStatus, Timestamp, ToolCall,
    ToolFinished, ToolStarted, TurnFinished, Update,
};
use serde_json::Value;

use self::change::ChangeFold;
use crate::screen::{duration, one_line, short_id};

/// The most columns that a one-line summary takes.
pub const LINE_WIDTH: usize = 160;

/// What one update adds to a transcript. Its text is untrusted, and must be made safe before a terminal gets it.
#[derive(Debug, PartialEq)]
pub enum Item<'a> {
    TurnStarted(u32),
    /// A turn has begun that only runs a worktree's check or its teardown. No agent works in it.
    CommandTurnStarted,
    UserMessage(&'a Message),
    /// A user's message that waits for the next step or turn.
    MessageQueued(&'a MessageQueued),
    /// A model call has begun, which makes all earlier streamed text obsolete.
    StepStarted(Purpose),
    /// The next piece of the reply that is being written.
    Text(&'a str),
    /// The next piece of the reasoning before that reply.
    Reasoning(&'a str),
    Reply(Reply<'a>),
    /// A model call has failed, and is tried again at this time.
    Retrying {
        error: &'a str,
        at: Timestamp,
    },
    /// The turn waits for a provider that is down or has put a limit on requests. Only one try of an outage has a text,
    /// so that hours of tries do not fill the screen.
    Outage(Option<String>),
    /// Drover itself is about to run a command, which no reply has announced. `purpose` is one line that says why.
    CallMade {
        call: &'a ToolCall,
        purpose: &'static str,
    },
    CallStarted(&'a ToolStarted),
    /// A piece of a running call's output.
    CallOutput {
        call_id: Option<&'a CallId>,
        text: &'a str,
    },
    CallFinished(&'a ToolFinished),
    /// A command in the background has ended. The summary is one line that says which, and how.
    JobFinished {
        job: &'a CommandFinished,
        summary: String,
    },
    Plan(&'a [Task]),
    /// A workflow's step and its new status, as one line.
    WorkflowStep(String),
    /// One line about something that happened beside the conversation.
    Note(String),
    /// One line about the way of the session's change to a merge or a pull request.
    Change(String),
    /// The session's change is ready or has failed, and waits for a person. `warnings` say what weakens its checks.
    ChangeWaits {
        status: ChangeStatus,
        warnings: Vec<CheckWarning>,
    },
    /// Something went wrong that does not end the turn.
    Warning(String),
    ModeChanged(Mode),
    /// The turn waits for jobs or children. The text names them, on one line that follows the words "waiting for".
    Waiting(String),
    Stopping,
    TurnFinished(&'a TurnFinished),
    /// This turn and all later ones are undone. `None` takes the latest rewind back.
    Rewound(Option<u32>),
}

/// A model's whole message, with the parts of it that no earlier item has carried.
#[derive(Debug, PartialEq)]
pub struct Reply<'a> {
    pub message: &'a Message,
    pub unstreamed_text: &'a str,
    pub unstreamed_reasoning: String,
}

/// Turns one session's updates into items. It counts what has been streamed, since a reconnect repeats deltas.
#[derive(Default)]
pub struct TranscriptFold {
    streamed_text: String,
    reasoning_bytes: usize,
    /// The jobs that have not ended, the oldest first.
    jobs: Vec<CommandDetached>,
    /// The messages to children that have no answer yet, each with its child.
    unanswered: Vec<(MessageId, SessionId)>,
    change: ChangeFold,
}

impl TranscriptFold {
    /// The item that `update` adds, if a person has any use for it.
    pub fn apply<'a>(&mut self, update: &'a Update) -> Option<Item<'a>> {
        match update {
            Update::Delta(delta) => self.delta(delta),
            Update::Event(event) => self.event(&event.data),
        }
    }

    /// Whether Drover has written this message itself, to send a change back to the agent.
    pub fn is_sent_back(&self, message: &MessageId) -> bool {
        self.change.is_sent_back(message)
    }

    fn delta<'a>(&mut self, delta: &'a Delta) -> Option<Item<'a>> {
        match delta.kind {
            DeltaKind::Text => {
                let piece = next_piece(self.streamed_text.len(), delta)?;
                self.streamed_text.push_str(piece);
                Some(Item::Text(piece))
            }
            DeltaKind::Reasoning => {
                let piece = next_piece(self.reasoning_bytes, delta)?;
                self.reasoning_bytes += piece.len();
                Some(Item::Reasoning(piece))
            }
            DeltaKind::Output => Some(Item::CallOutput { call_id: delta.call_id.as_ref(), text: &delta.text }),
            DeltaKind::Notice => Some(Item::Warning(delta.text.clone())),
            DeltaKind::Unknown => None,
        }
    }

    fn event<'a>(&mut self, event: &'a EventData) -> Option<Item<'a>> {
        Some(match event {
            EventData::TurnStarted(started) if started.only_runs.is_some() => Item::CommandTurnStarted,
            // The reason for such a message has been shown in its place.
            EventData::MessageAdded(message) if self.is_sent_back(&message.id) => return None,
            EventData::MessageQueued(queued) if self.is_sent_back(&queued.message.id) => return None,
            EventData::TurnStarted(started) => Item::TurnStarted(started.turn),
            EventData::MessageAdded(message) if message.role == Role::User => Item::UserMessage(message),
            EventData::MessageAdded(message) if message.role == Role::Assistant => Item::Reply(self.reply(message)),
            EventData::MessageQueued(queued) => Item::MessageQueued(queued),
            EventData::StepStarted(step) => {
                self.restart_stream();
                Item::StepStarted(step.purpose)
            }
            EventData::StepFailed(failed) => failed_step(failed)?,
            EventData::ToolStarted(call) => Item::CallStarted(call),
            EventData::ToolFinished(call) => Item::CallFinished(call),
            EventData::PlanUpdated(plan) => Item::Plan(&plan.tasks),
            EventData::WorkflowStepped(step) => {
                Item::WorkflowStep(one_line(&format!("{}: {}", step.step, step.status), LINE_WIDTH))
            }
            EventData::ChildStarted(child) => {
                let words = format!("started the child {}: {}", short_id(child.id.as_str()), child.title);
                Item::Note(one_line(&words, LINE_WIDTH))
            }
            EventData::CommandDetached(job) => {
                self.jobs.push(job.clone());
                return None;
            }
            EventData::MessageSent(sent) => {
                self.unanswered.push((sent.message.id.clone(), sent.to.clone()));
                return None;
            }
            EventData::ChildAnswered(answer) => {
                self.unanswered.retain(|(message, _)| *message != answer.message_id);
                return None;
            }
            EventData::CommandFinished(job) => self.job_finished(job)?,
            EventData::GuardianJudged(judged) => {
                Item::Note(format!("{:?}: {:?}", judged.check, judged.verdict).to_lowercase())
            }
            EventData::HistoryCompacted(_) => Item::Note("the history has been summarised".to_owned()),
            // A block or a failure comes as a warning, or as the turn's end. The hooks of calls would fill the screen.
            EventData::HooksRan(ran) if ran.event != "PostToolBatch" => {
                let words = format!("a {} hook says: {}", ran.event, ran.context.as_ref()?);
                Item::Note(one_line(&words, LINE_WIDTH))
            }
            EventData::HistoryElided(_) => Item::Note("old tool output has been left out, to make room".to_owned()),
            EventData::WarningRaised(warning) => Item::Warning(warning.text.clone()),
            EventData::RewindFailed(failed) => Item::Warning(format!("the rewind failed: {}", failed.reason)),
            EventData::SessionUpdated(changes) => Item::ModeChanged(changes.mode?),
            EventData::TurnWaiting(_) => Item::Waiting(self.awaited_work()),
            EventData::TurnStopping(_) => Item::Stopping,
            EventData::TurnFinished(turn) => Item::TurnFinished(turn),
            EventData::SessionRewound(rewound) => Item::Rewound(rewound.turn),
            other => self.change.apply(other)?,
        })
    }

    fn restart_stream(&mut self) {
        self.streamed_text.clear();
        self.reasoning_bytes = 0;
    }

    /// Names the work that a turn waits for. What began before this fold's first update has no name.
    fn awaited_work(&self) -> String {
        // No turn waits for a service.
        let commands = self.jobs.iter().filter(|job| !job.service).map(|job| job.command.clone());
        let children = self.unanswered.iter().map(|(_, child)| format!("the child {}", short_id(child.as_str())));
        let names: Vec<_> = commands.chain(children).collect();
        if names.is_empty() {
            return "work in the background".to_owned();
        }
        one_line(&format!("work in the background: {}", names.join(", ")), LINE_WIDTH)
    }

    fn job_finished<'a>(&mut self, job: &'a CommandFinished) -> Option<Item<'a>> {
        let index = self.jobs.iter().position(|running| running.call_id == job.call_id);
        let command = index.map(|index| self.jobs.remove(index).command);
        if job.is_told {
            // Its end is the result of a call, and is shown with that.
            return None;
        }
        let mut summary = format!("a command in the background has ended: {}", job.outcome);
        if let Some(command) = command {
            summary += &format!(" ({command})");
        }
        Some(Item::JobFinished { job, summary: one_line(&summary, LINE_WIDTH) })
    }

    fn reply<'a>(&mut self, message: &'a Message) -> Reply<'a> {
        let mut reasoning = String::new();
        for part in &message.parts {
            if let Part::Reasoning { text, .. } = part {
                reasoning.push_str(text);
            }
        }
        // Reasoning that has no opening tag may have streamed as text, in place of the answer.
        let was_reasoning =
            !message.text.starts_with(&self.streamed_text) && reasoning.starts_with(&self.streamed_text);
        let text_bytes = if was_reasoning { 0 } else { self.streamed_text.len() };
        let reply = Reply {
            message,
            unstreamed_text: message.text.get(text_bytes..).unwrap_or_default(),
            unstreamed_reasoning: reasoning.get(self.reasoning_bytes..).unwrap_or_default().to_owned(),
        };
        self.restart_stream();
        reply
    }
}

/// The item for a model call that has failed, if it is tried again.
fn failed_step(failed: &StepFailed) -> Option<Item<'_>> {
    let (error, at) = (failed.error.as_str(), failed.retry_at?);
    Some(match &failed.outage {
        // `notifies` is set on one failure at most, once the outage has lasted a while.
        Some(outage) if outage.notifies => {
            let mut text = format!("{error}; the turn waits, and tries again at {}", local_time(at));
            if let Some(deadline) = outage.gives_up_at {
                text += &format!(", and from then for up to {}", duration(deadline.since(at)));
            }
            Item::Outage(Some(text))
        }
        Some(outage) if outage.failures > 1 => Item::Outage(None),
        _ => Item::Retrying { error, at },
    })
}

/// A moment of this week in the user's time zone, as in `Mon 14:05`.
fn local_time(moment: Timestamp) -> String {
    let moment = jiff::Timestamp::from_millisecond(moment.as_millis()).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(moment).strftime("%a %H:%M").to_string()
}

/// The delta's text, if it begins exactly where the `streamed` bytes end.
fn next_piece(streamed: usize, delta: &Delta) -> Option<&str> {
    (delta.offset == streamed as u64 && !delta.text.is_empty()).then_some(delta.text.as_str())
}

/// A call on one line: its name, and the argument that says most about it.
pub fn call_summary(call: &ToolStarted) -> String {
    call_title(&call.name, &call.input)
}

/// The same for a call that has not started yet.
pub fn call_title(tool: &str, input: &Value) -> String {
    let main_arguments = ["command", "pattern", "url", "path", "action", "name", "task"];
    let subject = main_arguments.iter().find_map(|name| input[name].as_str()).unwrap_or_default();
    let subject = if tool == "apply_patch" {
        patched_files(input["input"].as_str().unwrap_or_default())
    } else {
        subject.to_owned()
    };
    let environment = input["environment"].as_str().map(|id| format!(" in {id}:")).unwrap_or_default();
    one_line(&format!("{tool}{environment} {subject}"), LINE_WIDTH)
}

/// The files that a patch of `apply_patch` names.
fn patched_files(patch: &str) -> String {
    let headers = patch.lines().filter_map(|line| line.trim().strip_prefix("*** ")?.split_once(" File: "));
    headers.map(|(_, path)| path).collect::<Vec<_>>().join(", ")
}

/// A task of the plan, after a box that shows its status.
pub fn task_line(task: &Task) -> String {
    let mark = match task.status {
        TaskStatus::Pending => ' ',
        TaskStatus::InProgress => '>',
        TaskStatus::Completed => 'x',
    };
    format!("[{mark}] {}", task.text)
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn event(kind: &str, data: Value) -> Update {
        let event = json!({"seq": 1, "session_id": "s", "at": "2026-01-02T03:04:05Z", "type": kind, "data": data});
        serde_json::from_str(&event.to_string()).expect("an event")
    }

    pub fn child_started() -> Update {
        let settings = json!({"cwd": "/", "agent": "native", "environment": "local", "mode": "ask"});
        event("child.started", json!({"id": "0123456789", "title": "Read\nthe logs", "settings": settings}))
    }

    pub fn command_finished(is_told: bool) -> Update {
        let data = json!({"call_id": "c", "outcome": "ok", "output": "", "attachments": [], "told": is_told});
        event("command.finished", data)
    }

    pub fn rewind_failed() -> Update {
        event("rewind.failed", json!({"reason": "a.txt has changed"}))
    }

    fn delta(kind: &str, offset: u64, text: &str) -> Update {
        let delta = json!({"type": "delta", "data": {"kind": kind, "offset": offset, "text": text}});
        serde_json::from_str(&delta.to_string()).expect("a delta")
    }

    #[test]
    fn repeated_pieces_and_pieces_after_a_gap_are_dropped() {
        let mut fold = TranscriptFold::default();
        assert_eq!(fold.apply(&delta("text", 0, "ü")), Some(Item::Text("ü")));
        assert_eq!(fold.apply(&delta("reasoning", 0, "hm")), Some(Item::Reasoning("hm")));
        assert_eq!(fold.apply(&delta("text", 0, "ü")), None);
        assert_eq!(fold.apply(&delta("reasoning", 0, "hm")), None);
        assert_eq!(fold.apply(&delta("text", 3, "late")), None);
        assert_eq!(fold.apply(&delta("text", 2, "b")), Some(Item::Text("b")));
    }

    #[test]
    fn a_reply_brings_what_was_not_streamed() {
        let mut fold = TranscriptFold::default();
        fold.apply(&delta("text", 0, "one "));
        fold.apply(&delta("reasoning", 0, "a"));
        let parts = json!([{"type": "reasoning", "text": "ab"}, {"type": "reasoning", "text": "c"}]);
        let added = event("message.added", json!({"id": "m", "role": "assistant", "text": "one two", "parts": parts}));
        let Some(Item::Reply(reply)) = fold.apply(&added) else { panic!("it is no reply") };
        assert_eq!(reply.unstreamed_text, "two");
        assert_eq!(reply.unstreamed_reasoning, "bc");
        assert_eq!(fold.apply(&delta("text", 0, "next")), Some(Item::Text("next")));
    }

    #[test]
    fn an_outage_is_shown_at_its_start_and_once_more_when_it_lasts() {
        let failed = |failures: u32, notifies: bool| {
            let (since, deadline) = ("2026-01-02T03:00:00Z", "2026-01-02T15:00:00Z");
            let outage = json!({"since": since, "failures": failures, "gives_up_at": deadline, "notifies": notifies});
            let data =
                json!({"attempt": 1, "cause": "transient", "error": "down", "retry_at": since, "outage": outage});
            event("step.failed", data)
        };
        let mut fold = TranscriptFold::default();
        assert!(matches!(fold.apply(&failed(1, false)), Some(Item::Retrying { error: "down", .. })));
        assert_eq!(fold.apply(&failed(2, false)), Some(Item::Outage(None)));
        let lasting = failed(7, true);
        let Some(Item::Outage(Some(text))) = fold.apply(&lasting) else { panic!("it is not shown") };
        assert!(text.starts_with("down; the turn waits") && text.ends_with("for up to 12h"), "{text}");
    }

    #[test]
    fn an_answer_comes_whole_if_what_streamed_was_reasoning() {
        let mut fold = TranscriptFold::default();
        fold.apply(&delta("text", 0, "six sev"));
        let parts = json!([{"type": "reasoning", "text": "six sevens"}]);
        let added = event("message.added", json!({"id": "m", "role": "assistant", "text": "42", "parts": parts}));
        let Some(Item::Reply(reply)) = fold.apply(&added) else { panic!("it is no reply") };
        assert_eq!(reply.unstreamed_text, "42");
    }

    #[test]
    fn a_new_step_streams_from_the_start() {
        let mut fold = TranscriptFold::default();
        fold.apply(&delta("text", 0, "cut sho"));
        fold.apply(&event("step.started", json!({"attempt": 2, "model": "m", "purpose": "summary"})));
        assert_eq!(fold.apply(&delta("text", 0, "again")), Some(Item::Text("again")));
    }

    #[test]
    fn a_wait_names_the_jobs_and_children_that_have_not_ended_and_no_service() {
        let mut fold = TranscriptFold::default();
        for (id, command, service) in [("c", "make test", false), ("d", "npm start", true)] {
            let job = json!({
                "call_id": id, "command": command, "environment": "local", "executor": "e", "sandboxed": true,
                "service": service,
            });
            fold.apply(&event("command.detached", job));
        }
        let task = json!({"to": "0123456789", "message": {"id": "m", "role": "user", "text": "Read the logs"}});
        fold.apply(&event("message.sent", task));
        let waiting = event("turn.waiting", json!({"until": null}));
        let both = "work in the background: make test, the child 01234567";
        assert_eq!(fold.apply(&waiting), Some(Item::Waiting(both.into())));

        fold.apply(&command_finished(true));
        let usage = drover_client::protocol::Usage::default();
        let answer = json!({"id": "0123456789", "message_id": "m", "outcome": "completed", "text": "", "usage": usage});
        fold.apply(&event("child.answered", answer));
        assert_eq!(fold.apply(&waiting), Some(Item::Waiting("work in the background".into())));
    }

    #[test]
    fn background_work_and_a_failed_rewind_are_shown() {
        let mut fold = TranscriptFold::default();
        assert_eq!(fold.apply(&child_started()), Some(Item::Note("started the child 01234567: Read the logs".into())));
        let job = json!({"call_id": "c", "command": "make test", "environment": "local", "executor": "e", "sandboxed": true, "service": false});
        assert_eq!(fold.apply(&event("command.detached", job)), None);
        let finished = command_finished(false);
        let Some(Item::JobFinished { summary, .. }) = fold.apply(&finished) else { panic!("no job has finished") };
        assert_eq!(summary, "a command in the background has ended: ok (make test)");
        assert_eq!(fold.apply(&command_finished(true)), None);
        assert_eq!(fold.apply(&rewind_failed()), Some(Item::Warning("the rewind failed: a.txt has changed".into())));
        assert_eq!(fold.apply(&event("later.type", json!({}))), None);
    }
}
