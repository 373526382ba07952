//! The turn of a workflow's run. Each try at a step is a call, so the policy, the inbox and recovery treat it as any other.
//!
//! The result of a step or a try is JSON with `ok`, `output` and `session`, since the workflow's templates read it.
//!
//! Here a *step* is a workflow's step, not a model call. It has one *item* for each value of its `for_each`, or else a
//! single one. A *try* is one call for an item. A step with an `until` repeats each item, in *rounds*, until that
//! holds.
//!
//! `pinned` is the copy of the workflow and its inputs that was stored when the run began.
//!
//! [`AfterTry`] is what follows a try: the item is done, has failed, is tried again after a failure (`RetryAt`), or
//! begins its next round (`Repeat`). The failure of a step that `may_fail` only makes its `ok` false. A step of
//! `Kind::Run` runs a command, and one of `Kind::Workflow` starts a nested run.

mod progress;

use std::time::Duration;

use drover_protocol::{
    AfterTry, CallOrigin, Request, RunStatus, RunStep, SessionId, Timestamp, ToolOutcome, TurnCounters, TurnOptions,
    TurnOutcome, TurnPrepared, WorkflowStepped, WorkflowTried,
};
use drover_workflows::{Kind, Scope, Step};
use serde_json::{Value, json};

pub(super) use self::progress::Progress;
use self::progress::{Item, StepProgress};
use super::{Call, DecideResult, Decider, State};
use crate::{ToolResult, backoff::exponential_delay};

const MAX_ITEMS: usize = 1000;
/// How many of a step's items are tried at once, unless it says otherwise.
const DEFAULT_PARALLEL: u32 = 4;
/// How many rounds a step with `until` may take, unless it says otherwise.
const DEFAULT_ROUNDS: u32 = 3;
const DEFAULT_COMMAND_SECONDS: u32 = 3600;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);

impl State {
    pub fn is_workflow_run(&self) -> bool {
        self.settings.workflow.is_some()
    }

    /// The options of a run's first try. A retry must keep to them too.
    pub fn first_try_options(&self) -> Option<&TurnOptions> {
        self.progress.first_turn_options.as_deref()
    }

    pub fn workflow_timeout_seconds(&self) -> Option<u32> {
        self.progress.definition.timeout_seconds
    }

    /// A run's steps, as the API shows them.
    pub fn workflow_steps(&self) -> Vec<RunStep> {
        let describe = |step: &Step| {
            let StepProgress { mut status, result, .. } =
                self.progress.steps.get(&step.id).cloned().unwrap_or_default();
            if status == RunStatus::Running && self.turn.is_none() {
                status = RunStatus::Interrupted;
            }
            RunStep { id: step.id.clone(), kind: step.kind().name(), needs: step.needs.clone(), status, result }
        };
        self.progress.definition.steps.iter().map(describe).collect()
    }

    /// When the earliest backoff after a failed try ends.
    pub(super) fn next_workflow_retry(&self) -> Option<Timestamp> {
        let items = self.progress.definition.steps.iter().flat_map(|step| self.startable_items(step));
        items.filter_map(|(_, item)| retry_time(item)).min()
    }

    /// The items of a step that could be tried now or after their backoff, each with its number.
    fn startable_items(&self, step: &Step) -> Vec<(u32, &Item)> {
        let Some(progress) = self.progress.steps.get(&step.id) else { return Vec::new() };
        let under_way = self.items_under_way(&step.id);
        let has_room = under_way.len() < step.parallel.unwrap_or(DEFAULT_PARALLEL) as usize;
        if !has_room || self.progress.has_failed() || self.is_held() {
            return Vec::new();
        }
        (0..).zip(&progress.items).filter(|(number, item)| !item.is_done() && !under_way.contains(number)).collect()
    }

    /// The numbers of a step's items that have a call open.
    fn items_under_way(&self, id: &str) -> Vec<u32> {
        let item_of = |call: &Call| match &call.call_origin {
            Some(CallOrigin::Step { step, item }) if step == id => Some(*item),
            _ => None,
        };
        self.calls().iter().filter_map(item_of).collect()
    }

    /// The values that a template can read outside any item: the inputs, and the steps' results.
    fn workflow_scope(&self) -> Scope {
        self.template_scope(None, None)
    }

    /// The values that a template can read. `within` adds those of one item, given by its step and its number. `this`
    /// is the result that an `until` is about.
    fn template_scope(&self, within: Option<(&Step, u32)>, this: Option<&Value>) -> Scope {
        let steps = self.progress.steps.iter().map(|(id, step)| (id.clone(), step.result.clone()));
        let inputs = self.settings.workflow.as_ref().map(|pinned| &pinned.inputs);
        let mut values = json!({"inputs": inputs, "steps": Value::Object(steps.collect()), "this": this});
        if let Some((step, number)) = within
            && let Some(item) = self.progress.item(&step.id, number)
        {
            values["item"] = item.value.clone();
            values["index"] = number.into();
            values["round"] = (item.rounds + 1).into();
            values["previous"] = item.previous.clone();
        }
        Scope::new(&values)
    }
}

