//! All that there is to be had in one place, at one moment.

use std::{path::PathBuf, sync::Arc};

use drover_config::{Hook, Hooks, LOCAL};
use drover_environments::{Project, Snapshot, WorkspaceInfo};
use drover_mcp::Server;
use drover_protocol::Variables;
use drover_tools::{Extras, WorkspaceAccess};

use super::{
    Extensions, SkillCache,
    plugins::Loaded,
    servers::{Declared, Origin},
};

/// Where a project's skills, commands and servers say that they are from.
pub(super) const PROJECT: &str = "project";

/// It is cheap to make: skills and commands are looked for only when they are asked for.
pub struct ExtensionSet {
    pub(super) extensions: Arc<Extensions>,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) plugins: Arc<[Arc<Loaded>]>,
    /// The environment, and the ground there.
    pub(super) place: Option<(String, WorkspaceAccess)>,
    /// If that is a worktree, the top of its main checkout.
    pub(super) main_checkout: Option<PathBuf>,
    /// If it is trusted as it stands.
    pub(super) project: Option<Arc<Project>>,
    pub(super) known: SkillCache,
    pub servers: Vec<Arc<Server>>,
    pub hooks: Vec<Hook>,
    /// What has been declared, and is left out.
    pub warnings: Vec<String>,
}

impl Extensions {
    /// With no place, it has what every session has.
    pub async fn extension_set(
        self: &Arc<Self>,
        snapshot: Arc<Snapshot>,
        place: Option<&WorkspaceInfo>,
        known: SkillCache,
    ) -> Arc<ExtensionSet> {
        let mut extension_set = ExtensionSet {
            extensions: self.clone(),
            snapshot,
            plugins: self.plugins.loaded(),
            place: place.map(|place| (place.environment.clone(), place.ground.clone())),
            main_checkout: place
                .filter(|place| place.layout.project != place.layout.root)
                .map(|place| place.layout.project.clone()),
            project: place.and_then(|place| place.project.clone()),
            known,
            servers: Vec::new(),
            hooks: Vec::new(),
            warnings: Vec::new(),
        };
        place.into_iter().for_each(|place| extension_set.add_servers(place));
        let is_new = |server: &Arc<Server>| extension_set.server(&server.spec().name).is_none();
        let shared: Vec<_> = self.servers.shared().into_iter().filter(is_new).collect();
        extension_set.servers.extend(shared);
        for Declared { name, origin, .. } in
            extension_set.plugins.clone().iter().flat_map(|plugin| &plugin.bundle.servers)
        {
            if let Some(other) = extension_set
                .server(name)
                .map(|server| server.spec().source.clone())
                .filter(|other| *other != origin.source)
            {
                extension_set.warnings.push(format!(
                    "the MCP server {name} of the plugin {} is hidden by that of {other}",
                    origin.source
                ));
            }
        }
        // After the servers, since looking for a skill asks them.
        let Hooks { hooks, warnings } = extension_set.find_hooks(place).await;
        extension_set.hooks = hooks;
        extension_set.warnings.extend(warnings);
        Arc::new(extension_set)
    }
}

impl ExtensionSet {
    fn add_servers(&mut self, place: &WorkspaceInfo) {
        let Some(project) = place.project.as_ref().filter(|project| !project.servers.is_null()) else { return };
        let folder = place.layout.project.clone();
        let variables = Variables::from([("CLAUDE_PROJECT_DIR".to_owned(), folder.display().to_string())]);
        let mut declared = Declared::all(&project.servers, &Origin { source: PROJECT.into(), folder, variables });
        // It would run on the server's machine, among other files than it was written for.
        let is_stranded = |declared: &mut Declared| {
            place.environment != LOCAL && declared.server.as_ref().is_ok_and(|server| server.command.is_some())
        };
        self.warnings.extend(declared.extract_if(.., is_stranded).map(|Declared { name, .. }| {
            format!(".mcp.json: the MCP server {name} is a program in another environment, and is not started")
        }));
        self.servers = self.extensions.servers.of_project(&project.trust, declared);
    }

    /// Puts a plugin's folders into a text of that plugin's.
    pub(super) fn fill_in(&self, source: &str, text: &str) -> String {
        let variables = self
            .plugins
            .iter()
            .filter(|plugin| plugin.bundle.name == source)
            .flat_map(|plugin| &plugin.bundle.variables);
        variables.fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${{{name}}}"), value))
    }

    pub(super) fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.spec().name == name)
    }

    /// Drover's own folder of this name, and then other agents' in the user's home, each with its source.
    pub(super) fn own_folders(&self, name: &str, others: &[&str]) -> Vec<(String, PathBuf)> {
        let user = self.extensions.workspaces.keyring.variables.get("HOME").map(PathBuf::from);
        let others = user
            .iter()
            .flat_map(|home| others.iter().map(move |other| ("user".to_owned(), home.join(other).join(name))));
        [("drover".to_owned(), self.extensions.home.join(name))].into_iter().chain(others).collect()
    }

    pub fn extras(
        self: &Arc<Self>,
        allowed: Option<Vec<String>>,
        withheld: Vec<String>,
        jobs: Vec<drover_protocol::CommandDetached>,
    ) -> Extras {
        let (servers, hooks) = (self.servers.clone(), self.session_hooks());
        Extras { servers, hooks, skills: self.clone(), allowed, withheld, jobs, local: self.snapshot.local.clone() }
    }
}
