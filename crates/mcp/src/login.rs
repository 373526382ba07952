//! Signing in to a server with OAuth, and out again.
//!
//! An `Authorizer` is the MCP SDK's OAuth client with its token store. The `challenge` is the `WWW-Authenticate` header
//! with which the server last asked for a login.

use rmcp::transport::auth::{AuthorizationRequest, AuthorizationSession, WWWAuthenticateParams};

use crate::{
    Server,
    oauth::{Authorizer, error_text},
};

impl Server {
    /// Begins a login, and gives the address at which a person signs in. It requests the scopes that the server now
    /// asks for, and those that were granted before.
    pub async fn begin_login(&self, redirect_uri: &str) -> Result<String, String> {
        // Try to connect first, which records the server's challenge.
        drop(self.connection_for_turn().await);
        let Authorizer { mut manager, store, url, oauth } =
            Authorizer::new(self.spec(), &self.connector.tokens).await?;
        let challenge = self.connector.challenge.lock().clone().filter(|challenge| !challenge.is_empty());
        let metadata =
            manager.resolve_metadata_from_challenge(challenge.as_deref()).await.map_err(error_text)?.metadata;
        let takes_metadata_url =
            metadata.additional_fields.get("client_id_metadata_document_supported").is_some_and(|flag| flag == true);
        manager.set_metadata(metadata);
        let wanted = challenge
            .zip(url.parse().ok())
            .and_then(|(challenge, url)| WWWAuthenticateParams::parse(&challenge, &url).scope);
        let mut scopes = match wanted {
            Some(wanted) => wanted.split_whitespace().map(str::to_owned).collect(),
            None => manager.select_scopes(None, &[]),
        };
        scopes.extend(store.saved().into_iter().flat_map(|saved| saved.credentials.granted_scopes));
        scopes.sort();
        scopes.dedup();
        let mut request = AuthorizationRequest::new(redirect_uri);
        request.client_id = oauth.client_id.clone();
        request.client_secret = oauth.client_secret.clone();
        if takes_metadata_url {
            request.client_metadata_url = oauth.client_metadata_url.clone();
        }
        if request.client_id.is_none() && request.client_metadata_url.is_none() {
            let registered = manager
                .register_client("Drover", redirect_uri, &scopes.iter().map(String::as_str).collect::<Vec<_>>())
                .await;
            let registered = registered
                .map_err(|error| format!("{error}; if the server does not let clients register, set its client_id"))?;
            request.client_id = Some(registered.client_id);
            request.client_secret = registered.client_secret;
        }
        store.client_secret.lock().clone_from(&request.client_secret);
        let session = AuthorizationSession::new(manager, request.with_scopes(scopes))
            .await
            .map_err(|(_, error)| error_text(error))?;
        Ok(self.login.lock().insert(session).auth_url.clone())
    }

    /// Takes the address that the browser was sent back to, and connects anew.
    pub async fn finish_login(&self, callback: &str) -> Result<(), String> {
        let session = self.login.lock().take().ok_or("no login is in progress; start the login again")?;
        session.handle_callback_url(callback).await.map_err(error_text)?;
        self.restart();
        Ok(())
    }

    pub fn is_logged_in(&self) -> bool {
        self.connector.tokens.load().is_some()
    }

    pub async fn log_out(&self) -> Result<(), String> {
        self.connector.tokens.save(None).await.map(|()| self.restart())
    }
}
