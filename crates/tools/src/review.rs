//! Putting a call to the policy and the hooks, to decide whether it runs, asks a person or ends.
//!
//! A call's *intent* is the actions that it would take. A [`Finding`] is the verdict on one of them, with its reason. A
//! question's `grants` are the rules that allowing it adds for the turn.

use drover_config::HookEvent;
use drover_policy::{Action, Judgement};
use drover_protocol::{CallId, ChangedCall, Finding, InteractionKind, Rule, Verdict};
use serde_json::Value;

use crate::{
    approval::Question,
    call::Call,
    file_call::{LocatedFile, write_actions},
    hooks::{Changeable, HookResults, Objection, Part, ReviewHooks, extend_unique},
    output::Output,
    tool::Intent,
    tools::Tools,
};

/// What happens to a call next.
#[derive(Clone, Debug, PartialEq)]
pub enum Review {
    Run {
        sandboxed: bool,
    },
    Ask(Box<Question>),
    /// The call ends with this output, mostly because it is denied or bound to fail.
    Finish(Output),
}

/// A review, with the reasons for it.
pub struct Reviewed {
    pub review: Review,
    pub findings: Vec<Finding>,
    pub hooks: HookResults,
    /// The call as a hook has changed it. The review is about this.
    pub changed: Option<ChangedCall>,
}

/// What one pass over a call has led to.
pub(crate) enum Pass<C> {
    Decided(Review, Vec<Finding>),
    /// A hook has changed the call, so the review begins again with this one.
    Changed(C),
}

/// One of the calls that rules and hooks see in place of a single call, such as one file's part of a patch.
pub(crate) struct CallPart<'a> {
    pub tool: &'a str,
    pub arguments: Value,
    pub actions: Vec<Action>,
}

/// What the hooks and the policy have made of a call.
pub(crate) enum Judged<C> {
    /// It is not denied. It runs, or a person is asked.
    Open(Judgement),
    /// It is denied or changed.
    Over(Pass<C>),
}

impl Reviewed {
    /// `call` gives the call as it is now, in case a hook has changed it.
    pub(crate) fn new(
        review: Review,
        findings: Vec<Finding>,
        hooks: ReviewHooks,
        call: impl Fn() -> ChangedCall,
    ) -> Self {
        let changed = hooks.has_changed_call().then(call);
        let hooks = hooks.finish(matches!(review, Review::Ask(_)));
        Self { review, findings, hooks, changed }
    }
}

impl Tools {
    /// Reviews a call. This may be repeated, and so may the hooks that it runs. `approved` only ends the asking: what
    /// has come to be denied since the approval stays denied.
    pub async fn review(&self, id: &CallId, call: &Call, approved: bool) -> Reviewed {
        let mut hooks = ReviewHooks::new(self, id, approved);
        let mut call = call.clone();
        loop {
            match self.review_once(&call, approved, &mut hooks).await {
                Pass::Changed(changed) => call = changed,
                Pass::Decided(review, findings) => {
                    let changed = || ChangedCall { input: call.input(), requested_action: None };
                    return Reviewed::new(review, findings, hooks, changed);
                }
            }
        }
    }

    async fn review_once(&self, call: &Call, approved: bool, hooks: &mut ReviewHooks<'_>) -> Pass<Call> {
        let intent = match call.tool.actions(self).await {
            Ok(intent) => intent,
            Err(failure) => return self.pass_of_failure(failure),
        };
        let parts = if intent.changed_files.is_empty() {
            vec![CallPart { tool: call.name(), arguments: call.arguments(), actions: intent.actions.clone() }]
        } else {
            file_parts(call, &intent.changed_files)
        };
        // `needs_person` says that the tool goes to a person even if the policy allows it, as a question does.
        let needs_person = call.tool.needs_person(approved);
        let judged = match self.judge_with_hooks(call, &parts, needs_person, hooks).await {
            Judged::Open(judged) => judged,
            Judged::Over(pass) => return pass,
        };
        let review = if needs_person || (judged.verdict == Verdict::Ask && !approved) {
            self.ask_about(call, intent, judged.rules, &hooks.results).await
        } else {
            Review::Run { sandboxed: call.tool.is_sandboxed(self) }
        };
        Pass::Decided(review, judged.findings)
    }

    async fn ask_about(&self, call: &Call, intent: Intent, rules: Vec<Rule>, hooks: &HookResults) -> Review {
        let question = match call.tool.question(self, intent).await {
            Ok(Some(question)) => question,
            Ok(None) => Question::approval(format!("Call {}", call.name()), format!("{:#}", call.arguments())),
            Err(failure) => return Review::Finish(self.mask_and_shorten(failure)),
        };
        self.review_that_asks(question, rules, hooks)
    }

