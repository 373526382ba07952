//! Variables that are kept beside a session's log, encrypted: a caller's environment and MCP servers, and secret answers.
//!
//! A caller's environment is the variables that a client sends for a session's commands. A secret answer is a value,
//! such as a password, that a person has typed into a form. The log has only their ids. A [`Sealed`] is an id with its
//! encrypted bytes.

use std::{collections::BTreeMap, sync::Arc};

use drover_config::Cipher;
use drover_protocol::{NewSession, SecretId, SessionId, SessionServers, Variables};
use drover_requests::{Error, Result, ids::hash};
use drover_store::{KeyValue, Sealed, Store};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The scope of the key-value rows that hold sessions' own MCP servers.
const SERVERS_SCOPE: &str = "session-servers";

/// What a session's MCP servers are sealed under, so that they open for no other session.
fn servers_label(session: &SessionId) -> String {
    format!("{SERVERS_SCOPE} {session}")
}

/// The environment variables that a client has sent for a session's commands. A store of format 1 has only the
/// `Inherited` form.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CallerEnv {
    /// The client has picked each variable on purpose.
    Chosen { chosen: Variables },
    /// The variables are the whole environment of the client's shell.
    Inherited(Variables),
}

impl CallerEnv {
    pub fn new(variables: Option<Variables>, is_inherited: bool) -> Option<Self> {
        variables.map(|all| if is_inherited { Self::Inherited(all) } else { Self::Chosen { chosen: all } })
    }

    pub fn variables(&self) -> &Variables {
        let (Self::Chosen { chosen: variables } | Self::Inherited(variables)) = self;
        variables
    }

    pub fn is_inherited(&self) -> bool {
        matches!(self, Self::Inherited(_))
    }

    /// Returns `new` with `env` as its variables.
    pub fn set_on_request(env: Option<Self>, new: NewSession) -> NewSession {
        let env_inherited = env.as_ref().is_some_and(Self::is_inherited);
        NewSession { env: env.map(|env| env.variables().clone()), env_inherited, ..new }
    }
}

/// Encrypts and decrypts the variables that are stored beside sessions' logs.
#[derive(Clone)]
pub struct Vault {
    store: Store,
    cipher: Arc<Cipher>,
    /// The values of every session's secret answers, as last read.
    answers: Arc<Mutex<BTreeMap<SecretId, Vec<String>>>>,
}

impl Vault {
    pub fn new(store: Store, cipher: Arc<Cipher>) -> Self {
        Self { store, cipher, answers: Arc::default() }
    }

    /// Encrypts variables for the store. The same variables for the same `purpose` get the same id, which nobody
    /// without the key can work out.
    pub fn encrypt(&self, purpose: &str, variables: &impl Serialize) -> Result<Sealed> {
        let plain = serde_json::to_vec(variables).map_err(Error::internal)?;
        let fingerprint = self.cipher.fingerprint(&[purpose.as_bytes(), &plain].concat());
        let id = SecretId::from_bits(hash(fingerprint.as_bytes()));
        Ok(Sealed { bytes: self.cipher.seal(id.as_str(), &plain)?, id })
    }

    /// A keyed hash of `text`. It fails on a node whose key is not the cluster's, where the cipher is disabled.
    pub fn fingerprint(&self, text: &str) -> Result<String> {
        self.cipher.ensure_enabled()?;
        Ok(self.cipher.fingerprint(text.as_bytes()))
    }

    /// Whether the session has encrypted variables with this id.
    pub async fn contains(&self, session: &SessionId, id: &SecretId) -> Result<bool> {
        Ok(self.store.sealed_secret(session, id).await?.is_some())
    }

    /// Refreshes the cache of secret answers from the store, for all sessions on all nodes.
    pub async fn load_answers(&self) -> Result<()> {
        let ids = self.store.secret_answer_ids().await?;
        self.answers.lock().retain(|id, _| ids.binary_search(id).is_ok());
        for id in ids {
            if self.answers.lock().contains_key(&id) {
                continue;
            }
            // One that cannot be opened must not stop every other session.
            let plain = self.store.secret_answer(&id).await?.and_then(|it| self.cipher.open(id.as_str(), &it).ok());
            let variables: Variables = plain.and_then(|plain| serde_json::from_slice(&plain).ok()).unwrap_or_default();
            self.answers.lock().insert(id, variables.into_values().collect());
        }
        Ok(())
    }

    /// The values of all secret answers, as of the last [`Self::load_answers`].
    pub fn answers(&self) -> Vec<String> {
        self.answers.lock().values().flatten().cloned().collect()
    }

    /// Replaces the MCP servers that a client has given to a session. They are in no event, so neither a fork nor an
    /// export has them.
    pub async fn set_session_servers(&self, session: &SessionId, servers: &SessionServers) -> Result<()> {
        let row = if servers.servers.is_empty() {
            KeyValue::deletion(SERVERS_SCOPE, session.as_str())
        } else {
            let plain = serde_json::to_vec(servers).map_err(Error::internal)?;
            let sealed = self.cipher.seal(&servers_label(session), &plain)?;
            KeyValue::new(SERVERS_SCOPE, session.as_str(), sealed).of_session(session)
        };
        Ok(self.store.put_key_values([row]).await?)
    }

    /// The MCP servers that a client has given to a session, if it has any.
    pub async fn session_servers(&self, session: &SessionId) -> Result<Option<SessionServers>> {
        let Some(sealed) = self.store.key_value::<Vec<u8>>(SERVERS_SCOPE, session.as_str()).await? else {
            return Ok(None);
        };
        let plain = self.cipher.open(&servers_label(session), &sealed)?;
        serde_json::from_slice(&plain).map(Some).map_err(Error::internal)
    }

    /// Reads and decrypts a session's variables.
    pub async fn decrypt<T: DeserializeOwned>(&self, session: &SessionId, id: &SecretId) -> Result<T> {
        let sealed = self.store.sealed_secret(session, id).await?;
        let sealed = sealed.ok_or_else(|| Error::internal("the session's variables are missing from the store"))?;
        self.open(id, &sealed)
    }

    /// Decrypts the bytes of a [`Sealed`].
    pub fn open<T: DeserializeOwned>(&self, id: &SecretId, sealed: &[u8]) -> Result<T> {
        let plain = self.cipher.open(id.as_str(), sealed)?;
        serde_json::from_slice(&plain).map_err(Error::internal)
    }
}
