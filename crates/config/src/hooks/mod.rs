//! Hooks, as Claude Code's settings declare them.
//!
//! A *guard* is a hook that can block a tool call or withhold its output. A guard is never dropped. One that cannot be
//! understood is kept with the reason, and fails when it is due.

mod event;
mod matcher;
mod program;

use std::{slice, time::Duration};

use drover_protocol::Variables;
use serde_json::Value;

use self::matcher::Matcher;
pub use self::{event::HookEvent, program::HookProgram};

const MAX_SECONDS: f64 = 3600.0;
const MAX_HOOKS: usize = 100;
/// An event's name with no more wrong letters than this is a misspelt `PreToolUse`.
const MAX_TYPOS: usize = 2;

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
    pub program: Result<HookProgram, String>,
    /// Its `if`, a rule in Claude Code's syntax.
    pub condition: Option<String>,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub source: HookSource,
    /// The `env` of the settings that apply to it.
    pub env: Variables,
    matcher: Matcher,
}

/// The hooks that some documents declare.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub hooks: Vec<Hook>,
    /// What cannot be run, and why.
    pub warnings: Vec<String>,
}

impl HookSource {
    pub fn new(name: impl Into<String>, placement: HookPlacement) -> Self {
        Self { name: name.into(), placement, folders: Variables::new() }
    }
}

impl Hooks {
    /// Reads the hooks of a whole settings file, or of its `hooks` member alone.
    pub fn read(document: &Value, source: &HookSource) -> Self {
        let mut found = Self::default();
        found.read_events(document, source);
        if let Some(events) = field(document, "hooks") {
            found.read_events(events, source);
        }
        let excess = found.hooks.split_off(found.hooks.len().min(MAX_HOOKS));
        if !excess.is_empty() {
            let why = format!("only the first {MAX_HOOKS} hooks are run");
            let guards = [HookEvent::PreToolUse, HookEvent::PostToolUse, HookEvent::UserPromptSubmit].into_iter();
            for moment in guards.filter(|moment| excess.iter().any(|hook| hook.moment == *moment)) {
                found.hooks.push(Hook::broken(moment, source, &why));
            }
            found.warnings.push(format!("{}: {why}", source.name));
        }
        let env = settings_env(document);
        for hook in &mut found.hooks {
            hook.env.clone_from(&env);
        }
        found.warnings.dedup();
        found
    }

    /// Stands for a file whose hooks are unknown. Any of them may be a guard, so every call asks.
    pub fn unreadable(source: &HookSource, why: &str) -> Self {
        Self {
            hooks: vec![Hook::broken(HookEvent::PreToolUse, source, why)],
            warnings: vec![format!("{}: its hooks cannot be run, so every tool call asks: {why}", source.name)],
        }
    }

    /// Disables hooks that nobody has allowed to run. The tool calls that they guard then ask a person.
    pub fn forbidden(self, why: &str) -> Self {
        let warnings = self.hooks.first().map(|hook| format!("{}: its hooks are not run: {why}", hook.source.name));
        let guards = self.hooks.into_iter().filter(|hook| hook.moment == HookEvent::PreToolUse);
        let hooks = guards.map(|hook| Hook { program: Err(why.to_owned()), on_failure: OnFailure::Unset, ..hook });
        Self { hooks: hooks.collect(), warnings: Vec::from_iter(warnings) }
    }

    pub fn add(&mut self, other: Self) {
        self.hooks.extend(other.hooks);
        self.warnings.extend(other.warnings);
    }

    pub fn has(&self, moment: HookEvent) -> bool {
        self.hooks.iter().any(|hook| hook.moment == moment)
    }

