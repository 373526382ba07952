//! The skills that the model is told of only when it works where they apply: those with `paths`, and those in the
//! `.claude/skills` of a folder below the working folder.
//!
//! They reach the model as a folder's instructions do, so each list is an [`InstructionFile`].

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use drover_exec::{Executor, FileFilter, Gather, Search};
use drover_protocol::{InstructionFile, Skill};
use drover_skills::{ENTRY, list};
use drover_tools::is_within_paths;

use super::{
    ExtensionSet, SkillCache,
    library::{NESTED_SKILLS, SkillLibrary, with_timeout},
};

/// How many folders one call can bring the skills of, and how many the inventory lists.
const MAX_FOLDERS: usize = 256;
/// How many folders without skills are remembered in one turn.
const MAX_REMEMBERED: usize = 8192;
/// The most bytes of one list.
const MAX_LIST_BYTES: usize = 8000;
/// How many nested skills the inventory looks for.
const MAX_HITS: usize = 1000;

impl SkillCache {
    /// Whether a skill's `paths` cover one of these. It may be so if the library has not been looked for yet.
    pub fn may_have_skill_for(&self, cwd: &Path, touched: &[PathBuf], is_told: impl Fn(&str) -> bool) -> bool {
        self.known_library().is_none_or(|library| covering(library, cwd, touched).any(|skill| !is_told(&skill.entry)))
    }

    /// The folders on the way from `cwd` to these paths that have skills, and of which the model has not been told. A
    /// folder without any costs one request in a turn.
    pub async fn folders_with_skills(
        &self,
        executor: &Executor,
        cwd: &Path,
        touched: &[PathBuf],
        is_told: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let below = touched.iter().filter_map(|path| path.strip_prefix(cwd).ok());
        let mut folders: BTreeSet<_> = below.flat_map(|path| path.ancestors().skip(1)).collect();
        folders.retain(|folder| {
            let is_own = !folder.as_os_str().is_empty() && !folder.iter().any(|part| part == "node_modules");
            is_own && !self.folders_without_skills.lock().contains(*folder) && !is_told(&list_path(cwd, folder))
        });
        let folders: Vec<_> = folders.into_iter().take(MAX_FOLDERS).collect();
        if folders.is_empty() {
            return Vec::new();
        }
        let gather = Gather {
            start_paths: folders.iter().map(|folder| list_path(cwd, folder).into()).collect(),
            wanted: FileFilter::Named(ENTRY.into()),
            max_file_bytes: 0,
            front_matter: false,
        };
        // If this fails, the next call tries again.
        let Ok(gathered) = with_timeout(executor.gather(gather)).await else { return Vec::new() };
        let mut with_skills = Vec::new();
        let mut without_skills = self.folders_without_skills.lock();
        for (index, folder) in folders.into_iter().enumerate() {
            if gathered.files.iter().any(|file| file.start_index == index) {
                with_skills.push(folder.display().to_string());
            } else if without_skills.len() < MAX_REMEMBERED {
                without_skills.insert(folder.to_owned());
            }
        }
        with_skills
    }
}

impl ExtensionSet {
    /// The lists of the skills of these `folders`, and of those whose `paths` cover a touched path.
    pub async fn local_skills(&self, cwd: &Path, folders: Vec<String>, touched: &[PathBuf]) -> Vec<InstructionFile> {
        let mut lists = Vec::new();
        for folder in folders {
            let found = self.discover_nested(&folder).await;
            let SkillLibrary { skills, warnings, .. } =
                found.unwrap_or_else(|why| SkillLibrary { warnings: vec![why], ..SkillLibrary::default() });
            lists.push(InstructionFile {
                path: list_path(cwd, Path::new(&folder)),
                text: describe(&format!("Skills for work in {folder}"), &skills),
                warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
                skills_of: Some(folder),
                ..InstructionFile::default()
            });
        }
        for skill in covering(self.library().await, cwd, touched) {
            lists.push(InstructionFile {
                path: skill.entry.clone(),
                text: describe("A skill for such files", std::slice::from_ref(skill)),
                skills_of: Some(String::new()),
                ..InstructionFile::default()
            });
        }
        lists
    }

    /// The folders below the working folder that have skills, apart from those that tools make.
    pub(super) async fn all_nested_folders(&self) -> Result<BTreeSet<String>, String> {
        let Some((environment, access)) = &self.workspace else { return Ok(BTreeSet::new()) };
        let cwd = access.policy_context.expand(".");
        let search = Search {
            root: cwd.clone(),
            glob: Some(format!("**/{NESTED_SKILLS}/**/{ENTRY}")),
            regex: None,
            context: 0,
            limit: MAX_HITS,
            private_paths: access.policy_context.private_paths(),
            includes_ignored: true,
        };
        let found = with_timeout(self.executor(environment)?.search(search)).await?;
        let folder_of = |path: &Path| {
            let below = path.strip_prefix(&cwd).unwrap_or(path).to_str()?;
            Some(below.split_once(&format!("/{NESTED_SKILLS}/"))?.0.to_owned())
        };
        Ok(found.hits.iter().filter_map(|hit| folder_of(hit.path.as_ref())).take(MAX_FOLDERS).collect())
    }
}

/// The skills for the model whose `paths` cover one of the touched paths.
fn covering<'a>(library: &'a SkillLibrary, cwd: &'a Path, touched: &'a [PathBuf]) -> impl Iterator<Item = &'a Skill> {
    library.skills.iter().filter(move |skill| {
        let Some(details) = library.details.get(&skill.entry) else { return false };
        let globs = &details.options.paths;
        // A project's patterns start from the folder that has its `.claude`.
        let own_folder = skill.entry.split_once("/.claude/").map(|(folder, _)| Path::new(folder));
        let bases = || own_folder.into_iter().chain([cwd]);
        let is_covered = |path: &PathBuf| bases().any(|base| is_within_paths(globs, base, path));
        !skill.manual && !globs.is_empty() && touched.iter().any(is_covered)
    })
}

fn list_path(cwd: &Path, folder: &Path) -> String {
    cwd.join(folder).join(NESTED_SKILLS).display().to_string()
}

/// A turn that began with no skill has no `skill` tool, so each file is named too.
fn describe(heading: &str, skills: &[Skill]) -> String {
    let with_path =
        |skill: &Skill| Skill { description: format!("({}) {}", skill.entry, skill.description), ..skill.clone() };
    let lines = list(&skills.iter().map(with_path).collect::<Vec<_>>(), MAX_LIST_BYTES).text;
    if lines.is_empty() {
        return lines;
    }
    format!(
        "{heading}. When a task fits one, read it with the skill tool, or else from its file:\n{}",
        lines.trim_end()
    )
}
