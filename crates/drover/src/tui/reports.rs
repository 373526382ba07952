//! What the app does with news from the server: a job's outcome, an event, or the polled status.

use anyhow::Result;
use drover_client::protocol::{EventData, InteractionId, Mode, Session, SessionPatch, TurnOutcome, Update};

use super::{
    chat::{Chat, EarlierMessages},
    history::typed_text,
    jobs::JobOutcome,
    picker::{self, Topic},
    status::Status,
    text,
};
use crate::screen::{compact_number, one_line};

impl Chat {
    /// Applies the outcome of the job that was first in the queue. A message that was not sent is given back.
    pub fn finish_job(&mut self, outcome: Result<JobOutcome>) {
        if let Some(unsent) = self.outgoing.take()
            && outcome.is_err()
        {
            self.attachments.restore(unsent.attachments);
            // Otherwise Up brings it back.
            if self.input.is_empty() && self.prompt.is_none() {
                self.input.edit().set(&unsent.typed);
            }
        }
        if outcome.is_err() {
            self.answered.clear();
        }
        self.must_poll = true;
        self.apply_outcome(outcome);
    }

    /// Applies the outcome of a job that has fetched a list. Its failure matters only if a picker waits for it.
    pub fn finish_lookup(&mut self, outcome: Result<JobOutcome>) {
        if outcome.is_err() {
            let is_waiting = |picker: &&mut picker::Picker| picker.is_loading && picker.topic != Topic::History;
            let Some(picker) = self.picker.as_mut().filter(is_waiting) else { return };
            picker.is_loading = false;
        }
        self.apply_outcome(outcome);
    }

