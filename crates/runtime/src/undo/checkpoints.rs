//! Taking, comparing and restoring the checkpoints of a session's folders, wherever they are.

use std::{path::Path, sync::Arc};

use drover_exec::{Comparison, Saved};
use drover_protocol::{Checkpoint, Folder, SessionCreated, SessionId};
use futures_util::future::join_all;

use crate::{Result, environments::Snapshot, site::Site, sites::Sites};

pub(crate) struct Checkpoints {
    pub sites: Sites,
    pub snapshot: Arc<Snapshot>,
    pub session: SessionId,
    pub own: SessionCreated,
}

impl Checkpoints {
    /// Gives one for each folder, and a warning for each that could not be taken.
    pub async fn take(self) -> (Vec<Checkpoint>, Vec<String>) {
        let take = async |folder: &Folder| {
            let (site, saved) = self.saved(folder).await?;
            site.executor.checkpoint(saved).await.map_err(|error| site.failure(error))
        };
        let (folders, mut warnings) = (self.folders(), Vec::new());
        let wanted = folders.iter().filter(|_| self.snapshot.settings.agent.checkpoints);
        let mut taken = join_all(wanted.map(take)).await.into_iter();
        let checkpoint = |folder: Folder| {
            let warn =
                |error| warnings.push(format!("changes to {} in this turn cannot be undone: {error}", folder.path));
            Checkpoint { id: taken.next().and_then(|id| id.map_err(warn).ok()), folder }
        };
        (folders.into_iter().map(checkpoint).collect(), warnings)
    }

    pub async fn compare(&self, folder: &Folder, id: String, since: Option<String>, patch: bool) -> Result<Comparison> {
        let (site, saved) = self.saved(folder).await?;
        site.executor.compare(saved, id, since, patch).await.map_err(|error| site.failure(error))
    }

    /// Takes each folder as it is to be and as it was found, and gives warnings.
    pub async fn restore(self, folders: Vec<(Checkpoint, Checkpoint)>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (Checkpoint { folder, id: target, .. }, found) in folders {
            let Some((target, found)) = target.zip(found.id) else { continue };
            let restored = async {
                let (site, saved) = self.saved(&folder).await?;
                site.executor.restore(saved, target, found).await.map_err(|error| site.failure(error))
            };
            warnings.extend(
                restored.await.unwrap_or_else(|error| vec![format!("{} was not restored: {error}", folder.path)]),
            );
        }
        warnings
    }

    /// A folder within another of them is saved with that one.
    fn folders(&self) -> Vec<Folder> {
        let mut folders = Vec::new();
        for environment in self.own.environment_ids() {
            let mut paths = self.own.workspace(&environment);
            paths.sort_by(|one, other| Path::new(one).cmp(Path::new(other)));
            paths.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));
            folders.extend(paths.into_iter().map(|path| Folder::new(&environment, path)));
        }
        folders
    }

    async fn saved(&self, folder: &Folder) -> Result<(Site, Saved)> {
        let site = self.sites.of(&self.snapshot, &self.session, &self.own, &folder.environment).await?;
        let site = Site { workspace: vec![folder.path.clone()], ..site };
        let ground = site.survey_without_rules().await?.ground;
        Ok((site, Saved { folder: folder.path.clone().into(), private: ground.bounds.private() }))
    }
}