impl Decider<'_> {
    pub(super) fn next_workflow_move(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        if turn.is_stopping() {
            return self.finish_stopping();
        }
        if !turn.is_prepared() {
            // A first try has spent nothing before it, and a retry's message brings an allowance.
            let allowance = self.new_allowance_if_none(TurnCounters::default());
            return self.emit(TurnPrepared { allowance, ..TurnPrepared::default() });
        }
        let before = self.events.len();
        // An approval step has nothing to run.
        let is_approved = |call: &Call| call.call.name == "approval" && call.approved;
        self.finish_calls(is_approved, &ToolResult::new(ToolOutcome::Ok, "Approved."))?;
        let definition = self.state.progress.definition.clone();
        for step in &definition.steps {
            self.move_step(step)?;
        }
        if self.events.len() == before { self.finish_run_if_over() } else { Ok(()) }
    }

    fn finish_run_if_over(&mut self) -> DecideResult {
        // After a failure, the calls that run may finish. Those that wait for a person are withdrawn.
        if self.state.calls().iter().any(|call| call.interaction().is_none()) {
            return Ok(());
        }
        let progress = &self.state.progress;
        if let Some((id, result)) = progress.failure() {
            return self.fail_turn(format!("the step {id} failed: {}", as_text(&result["output"])));
        }
        if !progress.definition.steps.iter().all(|step| progress.is_completed_or_skipped(&step.id)) {
            return Ok(());
        }
        match self.run_result() {
            Ok(answer) => self.finish_turn(TurnOutcome::Completed, answer),
            Err(why) => self.fail_turn(format!("its result cannot be computed: {why}")),
        }
    }

    /// The workflow's `result`, or else the output of the last step that has completed.
    fn run_result(&self) -> Result<String, String> {
        let progress = &self.state.progress;
        if let Some(template) = &progress.definition.result {
            return self.state.workflow_scope().text(template);
        }
        let last = progress.definition.steps.iter().rfind(|step| progress.status(&step.id) == RunStatus::Completed);
        let last = last.and_then(|step| progress.steps.get(&step.id));
        Ok(last.map(|step| as_text(&step.result["output"])).unwrap_or_default())
    }

    /// Makes one move in a step, if it has one: it begins, ends, or tries an item.
    fn move_step(&mut self, step: &Step) -> DecideResult {
        let Some(progress) = self.state.progress.steps.get(&step.id) else { return self.begin_step_if_ready(step) };
        if progress.status != RunStatus::Running {
            return Ok(());
        }
        if let Some(failed) = progress.failed_item()
            && self.state.items_under_way(&step.id).is_empty()
        {
            return self.emit(step_ended(step, RunStatus::Failed, failed.result.clone()));
        }
        if progress.items.iter().all(Item::is_done) {
            return self.emit(step_ended(step, RunStatus::Completed, joined_result(step, &progress.items)));
        }
        let is_due = |item: &Item| retry_time(item).is_none_or(|at| at <= self.world.now);
        let due = self.state.startable_items(step).into_iter().find(|(_, item)| is_due(item));
        match due {
            Some((number, _)) => self.try_item(step, number),
            None => Ok(()),
        }
    }

    fn begin_step_if_ready(&mut self, step: &Step) -> DecideResult {
        let progress = &self.state.progress;
        if progress.has_failed() || !step.needs.iter().all(|need| progress.is_completed_or_skipped(need)) {
            return Ok(());
        }
        let stepped = match self.items_of(step) {
            Ok(Some(items)) => {
                WorkflowStepped { step: step.id.clone(), status: RunStatus::Running, items, result: Value::Null }
            }
            Ok(None) => step_ended(step, RunStatus::Skipped, json!({"ok": false, "output": null, "session": null})),
            Err(why) => step_ended(step, RunStatus::Failed, failed_result(why)),
        };
        self.emit(stepped)
    }

    /// The values of a step's items. `None` if its condition does not hold.
    fn items_of(&self, step: &Step) -> Result<Option<Vec<Value>>, String> {
        let scope = self.state.workflow_scope();
        if let Some(condition) = &step.condition
            && !scope.holds(condition)?
        {
            return Ok(None);
        }
        let Some(list) = &step.for_each else { return Ok(Some(vec![Value::Null])) };
        match scope.value(list)? {
            Value::Array(items) if items.len() <= MAX_ITEMS => Ok(Some(items)),
            _ => Err(format!("for_each must give a list of at most {MAX_ITEMS} items")),
        }
    }

    fn try_item(&mut self, step: &Step, number: u32) -> DecideResult {
        let (name, mut arguments) = match self.state.template_scope(Some((step, number)), None).call(step) {
            Ok(call) => call,
            Err(why) => {
                let then = if step.may_fail { AfterTry::Done } else { AfterTry::Failed };
                return self.emit(WorkflowTried {
                    step: step.id.clone(),
                    item: number,
                    result: failed_result(why),
                    then,
                });
            }
        };
        // A nested run that has failed is retried, so that what it has done stays done.
        if step.kind() == Kind::Workflow
            && let Some(item) = self.state.progress.item(&step.id, number)
            && item.result["ok"] == false
        {
            // `again` tells the `workflow` tool to go on with that run, and not to start a new one.
            arguments["again"] = item.result["session"].clone();
        }
        let default_seconds = if step.kind() == Kind::Run { DEFAULT_COMMAND_SECONDS } else { 0 };
        let timeout = Duration::from_secs(step.timeout_seconds.unwrap_or(default_seconds).into());
        let question = as_text(&arguments["text"]);
        let call =
            self.make_call(&name, arguments, CallOrigin::Step { step: step.id.clone(), item: number }, timeout)?;
        if step.kind() == Kind::Approval {
            let workflow = self.state.settings.workflow.as_ref().map_or("", |pinned| &pinned.name);
            let title = format!("Workflow {workflow} needs you for step {}", step.id);
            self.open_interaction(self.new_interaction(Some(call), Request::approval(title, question)))?;
        }
        Ok(())
    }

    /// Takes the result of one try at an item. `session` is the child that made it, if one did.
    pub(super) fn handle_try_result(
        &mut self,
        id: String,
        number: u32,
        session: Option<SessionId>,
        tried: &ToolResult,
    ) -> DecideResult {
        let progress = &self.state.progress;
        let Some(step) = progress.definition.steps.iter().find(|step| step.id == id) else { return Ok(()) };
        let Some(item) = progress.item(&id, number) else { return Ok(()) };
        let is_ok = tried.outcome == ToolOutcome::Ok;
        let mut result = try_result(step, session, tried);
        let is_enough = match &step.until {
            Some(until) => self.state.template_scope(Some((step, number)), Some(&result)).holds(until),
            None => Ok(true),
        };
        let may_retry = tried.outcome != ToolOutcome::Denied && item.failures < step.retries;
        let round = item.rounds + 1;
        let then = match is_enough {
            _ if !is_ok && self.state.is_stopping() => AfterTry::Failed,
            _ if !is_ok && may_retry => {
                let backoff = exponential_delay(FIRST_BACKOFF, item.failures);
                AfterTry::RetryAt(self.world.now + backoff)
            }
            _ if !is_ok && !step.may_fail => AfterTry::Failed,
            Ok(true) => AfterTry::Done,
            Ok(false) if round < step.rounds.unwrap_or(DEFAULT_ROUNDS) => AfterTry::Repeat,
            Ok(false) => {
                result =
                    failed_result(format!("after round {round}, `until` is still not true: {}", trimmed_output(tried)));
                AfterTry::Failed
            }
            Err(why) => {
                result = failed_result(why);
                AfterTry::Failed
            }
        };
        self.emit(WorkflowTried { step: id, item: number, result, then })
    }
}

