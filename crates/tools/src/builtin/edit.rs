//! `edit`: replace text in a file.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    approval::Question,
    change::{self, Change},
    file_access::FileAccess,
    output::Fallible,
    replace::Replace,
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
};

pub struct Edit;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    path: String,
    old: String,
    new: String,
    /// Replace every match
    #[serde(default)]
    all: bool,
}

impl Tool for Edit {
    type Args = Args;

    const NAME: &str = "edit";
    const DESCRIPTION: &str =
        "Replace text in a file. `old` must match exactly once; leave out the line numbers that read adds.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::Path;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.allows_for_native_agent(Self::NAME)
    }

    fn check(args: &Args) -> Result<(), String> {
        if args.path.is_empty() {
            return Err("`path` is empty".to_owned());
        }
        if args.old.is_empty() {
            return Err("`old` is empty; to create a file, use write".to_owned());
        }
        if args.old == args.new {
            return Err("`old` and `new` are the same".to_owned());
        }
        Ok(())
    }

    async fn actions(tools: &Tools, args: &Args) -> Fallible<Intent> {
        FileAccess::Write.intent(tools, &args.path).await
    }

    async fn question(tools: &Tools, args: &Args, intent: Intent) -> Fallible<Option<Question>> {
        let Some(file) = intent.file else { return Ok(None) };
        change::question(tools, &args.path, file, args.change()).await.map(Some)
    }

    async fn run(tools: &Tools, args: &Args, run: &Run<'_>) -> Fallible<RunResult> {
        change::apply(tools, Self::NAME, &args.path, args.change(), run).await.map(RunResult::Output)
    }
}

impl Args {
    fn change(&self) -> Change {
        Change::Edit(Replace { old: self.old.clone(), new: self.new.clone(), all: self.all })
    }
}
