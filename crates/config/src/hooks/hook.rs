//! One hook: when it is due, what it does, and where it comes from.

use std::time::Duration;

use drover_protocol::{InventoryItem, InventoryKind, Variables};
use serde_json::Value;

use super::{
    event::HookEvent,
    fields::{field, flag, text_field},
    handler::HookHandler,
    matcher::Matcher,
};

const MAX_SECONDS: f64 = 3600.0;
const PROMPT_TIMEOUT: Duration = Duration::from_secs(30);
const AGENT_TIMEOUT: Duration = Duration::from_mins(1);
/// How many characters of what a hook does are in its label.
const MAX_LABEL: usize = 100;

/// Where a hook runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookPlacement {
    /// In the session's environment and sandbox.
    Session,
    /// On the server's machine, with no sandbox.
    Server,
}

/// The file, plugin, skill or role that declares a hook.
#[derive(Clone, Debug, PartialEq)]
pub struct HookSource {
    /// How messages name it.
    pub name: String,
    pub placement: HookPlacement,
    /// The variables that name its folders, such as `CLAUDE_PLUGIN_ROOT`.
    pub folders: Variables,
}

/// A hook's `onFailure`: whether a hook that fails blocks what it guards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnFailure {
    Unset,
    Block,
    Continue,
}

#[derive(Clone, Debug)]
pub struct Hook {
    /// When it runs.
    pub moment: HookEvent,
    /// What to run, or why the hook cannot be run.
    pub program: Result<HookHandler, String>,
    /// Its `if`, a rule in Claude Code's syntax.
    pub condition: Option<String>,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    /// Whether it runs in the background. It then decides nothing.
    pub is_async: bool,
    /// Whether the model is told if it exits with 2 in the background: its `asyncRewake`.
    pub reports_late_block: bool,
    /// Whether it runs no more in a session once it has succeeded.
    pub is_once: bool,
    pub source: HookSource,
    /// The `env` of the settings that apply to it.
    pub env: Variables,
    /// What a person knows it by: its event, its matcher and what it does.
    pub label: String,
    /// What a person should know of how it runs, for the inventory.
    pub remarks: Vec<String>,
    matcher: Matcher,
    only_lacks_trust: bool,
}

impl HookSource {
    /// Why its hooks for this event are not run, if they are not.
    pub(super) fn why_not_run(&self, event: HookEvent) -> Option<&'static str> {
        // A plugin's file has that name too, but comes with the plugin's folders.
        let is_drovers_own = self.name.ends_with("hooks.json") && self.folders.is_empty();
        event.why_not_run().or(event.why_only_in_own_files().filter(|_| !is_drovers_own))
    }

    pub fn new(name: impl Into<String>, placement: HookPlacement) -> Self {
        Self { name: name.into(), placement, folders: Variables::new() }
    }
}

impl Hook {
    /// Whether its matcher takes a tool, which has Claude Code's `name` and some others.
    pub fn matches(&self, name: &str, aliases: &[String]) -> bool {
        self.matcher.matches(name, aliases)
    }

    /// Whether both do the same at the same event. Where both match, only the first runs.
    pub fn does_the_same(&self, other: &Self) -> bool {
        self.moment == other.moment
            && self.program.is_ok()
            && self.program == other.program
            && self.condition == other.condition
            && self.is_async == other.is_async
            && self.source.folders == other.source.folders
    }

