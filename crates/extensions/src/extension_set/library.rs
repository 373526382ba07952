//! Finds skills: in folders, in a session's roots and on MCP servers.
//!
//! A skill's `entry` is the path of its main file, whose name is `ENTRY` (`SKILL.md`). Its `authority` says where it is
//! from: `Host` for the user's, the plugins' and the project's folders, `Executor` for a root, and `Orchestrator` for
//! an MCP server.
//!
//! A `Gathered` is a file that an executor has found and read, and its `fault` says
//! why it could not be read. A `Heading` is a skill's name and description, and whether it is `manual`: used only when
//! a person names it. A `RootCatalog` lists the skills of one root.
//!
//! `access.root` is the top of the checkout. A policy context's `workspace` lists the session's folders, the working
//! folder first. The setting `skills.mcp` names the MCP servers whose skills are used.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use drover_config::LOCAL;
use drover_exec::{Executor, FileFilter, Gather, Gathered};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Authority, Effort, Folder, Mode, RootCatalog, SessionId, Skill, Verdict};
use drover_skills::{Document, ENTRY, Heading, Options, name_uniquely};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    ExtensionSet, PROJECT, RolesAndSkillsInUse, USER,
    skill_settings::{Visibility, turned_off_in_codex},
};
use crate::markdown::front_matter_hooks;

/// The most that is read of a `SKILL.md` to find its front matter.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The folders of a repository that may each have a folder `skills`.
const PROJECT_FOLDERS: [&str; 4] = [".agents", ".claude", ".drover", ".codex"];
/// Where a folder below the working folder has its skills.
pub(super) const NESTED_SKILLS: &str = ".claude/skills";
/// Where a skill has its settings for Codex.
const CODEX_SETTINGS: &str = "agents/openai.yaml";
/// How long to wait for another machine, whose connection may be dead without anyone knowing yet.
const TIMEOUT: Duration = Duration::from_secs(15);

/// What a turn has learned about skills so far, so that each is looked for only once.
#[derive(Clone, Default)]
pub struct SkillCache {
    library: Arc<OnceCell<SkillLibrary>>,
    pub session: Option<SkillSession>,
    /// The folders below the working folder whose skills are in the library.
    pub(super) nested_folders: Arc<BTreeSet<String>>,
    /// The folders below the working folder that have turned out to have no skills.
    pub(super) folders_without_skills: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// The skills that the session has found in its roots.
    pub catalogs: Arc<Vec<RootCatalog>>,
    pub in_use: Arc<RolesAndSkillsInUse>,
    pub claude_code: super::ClaudeCodeUse,
    /// The `hooks` of the skills of roots and MCP servers, by their entry.
    remote_hooks: Arc<Mutex<BTreeMap<String, ReadOnce>>>,
}

/// What a skill's text and front matter depend on in the session that uses it.
#[derive(Clone)]
pub struct SkillSession {
    pub id: SessionId,
    pub effort: Option<Effort>,
    pub may_start_child: bool,
}

/// One skill's `hooks`, read on first use.
type ReadOnce = Arc<OnceCell<Option<Value>>>;

impl SkillCache {
    /// Has the library include the skills of these folders. It is made anew if they have changed.
    pub fn set_nested_folders(&mut self, folders: &Arc<BTreeSet<String>>) {
        if self.nested_folders != *folders {
            self.nested_folders = folders.clone();
            self.library = Arc::default();
        }
    }

    /// The library, if it has been looked for.
    pub(super) fn known_library(&self) -> Option<&SkillLibrary> {
        self.library.get()
    }

    pub(crate) fn remote_hooks(&self, entry: &str) -> ReadOnce {
        self.remote_hooks.lock().entry(entry.to_owned()).or_default().clone()
    }
}

