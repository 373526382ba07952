//! The answer with which a turn is to end: whether it fits its schema, and whether the hooks let it stand.

use drover_requests::{Error, Result};
use drover_session::Report;
use serde_json::Value;

use crate::{schema::validator, tool_factory::ToolFactory};

/// `has_objected` says whether this turn has been kept going before.
pub(crate) async fn check_stop(
    factory: ToolFactory,
    attempt: u32,
    answer: String,
    has_objected: bool,
    schema: Option<Value>,
) -> Result<Report> {
    if let Some(why) = schema.map(|schema| misfit(&answer, &schema)).transpose()?.flatten() {
        let objection = Some(format!("{why}. Answer again, with nothing but JSON that fits the schema."));
        return Ok(Report::StopChecked { attempt, objection, is_binding: true, warnings: Vec::new() });
    }
    let said = match factory.workspace(&factory.own.environment).await {
        Ok(workspace) => factory.tools_at(workspace).await,
        Err(error) => Err(error),
    };
    let said = match said {
        Ok(tools) => tools.at_stop(&answer, has_objected).await,
        Err(error) => drover_tools::HookResults {
            warnings: vec![format!("the hooks could not be run: {error}")],
            ..Default::default()
        },
    };
    let objection = (!said.blocks.is_empty()).then(|| said.blocks.join("\n"));
    Ok(Report::StopChecked { attempt, objection, is_binding: false, warnings: said.warnings })
}

fn misfit(answer: &str, schema: &Value) -> Result<Option<String>> {
    let validator = validator(schema).map_err(Error::Internal)?;
    Ok(match serde_json::from_str(answer) {
        Ok(value) => validator
            .validate(&value)
            .err()
            .map(|error| format!("The answer{} does not fit: {}", error.instance_path(), error.masked())),
        Err(error) => Some(format!("The answer is not JSON: {error}")),
    })
}
