//! What the model is told of skills and MCP servers.
//!
//! The *budget* here is how many bytes of the prompt the list of skills may take. The *library* is the session's skills
//! apart from those of its roots. A root's *catalog* is the list of its skills, which the session keeps from when it
//! first saw that root. `withheld` are the tools that a role has taken away.

use std::sync::Arc;

use drover_extensions::ExtensionSet;
use drover_protocol::{
    Declaration, Expansion, Folder, Invoker, LoadedSkill, RootCatalog, ShownRoot, Skill, SkillsRequested, SkillsUpdated,
};
use drover_requests::Result;
use drover_skills::{Listing, budget, list};
use drover_tools::{Expanded, ExpansionError, Tools, allows};
use futures_util::future::join_all;
use serde_json::json;

use super::TurnPreparer;
use crate::transcript::head_and_tail;

const HEADING: &str = "Skills. When a task fits one, read it with the skill tool before you begin:\n";

const CONTEXT_IF_UNKNOWN: u64 = 128_000;
/// The most MCP tools that are declared to the model. Some providers refuse more than 128 tools in all.
const MAX_DECLARED: usize = 100;
const MAX_INSTRUCTION_BYTES: usize = 2 << 10;

/// The tools and the instructions that a turn gets from its MCP servers.
#[derive(Default)]
pub(super) struct McpTools {
    pub declarations: Vec<Declaration>,
    /// Whether there are too many tools to declare, so that the model must search for them.
    pub needs_search: bool,
    pub has_resources: bool,
    /// Text for the system prompt: a line for each server, with its instructions.
    pub facts: String,
    pub warnings: Vec<String>,
}

impl TurnPreparer {
    /// Connects to the MCP servers that the session may use, and collects their tools.
    pub(super) async fn mcp_tools(&self, extension_set: &ExtensionSet, context_window: Option<u64>) -> McpTools {
        let allowed = self.factory.session_settings.allowed_tools.as_deref();
        let withheld = Some(self.factory.session_settings.lineage.withheld.as_slice());
        // A server that the session cannot use is not worth waiting for.
        let is_of_use = |name: &str| {
            let needs_server =
                |tool: &String| tool == "mcp_resource" || format!("{tool}__").starts_with(&format!("mcp__{name}__"));
            allowed.is_none_or(|allowed| allowed.iter().any(needs_server))
        };
        let reached =
            extension_set.servers.iter().filter(|server| is_of_use(&server.spec().name)).map(async |server| {
                let connection = server.connection_for_turn().await?;
                let wants_fresh_list = true;
                let checked = connection.check_listings(drover_mcp::LIST_AGAIN_AFTER);
                let (tools, ()) = tokio::join!(connection.tools(wants_fresh_list), checked);
                Ok((tools, connection))
            });
        let mut mcp_tools = McpTools { warnings: extension_set.untrusted_server_files().await, ..McpTools::default() };
        for reached in join_all(reached).await {
            let (tools, connection) = match reached {
                Ok(reached) => reached,
                Err(why) => {
                    mcp_tools.warnings.push(why);
                    continue;
                }
            };
            if let Some(problem) = connection.listing_problem() {
                mcp_tools.warnings.push(format!("the MCP server {} works only partly: {problem}", connection.name));
            }
            mcp_tools.has_resources |= connection.offers("resources");
            mcp_tools.facts += format!(
                "\nMCP server: {}. {}",
                connection.name,
                head_and_tail(&connection.instructions, MAX_INSTRUCTION_BYTES)
            )
            .trim_end();
            // `allows` says whether a list covers a tool, and `None` covers all. So the second test is "not withheld".
            for tool in tools.iter().filter(|tool| allows(allowed, &tool.name) && !allows(withheld, &tool.name)) {
                let drover_mcp::Tool { name, description, parameters, read_only, .. } = tool.clone();
                let is_new = mcp_tools.declarations.iter().take(MAX_DECLARED).all(|known| known.name != name);
                if is_new {
                    mcp_tools.declarations.push(Declaration { name, description, parameters, read_only });
                }
            }
        }
        for warning in &mut mcp_tools.warnings {
            *warning = extension_set.mask_server_text(warning);
        }
        // Schemas may take a tenth of the context, at four bytes a token.
        let room = context_window.unwrap_or(CONTEXT_IF_UNKNOWN).saturating_mul(4) / 10;
        mcp_tools.needs_search = mcp_tools.declarations.len() > MAX_DECLARED
            || json!(mcp_tools.declarations).to_string().len() as u64 > room;
        if mcp_tools.needs_search {
            mcp_tools.declarations.clear();
        }
        mcp_tools
    }

