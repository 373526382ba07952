//! Checks the answer with which a turn is about to end, against its output schema and the `Stop` hooks, or
//! in a child the `SubagentStop` hooks.
//!
//! An objection is text that sends the model back to work. One from the schema is binding: the turn cannot complete
//! while it stands.

use drover_config::HookEvent;
use drover_requests::{Error, Result};
use drover_session::Report;
use serde_json::{Value, json};

use crate::{
    schema::validator,
    session_hooks::{agent_type, paragraphs},
    tool_factory::ToolFactory,
};

/// Checks a turn's final answer. `has_objected` says whether this turn has been kept going before.
pub(crate) async fn check_stop(
    factory: ToolFactory,
    attempt: u32,
    answer: String,
    has_objected: bool,
    schema: Option<Value>,
) -> Result<Report> {
    if let Some(schema) = schema
        && let Some(why) = schema_violation(&answer, &schema)?
    {
        let objection = Some(format!("{why}. Answer again, with nothing but JSON that fits the schema."));
        return Ok(Report::StopChecked { attempt, objection, is_binding: true, warnings: Vec::new() });
    }
    // A reviewer is no subagent of the user's, and a script that the agent can rewrite must not sway its verdict.
    if factory.session_settings.lineage.is_reviewer {
        return Ok(Report::StopChecked { attempt, objection: None, is_binding: false, warnings: Vec::new() });
    }
    let tools = async { factory.tools_at(factory.main_workspace().await?).await };
    let mut input = json!({"stop_hook_active": has_objected, "last_assistant_message": answer});
    let mut event = HookEvent::Stop;
    if !factory.session_settings.lineage.ancestors.is_empty() {
        event = HookEvent::SubagentStop;
        input["agent_type"] = agent_type(&factory).into();
    }
    let mut hooks = match tools.await {
        Ok(tools) => tools.run_lifecycle_hooks(event, input).await.results,
        Err(error) => drover_tools::HookResults {
            warnings: vec![format!("the hooks could not be run: {error}")],
            ..Default::default()
        },
    };
    // `blocks` are the reasons that hooks have given for not letting the turn end. `continue: false` overrules them all.
    let mut objection = paragraphs(hooks.blocks.into_iter().chain(hooks.context));
    if let Some(why) = hooks.stop {
        objection = None;
        hooks.warnings.push(format!("a hook ended the turn: {why}"));
    }
    Ok(Report::StopChecked { attempt, objection, is_binding: false, warnings: hooks.warnings })
}

/// Why the answer does not fit the schema, if it does not.
fn schema_violation(answer: &str, schema: &Value) -> Result<Option<String>> {
    let validator = validator(schema).map_err(Error::Internal)?;
    Ok(match serde_json::from_str(answer) {
        Ok(value) => validator
            .validate(&value)
            .err()
            .map(|error| format!("The answer{} does not fit: {}", error.instance_path(), error.masked())),
        Err(error) => Some(format!("The answer is not JSON: {error}")),
    })
}