/// The skills from folders and then from MCP servers. Of two with one name, the earlier keeps it.
#[derive(Default)]
pub struct SkillLibrary {
    pub skills: Vec<Skill>,
    /// The `hooks` in the skills' front matter, by the path of their `SKILL.md`.
    pub hooks: BTreeMap<String, Value>,
    pub warnings: Vec<String>,
    /// What else is known of each skill from a folder, by the same path.
    pub(crate) details: BTreeMap<String, SkillDetails>,
    pub(crate) broken: Vec<BrokenSkill>,
    /// The folders that were searched.
    pub(super) searched: Vec<SearchedFolder>,
}

pub(super) struct SearchedFolder {
    pub source: String,
    pub environment: String,
    pub path: PathBuf,
}

#[derive(Default)]
pub(crate) struct SkillDetails {
    /// Its name before any source was put in front.
    pub own_name: String,
    /// The index of the folder in which it was found, among those that were searched together.
    place: usize,
    /// The name that it has by its folder.
    pub folder: String,
    /// The folder below the working folder that it belongs to, if it does.
    pub nested_in: Option<String>,
    pub options: Options,
    pub visibility: Visibility,
}

pub(crate) struct BrokenSkill {
    pub folder: String,
    pub entry: String,
    pub reason: String,
}

impl SkillLibrary {
    /// Finds the skills in `places`, each of which is a source and a folder. With `policy_context`, a link cannot bring
    /// in what the session may not read.
    pub(crate) async fn discover(
        executor: &Executor,
        environment: &str,
        places: Vec<(String, PathBuf)>,
        policy_context: Option<&PolicyContext>,
    ) -> Result<Self, String> {
        let searched = places.into_iter().map(|(source, path)| SearchedFolder {
            source,
            environment: environment.to_owned(),
            path,
        });
        let mut found = Self { searched: searched.collect(), ..Self::default() };
        let gather = Gather {
            start_paths: found.searched.iter().map(|folder| folder.path.clone()).collect(),
            wanted: FileFilter::Named(ENTRY.into()),
            max_file_bytes: MAX_HEAD_BYTES,
            front_matter: true,
        };
        let gathered = with_timeout(executor.gather(gather)).await?;
        if gathered.is_truncated {
            found.warnings.push(format!("there are too many skills in {environment} to list them all"));
        }
        let mut files = gathered.files;
        for file in &mut files {
            file.fault = file.fault.take().or_else(|| read_refusal(policy_context, &file.resolved_path));
        }
        let manual_for_codex = read_more(executor, &mut files).await?;
        for (index, file) in files.iter().enumerate() {
            let entry = file.resolved_path.display().to_string();
            let folder = [&file.path, &file.resolved_path]
                .into_iter()
                .find_map(|entry| entry.parent()?.file_name())
                .unwrap_or_default()
                .to_string_lossy();
            let heading = match &file.fault {
                Some(why) => Err(format!("{entry}: {why}")),
                None => found.read_heading(file, &entry, &folder).map_err(|fault| fault.at(&entry)),
            };
            match heading {
                Ok(Heading { name, description, manual }) => found.skills.push(Skill {
                    name,
                    description,
                    authority: Authority::Host,
                    source: found.searched[file.start_index].source.clone(),
                    entry,
                    environment: Some(environment.to_owned()),
                    manual: manual || manual_for_codex.contains(&index),
                }),
                Err(reason) => {
                    found.warnings.push(format!("a skill is left out: {reason}"));
                    found.broken.push(BrokenSkill { folder: folder.into_owned(), entry, reason });
                }
            }
        }
        Ok(found)
    }

    /// Parses a `SKILL.md`, and keeps its hooks even if the rest of it is unusable.
    fn read_heading(&mut self, file: &Gathered, entry: &str, folder: &str) -> Result<Heading, drover_skills::Fault> {
        let document = Document::parse(&file.bytes)?;
        if let Some(hooks) = front_matter_hooks(&document) {
            self.hooks.insert(entry.to_owned(), hooks);
        }
        let heading = Heading::of(&document, folder)?;
        let details = SkillDetails {
            own_name: heading.name.clone(),
            place: file.start_index,
            folder: Heading::new(folder, "").name,
            nested_in: None,
            options: Options::of(&document),
            visibility: Visibility::On,
        };
        self.details.insert(entry.to_owned(), details);
        Ok(heading)
    }

