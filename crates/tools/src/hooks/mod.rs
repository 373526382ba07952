//! Running hooks, by Claude Code's contract: JSON on stdin; exit code 2 or a JSON verdict to block.

mod foreign;

use async_trait::async_trait;
use drover_config::{Hook, Moment, Owner, field};
use drover_exec::{Command, Outcome};
use drover_policy::{Action, Bounds, judge};
use drover_protocol::{CallId, Event, Mode, Verdict};
use serde_json::{Value, json};

use crate::{Call, Ground, Output, Tools, output::shorten};

/// Its stdin is the hook's, without the opening brace, on one line, and then the transcript. That goes into a file with no
/// name, which no other session can read and no kill can leave behind. The hook runs even if the disk has no room for it.
///
/// The executor has one stream of output, so stderr is held back, and follows the mark. In a file, since a pipe would be
/// kept open by any child that the hook leaves.
const SCRIPT: &str = r#"said=$(mktemp) && exec 3>"$said" 4<"$said" && rm "$said" || exit
kept=$(mktemp) && exec 5>"$kept" 6<"$kept" && rm "$kept" || exit
kept=/proc/$$/fd/6; [ -r "$kept" ] || kept=/dev/fd/6
DROVER_GIVEN=$(cat)
(printf '%s\n' "$DROVER_GIVEN" | tail -n +2 >&5) 2>/dev/null
(printf '{"transcript_path":"%s",' "$kept"; printf '%s\n' "$DROVER_GIVEN" | head -n 1) 2>/dev/null | (eval "$DROVER_HOOK") 2>&3
code=$?; printf '\036'; cat <&4; exit $code"#;
const MARK: char = '\u{1e}';
const BLOCKS: i32 = 2;
const MAX_SAID: usize = 10_000;

#[async_trait]
pub trait Log: Send + Sync {
    /// The session's last `message.added` and `tool.finished` events, the latest first.
    async fn conversation(&self) -> Result<Vec<Event>, String>;

    /// The digest that a file had when one of the session's tools last read or wrote it.
    async fn last_seen(&self, path: &str) -> Result<Option<String>, String>;
}

/// What the hooks of one moment have said, together.
#[derive(Default)]
pub struct Said {
    pub blocks: Vec<String>,
    pub asks: Vec<String>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user: the hooks that failed, and what others had to tell.
    pub warnings: Vec<String>,
}

impl Tools {
    pub(crate) async fn before(&self, id: &CallId, tool: &str, arguments: &Value) -> Said {
        self.run_hooks(Moment::PreToolUse, Some((tool, arguments)), json!({"tool_use_id": id})).await
    }

    /// Adds what the hooks say to a call's output. A hook cannot take back a call that has run.
    pub async fn after(&self, id: &CallId, call: &Call, mut output: Output) -> (Output, Vec<String>) {
        if output.outcome != drover_protocol::ToolOutcome::Ok {
            return (output, Vec::new());
        }
        let said = self
            .run_hooks(
                Moment::PostToolUse,
                Some((call.name(), &call.arguments())),
                json!({"tool_use_id": id, "tool_response": {"success": true, "stdout": output.text}}),
            )
            .await;
        output.text.extend(
            said.blocks.iter().chain(&said.asks).chain(&said.context).map(|text| format!("\n[A hook says: {text}]")),
        );
        (output, said.warnings)
    }

    /// `has_objected` tells a hook that it has already kept this turn going.
    pub async fn at_stop(&self, answer: &str, has_objected: bool) -> Said {
        self.run_hooks(Moment::Stop, None, json!({"stop_hook_active": has_objected, "last_assistant_message": answer}))
            .await
    }

