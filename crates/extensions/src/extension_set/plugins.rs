//! What the installed plugins give a turn besides their skills, commands, servers and hooks.

use drover_config::{KeySource, LOCAL};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_protocol::InventoryItem;

use super::ExtensionSet;
use crate::plugins::PluginReport;

const ROOT_VARIABLE: &str = "DROVER_PLUGIN_ROOT";

impl ExtensionSet {
    pub(crate) fn plugin_inventory(&self, _workspace: &Workspace, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        self.plugin_report().inventory(info)
    }

    /// Adds the warnings about plugins, and gives their hooks the sensitive options, which can be set at any time.
    pub(super) fn complete_plugins(&mut self, info: Option<&WorkspaceInfo>) {
        for warning in self.plugin_report().warnings(info) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        let secret = |name: &str| self.snapshot.settings.key(&KeySource::Variable(name.to_owned()));
        for plugin in self.plugins.iter() {
            let root = plugin.contents.variables.get(ROOT_VARIABLE);
            for hook in self.hooks.iter_mut().filter(|hook| hook.source.folders.get(ROOT_VARIABLE) == root) {
                plugin.contents.options.give_secrets(hook, secret);
            }
        }
    }

    /// Puts each plugin's `bin` at the end of the `PATH` of a workspace's commands, where it hides no other program.
    pub fn add_plugin_programs(&self, workspace: &mut Workspace) {
        let variables = workspace.variables.as_mut().filter(|_| workspace.environment == LOCAL);
        let Some(search_path) = variables.and_then(|variables| variables.get_mut("PATH")) else { return };
        *search_path += &self.plugin_search_path();
    }

    /// The plugins' `bin` folders, each after a colon.
    pub(super) fn plugin_search_path(&self) -> String {
        let folders = self.plugins.iter().filter_map(|plugin| plugin.contents.programs.as_ref());
        folders.map(|folder| format!(":{}", folder.display())).collect()
    }

    fn plugin_report(&self) -> PluginReport<'_> {
        PluginReport { plugins: &self.extensions.plugins, loaded: &self.plugins, settings: &self.snapshot.settings }
    }
}
