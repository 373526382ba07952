//! Copying skills into Drover's home.
//!
//! The files are first fetched into a staging folder. `ENTRY` is the name of a skill's main file, `SKILL.md`.
//!
//! A skill's `entry` is the path of that file.

use std::{fs, path::Path};

use drover_config::LOCAL;
use drover_protocol::{NewSkills, SkillList};
use drover_requests::{Error, Result};
use drover_skills::ENTRY;

use super::{Extensions, extension_set::library::SkillLibrary, source::move_durably};

impl Extensions {
    /// Copies the skills from a folder or a repository. If any name is in use, none is copied. Each skill arrives
    /// whole, or not at all.
    pub async fn add_skills(&self, new: NewSkills) -> Result<SkillList> {
        let fetched = self.fetcher.fetch(&new.source, new.revision.as_deref(), new.path.as_deref()).await?;
        // A place is a folder to search, with the source that its skills are listed under. `local` is the executor of
        // the server's own machine, and `LOCAL` is that environment's id.
        let places = vec![("drover".to_owned(), fetched.folder.clone())];
        let found = SkillLibrary::discover(&self.environments.snapshot().local, LOCAL, places, None).await;
        let SkillLibrary { mut skills, mut warnings, .. } = found.map_err(Error::Internal)?;
        for warning in &mut warnings {
            *warning = warning.replace(&*fetched.folder.to_string_lossy(), ".");
        }
        if skills.is_empty() {
            let why = warnings.first().cloned().unwrap_or_else(|| format!("no folder in it contains a {ENTRY}"));
            return Err(Error::invalid("no_skills", format!("{} has no skill: {why}", new.source)));
        }
        // Repositories often hold a copy for each agent.
        let mut seen = std::collections::HashSet::new();
        let root = fetched.folder.to_string_lossy();
        let repeats = skills.extract_if(.., |skill| !seen.insert(skill.name.clone()));
        for skill in repeats {
            let entry = skill.entry.replace(&*root, ".");
            warnings.push(format!("{entry} was skipped because another skill there has the same name"));
        }
        let folder = self.home.join("skills");
        if let Some(taken) = skills.iter().find(|skill| !new.replace && folder.join(&skill.name).exists()) {
            let detail = format!(
                "a skill named {} already exists in {}; remove it first, or replace it with --replace",
                taken.name,
                folder.display()
            );
            return Err(Error::Conflict { code: "skill_exists", detail });
        }
        let moved = tokio::task::spawn_blocking(move || {
            for skill in &mut skills {
                let entry = Path::new(&skill.entry);
                let to = folder.join(&skill.name);
                let old = fetched.staging.path().join(format!("old-{}", skill.name));
                let has_old = new.replace && fs::rename(&to, &old).is_ok();
                if let Err(error) = move_durably(entry.parent().unwrap_or(entry), &to) {
                    if has_old {
                        drop(fs::rename(&old, &to));
                    }
                    return Err(Error::internal(format_args!("cannot write {}: {error}", to.display())));
                }
                skill.entry = to.join(entry.file_name().unwrap_or_default()).display().to_string();
            }
            Ok(SkillList { items: skills, warnings, ..SkillList::default() })
        });
        moved.await.map_err(Error::internal)?
    }
}
