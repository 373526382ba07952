//! A server's skills: by the Skills extension (SEP-2640), or as the older resources of the type `mcp/skill`.
//!
//! A skill's *entry* is the URI of its `SKILL.md`. Its *manifest*, which only the extension has, lists its front matter
//! and its files' digests.
//!
//! A `Heading` is a skill's name and description, and whether it is `manual`: used only when a person names it.
//! `Authority::Orchestrator` marks a skill as coming from an MCP server.
//!
//! A manifest's resources are `SkillResources::Files`, each with its digest, or `Dynamic`, which lists none.

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_protocol::{Authority, Skill, SkillFile};
use drover_skills::{Document, ENTRY, Heading};
use percent_encoding::percent_decode_str;
use rmcp::model::{self, SKILLS_EXTENSION_ID, SkillResources};
use serde_json::{Value, json};

use crate::{Connection, skill_cache::Catalog};

const MAX_SKILLS: usize = 1000;
const MAX_PAGES: usize = 10;
const MAX_FILE_BYTES: usize = 4 << 20;

impl Connection {
    /// The server's skills, and warnings about them. A listing that fails is tried again the next time.
    pub async fn skills(&self) -> (Vec<Skill>, Vec<String>) {
        match self.catalog().await {
            Ok(catalog) => (catalog.skills.iter().map(|(skill, _)| skill.clone()).collect(), catalog.warnings.clone()),
            Err(why) => (Vec::new(), vec![why]),
        }
    }

    async fn catalog(&self) -> Result<&Catalog, String> {
        let list = async || {
            let listed: Vec<Listed> = if self.capabilities["extensions"][SKILLS_EXTENSION_ID].is_object() {
                let manifests = self.list_pages("skills/list", "skills", MAX_PAGES).await?;
                manifests.into_iter().map(from_manifest).collect()
            } else if self.offers("resources") {
                let resources = self.list_pages("resources/list", "resources", MAX_PAGES).await?;
                resources.iter().filter(|found| found["mimeType"] == "mcp/skill").map(from_resource).collect()
            } else {
                Vec::new()
            };
            let mut catalog = Catalog::default();
            if listed.len() > MAX_SKILLS {
                catalog.warnings.push(format!("only {MAX_SKILLS} skills of the MCP server {} are used", self.name));
            }
            for found in listed.into_iter().take(MAX_SKILLS) {
                match found {
                    Ok((Heading { name, description, manual }, entry, manifest)) => {
                        let authority = Authority::Orchestrator;
                        let source = self.name.clone();
                        catalog.skills.push((
                            Skill { name, description, authority, source, entry, environment: None, manual },
                            manifest,
                        ));
                    }
                    Err(why) => {
                        catalog.warnings.push(format!("a skill of the MCP server {} is left out: {why}", self.name))
                    }
                }
            }
            Ok(catalog)
        };
        let catalog = self.skill_cache.catalog.get_or_try_init(list).await;
        catalog.map_err(|why: crate::Failure| {
            format!("the skills of the MCP server {} cannot be listed: {why}", self.name)
        })
    }

    async fn manifest(&self, entry: &str) -> Result<Option<&model::Skill>, String> {
        let found = self.catalog().await?.skills.iter().find(|(skill, _)| skill.entry == entry);
        Ok(found.ok_or_else(|| format!("the MCP server {} no longer lists this skill", self.name))?.1.as_ref())
    }

    pub async fn skill_files(&self, entry: &str) -> Result<Vec<SkillFile>, String> {
        let Some(SkillResources::Files(files)) = self.manifest(entry).await?.map(|manifest| &manifest.resources) else {
            return Ok(Vec::new());
        };
        Ok(files
            .iter()
            .map(|file| SkillFile { path: path_within(entry, &file.uri), size: file.size, digest: file.digest.clone() })
            .collect())
    }

