//! Telling the executor whose work a change to the files is, so that a rewind takes back that alone.

use drover_exec::{Access, Activity, Authorship, Sandbox};

use crate::{Call, Tools, call::Tool};

impl Tools {
    pub(crate) fn authorship(&self, may_write: bool) -> Authorship {
        Authorship { ancestors: self.ancestors.iter().map(ToString::to_string).collect(), may_write }
    }

    /// `None` if the command's sandbox keeps it from changing anything in the workspace.
    pub(crate) fn authorship_in(&self, sandbox: Option<&Sandbox>, may_write: bool) -> Option<Authorship> {
        let bounds = &self.ground.bounds;
        let opens_workspace = |(place, access): (&std::path::PathBuf, &Access)| {
            let mut roots = bounds.workspace.iter().chain(&bounds.git);
            *access == Access::Write && roots.any(|root| root.starts_with(place) || place.starts_with(root))
        };
        sandbox.is_none_or(|sandbox| sandbox.places.iter().any(opens_workspace)).then(|| self.authorship(may_write))
    }

    /// Whether it is a call to an MCP server that does not say that it only reads.
    pub async fn is_mcp_change(&self, call: &Call) -> bool {
        let Tool::McpCall { name, .. } = &call.tool else { return false };
        self.mcp_tool(name).await.is_ok_and(|(_, tool)| !tool.read_only)
    }

    /// Says that the session waits for a call that the executor does not run. With no turn, that call is over.
    pub async fn announce(&self, key: &str, turn: Option<u32>) -> Result<(), drover_exec::Error> {
        let activity = turn.map(|turn| Activity {
            session: self.session.to_string(),
            turn,
            cwd: self.cwd.clone(),
            authorship: self.authorship(true),
            is_in_background: false,
            approved_paths: Vec::new(),
            is_trusted: false,
        });
        self.executor.set_activity(key, activity).await
    }
}
