//! Holding the terminal, and giving it back however the app ends.

use std::{io, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::{
        event::{self, DisableBracketedPaste, EnableBracketedPaste, Event},
        execute,
        terminal::{EnterAlternateScreen, enable_raw_mode},
    },
};

/// The terminal, in raw mode on the alternate screen. Dropping this restores it.
pub struct Terminal(pub DefaultTerminal);

impl Terminal {
    pub fn take() -> Result<Self> {
        let terminal = Self(ratatui::try_init()?);
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(terminal)
    }

    fn release(&mut self) {
        // Each is tried even if another fails, since the terminal may be gone.
        let _ = ratatui::try_restore();
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = self.0.show_cursor();
    }

    fn take_back(&mut self) -> Result<()> {
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        // Unlike `clear`, this does not wait for the terminal to say where its cursor is.
        Ok(self.0.resize(self.0.size()?.into())?)
    }

    /// Suspends the app, as Ctrl-Z does. Returns once the shell has brought it to the foreground again.
    pub fn suspend(&mut self) -> Result<()> {
        self.release();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        self.take_back()
    }

    /// Opens `text` in the user's editor, and returns it as it was saved.
    pub fn edit(&mut self, text: &str) -> Result<String> {
        let file = tempfile::Builder::new().prefix("drover-").suffix(".md").tempfile()?;
        std::fs::write(&file, text)?;
        self.release();
        let ended = Command::new("/bin/sh").args(["-c", r#"${VISUAL:-${EDITOR:-vi}} "$0""#]).arg(file.path()).status();
        self.take_back()?;
        ensure!(ended.context("cannot start the editor")?.success(), "the editor has failed, so the text is as it was");
        Ok(encoding_rs::UTF_8.decode(&std::fs::read(&file)?).0.trim_end().to_owned())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}

/// The next key, paste or resize. Nothing reads the keyboard between two calls, so an editor can have it then.
pub async fn next_event() -> Result<Event> {
    loop {
        let read = || event::poll(Duration::from_secs(1))?.then(event::read).transpose();
        if let Some(event) = tokio::task::spawn_blocking(read).await?? {
            return Ok(event);
        }
    }
}
