//! The JSON Schemas that answers, forms and tools are checked against.

use jsonschema::Validator;
use serde_json::Value;

/// Fails on a schema that no answer could be checked against.
pub fn validator(schema: &Value) -> Result<Validator, String> {
    let validator = jsonschema::options().should_validate_formats(true).build(schema);
    validator.map_err(|error| format!("the schema is not valid: {error}"))
}
