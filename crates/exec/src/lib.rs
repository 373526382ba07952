//! The executor, which owns an environment's commands and files and outlives the server; its sandbox, protocol and client.
//! It knows nothing of models or tools.
//!
//! This crate is internal: its API may change in any release.

mod checkpoints;
mod client;
mod executor;
pub mod files;
mod git;
mod guard;
mod local;
mod open_files;
mod patch;
mod place;
mod reach;
mod reaper;
mod reserve;
mod sandbox;
mod variables;
mod wire;
mod worktrees;

pub use client::{Error, Executor, Remote, Status};
pub use executor::{MAX_HEAD, MAX_TAIL, detach, main};
pub use local::Local;
pub use open_files::allow_many_open_files;
pub use place::end_executors;
pub use reach::{Program, Route, listen::Listener, websocket::provider as tls_provider};
pub use reserve::Reserve;
pub use wire::{
    Access, Activity, AgentWrite, Authorship, Choice, Chunk, Command, Comparison, Confinement, Difference, Effect,
    Expect, Facts, FileChange, Format1, Found, Frame, Gather, Gathered, GatheredFiles, GuardOutcome, Hit, Kind, Launch,
    Left, Mechanism, Merge, MergePlan, Notes, Outcome, PORT, ProbeRequest, Reason, RefChange, Request, Restore,
    Reverted, Running, SIDE_CHANNEL_PIPES, Sandbox, Search, Selected, Selection, Slice, Stat, Stdin, TurnStart, Wanted,
    WorkspaceLayout, Worktree, WorktreeDiff, WorktreeMade, Write, digest,
};

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
