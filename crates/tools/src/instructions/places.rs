//! Where instructions are looked for, and under which names.
//!
//! In the `layout`, `root` is the top of this checkout, and `project` is that of the main one. `origin` is the user's
//! checkout that one of Drover's worktrees was made from, or else `root`. `home` is Drover's home.

use std::path::{Path, PathBuf};

use drover_exec::Lookup;
use drover_protocol::InstructionScope;

use super::{
    file::Machine,
    settings::Settings,
    sources::{InstructionSources, UserFolders},
};

pub(super) const AGENTS: &str = "AGENTS.md";
/// Codex reads this in place of the `AGENTS.md` beside it.
pub(super) const OVERRIDE: &str = "AGENTS.override.md";
pub(super) const LOCAL: &str = "CLAUDE.local.md";
const CLAUDE: &str = "CLAUDE.md";
/// What Claude Code reads in a project's folder, besides the names above. A slash ends the name of a folder of rules.
const IN_DOT_CLAUDE: [&str; 3] = [".claude/AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/"];
/// What it reads in its own folder.
const IN_CLAUDES_FOLDER: [&str; 2] = [CLAUDE, "rules/"];
const IN_MANAGED_FOLDER: [&str; 2] = [CLAUDE, ".claude/rules/"];
const MANAGED_FOLDER: &str = "/etc/claude-code";

/// One folder's instructions.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub machine: Machine,
    pub scope: InstructionScope,
    /// The folder that its files are about.
    pub folder: PathBuf,
    /// The first is in the folder itself. Any others add what a worktree lacks, from the checkouts that it comes from.
    pub lookups: Vec<Lookup>,
    /// The folder that its files and their imports must stay in. The user's own files have none.
    pub within: Option<PathBuf>,
    pub is_nested: bool,
    /// Whether it lies above the checkout, where other users may be able to write.
    pub is_above: bool,
    /// Whether the agent reads these files by itself.
    pub is_known: bool,
}

/// The places that are read before any call, the most general first.
pub(super) fn at_start(sources: &InstructionSources, settings: &Settings) -> Vec<Place> {
    let is_remote = sources.remote_environment.is_some();
    let server = if is_remote { Machine::Server } else { Machine::Workspace };
    let mut places = vec![managed(sources, server)];
    if is_remote {
        places.push(managed(sources, Machine::Workspace));
        places.extend(sources.user_folders_on_server().iter().flat_map(|folders| of_user(sources, folders, server)));
    }
    places.extend(of_user(sources, &sources.user_folders(), Machine::Workspace));
    let mut drovers = personal(sources, server, &sources.server.home, &[OVERRIDE, AGENTS, CLAUDE]);
    drovers.lookups[0].any_case = true;
    // No agent can write there, even if the workspace holds it.
    drovers.within = None;
    places.push(drovers);
    if !sources.is_main {
        return places;
    }

    let layout = &sources.layout;
    let users_checkout = if layout.origin.starts_with(&layout.home) { &layout.project } else { &layout.origin };
    // A worktree may lie in its main checkout, whose files it has versions of.
    let above = users_checkout.ancestors().skip(1).filter(|folder| !folder.starts_with(&layout.project));
    let within = sources.cwd().ancestors().take_while(|folder| folder.starts_with(&layout.root));
    let mut folders: Vec<_> = within.map(|folder| (folder, false)).chain(above.map(|folder| (folder, true))).collect();
    folders.reverse();
    for (folder, is_above) in folders {
        // Claude Code reads this one on its way up, even if `CLAUDE_CONFIG_DIR` names another.
        if folder == layout.user_home && folder.join(".claude") != sources.user_folders().claude {
            places.push(personal(sources, Machine::Workspace, &folder.join(".claude"), &IN_CLAUDES_FOLDER));
        }
        let mut place = of_project(sources, settings, folder);
        if is_above {
            place.within = Some(folder.to_owned());
            place.is_above = true;
        } else {
            place.lookups[0].any_case = true;
        }
        places.push(place);
    }
    places
}

/// A folder that the agent has begun to work in. Names count only in their usual case, since a `docs/agents.md` is
/// more likely a page about agents.
pub(super) fn nested(sources: &InstructionSources, settings: &Settings, folder: &Path) -> Place {
    Place { is_nested: true, ..of_project(sources, settings, folder) }
}