    /// Whether the user has turned a skill off. It stays in the list, since its hooks may be in force.
    pub(crate) fn is_off(&self, skill: &Skill) -> bool {
        self.details.get(&skill.entry).is_some_and(|details| details.visibility == Visibility::Off)
    }

    /// The name that a skill has by its folder.
    pub(crate) fn folder_name(&self, skill: &Skill) -> String {
        match self.details.get(&skill.entry) {
            Some(details) => details.folder.clone(),
            None => Heading::new(skill.entry.rsplit('/').nth(1).unwrap_or_default(), "").name,
        }
    }

    /// Appends the result of a search. A failed one becomes a warning.
    fn add(&mut self, found: Result<Self, String>) {
        let found = found.unwrap_or_else(|why| Self { warnings: vec![why], ..Self::default() });
        self.skills.extend(found.skills);
        self.hooks.extend(found.hooks);
        self.details.extend(found.details);
        self.broken.extend(found.broken);
        self.searched.extend(found.searched);
        self.warnings.extend(found.warnings);
    }
}

impl ExtensionSet {
    /// The skills of the project, the user, the plugins and the MCP servers. They are looked for on first use.
    pub async fn library(&self) -> &SkillLibrary {
        self.cache.library.get_or_init(|| self.discover()).await
    }

    async fn discover(&self) -> SkillLibrary {
        let mut places = self.claude_places("skills");
        let claudes_places = places.len();
        places.extend(self.user_folders("skills", &[".agents"]));
        places.extend(self.codex_folder().map(|folder| (USER.to_owned(), folder.join("skills"))));
        for plugin in self.plugins.iter() {
            places.extend(plugin.contents.skills.iter().map(|folder| (plugin.contents.name.clone(), folder.clone())));
        }
        let own = SkillLibrary::discover(&self.snapshot.local, LOCAL, places, None);
        let offering =
            self.servers.iter().filter(|server| self.snapshot.settings.skills.mcp.contains(&server.spec().name));
        // A server that cannot be reached is skipped silently, since it is warned of elsewhere.
        let from_servers = join_all(offering.map(async |server| {
            let listed = tokio::time::timeout(drover_mcp::READY_TIMEOUT, async {
                Some(server.connection_for_turn().await.ok()?.skills().await)
            });
            let late = || {
                (Vec::new(), vec![format!("the MCP server {} has not listed its skills in time", server.spec().name)])
            };
            listed.await.unwrap_or_else(|_| Some(late()))
        }));
        let (project, own, from_servers) = tokio::join!(self.discover_project(), own, from_servers);
        let mut library = SkillLibrary::default();
        library.add(project);
        library.add(own);
        for folder in self.cache.nested_folders.iter() {
            library.add(self.discover_nested(folder).await);
        }
        // The repository may be the user's home, or link into it.
        let mut seen = std::collections::HashSet::new();
        library.skills.retain(|skill| seen.insert((skill.environment.clone(), skill.entry.clone())));
        // In Claude Code the user's own skill keeps its name against a project's. The sort is stable.
        let is_claudes = |skill: &Skill| {
            skill.source == USER && library.details.get(&skill.entry).is_some_and(|found| found.place < claudes_places)
        };
        library.skills.sort_by_key(|skill| !is_claudes(skill));
        self.apply_overrides(&mut library).await;
        library.warnings.extend(self.skill_switches.warnings.iter().cloned());
        for (skills, warnings) in from_servers.into_iter().flatten() {
            library.add(Ok(SkillLibrary { skills, warnings, ..SkillLibrary::default() }));
        }
        make_names_unique(&mut library.skills);
        library
    }

