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
    backend::{Backend, CrosstermBackend},
    buffer::{Buffer, Cell},
    crossterm::{
        cursor::{MoveTo, RestorePosition, SavePosition, Show},
        event::{self, DisableBracketedPaste, DisableFocusChange, EnableBracketedPaste, EnableFocusChange, Event},
        execute,
        style::Print,
        terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};

/// The terminal, in raw mode on the alternate screen. Dropping this restores it.
pub struct Terminal {
    screen: ManuallyDrop<DefaultTerminal>,
    last_frame: Buffer,
}

impl Terminal {
    pub fn take() -> Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            release();
            report_panic(panic);
        }));
        let screen = ManuallyDrop::new(DefaultTerminal::new(CrosstermBackend::new(io::stdout()))?);
        let terminal = Self { screen, last_frame: Buffer::default() };
        hold()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        let frame = self.screen.draw(draw)?.buffer.clone();
        for row in rows_to_redraw(&self.last_frame, &frame) {
            self.redraw_row(&frame, row)?;
        }
        self.last_frame = frame;
        Ok(())
    }

    fn redraw_row(&mut self, frame: &Buffer, row: u16) -> io::Result<()> {
        let backend = self.screen.backend_mut();
        execute!(backend, SavePosition, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
        backend.draw(Buffer::empty(frame.area).diff(frame).into_iter().filter(|(_, y, _)| *y == row))?;
        execute!(backend, RestorePosition)
    }

    pub fn ring_bell(&mut self) -> Result<()> {
        Ok(execute!(io::stdout(), Print('\x07'))?)
    }

    /// Empties the screen, so that the next frame is drawn whole.
    pub fn clear(&mut self) -> Result<()> {
        // Unlike ratatui's `clear`, this does not wait for the terminal to say where its cursor is.
        let size = self.screen.size()?;
        Ok(self.screen.resize(size.into())?)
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

/// The rows that have changed and hold, or held, a grapheme of several `char`s, such as a flag. Terminals disagree on
/// how wide those are, so writing only the changed cells would leave pieces of them behind.
fn rows_to_redraw(before: &Buffer, after: &Buffer) -> Vec<u16> {
    // A new size makes ratatui draw everything anyway.
    if before.area != after.area || after.area.is_empty() {
        return Vec::new();
    }
    let width = usize::from(after.area.width);
    let is_compound = |cell: &Cell| cell.symbol().chars().nth(1).is_some();
    let mut rows = Vec::new();
    for (row, (old, new)) in (0..).zip(before.content.chunks(width).zip(after.content.chunks(width))) {
        if old.iter().chain(new).any(is_compound) && old != new {
            rows.push(row);
        }
    }
    rows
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_row_with_a_compound_grapheme_is_redrawn_whole() {
        let before = Buffer::with_lines(["🇳🇴 a", "🇳🇴 a", "日 a", "ab c"]);
        let after = Buffer::with_lines(["🇳🇴 a", "    ", "日 b", "🇳🇴 c"]);
        assert_eq!(rows_to_redraw(&before, &after), [1, 3]);
    }
}