/// The paths on the workspace's machine where a file would speak for the user, whether or not one is there.
pub(super) fn users_paths(sources: &InstructionSources, settings: &Settings) -> Vec<PathBuf> {
    let folders = sources.user_folders();
    let mut places = of_user(sources, &folders, Machine::Workspace);
    // The home is above most projects.
    places.push(of_project(sources, settings, &folders.home));
    let lookups = places.iter().filter_map(|place| place.lookups.first());
    lookups.flat_map(|lookup| lookup.names.iter().map(|name| lookup.folder.join(name.trim_end_matches('/')))).collect()
}

/// The names in a project's folder. Those that Codex chooses among come first, in its order.
pub(super) fn project_names(fallback_names: &[String]) -> Vec<String> {
    let fallbacks = fallback_names.iter().map(String::as_str);
    let fallbacks = fallbacks.filter(|name| ![OVERRIDE, AGENTS, CLAUDE, LOCAL].contains(name));
    let names = [OVERRIDE, AGENTS].into_iter().chain(fallbacks).chain([CLAUDE]).chain(IN_DOT_CLAUDE).chain([LOCAL]);
    names.map(str::to_owned).collect()
}

/// Whether a name is one of those of which Codex reads only the first in a folder.
pub(super) fn is_alternative(name: &str) -> bool {
    ![CLAUDE, LOCAL].iter().chain(&IN_DOT_CLAUDE).chain(&IN_CLAUDES_FOLDER).any(|claudes| *claudes == name)
}

fn of_project(sources: &InstructionSources, settings: &Settings, folder: &Path) -> Place {
    // A repository can choose these names, and must not reach other folders' files with them.
    let is_in_checkout = folder.starts_with(&sources.layout.root);
    let mut names = project_names(if is_in_checkout { &settings.fallback_names } else { &[] });
    if folder == sources.layout.user_home {
        // In the home, `.claude` is the user's own.
        names.retain(|name| !IN_DOT_CLAUDE.contains(&name.as_str()));
    }
    let mut lookups = vec![Lookup { folder: folder.to_owned(), names: names.clone(), ..Lookup::default() }];
    if let Ok(below) = folder.strip_prefix(&sources.layout.root) {
        for top in sources.other_checkouts() {
            let lookup = Lookup { folder: top.join(below), ..Lookup::default() };
            lookups.push(Lookup { names: names.clone(), only_ignored_in: Some(top.to_owned()), ..lookup.clone() });
            lookups.push(Lookup { names: vec![LOCAL.to_owned()], ..lookup });
        }
    }
    let within = Some(sources.top_of(folder).unwrap_or(folder).to_owned());
    Place { scope: InstructionScope::Project, folder: folder.to_owned(), lookups, within, ..Place::default() }
}

fn managed(sources: &InstructionSources, machine: Machine) -> Place {
    Place {
        scope: InstructionScope::Managed,
        is_known: sources.own_reading.is_claude && machine == Machine::Workspace,
        ..personal(sources, machine, Path::new(MANAGED_FOLDER), &IN_MANAGED_FOLDER)
    }
}

fn of_user(sources: &InstructionSources, folders: &UserFolders, machine: Machine) -> Vec<Place> {
    let agent = sources.own_reading;
    let reads_home = agent.has_own_login && machine == Machine::Workspace;
    let place = |folder: &Path, names: &[&str], is_its_own: bool| Place {
        is_known: reads_home && is_its_own,
        ..personal(sources, machine, folder, names)
    };
    let mut places = vec![
        place(&folders.codex, &[OVERRIDE, AGENTS], agent.is_codex),
        place(&folders.claude, &IN_CLAUDES_FOLDER, agent.is_claude),
    ];
    if reads_home && agent.is_opencode {
        // Only opencode gets this one. It is read here because it is often a link to one of the others.
        places.push(place(&folders.opencode, &[AGENTS], true));
    }
    places
}

/// A folder of the user's own.
fn personal(sources: &InstructionSources, machine: Machine, folder: &Path, names: &[&str]) -> Place {
    let names = names.iter().map(|name| (*name).to_owned()).collect();
    // A variable may point into the repository, as a project's `.envrc` may have `CODEX_HOME` do.
    let is_in_repository = machine == Machine::Workspace && sources.is_in_repository(folder);
    Place {
        machine,
        scope: InstructionScope::User,
        folder: sources.cwd().to_owned(),
        lookups: vec![Lookup { folder: folder.to_owned(), names, ..Lookup::default() }],
        within: is_in_repository.then(|| sources.layout.root.clone()),
        ..Place::default()
    }
}