    async fn apply_overrides(&self, library: &mut SkillLibrary) {
        let off_in_codex = match self.codex_folder() {
            Some(folder) if !library.skills.is_empty() => turned_off_in_codex(&folder).await,
            _ => Vec::new(),
        };
        let switches = &self.skill_switches;
        for skill in library.skills.iter_mut().filter(|skill| self.plugin_folders(&skill.source).is_none()) {
            let Some(details) = library.details.get_mut(&skill.entry) else { continue };
            details.visibility = switches.visibility(&[&details.own_name, &details.folder]);
            if off_in_codex.contains(&skill.entry) || off_in_codex.contains(&details.own_name) {
                details.visibility = Visibility::Off;
            }
            skill.manual |= details.visibility >= Visibility::UserInvocableOnly;
        }
    }

    /// Finds the skills in the working folder, and in each folder above it up to the top of the checkout. The
    /// session's further folders count too.
    async fn discover_project(&self) -> Result<SkillLibrary, String> {
        let Some((environment, access)) = &self.workspace else { return Ok(SkillLibrary::default()) };
        let upward = access.policy_context.workspace.iter().take(1).flat_map(|cwd| cwd.ancestors());
        let folders = upward.take_while(|folder| folder.starts_with(&access.root));
        let folders = folders.chain(access.policy_context.workspace.iter().skip(1).map(PathBuf::as_path));
        let places = folders
            .flat_map(|folder| PROJECT_FOLDERS.map(|name| (PROJECT.to_owned(), folder.join(name).join("skills"))));
        SkillLibrary::discover(
            self.executor(environment)?,
            environment,
            places.collect(),
            self.project_policy_context().as_ref(),
        )
        .await
    }

    /// Finds the skills of a folder below the working folder. Each is named `FOLDER:NAME`.
    pub(super) async fn discover_nested(&self, folder: &str) -> Result<SkillLibrary, String> {
        let Some((environment, access)) = &self.workspace else { return Ok(SkillLibrary::default()) };
        let place = access.policy_context.expand(".").join(folder).join(NESTED_SKILLS);
        let policy_context = self.project_policy_context();
        let places = vec![(PROJECT.to_owned(), place)];
        let mut found =
            SkillLibrary::discover(self.executor(environment)?, environment, places, policy_context.as_ref()).await?;
        let prefix = folder.to_lowercase().replace(|letter: char| letter.is_whitespace() || letter.is_control(), "-");
        for skill in &mut found.skills {
            skill.name = format!("{prefix}:{}", skill.name);
            if let Some(details) = found.details.get_mut(&skill.entry) {
                details.own_name.clone_from(&skill.name);
                details.nested_in = Some(folder.to_owned());
            }
        }
        self.apply_overrides(&mut found).await;
        Ok(found)
    }

    /// The policy's context for reading the project's skills. It covers the whole checkout, since they may lie above
    /// the working folder.
    pub(super) fn project_policy_context(&self) -> Option<PolicyContext> {
        let (_, access) = self.workspace.as_ref()?;
        let mut policy_context = access.policy_context.clone();
        policy_context.workspace.push(access.root.clone());
        Some(policy_context)
    }

    /// The policy's context for reading a root's skills: that of a session that works only in the root.
    pub(super) async fn root_policy_context(&self, root: &Folder) -> drover_requests::Result<PolicyContext> {
        let workspace =
            self.extensions.workspaces.for_folder(&self.snapshot, Some(&root.environment), &root.path, None).await?;
        let mode = self.workspace.as_ref().map_or(Mode::Ask, |(_, access)| access.policy_context.mode);
        Ok(workspace.probe(&self.extensions.store.policy().await?, mode).await?.access.policy_context)
    }

