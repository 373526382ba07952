//! The objects that go to a forge and come from one. The server speaks to the forge, so git needs no network here.
//!
//! All of it runs in the user's repository, which checked each object's id when the object came from the worktree. So
//! nothing counts that an agent may have written: settings, hooks, alternates, replace refs or grafts.
//!
//! A *pack* is git's file of objects, and a *transfer* is a temporary file that the server writes or reads. The record's
//! `common` is the git folder with the user's objects, and `fetched` and `forge_bases` are commits from a forge.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
};

use super::{
    Worktree, remember,
    repository::{Git, check_object_id, is_object_id, lines, revisions},
    transfers,
};
use crate::{
    files,
    git::refs::Refs,
    wire::{OutgoingCommits, PackSummary},
};

/// A pack with fewer objects is unpacked, as git's own fetch does.
const UNPACK_LIMIT: u32 = 100;
/// How many commits of each kind a forge is told of.
const MAX_KNOWN: usize = 64;
const MAX_FOREIGN_COMMITS: usize = 1000;
/// A pointer of Git LFS is smaller than this, by its specification.
const MAX_POINTER_BYTES: usize = 1024;

/// An object that is to be pushed.
struct Object {
    id: String,
    /// One of its paths. It is empty for a commit and its top folder.
    path: String,
}

/// A file whose content Git LFS stores.
struct LfsPointer {
    oid: String,
    size: u64,
    path: String,
}

impl Worktree {
    fn objects_git(&self) -> Git {
        self.user_git().offline()
    }

    /// Commits of the user's repository that a forge is likely to have too, the likeliest first.
    pub fn known_commits(&self) -> io::Result<Vec<String>> {
        let git = self.objects_git();
        let mut tips: Vec<_> = self.record.fetched.iter().rev().cloned().collect();
        tips.extend(self.base_tips(&Refs::new()));
        tips.extend(git.resolve_commit(&self.record.branch_ref()));
        let count = format!("--count={MAX_KNOWN}");
        let words = ["for-each-ref", "--sort=-committerdate", "--format=%(objectname)", &count, "refs/remotes/"];
        tips.extend(git.run_for_text(&words)?.lines().map(str::to_owned));
        // The latest commits of the base may not have been pushed, so its earlier ones are named too.
        if let Some(start) = &self.record.start {
            let earlier =
                git.run_for_text(&["rev-list", "--first-parent", &format!("--max-count={MAX_KNOWN}"), start, "--"]);
            tips.extend(earlier?.lines().map(str::to_owned));
        }
        self.present_commits(&tips)
    }

    /// Those of some ids that are commits in the user's repository, each once.
    fn present_commits(&self, ids: &[String]) -> io::Result<Vec<String>> {
        let mut seen = BTreeSet::new();
        let ids: Vec<_> = ids.iter().filter(|id| is_object_id(id) && seen.insert(*id)).cloned().collect();
        let words = ["cat-file", "--batch-check=%(objecttype) %(objectname)"];
        let listed = self.objects_git().run_with_input(&words, lines(&ids).as_bytes())?;
        Ok(String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(|line| line.strip_prefix("commit "))
            .map(str::to_owned)
            .collect())
    }

    /// Whether the user's repository has a commit, with all that it leads to.
    pub fn has_commit(&self, commit: &str) -> io::Result<bool> {
        check_object_id(commit)?;
        if self.present_commits(&[commit.to_owned()])?.is_empty() {
            return Ok(false);
        }
        let words = ["rev-list", "--objects", "--quiet", "--missing=allow-promisor", commit, "--not", "--all", "--"];
        Ok(self.objects_git().attempt(&words)?.has_succeeded)
    }

    pub fn is_ancestor(&self, ancestor: &str, of: &str) -> io::Result<bool> {
        check_object_id(ancestor)?;
        check_object_id(of)?;
        Ok(self.objects_git().is_ancestor(ancestor, of))
    }

    /// Adds a pack's objects to the user's repository. It fails unless the commit `tip` is then whole.
    pub fn receive_pack(&mut self, transfer: &str, tip: &str) -> io::Result<()> {
        if !self.has_commit(tip)? {
            let mut pack = transfers::open(&self.home, transfer)?;
            // A pack begins with `PACK`, its version, and the number of its objects.
            let mut header = [0; 12];
            pack.read_exact(&mut header).map_err(|_| io::Error::other("the forge sent incomplete data; try again"))?;
            let [.., a, b, c, d] = header;
            let is_small = u32::from_be_bytes([a, b, c, d]) < UNPACK_LIMIT;
            let words: &[&str] =
                if is_small { &["unpack-objects", "-q"] } else { &["index-pack", "--stdin", "--fix-thin"] };
            self.objects_git().run_from_file(words, pack)?;
            if !self.has_commit(tip)? {
                let origin = self.record.origin.display();
                return Err(io::Error::other(format!(
                    "the forge has not sent all of the commit {tip}; run `git fetch` in {origin}"
                )));
            }
        }
        remember(&mut self.record.fetched, tip);
        self.record.save(&self.home)
    }

