//! The flags that give a new session a worktree of its own.

use clap::Args;
use drover_client::protocol::NewSession;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("checkout").multiple(true))]
pub struct WorktreeFlags {
    /// Work on a new branch, in a separate git worktree
    #[arg(long, group = "checkout")]
    worktree: bool,
    /// Work in a worktree, and open a pull request once the work is done
    #[arg(long, group = "checkout")]
    pub pr: bool,
    /// The branch that the worktree starts from, and is merged into [default: the one that is checked out]
    #[arg(long, value_name = "BRANCH", requires = "checkout")]
    base: Option<String>,
}

impl WorktreeFlags {
    pub fn wants_worktree(&self) -> bool {
        self.worktree || self.pr
    }

    /// A session in `cwd` with the worktree that these flags ask for, if they ask for one.
    pub fn session(&self, cwd: String) -> NewSession {
        NewSession {
            worktree: self.wants_worktree(),
            pull_request: self.pr,
            base: self.base.clone(),
            ..NewSession::new(cwd)
        }
    }
}
