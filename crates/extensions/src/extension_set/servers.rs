//! Chooses the MCP servers of one workspace.
//!
//! Of several with one name, the first in this order is used: the session's own, the user's for this project, those of
//! `.mcp.json` from the nearest file outwards, the user's for all projects, and the plugins'.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_config::{LOCAL, McpServer};
use drover_environments::WorkspaceInfo;
use drover_exec::digest;
use drover_mcp::Server;
use drover_protocol::{InventoryItem, InventoryKind};
use drover_tools::{Masker, secrets_among};

use super::{ExtensionSet, PROJECT, TRUST_IT};
use crate::{
    launcher::{DeclaredServer, Origin},
    server_launch::{Code, Launch, NeedsTrust, Planner, SESSION, SETTINGS, SessionFolder},
    servers::Basis,
};

pub(super) const TRUST_REMEDY: &str = "review and trust it with `drover policy trust`";

/// What has become of each declared server.
#[derive(Default)]
pub(super) struct ServerChoice {
    /// An item for each. It says nothing yet of the health of one that is in use.
    pub items: Vec<InventoryItem>,
    /// The servers of the user's or a plugin's that run the project's code, and so need its trust.
    pub borrowers: Vec<Borrower>,
    /// The names of the servers that start in this folder only if the project is trusted.
    pub needing_trust: Vec<String>,
    /// The names by which Claude Code or Codex would know the servers that are in use, or that wait for trust.
    agents_names: Vec<String>,
    /// The names of the servers that work in another folder until the project is trusted.
    kept_away: Vec<String>,
    /// The hash of the project's trust, if that holds.
    project_hash: Option<String>,
    /// The command lines whose scripts a sandboxed command must not change.
    command_lines: Vec<String>,
    /// The values that a client has given to the session's own servers, and that must be masked.
    secrets: Vec<String>,
    /// The folders that may have a `.mcp.json`, apart from the top of the project. The nearest is first.
    pub other_folders: Vec<PathBuf>,
    /// The project's trusted hashes of such files and of borrowers.
    pub trusted: std::collections::BTreeMap<String, String>,
}

pub(super) struct Borrower {
    pub name: String,
    pub source: String,
    pub command_line: String,
    pub hash: String,
}

/// A declared server that a workspace may come to use.
pub(super) struct Candidate {
    pub declared: DeclaredServer,
    /// Where it is declared, for a person.
    pub place: String,
    pub basis: Basis,
    pub belongs_to_project: bool,
    /// Why the person has turned it off here, if they have.
    pub turned_off: Option<String>,
}

impl Candidate {
    fn unused(&self, reason: impl ToString) -> InventoryItem {
        InventoryItem::unused(InventoryKind::Server, &self.declared.name, &self.place, reason)
    }

    fn runs_program(&self) -> bool {
        self.declared.server.as_ref().is_ok_and(|server| server.command.is_some() || server.headers_helper.is_some())
    }
}

/// The workspace's working folder, and the same folder in the user's checkout.
pub(super) fn session_folder(workspace: &WorkspaceInfo) -> SessionFolder {
    let layout = &workspace.layout;
    let cwd = workspace.access.policy_context.workspace.first().unwrap_or(&layout.root).clone();
    let below_top = cwd.strip_prefix(&layout.root).unwrap_or(Path::new(""));
    SessionFolder { in_checkout: layout.origin.components().chain(below_top.components()).collect(), cwd }
}

