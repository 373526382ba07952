//! A turn's files of instructions: finding them once for each environment, and those that a call brings in.

use std::{collections::HashMap, sync::Arc};

use drover_environments::{Workspace, WorkspaceInfo};
use drover_extensions::InstructionReader;
use drover_protocol::InstructionFile;
use drover_requests::Result;
use drover_session::LoadedInstructions;
use drover_tools::{CallAtWork, Instructions};
use futures_util::FutureExt;
use tokio::sync::OnceCell;

use super::ToolFactory;
use crate::agents;

/// What a turn has found, by environment.
#[derive(Clone, Default)]
pub(super) struct InstructionCache(Arc<parking_lot::Mutex<HashMap<String, Arc<Found>>>>);

type Found = OnceCell<Arc<Instructions>>;

impl InstructionCache {
    fn of(&self, environment: &str) -> Arc<Found> {
        self.0.lock().entry(environment.to_owned()).or_default().clone()
    }
}

impl ToolFactory {
    /// The instructions of a probed workspace.
    pub async fn instructions(&self, workspace: &Workspace, info: &WorkspaceInfo) -> Result<Arc<Instructions>> {
        let find = async || {
            let settings = &self.session_settings;
            // An agent that is not known fails its turn elsewhere.
            let agent = agents::external_settings(&self.snapshot.settings, &settings.agent).unwrap_or_default();
            let reader = InstructionReader {
                is_main: workspace.environment == settings.environment,
                is_reviewer: settings.lineage.is_reviewer,
                agent: agent.as_ref(),
                has_own_login: agent.is_some() && settings.model.is_none(),
            };
            // Every probe comes here, and seldom has to search, so the large future is kept out of its own.
            self.extensions.instructions(workspace, info, reader).boxed().await.map(Arc::new)
        };
        self.turn_cache.instructions.of(&workspace.environment).get_or_try_init(find).await.cloned()
    }

    /// The files that apply where a call works, and that are not `loaded` yet. A failure is a file with only a warning.
    pub async fn instructions_for_call(
        &self,
        environment: &str,
        call: CallAtWork<'_>,
        loaded: &LoadedInstructions,
    ) -> Vec<InstructionFile> {
        if !call.works_on_paths() {
            return Vec::new();
        }
        self.try_instructions_for_call(environment, call, loaded).await.unwrap_or_else(|error| {
            let warning = Some(format!("the instructions of a folder could not be read: {error}"));
            vec![InstructionFile { warning, ..InstructionFile::default() }]
        })
    }

    async fn try_instructions_for_call(
        &self,
        environment: &str,
        call: CallAtWork<'_>,
        loaded: &LoadedInstructions,
    ) -> Result<Vec<InstructionFile>> {
        let instructions = match self.turn_cache.instructions.of(environment).get() {
            Some(instructions) => instructions.clone(),
            None => {
                let workspace = self.workspace(environment).await?;
                self.instructions(&workspace, &self.probe(&workspace).await?).await?
            }
        };
        let (found, skills) = tokio::join!(
            instructions.for_call(call, |path, digest| loaded.has(path, digest), self.max_output_bytes()),
            self.skills_for_call(environment, &instructions, call, loaded),
        );
        let mut files = found.map_err(|error| drover_requests::Error::from_executor(environment, error))?;
        files.extend(skills?);
        if files.is_empty() {
            return Ok(files);
        }
        Ok(self.tools_at(self.workspace(environment).await?).await?.disclose_instructions(files))
    }

    /// The lists of the skills that apply where a call works, and that are not `loaded` yet.
    async fn skills_for_call(
        &self,
        environment: &str,
        instructions: &Instructions,
        call: CallAtWork<'_>,
        loaded: &LoadedInstructions,
    ) -> Result<Vec<InstructionFile>> {
        if environment != self.session_settings.environment || !self.allows("skill") {
            return Ok(Vec::new());
        }
        let cwd = instructions.cwd();
        let touched = instructions.touched_paths(call);
        let is_told = |path: &str| loaded.has(path, "");
        let folders = self.turn_cache.skills.folders_with_skills(self.main_executor()?, cwd, &touched, is_told).await;
        if folders.is_empty() && !self.turn_cache.skills.may_have_skill_for(cwd, &touched, is_told) {
            return Ok(Vec::new());
        }
        let mut lists = self.main_extensions().await?.local_skills(cwd, folders, &touched).await;
        lists.retain(|list| !is_told(&list.path));
        Ok(lists)
    }
}
