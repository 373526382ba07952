//! The parameters of a Codex thread.
//!
//! A *thread* is Codex's conversation. The setup `is_restricted` if the policy or a hook may stop a call that the
//! sandbox would allow. `withheld` names the secret variables that commands must not get.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::gate::asks_about_everything;
use crate::{
    mcp,
    setup::{Sandbox, Setup},
};

/// The parameters of `thread/start`, or of `thread/resume`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadParams {
    pub cwd: String,
    approval_policy: String,
    approvals_reviewer: String,
    /// Overrides for the user's `config.toml`, by their dotted keys.
    pub config: Value,
    /// The name of a sandbox profile in `config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<String>,
    /// The name of one of Codex's built-in sandbox modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// The thread to resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exclude_turns: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic_tools: Option<Vec<DynamicTool>>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum DynamicTool {
    Function(mcp::Tool),
}

impl ThreadParams {
    pub fn new(setup: &Setup, resumed: Option<&str>) -> Self {
        let mut params = Self {
            cwd: setup.cwd.clone(),
            // `untrusted` has Codex ask about every call, and `on-request` only about those that leave its sandbox.
            approval_policy: if asks_about_everything(setup) { "untrusted" } else { "on-request" }.to_owned(),
            approvals_reviewer: "user".to_owned(),
            config: overrides(setup),
            permissions: None,
            sandbox: None,
            model: setup.gateway.as_ref().map(|gateway| gateway.model.clone()),
            thread_id: resumed.map(str::to_owned),
            exclude_turns: None,
            dynamic_tools: None,
        };
        match &setup.sandbox {
            Some(sandbox) => params.use_sandbox(sandbox),
            None => params.sandbox = Some("danger-full-access".to_owned()),
        }
        if resumed.is_some() {
            params.exclude_turns = Some(true);
        } else {
            params.dynamic_tools = Some(setup.tools.iter().map(|tool| DynamicTool::Function(tool.into())).collect());
        }
        params
    }

    /// Defines a profile, since Codex's built-in sandboxes let a command read everything, Drover's home included.
    fn use_sandbox(&mut self, sandbox: &Sandbox) {
        let mut filesystem = Map::new();
        filesystem.insert("/".to_owned(), "read".into());
        for (path, access) in &sandbox.path_access {
            filesystem.insert(path.display().to_string(), (*access).into());
        }
        self.permissions = Some("drover".to_owned());
        self.config["permissions.drover"] = json!({"filesystem": filesystem, "network": {"enabled": sandbox.network}});
        if !sandbox.withheld.is_empty() {
            // The variables are emptied, since a list of names to leave out would replace the user's own list.
            let emptied: Map<_, _> = sandbox.withheld.iter().map(|name| (name.clone(), "".into())).collect();
            self.config["shell_environment_policy.set"] = emptied.into();
            // A snapshot of the shell would bring them back.
            self.config["features.shell_snapshot"] = false.into();
        }
    }
}

fn overrides(setup: &Setup) -> Value {
    let mut config = json!({
        "features.request_permissions_tool": true,
        "features.default_mode_request_user_input": true,
        // A skill in the repository could name an MCP server to install.
        "features.skill_mcp_dependency_install": false,
        "features.write_stdin_approval": true,
        // Drover sends the repository's instructions.
        "project_doc_max_bytes": 0,
    });
    if setup.is_restricted {
        // Nothing tells Drover what is typed into a terminal in the sandbox. Without one, a command's input is closed.
        config["features.unified_exec_tty"] = false.into();
    }
    if !setup.skills.is_empty() {
        config["skills.config"] = setup.skills.iter().map(|path| json!({"path": path, "enabled": false})).collect();
    }
    if let Some(effort) = setup.effort {
        config["model_reasoning_effort"] = json!(effort);
    }
    config
}
