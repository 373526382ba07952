//! The hooks in the front matter of roles, skills and commands.
//!
//! A skill's `entry` is the path of its `SKILL.md` (`ENTRY`), and `Authority::Host` means that it is from the user's, a
//! plugin's or the project's folders. The `library` is the skills that have been found, with their hooks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use drover_config::{HookEvent, HookPlacement, HookSource, Hooks};
use drover_environments::WorkspaceInfo;
use drover_protocol::{Authority, Lineage, RoleHooks, Skill};
use drover_skills::{Document, ENTRY};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ExtensionSet, PROJECT, USER, claude_hooks::OwnSettings};
use crate::markdown::{command_name, front_matter_hooks};

/// The key under which a turn's cache has the hooks of all commands. No skill's entry is like it.
const COMMANDS_KEY: &str = "";

/// The `hooks` of a command's file.
#[derive(Serialize, Deserialize)]
struct CommandHooks {
    /// The name that it is listed under.
    name: String,
    /// Its name by its file, which a skill or another command may have taken.
    own_name: String,
    source: String,
    hooks: Value,
}

/// The roles and skills that a session uses, with those that its ancestors had when they started it.
#[derive(Default)]
pub struct RolesAndSkillsInUse {
    pub skills: BTreeSet<String>,
    roles: Vec<RoleHooks>,
    /// If the session is a child, the name of its own role.
    pub(super) own_role: Option<String>,
}

impl RolesAndSkillsInUse {
    /// `skills` are those that the session itself has brought in.
    pub fn new<'a>(lineage: &'a Lineage, skills: impl Iterator<Item = &'a String>) -> Self {
        let own_role = lineage.role_name.clone().unwrap_or_else(|| "general-purpose".to_owned());
        Self {
            skills: skills.chain(&lineage.skills).cloned().collect(),
            roles: lineage.role_hooks.clone(),
            own_role: (!lineage.ancestors.is_empty()).then_some(own_role),
        }
    }
}

impl ExtensionSet {
    /// The hooks of the roles, skills and commands that the session uses.
    pub(super) async fn hooks_in_use(&self, workspace: &WorkspaceInfo) -> Hooks {
        let mut found = Hooks::default();
        for role in &self.cache.in_use.roles {
            let mut of_role = self.hooks_of_role(role, workspace);
            // An ancestor's hooks for calls apply to its descendants, or it could hand what they forbid to a child.
            if self.cache.in_use.own_role.as_ref() != Some(&role.role) {
                of_role.hooks.retain(|hook| hook.moment.matched_field() == Some("tool_name"));
            }
            found.add(of_role);
        }
        found.add(self.hooks_of_used_skills(workspace).await);
        for name in &self.cache.in_use.skills {
            found.add(self.hooks_of_used_command(name, workspace).await);
        }
        found
    }

    /// Whether a skill or a command, which the model may use at any time, has such a hook.
    pub(super) async fn has_hook_in_front_matter(&self, moment: HookEvent) -> bool {
        let source = HookSource::new("", HookPlacement::Session);
        let commands = self.command_hooks().await;
        let mut documents = self.library().await.hooks.values().chain(commands.iter().map(|command| &command.hooks));
        documents.any(|document| Hooks::read(document, &source).has(moment))
    }

    /// The hooks of every role, skill and command, each after the words that say when they are in force.
    pub(super) async fn all_front_matter_hooks(&self, workspace: &WorkspaceInfo) -> Vec<(&'static str, Hooks)> {
        const ONCE_USED: &str = "from its first use in a session";
        let mut all = Vec::new();
        for role in self.roles().await.map(|(roles, _)| roles).unwrap_or_default() {
            all.extend(
                role.role_hooks().map(|hooks| ("in a child with that role", self.hooks_of_role(&hooks, workspace))),
            );
        }
        for skill in self.skills().await {
            let hooks = if skill.authority != Authority::Host {
                self.hooks_of_remote_skill(&skill).await
            } else if skill.source == PROJECT {
                self.hooks_of_project_skill(&skill.name, Some(&skill), workspace).await
            } else {
                self.hooks_of_installed_skill(&skill).await
            };
            all.push((ONCE_USED, hooks));
        }
        for command in self.command_hooks().await {
            all.push((ONCE_USED, self.hooks_of_command(&command)));
        }
        all
    }

