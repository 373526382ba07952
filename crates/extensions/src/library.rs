//! Finding skills, and reading each through the authority that listed it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use drover_config::LOCAL;
use drover_exec::{Executor, Gather, Gathered, Kind, Wanted, digest};
use drover_policy::{Action, Bounds, judge};
use drover_protocol::{Authority, Folder, Mode, RootCatalog, Skill, SkillFile, Verdict};
use drover_skills::{Document, ENTRY, Heading, name_uniquely};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{ExtensionSet, InUse, extension_set::PROJECT, hooks::front_matter_hooks};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_FILE_BYTES: usize = 4 << 20;
/// For another machine, whose link may be dead without anyone knowing yet.
const TIMEOUT: Duration = Duration::from_secs(15);

/// What a turn has found out so far.
#[derive(Clone, Default)]
pub struct SkillCache {
    library: Arc<OnceCell<Library>>,
    pub catalogs: Arc<Vec<RootCatalog>>,
    pub in_use: Arc<InUse>,
    /// The `hooks` of the skills of roots and MCP servers, by their entry.
    remote_hooks: Arc<Mutex<BTreeMap<String, ReadOnce>>>,
}

type ReadOnce = Arc<OnceCell<Option<Value>>>;

impl SkillCache {
    pub(super) fn remote_hooks(&self, entry: &str) -> ReadOnce {
        self.remote_hooks.lock().entry(entry.to_owned()).or_default().clone()
    }
}

/// The host's skills, and then the orchestrator's, in the order in which they keep their names.
#[derive(Default)]
pub struct Library {
    pub skills: Vec<Skill>,
    /// The `hooks` of those that have some, by their entry.
    pub hooks: BTreeMap<String, Value>,
    pub warnings: Vec<String>,
}

impl Library {
    /// `places` come with their sources. With `bounds`, a link cannot bring in what the session may not read.
    pub(super) async fn discover(
        executor: &Executor,
        environment: &str,
        places: Vec<(String, PathBuf)>,
        bounds: Option<&Bounds>,
    ) -> Result<Self, String> {
        let (sources, places): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let gather =
            Gather { places, wanted: Wanted::Named(ENTRY.into()), most_bytes: MAX_HEAD_BYTES, front_matter: true };
        let (harvest, mut found) = (with_timeout(executor.gather(gather)).await?, Self::default());
        found
            .warnings
            .extend(harvest.is_cut.then(|| format!("there are too many skills in {environment} to list them all")));
        for Gathered { place, path, real, bytes, fault, .. } in harvest.files {
            let folder = [&path, &real]
                .into_iter()
                .find_map(|entry| entry.parent()?.file_name())
                .unwrap_or_default()
                .to_string_lossy();
            let heading = match fault.or_else(|| refusal(bounds, &real)) {
                Some(why) => Err(format!("{}: {why}", real.display())),
                None => Document::parse(&bytes)
                    .inspect(|document| {
                        found
                            .hooks
                            .extend(front_matter_hooks(document).map(|hooks| (real.display().to_string(), hooks)));
                    })
                    .and_then(|document| Heading::of(&document, &folder))
                    .map_err(|fault| fault.at(real.display())),
            };
            match heading {
                Ok(Heading { name, description, manual }) => found.skills.push(Skill {
                    name,
                    description,
                    authority: Authority::Host,
                    source: sources[place].clone(),
                    entry: real.display().to_string(),
                    environment: Some(environment.to_owned()),
                    manual,
                }),
                Err(why) => found.warnings.push(format!("a skill is left out: {why}")),
            }
        }
        Ok(found)
    }

    fn add(&mut self, found: Result<Self, String>) {
        let found = found.unwrap_or_else(|why| Self { warnings: vec![why], ..Self::default() });
        self.skills.extend(found.skills);
        self.hooks.extend(found.hooks);
        self.warnings.extend(found.warnings);
    }
}

impl ExtensionSet {
    pub async fn library(&self) -> &Library {
        self.known.library.get_or_init(|| self.discover()).await
    }

    async fn discover(&self) -> Library {
        let mut places = self.own_folders("skills", &[".agents", ".claude"]);
        for plugin in self.plugins.iter() {
            places.extend(plugin.bundle.skills.iter().map(|folder| (plugin.bundle.name.clone(), folder.clone())));
        }
        let own = Library::discover(&self.snapshot.local, LOCAL, places, None);
        let offering =
            self.servers.iter().filter(|server| self.snapshot.settings.skills.mcp.contains(&server.spec().name));
        // One that is down has a warning of its own.
        let mcp_tools = join_all(offering.map(async |server| {
            let listed =
                tokio::time::timeout(drover_mcp::PATIENCE, async { Some(server.present().await.ok()?.skills().await) });
            let late = || {
                (Vec::new(), vec![format!("the MCP server {} has not listed its skills in time", server.spec().name)])
            };
            listed.await.unwrap_or_else(|_| Some(late()))
        }));
        let (project, own, mcp_tools) = tokio::join!(self.discover_project(), own, mcp_tools);
        let mut library = Library::default();
        [project, own].into_iter().for_each(|found| library.add(found));
        // The repository may be the user's home, or link into it.
        let mut seen = std::collections::HashSet::new();
        library.skills.retain(|skill| seen.insert((skill.environment.clone(), skill.entry.clone())));
        for (skills, warnings) in mcp_tools.into_iter().flatten() {
            library.add(Ok(Library { skills, warnings, ..Library::default() }));
        }
        name(&mut library.skills);
        library
    }

