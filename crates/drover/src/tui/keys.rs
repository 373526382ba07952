//! What each key does.
//!
//! The *prompt* is the interaction that is on the screen to be answered. The *picker* is the list of `/sessions` or
//! `/inbox`.
//!
//! A *job* here is a queued request to the server, and `shells` are the user's own `!COMMAND`s.

use drover_client::protocol::{InteractionId, NewMessage, SessionId};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tokio::time::Instant;

use super::{
    Chat,
    jobs::{COMMANDS, Job},
    prompt::{Entered, Prompt},
    terminal::Terminal,
};
use crate::{proof, watch::ask};

const HELP: &str = "Enter sends, and steers a turn. Alt-Enter or Ctrl-J begins a line. Ctrl-G opens $EDITOR.\n\
    Esc interrupts. Up and Down recall. PageUp and PageDown scroll. Ctrl-C clears, or leaves; the work goes on.\n\
    Tab completes a /command, $skill or @file. !COMMAND runs here, and its output goes with your next message.";

/// What an entry of the menu stands for.
#[derive(Clone)]
pub enum Choice {
    Word(String),
    Session(SessionId),
    Interaction(InteractionId),
}

impl Chat {
    /// The picker's choices that fit what is typed, or else the completions.
    pub(super) fn menu(&self) -> Vec<(String, Choice)> {
        const MAX_COMPLETIONS: usize = 100;
        let typed = self.input.text().to_lowercase();
        match &self.picker {
            Some(choices) => {
                choices.iter().filter(|(label, _)| label.to_lowercase().contains(typed.trim())).cloned().collect()
            }
            // A line is *recalled* if Up or Down has brought it back from the history.
            None if self.input.is_recalled() || self.prompt.as_ref().is_some_and(Prompt::is_secret) => Vec::new(),
            None => self
                .input
                .matching_completions()
                .into_iter()
                .take(MAX_COMPLETIONS)
                .map(|known| (format!("{} {}", known.word, known.description), Choice::Word(known.word.clone())))
                .collect(),
        }
    }