    /// The commands that have hooks. Their files are read once in a turn.
    async fn command_hooks(&self) -> Vec<CommandHooks> {
        let read = async || {
            let files = self.command_files().await.map_err(|error| error.to_string())?;
            let with_hooks = files.into_iter().filter_map(|command| {
                let hooks = front_matter_hooks(&Document::parse(&command.file.bytes).ok()?)?;
                let own_name = command_name(&command.file);
                Some(CommandHooks { name: command.name, own_name, source: command.source, hooks })
            });
            Ok::<_, String>(Some(json!(with_hooks.collect::<Vec<_>>())))
        };
        let cached = self.cache.remote_hooks(COMMANDS_KEY);
        let listed = cached.get_or_try_init(read).await.ok().and_then(Option::as_ref);
        listed.and_then(|listed| Vec::deserialize(listed).ok()).unwrap_or_default()
    }

    /// An agent must not be rid of a command's guard by taking its name for a skill, or by editing the project's files.
    async fn hooks_of_used_command(&self, name: &str, workspace: &WorkspaceInfo) -> Hooks {
        let mut found = Hooks::default();
        for command in self.command_hooks().await {
            let qualified = format!("{}:{}", command.source.to_lowercase(), command.own_name);
            let is_plugins = self.plugin_folders(&command.source).is_some();
            if command.name == name || qualified == name || (command.own_name == name && !is_plugins) {
                found.add(self.hooks_of_command(&command));
            }
        }
        let own_name = name.strip_prefix("project:").unwrap_or(name);
        if self.project.is_none()
            && let Some(trusted) =
                workspace.trust.as_ref().and_then(|trust| trust.skill_hooks.get(&format!("/{own_name}")))
        {
            found.add(Hooks::read(
                trusted,
                &HookSource::new(format!("the command /{own_name}"), HookPlacement::Session),
            ));
        }
        found
    }

    /// As with skills, only a plugin's run with no sandbox.
    fn hooks_of_command(&self, command: &CommandHooks) -> Hooks {
        let mut source = HookSource::new(format!("the command /{}", command.own_name), HookPlacement::Session);
        if let Some(folders) = self.plugin_folders(&command.source) {
            source.placement = HookPlacement::Server;
            source.folders.clone_from(folders);
        }
        Hooks::read(&command.hooks, &source)
    }

    pub(super) fn hooks_of_role(&self, role: &RoleHooks, workspace: &WorkspaceInfo) -> Hooks {
        let placement = if role.source == PROJECT { HookPlacement::Session } else { HookPlacement::Server };
        let folders = self.plugin_folders(&role.source).cloned().unwrap_or_default();
        let mut found =
            Hooks::read(&role.hooks, &HookSource { name: format!("the role {}", role.role), placement, folders });
        // A role is a child's, and a child's stop has an event of its own.
        for hook in found.hooks.iter_mut().filter(|hook| hook.moment == HookEvent::Stop) {
            hook.moment = HookEvent::SubagentStop;
        }
        // Like those of the user's settings, the hooks in `~/.claude/agents` were written for Claude Code.
        if role.source == USER {
            OwnSettings::of(workspace).confine(&mut found, &self.search_path_of_hooks());
        }
        ignore_once(&mut found);
        found
    }

