//! The executor, which owns an environment's commands and files and outlives the server; its sandbox, protocol and
//! client. It knows nothing of models or tools.
//!
//! In this crate an *effect* is narrower than in ARCHITECTURE.md: it is one command, agent process or file write, which
//! the executor does at most once. See [`Effect`].
//!
//! This crate is internal: its API may change in any release.

mod checkpoints;
mod client;
mod executor;
mod executor_folder;
pub mod files;
mod git;
mod guard;
mod invocation;
mod local;
mod open_files;
mod patch;
mod prelude;
mod reach;
mod reaper;
mod reserve;
mod sandbox;
mod variables;
mod wire;
mod worktrees;

pub use client::{Error, Executor, HostSubscription, Remote, Status};
pub use executor::{MAX_HEAD, MAX_TAIL, detach, main};
pub use executor_folder::end_executors;
pub use local::Local;
pub use open_files::allow_many_open_files;
pub use prelude::{PRELUDE, SANDBOXED_PRELUDE};
pub use reach::{Program, Route, listen::Listener, websocket::provider as tls_provider};
pub use reserve::Reserve;
pub use sandbox::{Blocked, CommandContext, find_blocked, is_log};
pub use wire::{
    Access, Activity, AgentWrite, Authorship, BROKER_FOLDER, BROKER_VARIABLE, BrokerSetup, CheckWarning,
    CheckWarningKind, Chunk, Command, Comparison, Confinement, CreatedWorktree, Difference, Effect, FileChange,
    FileFilter, FileWrite, FolderFacts, Format1, FoundFile, FoundFiles, Frame, Gather, Gathered, GatheredFiles,
    GitStatus, GitStatusEntry, GuardOutcome, Hit, HitLine, HostQuestion, HostUpdate, Kind, Launch, LinkSearch, Lookup,
    Mechanism, Merge, MergePlan, NewContent, NewWorktree, Notes, Outcome, OutgoingCommits, PORT, PackSummary, Permit,
    ProbeRequest, Reason, RefChange, Removal, Request, Restore, Reverted, RunningCommand, SIDE_CHANNEL_PIPES, Sandbox,
    SandboxChoice, SandboxReport, Search, SearchResult, SecretPattern, SelectedCheckpoint, Selection, SetupStage,
    Slice, Stat, Stdin, TEMP_FOLDERS, TurnStart, UnrestorablePath, UpdateFrom, WorkspaceLayout, Worktree, WorktreeDiff,
    WorktreeFacts, WorktreeInspection, WorktreeOutcome, Write, WritePrecondition, broker_prefix, broker_shell, digest,
};

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
