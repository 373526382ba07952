//! Actions, rules, modes and the function that judges them. It is pure, and knows nothing of who asks.
//!
//! This crate is internal: its API may change in any release.

mod address;
mod claude_allow;
mod claude_limits;
mod claude_rules;
mod confine;
mod harmless;
mod host_name;
mod hosts;
mod judge;
mod named_paths;
mod policy_context;
mod rule;
mod shell;

pub use address::is_public;
pub use claude_allow::{translate_claude_allow_rule, translate_claude_directory};
pub use claude_rules::{ClaudeRule, RuleBaseFolders, Translation, translate_claude_rule};
pub use confine::{Access, Confinement, confine};
pub use harmless::only_reads;
pub use host_name::host_name;
pub use hosts::{ConnectionFacts, HostPolicy, HostRefusal, HostVerdict, address_without_lookup};
pub use judge::{Action, Judgement, judge, readable_files_filter};
pub use named_paths::NamedPath;
pub use policy_context::{PolicyContext, REGISTRY_SETTINGS};
pub use rule::{anchored, check, literal, pattern_of_path};
