//! Hooks of Drover's own inside Codex, for the calls that Codex would not ask about.
//!
//! The hook is a script. It passes its event on through the named pipe, and prints what the driver has Codex write to a
//! pipe of the script's own. If it fails, Codex blocks the call.
//!
//! The hook may put a prefix before a command. That makes Codex ask about the command, or hands it to Drover's sandbox.
//!
//! With `CommandGate::Hook`, the hook waits for the policy's verdict on a command. With `Marker`, Codex asks
//! afterwards. With `None`, the hook only tells the session of the command, which then chooses its sandbox. An
//! [`Amendment`] is what Drover changes in a call's result. `exec::request` has Codex run a script outside its sandbox.

use drover_protocol::{RequestedAction, ToolOutcome};
use drover_session::AgentEvent;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    exec,
    gate::{CommandGate, asks_about_everything},
    state::{Codex, Pending},
};
use crate::{
    calls::{NO_RESULT_ID, agent_call, content_text, shell_call},
    driver::{Amendment, Answer, DriverOutput, Out},
    json::read,
    setup::{HOOK_TIMEOUT_SECONDS, Setup},
};

pub(super) const SCRIPT_FILE: &str = "hook.sh";
/// The hook's script. It cuts an event to the longest line that the side channel carries, and a cut event blocks its call.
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
/// How much of a reply goes into one argument. Linux takes at most 128 KiB in each.
const ARGUMENT_CHARS: usize = 30_000;
const PATCH_TOOL: &str = "apply_patch";
const PATCH_ADVICE: &str = "apply_patch cannot be run in this form. Call your tool of that name, or if you have none, \
    begin the command with `apply_patch <<'EOF'`.";

/// The settings that declare the hooks, each as the value of a `-c`.
pub(super) fn settings(setup: &Setup) -> Vec<String> {
    let paths =
        [setup.home.join(SCRIPT_FILE), setup.side_channel_pipes[0].clone()].map(|path| path.display().to_string());
    let command = shlex::try_join(["/bin/sh", &paths[0], &paths[1]]).unwrap_or_default();
    let declare = |event: &str, tools: &str| {
        let handler = format!(
            r#"{{type="command",command={},timeout={HOOK_TIMEOUT_SECONDS},onFailure="block"}}"#,
            json!(command)
        );
        format!(r#"hooks.{event}=[{{matcher="^({tools})$",hooks=[{handler}]}}]"#)
    };
    // With a broker, commands run in Drover's sandbox, and the hook's prefix is what sends them there.
    let sees_commands = CommandGate::of(setup) != CommandGate::None || setup.broker.is_some();
    let mut before = vec!["view_image"];
    if sees_commands {
        before.push("Bash");
    }
    // Codex will not ask about a patch, so the session must have its chance to notice a new rule.
    if !asks_about_everything(setup) && !setup.is_restricted {
        before.push(PATCH_TOOL);
    }
    let mut settings = vec!["features.hooks=true".to_owned(), declare("PreToolUse", &before.join("|"))];
    // Drover must see each result if it has hooks to run on it, or secrets to mask in it.
    if setup.reports_results {
        settings.push(declare("PostToolUse", "view_image|Bash|mcp__.*"));
    }
    settings
}

#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    tool_use_id: String,
    tool_name: String,
    tool_input: Value,
    /// The result, which only `PostToolUse` has.
    #[serde(default)]
    tool_response: Value,
}

#[derive(Serialize, Deserialize)]
struct BashInput {
    command: String,
}

#[derive(Deserialize)]
struct ViewImageInput {
    path: String,
}

/// What the script prints. The default lets the call go on unchanged.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_specific_output: Option<EventOutput>,
}

#[derive(Serialize)]
#[serde(tag = "hookEventName", rename_all_fields = "camelCase")]
enum EventOutput {
    PreToolUse { permission_decision: &'static str, updated_input: BashInput },
    PostToolUse { additional_context: String },
}

impl Reply {
    fn block(reason: &str) -> Self {
        // Codex refuses a block that has no reason.
        let reason = if reason.trim().is_empty() { "[No output.]" } else { reason };
        Self { decision: Some("block"), reason: Some(reason.to_owned()), hook_specific_output: None }
    }

