//! What each key does.

use drover_client::protocol::{InteractionId, NewMessage, SessionId};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tokio::time::Instant;

use super::{
    Chat,
    asking::{Asking, Entered},
    jobs::{COMMANDS, Job},
    terminal::Terminal,
};
use crate::watch::ask;

const HELP: &str = "Enter sends, and steers a turn. Alt-Enter or Ctrl-J begins a line. Ctrl-G opens $EDITOR.\n\
    Esc interrupts. Up and Down recall. PageUp and PageDown scroll. Ctrl-C clears, or leaves; the work goes on.\n\
    Tab completes a /command, $skill or @file. !COMMAND runs here, and its output goes with your next message.";

#[derive(Clone)]
pub enum Choice {
    Word(String),
    Session(SessionId),
    Interaction(InteractionId),
}

impl Chat {
    /// The picker's choices that fit what is typed, or else the completions.
    pub(super) fn menu(&self) -> Vec<(String, Choice)> {
        const MOST: usize = 100;
        let typed = self.input.text().to_lowercase();
        match &self.picker {
            Some(choices) => {
                choices.iter().filter(|(label, _)| label.to_lowercase().contains(typed.trim())).cloned().collect()
            }
            None if self.input.is_recalled() || self.asking.as_ref().is_some_and(Asking::is_secret) => Vec::new(),
            None => self
                .input
                .completions()
                .into_iter()
                .take(MOST)
                .map(|(word, about)| (format!("{word} {about}"), Choice::Word(word.clone())))
                .collect(),
        }
    }

    pub(super) fn react(&mut self, event: Event, terminal: &mut Terminal) {
        let is_typing = match &event {
            Event::Key(key) => !matches!(key.code, KeyCode::PageUp | KeyCode::PageDown),
            other => matches!(other, Event::Paste(_)),
        };
        if is_typing && let Some(asking) = &mut self.asking {
            asking.note_typing();
        }
        match event {
            Event::Paste(text) => self.input.paste(&text),
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key, terminal),
            _ => {}
        }
    }

    fn press(&mut self, key: KeyEvent, terminal: &mut Terminal) {
        let (menu, is_empty) = (self.menu(), self.input.area.is_empty());
        let chosen = menu.get(self.selected).or(menu.last()).map(|(_, choice)| choice.clone());
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL), chosen) {
            (KeyCode::Char('c' | 'd'), true, _) if is_empty => self.is_leaving = true,
            (KeyCode::Char('c'), true, _) => drop(self.input.take()),
            (KeyCode::Char('g'), true, _) => match terminal.edit(&self.input.text()) {
                Ok(text) => self.input.set(&text),
                Err(error) => self.transcript.complain(&format!("{error:#}")),
            },
            (KeyCode::Char('z'), true, _) => {
                terminal.suspend().err().into_iter().for_each(|error| self.transcript.complain(&format!("{error:#}")))
            }
            (KeyCode::Char('j'), true, _) => self.input.paste("\n"),
            (KeyCode::Enter, ..) if !key.modifiers.is_empty() => self.input.paste("\n"),
            (KeyCode::Tab, _, Some(Choice::Word(word))) => self.input.complete(&word),
            (KeyCode::Enter, _, chosen) if self.picker.is_some() => self.pick(chosen),
            (KeyCode::Esc, ..) if self.picker.is_some() => self.pick(None),
            (KeyCode::Enter, _, Some(Choice::Word(word)))
                if word.starts_with('/') && word != self.input.text() && self.asking.is_none() =>
            {
                self.input.complete(&word)
            }
            (KeyCode::Enter, ..) => self.enter(),
            (KeyCode::Esc, ..) => self.interrupt(),
            (KeyCode::Up, _, Some(_)) => self.selected = self.selected.saturating_sub(1),
            (KeyCode::Down, _, Some(_)) => self.selected = (self.selected + 1).min(menu.len() - 1),
            (KeyCode::Up | KeyCode::Down, ..) => self.input.step(key, key.code == KeyCode::Up),
            (KeyCode::PageUp, ..) => self.scroll += self.page,
            (KeyCode::PageDown, ..) => self.scroll = self.scroll.saturating_sub(self.page),
            _ => {
                self.input.press(key);
                self.selected = 0;
            }
        }
    }

    fn pick(&mut self, choice: Option<Choice>) {
        (self.picker, self.selected, _) = (None, 0, self.input.take());
        match choice {
            Some(Choice::Session(id)) => self.jobs.push_back(Job::Open(id)),
            Some(Choice::Interaction(id)) => {
                self.asking = self.standing.inbox.iter().find(|waiting| waiting.id == id).cloned().map(Asking::new);
                if self.asking.is_none() {
                    self.transcript.note("that was already answered elsewhere, or withdrawn");
                }
            }
            _ => {}
        }
    }

    fn enter(&mut self) {
        let (typed, is_secret) = (self.input.take(), self.asking.as_ref().is_some_and(Asking::is_secret));
        self.scroll = 0;
        let (name, rest) = typed.trim().split_once(char::is_whitespace).unwrap_or((typed.trim(), ""));
        let name = if name == "/exit" { "/quit" } else { name };
        if !is_secret && COMMANDS.iter().any(|(known, _)| *known == name) {
            self.input.remember(&typed);
            return self.command(name, rest.trim());
        }
        let Some(typed) = self.offer_as_answer(typed) else { return };
        if self.asking.as_ref().is_some_and(|asking| !self.owns(&asking.interaction)) {
            // It would steer this session, and not the one that asks.
            return self.input.set(&typed);
        }
        if typed.trim().is_empty() {
            return;
        }
        self.input.remember(&typed);
        match typed.strip_prefix('!') {
            Some(command) => drop(self.shells.spawn(self.scene().work(Job::Shell(command.trim().to_owned())))),
            None => self.jobs.push_back(Job::Send(NewMessage::new(typed))),
        }
    }

    /// Gives the line to the request on the screen. Hands it back if it is an ordinary message.
    fn offer_as_answer(&mut self, typed: String) -> Option<String> {
        let Some(asking) = &mut self.asking else {
            // A second "y" must not steer the agent.
            let is_bare_decision = ask::decision(&typed, true).is_some_and(|decision| decision.reason.is_none());
            let has_just_answered = self.answered_at.is_some_and(|at| at.elapsed() < ask::PAUSE_BEFORE_ANSWER);
            return (!is_bare_decision || !has_just_answered).then_some(typed);
        };
        let is_secret = asking.is_secret();
        let (unused, why) = match asking.take(typed) {
            Entered::Message(typed) => return Some(typed),
            Entered::Incomplete => return None,
            Entered::Answer(resolution) => {
                let id = self.asking.take()?.interaction.id;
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
                self.input.remember(&unused);
            }
        }
        None
    }

    fn command(&mut self, name: &str, rest: &str) {
        match name {
            "/quit" => self.is_leaving = true,
            "/help" => self.transcript.note(HELP),
            "/new" => self.open(None),
            "/inbox" if self.standing.inbox.is_empty() => self.transcript.note("nothing waits for you"),
            "/inbox" => {
                let choices = self.standing.inbox.iter().map(|waiting| {
                    (
                        format!(
                            "{:.8} {} {}",
                            waiting.session_id.clone().unwrap_or_default(),
                            waiting.request.title,
                            waiting.request.body
                        ),
                        Choice::Interaction(waiting.id.clone()),
                    )
                });
                self.picker = Some(choices.collect());
            }
            _ => self.jobs.push_back(Job::Command(name.to_owned(), rest.to_owned())),
        }
    }
}
