//! Putting a call to the policy, and wording the question if it asks.

use drover_exec::Stat;
use drover_policy::{Action, Judgement, judge};
use drover_protocol::{CallId, Finding, InteractionKind, Mode, Request, Rule, ToolOutcome, Verdict};

use crate::{
    Call, Objection, Output, Said, Tools,
    call::Tool,
    change::Change,
    fetch,
    output::{OUTPUT_SCHEME, Ran},
};

/// What is to become of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Review {
    Run {
        sandboxed: bool,
    },
    Ask(Box<Question>),
    /// It is denied, or bound to fail.
    Finish(Output),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub request: Request,
    /// If the call is allowed, this goes into its [`Permit`].
    pub basis: Option<String>,
    /// What allowing it grants until the turn ends.
    pub grants: Vec<Rule>,
    /// The mode that allowing it leads to.
    pub mode: Option<Mode>,
}

/// What the log says of a call that is to run.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    /// A person has allowed it, on this basis.
    pub approved: bool,
    pub basis: Option<String>,
    pub sandboxed: bool,
}

impl Question {
    pub(crate) fn new(request: Request, basis: Option<String>) -> Self {
        Self { request, basis, grants: Vec::new(), mode: None }
    }
}

impl Tools {
    /// It may be repeated, and so may the hooks that it runs. An approval answers the asking and no more: what has come to be
    /// denied since stays denied.
    pub async fn review(&self, id: &CallId, call: &Call, approved: bool) -> (Review, Vec<Finding>, Said) {
        let (actions, file) = match self.actions(&call.tool).await {
            Ok(found) => found,
            Err(failure) => return (Review::Finish(self.seal(failure)), Vec::new(), Said::default()),
        };
        let (judged, said) = self.judge_with_hooks(id, call.name(), &call.arguments(), actions.clone(), approved).await;
        let is_for_a_person =
            matches!(call.tool, Tool::Ask(_)) || (matches!(call.tool, Tool::Plan { .. }) && !approved);
        let review = match judged.verdict {
            Verdict::Deny => Err(denial(&judged)),
            verdict if is_for_a_person || (verdict == Verdict::Ask && !approved) => {
                self.question(call, &actions, file).await.map(|question| self.ask_with(question, judged.rules, &said))
            }
            _ => Ok(Review::Run { sandboxed: matches!(&call.tool, Tool::Shell(shell) if self.is_sandboxed(shell)) }),
        };
        (review.unwrap_or_else(|failure| Review::Finish(self.seal(failure))), judged.findings, said)
    }

    /// The hooks have their say once, and only on what the policy does not deny.
    pub(crate) async fn judge_with_hooks(
        &self,
        id: &CallId,
        tool: &str,
        input: &serde_json::Value,
        actions: Vec<Action>,
        approved: bool,
    ) -> (Judgement, Said) {
        let mut judged = self.judge(tool, actions);
        let said = if approved || judged.verdict == Verdict::Deny {
            Said::default()
        } else {
            self.before(id, tool, input).await
        };
        for Objection { verdict, reason } in said.objections() {
            judged.findings.push(Finding { action: format!("tool {tool}"), verdict, reason, rule: None });
            (judged.verdict, judged.rules) = (judged.verdict.max(verdict), Vec::new());
        }
        (judged, said)
    }

    /// `rules` are those that would end the asking.
    pub(crate) fn ask_with(&self, mut question: Question, rules: Vec<Rule>, said: &Said) -> Review {
        question.request.rules = rules;
        question.request.title.extend(said.objections().iter().map(|objection| format!(" ({})", objection.reason)));
        if self.ground.bounds.lacks_checkpoint && question.request.kind == InteractionKind::Approval {
            question.request.title += " (there is no checkpoint, so changes in this turn cannot be undone)";
        }
        let rules = question.request.rules.iter_mut().chain(&mut question.grants);
        rules.for_each(|rule| rule.project = Some(self.ground.project.clone()));
        Review::Ask(question.into())
    }

    pub(crate) fn judge(&self, tool: &str, actions: impl IntoIterator<Item = Action>) -> Judgement {
        judge(&[Action::Tool(tool.to_owned())].into_iter().chain(actions).collect::<Vec<_>>(), &self.ground.bounds)
    }

    /// Where a file tool's path leads now, if the call may go there. It may have come to lead elsewhere since its review.
    pub(crate) async fn permitted(&self, call: &Call, permit: &Permit) -> Ran<Stat> {
        let (file, tool) = (self.stat(call.tool.path()).await?, &call.tool);
        let judged = self.judge(call.name(), [tool.action(&file)]);
        let has_moved = tool.change().is_none() && permit.basis.as_ref().is_some_and(|basis| *basis != place(&file));
        match judged.verdict {
            Verdict::Deny => Err(denial(&judged)),
            verdict if has_moved || (verdict == Verdict::Ask && !permit.approved) => {
                Err(Output::error(format!("{} no longer leads where it was allowed to.", tool.path())))
            }
            _ => Ok(file),
        }
    }

