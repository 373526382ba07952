//! Runs the `InstructionsLoaded` hooks. They only observe, so nothing waits for them, and what they say is dropped.

use drover_config::HookEvent;
use drover_protocol::{EventData, InstructionFile, InstructionScope};
use drover_requests::Result;
use serde_json::{Value, json};

use crate::tool_factory::ToolFactory;

/// Starts the hooks for the files that a committed event has given the model, if it has given any. They run at most
/// once, so a crash may lose them.
pub(crate) fn announce(event: &EventData, factory: impl FnOnce() -> ToolFactory) {
    let files = match event {
        EventData::InstructionsLoaded(loaded) => Some(loaded.files.clone()),
        EventData::TurnPrepared(prepared)
            if prepared.instructions.is_some()
                && prepared.hook_events.contains(&HookEvent::InstructionsLoaded.to_string()) =>
        {
            None
        }
        _ => return,
    };
    let hooks = Box::pin(run(factory(), files));
    tokio::spawn(async move {
        if let Err(error) = hooks.await {
            tracing::warn!(%error, "the InstructionsLoaded hooks could not be run");
        }
    });
}

/// Runs the hooks for each file. `None` stands for the files that apply from the start.
async fn run(factory: ToolFactory, files: Option<Vec<InstructionFile>>) -> Result<()> {
    let workspace = factory.main_workspace().await?;
    let info = factory.probe(&workspace).await?;
    let extension_set = factory.extension_set(Some(&info)).await;
    if !extension_set.may_have_hook(HookEvent::InstructionsLoaded).await {
        return Ok(());
    }
    let files = match files {
        Some(files) => files,
        None => factory.instructions(&workspace, &info).await?.files_at_start(),
    };
    let tools = factory.tools(workspace, info.access, &extension_set).await?;
    for file in files.iter().filter(|file| !file.text.is_empty()) {
        tools.run_lifecycle_hooks(HookEvent::InstructionsLoaded, input(file)).await;
    }
    Ok(())
}

/// The fields that Claude Code gives this event.
fn input(file: &InstructionFile) -> Value {
    let memory_type = match file.scope {
        InstructionScope::Managed => "Managed",
        InstructionScope::User => "User",
        InstructionScope::Project => "Project",
        InstructionScope::Local => "Local",
    };
    let load_reason = match file {
        InstructionFile { imported_by: Some(_), .. } => "include",
        InstructionFile { trigger: None, .. } => "session_start",
        InstructionFile { globs, .. } if globs.is_empty() => "nested_traversal",
        _ => "path_glob_match",
    };
    let mut input = json!({"file_path": file.path, "memory_type": memory_type, "load_reason": load_reason});
    if !file.globs.is_empty() {
        input["globs"] = json!(file.globs);
    }
    for (name, path) in [("trigger_file_path", &file.trigger), ("parent_file_path", &file.imported_by)] {
        if let Some(path) = path {
            input[name] = path.as_str().into();
        }
    }
    input
}
