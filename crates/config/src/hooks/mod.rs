//! Hooks, as Claude Code's settings declare them.
//!
//! A *guard* is a hook that can block a tool call or withhold its output. A guard is never dropped. One that cannot be
//! understood is kept with the reason, and fails when it is due.

mod event;
mod fields;
mod handler;
mod hook;
mod matcher;
mod program;

use std::slice;

use drover_protocol::{InventoryItem, InventoryKind};
use serde_json::Value;

use self::fields::one_or_many;
pub use self::{
    event::HookEvent,
    fields::{field, settings_env},
    handler::{HookHandler, HttpHook, McpToolHook, PromptHook},
    hook::{Hook, HookPlacement, HookSource, OnFailure},
    program::HookProgram,
};

const MAX_HOOKS: usize = 100;
/// An event's name with no more wrong letters than this is a misspelt `PreToolUse`.
const MAX_TYPOS: usize = 2;
const CORRECT_IT: &str = "fix it or remove it";

/// The hooks that some documents declare.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub hooks: Vec<Hook>,
    /// What cannot be run, and why.
    pub warnings: Vec<String>,
    /// The inventory's line for each hook that is not run. A guard among them is in `hooks` too, where it fails.
    pub unused: Vec<InventoryItem>,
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
            found
                .unused
                .extend(excess.iter().map(|hook| hook.unused(&why).with_remedy("combine some hooks into one script")));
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
        let reason = format!("they cannot be read, so every tool call needs approval: {why}");
        let item = InventoryItem::unused(InventoryKind::Hook, "its hooks", &source.name, reason);
        Self {
            hooks: vec![Hook::broken(HookEvent::PreToolUse, source, why)],
            warnings: vec![format!(
                "{}: its hooks cannot be run, so every tool call needs approval: {why}",
                source.name
            )],
            unused: vec![item.with_remedy("correct the file")],
        }
    }

    /// Disables hooks that nobody has allowed to run. The tool calls that they guard then ask a person.
    pub fn forbidden(mut self, why: &str, remedy: &str) -> Self {
        let whole = format!("{why}; {remedy}");
        let warnings = self.hooks.first().map(|hook| format!("{}: its hooks are not run: {whole}", hook.source.name));
        self.warnings = Vec::from_iter(warnings);
        let runnable = self.hooks.iter().filter(|hook| hook.program.is_ok());
        self.unused.extend(runnable.map(|hook| hook.unused(why).with_remedy(remedy)));
        self.hooks.retain(|hook| hook.moment == HookEvent::PreToolUse && !hook.is_async);
        for hook in &mut self.hooks {
            hook.program = Err(whole.clone());
            hook.on_failure = OnFailure::Unset;
        }
        self
    }

    /// Leaves all the hooks out with no warning, since that is what the person wants.
    pub fn turned_off(self, why: &str) -> Self {
        let runnable = self.hooks.iter().filter(|hook| hook.program.is_ok()).map(|hook| hook.unused(why));
        let others = self.unused.into_iter().map(|item| InventoryItem::unused(item.kind, item.name, item.source, why));
        Self { unused: runnable.chain(others).collect(), ..Self::default() }
    }

    /// Leaves out each hook that is a copy of an earlier one.
    pub fn drop_copies(&mut self) {
        for hook in std::mem::take(&mut self.hooks) {
            let Some(first) = self.hooks.iter_mut().find(|first| first.is_copy_of(&hook)) else {
                self.hooks.push(hook);
                continue;
            };
            first.is_once &= hook.is_once;
            if hook.on_failure == OnFailure::Block || first.on_failure == OnFailure::Continue {
                first.on_failure = hook.on_failure;
            }
            self.unused.push(hook.unused(&format!("the same hook runs from {}", first.source.name)));
        }
    }

    pub fn add(&mut self, other: Self) {
        self.hooks.extend(other.hooks);
        self.warnings.extend(other.warnings);
        self.unused.extend(other.unused);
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
                Some(moment) if source.why_not_run(moment).is_none() => self.read_groups(moment, groups, source),
                _ if strsim::damerau_levenshtein(&name, "pretooluse") <= MAX_TYPOS => {
                    self.add(Self::unreadable(source, &format!("there is no event {event}; use PreToolUse")));
                }
                _ if field(groups, "PreToolUse").is_some() => {
                    self.add(Self::unreadable(source, &format!("they are under {event:?}; put them under \"hooks\"")));
                }
                _ if one_or_many(groups).iter().any(is_declaration) => {
                    let why = known.and_then(|moment| source.why_not_run(moment)).unwrap_or("there is no such event");
                    self.leave_out_event(event, groups, source, why);
                }
                // Another setting.
                _ => {}
            }
        }
    }

    /// `why` may end in advice, after a semicolon.
    fn leave_out_event(&mut self, event: &str, groups: &Value, source: &HookSource, why: &str) {
        self.warnings.push(format!("{}: a hook for {event} is not run: {why}", source.name));
        let (reason, remedy) = why.split_once("; ").unwrap_or((why, "remove it, unless another agent needs it"));
        for (group, declared) in declarations(groups) {
            let label = hook::label(event, group, declared, source);
            self.unused
                .push(InventoryItem::unused(InventoryKind::Hook, label, &source.name, reason).with_remedy(remedy));
        }
    }

    fn read_groups(&mut self, moment: HookEvent, groups: &Value, source: &HookSource) {
        for (group, declared) in declarations(groups) {
            let hook = Hook::read(moment, group, declared, source);
            let Err(why) = &hook.program else {
                self.hooks.push(hook);
                continue;
            };
            let consequence = hook.consequence_of_failure();
            let said = consequence.map(|consequence| format!(", so {consequence}")).unwrap_or_default();
            self.warnings.push(format!("{}: a hook for {moment} is not run{said}: {why}", source.name));
            self.unused.push(hook.unused(&format!("{why}{said}")).with_remedy(CORRECT_IT));
            if consequence.is_some() {
                self.hooks.push(hook);
            }
        }
    }
}

