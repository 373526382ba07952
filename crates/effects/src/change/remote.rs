//! A change's repository on its forge: finding it, and fetching from it through the server.

use drover_config::Settings;
use drover_environments::Checkout;
use drover_forges::{Forge, Forges, GitRemote, Repository};
use drover_protocol::ForgeRepository;
use drover_requests::{Error, Result};

use super::{
    ChangeRunner,
    failure::{ActionResult, Failure},
};
use crate::forge_access::ForgeAccess;

/// A repository on a forge, opened with the server's token.
pub(crate) struct Remote {
    pub repository: ForgeRepository,
    pub api: Box<dyn Forge>,
    pub git: GitRemote,
}

/// The repository that a clone's remote names. `origin` is the clone's folder.
pub(crate) fn find_repository(settings: &Settings, origin: &str, remote_url: Option<&str>) -> Result<ForgeRepository> {
    let Some(remote_url) = remote_url else {
        let detail = format!("a pull request needs a remote, and {origin} has none; run `git remote add origin URL`");
        return Err(Error::invalid("no_forge", detail));
    };
    Forges::find(settings, remote_url).ok_or_else(|| {
        // The address may hold a password, so it is not shown.
        let detail = format!(
            "the remote of {origin} is not on a forge that Drover knows; add [forges.NAME] to config.toml, with the \
             forge's kind, url and token_env"
        );
        Error::invalid("no_forge", detail)
    })
}

/// Whether both name one repository. Forges ignore the case of a repository's name.
pub(crate) fn is_same(one: &ForgeRepository, other: &ForgeRepository) -> bool {
    one.forge == other.forge && one.path.eq_ignore_ascii_case(&other.path)
}

pub(crate) fn no_base() -> Error {
    let detail = "a pull request needs a base branch, and no branch was checked out; start the task with --base BRANCH";
    Error::invalid("no_base", detail)
}

impl Remote {
    pub async fn open(forges: &ForgeAccess, settings: &Settings, repository: ForgeRepository) -> ActionResult<Self> {
        let Repository { api, git } = forges.open(settings, &repository).await?;
        Ok(Self { repository, api, git })
    }

    /// Brings a branch's commits into the worktree's repository, and gives its head. `None` if there is no such branch.
    pub async fn fetch(&self, checkout: &Checkout, branch: &str) -> ActionResult<Option<String>> {
        let Some(head) = self.git.branch_head(branch).await? else { return Ok(None) };
        if !checkout.has_commit(&head).await? {
            let pack = self.git.fetch(&head, &checkout.known_commits().await?).await?;
            checkout.receive_pack(pack, &head).await?;
        }
        Ok(Some(head))
    }

    /// The words for a base branch that the forge does not have.
    pub fn lacks_base(&self, base: &str) -> String {
        format!("{} has no branch {base} on the forge; push that branch first", self.repository.path)
    }
}

impl ChangeRunner {
    /// Opens the change's repository.
    pub(super) async fn remote(&self) -> ActionResult<Remote> {
        Remote::open(&self.forges, &self.factory.snapshot.settings, self.repository().await?).await
    }

    /// Where the change has been pushed to, or else where the user's clone has its remote.
    async fn repository(&self) -> Result<ForgeRepository> {
        if let Some(repository) = self.change.repository() {
            return Ok(repository.clone());
        }
        let remote_url = self.checkout().await?.facts().await?.remote_url;
        find_repository(&self.factory.snapshot.settings, &self.change.worktree.origin, remote_url.as_deref())
    }

    pub(super) fn base(&self) -> Result<&str> {
        self.change.worktree.base.as_deref().ok_or_else(no_base)
    }

    /// Fetches the branch that the change is to be merged into, and gives its head.
    pub(super) async fn fetch_base(&self, remote: &Remote, checkout: &Checkout) -> ActionResult<String> {
        // A person, or the forge itself, may have given the pull request another base.
        let base = match self.change.pull_request() {
            Some(pull) => remote.api.pull(pull.number).await?.base,
            None => self.base()?.to_owned(),
        };
        remote.fetch(checkout, &base).await?.ok_or_else(|| Failure::Refused(remote.lacks_base(&base)))
    }
}
