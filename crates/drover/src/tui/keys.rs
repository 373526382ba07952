//! What each key does.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    attachments::Attachments,
    chat::{Chat, SecondPress},
    commands::{self, Command},
    completion::{Completion, last_word},
    draw::input_width,
    mode::ModeSwitch,
    picker::Topic,
    terminal::Terminal,
};

/// How many entries PageUp and PageDown move in a picker.
const PICKER_PAGE: isize = 10;

impl Chat {
    pub fn handle_event(&mut self, event: Event, terminal: &mut Terminal) {
        match event {
            Event::FocusGained => self.screen.has_focus = true,
            Event::FocusLost => self.screen.has_focus = false,
            Event::Resize(..) => {
                // It may no longer fit, so it is shown from its first line again.
                if let Some(prompt) = &mut self.prompt {
                    prompt.pause_again();
                }
            }
            Event::Paste(text) => {
                self.note_typing();
                match &mut self.picker {
                    Some(picker) => picker.edit_query().paste(&text),
                    None => self.input.edit().paste(&text),
                }
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                if let Err(error) = self.press_with_terminal(key, terminal) {
                    self.transcript.error(&format!("{error:#}"));
                }
            }
            _ => {}
        }
    }

    fn press_with_terminal(&mut self, key: KeyEvent, terminal: &mut Terminal) -> anyhow::Result<()> {
        match (key.code, key.modifiers) {
            (KeyCode::Char('l'), KeyModifiers::CONTROL) => terminal.clear()?,
            (KeyCode::Char('z'), KeyModifiers::CONTROL) => {
                self.note_typing();
                terminal.suspend()?;
            }
            // The editor would show a secret, and keep it in a file.
            (KeyCode::Char('g'), KeyModifiers::CONTROL) if self.picker.is_none() && !self.is_typing_secret() => {
                self.note_typing();
                let edited = terminal.edit(self.input.text())?;
                self.input.edit().set(&edited);
            }
            _ => self.press(key),
        }
        Ok(())
    }

    /// A new prompt takes an answer only after a pause in typing, so that no stray key answers it.
    fn note_typing(&mut self) {
        self.awaits_older_message = false;
        if let Some(prompt) = &mut self.prompt {
            prompt.note_typing();
        }
    }

    fn press(&mut self, key: KeyEvent) {
        let second_press = self.screen.second_press.take();
        let key = match (key.code, key.modifiers) {
            (KeyCode::Char('p'), KeyModifiers::CONTROL) => KeyCode::Up.into(),
            (KeyCode::Char('n'), KeyModifiers::CONTROL) => KeyCode::Down.into(),
            _ => key,
        };
        if self.picker.is_none() && self.press_to_look(key) {
            return;
        }
        self.note_typing();
        if self.picker.is_some() {
            self.press_in_picker(key);
        } else if !self.press_in_menu(key) {
            self.press_in_input(key, second_press);
        }
    }

    /// Handles a key that only changes what is shown. Says whether it is such a one.
    fn press_to_look(&mut self, key: KeyEvent) -> bool {
        let screen = &mut self.screen;
        match (key.code, key.modifiers) {
            (KeyCode::PageUp, _) => screen.scroll += screen.page_rows,
            (KeyCode::PageDown, _) => screen.scroll = screen.scroll.saturating_sub(screen.page_rows),
            (KeyCode::End, KeyModifiers::CONTROL) => screen.scroll = 0,
            (KeyCode::Char('t'), KeyModifiers::CONTROL) => screen.shows_all_progress ^= true,
            (KeyCode::Char('o'), KeyModifiers::CONTROL) => {
                screen.is_expanded ^= true;
                screen.frozen_blocks = None;
                // A request is below all that expands, and must stay where it is being read.
                if self.prompt.is_none() {
                    screen.scroll = 0;
                }
            }
            _ => return false,
        }
        true
    }

    fn press_in_picker(&mut self, key: KeyEvent) {
        let Some(picker) = &mut self.picker else { return };
        match (key.code, key.modifiers) {
            (KeyCode::Esc, _) | (KeyCode::Char('c' | 'g'), KeyModifiers::CONTROL) => self.close_picker(None),
            (KeyCode::Enter | KeyCode::Tab, _) => {
                if let Some(choice) = picker.choice() {
                    self.close_picker(Some(choice));
                }
            }
            (KeyCode::Up, _) => picker.move_by(-1),
            (KeyCode::Down, _) => picker.move_by(1),
            (KeyCode::Char('r'), KeyModifiers::CONTROL) if picker.topic == Topic::History => picker.move_by(1),
            (KeyCode::PageUp, _) => picker.move_by(-PICKER_PAGE),
            (KeyCode::PageDown, _) => picker.move_by(PICKER_PAGE),
            _ => picker.edit_query().press(key),
        }
    }

