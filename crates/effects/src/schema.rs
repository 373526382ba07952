//! The JSON Schemas that answers, forms and tools are checked against.

use jsonschema::Validator;
use serde_json::Value;

/// Compiles a JSON Schema. It fails if the schema itself is not valid.
pub fn validator(schema: &Value) -> Result<Validator, String> {
    let validator = jsonschema::options().should_validate_formats(true).build(schema);
    validator.map_err(|error| format!("the schema is not valid: {error}"))
}
