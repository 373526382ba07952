//! Starting a hook: its command, its variables and its sandbox.
//!
//! A hook's `placement` is `Server` if it runs on the server's machine with no sandbox, and `Session` if it runs like
//! the session's commands. `Action::Outside` is running with no sandbox. `withheld` names the secret variables that a
//! sandbox leaves out.

use std::{path::PathBuf, sync::Arc};

use drover_config::{Hook, HookEvent, HookPlacement, HookProgram};
use drover_exec::{Command, Executor, Outcome, Sandbox, Stdin};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Mode, Variables, Verdict};
use serde_json::Value;

use super::{
    env_file::EnvFileReader,
    reply::{Exit, Reply},
    scripts::{MAIN_CHECKOUT, claude_folder, readable_user_scripts, with_scripts_from_main_checkout},
};
use crate::{
    mask::Masker,
    tools::{NO_WRITE_EXPECTED, Tools},
    variables::search_path_without_workspace,
    workspace::WorkspaceAccess,
};

/// The shell script that runs a hook.
///
/// The first line of its stdin is the hook's JSON without the opening brace, so that the script can put
/// `transcript_path` in front. The rest is the transcript. That goes into a file with no name, which no other session
/// can read and no kill can leave behind. The hook runs even if the disk has no room for it.
///
/// The JSON begins with a brace and a space, which a shell reads as a group of commands that is never closed. So a shell
/// that is started without its script, as by `bash $UNSET`, stops at a syntax error before it expands any of the model's
/// text.
///
/// The executor has one stream of output, so stderr is held back, and follows [`STDERR_SEPARATOR`]. It is held in
/// a file, since a pipe would be kept open by any child that the hook leaves.
const SCRIPT: &str = r#"said=$(mktemp) && exec 3>"$said" 4<"$said" && rm "$said" || exit
kept=$(mktemp) && exec 5>"$kept" 6<"$kept" && rm "$kept" || exit
kept=/proc/$$/fd/6; [ -r "$kept" ] || kept=/dev/fd/6
DROVER_GIVEN=$(cat) || exit
(printf '%s\n' "$DROVER_GIVEN" | tail -n +2 >&5) 2>/dev/null
of_child=${DROVER_IS_CHILDS_STOP:+$(printf '"agent_transcript_path":"%s",' "$kept")}
(printf '{ "transcript_path":"%s",%s' "$kept" "$of_child"; printf '%s\n' "$DROVER_GIVEN" | head -n 1) 2>/dev/null | (eval "$DROVER_HOOK") 2>&3
code=$?; printf '\036'; cat <&4; exit $code"#;
/// A rule can name only plain words, so it cannot let out a command with a redirection or a variable.
const SANDBOX_ADVICE: &str = ". It runs in the sandbox. If that is the cause, move it to hooks.json in Drover's home, or let a plain command \
     run outside the sandbox with `drover policy allow outside COMMAND`";
const STDERR_SEPARATOR: char = '\u{1e}';

/// A hook's command, ready to run.
pub(super) struct Launch {
    executor: Executor,
    command: Command,
    masker: Arc<Masker>,
    /// Set if the hook gets a `CLAUDE_ENV_FILE`.
    env_file: Option<EnvFileReader>,
    /// Whether its command ends as `TEST && ACTION` does.
    is_conditional: bool,
}

