//! One connection to an MCP server, and the requests that go over it. A reconnect makes a new one.
//!
//! A server may answer a request by asking for a person's input. The request is then sent again with the answers; each
//! sending is a *round*.
//!
//! The `Dispatcher` passes a server's questions and progress to a call's `CallChannel`, a watch channel with that
//! call's state. `Failure::Refused` means that a request did not run, and `Failure::Unknown` that it may have.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    RoleClient, ServiceError,
    model::{ClientRequest, ProtocolVersion},
    service::{ClientCacheConfig, PeerRequestOptions, RequestHandle, RunningService},
    transport::streamable_http_client::StreamableHttpError,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Failure, READY_TIMEOUT, ServerSpec,
    dispatcher::{CallChannel, Dispatcher, ask_person},
    failure::{login_advice, root_cause},
    incoming::UNREADABLE,
    listings::Listings,
    skill_cache::SkillCache,
};

const MAX_PAGES: usize = 100;
const MAX_INPUT_ROUNDS: usize = 16;
const ROUND_PAUSE: Duration = Duration::from_millis(100);
/// How often the tools are listed again, in case the server does not say when they change. A turn tries a failed listing
/// of prompts or resources again as often.
pub const LIST_AGAIN_AFTER: Duration = Duration::from_mins(5);
/// The error code with which a server of protocol version 2025-11-25 says that a person must visit a page first.
const URL_REQUIRED: i32 = -32042;

#[derive(Clone, Debug)]
pub struct Tool {
    /// `mcp__SERVER__TOOL`.
    pub name: String,
    /// As the server spells it.
    pub name_on_server: String,
    pub description: String,
    pub parameters: Value,
    pub read_only: bool,
    /// Whether the tool says that it reaches beyond its server, as a web search does.
    pub open_world: bool,
}

#[derive(Debug, Deserialize)]
pub struct Prompt {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub arguments: Vec<Argument>,
}

#[derive(Debug, Deserialize)]
pub struct Argument {
    pub name: String,
    #[serde(default)]
    pub required: bool,
}

/// A server's tools, as they were last listed.
struct ToolList {
    tools: Arc<[Tool]>,
    listed_at: Instant,
}

pub struct Connection {
    pub name: String,
    /// What the server wants a model to know.
    pub instructions: String,
    pub(crate) capabilities: Value,
    pub(crate) skill_cache: SkillCache,
    listings: Listings,
    /// How many tool calls are under way, including those that wait for a person.
    open_calls: AtomicUsize,
    service: RunningService<RoleClient, Dispatcher>,
    spec: ServerSpec,
    tool_list: tokio::sync::Mutex<ToolList>,
    /// The `WWW-Authenticate` header with which the server last asked for a login.
    challenge: Arc<Mutex<Option<String>>>,
    lost: CancellationToken,
    _listening: Option<AbortOnDropHandle<()>>,
}

impl Connection {
    pub(crate) async fn new(
        spec: &ServerSpec,
        service: RunningService<RoleClient, Dispatcher>,
        challenge: Arc<Mutex<Option<String>>>,
    ) -> Result<Arc<Self>, String> {
        // The SDK's cache is off, since this type decides what is cached and for how long.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let info = service.peer_info().ok_or("it did not list its capabilities")?;
        let capabilities = json!(info.capabilities);
        let peer = service.peer().clone();
        let changed = service.service().tools_changed.clone();
        // In the revisions that have no `initialize`, a server tells of changes only to a client that listens for them.
        let must_listen =
            info.protocol_version >= ProtocolVersion::NO_INITIALIZE && capabilities["tools"]["listChanged"] == true;
        let listen = async move {
            while let Ok(mut changes) =
                peer.listen(serde_json::from_value(json!({"toolsListChanged": true})).unwrap_or_default()).await
            {
                while let Ok(Some(_)) = changes.next().await {
                    changed.store(true, SeqCst);
                }
                sleep(READY_TIMEOUT).await;
                changed.store(true, SeqCst);
            }
        };
        let connection = Self {
            name: spec.name.clone(),
            instructions: info.instructions.clone().unwrap_or_default(),
            capabilities,
            skill_cache: SkillCache::default(),
            listings: Listings::default(),
            open_calls: AtomicUsize::new(0),
            service,
            spec: spec.clone(),
            tool_list: tokio::sync::Mutex::new(ToolList { tools: Arc::default(), listed_at: Instant::now() }),
            challenge,
            lost: CancellationToken::new(),
            _listening: must_listen.then(|| AbortOnDropHandle::new(tokio::spawn(listen))),
        };
        let tools = connection.list_tools().await.map_err(|why| format!("its tools cannot be listed: {why}"))?;
        connection.tool_list.lock().await.tools = tools;
        Ok(Arc::new(connection))
    }

    pub(crate) fn is_lost(&self) -> bool {
        if self.service.is_transport_closed() {
            self.lost.cancel();
        }
        self.lost.is_cancelled()
    }

    pub(crate) async fn wait_until_lost(&self) -> String {
        self.lost.cancelled().await;
        "the connection was lost".to_owned()
    }

