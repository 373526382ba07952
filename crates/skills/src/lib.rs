//! Skills and slash commands: reading their files, naming them, and listing them within a budget.
//! It does no I/O, and knows nothing of the store.
//!
//! This crate is internal: its API may change in any release.

mod arguments;
mod cache;
mod catalog;
mod document;
mod inline;
mod options;
mod skill;
mod template;

pub use arguments::split_arguments;
pub use cache::ReadCache;
pub use catalog::{Listing, budget, list, name_uniquely};
pub use document::{Document, Fault};
pub use options::{DEFAULT_ROLE, Options, effort_of, model_of};
pub use skill::{ENTRY, Heading, check, is_manual_for_codex, path_within_skill};
pub use template::{Filling, Template};
