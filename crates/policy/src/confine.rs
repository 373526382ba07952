//! The sandbox for a command: the policy's rules and mode, as a list of paths and what may be done there.
//!
//! A path is *guarded* if it decides what git or Drover will run later, such as a git hook. The [`PolicyContext`] has
//! the session's mode, rules and folders; its `git` lists the git folders, and `git_files` the `.git` files that point
//! at those. A *matcher* is a rule with the real paths that it covers.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use drover_protocol::{Mode, Subject, Verdict};

use crate::{
    Action, PolicyContext,
    claude_limits::is_claude_allow,
    judge,
    judge::Judge,
    shell::{analyse, program_name},
};

/// What a sandboxed command may do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

/// What a sandbox must allow and forbid.
#[derive(Clone, Debug, PartialEq)]
pub struct Confinement {
    /// The access to each of these paths and all below it. The longest match holds. All else can be read.
    pub path_access: BTreeMap<PathBuf, Access>,
    /// The paths that are read-only because a rule denies writing to them.
    pub unwritable: Vec<PathBuf>,
    /// The guarded files that `path_access` leaves writable, though nobody has allowed that. The executor reverts
    /// changes to them.
    pub guarded: Vec<PathBuf>,
    /// Whether it has the machine's own network, and not only the proxy.
    pub network: bool,
}

/// The sandbox for a command that is to run. `approved` holds what a person has allowed for this very call.
pub fn confine(script: &str, policy_context: &PolicyContext, approved: &[Action]) -> Confinement {
    // In ask mode, a command that runs unasked because it seems only to read gets no right to write.
    let only_reads = || {
        let restricting = policy_context.rules.iter().filter(|rule| rule.verdict != Verdict::Allow).cloned().collect();
        let plain = PolicyContext { mode: Mode::ReadOnly, rules: restricting, ..policy_context.clone() };
        judge(&[Action::Command(script.to_owned())], &plain).verdict == Verdict::Allow
    };
    let is_unasked = policy_context.mode == Mode::Ask && approved.is_empty();
    let is_read_only = policy_context.is_read_only() || (is_unasked && only_reads());
    let max_access = if is_read_only { Access::Read } else { Access::Write };

    let mut path_access: BTreeMap<_, _> =
        policy_context.workspace.iter().chain(&policy_context.git).map(|root| (root.clone(), max_access)).collect();
    // Git's settings stay writable for a command that changes them, or git would do half its work and exit with 0. The
    // executor afterwards reverts all but the harmless settings.
    let settings: &[_] = if changes_git_settings(script) { &[] } else { &["config", "config.worktree"] };
    let names = || ["hooks", "commondir"].iter().chain(settings);
    let in_git = policy_context.git.iter().flat_map(|git| names().map(|name| git.join(name)));
    let guarded = in_git
        .chain(policy_context.git_files.clone())
        .chain(policy_context.workspace.iter().map(|root| root.join(".drover")));
    path_access.extend(guarded.map(|path| (path, Access::Read)));
    path_access.extend(policy_context.credentials().map(|path| (path.clone(), Access::None)));

    let mut matchers = Judge::new(policy_context).matchers;
    // Claude Code's `Read` and `Edit` allow only the file tools.
    matchers.retain(|matcher| !is_claude_allow(matcher.rule));
    // This and `approved_paths` give each path with whether it is about writing.
    let paths_of_rules = |verdict| {
        let matchers = matchers.iter().filter(move |matcher| matcher.rule.verdict == verdict);
        matchers.flat_map(|matcher| matcher.paths.iter().map(|path| (path, matcher.rule.subject == Subject::Write)))
    };
    let approved_paths = || {
        approved.iter().filter_map(|action| match action {
            Action::Read(path) => Some((path, false)),
            Action::Write(path) => Some((path, true)),
            _ => None,
        })
    };
    let grant = |path_access: &mut BTreeMap<_, _>, path: &Path, writes| {
        widen(path_access, path, if writes { max_access } else { Access::Read });
        // Some paths need an entry of their own even if a folder around them has the same access. Without one, a guarded
        // path would have its changes put back, and one in a private folder such as `/tmp` would not show at all.
        if !writes || policy_context.is_guarded(path) {
            path_access.insert(path.to_owned(), access_to(path_access, path));
        }
    };
    for (path, writes) in paths_of_rules(Verdict::Allow) {
        grant(&mut path_access, path, writes);
    }
    for (path, writes) in paths_of_rules(Verdict::Ask) {
        narrow(&mut path_access, path, writes);
    }
    for (path, writes) in approved_paths() {
        grant(&mut path_access, path, writes);
    }
    // No rule opens a path in Drover's home. `is_hidden_by` spares only the session's own folders there.
    path_access.retain(|path, _| !policy_context.is_hidden_by(&policy_context.drover_home, path));
    path_access.insert(policy_context.drover_home.clone(), Access::None);
    for path in policy_context.skill_and_plugin_folders() {
        widen(&mut path_access, &path, Access::Read);
    }
    for (path, writes) in paths_of_rules(Verdict::Deny) {
        narrow(&mut path_access, path, writes);
    }

    // A hidden path in a hidden folder needs no entry, and Codex's own sandbox fails on one.
    let all = path_access.clone();
    path_access.retain(|path, access| {
        *access != Access::None || path.parent().is_none_or(|parent| access_to(&all, parent) != Access::None)
    });

    let wanted = Action::Network(script.to_owned());
    let verdict = judge(std::slice::from_ref(&wanted), policy_context).verdict;
    let restricted = paths_of_rules(Verdict::Deny).map(|(path, _)| path);
    // A guarded path counts as granted only if it is named itself. A rule for a folder around it is not enough.
    let is_granted = |path: &Path| {
        path.ancestors()
            .any(|above| path_access.contains_key(above) && policy_context.guarded.iter().any(|it| it == above))
    };
    let guarded = policy_context
        .guarded
        .iter()
        .filter(|path| access_to(&path_access, path) == Access::Write && !is_granted(path));
    Confinement {
        guarded: guarded.cloned().collect(),
        unwritable: restricted.filter(|path| path_access.get(*path) == Some(&Access::Read)).cloned().collect(),
        path_access,
        network: verdict == Verdict::Allow || (verdict == Verdict::Ask && approved.contains(&wanted)),
    }
}