    /// A guard that closes the connection when it is dropped.
    pub(crate) fn close_on_drop(&self) -> impl Sized + use<> {
        scopeguard::guard(self.service.cancellation_token(), |token| token.cancel())
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities[capability].is_object()
    }

    /// The tools as last listed. With `fresh`, they are listed again if they may have changed.
    pub async fn tools(&self, fresh: bool) -> Arc<[Tool]> {
        let mut list = self.tool_list.lock().await;
        if !fresh {
            return list.tools.clone();
        }
        let has_changed = self.service.service().tools_changed.swap(false, SeqCst);
        if has_changed || list.listed_at.elapsed() > LIST_AGAIN_AFTER {
            list.listed_at = Instant::now();
            match self.list_tools().await {
                Ok(tools) => list.tools = tools,
                // The last list stays in use, and the next turn tries again.
                Err(_) => self.service.service().tools_changed.store(true, SeqCst),
            }
        }
        list.tools.clone()
    }

    /// Finds out whether the prompts and the resources can be listed, by asking for one page of each. A listing that has
    /// worked is not tried again, and one that has failed only once `retry_after` has passed.
    pub async fn check_listings(&self, retry_after: Duration) {
        let check = async |kind| {
            if self.listings.is_due(kind, retry_after) {
                drop(self.list_up_to(kind, 1).await);
            }
        };
        tokio::join!(check("prompts"), check("resources"));
    }

    /// Which listings have failed when they were last tried, and why.
    pub fn listing_problem(&self) -> Option<String> {
        self.listings.problem()
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.open_calls.load(SeqCst) > 0
    }

    async fn list_tools(&self) -> Result<Arc<[Tool]>, Failure> {
        let tool = |listed: &Value| {
            let name_on_server = listed["name"].as_str()?.to_owned();
            Some(Tool {
                name: format!("mcp__{}__{name_on_server}", self.name),
                name_on_server,
                description: listed["description"].as_str().unwrap_or_default().to_owned(),
                parameters: listed["inputSchema"].clone(),
                read_only: listed["annotations"]["readOnlyHint"] == true,
                open_world: listed["annotations"]["openWorldHint"] == true,
            })
        };
        let is_wanted = |Tool { name_on_server, .. }: &Tool| {
            self.spec.enabled_tools.as_ref().is_none_or(|only| only.contains(name_on_server))
                && !self.spec.disabled_tools.contains(name_on_server)
        };
        Ok(self.list("tools").await?.iter().filter_map(tool).filter(is_wanted).collect())
    }

    pub async fn prompts(&self) -> Result<Vec<Prompt>, Failure> {
        Ok(self.list("prompts").await?.into_iter().filter_map(|prompt| serde_json::from_value(prompt).ok()).collect())
    }

    /// The messages of a prompt.
    pub async fn prompt(&self, name: &str, arguments: Map<String, Value>) -> Result<Value, Failure> {
        Ok(self.request("prompts/get", json!({"name": name, "arguments": arguments}), None).await?["messages"].take())
    }

    /// The resources, and then the templates for more.
    pub async fn resources(&self) -> Result<Vec<Value>, Failure> {
        let resources = self.list("resources").await?;
        let templates = self.list_pages("resources/templates/list", "resourceTemplates", MAX_PAGES).await;
        Ok([resources, templates.unwrap_or_default()].concat())
    }

    /// The contents of a resource.
    pub async fn read(&self, uri: &str) -> Result<Value, Failure> {
        Ok(self.request("resources/read", json!({"uri": uri}), None).await?["contents"].take())
    }

    async fn list(&self, kind: &'static str) -> Result<Vec<Value>, Failure> {
        self.list_up_to(kind, MAX_PAGES).await
    }

    /// Lists the tools, the prompts or the resources, and records whether that has worked.
    async fn list_up_to(&self, kind: &'static str, max_pages: usize) -> Result<Vec<Value>, Failure> {
        if !self.offers(kind) {
            return Ok(Vec::new());
        }
        let listed = self.list_pages(&format!("{kind}/list"), kind, max_pages).await;
        self.listings.record(kind, listed.as_ref().err());
        listed
    }

