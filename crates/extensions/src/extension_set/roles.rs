//! Roles: Markdown files that give a child session its instructions, model and tools.
//!
//! A `Gathered` is a file that an executor has found and read, and its `fault` says
//! why it could not be read. A `Document` is Markdown split into its `front` matter and its body. `scoped_servers` maps
//! Drover's name for a plugin's MCP server to Claude Code's.

use std::collections::BTreeMap;

use drover_exec::Gathered;
use drover_protocol::{Effort, Mode, RoleHooks};
use drover_requests::Result;
use drover_skills::{DEFAULT_ROLE, Document, effort_of, model_of, name_uniquely};

use super::ExtensionSet;
use crate::markdown::{command_name, front_matter_hooks};

/// Pairs of Claude Code's name for a tool and Drover's. Names that differ only in case are left out.
const CLAUDE_TOOL_NAMES: [(&str, &str); 8] = [
    ("bash", "shell"),
    ("multiedit", "edit"),
    ("notebookedit", "edit"),
    ("webfetch", "fetch"),
    ("task", "spawn"),
    ("agent", "spawn"),
    ("todowrite", "plan"),
    ("askuserquestion", "ask"),
];

/// The fields of Claude Code's agents that Drover does not follow, each with what happens instead.
const IGNORED_FIELDS: [(&str, &str); 7] = [
    ("mcpServers", "the child has its parent's MCP servers"),
    ("memory", "the child remembers nothing from other sessions"),
    ("background", "the parent's call decides whether it waits"),
    ("omitClaudeMd", "the child gets the project's instructions"),
    ("autoCompactWindow", "the child compacts as any session does"),
    ("observer", "no other child watches it"),
    ("initialPrompt", "a role applies only to a child session"),
];
/// The roles that Claude Code comes with, and that only read. Its skills name them.
const READING_ROLES: [&str; 2] = ["explore", "plan"];

#[derive(Clone, Default)]
pub struct Role {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub mode: Option<Mode>,
    /// The only tools that it has. With `None`, it has all.
    pub tools: Option<Vec<String>>,
    /// The tools that it does not have.
    pub withheld: Vec<String>,
    /// Where it is from: `project`, `drover`, `user` or a plugin.
    pub source: String,
    pub hooks: Option<serde_json::Value>,
    pub effort: Option<Effort>,
    /// The skills that its child is given with the task.
    pub skills: Vec<String>,
    pub max_steps: Option<u32>,
    /// Whether its child works in a worktree of its own.
    pub wants_worktree: bool,
    /// The path of its file.
    pub path: String,
    /// What is wrong with each field that would change what happens, and has to be ignored.
    pub ignored: Vec<String>,
}

impl Role {
    /// The role's hooks, in the form that is stored in a child's lineage.
    pub fn role_hooks(&self) -> Option<RoleHooks> {
        Some(RoleHooks { role: self.name.clone(), source: self.source.clone(), hooks: self.hooks.clone()? })
    }
}

impl ExtensionSet {
    /// All the roles, and a warning for each that is broken.
    pub async fn roles(&self) -> Result<(Vec<Role>, Vec<String>)> {
        let (roles, broken) = self.read_roles().await?;
        Ok((roles, broken.into_iter().map(|(_, why)| format!("a role is left out: {why}")).collect()))
    }

    /// Finds a role by its listed name or by `SOURCE:NAME`, and else among those that Claude Code comes with.
    pub async fn find_role(&self, name: &str) -> Result<Option<Role>> {
        let (roles, _) = self.read_roles().await?;
        let name = name.trim().to_lowercase();
        let qualified = |role: &&Role| format!("{}:{}", role.source.to_lowercase(), role.name) == name;
        let found = roles.iter().find(|role| role.name == name).or_else(|| roles.iter().find(qualified));
        Ok(match found {
            Some(role) => Some(role.clone()),
            None if name == DEFAULT_ROLE => Some(Role::default()),
            None if READING_ROLES.contains(&&*name) => {
                Some(Role { name, mode: Some(Mode::ReadOnly), ..Role::default() })
            }
            None => None,
        })
    }

