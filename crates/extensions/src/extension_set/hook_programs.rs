//! Checks, for the inventory, that the programs and scripts of a hook can be started. It runs none of them.

use std::{path::Path, time::Duration};

use drover_config::{Hook, HookPlacement, HookProgram, LOCAL};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_exec::Command;
use drover_protocol::{InventoryItem, Variables};

use super::{
    ExtensionSet,
    shell_text::{Script, assigned_name},
};
use crate::programs::{SHELLS, program_name};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Programs whose first argument, unless it is a flag, is the script to run.
const INTERPRETERS: [&str; 5] = ["python", "node", "ruby", "perl", "php"];

/// Shell functions that print a file's first fault and its name, and exit. They use only the shell's own commands.
///
/// `script` is for a file that an interpreter is given, `shell_script` for one that a shell is given, and `program` for
/// one that is started itself. A file that a worktree lacks is taken from the main checkout, as when the hook runs.
const CHECKS: &str = r#"fault() { printf '%s %s' "$1" "$2"; exit; }
script() {
    case $1 in "~/"*) file=$HOME/${1#"~/"};; /*) file=$1;; *) file=$PWD/${1#./};; esac
    [ -f "$file" ] || [ -z "$MAIN" ] || [ ! -f "$MAIN${file#"$ROOT"}" ] || file=$MAIN${file#"$ROOT"}
    [ -f "$file" ] || fault missing "$file"
    line=; { IFS= read -r line < "$file"; } 2>/dev/null
}
check_line_end() { case $line in *"$CR") fault crlf "$file";; esac; }
shell_script() { script "$1"; check_line_end; }
program() {
    case $1 in
        */*) script "$1";;
        *) found=$(command -v -- "$1") || fault uninstalled "$1"
           case $found in */*) script "$found";; *) return;; esac;;
    esac
    [ -x "$file" ] || fault unexecutable "$file"
    case $line in "$BOM#!"*) fault bom "$file";; '#!'*) check_line_end;; *) return;; esac
    set -f; set -- ${line#??}
    case $1 in */env) shift; [ "$1" != -S ] || shift;; esac
    case $1 in ''|-*|*=*) ;; *) command -v -- "$1" >/dev/null || fault uninstalled "$1";; esac
}
"#;

impl ExtensionSet {
    /// The hook's item, if one of its programs or scripts cannot be started.
    pub(super) async fn unstartable_hook(
        &self,
        hook: &Hook,
        workspace: &Workspace,
        info: &WorkspaceInfo,
    ) -> Option<InventoryItem> {
        let layout = &info.layout;
        let mut folders = hook.source.folders.clone();
        folders.insert("CLAUDE_PROJECT_DIR".to_owned(), layout.root.display().to_string());
        folders.insert("HOME".to_owned(), "~".to_owned());
        let calls = checks_of(hook.program.as_ref().ok()?.as_command()?, &folders);
        let is_elsewhere = hook.source.placement == HookPlacement::Server && workspace.environment != LOCAL;
        let variables = workspace.variables.as_ref().filter(|_| !is_elsewhere);
        let mut env = Variables::new();
        for name in ["PATH", "HOME"] {
            let value = hook.env.get(name).or(variables.and_then(|variables| variables.get(name)));
            env.extend(value.map(|value| (name.to_owned(), value.clone())));
        }
        if let Some(search_path) = env.get_mut("PATH") {
            *search_path += &self.plugin_search_path();
        }
        let main = self.main_checkout.as_deref().unwrap_or(Path::new(""));
        env.insert("MAIN".to_owned(), main.display().to_string());
        env.insert("ROOT".to_owned(), layout.root.display().to_string());
        env.insert("CR".to_owned(), "\r".to_owned());
        env.insert("BOM".to_owned(), "\u{feff}".to_owned());
        let command = Command {
            session: String::new(),
            script: format!("{CHECKS}{}\nexit 0", calls.join("\n")),
            cwd: workspace.folders.first().filter(|_| !is_elsewhere).map_or("/", String::as_str).into(),
            env,
            inherits_env: variables.is_none(),
            input: Default::default(),
            sandbox: None,
            is_trusted: false,
            authorship: None,
            timeout: TIMEOUT,
        };
        let executor = if is_elsewhere { &workspace.local } else { &workspace.executor };
        let (problem, remedy) = match executor.run(command).await {
            Ok(printed) => explain(&printed)?,
            Err(error) => (format!("its program could not be checked: {error}"), "try again".to_owned()),
        };
        let consequence = hook.consequence_of_failure().map(|it| format!(", so {it}")).unwrap_or_default();
        Some(hook.unused(&format!("{problem}{consequence}")).with_remedy(remedy))
    }
}

