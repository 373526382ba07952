//! The project that a rule is for: how it is written, and whether the rule applies in a workspace.
//!
//! A project's id is the top of its main checkout, or else its folder. Outside the server's own machine, the
//! environment and a colon come first.
//!
//! In the probe's `layout`, `root` is the top of this checkout, `project` is that of the main one, and `projects` says
//! where each folder that a rule names leads.

use std::path::{Component, Path, PathBuf};

use drover_config::LOCAL;
use drover_exec::WorkspaceLayout;
use drover_protocol::{Rule, Verdict};

pub fn project_id(environment: &str, folder: &Path) -> String {
    if environment == LOCAL { folder.display().to_string() } else { format!("{environment}:{}", folder.display()) }
}

/// A rule's `project`, split into its environment and its folder.
pub struct ProjectPath<'a> {
    pub environment: &'a str,
    pub folder: &'a str,
}

impl<'a> ProjectPath<'a> {
    pub fn of(project: &'a str) -> Self {
        match project.split_once(':') {
            Some((environment, folder)) if !environment.contains('/') => Self { environment, folder },
            _ => Self { environment: LOCAL, folder: project },
        }
    }

    pub fn is_relative(&self) -> bool {
        !Path::new(self.folder).is_absolute() && !Path::new(self.folder).starts_with("~")
    }
}

/// The rules that apply in one workspace.
#[derive(Default)]
pub struct Selection {
    pub rules: Vec<Rule>,
    /// Warnings about rules that seem to be meant for the workspace, and do not name it properly.
    pub warnings: Vec<String>,
}

/// The folders that rules name in this environment. The probe must resolve them before [`select`] is called.
pub fn folders<'a>(rules: impl Iterator<Item = &'a Rule>, environment: &str) -> Vec<String> {
    let spellings = rules.filter_map(|rule| rule.project.as_deref()).map(|project| ProjectPath::of(project.trim()));
    let here = spellings.filter(|project_path| project_path.environment == environment && !project_path.is_relative());
    let mut folders: Vec<_> = here.map(|project_path| project_path.folder.to_owned()).collect();
    folders.sort();
    folders.dedup();
    folders
}

/// Picks the rules that apply in the probed workspace.
///
/// Projects are resolved before they are stored, but a folder can become a link or a part of a repository later, and an
/// agent can bring that about. So a rule that asks or denies holds wherever its folder now leads, and below it. One
/// that allows is taken as written.
pub fn select<'a>(rules: impl Iterator<Item = &'a Rule>, environment: &str, layout: &WorkspaceLayout) -> Selection {
    let mut selection = Selection::default();
    for rule in rules {
        let Some(project) = &rule.project else {
            selection.rules.push(rule.clone());
            continue;
        };
        let project_path = ProjectPath::of(project.trim());
        if project_path.environment != environment {
            continue;
        }
        let folder = Path::new(project_path.folder);
        let written = folder.strip_prefix("~").map_or_else(|_| folder.to_owned(), |rest| layout.user_home.join(rest));
        let is_exact = written == layout.project || *project == project_id(environment, &layout.project);
        let resolved = layout.projects.get(project_path.folder);
        let is_within = |folder: &PathBuf| layout.project.starts_with(folder) || layout.root.starts_with(folder);
        let may_be_meant = if project_path.is_relative() {
            could_name(folder, &layout.project)
        } else {
            resolved == Some(&layout.project)
        };
        let restricts = rule.verdict != Verdict::Allow;
        let holds = is_exact || (restricts && (may_be_meant || resolved.is_some_and(is_within)));
        if holds {
            selection.rules.push(rule.clone());
        }
        if may_be_meant && (!holds || project_path.is_relative()) {
            let effect = if holds { "applies to every project that it might mean" } else { "does not apply" };
            selection.warnings.push(format!(
                "the rule `{rule}` is for {project:?}, which is not a project's full path, so it {effect}; \
                 remove it, and add it again in the project with `drover policy {} --project`",
                rule.verdict
            ));
        }
    }
    selection
}

/// Whether a relative path, whose start nobody knows, could lead to the project or into it.
fn could_name(relative: &Path, project: &Path) -> bool {
    let first =
        relative.components().find_map(|part| if let Component::Normal(name) = part { Some(name) } else { None });
    first.is_none_or(|name| project.iter().any(|part| part == name))
}
