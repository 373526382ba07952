//! [`Tools`]: what the tools of one session work with, and the helpers that they share.
//!
//! An [`Authorship`] tells the executor whose work a change to the files is. `extras` holds the session's MCP servers,
//! hooks, skills and background commands. `cluster` is the server's list of environments, and `blobs` stores images and
//! long outputs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::{Access, Activity, Authorship, Executor, Sandbox, Stat};
use drover_policy::{Action, Judgement, judge};
use drover_protocol::{Mode, SessionId, ToolOutcome};

use crate::{
    cluster::Cluster,
    extras::SessionExtensions,
    hook_services::HookServices,
    mask::Masker,
    notes::Notes,
    output::{Blobs, Fallible, Output, shorten},
    private_paths,
    secrets::{CommandEnv, Secrets},
    session_log::SessionLog,
    workspace::WorkspaceAccess,
};

/// The most bytes of any output. It also bounds errors that quote what the model wrote.
const MAX_TEXT: usize = 48 << 10;

/// For [`Tools::authorship`]: the work is expected to change files, so their folder is saved before it begins.
pub(crate) const MAY_WRITE: bool = true;
/// For [`Tools::authorship`]: the work is no reason to save a folder that has never been saved.
pub(crate) const NO_WRITE_EXPECTED: bool = false;

/// What it takes to make [`Tools`].
pub struct Setup {
    pub executor: Executor,
    /// The executor's environment, unless that is the server's own machine.
    pub remote_environment: Option<String>,
    pub session: SessionId,
    /// The sessions above this one. Its changes count as theirs too.
    pub ancestors: Vec<SessionId>,
    pub workspace: WorkspaceAccess,
    /// The mode that an approved plan leads to.
    pub working_mode: Mode,
    /// The variables that commands see, once the keys are removed. With `None`, commands see the executor's own.
    pub variables: Option<BTreeMap<String, String>>,
    pub secrets: Secrets,
    pub blobs: Arc<dyn Blobs>,
    pub log: Arc<dyn SessionLog>,
    pub cluster: Arc<dyn Cluster>,
    pub hook_services: Arc<dyn HookServices>,
    pub extras: SessionExtensions,
    /// How much of one output fits the model's context window. It can only lower the usual limits.
    pub max_output_bytes: usize,
}

/// The tools of one session in one environment. It holds no state of its own, and is cheap to make.
pub struct Tools {
    pub(crate) executor: Executor,
    pub(crate) remote_environment: Option<String>,
    pub(crate) session: SessionId,
    ancestors: Vec<SessionId>,
    pub(crate) cwd: PathBuf,
    pub(crate) workspace: WorkspaceAccess,
    pub(crate) working_mode: Mode,
    pub(crate) variables: BTreeMap<String, String>,
    /// The variables without the `env` of Claude Code's settings, if there is one and the session has hooks.
    variables_before_settings: Option<BTreeMap<String, String>>,
    /// The variables that carry what `SessionStart` hooks have left for the agent's commands. No hook gets them.
    pub(crate) preludes: BTreeMap<String, String>,
    /// Whether commands also get the executor's own variables.
    pub(crate) inherits_variables: bool,
    pub(crate) masker: Arc<Masker>,
    pub(crate) blobs: Arc<dyn Blobs>,
    pub(crate) log: Arc<dyn SessionLog>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) hook_services: Arc<dyn HookServices>,
    pub(crate) extras: SessionExtensions,
    pub(crate) max_output_bytes: usize,
}

impl Tools {
    pub fn new(setup: Setup) -> Self {
        let inherits_variables = setup.variables.is_none();
        let preludes = setup.secrets.preludes.clone();
        let hooks_meet_settings = !setup.secrets.from_settings.is_empty() && !setup.extras.hooks.all.is_empty();
        let variables_before_settings = hooks_meet_settings.then(|| {
            let secrets = Secrets { from_settings: BTreeMap::new(), ..setup.secrets.clone() };
            secrets.apply(setup.variables.clone()).variables
        });
        // `withheld` names the secret variables that no sandboxed command gets.
        let CommandEnv { variables, withheld, masker } = setup.secrets.apply(setup.variables);
        Self {
            executor: setup.executor,
            remote_environment: setup.remote_environment,
            session: setup.session,
            ancestors: setup.ancestors,
            cwd: setup.workspace.policy_context.workspace.first().cloned().unwrap_or_default(),
            workspace: WorkspaceAccess { withheld, ..setup.workspace },
            working_mode: setup.working_mode,
            variables,
            variables_before_settings,
            preludes,
            inherits_variables,
            masker: Arc::new(masker),
            blobs: setup.blobs,
            log: setup.log,
            cluster: setup.cluster,
            hook_services: setup.hook_services,
            extras: setup.extras,
            max_output_bytes: setup.max_output_bytes,
        }
    }

