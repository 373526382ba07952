//! The rules that allow in Claude Code's settings: which of them count, and what a person is asked to trust.
//!
//! The user's and an administrator's always count. One of a repository's counts while it is both in its file and in the
//! project's [`Trust`]. That holds a hash of each rule, since a rule may hold a secret, and is apart from the hash of
//! the project's other files, since Claude Code adds rules all the time.
//!
//! A repository's file has a *key* in the trust: its path from the top of the checkout.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use drover_config::field;
use drover_exec::digest;
use drover_policy::{Translation, translate_claude_allow_rule, translate_claude_directory};
use drover_protocol::{InventoryItem, InventoryKind, Mode, Project, Rule, Subject, Trust};
use serde_json::Value;

use crate::claude_settings::{ClaudeSettings, LOCAL_SETTINGS, SHARED_SETTINGS};

const MAX_RULES_IN_FILE: usize = 2000;
const DIRECTORIES: &str = "additionalDirectories";
/// The keys of `permissions` with which no rule allows a path outside the workspace.
const BLOCKS: [&str; 2] = ["blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories"];

/// The folders of a session.
#[derive(Clone, Copy)]
pub(crate) struct Folders<'a> {
    pub cwd: &'a Path,
    /// The top of its checkout.
    pub root: &'a Path,
    /// The checkout whose settings count: `root`, or the one that a worktree of Drover's was made from.
    pub origin: &'a Path,
    /// The main checkout, where Claude Code keeps the local settings for all worktrees.
    pub main: &'a Path,
}

/// Every rule that allows in the settings of one workspace.
#[derive(Default)]
pub struct AllowRules {
    entries: Vec<Entry>,
    /// The keys of the repository's files that count in this folder, whether or not they exist.
    keys: Vec<String>,
}

struct Entry {
    /// As it is written.
    text: String,
    path: PathBuf,
    /// `None` if it needs no trust.
    key: Option<String>,
    translation: Translation,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Counts,
    Untrusted,
    /// It has no equivalent, or is past the limit.
    LeftOut,
    /// Claude Code would not use it either, for this reason.
    Overruled(&'static str),
}

impl Folders<'_> {
    fn subfolder(&self) -> &Path {
        self.cwd.strip_prefix(self.root).unwrap_or(Path::new(""))
    }

    fn keys(&self) -> Vec<String> {
        let names = |folder: &Path| [SHARED_SETTINGS, LOCAL_SETTINGS].map(|name| folder.join(name));
        let paths: BTreeSet<_> = names(Path::new("")).into_iter().chain(names(self.subfolder())).collect();
        paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
    }

    /// The files that have this key.
    fn paths_of(&self, key: &str) -> Vec<PathBuf> {
        let mut paths = vec![self.origin.join(key)];
        if key == LOCAL_SETTINGS && self.main != self.origin {
            paths.push(self.main.join(key));
        }
        paths
    }

    /// The folder that a rule's `/path` starts from.
    fn anchor(&self, settings: &ClaudeSettings, key: Option<&str>) -> PathBuf {
        let folder_of_shared = key.and_then(|key| key.strip_suffix(SHARED_SETTINGS));
        match (folder_of_shared, settings.file.path.parent()) {
            (Some(folder), _) => self.root.join(folder).components().collect(),
            (None, Some(beside)) if settings.file.is_users => beside.to_owned(),
            _ => self.cwd.to_owned(),
        }
    }

    /// What an entry of `additionalDirectories` comes to. What lies beside a worktree is not what lies beside its origin.
    fn translate_directory(&self, written: &str) -> Translation {
        let here = translate_claude_directory(written, self.cwd);
        if here.rules.iter().all(|rule| Path::new(&rule.pattern).starts_with(self.root)) {
            return here;
        }
        translate_claude_directory(written, &self.origin.join(self.subfolder()))
    }
}

