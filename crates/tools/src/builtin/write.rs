//! `write`: create a file, or replace one whole.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    approval::Question,
    change::{self, Change},
    file_access::FileAccess,
    output::Fallible,
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
};

pub struct Write;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    path: String,
    content: String,
}

impl Tool for Write {
    type Args = Args;

    const NAME: &str = "write";
    const DESCRIPTION: &str = "Create a file, with its folders, or replace one whole.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::Path;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.allows_for_native_agent(Self::NAME)
    }

    fn check(args: &Args) -> Result<(), String> {
        if args.path.is_empty() {
            return Err("`path` is empty".to_owned());
        }
        if args.path.ends_with('/') {
            return Err("`path` names a folder, not a file".to_owned());
        }
        Ok(())
    }

    async fn actions(tools: &Tools, args: &Args) -> Fallible<Intent> {
        FileAccess::Write.intent(tools, &args.path).await
    }

    async fn question(tools: &Tools, args: &Args, intent: Intent) -> Fallible<Option<Question>> {
        let Some(file) = intent.file else { return Ok(None) };
        change::question(tools, &args.path, file, Change::Write(args.content.clone())).await.map(Some)
    }

    async fn run(tools: &Tools, args: &Args, run: &Run<'_>) -> Fallible<RunResult> {
        change::apply(tools, Self::NAME, &args.path, Change::Write(args.content.clone()), run)
            .await
            .map(RunResult::Output)
    }
}
