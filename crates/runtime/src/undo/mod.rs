//! Undoing what a session did: diffs, rewinds, forks and worktrees.

mod checkpoints;
mod fork;
mod merge;
mod report;
mod rewind;
mod worktree;

pub(crate) use checkpoints::Checkpoints;
pub(crate) use worktree::Checkout;