impl AllowRules {
    pub(crate) fn of(all: &[ClaudeSettings], folders: Folders, trust: Option<&Trust>) -> Self {
        let is_set = |value: Option<&Value>| value == Some(&Value::Bool(true));
        let mut managed = all.iter().filter(|it| it.file.is_managed).filter_map(|it| it.document.as_ref().ok());
        let is_managed_only = managed.any(|document| is_set(field(document, "allowManagedPermissionRulesOnly")));
        let stays_inside = all.iter().any(blocks_outside);
        let mut rules = Self { entries: Vec::new(), keys: folders.keys() };
        for settings in all {
            let path = &settings.file.path;
            let mut key = None;
            if settings.file.is_repositorys() {
                // A worktree's own copy is one that the agent can write.
                key = rules.keys.iter().find(|key| folders.paths_of(key).contains(path)).cloned();
                if key.is_none() {
                    continue;
                }
            }
            let trusted = key.as_ref().and_then(|key| trust?.allow_rules.get(key));
            for (text, translation) in translate_file(settings, folders, key.as_deref()) {
                let leaves = |rule: &Rule| is_for_paths(rule) && !Path::new(&rule.pattern).starts_with(folders.cwd);
                let standing = if settings.is_superseded {
                    Standing::Overruled("Claude Code reads the user's settings from another folder")
                } else if is_managed_only && !settings.file.is_managed {
                    Standing::Overruled("the managed settings have `allowManagedPermissionRulesOnly`")
                } else if stays_inside && translation.rules.iter().any(leaves) && !text.starts_with(DIRECTORIES) {
                    Standing::Overruled("the settings block paths outside the working directories")
                } else if translation.rules.is_empty() {
                    if translation.problem.is_some() { Standing::LeftOut } else { Standing::Counts }
                } else if key.is_some() && !trusted.is_some_and(|hashes| hashes.contains(&hash(&text))) {
                    Standing::Untrusted
                } else {
                    Standing::Counts
                };
                rules.entries.push(Entry { text, path: path.clone(), key: key.clone(), translation, standing });
            }
        }
        rules
    }

    /// The rules that count, each with its `source`.
    pub(crate) fn rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for entry in self.entries.iter().filter(|entry| entry.standing == Standing::Counts) {
            let source = format!("{:.200} in {}", entry.text, entry.path.display());
            rules.extend(
                entry.translation.rules.iter().map(|rule| Rule { source: Some(source.clone()), ..rule.clone() }),
            );
        }
        rules
    }

    /// The repository's files that lack a rule that was trusted in them. An agent could gain that rule by writing it back.
    pub(crate) fn files_to_guard(&self, folders: Folders, trust: Option<&Trust>) -> Vec<PathBuf> {
        let present = self.hashes();
        let trusted = trust.iter().flat_map(|trust| &trust.allow_rules);
        let lacking = trusted.filter(|(key, hashes)| !present.get(*key).is_some_and(|now| hashes.is_subset(now)));
        lacking.flat_map(|(key, _)| folders.paths_of(key)).collect()
    }

    /// One line for each file with rules that are not trusted, and one for each with rules that are left out. They quote
    /// no rule, since a warning is stored in the log. A rule that would spare no question in this mode is not counted.
    pub(crate) fn warnings(&self, mode: Mode) -> Vec<String> {
        let matters = |entry: &&Entry| if entry.is_for_commands() { mode == Mode::Ask } else { mode != Mode::Full };
        let entries: Vec<_> = self.entries.iter().filter(matters).collect();
        let mut warnings = Vec::new();
        for entries in entries.chunk_by(|one, next| one.path == next.path) {
            for (standing, what) in [
                (Standing::Untrusted, "not trusted yet; read them with `drover policy trust`"),
                (Standing::LeftOut, "left out; `drover doctor` says why"),
            ] {
                let count = entries.iter().filter(|entry| entry.standing == standing).count();
                if count > 0 {
                    let (path, verb) = (entries[0].path.display(), if count == 1 { "is" } else { "are" });
                    warnings.push(format!("{count} of the allow rules in {path} {verb} {what}"));
                }
            }
        }
        warnings
    }

    pub(crate) fn inventory(&self, has_sandbox: bool) -> Vec<InventoryItem> {
        self.entries.iter().map(|entry| entry.item(has_sandbox)).collect()
    }

    /// Adds the repository's rules to the text that a person is shown, and to the entry that would trust the project.
    /// `known` is the entry that is stored now.
    pub fn add_to_trust(&self, known: Option<&Trust>, project: &mut Project) {
        // The rules of other subfolders cannot be read from here, and stay as they were trusted.
        let mut hashes = known.map(|known| known.allow_rules.clone()).unwrap_or_default();
        if hashes.is_empty() && self.trustable().next().is_none() {
            return;
        }
        hashes.retain(|key, _| !self.keys.contains(key));
        hashes.extend(self.hashes());

        let mut text = String::new();
        let entries: Vec<_> = self.trustable().collect();
        for entries in entries.chunk_by(|one, next| one.path == next.path) {
            text += &format!("==> rules that allow, in {} <==\n", entries[0].path.display());
            for entry in entries {
                let mark = if entry.standing == Standing::Untrusted { "new" } else { "" };
                text += &format!("{mark:<4}{}  ->  {}\n", entry.text, spell(&entry.translation.rules));
            }
            text += "\n";
        }
        project.settings.get_or_insert_default().push_str(&text);
        let is_rest_trusted =
            project.trusted || (project.trust.is_none() && known.is_some_and(|it| it.hash.is_empty()));
        project.trusted = is_rest_trusted && entries.iter().all(|entry| entry.standing == Standing::Counts);
        let blank = Trust { project: project.id.clone(), ..Trust::default() };
        project.trust.get_or_insert(blank).allow_rules = hashes;
    }

    /// The repository's entries that allow something if they are trusted.
    fn trustable(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| {
            let is_usable = matches!(entry.standing, Standing::Counts | Standing::Untrusted);
            is_usable && entry.key.is_some() && !entry.translation.rules.is_empty()
        })
    }

    fn hashes(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut hashes = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in self.trustable() {
            hashes.entry(entry.key.clone().unwrap_or_default()).or_default().insert(hash(&entry.text));
        }
        hashes
    }
}

