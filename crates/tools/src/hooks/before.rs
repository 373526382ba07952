//! The hooks of a call's review: `PreToolUse`, then `PermissionRequest` if a person is to be asked, or
//! `PermissionDenied` if the policy denies the call.
//!
//! A hook may change the call. The review then begins again, so that the policy and all the other hooks judge what
//! will really run. Each hook may change a call once, and the objections to every version of it hold.

use drover_config::{Hook, HookEvent, OnFailure};
use drover_protocol::{CallId, EventData, ToolOutcome, Verdict};
use serde_json::{Map, Value, json};

use super::{
    calls::{run_on_call, run_once_on_variants},
    change::Change,
    input::{HookCall, call_variants, with_variables_filled_in},
    reply::Reply,
    results::{HookResults, Objection, describe, extend_unique},
    runner::{HookRunner, hooks_for},
};
use crate::{output::Output, tools::Tools};

const NO_ALLOWING: &str =
    "would allow this call, but only a rule or a person can; to allow it without asking, see `drover policy allow`";

/// A call that hooks may change.
pub(crate) trait Changeable: Sized + PartialEq + Sync {
    /// Whether whoever runs it can be given other arguments.
    fn takes_changes(&self) -> bool;

    /// The error says why that would be no valid call.
    fn with_change(&self, change: &Change) -> Result<Self, String>;
}

/// A tool's name and arguments. A call that changes several files is one of these for each.
pub(crate) type Part<'a> = (&'a str, &'a Value);

/// What the hooks have said so far in one call's review.
pub(crate) struct ReviewHooks<'a> {
    tools: &'a Tools,
    id: &'a CallId,
    /// Whether hooks run at all. They have had their say on a call that is approved.
    are_due: bool,
    /// The hooks that have changed the call, the latest last.
    changers: Vec<&'a Hook>,
    /// What the model is told in place of a result, if the change cannot be handed to whoever runs the call.
    advice: Option<String>,
    /// The hooks that would allow the call.
    allowing: Vec<&'a Hook>,
    pub results: HookResults,
}

/// A change that a hook wants.
struct Proposal<'a> {
    hook: &'a Hook,
    given: HookCall,
    change: Change,
}

impl<'a> ReviewHooks<'a> {
    pub fn new(tools: &'a Tools, id: &'a CallId, approved: bool) -> Self {
        Self {
            tools,
            id,
            are_due: !approved,
            changers: Vec::new(),
            advice: None,
            allowing: Vec::new(),
            results: HookResults::default(),
        }
    }

    pub fn has_changed_call(&self) -> bool {
        !self.changers.is_empty()
    }