/// The calls of [`CHECKS`] for all that the command is sure to run. A path with an unknown variable is left out.
fn checks_of(program: &HookProgram, folders: &Variables) -> Vec<String> {
    let mut calls = Vec::new();
    let mut is_folder_known = true;
    for command in Script::parse(&program.to_string()).commands.iter().filter(|command| !command.is_conditional) {
        let words = command.words.iter().skip_while(|word| assigned_name(word).is_some() || *word == "exec");
        let words: Vec<_> = words.map(|word| fill_start(word, folders)).collect();
        let Some((first, arguments)) = words.split_first() else { continue };
        let name = program_name(first);
        let mut files = vec![("program", first)];
        match arguments {
            [script, ..] if SHELLS.contains(&name) => files.push(("shell_script", script)),
            [script, ..] if INTERPRETERS.contains(&name) => files.push(("script", script)),
            [run, script, ..] if name == "uv" && run == "run" && script.ends_with(".py") => {
                files.push(("script", script))
            }
            _ => {}
        }
        for (check, word) in files {
            let is_relative = !word.starts_with(['/', '~']) && (word.contains('/') || check != "program");
            if !word.starts_with('-') && !word.contains(['$', '*']) && (is_folder_known || !is_relative) {
                calls.push(HookProgram::Exec(vec![check.to_owned(), word.clone()]).to_string());
            }
        }
        // After these, the script may find programs that the check would not.
        if first == "." || name == "source" || command.words.iter().any(|word| assigned_name(word) == Some("PATH")) {
            break;
        }
        is_folder_known &= name != "cd" || arguments.first() == folders.get("CLAUDE_PROJECT_DIR");
    }
    calls
}

/// Replaces the variable with which a word begins, if it names one of the folders.
fn fill_start(word: &str, folders: &Variables) -> String {
    let (start, rest) = word.split_at(word.find('/').unwrap_or(word.len()));
    let name = start.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    name.and_then(|name| folders.get(name)).map_or_else(|| word.to_owned(), |folder| format!("{folder}{rest}"))
}

/// The problem and the remedy for the fault that [`CHECKS`] has printed.
fn explain(printed: &str) -> Option<(String, String)> {
    let (fault, file) = printed.split_once(' ')?;
    let (problem, remedy) = match fault {
        "missing" => ("does not exist", "create it, or correct the hook's command".to_owned()),
        "uninstalled" => ("is not installed", "install it, or add its folder to the PATH".to_owned()),
        "unexecutable" => {
            let command = HookProgram::Exec(["chmod", "+x", file].map(str::to_owned).into());
            ("is not executable", format!("run `{command}`"))
        }
        "crlf" => ("has Windows line endings (CRLF)", "save it with Unix line endings (LF)".to_owned()),
        "bom" => ("has a byte order mark before its `#!`", "save it as UTF-8 without a BOM".to_owned()),
        _ => return None,
    };
    Some((format!("{file} {problem}"), remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_sure_to_run_is_checked() {
        let folders = Variables::from([("CLAUDE_PROJECT_DIR".to_owned(), "/p".to_owned())]);
        for (command, expected) in [
            (r#"A=1 "${CLAUDE_PROJECT_DIR}"/vet | jq ."#, "program /p/vet; program jq"),
            ("cd $CLAUDE_PROJECT_DIR && bash vet.sh", "program cd; program bash; shell_script vet.sh"),
            ("cd src && ./vet; $TOOL", "program cd"),
            ("python3 -c pass", "program python3"),
            ("command -v vet && vet", "program command"),
        ] {
            assert_eq!(checks_of(&HookProgram::Shell(command.to_owned()), &folders).join("; "), expected);
        }
    }
}
