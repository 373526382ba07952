//! Reading the files in some places, each with its `@` imports.
//!
//! Whatever is read goes to a provider with nobody asked. So a repository's files may only bring in other files of that
//! repository, and only those that the policy would let the agent read. The user's own may bring in any.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::{Error, Executor, FoundFiles, Lookup};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{InstructionScope, Mode, Verdict};
use drover_skills::Document;
use futures_util::future::{join_all, try_join};

use super::{
    condition::Condition,
    file::{File, Machine, Problem},
    markdown,
    places::{LOCAL, OVERRIDE, Place, is_alternative},
    settings::Settings,
    sources::InstructionSources,
};
use crate::text::Text;

const MAX_FILE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 5;
/// How deep Claude Code follows the imports of a file that it reads by itself.
const MAX_DEPTH_OF_CLAUDE: usize = 4;
/// The most imports that are followed from one file.
const MAX_IMPORTS: usize = 64;
/// The most imports that are followed in one reading.
const MAX_IMPORTS_IN_ALL: usize = 1024;
/// The most rules of a repository that are read in one reading.
const MAX_RULES_IN_ALL: usize = 1024;
/// How many files are asked for at the same time.
const MAX_OPEN_READS: usize = 256;

pub(super) struct Reader<'a> {
    sources: &'a InstructionSources,
    settings: &'a Settings,
    /// Files are judged as in auto mode, whatever the session's, so that one which needs an approval there is left out.
    policy_context: PolicyContext,
    imports_left: usize,
    rules_left: usize,
}

/// A file, with the folder that it and its imports must stay in.
struct Confined {
    file: File,
    within: Option<PathBuf>,
    /// Where it stands among the others: the index of its place, then its index there, then that of each import on the
    /// way to it. So an importer sorts just before its imports.
    position: Vec<usize>,
}

/// The length of the position of a file that is no import.
const TOP_LEVEL: usize = 2;

impl<'a> Reader<'a> {
    pub fn new(sources: &'a InstructionSources, settings: &'a Settings) -> Self {
        let mut policy_context = PolicyContext { mode: Mode::Auto, ..sources.policy_context.clone() };
        // A worktree lies in Drover's home, where only the session's own folders may be read.
        policy_context.workspace.push(sources.layout.root.clone());
        Self { sources, settings, policy_context, imports_left: MAX_IMPORTS_IN_ALL, rules_left: MAX_RULES_IN_ALL }
    }

    /// The files of each place, each followed by its imports.
    ///
    /// Requests are slow on another machine, so all the files at one depth of imports are found together, and then read
    /// together. That takes two round trips for each depth, and one in all where there are no files.
    pub async fn read(mut self, places: &[Place]) -> Result<Vec<Vec<File>>, Error> {
        let mut level = self.read_top_level(places).await?;
        let mut seen = level.iter().map(|top| (top.position.clone(), top.file.resolved_path.clone())).collect();
        let mut all = Vec::new();
        while !level.is_empty() {
            let imported = self.read_imports(&mut level, &mut seen).await?;
            all.append(&mut level);
            level = imported;
        }
        all.sort_by(|one, other| one.position.cmp(&other.position));
        let mut by_place = vec![Vec::new(); places.len()];
        for Confined { file, position, .. } in all {
            by_place[position[0]].push(file);
        }
        Ok(by_place)
    }

    /// Reads the files that lie in the places. The most specific place comes first, so that it is the last to meet a
    /// limit.
    async fn read_top_level(&mut self, places: &[Place]) -> Result<Vec<Confined>, Error> {
        let (mut in_workspace, mut on_server) =
            try_join(self.look_up(places, Machine::Workspace), self.look_up(places, Machine::Server)).await?;
        let mut all = Vec::new();
        for (place_index, place) in places.iter().enumerate().rev() {
            let results = if place.machine == Machine::Workspace { &mut in_workspace } else { &mut on_server };
            let found = results.split_off(results.len().saturating_sub(place.lookups.len()));
            for (index, file) in self.files_of(place, found).into_iter().enumerate() {
                all.push(Confined { file, within: place.within.clone(), position: vec![place_index, index] });
            }
        }
        self.load_all(&mut all).await;
        for files in all.chunk_by_mut(|one, other| one.position[0] == other.position[0]) {
            hide_alternatives(&places[files[0].position[0]], files);
        }
        Ok(all)
    }

