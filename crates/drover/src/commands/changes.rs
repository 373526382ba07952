//! `drover changes`, `check` and `pr`. A *change* is a session's work in a worktree.

use anyhow::{Result, bail};
use clap::Args;
use drover_client::{
    Client,
    protocol::{ChangeQuery, NewPullRequest, Session, SessionId, WorktreeChange},
};

use crate::{
    connect,
    exit::Exit,
    flags::folders::SessionChoice,
    proof,
    screen::{self, Format, short_id},
    watch::{
        self, Followed, WatchFlags,
        goal::{Ending, Goal},
        report,
    },
};

#[derive(Args)]
#[command(after_help = "\
Examples:
  drover changes        List the open changes
  drover changes ID     Show one change, with its checks and review
  drover changes --all  Include merged and discarded changes")]
pub struct Changes {
    /// Show this session's change in full, with its checks and review
    id: Option<SessionId>,
    /// Also list merged and discarded changes
    #[arg(long, conflicts_with = "id")]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl Changes {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        if let Some(id) = &self.id {
            return proof::print_whole(&client.change(id).await?, self.format);
        }
        let query = ChangeQuery { open: (!self.all).then_some(true), ..ChangeQuery::default() };
        let mut changes = proof::all_changes(&client, query).await?;
        if !self.all {
            let waiting = proof::waiting_changes(&client).await?;
            changes.extend(waiting.into_iter().filter(|change| !change.status.is_open()));
        }
        if self.format.json {
            return screen::print_json(&changes);
        }
        if changes.is_empty() {
            let what = if self.all { "no changes" } else { "no open changes" };
            screen::note(format_args!("{what}; to start one, run `drover run --worktree TASK`"));
        }
        proof::print_summaries(&changes)
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    which: SessionChoice,
    #[command(flatten)]
    watch: WatchFlags,
}

impl Check {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client().await?;
        let (session, _) = self.which.with_worktree(&client).await?;
        let request = async |id: &SessionId| client.check_change(id).await;
        let (change, last_warning) = match request_and_follow(&client, session, &self.watch, request).await? {
            Requested::Settled { change, last_warning } => (change, last_warning),
            Requested::Left(exit) => return Ok(exit),
        };
        let Some(check) = change.checks.iter().find(|check| !check.from_forge) else {
            bail!("the check has not run; `drover changes {}` shows why", short_id(change.session_id.as_str()));
        };
        if !self.watch.json {
            proof::print_check(check)?;
            report::show_next_steps(&change, last_warning.as_deref());
        }
        Ok(if check.passed && !check.stale && !check.pending { Exit::Done } else { Exit::Failed })
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  drover pr     Open a pull request for this folder's latest session
  drover pr ID  Open or update the pull request of that session")]
pub struct PullRequest {
    #[command(flatten)]
    which: SessionChoice,
    /// Publish despite warnings, such as a huge file, or commits of the base branch that are not pushed yet
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    watch: WatchFlags,
}

impl PullRequest {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client().await?;
        let (session, _) = self.which.with_worktree(&client).await?;
        let request = async |id: &SessionId| {
            client.open_pull_request(id, &NewPullRequest { force: self.force, tree: None }).await
        };
        match request_and_follow(&client, session, &self.watch, request).await? {
            Requested::Settled { change, last_warning } => {
                report::show_pull_request(&change, last_warning.as_deref(), self.watch.json)
            }
            Requested::Left(exit) => Ok(exit),
        }
    }
}

/// What has come of a request for a change.
enum Requested {
    /// Drover has done what it can. `last_warning` is the latest warning on the screen.
    Settled { change: Box<WorktreeChange>, last_warning: Option<String> },
    /// The command ends first, with this code, and the work goes on.
    Left(Exit),
}

/// Makes a request for a session's change, and shows what happens until the change has settled.
async fn request_and_follow(
    client: &Client,
    session: Session,
    flags: &WatchFlags,
    request: impl AsyncFnOnce(&SessionId) -> Result<WorktreeChange, drover_client::Error>,
) -> Result<Requested> {
    let id = session.id.clone();
    let after = watch::last_event_position(client, &id).await?;
    request(&id).await?;
    let target = Followed { has_requested: true, ..Followed::from_position(Goal::Settled, after, session) };
    let watched = flags.follow(client, &target, watch::ctrl_c_signals()?).await?;
    let settled = match watched.ending {
        Ending::NeedsAnswer => return Ok(Requested::Left(Exit::Waiting)),
        Ending::Left => {
            screen::note(format_args!(
                "\nthe work continues; to see its status, run `drover changes {}`",
                short_id(id.as_str())
            ));
            return Ok(Requested::Left(Exit::Interrupted));
        }
        Ending::Settled(settled) => settled,
        _ => None,
    };
    let change = report::settled_change(client, &id, settled).await?.into();
    Ok(Requested::Settled { change, last_warning: watched.last_warning })
}
