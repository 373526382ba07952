//! `plan`: show a list of tasks, or in plan mode put a plan to the user for approval.
//!
//! `tools.working_mode` is the mode that the session takes once its plan is approved.

use drover_config::AgentKind;
use drover_protocol::{Mode, Task, TaskStatus};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    approval::Question,
    output::{Fallible, Output},
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
    work::Work,
};

const MAX_TASKS: usize = 100;

pub struct Plan;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    tasks: Option<Vec<String>>,
    #[serde(default)]
    plan: String,
}

impl Tool for Plan {
    type Args = Args;

    const NAME: &str = "plan";
    const DESCRIPTION: &str = "Show the user your whole list of `tasks`, each as [ ] to do, [>] under way or [x] done. \
        In plan mode, put your `plan` to them for approval.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        if turn.mode == Mode::Plan {
            // Without this tool, plan mode could never end. Claude Code has its own tool for that.
            return turn.external_agent != Some(AgentKind::Claude);
        }
        turn.allows_for_native_agent(Self::NAME)
    }

    fn check(args: &Args) -> Result<(), String> {
        match args.task_list() {
            Some(tasks) if tasks.len() > MAX_TASKS => Err(format!("there are more than {MAX_TASKS} `tasks`")),
            None if args.plan.trim().is_empty() => Err("there are no `tasks`, and `plan` is empty".to_owned()),
            _ => Ok(()),
        }
    }

    /// A list of tasks needs no executor, since the session itself holds it.
    fn runs_in_server(args: &Args) -> bool {
        args.task_list().is_some()
    }

    async fn actions(_tools: &Tools, _args: &Args) -> Fallible<Intent> {
        // There are no actions, so the policy has nothing to judge.
        Ok(Intent::default())
    }

    fn needs_person(args: &Args, approved: bool) -> bool {
        args.task_list().is_none() && !approved
    }

    async fn question(tools: &Tools, args: &Args, _intent: Intent) -> Fallible<Option<Question>> {
        if args.task_list().is_some() {
            return Ok(None);
        }
        if tools.mode() != Mode::Plan {
            return Err(Output::error("The session is not in plan mode, so go on without an approval."));
        }
        let question = Question::plan(&args.plan, tools.working_mode);
        Ok(Some(Question { mode: Some(tools.working_mode), ..question }))
    }

    async fn run(tools: &Tools, args: &Args, _run: &Run<'_>) -> Fallible<RunResult> {
        if let Some(lines) = args.task_list() {
            // `Work` is a call that the session itself carries out.
            return Ok(RunResult::Work(Work::Tasks(parse_tasks(lines))));
        }
        let text = format!("The user approved the plan. Carry it out: the mode is now {}.", tools.mode());
        Ok(RunResult::Output(Output::ok(text)))
    }
}

impl Args {
    /// The tasks, if the call is there to show them. A call that also has a plan is about the plan.
    fn task_list(&self) -> Option<&[String]> {
        if self.plan.trim().is_empty() { self.tasks.as_deref() } else { None }
    }
}

/// Reads tasks that are written as `[x] Done`, `[>] Under way` or `[ ] To do`.
pub fn parse_tasks(lines: &[String]) -> Vec<Task> {
    lines.iter().map(|line| parse_task(line)).collect()
}

fn parse_task(line: &str) -> Task {
    let line = line.trim_start_matches(['-', ' ']);
    let (status, text) = match line.split_at_checked(3) {
        Some(("[x]" | "[X]", text)) => (TaskStatus::Completed, text),
        Some(("[>]", text)) => (TaskStatus::InProgress, text),
        Some(("[ ]", text)) => (TaskStatus::Pending, text),
        _ => (TaskStatus::Pending, line),
    };
    Task { text: text.trim().to_owned(), status }
}
