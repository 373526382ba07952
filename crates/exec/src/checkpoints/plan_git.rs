//! The part of a rewind's plan that is about git folders.
//!
//! Git moves a ref between files and rewrites the index without changing what either says. So those are compared by
//! what they say. `HEAD` and the index go back only if nobody has moved `HEAD` since.
//!
//! A *transition* is one recorded change of a file or a ref. It is *certain* if nobody but the session was at work
//! then. A *target* is what the rewind is to make of a file or a ref.
//!
//! The [`Planner`] reads the recorded `history` and collects changes in `plan`. Its `entry_now` is a path's present
//! state ([`Entry`]), and its `node` is that with all below it. `take_back` plans to undo a path's transitions, and
//! `leave_unchanged` reports a path that stays, with the reason. `is_forced` also takes back what may be somebody
//! else's. `objects` holds Drover's copies of files, and not git's objects.
//!
//! A *change set* is what one update of a folder's saved state has found. A [`GitRole`] says whether a path is in a git
//! folder, and `git_depth` is the number of parts in that folder's path.
//!
//! A [`GitFile`] is the kind of a file in a git folder: `Head` covers the state of a merge or a rebase too, and
//! `Ordinary` is any file with no kind of its own, such as a hook. `target_of` works out a path's target, and
//! `plan_change` plans it, where `None` removes the path. A path is left as `Unattributed` if somebody else was at work
//! at the same time.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    entry::{Change, Entry, GitRole},
    git_files::{GitFile, list_some},
    history::{History, PathHistory, Transition, add_transition},
    index,
    invert::{Conflict, MAX_TEXT_BYTES, save_as_entry},
    objects::ObjectStore,
    plan::Planner,
};
use crate::{
    files,
    git::refs::{self, Head, Refs},
    wire::{Reason, RefChange},
};

const FILE_MODE: u32 = 0o644;
const MAX_REFS_BYTES: u64 = 256 << 20;
const STASH: &str = "refs/stash";

/// The changes of each ref in a git folder, by its name.
pub(super) fn ref_transitions(
    history: &History,
    git_folder: &Path,
    objects: &ObjectStore,
) -> BTreeMap<String, Vec<Transition<String>>> {
    let mut all = BTreeMap::<String, Vec<Transition<String>>>::new();
    for set in &history.change_sets {
        let mut loose = BTreeMap::new();
        let mut packed = None;
        for change in &set.changes {
            match change.role.split(&change.path).filter(|(own, _)| *own == git_folder) {
                Some((_, name)) if GitFile::of(name) == GitFile::LooseRef => {
                    loose.insert(name.to_string_lossy(), change);
                }
                Some((_, name)) if GitFile::of(name) == GitFile::PackedRefs => packed = Some(change),
                _ => {}
            }
        }
        if loose.is_empty() && packed.is_none() {
            continue;
        }
        // The repository as it was after the set: its `packed-refs` file, and which refs had a file of their own.
        let repository = set.repositories.iter().find(|it| it.git_folder == git_folder);
        let unchanged = repository.and_then(|it| it.packed_refs.as_ref());
        let packed_before = packed_refs(packed.map_or(unchanged, |change| change.before.as_ref()), objects);
        let packed_after = packed_refs(packed.map_or(unchanged, |change| change.after.as_ref()), objects);
        let differing = packed_before
            .keys()
            .chain(packed_after.keys())
            .filter(|name| packed_before.get(*name) != packed_after.get(*name))
            // A ref's own file counts before the packed value.
            .filter(|name| repository.is_none_or(|it| !it.loose_refs.contains(*name)));
        let names: BTreeSet<_> = differing.map(String::as_str).chain(loose.keys().map(|name| &**name)).collect();
        for name in names {
            let change = loose.get(name);
            let before = loose_ref(change.and_then(|it| it.before.as_ref()), objects)
                .or_else(|| packed_before.get(name).cloned());
            let after =
                loose_ref(change.and_then(|it| it.after.as_ref()), objects).or_else(|| packed_after.get(name).cloned());
            add_transition(
                all.entry(name.to_owned()).or_default(),
                Transition { before, after, is_certain: set.is_certain },
            );
        }
    }
    // What a fetch has brought is nobody's work, and stays.
    let is_fetched = |name: &str, transitions: &[Transition<String>]| {
        name.starts_with("refs/remotes/") && transitions.iter().all(|transition| transition.after.is_some())
    };
    all.retain(|name, transitions| !transitions.is_empty() && !is_fetched(name, transitions));
    all
}