    fn executor(&self, machine: Machine) -> &'a Executor {
        match machine {
            Machine::Workspace => &self.sources.executor,
            Machine::Server => &self.sources.server.executor,
        }
    }

    async fn look_up(&self, places: &[Place], machine: Machine) -> Result<Vec<FoundFiles>, Error> {
        let places = places.iter().filter(|place| place.machine == machine);
        let lookups: Vec<_> = places.flat_map(|place| place.lookups.clone()).collect();
        if lookups.is_empty() {
            return Ok(Vec::new());
        }
        self.executor(machine).look_up(lookups, &self.sources.layout.root).await
    }

    /// The files that a place's lookups have found, still unread.
    fn files_of(&mut self, place: &Place, results: Vec<FoundFiles>) -> Vec<File> {
        let blank = File {
            machine: place.machine,
            scope: place.scope,
            folder: place.folder.clone(),
            is_nested: place.is_nested,
            is_known: place.is_known,
            ..File::default()
        };
        let mut files = Vec::new();
        let mut names_taken = HashSet::new();
        for (lookup, result) in place.lookups.iter().zip(results) {
            for found in result.files {
                let Some(name) = lookup.names.get(found.name_index) else { continue };
                let is_rule = name.ends_with('/');
                let below = found.path.strip_prefix(&lookup.folder).ok().filter(|_| is_rule);
                if !names_taken.insert(below.unwrap_or(Path::new(name)).to_owned()) {
                    continue;
                }
                let mut file = File { is_rule, path: found.path.clone(), resolved_path: found.path, ..blank.clone() };
                if name == LOCAL {
                    file.scope = InstructionScope::Local;
                }
                match found.resolved_path {
                    Some(path) => file.resolved_path = path,
                    None => file.omission = Some(Problem::new("it is a broken link", "fix the link or remove it")),
                }
                if place.is_above && found.is_shared {
                    let remedy = "make it and its folder writable only by you, or import it from your own CLAUDE.md";
                    file.omission = Some(Problem::new("another user could have written it", remedy));
                }
                if is_rule && place.within.is_some() {
                    if self.rules_left == 0 {
                        let reason = format!("only {MAX_RULES_IN_ALL} rules are read at once");
                        file.omission = Some(Problem::new(reason, "merge some of the files"));
                    }
                    self.rules_left = self.rules_left.saturating_sub(1);
                }
                let rank = place.lookups[0].names.iter().position(|own| own == name);
                files.push((rank, file));
            }
            for path in result.truncated {
                let omission =
                    Some(Problem::new("it holds too many files to read them all", "merge or move some of the files"));
                let file = File { is_rule: true, resolved_path: path.clone(), path, omission, ..blank.clone() };
                files.push((Some(usize::MAX), file));
            }
        }
        files.sort_by_key(|(rank, _)| *rank);
        files.into_iter().map(|(_, file)| file).collect()
    }

    async fn load_all(&self, files: &mut [Confined]) {
        for batch in files.chunks_mut(MAX_OPEN_READS) {
            join_all(batch.iter_mut().map(|confined| self.load(confined))).await;
        }
    }

    /// Reads a file, or notes why that is not done.
    async fn load(&self, Confined { file, within, .. }: &mut Confined) {
        let mut paths = self.sources.in_each_checkout(&file.path);
        paths.push(file.resolved_path.clone());
        if let Some(exclusion) = self.settings.exclusion(&paths, file.scope) {
            file.omission = Some(exclusion);
        }
        if self.sources.is_reviewer && self.is_hidden_from_diff(file).await {
            file.omission = Some(Problem::intended("a reviewer cannot read project files that git ignores"));
        }
        if file.is_in_use() {
            file.omission = within.as_deref().and_then(|within| self.objection(file, within));
        }
        if file.is_in_use() {
            file.omission = self.read_text(file).await.err();
        }
        // The user's file may be a link into the repository, or import from there.
        if within.is_none()
            && file.machine == Machine::Workspace
            && self.sources.is_in_repository(&file.resolved_path)
            && !file.resolved_path.starts_with(&self.sources.server.home)
        {
            *within = Some(self.sources.layout.root.clone());
        }
    }

    /// Whether git ignores a file of this checkout, or the file that it links to. A reviewer's diff would not show that
    /// the agent has written it. If that cannot be found out, it counts as ignored.
    async fn is_hidden_from_diff(&self, file: &File) -> bool {
        if !matches!(file.scope, InstructionScope::Project | InstructionScope::Local) {
            return false;
        }
        let top = &self.sources.layout.root;
        let in_checkout = [&file.path, &file.resolved_path].into_iter().filter(|path| path.starts_with(top));
        let lookups = in_checkout.map(|path| lookup_of(path, Some(top))).collect();
        let found = self.executor(file.machine).look_up(lookups, top).await;
        !found.is_ok_and(|results| results.iter().all(|result| result.files.is_empty()))
    }

    /// Why a file that must stay within a folder may not be read.
    fn objection(&self, file: &File, within: &Path) -> Option<Problem> {
        let path = &file.resolved_path;
        // A rule about a file of this checkout also speaks for the same file in the others.
        let paths = self.sources.in_each_checkout(path);
        let judgement = judge(&[Action::Read(path.clone())], &self.policy_context);
        let inside = paths.iter().find_map(|path| path.strip_prefix(within).ok());
        let allow = format!("run `drover policy allow read {}`", path.display());
        if inside.is_none() && judgement.findings.iter().all(|finding| finding.rule.is_none()) {
            let remedy = format!("import it from your own AGENTS.md or CLAUDE.md in the home, or {allow}");
            return Some(Problem::new(format!("it leads outside {}", within.display()), remedy));
        }
        let in_workspace = paths.iter().filter(|path| path.starts_with(&self.sources.layout.root));
        let actions: Vec<_> = in_workspace.cloned().map(Action::Read).collect();
        let is_closed = judgement.verdict.max(judge(&actions, &self.policy_context).verdict) != Verdict::Allow;
        let is_gits = inside.is_some_and(|below| below.iter().any(|part| part == ".git"));
        (is_closed || is_gits).then(|| {
            Problem::new("it may contain credentials, or a rule denies reading it", "move the text, or change the rule")
        })
    }

    async fn read_text(&self, file: &mut File) -> Result<(), Problem> {
        let read = self.executor(file.machine).read(&file.resolved_path, 0, MAX_FILE_BYTES).await;
        let slice = read.map_err(|error| Problem::new(error, "make it readable"))?;
        let text = Text::decode(&slice.bytes).ok_or_else(|| Problem::new("it is not text", "save it as UTF-8"))?;
        let text = text.with_unix_line_ends();
        // Lines of `---` that hold no front matter are a part of the text.
        let (paths, body) = match Document::parse(text.as_bytes()) {
            Ok(Document { front, body, .. }) => {
                (front.into_iter().find(|(key, _)| key.trim().eq_ignore_ascii_case("paths")).map(|(_, it)| it), body)
            }
            Err(_) => (None, text),
        };
        file.set_text(&markdown::without_comments(&body));
        if slice.has_more {
            file.cut_to(MAX_FILE_BYTES);
        }
        if let Some(paths) = paths.filter(|_| file.is_rule && file.imported_by.is_none()) {
            match Condition::parse(&paths, &file.folder) {
                Ok(condition) => file.condition = condition.map(Arc::new),
                Err(why) => file.caveats.push(Problem::new(
                    format!("{} applies to all files because its `paths` cannot be read: {why}", file.path.display()),
                    "correct it",
                )),
            }
        }
        Ok(())
    }

    /// Reads what these files import. `seen` has the files that must not come again, each with the position of the
    /// top-level file that has led to it.
    async fn read_imports(
        &mut self,
        importers: &mut [Confined],
        seen: &mut HashSet<(Vec<usize>, PathBuf)>,
    ) -> Result<Vec<Confined>, Error> {
        let words: Vec<_> = importers.iter_mut().map(|importer| self.take_imports(&mut importer.file)).collect();
        let searches = importers.iter().zip(&words).map(|(importer, words)| self.find_imports(&importer.file, words));
        let found = join_all(searches).await;
        let mut imported = Vec::new();
        for (importer, files) in importers.iter().zip(found) {
            let depth = importer.position.len() - TOP_LEVEL;
            for (index, mut file) in files?.into_iter().enumerate() {
                if !seen.insert((importer.position[..TOP_LEVEL].to_vec(), file.resolved_path.clone())) {
                    continue;
                }
                file.is_known =
                    importer.file.is_known && self.sources.own_reading.is_claude && depth < MAX_DEPTH_OF_CLAUDE;
                if depth >= MAX_DEPTH && file.is_in_use() {
                    let reason = format!("imports go more than {MAX_DEPTH} deep");
                    file.omission = Some(Problem::new(reason, "import it from a file nearer the top"));
                }
                let position = [importer.position.as_slice(), &[index]].concat();
                imported.push(Confined { file, within: importer.within.clone(), position });
            }
        }
        self.load_all(&mut imported).await;
        Ok(imported)
    }

    /// The imports of a file, as far as the limits let them be followed.
    fn take_imports(&mut self, file: &mut File) -> Vec<String> {
        let mut imports = if file.is_in_use() { markdown::imports(&file.text) } else { Vec::new() };
        let limit = MAX_IMPORTS.min(self.imports_left);
        if imports.iter().skip(limit).any(|import| is_path(import)) {
            let reason = format!("only the first {limit} imports of {} are followed", file.path.display());
            file.caveats.push(Problem::new(reason, "merge some of the files"));
        }
        imports.truncate(limit);
        self.imports_left -= imports.len();
        imports
    }

    /// The files that an importer's words name, still unread.
    async fn find_imports(&self, importer: &File, imports: &[String]) -> Result<Vec<File>, Error> {
        if imports.is_empty() {
            return Ok(Vec::new());
        }
        let lookups: Vec<_> = imports.iter().map(|import| self.lookups_for(importer, import)).collect();
        let found = self.executor(importer.machine).look_up(lookups.concat(), &self.sources.layout.root).await?;
        let mut found = found.into_iter();
        let mut files = Vec::new();
        for (import, lookups) in imports.iter().zip(lookups) {
            let results: Vec<_> = found.by_ref().take(lookups.len()).flat_map(|result| result.files).collect();
            let resolved_path = results.into_iter().find_map(|found| found.resolved_path);
            if resolved_path.is_none() && !is_path(import) {
                continue;
            }
            let path = self.path_of_import(importer, import);
            let omission = resolved_path.is_none().then(|| {
                let reason = format!("{} has @{import}, but there is no such file", importer.path.display());
                Problem::new(reason, "correct the import, or put it in backticks")
            });
            files.push(File {
                resolved_path: resolved_path.unwrap_or_else(|| path.clone()),
                path,
                imported_by: Some(importer.resolved_path.clone()),
                omission,
                machine: importer.machine,
                scope: importer.scope,
                is_rule: importer.is_rule,
                folder: importer.folder.clone(),
                is_nested: importer.is_nested,
                condition: importer.condition.clone(),
                ..File::default()
            });
        }
        Ok(files)
    }

    fn path_of_import(&self, importer: &File, import: &str) -> PathBuf {
        let user_home = match importer.machine {
            Machine::Workspace => Some(self.sources.layout.user_home.clone()),
            Machine::Server => self.sources.user_folders_on_server().map(|folders| folders.home),
        };
        let path = match (import.strip_prefix("~/"), user_home) {
            (Some(rest), Some(user_home)) => user_home.join(rest),
            _ => importer.resolved_path.with_file_name("").join(import),
        };
        self.policy_context.expand(&path.to_string_lossy())
    }

    /// Where an import is looked for: at its path, and then among the ignored files of a worktree's other checkouts.
    fn lookups_for(&self, importer: &File, import: &str) -> Vec<Lookup> {
        let path = self.path_of_import(importer, import);
        let mut lookups = vec![lookup_of(&path, None)];
        if let (Machine::Workspace, Ok(below)) = (importer.machine, path.strip_prefix(&self.sources.layout.root)) {
            lookups
                .extend(self.sources.other_checkouts().into_iter().map(|top| lookup_of(&top.join(below), Some(top))));
        }
        lookups
    }
}

