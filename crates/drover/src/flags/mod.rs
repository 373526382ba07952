//! The flags that several commands share.

pub mod folders;
pub mod limits;
pub mod session;
pub mod values;
pub mod worktree;
