//! The flags that name a folder, here or in another environment, and the choice of a folder's latest session.
//!
//! `LOCAL` is the id of the server's own machine. A `PlaceQuery` names the folder or the session that a listing is for.
//!
//! `is_local` says that the server and the environment are both on this machine. `client.home()` is `None` if the
//! server was given by its address, and so may be on another.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{Folder, LOCAL, PlaceQuery, Session, SessionId, SessionQuery, Worktree},
};

use crate::{
    connect::is_local,
    exit::{is_usage_error, usage_error},
    screen,
};

#[derive(Args, Default)]
pub struct FolderFlags {
    /// Use this folder instead of the current one. In another environment, a relative path starts from its home folder
    #[arg(short = 'C', value_name = "DIR")]
    pub folder: Option<PathBuf>,
    /// The environment that the folder is in [default: local]
    #[arg(long)]
    pub env: Option<String>,
}

impl FolderFlags {
    /// The folder that `-C` names in `environment`, or else the path of the current one.
    pub fn cwd(&self, client: &Client, environment: Option<&str>) -> Result<String> {
        match &self.folder {
            Some(path) => server_path(client, environment, path),
            None => server_path(client, None, Path::new(".")),
        }
    }
}

/// The path by which the server knows a folder. In another environment, a relative one starts from the home there.
pub fn server_path(client: &Client, environment: Option<&str>, path: &Path) -> Result<String> {
    let whole = match environment.filter(|id| *id != LOCAL) {
        Some(_) => Ok(Path::new("~").join(path.strip_prefix("~").unwrap_or(path))),
        None if is_local(client, None) => path.canonicalize(),
        None => std::path::absolute(path),
    };
    let whole = whole.map_err(|error| usage_error(format!("cannot use the folder {}: {error}", path.display())))?;
    whole
        .into_os_string()
        .into_string()
        .map_err(|path| usage_error(format!("the folder's name is not UTF-8: {path:?}")))
}

/// Parses `ENVIRONMENT:DIR`, or a folder of this machine.
pub fn parse_qualified_folder(client: &Client, written: &str) -> Result<Folder> {
    let (environment, path) = written.split_once(':').filter(|(id, _)| !id.contains('/')).unwrap_or((LOCAL, written));
    Ok(Folder::new(environment, server_path(client, Some(environment), Path::new(path))?))
}

/// The folder's latest session, or else that of a folder above it in the same repository. It says which that is.
pub async fn latest_session(client: &Client, cwd: String, fits: fn(&Session) -> bool) -> Result<Session> {
    let ancestors = Path::new(&cwd).ancestors();
    let mut levels_to_root = 0;
    if is_local(client, None) {
        let is_repository = |folder: &Path| folder.is_absolute() && folder.join(".git").exists();
        levels_to_root = ancestors.clone().position(is_repository).unwrap_or(0);
    }
    for folder in ancestors.take(1 + levels_to_root) {
        if let Some(session) = latest_in(client, folder, fits).await? {
            let title = screen::one_line(session.title.as_deref().unwrap_or_default(), 80);
            screen::note(format_args!("session {} {title}", screen::short_id(session.id.as_str())));
            return Ok(session);
        }
    }
    Err(usage_error(format!("there is no session in {cwd} that this command applies to")))
}

/// The latest session in exactly this folder. A schedule's run is chosen only if no person has begun a session there,
/// or it would take the place of the user's own unnoticed.
async fn latest_in(client: &Client, folder: &Path, fits: fn(&Session) -> bool) -> Result<Option<Session>> {
    let cwd = Some(folder.display().to_string());
    // This leaves out child sessions.
    let parent_id = Some("none".into());
    let mut query = SessionQuery { cwd, parent_id, ..SessionQuery::default() };
    let mut scheduled = None;
    loop {
        let page = client.sessions(&query).await?;
        for session in page.items.into_iter().filter(fits) {
            if session.schedule_id.is_none() {
                return Ok(Some(session));
            }
            scheduled.get_or_insert(session);
        }
        query.after = page.next;
        if query.after.is_none() {
            return Ok(scheduled);
        }
    }
}