    pub fn apply_outcome(&mut self, outcome: Result<JobOutcome>) {
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return self.transcript.error(&format!("{error:#}")),
        };
        // The person has asked for something that changes the files, so the last diff no longer binds.
        if matches!(outcome, JobOutcome::Sent(_) | JobOutcome::Rewound(_) | JobOutcome::ChangeRequested) {
            self.transcript.shown_tree = None;
        }
        match outcome {
            JobOutcome::Sent(session) if self.session.is_none() => {
                if session.worktree.is_some() {
                    self.transcript.note(&format!("this session works in the worktree {}", session.cwd));
                }
                self.follow(Some(*session));
            }
            JobOutcome::Nothing | JobOutcome::ChangeRequested | JobOutcome::Sent(_) => {}
            JobOutcome::Updated { patch, session } => self.apply_settings(*patch, session.map(|session| *session)),
            JobOutcome::Answered(receipt) => self.transcript.note(&receipt),
            JobOutcome::Diff { lines, tree } => {
                self.transcript.add(lines);
                self.transcript.shown_tree = tree;
            }
            JobOutcome::Rewound(lines) => self.transcript.show_rewind_report(lines),
            JobOutcome::Opened(session) if self.session.as_ref().is_some_and(|open| open.id == session.id) => {}
            JobOutcome::Opened(session) => self.open(Some(*session)),
            JobOutcome::Attached(image) => self.attachments.images.push(image),
            JobOutcome::Cost(report) => self.show_cost(report),
            JobOutcome::ShellOutput { command, output } => {
                self.transcript.add_shell_output(&command, &output);
                self.attachments.shell_outputs.push(format!("$ {command}\n{output}"));
            }
            JobOutcome::Project(project) => self.project = Some(*project),
            JobOutcome::Commands(own) => self.completions.own = own,
            JobOutcome::Files(files) => self.completions.files = files,
            JobOutcome::Models(catalog) => {
                self.models = catalog.items;
                let entries = picker::models(&self.models, self.model());
                if self.fill_picker(Topic::Model, entries) {
                    for error in &catalog.errors {
                        self.transcript.error(error);
                    }
                }
            }
            JobOutcome::Sessions(sessions) => {
                let open = self.session.as_ref().map(|session| &session.id);
                self.fill_picker(Topic::Sessions, picker::sessions(&sessions, open, &self.new_session.cwd));
            }
        }
    }

    /// Says whether the picker for this topic is still open.
    fn fill_picker(&mut self, topic: Topic, entries: Vec<picker::Entry>) -> bool {
        let Some(picker) = self.picker.as_mut().filter(|picker| picker.topic == topic) else { return false };
        picker.fill(entries);
        true
    }

    /// Notes new settings. They also hold for the session after `/clear`.
    fn apply_settings(&mut self, patch: SessionPatch, session: Option<Session>) {
        let new = &mut self.new_session;
        let is_same_agent = session
            .as_ref()
            .is_none_or(|session| session.agent == new.agent.as_deref().unwrap_or(drover_client::protocol::NATIVE));
        if let Some(model) = patch.model {
            self.transcript.note(&format!("the model is now {model}"));
            if is_same_agent {
                new.model = Some(model);
            }
        }
        if let Some(title) = patch.title {
            self.transcript.note(&format!("the title is now {title}"));
        }
        new.effort = patch.effort.or(new.effort);
        // Permission to work with no sandbox is given to one session only.
        if patch.mode.is_some() && (patch.mode != Some(Mode::Full) || session.is_none()) {
            new.mode = patch.mode;
        }
        if session.is_some() {
            self.session = session;
        }
    }

    fn show_cost(&mut self, mut report: String) {
        if let Some(context) = self.context() {
            report += &format!("\nContext: {} tokens", compact_number(context.tokens));
            if let Some((window, percent)) = context.window.zip(context.percent()) {
                report += &format!(" of {} ({percent}%); /compact reduces it", compact_number(window));
            }
        }
        self.transcript.add(text::lines(&report, Default::default()));
    }

    /// Takes the messages of one earlier session, or with `None` notes that all have been read.
    pub fn apply_earlier_messages(&mut self, messages: Option<Result<Vec<String>>>) {
        match messages {
            Some(Ok(messages)) => self.input.add_older(messages),
            Some(Err(error)) => self.transcript.error(&format!("cannot read your earlier messages: {error:#}")),
            None => self.earlier_messages = EarlierMessages::Read,
        }
        if self.awaits_older_message {
            self.awaits_older_message = !self.input.recall(true);
        }
        self.fill_history_picker();
    }

    pub fn apply_update(&mut self, update: &Update) {
        if let Update::Event(event) = update
            && let Some(open) = self.session.as_ref().map(|session| session.id.clone())
        {
            self.must_poll |= event.data.kind().starts_with("interaction.")
                || matches!(
                    event.data,
                    EventData::TurnFinished(_)
                        | EventData::ChangeSettled(_)
                        | EventData::WorktreeClosed(_)
                        | EventData::SessionUpdated(_)
                );
            self.children.apply(event, &open);
            if event.session_id != Some(open) {
                return;
            }
            self.apply_own_event(&event.data);
        }
        self.transcript.apply(update);
    }

    fn apply_own_event(&mut self, event: &EventData) {
        match event {
            EventData::TurnFinished(turn) if turn.turn > self.replayed_turns => {
                self.must_ring |= turn.outcome != TurnOutcome::Interrupted && !self.screen.has_focus;
                self.refresh_completions();
            }
            EventData::MessageAdded(message) if !self.transcript.is_sent_back(&message.id) => {
                if let Some(typed) = typed_text(message) {
                    self.input.add_to_history(typed);
                }
            }
            EventData::WorktreeClosed(_) => self.transcript.note(
                "the worktree is closed, so this session now works in your own folder; /clear starts a new session",
            ),
            _ => {}
        }
    }

    pub fn apply_status(&mut self, polled: Result<Status>) {
        self.is_offline = polled.is_err();
        let Ok(mut status) = polled else { return };
        let waits = |id: &InteractionId| status.inbox.iter().any(|waiting| waiting.id == *id);
        self.answered.retain(waits);
        self.announced.retain(waits);
        if let Some(prompt) = &mut self.prompt
            && !waits(&prompt.interaction.id)
            && prompt.close_if_open()
        {
            let title = one_line(&prompt.interaction.request.title, 100);
            self.transcript.note(&format!("already answered elsewhere, or withdrawn: {title}"));
        }
        for waiting in &status.inbox {
            if self.is_from_open_session(waiting) && !self.announced.contains(&waiting.id) {
                self.announced.push(waiting.id.clone());
                self.must_ring = true;
            }
        }
        for (child, spending) in status.children_spending.drain(..) {
            self.children.set_spending(&child, spending);
        }
        self.session = status.session.take().or(self.session.take());
        self.status = status;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::transcript::tests::event;

    fn chat_with_session() -> Chat {
        Chat { session: serde_json::from_value(crate::tui::tests::session()).unwrap(), ..Chat::default() }
    }

    #[tokio::test]
    async fn the_bell_rings_for_a_turn_that_ends_now_while_the_user_may_be_elsewhere() {
        let rings = |turn: u32, outcome: &str, has_focus: bool| {
            let mut chat = Chat { replayed_turns: 1, ..chat_with_session() };
            chat.screen.has_focus = has_focus;
            let usage = drover_client::protocol::Usage::default();
            let data = json!({"turn": turn, "outcome": outcome, "text": "", "usage": usage, "duration_ms": 1});
            chat.apply_update(&event("turn.finished", data));
            chat.must_ring
        };
        assert!(rings(2, "completed", false) && rings(2, "failed", false));
        assert!(!rings(1, "completed", false) && !rings(2, "interrupted", false) && !rings(2, "completed", true));
    }

    #[test]
    fn the_next_session_keeps_the_chosen_mode_unless_that_is_full() {
        let mut chat = chat_with_session();
        for mode in [Mode::Ask, Mode::Full] {
            chat.apply_settings(SessionPatch { mode: Some(mode), ..SessionPatch::default() }, chat.session.clone());
            assert_eq!(chat.new_session.mode, Some(Mode::Ask));
        }
    }
}
