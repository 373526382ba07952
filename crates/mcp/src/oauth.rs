//! Keeping a server's OAuth tokens, and connecting with them.
//!
//! "The SDK" is `rmcp`. A `ServerSpec` is one MCP server's settings, and its `OAuth` holds the id and secret of a
//! client that is registered already.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rmcp::transport::auth::{AuthError, AuthorizationManager, CredentialStore, OAuthClientConfig, StoredCredentials};
use serde::{Deserialize, Serialize};

use crate::{OAuth, ServerSpec, Transport, http::http_client};

/// Where one server's tokens are kept, encrypted.
#[async_trait]
pub trait Tokens: Send + Sync {
    fn load(&self) -> Option<String>;
    async fn save(&self, text: Option<String>) -> Result<(), String>;
}

/// What is stored of a login.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLogin {
    pub credentials: StoredCredentials,
    /// The SDK does not keep this, and a refresh may need it.
    client_secret: Option<String>,
}

/// Lets the SDK keep its credentials in [`Tokens`].
#[derive(Clone)]
pub(crate) struct TokenStore {
    tokens: Arc<dyn Tokens>,
    pub client_secret: Arc<Mutex<Option<String>>>,
}

impl TokenStore {
    pub fn saved(&self) -> Option<SavedLogin> {
        serde_json::from_str(self.tokens.load()?.lines().next()?).ok()
    }
}

#[async_trait]
impl CredentialStore for TokenStore {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.saved().map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let saved = serde_json::json!(SavedLogin { credentials, client_secret: self.client_secret.lock().clone() });
        // Drover masks each line of a stored secret in output, so the tokens are repeated on lines of their own.
        let token = |name: &str| saved["credentials"]["token_response"][name].as_str().unwrap_or_default();
        self.tokens
            .save(Some(format!("{saved}\n{}\n{}", token("access_token"), token("refresh_token"))))
            .await
            .map_err(AuthError::CredentialStoreError)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.tokens.save(None).await.map_err(AuthError::CredentialStoreError)
    }
}

/// The SDK's OAuth client for one server, with what it was made from.
pub(crate) struct Authorizer<'a> {
    pub manager: AuthorizationManager,
    pub store: TokenStore,
    pub url: &'a str,
    pub oauth: &'a OAuth,
}

impl<'a> Authorizer<'a> {
    pub async fn new(spec: &'a ServerSpec, tokens: &Arc<dyn Tokens>) -> Result<Self, String> {
        let Transport::Http { url, oauth, .. } = &spec.transport else {
            return Err("you can only sign in to a server that has a url".into());
        };
        // This checks the url, and installs the TLS provider that the SDK's own client needs.
        http_client(url)?;
        let mut manager = AuthorizationManager::new(url.as_str()).await.map_err(error_text)?;
        let store = TokenStore { tokens: tokens.clone(), client_secret: Arc::default() };
        manager.set_credential_store(store.clone());
        Ok(Self { manager, store, url, oauth })
    }
}

/// The OAuth client with the saved tokens. `None` until somebody has signed in.
pub(crate) async fn signed_in_client(
    spec: &ServerSpec,
    tokens: &Arc<dyn Tokens>,
) -> Result<Option<AuthorizationManager>, String> {
    if tokens.load().is_none() {
        return Ok(None);
    }
    let Authorizer { mut manager, store, url, .. } = Authorizer::new(spec, tokens).await?;
    if !manager.initialize_from_store().await.map_err(error_text)? {
        return Ok(None);
    }
    if let Some(SavedLogin { credentials, client_secret: Some(secret) }) = store.saved() {
        let client = OAuthClientConfig::new(credentials.client_id, url).with_client_secret(&secret);
        manager.configure_client(client).map_err(error_text)?;
        *store.client_secret.lock() = Some(secret);
    }
    Ok(Some(manager))
}

pub(crate) fn error_text(error: AuthError) -> String {
    error.to_string()
}
