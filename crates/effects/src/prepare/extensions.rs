//! What the model is told of skills and MCP servers.

use std::sync::Arc;

use drover_extensions::Kit;
use drover_protocol::{
    Declaration, Folder, LoadedSkill, RootCatalog, ShownRoot, Skill, SkillsRequested, SkillsUpdated,
};
use drover_requests::Result;
use drover_skills::{Listing, budget, list};
use drover_tools::allows;
use futures_util::future::join_all;
use serde_json::json;

use super::TurnPreparer;
use crate::transcript::ends;

const HEADING: &str = "Skills. When a task fits one, read it with the skill tool before you begin:\n";

const CONTEXT_IF_UNKNOWN: u64 = 128_000;
/// Some providers refuse more than 128 tools.
const MAX_DECLARED: usize = 100;
const MAX_INSTRUCTION_BYTES: usize = 2 << 10;

/// What a turn has from its MCP servers.
#[derive(Default)]
pub(super) struct Served {
    pub declarations: Vec<Declaration>,
    /// There are too many to declare.
    pub needs_search: bool,
    pub has_resources: bool,
    /// A line for each server.
    pub facts: String,
    pub warnings: Vec<String>,
}

impl TurnPreparer {
    pub(super) async fn served(&self, kit: &Kit, context_window: Option<u64>) -> Served {
        let allowed = self.factory.own.allowed_tools.as_deref();
        let withheld = Some(self.factory.own.lineage.withheld.as_slice());
        // One that the session cannot use is not worth waiting for.
        let is_of_use = |name: &str| {
            let is_its =
                |tool: &String| tool == "mcp_resource" || format!("{tool}__").starts_with(&format!("mcp__{name}__"));
            allowed.is_none_or(|allowed| allowed.iter().any(is_its))
        };
        let reached = kit.servers.iter().filter(|server| is_of_use(&server.spec().name)).map(async |server| {
            let connection = server.present().await?;
            Ok((connection.tools(true).await, connection))
        });
        let mut served = Served::default();
        for reached in join_all(reached).await {
            let (tools, connection) = match reached {
                Ok(reached) => reached,
                Err(why) => {
                    served.warnings.push(why);
                    continue;
                }
            };
            served.has_resources |= connection.offers("resources");
            served.facts +=
                format!("\nMCP server: {}. {}", connection.name, ends(&connection.instructions, MAX_INSTRUCTION_BYTES))
                    .trim_end();
            for tool in tools.iter().filter(|tool| allows(allowed, &tool.name) && !allows(withheld, &tool.name)) {
                let drover_mcp::Tool { name, description, parameters, read_only, .. } = tool.clone();
                let is_new = served.declarations.iter().take(MAX_DECLARED).all(|known| known.name != name);
                served.declarations.extend(is_new.then_some(Declaration { name, description, parameters, read_only }));
            }
        }
        // Schemas may take a tenth of the context, at four bytes a token.
        let room = context_window.unwrap_or(CONTEXT_IF_UNKNOWN).saturating_mul(4) / 10;
        served.needs_search =
            served.declarations.len() > MAX_DECLARED || json!(served.declarations).to_string().len() as u64 > room;
        if served.needs_search {
            served.declarations.clear();
        }
        served
    }

    /// Half of the budget is kept for the roots, if there are any.
    pub(super) fn catalog(&self, skills: &[Skill], context_window: Option<u64>) -> Listing {
        headed(HEADING, skills, budget(context_window) / if self.factory.own.roots.is_empty() { 1 } else { 2 })
    }

    /// `shown` are the roots that the model knows of, and `room` the bytes that are left for all roots.
    pub async fn brief(
        mut self,
        asked: SkillsRequested,
        shown: Vec<Folder>,
        room: usize,
    ) -> Result<(SkillsUpdated, Vec<String>)> {
        let (mut updated, mut warnings) = (SkillsUpdated::default(), Vec::new());
        let site = self.factory.site(&self.factory.own.environment).await?;
        let surveyed = self.factory.survey(&site).await?;
        let kit = self.factory.kit(Some(&surveyed)).await;
        let new =
            asked.roots.iter().filter(|root| self.factory.known.catalogs.iter().all(|catalog| catalog.root != **root));
        for (root, found) in join_all(new.map(async |root| (root.clone(), kit.discover_root(root).await))).await {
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
        Arc::make_mut(&mut self.factory.known.catalogs).extend(updated.discovered.iter().cloned());
        let kit = self.factory.kit(Some(&surveyed)).await;
        let tools = self.factory.tools(site, surveyed.ground, &kit).await?;
        let named = kit.skills().await;
        let mut rest = &named[kit.library().await.skills.len()..];
        for RootCatalog { root, skills } in self.factory.known.catalogs.iter() {
            let skills = rest.split_off(..skills.len()).unwrap_or_default();
            let text = (!shown.contains(root)).then(|| {
                let heading = format!("More skills, from {}:{}:\n", root.environment, root.path);
                headed(
                    &heading,
                    if self.factory.allows("skill") { skills } else { &[] },
                    room / self.factory.own.roots.len().max(1),
                )
            });
            if asked.roots.contains(root) {
                warnings.extend(text.as_ref().and_then(|listing| listing.warning.clone()));
                updated
                    .shown
                    .push(ShownRoot { root: root.clone(), text: text.map(|listing| tools.mask(&listing.text)) });
            }
        }
        for name in asked.names {
            let Some(Skill { name, .. }) = kit.find(&name).await else { continue };
            match tools.skill(&name, None, None, true).await {
                Ok(body) => updated.loaded.push(LoadedSkill { name, text: body.text }),
                Err(failure) => warnings.push(format!("the skill {name} cannot be brought in: {}", failure.text)),
            }
        }
        Ok((updated, warnings.iter().map(|text| tools.mask(text)).collect()))
    }
}

fn headed(heading: &str, skills: &[Skill], budget: usize) -> Listing {
    let Listing { text, warning } = list(skills, budget.saturating_sub(heading.len()));
    Listing { text: if text.is_empty() { text } else { format!("{heading}{}", text.trim_end()) }, warning }
}
