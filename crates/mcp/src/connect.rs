//! Making a connection: from starting the program or reaching the address, to losing it.
//!
//! The `Supervisor` here is this crate's restart loop, which keeps a server's state and log. The `Dispatcher` handles
//! what a server sends unasked. A `SessionGuard` ends an HTTP transport once the server has forgotten its MCP session.
//! `Tokens` is where OAuth tokens are stored.

use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    RoleClient,
    model::ProtocolVersion,
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt},
    transport::{
        IntoTransport, StreamableHttpClientTransport, auth::AuthClient,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::time::timeout;

use crate::{
    Connection, ProcessState, ServerSpec, Supervisor, Tokens, Transport,
    dispatcher::Dispatcher,
    failure::{login_advice, root_cause},
    headers_helper,
    http::{SessionGuard, http_client},
    http_requests::LenientClient,
    oauth,
    pipes::Pipes,
};

/// How long a server may take to start. A package runner may have to download it first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to wait for the rest of stderr, once a program has ended.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects to one server, and again whenever the connection is lost.
pub(crate) struct Connector {
    pub spec: ServerSpec,
    pub tokens: Arc<dyn Tokens>,
    pub supervisor: Supervisor<Arc<Connection>>,
    /// The `WWW-Authenticate` header with which the server last asked for a login. `None` if it needs none.
    pub challenge: Arc<Mutex<Option<String>>>,
    /// The headers that the server's helper has last printed.
    pub printed_headers: Mutex<BTreeMap<String, String>>,
}

impl Connector {
    /// Makes one connection, and gives the reason why it failed or was lost.
    pub(crate) async fn connect_until_lost(&self) -> String {
        let modern =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        match self.connect_with(modern).await {
            // Some older servers exit at a request that they do not know.
            Err(_) if self.challenge.lock().is_none() => self.connect_with(ClientLifecycleMode::Initialize).await,
            ended => ended,
        }
        .unwrap_or_else(|why| why)
    }

    /// Connects with one kind of handshake, and gives the reason why the connection ended. It is an error if it never
    /// came up.
    async fn connect_with(&self, lifecycle: ClientLifecycleMode) -> Result<String, String> {
        match &self.spec.transport {
            // The server's settings are invalid.
            Transport::Broken(why) => Err(why.clone()),
            Transport::Program(program) => {
                let mut child = program.start()?;
                let last_stderr_line = self.supervisor.listen(child.stderr.take());
                let (output, input) =
                    child.stdout.take().zip(child.stdin.take()).ok_or("its input and output could not be opened")?;
                let ended = match self.handshake(Pipes::new(output, input), lifecycle).await {
                    Ok(connection) => {
                        // Close it on leaving, so that calls which still hold the connection do not keep a removed
                        // server's program running.
                        let _closing = connection.close_on_drop();
                        let why = tokio::select! {
                            why = connection.wait_until_lost() => why,
                            _ = child.wait() => "it has ended".to_owned(),
                        };
                        Ok(why)
                    }
                    Err(why) => Err(why),
                };
                let last_line = timeout(STDERR_TIMEOUT, last_stderr_line)
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .filter(|last_line| !last_line.is_empty());
                let explain = |why: String| {
                    last_line
                        .as_ref()
                        .map_or_else(|| why.clone(), |last_line| format!("{why}; its last output: {last_line}"))
                };
                ended.map(explain).map_err(explain)
            }
            Transport::Http { url, headers, headers_helper, .. } => {
                let printed = match headers_helper {
                    Some(helper) => headers_helper::run(helper, &self.supervisor).await?,
                    None => BTreeMap::new(),
                };
                self.printed_headers.lock().clone_from(&printed);
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                for (name, value) in headers.iter().chain(&printed).filter(|(_, value)| !value.is_empty()) {
                    let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                    let (name, value) = header.ok_or_else(|| format!("the header {name:?} is not valid"))?;
                    config.custom_headers.insert(name, value);
                }
                // This client reads the answers itself, since the SDK's own would drop one that it cannot parse.
                let client = LenientClient::new(http_client(url)?);
                let connection = match oauth::signed_in_client(&self.spec, &self.tokens).await? {
                    Some(manager) => {
                        let client = AuthClient::new(client, manager);
                        let transport = StreamableHttpClientTransport::with_client(client, config);
                        self.handshake(SessionGuard::new(transport), lifecycle).await
                    }
                    None => {
                        let transport = StreamableHttpClientTransport::with_client(client, config);
                        self.handshake(SessionGuard::new(transport), lifecycle).await
                    }
                };
                Ok(connection?.wait_until_lost().await)
            }
        }
    }

    /// Runs MCP's handshake over a transport, and marks the server as ready.
    async fn handshake<E: Error + Send + Sync + 'static, A>(
        &self,
        transport: impl IntoTransport<RoleClient, E, A>,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Arc<Connection>, String> {
        let limit = self.spec.startup_timeout.unwrap_or(START_TIMEOUT);
        let dispatcher = Dispatcher::new(self.spec.root.as_deref());
        let opened = timeout(limit, dispatcher.serve_with_lifecycle(transport, lifecycle)).await;
        let service = opened
            .map_err(|_| format!("it did not answer within {limit:?}"))?
            .map_err(|error| self.explain_handshake_error(&error))?;
        *self.challenge.lock() = None;
        let connection = Connection::new(&self.spec, service, self.challenge.clone()).await?;
        self.supervisor.process_state.send_replace(ProcessState::Ready(connection.clone()));
        Ok(connection)
    }

    fn explain_handshake_error(&self, error: &ClientInitializeError) -> String {
        if error.auth_challenge().is_some() || error.is_authorization_required() {
            *self.challenge.lock() = Some(error.auth_challenge().unwrap_or_default().to_owned());
            if self.spec.has_headers_helper() {
                return "it refused the headers that its helper printed".to_owned();
            }
            return login_advice(&self.spec.name);
        }
        match error {
            ClientInitializeError::ConnectionClosed(_) => "it exited before it answered".to_owned(),
            other => root_cause(other),
        }
    }
}
