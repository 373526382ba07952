//! `mcp_call`: call an MCP server's tool. A call by the tool's own name, `mcp__SERVER__TOOL`, comes here too.
//!
//! `run.live` shows output to people while the call runs. `run.mcp` holds the calls under way, and a person's answers
//! to this one's questions. A tool is `open_world` if it may reach outside systems, such as the web.

use std::sync::atomic::{AtomicUsize, Ordering};

use drover_mcp::{Answer, Failure, Progress, Question};
use drover_policy::Action;
use drover_protocol::{Decision, InteractionKind, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    mcp,
    output::{Fallible, shorten},
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
};

/// How many questions in a row hooks may answer. The next goes to a person.
const MAX_ANSWERS_BY_HOOKS: usize = 20;
const MAX_TITLE: usize = 200;
const MAX_BODY: usize = 16 << 10;

pub struct McpCall;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

impl Tool for McpCall {
    type Args = Args;

    const NAME: &str = "mcp_call";
    const DESCRIPTION: &str = "Call a tool that mcp_search has found.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.needs_mcp_search
    }

    fn runs_in_server(_args: &Args) -> bool {
        true
    }

    async fn actions(tools: &Tools, args: &Args) -> Fallible<Intent> {
        let (_, tool) = mcp::find_tool(tools, &args.name).await?;
        Ok(Intent::new([Action::Mcp { tool: tool.name, read_only: tool.read_only, open_world: tool.open_world }]))
    }

    async fn run(tools: &Tools, args: &Args, run: &Run<'_>) -> Fallible<RunResult> {
        // After each answer from a person, this runs again for the same call, which is then under way already.
        if !run.mcp.calls.is_in_flight(&run.effect.id) {
            start(tools, args, run).await?;
        }
        let server = tools.extras.server_of(&args.name).map_or("", |server| &server.spec().name);
        let mut answer = run.mcp.answers.last().map(|answer| match answer.decision {
            Decision::Allow | Decision::Submit => Answer::Accept(answer.content.clone()),
            Decision::Deny => Answer::Decline,
            Decision::Dismiss => Answer::Cancel,
        });
        if let Some(given) = answer.take() {
            answer = Some(tools.answer_after_hooks(server, given).await);
        }
        // `show` gets all the progress text so far, and passes on only the new part, with its offset.
        let shown_bytes = AtomicUsize::new(0);
        let show = |progress: &str| {
            let masked = tools.mask(progress);
            let from = shown_bytes.swap(masked.len(), Ordering::Relaxed);
            if let Some(new) = masked.get(from..)
                && !new.is_empty()
            {
                (run.live)(from as u64, new);
            }
        };
        let mut answers_by_hooks = 0;
        loop {
            let question = match run.mcp.calls.follow(&run.effect.id, run.mcp.answers.len(), answer.take(), &show).await
            {
                Progress::Done(result) => return Ok(RunResult::Output(mcp::output(tools, result).await)),
                Progress::Asks(question) => question,
            };
            if answers_by_hooks < MAX_ANSWERS_BY_HOOKS
                && let Some(given) = tools.answer_by_hooks(server, &question).await
            {
                answers_by_hooks += 1;
                run.mcp.calls.answer_in_persons_place(&run.effect.id, given);
                continue;
            }
            return Ok(RunResult::Question(request(tools, &args.name, question)));
        }
    }
}

/// Sends the call to its MCP server. If Drover has restarted since the call began, it may have been sent already. It is
/// then sent again only if the tool only reads.
async fn start(tools: &Tools, args: &Args, run: &Run<'_>) -> Fallible<()> {
    match mcp::find_tool(tools, &args.name).await {
        Ok((connection, tool)) if run.mcp.started_by_this_process || tool.read_only => {
            let params = json!({"name": tool.name_on_server, "arguments": args.arguments});
            run.mcp.calls.start(&run.effect.id, tools.session.as_str(), connection, params, run.mcp.answers.len());
            Ok(())
        }
        Err(failure) if run.mcp.started_by_this_process => Err(failure),
        _ => Err(mcp::output(tools, Err(Failure::Unknown("Drover stopped during the call".into()))).await),
    }
}

/// Words a server's question for a person.
fn request(tools: &Tools, tool: &str, question: Question) -> Request {
    let title = shorten(tool, MAX_TITLE);
    let body = |text: &str| shorten(&tools.mask(text), MAX_BODY).into_owned();
    match question {
        Question::Form { message, schema } => {
            let request = Request::approval(format!("{title} asks"), body(&message));
            Request { kind: InteractionKind::Form, response_schema: Some(schema), dismissible: true, ..request }
        }
        Question::Url { message, url } => Request {
            dismissible: true,
            ..Request::approval(format!("{title} asks you to open a page"), body(&format!("{url}\n{message}")))
        },
    }
}
