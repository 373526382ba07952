//! What the prompt says about where the agent works.

use std::path::Path;

use drover_exec::Executor;
use drover_protocol::Mode;

use crate::{Tools, instructions};

/// The server's own machine, where the user's instructions are, wherever the session works.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub executor: &'a Executor,
    /// Drover's, with links resolved.
    pub home: &'a Path,
    /// What `~` means in imports.
    pub user_home: Option<&'a Path>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Context {
    /// Folder, system, shell, date, branch and bounds, one a line.
    pub facts: String,
    /// Empty if there are none.
    pub instructions: String,
    /// For the user: the instructions that were left out, and why.
    pub warnings: Vec<String>,
}

impl Tools {
    /// What tells a model which variables its sandboxed commands lack.
    pub fn withheld(&self) -> Option<String> {
        let names = self.ground.withheld.join(", ");
        let remedy = "The user can pass one with sandbox.pass_env.";
        (self.ground.confines() && !names.is_empty())
            .then(|| format!("Secret variables that are withheld from sandboxed commands: {names}. {remedy}"))
    }

    /// The error is for a person.
    pub async fn context(&self, server: Server<'_>, date: &str) -> Result<Context, String> {
        let found = self.executor.facts(&self.cwd).await.map_err(|error| error.to_string())?;
        let mut facts = format!(
            "Working folder: {}\nSystem: {}\nShell: {}\nDate: {date}",
            found.folder.display(),
            found.system,
            found.shell
        );
        if let Some(branch) = &found.branch {
            facts += &format!("\nGit branch: {branch}");
        }
        if let Some(id) = &self.elsewhere {
            facts += &format!("\nEnvironment: {id}");
        }
        facts += match self.ground.bounds.mode {
            Mode::ReadOnly => "\nMode: read-only.",
            Mode::Plan => "\nMode: plan. Look around, then call plan. Until it is approved you can only read.",
            _ if self.ground.confines() => {
                "\nSandbox: commands have no network, and write only in the workspace and $TMPDIR (not /tmp)."
            }
            _ => "",
        };
        facts.extend(self.withheld().map(|sentence| format!("\n{sentence}")));
        let (instructions, warnings) = instructions::gather(server, &self.executor, &found, &self.ground.bounds).await;
        let warnings = warnings.iter().map(|warning| self.mask(warning)).collect();
        Ok(Context { facts, instructions: self.mask(&instructions), warnings })
    }
}
