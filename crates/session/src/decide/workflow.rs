//! The turn of a workflow's run. Each try at a step is a call, so the policy, the inbox and recovery treat it as any other.

use std::time::Duration;

use drover_protocol::{
    AfterTry, Duty, InteractionId, InteractionOpened, Request, RunStatus, SessionId, ToolOutcome, TurnCounters,
    TurnOutcome, TurnPrepared, WorkflowStepped, WorkflowTried,
};
use drover_workflows::{Kind, Scope, Step};
use serde_json::{Value, json};

use super::{Decided, Decider};
use crate::{Phase, ToolResult, progress::Item};

const MAX_ITEMS: usize = 1000;
const USUAL_ROUNDS: u32 = 3;
const COMMAND_SECONDS: u32 = 3600;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Decider<'_> {
    pub(super) fn next_workflow_move(&mut self) -> Decided {
        let (definition, before) = (self.state.progress.definition.clone(), self.events.len());
        if self.state.turn.as_ref().is_some_and(|turn| turn.tools.is_none()) {
            // A first try has spent nothing before it, and a retry's message brings an allowance.
            let allowance = self.own_allowance(TurnCounters::default());
            return self.emit(TurnPrepared { allowance, ..TurnPrepared::default() });
        }
        self.finish_calls(
            |call| call.call.name == "approval" && call.approved,
            &ToolResult::new(ToolOutcome::Ok, "Approved."),
        )?;
        definition.steps.iter().try_for_each(|step| self.move_step(step))?;
        let progress = &self.state.progress;
        // After a failure, what runs is let finish, but nobody need answer any more.
        if self.events.len() > before || !self.state.calls().iter().all(|call| matches!(call.phase, Phase::Asking(_))) {
            return Ok(());
        }
        if let Some((id, result)) = progress.failure() {
            return self.fail_turn(format!("the step {id} has failed: {}", text(&result["output"])));
        }
        if !definition.steps.iter().all(|step| progress.is_over(&step.id)) {
            return Ok(());
        }
        let last = definition.steps.iter().rfind(|step| progress.status(&step.id) == RunStatus::Completed);
        let last = last.and_then(|step| progress.steps.get(&step.id)).map(|stage| text(&stage.result["output"]));
        match definition
            .result
            .as_ref()
            .map_or(Ok(last.unwrap_or_default()), |result| self.scope(None, None).text(result))
        {
            Ok(answer) => self.finish_turn(TurnOutcome::Completed, answer),
            Err(why) => self.fail_turn(format!("its result cannot be made: {why}")),
        }
    }

    fn move_step(&mut self, step: &Step) -> Decided {
        let progress = &self.state.progress;
        let change = |status, items, result| WorkflowStepped { step: step.id.clone(), status, items, result };
        let Some(stage) = progress.steps.get(&step.id) else {
            if progress.has_failed() || !step.needs.iter().all(|need| progress.is_over(need)) {
                return Ok(());
            }
            return self.emit(match self.items_of(step) {
                Ok(Some(items)) => change(RunStatus::Running, items, Value::Null),
                Ok(None) => {
                    change(RunStatus::Skipped, Vec::new(), json!({"ok": false, "output": null, "session": null}))
                }
                Err(why) => change(RunStatus::Failed, Vec::new(), failure(why)),
            });
        };
        let failed = stage.items.iter().find(|item| item.then == Some(AfterTry::Failed));
        let is_due =
            |(_, item): &(u32, &Item)| !matches!(item.then, Some(AfterTry::RetryAt(at)) if at > self.world.now);
        let due = self.state.due_items(step).find(is_due).map(|(number, _)| number);
        if stage.status != RunStatus::Running {
            Ok(())
        } else if let Some(failed) = failed.filter(|_| self.state.items_under_way(&step.id).next().is_none()) {
            self.emit(change(RunStatus::Failed, Vec::new(), failed.result.clone()))
        } else if stage.items.iter().all(|item| item.then == Some(AfterTry::Done)) {
            let all = |key: &str| stage.items.iter().map(|item| item.result[key].clone()).collect::<Vec<_>>();
            let result = match (&step.for_each, stage.items.first()) {
                (None, Some(only)) => only.result.clone(),
                _ => {
                    json!({"ok": !all("ok").contains(&false.into()), "output": all("output"), "session": all("session")})
                }
            };
            self.emit(change(RunStatus::Completed, Vec::new(), result))
        } else {
            due.map_or(Ok(()), |item| self.try_item(step, item))
        }
    }

    /// `None` if it is to be skipped.
    fn items_of(&self, step: &Step) -> Result<Option<Vec<Value>>, String> {
        let scope = self.scope(None, None);
        if !step.condition.as_ref().map_or(Ok(true), |condition| scope.holds(condition))? {
            return Ok(None);
        }
        match step.for_each.as_ref().map_or(Ok(json!([null])), |list| scope.value(list))? {
            Value::Array(items) if items.len() <= MAX_ITEMS => Ok(Some(items)),
            _ => Err(format!("for_each must give a list of at most {MAX_ITEMS} items")),
        }
    }

    fn try_item(&mut self, step: &Step, item: u32) -> Decided {
        let (name, mut arguments) = match self.scope(Some((step, item)), None).call(step) {
            Ok(call) => call,
            Err(why) => {
                return self.emit(WorkflowTried {
                    step: step.id.clone(),
                    item,
                    result: failure(why),
                    then: if step.may_fail { AfterTry::Done } else { AfterTry::Failed },
                });
            }
        };
        let unfinished = self.item(&step.id, item).map(|item| &item.result).filter(|result| result["ok"] == false);
        if let Some(result) = unfinished.filter(|_| step.kind() == Kind::Workflow) {
            arguments["again"] = result["session"].clone();
        }
        let seconds = step.timeout_seconds.or((step.kind() == Kind::Run).then_some(COMMAND_SECONDS)).unwrap_or(0);
        let (duty, body) = (Duty::Step { step: step.id.clone(), item }, text(&arguments["text"]));
        let call = self.make_call(&name, arguments, duty, Duration::from_secs(seconds.into()))?;
        if step.kind() != Kind::Approval {
            return Ok(());
        }
        let workflow = self.state.settings.workflow.as_ref().map_or("", |pinned| &pinned.name);
        let request = Request::approval(format!("The workflow {workflow} asks, at its step {}", step.id), body);
        self.open(InteractionOpened::new(InteractionId::from_bits(self.fresh()), Some(call), request))
    }

    pub(super) fn item_tried(
        &mut self,
        id: String,
        number: u32,
        session: Option<SessionId>,
        tried: &ToolResult,
    ) -> Decided {
        let definition = self.state.progress.definition.clone();
        let Some((step, item)) = definition.steps.iter().find(|step| step.id == id).zip(self.item(&id, number)) else {
            return Ok(());
        };
        let (is_ok, printed) =
            (tried.outcome == ToolOutcome::Ok, tried.output.strip_suffix('\n').unwrap_or(&tried.output));
        let is_structured = is_ok && (step.output.is_some() || step.kind() == Kind::Workflow);
        let parsed = serde_json::from_str::<Value>(printed)
            .ok()
            .filter(|value| is_structured && (step.output.is_some() || value.is_object() || value.is_array()));
        let mut result = json!({"ok": is_ok, "output": parsed.unwrap_or_else(|| printed.into()), "session": session});
        if is_ok && step.kind() == Kind::Run && !tried.attachments.is_empty() {
            // It was too long to keep. A step that wants it must fail, rather than go on with a part.
            result = json!({"ok": true, "session": null});
        }
        let is_enough =
            step.until.as_ref().map_or(Ok(true), |until| self.scope(Some((step, number)), Some(&result)).holds(until));
        let then = match is_enough {
            _ if !is_ok && self.state.is_stopping() => AfterTry::Failed,
            _ if !is_ok && tried.outcome != ToolOutcome::Denied && item.failures < step.retries => AfterTry::RetryAt(
                self.world.now + Duration::from_secs(2u64.saturating_pow(item.failures)).min(LONGEST_PAUSE),
            ),
            _ if !is_ok && !step.may_fail => AfterTry::Failed,
            Ok(true) => AfterTry::Done,
            Ok(false) if item.rounds + 1 < step.rounds.unwrap_or(USUAL_ROUNDS) => AfterTry::Repeat,
            Ok(false) => {
                result = failure(format!("after round {}, `until` does not hold: {printed}", item.rounds + 1));
                AfterTry::Failed
            }
            Err(why) => {
                result = failure(why);
                AfterTry::Failed
            }
        };
        self.emit(WorkflowTried { step: id, item: number, result, then })
    }

    fn item(&self, step: &str, number: u32) -> Option<&Item> {
        self.state.progress.steps.get(step)?.items.get(number as usize)
    }

    fn scope(&self, within: Option<(&Step, u32)>, this: Option<&Value>) -> Scope {
        let steps = self.state.progress.steps.iter().map(|(id, stage)| (id.clone(), stage.result.clone()));
        let inputs = self.state.settings.workflow.as_ref().map(|pinned| &pinned.inputs);
        let mut values = json!({"inputs": inputs, "steps": Value::Object(steps.collect()), "this": this});
        if let Some((item, index)) = within.and_then(|(step, number)| Some((self.item(&step.id, number)?, number))) {
            (values["item"], values["index"]) = (item.value.clone(), index.into());
            (values["round"], values["previous"]) = ((item.rounds + 1).into(), item.previous.clone());
        }
        Scope::new(&values)
    }
}

fn failure(why: String) -> Value {
    json!({"ok": false, "output": why, "session": null})
}

fn text(value: &Value) -> String {
    value.as_str().or(value.is_null().then_some("")).map_or_else(|| value.to_string(), str::to_owned)
}
