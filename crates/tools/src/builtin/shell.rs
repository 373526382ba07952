//! `shell`: start a command in the executor, and follow its output.
//!
//! `Action::Outside` is running with no sandbox. `run.live` shows output to people while the call runs. A [`Permit`] is
//! what the call's review has allowed. `authorship` tells the checkpoints whose changes the command makes, and
//! `withheld` names the secret variables that a sandbox leaves out.

use std::{path::PathBuf, time::Duration};

use drover_exec::{Command, Kind, SANDBOXED_PRELUDE, Sandbox, Stdin};
use drover_policy::{Action, literal};
use drover_protocol::{Rule, Subject, Variables, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    approval::{Permit, Question},
    command::{self, CommandProgress, MAX_COMMAND_SECONDS, ReadOptions},
    file_call::APPLY_PATCH,
    outcome::executor_failure,
    output::{Fallible, Output},
    tool::{Intent, JobChange, Run, RunResult, Target, Tool, TurnFacts},
    tools::{MAY_WRITE, Tools},
};

const DEFAULT_SECONDS: u64 = 300;
/// The most paths in `read` and `write` together.
const MAX_PATHS: usize = 16;
/// For a model that was trained where `apply_patch` is a program too.
const PATCH_ADVICE: &str =
    "[apply_patch is not a program. Call your tool of that name, or if you have none, edit or write.]";

pub struct Shell;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    command: String,
    /// Seconds until it goes to the background, default 300
    timeout: Option<u64>,
    #[serde(default)]
    background: bool,
    /// A server, which nothing waits for
    #[serde(default)]
    service: bool,
    /// In the background, with a terminal
    #[serde(default)]
    pty: bool,
    #[serde(default)]
    network: bool,
    /// Further paths
    #[serde(default)]
    read: Vec<String>,
    /// Further paths
    #[serde(default)]
    write: Vec<String>,
    /// No sandbox; a last resort
    #[serde(default)]
    outside: bool,
    /// More variables for the command. No model is offered this.
    #[serde(default)]
    #[schemars(skip)]
    variables: Variables,
    /// Whether Drover makes the call itself. Such a command never times out into the background.
    #[serde(skip)]
    is_internal: bool,
}

impl Tool for Shell {
    type Args = Args;

    const NAME: &str = "shell";
    const DESCRIPTION: &str = "Run a command in a new shell in the working folder. One in the background wakes you \
        when it ends. If the sandbox blocks it, ask the user for more with network, read, write or outside.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::Command;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.allows_for_native_agent(Self::NAME)
    }

    fn check(args: &Args) -> Result<(), String> {
        if args.command.trim().is_empty() {
            return Err("`command` is empty".to_owned());
        }
        if args.command.contains('\0') {
            return Err("`command` holds a NUL character".to_owned());
        }
        if args.read.len() + args.write.len() > MAX_PATHS {
            return Err(format!("`read` and `write` may name {MAX_PATHS} paths in all"));
        }
        Ok(())
    }

    fn parse_internal(input: &Value) -> Option<serde_json::Result<Args>> {
        Some(Args::deserialize(input).map(|args| Args { is_internal: true, ..args }))
    }

    async fn actions(tools: &Tools, args: &Args) -> Fallible<Intent> {
        let mut actions = vec![Action::Command(args.command.clone())];
        if args.network {
            actions.push(Action::Network(args.command.clone()));
        }
        if args.outside {
            actions.push(Action::Outside(args.command.clone()));
        }
        for path in &args.read {
            actions.push(Action::Read(real_path(tools, args, path).await?));
        }
        for path in &args.write {
            actions.push(Action::Write(real_path(tools, args, path).await?));
        }
        Ok(Intent::new(actions))
    }

    async fn question(tools: &Tools, args: &Args, intent: Intent) -> Fallible<Option<Question>> {
        let mut title = format!("Run a command in {}", tools.full_path(&tools.cwd));
        let mut grants = Vec::new();
        if Self::is_sandboxed(tools, args) {
            let mut wanted = Vec::new();
            for action in &intent.actions {
                let (words, subject, pattern) = match action {
                    Action::Network(_) => ("the network".to_owned(), Subject::Network, Some("*")),
                    Action::Read(path) => (format!("reading {}", path.display()), Subject::Read, literal(path)),
                    Action::Write(path) => (format!("writing {}", path.display()), Subject::Write, literal(path)),
                    _ => continue,
                };
                wanted.push(words);
                grants.extend(pattern.map(|pattern| Rule::new(Verdict::Allow, subject, pattern)));
            }
            if !wanted.is_empty() {
                title += &format!(", and allow {} for this turn", wanted.join(" and "));
            }
        } else {
            title += ", with no sandbox";
        }
        let variables: String =
            args.variables.iter().map(|(name, value)| format!("\n[with {name}={value:?}]")).collect();
        let question = Question::approval(title, args.command.clone() + &tools.mask(&variables));
        Ok(Some(Question { grants, ..question.with_expected_hash(paths_hash(&intent.actions)) }))
    }

    fn is_sandboxed(tools: &Tools, args: &Args) -> bool {
        tools.workspace.uses_sandbox() && !args.outside
    }

    async fn run(tools: &Tools, args: &Args, run: &Run<'_>) -> Fallible<RunResult> {
        let sandbox = sandbox(tools, args, run.permit).await;
        tools
            .executor
            .start(run.effect, executor_command(tools, args, sandbox.clone()))
            .await
            .map_err(executor_failure)?;
        let job_started = JobChange::Started { command: args.command.clone(), service: args.service };
        if args.is_background() {
            let output = Output::ok(format!("[It runs as the process {}.]", run.effect.id));
            return Ok(RunResult::Job(output, job_started));
        }
        let options = ReadOptions {
            from: 0,
            timeout: args.foreground_timeout(),
            sandbox: sandbox.as_ref(),
            is_internal: args.is_internal,
        };
        let CommandProgress { mut output, has_ended } = command::read(tools, run.effect, options, run.live).await;
        if !args.is_internal && has_missed_apply_patch(&args.command, &output.text) {
            output.text = format!("{}\n{PATCH_ADVICE}", output.text.trim_end());
        }
        if has_ended {
            return Ok(RunResult::Output(output));
        }
        // If the executor has gone, so has the command.
        drop(tools.executor.move_to_background(run.effect).await);
        Ok(RunResult::Job(output, job_started))
    }
}