    /// What the call would do, and the file that it would do it to.
    async fn actions(&self, tool: &Tool) -> Ran<(Vec<Action>, Option<Stat>)> {
        let actions = match tool {
            Tool::Ask(_)
            | Tool::Plan { .. }
            | Tool::Skill { .. }
            | Tool::McpSearch { .. }
            | Tool::McpResource { .. } => Vec::new(),
            Tool::McpCall { name, .. } => {
                let (_, tool) = self.mcp_tool(name).await?;
                vec![Action::Mcp { tool: tool.name, read_only: tool.read_only, open_world: tool.open_world }]
            }
            Tool::Read { path, .. } if path.starts_with(OUTPUT_SCHEME) => Vec::new(),
            Tool::Shell(shell) => self.wishes(shell).await?,
            Tool::Fetch { url } => fetch::actions(&fetch::parse(url).map_err(Output::error)?),
            Tool::Cluster(errand) => Vec::from_iter(errand.action()),
            Tool::Work(work) => Vec::from_iter(work.action(self.ground.bounds.mode)),
            Tool::Process(process) => self.typing(process)?,
            Tool::Read { .. } | Tool::Write { .. } | Tool::Edit { .. } | Tool::Grep { .. } | Tool::Glob { .. } => {
                let file = self.stat(tool.path()).await?;
                return Ok((vec![tool.action(&file)], Some(file)));
            }
        };
        Ok((actions, None))
    }

    async fn question(&self, call: &Call, actions: &[Action], file: Option<Stat>) -> Ran<Question> {
        let request = match (&call.tool, file, actions) {
            (Tool::Ask(ask), ..) => ask.request(),
            (Tool::Shell(shell), ..) => return Ok(self.ask_to_run(shell, actions)),
            (Tool::Fetch { url }, _, [Action::Host(host), ..]) => {
                Request::approval(format!("Fetch a page from {host}"), url)
            }
            (Tool::Process(process), _, [_, ..]) => self.ask_to_type(process)?,
            (Tool::Work(_), _, [Action::Manage(what)]) => {
                let (title, body) = what.split_once(":\n").unwrap_or((what, ""));
                Request::approval(title, body)
            }
            (Tool::Plan { plan, .. }, ..) if self.ground.bounds.mode == Mode::Plan => {
                let request = Request::approval(format!("Carry out this plan, in {} mode", self.working_mode), plan);
                return Ok(Question { mode: Some(self.working_mode), ..Question::new(request, None) });
            }
            (Tool::Plan { .. }, ..) => {
                return Err(Output::error("The session is not in plan mode, so go on without an approval."));
            }
            (tool, Some(file), _) => match tool.change() {
                Some(change) => return self.ask_to_change(tool.path(), file, change).await,
                None => {
                    let verb = if matches!(tool, Tool::Read { .. }) { "Read" } else { "Search" };
                    let request =
                        Request::approval(format!("{verb} {}", self.name(&file.path)), self.whole(&file.path));
                    return Ok(Question::new(request, Some(place(&file))));
                }
            },
            (.., [Action::Manage(what)]) => Request::approval("Change the environments", what),
            _ => Request::approval(format!("Call {}", call.name()), format!("{:#}", call.arguments())),
        };
        Ok(Question::new(request, None))
    }

    async fn ask_to_change(&self, path: &str, file: Stat, change: Change) -> Ran<Question> {
        let (name, body) = (self.name(&file.path), self.whole(&file.path));
        let readable = judge(&[Action::Read(file.path.clone())], &self.ground.bounds).verdict == Verdict::Allow;
        let verb = if matches!(change, Change::Edit(_)) { "Edit" } else { "Replace" };
        let unplanned = place(&file);
        match self.plan(path, file, change).await {
            Ok(plan) => {
                let request =
                    Request::approval(format!("{} {name}", if plan.creates() { "Create" } else { verb }), body);
                let basis = plan.basis();
                let diff = self.compute(move |masker| Ok(plan.diff(&name, masker))).await?;
                Ok(Question::new(Request { diff: Some(diff), ..request }, Some(basis)))
            }
            Err(failure) if readable => Err(failure),
            // The reason tells what the file holds, and reading it takes an approval. No plan has this basis.
            Err(_) => {
                let body = format!(
                    "{body}\nThe change does not apply. Allowing it lets the agent see why, which may quote the file."
                );
                Ok(Question::new(Request::approval(format!("{verb} {name}"), body), Some(unplanned)))
            }
        }
    }
}

impl Tool {
    fn action(&self, file: &Stat) -> Action {
        let changes = matches!(self, Self::Write { .. } | Self::Edit { .. });
        if changes { Action::Write(file.path.clone()) } else { Action::Read(file.path.clone()) }
    }
}

pub(crate) fn denial(judged: &Judgement) -> Output {
    Output::new(ToolOutcome::Denied, format!("The policy denies {}.", judged.reasons().collect::<Vec<_>>().join("; ")))
}

/// The basis of an approval that covers a place, whatever it holds.
fn place(file: &Stat) -> String {
    drover_exec::digest(file.path.as_os_str().as_encoded_bytes())
}