/// The git folders of the checkouts that hold a session's `folders`. One of those may be a git folder itself, since a
/// linked worktree's refs lie outside it.
pub(super) fn own_git_folders<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    let git_folder_of = |folder: &PathBuf| {
        let (git_folder, _) = files::resolve_with_links(&files::git_folder(files::checkout_root(folder)?));
        (!folder.starts_with(&git_folder)).then_some(git_folder)
    };
    folders.filter_map(git_folder_of).collect()
}

fn packed_refs(entry: Option<&Entry>, objects: &ObjectStore) -> Refs {
    refs::parse(&String::from_utf8_lossy(
        &entry.and_then(|entry| objects.read(entry, MAX_REFS_BYTES)).unwrap_or_default(),
    ))
}

fn loose_ref(entry: Option<&Entry>, objects: &ObjectStore) -> Option<String> {
    Some(String::from_utf8_lossy(&objects.read(entry?, MAX_TEXT_BYTES)?).trim().to_owned())
}

impl Planner<'_> {
    pub(super) fn plan_repositories(&mut self) {
        let history = self.history;
        let last_heads: BTreeMap<_, _> = history
            .change_sets
            .iter()
            .flat_map(|set| &set.repositories)
            .map(|it| (&*it.git_folder, &it.head))
            .collect();
        let moved: BTreeSet<_> =
            last_heads.iter().filter(|(folder, head)| Head::of(folder) != ***head).map(|(folder, _)| *folder).collect();
        for git_folder in &moved {
            if !self.checkouts_in_use(git_folder).contains(git_folder) {
                continue;
            }
            let then = last_heads[git_folder];
            let now = Head::of(git_folder);
            let name = |head: &Head| {
                head.branch.as_deref().map_or("no branch", |it| it.trim_start_matches("refs/heads/")).to_owned()
            };
            let what = if then.branch == now.branch {
                format!("has moved on {}", name(&now))
            } else {
                format!("has gone from {} to {}", name(then), name(&now))
            };
            let outcome = if self.is_forced {
                "resetting a branch also removes its later commits, but not their files; undoing the rewind restores \
                 them"
            } else {
                "its commits stay, and a rewind can only change the files on top of them"
            };
            self.plan.warnings.push(format!("{} {what} since; {outcome}", git_folder.display()));
        }
        for git_folder in history.git_folders() {
            if self.plan.removed_repositories.iter().any(|removed| git_folder.starts_with(removed)) {
                continue;
            }
            let first_transition =
                history.paths.get(git_folder).and_then(|path_history| path_history.transitions.first());
            match first_transition
                .filter(|transition| transition.before.is_none() && self.entry_now(git_folder).is_some())
            {
                Some(made) => self.remove_repository(git_folder, made.is_certain),
                None => {
                    // A folder with no `HEAD` is no repository, so bringing it back whole overwrites nobody's work.
                    let was_forced = self.is_forced;
                    self.is_forced |= self.entry_now(&git_folder.join("HEAD")).is_none();
                    self.plan_repository(git_folder, &moved);
                    self.is_forced = was_forced;
                }
            }
        }
    }

    /// Names the planned changes in git folders that neither the list of files nor that of refs shows.
    pub(super) fn name_git_files(&mut self) {
        let changes = &self.plan.changes;
        // The index goes with any other change, so it is worth a word only by itself.
        let names_index = self.plan.refs.is_empty() && changes.values().all(|change| change.role.git_depth.is_some());
        let is_named = |change: &&Change| {
            let is_file = change.before.iter().chain(&change.after).any(|entry| !entry.is_folder());
            let is_removed_whole = self.plan.removed_repositories.iter().any(|folder| change.path.starts_with(folder));
            let is_unlisted = match change.role.split(&change.path).map(|(_, below)| GitFile::of(below)) {
                Some(GitFile::Ordinary) => true,
                Some(GitFile::StashLog) => self.plan.refs.iter().all(|moved| moved.name != STASH),
                Some(GitFile::Index) => names_index,
                _ => false,
            };
            is_file && is_unlisted && !is_removed_whole
        };
        let paths: Vec<_> = changes.values().filter(is_named).map(|change| change.path.display().to_string()).collect();
        if !paths.is_empty() {
            self.plan.warnings.push(format!("in git's internal files, a rewind changes {}", list_some(&paths)));
        }
    }

    /// Plans to remove a repository that the session has made, unless someone has worked in it since.
    fn remove_repository(&mut self, git_folder: &Path, is_certain: bool) {
        let Some(node) = self.node(git_folder) else { return };
        let mut present = Vec::new();
        node.visit(git_folder, &mut |path, record| present.push((path.to_owned(), record.role)));
        let is_anothers = |(path, role): &(PathBuf, GitRole)| {
            let now = self.entry_now(path);
            let transitions = self.history.paths.get(path).map_or(&[][..], |path_history| &path_history.transitions);
            match role.split(path).map(|(_, below)| GitFile::of(below)) {
                _ if now.is_some_and(Entry::is_folder) => false,
                Some(GitFile::Object) => false,
                Some(GitFile::Index) => !index::stages_the_same(
                    transitions.last().and_then(|transition| transition.after.as_ref()),
                    now,
                    path,
                    self.objects,
                ),
                _ => !matches!(transitions, [Transition { after, is_certain: true, .. }] if after.as_ref() == now),
            }
        };
        if !self.is_forced && (!is_certain || present.iter().any(is_anothers)) {
            return self.leave_unchanged(git_folder, if is_certain { Reason::Conflict } else { Reason::Unattributed });
        }
        for (path, role) in present {
            self.plan_change(&path, None, role);
        }
        self.plan.removed_repositories.push(git_folder.to_owned());
        self.plan
            .warnings
            .push(format!("the repository {}, which the session created, is removed too", git_folder.display()));
    }

    /// The git folders of those of a repository's checkouts that the session works in. If that is none of them, as with a
    /// nested repository, it is `git_folder` itself.
    fn checkouts_in_use<'b>(&'b self, git_folder: &'b Path) -> Vec<&'b Path> {
        let own = self.own_git_folders.iter().filter(|own| refs::common_folder(own) == git_folder);
        let own: Vec<_> = own.map(PathBuf::as_path).collect();
        if own.is_empty() { vec![git_folder] } else { own }
    }

    /// Plans the rewind of one git folder. `moved` has the git folders whose `HEAD` somebody has moved since.
    fn plan_repository(&mut self, git_folder: &Path, moved: &BTreeSet<&Path>) {
        let has_moved = !self.is_forced && self.checkouts_in_use(git_folder).iter().any(|own| moved.contains(*own));
        let mut keeps_head = !self.is_forced && moved.contains(git_folder);
        let history = self.history;
        let role = GitRole { git_depth: Some(git_folder.iter().count()), is_ignored: false };
        let branch = Head::of(git_folder).branch;
        let mut targets = BTreeMap::new();
        let packed = packed_refs(self.entry_now(&git_folder.join("packed-refs")), self.objects);
        let transitions = ref_transitions(history, git_folder, self.objects);
        let has_stash_log = history.paths.contains_key(&git_folder.join("logs").join(STASH));
        for (name, transitions) in transitions.iter().filter(|(name, _)| *name != STASH || !has_stash_log) {
            let now =
                loose_ref(self.entry_now(&git_folder.join(name)), self.objects).or_else(|| packed.get(name).cloned());
            match self.ref_target(transitions, now.clone()) {
                Ok(target) if target == now => {}
                // `HEAD` has moved, so the files of this ref's commits may exist nowhere else. The ref stays.
                Ok(_) if has_moved && now.is_some() => self.leave_unchanged(&git_folder.join(name), Reason::Conflict),
                Ok(_) if now.is_some() && !self.is_forced && self.is_checked_out_elsewhere(git_folder, name) => {
                    self.leave_unchanged(&git_folder.join(name), Reason::Conflict);
                }
                Ok(target) => drop(targets.insert(name.clone(), (now, target))),
                Err(reason) => {
                    keeps_head |= branch.as_ref() == Some(name);
                    self.leave_unchanged(&git_folder.join(name), reason);
                }
            }
        }
        // A linked worktree's branch lies in the common git folder, which has been planned already.
        let common = refs::common_folder(git_folder);
        keeps_head |= common != git_folder
            && branch.as_ref().is_some_and(|branch| self.plan.left_unchanged.contains_key(&common.join(branch)));
        let head = self.head_target(git_folder);
        keeps_head |= !self.is_forced && self.would_dangle(git_folder, head.as_ref(), &targets, &packed);
        // The branch that somebody has checked out since must not vanish from under them.
        if let Some(branch) = branch.filter(|branch| keeps_head && targets.contains_key(branch)) {
            targets.remove(&branch);
            self.leave_unchanged(&git_folder.join(branch), Reason::Conflict);
        }
        let mut reftable = Vec::new();
        for (path, path_history, kind) in history.in_git_folder(git_folder) {
            let is_folder = path_history
                .transitions
                .iter()
                .flat_map(|transition| transition.before.iter().chain(&transition.after))
                .all(Entry::is_folder);
            match kind {
                GitFile::Object => self.restore_if_harmed(path, path_history),
                GitFile::LooseRef | GitFile::Reflog if is_folder => self.restore_if_harmed(path, path_history),
                GitFile::Reflog => self.plan_reflog(path, path_history),
                GitFile::StashLog => {
                    let now = loose_ref(self.entry_now(&git_folder.join(STASH)), self.objects)
                        .or_else(|| packed.get(STASH).cloned());
                    let target = self.plan_stash(path, path_history);
                    if target != now {
                        targets.insert(STASH.to_owned(), (now, target));
                    }
                }
                GitFile::Reftable => reftable.push((path, path_history)),
                GitFile::Index if !keeps_head => self.plan_index(path, path_history),
                GitFile::Head if !keeps_head && path.ends_with("HEAD") => {
                    self.plan_change(path, head.clone(), path_history.role)
                }
                GitFile::Head if !keeps_head => {
                    if let Ok(target) = self.target_of(path, path_history) {
                        self.plan_change(path, target, path_history.role);
                    }
                }
                GitFile::Ordinary => {
                    self.take_back(path, path_history);
                    if !self.is_forced
                        && !is_folder
                        && path_history.transitions.iter().any(|transition| !transition.is_certain)
                    {
                        self.leave_unchanged(path, Reason::Unattributed);
                    }
                }
                _ => {}
            }
        }
        if keeps_head && !reftable.is_empty() {
            self.leave_unchanged(&git_folder.join("reftable"), Reason::Conflict);
        } else {
            for (path, path_history) in reftable {
                self.take_back(path, path_history);
            }
        }
        self.plan_refs(git_folder, targets, packed, role);
    }

    /// What `HEAD` is to be. It goes back as far as the last time that somebody else has moved it.
    fn head_target(&self, git_folder: &Path) -> Option<Entry> {
        let path = git_folder.join("HEAD");
        let mut target = self.entry_now(&path).cloned();
        for transition in
            self.history.paths.get(&path).iter().flat_map(|path_history| path_history.transitions.iter().rev())
        {
            let is_own = transition.is_certain && target == transition.after;
            if !self.is_forced && !is_own {
                break;
            }
            target.clone_from(&transition.before);
        }
        target
    }

    /// Whether `head` would name a branch that is gone, in a repository that has others.
    fn would_dangle(
        &self,
        git_folder: &Path,
        head: Option<&Entry>,
        targets: &BTreeMap<String, (Option<String>, Option<String>)>,
        packed: &Refs,
    ) -> bool {
        let text = loose_ref(head, self.objects).unwrap_or_default();
        let Some(branch) = text.strip_prefix("ref: ") else { return false };
        let mut names: BTreeSet<_> = packed.keys().chain(targets.keys()).cloned().collect();
        if let Some(heads) = self.node(&git_folder.join("refs/heads")) {
            heads.visit(Path::new("refs/heads"), &mut |name, record| {
                names.extend((!record.entry.is_folder()).then(|| name.to_string_lossy().into_owned()));
            });
        }
        names
            .retain(|name| name.starts_with("refs/heads/") && targets.get(name).is_none_or(|(_, then)| then.is_some()));
        !names.is_empty() && !names.contains(branch)
    }

    /// Whether this branch is checked out in a place that the session neither works in nor has switched.
    fn is_checked_out_elsewhere(&self, git_folder: &Path, branch: &str) -> bool {
        let in_use = self.checkouts_in_use(git_folder);
        let worktrees = git_folder.join("worktrees");
        let linked =
            self.node(&worktrees).into_iter().flat_map(|node| node.children.keys()).map(|name| worktrees.join(name));
        linked.chain([git_folder.to_owned()]).any(|checkout| {
            !in_use.contains(&checkout.as_path())
                && !self.history.paths.contains_key(&checkout.join("HEAD"))
                && Head::of(&checkout).branch.as_deref() == Some(branch)
        })
    }

    fn ref_target(
        &self,
        transitions: &[Transition<String>],
        mut value: Option<String>,
    ) -> Result<Option<String>, Reason> {
        for transition in transitions.iter().rev() {
            if !self.is_forced && value != transition.before {
                if !transition.is_certain {
                    return Err(Reason::Unattributed);
                } else if value != transition.after {
                    return Err(Reason::Conflict);
                }
            }
            value.clone_from(&transition.before);
        }
        Ok(value)
    }

    /// Plans the changes of refs. `targets` has what each is now, and what it is to be.
    fn plan_refs(
        &mut self,
        git_folder: &Path,
        targets: BTreeMap<String, (Option<String>, Option<String>)>,
        mut packed: Refs,
        role: GitRole,
    ) {
        let packed_count = packed.len();
        for (name, (now, target)) in targets {
            if let Some(branch) = name.strip_prefix("refs/heads/") {
                let pushed =
                    loose_ref(self.entry_now(&git_folder.join("refs/remotes/origin").join(branch)), self.objects);
                if now.is_some() && pushed == now {
                    self.plan.warnings.push(format!("{branch} has been pushed, and the remote keeps its commits"));
                }
            }
            let file =
                target.as_ref().and_then(|id| save_as_entry(format!("{id}\n").as_bytes(), FILE_MODE, self.objects));
            if target.is_none() {
                packed.remove(&name);
                self.plan_change(&git_folder.join("logs").join(&name), None, role);
            } else if file.is_none() {
                self.leave_unchanged(
                    &git_folder.join(&name),
                    Reason::NotSaved("there is no disk space to write it".to_owned()),
                );
                continue;
            }
            self.plan_change(&git_folder.join(&name), file, role);
            // This describes the session's change, so the rewind goes from `after` to `before`.
            self.plan.refs.push(RefChange {
                git_folder: git_folder.display().to_string(),
                name,
                before: target,
                after: now,
            });
        }
        if packed.len() != packed_count
            && let Some(file) = save_as_entry(refs::render(&packed).as_bytes(), FILE_MODE, self.objects)
        {
            self.plan_change(&git_folder.join("packed-refs"), Some(file), role);
        }
    }

    /// Plans to restore a git object or folder, if it has gone or is as the session has left it. Who changed it does
    /// not matter, since an extra object or folder does no harm.
    fn restore_if_harmed(&mut self, path: &Path, path_history: &PathHistory) {
        let original = path_history.transitions.iter().find_map(|transition| transition.before.clone());
        let now = self.entry_now(path);
        if original.is_some()
            && (now.is_none()
                || now == path_history.transitions.last().and_then(|transition| transition.after.as_ref()))
        {
            self.plan_change(path, original, path_history.role);
        }
    }

    /// Plans to restore a reflog that has lost lines. Lines that have only been added stay, so the agent's commits can
    /// still be found there.
    fn plan_reflog(&mut self, path: &Path, path_history: &PathHistory) {
        let read = |entry: &Option<Entry>| {
            entry.as_ref().and_then(|entry| self.objects.read(entry, MAX_REFS_BYTES)).unwrap_or_default()
        };
        let has_lost_lines = path_history
            .transitions
            .iter()
            .any(|transition| !read(&transition.after).starts_with(&read(&transition.before)));
        if has_lost_lines && let Ok(target @ Some(_)) = self.target_of(path, path_history) {
            self.plan_change(path, target, path_history.role);
        }
    }

    /// Takes the session's stashes out of the list and puts back those that it has dropped. Gives the commit of the
    /// newest stash that results.
    fn plan_stash(&mut self, path: &Path, path_history: &PathHistory) -> Option<String> {
        // A line has the stash before it, its own commit, and then who has made it and when.
        let read = |entry: Option<&Entry>| -> Vec<String> {
            let bytes = entry.and_then(|entry| self.objects.read(entry, MAX_TEXT_BYTES)).unwrap_or_default();
            String::from_utf8_lossy(&bytes)
                .lines()
                .filter_map(|line| Some(line.split_once(' ')?.1.to_owned()))
                .collect()
        };
        let present = read(self.entry_now(path));
        let mut stashes = present.clone();
        let mut is_in_doubt = false;
        for transition in path_history.transitions.iter().rev() {
            if !transition.is_certain && !self.is_forced {
                is_in_doubt = true;
                continue;
            }
            let (before, after) = (read(transition.before.as_ref()), read(transition.after.as_ref()));
            let later: Vec<_> =
                stashes.iter().filter(|it| !before.contains(it) && !after.contains(it)).cloned().collect();
            stashes =
                before.into_iter().filter(|it| stashes.contains(it) || !after.contains(it)).chain(later).collect();
        }
        if is_in_doubt {
            self.leave_unchanged(path, Reason::Unattributed);
        }
        let leaves_a_file =
            self.history.files().any(|(file, _)| self.plan.left_unchanged.get(file) == Some(&Reason::Conflict));
        let dropped: Vec<_> = present.iter().filter(|stash| !stashes.contains(stash)).cloned().collect();
        if leaves_a_file && !dropped.is_empty() {
            // They may hold what that file should have got back.
            stashes.extend(dropped);
            self.leave_unchanged(path, Reason::Conflict);
        }
        let commit_of = |stash: &String| stash.split(' ').next().unwrap_or_default().to_owned();
        if stashes != present {
            let mut text = String::new();
            let mut earlier = None;
            for stash in &stashes {
                let commit = commit_of(stash);
                text += &format!("{} {stash}\n", earlier.unwrap_or_else(|| "0".repeat(commit.len())));
                earlier = Some(commit);
            }
            let file = if stashes.is_empty() { None } else { save_as_entry(text.as_bytes(), FILE_MODE, self.objects) };
            self.plan_change(path, file, path_history.role);
        }
        stashes.last().map(commit_of)
    }

    fn plan_index(&mut self, path: &Path, path_history: &PathHistory) {
        let mut target = self.entry_now(path).cloned();
        for transition in
            path_history.transitions.iter().rev().filter(|transition| transition.is_certain || self.is_forced)
        {
            match index::invert(transition, target.as_ref(), path, self.objects) {
                Ok(inverted) => target = inverted,
                Err(Conflict) => return self.leave_unchanged(path, Reason::Conflict),
            }
        }
        self.plan_change(path, target, path_history.role);
    }
}
