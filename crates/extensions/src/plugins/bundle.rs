//! What a plugin's folder holds, by Drover's layout or by Claude Code's.
//!
//! An `Origin` says which plugin declares a program, and where that starts. `gather` finds and reads files under some
//! folders.

use std::{
    fs,
    path::{Path, PathBuf},
};

use drover_config::{Hook, HookPlacement, HookSource, Hooks, Service};
use drover_exec::{FileFilter, Gather, files::gather};
use drover_protocol::{InventoryItem, Variables};
use drover_skills::Document;
use serde_json::Value;

use super::{
    index::IndexEntry,
    json::{items, members},
    left_out::{self, LeftOut},
    manifest::{Dependency, MANIFEST, Manifest},
    options::Options,
};
use crate::{
    launcher::{DeclaredServer, Origin},
    markdown::{command_name, front_matter_hooks},
};

/// The most that is read of a skill's or a role's file.
const MAX_FILE_BYTES: usize = 256 << 10;

/// The content of a plugin.
#[derive(Clone, Default)]
pub(crate) struct PluginContents {
    pub name: String,
    pub version: Option<String>,
    pub description: String,
    pub skills: Vec<PathBuf>,
    pub commands: Vec<PathBuf>,
    pub roles: Vec<PathBuf>,
    pub workflows: Vec<PathBuf>,
    pub servers: Vec<DeclaredServer>,
    pub hooks: Vec<Hook>,
    /// The inventory's line for each of its hooks that is not run.
    pub unused_hooks: Vec<InventoryItem>,
    /// Warnings about those hooks.
    pub warnings: Vec<String>,
    /// The variables that name its folders, such as `DROVER_PLUGIN_ROOT`, and those of its options.
    pub variables: Variables,
    pub services: Vec<(String, Service, Origin)>,
    /// Its `bin`, which goes at the end of commands' `PATH`.
    pub programs: Option<PathBuf>,
    pub options: Options,
    pub(super) dependencies: Vec<Dependency>,
    /// What it declares that Drover does not use, apart from hooks.
    pub(super) left_out: Vec<LeftOut>,
    /// Whether it depends on other plugins, or has parts of a kind that Drover lacks. So it is a plugin even if it has
    /// nothing else.
    pub(super) has_other_parts: bool,
}

impl PluginContents {
    /// Reads a plugin's folder. Each plugin may keep data in a folder of its name within `data`.
    pub(super) fn read(folder: &Path, entry: &IndexEntry, data: &Path) -> Result<Self, String> {
        let mut manifest = Manifest::read(folder, entry.listing.as_ref())?;
        // It was approved with those folders, and nothing of it changes until it is upgraded.
        manifest.keeps_usual_folders = entry.has_old_layout();
        let options = Options::new(&manifest, &entry.name, &entry.options);
        let mut variables = options.variables();
        for agent in ["DROVER", "CLAUDE"] {
            for (what, path) in [("ROOT", folder.to_owned()), ("DATA", data.join(&entry.name))] {
                variables.insert(format!("{agent}_PLUGIN_{what}"), path.display().to_string());
            }
        }
        // A folder among the `commands` may be a skill's.
        let (more_skills, mut commands): (Vec<_>, Vec<_>) = manifest
            .replacing_paths("commands")?
            .into_iter()
            .partition(|path| path.join(drover_skills::ENTRY).is_file());
        commands.extend(manifest.named_commands_folder());
        commands.push(folder.join("prompts"));
        let dependencies = manifest.dependencies();
        let unsupported = left_out::unsupported_parts(&manifest);
        let mut contents = Self {
            name: entry.name.clone(),
            version: manifest.text("version").map(str::to_owned),
            description: manifest.text("description").unwrap_or_default().to_owned(),
            skills: [manifest.skills()?, more_skills].concat(),
            commands,
            roles: manifest.replacing_paths("agents")?,
            workflows: [vec![folder.join("workflows")], manifest.named_paths("workflows")?].concat(),
            variables,
            // A `PATH` cannot hold a folder with a colon in its name.
            programs: Some(folder.join("bin")).filter(|bin| bin.is_dir() && !bin.to_string_lossy().contains(':')),
            options,
            has_other_parts: !unsupported.is_empty() || !dependencies.is_empty(),
            dependencies,
            left_out: [unsupported, left_out::overlooked_parts(&manifest, &entry.submodules)].concat(),
            ..Self::default()
        };
        contents.read_programs(&manifest)?;
        contents.read_hooks(&manifest)?;
        Ok(contents)
    }