#[derive(Args)]
pub struct SessionChoice {
    /// The session's id, or the start of it [default: this folder's latest]
    id: Option<SessionId>,
}

impl SessionChoice {
    pub async fn session(&self, client: &Client) -> Result<Session> {
        self.session_matching(client, |_| true).await
    }

    pub fn id(&self) -> Option<&SessionId> {
        self.id.as_ref()
    }

    /// What was given as the id, if it looks like a path.
    pub fn as_path(&self) -> Option<&str> {
        let given = self.id.as_ref()?.as_str();
        (given.contains(['/', '.', '*']) || Path::new(given).exists()).then_some(given)
    }

    /// The chosen session, or else this folder's latest that has a worktree, and that worktree.
    pub async fn with_worktree(&self, client: &Client) -> Result<(Session, Worktree)> {
        let session = match self.session_matching(client, |session| session.worktree.is_some()).await {
            Err(error) if self.id.is_none() && is_usage_error(&error) => {
                return Err(usage_error(format!("{error}; `drover changes` lists the work in all worktrees")));
            }
            found => found?,
        };
        if let Some(worktree) = session.worktree.clone() {
            return Ok((session, worktree));
        }
        let why = match client.change(&session.id).await {
            Ok(detail) => format!(" because its change has been {}", detail.change.status.label()),
            Err(_) => String::new(),
        };
        Err(usage_error(format!("the session {} has no worktree{why}", screen::short_id(session.id.as_str()))))
    }

    /// Without an id, only one that `fits` is chosen.
    async fn session_matching(&self, client: &Client, fits: fn(&Session) -> bool) -> Result<Session> {
        match &self.id {
            Some(id) => Ok(client.session(id).await?),
            None => latest_session(client, server_path(client, None, Path::new("."))?, fits).await,
        }
    }
}

/// Where to look for skills, commands and MCP servers.
#[derive(Args)]
pub struct LookupFlags {
    /// Use this folder instead of the current one
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub folder: Option<PathBuf>,
    /// The environment that the folder is in [default: local]
    #[arg(long, global = true)]
    pub env: Option<String>,
    /// Use this session's folder, and the other folders that it takes skills from
    #[arg(long, value_name = "ID", global = true, conflicts_with_all = ["folder", "env"])]
    session: Option<String>,
}

impl LookupFlags {
    pub fn query(self, client: &Client) -> Result<PlaceQuery> {
        let Self { folder, env, session } = self;
        // Another machine's server need not have the current folder.
        let has_folder = folder.is_some() || client.home().is_some();
        let cwd = has_folder.then(|| FolderFlags { folder, env: None }.cwd(client, env.as_deref())).transpose()?;
        Ok(PlaceQuery { cwd, environment: env, session_id: session, ..PlaceQuery::default() })
    }
}

#[derive(Args)]
pub struct SourceFlags {
    /// A folder, or a git URL
    source: String,
    /// A branch, a tag or a commit
    #[arg(long)]
    pub revision: Option<String>,
    /// A subfolder of the source
    #[arg(long)]
    pub path: Option<String>,
}

impl SourceFlags {
    /// The URL, or the absolute path of the folder.
    pub fn resolve(&self) -> Result<String> {
        resolve_source(&self.source)
    }
}

/// A source as the server takes it: a folder by its absolute path, and a URL or GitHub's `owner/repo` as it is.
pub fn resolve_source(written: &str) -> Result<String> {
    let path = Path::new(written);
    // A mistyped folder is not taken for a repository, as long as its first part exists.
    let is_repository = written.split_once('/').is_some_and(|(owner, name)| {
        drover_config::is_name(owner) && !owner.contains('.') && !Path::new(owner).exists() && !name.contains('/')
    });
    if is_repository || (written.contains(':') && !path.exists()) {
        return Ok(written.to_owned());
    }
    Ok(path.canonicalize().or_else(|_| std::path::absolute(path))?.display().to_string())
}