    /// Writes the pack for a push to a transfer.
    pub fn pack(&self, commits: &OutgoingCommits, transfer: &str) -> io::Result<PackSummary> {
        let git = self.objects_git();
        let range = self.range_of(commits)?;
        let words = ["pack-objects", "-q", "--revs", "--stdout", "--delta-base-offset"];
        git.run_into(&words, range.as_bytes(), &transfers::create(&self.home, transfer)?)?;
        let pointers = self.lfs_pointers(&self.objects_in(&range)?)?;
        let lfs_objects: BTreeSet<_> = pointers.into_iter().map(|pointer| (pointer.oid, pointer.size)).collect();
        let foreign = self.foreign_commits(commits)?;
        Ok(PackSummary {
            lfs_objects: lfs_objects.into_iter().collect(),
            foreign_commits: git.subjects(&foreign[..foreign.len().min(MAX_FOREIGN_COMMITS)])?,
            foreign_tips: tips_among(&git, &foreign[foreign.len().saturating_sub(MAX_FOREIGN_COMMITS)..])?,
        })
    }

    /// The outgoing commits that the user's own branches have, and that the forge has never had.
    fn foreign_commits(&self, commits: &OutgoingCommits) -> io::Result<Vec<String>> {
        let git = self.objects_git();
        let refs = git.refs()?;
        let mut published = self.present_commits(&commits.remote_has)?;
        if let Some(remote) = self.remote_name() {
            let prefix = format!("refs/remotes/{remote}/");
            published.extend(refs.iter().filter(|(name, _)| name.starts_with(&prefix)).map(|(_, id)| id.clone()));
        }
        let others = self.tips_of_others(refs);
        let own: BTreeSet<_> =
            git.commits_leading_to(&[&commits.tip], published.iter().chain(&others))?.into_iter().collect();
        let mut foreign = git.commits_leading_to(&[&commits.tip], &published)?;
        foreign.retain(|commit| !own.contains(commit));
        Ok(foreign)
    }

    /// Writes all that a push would publish to a transfer, uncompressed. Each object is a line `TYPE ID SIZE PATH`, its
    /// content, and a line end. Gives the path of a file among them that `.worktreeinclude` has had copied, if any.
    ///
    /// The forge's own versions of the changed files come first, with the type `published`.
    pub fn list_contents(&self, commits: &OutgoingCommits, transfer: &str) -> io::Result<Option<String>> {
        let range = self.range_of(commits)?;
        let objects = self.objects_in(&range)?;
        let mut output = transfers::create(&self.home, transfer)?;
        self.list_published_versions(&range, &objects, &output)?;
        let input: String = objects.iter().map(|Object { id, path }| format!("{id} {path}\n")).collect();
        let words = ["cat-file", "--batch=%(objecttype) %(objectname) %(objectsize) %(rest)"];
        self.objects_git().run_into(&words, input.as_bytes(), &output)?;
        for LfsPointer { oid, path, .. } in self.lfs_pointers(&objects)? {
            // One that is not here cannot be uploaded either.
            let Ok(content) = self.open_lfs_object(&oid) else { continue };
            let size = content.metadata()?.len();
            writeln!(output, "blob {oid} {size} {path}")?;
            io::copy(&mut content.take(size), &mut output)?;
            writeln!(output)?;
        }
        self.find_included(&range, &objects)
    }

    /// Writes the versions that the forge has of the files that `objects` change.
    fn list_published_versions(&self, range: &str, objects: &[Object], output: &File) -> io::Result<()> {
        const MAX_COMMITS: usize = 4;
        let git = self.objects_git();
        let listed = git.run_with_input(&["rev-list", "--boundary", "--stdin"], range.as_bytes())?;
        let listed = String::from_utf8_lossy(&listed);
        // These are the forge's commits that the outgoing ones are built on.
        let commits = listed.lines().filter_map(|line| line.strip_prefix('-')).take(MAX_COMMITS);
        let paths: BTreeSet<_> = objects.iter().map(|object| &object.path).collect();
        let names: Vec<_> =
            commits.flat_map(|commit| paths.iter().map(move |path| format!("{commit}:{path}"))).collect();
        let sizes = git.blob_sizes(&names)?;
        let files: Vec<_> = names.into_iter().zip(sizes).filter_map(|(name, size)| size.map(|_| name)).collect();
        git.run_into(&["cat-file", "--batch=published %(objectname) %(objectsize) -"], lines(&files).as_bytes(), output)
    }