/// The lookup of one file.
fn lookup_of(path: &Path, only_ignored_in: Option<&Path>) -> Lookup {
    Lookup {
        folder: path.with_file_name(""),
        names: path.file_name().iter().map(|name| name.to_string_lossy().into_owned()).collect(),
        any_case: false,
        only_ignored_in: only_ignored_in.map(Path::to_owned),
    }
}

/// Leaves out the files that Codex would pass over for an earlier one in the same folder. In a project an empty file
/// counts too, and in the home it does not.
fn hide_alternatives(place: &Place, files: &mut [Confined]) {
    let names = &place.lookups[0].names;
    let is_among_alternatives = |file: &&mut File| {
        let has_name = |name: &String| file.path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let is_in_dot_claude = file.path.with_file_name("").ends_with(".claude") && !place.folder.ends_with(".claude");
        !file.is_rule && !is_in_dot_claude && names.iter().any(|name| is_alternative(name) && has_name(name))
    };
    let mut chosen: Option<PathBuf> = None;
    for file in files.iter_mut().map(|confined| &mut confined.file).filter(is_among_alternatives) {
        if let Some(chosen) = &chosen {
            file.omission = Some(Problem::intended(format!("{} is used instead", chosen.display())));
        } else if file.is_in_use()
            && !(place.scope == InstructionScope::User && file.path.ends_with(OVERRIDE) && file.text.is_empty())
        {
            chosen = Some(file.path.clone());
        }
    }
}

/// Whether an import is surely meant as a path. Anything else is more likely the name of a person or a package.
fn is_path(import: &str) -> bool {
    import.starts_with(['.', '~']) || import.to_lowercase().ends_with(".md")
}
