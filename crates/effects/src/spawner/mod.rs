//! The work that a session hands to others: children, reviewers, workflows' runs and schedules.

mod children;
mod launch;
mod reviewers;
mod work;

use std::sync::Arc;

use drover_accounts::Meter;
use drover_protocol::{Allowance, Reviewer, Rule, SessionId};

use crate::{control::Control, session_builder::SessionBuilder, tool_factory::ToolFactory};

pub(crate) use reviewers::ReviewSubject;

/// Prepares the work that one call hands on. The state machine then starts it.
pub(crate) struct Spawner {
    pub factory: ToolFactory,
    /// Makes the settings of new sessions.
    pub builder: SessionBuilder,
    pub meter: Arc<Meter>,
    /// The calls back to the runtime.
    pub control: Arc<dyn Control>,
    /// The session's own title.
    pub title: Option<String>,
    /// The id and the title of each child that the session has started.
    pub children: Vec<(SessionId, String)>,
    /// The reviewer who looks at its children's approvals before a person does.
    pub approval_reviewer: Option<Reviewer>,
    /// The `disallowed-tools` of the skills in use, which hold for its children too.
    pub skill_rules: Vec<Rule>,
    /// The counts from which the turn's limits are measured.
    pub allowance: Option<Allowance>,
}
