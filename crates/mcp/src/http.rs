//! Reaching a server over HTTP, and noticing when it has forgotten the connection.

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};

use crate::failure::root_cause;

/// The HTTP client for a server at this address.
pub(crate) fn http_client(url: &str) -> Result<reqwest::Client, String> {
    // Installs the TLS crypto provider. It fails only if one is installed already.
    #[expect(deprecated, reason = "ring is the provider that is built")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let url = reqwest::Url::parse(url).map_err(|error| format!("its url is not valid: {error}"))?;
    // A redirect would carry the headers to wherever it points.
    let client =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(crate::READY_TIMEOUT);
    let is_here = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_here { client.no_proxy() } else { client }.build().map_err(|error| root_cause(&error))
}

/// A transport that ends when the server says that it does not know the session. A restarted server should answer 404,
/// but many send a JSON-RPC error instead.
pub(crate) struct SessionGuard<T> {
    transport: T,
    /// Whether any request has succeeded. Until then, errors are how the two sides agree on a version.
    has_answered: bool,
}

impl<T> SessionGuard<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, has_answered: false }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for SessionGuard<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.transport.receive().await?;
        self.has_answered |= matches!(message, JsonRpcMessage::Response(_));
        let is_forgotten = matches!(&message, JsonRpcMessage::Error(refusal)
            if refusal.id.is_none() || refusal.error.message.to_lowercase().contains("valid session id"));
        (!(self.has_answered && is_forgotten)).then_some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
