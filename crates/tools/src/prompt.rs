//! What the prompt says about where the agent works.

use drover_protocol::Mode;

use crate::{git_status::git_status_line, tools::Tools};

impl Tools {
    /// A sentence that tells a model which variables its sandboxed commands lack.
    pub fn withheld_variables_note(&self) -> Option<String> {
        let names = self.workspace.withheld.join(", ");
        let remedy = "The user can pass one with sandbox.pass_env.";
        (self.workspace.uses_sandbox() && !names.is_empty())
            .then(|| format!("Secret variables that are withheld from sandboxed commands: {names}. {remedy}"))
    }

    /// Folder, system, shell, date, branch, git status, and what the mode or the sandbox allows, one a line.
    ///
    /// `earlier_facts` are those of the turn before, or empty in the first. With `None` there is no git status. The error
    /// is for a person.
    pub async fn prompt_facts(&self, date: &str, earlier_facts: Option<&str>) -> Result<String, String> {
        let found = self.executor.folder_facts(&self.cwd).await.map_err(|error| error.to_string())?;
        let mut facts = format!(
            "Working folder: {}\nSystem: {}\nShell: {}\nDate: {date}",
            found.folder.display(),
            found.system,
            found.shell
        );
        if let Some(branch) = &found.branch {
            facts += &format!("\nGit branch: {branch}");
        }
        if let Some(earlier_facts) = earlier_facts {
            let status = git_status_line(self, &found, &facts, earlier_facts).await;
            facts += &status;
        }
        if let Some(id) = &self.remote_environment {
            facts += &format!("\nEnvironment: {id}");
        }
        facts += match self.mode() {
            Mode::ReadOnly => "\nMode: read-only.",
            Mode::Plan => "\nMode: plan. Look around, then call plan. Until it is approved you can only read.",
            // `private_home` is set if the sandbox gives commands a home and a `/tmp` of their own.
            _ if self.workspace.uses_sandbox() && self.workspace.policy_context.private_home.is_some() => {
                "\nSandbox: commands write in the workspace, and in a private /tmp and home. A proxy lets them install \
                 packages, and asks the user about other hosts."
            }
            _ if self.workspace.uses_sandbox() => {
                "\nSandbox: commands write only in the workspace and $TMPDIR (not /tmp), and have no direct network."
            }
            _ => "",
        };
        facts.extend(self.withheld_variables_note().map(|sentence| format!("\n{sentence}")));
        Ok(facts)
    }
}
