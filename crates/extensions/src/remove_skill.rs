//! Removing a skill from Drover's home.
//!
//! `ENTRY` is the name of a skill's main file, `SKILL.md`. A skill's `entry` is the path of that file.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_config::is_name;
use drover_protocol::{PlaceQuery, Skill};
use drover_requests::{Error, Result};
use drover_skills::ENTRY;

use super::Extensions;

/// The source that the skills in Drover's home are listed under.
const OWN_SOURCE: &str = "drover";

impl Extensions {
    /// Deletes a skill's folder in Drover's home. If that is a link, only the link is deleted.
    pub async fn remove_skill(self: &Arc<Self>, name: &str) -> Result<()> {
        let extension_set = self.extension_set_at(&PlaceQuery::default()).await?;
        let listed = extension_set.find_skill(name).await;
        let skills = self.home.join("skills");
        let name = name.to_owned();
        let removal = tokio::task::spawn_blocking(move || {
            let folder = match &listed {
                Some(skill) if skill.source == OWN_SOURCE => folder_of(&skills, Path::new(&skill.entry)),
                Some(_) => None,
                // A skill that is broken or turned off is in no list, and is named by its folder.
                None => folder_named(&skills, &name),
            };
            let Some(folder) = folder else { return Err(refusal(name, listed)) };
            if let Ok(target) = fs::read_link(&skills) {
                let detail = format!(
                    "cannot remove the skill {name}: {} is a link to {}, which other programs may use too; \
                     delete the skill there yourself",
                    skills.display(),
                    target.display()
                );
                return Err(Error::Conflict { code: "not_removable", detail });
            }
            fs::remove_dir_all(&folder)
                .map_err(|error| Error::internal(format_args!("cannot delete {}: {error}", folder.display())))
        });
        removal.await.map_err(Error::internal)?
    }
}

/// The folder or the link within `skills` that holds this entry.
fn folder_of(skills: &Path, entry: &Path) -> Option<PathBuf> {
    let entry = entry.canonicalize().ok()?;
    let folder = entry.parent()?.to_owned();
    let resolved_skills = skills.canonicalize().ok()?;
    if folder != resolved_skills && folder.starts_with(&resolved_skills) {
        return Some(folder);
    }
    let mut children = fs::read_dir(skills).ok()?.flatten().map(|child| child.path());
    children.find(|child| {
        child.join(entry.file_name().unwrap_or_default()).canonicalize().is_ok_and(|target| target == entry)
    })
}

fn folder_named(skills: &Path, name: &str) -> Option<PathBuf> {
    let name = name.strip_prefix(&format!("{OWN_SOURCE}:")).unwrap_or(name);
    let folder = skills.join(name);
    (is_name(name) && !name.starts_with('.') && folder.join(ENTRY).exists()).then_some(folder)
}

fn refusal(name: String, listed: Option<Skill>) -> Error {
    let Some(Skill { source, entry, .. }) = listed else { return Error::NotFound { what: "skill", id: name } };
    let advice = match source.as_str() {
        OWN_SOURCE | "user" => format!("it is not in a folder of its own in Drover's home; delete {entry} yourself"),
        _ => format!("it comes with {source}; remove that plugin or MCP server instead"),
    };
    Error::Conflict { code: "not_removable", detail: format!("cannot remove the skill {name}: {advice}") }
}
