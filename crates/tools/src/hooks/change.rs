//! A hook's `updatedInput`: from Claude Code's names for the arguments back to those of Drover's tools.

use serde_json::{Map, Value};

use crate::registry;

/// Claude Code's name for an argument and Drover's, where they differ.
fn renamed_arguments(tool: &str) -> &'static [(&'static str, &'static str)] {
    match tool {
        "shell" => &[("run_in_background", "background"), ("dangerouslyDisableSandbox", "outside")],
        "read" | "write" => &[("file_path", "path")],
        "edit" => &[("file_path", "path"), ("old_string", "old"), ("new_string", "new"), ("replace_all", "all")],
        "skill" => &[("skill", "name")],
        "spawn" => &[
            ("prompt", "task"),
            ("subagent_type", "role"),
            ("run_in_background", "background"),
            ("isolation", "worktree"),
        ],
        "process" => &[("command", "text"), ("task_id", "id")],
        "child" | "parent" => &[("task_id", "id"), ("to", "id"), ("message", "text")],
        "workflow" => &[("args", "inputs")],
        _ => &[],
    }
}

/// Arguments that Claude Code's tools lack. A hook that was written for those leaves them out without meaning to.
const OWN_ARGUMENTS: [&str; 9] =
    ["environment", "action", "id", "network", "read", "write", "service", "pty", "variables"];

/// The arguments in which a hook's input differs from the one that it was given, under Claude Code's names.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub(super) set: Map<String, Value>,
    pub(super) removed: Vec<String>,
}

impl Change {
    /// `None` if the hook has changed nothing.
    pub(super) fn between(tool: &str, given: &Value, updated: &Map<String, Value>) -> Option<Self> {
        let is_builtin = registry::find(tool).is_some();
        // A description is only for people, and Drover's tools have none.
        let counts = |key: &String| !(matches!(tool, "shell" | "spawn") && key == "description");
        let mut set = updated.clone();
        set.retain(|key, value| given.get(key) != Some(value) && counts(key));
        let left_out = given.as_object().into_iter().flatten();
        // Leaving out a switch that is off changes nothing.
        let left_out =
            left_out.filter(|(key, value)| !updated.contains_key(*key) && **value != false).map(|(key, _)| key);
        let removed = left_out.filter(|key| counts(key) && !(is_builtin && OWN_ARGUMENTS.contains(&key.as_str())));
        let change = Self { set, removed: removed.cloned().collect() };
        (change != Self::default()).then_some(change)
    }

    /// A call's arguments with the change made. The tool's own checks refuse what it has no argument for.
    pub fn applied_to(&self, tool: &str, arguments: &Value) -> Value {
        let own_name = |key: &str| {
            renamed_arguments(tool).iter().find(|(foreign, _)| *foreign == key).map_or(key, |(_, own)| own).to_owned()
        };
        let mut arguments = arguments.as_object().cloned().unwrap_or_default();
        for key in self.removed.iter().chain(self.set.keys()) {
            // An external agent's call may have the argument under Claude Code's name.
            if own_name(key) != *key {
                arguments.shift_remove(key);
            }
        }
        for key in &self.removed {
            arguments.shift_remove(&own_name(key));
        }
        for (key, value) in &self.set {
            let value = match (tool, key.as_str(), value.as_u64()) {
                ("shell", "timeout", Some(milliseconds)) => milliseconds.div_ceil(1000).into(),
                ("spawn", "isolation", _) if value == "worktree" => true.into(),
                _ => value.clone(),
            };
            arguments.insert(own_name(key), value);
        }
        arguments.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_goes_back_to_the_tools_own_arguments() {
        // The tool, its arguments, what the hook is given, what it gives back, and the arguments after that.
        let cases = json!([
            ["shell", {"command": "a", "timeout": 5, "environment": "far"},
                {"command": "a", "timeout": 5000, "environment": "far"}, {"command": "b", "description": "B"},
                {"command": "b", "environment": "far"}],
            ["shell", {"command": "a"}, {"command": "a"}, {"command": "a", "timeout": 1500, "run_in_background": true},
                {"command": "a", "timeout": 2, "background": true}],
            ["shell", {"command": "a", "variables": {"V": "x y"}}, {"command": "a", "variables": {"V": "x y"}},
                {"command": "b"}, {"command": "b", "variables": {"V": "x y"}}],
            ["edit", {"path": "a", "old": "x", "new": "y"},
                {"file_path": "/w/a", "old_string": "x", "new_string": "y", "replace_all": false},
                {"file_path": "/w/a", "old_string": "x", "new_string": "z", "replace_all": true},
                {"path": "a", "old": "x", "new": "z", "all": true}],
            ["spawn", {"task": "a"}, {"prompt": "a", "subagent_type": "general-purpose"},
                {"prompt": "b", "subagent_type": "general-purpose", "isolation": "worktree"},
                {"task": "b", "worktree": true}],
            ["mcp__s__t", {"id": 1, "file_path": "a"}, {"id": 1, "file_path": "a"}, {"file_path": "b"}, {"file_path": "b"}],
            ["shell", {"command": "a"}, {"command": "a"}, {"command": "a", "description": "A"}, null],
        ]);
        for case in cases.as_array().unwrap() {
            let tool = case[0].as_str().unwrap();
            let change = Change::between(tool, &case[2], case[3].as_object().unwrap());
            assert_eq!(json!(change.map(|change| change.applied_to(tool, &case[1]))), case[4], "{case}");
        }
    }
}
