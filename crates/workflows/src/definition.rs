//! The format of a workflow's file. The comments on its types are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub fn schema() -> Value {
    schemars::schema_for!(Definition).into()
}

/// A workflow of Drover's. Its name is its file's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Workflow")]
pub struct Definition {
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub inputs: BTreeMap<String, Input>,
    /// Each begins once all that it `needs` have ended.
    pub steps: Vec<Step>,
    /// A template for the run's answer. Without it, that is the last step's output.
    pub result: Option<String>,
    /// For the whole run, in seconds.
    pub timeout_seconds: Option<u32>,
    /// For all its agents together.
    pub budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    #[serde(default, rename = "type")]
    pub kind: Type,
    pub description: Option<String>,
    /// One with none must be given.
    pub default: Option<Value>,
    /// The only values that it takes.
    pub options: Option<Vec<Value>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

/// It has one of `prompt`, `run`, `tool`, `approval` and `workflow`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Letters, digits and underscores. Later steps see `steps.ID.ok`, `.output` and `.session`.
    pub id: String,
    #[serde(default)]
    pub needs: Vec<String>,
    /// An expression. If it is false, the step is skipped.
    #[serde(rename = "if")]
    pub condition: Option<String>,
    /// An expression that gives a list. The step runs for each `item`, and its output is the list of theirs.
    pub for_each: Option<String>,
    /// How many items run at once; 4.
    pub parallel: Option<u32>,
    /// An expression, which sees this round's result as `this`. The step is repeated until it is true, and then sees the round before as `previous`.
    pub until: Option<String>,
    /// How often `until`, `verify` or `review` may have it done; 3.
    pub rounds: Option<u32>,
    /// How often it is tried again after a failure.
    #[serde(default)]
    pub retries: u32,
    /// For one try, in seconds. A command has an hour.
    pub timeout_seconds: Option<u32>,
    /// A failure only makes its `ok` false.
    #[serde(default)]
    pub may_fail: bool,

    /// A turn of an agent, in a session of its own.
    pub prompt: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub role: Option<String>,
    /// It cannot be wider than the run's.
    pub mode: Option<String>,
    pub environment: Option<String>,
    /// The folder in that environment.
    pub cwd: Option<String>,
    #[serde(default)]
    pub worktree: bool,
    /// A JSON Schema that the agent's answer must fit. The step's output is then that value.
    pub output: Option<Value>,
    /// A command that must pass before the agent's turn can complete.
    pub verify: Option<Script>,
    /// Have a reviewer judge the agent's work.
    #[serde(default)]
    pub review: bool,

    /// A command.
    pub run: Option<Script>,
    /// Its variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// It needs the network, which the policy may ask about.
    #[serde(default)]
    pub network: bool,

    /// One of the agents' tools.
    pub tool: Option<String>,
    /// What a person is asked to approve. A denial is a failure.
    pub approval: Option<String>,
    /// Another workflow.
    pub workflow: Option<String>,
    /// The tool's arguments, or the workflow's inputs.
    #[serde(default)]
    pub with: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "shell text, or a list of a program and its arguments, each in quotes if it is a number or a template"
)]
pub enum Script {
    /// Shell text, which takes no template.
    Text(String),
    /// A program and its arguments. Each stays one argument, whatever its template gives.
    Words(Vec<String>),
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Prompt,
    Run,
    Tool,
    Approval,
    Workflow,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Step {
    /// The kinds whose keys the step has. A valid step has exactly one.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let given = [
            self.prompt.is_some(),
            self.run.is_some(),
            self.tool.is_some(),
            self.approval.is_some(),
            self.workflow.is_some(),
        ];
        [Kind::Prompt, Kind::Run, Kind::Tool, Kind::Approval, Kind::Workflow]
            .into_iter()
            .zip(given)
            .filter_map(|(kind, is_given)| is_given.then_some(kind))
    }

    pub fn kind(&self) -> Kind {
        self.kinds().next().unwrap_or(Kind::Prompt)
    }
}

impl Definition {
    /// The other workflows that it runs.
    pub fn called(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| step.workflow.as_deref())
    }
}
