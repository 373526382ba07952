//! A session's own branch and checkout, from their making to their merging or discarding.
//!
//! Whatever reads the checkout runs in the sandbox, since the agent may have put a repository there whose settings
//! name a program.

use std::{path::Path, time::Duration};

use drover_exec::Command;
use drover_protocol::{Session, SessionId, SessionQuery, SessionUpdated, Status, Variables, Worktree};
use drover_session::{Input, Refusal, State};
use drover_tools::{Applied, Ground};

use crate::{Error, Result, Sessions, site::Site};

const MAX_LODGERS: u32 = 1000;
const PATIENCE: Duration = Duration::from_mins(10);

/// Before each script. The values come in variables, so none is ever read as code.
const PRELUDE: &str = r#"set -e
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c gc.auto=0 -c maintenance.auto=false "$@"; }
fail() { echo "$*"; exit 1; }
signed() { if git var GIT_COMMITTER_IDENT >/dev/null 2>&1; then git "$@"; else git -c user.name=Drover -c user.email=drover@localhost "$@"; fi; }
"#;
/// Locked, since in another session's sandbox it seems to have gone, and `git worktree prune` would believe that.
const CREATE: &str = r#"git rev-parse -q --verify HEAD >/dev/null 2>&1 || fail "$PWD is not in a git repository that has a commit"
[ -d "$TREE" ] || git worktree add -q --lock -b "$BRANCH" "$TREE" HEAD
mkdir -p "$TREE/$(git rev-parse --show-prefix)""#;
/// The next two print the commit that holds all the work.
const COMMIT: &str = r#"[ -z "$(git ls-files -u)" ] || fail "the worktree $PWD has conflicts; have them resolved first"
git merge-base --is-ancestor "refs/heads/$BRANCH" HEAD && [ ! -e "$(git rev-parse --git-path rebase-merge)" ] ||
    fail "the worktree $PWD is in a rebase, or has left the work on its branch $BRANCH behind; set that right first"
git add -A
git -c core.quotePath=false ls-files -s | sed -n 's/^160000 [0-9a-f]* 0.//p' | while IFS= read -r inner; do
  [ ! -e "$inner/.git" ] || [ -z "$(git -C "$inner" status --porcelain 2>&1; git -C "$inner" rev-list -n 1 HEAD --branches --not --remotes 2>&1)" ] ||
        fail "$PWD/$inner is a repository of its own, whose work would be lost; push that or move it out first"
done
git diff --cached --quiet || signed commit -q --no-gpg-sign -m "$TITLE"
git rev-parse HEAD"#;
const INSPECT: &str = r#"changes=$(git status --porcelain --untracked-files=normal)
if [ -z "$changes" ]; then git rev-parse HEAD; fi"#;
const UNMERGED: &str =
    r#"git rev-list --ignore-missing -n 1 $WORK "refs/heads/$BRANCH" --not --exclude="$BRANCH" --branches --remotes"#;
const MERGE: &str = r#"! git rev-parse -q --verify MERGE_HEAD >/dev/null || fail "another merge is under way in $PWD"
git symbolic-ref -q HEAD >/dev/null || fail "$PWD is on no branch; switch to the one that is to get the work"
cd "$(git rev-parse --show-toplevel)"; WORK=${WORK:-refs/heads/$BRANCH}
git diff -z --name-only --no-renames --diff-filter=A "HEAD...$WORK" | tr '\0' '\n' | while IFS= read -r path; do
    above=
    while [ ! -e "$path" ] && [ ! -L "$path" ]; do path=$(dirname -- "$path"); above=$path; done
    if [ "$above" = "$path" ] && [ -d "$path" ]; then continue; fi
    git --literal-pathspecs ls-files --error-unmatch -- "$path" >/dev/null 2>&1 ||
        fail "$PWD/$path is not tracked, and would be overwritten. Nothing was merged. The work is committed on the branch $BRANCH."
