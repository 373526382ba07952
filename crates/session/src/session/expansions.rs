//! Expansions that need calls: a skill's inline commands and its child, and the files that a text names with `@`.
//!
//! They are worked through one call at a time. Each is a call that no model has made, so the policy, the inbox and
//! recovery treat it as any other. An expansion belongs to a message, which waits for it, or to a call of the `skill`
//! tool, whose result it becomes.

use std::{collections::VecDeque, time::Duration};

use drover_protocol::{
    CallId, CallOrigin, Effort, EventData, Expansion, ExpansionFinished, ExpansionPart, ExpansionStarted, LoadedSkill,
    Message, MessageId, Role, Rule, SkillSettings, Timestamp, ToolFinished, ToolOutcome, Warning,
};
use serde_json::{Value, json};

use super::{DecideResult, Decider, FoldResult, State};
use crate::{ToolResult, text::head_and_tail};

/// How long an inline command may run, once it has been allowed to.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
/// The most that is kept of one call's output.
const MAX_OUTPUT_BYTES: usize = 48 << 10;
/// The most text of one skill, and of the files that it names.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// A turn's expansions, and what those that have ended have set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Expansions {
    /// The oldest is the one that is being worked on.
    queue: VecDeque<Pending>,
    settings: SkillSettings,
}

#[derive(Clone, Debug, PartialEq)]
struct Pending {
    expansion: Expansion,
    /// The call of the `skill` tool that waits for it. With `None`, a message does.
    owner: Option<CallId>,
    open_call: Option<CallId>,
    /// The results so far: of its commands, then of its files, and then of its child.
    results: Vec<ToolFinished>,
}

impl Expansions {
    pub fn add(&mut self, expansion: Expansion, owner: Option<CallId>) {
        self.queue.push_back(Pending { expansion, owner, open_call: None, results: Vec::new() });
    }

    pub fn holds_message(&self) -> bool {
        self.queue.iter().any(|pending| pending.owner.is_none())
    }

    pub fn holds_call(&self, id: &CallId) -> bool {
        self.queue.iter().any(|pending| pending.owner.as_ref() == Some(id))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.settings.rules
    }
}

impl Pending {
    fn name(&self) -> &str {
        self.expansion.name.as_deref().unwrap_or_default()
    }

    fn commands(&self) -> impl Iterator<Item = &ExpansionPart> {
        self.expansion.parts.iter().filter(|part| matches!(part, ExpansionPart::Command { .. }))
    }

    /// The results of reading its files, and then its child's.
    fn later_results(&self) -> &[ToolFinished] {
        self.results.get(self.commands().count()..).unwrap_or_default()
    }

    fn childs_result(&self) -> Option<&ToolFinished> {
        self.later_results().get(self.expansion.files.len())
    }

    /// The tool and the arguments of the next call, if it needs another.
    fn next_call(&self) -> Option<(&'static str, Value)> {
        if let Some(ExpansionPart::Command { command, variables, .. }) = self.commands().nth(self.results.len()) {
            let mut arguments = json!({"command": command});
            if !variables.is_empty() {
                arguments["variables"] = json!(variables);
            }
            return Some(("shell", arguments));
        }
        if let Some(file) = self.expansion.files.get(self.later_results().len()) {
            let arguments = if file.offset.is_some() { json!(file) } else { json!({"path": file.path}) };
            return Some(("read", arguments));
        }
        let role = self.expansion.fork.as_ref().filter(|_| self.childs_result().is_none())?;
        let task = [self.text(), self.files()].join("\n\n");
        let settings = &self.expansion.settings;
        Some(("spawn", json!({"task": task.trim(), "role": role, "title": self.name(), "skill": settings})))
    }

    /// Its text, with the output of each command in that command's place.
    fn text(&self) -> String {
        let mut outputs = self.results.iter().map(|result| result.output.trim());
        let pieces = self.expansion.parts.iter().map(|part| match part {
            ExpansionPart::Text { text } => text.as_str(),
            ExpansionPart::Command { .. } => outputs.next().unwrap_or_default(),
        });
        head_and_tail(&pieces.collect::<String>(), MAX_TEXT_BYTES)
    }

    fn files(&self) -> String {
        let show = |(file, result): (&drover_protocol::FileMention, &ToolFinished)| match result.outcome {
            ToolOutcome::Ok => format!("The content of @{}:\n{}", file.path, result.output.trim_end()),
            _ => format!("@{} is left out: {}", file.path, result.output.trim_end()),
        };
        let shown: Vec<_> = self.expansion.files.iter().zip(self.later_results()).map(show).collect();
        crate::text::join_within(&shown, MAX_TEXT_BYTES)
    }

