//! `CLAUDE_ENV_FILE`: the file in which a `SessionStart` hook leaves variables for the session's commands.

use std::hash::{BuildHasher, RandomState};

use drover_exec::Command;

/// Shell lines that make the file, and print it between two boundaries once the hook has ended.
///
/// The file has no name, so that no command of the agent's can add to what a hook outside the sandbox has written.
const SCRIPT: &str = r#"exports=$(mktemp) && exec 7>"$exports" 8<"$exports" && rm "$exports" || exit
export CLAUDE_ENV_FILE=/proc/$$/fd/7; [ -w "$CLAUDE_ENV_FILE" ] || CLAUDE_ENV_FILE=/dev/fd/7
trap "printf $DROVER_BOUNDARY; cat <&8; printf $DROVER_BOUNDARY" EXIT; unset DROVER_BOUNDARY
"#;

/// What a `SessionStart` hook has written to `CLAUDE_ENV_FILE`: lines for a shell to run before each command.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct EnvFile {
    /// Tells the hook from the session's others.
    pub hook: String,
    pub script: String,
    /// Whether the hook ran in the sandbox. Its script then must not run outside one.
    pub is_sandboxed: bool,
}

/// Gets the file of one run of a hook back from its output.
pub(super) struct EnvFileReader {
    hook: String,
    is_sandboxed: bool,
    /// It is random, since a hook may print text that the agent has written, which must not pass for the file.
    boundary: String,
}

impl EnvFileReader {
    /// Gives the command of this hook a file.
    pub fn attach(hook: String, command: &mut Command) -> Self {
        let boundary = format!("drover{:016x}", RandomState::new().hash_one(&hook));
        command.script.insert_str(0, SCRIPT);
        command.env.insert("DROVER_BOUNDARY".to_owned(), boundary.clone());
        Self { hook, is_sandboxed: command.sandbox.is_some(), boundary }
    }

    /// Takes the file off the end of the hook's output. A hook that was killed has printed none.
    pub fn split_off(self, output: &mut String) -> Option<EnvFile> {
        let rest = output.split_off(output.find(&self.boundary)?);
        let (script, _) = rest.strip_prefix(&self.boundary)?.split_once(&self.boundary)?;
        let file = EnvFile { hook: self.hook, script: script.to_owned(), is_sandboxed: self.is_sandboxed };
        (!script.trim().is_empty()).then_some(file)
    }
}