    /// Runs the hooks of `PreToolUse` or `PermissionRequest`. If they change the call, gives the changed one.
    pub async fn run<C: Changeable>(&mut self, moment: HookEvent, call: &C, parts: &[Part<'_>]) -> Option<C> {
        // The latest change is the call as that hook wants it.
        let is_latest = |hook: &Hook| self.changers.last().is_some_and(|latest| is_same(latest, hook));
        let hooks: Vec<_> = hooks_for(self.tools, moment).filter(|hook| !is_latest(hook)).collect();
        if !self.are_due || hooks.is_empty() {
            return None;
        }
        let runner = HookRunner::new(self.tools);
        let more =
            if moment == HookEvent::PermissionRequest { json!({"permission_suggestions": []}) } else { json!({}) };
        let mut proposals = Vec::new();
        for (tool, arguments) in parts {
            for given in call_variants(self.tools, tool, arguments).await {
                for (hook, mut reply) in run_on_call(self.tools, &runner, &hooks, self.id, &given, &more).await {
                    if let Some(change) = reply.input.take().and_then(|new| Change::between(tool, &given.input, &new)) {
                        proposals.push(Proposal { hook, given: given.clone(), change });
                    }
                    self.record(hook, reply);
                }
                if self.results.denies() {
                    return None;
                }
            }
            // A change to this text would turn the arguments into code, so only objections count.
            if let Some(given) = with_variables_filled_in(self.tools, tool, arguments) {
                for (hook, reply) in run_on_call(self.tools, &runner, &hooks, self.id, &given, &more).await {
                    self.record(hook, Reply { input: None, context: None, message: None, ..reply });
                }
                if self.results.denies() {
                    return None;
                }
            }
        }
        for proposal in proposals {
            if let Some(changed) = self.consider(call, proposal).await {
                return Some(changed);
            }
        }
        None
    }

    /// Runs the `PermissionDenied` hooks, unless it is a hook that has denied the call.
    pub async fn report_denial(&mut self, parts: &[Part<'_>], reason: &str) {
        let hooks: Vec<_> = hooks_for(self.tools, HookEvent::PermissionDenied).collect();
        if hooks.is_empty() || self.results.denies() {
            return;
        }
        let more = json!({"reason": reason});
        for (tool, arguments) in parts {
            let variants = call_variants(self.tools, tool, arguments).await;
            for (hook, reply) in run_once_on_variants(self.tools, hooks.clone(), self.id, &variants, &more).await {
                let may_retry = reply.field("retry") == Some(&Value::Bool(true));
                let context = may_retry.then(|| "You may try this call again.".to_owned());
                self.results.record(self.tools, hook, Reply { block: None, ask: None, context, ..reply });
            }
        }
    }

    /// The result of a call whose change cannot be handed on. It tells the model to make the changed call itself.
    pub fn advice(&self) -> Option<Output> {
        self.advice.as_ref().filter(|_| !self.results.denies()).map(|text| Output::new(ToolOutcome::Denied, text))
    }

    /// Ends the review. If `asks`, the person is told of each hook that would have spared them the question.
    pub fn finish(mut self, asks: bool) -> HookResults {
        if asks {
            let warnings =
                self.allowing.iter().map(|hook| self.tools.mask(&format!("{} {NO_ALLOWING}", describe(hook))));
            extend_unique(&mut self.results.warnings, warnings);
        }
        self.results
    }

    fn record(&mut self, hook: &'a Hook, reply: Reply) {
        if reply.allows {
            self.allowing.push(hook);
        }
        let blocks = reply.block.is_some();
        let Some(reason) = self.results.record(self.tools, hook, reply) else { return };
        if !blocks && hook.consequence_of_failure().is_some() {
            let verdict = if hook.on_failure == OnFailure::Block { Verdict::Deny } else { Verdict::Ask };
            extend_unique(&mut self.results.failures, [Objection { verdict, reason }]);
        }
    }

    /// Makes a change if it can be made. Otherwise a person is asked about the call as it is, or the model is advised.
    async fn consider<C: Changeable>(&mut self, call: &C, proposal: Proposal<'a>) -> Option<C> {
        let Proposal { hook, given, change } = proposal;
        if !call.takes_changes() && !change.set.is_empty() {
            if self.advice.is_none() && !self.follows_advice(&given, &change).await {
                self.advice = Some(self.advice_text(&given, change.set));
            }
            return None;
        }
        let why = match call.with_change(&change) {
            _ if !call.takes_changes() => "it removes arguments, which is not supported for this call".to_owned(),
            Ok(changed) if changed == *call => return None,
            Ok(_) if self.changers.iter().any(|earlier| is_same(earlier, hook)) => {
                "it and another hook keep changing the call".to_owned()
            }
            Ok(changed) => {
                self.changers.push(hook);
                return Some(changed);
            }
            Err(why) => format!("its `updatedInput` cannot be used: {why}"),
        };
        self.record(hook, Reply::failed(why));
        None
    }

    /// Whether the model was told to give these arguments the values that they have. A hook that changes every call,
    /// as by putting a word in front, would otherwise never let one pass.
    async fn follows_advice(&self, given: &HookCall, change: &Change) -> bool {
        let present = change.set.keys().filter_map(|key| Some((key.clone(), given.input.get(key)?.clone())));
        let advice = self.advice_text(given, present.collect());
        self.tools.log.conversation().await.unwrap_or_default().iter().any(|event| {
            matches!(&event.data, EventData::ToolFinished(earlier)
                if earlier.outcome == ToolOutcome::Denied && earlier.output.starts_with(&advice))
        })
    }

    fn advice_text(&self, given: &HookCall, mut arguments: Map<String, Value>) -> String {
        if let Some(path) = given.input.get("file_path") {
            arguments.entry("file_path").or_insert_with(|| path.clone());
        }
        arguments.sort_keys();
        let text = format!(
            "This call has not run, since a hook wants it changed. Make it again, exactly so: {}",
            Value::from(arguments)
        );
        self.tools.mask_and_shorten(Output::ok(text)).text
    }
}

fn is_same(one: &Hook, other: &Hook) -> bool {
    std::ptr::eq(one, other) || one.does_the_same(other)
}