    /// What the model gets, once every call has ended.
    fn finished(&self) -> ExpansionFinished {
        if let Some(answer) = self.childs_result() {
            let text =
                format!("The skill {} has been carried out by a child, which answers:\n{}", self.name(), answer.output);
            return ExpansionFinished { text, ..ExpansionFinished::default() };
        }
        let attachments = self.later_results().iter().flat_map(|result| &result.attachments);
        let attachments = attachments.filter(|attachment| attachment.is_image()).cloned().collect();
        ExpansionFinished { text: self.text(), files: self.files(), attachments, has_failed: false }
    }

    /// Why the whole expansion fails with this, its latest result. A file that cannot be read is only left out.
    fn failure(&self, result: &ToolResult) -> Option<String> {
        let what = match self.commands().nth(self.results.len().checked_sub(1)?) {
            _ if result.outcome == ToolOutcome::Ok => return None,
            Some(ExpansionPart::Command { may_exit_with_one: true, .. }) if result.exit_code == Some(1) => return None,
            Some(ExpansionPart::Command { command, .. }) => format!("its command `{command}`"),
            _ => self.childs_result().map(|_| "its child".to_owned())?,
        };
        let how = if result.outcome == ToolOutcome::Denied { "was denied" } else { "has failed" };
        let output = head_and_tail(result.output.trim(), MAX_OUTPUT_BYTES);
        Some(format!("{} was not run because {what} {how}:\n{output}", self.name()))
    }
}

impl State {
    /// The model of the next step: the session's, unless a skill has chosen one for this turn.
    pub fn model(&self) -> Option<&str> {
        self.skill_settings().and_then(|settings| settings.model.as_deref()).or(self.settings.model.as_deref())
    }

    /// The effort of the next step, in the same way.
    pub fn effort(&self) -> Option<Effort> {
        self.skill_settings().and_then(|settings| settings.effort).or(self.settings.effort)
    }

    /// An external agent has none, since its model and effort are fixed when its process starts.
    fn skill_settings(&self) -> Option<&SkillSettings> {
        self.turn.as_ref().filter(|turn| turn.driver.native().is_some()).map(|turn| &turn.expansions.settings)
    }

    /// The rules that a child inherits: the `disallowed-tools` of the skills in use.
    pub fn skill_rules(&self) -> impl Iterator<Item = &Rule> {
        self.settings.lineage.rules.iter().chain(self.turn.iter().flat_map(|turn| turn.expansions.rules()))
    }

    /// Whether the oldest expansion can make its next call, or end.
    pub(super) fn is_expansion_due(&self) -> bool {
        let oldest = self.active_turn().and_then(|turn| turn.expansions.queue.front());
        oldest.is_some_and(|pending| pending.open_call.is_none())
    }

    fn oldest_expansion(&self) -> Option<&Pending> {
        self.turn.as_ref()?.expansions.queue.front()
    }

    /// Follows the calls that an expansion makes, and the one that it belongs to.
    pub(super) fn record_expansion_call(&mut self, at: Timestamp, event: &EventData) {
        let Some(turn) = &mut self.turn else { return };
        let queue = &mut turn.expansions.queue;
        let Some(oldest) = queue.front_mut() else { return };
        match event {
            EventData::CallMade(made) if made.call_origin == CallOrigin::Expansion => {
                oldest.open_call = Some(made.call.id.clone());
            }
            EventData::ToolStarted(started)
                if started.name == "shell" && oldest.open_call.as_ref() == Some(&started.call_id) =>
            {
                if let Some(call) = turn.calls.iter_mut().find(|call| call.call.id == started.call_id) {
                    call.deadline = Some(at + COMMAND_TIMEOUT);
                }
            }
            EventData::ToolFinished(finished) if oldest.open_call.as_ref() == Some(&finished.call_id) => {
                oldest.open_call = None;
                let output = head_and_tail(&finished.output, MAX_OUTPUT_BYTES);
                oldest.results.push(ToolFinished { output, ..finished.clone() });
            }
            EventData::ToolFinished(finished) => {
                queue.retain(|pending| pending.owner.as_ref() != Some(&finished.call_id));
            }
            _ => {}
        }
    }

    pub(super) fn on_expansion_started(&mut self, started: &ExpansionStarted) -> FoldResult {
        self.open_call_mut(&started.call_id)?.is_expanded = true;
        self.turn_mut()?.expansions.add((*started.expansion).clone(), Some(started.call_id.clone()));
        Ok(())
    }

