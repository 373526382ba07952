//! What can go wrong in the store.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After a failed write, only [`Error::Conflict`] and [`Error::BadCursor`] prove that nothing was written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk that holds the store is full; free some space, and Drover continues automatically")]
    Full,
    #[error("the store is damaged: {0}; restore it from a backup, or move it away to start with an empty store")]
    Damaged(String),
    #[error("the store has format {found}, from a newer Drover; this version supports up to {known}, so upgrade it")]
    Newer { found: u32, known: u32 },
    #[error("the session was changed or deleted after it was read")]
    Conflict,
    #[error("\"{0}\" is not a valid cursor; pass the `next` value of the previous page")]
    BadCursor(String),
    #[error("the database cannot be reached: {0}")]
    Down(String),
    #[error("another node is running the session")]
    Elsewhere,
    /// The store that another is to be copied into is not empty.
    #[error("it already contains data; use a new, empty one")]
    NotEmpty,
    #[error("the store has been closed")]
    Closed,
    #[error("the store failed: {0}")]
    Failed(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
