//! The logins that `gh` and `glab` have stored, for github.com and gitlab.com.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use drover_config::{ForgeKind, Settings, variable};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::api::Token;

/// Where the programs are looked for. `PATH` is not searched, since it may lead into a workspace.
const PROGRAM_FOLDERS: &str = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin:/home/linuxbrew/.linuxbrew/bin:\
                               /run/current-system/sw/bin:/snap/bin";
/// The variables by which the programs find their files and the desktop's keyring. `GH_TOKEN` and its like are left
/// out: a token in a variable must be named in the settings, or commands could read it before its first use.
const PASSED_VARIABLES: [&str; 7] = [
    "HOME",
    "USER",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "GH_CONFIG_DIR",
    "GLAB_CONFIG_DIR",
];
const RUN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a printed token is used before the program is asked again.
const MAX_AGE: Duration = Duration::from_mins(1);
const MAX_TOKEN_BYTES: u64 = 4096;

/// The token that each program has last printed.
#[derive(Default)]
pub(crate) struct Logins {
    github: Mutex<Option<Printed>>,
    gitlab: Mutex<Option<Printed>>,
}

struct Printed {
    token: String,
    at: Instant,
}

impl Logins {
    /// The token of the forge's own program, or else what to do about it.
    pub async fn token(&self, settings: &Settings, name: &str, kind: ForgeKind) -> Result<Token, String> {
        let (last, program, arguments): (_, _, &[&str]) = match kind {
            ForgeKind::GitHub => (&self.github, "gh", &["auth", "token", "--hostname", "github.com"]),
            ForgeKind::GitLab => (&self.gitlab, "glab", &["config", "get", "token", "--host", "gitlab.com"]),
            ForgeKind::Gitea => return Err(format!("it has no token; add token_env to [forges.{name}]")),
        };
        let renewal = format!("run `{program} auth login`, or name a token with token_env in [forges.{name}]");
        let mut last = last.lock().await;
        let value = match last.as_ref().filter(|printed| printed.at.elapsed() < MAX_AGE) {
            Some(printed) => printed.token.clone(),
            None => {
                let path = find_program(program).ok_or_else(|| {
                    format!("it has no token, and {program} was not found in a system folder; {renewal}")
                })?;
                let token = run(&path, arguments, settings)
                    .await
                    .ok_or_else(|| format!("it has no token, and {program} has no stored login; {renewal}"))?;
                *last = Some(Printed { token: token.clone(), at: Instant::now() });
                token
            }
        };
        // From now on it is masked, and no variable that holds it reaches a command.
        settings.add_printed_key(&value);
        Ok(Token { value, renewal })
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    PROGRAM_FOLDERS.split(':').map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

/// The token that a program prints. `None` if it fails, hangs or prints anything else.
async fn run(program: &Path, arguments: &[&str], settings: &Settings) -> Option<String> {
    let passed = PASSED_VARIABLES.iter().filter_map(|name| Some((name, variable(settings.variables(), name)?)));
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(passed).env("PATH", PROGRAM_FOLDERS).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    let mut stdout = child.stdout.take()?.take(MAX_TOKEN_BYTES);
    let mut printed = String::new();
    let finish = async {
        stdout.read_to_string(&mut printed).await?;
        child.wait().await
    };
    let status = timeout(RUN_TIMEOUT, finish).await.ok()?.ok()?;
    let token = printed.trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    (status.success() && is_token).then(|| token.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_gets_no_token_from_the_server_and_must_print_one() {
        let variables = [("HOME", "/home/me"), ("GH_TOKEN", "other")].map(|(name, value)| (name.into(), value.into()));
        let settings = Settings::parse("", variables.into());
        let printed = async |script| run(Path::new("/bin/sh"), &["-c", script], &settings).await;
        assert_eq!(printed("echo token$HOME$GH_TOKEN").await.as_deref(), Some("token/home/me"));
        for script in ["echo", "echo not logged in", "echo token; exit 1"] {
            assert_eq!(printed(script).await, None, "{script}");
        }
    }
}