    /// The list of skills for the prompt. Half of the budget is kept for the roots, if there are any.
    pub(super) fn catalog(&self, skills: &[Skill], context_window: Option<u64>) -> Listing {
        let whole_budget = budget(context_window);
        let has_roots = !self.factory.session_settings.roots.is_empty();
        list_under_heading(HEADING, skills, if has_roots { whole_budget / 2 } else { whole_budget })
    }

    /// Lists the skills of further folders (roots), and loads the skills that a message names.
    ///
    /// `shown` are the roots that the model knows of, and `room` the bytes that are left for all roots.
    pub async fn load_skills(
        mut self,
        asked: SkillsRequested,
        shown: Vec<Folder>,
        room: usize,
    ) -> Result<(SkillsUpdated, Vec<String>)> {
        let mut updated = SkillsUpdated::default();
        let mut warnings = Vec::new();
        let workspace = self.factory.main_workspace().await?;
        let info = self.factory.probe(&workspace).await?;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        let new_roots = asked
            .roots
            .iter()
            .filter(|root| self.factory.turn_cache.skills.catalogs.iter().all(|catalog| catalog.root != **root));
        for (root, found) in
            join_all(new_roots.map(async |root| (root.clone(), extension_set.discover_root(root).await))).await
        {
            match found {
                Ok(found) => {
                    warnings.extend(found.warnings);
                    updated.discovered.push(RootCatalog { root, skills: found.skills });
                }
                Err(why) => {
                    warnings.push(format!("the skills of {}:{} cannot be listed: {why}", root.environment, root.path))
                }
            }
        }
        Arc::make_mut(&mut self.factory.turn_cache.skills.catalogs).extend(updated.discovered.iter().cloned());
        let extension_set = self.factory.extension_set(Some(&info)).await;
        let tools = self.factory.tools(workspace, info.access, &extension_set).await?;
        // All skills under their unique names: the library's first, and then each root's in the order of the catalogs.
        let named = extension_set.skills().await;
        let mut rest = &named[extension_set.library().await.skills.len()..];
        for RootCatalog { root, skills } in self.factory.turn_cache.skills.catalogs.iter() {
            let skills = rest.split_off(..skills.len()).unwrap_or_default();
            if !asked.roots.contains(root) {
                continue;
            }
            // A root that the model knows of is not listed again.
            let mut text = None;
            if !shown.contains(root) {
                let heading = format!("More skills, from {}:{}:\n", root.environment, root.path);
                let offered = if self.factory.allows("skill") { skills } else { &[] };
                let share = room / self.factory.session_settings.roots.len().max(1);
                let listing = list_under_heading(&heading, offered, share);
                warnings.extend(listing.warning);
                text = Some(tools.mask(&listing.text));
            }
            updated.shown.push(ShownRoot { root: root.clone(), text });
        }
        expand_all(&tools, asked, &mut updated, &mut warnings).await;
        Ok((updated, warnings.iter().map(|text| tools.mask(text)).collect()))
    }
}

/// Fills in the skills that the turn's messages ask for, and looks for the files that they name.
async fn expand_all(tools: &Tools, asked: SkillsRequested, updated: &mut SkillsUpdated, warnings: &mut Vec<String>) {
    let mut files = tools.existing_files(&asked.files).await;
    let mut seen = Vec::new();
    for invocation in &asked.invocations {
        let Expanded { mut expansion, warnings: more } = match tools.expand_skill(invocation).await {
            Ok(expanded) => expanded,
            // Most words after a `$` name no skill.
            Err(ExpansionError::Unknown(_)) if invocation.by != Invoker::Command => continue,
            Err(ExpansionError::Unknown(why) | ExpansionError::Unusable(why)) => {
                warnings.push(format!("the skill {} cannot be loaded: {why}", invocation.name));
                continue;
            }
        };
        let name = expansion.name.clone().unwrap_or_default();
        // A message may name one skill in several ways.
        if invocation.by != Invoker::Command && seen.contains(&name) {
            continue;
        }
        seen.push(name.clone());
        warnings.extend(more);
        if expansion.fork.is_none() {
            files.append(&mut expansion.files);
        }
        if expansion.is_only_text() {
            updated.loaded.push(LoadedSkill { name, text: expansion.text() });
        } else {
            updated.expansions.push(*expansion);
        }
    }
    let mut named = std::collections::HashSet::new();
    files.retain(|file| named.insert((file.path.clone(), file.offset, file.limit)));
    if !files.is_empty() {
        updated.expansions.push(Expansion { files, ..Expansion::default() });
    }
}

fn list_under_heading(heading: &str, skills: &[Skill], budget: usize) -> Listing {
    let Listing { text, warning } = list(skills, budget.saturating_sub(heading.len()));
    Listing { text: if text.is_empty() { text } else { format!("{heading}{}", text.trim_end()) }, warning }
}
