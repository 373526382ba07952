//! What a hook has decided, from its exit code and what it has printed.

use drover_config::field;
use serde_json::{Map, Value};

use super::env_file::EnvFile;
use crate::output::shorten;

const BLOCKING_CODE: i32 = 2;
/// How much of a failed hook's stderr is quoted.
const MAX_COMPLAINT: usize = 300;
/// Output that holds one of these was meant as a verdict.
const VERDICT_KEYS: [&str; 5] =
    ["\"decision\"", "\"permissionDecision\"", "\"updatedInput\"", "\"updatedToolOutput\"", "\"updatedMCPToolOutput\""];
/// What follows the program's name when Python or `sh` cannot find its script. They then exit with the blocking code.
const MISSING_SCRIPT: [&str; 3] = ["can't open file '", "0: cannot open ", "0: Can't open "];

/// A hook that has run to its end.
pub(super) struct Exit {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// What one hook has decided.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Reply {
    /// Why the hook blocks the call, or the end of the turn.
    pub block: Option<String>,
    /// Why the hook wants a person to decide.
    pub ask: Option<String>,
    /// Why the hook ends the turn, with `continue: false`.
    pub stop: Option<String>,
    /// Whether the hook would allow the call. That has no effect, since only the policy or a person can.
    pub allows: bool,
    /// What is to replace the call's input.
    pub input: Option<Map<String, Value>>,
    /// What it has printed, if it has succeeded and that is no JSON object.
    pub plain: Option<String>,
    /// The JSON object that it has printed, or null.
    pub printed: Value,
    /// Further text for the model.
    pub context: Option<String>,
    /// A message for the user.
    pub message: Option<String>,
    /// What is to replace the tool's output.
    pub output: Option<Value>,
    /// What a `SessionStart` hook has left for the session's commands.
    pub env_file: Option<EnvFile>,
    /// Why the hook counts as failed. A verdict that it has printed still holds.
    pub failure: Option<String>,
}

impl Reply {
    pub fn failed(why: String) -> Self {
        Self { failure: Some(why), ..Self::default() }
    }

    /// Reads what a hook that has succeeded gives back.
    pub fn of_text(text: &str) -> Self {
        parse(text).unwrap_or_else(Self::failed)
    }

    /// A field of the JSON that the hook has printed.
    pub fn field(&self, key: &str) -> Option<&Value> {
        printed_field(&self.printed, key)
    }

    pub fn of(exit: &Exit) -> Self {
        let mut reply = Self::of_text(&exit.stdout);
        if exit.code != 0 {
            reply.plain = None;
        }
        if exit.code == BLOCKING_CODE && !lacks_script(exit) {
            let complaint = Some(exit.stderr.trim()).filter(|text| !text.is_empty());
            reply.block.get_or_insert_with(|| complaint.unwrap_or("it gave no reason").to_owned());
        } else if exit.code != 0 {
            // The last line of a traceback names the error.
            let complaint = exit.stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it gave no reason");
            reply.failure = Some(format!("exit code {}: {}", exit.code, shorten(complaint.trim(), MAX_COMPLAINT)));
        }
        reply
    }
}

fn lacks_script(exit: &Exit) -> bool {
    let Some((program, complaint)) = exit.stderr.trim().split_once(": ") else { return false };
    !program.contains(' ')
        && !complaint.contains('\n')
        && MISSING_SCRIPT.iter().any(|start| complaint.starts_with(start))
}

/// Reads a hook's stdout. Plain text says nothing. A verdict that cannot be read is an error.
fn parse(stdout: &str) -> Result<Reply, String> {
    let stdout = stdout.trim_start_matches('\u{feff}').trim();
    let error = match serde_json::from_str(stdout) {
        Ok(printed @ Value::Object(_)) => return read(&printed),
        Ok(_) => "it is not an object".to_owned(),
        Err(error) => error.to_string(),
    };
    let is_log = || stdout.lines().all(|line| serde_json::from_str::<Value>(line).is_ok());
    if VERDICT_KEYS.iter().any(|key| stdout.contains(key)) || (stdout.starts_with('{') && !is_log()) {
        return Err(format!("its output is not one JSON object ({error})"));
    }
    Ok(Reply { plain: (!stdout.is_empty()).then(|| stdout.to_owned()), ..Reply::default() })
}

/// A field in `hookSpecificOutput` or beside it, whatever the case of its key. A verdict at the wrong level is still a
/// verdict.
fn printed_field<'a>(printed: &'a Value, key: &str) -> Option<&'a Value> {
    let levels = field(printed, "hookSpecificOutput").into_iter().chain([printed]);
    levels.filter_map(|level| field(level, key)).find(|value| !value.is_null())
}