    /// Handles a key that belongs to the menu of completions. Says whether it is such a one.
    fn press_in_menu(&mut self, key: KeyEvent) -> bool {
        let menu = self.menu();
        let Some(chosen) = menu.get(self.screen.selected).or(menu.last()) else { return false };
        match key.code {
            KeyCode::Up => self.screen.selected = self.screen.selected.saturating_sub(1),
            KeyCode::Down => self.screen.selected = (self.screen.selected + 1).min(menu.len() - 1),
            KeyCode::Esc => self.screen.hides_completions = true,
            KeyCode::Tab => self.complete(chosen),
            KeyCode::Enter if key.modifiers.is_empty() && self.enter_completes(chosen) => {
                self.complete(chosen);
                let runs = commands::parse(self.input.text()).is_some_and(|(builtin, _)| {
                    builtin.command.runs_from_menu() && !self.completions.replaces(builtin)
                });
                if runs {
                    self.submit_line();
                }
            }
            _ => return false,
        }
        true
    }

    fn enter_completes(&self, chosen: &Completion) -> bool {
        let word = last_word(self.input.editor.before_cursor());
        // A `$` is common in ordinary text, so a skill must be chosen with the arrows or Tab.
        let is_meant = !word.starts_with('$') || self.screen.selected > 0;
        let is_at_end = self.input.editor.before_cursor() == self.input.text();
        is_meant && is_at_end && word != chosen.word && self.prompt.is_none()
    }

    fn complete(&mut self, chosen: &Completion) {
        let length = last_word(self.input.editor.before_cursor()).len();
        self.input.edit().replace_before_cursor(length, &format!("{} ", chosen.word));
        self.screen.selected = 0;
    }

    fn press_in_input(&mut self, key: KeyEvent, second_press: Option<SecondPress>) {
        let is_empty = self.input.is_empty();
        let is_secret = self.is_typing_secret();
        match (key.code, key.modifiers) {
            (KeyCode::Char('c'), KeyModifiers::CONTROL) if !is_empty => self.clear_input(),
            // In other programs it stops the agent. Here the turn would continue, so the user is told that first.
            (KeyCode::Char('c'), KeyModifiers::CONTROL)
                if self.transcript.is_busy() && second_press != Some(SecondPress::CtrlCLeaves) =>
            {
                self.screen.second_press = Some(SecondPress::CtrlCLeaves);
            }
            (KeyCode::Char('c' | 'd'), KeyModifiers::CONTROL) if is_empty => self.is_leaving = true,
            (KeyCode::Char('r'), KeyModifiers::CONTROL) if !is_secret => self.open_history(),
            (KeyCode::Char('p'), KeyModifiers::ALT) => drop(self.show(Command::Model, "")),
            (KeyCode::BackTab, _) => self.mode_switch = Some(ModeSwitch::after(self.mode())),
            (KeyCode::Enter, KeyModifiers::NONE) if self.input.editor.before_cursor().ends_with('\\') && !is_secret => {
                self.input.edit().replace_before_cursor(1, "\n");
            }
            (KeyCode::Enter, KeyModifiers::NONE) if self.shows_help() => self.clear_input(),
            (KeyCode::Enter, KeyModifiers::NONE) => self.submit_line(),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => self.input.edit().paste("\n"),
            (KeyCode::Esc, _) => self.escape(second_press),
            (KeyCode::Up | KeyCode::Down, _) if !is_secret => self.move_or_recall(key.code == KeyCode::Up),
            _ => {
                self.input.edit().press(key);
                self.screen.selected = 0;
                self.screen.hides_completions = false;
            }
        }
    }

    /// Moves the cursor, or from the first or last row goes through the history.
    fn move_or_recall(&mut self, is_up: bool) {
        if self.input.editor.move_by_row(is_up, input_width(self.screen.width)) {
            return;
        }
        let has_moved = self.input.recall(is_up);
        if is_up && !has_moved {
            self.want_earlier_messages();
            self.awaits_older_message = true;
        }
    }

