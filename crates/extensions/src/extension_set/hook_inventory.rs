//! Every hook that was found for a workspace, whether or not it runs, and the settings that give hooks variables.

use std::path::Path;

use drover_config::{Hook, HookPlacement, HookSource, Hooks, field, read_document, settings_env, variable};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_exec::{FileFilter, Gather};
use drover_protocol::{InventoryItem, InventoryKind};

use super::{ExtensionSet, TRUST_IT, claude_hooks::OwnSettings};

const MAX_FILE_BYTES: usize = 1 << 20;
const PROJECT_FILES: [&str; 3] = [".claude/settings.json", ".claude/settings.local.json", ".drover/hooks.json"];

impl ExtensionSet {
    pub(crate) async fn hook_inventory(&self, workspace: &Workspace, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let mut found = self.hooks_of_settings_and_plugins(Some(info)).await;
        Self::add_settings_env(&mut found, info);
        let mut items = self.checked(found, None, workspace, info).await;
        items.extend(self.untrusted_project_hooks(workspace, info).await);
        for (when, hooks) in self.all_front_matter_hooks(info).await {
            items.extend(self.checked(hooks, Some(when), workspace, info).await);
        }
        items.extend(superseded_hooks(info));
        items.extend(codex_hooks(workspace, info, true).await);
        items.extend(self.env_items(info));
        items
    }

    /// The items for some hooks, with those that cannot be started among the unused.
    async fn checked(
        &self,
        mut found: Hooks,
        when: Option<&str>,
        workspace: &Workspace,
        info: &WorkspaceInfo,
    ) -> Vec<InventoryItem> {
        for hook in std::mem::take(&mut found.hooks) {
            match self.unstartable_hook(&hook, workspace, info).await {
                Some(item) => found.unused.push(item),
                None => found.hooks.push(hook),
            }
        }
        listed(found, when)
    }

    /// For a session of Codex, a warning for each of its files with hooks that neither it nor Drover runs.
    pub async fn codex_hook_warnings(
        &self,
        workspace: &Workspace,
        info: &WorkspaceInfo,
        has_own_login: bool,
    ) -> Vec<String> {
        let mut items = codex_hooks(workspace, info, !has_own_login).await;
        items.retain(|item| !self.hooks.iter().any(|hook| hook.label == item.name));
        items.dedup_by(|item, earlier| item.source == earlier.source);
        let warning = |item: InventoryItem| {
            let why = [item.reason, item.remedy].into_iter().flatten().collect::<Vec<_>>().join("; ");
            format!("{}: a hook is not run: {why}", item.source)
        };
        items.into_iter().map(warning).collect()
    }

    /// The hooks that the project's files have now, and that are not among the trusted ones.
    async fn untrusted_project_hooks(&self, workspace: &Workspace, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let mut items = Vec::new();
        // In the user's home folder these files are the user's own.
        if info.layout.origin == info.layout.user_home {
            return items;
        }
        for name in PROJECT_FILES {
            let source = HookSource::new(name, HookPlacement::Session);
            let trusted = info.trust.as_ref().and_then(|trust| trust.hooks.get(name));
            let trusted = trusted.map(|document| listed(Hooks::read(document, &source), None)).unwrap_or_default();
            let written = read_hooks(workspace, &info.layout.origin.join(name), &source).await;
            // A project that is trusted as it stands lacks only the hooks that it has turned off.
            let mut written = match &info.project {
                Some(_) => written.turned_off("`disableAllHooks` is set"),
                None => written.forbidden("the project is not trusted in its current version", TRUST_IT),
            };
            written.unused.retain(|item| !trusted.iter().any(|known| known.name == item.name));
            items.extend(written.unused);
        }
        items
    }

