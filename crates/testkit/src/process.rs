//! A child process, on pipes or in a real terminal, whose output a test can wait on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::{WAIT_TIMEOUT, eventually, until};

/// A running child. It is killed when dropped.
pub struct Process {
    child: Child,
    input: Option<File>,
    stdout: Capture,
    stderr: Capture,
}

/// What a child left behind. In a terminal everything that it wrote is in `stdout`.
#[derive(Debug)]
pub struct Output {
    /// As a shell reports it: 128 plus the signal's number for a child that a signal ended.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "wrong exit code\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}:\n{}", self.stdout);
        self
    }
}

impl Process {
    /// Starts `command` on three pipes. Its stdin stays open until [`Process::close_input`].
    pub fn piped(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            input: child.stdin.take().map(|pipe| OwnedFd::from(pipe).into()),
            stdout: child.stdout.take().map(Capture::of).unwrap_or_default(),
            stderr: child.stderr.take().map(Capture::of).unwrap_or_default(),
            child,
        }
    }

    /// Starts `command` as the foreground job of a new terminal, 100 columns wide, where typing `\x03` is Ctrl-C.
    pub fn in_terminal(command: Command) -> Self {
        Self::try_in_terminal(command).expect("a child in a terminal")
    }

    #[expect(unsafe_code, reason = "a child can take a controlling terminal only between fork and exec")]
    fn try_in_terminal(mut command: Command) -> io::Result<Self> {
        let near = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&near, FdFlags::CLOEXEC)?;
        pty::grantpt(&near)?;
        pty::unlockpt(&near)?;
        let name = pty::ptsname(&near, Vec::new())?;
        let far = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        termios::tcsetwinsize(&far, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })?;
        command.env("TERM", "xterm-256color").stdin(far.try_clone()?).stdout(far.try_clone()?).stderr(far);
        // SAFETY: the closure makes plain system calls, which neither allocate nor take locks.
        unsafe {
            command.pre_exec(|| {
                // Tests that run under `nohup` or in the background ignore these, and a child would inherit that.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            });
        }
        let child = command.spawn()?;
        let near = File::from(near);
        Ok(Self { child, stdout: Capture::of(near.try_clone()?), stderr: Capture::default(), input: Some(near) })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to the child's stdin, or types at its terminal.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        match self.input.as_mut().expect("an open stdin").write_all(input.as_ref()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => panic!("cannot write to the child: {error}"),
            _ => {}
        }
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(self.input.as_ref().expect("a terminal"), size).expect("a terminal's size");
    }

    /// Whether the child's terminal shows what is typed.
    pub fn echoes(&self) -> bool {
        let settings = termios::tcgetattr(self.input.as_ref().expect("a terminal")).expect("a terminal's settings");
        settings.local_modes.contains(LocalModes::ECHO)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).expect("a child to signal");
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// All that the child has written so far: stdout, then stderr.
    pub fn written(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Waits until the child has written `text`.
    pub async fn shows(&self, text: &str) {
        until(&format!("the child to write {text:?}"), || {
            let closed = self.is_closed();
            let shown = self.written().contains(text);
            assert!(shown || !closed, "the child ended without writing {text:?}");
            shown
        })
        .await;
    }

    /// Waits for the child to end and for its output to close.
    pub async fn finish(&mut self) -> Output {
        // A child that keeps writing is not stuck, unless it is only a spinner that turns.
        let deadline = Instant::now() + 10 * WAIT_TIMEOUT;
        let status = loop {
            assert!(Instant::now() < deadline, "the child writes on and on, and does not end");
            let written = self.written().len();
            let news = async || {
                self.child
                    .try_wait()
                    .expect("the child's status")
                    .map(Some)
                    .or((self.written().len() > written).then_some(None))
            };
            if let Some(status) = eventually("the child to end", news).await {
                break status;
            }
        };
        until("the child's output to close", || self.is_closed()).await;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default();
        Output { code, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }

    fn is_closed(&self) -> bool {
        [&self.stdout, &self.stderr].iter().all(|capture| capture.reader.as_ref().is_none_or(JoinHandle::is_finished))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- process {} wrote\n{}", self.id(), self.written().replace('\x1b', "␛"));
        }
    }
}

#[derive(Default)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                sink.lock().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock()).into_owned()
    }
}