    pub(super) fn handle_event(&mut self, event: Event, terminal: &mut Terminal) {
        let is_typing = match &event {
            Event::Key(key) => !matches!(key.code, KeyCode::PageUp | KeyCode::PageDown),
            other => matches!(other, Event::Paste(_)),
        };
        if is_typing && let Some(prompt) = &mut self.prompt {
            // A new prompt takes an answer only after a pause in typing, so that no stray key answers it.
            prompt.note_typing();
        }
        match event {
            Event::Paste(text) => self.input.paste(&text),
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key, terminal),
            _ => {}
        }
    }

    fn press(&mut self, key: KeyEvent, terminal: &mut Terminal) {
        let menu = self.menu();
        let is_empty = self.input.area.is_empty();
        let chosen = menu.get(self.selected).or(menu.last()).map(|(_, choice)| choice.clone());
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL), chosen) {
            (KeyCode::Char('c' | 'd'), true, _) if is_empty => self.is_leaving = true,
            (KeyCode::Char('c'), true, _) => drop(self.input.take()),
            (KeyCode::Char('g'), true, _) => match terminal.edit(&self.input.text()) {
                Ok(text) => self.input.set(&text),
                Err(error) => self.transcript.error(&format!("{error:#}")),
            },
            (KeyCode::Char('z'), true, _) => {
                if let Err(error) = terminal.suspend() {
                    self.transcript.error(&format!("{error:#}"));
                }
            }
            (KeyCode::Char('j'), true, _) => self.input.paste("\n"),
            (KeyCode::Enter, ..) if !key.modifiers.is_empty() => self.input.paste("\n"),
            (KeyCode::Tab, _, Some(Choice::Word(word))) => self.input.complete(&word),
            (KeyCode::Enter, _, chosen) if self.picker.is_some() => self.close_picker(chosen),
            (KeyCode::Esc, ..) if self.picker.is_some() => self.close_picker(None),
            (KeyCode::Enter, _, Some(Choice::Word(word)))
                if word.starts_with('/') && word != self.input.text() && self.prompt.is_none() =>
            {
                self.input.complete(&word)
            }
            (KeyCode::Enter, ..) => self.submit_line(),
            (KeyCode::Esc, ..) => self.interrupt(),
            (KeyCode::Up, _, Some(_)) => self.selected = self.selected.saturating_sub(1),
            (KeyCode::Down, _, Some(_)) => self.selected = (self.selected + 1).min(menu.len() - 1),
            (KeyCode::Up | KeyCode::Down, ..) => self.input.move_or_recall(key, key.code == KeyCode::Up),
            (KeyCode::PageUp, ..) => self.scroll += self.page_rows,
            (KeyCode::PageDown, ..) => self.scroll = self.scroll.saturating_sub(self.page_rows),
            _ => {
                self.input.press(key);
                self.selected = 0;
            }
        }
    }

    fn close_picker(&mut self, choice: Option<Choice>) {
        self.picker = None;
        self.selected = 0;
        self.input.take();
        match choice {
            Some(Choice::Session(id)) => self.jobs.push_back(Job::Open(id)),
            Some(Choice::Interaction(id)) => {
                self.prompt = self.status.inbox.iter().find(|pending| pending.id == id).cloned().map(Prompt::new);
                if self.prompt.is_none() {
                    self.transcript.note("that was already answered elsewhere, or withdrawn");
                }
            }
            _ => {}
        }
    }

    fn submit_line(&mut self) {
        let typed = self.input.take();
        let is_secret = self.prompt.as_ref().is_some_and(Prompt::is_secret);
        self.scroll = 0;
        let (name, rest) = typed.trim().split_once(char::is_whitespace).unwrap_or((typed.trim(), ""));
        let name = if name == "/exit" { "/quit" } else { name };
        if !is_secret && COMMANDS.iter().any(|(known, _)| *known == name) {
            self.input.add_to_history(&typed);
            return self.run_command(name, rest.trim());
        }
        let Some(typed) = self.offer_as_answer(typed) else { return };
        if self.prompt.as_ref().is_some_and(|prompt| !self.is_from_open_session(&prompt.interaction)) {
            // It would steer this session, and not the one that asks.
            return self.input.set(&typed);
        }
        if typed.trim().is_empty() {
            return;
        }
        self.input.add_to_history(&typed);
        match typed.strip_prefix('!') {
            Some(command) => drop(self.shells.spawn(self.job_context().run(Job::Shell(command.trim().to_owned())))),
            None => self.jobs.push_back(Job::Send(NewMessage::new(typed))),
        }
    }

    /// Gives the line to the request on the screen. Hands it back if it is an ordinary message.
    fn offer_as_answer(&mut self, typed: String) -> Option<String> {
        let Some(prompt) = &mut self.prompt else {
            // A second "y" must not steer the agent.
            // With a scope, "session" and "project" count as decisions too.
            let takes_scope = true;
            let is_bare_decision =
                ask::parse_decision(&typed, takes_scope).is_some_and(|decision| decision.reason.is_none());
            let has_just_answered = self.answered_at.is_some_and(|at| at.elapsed() < ask::PAUSE_BEFORE_ANSWER);
            return (!is_bare_decision || !has_just_answered).then_some(typed);
        };
        let is_secret = prompt.is_secret();
        let (unused, why) = match prompt.submit_line(typed) {
            Entered::Message(typed) => return Some(typed),
            Entered::Incomplete => return None,
            Entered::Answer(resolution) => {
                let id = self.prompt.take()?.interaction.id;
                self.answered.push(id.clone());
                self.answered_at = Some(Instant::now());
                self.jobs.push_back(Job::Resolve(id, resolution));
                return None;
            }
            Entered::TooEarly(typed) => (typed, "it was begun before the request could be read"),
            Entered::TooLate(typed) => (typed, "the request was already answered, or withdrawn"),
        };
        self.answered_at = Some(Instant::now());
        if !unused.trim().is_empty() {
            self.transcript.note(&format!("not sent: {why}"));
            if !is_secret {
                self.input.add_to_history(&unused);
            }
        }
        None
    }

    fn run_command(&mut self, name: &str, rest: &str) {
        match name {
            "/quit" => self.is_leaving = true,
            "/help" => self.transcript.note(HELP),
            "/new" => self.open(None),
            "/inbox" => self.open_inbox(),
            _ => self.jobs.push_back(Job::Command { name: name.to_owned(), arguments: rest.to_owned() }),
        }
    }

    /// Lists the interactions and the changes that wait. Picking a change opens its session.
    fn open_inbox(&mut self) {
        let mut choices = Vec::new();
        for pending in &self.status.inbox {
            let session = pending.session_id.clone().unwrap_or_default();
            let label = format!("{session:.8} {} {}", pending.request.title, pending.request.body);
            choices.push((label, Choice::Interaction(pending.id.clone())));
        }
        for change in &self.status.changes {
            let about = change.attention.as_ref().map_or(&change.task, |attention| &attention.text);
            choices
                .push((format!("{} · {about}", proof::headline(change)), Choice::Session(change.session_id.clone())));
        }
        for problem in &self.status.forge_problems {
            self.transcript.error(problem);
        }
        if !choices.is_empty() {
            self.picker = Some(choices);
        } else if self.status.forge_problems.is_empty() {
            self.transcript.note("nothing waits for you");
        }
    }
}
