//! What runs on the remote machine: it finds or starts the executor in that home, and joins a stream to it.

use std::{ffi::OsString, io, os::unix::fs::DirBuilderExt, path::PathBuf, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::UnixStream,
    time::sleep,
};

use crate::Local;

/// The line after which the protocol begins. A login shell may print anything before it.
pub const READY_MARKER: &str = "drover:ready";
const MAX_CONNECT_ATTEMPTS: u32 = 500;

pub fn home() -> io::Result<PathBuf> {
    let chosen = std::env::var_os("DROVER_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = chosen
        .or_else(|| Some(std::env::home_dir()?.join(".drover")))
        .ok_or_else(|| io::Error::other("HOME is not set"))?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
    home.canonicalize()
}

/// Connects to the executor called `name`, which is started if need be. `arguments` are those with which this program
/// runs [`crate::main`].
pub async fn connect_to_executor(name: &str, arguments: &[OsString]) -> io::Result<UnixStream> {
    // The name is `STORE-ENVIRONMENT`: the id of the server's store, and that of the environment.
    let (store, environment) = name.split_once('-').unwrap_or((name, ""));
    // Another server may have copied the same build here just now, and then `current_exe` names a deleted file.
    let started_as = std::env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
    let program = started_as.map_or_else(std::env::current_exe, Ok)?;
    // Where the executor's socket is on this machine, and how to start the executor.
    let local = Local {
        home: home()?,
        store: store.to_owned(),
        environment: environment.to_owned(),
        program,
        arguments: arguments.to_vec(),
        // Commands there see what a login has, unless their session brings variables of its own.
        variables: std::env::vars_os().collect(),
        // How long results are kept with no server connected. Unused here: the server sends its own in its greeting.
        grace: Duration::ZERO,
    };
    for _ in 0..MAX_CONNECT_ATTEMPTS {
        if let Some(stream) = local.stream().await? {
            return Ok(stream);
        }
        local.start().await?;
        sleep(Duration::from_millis(5)).await;
    }
    Err(io::Error::other("the executor does not start"))
}

pub async fn main(name: &str, arguments: &[OsString]) -> io::Result<()> {
    let executor = connect_to_executor(name, arguments).await?;
    let mut output = tokio::io::stdout();
    output.write_all(format!("\n{READY_MARKER}\n").as_bytes()).await?;
    output.flush().await?;
    copy_both_ways(executor, tokio::io::join(tokio::io::stdin(), output)).await
}

/// Copies bytes both ways, until either side ends.
pub async fn copy_both_ways(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    let (mut from_one, mut to_one) = tokio::io::split(one);
    let (mut from_other, mut to_other) = tokio::io::split(other);
    tokio::select! {
        ended = tokio::io::copy(&mut from_one, &mut to_other) => ended.map(drop),
        ended = tokio::io::copy(&mut from_other, &mut to_one) => ended.map(drop),
    }
}
