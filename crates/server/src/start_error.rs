//! Why a server cannot start, or a store cannot be opened.

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Another server holds the home.
    #[error("{0}")]
    Locked(String),
    /// A flag or a setting is at fault.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Other(String),
}

impl StartError {
    pub(crate) fn settings(cause: impl ToString) -> Self {
        Self::Settings(cause.to_string())
    }

    pub(crate) fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}
