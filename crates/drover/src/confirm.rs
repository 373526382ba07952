//! Asking a person before a command does something that cannot be undone.

use anyhow::{Result, ensure};

use crate::{
    exit::usage_error,
    screen::terminal_safe,
    watch::{self, keyboard::Keyboard},
};

/// Asks a yes-or-no question at the terminal, and fails unless the answer is yes. With `is_agreed`, as from `--yes`, it
/// does not ask.
pub async fn confirm(question: &str, is_agreed: bool) -> Result<()> {
    if is_agreed {
        return Ok(());
    }
    let keyboard =
        Keyboard::open_unless_piped().ok_or_else(|| usage_error("nothing was done; to confirm, add --yes"))?;
    let mut interrupts = watch::ctrl_c_signals()?;
    let prompt = format!("{} y or n:", terminal_safe(question));
    let answer = async {
        // Keys are dropped until typing has paused, so that a stray "y" cannot answer a question that nobody has seen.
        keyboard.wait_for_pause(watch::ask::PAUSE_BEFORE_ANSWER).await?;
        keyboard.line(&prompt).await
    };
    let typed = tokio::select! {
        typed = answer => typed?,
        _ = interrupts.recv() => None,
    };
    let is_yes = typed.is_some_and(|typed| matches!(&*typed.trim().to_lowercase(), "y" | "yes"));
    ensure!(is_yes, "nothing was done");
    Ok(())
}