    async fn hooks_of_used_skills(&self, workspace: &WorkspaceInfo) -> Hooks {
        let mut found = Hooks::default();
        // By the name that each is listed under. One that has gone may still have trusted hooks.
        let mut used = BTreeMap::new();
        for name in &self.cache.in_use.skills {
            let skill = self.find_skill(name).await;
            let unqualified = || name.strip_prefix("project:").unwrap_or(name).to_owned();
            used.insert(skill.as_ref().map_or_else(unqualified, |skill| skill.name.clone()), skill);
        }
        for (name, skill) in used {
            match skill {
                Some(skill) if skill.authority != Authority::Host => {
                    found.add(self.hooks_of_remote_skill(&skill).await)
                }
                Some(skill) if skill.source != PROJECT => found.add(self.hooks_of_installed_skill(&skill).await),
                skill => {
                    found.add(self.hooks_of_project_skill(&name, skill.as_ref(), workspace).await);
                    // An agent must not be rid of a guard by writing a skill that takes the name.
                    let hidden =
                        self.library().await.skills.iter().filter(|other| {
                            other.source != PROJECT && other.name == format!("{}:{name}", other.source)
                        });
                    for other in hidden {
                        found.add(self.hooks_of_installed_skill(other).await);
                    }
                }
            }
        }
        found
    }

    /// The hooks of a project's skill, as they were trusted. `skill` is `None` if it has been deleted since.
    async fn hooks_of_project_skill(&self, name: &str, skill: Option<&Skill>, workspace: &WorkspaceInfo) -> Hooks {
        let source = skill_source(name, skill);
        let library = self.library().await;
        let written = skill.and_then(|skill| library.hooks.get(&skill.entry));
        match (workspace.trust.as_ref().and_then(|trust| trust.skill_hooks.get(name)), written) {
            (Some(trusted), _) => {
                let mut found = Hooks::read(trusted, &source);
                if written != Some(trusted) {
                    let advice = "so the version that you trusted still runs; review and trust the new one with `drover \
                         policy trust`";
                    found.warnings.push(format!("the hooks of the skill {name} have changed, {advice}"));
                }
                found
            }
            (None, Some(written)) => {
                // Forbidden hooks do not run, and the calls that they would guard ask a person instead.
                Hooks::read(written, &source)
                    .forbidden("they are not trusted", "review and trust them with `drover policy trust`")
            }
            (None, None) => Hooks::default(),
        }
    }

    /// The hooks of a user's or a plugin's skill. A person has seen a plugin's hooks before installing it. Nobody need
    /// have seen another skill's, so those are sandboxed.
    async fn hooks_of_installed_skill(&self, skill: &Skill) -> Hooks {
        let Some(document) = self.library().await.hooks.get(&skill.entry) else { return Hooks::default() };
        let mut source = skill_source(&skill.name, Some(skill));
        if let Some(folders) = self.plugin_folders(&skill.source) {
            source.placement = HookPlacement::Server;
            source.folders.extend(folders.clone());
        }
        Hooks::read(document, &source)
    }

    /// The hooks of a skill from a root or an MCP server, marked as forbidden. They never run, so a skill that cannot
    /// be read counts as having none.
    async fn hooks_of_remote_skill(&self, skill: &Skill) -> Hooks {
        let read = async || front_matter_hooks(&Document::parse(&self.read_file(skill, ENTRY).await.ok()?).ok()?);
        let document = self.cache.remote_hooks(&skill.entry).get_or_init(read).await.clone();
        let why = format!("a skill from {} cannot have hooks", skill.source);
        Hooks::read(&document.unwrap_or_default(), &skill_source(&skill.name, None))
            .forbidden(&why, "install it with `drover skills add`")
    }
}

fn skill_source(name: &str, skill: Option<&Skill>) -> HookSource {
    let mut source = HookSource::new(format!("the skill {name}"), HookPlacement::Session);
    if let Some(folder) = skill.and_then(|skill| Path::new(&skill.entry).parent()) {
        source.folders.insert("CLAUDE_SKILL_DIR".to_owned(), folder.display().to_string());
    }
    source
}

/// As in Claude Code, only the hooks of skills and commands have `once`.
pub(super) fn ignore_once(found: &mut Hooks) {
    for hook in found.hooks.iter_mut().filter(|hook| hook.is_once) {
        hook.is_once = false;
        hook.remarks.push("its `once` is ignored, because that works only in a skill or a command".to_owned());
    }
}
