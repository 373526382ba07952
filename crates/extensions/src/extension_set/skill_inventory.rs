//! The inventory of skills, commands, roles and workflows.

use std::{collections::BTreeMap, path::Path};

use drover_environments::{Project, Workspace, WorkspaceInfo};
use drover_exec::{FileFilter, Gather, Gathered};
use drover_protocol::{InventoryItem, InventoryKind, Skill};
use drover_requests::{Error, Result};
use drover_skills::{ENTRY, Options};

use super::{
    BUILT_IN_SOURCE, ExtensionSet,
    library::{SkillLibrary, with_timeout},
    skill_settings::Visibility,
};
use crate::markdown::command_name;

const FIX_FILE: &str = "fix the file";
const CHANGE_FIELD: &str =
    "change that field; a model's name can also be given a meaning under [aliases] in config.toml";
const TURNED_OFF: &str = "`skillOverrides` in Claude Code's settings, or `skills.config` in Codex's, turns it off";

impl ExtensionSet {
    /// Every skill, command, role and workflow that exists for a workspace.
    pub(crate) async fn skill_inventory(
        &self,
        workspace: &Workspace,
        info: &WorkspaceInfo,
    ) -> Result<Vec<InventoryItem>> {
        let mut items = self.skill_items(self.library().await, self.skills().await);
        items.extend(self.misplaced_skill_items().await);
        // Without the search, only the folders that a session has worked in are listed.
        let nested_folders = self.all_nested_folders().await.unwrap_or_default();
        for folder in nested_folders.difference(&self.cache.nested_folders) {
            let found = self.discover_nested(folder).await.map_err(Error::Internal)?;
            items.extend(self.skill_items(&found, found.skills.clone()));
        }
        items.extend(self.command_items().await?);
        items.extend(self.codex_prompt_items().await?);
        items.extend(self.role_items().await?);
        items.extend(self.workflow_items().await?);
        if info.project.is_none()
            && let Ok(Some(project)) = workspace.project(&info.layout).await
        {
            items.extend(untrusted_items(&project));
        }
        Ok(items)
    }

    fn skill_items(&self, library: &SkillLibrary, skills: Vec<Skill>) -> Vec<InventoryItem> {
        let mut items = Vec::new();
        for Skill { name, entry, manual, .. } in skills {
            let item = InventoryItem::used(InventoryKind::Skill, &name, &entry);
            let Some(details) = library.details.get(&entry) else {
                items.push(item.with_reason("it is not installed, so it runs no inline command and no hook"));
                continue;
            };
            let mut limits = Vec::from_iter(renamed(&name, &details.own_name));
            if !details.options.paths.is_empty() {
                limits.push(format!("it is listed once the agent works on {}", details.options.paths.join(", ")));
            }
            limits.extend(
                details.nested_in.as_ref().map(|folder| format!("it is listed once the agent works in {folder}")),
            );
            items.push(self.with_options(item, &details.options, details.visibility, manual, limits));
        }
        for broken in &library.broken {
            let item = InventoryItem::unused(InventoryKind::Skill, &broken.folder, &broken.entry, &broken.reason);
            items.push(item.with_remedy(FIX_FILE));
        }
        // The other warnings are about a whole search, such as one that has met a limit.
        let is_of_one = |warning: &&String| library.broken.iter().any(|broken| warning.ends_with(&broken.reason));
        for warning in library.warnings.iter().filter(|warning| !is_of_one(warning)) {
            let item = InventoryItem::unused(InventoryKind::Skill, "some skills", "the search for skills", warning);
            items.push(item.with_remedy("fix the problem described above"));
        }
        items
    }

    /// The Markdown files in the project's and the user's folders of skills that belong to no skill.
    async fn misplaced_skill_items(&self) -> Vec<InventoryItem> {
        let mut items = Vec::<InventoryItem>::new();
        let searched = self.library().await.searched.iter();
        for folder in searched.filter(|folder| self.plugin_folders(&folder.source).is_none()) {
            let gather = Gather {
                start_paths: vec![folder.path.clone()],
                wanted: FileFilter::Ending(vec![".md".to_owned()]),
                max_file_bytes: 0,
                front_matter: false,
            };
            // A folder that cannot be searched is among the library's warnings.
            let Ok(executor) = self.executor(&folder.environment) else { continue };
            let Ok(gathered) = with_timeout(executor.gather(gather)).await else { continue };
            for (name, file) in misplaced_skills(&gathered.files) {
                let source = folder.path.join(&file.path).display().to_string();
                let reason = format!("a skill is a folder with a file named {ENTRY}");
                let remedy = format!("move it to {}", folder.path.join(&name).join(ENTRY).display());
                if items.iter().all(|item| item.source != source) {
                    items.push(InventoryItem::unused(InventoryKind::Skill, name, source, reason).with_remedy(remedy));
                }
            }
        }
        items
    }

    async fn command_items(&self) -> Result<Vec<InventoryItem>> {
        let mut items = Vec::new();
        for command in self.command_files().await? {
            let name = format!("/{}", command.name);
            let path = command.file.resolved_path.display();
            items.push(match &command.template {
                Ok(template) => {
                    let item = InventoryItem::used(InventoryKind::Command, name, path);
                    let limits = Vec::from_iter(renamed(&command.name, &command_name(&command.file)));
                    self.with_options(item, &template.options, command.visibility, command.is_manual(), limits)
                }
                Err(why) => InventoryItem::unused(InventoryKind::Command, name, path, why).with_remedy(FIX_FILE),
            });
        }
        Ok(items)
    }