    /// All the roles, and the files that are broken, each with why.
    pub(super) async fn read_roles(&self) -> Result<(Vec<Role>, Vec<(Gathered, String)>)> {
        let project = self.project.iter().flat_map(|project| &project.roles);
        let places = [self.user_folders("agents", &[]), self.claude_places("agents")].concat();
        let files = self.collect_files(project, places, |contents| &contents.roles, &[".md"]).await?;
        let mut roles = Vec::new();
        let mut broken = Vec::new();
        let scoped_servers = self.scoped_servers();
        for (source, file) in &files {
            match read(file) {
                Ok(mut role) => {
                    for tool in role.tools.iter_mut().flatten().chain(&mut role.withheld) {
                        *tool = own_mcp_name(tool, &scoped_servers);
                    }
                    if let Some(problem) = self.unknown_model(role.model.as_deref()) {
                        role.ignored.push(problem);
                        role.model = None;
                    }
                    for (name, value) in self.plugin_folders(source).into_iter().flatten() {
                        role.instructions = role.instructions.replace(&format!("${{{name}}}"), value);
                    }
                    roles.push((Role { source: source.clone(), ..role }, source));
                }
                Err(why) => broken.push((file.clone(), why)),
            }
        }
        name_uniquely(roles.iter_mut().map(|(role, source)| (&mut role.name, source.as_str())));
        Ok((roles.into_iter().map(|(role, _)| role).collect(), broken))
    }
}

/// Parses a role's file. The caller fills in its `source`.
fn read(file: &Gathered) -> Result<Role, String> {
    if let Some(why) = &file.fault {
        return Err(format!("{}: {why}", file.resolved_path.display()));
    }
    let document = Document::parse(&file.bytes).map_err(|fault| fault.at(file.resolved_path.display()))?;
    if document.front.is_empty() && document.body.trim().is_empty() {
        return Err(format!("{}: it is empty", file.resolved_path.display()));
    }
    let withheld = document.text("disallowedTools").or(document.text("disallowed-tools")).unwrap_or_default();
    let mode = match document.text("mode").map(|mode| mode.to_lowercase()) {
        Some(mode) => Some(
            serde_json::from_value(mode.into())
                .map_err(|error| format!("{}: mode: {error}", file.resolved_path.display()))?,
        ),
        None => {
            document.text("permissionMode").filter(|mode| mode.eq_ignore_ascii_case("plan")).map(|_| Mode::ReadOnly)
        }
    };
    let effort = effort_of(&document);
    let mut ignored = ignored_fields(&document);
    ignored.extend(effort.clone().err());
    Ok(Role {
        effort: effort.unwrap_or_default(),
        skills: document.list("skills"),
        max_steps: max_steps(&document),
        wants_worktree: wants_worktree(&document),
        path: file.resolved_path.display().to_string(),
        ignored,
        name: document.text("name").map_or_else(|| command_name(file), |name| name.to_lowercase().replace(' ', "-")),
        description: document.text("description").unwrap_or_default(),
        agent: document.text("agent"),
        model: model_of(&document),
        tools: document.text("tools").filter(|list| list != "*").map(|list| tools(&list, /* withholds */ false)),
        withheld: tools(&withheld, /* withholds */ true),
        source: String::new(),
        hooks: front_matter_hooks(&document),
        instructions: document.body,
        mode,
    })
}

fn max_steps(document: &Document) -> Option<u32> {
    document.text("maxTurns")?.parse().ok().filter(|steps| *steps > 0)
}

fn wants_worktree(document: &Document) -> bool {
    document.text("isolation").is_some_and(|kind| kind.eq_ignore_ascii_case("worktree"))
}