/// Whether a script runs a git command whose ordinary work includes writing the repository's settings.
fn changes_git_settings(script: &str) -> bool {
    const VERBS: [&str; 9] =
        ["branch", "checkout", "config", "fetch", "remote", "sparse-checkout", "submodule", "switch", "worktree"];
    let changes_settings = |words: &Vec<String>| {
        words.first().is_some_and(|name| program_name(name) == "git")
            && words.iter().any(|word| VERBS.contains(&&**word))
    };
    script.contains("git") && analyse(script).commands.iter().any(changes_settings)
}

/// The access of the nearest entry at or above the path.
fn access_to(path_access: &BTreeMap<PathBuf, Access>, path: &Path) -> Access {
    path.ancestors().find_map(|above| path_access.get(above)).copied().unwrap_or(Access::Read)
}

/// Raises the access to a path. What is hidden or guarded further down stays so.
fn widen(path_access: &mut BTreeMap<PathBuf, Access>, path: &Path, access: Access) {
    if access_to(path_access, path) < access {
        path_access.insert(path.to_owned(), access);
    }
}

/// Takes writing, or all access, from a path and all below it.
fn narrow(path_access: &mut BTreeMap<PathBuf, Access>, path: &Path, only_writing: bool) {
    let max_access = if only_writing { Access::Read } else { Access::None };
    path_access.insert(path.to_owned(), access_to(path_access, path));
    for (below, access) in path_access.iter_mut() {
        if below.starts_with(path) {
            *access = max_access.min(*access);
        }
    }
}