    async fn run_hooks(&self, moment: Moment, call: Option<(&str, &Value)>, mut input: Value) -> Said {
        let own = call.map_or("", |(tool, _)| tool);
        let foreign = foreign::tool_name(own);
        let is_due = |hook: &&Hook| {
            hook.moment == moment && call.is_none_or(|(_, arguments)| hook.matches([own, foreign], arguments))
        };
        let mut said = Said::default();
        if !self.extras.hooks.iter().any(|hook| is_due(&hook)) {
            return said;
        }
        // A hook that guards must run even so.
        let unread = |why| {
            said.warnings.push(format!("the hooks' transcript is empty: {why}"));
            Vec::new()
        };
        let transcript = self.foreign_transcript(&self.log.conversation().await.unwrap_or_else(unread));
        for hook in self.extras.hooks.iter().filter(is_due) {
            (input["hook_event_name"], input["session_id"], input["cwd"]) =
                (format!("{moment:?}").into(), json!(self.session), json!(self.cwd));
            input["permission_mode"] = match self.ground.bounds.mode {
                Mode::ReadOnly | Mode::Plan => "plan",
                Mode::Ask => "default",
                Mode::Auto => "acceptEdits",
                Mode::Full => "bypassPermissions",
            }
            .into();
            if let Some((tool, arguments)) = call {
                (input["tool_name"], input["tool_input"]) =
                    (foreign.into(), self.foreign_input(tool, arguments.clone()));
            }
            let name = shorten(&hook.command, 100);
            match self.run_hook(hook, format!("{}\n{transcript}", &input.to_string()[1..])).await {
                Ok((0, printed, _)) => said.take(&serde_json::from_str(&printed).unwrap_or_default()),
                Ok((BLOCKS, _, why)) => said.blocks.push(why),
                Ok((code, _, why)) => {
                    said.warnings.push(format!("the hook `{name}` failed with exit code {code}: {why}"))
                }
                Err(why) => said.warnings.push(format!("the hook `{name}` failed: {why}")),
            }
        }
        for text in [&mut said.blocks, &mut said.asks, &mut said.context, &mut said.warnings].into_iter().flatten() {
            *text = shorten(self.mask(text).trim(), MAX_SAID).into_owned();
        }
        said
    }

    /// Gives its exit code, stdout and stderr.
    async fn run_hook(&self, hook: &Hook, input: String) -> Result<(i32, String, String), String> {
        let mut command = Command {
            session: self.session.to_string(),
            script: SCRIPT.to_owned(),
            cwd: self.cwd.clone(),
            env: self.variables.clone(),
            inherit: self.inherits,
            input: drover_exec::Stdin::Text(input),
            sandbox: None,
            timeout: hook.timeout,
        };
        command.env.extend([
            ("DROVER_HOOK".to_owned(), hook.command.clone()),
            ("CLAUDE_PROJECT_DIR".to_owned(), self.ground.root.display().to_string()),
        ]);
        if let Owner::Plugin(variables) = &hook.owner {
            command.env.extend(variables.clone());
        }
        let mut executor = &self.executor;
        if hook.owner == Owner::Project {
            // What was trusted is the hook's text, and the agent can rewrite any script that this calls.
            let bounds = Bounds { mode: self.ground.bounds.mode.max(Mode::Auto), ..self.ground.bounds.clone() };
            let may_leave = judge(&[Action::Outside(hook.command.clone())], &bounds).verdict == Verdict::Allow;
            let ground = Ground { bounds, ..self.ground.clone() };
            command.sandbox = (ground.confines() && !may_leave).then(|| ground.sandbox(&hook.command, &[]));
        } else if self.elsewhere.is_some() {
            (executor, command.cwd, command.inherit) = (&self.extras.local, "/".into(), true);
        }
        match executor.run_to_end(command).await.map_err(|error| error.to_string())? {
            (Outcome::Exited { code, .. }, output) => {
                let (printed, complained) = output.rsplit_once(MARK).unwrap_or((&output, ""));
                Ok((code, printed.to_owned(), complained.to_owned()))
            }
            (Outcome::TimedOut { after }, _) => Err(format!("it took more than {after:?}")),
            (other, _) => Err(crate::outcome::conclude(other).text),
        }
    }
}

impl Said {
    /// An `allow` is not taken: that is for the policy alone.
    fn take(&mut self, reply: &Value) {
        let specific = field(reply, "hookSpecificOutput").unwrap_or(&Value::Null);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let reason = [&specific["permissionDecisionReason"], &reply["reason"], &reply["stopReason"]]
            .into_iter()
            .find_map(text)
            .unwrap_or_else(|| "it gave no reason".into());
        let ends = reply["continue"] == false;
        if specific["permissionDecision"] == "deny" || (reply["decision"] == "block" && !ends) {
            self.blocks.push(reason);
        } else if specific["permissionDecision"] == "ask" || ends {
            self.asks.push(reason);
        } else if specific["updatedInput"].is_object() {
            self.asks.push("it would change the call, which a hook cannot do here".into());
        }
        self.context.extend(text(&specific["additionalContext"]));
        self.warnings.extend(text(&reply["systemMessage"]));
    }
}
