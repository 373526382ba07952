//! A session as the API shows it, and the requests that create and change it.
//!
//! A [`Folder`] is a path in an environment, a [`Worktree`] is a session's own git checkout, and a [`Declaration`]
//! describes a tool to the model. An [`Ancestor`] is a session's parent, or one further up.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Ancestor, Declaration, Folder, Mode, SessionId, SessionState, Timestamp, TurnOutcome, Usage, Variables, Worktree,
};

/// How hard a model that reasons should think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    #[serde(rename = "xhigh")]
    XHigh,
    Max,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Idle,
    Running,
    /// A turn is open, and waits for a person, a child, a command or a clock.
    Waiting,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `GET /sessions/{id}`. `DELETE` on the same route deletes it permanently (204).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Session {
    pub id: SessionId,
    pub status: Status,
    /// What it is doing, or how it has ended.
    #[serde(default)]
    #[schema(required = true)]
    pub state: SessionState,
    /// One line that goes with the `state`: the call that runs, what it waits for, the start of its answer, why it has
    /// failed, or the size and checks of its change. It may be empty.
    #[serde(default)]
    #[schema(required = true)]
    pub detail: String,
    /// The top of the repository that it works on, or else its folder. A worktree has that of its repository.
    #[serde(default)]
    #[schema(required = true)]
    pub project: String,
    pub parent_id: Option<SessionId>,
    /// The sessions above it: the topmost first, and its parent last.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub ancestors: Vec<Ancestor>,
    /// The schedule that started it, directly or through an ancestor.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub schedule_id: Option<SessionId>,
    /// Null until the first message, unless one was given.
    pub title: Option<String>,
    pub cwd: String,
    pub agent: String,
    /// `provider/model`. If none was given, null until the first turn takes the default; it then stays. An external
    /// agent takes no default, and with none runs under the user's own login.
    pub model: Option<String>,
    pub mode: Mode,
    pub effort: Option<Effort>,
    /// The id of the machine or container that it works in.
    pub environment: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<SessionId>,
    /// How many turns have started.
    pub turns: u32,
    /// The `seq` just before the latest turn started: follow the events after it to see that turn whole.
    pub turn_after: u64,
    /// How the latest turn has ended. Absent while it runs, and once it is rewound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<TurnOutcome>,
    /// Whether the latest turn has been undone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rewound: bool,
    pub usage: Usage,
    /// The hosts that its sandboxed commands have reached, the earliest first, up to 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// Why the session is set aside: its log cannot be replayed. It can then only be read, exported or deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// In a cluster, the node that runs it, or last did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Whether it uses that node's own files, and so moves to no other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// Why it cannot continue just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// In a search, the text around a match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

/// The body of `POST /sessions`, which returns 201 and the [`Session`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct NewSession {
    /// The workspace: a path in the session's environment, absolute or from `~`.
    pub cwd: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The agent to run the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What commands see instead of the server's variables. It is stored encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub env: Option<Variables>,
    /// Whether `env` is all of the caller's variables, rather than chosen ones. If so, sandboxed commands do not get
    /// the secrets among them.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub env_inherited: bool,
    /// The only tools to offer the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    /// Further folders that count as the workspace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<String>,
    /// A workspace in each of some further environments, which tools pick by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<Folder>,
    /// Further folders to take skills from. They are looked at before each step, and need not exist yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<Folder>,
    /// The caller's own tools. A call shows as `tool.started`, and waits until its result is posted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Declaration>,
    /// Work on a new branch, in a checkout of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worktree: bool,
    /// Work in a worktree, and open a pull request once the work is done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pull_request: bool,
    /// The branch that the worktree starts from, and is merged into. If left out, the one that is checked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// A few words about the task, from which the worktree's branch is named. If left out, the `title`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
}

impl NewSession {
    pub fn new(cwd: impl Into<String>) -> Self {
        Self { cwd: cwd.into(), ..Self::default() }
    }
}

/// The body of `PATCH /sessions/{id}`, which returns the [`Session`]. It applies from the next step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct SessionPatch {
    /// Moves the session to another workspace. It must be idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// An empty name means the model that a new session would get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Replaces the list of the only tools to offer the model, from the next turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    /// Replaces the list of further folders that count as the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_dirs: Option<Vec<String>>,
    /// Replaces the list of further folders to take skills from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roots: Option<Vec<Folder>>,
}

/// The query of `GET /sessions`, which returns a page of sessions, the most recently used first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// Words that must all appear in the title, or in one message or tool result.
    pub q: Option<String>,
    /// Only sessions with this workspace, or with a worktree that was made for it.
    pub cwd: Option<String>,
    #[param(inline)]
    pub status: Option<Status>,
    /// Only this session's children. With `none`, only those that have no parent.
    pub parent_id: Option<String>,
    /// Only the sessions below this one: its children, their children, and so on.
    pub ancestor_id: Option<String>,
    pub agent: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// The `format` of `GET /sessions/{id}/export`. `POST /sessions/import` takes the JSONL as its body, and returns 201
/// and a new [`Session`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    #[default]
    Jsonl,
    Markdown,
}
