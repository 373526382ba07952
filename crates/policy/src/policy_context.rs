//! [`PolicyContext`]: all that the policy knows of a session, such as its mode, its rules and its folders. Also the
//! list of the places where programs keep credentials.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use drover_protocol::{Mode, Rule, Subject, Verdict};

/// Where programs usually keep what lets them act as the user.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    // Keys and passwords.
    "~/.ssh", "~/.gnupg", "~/.password-store", "~/.local/share/keyrings", "~/.local/share/kwalletd", "~/.netrc",
    "~/.authinfo", "~/.config/op", "~/.config/Bitwarden CLI", "~/.config/sops", "~/.config/age", "~/.vault-token",
    // Forges.
    "~/.git-credentials", "~/.config/git/credentials", "~/.config/gh", "~/.config/hub", "~/.config/glab-cli",
    "~/.config/tea",
    // Clouds and hosting.
    "~/.aws", "~/.azure", "~/.config/gcloud", "~/.gsutil", "~/.boto", "~/.s3cfg", "~/.oci", "~/.config/doctl",
    "~/.config/hcloud", "~/.config/rclone", "~/.kube", "~/.docker", "~/.config/containers/auth.json",
    "~/.config/helm/registry", "~/.terraform.d/credentials.tfrc.json", "~/.terraformrc", "~/.pulumi/credentials.json",
    "~/.fly/config.yml", "~/.config/netlify", "~/.local/share/com.vercel.cli", "~/.config/.wrangler", "~/.wrangler/config",
    "~/.cloudflared", "~/.config/configstore", "~/.config/stripe", "~/.config/ngrok", "~/.sentryclirc",
    // Databases.
    "~/.pgpass", "~/.my.cnf", "~/.mylogin.cnf", "~/.databrickscfg", "~/.snowflake", "~/.dbt/profiles.yml",
    // Package registries.
    "~/.npmrc", "~/.yarnrc.yml", "~/.gradle/gradle.properties", "~/.pypirc",
    "~/.cargo/credentials", "~/.cargo/credentials.toml", "~/.gem/credentials",
    "~/.local/share/gem/credentials", "~/.config/pypoetry/auth.toml", "~/.local/share/uv/credentials",
    "~/.config/composer/auth.json", "~/.composer/auth.json", "~/.m2/settings-security.xml",
    "~/.cache/huggingface/token", "~/.cache/huggingface/stored_tokens", "~/.kaggle",
    // Agents.
    "~/.codex", "~/.claude", "~/.claude.json", "~/.drover", "~/.gemini", "~/.qwen", "~/.copilot",
    "~/.config/github-copilot", "~/.local/share/opencode/auth.json", "~/.local/share/opencode/mcp-auth.json",
    "~/.config/goose/secrets.yaml", "~/.aider.conf.yml", "~/.continue", "~/.config/cursor", "~/.config/Cursor",
    "~/.config/Code",
    // What was typed at a prompt.
    "~/.bash_history", "~/.zsh_history", "~/.zhistory", "~/.local/share/fish/fish_history", "~/.local/share/atuin",
    "~/.python_history", "~/.node_repl_history", "~/.psql_history", "~/.mysql_history", "~/.sqlite_history",
    "~/.rediscli_history", "~/.viminfo",
    // Browsers and mail, and all that Flatpak and Snap keep for their programs.
    "~/.mozilla", "~/.config/mozilla", "~/.thunderbird", "~/.config/google-chrome", "~/.config/chromium",
    "~/.config/BraveSoftware", "~/.config/microsoft-edge", "~/.config/vivaldi", "~/.config/Slack", "~/.var/app",
    "~/snap",
];

/// The settings of package managers that may hold passwords. Commands need them, and so get copies without those.
#[rustfmt::skip]
pub const REGISTRY_SETTINGS: [&str; 10] = [
    "~/.config/pip/pip.conf", "~/.pip/pip.conf", "~/.config/uv/uv.toml", "~/.config/pnpm/rc", "~/.m2/settings.xml",
    "~/.cargo/config.toml", "~/.bundle/config", "~/.gemrc", "~/.condarc", "~/.yarnrc",
];

/// Where Claude Code keeps its skills.
const CLAUDE_SKILLS: &str = "~/.claude/skills";

/// The context in which an action is judged. Paths are absolute, with symbolic links resolved.
#[derive(Clone, Debug, Default)]
pub struct PolicyContext {
    pub mode: Mode,
    /// The rules that hold in this project.
    pub rules: Vec<Rule>,
    pub has_sandbox: bool,
    /// The turn has no checkpoint, so what it changes cannot be undone.
    pub lacks_checkpoint: bool,
    /// Though the session is read-only, it may run any command in the sandbox, as a reviewer does with the tests.
    pub runs_tests: bool,
    /// The session's folders, the working folder first.
    pub workspace: Vec<PathBuf>,
    /// The session's private temp folder.
    pub temp: PathBuf,
    /// The git folders of the workspace, wherever they lie, and the `.git` files that point at them.
    pub git: Vec<PathBuf>,
    pub git_files: Vec<PathBuf>,
    /// What else decides what git or Drover will run, such as a hook's script or a program on the `PATH`.
    pub guarded: Vec<PathBuf>,
    /// The settings files that an agent could gain from changing, even to a version that git has.
    pub rule_files: Vec<PathBuf>,
    /// Drover's home.
    pub drover_home: PathBuf,
    /// What `~` means.
    pub user_home: PathBuf,
    /// The folder that keeps what commands have written below `~`. `None` if the sandbox gives them no private home
    /// and no `/tmp` of their own.
    pub private_home: Option<PathBuf>,
    /// What the user has made private in the dot-folders below `~`. It counts as credentials.
    pub private_files: Vec<PathBuf>,
    /// Where each of the [`PolicyContext::sensitive_paths`] really leads, and what each of the
    /// [`PolicyContext::sensitive_globs`] matches.
    pub resolved_paths: BTreeMap<String, Vec<PathBuf>>,
}

