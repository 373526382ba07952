//! Why a forge has not done what was asked, sorted by what can mend it.

use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is whole: it names the forge, the repository and what to do next. None holds the token.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The forge is down, slow or busy, which passes by itself. `wait` is how long it has asked to be left alone.
    #[error("{message}")]
    Unavailable { message: String, wait: Option<Duration> },
    /// The token is missing, has expired or lacks a permission, or the settings are wrong. A person must mend it.
    #[error("{0}")]
    Denied(String),
    /// The repository is there, but not the thing that was asked for.
    #[error("{0}")]
    NotFound(String),
    /// Trying again would not help.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Whether it is a refusal whose message has one of these phrases, which are in lower case.
    pub(crate) fn is_refusal_with(&self, phrases: &[&str]) -> bool {
        let Self::Refused(message) = self else { return false };
        let message = message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }

    /// The same message, for a failure that is known to pass by itself.
    pub(crate) fn into_unavailable(self) -> Self {
        Self::Unavailable { message: self.to_string(), wait: None }
    }
}

/// Turns [`Error::NotFound`] into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
