//! Drivers that translate what Codex, Claude Code and ACP agents say into a session's news, and its answers back.
//! A driver does no I/O, and all that it remembers is its memo, so a restarted server goes on in the middle of a
//! conversation. It knows nothing of screens or the store.
//!
//! This crate is internal: its API may change in any release.

mod acp;
mod asking;
mod changes;
mod claude;
mod codex;
mod rpc;
mod shim;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use drover_protocol::{Declaration, Effort, Resolution, ToolFinished, Usage, Variables};
use drover_session::{Announced, News};
use serde::Deserialize;
use serde_json::Value;

/// How long an agent waits for a hook of Drover's, which may wait for a person. A timer holds little more than this.
const HOOK_SECONDS: u32 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Codex,
    Claude,
    Acp,
}

impl Kind {
    /// A null memo gives one for a new process.
    pub fn driver(self, memo: &Value) -> Box<dyn Driver> {
        match self {
            Self::Codex => Box::new(codex::Codex::deserialize(memo).unwrap_or_default()),
            Self::Claude => Box::new(claude::Claude::deserialize(memo).unwrap_or_default()),
            Self::Acp => Box::new(acp::Acp::deserialize(memo).unwrap_or_default()),
        }
    }

    /// The oldest release that the driver is known to fit, and the npm package that has it.
    pub fn release(self) -> Option<([u32; 2], &'static str)> {
        match self {
            Self::Codex => Some(([0, 177], "@openai/codex")),
            Self::Claude => Some(([2, 1], "@anthropic-ai/claude-code")),
            Self::Acp => None,
        }
    }
}

/// All that a process is started with.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub cwd: String,
    /// A folder of its own. Drover's tools are served through the two named pipes there: from it, and to it.
    pub home: PathBuf,
    pub aside: [PathBuf; 2],
    pub user_home: PathBuf,
    /// The conversation to resume.
    pub thread: Option<String>,
    /// With none, it runs under the user's own login.
    pub gateway: Option<Gateway>,
    pub effort: Option<Effort>,
    pub tools: Vec<Declaration>,
    /// For an agent that has a sandbox of its own. With none, its commands run free.
    pub sandbox: Option<Sandbox>,
    /// The session waits for a plan to be approved.
    pub plans: bool,
    /// The folders of the workspace, and the tops of its checkouts. No settings are to be loaded from them.
    pub folders: Vec<PathBuf>,
    /// The mode, a rule, a hook or a list of tools may hold back a call that the sandbox would let through.
    pub is_restricted: bool,
    /// Hooks follow the agent's calls, so the driver reports each result as [`Word::Ran`].
    pub reports_results: bool,
}

#[derive(Clone, Debug)]
pub struct Gateway {
    /// With no `/v1`. It may stand only in variables and files.
    pub url: String,
    pub token: String,
    pub model: String,
    pub context_window: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// Each with `read`, `write` or `deny`.
    pub places: Vec<(PathBuf, &'static str)>,
    pub network: bool,
    /// The agent need ask only to leave it: either it allows no change, or the policy allows all that it does.
    pub suffices: bool,
    /// The variables that its commands must not get.
    pub withheld: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Program {
    pub arguments: Vec<String>,
    pub variables: Variables,
    /// By their names in its home.
    pub files: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub text: String,
    /// Each a media type, and base 64.
    pub images: Vec<(String, String)>,
}

/// What has come of a request.
pub struct Answer<'a> {
    pub is_allowed: bool,
    /// What a person said, with any secrets in clear.
    pub resolution: Option<Resolution>,
    /// Unless it is allowed.
    pub result: Option<&'a ToolFinished>,
    pub images: Vec<(String, String)>,
}

/// What the hooks make of a call's result.
#[derive(Debug, Default)]
pub struct Amendment {
    /// What the model is to get in place of the output.
    pub output: Option<String>,
    /// What the model is to be told besides.
    pub note: Option<String>,
}

/// What a driver has made of the agent's lines.
#[derive(Debug)]
pub enum Word {
    /// It takes messages now. One that `is_fresh` remembers nothing of the session.
    Ready {
        is_fresh: bool,
    },
    Thread(String),
    /// More of the message that it is writing.
    Text(String),
    Reasoning(String),
    /// The whole of it, in place of those pieces.
    WholeText(String),
    WholeReasoning(String),
    Call(Announced),
    /// More of a call's output.
    Output {
        id: String,
        text: String,
    },
    /// One of the agent's own calls has run. [`Driver::amend`] must follow, with this `request`.
    Ran {
        call: Announced,
        output: String,
        request: Value,
    },
    Used(Usage),
    /// It has dealt with all that it was told.
    Stopped,
    /// It is of no use, for this reason.
    Broken(String),
    News(News),
}

#[derive(Debug, Default)]
pub struct Out {
    pub words: Vec<Word>,
    /// To send, each with whether it goes to the named pipe.
    pub lines: Vec<(Value, bool)>,
}

impl Out {
    fn send(&mut self, line: Value) {
        self.lines.push((line, false));
    }

    fn news(&mut self, news: News) {
        self.words.push(Word::News(news));
    }
}

/// Given the same memo and the same input, each method gives the same lines.
pub trait Driver: Send {
    fn program(&self, setup: &Setup) -> Program;

    /// The first lines for a new process.
    fn open(&mut self, setup: &Setup, out: &mut Out);

    /// A line that it does not know is ignored, and a request that it does not know refused. A JSON string is a line from
    /// the named pipe.
    fn hear(&mut self, line: &Value, tools: &[Declaration], out: &mut Out);

    /// Starts work, or steers it. `key` is this message's alone.
    fn say(&mut self, key: &str, content: Content, out: &mut Out);

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out);

    fn amend(&mut self, request: &Value, amendment: &Amendment, out: &mut Out);

    fn interrupt(&mut self, out: &mut Out);

    fn memo(&self) -> Value;
}

/// A field that may be missing, or no string.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn maybe(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Of 32 hexadecimal digits.
fn hash(text: &str) -> String {
    <sha2::Sha256 as sha2::Digest>::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