    /// Finds the skills in one of the session's roots.
    pub async fn discover_root(&self, root: &Folder) -> Result<SkillLibrary, String> {
        let policy_context = with_timeout(self.root_policy_context(root)).await?;
        let places = policy_context.workspace.iter().map(|folder| (root.environment.clone(), folder.clone())).collect();
        let mut found =
            SkillLibrary::discover(self.executor(&root.environment)?, &root.environment, places, Some(&policy_context))
                .await?;
        for skill in &mut found.skills {
            skill.authority = Authority::Executor;
        }
        Ok(found)
    }

    /// All the skills: the library's, and then those of the session's roots.
    pub async fn skills(&self) -> Vec<Skill> {
        let rooted = self.cache.catalogs.iter().flat_map(|catalog| &catalog.skills);
        let mut skills: Vec<_> = self.library().await.skills.iter().chain(rooted).cloned().collect();
        make_names_unique(&mut skills);
        skills
    }

    /// Finds a skill by its listed name, or else by its folder's. Either may have `SOURCE:` in front.
    pub async fn find_skill(&self, name: &str) -> Option<Skill> {
        let library = self.library().await;
        let mut skills = self.skills().await;
        let name = name.to_lowercase();
        let find = |spell: &dyn Fn(&Skill) -> String| {
            let qualified = |skill: &Skill| format!("{}:{}", skill.source.to_lowercase(), spell(skill)) == name;
            skills.iter().position(|skill| spell(skill) == name).or_else(|| skills.iter().position(qualified))
        };
        let place = find(&|skill| skill.name.clone()).or_else(|| find(&|skill| library.folder_name(skill)))?;
        Some(skills.swap_remove(place))
    }

    pub(super) fn executor(&self, environment: &str) -> Result<&Executor, String> {
        self.snapshot.executor(environment).map_err(|error| error.to_string())
    }
}

/// Reads what the front matter of these `SKILL.md` files does not tell: the body of each that has no description, and the
/// settings for Codex. Gives the indexes of the skills that those keep from the model.
async fn read_more(executor: &Executor, files: &mut Vec<Gathered>) -> Result<Vec<usize>, String> {
    // Codex keeps the skills that it comes with there. They are for its own tools.
    files.retain(|file| !file.path.starts_with(".system"));
    let mut wanted = Vec::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| file.fault.is_none()) {
        wanted.push((index, file.resolved_path.with_file_name(CODEX_SETTINGS)));
        if Document::parse(&file.bytes).is_ok_and(|document| document.description().is_none()) {
            wanted.push((index, file.resolved_path.clone()));
        }
    }
    let mut manual = Vec::new();
    if wanted.is_empty() {
        return Ok(manual);
    }
    let gather = Gather {
        start_paths: wanted.iter().map(|(_, path)| path.clone()).collect(),
        wanted: FileFilter::Ending(Vec::new()),
        max_file_bytes: MAX_HEAD_BYTES,
        front_matter: false,
    };
    for found in with_timeout(executor.gather(gather)).await?.files {
        let Some((index, _)) = wanted.get(found.start_index) else { continue };
        if found.resolved_path == files[*index].resolved_path {
            files[*index].bytes = found.bytes;
        } else if drover_skills::is_manual_for_codex(&found.bytes) {
            manual.push(*index);
        }
    }
    Ok(manual)
}

fn make_names_unique(skills: &mut [Skill]) {
    name_uniquely(skills.iter_mut().map(|skill| (&mut skill.name, skill.source.as_str())));
}

/// Why the policy does not let the session read a file without asking, if it does not.
pub(super) fn read_refusal(policy_context: Option<&PolicyContext>, file: &Path) -> Option<String> {
    let judged = judge(&[Action::Read(file.to_owned())], policy_context?);
    (judged.verdict != Verdict::Allow)
        .then(|| "the policy does not let the session read it without approval".to_owned())
}

pub(super) async fn with_timeout<T>(request: impl Future<Output = Result<T, impl ToString>>) -> Result<T, String> {
    let late = |_| format!("the environment did not answer within {TIMEOUT:?}");
    tokio::time::timeout(TIMEOUT, request).await.map_err(late)?.map_err(|error| error.to_string())
}