/// Reads a hook's JSON verdict.
fn read(printed: &Value) -> Result<Reply, String> {
    if field(printed, "hookSpecificOutput").is_some_and(|specific| !specific.is_object() && !specific.is_null()) {
        return Err("its `hookSpecificOutput` is not an object".to_owned());
    }
    // The `decision` of a PermissionRequest hook is an object with fields of its own.
    let permission = printed_field(printed, "decision").filter(|decision| field(decision, "behavior").is_some());
    let get = |key: &str| permission.and_then(|decision| printed_field(decision, key)).or(printed_field(printed, key));
    let text = |key: &str| get(key).and_then(Value::as_str).map(str::to_owned);
    let reason = ["permissionDecisionReason", "reason", "message", "stopReason"].into_iter().find_map(text);
    let reason = reason.unwrap_or_else(|| "it gave no reason".to_owned());
    let ends_turn = match get("continue") {
        None => false,
        Some(value) => !value.as_bool().ok_or("its `continue` is not true or false")?,
    };
    let interrupts = permission.is_some() && get("interrupt") == Some(&Value::Bool(true));
    let mut reply = Reply {
        context: text("additionalContext"),
        message: text("systemMessage"),
        output: get("updatedToolOutput").or(get("updatedMCPToolOutput")).cloned(),
        stop: (ends_turn || interrupts).then(|| text("stopReason").unwrap_or_else(|| reason.clone())),
        printed: printed.clone(),
        ..Reply::default()
    };
    for key in ["permissionDecision", if permission.is_some() { "behavior" } else { "decision" }] {
        let Some(decision) = get(key) else { continue };
        match decision.as_str().map(str::to_lowercase).as_deref() {
            Some("allow" | "approve") => reply.allows = true,
            // `continue: false` goes before it, so that a Stop hook can let a turn end.
            Some("block") if key == "decision" && ends_turn => {}
            Some("deny" | "block") => reply.block = Some(reason.clone()),
            Some("ask" | "defer") => reply.ask = Some(reason.clone()),
            _ => reply.failure = Some(format!("its `{key}` is {decision:.100}, which is not a valid decision")),
        }
    }
    match get("updatedInput") {
        None => {}
        Some(Value::Object(input)) => reply.input = Some(input.clone()),
        Some(_) => reply.failure = Some("its `updatedInput` is not an object".to_owned()),
    }
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(code: i32, stdout: &str, stderr: &str) -> &'static str {
        match Reply::of(&Exit { code, stdout: stdout.to_owned(), stderr: stderr.to_owned() }) {
            Reply { block: Some(_), .. } => "block",
            Reply { failure: Some(_), .. } => "failure",
            Reply { stop: Some(_), .. } => "stop",
            Reply { ask: Some(_), .. } => "ask",
            Reply { input: Some(_), .. } => "change",
            _ => "pass",
        }
    }

    #[test]
    fn only_a_clean_exit_with_no_objection_passes() {
        let deny = r#"{"hookSpecificOutput": {"permissionDecision": "deny"}}"#;
        for (code, stdout, expected) in [
            (0, "", "pass"),
            (0, "checked {3} files", "pass"),
            (0, "{\"level\": 1}\n{\"level\": 2}", "pass"),
            (0, r#"{"decision": "approve", "reason": null}"#, "pass"),
            (0, &format!("\u{feff}{deny}\r\n"), "block"),
            (1, deny, "block"),
            (0, r#"{"permissionDecision": "Deny"}"#, "block"),
            (2, r#"{"hookSpecificOutput": {"permissionDecision": "allow"}}"#, "block"),
            (2, "{oops", "block"),
            (0, r#"{"continue": false, "decision": "block"}"#, "stop"),
            (0, r#"{"hookSpecificOutput": {"decision": {"behavior": "deny"}}}"#, "block"),
            (0, r#"{"hookSpecificOutput": {"decision": {"behavior": "allow", "updatedInput": {}}}}"#, "change"),
            (0, r#"{"hookSpecificOutput": {"decision": {"allow": true}}}"#, "failure"),
            (0, r#"{"hookSpecificOutput": {"updatedInput": "ls"}}"#, "failure"),
            (0, r#"{"hookSpecificOutput": {"updatedInput": {}}}"#, "change"),
            (1, "", "failure"),
            (1, r#"{"decision": "approve"}"#, "failure"),
            (0, &deny[..30], "failure"),
            (0, "{'decision': 'block'}", "failure"),
            (0, &format!("Welcome\n{deny}"), "failure"),
            (0, &format!("[{deny}]"), "failure"),
            (0, r#"{"decision": "no"}"#, "failure"),
            (0, r#"{"hookSpecificOutput": "deny"}"#, "failure"),
            (0, r#"{"continue": "false"}"#, "failure"),
        ] {
            assert_eq!(verdict(code, stdout, ""), expected, "{code} {stdout}");
        }
    }

    #[test]
    fn a_missing_script_is_a_failure_and_no_verdict() {
        let python = "python3: can't open file '/a/x.py': [Errno 2] No such file or directory\n";
        assert_eq!(verdict(2, "", python), "failure");
        assert_eq!(verdict(2, "", "sh: 0: cannot open x.sh: No such file\n"), "failure");
        assert_eq!(verdict(2, "", &format!("Not allowed: {python}")), "block");
    }
}
