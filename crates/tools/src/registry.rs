//! Looking up the built-in tools.

use std::sync::LazyLock;

use crate::{
    builtin,
    declaration::Declaration,
    registered::RegisteredTool,
    tool::{Target, TurnFacts},
};

/// The start of the name of each MCP server's tool.
pub(crate) const MCP_PREFIX: &str = "mcp__";

static TOOLS: LazyLock<Vec<RegisteredTool>> = LazyLock::new(builtin::all);

pub(crate) fn find(name: &str) -> Option<&'static RegisteredTool> {
    TOOLS.iter().find(|tool| tool.declaration.name == name)
}

/// The declarations of all built-in tools, in the order in which a model sees them.
pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    TOOLS.iter().map(|tool| &tool.declaration)
}

/// The names of the built-in tools that a turn is offered.
pub fn offered_tool_names(turn: &TurnFacts) -> Vec<&'static str> {
    TOOLS.iter().filter(|tool| (tool.is_offered)(turn)).map(|tool| tool.declaration.name).collect()
}

/// Whether calls of this name change nothing, and so may run beside one another.
pub fn reads_only(name: &str) -> bool {
    match find(name) {
        Some(tool) => tool.read_only,
        // An MCP server's tool may do anything. Any other name only leads to an error.
        None => !name.starts_with(MCP_PREFIX),
    }
}

/// Whether the tool acts on the file or folder in its argument `path`.
pub(crate) fn takes_path(name: &str) -> bool {
    find(name).is_some_and(|tool| tool.target == Target::Path)
}