    /// Lets a command go on, with this prefix before it.
    fn with_prefix(prefix: Option<&str>, command: &str) -> Self {
        let Some(prefix) = prefix else { return Self::default() };
        let updated_input = BashInput { command: format!("{prefix}{command}") };
        let output = EventOutput::PreToolUse { permission_decision: "allow", updated_input };
        Self { hook_specific_output: Some(output), ..Self::default() }
    }
}

impl Codex {
    /// Takes a line from the script: its process id, and its event.
    pub(super) fn on_hook_line(&self, line: &str, out: &mut Out) {
        let Some((pid, event)) = line.split_once(' ') else { return };
        let Ok(pid) = pid.parse() else { return };
        let Ok(event) = serde_json::from_str(event) else {
            return self.reply_to_hook(pid, &Reply::block("It is too large for Drover to check."), out);
        };
        if let Err(error) = read(&event).and_then(|event| self.on_hook_event(pid, event, out)) {
            self.reply_to_hook(pid, &Reply::block(&format!("Drover cannot read this call: {error}")), out);
            out.warn_unreadable("hook event", error);
        }
    }

    fn on_hook_event(&self, pid: u32, event: Event, out: &mut Out) -> serde_json::Result<()> {
        let (call, requested_action) = match event.tool_name.as_str() {
            "Bash" => {
                let BashInput { command } = read(&event.tool_input)?;
                let command = self.without_prefix(&command).to_owned();
                let call = shell_call(&event.tool_use_id, &command);
                (
                    call,
                    RequestedAction::Command { command, cwd: None, outside: false, reason: None, dismissible: false },
                )
            }
            PATCH_TOOL => {
                self.reply_to_hook(pid, &Reply::default(), out);
                out.report(DriverOutput::UnaskedPatch);
                return Ok(());
            }
            "view_image" => {
                let ViewImageInput { path } = read(&event.tool_input)?;
                // Codex shows no item for an image that it fails to read, so no result can be expected.
                (agent_call(NO_RESULT_ID, "read", json!({"path": path})), RequestedAction::Read { paths: vec![path] })
            }
            name => {
                let call = agent_call(&event.tool_use_id, name, event.tool_input.clone());
                (call, RequestedAction::Tool { name: name.to_owned(), input: event.tool_input })
            }
        };
        let command = match &requested_action {
            RequestedAction::Command { command, .. } => Some(command.clone()),
            _ => None,
        };
        let request = json!(Pending::Hook { hook: pid, command: command.clone() });
        if event.hook_event_name == "PostToolUse" {
            let output = content_text(event.tool_response.get("content").unwrap_or(&event.tool_response));
            let has_failed = self.failed_commands.contains(&event.tool_use_id);
            let outcome = if has_failed { ToolOutcome::Error } else { ToolOutcome::Ok };
            out.report(DriverOutput::Ran { call, outcome, output, request });
        } else if command.as_deref().is_some_and(|command| self.would_miss_apply_patch(command)) {
            // The command would run `apply_patch` in Drover's sandbox, which has no such program.
            self.reply_to_hook(pid, &Reply::block(PATCH_ADVICE), out);
        } else if self.command_gate != CommandGate::Hook
            && let Some(command) = command
        {
            self.reply_to_hook(pid, &Reply::with_prefix(self.prefix_for(&command), &command), out);
            if self.command_gate == CommandGate::None {
                out.report(DriverOutput::UnaskedCommand(command));
            }
        } else {
            out.event(AgentEvent::Asked {
                call,
                key: format!("hook {pid}"),
                request,
                requested_action: Some(requested_action),
            });
        }
        Ok(())
    }

    pub(super) fn answer_hook(&self, pid: u32, command: Option<&str>, answer: &Answer<'_>, out: &mut Out) {
        let reply = match command {
            _ if !answer.is_allowed => Reply::block(answer.output()),
            Some(command) => Reply::with_prefix(self.prefix_for(command), command),
            None => Reply::default(),
        };
        self.reply_to_hook(pid, &reply, out);
    }

    /// Gives the waiting script the feedback about a result. After a call, the reason for a block is what the model
    /// gets in place of the output.
    pub(super) fn amend_through_hook(&self, pid: u32, amendment: &Amendment, out: &mut Out) {
        let mut reply = amendment.output.as_deref().map(Reply::block).unwrap_or_default();
        if let Some(note) = &amendment.note {
            reply.hook_specific_output = Some(EventOutput::PostToolUse { additional_context: note.clone() });
        }
        self.reply_to_hook(pid, &reply, out);
    }

    fn reply_to_hook(&self, pid: u32, reply: &Reply, out: &mut Out) {
        let pipe = self.home.join(format!("hook.{pid}"));
        let characters: Vec<_> = format!("{}\n", json!(reply)).chars().collect();
        let pieces = characters.chunks(ARGUMENT_CHARS).map(String::from_iter);
        let arguments = [pipe.display().to_string()].into_iter().chain(pieces);
        let script = r#"pipe=$1; shift; [ -p "$pipe" ] && printf %s "$@" >"$pipe""#;
        out.send(exec::request(&format!("hook {pid}"), script, arguments));
    }
}