    fn read_events(&mut self, events: &Value, source: &HookSource) {
        let Some(events) = events.as_object() else {
            if !one_or_many(events).is_empty() {
                self.add(Self::unreadable(source, "they must be a valid mapping from events to lists of hooks"));
            }
            return;
        };
        for (event, groups) in events.iter().filter(|(key, _)| !key.trim().eq_ignore_ascii_case("hooks")) {
            let name = event.trim().replace(['_', '-', ' '], "").to_lowercase();
            let known = HookEvent::named(event);
            match known {
                Some(moment) if moment.why_not_run().is_none() => self.read_groups(moment, groups, source),
                _ if strsim::damerau_levenshtein(&name, "pretooluse") <= MAX_TYPOS => {
                    self.add(Self::unreadable(source, &format!("there is no event {event}; use PreToolUse")));
                }
                _ if field(groups, "PreToolUse").is_some() => {
                    self.add(Self::unreadable(source, &format!("they are under {event:?}; put them under \"hooks\"")));
                }
                _ if one_or_many(groups).iter().any(is_declaration) => {
                    let why = known.and_then(HookEvent::why_not_run).unwrap_or("there is no such event");
                    self.warnings.push(format!("{}: a hook for {event} is not run: {why}", source.name));
                }
                // Another setting.
                _ => {}
            }
        }
    }

    fn read_groups(&mut self, moment: HookEvent, groups: &Value, source: &HookSource) {
        for group in one_or_many(groups) {
            for declared in field(group, "hooks").map_or(slice::from_ref(group), one_or_many) {
                let hook = Hook::read(moment, group, declared, source);
                let Err(why) = &hook.program else {
                    self.hooks.push(hook);
                    continue;
                };
                let consequence = match (moment, hook.on_failure) {
                    (HookEvent::PreToolUse, OnFailure::Block) => Some(", so the calls that it guards are denied"),
                    (HookEvent::PreToolUse, _) => Some(", so the calls that it guards ask"),
                    (_, OnFailure::Continue) => None,
                    (HookEvent::PostToolUse, _) => Some(", so the output that it would see is withheld"),
                    _ if moment.guards_prompts() => Some(", so the prompts that it guards are blocked"),
                    _ => None,
                };
                let said = consequence.unwrap_or_default();
                self.warnings.push(format!("{}: a hook for {moment:?} is not run{said}: {why}", source.name));
                if consequence.is_some() {
                    self.hooks.push(hook);
                }
            }
        }
    }
}

impl Hook {
    /// Whether its matcher takes a tool, which has Claude Code's `name` and some others.
    pub fn matches(&self, name: &str, aliases: &[String]) -> bool {
        self.matcher.matches(name, aliases)
    }

    /// A hook that fails for every call.
    fn broken(moment: HookEvent, source: &HookSource, why: &str) -> Self {
        Self {
            moment,
            program: Err(why.to_owned()),
            condition: None,
            timeout: Duration::ZERO,
            on_failure: OnFailure::Unset,
            source: source.clone(),
            env: Variables::new(),
            matcher: Matcher::All,
        }
    }

    fn read(moment: HookEvent, group: &Value, declared: &Value, source: &HookSource) -> Self {
        let mut program = HookProgram::read(declared);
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
        Self {
            moment,
            program,
            condition: condition.map(str::to_owned),
            timeout: Duration::from_secs_f64(
                seconds.unwrap_or(moment.default_timeout().as_secs_f64()).min(MAX_SECONDS),
            ),
            on_failure,
            source: source.clone(),
            env: Variables::new(),
            matcher,
        }
    }
}

fn read_on_failure(moment: HookEvent, declared: &Value) -> Result<OnFailure, String> {
    // In Claude Code these cannot replace an output, so none of them is there to redact.
    let only_observes = matches!(text_field(declared, "type"), Ok(Some("prompt" | "agent")))
        || ["async", "asyncRewake"].iter().any(|key| field(declared, key) == Some(&Value::Bool(true)));
    match text_field(declared, "onFailure")?.map(str::to_lowercase).as_deref() {
        None if (moment == HookEvent::PostToolUse || moment.guards_prompts()) && only_observes => {
            Ok(OnFailure::Continue)
        }
        None => Ok(OnFailure::Unset),
        Some("block") => Ok(OnFailure::Block),
        Some("continue") => Ok(OnFailure::Continue),
        Some(other) => Err(format!("its `onFailure` is {other:?}; use \"block\" or \"continue\"")),
    }
}

