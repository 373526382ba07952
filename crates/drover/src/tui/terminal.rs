//! Holding the terminal, and giving it back however the app ends.
//!
//! The terminal may close at any moment, and `eprintln!` then panics. ratatui calls that when it fails to restore the
//! terminal, in its panic hook and when it is dropped. So this file uses neither of those.

use std::{
    io::{self, IsTerminal},
    mem::ManuallyDrop,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ratatui::{
    DefaultTerminal, Frame,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, DisableBracketedPaste, DisableFocusChange, EnableBracketedPaste, EnableFocusChange, Event},
        execute,
        style::Print,
        terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};

/// The terminal, in raw mode on the alternate screen. Dropping this restores it.
pub struct Terminal(ManuallyDrop<DefaultTerminal>);

impl Terminal {
    pub fn take() -> Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            release();
            report_panic(panic);
        }));
        let terminal = Self(ManuallyDrop::new(DefaultTerminal::new(CrosstermBackend::new(io::stdout()))?));
        hold()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        self.0.draw(draw)?;
        Ok(())
    }

    pub fn ring_bell(&mut self) -> Result<()> {
        Ok(execute!(io::stdout(), Print('\x07'))?)
    }

    /// Empties the screen, so that the next frame is drawn whole.
    pub fn clear(&mut self) -> Result<()> {
        // Unlike ratatui's `clear`, this does not wait for the terminal to say where its cursor is.
        let size = self.0.size()?;
        Ok(self.0.resize(size.into())?)
    }

    /// Suspends the app, as Ctrl-Z does. Returns once the shell has brought it to the foreground again.
    pub fn suspend(&mut self) -> Result<()> {
        release();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        hold()?;
        self.clear()
    }

    /// Opens `text` in the user's editor, and returns it as it was saved.
    pub fn edit(&mut self, text: &str) -> Result<String> {
        let file = tempfile::Builder::new().prefix("drover-").suffix(".md").tempfile()?;
        std::fs::write(&file, text)?;
        release();
        let ended = Command::new("/bin/sh").args(["-c", r#"${VISUAL:-${EDITOR:-vi}} "$0""#]).arg(file.path()).status();
        hold()?;
        self.clear()?;
        let has_succeeded = ended.context("cannot start the editor")?.success();
        ensure!(has_succeeded, "the editor failed, so your text is unchanged; check $VISUAL and $EDITOR");
        Ok(encoding_rs::UTF_8.decode(&std::fs::read(&file)?).0.trim_end().to_owned())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        release();
    }
}

fn hold() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableFocusChange, EnableBracketedPaste)
}

fn release() {
    // There is nobody to tell of a failure.
    let _ = execute!(io::stdout(), DisableFocusChange, DisableBracketedPaste, LeaveAlternateScreen, Show);
    // Once stdin has closed, crossterm would change `/dev/tty` instead, which may be another terminal.
    if io::stdin().is_terminal() {
        let _ = disable_raw_mode();
    }
}

/// Whether the terminal has closed. Its descriptors are then no longer those of a terminal.
pub fn has_closed() -> bool {
    !io::stdin().is_terminal() || !io::stdout().is_terminal()
}

/// The next key, paste or resize. Nothing reads the keyboard between two calls, so an editor can have it then.
pub async fn next_event() -> Result<Event> {
    loop {
        let read = || event::poll(Duration::from_secs(1))?.then(event::read).transpose();
        if let Some(event) = tokio::task::spawn_blocking(read).await?? {
            return Ok(event);
        }
        // No SIGHUP comes if it is not the controlling terminal.
        ensure!(!has_closed(), "the terminal has closed");
    }
}
