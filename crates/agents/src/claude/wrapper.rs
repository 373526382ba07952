//! Sending Claude Code's commands into Drover's sandbox, where it runs outside that under its own login.
//!
//! The answer to its request for permission replaces the command, and comes after all hooks. So nothing in the user's
//! settings can let a command run unwrapped.

use serde_json::Value;

/// The tool that runs commands.
pub(super) const BASH: &str = "Bash";

/// The tool's input, with its command run through the script in `variable`. The command goes in hexadecimal, so that the
/// shell outside the sandbox reads none of the model's text.
pub(super) fn wrap(variable: &str, input: &Value) -> Value {
    let command = input["command"].as_str().unwrap_or_default();
    let in_hex: String = command.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut input = input.clone();
    if let Some(members) = input.as_object_mut() {
        members.insert("command".to_owned(), format!("{}{in_hex}", prefix(variable)).into());
    }
    input
}

/// The input as it was before [`wrap`]. `None` if it has not been wrapped.
pub(super) fn unwrap(variable: &str, input: &Value) -> Option<Value> {
    let in_hex = input["command"].as_str()?.strip_prefix(&prefix(variable))?;
    let pairs = in_hex.as_bytes().chunks(2);
    let bytes: Option<Vec<u8>> = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
    let mut input = input.clone();
    input["command"] = String::from_utf8(bytes?).ok()?.into();
    Some(input)
}

fn prefix(variable: &str) -> String {
    format!("/bin/sh -c \"${{{variable}:?}}\" - ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wrapped_command_has_none_of_its_own_text() {
        let input = json!({"command": "é; `x`\n", "timeout": 5});
        let wrapped = wrap("RUN", &input);
        assert_eq!(wrapped, json!({"command": r#"/bin/sh -c "${RUN:?}" - c3a93b206078600a"#, "timeout": 5}));
        assert_eq!(unwrap("RUN", &wrapped), Some(input));
    }
}