done
said=$(signed merge -q --no-edit -m "Merge $BRANCH: $TITLE" "$WORK" 2>&1) && exit
git merge --abort 2>/dev/null || true
fail "$(echo "$said" | sed -e 's/^error: //' -e '/^Automatic merge failed/d' -e '/^Auto-merging /d')
Nothing was merged. The work is committed on the branch $BRANCH.
Try again when the way is clear; or run 'git merge $BRANCH' in $PWD, resolve it there, and discard the worktree.""#;
const REMOVE: &str = r#"git worktree remove --force --force "$TREE" || [ ! -e "$TREE" ]
git branch -q $DELETE "$BRANCH" || true"#;

pub(crate) struct Checkout {
    site: Site,
    /// What the scripts see besides their values, with no key in it.
    variables: Variables,
    /// Those of them that a script in the sandbox does not get.
    withheld: Vec<String>,
    tree: Worktree,
}

impl Checkout {
    /// Makes one for the site's folder, and gives that folder's counterpart in it too.
    pub async fn create(sessions: &Sessions, site: Site, id: &SessionId) -> Result<(Worktree, String)> {
        let layout = site.survey_without_rules().await?.layout;
        let (path, origin) = (layout.home.join("worktrees").join(id.as_str()), site.workspace[0].clone());
        let below = Path::new(&origin).strip_prefix(&layout.root).unwrap_or(Path::new(""));
        let cwd = path.iter().chain(below).collect::<std::path::PathBuf>().display().to_string();
        let tree = Worktree { path: path.display().to_string(), branch: format!("drover/{id}"), origin };
        let checkout = Self::new(sessions, site, tree);
        checkout.run(CREATE, false, &[]).await?;
        Ok((checkout.tree, cwd))
    }

    pub async fn of(sessions: &Sessions, id: &SessionId, state: &State) -> Result<Self> {
        let own = &state.settings;
        let tree = own
            .worktree
            .clone()
            .ok_or(Error::Conflict { code: "no_worktree", detail: "the session has no worktree".into() })?;
        let site = sessions.sites.of(&sessions.environments.snapshot(), id, own, &own.environment).await?;
        Ok(Self::new(sessions, Site { workspace: vec![tree.path.clone()], ..site }, tree))
    }

    fn new(sessions: &Sessions, site: Site, tree: Worktree) -> Self {
        let secrets = sessions.sites.keyring.secrets(&sessions.environments.snapshot().settings);
        let Applied { mut variables, withheld, .. } = secrets.apply(site.variables.clone());
        // An agent may have put programs in the workspace under the names of those that the scripts use.
        if let Some(search_path) = variables.get_mut("PATH") {
            *search_path = drover_tools::outside_workspace(search_path, &[&tree.path, &tree.origin]);
        }
        Self { variables, withheld, site, tree }
    }

    /// Fails if removing it would lose a change, or a commit that no other branch has.
    pub async fn check_merged(&self) -> Result<()> {
        let work = self.work(INSPECT, &[]).await?;
        if work.as_deref() == Some("")
            || !self.run(UNMERGED, false, &[("WORK", &work.unwrap_or_default())]).await?.is_empty()
        {
            let detail = "its worktree holds work that is not merged; merge or discard that first".to_owned();
            return Err(Error::Conflict { code: "unmerged_work", detail });
        }
        Ok(())
    }

    /// Unless it is forced, git itself keeps a branch that is not merged.
    async fn remove(&self, is_forced: bool) -> Result<()> {
        self.site.executor.kill_session(self.site.session.as_str()).await.map_err(|error| self.site.failure(error))?;
        self.run(REMOVE, false, &[("DELETE", if is_forced { "-D" } else { "-d" })]).await.map(drop)
    }

    async fn merge(&self, title: &str) -> Result<()> {
        let work = self.work(COMMIT, &[("TITLE", title)]).await?.unwrap_or_default();
        self.run(MERGE, false, &[("WORK", &work), ("TITLE", title)]).await.map(drop)
    }

