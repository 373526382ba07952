//! Hooks of Drover's own inside Codex, for the calls that Codex would not ask about.
//!
//! The hook is a script. It passes its event on through the named pipe, and prints what the driver has Codex write to a
//! pipe of the script's own. If it fails, Codex blocks the call.

use drover_protocol::Wish;
use drover_session::News;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Codex, program::unsandboxed};
use crate::{
    Amendment, Answer, HOOK_SECONDS, Out, Setup, Word,
    asking::{plain, theirs},
    items, rpc, text,
};

pub(super) const FILE: &str = "hook.sh";
/// The cut keeps an event within the longest line that the named pipe carries. An event that is cut blocks its call.
pub(super) const SCRIPT: &str = r#"set -e
PATH=/usr/bin:/bin:/run/current-system/sw/bin
answer="${0%/*}/hook.$$"
trap 'rm -f "$answer"' EXIT
rm -f "$answer"
mkfifo "$answer"
exec 3<>"$answer"
{ printf '%s ' $$; tr -d '\n' | head -c 4000000; echo; } | flock "$0" cat >"$1"
head -n 1 <&3
"#;
/// Put before a command, so that Codex asks about it. Codex skips the asking only if its rules allow every part of a
/// command. Rules that forbid a part still hold.
pub(super) const MARKER: &str = ": drover; ";
/// Linux takes at most 128 KiB in one argument.
const ARGUMENT_CHARS: usize = 30_000;

/// How the policy gets to see a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum CommandGate {
    /// Codex has no rules of the user's, or the sandbox is all that the policy asks for.
    #[default]
    None,
    /// The hook puts the [`MARKER`] before it, and Codex then asks.
    Marker,
    /// The hook itself waits for the policy.
    Hook,
}

impl CommandGate {
    pub fn of(setup: &Setup) -> Self {
        match (&setup.gateway, setup.codex_asks_for_all()) {
            (Some(_), _) => Self::None,
            (None, true) => Self::Marker,
            (None, false) if setup.is_restricted => Self::Hook,
            (None, false) => Self::None,
        }
    }
}

