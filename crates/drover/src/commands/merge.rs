//! `drover merge` and `discard`.
//!
//! A merge's `surprises` stop it unless it is forced, as a huge new file does, and its `kept` are the files that git
//! ignores, which are saved in `kept_in`. A change's `blockers`, such as a failed check, stop it in the same way.

use anyhow::{Result, bail};
use clap::Args;
use drover_client::{
    Client,
    protocol::{self, Change, ChangeDiff, ChangeStatus, MergePreview, Session, Worktree, WorktreeChange},
};

use crate::{
    changes::{self, PAST_VERBS},
    confirm::confirm,
    connect,
    exit::Exit,
    flags::folders::SessionChoice,
    proof,
    screen::{self, short_id, terminal_safe},
    watch::{
        self, Followed, WatchFlags, Watched,
        goal::{Ending, Goal},
        report,
    },
};

/// How many files a merge lists, unless it is a dry run.
const MAX_LISTED: usize = 50;

#[derive(Args)]
#[command(after_help = "\
Examples:
  drover merge --dry-run  Show what this folder's latest session would merge
  drover merge ID         Merge that session's work into the branch that it came from")]
pub struct Merge {
    #[command(flatten)]
    which: SessionChoice,
    /// Show what would be merged, without merging
    #[arg(long, conflicts_with_all = ["json", "wait"])]
    dry_run: bool,
    /// Merge despite a failed or stale check, a warning such as a huge file, or work that would be left out
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    watch: WatchFlags,
}

impl Merge {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client().await?;
        // A merge that was left in the queue may have landed since.
        if let Some(change) = closed_change(&client, &self.which).await
            && change.status == ChangeStatus::Merged
        {
            screen::note(format_args!("{} is already merged", change.branch));
            return Ok(Exit::Done);
        }
        let (session, worktree) = self.which.with_worktree(&client).await?;
        let id = session.id.clone();
        let after = watch::last_event_position(&client, &id).await?;
        // A child's worktree is no change of its own, and is merged with no queue.
        let change = if session.parent_id.is_none() { Some(client.change(&id).await?.change) } else { None };
        let is_queued = change.as_ref().is_some_and(|change| change.merge.is_some());
        let mut preview = MergePreview::default();
        if self.dry_run || !is_queued {
            preview = preview_merge(&client, &session, change.as_ref()).await?;
            self.show_preview(&preview)?;
            self.refuse_unless_forced(&preview, change.as_ref())?;
        }
        if self.dry_run {
            return end_dry_run(&preview, &worktree);
        }
        let asked = protocol::Merge { force: self.force, tree: preview.tree.clone() };
        let mut target = Followed::from_position(Goal::Closed, after, session);
        let watched = if change.is_none() {
            follow_beside(&client, &self.watch, &target, client.merge_worktree_with(&id, &asked)).await?
        } else {
            if is_queued && !self.force {
                screen::note("it is already in the merge queue");
            } else {
                client.queue_merge(&id, &asked).await?;
                target.has_requested = !is_queued;
            }
            self.watch.follow(&client, &target, watch::ctrl_c_signals()?).await?
        };
        let place = match change.and_then(|change| change.pull_request) {
            Some(pull_request) => pull_request.repository.path,
            None => worktree.origin.clone(),
        };
        report_merge(watched, &short_id(id.as_str()), &worktree.branch, &place, &preview)
    }

    fn show_preview(&self, preview: &MergePreview) -> Result<()> {
        if !self.watch.json {
            list_files(&preview.changes, if self.dry_run { usize::MAX } else { MAX_LISTED })?;
        }
        preview.surprises.iter().for_each(screen::warn);
        Ok(())
    }

    fn refuse_unless_forced(&self, preview: &MergePreview, change: Option<&WorktreeChange>) -> Result<()> {
        let into = &preview.into;
        // While it is being worked on, its checks say nothing yet.
        if let Some(change) = change.filter(|change| change.status != ChangeStatus::Working) {
            change.warnings.iter().for_each(|warning| screen::warn(&warning.text));
            change.blockers.iter().for_each(screen::warn);
            if !change.blockers.is_empty() && !self.force {
                let id = short_id(change.session_id.as_str());
                bail!(
                    "nothing was merged into {into}. To check it again, run `drover check {id}`; to merge it anyway, \
                     add --force"
                );
            }
        }
        if !preview.surprises.is_empty() && !self.force {
            bail!("nothing was merged into {into}. To merge it anyway, add --force");
        }
        Ok(())
    }
}

/// The change of the session whose id was given, if that session has no worktree any more.
async fn closed_change(client: &Client, which: &SessionChoice) -> Option<WorktreeChange> {
    let session = client.session(which.id()?).await.ok().filter(|session| session.worktree.is_none())?;
    Some(client.change(&session.id).await.ok()?.change)
}

/// What a merge would bring. A pull request is merged on its forge, so the user's own repository says nothing about it.
async fn preview_merge(client: &Client, session: &Session, change: Option<&WorktreeChange>) -> Result<MergePreview> {
    match change {
        Some(WorktreeChange { pull_request: Some(_), base, .. }) => {
            let ChangeDiff { tree, diff } = client.change_diff(&session.id).await?;
            let into = base.clone().unwrap_or_default();
            Ok(MergePreview { into, tree: Some(tree), changes: diff.changes, ..MergePreview::default() })
        }
        _ => Ok(client.preview_merge(&session.id).await?),
    }
}

fn list_files(files: &[Change], most: usize) -> Result<()> {
    for file in files.iter().take(most) {
        let line = format!("{:<10}{}", changes::verb(file, PAST_VERBS), file.path);
        screen::print(terminal_safe(&line).replace('\n', "\\n"))?;
    }
    if files.len() > most {
        screen::note(format_args!("and {} more; --dry-run lists all", files.len() - most));
    }
    Ok(())
}