impl Entry {
    fn is_for_commands(&self) -> bool {
        self.text.starts_with("Bash")
    }

    fn item(&self, has_sandbox: bool) -> InventoryItem {
        let (name, source) = (format!("allow {:.200}", self.text), self.path.display());
        let unused = |why: &str| InventoryItem::unused(InventoryKind::Permission, &name, &source, why);
        let used = InventoryItem::used(InventoryKind::Permission, &name, &source);
        let Translation { rules, problem } = &self.translation;
        let own_rule = "if you need it, add a Drover rule with `drover policy allow`";
        match (self.standing, problem) {
            (Standing::Overruled(why), _) => unused(why),
            (Standing::Untrusted, _) => {
                unused("it is not trusted yet").with_remedy("read it with `drover policy trust`")
            }
            (Standing::LeftOut, why) => unused(why.as_deref().unwrap_or_default()).with_remedy(own_rule),
            (Standing::Counts, _) if rules.is_empty() => used.with_reason("Drover does not ask about this anyway"),
            (Standing::Counts, _) if !has_sandbox && self.is_for_commands() => {
                unused("it allows a command only in the sandbox, and there is no sandbox here").with_remedy(own_rule)
            }
            (Standing::Counts, Some(how)) => used.with_reason(format!("it is narrowed: {how}")),
            (Standing::Counts, None) => used,
        }
    }
}

/// Whether a file keeps the rules that allow from reaching outside the workspace.
pub(crate) fn blocks_outside(settings: &ClaudeSettings) -> bool {
    !settings.is_superseded && BLOCKS.iter().any(|key| permission(settings, key) == Some(&Value::Bool(true)))
}

fn permission<'a>(settings: &'a ClaudeSettings, key: &str) -> Option<&'a Value> {
    field(field(settings.document.as_ref().ok()?, "permissions")?, key)
}

/// A file's rules that allow, and its additional directories, each with what it comes to.
fn translate_file(settings: &ClaudeSettings, folders: Folders, key: Option<&str>) -> Vec<(String, Translation)> {
    let left_out = |why: &str| Translation { rules: Vec::new(), problem: Some(why.to_owned()) };
    let mut entries = Vec::new();
    for list in ["allow", DIRECTORIES] {
        let items = match permission(settings, list) {
            None | Some(Value::Null) => continue,
            Some(Value::Array(items)) => items,
            Some(other) => {
                entries.push((other.to_string(), left_out(&format!("`permissions.{list}` is not a list"))));
                continue;
            }
        };
        let texts = || items.iter().filter_map(Value::as_str).map(str::trim);
        let has_exception = texts().any(|text| text.starts_with("Read(!") || text.starts_with("Edit(!"));
        let anchor = folders.anchor(settings, key);
        for item in items.iter().take(MAX_RULES_IN_FILE) {
            entries.push(match item.as_str().map(str::trim) {
                None => (item.to_string(), left_out("it is not a string")),
                Some("") => continue,
                Some(text) if list == DIRECTORIES => {
                    (format!("{DIRECTORIES}: {text}"), folders.translate_directory(text))
                }
                Some(text) if has_exception && (text.starts_with("Read(") || text.starts_with("Edit(")) => (
                    text.to_owned(),
                    left_out("its file has an exception that begins with `!`, and Drover does not support exceptions"),
                ),
                Some(text) => (text.to_owned(), translate_claude_allow_rule(text, folders.cwd, &anchor)),
            });
        }
        if items.len() > MAX_RULES_IN_FILE {
            let rest = format!("the last {} of `permissions.{list}`", items.len() - MAX_RULES_IN_FILE);
            entries.push((rest, left_out(&format!("only the first {MAX_RULES_IN_FILE} are read"))));
        }
    }
    entries
}

fn is_for_paths(rule: &Rule) -> bool {
    matches!(rule.subject, Subject::Read | Subject::Write)
}