/// The settings that declare the hooks, each as the value of a `-c`.
pub(super) fn settings(setup: &Setup) -> Vec<String> {
    let paths = [setup.home.join(FILE), setup.aside[0].clone()].map(|path| path.display().to_string());
    let command = shlex::try_join(["/bin/sh", &paths[0], &paths[1]]).unwrap_or_default();
    let declare = |event: &str, tools: &str| {
        let handler =
            format!(r#"{{type="command",command={},timeout={HOOK_SECONDS},onFailure="block"}}"#, json!(command));
        format!(r#"hooks.{event}=[{{matcher="^({tools})$",hooks=[{handler}]}}]"#)
    };
    let before = if CommandGate::of(setup) == CommandGate::None { "view_image" } else { "view_image|Bash" };
    let mut settings = vec!["features.hooks=true".to_owned(), declare("PreToolUse", before)];
    if setup.reports_results {
        settings.push(declare("PostToolUse", "view_image|Bash|mcp__.*"));
    }
    settings
}

/// The thread's `hooks.state`, from the result of `hooks/list`. It trusts Drover's hooks, and turns off the user's hooks
/// that would answer a request in the policy's place.
pub(super) fn state(listed: &Value, out: &mut Out) -> Result<Value, String> {
    let mut state = json!({});
    let mut has_ours = false;
    for hook in items(&listed["data"]).flat_map(|folder| items(&folder["hooks"])) {
        let key = text(&hook["key"]);
        if hook["source"] == "sessionFlags" && text(&hook["command"]).contains(FILE) {
            state[key] = json!({"enabled": true, "trusted_hash": hook["currentHash"]});
            has_ours = true;
        } else if hook["eventName"] == "permissionRequest" && hook["enabled"] == true && hook["isManaged"] != true {
            state[key] = json!({"enabled": false});
            out.news(News::Warning(format!(
                "Codex's PermissionRequest hook in {} is off, since Drover's policy answers its requests",
                text(&hook["sourcePath"])
            )));
        }
    }
    if !has_ours {
        return Err("Codex does not load the hook through which Drover's policy sees its calls; \
                    update Codex, or have its administrator allow hooks"
            .to_owned());
    }
    Ok(state)
}

/// Whether some rule may allow a shell with any script, which the [`MARKER`] does not get round.
pub(super) fn allows_a_shell(rules: &str) -> bool {
    rules.split("prefix_rule").skip(1).any(|rule| {
        let pattern = rule.split_once('[').map_or("", |(_, rest)| rest);
        let mut words = pattern.split(']').next().unwrap_or_default().split(['"', '\'']).skip(1).step_by(2);
        let is_shell = words.next().is_some_and(|program| program.ends_with("sh") && !program.ends_with(".sh"));
        is_shell && words.all(|word| word.starts_with('-'))
    })
}

impl Codex {
    /// Takes a line from the script: its process id, and its event.
    pub(super) fn hear_hook(&mut self, line: &str, out: &mut Out) {
        let Some((Ok(pid), event)) = line.split_once(' ').map(|(pid, event)| (pid.parse::<u32>(), event)) else {
            return;
        };
        let request = json!({"hook": pid});
        let Ok(event) = serde_json::from_str::<Value>(event) else {
            return self.reply_to_hook(&request, block("It is too large for Drover to check."), out);
        };
        let (id, input) = (&event["tool_use_id"], &event["tool_input"]);
        let command = text(&input["command"]);
        let command = command.strip_prefix(MARKER).unwrap_or(&command).to_owned();
        let call = match event["tool_name"].as_str().unwrap_or_default() {
            "Bash" => theirs(id, "shell", json!({"command": command})),
            // Codex shows no item for an image that it fails to read, so this is a request with no end to wait for.
            "view_image" => theirs(&Value::Null, "read", json!({"path": input["path"]})),
            other => theirs(id, other, input.clone()),
        };
        if event["hook_event_name"] == "PostToolUse" {
            let response = &event["tool_response"];
            let output = plain(response.get("content").unwrap_or(response));
            return out.words.push(Word::Ran { call, output, request });
        }
        let wish = match self.command_gate {
            _ if call.name == "read" => Wish::Read { paths: vec![text(&input["path"])] },
            // Codex takes this for a patch, and asks about its files.
            _ if command.starts_with("apply_patch <<") && self.command_gate == CommandGate::Marker => {
                return self.reply_to_hook(&request, json!({}), out);
            }
            CommandGate::Marker => {
                let marked = json!({
                    "hookEventName": "PreToolUse",
                    "permissionDecision": "allow",
                    "updatedInput": {"command": format!("{MARKER}{command}")},
                });
                return self.reply_to_hook(&request, json!({"hookSpecificOutput": marked}), out);
            }
            _ => Wish::Command { command, cwd: None, outside: false, reason: None, dismissible: false },
        };
        out.news(News::Asked { call, key: format!("hook {pid}"), request, wish: Some(wish) });
    }

    pub(super) fn answer_hook(&self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        let reply = if answer.is_allowed { json!({}) } else { block(answer.output()) };
        self.reply_to_hook(request, reply, out);
    }

    /// After a call, the reason for a block is what the model gets in place of the output.
    pub(super) fn amend_through_hook(&self, request: &Value, amendment: &Amendment, out: &mut Out) {
        let mut reply = amendment.output.as_deref().map_or_else(|| json!({}), block);
        if let Some(note) = &amendment.note {
            reply["hookSpecificOutput"] = json!({"hookEventName": "PostToolUse", "additionalContext": note});
        }
        self.reply_to_hook(request, reply, out);
    }

    fn reply_to_hook(&self, request: &Value, reply: Value, out: &mut Out) {
        let pipe = self.home.join(format!("hook.{}", request["hook"]));
        let letters: Vec<_> = format!("{reply}\n").chars().collect();
        let pieces = letters.chunks(ARGUMENT_CHARS).map(String::from_iter);
        let arguments = [pipe.display().to_string()].into_iter().chain(pieces);
        let write = unsandboxed(r#"pipe=$1; shift; [ -p "$pipe" ] && printf %s "$@" >"$pipe""#, arguments);
        out.send(rpc::request(&format!("hook {}", request["hook"]), "command/exec", write));
    }
}

/// Codex refuses a block that has no reason.
fn block(reason: &str) -> Value {
    json!({"decision": "block", "reason": if reason.trim().is_empty() { "[No output.]" } else { reason }})
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_for_a_whole_shell_is_told_from_one_for_a_command() {
        for (pattern, is_for_a_shell) in [
            (r#"["bash"]"#, true),
            ("[\r\n  '/bin/zsh',\r\n  '-lc',\r\n]", true),
            (r#"["/bin/bash", "-lc", "make > log"]"#, false),
            (r#"["./build.sh"]"#, false),
            (r#"["git", "push"]"#, false),
        ] {
            let rules = format!("prefix_rule(pattern=[\"ls\"])\nprefix_rule(pattern = {pattern}, decision=\"allow\")");
            assert_eq!(super::allows_a_shell(&rules), is_for_a_shell, "{pattern}");
        }
    }
}
