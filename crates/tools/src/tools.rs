//! A session's tools, and the running of a call that has passed its review.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::{Effect, Executor, Stat};
use drover_protocol::{Mode, SessionId};

use crate::{
    Applied, Blobs, Call, Cluster, Extras, Ground, Log, Output, Permit, Secrets,
    call::Tool,
    change::Change,
    edit::Edit,
    fetch,
    mask::Masker,
    outcome::lost,
    output::{OUTPUT_SCHEME, Ran, shorten},
    read::Range,
};

/// The last bound on a text, for errors that quote what the model wrote.
const MAX_TEXT: usize = 48 << 10;

/// Takes a command's output as it comes, masked, with the byte offset of each piece. A flood leaves gaps.
pub type Live<'a> = &'a (dyn Fn(u64, &str) + Sync);

pub struct Setup {
    pub executor: Executor,
    /// The executor's environment, unless that is the server's own machine.
    pub elsewhere: Option<String>,
    pub session: SessionId,
    /// The sessions above it, whose changes its own are too.
    pub ancestors: Vec<SessionId>,
    pub ground: Ground,
    /// The mode that an approved plan leads to.
    pub working_mode: Mode,
    /// What commands see, without the keys. With none, they see the executor's own.
    pub variables: Option<BTreeMap<String, String>>,
    pub secrets: Secrets,
    pub blobs: Arc<dyn Blobs>,
    pub log: Arc<dyn Log>,
    pub cluster: Arc<dyn Cluster>,
    pub extras: Extras,
}

/// The tools of one session in one environment. It holds no state of its own, and is cheap to make.
pub struct Tools {
    pub(crate) executor: Executor,
    pub(crate) elsewhere: Option<String>,
    pub(crate) session: SessionId,
    pub(crate) ancestors: Vec<SessionId>,
    pub(crate) cwd: PathBuf,
    pub(crate) ground: Ground,
    pub(crate) working_mode: Mode,
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) inherits: bool,
    pub(crate) masker: Arc<Masker>,
    pub(crate) blobs: Arc<dyn Blobs>,
    pub(crate) log: Arc<dyn Log>,
    pub(crate) extras: Extras,
    cluster: Arc<dyn Cluster>,
}

impl Tools {
    pub fn new(setup: Setup) -> Self {
        let Setup {
            executor,
            elsewhere,
            session,
            ancestors,
            mut ground,
            working_mode,
            variables,
            secrets,
            blobs,
            log,
            cluster,
            extras,
        } = setup;
        let (inherits, cwd) = (variables.is_none(), ground.bounds.workspace.first().cloned().unwrap_or_default());
        let Applied { variables, withheld, masker } = secrets.apply(variables);
        ground.withheld = withheld;
        let masker = Arc::new(masker);
        Self {
            executor,
            elsewhere,
            session,
            ancestors,
            cwd,
            ground,
            working_mode,
            variables,
            inherits,
            masker,
            blobs,
            log,
            extras,
            cluster,
        }
    }

    pub fn has_hooks(&self) -> bool {
        !self.extras.hooks.all.is_empty()
    }

    /// Hides the known secrets in a text.
    pub fn mask(&self, text: &str) -> String {
        self.masker.mask(text)
    }

    /// What has no effect in the executor is simply done again after a restart.
    pub(crate) async fn try_run(&self, call: &Call, effect: &Effect, permit: &Permit) -> Ran {
        let (name, file) = (call.tool.path(), self.permitted(call, permit));
        if let Some(change) = call.tool.change() {
            return self.change(name, file.await, change, effect, permit).await;
        }
        match &call.tool {
            Tool::Read { offset, limit, .. } => match name.strip_prefix(OUTPUT_SCHEME) {
                Some(id) => self.read_output(id.into(), Range::new(*offset, *limit)).await,
                None => self.read(name, file.await?, Range::new(*offset, *limit)).await,
            },
            Tool::Grep { pattern, glob, .. } => self.search(name, file.await?, glob.as_deref(), Some(pattern)).await,
            Tool::Glob { pattern, .. } => self.search(name, file.await?, Some(pattern), None).await,
            Tool::Fetch { url } => self.fetch(fetch::parse(url).map_err(Output::error)?, permit.approved).await,
            Tool::Cluster(errand) => self.cluster.run(errand.clone()).await.map(Output::ok).map_err(Output::error),
            Tool::Skill { name, path, offset } => self.skill(name, path.as_deref(), *offset, false).await,
            Tool::McpSearch { query } => self.mcp_search(query).await,
            Tool::McpResource { server, uri } => self.mcp_resource(server, uri.as_deref()).await,
            Tool::Plan { .. } => Ok(Output::ok(format!(
                "The user approved the plan. Carry it out: the mode is now {}.",
                self.ground.bounds.mode
            ))),
            _ => Err(Output::error("This call is answered by a person, not run.")),
        }
    }

    /// Ends the effect's whole process tree. If it had finished already, gives its real result.
    pub async fn cancel(&self, effect: &Effect) -> Output {
        match self.executor.cancel(effect).await {
            Ok(()) => self.result_of(effect).await,
            Err(error) => self.seal(lost(error)),
        }
    }

    pub async fn result_of(&self, effect: &Effect) -> Output {
        self.seal(self.collect(effect, Default::default(), &|_, _| {}).await.0)
    }

    /// Where a path that the model wrote really leads.
    pub(crate) async fn stat(&self, path: &str) -> Ran<Stat> {
        Ok(self.executor.stat(&self.expand(path)).await?)
    }

    pub(crate) fn expand(&self, path: &str) -> PathBuf {
        Path::new(path)
            .strip_prefix("~")
            .map_or_else(|_| self.cwd.join(path), |rest| self.ground.bounds.user_home.join(rest))
    }

    /// A path as a person must see it in order to approve: with its machine.
    pub(crate) fn whole(&self, path: &Path) -> String {
        format!("{}{}", self.elsewhere.as_ref().map(|id| format!("{id}:")).unwrap_or_default(), path.display())
    }

    /// A path as it is shown: from the working folder, if it lies below.
    pub(crate) fn name(&self, path: &Path) -> String {
        let below = path.strip_prefix(&self.cwd).ok().filter(|rest| !rest.as_os_str().is_empty());
        below.unwrap_or(path).display().to_string()
    }

    /// Work on megabytes of text would hold up other sessions on an async thread.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Masker) -> Ran<T> + Send + 'static,
    ) -> Ran<T> {
        let masker = Arc::clone(&self.masker);
        tokio::task::spawn_blocking(move || work(&masker)).await.map_err(|error| Output::error(error.to_string()))?
    }

    /// Every output leaves through here.
    pub(crate) fn seal(&self, output: Output) -> Output {
        Output { text: shorten(&self.mask(&output.text), MAX_TEXT).into_owned(), ..output }
    }
}

impl Tool {
    /// The file or folder that it acts on.
    pub(crate) fn path(&self) -> &str {
        match self {
            Self::Read { path, .. } | Self::Write { path, .. } | Self::Edit { path, .. } => path,
            Self::Grep { path: Some(path), .. } | Self::Glob { path: Some(path), .. } => path,
            _ => ".",
        }
    }

    pub(crate) fn change(&self) -> Option<Change> {
        match self {
            Self::Write { content, .. } => Some(Change::Write(content.clone())),
            Self::Edit { old, new, all, .. } => {
                Some(Change::Edit(Edit { old: old.clone(), new: new.clone(), all: *all == Some(true) }))
            }
            _ => None,
        }
    }
}
