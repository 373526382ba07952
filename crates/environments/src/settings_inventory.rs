//! The inventory of a workspace's permission rules, and of the settings that Drover does not follow.

use std::path::Path;

use drover_protocol::{InventoryItem, InventoryKind, Rule};
use drover_requests::Result;

use crate::{
    unfollowed_settings,
    workspace::{Workspace, WorkspaceInfo},
};

impl Workspace {
    /// Every rule in the settings of the project, Claude Code and Codex, and the keys that Drover does not follow.
    pub async fn settings_inventory(&self, info: &WorkspaceInfo) -> Result<Vec<InventoryItem>> {
        let mut items = self.own_rule_items(info).await;
        items.extend_from_slice(&info.restricting_items);
        items.extend(info.claude_allow_rules.inventory(info.access.policy_context.has_sandbox));
        let in_effect = info.claude_settings.iter().filter(|settings| !settings.is_superseded);
        items.extend(in_effect.flat_map(unfollowed_settings::of_claude));
        let codex_home = unfollowed_settings::codex_home(self.variables.as_ref(), &info.layout.user_home);
        let folders: Vec<_> = self
            .cwd()
            .ancestors()
            .take_while(|folder| folder.starts_with(&info.layout.root))
            .map(Path::to_owned)
            .collect();
        let of_codex = unfollowed_settings::of_codex(&self.executor, &codex_home, &folders).await;
        items.extend(of_codex.map_err(|error| self.executor_error(error))?);
        Ok(items)
    }

    /// The inventory of the rules in the project's `.drover/config.toml`, or why its files cannot be read.
    async fn own_rule_items(&self, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let origin = &info.layout.origin;
        let rules = match self.project(&info.layout).await {
            Ok(project) => project.map(|project| project.trust.rules).unwrap_or_default(),
            Err(error) => {
                let item =
                    InventoryItem::unused(InventoryKind::Setting, "the project's files", origin.display(), error);
                return vec![item.with_remedy("fix that, then run `drover policy trust`")];
            }
        };
        let source = origin.join(".drover/config.toml");
        let item = |rule: &Rule| {
            if info.access.policy_context.rules.contains(rule) {
                return InventoryItem::used(InventoryKind::Permission, rule, source.display());
            }
            InventoryItem::unused(InventoryKind::Permission, rule, source.display(), "it is not trusted yet")
                .with_remedy("read it with `drover policy trust`")
        };
        rules.iter().map(item).collect()
    }
}
