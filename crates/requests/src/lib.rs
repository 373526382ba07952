//! What all requests to the server's services have in common: their error, their ids and their limits.
//! It knows nothing of what any request does, nor of HTTP.
//!
//! This crate is internal: its API may change in any release.

mod error;
pub mod ids;
pub mod limits;
mod settings;

pub use error::{Error, Result, run_uncancelled};
pub use ids::Seed;
pub use settings::require_settings;
