//! Diffs and rewinds: showing a session's file changes, and taking turns back.
//!
//! A plan's `shortfall` says why a rewind would be incomplete. A `partial` rewind goes ahead all the same. A forced one
//! also takes back changes that may be somebody else's.
//!
//! A turn *stands* until it is undone. `copies` are the folders that hold what a rewind has overwritten. `seen` lets
//! the session refuse if a turn has begun since the plan was made.

use drover_environments::Checkpoints;
use drover_protocol::{Diff, EventData, FilesRestored, Rewind, RewindStarted, SessionId, Status};
use drover_requests::{Error, Result, Seed};
use drover_session::{Command, Refusal, State};

use super::Sessions;

impl Sessions {
    pub(crate) fn checkpoints(&self, id: &SessionId, state: &State) -> Checkpoints {
        Checkpoints::new(self.workspaces.clone(), self.environments.snapshot(), id.clone(), state)
    }

    /// What the session has done to the files from that turn on, or in all turns.
    ///
    /// The checkpoints say that. In a worktree, git is asked too, since a rebase may have brought other people's
    /// changes.
    pub async fn diff(&self, id: &str, turn: Option<u32>) -> Result<Diff> {
        let (id, state) = self.replay(id).await?;
        let checkpoints = self.checkpoints(&id, &state);
        // `files` selects the checkpoints of those turns.
        let files = state.files_since(turn)?;
        if state.settings.worktree.is_none() {
            return checkpoints.diff(&files, None).await;
        }
        let checkout = self.checkout(&id, &state).await?;
        // `by_git` is the worktree's difference from its base branch. `has_new_base` says whether it has taken in other
        // people's commits.
        let (by_git, has_new_base) = match checkout.diff().await {
            Err(error @ Error::Unreachable(_)) => return Err(error),
            Err(error) => {
                let mut diff = checkpoints.diff(&files, None).await?;
                diff.warnings.push(format!("git cannot compare the worktree with its branch: {error}"));
                return Ok(diff);
            }
            Ok(compared) => compared,
        };
        if turn.is_some_and(|turn| turn > 1) {
            let mut diff = checkpoints.diff(&files, None).await?;
            let caution = "the worktree includes other people's commits; if they change a file that the session also changed, \
                 this diff may show both changes";
            if has_new_base {
                drop_others_files(&mut diff, &checkpoints.mask(by_git).await?, &checkout.folder());
                diff.warnings.push(caution.to_owned());
            }
            return Ok(diff);
        }
        // Only git knows which of the changes a rebase has brought. So the checkpoints are asked only for what git does
        // not show: the files outside the worktree, and those that it ignores. `mask` hides the known secrets.
        let by_git = checkpoints.mask(by_git).await?;
        let outside_worktree = checkpoints.diff(&files, Some(&checkout.folder())).await?;
        Ok(Diff {
            changes: [by_git.changes, outside_worktree.changes].concat(),
            patch: by_git.patch + &outside_worktree.patch,
            warnings: [by_git.warnings, outside_worktree.warnings].concat(),
            ..outside_worktree
        })
    }

    /// Takes back a turn and all later ones, or with `undo` the latest rewind. Returns once the files are restored.
    pub async fn rewind(&self, id: &str, asked: Rewind, seed: Seed) -> Result<Diff> {
        let Rewind { turn, undo, dry_run, force, partial } = asked;
        let (id, state) = self.replay(id).await?;
        let request = format!("{:032x}", seed.0);
        if state.has_made_rewind(&request) {
            return self.reply_to_repeated_rewind(&id).await;
        }
        let turn = match (turn, undo) {
            (Some(_), true) => return Err(Error::invalid("bad_rewind", "give a turn, or undo, but not both")),
            (None, false) => Some(state.last_turn_to_undo().ok_or(Refusal::NothingTo("rewind".into()))?),
            _ => turn,
        };
        if state.status() != Status::Idle {
            return Err(Refusal::NotIdle.into());
        }
        let mut plan = self.checkpoints(&id, &state).plan_rewind(&state.files_to_take_back(turn)?, force).await?;
        let files_only_warning = (undo && !state.can_undo_conversation())
            .then(|| "a turn has started since that rewind, so only its files are restored".to_owned());
        if dry_run {
            plan.warnings.extend(files_only_warning);
            return Ok(plan);
        }
        if !partial && let Some(why) = &plan.shortfall {
            let more =
                if plan.can_force { "A forced rewind also undoes changes that may be someone else's. " } else { "" };
            let detail = format!(
                "nothing was rewound: {why}. {more}A partial rewind undoes the conversation and the files that can be \
                 restored"
            );
            return Err(Error::Conflict { code: "incomplete_rewind", detail });
        }
        let asked = RewindStarted { turn, checkpoint: format!("{id}-r{request}"), id: request, force, partial };
        // `after` is the session's head before the command's events. It is `None` if there were none, as for a repeat.
        let Some(after) = self.actors.submit(&id, Command::Rewind { asked, seen: state.turns }).await?.after else {
            return self.reply_to_repeated_rewind(&id).await;
        };
        let FilesRestored { mut warnings, copies } = self.wait_for_restore(&id, after).await?;
        warnings.extend(files_only_warning);
        Ok(Diff { warnings, copies, ..plan })
    }

    /// The reply to a rewind request that is sent again. It waits, since the files may not be restored yet.
    async fn reply_to_repeated_rewind(&self, id: &SessionId) -> Result<Diff> {
        let latest = self.store.latest_events(id, &["rewind.started", "session.rewound"], None, 1).await?.items.pop();
        let FilesRestored { mut warnings, copies } =
            self.wait_for_restore(id, latest.ok_or_else(|| Error::no_session(id))?.seq).await?;
        warnings.push("this rewind was already done".into());
        Ok(Diff { warnings, copies, ..Diff::default() })
    }

    /// Waits until the rewind has ended.
    async fn wait_for_restore(&self, id: &SessionId, after: u64) -> Result<FilesRestored> {
        let end = |event| match event {
            EventData::FilesRestored(restored) => Some(Ok(restored)),
            EventData::RewindFailed(failed) => {
                let detail = format!("the rewind failed, and the conversation was not changed: {}", failed.reason);
                Some(Err(Error::Conflict { code: "rewind_failed", detail }))
            }
            _ => None,
        };
        self.wait_for_event(id, after, end).await
    }
}

/// Takes out of `diff` the files of the worktree in `folder` that a rebase has brought. `by_git` has those that differ
/// from the new base, which are the session's.
fn drop_others_files(diff: &mut Diff, by_git: &Diff, folder: &drover_protocol::Folder) {
    const HEADER: &str = "diff --git ";
    let is_others = |change: &mut drover_protocol::Change| {
        change.folder == *folder && !change.ignored && by_git.changes.iter().all(|own| own.path != change.path)
    };
    let endings: Vec<_> =
        diff.changes.extract_if(.., is_others).map(|change| format!(" b/{}\n", change.path)).collect();
    let mut is_kept = true;
    let mut patch = String::new();
    for line in diff.patch.split_inclusive('\n') {
        if line.starts_with(HEADER) {
            is_kept = endings.iter().all(|ending| !line.ends_with(ending));
        }
        if is_kept {
            patch += line;
        }
    }
    diff.patch = patch;
}