    /// Whether both do the same, and have the same matcher too.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.does_the_same(other) && self.label == other.label
    }

    /// Its line in the inventory, if it is not run for this reason.
    pub fn unused(&self, why: &str) -> InventoryItem {
        InventoryItem::unused(InventoryKind::Hook, &self.label, &self.source.name, why)
    }

    /// Makes it fail until a person has trusted the project. Gives its line in the inventory.
    pub fn hold_for_trust(&mut self, why: &str, remedy: &str) -> InventoryItem {
        self.program = Err(format!("{why}; {remedy}"));
        self.only_lacks_trust = true;
        self.unused(why).with_remedy(remedy)
    }

    /// Whether it fails although nothing is wrong with the hook itself.
    pub fn only_lacks_trust(&self) -> bool {
        self.only_lacks_trust
    }

    /// What happens when it is due and cannot be run. `None` if it guards nothing.
    pub fn consequence_of_failure(&self) -> Option<&'static str> {
        match (self.moment, self.on_failure) {
            _ if self.is_async => None,
            (HookEvent::PreToolUse | HookEvent::PermissionRequest, OnFailure::Block) => {
                Some("the calls that it guards are denied")
            }
            (HookEvent::PreToolUse, _) => Some("the calls that it guards need approval"),
            (_, OnFailure::Continue) => None,
            (HookEvent::PostToolUse, _) => Some("the output that it would see is withheld"),
            (HookEvent::Elicitation | HookEvent::ElicitationResult, OnFailure::Block) => {
                Some("the questions that it guards are declined")
            }
            (moment, _) if moment.guards_prompts() => Some("the prompts that it guards are blocked"),
            _ => None,
        }
    }

    /// A hook that fails whenever its event comes.
    pub(super) fn broken(moment: HookEvent, source: &HookSource, why: &str) -> Self {
        Self {
            moment,
            program: Err(why.to_owned()),
            condition: None,
            timeout: Duration::ZERO,
            on_failure: OnFailure::Unset,
            is_async: false,
            reports_late_block: false,
            is_once: false,
            source: source.clone(),
            env: Variables::new(),
            label: moment.to_string(),
            remarks: Vec::new(),
            matcher: Matcher::All,
            only_lacks_trust: false,
        }
    }

    /// Reads one hook. `group` holds its matcher.
    pub(super) fn read(moment: HookEvent, group: &Value, declared: &Value, source: &HookSource) -> Self {
        let mut program = HookHandler::read(declared, &source.folders);
        let label = label(&moment.to_string(), group, declared, source);
        let is_command = matches!(program, Ok(HookHandler::Command(_)));
        let reports_late_block = is_command && flag(declared, "asyncRewake");
        let is_async = reports_late_block || (is_command && flag(declared, "async"));
        let default_timeout = match &program {
            Ok(HookHandler::Prompt(hook)) if hook.uses_tools => AGENT_TIMEOUT,
            Ok(HookHandler::Prompt(_)) => PROMPT_TIMEOUT,
            _ => moment.default_timeout(),
        };
        let matcher = text_field(group, "matcher").and_then(Matcher::new).unwrap_or_else(|why| {
            if moment.matched_field().is_some() {
                program = Err(why);
            }
            Matcher::All
        });
        let condition = text_field(declared, "if").unwrap_or_else(|why| {
            program = Err(why);
            None
        });
        let on_failure = read_on_failure(moment, declared).unwrap_or_else(|why| {
            program = Err(why);
            OnFailure::Unset
        });
        let seconds = field(declared, "timeout").and_then(Value::as_f64).filter(|seconds| *seconds > 0.0);
        let mut remarks = Vec::new();
        if reports_late_block {
            remarks.push(
                "its `asyncRewake` does not start a turn: an idle session's model gets the result in the next turn"
                    .to_owned(),
            );
        }
        Self {
            moment,
            program,
            condition: condition.map(str::to_owned),
            timeout: seconds.map_or(default_timeout, |seconds| Duration::from_secs_f64(seconds.min(MAX_SECONDS))),
            on_failure,
            is_async,
            reports_late_block,
            is_once: flag(declared, "once"),
            source: source.clone(),
            env: Variables::new(),
            label,
            remarks,
            matcher,
            only_lacks_trust: false,
        }
    }
}

/// Names a declared hook, as in `PreToolUse (Bash): ./vet.sh`, even if it cannot be understood.
pub(super) fn label(event: &str, group: &Value, declared: &Value, source: &HookSource) -> String {
    let mut label = event.to_owned();
    if let Ok(Some(matcher)) = text_field(group, "matcher")
        && matcher != "*"
    {
        label += &format!(" ({matcher})");
    }
    let written = || text_field(declared, "command").ok().flatten().map(str::to_owned);
    let handler = HookHandler::read(declared, &source.folders).ok();
    if let Some(does) = handler.map(|handler| handler.to_string()).or_else(written) {
        let one_line = does.split_whitespace().collect::<Vec<_>>().join(" ");
        label += &format!(": {one_line:.MAX_LABEL$}");
    }
    label
}

fn read_on_failure(moment: HookEvent, declared: &Value) -> Result<OnFailure, String> {
    let is_judged_by_model = matches!(text_field(declared, "type"), Ok(Some("prompt" | "agent")));
    match text_field(declared, "onFailure")?.map(str::to_lowercase).as_deref() {
        // A model's verdict cannot replace an output, so such a hook is not there to redact.
        None if moment == HookEvent::PostToolUse && is_judged_by_model => Ok(OnFailure::Continue),
        None => Ok(OnFailure::Unset),
        Some("block") => Ok(OnFailure::Block),
        Some("continue") => Ok(OnFailure::Continue),
        Some(other) => Err(format!("its `onFailure` is {other:?}; use \"block\" or \"continue\"")),
    }
}