fn end_dry_run(preview: &MergePreview, worktree: &Worktree) -> Result<Exit> {
    let MergePreview { into, conflicts, commits, kept, kept_in, .. } = preview;
    if !conflicts.is_empty() {
        let paths = conflicts.join(", ");
        bail!(
            "{} conflicts with {into} in {paths}. If you merge, the agent resolves the conflicts first",
            worktree.branch
        );
    }
    let count = if *commits > 0 { format!("; commits: {commits}") } else { String::new() };
    screen::note(format_args!("this would be merged into {into}{count}"));
    if !kept.is_empty() {
        screen::note(kept_line(kept, kept_in, "would be"));
    }
    Ok(Exit::Done)
}

/// Says how a merge has ended. `place` is the folder, or the repository on a forge, whose branch was to get the work.
fn report_merge(watched: Watched, id: &str, branch: &str, place: &str, preview: &MergePreview) -> Result<Exit> {
    let last_warning = watched.last_warning.as_deref();
    let stays = format!("it stays in the merge queue; to follow it again, run `drover merge {id}`");
    match watched.ending {
        Ending::Closed(closed) if closed.merged => {
            let into = closed.into.as_ref().unwrap_or(&preview.into);
            screen::note(format_args!("merged {branch} into the branch {into} of {place}"));
            if let Some(kept_in) = &closed.kept_in {
                screen::note(kept_line(&preview.kept, kept_in, "were"));
            }
            Ok(Exit::Done)
        }
        Ending::Stopped(reason) => {
            let what = format!("Nothing was merged, and the work is still on the branch {branch}");
            bail!(report::with_reason(&what, &reason, last_warning))
        }
        Ending::NotRemoved(reason) => {
            screen::warn(report::with_reason("it is merged, but its worktree was not removed", &reason, last_warning));
            Ok(Exit::Done)
        }
        Ending::HeldUp(reason) => {
            screen::error(report::with_reason("the merge is blocked", &reason, last_warning));
            screen::note(stays);
            Ok(Exit::Failed)
        }
        Ending::NeedsAnswer => {
            screen::note(stays);
            Ok(Exit::Waiting)
        }
        Ending::Left => {
            screen::note(format_args!("\n{stays}; to remove it from the queue, run `drover sessions interrupt {id}`"));
            Ok(Exit::Interrupted)
        }
        Ending::Closed(_) | Ending::Blocked | Ending::Turn(_) | Ending::Settled(_) => {
            bail!("{branch} was discarded instead of being merged")
        }
    }
}

/// Says where the files are that a merge leaves out, and names those that are known.
fn kept_line(kept: &[String], kept_in: &str, verb: &str) -> String {
    let mut names: Vec<_> = kept.iter().take(MAX_LISTED).map(|name| format!("\"{name}\"")).collect();
    if kept.len() > MAX_LISTED {
        names.push(format!("and {} more", kept.len() - MAX_LISTED));
    }
    let names = if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) };
    format!("the files that git does not track {verb} moved to {kept_in} instead of being merged{names}")
}

/// Throws a session's worktree away. It asks first, unless `yes`.
pub async fn discard(which: SessionChoice, yes: bool) -> Result<Exit> {
    let client = connect::client().await?;
    if let Some(change) = closed_change(&client, &which).await
        && proof::can_be_dismissed(&change)
    {
        // It has ended, and waits only to tell where its work is kept. So nothing can be lost.
        client.discard_worktree(&change.session_id).await?;
        screen::note("the change was removed from the inbox; no branch was deleted");
        return Ok(Exit::Done);
    }
    let (session, worktree) = which.with_worktree(&client).await?;
    let id = session.id.clone();
    let change = client.change(&id).await.ok().map(|detail| detail.change);
    let pull_request = change.filter(|change| change.status.is_open()).and_then(|change| change.pull_request);
    let closing = pull_request.as_ref().map(|open| format!(", and close {}", open.url)).unwrap_or_default();
    confirm(&format!("Discard {} and all its work{closing}?", worktree.branch), yes).await?;
    let target = Followed::from_position(Goal::Closed, watch::last_event_position(&client, &id).await?, session);
    let watched = follow_beside(&client, &WatchFlags::default(), &target, client.discard_worktree(&id)).await?;
    let last_warning = watched.last_warning.as_deref();
    match watched.ending {
        Ending::Stopped(reason) | Ending::HeldUp(reason) | Ending::NotRemoved(reason) => {
            bail!(report::with_reason("its worktree was not removed", &reason, last_warning))
        }
        Ending::NeedsAnswer => Ok(Exit::Waiting),
        Ending::Left => Ok(Exit::Interrupted),
        Ending::Closed(_) | Ending::Turn(_) | Ending::Settled(_) | Ending::Blocked => {
            screen::note(format_args!("discarded {}", worktree.branch));
            if let Some(open) = &pull_request {
                screen::note(format_args!("{} is being closed; if that fails, the inbox will show it", open.url));
            }
            Ok(Exit::Done)
        }
    }
}

/// Follows the session beside a request that is answered only once the worktree has gone. Its teardown may take long,
/// or need an approval.
async fn follow_beside(
    client: &Client,
    flags: &WatchFlags,
    target: &Followed,
    request: impl Future<Output = Result<Session, drover_client::Error>>,
) -> Result<Watched> {
    let interrupts = watch::ctrl_c_signals()?;
    tokio::select! {
        Err(refused) = request => Err(refused.into()),
        watched = flags.follow(client, target, interrupts) => watched,
    }
}