/// The `env` of a settings file.
pub fn settings_env(document: &Value) -> Variables {
    let entries = field(document, "env").and_then(Value::as_object).into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    entries.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.clone(), text(value))).collect()
}

/// A field, whatever the case of its key.
pub fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// A field that must be a string, trimmed. An empty one counts as missing.
fn text_field<'a>(object: &'a Value, name: &str) -> Result<Option<&'a str>, String> {
    match field(object, name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
        Some(_) => Err(format!("its `{name}` must be a string")),
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => slice::from_ref(one),
    }
}

fn is_declaration(group: &Value) -> bool {
    ["hooks", "command"].iter().any(|key| field(group, key).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(document: Value) -> Hooks {
        Hooks::read(&document, &HookSource::new("hooks.json", HookPlacement::Server))
    }

    #[test]
    fn a_hook_has_ten_minutes_by_default_and_an_hour_at_most() {
        let hooks = read(json!({"Stop": [{"command": "true", "timeout": 1e300}, {"command": "true"}]})).hooks;
        assert_eq!([hooks[0].timeout, hooks[1].timeout], [Duration::from_hours(1), Duration::from_mins(10)]);
    }

    #[test]
    fn a_guard_that_cannot_be_understood_is_kept_with_the_reason() {
        let guard = |hook: Value| json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}});
        for (document, reason) in [
            (guard(json!({"type": "prompt", "prompt": "Is it safe?"})), "type \"prompt\""),
            (guard(json!({"type": "http", "url": "u", "command": "true"})), "type \"http\""),
            (guard(json!({"type": "command"})), "no command"),
            (guard(json!("true")), "no command"),
            (guard(json!({"command": "true", "if": ["Bash"]})), "`if` must be a string"),
            (guard(json!({"command": "true", "onFailure": "deny"})), "`onFailure`"),
            (json!({"PreToolUse": [{"matcher": "Read(", "command": "true"}]}), "regular expression"),
            (json!({"PreToolUse": [{"matcher": ["Bash"], "command": "true"}]}), "`matcher` must be a string"),
            (json!({"PreToolUse": "./guard"}), "no command"),
            (json!({"PreToolUs": [{"command": "true"}]}), "no event PreToolUs"),
            (json!({"hook": {"PreToolUse": []}}), "under \"hook\""),
            (json!({"hooks": "PreToolUse: ["}), "mapping"),
            (json!([{"command": "true"}]), "mapping"),
        ] {
            let Hooks { hooks, warnings } = read(document.clone());
            let [hook] = &hooks[..] else { panic!("{document} gives {hooks:?}") };
            assert!(hook.moment == HookEvent::PreToolUse && hook.matches("Bash", &[]), "{document}");
            assert!(hook.program.as_ref().is_err_and(|why| why.contains(reason)), "{document} gives {hook:?}");
            assert!(warnings[0].contains(reason), "{warnings:?}");
        }
    }

    #[test]
    fn what_guards_nothing_holds_up_nothing() {
        for document in [
            json!(null),
            json!({"hooks": [], "description": "none yet", "permissions": {"deny": ["Bash"]}}),
            json!({"PreToolUse": [], "PostToolUse": null}),
            json!({"CwdChanged": [{"command": "true"}]}),
            json!({"Stop": [{"type": "agent"}], "PostToolUse": [{"type": "prompt"}]}),
        ] {
            assert!(read(document.clone()).hooks.is_empty(), "{document}");
        }
    }

    #[test]
    fn guards_past_the_limit_are_not_forgotten() {
        let hooks = read(json!({"pre_tool_use": vec![json!({"command": "true"}); 105]})).hooks;
        assert_eq!((hooks.len(), hooks.iter().filter(|hook| hook.program.is_ok()).count()), (101, 100));
    }
}