    /// Adds to a skill's or a command's item who may use it, and what of its front matter is ignored.
    fn with_options(
        &self,
        item: InventoryItem,
        options: &Options,
        visibility: Visibility,
        is_manual: bool,
        mut limits: Vec<String>,
    ) -> InventoryItem {
        if visibility == Visibility::Off {
            return InventoryItem { in_use: false, ..item.with_reason(TURNED_OFF) };
        }
        if is_manual && options.is_model_only {
            let item = item.with_reason("neither the user nor the model may load it");
            return InventoryItem { in_use: false, ..item.with_remedy("remove `user-invocable: false` from it") };
        }
        for (holds, limit) in [
            (is_manual, "only the user can load it"),
            (options.is_model_only, "only the model can load it"),
            (visibility == Visibility::NameOnly, "the model is told only its name"),
            (options.has_allowed_tools, "`allowed-tools` grants nothing, so the policy decides on each call"),
        ] {
            if holds {
                limits.push(limit.to_owned());
            }
        }
        let mut ignored = self.ignored_fields(options);
        if options.needs_powershell {
            ignored.push("`shell: powershell` is not supported, so it cannot have inline commands".to_owned());
        }
        with_notes(item, limits, ignored)
    }

    /// The files in Codex's former folder of prompts. Codex itself no longer reads them.
    async fn codex_prompt_items(&self) -> Result<Vec<InventoryItem>> {
        let gather = Gather {
            start_paths: Vec::from_iter(self.codex_folder().map(|folder| folder.join("prompts"))),
            wanted: FileFilter::Ending(vec![".md".to_owned()]),
            max_file_bytes: 0,
            front_matter: false,
        };
        let describe = |file: &Gathered| {
            let name = format!("/prompts:{}", command_name(file));
            let reason = "Codex has replaced its prompts with skills";
            InventoryItem::unused(InventoryKind::Command, name, file.resolved_path.display(), reason)
                .with_remedy("move it to commands/ in Drover's home, and number its `$N` from 0")
        };
        Ok(self.snapshot.local.gather(gather).await.map_err(Error::internal)?.files.iter().map(describe).collect())
    }

    async fn role_items(&self) -> Result<Vec<InventoryItem>> {
        let (roles, broken) = self.read_roles().await?;
        let mut items = Vec::new();
        for mut role in roles {
            for name in &role.skills {
                if self.find_skill(name).await.is_none_or(|skill| skill.manual) {
                    role.ignored.push(format!("in `skills`, {name} is not a skill that a model may use"));
                }
            }
            let own_name = role.name.strip_prefix(&format!("{}:", role.source)).unwrap_or(&role.name);
            let limits = Vec::from_iter(renamed(&role.name, own_name));
            items.push(with_notes(
                InventoryItem::used(InventoryKind::Role, &role.name, &role.path),
                limits,
                role.ignored,
            ));
        }
        for (file, why) in broken {
            let item =
                InventoryItem::unused(InventoryKind::Role, command_name(&file), file.resolved_path.display(), why);
            items.push(item.with_remedy(FIX_FILE));
        }
        Ok(items)
    }

    async fn workflow_items(&self) -> Result<Vec<InventoryItem>> {
        let mut items = Vec::new();
        for (workflow, path) in self.workflows_with_paths().await? {
            if !workflow.errors.is_empty() {
                let item =
                    InventoryItem::unused(InventoryKind::Workflow, workflow.name, path, workflow.errors.join("; "));
                items.push(item.with_remedy(FIX_FILE));
            } else if workflow.source != BUILT_IN_SOURCE {
                items.push(InventoryItem::used(InventoryKind::Workflow, workflow.name, path));
            }
        }
        Ok(items)
    }
}

/// Of the Markdown files below a folder of skills, those that were likely meant as a skill, by that skill's name: a file
/// at the top, and the first file of a folder that holds no skill.
fn misplaced_skills(files: &[Gathered]) -> BTreeMap<String, &Gathered> {
    let is_named =
        |file: &Gathered, name: &str| file.path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    let entries = files.iter().filter(|file| is_named(file, ENTRY));
    let skill_folders: Vec<_> = entries.filter_map(|file| file.path.parent()).collect();
    let mut misplaced = BTreeMap::new();
    for file in files.iter().filter(|file| !is_named(file, "README.md")) {
        let Some(top) = file.path.iter().next().map(Path::new) else { continue };
        let is_beside_skills = skill_folders.iter().any(|folder| folder.starts_with(top) || top.starts_with(folder));
        let name = if top == file.path { top.with_extension("") } else { top.to_owned() };
        if !is_beside_skills {
            misplaced.entry(name.display().to_string()).or_insert(file);
        }
    }
    misplaced
}

/// Says so if a thing is listed under another name than its own.
fn renamed(listed: &str, own: &str) -> Option<String> {
    (listed != own).then(|| format!("another one is already named {own}, so this one is named {listed}"))
}

/// Gives an item in use its `limits`, and the fields that are `ignored`. Only those call for a remedy.
fn with_notes(mut item: InventoryItem, limits: Vec<String>, ignored: Vec<String>) -> InventoryItem {
    if !ignored.is_empty() {
        item = item.with_remedy(CHANGE_FIELD);
    }
    let notes = [limits, ignored].concat();
    if notes.is_empty() { item } else { item.with_reason(notes.join("; ")) }
}

fn untrusted_items(project: &Project) -> Vec<InventoryItem> {
    let mut items = Vec::new();
    for (kind, prefix, files) in [
        (InventoryKind::Command, "/", &project.commands),
        (InventoryKind::Role, "", &project.roles),
        (InventoryKind::Workflow, "", &project.workflows),
    ] {
        for file in files {
            let name = format!("{prefix}{}", command_name(file));
            let reason = "the project is not trusted in its current version";
            let item = InventoryItem::unused(kind, name, file.resolved_path.display(), reason);
            items.push(item.with_remedy("review and trust it with `drover policy trust`"));
        }
    }
    items
}
