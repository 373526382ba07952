//! Lines typed at the terminal, even when stdin is a pipe.

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios},
};
use tokio::sync::{Mutex, mpsc};

pub struct Keyboard {
    terminal: File,
    /// The terminal's input. The thread that reads it starts with the first question, so that until then what is typed
    /// stays the shell's.
    reader: OnceCell<Reader>,
}

/// This side of the thread that reads the terminal.
struct Reader {
    typed: Mutex<mpsc::Receiver<Vec<u8>>>,
    /// Closing it ends the thread, which would otherwise take keys from whatever reads the terminal next.
    _stop: UnixStream,
}

impl Keyboard {
    /// Opens the terminal. `None` if nobody would see a question, or if reading would stop a background job.
    pub fn open() -> Option<Self> {
        let terminal = rustix::fs::open("/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
        if !io::stderr().is_terminal() {
            return None;
        }
        let terminal = File::from(terminal);
        let is_foreground = termios::tcgetpgrp(&terminal).is_ok_and(|group| group == rustix::process::getpgrp());
        is_foreground.then(|| Self { terminal, reader: OnceCell::new() })
    }

    /// As [`Self::open`], but also `None` if stdin is a pipe or a file, which then holds the answer.
    pub fn open_unless_piped() -> Option<Self> {
        if io::stdin().is_terminal() { Self::open() } else { None }
    }

    /// Drops all that is typed, until no key has come for `pause`. A stray "y" must not approve what nobody has seen.
    pub async fn wait_for_pause(&self, pause: Duration) -> Result<()> {
        // Out of line mode each key is seen as it comes, and so is half a line.
        let _restore = self.switch_mode(|mode| {
            mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            mode.special_codes[SpecialCodeIndex::VMIN] = 1;
            mode.special_codes[SpecialCodeIndex::VTIME] = 0;
        })?;
        termios::tcflush(&self.terminal, QueueSelector::IFlush)?;
        let mut typed = self.typed()?.lock().await;
        while let Ok(Some(_)) = tokio::time::timeout(pause, typed.recv()).await {}
        Ok(())
    }

    /// Asks for a line. `None` at Ctrl-D. It is safe to cancel.
    pub async fn line(&self, prompt: &str) -> Result<Option<String>> {
        let mut typed = self.typed()?.lock().await;
        write!(io::stderr(), "{prompt} ")?;
        let mut line = Vec::new();
        while let Some(piece) = typed.recv().await {
            line.extend(piece);
            if line.pop_if(|last| *last == b'\n').is_some() {
                return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
            }
        }
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into_owned()))
    }

    /// Asks for a line without showing what is typed.
    pub async fn secret(&self, prompt: &str) -> Result<Option<String>> {
        let _restore =
            self.switch_mode(|mode| mode.local_modes = (mode.local_modes - LocalModes::ECHO) | LocalModes::ECHONL)?;
        self.line(prompt).await
    }

    /// What each read of the terminal gives, which in line mode is at most a line.
    fn typed(&self) -> Result<&Mutex<mpsc::Receiver<Vec<u8>>>> {
        if let Some(reader) = self.reader.get() {
            return Ok(&reader.typed);
        }
        let terminal = self.terminal.try_clone()?;
        let (stop, stopped) = UnixStream::pair()?;
        let (sender, typed) = mpsc::channel(1);
        std::thread::spawn(move || read_until_stopped(terminal, &stopped, &sender));
        Ok(&self.reader.get_or_init(|| Reader { typed: Mutex::new(typed), _stop: stop }).typed)
    }

    /// Changes the terminal's mode, until the result is dropped.
    fn switch_mode(&self, change: impl FnOnce(&mut Termios)) -> Result<ModeGuard<'_>> {
        let restore = ModeGuard { terminal: &self.terminal, settings: termios::tcgetattr(&self.terminal)? };
        let mut mode = restore.settings.clone();
        change(&mut mode);
        termios::tcsetattr(&self.terminal, OptionalActions::Now, &mode)?;
        Ok(restore)
    }
}

fn read_until_stopped(mut terminal: File, stopped: &UnixStream, sender: &mpsc::Sender<Vec<u8>>) {
    let mut buffer = [0; 4096];
    loop {
        // A read that began to wait out of line mode would miss a Ctrl-D in line mode.
        let mut watched = [PollFd::new(stopped, PollFlags::IN), PollFd::new(&terminal, PollFlags::IN)];
        let _ = poll(&mut watched, None);
        if !watched[0].revents().is_empty() {
            return;
        }
        match terminal.read(&mut buffer) {
            Ok(size @ 1..) if sender.blocking_send(buffer[..size].to_vec()).is_ok() => {}
            Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {}
            _ => return,
        }
    }
}

struct ModeGuard<'a> {
    terminal: &'a File,
    settings: Termios,
}

impl Drop for ModeGuard<'_> {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(self.terminal, OptionalActions::Now, &self.settings);
    }
}
