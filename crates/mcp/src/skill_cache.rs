//! What is remembered of one server's skills.

use drover_protocol::Skill;
use drover_skills::ReadCache;
use parking_lot::Mutex;
use rmcp::model;
use tokio::sync::OnceCell;

/// It goes with its connection, so a reconnect starts afresh.
#[derive(Default)]
pub(crate) struct Shelf {
    pub catalog: OnceCell<Catalog>,
    pub reads: Mutex<ReadCache>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Each with its manifest, if it came by the extension.
    pub skills: Vec<(Skill, Option<model::Skill>)>,
    pub warnings: Vec<String>,
}
