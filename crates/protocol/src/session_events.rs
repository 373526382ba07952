//! The events that record a session's settings and its title.
//!
//! The settings are those of `NewSession`, as they were resolved: `env` names the caller's encrypted variables,
//! `add_dirs` are further folders of the workspace, `environments` are its folders on other machines, and `tools` are
//! those that the caller brings. A [`WorkflowSnapshot`] is the copy of a workflow that a run works from.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Declaration, Effort, Folder, Lineage, Mode, NewSchedule, SecretId, Usage, WorkflowSnapshot, Worktree};

/// The first event of every session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionCreated {
    pub cwd: String,
    /// The top of the main checkout of the repository that holds its folder. Left out if that is the folder itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub agent: String,
    pub environment: String,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Names the caller's environment variables, which are kept encrypted beside the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<SecretId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<String>,
    /// The session's folders in further environments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<Folder>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<Folder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    /// The tools that the caller brings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Declaration>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub lineage: Lineage,
    /// The copy of the workflow that it works from, if the session is a workflow's run.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub workflow: Option<WorkflowSnapshot>,
    /// The schedule's definition, if this log is a schedule's and not a session's.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub schedule: Option<Box<NewSchedule>>,
}

#[cfg(feature = "internal")]
impl SessionCreated {
    /// The top of the repository that the session works on, or else the folder that it was made for.
    pub fn project_folder(&self) -> &str {
        let origin = self.worktree.as_ref().map(|worktree| &worktree.origin);
        self.project.as_ref().or(origin).unwrap_or(&self.cwd)
    }

    /// The ids of the session's environments, each once, with its main one first.
    pub fn environment_ids(&self) -> Vec<String> {
        let mut ids = vec![self.environment.clone()];
        for folder in &self.environments {
            if !ids.contains(&folder.environment) {
                ids.push(folder.environment.clone());
            }
        }
        ids
    }

    /// The folders that count as the workspace in one of the session's environments, the working folder first.
    pub fn workspace(&self, environment: &str) -> Vec<String> {
        let mut folders = Vec::new();
        if environment == self.environment {
            folders.push(self.cwd.clone());
            if let Some(worktree) = &self.worktree {
                folders.push(worktree.path.clone());
            }
            folders.extend_from_slice(&self.add_dirs);
        }
        for folder in &self.environments {
            if folder.environment == environment {
                folders.push(folder.path.clone());
            }
        }
        folders
    }
}

/// The settings that are named have changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionUpdated {
    /// The widest mode that it can now have, since its parent's mode has been narrowed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "ceiling")]
    pub max_mode: Option<Mode>,
    /// The new agent. If `model` is left out with it, the session has no model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_dirs: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roots: Option<Vec<Folder>>,
}

/// The events before this one came from an export.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionImported {}

/// The model is being asked for a title. `POST /sessions/{id}/title` asks again: 202 and the [`Session`], or 409 if the
/// user gave the title.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TitleRequested {
    /// The number of this request among the session's requests for a title.
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TitleSet {
    pub title: String,
    pub source: TitleSource,
    /// Why the model gave no title. The event then repeats the title that the session had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the model call for the title used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum TitleSource {
    /// Never replaced, except by the user.
    User,
    Model,
    /// The start of the first message.
    Plain,
}
