//! Changes to a session's settings.
//!
//! A *mode* says how much the agent may do unasked; a lesser one is narrower. `max_mode` is the widest that is allowed,
//! and `add_dirs` are further folders of the workspace.

use drover_protocol::{Mode, SessionUpdated};

use super::{DecideResult, Decider, State};
use crate::Refusal;

impl State {
    /// The mode in force: the session's, or a narrower one that this turn's messages have set.
    pub fn mode(&self) -> Mode {
        match self.turn_options().and_then(|turn_options| turn_options.max_mode) {
            Some(max_mode) => max_mode.min(self.settings.mode),
            None => self.settings.mode,
        }
    }

    pub(super) fn on_session_updated(&mut self, changes: &SessionUpdated) {
        if changes.max_mode.is_some() {
            // The parent's mode has narrowed, so the pre-reviews under way may still deny an approval, but not allow
            // it.
            self.forbid_pre_reviews_to_allow();
        }
        if changes.model.is_some() {
            // The failures were the other model's.
            self.steps.forget_failures();
        }
        if let Some(external) = self.external_turn_mut() {
            // The external agent's process was attached under the old settings.
            external.has_stale_settings = true;
        }
        let former_agent = self.settings.agent.clone();
        self.change_settings(changes.clone());
        if changes.agent.is_some() {
            // This does nothing unless the former agent has handed over the turn under way.
            self.switch_to_successor(former_agent);
        }
        // The last turn was in a worktree and the next will not be, so the checkpoints are of another folder.
        if self.has_left_worktree() {
            self.undo.forget_checkpoints();
        }
    }

    fn change_settings(&mut self, changes: SessionUpdated) {
        let SessionUpdated { max_mode, agent, cwd, model, mode, effort, allowed_tools, add_dirs, roots } = changes;
        let settings = &mut self.settings;
        // Another agent does not inherit the old one's model.
        if model.is_some() || agent.is_some() {
            settings.model = model;
        }
        if let Some(agent) = agent {
            settings.agent = agent;
        }
        if let Some(cwd) = cwd {
            if cwd != settings.cwd {
                settings.project.take_if(|project| !std::path::Path::new(&cwd).starts_with(project));
            }
            settings.cwd = cwd;
        }
        if let Some(roots) = roots {
            settings.roots = roots;
        }
        if let Some(add_dirs) = add_dirs {
            settings.add_dirs = add_dirs;
        }
        if allowed_tools.is_some() {
            settings.allowed_tools = allowed_tools;
        }
        settings.effort = effort.or(settings.effort);
        settings.mode = mode.unwrap_or(settings.mode);
        settings.lineage.max_mode = max_mode.or(settings.lineage.max_mode);
        if let Some(max_mode) = settings.lineage.max_mode {
            settings.mode = settings.mode.min(max_mode);
        }
    }
}

impl Decider<'_> {
    pub(super) fn update_title_and_settings(&mut self, title: Option<String>, changes: SessionUpdated) -> DecideResult {
        if changes.cwd.is_some() && self.state.turn.is_some() {
            return Err(Refusal::NotIdle);
        }
        if let Some(mode) = changes.mode
            && let Some(max_mode) = self.state.settings.lineage.max_mode
            && mode > max_mode
        {
            return Err(Refusal::TooWide(max_mode));
        }
        if let Some(title) = title {
            self.rename(title)?;
        }
        if changes != SessionUpdated::default() {
            self.emit(changes)?;
        }
        Ok(())
    }
}
