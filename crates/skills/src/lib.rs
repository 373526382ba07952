//! Skills and slash commands: reading their files, naming them, and listing them within a budget.
//! It does no I/O, and knows nothing of the store.
//!
//! This crate is internal: its API may change in any release.

mod cache;
mod catalog;
mod command;
mod document;
mod skill;

pub use cache::ReadCache;
pub use catalog::{Listing, budget, list, name_uniquely};
pub use command::{Command, split_arguments};
pub use document::{Document, Fault};
pub use skill::{ENTRY, Heading, check, path_within_skill};
