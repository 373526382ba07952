//! Finding a workspace's files of instructions, for a turn and for the inventory alike.

use drover_config::{AgentKind, ExternalAgentSettings, LOCAL, variable};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_protocol::{InstructionScope, InventoryItem, Variables};
use drover_requests::Result;
use drover_tools::{ClaudeSettingsDocument, InstructionSources, Instructions, OwnReading, ServerMachine};

use crate::Extensions;

/// Whom instructions are for. The default is the native agent, in a workspace that its session has not started in.
#[derive(Default)]
pub struct InstructionReader<'a> {
    /// Whether the session has started in the workspace.
    pub is_main: bool,
    pub is_reviewer: bool,
    pub agent: Option<&'a ExternalAgentSettings>,
    /// Whether that agent runs with the user's own login and settings.
    pub has_own_login: bool,
}

impl Extensions {
    pub async fn instructions(
        &self,
        workspace: &Workspace,
        info: &WorkspaceInfo,
        reader: InstructionReader<'_>,
    ) -> Result<Instructions> {
        let InstructionReader { is_main, is_reviewer, agent, has_own_login } = reader;
        let mut variables = self.users_variables(workspace).await?;
        if let Some(agent) = agent.filter(|_| has_own_login) {
            variables.extend(agent.env.clone());
        }
        let sources = InstructionSources {
            executor: workspace.executor.clone(),
            remote_environment: Some(workspace.environment.clone()).filter(|id| id != LOCAL),
            layout: info.layout.clone(),
            policy_context: info.access.policy_context.clone(),
            variables,
            server: ServerMachine {
                executor: workspace.local.clone(),
                home: self.home.clone(),
                variables: self.workspaces.keyring.variables.clone(),
            },
            claude_settings: claude_settings(info),
            own_reading: OwnReading {
                is_claude: agent.is_some_and(|agent| agent.kind == AgentKind::Claude),
                is_codex: agent.is_some_and(|agent| agent.kind == AgentKind::Codex),
                is_opencode: agent.is_some_and(ExternalAgentSettings::is_opencode),
                has_own_login,
            },
            is_main,
            is_reviewer,
        };
        Instructions::find(sources).await.map_err(|error| workspace.executor_error(error))
    }

    pub(crate) async fn instruction_inventory(
        &self,
        workspace: &Workspace,
        info: &WorkspaceInfo,
    ) -> Result<Vec<InventoryItem>> {
        let reader = InstructionReader { is_main: true, ..InstructionReader::default() };
        let instructions = self.instructions(workspace, info, reader).await?;
        instructions.inventory().await.map_err(|error| workspace.executor_error(error))
    }

    /// The variables that say where the user's files are on a workspace's machine.
    async fn users_variables(&self, workspace: &Workspace) -> Result<Variables> {
        match &workspace.variables {
            Some(variables) if variable(variables, "HOME").is_some() => Ok(variables.clone()),
            _ if workspace.environment == LOCAL => Ok(self.workspaces.keyring.variables.clone()),
            _ => workspace.executor.variables().await.map_err(|error| workspace.executor_error(error)),
        }
    }
}

/// The settings files that Claude Code would read. One that is broken has been warned of with its rules.
fn claude_settings(info: &WorkspaceInfo) -> Vec<ClaudeSettingsDocument> {
    let mut documents = Vec::new();
    for settings in info.claude_settings.iter().filter(|settings| !settings.is_superseded) {
        let Ok(document) = settings.document.clone() else { continue };
        let scope = if settings.file.is_managed {
            InstructionScope::Managed
        } else if settings.file.is_users {
            InstructionScope::User
        } else {
            InstructionScope::Project
        };
        documents.push(ClaudeSettingsDocument { path: settings.file.path.clone(), scope, document });
    }
    documents
}
