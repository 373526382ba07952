//! Reaching an executor through `ssh`, or any other program that runs a command elsewhere. Drover's binary is copied
//! there too.
//!
//! The scripts that run there answer with a *marker*, a line that begins with `drover:`.
//!
//! A [`Program`] has that program's command line in `words`, and in `binary` the build to copy, if not the running one.
//! It `joins_arguments` if it hands them to a shell as one line, as `ssh` does.
//!
//! [`READY_MARKER`] says that the executor's protocol follows. A [`Log`] takes lines for the environment's log.

use std::{
    env::consts::{ARCH, OS},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::{Log, Program, Stream, attach::READY_MARKER};
use crate::files::{digest_of, failed_to};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const COPY_TIMEOUT: Duration = Duration::from_mins(20);
const MAX_LINE: u64 = 4096;
const MISSING_MARKER: &str = "drover:missing";
const COPIED_MARKER: &str = "drover:copied";

/// A script that is running on the other machine.
struct RemoteScript {
    _child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Gives the last lines of its stderr, once that has closed.
    stderr_text: JoinHandle<String>,
}

impl Program {
    /// Opens a stream to the executor `name`. The binary is copied first if it is missing there, or with `deploy`.
    pub(super) async fn open(&self, name: &str, deploy: bool, log: &Log) -> io::Result<Stream> {
        let (binary, hash) = self.binary().await?;
        // Each version has a name of its own, so two servers can share a machine and a running one is never replaced.
        let set_paths = format!(r#"d="${{DROVER_HOME:-$HOME/.drover}}/bin"; f="$d/drover-{}""#, &hash[..16]);
        let attach = |is_forced: bool| {
            let test = if is_forced { "false" } else { r#"[ -x "$f" ]"# };
            format!(
                r#"{set_paths}; {test} && exec "$f" executor attach {name}; echo; echo {MISSING_MARKER} $(uname -sm)"#
            )
        };
        for is_first in [true, false] {
            let mut remote_script = self.start_script(&attach(deploy && is_first), log)?;
            let reply = remote_script.read_marker(CONNECT_TIMEOUT).await?;
            if reply == READY_MARKER {
                let (ours, theirs) = tokio::io::duplex(1 << 16);
                tokio::spawn(async move {
                    // The child is ended with this task.
                    let RemoteScript { _child, input, output, .. } = remote_script;
                    super::attach::copy_both_ways(theirs, tokio::io::join(output, input)).await
                });
                return Ok(Box::pin(ours));
            }
            if is_first {
                self.check_system(reply.strip_prefix(MISSING_MARKER).unwrap_or(&reply).trim())?;
                log(&format!("copying {} there", binary.display()));
                self.copy(&binary, &hash, &set_paths, log).await?;
            }
        }
        Err(io::Error::other("the binary was copied, but cannot be run there; is its home mounted noexec?"))
    }

    /// The file to copy, and its hash.
    async fn binary(&self) -> io::Result<(PathBuf, String)> {
        static OWN_HASH: OnceLock<String> = OnceLock::new();
        // This names our own code even after an upgrade has replaced the file.
        let own = || if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
        let path = self.binary.clone().map_or_else(own, Ok)?;
        if let (None, Some(hash)) = (&self.binary, OWN_HASH.get()) {
            return Ok((path, hash.clone()));
        }
        let (path, hash) = spawn_blocking(move || digest_of(&path).map(|hash| (path, hash))).await??;
        if self.binary.is_none() {
            OWN_HASH.get_or_init(|| hash.clone());
        }
        Ok((path, hash))
    }

    fn check_system(&self, there: &str) -> io::Result<()> {
        let usual =
            there.to_lowercase().replace("darwin", "macos").replace("arm64", "aarch64").replace("amd64", "x86_64");
        if self.binary.is_some() || usual == format!("{OS} {ARCH}") {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it is {there}, and this Drover is built for {OS} {ARCH}; set `binary` for the environment to a build for that system"
        )))
    }

    /// Copies the binary there. The copy hashes itself, which also shows that it runs there. Only then does it get its
    /// name.
    async fn copy(&self, binary: &Path, hash: &str, set_paths: &str, log: &Log) -> io::Result<()> {
        let script = format!(
            r#"{set_paths}; t="$f.$$"; umask 077; mkdir -p "$d" && cat > "$t" && chmod 700 "$t" && h=$("$t" executor digest) && {{ [ "$h" = {hash} ] || {{ echo "it arrived damaged" >&2; false; }}; }} && mv "$t" "$f" && echo && echo {COPIED_MARKER}; rm -f "$t"; find "$d" -name "drover-*" -mtime +30 -exec rm -f {{}} + 2>/dev/null"#
        );
        let RemoteScript { _child, mut input, output, stderr_text } = self.start_script(&script, log)?;
        let mut file =
            BufReader::with_capacity(1 << 18, tokio::fs::File::open(binary).await.map_err(failed_to("read", binary))?);
        let sending = tokio::spawn(async move { tokio::io::copy_buf(&mut file, &mut input).await });
        let copied = read_marker(&mut { output }, &mut { stderr_text }, COPY_TIMEOUT).await;
        sending.abort();
        let advice = "if this build cannot run there, set `binary` for the environment to one that can";
        copied
            .map(drop)
            .map_err(|error| io::Error::other(format!("cannot install the binary there: {error}; {advice}")))
    }

    fn start_script(&self, script: &str, log: &Log) -> io::Result<RemoteScript> {
        let (program, arguments) = self.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.variables).kill_on_drop(true).process_group(0);
        // The scripts hold no single quote, backslash or line end, so every login shell reads this alike.
        if self.joins_arguments {
            command.arg(format!("sh -c '{script}'"))
        } else {
            command.args(["sh", "-c", script])
        };
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().map_err(failed_to("start", Path::new(program)))?;
        let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let mut errors = BufReader::new(errors);
        let log = log.clone();
        let stderr_text = tokio::spawn(async move {
            let mut last = [String::new(), String::new()];
            while let Some(line) = line(&mut errors).await {
                log(&line);
                last = [std::mem::take(&mut last[1]), line];
            }
            last.join(" ").trim().to_owned()
        });
        Ok(RemoteScript { _child: child, input, output: BufReader::new(output), stderr_text })
    }
}

impl RemoteScript {
    async fn read_marker(&mut self, limit: Duration) -> io::Result<String> {
        read_marker(&mut self.output, &mut self.stderr_text, limit).await
    }
}

/// The first marker line. If none comes, the error holds the end of the program's stderr.
async fn read_marker(
    output: &mut BufReader<ChildStdout>,
    stderr_text: &mut JoinHandle<String>,
    limit: Duration,
) -> io::Result<String> {
    let read = async {
        while let Some(line) = line(output).await {
            if line.starts_with("drover:") {
                return Ok(line);
            }
        }
        let errors = stderr_text.await?;
        Err(io::Error::other(match errors.as_str() {
            "" => "the connection closed without any output".to_owned(),
            _ if errors.contains("Host key verification failed") => {
                format!("{errors} Connect once with ssh, to check the host's key and save it.")
            }
            _ => errors,
        }))
    };
    timeout(limit, read).await.map_err(|_| io::Error::other(format!("no answer within {limit:?}")))?
}

async fn line(from: &mut (impl AsyncBufReadExt + Unpin)) -> Option<String> {
    let mut bytes = Vec::new();
    from.take(MAX_LINE).read_until(b'\n', &mut bytes).await.ok().filter(|count| *count > 0)?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}