    /// Reads its MCP servers and its services.
    fn read_programs(&mut self, manifest: &Manifest) -> Result<(), String> {
        let origin =
            Origin { source: self.name.clone(), folder: manifest.folder.to_owned(), variables: self.variables.clone() };
        for (name, entry) in members(&manifest.own, "mcp") {
            let server =
                drover_config::McpServer::check_name(name).and_then(|()| drover_config::McpServer::read(entry));
            let server = server.map_err(|why| format!("{MANIFEST}: mcp.{name}: {why}"))?;
            self.servers.push(DeclaredServer { name: name.clone(), server: Ok(server), origin: origin.clone() });
        }
        for (name, entry) in members(&manifest.own, "services") {
            let service = Service::read(entry).map_err(|why| format!("{MANIFEST}: services.{name}: {why}"))?;
            self.services.push((name.clone(), service, origin.clone()));
        }
        let declared = items(&manifest.claude, "mcpServers").iter();
        let declared = declared.filter(|item| !item.as_str().is_some_and(left_out::is_bundle));
        let mut of_claude = Vec::<DeclaredServer>::new();
        for mut document in documents(manifest, ".mcp.json", declared)? {
            self.options.fill(&mut document);
            for server in DeclaredServer::all(&document, &origin) {
                // Of two with one name, Claude Code takes the later.
                of_claude.retain(|earlier| earlier.name != server.name);
                of_claude.push(server);
            }
        }
        for declared in of_claude {
            match declared.server {
                Ok(_) => self.servers.push(declared),
                Err(why) => self.left_out.push(LeftOut::new(format!("MCP server {}", declared.name), why)),
            }
        }
        Ok(())
    }

    fn read_hooks(&mut self, manifest: &Manifest) -> Result<(), String> {
        let source = self.hook_source();
        let mut found = Hooks::default();
        for document in documents(manifest, "hooks/hooks.json", items(&manifest.claude, "hooks").iter())? {
            found.add(Hooks::read(&document, &source));
        }
        let mut added = Hooks::default();
        for item in items(&manifest.added, "hooks") {
            added.add(Hooks::read(&manifest.held_or_named(item)?, &source));
        }
        // The hooks that a marketplace's entry has for an event take the place of the plugin's own.
        for hook in found.hooks.extract_if(.., |hook| added.has(hook.moment)) {
            let reason = "its entry in the marketplace has other hooks for that event";
            self.left_out.push(LeftOut::new(format!("hook {}", hook.label), reason));
        }
        found.add(added);
        self.hooks = found.hooks;
        self.unused_hooks = found.unused;
        self.warnings = found.warnings;
        Ok(())
    }

    /// A line for each program that the plugin would run and each address that it would call, for a person to approve.
    pub fn describe_programs(&self) -> Vec<String> {
        let enabled = self.servers.iter().filter(|declared| declared.is_enabled());
        let servers = enabled.filter_map(|DeclaredServer { name, server, .. }| {
            Some(format!("MCP server {name}: {}", server.as_ref().ok()?.describe()))
        });
        let services = self.services.iter().map(|(name, service, _)| format!("service {name}: {}", service.describe()));
        let hooks = self.hooks.iter().filter_map(|hook| describe(hook, ""));
        servers.chain(services).chain(hooks).chain(self.hooks_in_front_matter()).collect()
    }