impl Launch {
    /// `event` is the hook's input, an object with at least one field.
    pub async fn new(tools: &Tools, hook: &Hook, program: &HookProgram, event: &Value, transcript: &str) -> Self {
        // The variables that name the hook's folders, such as `CLAUDE_PLUGIN_ROOT`.
        let mut folders = hook.source.folders.clone();
        folders.insert("CLAUDE_PROJECT_DIR".to_owned(), tools.workspace.root.display().to_string());
        // Whether the hook runs on the server's machine while the session's files are on another.
        let is_on_server = hook.source.placement == HookPlacement::Server && tools.remote_environment.is_some();
        let mut readable = Vec::new();
        let mut to_run = program.clone();
        // Only a session in a worktree has a `main_checkout`. Scripts that the worktree lacks are taken from there.
        if !is_on_server && let Some(main) = &tools.extras.hooks.main_checkout {
            folders.insert(MAIN_CHECKOUT.to_owned(), main.display().to_string());
            to_run = with_scripts_from_main_checkout(tools, main, program).await;
            if to_run != *program {
                readable.push(main.clone());
            }
        }
        let mut sandbox = match hook.source.placement {
            HookPlacement::Session => hook_sandbox(tools, program, readable).await,
            HookPlacement::Server => None,
        };
        let script = match to_run {
            HookProgram::Shell(script) => script,
            HookProgram::Exec(words) => {
                let words = words.iter().map(|word| substitute(word, &folders)).collect();
                format!("exec {}", HookProgram::Exec(words))
            }
        };
        let mut env = tools.variables_of_hook(hook);
        if let Some(sandbox) = &mut sandbox {
            sandbox.withheld.retain(|name| !hook.env.contains_key(name));
        }
        let is_unconfined = hook.source.placement == HookPlacement::Server && tools.mode() != Mode::Full;
        if is_unconfined && let Some(search_path) = env.get_mut("PATH") {
            *search_path = search_path_without_workspace(search_path, &tools.workspace.policy_context.workspace);
        }
        // The others are placeholders alone, such as `user_config.KEY`.
        env.extend(folders.into_iter().filter(|(name, _)| !name.contains('.')));
        env.insert("CLAUDECODE".to_owned(), "1".to_owned());
        env.insert("CLAUDE_CODE_SESSION_ID".to_owned(), tools.session.to_string());
        env.insert("DROVER_HOOK".to_owned(), script);
        if hook.moment == HookEvent::SubagentStop {
            env.insert("DROVER_IS_CHILDS_STOP".to_owned(), "1".to_owned());
        }
        let mut command = Command {
            session: tools.session.to_string(),
            script: SCRIPT.to_owned(),
            cwd: if is_on_server { "/".into() } else { tools.cwd.clone() },
            env,
            inherits_env: tools.inherits_variables || is_on_server,
            input: Stdin::Text(format!("{}\n{transcript}", &event.to_string()[1..])),
            // Says whose changes they are, for the checkpoints. With `NO_WRITE_EXPECTED`, a folder that has never been
            // saved is not saved for the hook's sake.
            authorship: if is_on_server { None } else { tools.command_authorship(sandbox.as_ref(), NO_WRITE_EXPECTED) },
            sandbox,
            // It is true only for a command that a person has let run with no sandbox, whose changes no guard reverts.
            is_trusted: false,
            timeout: hook.timeout,
        };
        let env_file = (hook.moment == HookEvent::SessionStart)
            .then(|| EnvFileReader::attach(format!("{} {program}", hook.source.name), &mut command));
        let executor = if is_on_server { &tools.extras.local } else { &tools.executor };
        let is_conditional = matches!(program, HookProgram::Shell(script) if ends_conditionally(script));
        Self { executor: executor.clone(), command, masker: Arc::clone(&tools.masker), env_file, is_conditional }
    }

    /// Runs the hook to its end.
    pub async fn run(self) -> Reply {
        let is_sandboxed = self.command.sandbox.is_some();
        let mut ended = self.executor.run_to_end(self.command).await.map_err(|error| error.to_string());
        let env_file =
            self.env_file.zip(ended.as_mut().ok()).and_then(|(reader, (_, output))| reader.split_off(output));
        let mut exit = ended.and_then(exit_of);
        // A test that does not hold leaves the code 1 and says nothing. The hook has then had nothing to do.
        if let Ok(Exit { code: code @ 1, stdout, stderr }) = &mut exit
            && self.is_conditional
            && stdout.is_empty()
            && stderr.is_empty()
        {
            *code = 0;
        }
        // Mask stderr before the reply shortens it, since a secret that has been cut is no longer found.
        let exit = exit.map(|exit| Exit { stderr: self.masker.mask(&exit.stderr), ..exit });
        let mut reply = exit.map_or_else(Reply::failed, |exit| Reply::of(&exit));
        reply.env_file = env_file;
        if is_sandboxed && let Some(why) = &mut reply.failure {
            why.push_str(SANDBOX_ADVICE);
        }
        reply
    }
}

