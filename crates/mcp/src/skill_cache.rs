//! What is remembered of one server's skills.

use drover_protocol::Skill;
use drover_skills::ReadCache;
use parking_lot::Mutex;
use rmcp::model;
use tokio::sync::OnceCell;

/// A server's list of skills, and the files that have been read. It belongs to one connection, so a reconnect starts
/// afresh.
#[derive(Default)]
pub(crate) struct SkillCache {
    pub catalog: OnceCell<Catalog>,
    pub reads: Mutex<ReadCache>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Each skill, with its manifest if it came by the Skills extension.
    pub skills: Vec<(Skill, Option<model::Skill>)>,
    pub warnings: Vec<String>,
}
