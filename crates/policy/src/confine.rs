//! The same bounds, as a sandbox takes them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use drover_protocol::{Mode, Subject, Verdict};

use crate::{Action, PolicyContext, judge, judge::Judge};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Confinement {
    /// The longest that a path begins with holds for it. All else can be read.
    pub places: BTreeMap<PathBuf, Access>,
    /// The read-only places that a rule denies.
    pub unwritable: Vec<PathBuf>,
    /// The other files that git or Drover runs, which the places leave writable though nobody has allowed that.
    pub guarded: Vec<PathBuf>,
    pub network: bool,
}

/// The sandbox for a command that is to run. `approved` holds what a person has allowed for this very call.
pub fn confine(script: &str, policy_context: &PolicyContext, approved: &[Action]) -> Confinement {
    // In ask mode, a command that runs only because it seems harmless is held to that.
    let only_looks = || {
        let restricting = policy_context.rules.iter().filter(|rule| rule.verdict != Verdict::Allow).cloned().collect();
        let plain = PolicyContext { mode: Mode::ReadOnly, rules: restricting, ..policy_context.clone() };
        judge(&[Action::Command(script.to_owned())], &plain).verdict == Verdict::Allow
    };
    let may_write =
        !(policy_context.is_read_only() || policy_context.mode == Mode::Ask && approved.is_empty() && only_looks());
    let most = if may_write { Access::Write } else { Access::Read };

    let mut places: BTreeMap<_, _> =
        policy_context.workspace.iter().chain(&policy_context.git).map(|root| (root.clone(), most)).collect();
    let in_git = policy_context
        .git
        .iter()
        .flat_map(|git| ["hooks", "config", "config.worktree", "commondir"].map(|name| git.join(name)));
    let guarded = in_git
        .chain(policy_context.git_files.clone())
        .chain(policy_context.workspace.iter().map(|root| root.join(".drover")));
    places.extend(guarded.map(|path| (path, Access::Read)));
    places.extend(policy_context.credentials().map(|path| (path.clone(), Access::None)));

    let matchers = Judge::new(policy_context).matchers;
    let ruled = |verdict| {
        let matchers = matchers.iter().filter(move |matcher| matcher.rule.verdict == verdict);
        matchers.flat_map(|matcher| matcher.paths.iter().map(|path| (path, matcher.rule.subject == Subject::Write)))
    };
    let asked = || {
        approved.iter().filter_map(|action| match action {
            Action::Read(path) => Some((path, false)),
            Action::Write(path) => Some((path, true)),
            _ => None,
        })
    };
    let grant = |places: &mut BTreeMap<_, _>, path: &Path, writes| {
        widen(places, path, if writes { most } else { Access::Read });
        // The executor puts back what a command changes there, unless a place names it.
        if writes && policy_context.is_guarded(path) {
            places.insert(path.to_owned(), access_to(places, path));
        }
    };
    ruled(Verdict::Allow).for_each(|(path, writes)| grant(&mut places, path, writes));
    ruled(Verdict::Ask).for_each(|(path, writes)| narrow(&mut places, path, writes));
    asked().for_each(|(path, writes)| grant(&mut places, path, writes));
    places.retain(|path, _| !policy_context.is_hidden_by(&policy_context.home, path));
    places.insert(policy_context.home.clone(), Access::None);
    policy_context.library().for_each(|path| widen(&mut places, &path, Access::Read));
    ruled(Verdict::Deny).for_each(|(path, writes)| narrow(&mut places, path, writes));

    let wanted = Action::Network(script.to_owned());
    let verdict = judge(std::slice::from_ref(&wanted), policy_context).verdict;
    let restricted = ruled(Verdict::Deny).map(|(path, _)| path);
    // A rule for a folder around one was not written with this in mind.
    let is_granted = |path: &Path| {
        path.ancestors().any(|above| places.contains_key(above) && policy_context.guarded.iter().any(|it| it == above))
    };
    let guarded =
        policy_context.guarded.iter().filter(|path| access_to(&places, path) == Access::Write && !is_granted(path));
    Confinement {
        guarded: guarded.cloned().collect(),
        unwritable: restricted.filter(|path| places.get(*path) == Some(&Access::Read)).cloned().collect(),
        places,
        network: verdict == Verdict::Allow || (verdict == Verdict::Ask && approved.contains(&wanted)),
    }
}

fn access_to(places: &BTreeMap<PathBuf, Access>, path: &Path) -> Access {
    path.ancestors().find_map(|above| places.get(above)).copied().unwrap_or(Access::Read)
}

/// What is hidden or guarded further down stays so.
fn widen(places: &mut BTreeMap<PathBuf, Access>, path: &Path, access: Access) {
    if access_to(places, path) < access {
        places.insert(path.to_owned(), access);
    }
}

fn narrow(places: &mut BTreeMap<PathBuf, Access>, path: &Path, only_writing: bool) {
    let most = if only_writing { Access::Read } else { Access::None };
    places.insert(path.to_owned(), access_to(places, path));
    places.iter_mut().filter(|(below, _)| below.starts_with(path)).for_each(|(_, access)| *access = most.min(*access));
}
