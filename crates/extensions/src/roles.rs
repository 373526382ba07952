//! Roles: Markdown files that say what a child is to be.

use std::collections::BTreeMap;

use drover_exec::Gathered;
use drover_protocol::{Mode, RoleHooks};
use drover_requests::Result;
use drover_skills::{Document, name_uniquely};

use super::{ExtensionSet, commands::command_name, hooks::front_matter_hooks};

/// Claude Code's names for tools, where they are not Drover's in another case.
const FOREIGN: [(&str, &str); 8] = [
    ("bash", "shell"),
    ("multiedit", "edit"),
    ("notebookedit", "edit"),
    ("webfetch", "fetch"),
    ("task", "spawn"),
    ("agent", "spawn"),
    ("todowrite", "plan"),
    ("askuserquestion", "ask"),
];

#[derive(Clone, Default)]
pub struct Role {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub mode: Option<Mode>,
    pub tools: Option<Vec<String>>,
    pub withheld: Vec<String>,
    /// Where it is from: `project`, `drover`, `user` or a plugin.
    pub source: String,
    pub hooks: Option<serde_json::Value>,
}

impl Role {
    /// Its hooks, as a child keeps them.
    pub fn role_hooks(&self) -> Option<RoleHooks> {
        Some(RoleHooks { role: self.name.clone(), source: self.source.clone(), hooks: self.hooks.clone()? })
    }
}

impl ExtensionSet {
    /// Also gives a warning for each that is broken.
    pub async fn roles(&self) -> Result<(Vec<Role>, Vec<String>)> {
        let project = self.project.iter().flat_map(|project| &project.roles);
        let files = self
            .files_named(project, self.own_folders("agents", &[".claude"]), |bundle| &bundle.roles, &[".md"])
            .await?;
        let (mut roles, mut warnings) = (Vec::new(), Vec::new());
        let scoped_servers = self.scoped_servers();
        for (source, file) in &files {
            match read(file) {
                Ok(mut role) => {
                    for tool in role.tools.iter_mut().flatten().chain(&mut role.withheld) {
                        *tool = own_mcp_name(tool, &scoped_servers);
                    }
                    roles.push((Role { source: source.clone(), ..role }, source));
                }
                Err(why) => warnings.push(format!("a role is left out: {why}")),
            }
        }
        name_uniquely(roles.iter_mut().map(|(role, source)| (&mut role.name, source.as_str())));
        Ok((roles.into_iter().map(|(role, _)| role).collect(), warnings))
    }
}

fn read(file: &Gathered) -> Result<Role, String> {
    file.fault.iter().try_for_each(|why| Err(format!("{}: {why}", file.real.display())))?;
    let document = Document::parse(&file.bytes).map_err(|fault| fault.at(file.real.display()))?;
    if document.front.is_empty() && document.body.trim().is_empty() {
        return Err(format!("{}: it is empty", file.real.display()));
    }
    let withheld = document.text("disallowedTools").or(document.text("disallowed-tools")).unwrap_or_default();
    let mode = match document.text("mode").map(|mode| mode.to_lowercase()) {
        Some(mode) => Some(
            serde_json::from_value(mode.into()).map_err(|error| format!("{}: mode: {error}", file.real.display()))?,
        ),
        None => {
            document.text("permissionMode").filter(|mode| mode.eq_ignore_ascii_case("plan")).map(|_| Mode::ReadOnly)
        }
    };
    Ok(Role {
        name: document.text("name").map_or_else(|| command_name(file), |name| name.to_lowercase().replace(' ', "-")),
        description: document.text("description").unwrap_or_default(),
        agent: document.text("agent"),
        model: document.text("model"),
        tools: document.text("tools").filter(|list| list != "*").map(|list| tools(&list, false)),
        withheld: tools(&withheld, true),
        source: String::new(),
        hooks: front_matter_hooks(&document),
        instructions: document.body,
        mode,
    })
}

/// Drover's name for an MCP server or tool that is written as for Claude Code, such as `mcp__plugin_PLUGIN_SERVER__*`.
fn own_mcp_name(written: &str, scoped_servers: &BTreeMap<String, String>) -> String {
    let name = written.strip_suffix("__*").unwrap_or(written);
    let unscoped = scoped_servers.iter().find_map(|(own, scoped)| {
        let tool = name.strip_prefix("mcp__")?.strip_prefix(scoped)?;
        (tool.is_empty() || tool.starts_with("__")).then(|| format!("mcp__{own}{tool}"))
    });
    unscoped.unwrap_or_else(|| name.to_owned())
}

/// Those that Drover does not have are left out.
/// A role cannot have a part of one, as in `Bash(git diff:*)`, so that counts only where it withholds.
fn tools(list: &str, withholds: bool) -> Vec<String> {
    let own = |written: &str| {
        let name = written.split_once('(').filter(|_| withholds).map_or(written, |(name, _)| name).to_lowercase();
        let name = FOREIGN.iter().find(|(foreign, _)| *foreign == name).map_or(&*name, |(_, own)| own);
        let is_known = drover_tools::declarations().any(|tool| tool.name == name);
        if written.starts_with("mcp__") { Some(written.to_owned()) } else { is_known.then(|| name.to_owned()) }
    };
    let mut depth = 0;
    let parts = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth <= 0 && ",; []".contains(letter)
    };
    list.split(parts).filter_map(own).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_part_of_a_tool_grants_nothing_and_withholds_it_all() {
        let list = "Read; Grep, Bash(git fetch origin)";
        assert_eq!(super::tools(list, false), ["read", "grep"]);
        assert_eq!(super::tools(list, true), ["read", "grep", "shell"]);
    }
}
