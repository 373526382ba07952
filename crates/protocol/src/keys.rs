//! Gateway keys, run tokens and stored secrets.
//!
//! The *gateway* is the model API that Drover offers to other programs. A [`Budget`] limits dollars or tokens, and
//! [`Spend`] is what calls have used of both.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, KeyId, SessionId, Spend, Timestamp};

/// A key for the gateway. Its token is not kept, only a hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Key {
    pub id: KeyId,
    pub name: String,
    /// The models and aliases that it may use. A `*` at the end matches any ending.
    pub models: Vec<String>,
    /// The budget for its whole life. If empty, `budgets.key` of the settings applies.
    pub budget: Budget,
    /// The session that it spends from, if it is a run token: a key that ends with that session's turn.
    pub session_id: Option<SessionId>,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// What it has spent. Empty for a run token, whose calls count as its session's.
    pub spend: Spend,
}

/// The body of `POST /keys`, which returns 201 and an [`IssuedKey`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// A name that no other valid key has.
    pub name: String,
    /// The models and aliases that it may name. All, if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(default)]
    pub budget: Budget,
    /// Makes it a run token: it spends from this session's budget, and expires when the running turn ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
}

impl NewKey {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), models: None, budget: Budget::default(), session_id: None }
    }
}

/// The body of `PATCH /keys/{id}`. What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct KeyPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

/// A new key, with the only copy of its token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: Key,
    pub token: Hidden,
}

/// Information about a stored secret. No route returns its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Secret {
    pub name: String,
    pub updated_at: Timestamp,
    /// The providers that take a key from it, by name, and the other entries that use it, as `SECTION.NAME`.
    pub used_by: Vec<String>,
    /// Why it is not in use: it cannot be decrypted, or an environment variable of the server overrides it.
    pub error: Option<String>,
}

/// The body of `PUT /secrets/{name}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub value: Hidden,
}

/// The body of `POST /secrets`, which refuses a name that is in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NamedSecret {
    pub name: String,
    pub value: Hidden,
}

/// Text that `Debug` does not print.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Hidden(String);

impl Hidden {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Hidden {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
