//! Running the programs that fetch a source.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use drover_exec::{Command, Executor, Outcome};
use drover_protocol::Variables;

/// The longest path that Linux takes.
const MAX_PATH_BYTES: u64 = 4096;

/// Runs commands in one folder. The executor starts each, and so ends it with all its helpers when nobody waits any
/// more.
pub(super) struct Shell {
    executor: Executor,
    pub folder: PathBuf,
    env: Variables,
    started: Instant,
    /// How long all commands together may take.
    timeout: Duration,
}

impl Shell {
    pub fn new(executor: Executor, folder: PathBuf, env: Variables, timeout: Duration) -> Self {
        Self { executor, folder, env, started: Instant::now(), timeout }
    }

    /// Runs a program with some more variables, and gives its output. The error is what the program has said.
    pub async fn run(&self, program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
        let timeout = self.timeout.saturating_sub(self.started.elapsed());
        let too_late = || format!("{program} did not finish within {} seconds", self.timeout.as_secs());
        if timeout.is_zero() {
            return Err(too_late());
        }
        let quoted: Vec<_> = arguments.iter().copied().map(shell_quote).collect();
        let mut env = self.env.clone();
        env.extend(variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        let command = Command {
            session: String::new(),
            script: format!("command {program} {}", quoted.join(" ")),
            cwd: self.folder.clone(),
            env,
            inherits_env: false,
            input: Default::default(),
            sandbox: None,
            is_trusted: false,
            authorship: None,
            timeout,
        };
        match self.executor.run_to_end(command).await.map_err(|error| error.to_string())? {
            (Outcome::Exited { code: 0, .. }, output) => Ok(output),
            (Outcome::TimedOut { .. }, _) => Err(too_late()),
            (Outcome::Exited { code, .. }, output) if output.trim().is_empty() => {
                Err(format!("{program} exited with status {code}"))
            }
            (Outcome::Exited { .. }, output) => Err(output),
            _ => Err(format!("{program} was stopped before it finished")),
        }
    }

    /// Runs a script in the user's home. Returns the folder whose path it prints.
    pub async fn printed_folder(&self, script: &str) -> Result<PathBuf, String> {
        // Only the standard output names the folder, so that goes to a file of its own.
        self.run("sh", &["-c", r#"exec >printed; cd "${HOME:-/}" && exec sh -c "$0""#, script], &[]).await?;
        let file = self.folder.join("printed");
        let is_short = file.metadata().is_ok_and(|file| file.len() <= MAX_PATH_BYTES);
        let printed = if is_short { fs::read_to_string(file).unwrap_or_default() } else { String::new() };
        let path = printed.trim();
        if !path.starts_with('/') || path.contains('\n') {
            return Err("its command must print one line, the absolute path of a folder".to_owned());
        }
        Ok(path.into())
    }
}

/// Quotes a word for a shell, unless it needs no quotes.
pub(crate) fn shell_quote(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@:/._-".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
