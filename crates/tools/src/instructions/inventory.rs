//! The list of all the files of instructions that a workspace has, whether or not they are in use.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use drover_exec::{Error, Search};
use drover_protocol::{InventoryItem, InventoryKind};

use super::{
    Instructions,
    file::{File, Problem},
    places::project_names,
};

/// How many files of further folders are looked for.
const MAX_HITS: usize = 1000;

impl Instructions {
    /// Every file, with those that wait for the agent to work in their folder. To find those it searches the checkout,
    /// within the limits of any search, apart from the folders that tools make.
    pub async fn inventory(&self) -> Result<Vec<InventoryItem>, Error> {
        let mut files = [self.at_start.as_slice(), &self.conditional].concat();
        let (folders, has_more) = self.folders_with_files().await?;
        let folders: Vec<_> = folders.iter().map(PathBuf::as_path).collect();
        for of_folder in self.files_in(&folders).await? {
            files.extend(self.without_repeats(of_folder));
        }
        // A file that is reached in two ways is listed once, and as in use if either way leads to that.
        let in_use: HashSet<_> = files.iter().filter(|file| file.is_in_use()).map(|file| file.path.clone()).collect();
        files.retain(|file| file.is_in_use() || !in_use.contains(&file.path));
        let mut items: Vec<_> = files.iter().map(|file| self.item(file)).collect();
        let mut listed = HashSet::new();
        items.retain(|item| listed.insert(item.source.clone()));

        for fault in &self.settings.faults {
            let item = InventoryItem::used(InventoryKind::Setting, fault.key, fault.source.display());
            items.push(InventoryItem { in_use: false, ..with_problem(item, &fault.problem) });
        }
        if has_more {
            let root = self.sources.layout.root.display();
            let item = InventoryItem::used(InventoryKind::Instructions, "further folders' files", root);
            items.push(item.with_reason("the search reached its limit; they are loaded when the agent works there"));
        }
        Ok(items)
    }

    /// The further folders that have a file of instructions, and whether there may be more.
    async fn folders_with_files(&self) -> Result<(BTreeSet<PathBuf>, bool), Error> {
        let names = project_names(&self.settings.fallback_names);
        let glob =
            |name: &String| format!("**/{}{}", globset::escape(name), if name.ends_with('/') { "**" } else { "" });
        let search = Search {
            root: self.sources.layout.root.clone(),
            glob: Some(format!("{{{}}}", names.iter().map(glob).collect::<Vec<_>>().join(","))),
            regex: None,
            context: 0,
            limit: MAX_HITS,
            private_paths: self.sources.policy_context.private_paths(),
            includes_ignored: true,
        };
        let found = self.sources.executor.search(search).await?;
        let folders = found.hits.iter().filter_map(|hit| folder_of(&hit.path));
        let is_further =
            |folder: &&Path| folder.starts_with(&self.sources.layout.root) && !self.sources.is_read_at_start(folder);
        Ok((folders.filter(is_further).map(Path::to_owned).collect(), found.has_more))
    }

    fn item(&self, file: &File) -> InventoryItem {
        let is_rule = file.is_rule && file.imported_by.is_none();
        let kind = if is_rule { InventoryKind::Rule } else { InventoryKind::Instructions };
        let name = match file.path.strip_prefix(&self.sources.layout.root) {
            Ok(below) => below.to_owned(),
            Err(_) => match file.path.strip_prefix(&self.sources.layout.user_home) {
                Ok(below) => Path::new("~").join(below),
                Err(_) => file.path.clone(),
            },
        };
        let mut item = InventoryItem::used(kind, name.display(), file.full_path(&file.path, &self.sources));
        if let Some(omission) = &file.omission {
            return InventoryItem { in_use: false, ..with_problem(item, omission) };
        }
        let mut remarks = Vec::new();
        remarks.extend(file.imported_by.iter().map(|path| format!("imported by {}", path.display())));
        remarks.extend(file.reach().map(|reach| format!("{reach}, once the agent works on one")));
        for caveat in &file.caveats {
            remarks.push(caveat.reason.clone());
            item.remedy = item.remedy.or(caveat.remedy.clone());
        }
        InventoryItem { reason: (!remarks.is_empty()).then(|| remarks.join("; ")), ..item }
    }
}

fn with_problem(item: InventoryItem, problem: &Problem) -> InventoryItem {
    InventoryItem { remedy: problem.remedy.clone(), ..item.with_reason(&problem.reason) }
}

/// The folder that a file of instructions is about.
fn folder_of(file: &Path) -> Option<&Path> {
    let folder = file.parent()?;
    let rules = folder.ancestors().find(|above| above.ends_with(".claude/rules"));
    match rules.and_then(Path::parent).or(folder.ends_with(".claude").then_some(folder)) {
        Some(dot_claude) => dot_claude.parent(),
        None => Some(folder),
    }
}
