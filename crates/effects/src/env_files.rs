//! What `SessionStart` hooks have written to `CLAUDE_ENV_FILE`, which a shell runs before each of the session's commands.
//!
//! It may hold secrets, so it is kept beside the log, encrypted. The executor gets it as a command's *prelude*, in a
//! variable. What a sandboxed hook has written is a prelude of its own, which runs only in a sandbox.

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_accounts::Vault;
use drover_exec::{PRELUDE, SANDBOXED_PRELUDE};
use drover_protocol::{SecretId, SessionId, Variables};
use drover_requests::{Error, Result};
use drover_store::{KeyValue, Sealed, Store};
use drover_tools::{EnvFile, Secrets, is_secret};

/// The scope of the key-value rows that hold the files, one row for each tree of sessions.
const SCOPE: &str = "hook-env";
/// The most bytes of all a session's files together. One variable can hold twice as much.
const MAX_BYTES: usize = 64 << 10;

/// The files of one session. Its children's commands get them too.
pub(crate) struct EnvFiles<'a> {
    pub store: &'a Store,
    pub vault: &'a Vault,
    pub owner: &'a SessionId,
}

impl EnvFiles<'_> {
    /// Keeps these files, each in place of the one that its hook wrote before. Gives a warning if they are too large.
    pub async fn save(&self, new: Vec<EnvFile>) -> Result<Option<String>> {
        let mut files = self.load().await?;
        files.retain(|old| new.iter().all(|file| file.hook != old.hook));
        files.extend(new);
        if files.iter().any(|file| file.script.contains('\0'))
            || files.iter().map(|file| file.script.len()).sum::<usize>() > MAX_BYTES
        {
            let limit = MAX_BYTES >> 10;
            return Ok(Some(format!(
                "what hooks wrote to CLAUDE_ENV_FILE is not used; it must be text of up to {limit} KiB"
            )));
        }
        let Sealed { id, bytes } = self.vault.encrypt(SCOPE, &files)?;
        let row = KeyValue::new(SCOPE, self.owner.as_str(), (id, BASE64_STANDARD.encode(bytes)));
        self.store.put_key_values([row.of_session(self.owner)]).await?;
        Ok(None)
    }

    async fn load(&self) -> Result<Vec<EnvFile>> {
        let row: Option<(SecretId, String)> = self.store.key_value(SCOPE, self.owner.as_str()).await?;
        let Some((id, encoded)) = row else { return Ok(Vec::new()) };
        self.vault.open(&id, &BASE64_STANDARD.decode(encoded).map_err(Error::internal)?)
    }

    /// Gives the session's commands their preludes, and has the secrets in those masked.
    pub async fn add_preludes(&self, secrets: &mut Secrets) -> Result<()> {
        for file in self.load().await? {
            secrets.from_hooks.extend(secrets_in(&file.script));
            let name = if file.is_sandboxed { SANDBOXED_PRELUDE } else { PRELUDE };
            *secrets.preludes.entry(name.to_owned()).or_default() += &format!("{}\n", file.script);
        }
        Ok(())
    }
}

/// The secret values that a script assigns, as in `export API_KEY=…`.
fn secrets_in(script: &str) -> Vec<String> {
    // A line that is no valid shell must not hide the others.
    let by_line = || script.lines().filter_map(shlex::split).flatten().collect();
    let words: Vec<String> = shlex::split(script).unwrap_or_else(by_line);
    let assignments = words.iter().filter_map(|word| word.trim_end_matches(';').split_once('='));
    assignments.filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value.to_owned()).collect()
}

/// The preludes for an external agent's own process, whose commands inherit its variables. They end by putting back
/// the variables that `is_protected` names, as `env` has them, so that a hook cannot change where the agent signs in.
pub(crate) fn for_agents_process(
    preludes: &Variables,
    env: &Variables,
    is_protected: impl Fn(&str) -> bool,
) -> Variables {
    let restore = |name: &str| match env.get(name).and_then(|value| shlex::try_quote(value).ok()) {
        Some(value) => format!("export {name}={value}\n"),
        None => format!("unset {name}\n"),
    };
    let with_restores = |script: &String| {
        let words = script.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        script.clone() + &words.filter(|word| is_protected(word)).map(restore).collect::<String>()
    };
    preludes.iter().map(|(name, script)| (name.clone(), with_restores(script))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assigned_secrets_are_found() {
        let script = "export NODE_ENV=test API_KEY='a b'\nDB=postgres://u:pw@h; export DB\n";
        assert_eq!(secrets_in(script), ["a b", "postgres://u:pw@h"]);
        assert_eq!(secrets_in("echo 'open\nexport A_TOKEN=x1\n"), ["x1"]);
    }

    #[test]
    fn an_agents_own_variables_are_put_back() {
        let preludes = Variables::from([(PRELUDE.to_owned(), "export A_URL=x A_KEY=y B=z\n".to_owned())]);
        let env = Variables::from([("A_URL".to_owned(), "the gateway".to_owned())]);
        let changed = for_agents_process(&preludes, &env, |name| name.starts_with("A_"));
        assert_eq!(changed[PRELUDE], "export A_URL=x A_KEY=y B=z\nexport A_URL='the gateway'\nunset A_KEY\n");
    }
}