    /// A hook's variables. Of the settings' `env`, one with no sandbox gets only the part that is in its own `env`.
    pub(crate) fn variables_of_hook(&self, hook: &drover_config::Hook) -> BTreeMap<String, String> {
        let is_unsandboxed = hook.source.placement == drover_config::HookPlacement::Server;
        let before_settings = self.variables_before_settings.as_ref().filter(|_| is_unsandboxed);
        let mut variables = before_settings.unwrap_or(&self.variables).clone();
        variables.extend(hook.env.clone());
        variables
    }

    pub fn has_hooks(&self) -> bool {
        !self.extras.hooks.all.is_empty()
    }

    /// The same tools, for judging a call again whose hooks have had their say.
    pub fn without_hooks(mut self) -> Self {
        self.extras.hooks.all.clear();
        self
    }

    /// Hides the known secrets in a text.
    pub fn mask(&self, text: &str) -> String {
        self.masker.mask(text)
    }

    /// Makes an output of a text of any length. See [`Output::masked`].
    pub async fn masked_output(&self, outcome: ToolOutcome, text: &str) -> Output {
        Output::bounded(outcome, self.mask(text), self.max_output_bytes, &*self.blobs).await
    }

    /// Takes the executor's notes about the session's commands. See [`Notes::take`].
    pub async fn take_notes(&self) -> Notes {
        Notes::take(&self.executor, &self.session, &self.masker).await
    }

    /// Tells the executor that a call which it does not run has begun in `turn`, so that changes to the files count as
    /// the session's. With `None`, tells it that the call is over. `key` names the call.
    pub async fn report_call_activity(&self, key: &str, turn: Option<u32>) -> Result<(), drover_exec::Error> {
        let activity = turn.map(|turn| Activity {
            session: self.session.to_string(),
            turn,
            cwd: self.cwd.clone(),
            authorship: self.authorship(MAY_WRITE),
            is_in_background: false,
            approved_paths: Vec::new(),
            is_trusted: false,
        });
        self.executor.set_activity(key, activity).await
    }

    pub(crate) fn mode(&self) -> Mode {
        self.workspace.policy_context.mode
    }

    /// Puts a tool's use, and the actions that come with it, to the policy.
    pub(crate) fn judge(&self, tool: &str, actions: impl IntoIterator<Item = Action>) -> Judgement {
        let mut all = vec![Action::Tool(tool.to_owned())];
        all.extend(actions);
        judge(&all, &self.workspace.policy_context)
    }

    /// Says whose work a change to the files is, so that a rewind takes back that alone.
    pub(crate) fn authorship(&self, may_write: bool) -> Authorship {
        Authorship { ancestors: self.ancestors.iter().map(ToString::to_string).collect(), may_write }
    }

    /// The authorship of a command. `None` if its sandbox keeps it from changing anything in the workspace.
    pub(crate) fn command_authorship(&self, sandbox: Option<&Sandbox>, may_write: bool) -> Option<Authorship> {
        let policy_context = &self.workspace.policy_context;
        // The context's `workspace` is the session's folders, and its `git` is their git folders, wherever those lie.
        let opens_workspace = |(place, access): (&PathBuf, &Access)| {
            let mut roots = policy_context.workspace.iter().chain(&policy_context.git);
            *access == Access::Write && roots.any(|root| root.starts_with(place) || place.starts_with(root))
        };
        sandbox
            .is_none_or(|sandbox| sandbox.path_access.iter().any(opens_workspace))
            .then(|| self.authorship(may_write))
    }

    /// Finds where a path that the model wrote really leads.
    pub(crate) async fn stat(&self, path: &str) -> Fallible<Stat> {
        private_paths::stat(&self.executor, &self.workspace, &self.absolute_path(path)).await
    }

    /// Makes a path absolute, from the working folder or from `~`.
    pub(crate) fn absolute_path(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.workspace.policy_context.user_home.join(rest),
            Err(_) => self.cwd.join(path),
        }
    }

    /// A path with its environment in front, as a person must see it in order to approve.
    pub(crate) fn full_path(&self, path: &Path) -> String {
        match &self.remote_environment {
            Some(id) => format!("{id}:{}", path.display()),
            None => path.display().to_string(),
        }
    }

    /// A path from the working folder, if it lies below that.
    pub(crate) fn short_path(&self, path: &Path) -> String {
        let below = path.strip_prefix(&self.cwd).ok().filter(|rest| !rest.as_os_str().is_empty());
        below.unwrap_or(path).display().to_string()
    }

    /// Runs `work` on a blocking thread. Work on megabytes of text would hold up other sessions on an async one.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Masker) -> Fallible<T> + Send + 'static,
    ) -> Fallible<T> {
        let masker = Arc::clone(&self.masker);
        tokio::task::spawn_blocking(move || work(&masker)).await.map_err(|error| Output::error(error.to_string()))?
    }

    /// Masks an output and cuts it to the limit. Every output for a model leaves through here.
    pub(crate) fn mask_and_shorten(&self, output: Output) -> Output {
        Output { text: shorten(&self.mask(&output.text), MAX_TEXT).into_owned(), ..output }
    }
}
