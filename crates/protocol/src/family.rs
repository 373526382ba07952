//! Work that a session hands on and waits for: to children, to commands in the background, and to its guardian.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Allowance, Attachment, Budget, CallId, InteractionOpened, Message, MessageId, Mode, SessionCreated, SessionId,
    Timestamp, ToolCall, ToolOutcome, TurnOutcome, Usage,
};

/// Begins the `executor` of a call that the server itself carries out.
pub const SERVER: &str = "server";

/// A session above another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Ancestor {
    pub id: SessionId,
    /// As it was when it made its child.
    pub title: Option<String>,
    /// If it has one of its own.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub budget: Option<Budget>,
}

/// Where a session comes from, and the bounds that it has from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct Lineage {
    /// The root first, and the parent last.
    pub ancestors: Vec<Ancestor>,
    /// The schedule whose run it is, or is part of.
    pub schedule_id: Option<SessionId>,
    /// The widest mode that it can have.
    pub ceiling: Option<Mode>,
    /// For it and all below it.
    pub budget: Option<Budget>,
    /// The instructions of its role.
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_name: Option<String>,
    /// The hooks of its role, after those of its ancestors' roles.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub role_hooks: Vec<RoleHooks>,
    /// The skills that its ancestors had used when they started it. Their hooks hold for it too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// The tools that its role grants, and that it withholds.
    pub granted: Vec<String>,
    pub withheld: Vec<String>,
    /// Who sees its approvals before a person does.
    pub screen: Option<Reviewer>,
    /// It judges its parent's work against a deadline, and so waits for no place among the children at work.
    #[serde(rename = "reviewer")]
    pub is_reviewer: bool,
}

/// The `hooks` in a role's front matter, as they were when the child was started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RoleHooks {
    pub role: String,
    /// `project`, `drover` or `user`, or the name of a plugin.
    pub source: String,
    pub hooks: serde_json::Value,
}

/// What is left out is the session's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Reviewer {
    pub agent: Option<String>,
    pub model: Option<String>,
}

/// What a message asks of the turn that takes it up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Terms {
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub verify: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub review: Option<Reviewer>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rounds: Option<u32>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub screen: Option<Reviewer>,
    /// The turn fails then.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub deadline: Option<Timestamp>,
    /// The widest mode that the turn can have.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub ceiling: Option<Mode>,
    /// The turn whose limits this work counts toward.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allowance: Option<Allowance>,
}

/// A session has been made, in the same commit: a child, or a schedule's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildStarted {
    pub id: SessionId,
    pub title: String,
    pub settings: Box<SessionCreated>,
}

/// A message is on its way to another session. `child.answered` follows, whatever becomes of that one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MessageSent {
    pub to: SessionId,
    pub message: Message,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub queue: bool,
    /// The call whose result the answer is. With none, the answer wakes the model.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub call_id: Option<CallId>,
}

/// The turn that took up a message has ended, or no turn will.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildAnswered {
    pub id: SessionId,
    pub message_id: MessageId,
    pub outcome: TurnOutcome,
    pub text: String,
    /// It counts as this session's too.
    pub usage: Usage,
    /// The same turn has answered an earlier message.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "repeat")]
    pub is_repeat: bool,
    /// The tokens that agents under their own login have used in that turn, and that no person has been asked about.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unmetered_tokens: u64,
}

/// The child is told to end the turn that has this message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildStopping {
    pub id: SessionId,
    pub message_id: MessageId,
}

/// A child has something to tell its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct NoteSent {
    pub text: String,
}

/// The model is told this before its next step, and woken for it if its turn waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct NoteAdded {
    pub text: String,
}

/// The agent has stopped, and the turn waits for children or commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnWaiting {
    /// When the model is woken to decide about the commands.
    pub until: Option<Timestamp>,
}

/// A call's command runs on, though the call has its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandDetached {
    pub call_id: CallId,
    pub command: String,
    pub environment: String,
    pub executor: String,
    pub sandboxed: bool,
    /// It never holds a turn.
    pub service: bool,
}

/// It has ended or is being ended, and its result is being collected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandEnding {
    pub call_id: CallId,
    /// It has ended by itself, so any daemon that it has left runs on.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "exited")]
    pub has_exited: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandFinished {
    pub call_id: CallId,
    pub outcome: ToolOutcome,
    pub output: String,
    pub attachments: Vec<Attachment>,
    /// The model has it as the result of a call, and need not be woken.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "told")]
    pub is_told: bool,
}

/// A call that no model has made. It goes through the policy as any other, and stays out of the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CallMade {
    pub call: ToolCall,
    pub duty: Duty,
    /// It is cancelled then.
    pub deadline: Option<Timestamp>,
}

/// What such a call is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Duty {
    Verify,
    Review,
    /// `may_allow` says that the parent could have done it unasked.
    Screen {
        asked: Box<InteractionOpened>,
        may_allow: bool,
    },
    /// Of a workflow.
    Step {
        step: String,
        item: u32,
    },
}

/// It has run past its deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CallCancelled {
    pub call_id: CallId,
}

/// The guardian has had its say on the agent's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct GuardianJudged {
    pub check: Check,
    pub verdict: Judgement,
    /// The command's output, the reviewer's findings, or why there are none.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Verify,
    Review,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Pass,
    Fail,
    /// The check itself went wrong. It is made again, and that takes a round.
    Error,
}

/// What wakes a session from outside. It is stored by the commit that causes it, and removed by the one that deals with it.
#[cfg(feature = "internal")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub to: SessionId,
    /// It replaces one with the same key.
    pub key: String,
    pub notice: Notice,
    /// It is held back unless this session goes missing, and so stands in for an answer that will never come.
    pub unless: Option<SessionId>,
}

#[cfg(feature = "internal")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Notice {
    Message {
        message: Box<Message>,
        queue: bool,
    },
    Answer(ChildAnswered),
    Note {
        text: String,
    },
    Stop {
        message_id: MessageId,
    },
    Narrow {
        mode: Mode,
    },
    Exited {
        call_id: CallId,
    },
    /// A schedule is to run now.
    Trigger {
        payload: Option<crate::BlobId>,
    },
    /// For the top of a tree: a session below it has reached a limit.
    Held(crate::TurnHeld),
    /// For that session: it may go on.
    Released(crate::TurnReleased),
    /// The store has been restored from a backup, so what the log shows under way may have been done since.
    BackupRestored,
}