    /// A placeholder for a plugin that cannot be read. It may have had a hook that blocks calls, so its hooks count as
    /// unreadable, and not as absent.
    pub fn unreadable(name: &str, why: &str) -> Self {
        let mut contents = Self { name: name.to_owned(), ..Self::default() };
        contents.hooks = Hooks::unreadable(&contents.hook_source(), why).hooks;
        contents
    }

    fn hook_source(&self) -> HookSource {
        let name = format!("the plugin {}", self.name).trim_end().to_owned();
        HookSource { name, placement: HookPlacement::Server, folders: self.variables.clone() }
    }

    /// Describes the hooks of its skills, commands and roles.
    fn hooks_in_front_matter(&self) -> Vec<String> {
        let kinds = [
            ("skill", &self.skills, FileFilter::Named(drover_skills::ENTRY.into())),
            ("command", &self.commands, FileFilter::Ending(vec![".md".into()])),
            ("role", &self.roles, FileFilter::Ending(vec![".md".into()])),
        ];
        let mut lines = Vec::new();
        for (kind, places, wanted) in kinds {
            let found = gather(&Gather {
                start_paths: places.clone(),
                wanted,
                max_file_bytes: MAX_FILE_BYTES,
                front_matter: true,
            });
            for file in found.files {
                let declared = Document::parse(&file.bytes).ok().and_then(|document| front_matter_hooks(&document));
                // `command_name` turns a path into a name, so `review/SKILL.md` gives `review:skill`.
                let owner = format!(" of the {kind} {}", command_name(&file).trim_end_matches(":skill"));
                let hooks = Hooks::read(&declared.unwrap_or_default(), &self.hook_source()).hooks;
                lines.extend(hooks.iter().filter_map(|hook| describe(hook, &owner)));
            }
        }
        lines
    }

    /// A line for each of its skills, commands, roles, workflows, programs and options.
    pub fn describe_features(&self) -> Vec<String> {
        let find = |places: &[PathBuf], wanted| {
            gather(&Gather { start_paths: places.to_vec(), wanted, max_file_bytes: 0, front_matter: false }).files
        };
        let skills = find(&self.skills, FileFilter::Named(drover_skills::ENTRY.into())).into_iter();
        let skills =
            skills.filter_map(|file| Some(format!("skill {}", file.resolved_path.parent()?.file_name()?.display())));
        let kinds = [
            ("command /", &self.commands, &[".md"][..]),
            ("role ", &self.roles, &[".md"]),
            ("workflow ", &self.workflows, &[".yaml", ".yml"]),
        ];
        let files = kinds.into_iter().flat_map(|(kind, places, endings)| {
            let found = find(places, FileFilter::Ending(endings.iter().map(ToString::to_string).collect()));
            found.into_iter().map(move |file| format!("{kind}{}", command_name(&file)))
        });
        let programs = self.programs.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut programs: Vec<_> = programs.map(|file| format!("program {}", file.file_name().display())).collect();
        programs.sort();
        skills.chain(files).chain(programs).chain(self.options.describe()).collect()
    }
}

/// A line about a hook. `None` for a hook that is not run.
fn describe(hook: &Hook, owner: &str) -> Option<String> {
    let env: String = hook.env.iter().map(|(name, value)| format!(" [with {name}={value:?}]")).collect();
    Some(format!("hook for {:?}{owner}: {}{env}", hook.moment, hook.program.as_ref().ok()?))
}

/// The usual file, and those that the manifest names or holds, each once.
fn documents<'a>(
    manifest: &Manifest,
    usual: &str,
    more: impl Iterator<Item = &'a Value>,
) -> Result<Vec<Value>, String> {
    let mut all = vec![manifest.document(usual)?];
    for item in more {
        let found = manifest.held_or_named(item)?;
        if !all.contains(&found) {
            all.push(found);
        }
    }
    Ok(all)
}