    /// Ends the nearest thing: the help, the user's command, another session's request, the turn, the text, or
    /// the attachments.
    fn escape(&mut self, second_press: Option<SecondPress>) {
        let is_prompt_of_no_turn = self
            .prompt
            .as_ref()
            .is_some_and(|prompt| prompt.is_closed() || !self.is_from_open_session(&prompt.interaction));
        if self.shows_help() {
            self.clear_input();
        } else if !self.shells.is_empty() {
            self.shells.abort_all();
            self.transcript.note("your command was stopped");
        } else if is_prompt_of_no_turn {
            // One that no longer waits, or another session's that was picked from the inbox, is only put away.
            self.clear_input();
            self.prompt = None;
        } else if self.transcript.is_busy() {
            self.must_interrupt = true;
            // The interruption withdraws it. Half a secret must not be left to be shown, and sent as a message.
            if self.is_typing_secret() {
                self.clear_input();
            }
            self.answered.extend(self.prompt.take().map(|prompt| prompt.interaction.id));
        } else if second_press == Some(SecondPress::EscClears) {
            self.clear_input();
        } else if !self.input.is_empty() {
            self.screen.second_press = Some(SecondPress::EscClears);
        } else if second_press == Some(SecondPress::EscRemovesAttachments) {
            self.attachments = Attachments::default();
        } else if !self.attachments.is_empty() {
            self.screen.second_press = Some(SecondPress::EscRemovesAttachments);
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_client::protocol::Mode;
    use serde_json::json;

    use super::*;
    use crate::{
        transcript::tests::event,
        tui::{chat::Queued, jobs::Job},
    };

    /// Presses a key for each character. `⇤` is Shift-Tab, and a control character is its letter with Ctrl.
    fn press(chat: &mut Chat, keys: &str) {
        for letter in keys.chars() {
            chat.press(match letter {
                '\r' => KeyCode::Enter.into(),
                '\x1b' => KeyCode::Esc.into(),
                '⇤' => KeyEvent::new(KeyCode::BackTab, KeyModifiers::SHIFT),
                '\x01'..='\x1a' => KeyEvent::new(KeyCode::Char((letter as u8 + 96).into()), KeyModifiers::CONTROL),
                _ => KeyCode::Char(letter).into(),
            });
        }
    }

    fn after(keys: &str) -> Chat {
        let mut chat = Chat::default();
        chat.screen.width = 80;
        press(&mut chat, keys);
        chat
    }

    #[test]
    fn only_the_mode_that_shift_tab_rests_on_is_sent_and_before_the_message() {
        let chat = after("⇤⇤⇤⇤⇤go\r");
        let queue = Vec::from(chat.queue);
        let [Queued::Job(Job::Update(patch)), Queued::Line(line)] = &queue[..] else { panic!("another queue") };
        assert_eq!((patch.mode, line.as_str()), (Some(Mode::Plan), "go"));
    }

    #[test]
    fn enter_in_the_menu_runs_a_harmless_command_and_only_completes_another() {
        assert_eq!(after("/eff\r").picker.unwrap().topic, Topic::Effort);
        let chat = after("/rew\r");
        assert!(chat.input.text() == "/rewind " && chat.queue.is_empty());
        assert!(after("/\x1b").menu().is_empty());
    }

    #[test]
    fn no_key_loses_a_draft() {
        assert_eq!(after("draft\x12other\x1b").input.text(), "draft");
        assert_eq!(after("draft\x1b\x1b").input.text(), "");
        assert_eq!(after("draft\x1b\x1b\x10").input.text(), "draft");
        assert_eq!(after("draft\x03\x10").input.text(), "draft");
        let searched = after("first\rsecond\rdraft\x12fir\r");
        assert!(
            searched.input.text() == "first" && searched.input.history()[0] == "draft" && searched.queue.len() == 2
        );
        // The draft is replaced by a recalled message, which is then sent or changed.
        for keys in ["first\rdraft\x10\r", "first\rdraft\x10x"] {
            assert!(after(keys).input.history().contains(&"draft".to_owned()), "{keys:?}");
        }
        assert_eq!(after("a\\\rb").input.text(), "a\nb");
        assert!(after("?").shows_help() && after("?why").input.text() == "?why" && after("?\r").queue.is_empty());
    }

    #[test]
    fn esc_twice_clears_the_text_and_only_then_the_attachments() {
        let mut chat = after("draft");
        chat.attachments.shell_outputs.push("secret".into());
        press(&mut chat, "\x1b\x1b\x1b");
        assert!(chat.input.is_empty() && !chat.attachments.is_empty());
        press(&mut chat, "\x1b");
        assert!(chat.attachments.is_empty());
    }

    #[test]
    fn an_empty_shell_command_does_nothing() {
        let chat = after("! \r");
        assert!(chat.shells.is_empty() && chat.queue.is_empty());
    }

    #[test]
    fn ctrl_c_during_a_turn_first_says_that_the_turn_continues() {
        assert!(after("\x03").is_leaving);
        let mut chat = Chat::default();
        chat.apply_update(&event("turn.started", json!({"turn": 1})));
        press(&mut chat, "\x03");
        assert!(!chat.is_leaving);
        press(&mut chat, "\x03");
        assert!(chat.is_leaving && !chat.must_interrupt);
    }
}