fn retry_time(item: &Item) -> Option<Timestamp> {
    if let Some(AfterTry::RetryAt(at)) = item.then { Some(at) } else { None }
}

fn step_ended(step: &Step, status: RunStatus, result: Value) -> WorkflowStepped {
    WorkflowStepped { step: step.id.clone(), status, items: Vec::new(), result }
}

/// The result of one try. Its output is parsed if the step declares its shape, or if a nested run gave an object or a list.
fn try_result(step: &Step, session: Option<SessionId>, tried: &ToolResult) -> Value {
    let is_ok = tried.outcome == ToolOutcome::Ok;
    if is_ok && step.kind() == Kind::Run && !tried.attachments.is_empty() {
        // The output was too long to keep. A step that wants it must fail, rather than go on with a part.
        return json!({"ok": true, "session": null});
    }
    let is_structured = |value: &Value| {
        step.output.is_some() || (step.kind() == Kind::Workflow && (value.is_object() || value.is_array()))
    };
    let output = match serde_json::from_str(trimmed_output(tried)) {
        Ok(value) if is_ok && is_structured(&value) => value,
        _ => trimmed_output(tried).into(),
    };
    json!({"ok": is_ok, "output": output, "session": session})
}

/// The result of a step whose items are all done. With `for_each`, its output and session are lists.
fn joined_result(step: &Step, items: &[Item]) -> Value {
    if step.for_each.is_none()
        && let Some(only) = items.first()
    {
        return only.result.clone();
    }
    let is_ok = items.iter().all(|item| item.result["ok"] != false);
    let all = |key: &str| items.iter().map(|item| item.result[key].clone()).collect::<Vec<_>>();
    json!({"ok": is_ok, "output": all("output"), "session": all("session")})
}

fn failed_result(why: String) -> Value {
    json!({"ok": false, "output": why, "session": null})
}

/// A call's output without its last line break.
fn trimmed_output(result: &ToolResult) -> &str {
    result.output.strip_suffix('\n').unwrap_or(&result.output)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
