//! Who may call the gateway: the owner, gateway keys and run tokens.
//!
//! A gateway key is a long-lived token for a program, with its own models and budget. A run token is a key that belongs
//! to a session: it spends from that session's budget, and ends with its turn.
//!
//! `run_uncancelled` finishes its work even if the request is dropped. `store.node()` is `Some` only in a cluster.

use std::{collections::HashMap, sync::Arc};

use drover_config::{Settings, is_name, new_token};
use drover_models::{Kind, Router};
use drover_protocol::{Budget, IssuedKey, Key, KeyId, KeyPatch, NewKey, Page, SessionId, Spend, Timestamp};
use drover_requests::{Error, Result, limits::page_length, run_uncancelled};
use drover_store::{KeyClash, Store};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// The id under which the owner's own gateway calls are metered.
pub const OWNER: &str = "owner";
const ANY_MODEL: &str = "*";
const MAX_MODELS: usize = 100;
const MAX_MODEL_BYTES: usize = 256;
const MAX_CACHED: usize = 10_000;

/// The SHA-256 of a token. A token has 256 random bits, so a fast hash with no salt gives nothing away.
type Hash = [u8; 32];

/// Whoever makes a model call, as a session's agent or with a key: who pays, and which models and budgets apply.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub payer: Payer,
    pub name: String,
    /// A key's own budget. The default value means that it has none.
    pub budget: Budget,
    /// The budgets that the session and its ancestors have of their own, as workflow runs do.
    pub budgets: Vec<(SessionId, Budget)>,
    /// The models that it may use. A `*` at the end matches any rest.
    models: Vec<String>,
}

/// The session or the key that a call's cost is charged to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Payer {
    /// A session, and its ancestors from the root down.
    Session(SessionId, Vec<SessionId>),
    Key(KeyId),
}

impl Caller {
    /// The native agent of a session.
    pub fn session(id: SessionId, lineage: &drover_protocol::Lineage) -> Self {
        let mut ancestors = Vec::new();
        let mut budgets = Vec::new();
        for ancestor in &lineage.ancestors {
            ancestors.push(ancestor.id.clone());
            if let Some(budget) = ancestor.budget {
                budgets.push((ancestor.id.clone(), budget));
            }
        }
        if let Some(budget) = lineage.budget {
            budgets.push((id.clone(), budget));
        }
        Self { budgets, ..Self::unlimited(id.to_string(), Payer::Session(id, ancestors)) }
    }

    /// Restricts the caller to one model, as an external agent is.
    pub fn restricted_to_model(self, model: String) -> Self {
        Self { models: vec![model], ..self }
    }

    fn unlimited(name: String, payer: Payer) -> Self {
        Self { payer, name, budget: Budget::default(), budgets: Vec::new(), models: vec![ANY_MODEL.to_owned()] }
    }

    /// The id of the session or the key that pays. All run tokens of a session share it, so that a conversation can go
    /// on in its next turn.
    pub fn id(&self) -> &str {
        match &self.payer {
            Payer::Session(id, _) => id.as_str(),
            Payer::Key(id) => id.as_str(),
        }
    }

    pub fn allows(&self, model: &str) -> bool {
        let fits =
            |allowed: &String| allowed.strip_suffix('*').map_or(allowed == model, |start| model.starts_with(start));
        self.models.iter().any(fits)
    }

    /// Like [`Self::allows`], with an error for the gateway to return.
    pub fn check_model(&self, model: &str) -> Result<(), drover_models::Error> {
        if self.allows(model) {
            return Ok(());
        }
        let name = &self.name;
        let allowed = self.models.join(", ");
        let message = format!("the key {name:?} may not use the model {model:?}; it may use {allowed}");
        Err(drover_models::Error::new(Kind::Forbidden, message))
    }
}

impl From<Key> for Caller {
    fn from(Key { id, name, models, budget, session_id, .. }: Key) -> Self {
        Self {
            payer: session_id.map_or(Payer::Key(id), |id| Payer::Session(id, Vec::new())),
            name,
            budget,
            budgets: Vec::new(),
            models,
        }
    }
}

/// Issues, checks and revokes gateway keys and run tokens.
pub struct Keys {
    store: Store,
    owner_hash: Hash,
    owner: Arc<Caller>,
    /// Gateway keys that have been used. Run tokens are not here, since only the store knows when a run has ended.
    cache: Mutex<HashMap<Hash, Arc<Caller>>>,
    /// Write-locked during a change, so that no key is read before the change and cached after it.
    changing: tokio::sync::RwLock<()>,
}

impl Keys {
    pub fn new(store: Store, owner_token: &str) -> Arc<Self> {
        let owner = Arc::new(Caller::unlimited(OWNER.into(), Payer::Key(OWNER.into())));
        Arc::new(Self {
            store,
            owner_hash: hash(owner_token),
            owner,
            cache: Mutex::default(),
            changing: Default::default(),
        })
    }