impl Args {
    fn is_background(&self) -> bool {
        self.background || self.service || self.pty
    }

    /// How long the call waits before the command goes to the background.
    fn foreground_timeout(&self) -> Option<Duration> {
        if self.is_internal {
            return None;
        }
        let seconds = self.timeout.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_SECONDS);
        Some(Duration::from_secs(seconds.min(MAX_COMMAND_SECONDS)))
    }
}

/// Resolves a path of `read` or `write`. A sandbox can only open one that exists.
async fn real_path(tools: &Tools, args: &Args, path: &str) -> Fallible<PathBuf> {
    let found = tools.stat(path).await?;
    if found.kind == Kind::Missing && Shell::is_sandboxed(tools, args) {
        return Err(Output::error(format!("{path} does not exist. Ask for the folder that is to hold it.")));
    }
    Ok(found.path)
}

/// The command's sandbox, opened as far as a person has approved.
async fn sandbox(tools: &Tools, args: &Args, permit: &Permit) -> Option<Sandbox> {
    if !permit.sandboxed {
        return None;
    }
    // `expected_hash` is the hash of the paths that the person was shown.
    let approved = if permit.approved {
        match Shell::actions(tools, args).await {
            Ok(intent) if permit.expected_hash == Some(paths_hash(&intent.actions)) => intent.actions,
            // A path now leads elsewhere than the person saw. The command may be running already, so do not fail.
            _ => vec![Action::Command(args.command.clone())],
        }
    } else {
        Vec::new()
    };
    let mut sandbox = tools.workspace.sandbox(&args.command, &approved);
    sandbox.withheld.retain(|name| !args.variables.contains_key(name));
    Some(sandbox)
}

fn executor_command(tools: &Tools, args: &Args, sandbox: Option<Sandbox>) -> Command {
    let input = if args.pty {
        Stdin::Terminal
    } else if args.is_background() {
        Stdin::Pipe
    } else {
        Stdin::default()
    };
    let authorship = if drover_policy::only_reads(&args.command) {
        None
    } else {
        // `MAY_WRITE` has the folder's state saved before the command begins.
        tools.command_authorship(sandbox.as_ref(), MAY_WRITE)
    };
    let mut env = tools.variables.clone();
    env.extend(tools.preludes.clone());
    if !args.read.is_empty() || !args.write.is_empty() {
        // What a sandboxed hook has left must not run in a sandbox that a person has widened.
        env.remove(SANDBOXED_PRELUDE);
    }
    env.extend(args.variables.clone());
    Command {
        session: tools.session.to_string(),
        script: args.command.clone(),
        inherits_env: tools.inherits_variables,
        input,
        // The executor's guards take a trusted command's changes for the user's own, and do not revert them.
        is_trusted: sandbox.is_none(),
        sandbox,
        authorship,
        cwd: tools.cwd.clone(),
        env,
        timeout: Duration::from_secs(if args.service { MAX_COMMAND_SECONDS * 365 } else { MAX_COMMAND_SECONDS }),
    }
}

/// A hash of the paths that the actions read or write.
fn paths_hash(actions: &[Action]) -> String {
    let paths = actions.iter().filter_map(|action| match action {
        Action::Read(path) | Action::Write(path) => Some(path.as_os_str().as_encoded_bytes()),
        _ => None,
    });
    drover_exec::digest(&paths.collect::<Vec<_>>().join(&0))
}

/// Whether a command has tried to run `apply_patch`, and the shell has found no such program. The shell may complain in
/// any language, so its exit code for that counts too.
fn has_missed_apply_patch(command: &str, output: &str) -> bool {
    let complaint = format!("{APPLY_PATCH}: ");
    let has_exit_code = output.contains("[Exit code 127.]");
    command.contains(APPLY_PATCH)
        && output.lines().any(|line| line.contains(&complaint) && (has_exit_code || line.ends_with("not found")))
}

#[cfg(test)]
mod tests {
    use super::has_missed_apply_patch;

    #[test]
    fn apply_patch_as_a_command_is_noticed_only_if_the_shell_lacks_it() {
        let patch = "cd src && apply_patch <<'EOF'\n*** Begin Patch\n*** End Patch\nEOF\ngit diff";
        for (command, output, is_missed) in [
            (patch, "bash: line 1: apply_patch: command not found\n", true),
            (patch, "sh: 1: apply_patch: not found\n[Exit code 127.]", true),
            (patch, "bash: Zeile 1: apply_patch: Kommando nicht gefunden.\n[Exit code 127.]", true),
            (patch, "apply_patch: the hunk does not fit\n[Exit code 1.]", false),
            ("cat build.log", "bash: apply_patch: command not found\n", false),
        ] {
            assert_eq!(has_missed_apply_patch(command, output), is_missed, "{output}");
        }
    }
}
