//! Why a request was not carried out.

use drover_session::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed. The server maps each variant to an HTTP status.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {what} {id}")]
    NotFound { what: &'static str, id: String },
    #[error("more than one {what} has an id that starts with {prefix}; type more of the id")]
    Ambiguous { what: &'static str, prefix: String },
    /// The request is well formed, but names or holds something that cannot be used.
    #[error("{detail}")]
    Invalid { code: &'static str, detail: String },
    /// The request conflicts with the current state.
    #[error("{detail}")]
    Conflict { code: &'static str, detail: String },
    /// An environment cannot be reached.
    #[error("{0}")]
    Unreachable(String),
    /// A temporary failure: the request may work if it is sent again.
    #[error("{detail}")]
    Unavailable { code: &'static str, detail: String },
    #[error("{0}")]
    TooLarge(String),
    /// The interaction has already been answered or withdrawn.
    #[error("interaction {id} has already been {how}")]
    Resolved { id: String, how: &'static str },
    /// The session is quarantined, for the reason given.
    #[error("the session is set aside because its log cannot be replayed ({0}); you can export or delete it")]
    Quarantined(String),
    #[error("the session has too many requests waiting; try again in a moment")]
    Busy,
    #[error("the server is stopping; try again when it is back")]
    Stopping,
    /// The session's state machine has refused the command.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] drover_store::Error),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    /// An [`Error::Invalid`]. `code` is the stable name that clients see, and `detail` is for a person.
    pub fn invalid(code: &'static str, detail: impl ToString) -> Self {
        Self::Invalid { code, detail: detail.to_string() }
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }

    /// Converts an error from the executor of `environment`.
    pub fn from_executor(environment: &str, error: drover_exec::Error) -> Self {
        match error {
            drover_exec::Error::Unreachable(why) => {
                Self::Unreachable(format!("cannot reach the environment {environment}: {why}"))
            }
            other => Self::internal(other),
        }
    }

    pub fn no_session(id: impl ToString) -> Self {
        Self::NotFound { what: "session", id: id.to_string() }
    }
}

impl From<drover_config::Error> for Error {
    fn from(error: drover_config::Error) -> Self {
        match error {
            // This node lacks the cluster's secret key, so it can use nothing encrypted.
            drover_config::Error::OtherKey => Self::Unavailable { code: "no_secret_key", detail: error.to_string() },
            other => Self::internal(other),
        }
    }
}

/// Runs `work` to completion even if the caller is cancelled. Use it for a change to both the store and memory, which
/// must not stop half way.
pub async fn run_uncancelled<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::internal)?
}
