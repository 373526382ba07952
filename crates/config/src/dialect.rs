//! The wire formats that a provider may speak.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The value of a provider's `api`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
