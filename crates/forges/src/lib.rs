//! GitHub, GitLab and Gitea behind one trait, and git's transfer over HTTP to and from them.
//! It knows nothing of sessions or worktrees, and gives the token to no other process.
//!
//! [`Forges::find`] says which repository a git remote is, and [`Forges::open`] gives its [`Forge`] and [`GitRemote`].
//!
//! This crate is internal: its API may change in any release.

mod api;
mod check_log;
mod error;
mod forge;
mod forges;
mod git;
mod gitea;
mod github;
mod gitlab;
mod lists;
mod login;
mod remote;
#[cfg(test)]
mod tests;
pub mod text;
mod title;
pub mod webhook;

pub use error::{Error, Result};
pub use forge::{Comment, CommitCheck, Forge, Issue, Labelling, NewPull, Pull, Verdict};
pub use forges::{Forges, Repository};
pub use git::{GitRemote, LfsUpload};
