//! What a session has besides Drover's own tools, and the `skill` tool.

use std::sync::Arc;

use async_trait::async_trait;
use drover_exec::Executor;
use drover_mcp::Server;
use drover_protocol::Skill;

use crate::{Output, SessionHooks, Tools, output::Ran, read::Range, text::Text};

/// Of one file of a skill, at a time.
const MAX_SHOWN: usize = 44 << 10;

pub struct Extras {
    pub servers: Vec<Arc<Server>>,
    pub hooks: SessionHooks,
    pub skills: Arc<dyn Skills>,
    /// The session's `allowed_tools`.
    pub allowed: Option<Vec<String>>,
    /// The tools that its role, or an ancestor's, has taken away.
    pub withheld: Vec<String>,
    /// The commands that run on after their calls.
    pub detached: Vec<drover_protocol::CommandDetached>,
    /// The server's own machine.
    pub local: Executor,
}

#[async_trait]
pub trait Skills: Send + Sync {
    /// One file of a skill, through the authority that listed it. The error is for the model.
    async fn read(&self, name: &str, path: &str) -> Result<(Skill, Vec<u8>), String>;
    /// The names that a skill goes by, given one of them.
    async fn names(&self, name: &str) -> Vec<String>;
}

impl Extras {
    pub fn allows(&self, tool: &str) -> bool {
        allows(self.allowed.as_deref(), tool) && !allows(Some(&self.withheld), tool)
    }
}

/// `mcp__SERVER` stands for all of that server's tools.
pub fn allows(allowed: Option<&[String]>, tool: &str) -> bool {
    let covers = |name: &String| {
        tool.strip_prefix(name.as_str())
            .is_some_and(|rest| rest.is_empty() || (rest.starts_with("__") && name.matches("__").count() == 1))
    };
    allowed.is_none_or(|allowed| allowed.iter().any(covers))
}

impl Tools {
    /// With no path, the skill's body, and where its other files are. `is_named` says that the user has asked for it.
    pub async fn skill(&self, name: &str, path: Option<&str>, offset: Option<usize>, is_named: bool) -> Ran {
        let path = drover_skills::inner_path(path.unwrap_or_default()).map_err(Output::error)?;
        let (skill, bytes) =
            self.extras.skills.read(name.trim().trim_start_matches('$'), &path).await.map_err(Output::error)?;
        if skill.manual && !is_named && path == drover_skills::ENTRY && offset.is_none_or(|line| line <= 1) {
            return Err(Output::error(format!("Only the user can bring in the skill {}.", skill.name)));
        }
        if let Some(kind) = crate::image_type(&bytes) {
            return self.read_image(&path, kind, bytes.len() as u64, bytes).await;
        }
        let text =
            self.mask(&Text::decode(&bytes).ok_or_else(|| Output::error(format!("{path} is a binary file.")))?.plain());
        let text = match (text.len() > MAX_SHOWN || offset.is_some(), drover_skills::Document::parse(text.as_bytes())) {
            (true, _) => Range::new(offset, None).show(text.lines()).map_err(Output::error)?,
            (false, Ok(document)) if path == drover_skills::ENTRY => document.body,
            _ => text,
        };
        if path != drover_skills::ENTRY {
            return Ok(Output::ok(text));
        }
        let folder = skill.entry.rsplit_once('/').map_or("", |(folder, _)| folder);
        let (text, place) = match &skill.environment {
            Some(id) if id == self.elsewhere.as_deref().unwrap_or(drover_config::LOCAL) => {
                (text.replace("${CLAUDE_SKILL_DIR}", folder), format!("Its files are in {folder}"))
            }
            Some(id) => (text, format!("Its files are in {folder} in the environment {id}")),
            None => (text, format!("It comes from the MCP server {}", skill.source)),
        };
        let arguments = if text.contains("$ARGUMENTS") {
            " $ARGUMENTS stands for what the user has written after its name."
        } else {
            ""
        };
        Ok(Output::ok(format!(
            "The skill {}. {place}; read one with skill and its `path`.{arguments}\n\n{text}",
            skill.name
        )))
    }
}
