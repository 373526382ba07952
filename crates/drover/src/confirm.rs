//! Asking a person before a command does something that cannot be undone.

use anyhow::{Result, ensure};

use crate::{
    exit::usage,
    screen::plain,
    watch::{self, keyboard::Keyboard},
};

/// Fails unless it `is_agreed` already, or a person at the terminal says yes.
pub async fn confirm(question: &str, is_agreed: bool) -> Result<()> {
    if is_agreed {
        return Ok(());
    }
    let keyboard = Keyboard::open_unless_piped().ok_or_else(|| usage("nothing was done; to go ahead, add --yes"))?;
    let mut interrupts = watch::interrupts()?;
    let prompt = format!("{} y or n:", plain(question));
    let answer = async {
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
