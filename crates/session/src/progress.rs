//! The part of the state that is about a workflow's run, and its fold.

use std::{collections::BTreeMap, sync::Arc};

use drover_protocol::{
    AfterTry, Duty, RunStatus, RunStep, Terms, Timestamp, WorkflowSnapshot, WorkflowStepped, WorkflowTried,
};
use drover_workflows::Definition;
use serde::Deserialize;
use serde_json::Value;

use crate::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub definition: Arc<Definition>,
    pub steps: BTreeMap<String, Stage>,
    /// What the message that began the run asked of it.
    pub first_terms: Option<Box<Terms>>,
}

/// A step that has begun.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stage {
    pub status: RunStatus,
    pub items: Vec<Item>,
    pub result: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Item {
    pub value: Value,
    /// How many rounds have ended, and how many tries of this one have failed.
    pub rounds: u32,
    pub failures: u32,
    /// Of its latest try, and of its latest round.
    pub result: Value,
    pub previous: Value,
    pub then: Option<AfterTry>,
}

impl Progress {
    pub fn new(pinned: Option<&WorkflowSnapshot>) -> Self {
        let definition = pinned.and_then(|pinned| Definition::deserialize(pinned.definitions.get(&pinned.name)?).ok());
        Self { definition: definition.unwrap_or_default().into(), steps: BTreeMap::new(), first_terms: None }
    }

    pub fn status(&self, step: &str) -> RunStatus {
        self.steps.get(step).map_or(RunStatus::Pending, |stage| stage.status)
    }

    pub fn is_over(&self, step: &str) -> bool {
        matches!(self.status(step), RunStatus::Completed | RunStatus::Skipped)
    }

    /// Then nothing more is begun.
    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// A step that has failed, and its result or its failed item's.
    pub fn failure(&self) -> Option<(&String, &Value)> {
        self.steps.iter().find_map(|(id, stage)| {
            let item = stage.items.iter().find(|item| item.then == Some(AfterTry::Failed)).map(|item| &item.result);
            Some((id, item.or((stage.status == RunStatus::Failed).then_some(&stage.result))?))
        })
    }

    pub fn step(&mut self, WorkflowStepped { step, status, items, result }: &WorkflowStepped) {
        let stage = self.steps.entry(step.clone()).or_default();
        (stage.status, stage.result) = (*status, result.clone());
        stage.items.extend(items.iter().map(|value| Item { value: value.clone(), ..Item::default() }));
    }

    pub fn tried(&mut self, WorkflowTried { step, item, result, then }: &WorkflowTried) -> Option<()> {
        let item = self.steps.get_mut(step)?.items.get_mut(*item as usize)?;
        (item.result, item.then, item.failures) = (result.clone(), Some(*then), item.failures + 1);
        if *then == AfterTry::Repeat {
            (item.rounds, item.failures, item.previous) = (item.rounds + 1, 0, result.clone());
        }
        Some(())
    }

    /// For another turn. What is done stays done, down to the single item.
    pub fn reopen(&mut self) {
        self.steps.retain(|_, stage| stage.status != RunStatus::Failed || !stage.items.is_empty());
        for stage in
            self.steps.values_mut().filter(|stage| matches!(stage.status, RunStatus::Failed | RunStatus::Running))
        {
            (stage.status, stage.result) = (RunStatus::Running, Value::Null);
            for item in stage.items.iter_mut().filter(|item| item.then != Some(AfterTry::Done)) {
                *item = Item { value: item.value.take(), result: item.result.take(), ..Item::default() };
            }
        }
    }
}

impl State {
    /// What was asked of a run's first try. A retry must keep to it too.
    pub fn first_try_terms(&self) -> Option<&Terms> {
        self.progress.first_terms.as_deref()
    }

    pub fn workflow_timeout_seconds(&self) -> Option<u32> {
        self.progress.definition.timeout_seconds
    }

    pub fn steps(&self) -> Vec<RunStep> {
        let describe = |step: &drover_workflows::Step| {
            let Stage { status, result, .. } = self.progress.steps.get(&step.id).cloned().unwrap_or_default();
            let status =
                if status == RunStatus::Running && self.turn.is_none() { RunStatus::Interrupted } else { status };
            RunStep { id: step.id.clone(), kind: step.kind().name(), needs: step.needs.clone(), status, result }
        };
        self.progress.definition.steps.iter().map(describe).collect()
    }

    /// The items of a step that may be tried, now or later, each with its number. There are no more than it has room for.
    pub(crate) fn due_items<'a>(&'a self, step: &'a drover_workflows::Step) -> impl Iterator<Item = (u32, &'a Item)> {
        const USUAL_PARALLEL: u32 = 4;
        let has_room = self.items_under_way(&step.id).count() < step.parallel.unwrap_or(USUAL_PARALLEL) as usize;
        let items = self
            .progress
            .steps
            .get(&step.id)
            .filter(|_| has_room && !self.progress.has_failed() && !self.is_held())
            .into_iter()
            .flat_map(|stage| &stage.items);
        (0..).zip(items).filter(|(number, item)| {
            item.then != Some(AfterTry::Done) && self.items_under_way(&step.id).all(|busy| busy != *number)
        })
    }

    pub(crate) fn items_under_way(&self, id: &str) -> impl Iterator<Item = u32> {
        self.calls().iter().filter_map(move |call| match &call.duty {
            Some(Duty::Step { step, item }) if step == id => Some(*item),
            _ => None,
        })
    }

    pub(crate) fn next_try(&self) -> Option<Timestamp> {
        let items = self.progress.definition.steps.iter().flat_map(|step| self.due_items(step));
        items.filter_map(|(_, item)| if let Some(AfterTry::RetryAt(at)) = item.then { Some(at) } else { None }).min()
    }
}