    /// An outgoing file that has the path or the content of one that `.worktreeinclude` has had copied.
    fn find_included(&self, range: &str, objects: &[Object]) -> io::Result<Option<String>> {
        let included = self.included_files();
        if included.is_empty() {
            return Ok(None);
        }
        let git = self.objects_git();
        let commits = git.run_with_input(&["rev-list", "--stdin"], range.as_bytes())?;
        let commits: Vec<_> = String::from_utf8_lossy(&commits).lines().map(str::to_owned).collect();
        if let Some(path) = self.find_committed_copy(&git, &commits)? {
            return Ok(Some(path));
        }
        let has_content =
            |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        let originals = included.keys().map(|path| self.origin_top().join(path)).filter(has_content);
        let originals: Vec<_> =
            originals.map(|path| path.display().to_string()).filter(|it| !it.contains('\n')).collect();
        let ids =
            git.run_with_input(&["hash-object", "--no-filters", "--stdin-paths"], lines(&originals).as_bytes())?;
        let ids = String::from_utf8_lossy(&ids);
        let ids: BTreeSet<_> = ids.lines().collect();
        Ok(objects.iter().find(|object| ids.contains(object.id.as_str())).map(|object| object.path.clone()))
    }

    /// Writes the content of a Git LFS object to a transfer.
    pub fn lfs_object(&self, oid: &str, transfer: &str) -> io::Result<()> {
        io::copy(&mut self.open_lfs_object(oid)?, &mut transfers::create(&self.home, transfer)?).map(drop)
    }

    fn open_lfs_object(&self, oid: &str) -> io::Result<File> {
        check_object_id(oid)?;
        let path = self.record.common.join("lfs/objects").join(&oid[..2]).join(&oid[2..4]).join(oid);
        files::open(&path).map_err(|error| {
            let origin = self.record.origin.display();
            io::Error::other(format!(
                "cannot read the Git LFS object {oid}: {error}; run `git lfs fetch --all` in {origin}"
            ))
        })
    }

    /// The outgoing commits, as `git rev-list --stdin` takes them.
    fn range_of(&self, commits: &OutgoingCommits) -> io::Result<String> {
        if !self.has_commit(&commits.tip)? {
            return Err(io::Error::other(format!(
                "{} does not have the commit {}",
                self.record.origin.display(),
                commits.tip
            )));
        }
        Ok(revisions(&[&commits.tip], &self.present_commits(&commits.remote_has)?))
    }

    fn objects_in(&self, range: &str) -> io::Result<Vec<Object>> {
        let listed = self.objects_git().run_with_input(&["rev-list", "--objects", "--stdin"], range.as_bytes())?;
        let object = |line: &str| {
            let (id, path) = line.split_once(' ').unwrap_or((line, ""));
            Object { id: id.to_owned(), path: path.to_owned() }
        };
        Ok(String::from_utf8_lossy(&listed).lines().map(object).collect())
    }

    fn lfs_pointers(&self, objects: &[Object]) -> io::Result<Vec<LfsPointer>> {
        let git = self.objects_git();
        let sizes = git.blob_sizes(&objects.iter().map(|object| object.id.clone()).collect::<Vec<_>>())?;
        let small = objects.iter().zip(sizes).filter(|(_, size)| size.is_some_and(|size| size < MAX_POINTER_BYTES));
        let small: Vec<_> = small.map(|(object, _)| object).collect();
        let contents = git.read_blobs(&small.iter().map(|object| object.id.clone()).collect::<Vec<_>>())?;
        Ok(small
            .into_iter()
            .zip(contents)
            .filter_map(|(object, content)| parse_pointer(&content?, &object.path))
            .collect())
    }
}

/// Those of some commits that are no ancestor of another.
fn tips_among(git: &Git, commits: &[String]) -> io::Result<Vec<String>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let words: Vec<_> = ["merge-base", "--independent"].into_iter().chain(commits.iter().map(String::as_str)).collect();
    Ok(git.run_for_text(&words)?.lines().map(str::to_owned).collect())
}

fn parse_pointer(content: &[u8], path: &str) -> Option<LfsPointer> {
    let fields = str::from_utf8(content).ok()?.strip_prefix("version https://git-lfs.github.com/spec/v1")?;
    let field = |prefix| fields.lines().find_map(|line| line.strip_prefix(prefix));
    let oid = field("oid sha256:").filter(|oid| oid.len() == 64 && is_object_id(oid))?;
    Some(LfsPointer { oid: oid.to_owned(), size: field("size ")?.parse().ok()?, path: path.to_owned() })
}