fn ignored_fields(document: &Document) -> Vec<String> {
    let set = IGNORED_FIELDS.iter().filter(|(key, _)| document.flag(key) == Some(true));
    let mut ignored: Vec<_> = set.map(|(key, instead)| format!("`{key}` is ignored: {instead}")).collect();
    if let Some(mode) = document.text("permissionMode")
        && !["plan", "default", "manual"].contains(&mode.to_lowercase().as_str())
    {
        ignored.push(format!("`permissionMode: {mode}` is ignored: the child has its parent's mode"));
    }
    if document.text("maxTurns").is_some() && max_steps(document).is_none() {
        ignored.push("`maxTurns` is ignored: it must be a whole number, 1 or more".to_owned());
    }
    if document.text("isolation").is_some() && !wants_worktree(document) {
        ignored.push("`isolation` is ignored: it can only be `worktree`".to_owned());
    }
    let mut unknown = document.list("tools");
    unknown.retain(|tool| tool != "*" && tools(tool, /* withholds */ false).is_empty());
    if !unknown.is_empty() {
        ignored.push(format!("in `tools`, {} is ignored: it is not the name of a tool in Drover", unknown.join(", ")));
    }
    ignored
}

/// Drover's name for an MCP server or tool that is written as for Claude Code, such as `mcp__plugin_PLUGIN_SERVER__*`.
fn own_mcp_name(written: &str, scoped_servers: &BTreeMap<String, String>) -> String {
    // `mcp__*` names no server, and keeps its star.
    let name = written.strip_suffix("__*").filter(|server| *server != "mcp").unwrap_or(written);
    let unscoped = scoped_servers.iter().find_map(|(own, scoped)| {
        let tool = name.strip_prefix("mcp__")?.strip_prefix(scoped)?;
        (tool.is_empty() || tool.starts_with("__")).then(|| format!("mcp__{own}{tool}"))
    });
    unscoped.unwrap_or_else(|| name.to_owned())
}

/// Parses a list of tools into Drover's names, and leaves out those that Drover does not have. A role cannot have a
/// part of a tool, as in `Bash(git diff:*)`. So that grants nothing, and in a list that `withholds` it takes the whole
/// tool.
fn tools(list: &str, withholds: bool) -> Vec<String> {
    let drovers_name = |written: &str| {
        let name = match written.split_once('(') {
            Some((name, _)) if withholds => name.to_lowercase(),
            _ => written.to_lowercase(),
        };
        let name = CLAUDE_TOOL_NAMES.iter().find(|(foreign, _)| *foreign == name).map_or(&*name, |(_, own)| own);
        let is_known = drover_tools::declarations().any(|tool| tool.name == name);
        if written.starts_with("mcp__") { Some(written.to_owned()) } else { is_known.then(|| name.to_owned()) }
    };
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth <= 0 && ",; []".contains(letter)
    };
    list.split(is_separator).filter_map(drovers_name).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_part_of_a_tool_grants_nothing_and_withholds_it_all() {
        let list = "Read; Grep, Bash(git fetch origin)";
        assert_eq!(super::tools(list, false), ["read", "grep"]);
        assert_eq!(super::tools(list, true), ["read", "grep", "shell"]);
    }

    #[test]
    fn a_star_covers_the_tools_of_one_server_or_of_all() {
        let scoped_servers = std::collections::BTreeMap::from([("x".to_owned(), "plugin_kit_x".to_owned())]);
        for (written, covered) in [
            ("mcp__*", [true, true, true, false]),
            ("mcp__plugin_kit_x__*", [true, true, false, false]),
            ("mcp__x__delete_*", [true, false, false, false]),
        ] {
            let list = [super::own_mcp_name(written, &scoped_servers)];
            let tools = ["mcp__x__delete_all", "mcp__x__get", "mcp__other__get", "read"];
            assert_eq!(tools.map(|tool| drover_tools::allows(Some(&list[..]), tool)), covered, "{written}");
        }
    }
}
