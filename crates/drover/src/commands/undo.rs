//! `drover rewind`, `fork` and `gc`.
//!
//! A rewind's `shortfall` says why it would be incomplete.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::Args;
use drover_client::protocol::{self, Change, Collected, Session};

use crate::{
    changes::{self, UNDO_VERBS, Verbs},
    confirm::confirm,
    connect,
    flags::folders::SessionChoice,
    screen::{self, Format, short_id, terminal_safe},
};

/// A verb and a file's path. The path has its folder and its environment only where those are not the session's own.
pub(super) fn change_line(change: &Change, session: &Session, verbs: Verbs) -> String {
    let Change { folder, path, .. } = change;
    let verb = changes::verb(change, verbs);
    let start = match (folder.environment == session.environment, folder.path == session.cwd) {
        (true, true) => String::new(),
        (true, false) => format!("{}/", folder.path),
        (false, _) => format!("{}:{}/", folder.environment, folder.path),
    };
    terminal_safe(&format!("{verb:<10}{start}{path}")).replace('\n', "\\n")
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  drover rewind                        Undo the last turn of this folder's latest session
  drover rewind ID --turn 2 --dry-run  Show what undoing turn 2 and later turns would change
  drover rewind --undo                 Undo the latest rewind")]
pub struct Rewind {
    #[command(flatten)]
    which: SessionChoice,
    /// Undo this turn and all later turns [default: the last turn]
    #[arg(long)]
    turn: Option<u32>,
    /// Undo the latest rewind instead
    #[arg(long, conflicts_with = "turn")]
    undo: bool,
    /// Show what would be overwritten, without changing anything
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Also undo changes that may be someone else's, and overwrite conflicting changes
    #[arg(long)]
    force: bool,
    /// Continue even if some or all of the files cannot be restored
    #[arg(long)]
    partial: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Rewind {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let session = self.which.session(&client).await?;
        let asked = protocol::Rewind {
            turn: self.turn,
            undo: self.undo,
            dry_run: true,
            force: self.force,
            partial: self.partial,
        };
        let preview = client.rewind(&session.id, &asked).await?;
        preview.changes.iter().try_for_each(|change| screen::print(change_line(change, &session, UNDO_VERBS)))?;
        preview.refs.iter().try_for_each(|moved| screen::print(terminal_safe(&changes::ref_undo_line(moved))))?;
        preview.warnings.iter().for_each(screen::warn);
        // `changes` are the files, and `refs` are the branches, tags and stashes that the session has moved.
        let changes_nothing = preview.changes.is_empty() && preview.refs.is_empty();
        let shortfall = if self.partial { None } else { preview.shortfall.as_ref() };
        match shortfall {
            Some(why) if self.yes || self.dry_run || !std::io::stdin().is_terminal() => {
                let more = if preview.can_force { "; to overwrite the named files too, add --force" } else { "" };
                bail!(
                    "nothing was rewound: {why}. To undo the conversation and the files that can be restored, add \
                     --partial{more}"
                );
            }
            Some(why) => {
                confirm(
                    &format!("Not everything can be rewound: {why}. Rewind the conversation and the other files?"),
                    false,
                )
                .await?
            }
            None if self.dry_run => {
                if changes_nothing {
                    screen::note("no file would change");
                }
                return Ok(());
            }
            // `confirm` fails unless the answer is yes. If its second argument is true, it does not ask.
            None => confirm("Rewind, with these changes to the files?", self.yes || changes_nothing).await?,
        }
        let partial = self.partial || shortfall.is_some();
        let done = client.rewind(&session.id, &protocol::Rewind { dry_run: false, partial, ..asked }).await?;
        done.warnings.iter().filter(|warning| !preview.warnings.contains(warning)).for_each(screen::warn);
        changes::copy_lines(&done).into_iter().for_each(screen::note);
        if self.undo {
            screen::note("the rewind is undone");
            return Ok(());
        }
        let has_changed_nothing = done.changes.is_empty() && done.refs.is_empty();
        let outcome = if has_changed_nothing { "rewound; no file was changed" } else { "rewound" };
        screen::note(format_args!(
            "{outcome}; to undo this, run `drover rewind {} --undo`",
            short_id(session.id.as_str())
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct Fork {
    #[command(flatten)]
    which: SessionChoice,
    /// The last turn to keep [default: all]
    #[arg(long)]
    turn: Option<u32>,
    /// The agent for the new session
    #[arg(long)]
    agent: Option<String>,
    /// The model for the new session: provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Fork {
    pub async fn run(self) -> Result<()> {
        let Self { which, turn, agent, model, format } = self;
        let client = connect::client().await?;
        let fork = client.fork(&which.session(&client).await?.id, &protocol::Fork { turn, agent, model }).await?;
        if format.json { screen::print_json(&fork) } else { screen::print(fork.id) }
    }
}

pub async fn collect_garbage(format: Format) -> Result<()> {
    let done = connect::client().await?.gc().await?;
    if format.json {
        return screen::print_json(&done);
    }
    let Collected { sessions, blobs, worktrees, checkpoints, kept } = done;
    kept.iter().for_each(|what| screen::note(format_args!("kept {what}")));
    screen::print(format_args!(
        "removed: checkpoints {checkpoints}, blobs {blobs}, worktrees {worktrees}, sessions {sessions}"
    ))
}
