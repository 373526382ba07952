//! The flags that say what the new sessions of a chat, a schedule or a workflow are like.
//!
//! `folder.env` names an environment, that is, a machine. A `NewSession`'s `env` is environment variables, which are
//! sent only for a session on this machine. `env_inherited` says that they are all of this process's variables, whose
//! secrets sandboxed commands do not get.

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{Mode, NewSession},
};

use super::{folders::FolderFlags, values::parse_choice, worktree::WorktreeFlags};
use crate::variables;

#[derive(Args)]
#[group(id = "session_flags", multiple = true)]
pub struct SessionFlags {
    #[command(flatten)]
    folder: FolderFlags,
    /// The model to use: provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    /// The agent to use: codex, claude, or another that `drover agents` lists
    #[arg(long)]
    agent: Option<String>,
    /// What the agent may do without approval: read-only, plan, ask, auto or full
    #[arg(long, value_parser = parse_choice::<Mode>)]
    mode: Option<Mode>,
    #[command(flatten)]
    worktree: WorktreeFlags,
}

impl SessionFlags {
    pub fn session(self, client: &Client) -> Result<NewSession> {
        let Self { folder, model, agent, mode, worktree } = self;
        let cwd = folder.cwd(client, folder.env.as_deref())?;
        let env = variables::for_environment(client, folder.env.as_deref().unwrap_or(drover_config::LOCAL));
        Ok(NewSession {
            model,
            agent,
            mode,
            env,
            env_inherited: true,
            environment: folder.env,
            ..worktree.session(cwd)
        })
    }
}
