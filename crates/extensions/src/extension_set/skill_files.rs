//! Reads a skill's files from where it was found: a folder, a session's root or an MCP server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::{FileFilter, Gather, Gathered, Kind, digest};
use drover_policy::PolicyContext;
use drover_protocol::{Authority, Mode, RootCatalog, Skill, SkillFile};
use drover_skills::ENTRY;

use super::{
    ExtensionSet, PROJECT,
    library::{read_refusal, with_timeout},
};

const MAX_FILE_BYTES: usize = 4 << 20;

impl ExtensionSet {
    /// Reads one of a skill's files. `path` is relative, and has no `..` in it.
    pub(crate) async fn read_file(&self, skill: &Skill, path: &str) -> Result<Vec<u8>, String> {
        let Some(environment) = &skill.environment else {
            return self.connection(skill).await?.read_skill(&skill.entry, path).await;
        };
        let executor = self.executor(environment)?;
        let package_root = package_root(skill);
        if package_root == Path::new(&skill.entry) && path != ENTRY {
            return Err(format!("the skill has no file {path}"));
        }
        let full_path = if path == ENTRY { PathBuf::from(&skill.entry) } else { package_root.join(path) };
        let file = with_timeout(executor.stat(&full_path)).await?;
        if !file.path.starts_with(package_root) {
            return Err(format!("{path} leads outside the skill"));
        }
        if let Some(why) = read_refusal(self.policy_context_of(skill).await?.as_ref(), &file.path) {
            return Err(format!("{path}: {why}"));
        }
        match file.kind {
            Kind::File => {
                let read = with_timeout(executor.read(&file.path, 0, MAX_FILE_BYTES)).await?;
                if read.has_more {
                    return Err(format!("{path} is larger than {MAX_FILE_BYTES} bytes"));
                }
                Ok(read.bytes)
            }
            Kind::Missing => Err(format!("the skill has no file {path}")),
            _ => Err(format!(
                "{path} is a folder, which holds: {}",
                with_timeout(executor.entries(&file.path)).await?.join(", ")
            )),
        }
    }

    /// Lists those of a skill's files that the session may read.
    pub(crate) async fn files(&self, skill: &Skill) -> Result<Vec<SkillFile>, String> {
        let Some(environment) = &skill.environment else {
            return self.connection(skill).await?.skill_files(&skill.entry).await;
        };
        let gather = Gather {
            start_paths: vec![package_root(skill).into()],
            wanted: FileFilter::All,
            max_file_bytes: MAX_FILE_BYTES,
            front_matter: false,
        };
        let gathered = with_timeout(self.executor(environment)?.gather(gather)).await?;
        let policy_context = self.policy_context_of(skill).await?;
        let readable = gathered.files.iter().filter(|file| {
            file.fault.is_none() && read_refusal(policy_context.as_ref(), &file.resolved_path).is_none()
        });
        let describe = |file: &Gathered| SkillFile {
            path: if file.resolved_path == Path::new(&skill.entry) {
                ENTRY.to_owned()
            } else {
                file.path.display().to_string()
            },
            size: file.bytes.len() as u64,
            digest: format!("sha256:{}", digest(&file.bytes)),
        };
        Ok(readable.map(describe).collect())
    }

    /// The policy's context for reading a skill's files. For a skill that the user has installed, only rules that deny
    /// apply.
    async fn policy_context_of(&self, skill: &Skill) -> Result<Option<PolicyContext>, String> {
        let lists_it = |catalog: &&RootCatalog| {
            catalog
                .skills
                .iter()
                .any(|listed| (&listed.entry, &listed.environment) == (&skill.entry, &skill.environment))
        };
        if skill.authority == Authority::Executor
            && let Some(catalog) = self.cache.catalogs.iter().find(lists_it)
        {
            return with_timeout(self.root_policy_context(&catalog.root)).await.map(Some);
        }
        if skill.source == PROJECT {
            return Ok(self.project_policy_context());
        }
        Ok(self.project_policy_context().map(|policy_context| PolicyContext { mode: Mode::Full, ..policy_context }))
    }

    /// The connection to the MCP server that a skill comes from.
    async fn connection(&self, skill: &Skill) -> Result<Arc<drover_mcp::Connection>, String> {
        match self.server(&skill.source) {
            Some(server) if self.snapshot.settings.skills.mcp.contains(&skill.source) => server.connection().await,
            _ => Err(format!("the skills of the MCP server {} are no longer used", skill.source)),
        }
    }
}

/// The folder that holds a skill's files. If its `SKILL.md` is a link to a file of another name, it is only that file.
fn package_root(skill: &Skill) -> &Path {
    let entry = Path::new(&skill.entry);
    let is_skill_file = entry.file_name().is_some_and(|name| name.eq_ignore_ascii_case(ENTRY));
    if is_skill_file { entry.parent().unwrap_or(entry) } else { entry }
}