    pub(super) fn on_expansion_finished(&mut self, finished: &ExpansionFinished) -> FoldResult {
        let turn = self.turn_mut()?;
        let Pending { expansion, owner, .. } = turn.expansions.queue.pop_front().ok_or("nothing is being expanded")?;
        if !finished.has_failed && expansion.fork.is_none() {
            let SkillSettings { model, effort, rules } = expansion.settings;
            let settings = &mut turn.expansions.settings;
            settings.model = model.or(settings.model.take());
            settings.effort = effort.or(settings.effort);
            settings.rules.extend(rules);
        }
        if owner.is_some() {
            return Ok(());
        }
        turn.require_new_answer();
        let mut notes = vec![&finished.files];
        match expansion.name {
            Some(name) if !finished.has_failed && expansion.fork.is_none() => {
                turn.checks.add_to_task(&finished.text);
                self.history.add_skill(LoadedSkill { name, text: finished.text.clone() });
            }
            _ => notes.push(&finished.text),
        }
        for note in notes.into_iter().filter(|note| !note.is_empty()) {
            self.history.add_message(&Message::new(MessageId::default(), Role::System, note));
        }
        self.history.attach_to_latest_request(&finished.attachments);
        Ok(())
    }
}

impl Decider<'_> {
    /// Has a call of the `skill` tool wait for an expansion.
    pub(super) fn start_expansion(&mut self, call_id: &CallId, expansion: Box<Expansion>) -> DecideResult {
        if self.state.turn.as_ref().is_some_and(|turn| turn.expansions.holds_call(call_id)) {
            return Ok(());
        }
        self.emit(ExpansionStarted { call_id: call_id.clone(), expansion })
    }

    pub(super) fn next_expansion_move(&mut self) -> DecideResult {
        let Some(pending) = self.state.oldest_expansion() else { return Ok(()) };
        if let Some((tool, arguments)) = pending.next_call() {
            return self.make_call(tool, arguments, CallOrigin::Expansion, Duration::ZERO).map(drop);
        }
        let finished = pending.finished();
        let settings = &pending.expansion.settings;
        let sets_model = pending.expansion.fork.is_none() && (settings.model.is_some() || settings.effort.is_some());
        let mut warnings = Vec::new();
        if sets_model && self.state.external_turn().is_some() {
            let agent = &self.state.settings.agent;
            warnings.push(format!("the `model` and `effort` of {} do not apply to the agent {agent}", pending.name()));
        }
        for (file, result) in pending.expansion.files.iter().zip(pending.later_results()) {
            if result.outcome != ToolOutcome::Ok {
                warnings.push(format!("@{} is left out: {:.300}", file.path, result.output));
            }
        }
        self.warn(warnings)?;
        self.finish_expansion(finished)
    }

    /// Takes the result of one of an expansion's calls.
    pub(super) fn handle_expansion_result(&mut self, id: &CallId, result: &ToolResult) -> DecideResult {
        let is_its_call = |pending: &&Pending| pending.results.last().is_some_and(|latest| latest.call_id == *id);
        let Some(pending) = self.state.oldest_expansion().filter(is_its_call) else { return Ok(()) };
        let Some(reason) = pending.failure(result) else { return Ok(()) };
        let is_for_message = pending.owner.is_none();
        self.finish_expansion(ExpansionFinished { text: reason.clone(), has_failed: true, ..Default::default() })?;
        if !is_for_message {
            Ok(())
        } else if self.state.turn.as_ref().is_some_and(|turn| turn.skills.is_only_a_command()) {
            // The user has asked for nothing else, so the model has nothing to answer.
            self.fail_turn(reason)
        } else {
            self.emit(Warning { text: reason })
        }
    }

    fn finish_expansion(&mut self, finished: ExpansionFinished) -> DecideResult {
        let Some(owner) = self.state.oldest_expansion().and_then(|pending| pending.owner.clone()) else {
            return self.emit(finished);
        };
        let ExpansionFinished { text, files, attachments, has_failed } = finished;
        self.emit(ExpansionFinished { has_failed, ..ExpansionFinished::default() })?;
        let outcome = if has_failed { ToolOutcome::Error } else { ToolOutcome::Ok };
        let result = ToolResult::new(outcome, [text, files].join("\n\n").trim_end());
        self.finish_call(&owner, ToolResult { attachments, ..result })
    }
}