/// The sandbox of a project's hook. Only the hook's text was trusted, and the agent can rewrite any script that it
/// calls.
async fn hook_sandbox(tools: &Tools, program: &HookProgram, mut readable: Vec<PathBuf>) -> Option<Sandbox> {
    let command = program.to_string();
    // Modes rank from `read-only` to `full`, so a hook gets at least the sandbox of `auto`.
    let policy_context = PolicyContext { mode: tools.mode().max(Mode::Auto), ..tools.workspace.policy_context.clone() };
    let may_leave = judge(&[Action::Outside(command.clone())], &policy_context).verdict == Verdict::Allow;
    let workspace = WorkspaceAccess { policy_context, ..tools.workspace.clone() };
    if !workspace.uses_sandbox() || may_leave {
        return None;
    }
    readable.extend(readable_user_scripts(tools, program).await);
    let sandbox = workspace.sandbox(&command, &readable.into_iter().map(Action::Read).collect::<Vec<_>>());
    Some(Sandbox { log_folder: Some(claude_folder(tools)), ..sandbox })
}

/// Whether a script's last `&&` follows a test, and leads only to a verdict, as in `grep -q secret && exit 2`. Exit code
/// 1 can then be only the test's. After any other program it might be that of a guard which has crashed.
fn ends_conditionally(script: &str) -> bool {
    let Some((before, action)) = script.rsplit_once("&&") else { return false };
    let condition = before.rsplit("&&").next().and_then(|text| text.rsplit([';', '\n']).next()).unwrap_or_default();
    let is_test = |command: &str| matches!(command.split_whitespace().next(), Some("[" | "[[" | "test" | "grep"));
    let is_verdict = |command: &str| {
        let words: Vec<_> = command.split_whitespace().filter(|word| !matches!(*word, "{" | "}")).collect();
        matches!(words[..], [] | ["echo" | "printf", ..] | ["exit", "0" | "2"])
    };
    condition.split('|').any(is_test) && action.replace(">&2", "").split([';', '\n', '|', '&']).all(is_verdict)
}

fn exit_of((outcome, output): (Outcome, String)) -> Result<Exit, String> {
    match (outcome, output.split_once(STDERR_SEPARATOR)) {
        (Outcome::Exited { code, .. }, Some((stdout, stderr))) => {
            Ok(Exit { code, stdout: stdout.to_owned(), stderr: stderr.to_owned() })
        }
        (Outcome::Exited { code, .. }, None) => Err(format!("it could not be started (exit code {code}): {output}")),
        (Outcome::TimedOut { after }, _) => Err(format!("it took more than {after:?}")),
        (other, _) => Err(crate::outcome::describe_outcome(other).text),
    }
}

/// Replaces each `${NAME}` of `folders`, as plain text. Anything else stays as it is written.
fn substitute(word: &str, folders: &Variables) -> String {
    let mut pieces = word.split("${");
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((folders.get(name)?, rest))) {
            Some((folder, rest)) => whole.extend([folder, rest]),
            None => whole.extend(["${", piece]),
        }
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_makes_a_script_conditional() {
        for script in
            ["jq -r .a | grep -qE 'a|b' && { echo no >&2; exit 2; }", "f=$(cat); [[ $f == *.py ]] && echo '{}'"]
        {
            assert!(ends_conditionally(script), "{script}");
        }
        for script in [
            "grep -q a && ./vet",
            "[ -f a ] && echo a; ./vet",
            "[ -f a ] && echo a | ./vet",
            "cd a && exit 2",
            "grep -q a && exit 1",
            "[ -d a ] && cd a && ./vet",
            "[ -d a ] && b || c",
            "vet",
        ] {
            assert!(!ends_conditionally(script), "{script}");
        }
    }

    #[test]
    fn only_known_placeholders_are_replaced_and_only_once() {
        let folders = Variables::from([("A".to_owned(), "/x ${B}".to_owned()), ("B".to_owned(), "/y".to_owned())]);
        assert_eq!(substitute("${A}/${B}:$A ${HOME} ${", &folders), "/x ${B}//y:$A ${HOME} ${");
    }
}
