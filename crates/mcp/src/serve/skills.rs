//! Drover's own skills, by the Skills extension. Those that other MCP servers have listed are not passed on.

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_protocol::{Authority, PlaceQuery, Skill, SkillList, SkillPackage};
use drover_skills::ENTRY;
use percent_encoding::percent_decode_str;
use rmcp::{ErrorData, model};
use serde_json::{Value, json};

use super::McpFrontEnd;
use crate::skills::encode;

impl McpFrontEnd {
    fn place(&self) -> PlaceQuery {
        PlaceQuery { cwd: self.cwd.clone(), authority: Some(Authority::Host), ..PlaceQuery::default() }
    }

    async fn skills(&self, packages: bool) -> Result<SkillList, ErrorData> {
        let listed = self.client.skills(&PlaceQuery { packages, ..self.place() }).await;
        listed.map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    pub(super) async fn manifests(&self) -> Result<Vec<model::Skill>, ErrorData> {
        Ok(self.skills(true).await?.packages.iter().filter_map(manifest).collect())
    }

    pub(super) async fn manifest(&self, skill: &Skill) -> Option<model::Skill> {
        manifest(&self.client.skill(&skill.name, &self.place()).await.ok()?)
    }

    /// The skill that a URI is in, and the path within it.
    pub(super) async fn find(&self, uri: &str) -> Result<(Skill, String), ErrorData> {
        let inside = |skill: Skill| Some((uri.strip_prefix(&root(&skill))?, skill));
        let found = self.skills(false).await?.items.into_iter().filter_map(inside).min_by_key(|(path, _)| path.len());
        let (path, skill) = found.ok_or_else(|| ErrorData::invalid_params(format!("there is no skill {uri}"), None))?;
        Ok((skill, percent_decode_str(path).decode_utf8_lossy().into_owned()))
    }

    pub(super) async fn content(&self, uri: &str) -> Option<Value> {
        let (skill, path) = self.find(uri).await.ok()?;
        Some(match String::from_utf8(self.client.skill_file(&skill.name, &path, &self.place()).await.ok()?) {
            Ok(text) => {
                json!({"uri": uri, "mimeType": if path.ends_with(".md") { "text/markdown" } else { "text/plain" }, "text": text})
            }
            Err(binary) => {
                json!({"uri": uri, "mimeType": "application/octet-stream", "blob": BASE64_STANDARD.encode(binary.as_bytes())})
            }
        })
    }
}

/// `None` for one that the extension's stricter rules would refuse.
fn manifest(found: &SkillPackage) -> Option<model::Skill> {
    let root = root(&found.skill);
    let files = found
        .files
        .iter()
        .map(|file| json!({"uri": root.clone() + &encode(&file.path), "digest": file.digest, "size": file.size}));
    let manifest =
        json!({"uri": root.clone() + ENTRY, "frontmatter": found.front_matter, "resources": files.collect::<Value>()});
    serde_json::from_value::<model::Skill>(manifest).ok().filter(|manifest| manifest.validate().is_ok())
}

/// The extension wants the last folder to be the skill's own name, so a source goes before it.
fn root(skill: &Skill) -> String {
    format!("skill://{}/", encode(&skill.name.replace(':', "/")))
}