    /// An item for each `env`. It names the variables, and never shows their values.
    fn env_items(&self, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let mut items = Vec::new();
        let own = OwnSettings::of(info);
        for settings in own.files().iter().copied().chain(Self::project_settings(info, &info.layout.origin)) {
            let names: Vec<_> = settings.document.as_ref().map(settings_env).unwrap_or_default().into_keys().collect();
            if names.is_empty() {
                continue;
            }
            let name = format!("env ({})", names.join(", "));
            let source = settings.file.path.display();
            let is_trusted = self.untrusted_env(info).is_none() && Self::trusted_env(info).is_ok();
            items.push(if is_trusted || !settings.file.is_repositorys() {
                InventoryItem::used(InventoryKind::Setting, name, source)
            } else {
                InventoryItem::unused(InventoryKind::Setting, name, source, "it is not trusted").with_remedy(TRUST_IT)
            });
        }
        items
    }
}

/// The items for some hooks. `when` says when they are in force, unless that is always.
fn listed(found: Hooks, when: Option<&str>) -> Vec<InventoryItem> {
    let used = |hook: &Hook| {
        let remarks: Vec<_> = when.into_iter().chain(hook.remarks.iter().map(String::as_str)).collect();
        let item = InventoryItem::used(InventoryKind::Hook, &hook.label, &hook.source.name);
        if remarks.is_empty() { item } else { item.with_reason(remarks.join("; ")) }
    };
    found.hooks.iter().filter(|hook| hook.program.is_ok()).map(used).chain(found.unused).collect()
}

/// The hooks in `~/.claude`, if `CLAUDE_CONFIG_DIR` names another folder.
fn superseded_hooks(info: &WorkspaceInfo) -> Vec<InventoryItem> {
    let mut items = Vec::new();
    for settings in info.claude_settings.iter().filter(|settings| settings.is_superseded) {
        let source = HookSource::new(settings.file.path.display().to_string(), HookPlacement::Server);
        if let Some(hooks) = settings.document.as_ref().ok().and_then(|document| field(document, "hooks")) {
            items.extend(
                Hooks::read(hooks, &source)
                    .turned_off("CLAUDE_CONFIG_DIR or HOME points Claude Code to another folder")
                    .unused,
            );
        }
    }
    items
}

/// Codex's own hooks, which Drover does not run: the repository's, and the user's if `with_users`.
async fn codex_hooks(workspace: &Workspace, info: &WorkspaceInfo, with_users: bool) -> Vec<InventoryItem> {
    let chosen = workspace.variables.as_ref().and_then(|variables| variable(variables, "CODEX_HOME"));
    let users = info.layout.user_home.join(chosen.unwrap_or(".codex")).join("hooks.json");
    let projects = info.layout.root.join(".codex/hooks.json");
    let mut files = vec![(
        users.clone(),
        "only Codex runs it, under its own login",
        "to run it for every agent, copy it to hooks.json in Drover's home",
    )];
    files.retain(|_| with_users);
    if projects != users {
        files.push((
            projects,
            "Drover does not let Codex load a repository's settings",
            "copy it to .drover/hooks.json",
        ));
    }
    let mut items = Vec::new();
    for (path, why, remedy) in files {
        let source = HookSource::new(path.display().to_string(), HookPlacement::Session);
        let unused = read_hooks(workspace, &path, &source).await.turned_off(why).unused;
        items.extend(unused.into_iter().map(|item| item.with_remedy(remedy)));
    }
    items
}

/// The hooks of a file in the workspace's environment. A missing file has none.
async fn read_hooks(workspace: &Workspace, path: &Path, source: &HookSource) -> Hooks {
    let gather = Gather {
        start_paths: vec![path.to_owned()],
        wanted: FileFilter::Ending(Vec::new()),
        max_file_bytes: MAX_FILE_BYTES,
        front_matter: false,
    };
    let file = workspace.executor.gather(gather).await.map(|mut gathered| gathered.files.pop());
    let document = match file {
        Ok(None) => return Hooks::default(),
        Ok(Some(file)) => file.fault.map_or_else(|| read_document(&file.bytes, false), Err),
        Err(error) => Err(error.to_string()),
    };
    match document {
        Ok(document) => Hooks::read(&document, source),
        Err(why) => {
            let item = InventoryItem::unused(InventoryKind::Hook, "its hooks", &source.name, why);
            Hooks { unused: vec![item.with_remedy("correct the file")], ..Hooks::default() }
        }
    }
}
