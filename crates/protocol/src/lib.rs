//! Ids, events and API types: Drover's stored and wire format.
//! It knows nothing of I/O.
//!
//! Every type here is a promise: later releases only add to it. Types that may grow are `#[non_exhaustive]`; build a
//! request from its constructor or `Default`, then set fields. The `internal` feature lifts that attribute for Drover's
//! own crates, so that the compiler shows them every place that must handle a new case. It is not covered by the promise.

mod agent;
mod allowance;
mod catalog;
mod change_events;
mod change_text;
mod changes;
mod channel;
mod checks;
mod children;
mod device;
mod environment;
mod event;
mod expansion;
mod extension;
mod hooks;
mod hosts;
mod id;
mod instructions;
mod interaction;
mod inventory;
mod invocation;
mod jobs;
mod keys;
mod lineage;
mod marketplace;
mod message;
mod mode;
#[cfg(feature = "internal")]
mod outbox;
mod policy;
mod policy_events;
mod providers;
mod reply;
mod run_limits;
mod schedule;
mod schedule_events;
mod server;
mod session;
mod session_events;
mod session_state;
mod settings_entry;
mod skills;
mod time;
mod turn;
mod undo;
mod usage;
mod workflow;

pub use agent::*;
pub use allowance::{Allowance, RunBudget, TurnCounters, TurnHeld, TurnReleased};
pub use catalog::{Catalog, ModelInfo, ModelsUpdate, ModelsUpdated, Price};
pub use change_events::*;
pub use changes::*;
pub use channel::*;
pub use checks::*;
pub use children::*;
pub use device::*;
pub use environment::{Environment, Folder, Forward, LOCAL, LogLine, NewEnvironment, NewForward, Variables};
pub use event::{Delta, DeltaKind, Event, EventDamaged, EventData, EventRemoved, UnknownEvent, Update};
pub use expansion::{Expansion, ExpansionFinished, ExpansionPart, ExpansionStarted, FileMention, SkillSettings};
pub use extension::{Health, Login, LoginCallback, LoginPage, McpServer, NewPlugin, Plugin, Service, SessionServers};
pub use hooks::{HooksRan, LeaveReason, Left, SessionLeft};
pub use hosts::HostReached;
pub use id::{BlobId, CallId, DeviceId, InteractionId, KeyId, MessageId, SecretId, SessionId};
pub use instructions::{InstructionFile, InstructionScope, InstructionsLoaded};
pub use interaction::{
    Decision, Interaction, InteractionKind, InteractionOpened, InteractionQuery, InteractionResolved,
    InteractionStatus, Request, Resolution, Scope,
};
pub use inventory::{InventoryItem, InventoryKind};
pub use invocation::{Invocation, Invoker, MessageExpansion, TypedCommand};
pub use jobs::*;
pub use keys::{Hidden, IssuedKey, Key, KeyPatch, NamedSecret, NewKey, NewSecret, Secret};
pub use lineage::*;
pub use marketplace::{BrowseMarketplace, Marketplace, MarketplacePlugin};
pub use message::{
    Accepted, Attachment, Image, Message, MessageQueued, MessageWithdrawn, NewMessage, Part, ReplyFault, Role,
    ToolCall, TurnOptions, Usage,
};
pub use mode::Mode;
#[cfg(feature = "internal")]
pub use outbox::{OutboxMessage, Signal};
pub use policy::{
    Explanation, Finding, Policy, PolicyChanged, PolicyCheck, Project, ProjectQuery, Rule, Subject, Trust, Verdict,
};
pub use policy_events::{ChangedCall, PolicyDecided};
pub use providers::{ModelPrice, ProviderInfo, ProviderPatch, ProviderRemoval, ProviderTest};
pub use reply::{Page, Problem};
pub use run_limits::{Denial, RunLimits, RunUsage};
pub use schedule::*;
pub use schedule_events::*;
pub use server::{
    AddedEntry, NewEntry, Node, NodeStatus, Process, ProviderStatus, SectionHealth, ServerFile, ServerStatus, Shutdown,
};
pub use session::{Effort, ExportFormat, NewSession, Session, SessionPatch, SessionQuery, Status};
pub use session_events::{SessionCreated, SessionImported, SessionUpdated, TitleRequested, TitleSet, TitleSource};
pub use session_state::SessionState;
pub use settings_entry::{EntryPatch, SettingsEntry};
pub use skills::{
    Authority, LoadedSkill, NewSkills, PlaceQuery, RootCatalog, ShownRoot, Skill, SkillFile, SkillList, SkillPackage,
    SkillsRequested, SkillsUpdated, SlashCommand,
};
pub use time::Timestamp;
pub use turn::{
    Compaction, CompactionReason, CompactionRequested, Declaration, FileVersion, HistoryCompacted, HistoryElided,
    KeptContext, Outage, Purpose, Remedy, StepFailed, StepFault, StepStarted, StopChecked, ToolFinished, ToolOutcome,
    ToolStarted, TurnFinished, TurnOutcome, TurnPrepared, TurnStarted, TurnStopping, Warning,
};
pub use undo::{
    Change, ChangeDiff, ChangeKind, Checkpoint, Collected, Diff, DiffQuery, FilesRestored, Fork, Merge, MergePreview,
    RefChange, Rewind, RewindFailed, RewindStarted, SessionForked, SessionRewound, TurnCheckpointed, Worktree,
    WorktreeClosed,
};
pub use usage::{Budget, BudgetStatus, Spend, UsageGroup, UsageQuery, UsageRecorded, UsageReport, UsageRow};
pub use workflow::*;

/// The release that these types belong to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whether a character moves the cursor, or hides or reorders text, so that one command could pass for another.
#[cfg(feature = "internal")]
pub fn is_unseen(letter: char) -> bool {
    let reorders =
        matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (letter.is_control() && !matches!(letter, '\n' | '\t'))
        || reorders
        || matches!(letter, '\u{200b}' | '\u{2060}' | '\u{feff}')
}
