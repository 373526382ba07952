//! Whether a command stays in Codex's sandbox.
//!
//! Its approval does not tell: one that leaves with no reason looks like any other. Only the model's own arguments do, and
//! those are in Codex's record of the thread, which no sandboxed command can reach. What is not found there counts as leaving.

use serde_json::Value;

use super::program::unsandboxed;
use crate::text;

/// Prints the calls that have this id and no output yet, since a model chooses the ids and may use one again. The record
/// is written in the background.
const SEARCH: &str = r#"for _ in 1 2 3 4 5 6 7 8 9 10; do
grep -F -e "$1" "$2" | awk '/"type":"function_call_output"/ { open = "" } /"type":"function_call"/ { open = open $0 "\n" }
END { printf "%s", open; exit open == "" }' && break; sleep 0.1; done"#;

/// The parameters of a `command/exec`.
pub(super) fn search(rollout: &str, call: &Value) -> Value {
    unsandboxed(SEARCH, [format!("\"call_id\":{call}"), rollout.to_owned()])
}

/// `found` is what the search printed.
pub(super) fn stays(found: &str, command: &str) -> bool {
    let is_ordinary = |line: &str| {
        let call = serde_json::from_str::<Value>(line).unwrap_or_default()["payload"].take();
        let arguments: Value = serde_json::from_str(&text(&call["arguments"])).unwrap_or_default();
        call["name"] == "exec_command"
            && arguments["cmd"] == command
            && arguments["additional_permissions"].is_null()
            && arguments["sandbox_permissions"].as_str().unwrap_or("use_default") == "use_default"
    };
    !found.is_empty() && found.lines().all(is_ordinary)
}