impl ExtensionSet {
    pub(super) async fn choose_servers(&mut self, workspace: Option<&WorkspaceInfo>) {
        let (for_project, for_all): (Vec<_>, Vec<_>) =
            self.users_candidates(workspace).into_iter().partition(|candidate| candidate.belongs_to_project);
        let mut candidates = Vec::new();
        if let Some(workspace) = workspace {
            // Once the files at the top have changed, it is not known which servers they turn off, so none is trusted.
            let trust = workspace.trust.as_ref().filter(|trust| workspace.project.is_some() || trust.hash.is_empty());
            self.server_choice.trusted = trust.map(|trust| trust.servers.clone()).unwrap_or_default();
            self.server_choice.project_hash = trust.map(|trust| trust.hash.clone());
            let in_checkout = session_folder(workspace).in_checkout;
            let folders = in_checkout.ancestors().filter(|folder| *folder != workspace.layout.origin);
            self.server_choice.other_folders = folders.map(Path::to_owned).collect();
            candidates.extend(self.sessions_candidates(workspace));
            candidates.extend(for_project);
            candidates.extend(self.trusted_files_candidates(workspace).await);
        }
        candidates.extend(for_all);
        for candidate in candidates {
            let item = self.consider(candidate, workspace);
            self.server_choice.items.push(item);
        }
        if !self.server_choice.kept_away.is_empty() {
            self.warnings.push(format!(
                "these MCP servers might run this project's code, so they work outside its folder: {}; {TRUST_IT}",
                self.server_choice.kept_away.join(", ")
            ));
        }
    }

    fn sessions_candidates(&mut self, workspace: &WorkspaceInfo) -> Vec<Candidate> {
        let Some(given) = &workspace.session_servers else { return Vec::new() };
        self.server_choice.secrets = given.secrets();
        let origin = Origin { source: SESSION.into(), ..self.extensions.servers.users_origin() };
        let candidate = |(name, entry): (&String, _)| Candidate {
            declared: DeclaredServer { name: name.clone(), server: McpServer::read(entry), origin: origin.clone() },
            place: "the session's editor".to_owned(),
            basis: Basis { session: Some(given.session.clone()), ..Basis::default() },
            belongs_to_project: false,
            turned_off: None,
        };
        given.declared.servers.iter().map(candidate).collect()
    }

    /// The servers of the settings and the plugins.
    fn users_candidates(&self, workspace: Option<&WorkspaceInfo>) -> Vec<Candidate> {
        let candidate = |mut declared: DeclaredServer| {
            let source = declared.origin.source.clone();
            let place =
                if source == SETTINGS { format!("[mcp.{}] in the settings", declared.name) } else { source.clone() };
            let basis = Basis { entry: Some((source, declared.name.clone())), ..Basis::default() };
            let server = declared.server.clone().unwrap_or_default();
            let project = workspace.and_then(|workspace| self.project_among(&server.projects, workspace));
            let turned_off = if project.is_none() && !server.projects.is_empty() {
                Some(format!("it is only for {}", server.projects.join(", ")))
            } else {
                let is_off = workspace.is_some_and(|it| self.project_among(&server.disabled_in, it).is_some());
                is_off.then(|| "`disabled_in` turns it off in this project".to_owned())
            };
            declared.name = server.name.unwrap_or(declared.name);
            let belongs_to_project = project.is_some();
            declared.origin.folder = project.unwrap_or(declared.origin.folder);
            Candidate { declared, place, basis, belongs_to_project, turned_off }
        };
        self.extensions.servers.declared_by_user().into_iter().map(candidate).collect()
    }