impl PolicyContext {
    /// The paths whose links the executor must resolve: the credentials, and those of the rules that restrict. A rule
    /// that allows is taken as written, or an agent could widen it with a link.
    pub fn sensitive_paths<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<String> {
        let written = rules
            .filter(|rule| restricts_paths(rule))
            .map(|rule| rule.pattern.as_str())
            .filter(|pattern| !is_glob(pattern));
        CREDENTIALS
            .iter()
            .copied()
            .chain(REGISTRY_SETTINGS)
            .chain([CLAUDE_SKILLS])
            .chain(written)
            .map(str::to_owned)
            .collect()
    }

    /// The globs of the rules that restrict, made absolute. The sandbox needs the files that they match.
    pub fn sensitive_globs(&self) -> Vec<String> {
        let rules = self.rules.iter().filter(|rule| restricts_paths(rule) && is_glob(&rule.pattern));
        rules.map(|rule| absolute_glob(rule, self)).collect()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        matches!(self.mode, Mode::ReadOnly | Mode::Plan)
    }

    /// The paths that every sandbox hides: those of the fixed list, and the user's private files.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = &PathBuf> {
        let listed = || CREDENTIALS.iter().filter_map(|written| self.resolved_paths.get(*written)).flatten();
        // Private files in a listed folder are left out, so that a rule that opens the folder opens them too.
        let unlisted = self.private_files.iter().filter(move |path| !listed().any(|folder| path.starts_with(folder)));
        listed().chain(unlisted)
    }

    /// What no file tool reads unasked: the credentials, and the settings that may hold some.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &PathBuf> {
        let settings = REGISTRY_SETTINGS.iter().filter_map(|written| self.resolved_paths.get(*written)).flatten();
        self.credentials().chain(settings)
    }

    /// Skills and plugins, whose scripts commands must be able to run though they lie in hidden folders.
    pub(crate) fn skill_and_plugin_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.resolved_paths
            .get(CLAUDE_SKILLS)
            .into_iter()
            .flatten()
            .cloned()
            .chain(["skills", "plugins/installed"].map(|name| self.drover_home.join(name)))
    }

    /// The paths that no search and no checkpoint goes into: the credentials, and Drover's home.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        self.credentials().chain([&self.drover_home]).cloned().collect()
    }

    /// Whether a path lies in `secret`, and not in a folder there that is the session's own.
    pub(crate) fn is_hidden_by(&self, secret: &Path, path: &Path) -> bool {
        let is_own = |root: &PathBuf| path.starts_with(root) && root.starts_with(secret) && root != secret;
        path.starts_with(secret) && !self.workspace.iter().chain([&self.temp]).chain(&self.private_home).any(is_own)
    }

    pub(crate) fn is_in_workspace(&self, path: &Path) -> bool {
        self.workspace.iter().chain([&self.temp]).any(|root| path.starts_with(root))
    }

    /// Whether writing to the path can make git or Drover run something later, with no sandbox.
    pub(crate) fn is_guarded(&self, path: &Path) -> bool {
        let is_special =
            |part: &std::ffi::OsStr| part.eq_ignore_ascii_case(".git") || part.eq_ignore_ascii_case(".drover");
        let below = self
            .workspace
            .iter()
            .filter_map(|root| path.strip_prefix(root).ok())
            .min_by_key(|rest| rest.iter().count());
        // The temp folder lies in Drover's home, which may lie in the workspace.
        let is_in_temp = self.temp.is_absolute() && path.starts_with(&self.temp);
        (!is_in_temp && below.is_some_and(|rest| rest.iter().any(is_special)))
            || self.git.iter().chain(&self.guarded).any(|guarded| path.starts_with(guarded))
    }

    /// A path as a shell would take it, without looking at the disk.
    pub fn expand(&self, written: &str) -> PathBuf {
        let start = self.workspace.first().cloned().unwrap_or_default();
        let path =
            Path::new(written).strip_prefix("~").map_or_else(|_| start.join(written), |rest| self.user_home.join(rest));
        normalize(&path)
    }
}

/// A rule's glob, from the root of the file system. One with no slash that asks or denies holds at any depth.
pub(crate) fn absolute_glob(rule: &Rule, policy_context: &PolicyContext) -> String {
    // No path ends in a slash, so a glob that did would match nothing.
    let pattern = rule.pattern.trim_end_matches('/');
    let (mut start, mut rest) = match pattern.strip_prefix("~/") {
        Some(rest) => (policy_context.expand("~"), rest),
        None if pattern.starts_with('/') || pattern.starts_with("**") => return pattern.to_owned(),
        None => (policy_context.expand("."), pattern.trim_start_matches("./")),
    };
    while let Some(below) = rest.strip_prefix("../") {
        start.pop();
        rest = below;
    }
    let depth = if rule.verdict == Verdict::Allow || pattern.contains('/') { "" } else { "**/" };
    format!("{}/{depth}{rest}", globset::escape(start.to_string_lossy().trim_end_matches('/')))
}

pub(crate) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{'])
}

fn restricts_paths(rule: &Rule) -> bool {
    rule.verdict != Verdict::Allow && matches!(rule.subject, Subject::Read | Subject::Write)
}

/// Takes out `.` and `..` without looking at the disk.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut whole, part| {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
        }
        whole
    })
}
