//! The set-up's questions at the terminal. Ctrl-C or Ctrl-D at any of them ends the command.

use anyhow::Result;
use console::style;
use tokio::signal::unix::Signal;

use crate::{
    exit::usage_error,
    screen::{self, terminal_safe},
    watch::{self, ask::PAUSE_BEFORE_ANSWER, keyboard::Keyboard},
};

pub struct Dialog {
    keyboard: Keyboard,
    interrupts: Signal,
    has_asked: bool,
}

impl Dialog {
    /// `None` if nobody would see a question.
    pub fn open() -> Result<Option<Self>> {
        let Some(keyboard) = Keyboard::open() else { return Ok(None) };
        Ok(Some(Self { keyboard, interrupts: watch::ctrl_c_signals()?, has_asked: false }))
    }

    /// Shows a numbered list, and returns the index of the entry that is picked. Enter picks the first.
    pub async fn pick(&mut self, title: &str, labels: &[String]) -> Result<usize> {
        show_list(title, labels);
        loop {
            let typed = self.line("Type a number [1]:").await?;
            match find_entry(&typed, labels) {
                Some(index) => return Ok(index),
                None => screen::note(format_args!("type a number from 1 to {}", labels.len())),
            }
        }
    }

    /// Asks for a line, and trims it.
    pub async fn line(&mut self, prompt: &str) -> Result<String> {
        self.ask(prompt, false).await
    }

    /// The same, without showing what is typed.
    pub async fn secret(&mut self, prompt: &str) -> Result<String> {
        self.ask(prompt, true).await
    }

    async fn ask(&mut self, prompt: &str, is_secret: bool) -> Result<String> {
        let is_first = !std::mem::replace(&mut self.has_asked, true);
        let keyboard = &self.keyboard;
        let prompt = terminal_safe(prompt);
        let answer = async {
            // What was typed ahead was meant for the chat or the shell.
            if is_first {
                keyboard.wait_for_pause(PAUSE_BEFORE_ANSWER).await?;
            }
            if is_secret { keyboard.secret(&prompt).await } else { keyboard.line(&prompt).await }
        };
        let typed = tokio::select! {
            typed = answer => typed?,
            _ = self.interrupts.recv() => None,
        };
        typed.map(|typed| typed.trim().to_owned()).ok_or_else(|| {
            screen::print_stderr("");
            usage_error("the set-up was cancelled; to start it again, run `drover setup`")
        })
    }
}

pub fn show_list(title: &str, labels: &[String]) {
    screen::print_stderr(format_args!("\n{}", style(terminal_safe(title)).bold().for_stderr()));
    for (number, label) in (1..).zip(labels) {
        screen::print_stderr(format_args!("{number:>4}. {}", screen::one_line(label, 100)));
    }
}

/// The entry that is meant by a number, by a whole label, or by nothing, which means the first.
pub fn find_entry(typed: &str, labels: &[String]) -> Option<usize> {
    let index = match typed.trim_end_matches('.').parse::<usize>() {
        Ok(number) => number.checked_sub(1)?,
        Err(_) if typed.is_empty() => 0,
        Err(_) => labels.iter().position(|label| label.eq_ignore_ascii_case(typed))?,
    };
    (index < labels.len()).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_named_by_its_number_or_its_label() {
        let labels = ["anthropic", "openai"].map(String::from);
        let found = ["", "2", "2.", "OpenAI", "0", "3", "open"].map(|typed| find_entry(typed, &labels));
        assert_eq!(found, [Some(0), Some(1), Some(1), Some(1), None, None, None]);
    }
}
