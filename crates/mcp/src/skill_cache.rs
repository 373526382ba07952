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
    /// The contents of the skills' files that have been read, by URI.
    pub reads: Mutex<ReadCache>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Each skill, with its manifest (front matter and files) if the server lists it through MCP's Skills extension.
    pub skills: Vec<(Skill, Option<model::Skill>)>,
    pub warnings: Vec<String>,
}