    /// The commit that a script names last, or nothing if it names none. `None` if the checkout has gone.
    async fn work(&self, script: &str, values: &[(&str, &str)]) -> Result<Option<String>> {
        let found =
            self.site.executor.stat(Path::new(&self.tree.path)).await.map_err(|error| self.site.failure(error))?;
        if found.kind == drover_exec::Kind::Missing {
            return Ok(None);
        }
        let said = self.run(script, true, values).await?;
        let commit = said.lines().last().filter(|line| line.bytes().all(|digit| digit.is_ascii_hexdigit()));
        Ok(Some(commit.unwrap_or_default().to_owned()))
    }

    async fn run(&self, script: &str, is_inside: bool, values: &[(&str, &str)]) -> Result<String> {
        let (site, tree, mut env) = (&self.site, &self.tree, self.variables.clone());
        let values = [("TREE", &*tree.path), ("BRANCH", &*tree.branch)].into_iter().chain(values.iter().copied());
        env.extend(values.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let ground = Ground { withheld: self.withheld.clone(), ..site.survey_without_rules().await?.ground };
        let command = Command {
            session: site.session.to_string(),
            script: format!("{PRELUDE}{script}"),
            cwd: if is_inside { &tree.path } else { &tree.origin }.into(),
            env,
            inherit: site.variables.is_none(),
            sandbox: (is_inside && ground.confines()).then(|| ground.sandbox("git", &[])),
            is_trusted: !is_inside,
            input: Default::default(),
            timeout: PATIENCE,
        };
        site.executor.run(command).await.map_err(|error| match error {
            drover_exec::Error::Refused(detail) => Error::Conflict { code: "git_failed", detail },
            other => site.failure(other),
        })
    }
}

impl Sessions {
    /// Commits what the worktree holds, and merges that into the branch of the folder that it was made for.
    pub async fn merge(&self, id: &str) -> Result<Session> {
        self.close_worktree(id, true).await
    }

    pub async fn discard(&self, id: &str) -> Result<Session> {
        self.close_worktree(id, false).await
    }

    pub(crate) async fn close_worktree(&self, id: &str, merged: bool) -> Result<Session> {
        let (id, state) = self.replay(id).await?;
        let checkout = Checkout::of(self, &id, &state).await?;
        if state.status() != Status::Idle {
            return Err(Refusal::NotIdle.into());
        }
        self.lodgers(&id, &state).await?;
        if merged {
            checkout.merge(state.title().unwrap_or(&checkout.tree.branch)).await?;
        }
        self.end_worktree(checkout, &state, merged).await
    }

    /// The other sessions that work in this one's worktree, as its forks do. It fails unless they are idle.
    pub(crate) async fn lodgers(&self, id: &SessionId, state: &State) -> Result<Vec<Session>> {
        let query = SessionQuery { cwd: Some(state.settings.cwd.clone()), ..SessionQuery::default() };
        let mut found = self.store.sessions(query, MAX_LODGERS).await?.items;
        found.retain(|other| other.id != *id && other.environment == state.settings.environment);
        match found.iter().find(|other| other.status != Status::Idle) {
            Some(busy) => Err(Error::Conflict {
                code: "not_idle",
                detail: format!("the session {} is at work in the same worktree", busy.id),
            }),
            None => Ok(found),
        }
    }

    /// The log first: it refuses if a turn has begun since the work was looked at.
    pub(crate) async fn end_worktree(&self, checkout: Checkout, state: &State, merged: bool) -> Result<Session> {
        let (actors, closed) = (self.actors.clone(), Input::WorktreeClosed { merged, seen: state.turns });
        let lodgers = self.lodgers(&checkout.site.session, state).await?;
        crate::error::to_the_end(async move {
            let session = actors.submit(&checkout.site.session, closed).await?.session;
            for lodger in lodgers {
                let settings = SessionUpdated { cwd: Some(checkout.tree.origin.clone()), ..SessionUpdated::default() };
                actors.submit(&lodger.id, Input::Update { title: None, settings }).await?;
            }
            checkout.remove(!merged).await.map(|()| session)
        })
        .await
    }
}
