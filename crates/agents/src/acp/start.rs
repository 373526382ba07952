//! The requests that come before an ACP agent's first prompt: `initialize`, and then a new or a loaded session.
//!
//! The *side channel* is a pair of named pipes between the agent and Drover. `Thread` reports the agent's own id for
//! the conversation.

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        ClientCapabilities, ElicitationCapabilities, ElicitationFormCapabilities, ElicitationUrlCapabilities,
        Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest, McpServer, McpServerStdio,
        NewSessionRequest, NewSessionResponse,
    },
};
use drover_protocol::VERSION;
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::Acp;
use crate::{
    driver::{DriverOutput, Out, unreadable_text},
    json::read,
    mcp::SERVER_NAME,
    rpc,
    setup::Setup,
};

/// The methods of the requests, which are also their ids.
pub(super) const STARTUP_REQUEST_IDS: [&str; 3] = ["initialize", "session/new", "session/load"];

/// A script that joins its stdio to the side channel, and so serves as Drover's MCP server. It ends with its input.
const MCP_BRIDGE_SCRIPT: &str = r#"cat "$2" & cat > "$1"; kill $!"#;

/// The part of the reply to `initialize` that names the agent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    agent_info: AgentInfo,
}

#[derive(Deserialize)]
struct AgentInfo {
    name: String,
}

/// The first request.
pub(super) fn initialize() -> Value {
    let elicitation =
        ElicitationCapabilities::new().form(ElicitationFormCapabilities::new()).url(ElicitationUrlCapabilities::new());
    let params = InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(ClientCapabilities::new().elicitation(elicitation))
        .client_info(Implementation::new(SERVER_NAME, VERSION));
    rpc::request("initialize", "initialize", params)
}

/// The parameters of `session/new`: the folder, and Drover's MCP server if there are tools to offer.
pub(super) fn session_params(setup: &Setup) -> NewSessionRequest {
    let mut params = NewSessionRequest::new(&setup.cwd);
    if !setup.tools.is_empty() {
        let mut arguments = ["-c", MCP_BRIDGE_SCRIPT, "-"].map(str::to_owned).to_vec();
        arguments.extend(setup.side_channel_pipes.iter().map(|pipe| pipe.display().to_string()));
        params.mcp_servers.push(McpServer::Stdio(McpServerStdio::new(SERVER_NAME, "/bin/sh").args(arguments)));
    }
    params
}

impl Acp {
    /// Takes the result of one of the [`STARTUP_REQUEST_IDS`]. An error says why the agent cannot be used.
    pub(super) fn continue_starting(&mut self, step: &str, result: &Value, out: &mut Out) -> Result<(), String> {
        let explain = |error| unreadable_text(&format!("reply to {step}"), error);
        if step == "initialize" {
            // ACP's own type drops the whole `agentInfo` if it has no version.
            self.is_opencode =
                read(result).is_ok_and(|Named { agent_info }| agent_info.name.eq_ignore_ascii_case("opencode"));
            return self.open_session(read(result).map_err(explain)?, out);
        }
        // At this point `session` is set only if the agent was asked to load that earlier conversation.
        let session = match &self.session {
            Some(loaded) => loaded.clone(),
            None => read::<NewSessionResponse>(result).map_err(explain)?.session_id,
        };
        out.report(DriverOutput::Thread(session.to_string()));
        // A fresh agent remembers nothing of the session.
        out.report(DriverOutput::Ready { is_fresh: step == "session/new" });
        self.session = Some(session);
        self.is_ready = true;
        Ok(())
    }

    /// Notes what the agent supports, and asks it to load the earlier session or to make a new one.
    fn open_session(&mut self, agent: InitializeResponse, out: &mut Out) -> Result<(), String> {
        if agent.protocol_version != ProtocolVersion::V1 {
            return Err(format!(
                "it uses version {} of ACP, but Drover supports only version 1",
                json!(agent.protocol_version)
            ));
        }
        let params = self.session_params.take().ok_or("it replied to initialize twice")?;
        self.takes_images = agent.agent_capabilities.prompt_capabilities.image;
        if !agent.agent_capabilities.load_session {
            self.session = None;
        }
        out.send(match &self.session {
            Some(session) => {
                let load = LoadSessionRequest::new(session.clone(), params.cwd).mcp_servers(params.mcp_servers);
                rpc::request("session/load", "session/load", load)
            }
            None => rpc::request("session/new", "session/new", params),
        });
        Ok(())
    }
}
