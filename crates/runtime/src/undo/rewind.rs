//! What has changed since a turn began, and putting it back.

use drover_exec::Difference;
use drover_protocol::{Change, ChangeKind, Checkpoint, Diff, EventData, Rewind, SessionId, SessionRewound, Status};
use drover_session::{Input, Refusal, State};

use super::Checkpoints;
use crate::{Error, Result, Seed, Sessions};

impl Sessions {
    /// Without a turn, since the first that stands.
    pub async fn diff(&self, id: &str, turn: Option<u32>) -> Result<Diff> {
        let (id, state) = self.replay(id).await?;
        let Some(turn) = turn.or(state.standing_turns().next()) else { return Ok(Diff::default()) };
        Ok(self.compare(&id, &state, Some(turn), true).await?.0)
    }

    pub async fn rewind(&self, id: &str, Rewind { turn, undo, dry_run, .. }: Rewind, seed: Seed) -> Result<Diff> {
        let ((id, state), request) = (self.replay(id).await?, format!("{:032x}", seed.0));
        if state.has_made_rewind(&request) {
            return self.rewound_before(&id).await;
        }
        let turn = match (turn, undo) {
            (Some(_), true) => return Err(Error::invalid("bad_rewind", "give a turn, or undo, but not both")),
            (None, false) => Some(state.standing_turns().next_back().ok_or(Refusal::Empty("rewind".into()))?),
            _ => turn,
        };
        if state.status() != Status::Idle {
            return Err(Refusal::NotIdle.into());
        }
        let (mut diff, before) = self.compare(&id, &state, turn, false).await?;
        if !dry_run {
            let input =
                Input::Rewind { rewound: SessionRewound { turn, before, id: Some(request) }, seen: state.turns };
            let Some(after) = self.actors.submit(&id, input).await?.after else {
                return self.rewound_before(&id).await;
            };
            diff.warnings.extend(self.restored(&id, after).await?);
        }
        Ok(diff)
    }

    /// The reply to a request that is sent again. Its files may still be on their way back.
    async fn rewound_before(&self, id: &SessionId) -> Result<Diff> {
        let latest = self.store.latest_events(id, &["session.rewound"], None, 1).await?.items.pop();
        let mut warnings = self.restored(id, latest.ok_or_else(|| Error::no_session(id))?.seq).await?;
        warnings.push("this rewind had been made already".into());
        Ok(Diff { warnings, ..Diff::default() })
    }

    /// Also gives the checkpoints of the present.
    async fn compare(
        &self,
        id: &SessionId,
        state: &State,
        turn: Option<u32>,
        patch: bool,
    ) -> Result<(Diff, Vec<Checkpoint>)> {
        let (sites, snapshot) = (self.sites.clone(), self.environments.snapshot());
        let checkpoints = Checkpoints { sites, snapshot, session: id.clone(), own: state.settings.clone() };
        let (mut diff, mut present) = (Diff::default(), Vec::new());
        let targets = state.files_before(turn)?;
        if targets.is_empty() {
            let why = match state.worktree_merged {
                Some(true) => "the session's worktree has been merged, so that work is git's to show and to revert",
                Some(false) => "the session's worktree has been discarded",
                None => "the session has no checkpoint from then",
            };
            diff.warnings.push(if patch { why.to_owned() } else { format!("{why}; the files are left as they are") });
        }
        for Checkpoint { folder, id, .. } in targets {
            // Nothing could bring back what an undo overwrites, so it spares whatever has been done since the rewind.
            let since = state
                .rewound_to()
                .iter()
                .find(|left| left.folder == folder && turn.is_none())
                .and_then(|left| left.id.clone());
            let compared = match id {
                Some(id) => checkpoints.compare(&folder, id, since, patch).await,
                None => Err(Error::internal("no checkpoint was taken")),
            };
            let mut compared = match compared {
                // This may pass, and the conversation must not go back without its files.
                Err(error @ Error::Unreachable(_)) => return Err(error),
                Err(error) => {
                    diff.warnings.push(format!("{} is left as it is: {error}", folder.path));
                    continue;
                }
                Ok(compared) => compared,
            };
            if patch {
                let site = self
                    .sites
                    .of(&checkpoints.snapshot, &checkpoints.session, &state.settings, &folder.environment)
                    .await?;
                let secrets = self.sites.secrets(&checkpoints.snapshot.settings, &site, &state.secrets).await?;
                compared.patch = secrets.apply(site.variables).masker.mask(&compared.patch);
            }
            diff.changes.extend(compared.changes.into_iter().map(|(path, difference)| {
                let kind = match difference {
                    Difference::Added => ChangeKind::Added,
                    Difference::Modified => ChangeKind::Modified,
                    Difference::Deleted => ChangeKind::Deleted,
                };
                Change { folder: folder.clone(), path, kind }
            }));
            diff.patch += &compared.patch;
            diff.warnings.extend(compared.warnings);
            present.push(Checkpoint { folder, id: Some(compared.to) });
        }
        Ok((diff, present))
    }

    /// Waits until the files are back, and gives the warnings.
    async fn restored(&self, id: &SessionId, mut after: u64) -> Result<Vec<String>> {
        let mut head = self.store.watch();
        loop {
            for event in self.store.events(id, after, u32::MAX).await?.items {
                after = event.seq;
                match event.data {
                    EventData::FilesRestored(restored) => return Ok(restored.warnings),
                    EventData::EventRemoved(_) => return Err(Error::no_session(id)),
                    _ => {}
                }
            }
            head.changed().await.map_err(|_| Error::Stopping)?;
        }
    }
}