    /// Reads a file of a skill, and checks it against the manifest. `path` has no `..` in it.
    pub async fn read_skill(&self, entry: &str, path: &str) -> Result<Vec<u8>, String> {
        let manifest = self.manifest(entry).await?;
        let uri = match manifest.map(|manifest| &manifest.resources) {
            Some(SkillResources::Files(files)) => files
                .iter()
                .find(|file| path_within(entry, &file.uri) == path)
                .ok_or_else(|| format!("the skill has no file {path}"))?
                .uri
                .clone(),
            _ => folder_uri(entry).to_owned() + &percent_encode_path(path),
        };
        if let Some(bytes) = self.skill_cache.reads.lock().get(&uri) {
            return Ok(bytes);
        }
        let contents = self.read(&uri).await.map_err(|why| format!("{uri} cannot be read: {why}"))?;
        let content = contents.as_array().into_iter().flatten().find(|content| content["uri"] == uri);
        let content = content.ok_or_else(|| format!("the MCP server {} sent something other than {uri}", self.name))?;
        let bytes = match (content["text"].as_str(), content["blob"].as_str()) {
            (Some(text), _) => text.into(),
            (_, blob) => {
                BASE64_STANDARD.decode(blob.unwrap_or_default()).map_err(|_| format!("{uri} is not valid base64"))?
            }
        };
        if bytes.len() > MAX_FILE_BYTES {
            return Err(format!("{uri} is larger than {MAX_FILE_BYTES} bytes"));
        }
        if let Some(Err(why)) = manifest.map(|manifest| verify(manifest, &uri, &bytes)) {
            // The skill may simply have been edited since it was listed.
            let now = self
                .request("skills/get", json!({"uri": entry}), None)
                .await
                .ok()
                .and_then(|mut got| from_manifest(got["skill"].take()).ok()?.2);
            let has_digests = |now: &model::Skill| now.uri == entry && now.resources != SkillResources::Dynamic;
            now.filter(has_digests).and_then(|now| verify(&now, &uri, &bytes).ok()).ok_or(why)?;
        }
        self.skill_cache.reads.lock().offer(&uri, &bytes);
        Ok(bytes)
    }
}

/// A listed skill's name and description, its entry and its manifest; or why it is left out.
type Listed = Result<(Heading, String, Option<model::Skill>), String>;

fn from_manifest(listed: Value) -> Listed {
    let skill: model::Skill = serde_json::from_value(listed).map_err(|error| error.to_string())?;
    skill.validate().map_err(|error| error.to_string())?;
    let front = serde_json::from_value(json!(skill.frontmatter)).unwrap_or_default();
    let heading =
        Heading::of(&Document { front, ..Document::default() }, skill.name()).map_err(|fault| fault.at(&skill.uri))?;
    Ok((heading, skill.uri.clone(), Some(skill)))
}

fn from_resource(resource: &Value) -> Listed {
    let uri = resource["uri"].as_str().unwrap_or_default().trim_end_matches('/');
    let about = &resource["_meta"];
    let is_skill_address = uri.starts_with("skill://") && !uri.contains(['?', '#']);
    let name = if is_skill_address { about["skill_name"].as_str() } else { None };
    let name = name.ok_or_else(|| format!("{uri} needs a skill:// address and _meta.skill_name"))?;
    let name = about["plugin_name"].as_str().map_or_else(|| name.to_owned(), |plugin| format!("{plugin}:{name}"));
    Ok((Heading::new(&name, resource["description"].as_str().unwrap_or_default()), format!("{uri}/{ENTRY}"), None))
}

fn verify(manifest: &model::Skill, uri: &str, bytes: &[u8]) -> Result<(), String> {
    if let SkillResources::Files(files) = &manifest.resources {
        let file = files.iter().find(|file| file.uri == uri).ok_or("the skill no longer has that file")?;
        file.verify(bytes).map_err(|error| format!("it is not what the server listed, so it is not used: {error}"))?;
    }
    if uri == manifest.uri
        && !Document::parse(bytes).is_ok_and(|document| Value::Object(document.front) == json!(manifest.frontmatter))
    {
        return Err("its front matter is not what the server listed, so it is not used".to_owned());
    }
    Ok(())
}

/// The address of a skill's folder, with its last slash.
fn folder_uri(entry: &str) -> &str {
    entry.strip_suffix(ENTRY).unwrap_or(entry)
}

fn path_within(entry: &str, uri: &str) -> String {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    decode(uri).strip_prefix(&*decode(folder_uri(entry))).unwrap_or_default().to_owned()
}

/// Percent-encodes a path, so that no server can take a part of it for `..`, a query or a fragment.
pub(crate) fn percent_encode_path(path: &str) -> String {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
    percent_encoding::utf8_percent_encode(path, KEPT).to_string()
}
