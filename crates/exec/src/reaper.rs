//! Reaping children. The executor inherits every orphan below it, so it waits for any child; code that wants to know
//! how its own has ended must ask here.

use std::{
    collections::HashMap,
    io,
    process::Command,
    sync::{LazyLock, mpsc},
};

use parking_lot::Mutex;
use rustix::process::{Pid, WaitOptions, wait};
use tokio::signal::unix::Signal;

/// The children that a thread waits for, each with a channel that is told whether it succeeded.
static AWAITED: LazyLock<Mutex<HashMap<Pid, mpsc::Sender<bool>>>> = LazyLock::new(Mutex::default);

/// Reaps every child that ends. `exits` is the stream of SIGCHLD.
pub async fn reap(mut exits: Signal) {
    while exits.recv().await.is_some() {
        let mut awaited = AWAITED.lock();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(waiter) = awaited.remove(&pid) {
                let _ = waiter.send(status.exit_status() == Some(0));
            }
        }
    }
}

/// Runs a program to its end, and says whether it succeeded. It blocks.
pub fn run_and_wait(command: &mut Command) -> io::Result<bool> {
    spawn(command)?.recv().map_err(io::Error::other)
}

/// Starts a program of the executor's own, which is never taken for a command's stray. The receiver is told whether it
/// has succeeded.
pub fn spawn(command: &mut Command) -> io::Result<mpsc::Receiver<bool>> {
    let (waiter, ended) = mpsc::channel();
    // Held across the start, so that even a child that ends at once is known.
    let mut awaited = AWAITED.lock();
    awaited.insert(Pid::from_child(&command.spawn()?), waiter);
    Ok(ended)
}

pub fn is_awaited(pid: Pid) -> bool {
    AWAITED.lock().contains_key(&pid)
}