/// The hooks of one event, each after the group that holds its matcher. A group may be a hook itself.
fn declarations(groups: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    one_or_many(groups).iter().flat_map(|group| {
        let declared = field(group, "hooks").map_or(slice::from_ref(group), one_or_many);
        declared.iter().map(move |declared| (group, declared))
    })
}

fn is_declaration(group: &Value) -> bool {
    ["hooks", "command"].iter().any(|key| field(group, key).is_some())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            (guard(json!({"type": "python", "command": "true"})), "type \"python\""),
            (guard(json!({"type": "prompt"})), "no `prompt`"),
            (guard(json!({"type": "http", "url": "u", "command": "true"})), "`url`"),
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
            let Hooks { hooks, warnings, unused } = read(document.clone());
            let [hook] = &hooks[..] else { panic!("{document} gives {hooks:?}") };
            assert!(hook.moment == HookEvent::PreToolUse && hook.matches("Bash", &[]), "{document}");
            assert!(hook.program.as_ref().is_err_and(|why| why.contains(reason)), "{document} gives {hook:?}");
            assert!(warnings[0].contains(reason), "{warnings:?}");
            assert!(unused[0].reason.as_ref().is_some_and(|why| why.contains(reason)), "{unused:?}");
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
    fn a_copy_runs_once_and_is_as_strict_as_the_stricter() {
        let hook = |matcher, fail| json!({"matcher": matcher, "hooks": [{"command": "vet", "onFailure": fail}]});
        let mut found = read(json!({"PreToolUse": [hook("Bash", "continue"), hook("Bash", "block"), hook("", "")]}));
        found.drop_copies();
        let kept: Vec<_> = found.hooks.iter().map(|hook| (hook.label.as_str(), hook.on_failure)).collect();
        assert_eq!(kept, [("PreToolUse (Bash): vet", OnFailure::Block), ("PreToolUse: vet", OnFailure::Unset)]);
        assert_eq!(found.unused.len(), 1);
    }

    #[test]
    fn a_model_has_less_time_than_a_command() {
        let hooks = read(json!({"Stop": [{"type": "prompt", "prompt": "?"}, {"type": "agent", "prompt": "?"}]})).hooks;
        assert_eq!([hooks[0].timeout.as_secs(), hooks[1].timeout.as_secs()], [30, 60]);
    }

    #[test]
    fn guards_past_the_limit_are_not_forgotten() {
        let hooks = read(json!({"pre_tool_use": vec![json!({"command": "true"}); 105]})).hooks;
        assert_eq!((hooks.len(), hooks.iter().filter(|hook| hook.program.is_ok()).count()), (101, 100));
    }
}