    /// The end of a call that fails before the policy sees it.
    pub(crate) fn pass_of_failure<C>(&self, failure: Output) -> Pass<C> {
        Pass::Decided(Review::Finish(self.mask_and_shorten(failure)), Vec::new())
    }

    /// Puts a call's parts to the hooks and the policy.
    pub(crate) async fn judge_with_hooks<C: Changeable>(
        &self,
        call: &C,
        parts: &[CallPart<'_>],
        needs_person: bool,
        hooks: &mut ReviewHooks<'_>,
    ) -> Judged<C> {
        let seen: Vec<Part> = parts.iter().map(|part| (part.tool, &part.arguments)).collect();
        if let Some(changed) = hooks.run(HookEvent::PreToolUse, call, &seen).await {
            return Judged::Over(Pass::Changed(changed));
        }
        let mut judged = self.judge_parts(parts, &hooks.results);
        let asks = judged.verdict == Verdict::Ask || (needs_person && judged.verdict == Verdict::Allow);
        if asks && hooks.advice().is_none() {
            if let Some(changed) = hooks.run(HookEvent::PermissionRequest, call, &seen).await {
                return Judged::Over(Pass::Changed(changed));
            }
            judged = self.judge_parts(parts, &hooks.results);
        }
        if let Some(advice) = hooks.advice() {
            let finding =
                finding_of(parts, Objection { verdict: Verdict::Deny, reason: "a hook wants it changed".into() });
            return Judged::Over(Pass::Decided(Review::Finish(advice), vec![finding]));
        }
        if judged.verdict != Verdict::Deny {
            return Judged::Open(judged);
        }
        let denial = self.mask_and_shorten(Output::denied(&judged));
        hooks.report_denial(&seen, &denial.text).await;
        let denial = Output { stops_turn: hooks.results.stop.clone(), ..denial };
        Judged::Over(Pass::Decided(Review::Finish(denial), judged.findings))
    }

    /// The policy's judgement of each part, with the hooks' objections. The strictest verdict holds for all.
    fn judge_parts(&self, parts: &[CallPart<'_>], hooks: &HookResults) -> Judgement {
        let mut all = Judgement { verdict: Verdict::Allow, findings: Vec::new(), rules: Vec::new() };
        let mut rules_are_enough = true;
        for part in parts {
            let judged = self.judge(part.tool, part.actions.clone());
            rules_are_enough &= judged.verdict == Verdict::Allow || !judged.rules.is_empty();
            all.verdict = all.verdict.max(judged.verdict);
            extend_unique(&mut all.findings, judged.findings);
            extend_unique(&mut all.rules, judged.rules);
        }
        for objection in hooks.objections() {
            all.verdict = all.verdict.max(objection.verdict);
            all.findings.push(finding_of(parts, objection));
            // No rule would silence the hook.
            rules_are_enough = false;
        }
        if !rules_are_enough {
            all.rules.clear();
        }
        all
    }

    /// Completes a question with the hooks' objections, and with the `rules` that would allow such calls from now on.
    pub(crate) fn review_that_asks(&self, mut question: Question, rules: Vec<Rule>, hooks: &HookResults) -> Review {
        let request = &mut question.request;
        request.rules = rules;
        for objection in hooks.objections() {
            request.title += &format!(" ({})", objection.reason);
        }
        if self.workspace.policy_context.lacks_checkpoint && request.kind == InteractionKind::Approval {
            request.title += " (there is no checkpoint, so changes in this turn cannot be undone)";
        }
        for rule in request.rules.iter_mut().chain(&mut question.grants) {
            rule.project = Some(self.workspace.project.clone());
        }
        Review::Ask(question.into())
    }
}

/// A `write` or an `edit` for each path that a call changes, hard links included.
fn file_parts(call: &Call, files: &[LocatedFile]) -> Vec<CallPart<'static>> {
    let mut parts = Vec::new();
    for file in files {
        for path in file.paths() {
            let mut arguments = call.arguments_for(&file.call);
            // `found.path` is where the call's own path leads. Any other is a hard link to that file.
            if *path != file.found.path {
                arguments["path"] = path.display().to_string().into();
            }
            parts.push(CallPart { tool: file.call.tool, arguments, actions: write_actions(call.name(), path) });
        }
    }
    parts
}

fn finding_of(parts: &[CallPart<'_>], Objection { verdict, reason }: Objection) -> Finding {
    let tool = parts.first().map_or("", |part| part.tool);
    Finding { action: format!("tool {tool}"), verdict, reason, rule: None }
}