    async fn discover_project(&self) -> Result<Library, String> {
        let Some((environment, ground)) = &self.place else { return Ok(Library::default()) };
        let upward = ground.bounds.workspace.iter().take(1).flat_map(|cwd| cwd.ancestors());
        let folders = upward.take_while(|folder| folder.starts_with(&ground.root));
        let places = folders.flat_map(|folder| {
            [".agents", ".claude", ".drover"].map(|name| (PROJECT.to_owned(), folder.join(name).join("skills")))
        });
        Library::discover(self.executor(environment)?, environment, places.collect(), self.project_bounds().as_ref())
            .await
    }

    /// The skills above the working folder are the project's too.
    fn project_bounds(&self) -> Option<Bounds> {
        let (_, ground) = self.place.as_ref()?;
        let mut bounds = ground.bounds.clone();
        bounds.workspace.push(ground.root.clone());
        Some(bounds)
    }

    /// The bounds of a session that works in the root, and nowhere else.
    async fn root_bounds(&self, root: &Folder) -> drover_requests::Result<Bounds> {
        let workspace =
            self.extensions.workspaces.at(&self.snapshot, Some(&root.environment), &root.path, None).await?;
        let mode = self.place.as_ref().map_or(Mode::Ask, |(_, ground)| ground.bounds.mode);
        Ok(workspace.probe(&self.extensions.store.policy().await?, mode, &[]).await?.ground.bounds)
    }

    pub async fn discover_root(&self, root: &Folder) -> Result<Library, String> {
        let bounds = with_timeout(self.root_bounds(root)).await?;
        let places = bounds.workspace.iter().map(|folder| (root.environment.clone(), folder.clone())).collect();
        let mut found =
            Library::discover(self.executor(&root.environment)?, &root.environment, places, Some(&bounds)).await?;
        found.skills.iter_mut().for_each(|skill| skill.authority = Authority::Executor);
        Ok(found)
    }

    /// The library's, and then those of the roots.
    pub async fn skills(&self) -> Vec<Skill> {
        let rooted = self.known.catalogs.iter().flat_map(|catalog| &catalog.skills);
        let mut skills: Vec<_> = self.library().await.skills.iter().chain(rooted).cloned().collect();
        name(&mut skills);
        skills
    }

    /// By its name, or with its source in front whether or not it needs that.
    pub async fn find(&self, name: &str) -> Option<Skill> {
        let (mut skills, name) = (self.skills().await, name.to_lowercase());
        let qualified =
            || skills.iter().position(|skill| format!("{}:{}", skill.source.to_lowercase(), skill.name) == name);
        let place = skills.iter().position(|skill| skill.name == name).or_else(qualified)?;
        Some(skills.swap_remove(place))
    }

    /// `path` has no `..` in it.
    pub(super) async fn read_file(&self, skill: &Skill, path: &str) -> Result<Vec<u8>, String> {
        let Some(environment) = &skill.environment else {
            return self.connection(skill).await?.read_skill(&skill.entry, path).await;
        };
        let (executor, package) = (self.executor(environment)?, package(skill));
        if package == Path::new(&skill.entry) && path != ENTRY {
            return Err(format!("the skill has no file {path}"));
        }
        let file =
            with_timeout(executor.stat(&if path == ENTRY { skill.entry.clone().into() } else { package.join(path) }))
                .await?;
        if !file.path.starts_with(package) {
            return Err(format!("{path} leads outside the skill"));
        }
        if let Some(why) = refusal(self.bounds_of(skill).await?.as_ref(), &file.path) {
            return Err(format!("{path}: {why}"));
        }
        match file.kind {
            Kind::File => {
                let read = with_timeout(executor.read(&file.path, 0, MAX_FILE_BYTES)).await?;
                (!read.more).then_some(read.bytes).ok_or_else(|| format!("{path} has more than {MAX_FILE_BYTES} bytes"))
            }
            Kind::Missing => Err(format!("the skill has no file {path}")),
            _ => Err(format!(
                "{path} is a folder, which holds: {}",
                with_timeout(executor.entries(&file.path)).await?.join(", ")
            )),
        }
    }

