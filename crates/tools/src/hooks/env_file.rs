//! `CLAUDE_ENV_FILE`: the file in which a `SessionStart` hook leaves variables for the session's commands.

/// Shell lines that make the file, and print it after [`SEPARATOR`] as the last of a hook's output.
///
/// The file has no name, so that no command of the agent's can add to what a hook outside the sandbox has written.
pub(super) const SCRIPT: &str = r#"exports=$(mktemp) && exec 7>"$exports" 8<"$exports" && rm "$exports" || exit
export CLAUDE_ENV_FILE=/proc/$$/fd/7; [ -w "$CLAUDE_ENV_FILE" ] || CLAUDE_ENV_FILE=/dev/fd/7
trap 'printf "\035"; cat <&8' EXIT
"#;
const SEPARATOR: char = '\u{1d}';

/// What a `SessionStart` hook has written to `CLAUDE_ENV_FILE`: lines for a shell to run before each command.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct EnvFile {
    /// Tells the hook from the session's others.
    pub hook: String,
    pub script: String,
    /// Whether the hook ran in the sandbox. Its script then must not run outside one.
    pub is_sandboxed: bool,
}

/// Takes the file's text off the end of a hook's output.
pub(super) fn split_off(output: &mut String) -> Option<String> {
    let start = output.rfind(SEPARATOR)?;
    let script = output.split_off(start).split_off(SEPARATOR.len_utf8());
    (!script.trim().is_empty()).then_some(script)
}
