//! The calls that the session itself carries out. Their tools only read them and put them to the policy.
//!
//! The doc comment of an argument is shown to the model, unless the argument is marked `schemars(skip)`.
//!
//! The argument types are here, and not in their tools' files, because they are also the requests that the `effects`
//! crate carries out, field for field. Every tool's `run` can return a [`Work`], so moving them would make an import
//! cycle. A tool that does its own work keeps its arguments in its own file.
//!
//! In `spawn`, `verify` is a command that must pass before the child's turn completes, `review` has a reviewer judge
//! that turn, and `rounds` is how often those may be tried. With `background`, a call does not wait for the answer. In
//! `schedule`, `here` runs the prompt in this session and not in a new one.

use drover_protocol::{Mode, SessionId, SkillSettings, Task};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::extras::Expanded;

/// What a call asks the session to do.
#[derive(Clone, Debug)]
pub enum Work {
    Spawn(Box<SpawnArgs>),
    Child(ChildArgs),
    /// Send this text to the session's parent.
    Parent {
        text: String,
    },
    Schedule(ScheduleArgs),
    Workflow(WorkflowArgs),
    /// Make the calls that a skill needs, and give its text as the result.
    Expand(Expanded),
    /// Show this list of tasks to the user.
    Tasks(Vec<Task>),
}

/// The arguments of the `spawn` tool.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct SpawnArgs {
    pub task: String,
    pub role: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    #[schemars(with = "Option<String>", extend("enum" = ["read-only", "ask"]))]
    pub mode: Option<Mode>,
    pub environment: Option<String>,
    /// Only outside the workspace
    pub cwd: Option<String>,
    #[serde(default)]
    pub worktree: bool,
    #[serde(default)]
    pub background: bool,
    #[schemars(skip)]
    pub title: Option<String>,
    #[schemars(skip)]
    pub output_schema: Option<Value>,
    #[schemars(skip)]
    pub verify: Option<String>,
    #[serde(default)]
    #[schemars(skip)]
    pub review: bool,
    #[schemars(skip)]
    pub rounds: Option<u32>,
    /// Set if the task is the text of a skill that runs in a child.
    #[schemars(skip)]
    pub skill: Option<SkillSettings>,
    /// The task of a workflow's step, with only those `$name` and `@file` that its author has written.
    #[schemars(skip)]
    pub written: Option<String>,
}

/// The arguments of the `child` tool.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum ChildArgs {
    List {},
    Message {
        id: String,
        text: String,
        #[serde(default)]
        background: bool,
    },
    Cancel {
        id: String,
    },
    Diff {
        id: String,
    },
    Merge {
        id: String,
    },
    Discard {
        id: String,
    },
}

/// The arguments of the `schedule` tool.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum ScheduleArgs {
    Add {
        prompt: String,
        every_seconds: Option<u32>,
        cron: Option<String>,
        /// As in 2030-01-31T18:00
        at: Option<String>,
        timezone: Option<String>,
        #[serde(default)]
        here: bool,
    },
    List {},
    Remove {
        id: String,
    },
}

/// The arguments of the `workflow` tool.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct WorkflowArgs {
    pub name: String,
    #[serde(default)]
    pub inputs: Map<String, Value>,
    #[serde(default)]
    pub background: bool,
    /// For a workflow's step: the run that its last try left unfinished.
    #[schemars(skip)]
    pub again: Option<SessionId>,
}