    /// Those that can be read.
    pub(super) async fn files(&self, skill: &Skill) -> Result<Vec<SkillFile>, String> {
        let Some(environment) = &skill.environment else {
            return self.connection(skill).await?.skill_files(&skill.entry).await;
        };
        let gather = Gather {
            places: vec![package(skill).into()],
            wanted: Wanted::All,
            most_bytes: MAX_FILE_BYTES,
            front_matter: false,
        };
        let (harvest, bounds) =
            (with_timeout(self.executor(environment)?.gather(gather)).await?, self.bounds_of(skill).await?);
        let readable =
            harvest.files.iter().filter(|file| file.fault.is_none() && refusal(bounds.as_ref(), &file.real).is_none());
        let describe = |file: &Gathered| SkillFile {
            path: if file.real == Path::new(&skill.entry) { ENTRY.to_owned() } else { file.path.display().to_string() },
            size: file.bytes.len() as u64,
            digest: format!("sha256:{}", digest(&file.bytes)),
        };
        Ok(readable.map(describe).collect())
    }

    /// Only a rule that denies holds for those that the user has put in place.
    async fn bounds_of(&self, skill: &Skill) -> Result<Option<Bounds>, String> {
        let lists_it = |catalog: &&RootCatalog| {
            catalog
                .skills
                .iter()
                .any(|listed| (&listed.entry, &listed.environment) == (&skill.entry, &skill.environment))
        };
        match self.known.catalogs.iter().find(lists_it).filter(|_| skill.authority == Authority::Executor) {
            Some(catalog) => with_timeout(self.root_bounds(&catalog.root)).await.map(Some),
            None if skill.source == PROJECT => Ok(self.project_bounds()),
            None => Ok(self.project_bounds().map(|bounds| Bounds { mode: Mode::Full, ..bounds })),
        }
    }

    async fn connection(&self, skill: &Skill) -> Result<Arc<drover_mcp::Connection>, String> {
        let server = self.server(&skill.source).filter(|_| self.snapshot.settings.skills.mcp.contains(&skill.source));
        server
            .ok_or_else(|| format!("the skills of the MCP server {} are no longer used", skill.source))?
            .connection()
            .await
    }

    fn executor(&self, environment: &str) -> Result<&Executor, String> {
        self.snapshot.executor(environment).map_err(|error| error.to_string())
    }
}

#[async_trait]
impl drover_tools::Skills for ExtensionSet {
    async fn read(&self, name: &str, path: &str) -> Result<(Skill, Vec<u8>), String> {
        let Some(skill) = self.find(name).await else {
            let skills = self.skills().await;
            let near = drover_config::closest(name, skills.iter().map(|skill| skill.name.as_str()));
            return Err(format!(
                "There is no skill {name:?}.{}",
                near.map(|near| format!(" Did you mean {near}?")).unwrap_or_default()
            ));
        };
        let bytes = self.read_file(&skill, path).await?;
        let filled =
            str::from_utf8(&bytes).ok().filter(|_| path == ENTRY).map(|text| self.fill_in(&skill.source, text));
        Ok((skill, filled.map_or(bytes, String::into_bytes)))
    }

    async fn names(&self, name: &str) -> Vec<String> {
        let Some(skill) = self.find(name).await else { return Vec::new() };
        let plain = skill.name.strip_prefix(&format!("{}:", skill.source)).unwrap_or(&skill.name);
        // Claude Code always puts a plugin's name in front.
        let scoped = self.plugin_folders(&skill.source).map(|_| format!("{}:{plain}", skill.source));
        [plain.to_owned()].into_iter().chain(scoped).collect()
    }
}

fn name(skills: &mut [Skill]) {
    name_uniquely(skills.iter_mut().map(|skill| (&mut skill.name, skill.source.as_str())));
}

/// An entry that links to a file of another name does not bring the folder around that.
fn package(skill: &Skill) -> &Path {
    let entry = Path::new(&skill.entry);
    entry.parent().filter(|_| entry.file_name().is_some_and(|name| name.eq_ignore_ascii_case(ENTRY))).unwrap_or(entry)
}

fn refusal(bounds: Option<&Bounds>, file: &Path) -> Option<String> {
    let judged = judge(&[Action::Read(file.to_owned())], bounds?);
    (judged.verdict != Verdict::Allow).then(|| "the policy does not let the session read it unasked".to_owned())
}

async fn with_timeout<T>(request: impl Future<Output = Result<T, impl ToString>>) -> Result<T, String> {
    let late = |_| format!("the environment did not answer within {TIMEOUT:?}");
    tokio::time::timeout(TIMEOUT, request).await.map_err(late)?.map_err(|error| error.to_string())
}
