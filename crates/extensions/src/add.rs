//! Copying skills into Drover's home.

use std::{fs, path::Path};

use drover_config::LOCAL;
use drover_protocol::{NewSkills, SkillList};
use drover_requests::{Error, Result};
use drover_skills::ENTRY;

use super::{Extensions, library::Library, source::place};

impl Extensions {
    /// A clash refuses them all. Each arrives whole, or not at all.
    pub async fn add_skills(&self, new: NewSkills) -> Result<SkillList> {
        let fetched = self.fetcher.fetch(&new.source, new.revision.as_deref(), new.path.as_deref()).await?;
        let places = vec![("drover".to_owned(), fetched.folder.clone())];
        let found = Library::discover(&self.environments.snapshot().local, LOCAL, places, None).await;
        let Library { mut skills, mut warnings, .. } = found.map_err(Error::Internal)?;
        warnings.iter_mut().for_each(|text| *text = text.replace(&*fetched.folder.to_string_lossy(), "."));
        if skills.is_empty() {
            let why = warnings.first().cloned().unwrap_or_else(|| format!("no folder there has a {ENTRY}"));
            return Err(Error::invalid("no_skills", format!("{} has no skill: {why}", new.source)));
        }
        // Repositories often hold a copy for each agent.
        let mut seen = std::collections::HashSet::new();
        let root = fetched.folder.to_string_lossy();
        let repeats = skills.extract_if(.., |skill| !seen.insert(skill.name.clone()));
        warnings.extend(repeats.map(|skill| {
            format!("{} is left out, since another skill there has its name", skill.entry.replace(&*root, "."))
        }));
        let folder = self.home.join("skills");
        if let Some(taken) = skills.iter().find(|skill| !new.replace && folder.join(&skill.name).exists()) {
            let detail = format!(
                "there is a skill {} in {} already; say so if it is to be replaced",
                taken.name,
                folder.display()
            );
            return Err(Error::Conflict { code: "skill_exists", detail });
        }
        let moved = tokio::task::spawn_blocking(move || {
            for skill in &mut skills {
                let (entry, to, old) = (
                    Path::new(&skill.entry),
                    folder.join(&skill.name),
                    fetched.staging.path().join(format!("old-{}", skill.name)),
                );
                let has_old = new.replace && fs::rename(&to, &old).is_ok();
                if let Err(error) = place(entry.parent().unwrap_or(entry), &to) {
                    drop(has_old.then(|| fs::rename(&old, &to)));
                    return Err(Error::internal(format_args!("cannot write {}: {error}", to.display())));
                }
                skill.entry = to.join(entry.file_name().unwrap_or_default()).display().to_string();
            }
            Ok(SkillList { items: skills, warnings, ..SkillList::default() })
        });
        moved.await.map_err(Error::internal)?
    }
}