    /// The caller that a token belongs to, if the token is valid. It is admitted to the gateway, and to nothing else.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Arc<Caller>>> {
        let hash = hash(token);
        if hash == self.owner_hash {
            return Ok(Some(self.owner.clone()));
        }
        if let Some(caller) = self.cache.lock().get(&hash) {
            return Ok(Some(caller.clone()));
        }
        let _unchanged = self.changing.read().await;
        let caller = self.store.key_by_hash(hash.into()).await?.map(|key| Arc::new(Caller::from(key)));
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        // A cluster caches nothing, since another node may revoke the key.
        if let Some(caller) = &caller
            && matches!(caller.payer, Payer::Key(_))
            && self.store.node().is_none()
        {
            cache.insert(hash, caller.clone());
        }
        Ok(caller)
    }

    /// Creates a gateway key, or a run token if `new` names a session.
    pub async fn issue(&self, settings: &Settings, new: NewKey) -> Result<IssuedKey> {
        let name = new.name.trim().to_owned();
        if !is_name(&name) || name == OWNER {
            let rule =
                "a key's name must have 1 to 64 letters, digits, dots, dashes and underscores, and cannot be \"owner\"";
            return Err(Error::invalid("bad_name", rule));
        }
        let key = Key {
            id: KeyId::from_bits(fastrand::u128(..)),
            name: name.clone(),
            models: checked_models(settings, new.models.unwrap_or_else(|| vec![ANY_MODEL.to_owned()]))?,
            budget: new.budget,
            session_id: new.session_id,
            created_at: Timestamp::now(),
            revoked_at: None,
            spend: Spend::default(),
        };
        check_budget(&key)?;
        let token = new_token(if key.session_id.is_some() { "drr_" } else { "drk_" }).map_err(Error::internal)?;
        match self.store.add_key(key.clone(), hash(&token).into()).await? {
            Ok(()) => Ok(IssuedKey { key, token: token.into() }),
            Err(KeyClash::NameTaken) => Err(Error::Conflict {
                code: "key_exists",
                detail: format!("a key {name:?} already exists; revoke it, or choose another name"),
            }),
            Err(KeyClash::NoTurnRunning) => Err(Error::invalid(
                "no_run",
                "a run token needs a session with a running turn; send it a message first",
            )),
        }
    }

    pub async fn list(&self, after: Option<String>, limit: Option<u32>) -> Result<Page<Key>> {
        Ok(self.store.keys(after, page_length(limit)).await?)
    }

    pub async fn get(&self, name: &str) -> Result<Key> {
        find(&self.store, name).await
    }

    /// Changes a key's models or budget, from its next call on.
    pub async fn update(self: &Arc<Self>, settings: &Settings, name: &str, patch: KeyPatch) -> Result<Key> {
        let models = patch.models.map(|models| checked_models(settings, models)).transpose()?;
        self.change(name, move |key| Key {
            models: models.unwrap_or(key.models),
            budget: patch.budget.unwrap_or(key.budget),
            ..key
        })
        .await
    }

    /// Revokes a key. No call begins with it once this has returned.
    pub async fn revoke(self: &Arc<Self>, name: &str) -> Result<Key> {
        self.change(name, |key| Key { revoked_at: key.revoked_at.or(Some(Timestamp::now())), ..key }).await
    }

    async fn change(self: &Arc<Self>, name: &str, change: impl FnOnce(Key) -> Key + Send + 'static) -> Result<Key> {
        let keys = Arc::clone(self);
        let name = name.to_owned();
        run_uncancelled(async move {
            let _changing = keys.changing.write().await;
            let key = change(find(&keys.store, &name).await?);
            check_budget(&key)?;
            keys.cache.lock().retain(|_, caller| caller.id() != key.id.as_str());
            keys.store.update_key(key.clone()).await?;
            Ok(key)
        })
        .await
    }
}

/// Finds a key by its name, or by a prefix of its id.
pub async fn find(store: &Store, name: &str) -> Result<Key> {
    // A token that was pasted by mistake must not appear in the error.
    let shown = if is_name(name) { name } else { "of that name" };
    let mut keys = if is_name(name) { store.find_keys_by_name_or_id(name).await? } else { Vec::new() };
    match (keys.pop(), keys.is_empty()) {
        (Some(key), true) => Ok(key),
        (Some(_), false) => Err(Error::Ambiguous { what: "key", prefix: shown.to_owned() }),
        (None, _) => Err(Error::NotFound { what: "key", id: shown.to_owned() }),
    }
}

fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

/// Validates and trims a key's models. A typo would make a key that can do nothing, and only its holder would notice.
fn checked_models(settings: &Settings, models: Vec<String>) -> Result<Vec<String>> {
    let invalid = |detail: String| Error::invalid("unknown_model", detail);
    if !(1..=MAX_MODELS).contains(&models.len()) {
        return Err(invalid(format!("a key must have 1 to {MAX_MODELS} models; \"{ANY_MODEL}\" means all models")));
    }
    let check = |model: String| {
        let model = model.trim();
        let start = model.strip_suffix('*');
        if model.len() > MAX_MODEL_BYTES || start.unwrap_or(model).contains(|c: char| c == '*' || c.is_control()) {
            return Err(invalid(format!(
                "a model's name may have at most {MAX_MODEL_BYTES} bytes, and a * only at its end"
            )));
        }
        // An exact name, or a pattern that names its provider, must lead to a known provider. `split_model_name` fails
        // otherwise.
        if start.is_none_or(|start| start.contains('/')) {
            Router::expand_alias(settings, model)
                .into_iter()
                .try_for_each(|name| settings.split_model_name(name).map(drop))
                .map_err(invalid)?;
        }
        Ok(model.to_owned())
    };
    models.into_iter().map(check).collect()
}

fn check_budget(key: &Key) -> Result<()> {
    let fault = if key.budget.usd.is_some_and(|usd| !(0.0..f64::INFINITY).contains(&usd)) {
        "a budget in US dollars must be a number, 0 or more"
    } else if key.session_id.is_some() && key.budget != Budget::default() {
        "a run token uses its session's budget, and cannot have its own"
    } else {
        return Ok(());
    };
    Err(Error::invalid("bad_budget", fault))
}
