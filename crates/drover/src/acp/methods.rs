//! The methods that an editor may call.
//!
//! `env_inherited` says that `env` is this process's whole environment, whose secrets sandboxed commands do not get.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse,
        ListSessionsRequest, ListSessionsResponse, LoadSessionRequest, LoadSessionResponse, McpCapabilities,
        NewSessionRequest, NewSessionResponse, PromptCapabilities, PromptResponse, SessionCapabilities, SessionInfo,
        SessionListCapabilities, SessionMode, SessionModeState, SetSessionModeRequest, SetSessionModeResponse,
    },
};
use anyhow::Result;
use drover_client::{
    Client,
    protocol::{
        LeaveReason, Mode, NewSession, Session, SessionId, SessionPatch, SessionQuery, Status, Update, VERSION,
    },
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::JoinSet,
};

use super::{
    commands::Commands,
    editor::{Editor, acp_id},
    files::Folder,
    follow::Follower,
    params::{Prompt, read, read_without_servers, session_id},
    servers,
    updates::{Translator, agent_thought},
};
use crate::{connect, exit::usage_error, flags::values::parse_choice, leave::leave, screen::warn, variables};

/// A lock that keeps requests in the order in which they came. A request holds it until it has reached the server.
pub type OrderGuard = OwnedMutexGuard<()>;

/// The settings of new sessions.
pub struct Defaults {
    pub agent: Option<String>,
    pub model: Option<String>,
    pub mode: Option<Mode>,
}

/// Each method connects to the server anew, since a server in the background exits when it has long been idle.
pub struct Methods {
    defaults: Defaults,
    editor: Arc<Editor>,
    /// The task that follows each session whose turn was open when it was loaded. The next prompt takes over from it.
    followers: Mutex<HashMap<SessionId, JoinSet<()>>>,
    /// The sessions that the editor has sent a prompt to.
    prompted: Mutex<HashSet<SessionId>>,
    commands: Arc<Commands>,
    /// The warnings that wait for the reply to `session/new` or `session/load`.
    warnings: Mutex<HashMap<SessionId, Vec<String>>>,
}

impl Methods {
    pub fn new(defaults: Defaults, editor: Arc<Editor>) -> Self {
        let commands = Commands::new(editor.clone());
        Self {
            defaults,
            editor,
            followers: Mutex::default(),
            prompted: Mutex::default(),
            commands,
            warnings: Mutex::default(),
        }
    }

    /// Ends the editor's sessions for their hooks, since it has gone.
    pub async fn leave_sessions(&self) {
        let Ok(client) = Client::from_env() else { return };
        let prompted = self.prompted.lock().await;
        join_all(prompted.iter().map(|id| leave(&client, id, LeaveReason::Other))).await;
    }

    /// Gives the method's result, or `None` if the method is unknown.
    pub async fn call(&self, method: &str, params: &Value, order: Option<OrderGuard>) -> Result<Option<Value>> {
        let servers = params["mcpServers"].as_array().map(Vec::as_slice);
        Ok(Some(match method {
            "initialize" => json!(self.initialize(read(params)?)),
            "session/new" => json!(self.new_session(read_without_servers(params)?, servers).await?),
            "session/load" => json!(self.load_session(read_without_servers(params)?, servers).await?),
            "session/list" => json!(list_sessions(read::<Option<_>>(params)?.unwrap_or_default()).await?),
            "session/prompt" => json!(self.prompt(read(params)?, order).await?),
            "session/cancel" => {
                cancel(read(params)?).await?;
                json!({})
            }
            "session/set_mode" => json!(set_mode(read(params)?).await?),
            _ => return Ok(None),
        }))
    }

    /// Sends what the editor can take only once it has a call's `result`, which may be its first word of the session.
    pub async fn after_reply(&self, method: &str, params: &Value, result: &Value) {
        let id = match method {
            "session/new" => result["sessionId"].as_str(),
            // The turn may have written a command or a skill.
            "session/load" | "session/prompt" => params["sessionId"].as_str(),
            _ => None,
        };
        let Some(id) = id.map(SessionId::from) else { return };
        let warnings = self.warnings.lock().await.remove(&id);
        for warning in warnings.unwrap_or_default() {
            self.editor.update(&id, agent_thought(&format!("Warning: {warning}\n")));
        }
        if let Ok(client) = connect::client().await {
            self.commands.watch(client, id).await;
        }
    }

    /// Gives a session the editor's MCP servers. The session can be used without them, so a failure is only a warning.
    async fn set_servers(&self, client: &Client, id: &SessionId, listed: &[Value]) {
        let replaced = servers::replace(client, id, listed).await;
        let warnings =
            replaced.unwrap_or_else(|error| vec![format!("the editor's MCP servers cannot be set: {error}")]);
        for warning in &warnings {
            warn(warning);
        }
        self.warnings.lock().await.insert(id.clone(), warnings);
    }

