//! `skill`: read a skill's instructions, or another of its files.
//!
//! A skill's *entry* is its `SKILL.md`. A command counts as a skill that has no other file.

use drover_protocol::{Invocation, Invoker};
use drover_skills::ENTRY;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    extras::ExpansionError,
    image::{image_output, image_type},
    lines::LineRange,
    output::{Fallible, Output},
    text::Text,
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
    work::Work,
};

/// The most bytes of a file that are shown without line numbers and paging.
const MAX_SHOWN: usize = 44 << 10;

pub struct Skill;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    name: String,
    args: Option<String>,
    path: Option<String>,
    offset: Option<usize>,
}

impl Tool for Skill {
    type Args = Args;

    const NAME: &str = "skill";
    const DESCRIPTION: &str = "Read a skill's instructions, or with `path` another of its files.";
    const READ_ONLY: bool = true;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.has_skills
    }

    async fn actions(_tools: &Tools, _args: &Args) -> Fallible<Intent> {
        Ok(Intent::default())
    }

    async fn run(tools: &Tools, args: &Args, _run: &Run<'_>) -> Fallible<RunResult> {
        let path = drover_skills::path_within_skill(args.path.as_deref().unwrap_or_default()).map_err(Output::error)?;
        let name = args.name.trim().trim_start_matches(['$', '/']);
        if path.eq_ignore_ascii_case(ENTRY) {
            invoke(tools, name, args).await
        } else {
            read_file(tools, name, &path, args.offset).await.map(RunResult::Output)
        }
    }
}

async fn invoke(tools: &Tools, name: &str, args: &Args) -> Fallible<RunResult> {
    let arguments = args.args.as_deref().unwrap_or_default().trim().to_owned();
    let expanded = match tools.expand_skill(&Invocation { name: name.to_owned(), arguments, by: Invoker::Model }).await
    {
        Ok(expanded) => expanded,
        Err(ExpansionError::Unknown(why) | ExpansionError::Unusable(why)) => return Err(Output::error(why)),
    };
    let expansion = &expanded.expansion;
    // The session notes a skill's use by the name in the call, so it has to be told if that is only the folder's.
    let is_own_name = expansion.name.as_ref().is_some_and(|own| name.to_lowercase().ends_with(own));
    if expansion.is_only_text() && expansion.files.is_empty() && expanded.warnings.is_empty() && is_own_name {
        return show(expansion.text(), args.offset).map(RunResult::Output);
    }
    Ok(RunResult::Work(Work::Expand(expanded)))
}

async fn read_file(tools: &Tools, name: &str, path: &str, offset: Option<usize>) -> Fallible {
    let bytes = tools.extras.skills.read(name, path).await.map_err(Output::error)?;
    if let Some(media_type) = image_type(&bytes) {
        return image_output(&*tools.blobs, path, media_type, bytes.len() as u64, bytes).await;
    }
    let decoded = Text::decode(&bytes).ok_or_else(|| Output::error(format!("{path} is a binary file.")))?;
    show(tools.mask(&decoded.with_unix_line_ends()), offset)
}

fn show(text: String, offset: Option<usize>) -> Fallible {
    if text.len() <= MAX_SHOWN && offset.is_none() {
        return Ok(Output::ok(text));
    }
    LineRange::new(offset, None).show(text.lines()).map(Output::ok).map_err(Output::error)
}