    /// Calls a listing method page by page, and collects the array `key` of each.
    pub(crate) async fn list_pages(&self, method: &str, key: &str, max_pages: usize) -> Result<Vec<Value>, Failure> {
        let read = async {
            let mut items = Vec::new();
            let mut parameters = json!({});
            for _ in 0..max_pages {
                let mut page = self.request(method, parameters, None).await?;
                items.extend(page[key].as_array_mut().map(std::mem::take).unwrap_or_default());
                match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                    Some(cursor) => parameters = json!({"cursor": cursor}),
                    None => break,
                }
            }
            Ok(items)
        };
        timeout(READY_TIMEOUT, read)
            .await
            .map_err(|_| Failure::Unknown(format!("{method} took more than {READY_TIMEOUT:?}")))?
    }

    /// Sends a request, and goes through as many rounds of input as the server asks for. With no `call`, nobody can be
    /// asked.
    pub(crate) async fn request(
        &self,
        method: &str,
        first_parameters: Value,
        call: Option<&CallChannel>,
    ) -> Result<Value, Failure> {
        let _counted = call.map(|_| {
            self.open_calls.fetch_add(1, SeqCst);
            scopeguard::guard(&self.open_calls, |count| {
                count.fetch_sub(1, SeqCst);
            })
        });
        let mut parameters = first_parameters.clone();
        for _ in 0..MAX_INPUT_ROUNDS {
            let result = match (self.send_once(method, parameters.clone(), call).await, call) {
                (Err(ServiceError::McpError(error)), Some(call)) if error.code.0 == URL_REQUIRED => {
                    for page in
                        error.data.as_ref().and_then(|data| data["elicitations"].as_array()).into_iter().flatten()
                    {
                        if ask_person(call, page).await["action"] != "accept" {
                            return Err(Failure::Refused(format!(
                                "the user did not visit a page that it needs: {}",
                                error.message
                            )));
                        }
                    }
                    continue;
                }
                (result, _) => result.map_err(|error| self.classify_error(&error))?,
            };
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            parameters = first_parameters.clone();
            for (key, wanted) in result["inputRequests"].as_object().into_iter().flatten() {
                if let Some(roots) = self.service.service().roots.as_ref().filter(|_| wanted["method"] == "roots/list")
                {
                    parameters["inputResponses"][key] = roots.clone();
                    continue;
                }
                let call = if wanted["method"] == "elicitation/create" { call } else { None };
                let call = call.ok_or_else(|| {
                    Failure::Refused(format!("it asks for {}, which Drover cannot provide here", wanted["method"]))
                })?;
                parameters["inputResponses"][key] = ask_person(call, &wanted["params"]).await;
            }
            if parameters == first_parameters {
                sleep(ROUND_PAUSE).await;
            }
            if result["requestState"].is_string() {
                parameters["requestState"] = result["requestState"].clone();
            }
        }
        Err(Failure::Refused(format!("it still asked for more input after {MAX_INPUT_ROUNDS} rounds")))
    }

    /// Sends one request and waits for its result. Dropping the future cancels the request.
    async fn send_once(
        &self,
        method: &str,
        parameters: Value,
        call: Option<&CallChannel>,
    ) -> Result<Value, ServiceError> {
        let request: ClientRequest = serde_json::from_value(json!({"method": method, "params": parameters}))
            .map_err(|_| ServiceError::UnexpectedResponse)?;
        let dispatcher = self.service.service();
        let unwatched = CallChannel::default();
        if let Some(call) = call {
            dispatcher.register(call, None);
        }
        let _unregister = scopeguard::guard(call, |call| {
            if let Some(call) = call {
                dispatcher.unregister(call);
            }
        });
        let handle = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        if let Some(call) = call {
            dispatcher.register(call, Some(handle.progress_token.clone()));
        }
        let mut handle = scopeguard::guard(handle, |handle: RequestHandle<RoleClient>| {
            drop(tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(handle.cancel(None))));
        });
        let mut state = call.unwrap_or(&unwatched).subscribe();
        let result = loop {
            let is_waiting = state.borrow_and_update().waits_for_a_person();
            tokio::select! {
                result = &mut handle.rx => break result.unwrap_or(Err(ServiceError::TransportClosed)),
                _ = state.changed() => {}
                () = sleep(self.spec.timeout), if !is_waiting => return Err(ServiceError::Timeout { timeout: self.spec.timeout }),
            }
        };
        drop(scopeguard::ScopeGuard::into_inner(handle));
        result.map(|result| json!(result))
    }

    /// Converts the SDK's error, and notes if it means that a login is needed or that the connection is lost.
    fn classify_error(&self, error: &ServiceError) -> Failure {
        if error.auth_challenge().is_some() || error.is_authorization_required() {
            if self.spec.has_headers_helper() {
                // The next connection runs the helper again.
                self.lost.cancel();
                return Failure::Refused("its credentials expired and are being renewed; try again".to_owned());
            }
            *self.challenge.lock() = Some(error.auth_challenge().unwrap_or_default().to_owned());
            return Failure::Refused(login_advice(&self.name));
        }
        match error {
            // `UNREADABLE` is Drover's own code, which stands in for an answer that could not be read.
            ServiceError::McpError(error) if error.code.0 == UNREADABLE => Failure::Unknown(error.message.to_string()),
            ServiceError::McpError(error) => Failure::Refused(error.message.to_string()),
            ServiceError::Timeout { timeout } => Failure::Unknown(format!("it did not answer within {timeout:?}")),
            ServiceError::TransportSend(sent) if has_not_connected(sent.error.downcast_ref()) => {
                self.lost.cancel();
                Failure::Refused(format!("it cannot be reached: {}", root_cause(error)))
            }
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => {
                self.lost.cancel();
                Failure::Unknown(format!("the connection was lost: {}", root_cause(error)))
            }
            other => Failure::Unknown(root_cause(other)),
        }
    }
}

/// Whether an HTTP request has failed before it reached the server.
fn has_not_connected(error: Option<&StreamableHttpError<reqwest::Error>>) -> bool {
    matches!(error, Some(StreamableHttpError::Client(error)) if error.is_connect())
}