    fn initialize(&self, request: InitializeRequest) -> InitializeResponse {
        let takes_forms = request.client_capabilities.elicitation.is_some_and(|offered| offered.form.is_some());
        self.editor.takes_forms.store(takes_forms, Ordering::Relaxed);
        let capabilities = AgentCapabilities::new()
            .load_session(true)
            .mcp_capabilities(McpCapabilities::new().http(true))
            .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
            .session_capabilities(SessionCapabilities::new().list(SessionListCapabilities::new()));
        InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(Implementation::new("drover", VERSION))
    }

    async fn new_session(&self, request: NewSessionRequest, servers: Option<&[Value]>) -> Result<NewSessionResponse> {
        let new = NewSession {
            agent: self.defaults.agent.clone(),
            model: self.defaults.model.clone(),
            mode: self.defaults.mode,
            ..NewSession::new(&*request.cwd.to_string_lossy())
        };
        let client = connect::client().await?;
        let session = client.create_session(&new).await?;
        if let Some(listed) = servers.filter(|listed| !listed.is_empty()) {
            self.set_servers(&client, &session.id, listed).await;
        }
        Ok(NewSessionResponse::new(acp_id(&session.id)).modes(modes(&session)))
    }

    /// Replays the session's log to the editor, and follows its turn if that is open.
    async fn load_session(
        &self,
        request: LoadSessionRequest,
        servers: Option<&[Value]>,
    ) -> Result<LoadSessionResponse> {
        let client = connect::client().await?;
        let id = session_id(&request.session_id);
        let session = client.session(&id).await?;
        if let Some(listed) = servers {
            self.set_servers(&client, &id, listed).await;
        }
        self.commands.forget(&id).await;
        let folder = Folder::of(&client, &session);
        let mut translator = Translator::for_replay(folder.clone());
        let mut after = 0;
        loop {
            let events = client.events(&id, after).await?.items;
            let Some(last) = events.last() else { break };
            after = last.seq;
            for event in events {
                for update in translator.translate(&Update::Event(event)) {
                    self.editor.update(&id, update);
                }
            }
        }
        if session.status != Status::Idle {
            let follower = Follower::new(self.editor.clone(), client, id.clone(), folder);
            let mut task = JoinSet::new();
            // No request waits for this turn, so its outcome has nowhere to go.
            task.spawn(async move { drop(follower.follow(after, None).await) });
            self.followers.lock().await.insert(id, task);
        }
        Ok(LoadSessionResponse::new().modes(modes(&session)))
    }

    async fn prompt(&self, prompt: Prompt, order: Option<OrderGuard>) -> Result<PromptResponse> {
        let mut message = prompt.message()?;
        let client = connect::client().await?;
        let id = session_id(&prompt.session_id);
        let session = client.session(&id).await?;
        // This refuses the prompt if a variable here, such as `OPENAI_BASE_URL`, gives the provider an address that the
        // server lacks. The prompt would go to the provider's public API instead.
        connect::check_session_address(&client, Some(session.agent.as_str()), session.model.as_deref()).await?;
        // It is `None` unless the session works on this machine.
        message.env = variables::for_environment(&client, &session.environment);
        message.env_inherited = message.env.is_some();
        self.followers.lock().await.remove(&id);
        self.prompted.lock().await.insert(id.clone());
        let sent = client.send_message(&id, &message).await?;
        drop(order);
        let folder = Folder::of(&client, &session);
        let stop_reason =
            Follower::new(self.editor.clone(), client, id, folder).follow(sent.after, Some(sent.id)).await?;
        Ok(PromptResponse::new(stop_reason))
    }
}

async fn list_sessions(request: ListSessionsRequest) -> Result<ListSessionsResponse> {
    let query = SessionQuery {
        cwd: request.cwd.map(|cwd| cwd.display().to_string()),
        after: request.cursor,
        ..SessionQuery::default()
    };
    let page = connect::client().await?.sessions(&query).await?;
    let describe = |session: Session| {
        SessionInfo::new(acp_id(&session.id), session.cwd)
            .title(session.title)
            .updated_at(session.updated_at.to_string())
    };
    Ok(ListSessionsResponse::new(page.items.into_iter().map(describe).collect()).next_cursor(page.next))
}

async fn cancel(request: CancelNotification) -> Result<()> {
    connect::client().await?.interrupt(&session_id(&request.session_id)).await?;
    Ok(())
}

async fn set_mode(request: SetSessionModeRequest) -> Result<SetSessionModeResponse> {
    let mode = parse_choice(&request.mode_id.0).map_err(usage_error)?;
    let patch = SessionPatch { mode: Some(mode), ..SessionPatch::default() };
    connect::client().await?.update_session(&session_id(&request.session_id), &patch).await?;
    Ok(SetSessionModeResponse::new())
}

fn modes(session: &Session) -> SessionModeState {
    let all = [Mode::ReadOnly, Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full];
    let available = all.iter().map(|mode| SessionMode::new(mode.to_string(), mode.to_string())).collect();
    SessionModeState::new(session.mode.to_string(), available)
}
