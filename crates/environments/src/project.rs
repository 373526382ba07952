//! Those of a repository's files that grant or run something, and so count only once a person has trusted them.

use std::collections::BTreeMap;

use drover_config::{ProjectSettings, field, plain_text, read_document};
use drover_exec::{Executor, Gather, Layout, Wanted, digest};
use drover_protocol::Trust;
use drover_requests::{Error, Result};
use serde_json::{Map, Value, json};

const MAX_FILE_BYTES: usize = 256 << 10;
const AMONG_OTHERS: [&str; 3] = ["hooks", "disableAllHooks", "disabledMcpjsonServers"];

#[derive(Clone, Copy)]
enum Kind {
    Settings,
    Servers,
    Hooks,
    /// Claude Code's settings, of which only [`AMONG_OTHERS`] are read. It rewrites the rest often.
    HooksAmongOthers,
    Commands,
    Roles,
    Workflows,
}

const PLACES: [(&str, Kind); 10] = [
    (".drover/config.toml", Kind::Settings),
    (".mcp.json", Kind::Servers),
    (".drover/hooks.json", Kind::Hooks),
    (".claude/settings.json", Kind::HooksAmongOthers),
    (".claude/settings.local.json", Kind::HooksAmongOthers),
    (".drover/commands", Kind::Commands),
    (".claude/commands", Kind::Commands),
    (".drover/agents", Kind::Roles),
    (".claude/agents", Kind::Roles),
    (".drover/workflows", Kind::Workflows),
];

#[derive(Default)]
pub struct Project {
    pub settings: ProjectSettings,
    /// Its `.mcp.json`.
    pub servers: Value,
    pub commands: Vec<drover_exec::Gathered>,
    pub roles: Vec<drover_exec::Gathered>,
    pub workflows: Vec<drover_exec::Gathered>,
    /// All of it, for a person to read.
    pub text: String,
    /// What would trust it.
    pub trust: Trust,
}

impl Project {
    /// `None` if it has no such file.
    pub async fn read(executor: &Executor, layout: &Layout, id: String) -> Result<Option<Self>> {
        // In the user's home folder, those two folders are the user's own.
        let is_home = layout.root == layout.user_home || layout.root.join(".drover") == layout.home;
        let places: Vec<_> = PLACES.iter().filter(|(path, _)| !is_home || !path.contains('/')).collect();
        let gather = Gather {
            places: places.iter().map(|(path, _)| layout.root.join(path)).collect(),
            wanted: Wanted::Ending([".md", ".yaml", ".yml"].map(Into::into).into()),
            most_bytes: MAX_FILE_BYTES,
            front_matter: false,
        };
        let harvest = executor.gather(gather).await.map_err(Error::internal)?;
        let unfit = |why: String| Error::invalid("bad_project_settings", format!("{}/{why}", layout.root.display()));
        if harvest.is_cut {
            return Err(unfit(".claude and .drover hold too much".into()));
        }
        let (mut project, mut texts) = (Self::default(), BTreeMap::new());
        for file in harvest.files {
            let (place, kind) = *places[file.place];
            let path = format!("{place}/{}", file.path.display()).trim_end_matches('/').to_owned();
            texts.extend(project.take(&path, kind, file).map_err(unfit)?.map(|text| (path, text)));
        }
        project.text = texts.iter().map(|(path, text)| format!("==> {path} <==\n{}\n\n", text.trim_end())).collect();
        (project.trust.project, project.trust.hash) = (id, digest(json!(texts).to_string().as_bytes()));
        Ok((!texts.is_empty()).then_some(project))
    }

    /// The command line of each of its MCP servers. They run with no sandbox, so an agent must not rewrite their scripts.
    pub fn server_commands(&self) -> Vec<String> {
        let servers = field(&self.servers, "mcpServers").unwrap_or(&self.servers);
        let line = |server: &Value| {
            let arguments = field(server, "args").and_then(Value::as_array).into_iter().flatten();
            let words: Vec<_> =
                field(server, "command").into_iter().chain(arguments).filter_map(Value::as_str).collect();
            (!words.is_empty()).then(|| words.join(" "))
        };
        servers.as_object().into_iter().flat_map(Map::values).filter_map(line).collect()
    }

    /// Gives the text that a person is to trust, if any.
    fn take(&mut self, path: &str, kind: Kind, file: drover_exec::Gathered) -> Result<Option<String>, String> {
        if let Some(why) = &file.fault {
            return Err(format!("{path}: {why}"));
        }
        let (mut text, document) =
            (plain_text(&file.bytes), || read_document(&file.bytes, false).map_err(|why| format!("{path}: {why}")));
        match kind {
            Kind::Settings => {
                self.settings = ProjectSettings::parse(&file.bytes).map_err(|why| format!(".drover/{why}"))?;
                self.trust.rules.clone_from(&self.settings.rules);
                self.trust.rules.iter().try_for_each(drover_policy::check).map_err(|why| format!("{path}: {why}"))?;
            }
            Kind::Servers => self.servers = document()?,
            Kind::Hooks => drop(self.trust.hooks.insert(path.to_owned(), document()?)),
            Kind::HooksAmongOthers => {
                let document = document()?;
                let read: Map<_, _> = AMONG_OTHERS
                    .iter()
                    .filter_map(|key| Some(((*key).to_owned(), field(&document, key)?.clone())))
                    .collect();
                if read.is_empty() {
                    return Ok(None);
                }
                let read = Value::from(read);
                text = format!("{read:#}");
                self.trust.hooks.extend(read.get("hooks").map(|hooks| (path.to_owned(), hooks.clone())));
                if read["disableAllHooks"] == true {
                    self.trust.hooks.retain(|path, _| !path.starts_with(".claude/"));
                }
                if let Some(servers) = self.servers.get_mut("mcpServers").and_then(Value::as_object_mut) {
                    servers.retain(|name, _| {
                        read["disabledMcpjsonServers"].as_array().is_none_or(|off| !off.contains(&json!(name)))
                    });
                }
            }
            _ if path.to_lowercase().ends_with(".md") == matches!(kind, Kind::Workflows) => return Ok(None),
            Kind::Commands => self.commands.push(file),
            Kind::Roles => self.roles.push(file),
            Kind::Workflows => self.workflows.push(file),
        }
        Ok(Some(text))
    }
}
