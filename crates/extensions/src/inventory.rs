//! The inventory of a folder: every part of a person's set-up that was found, and whether a session there uses it.
//!
//! Each kind is listed by the code that loads it for a turn, so the two cannot disagree.

use std::sync::Arc;

use drover_protocol::{InventoryItem, PlaceQuery};
use drover_requests::{Error, Result};

use crate::Extensions;

impl Extensions {
    /// The items, by kind, and within a kind in the order in which they apply. It starts the MCP servers that are idle.
    pub async fn inventory(self: &Arc<Self>, place: &PlaceQuery) -> Result<Vec<InventoryItem>> {
        let (extension_set, Some((workspace, info))) = self.resolve_place(place).await? else {
            return Err(Error::invalid("no_place", "name a folder with `cwd`, or a session with `session_id`"));
        };
        let mut items = workspace.settings_inventory(&info).await?;
        items.extend(extension_set.server_inventory(&workspace, &info).await);
        items.extend(extension_set.skill_inventory(&workspace, &info).await?);
        items.extend(extension_set.plugin_inventory(&workspace, &info));
        items.extend(self.instruction_inventory(&workspace, &info).await?);
        items.extend(extension_set.hook_inventory(&workspace, &info).await);
        items.sort_by_key(|item| item.kind);
        Ok(items)
    }
}