    /// The folder of the user's checkout that one of `projects` stands for, if the workspace is in any of them.
    pub(super) fn project_among(&self, projects: &[String], workspace: &WorkspaceInfo) -> Option<PathBuf> {
        let layout = &workspace.layout;
        projects.iter().filter(|_| workspace.environment == LOCAL).find_map(|written| {
            let path = Path::new(written);
            let path = path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| layout.user_home.join(rest));
            let path = path.canonicalize().ok()?;
            if path == layout.project || path == layout.origin {
                return Some(layout.origin.clone());
            }
            let is_subfolder =
                path.starts_with(&layout.origin) && session_folder(workspace).in_checkout.starts_with(&path);
            is_subfolder.then_some(path)
        })
    }

    /// Puts a server to use unless something speaks against it, and says which it was.
    fn consider(&mut self, mut candidate: Candidate, workspace: Option<&WorkspaceInfo>) -> InventoryItem {
        let name = candidate.declared.name.clone();
        let source = candidate.declared.origin.source.clone();
        if let Some(reason) = &candidate.turned_off {
            return candidate.unused(reason);
        }
        if !candidate.declared.is_enabled() {
            return candidate.unused("it is turned off");
        }
        if let Some(other) = self.server(&name).map(|server| server.spec().source.clone()) {
            // To override one's own server is a choice, but a plugin counts on having its own.
            if [SETTINGS, PROJECT].contains(&source.as_str()) {
                return candidate.unused(format!("another server named {name}, from {other}, is used instead"));
            }
            self.warnings.push(format!(
                "the MCP server {name} of the plugin {source} is not used because one from {other} has the same \
                 name; rename that one"
            ));
            return candidate
                .unused(format!("another server named {name}, from {other}, is used instead"))
                .with_remedy("rename the other server");
        }
        let is_remote = workspace.is_some_and(|workspace| workspace.environment != LOCAL);
        if is_remote && candidate.belongs_to_project && candidate.runs_program() {
            // It would run on the server's machine, among other files than it was written for.
            let reason = "is a program in another environment, and is not started";
            self.warnings.push(format!(".mcp.json: the MCP server {name} {reason}"));
            return candidate.unused(format!("it {reason}")).with_remedy("start it there, and declare it by its `url`");
        }
        let folder = workspace.filter(|_| !is_remote).map(session_folder);
        let launch = self.plan(&candidate, folder.as_ref());
        // An agent that runs on another machine has that machine's programs, which are no copies of these.
        if !is_remote || !candidate.runs_program() {
            let is_plugins = self.plugin_folders(&source).is_some();
            self.server_choice.agents_names.push(if is_plugins {
                format!("plugin:{source}:{name}")
            } else {
                name.clone()
            });
        }
        if let Some(workspace) = workspace
            && !self.check_trust(&mut candidate, &launch.code, workspace)
        {
            let reason = "could run this project's code with no sandbox";
            self.warnings.push(format!("the MCP server {name} is not started because it {reason}; {TRUST_IT}"));
            return candidate.unused(format!("it {reason}")).with_remedy(TRUST_REMEDY);
        }
        self.servers.push(self.extensions.servers.get(&candidate.declared, candidate.basis.clone(), &launch));
        if let Some(workspace) = workspace {
            self.guard_code(&launch.code, workspace);
        }
        self.used_server_item(&candidate, &launch.code, folder.as_ref(), is_remote)
    }

    /// Whether a server has the trust that it needs in order to start. Notes that trust, so that its end stops the server.
    fn check_trust(&mut self, candidate: &mut Candidate, code: &Code, workspace: &WorkspaceInfo) -> bool {
        let choice = &mut self.server_choice;
        let project = workspace.access.project.clone();
        if let Some(need) = code.needs_trust {
            choice.needing_trust.push(candidate.declared.name.clone());
            candidate.basis.trust = choice.project_hash.clone().map(|hash| (project, hash));
            return choice.project_hash.is_some() || need == NeedsTrust::ToWorkThere;
        }
        if !code.is_borrowed_from_project {
            return true;
        }
        let borrower = borrower(&candidate.declared);
        let is_trusted = choice.trusted.get(&borrower.name) == Some(&borrower.hash);
        candidate.basis.trust = Some((project, borrower.hash.clone()));
        choice.borrowers.push(borrower);
        is_trusted
    }

    fn plan(&self, candidate: &Candidate, folder: Option<&SessionFolder>) -> Launch {
        let registry = &self.extensions.servers;
        let planner = Planner {
            launcher: &registry.launcher,
            settings: registry.launcher.secrets.settings(),
            home: &registry.home,
            declared: &candidate.declared,
            belongs_to_project: candidate.belongs_to_project,
            is_project_trusted: self.server_choice.project_hash.is_some(),
            folder,
        };
        planner.plan()
    }

    /// The item of a server that is in use, with any limit to that.
    fn used_server_item(
        &mut self,
        candidate: &Candidate,
        code: &Code,
        folder: Option<&SessionFolder>,
        is_remote: bool,
    ) -> InventoryItem {
        let name = &candidate.declared.name;
        let mut item = InventoryItem::used(InventoryKind::Server, name, &candidate.place);
        let mut limits = Vec::new();
        let waits_for_trust = code.needs_trust.is_some() && self.server_choice.project_hash.is_none();
        if let Some(elsewhere) = code.works_elsewhere.as_ref().filter(|_| waits_for_trust) {
            self.server_choice.kept_away.push(name.clone());
            limits.push(format!("it works in {}, because it might run this project's code", elsewhere.display()));
            let is_users = candidate.declared.origin.source == SETTINGS;
            let or_settle = format!(", or set its `cwd = {elsewhere:?}` if it needs no project");
            item = item.with_remedy(format!("{TRUST_IT}{}", if is_users { &or_settle } else { "" }));
        } else if let Some(elsewhere) = &code.works_elsewhere {
            let why = if code.moves_itself {
                "its command names that folder"
            } else {
                "it takes its code from the folder that it starts in"
            };
            let limit = format!("works in {} and not in the session's folder, because {why}", elsewhere.display());
            let has_projects_code = candidate.belongs_to_project || code.is_borrowed_from_project;
            if has_projects_code && folder.is_some_and(|folder| folder.cwd != folder.in_checkout) {
                self.warnings.push(format!(
                    "the MCP server {name} {limit}; its tools may act on that checkout and not on this worktree"
                ));
            }
            limits.push(format!("it {limit}"));
            if candidate.declared.origin.source == SETTINGS && !code.moves_itself {
                limits.push(
                    "to start it in the session's folder in trusted projects, set `cwd = \"${CLAUDE_PROJECT_DIR}\"`"
                        .into(),
                );
            }
        }
        let server = candidate.declared.server.as_ref();
        if is_remote && server.is_ok_and(|server| server.command.is_some()) {
            limits.push(
                "it runs on the machine of Drover's server, and does not see this environment's files".to_owned(),
            );
        }
        if let Some(keys) = server.ok().map(|server| &server.ignored_keys).filter(|keys| !keys.is_empty()) {
            limits.push(format!("Drover ignores its {}", keys.join(", ")));
        }
        item.reason = (!limits.is_empty()).then(|| limits.join("; "));
        item
    }

    /// Notes the code of a server that lies where the session's commands can write.
    fn guard_code(&mut self, code: &Code, workspace: &WorkspaceInfo) {
        let root = &workspace.layout.root;
        let lines = &mut self.server_choice.command_lines;
        for script in code.scripts.iter().filter_map(|script| script.strip_prefix(root).ok()) {
            lines.push(format!("./{}", script.display()));
        }
        lines.extend(code.command_line.iter().filter(|(_, folder)| folder == root).map(|(line, _)| line.clone()));
    }

    /// The command lines of the servers whose code is in the workspace. They run with no sandbox, so an agent must not
    /// rewrite their scripts.
    pub fn server_command_lines(&self) -> &[String] {
        &self.server_choice.command_lines
    }

    /// The servers that an external agent must leave to Drover, by the names that its own copies would have.
    pub fn servers_in_agents_terms(&self) -> Vec<String> {
        // Drover's own server for the agent has this name.
        self.server_choice.agents_names.iter().filter(|name| *name != "drover").cloned().collect()
    }

    /// The secrets that only this workspace's servers have: those from a client, and those that helpers have printed.
    fn server_secrets(&self) -> Vec<String> {
        let printed = self.servers.iter().flat_map(|server: &Arc<Server>| secrets_among(&server.printed_headers()));
        printed.chain(self.server_choice.secrets.clone()).collect()
    }

    /// The masker for what servers say, since a program may print the very key that it was given.
    pub(crate) fn server_masker(&self) -> Masker {
        let launcher = &self.extensions.servers.launcher;
        let mut secrets = launcher.keyring.secrets(&launcher.secrets.settings());
        secrets.others_answers.extend(self.server_secrets());
        secrets.apply(Some(launcher.keyring.variables.clone())).masker
    }

    pub fn mask_server_text(&self, text: &str) -> String {
        self.server_masker().mask(text)
    }
}

fn borrower(declared: &DeclaredServer) -> Borrower {
    let server = declared.server.clone().unwrap_or_default();
    let command_line = server.command.iter().chain(&server.args).cloned().collect::<Vec<_>>().join(" ");
    let source = declared.origin.source.clone();
    let hash = digest(format!("{source}\n{command_line}\n{}", server.cwd.unwrap_or_default()).as_bytes());
    Borrower { name: declared.name.clone(), source, command_line, hash }
}