fn spell(rules: &[Rule]) -> String {
    rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn hash(text: &str) -> String {
    digest(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::claude_settings::SettingsFile;

    const MANAGED: &str = "/etc/claude-code/managed-settings.json";
    const USERS: &str = "/home/.claude/settings.json";

    fn file(path: &str, document: Value) -> ClaudeSettings {
        let file = SettingsFile { path: path.into(), is_users: path == USERS, is_managed: path == MANAGED };
        ClaudeSettings {
            file,
            resolved_path: path.into(),
            document: Ok(document),
            is_superseded: false,
            is_on_server: true,
        }
    }

    fn allowing(path: &str, rules: &[&str]) -> ClaudeSettings {
        file(path, json!({"permissions": {"allow": rules}}))
    }

    /// A session in `app` of a worktree that was made from a checkout that git links to the main one.
    fn folders() -> Folders<'static> {
        let [cwd, root, origin, main] = ["/tree/app", "/tree", "/origin", "/main"].map(Path::new);
        Folders { cwd, root, origin, main }
    }

    fn trust(files: &[ClaudeSettings]) -> Trust {
        Trust { allow_rules: AllowRules::of(files, folders(), None).hashes(), ..Trust::default() }
    }

    fn rules(files: &[ClaudeSettings], trust: &Trust) -> String {
        spell(&AllowRules::of(files, folders(), Some(trust)).rules())
    }

    #[test]
    fn paths_start_in_the_sessions_own_checkout_and_a_worktrees_files_grant_nothing() {
        let files = [
            allowing(USERS, &["Read(/notes)"]),
            allowing("/origin/.claude/settings.json", &["Edit(/src/**)"]),
            allowing("/origin/app/.claude/settings.json", &["Edit(/lib/**)"]),
            allowing("/main/.claude/settings.local.json", &["Edit(/own/**)"]),
            allowing("/main/.claude/settings.json", &["Bash"]),
            allowing("/tree/.claude/settings.local.json", &["Bash"]),
            file("/origin/.claude/settings.local.json", json!({"permissions": {DIRECTORIES: ["..", "../../lib"]}})),
        ];
        assert_eq!(rules(&files, &Trust::default()), "allow read /home/.claude/notes");
        assert_eq!(
            rules(&files[1..], &trust(&files)),
            "allow write /tree/src, allow write /tree/app/lib, allow write /tree/app/own, allow read /tree, allow read /lib"
        );
    }

    #[test]
    fn what_overrules_a_rule_in_claude_code_does_so_here() {
        let users = allowing(USERS, &["Bash(make)", "Read(//srv/**)", "Edit(src/**)"]);
        let managed = json!({"allowManagedPermissionRulesOnly": true, "permissions": {"allow": ["Bash(ls)"]}});
        let none = Trust::default();
        assert_eq!(rules(&[file(MANAGED, managed), users.clone()], &none), "allow command ls");
        let blocking = file(MANAGED, json!({"permissions": {BLOCKS[0]: true}}));
        assert_eq!(rules(&[blocking, users.clone()], &none), "allow command make, allow write /tree/app/src");
        assert_eq!(rules(&[ClaudeSettings { is_superseded: true, ..users }], &none), "");
        assert_eq!(rules(&[allowing(USERS, &["Edit(src/**)", "Edit(!src/a)", "Bash(ls)"])], &none), "allow command ls");
    }

    #[test]
    fn a_file_is_guarded_only_while_it_lacks_a_trusted_rule() {
        let path = "/origin/.claude/settings.json";
        let trust = trust(&[allowing(path, &["Bash(a)", "Edit(b)"])]);
        for (now, is_guarded) in [
            (&["Bash(a)", "Edit(b)", "Bash(new)"][..], false),
            (&["Bash(a)"], true),
            (&["Bash(a)", "Edit(b)", "Edit(!b/c)"], true),
        ] {
            let rules = AllowRules::of(&[allowing(path, now)], folders(), Some(&trust));
            assert_eq!(rules.files_to_guard(folders(), Some(&trust)) == [Path::new(path)], is_guarded, "{now:?}");
        }
    }

    #[test]
    fn a_rule_is_warned_of_only_in_the_modes_where_it_would_spare_a_question() {
        for (rule, expected) in [("Bash(make)", [1, 0, 0]), ("Bash(a && b)", [1, 0, 0]), ("WebFetch", [1, 1, 0])] {
            let rules = AllowRules::of(&[allowing("/origin/.claude/settings.json", &[rule])], folders(), None);
            assert_eq!([Mode::Ask, Mode::Auto, Mode::Full].map(|mode| rules.warnings(mode).len()), expected, "{rule}");
        }
    }

    #[test]
    fn rules_past_the_limit_are_left_out_and_no_warning_quotes_a_rule() {
        let many: Vec<_> = (0..=MAX_RULES_IN_FILE).map(|number| format!("Bash(run secret{number})")).collect();
        let rules = AllowRules::of(&[file(USERS, json!({"permissions": {"allow": many}}))], folders(), None);
        assert_eq!(rules.rules().len(), MAX_RULES_IN_FILE);
        assert_eq!(
            rules.warnings(Mode::Auto),
            [format!("1 of the allow rules in {USERS} is left out; `drover doctor` says why")]
        );
    }
}
