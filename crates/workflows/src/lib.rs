//! Workflows: their format, finding what is wrong with one, and filling in its templates.
//! It does no I/O, and knows nothing of how a step is run.
//!
//! This crate is internal: its API may change in any release.

mod check;
mod definition;
mod inputs;
mod locations;
mod template;

pub use check::{Fault, MAX_FILE_BYTES, read};
pub use definition::{Budget, Definition, Kind, Step, schema};
pub use template::Scope;

/// The workflows that come with Drover, by name.
pub const BUILT_IN: [(&str, &str); 3] = [
    ("fix-tests", include_str!("../builtin/fix-tests.yaml")),
    ("best-of-two", include_str!("../builtin/best-of-two.yaml")),
    ("review-dependencies", include_str!("../builtin/review-dependencies.yaml")),
];
