//! Making a session's worktree: its branch's name, and the commands that its repository has for it.
//!
//! The *origin* is the user's folder that it is made for. A probe's `project` is the repository's own settings, if a
//! person has trusted them as they are.

use std::path::{Path, PathBuf};

use drover_config::ProjectSettings;
use drover_exec::NewWorktree;
use drover_policy::Access;
use drover_protocol::{Mode, Policy, SessionId, Worktree};
use drover_requests::Result;
use icu_normalizer::DecomposingNormalizerBorrowed;

use super::Checkout;
use crate::{registry::Snapshot, workspace::Workspace, workspaces::Workspaces};

/// The most that a branch's name takes from the topic.
const MAX_SLUG_BYTES: usize = 40;
/// A longer word is more likely a key or a hash than a word.
const MAX_WORD_BYTES: usize = 20;
/// How much of the session's id a branch's name has. The command line shows as much.
const SHORT_ID_CHARS: usize = 8;

/// How to make a worktree.
#[derive(Clone, Debug, Default)]
pub struct NewCheckout {
    /// The local or remote-tracking branch to start from. With `None`, what is checked out.
    pub base: Option<String>,
    /// A few words about the task, from which the branch is named.
    pub topic: Option<String>,
}

impl Checkout {
    /// Creates a worktree for the workspace's working folder. Also returns the matching folder inside the worktree.
    pub async fn create(
        workspaces: &Workspaces,
        snapshot: &Snapshot,
        workspace: Workspace,
        id: &SessionId,
        new: &NewCheckout,
        policy: &Policy,
    ) -> Result<(Worktree, String)> {
        let origin = workspace.folders[0].clone();
        let info = workspace.probe(policy, Mode::Auto).await?;
        let mut notes = Vec::new();
        let settings = match &info.project {
            Some(project) => project.settings.clone(),
            None => {
                // A file that cannot be read is reported by each turn.
                let untrusted = workspace.project(&info.layout).await.ok().flatten();
                notes.extend(untrusted.and_then(|project| untrusted_note(&project.settings, &info.layout.origin)));
                ProjectSettings::default()
            }
        };
        // A copy must not show the agent what a rule keeps it from reading in the origin.
        let path_access = drover_policy::confine("", &info.access.policy_context, &[]).path_access;
        let unreadable = path_access.into_iter().filter(|(_, access)| *access == Access::None).map(|(path, _)| path);
        // The branch's name is shown everywhere, and may be pushed.
        let masker = workspaces.known_secrets(&snapshot.settings).apply(workspace.variables.clone()).masker;
        let name = new.topic.as_deref().and_then(|topic| branch_name(&masker.mask(topic), id.as_str()));
        let asked = NewWorktree { base: new.base.clone(), name, unreadable: unreadable.collect() };

        let checkout = Self::new(workspaces, snapshot, workspace, id, &origin, "").await?;
        let made = checkout.workspace.executor.create_worktree(&checkout.request, asked).await;
        let made = made.map_err(|error| checkout.executor_error(error))?;
        notes.extend(made.notes);
        let from_top = |command: Option<String>| command.map(|command| run_from_top(command, &made.path, &made.cwd));
        let worktree = Worktree {
            path: made.path.display().to_string(),
            branch: made.branch,
            origin,
            base: made.base,
            repository: Some(made.repository.display().to_string()),
            setup: from_top(settings.setup),
            teardown: from_top(settings.teardown),
            verify: from_top(settings.verify),
            notes,
            ..Worktree::default()
        };
        Ok((worktree, made.cwd.display().to_string()))
    }
}

/// A note that the commands in an untrusted repository's settings do not run, if it has any.
fn untrusted_note(settings: &ProjectSettings, top: &Path) -> Option<String> {
    let commands = [("`setup`", &settings.setup), ("`verify`", &settings.verify), ("`teardown`", &settings.teardown)];
    let names: Vec<_> = commands.into_iter().filter(|(_, command)| command.is_some()).map(|(name, _)| name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "this worktree does not run the repository's {} because .drover/config.toml is not trusted in its current \
             version; for later worktrees, run `drover policy trust` in {}",
            names.join(" or "),
            top.display()
        )
    })
}

/// Makes a repository's command run at the `top` of the worktree, for which it is written, though the session works in
/// `cwd`.
fn run_from_top(command: String, top: &Path, cwd: &Path) -> String {
    let up: PathBuf = cwd.strip_prefix(top).into_iter().flatten().map(|_| "..").collect();
    if up.as_os_str().is_empty() { command } else { format!("cd {} || exit; {command}", up.display()) }
}

/// The name of a branch after `drover/`, such as `fix-the-login-3f9a1c77`. `None` if the topic has no word in Latin letters.
fn branch_name(topic: &str, session: &str) -> Option<String> {
    // Accents become marks of their own, which are dropped.
    let plain = DecomposingNormalizerBorrowed::new_nfkd().normalize(topic);
    let plain =
        plain.to_lowercase().replace('ß', "ss").replace(|it| matches!(it, '\u{300}'..='\u{36f}' | '\'' | '’'), "");
    let mut slug = String::new();
    for word in plain.split(|letter: char| !letter.is_ascii_alphanumeric()) {
        if word.is_empty() || word.len() > MAX_WORD_BYTES {
            continue;
        }
        if slug.len() + word.len() > MAX_SLUG_BYTES {
            break;
        }
        slug += word;
        slug.push('-');
    }
    let short_id: String = session.chars().filter(char::is_ascii_alphanumeric).take(SHORT_ID_CHARS).collect();
    (!slug.is_empty()).then(|| slug + &short_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_topic_gives_a_safe_name_or_none() {
        for (topic, expected) in [
            ("Fix the login", Some("fix-the-login-3f9a1c77")),
            ("  It's $(made) ../a.lock @{u}\n--force", Some("its-made-a-lock-u-force-3f9a1c77")),
            ("Größe ändern, café", Some("grosse-andern-cafe-3f9a1c77")),
            ("Use ghp_0123456789abcdefghijklmnop now", Some("use-ghp-now-3f9a1c77")),
            (
                "one two three four five six seven eight nine ten",
                Some("one-two-three-four-five-six-seven-eight-3f9a1c77"),
            ),
            ("ログインを直す 🎉", None),
            ("", None),
        ] {
            assert_eq!(branch_name(topic, "3f9a1c77e0").as_deref(), expected, "{topic}");
        }
    }

    #[test]
    fn a_command_runs_at_the_top() {
        let run = |cwd| run_from_top("npm ci".into(), Path::new("/tree"), Path::new(cwd));
        assert_eq!(run("/tree"), "npm ci");
        assert_eq!(run("/tree/apps/web"), "cd ../.. || exit; npm ci");
    }
}
