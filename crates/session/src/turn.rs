//! The part of the state that lasts for one turn.

use std::collections::BTreeMap;

use drover_protocol::{
    CALLER, CallId, Check, Duty, Folder, InteractionId, InteractionOpened, Message, MessageId, Resolution, Rule,
    SessionId, SkillsRequested, Terms, Timestamp, ToolCall, ToolFinished, Usage, Wish,
};

use crate::{limits::Limits, repeats::Repeats, replies::BadReplies};

const MAX_TASK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Turn {
    pub started_at: Timestamp,
    /// `None` until the turn is prepared.
    pub tools: Option<Vec<String>>,
    /// The calls of the latest reply, until all of them are done.
    pub calls: Vec<Call>,
    /// An interaction that holds up the next step.
    pub gate: Option<InteractionOpened>,
    /// The text of the latest reply.
    pub text: String,
    /// The model has stopped, and nobody has spoken since.
    pub answered: bool,
    pub stopping: bool,
    pub checkpointed: bool,
    /// A folder has no checkpoint, and no person has allowed anything since.
    pub lacks_checkpoint: bool,
    /// What a person has granted until it ends.
    pub grants: Vec<Rule>,
    /// The words after a `$` in the user's messages, and whether each has been seen to.
    pub mentions: BTreeMap<String, bool>,
    /// What the next step waits for.
    pub skills: Option<SkillsRequested>,
    /// The roots that were last looked at.
    pub roots: Option<Vec<Folder>>,
    /// Whether it may end only after a check, and whether the latest reply has passed that.
    pub checks_stop: bool,
    pub may_stop: bool,
    pub objections: u32,
    /// What the answer must fit.
    pub output_schema: Option<serde_json::Value>,
    /// Why it is stopping, unless that is an interrupt.
    pub failure: Option<String>,
    /// How many entries of the history an outside agent has been told, and whether it is at work on them.
    pub told: usize,
    pub is_busy: bool,
    /// Whether it has a process in this turn, and whether the settings have changed since.
    pub is_attached: bool,
    pub is_stale: bool,
    /// Its process is being ended, since nothing else holds it while a person is asked whether it may go on.
    pub is_pausing: bool,
    pub attachments: u32,
    pub deaths: u32,
    /// What a person allowed a process that had died. Each covers the same wish once.
    pub passes: Vec<Wish>,
    /// What its messages have asked of it, and who is to be told how it ends.
    pub terms: Terms,
    pub senders: Vec<(SessionId, MessageId)>,
    /// What those messages say, for a reviewer.
    pub task: String,
    /// The checks that the latest answer has passed, and how many have not passed in all.
    pub passed: Vec<Check>,
    pub rounds: u32,
    /// It waits for children or commands, and perhaps only until then.
    pub wait: Option<Option<Timestamp>>,
    pub steps: u32,
    pub repeats: Repeats,
    pub bad_replies: BadReplies,
    pub limits: Limits,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub call: ToolCall,
    pub phase: Phase,
    /// A person has allowed it.
    pub approved: bool,
    /// The hash of the file whose diff that person saw.
    pub basis: Option<String>,
    /// The answers to what it has asked while it ran.
    pub answers: Vec<Resolution>,
    /// What an outside agent has asked about it.
    pub wish: Option<Wish>,
    /// What it is for, if no model has made it.
    pub duty: Option<Duty>,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) is_cancelled: bool,
    /// The session whose answer it waits for.
    pub(crate) child: Option<SessionId>,
    /// The process that made it has gone.
    pub(crate) is_orphan: bool,
    /// The phase that it returns to, while it asks.
    pub(crate) paused: Option<Phase>,
    /// What a hook has added for the model.
    pub(crate) context: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// To be reviewed: for the first time, or again after its approval.
    Ready,
    Asking(InteractionOpened),
    Running {
        executor: String,
        environment: String,
        sandboxed: bool,
    },
    Done(ToolFinished),
}

impl Call {
    pub(crate) fn new(call: ToolCall) -> Self {
        Self {
            call,
            phase: Phase::Ready,
            approved: false,
            basis: None,
            answers: Vec::new(),
            wish: None,
            duty: None,
            deadline: None,
            is_cancelled: false,
            child: None,
            is_orphan: false,
            paused: None,
            context: None,
        }
    }

    /// It stands for a reviewer, and is no tool.
    pub fn is_reviewers(&self) -> bool {
        matches!(self.duty, Some(Duty::Review | Duty::Screen { .. }))
    }

    /// It waits for the caller to post its result.
    pub(crate) fn is_callers(&self) -> bool {
        matches!(&self.phase, Phase::Running { executor, .. } if executor == CALLER)
    }

    pub(crate) fn result(&self) -> Option<&ToolFinished> {
        if let Phase::Done(result) = &self.phase { Some(result) } else { None }
    }

    fn interaction(&self) -> Option<&InteractionOpened> {
        if let Phase::Asking(opened) = &self.phase { Some(opened) } else { None }
    }
}

impl Turn {
    /// The agent has something new to answer.
    pub fn go_on(&mut self) {
        (self.answered, self.may_stop, self.wait, self.passed) = Default::default();
    }

    pub fn take_up(&mut self, message: &Message) {
        let (new, old) = ((*message.terms).clone(), std::mem::take(&mut self.terms));
        self.terms = Terms {
            verify: new.verify.or(old.verify),
            review: new.review.or(old.review),
            rounds: new.rounds.or(old.rounds),
            screen: new.screen.or(old.screen),
            deadline: new.deadline.into_iter().chain(old.deadline).min(),
            ceiling: new.ceiling.into_iter().chain(old.ceiling).min(),
            allowance: None,
        };
        self.limits.allowance = self.limits.allowance.take().or(new.allowance);
        self.bad_replies.start_over();
        self.output_schema = message.output_schema.clone().or(self.output_schema.take());
        self.senders.extend(message.from.clone().map(|from| (from, message.id.clone())));
        self.task.extend([
            &message.text[..message.text.floor_char_boundary(MAX_TASK_BYTES.saturating_sub(self.task.len()))],
            "\n\n",
        ]);
        self.repeats = Repeats::default();
        self.go_on();
    }

    /// A reviewer is looking at its approval.
    pub fn is_screened(&self, call: &Call) -> bool {
        self.calls.iter().any(|own| matches!(&own.duty, Some(Duty::Screen { asked, .. }) if asked.call_id.as_ref() == Some(&call.call.id)))
    }
    pub fn call_mut(&mut self, id: &CallId) -> Option<&mut Call> {
        self.calls.iter_mut().find(|call| call.call.id == *id && call.result().is_none())
    }

    pub fn asking_mut(&mut self, id: &InteractionId) -> Option<&mut Call> {
        self.calls.iter_mut().find(|call| call.interaction().is_some_and(|opened| opened.id == *id))
    }

    pub fn pending(&self) -> impl Iterator<Item = &InteractionOpened> {
        self.calls.iter().filter_map(Call::interaction).chain(&self.gate)
    }
}
