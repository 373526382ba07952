//! An OpenAPI 3.0 description of a forge's API, to which each request and response is held.
//!
//! It is read more strictly than the standard asks: a parameter or a field that it does not name is a fault.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jsonschema::Validator;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The path parameters that may hold slashes, as the name of a branch does.
const OF_MANY_SEGMENTS: [&str; 2] = ["{ref}", "{branch}"];

/// What is wrong, if anything is.
pub(super) type Checked<T = ()> = Result<T, String>;

/// Its parts are parsed when they are used, since GitHub's has 13 MB.
#[derive(Deserialize)]
pub(super) struct Description {
    paths: BTreeMap<String, HashMap<String, Box<RawValue>>>,
    components: HashMap<String, HashMap<String, Box<RawValue>>>,
    /// The schemas that have been used, by their text.
    #[serde(skip)]
    compiled: Mutex<HashMap<String, Arc<Schema>>>,
}

struct Schema {
    /// As JSON Schema, with no references.
    expanded: Value,
    validator: Validator,
}

/// The operation that a request is for.
pub(super) struct Operation<'a> {
    /// Its path in the description, such as `/repos/{owner}/{repo}`.
    pub(super) template: &'a str,
    /// The path's parameters, decoded, by name.
    pub(super) arguments: HashMap<&'a str, String>,
    definition: Value,
    description: &'a Description,
}

impl Description {
    pub(super) fn parse(json: &str) -> Self {
        serde_json::from_str(json).expect("an OpenAPI description")
    }

    /// Of the operations that fit, the one whose path has the most fixed segments.
    pub(super) fn operation(&self, method: &str, path: &str) -> Checked<Operation<'_>> {
        let method = method.to_lowercase();
        let fitting = self.paths.iter().filter_map(|(template, methods)| {
            Some((template.as_str(), methods.get(&method)?, match_path(template, path)?))
        });
        let (template, definition, arguments) = fitting
            .max_by_key(|(template, _, arguments)| template.split('/').count() - arguments.len())
            .ok_or("the description has no such operation")?;
        Ok(Operation { template, arguments, definition: parse(definition), description: self })
    }

    /// Follows a `$ref`, if this is one.
    fn resolve(&self, value: &Value) -> Value {
        let Some(reference) = value["$ref"].as_str() else {
            return value.clone();
        };
        let (kind, name) = reference.trim_start_matches("#/components/").split_once('/').expect("a component");
        self.resolve(&parse(&self.components[kind][name]))
    }

    fn compile(&self, schema: &Value) -> Arc<Schema> {
        let compile = || {
            let expanded = self.expand(schema, true);
            let options = jsonschema::draft4::options().should_validate_formats(true);
            let validator = options.build(&expanded).unwrap_or_else(|error| panic!("{schema} is no schema: {error}"));
            Arc::new(Schema { expanded, validator })
        };
        self.compiled.lock().entry(schema.to_string()).or_insert_with(compile).clone()
    }

    /// Makes JSON Schema of OpenAPI's dialect. `is_whole` is false if other schemas name more fields of the same object.
    fn expand(&self, schema: &Value, is_whole: bool) -> Value {
        let mut schema = self.resolve(schema);
        let has_fields = schema["properties"].as_object().is_some_and(|fields| !fields.is_empty());
        let mut has_parts = false;
        for keyword in ["oneOf", "anyOf", "allOf"] {
            for part in schema.get_mut(keyword).and_then(Value::as_array_mut).into_iter().flatten() {
                *part = self.expand(part, keyword != "allOf" && !has_fields);
                has_parts = true;
            }
        }
        for (_, field) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
            *field = self.expand(field, true);
        }
        for keyword in ["items", "additionalProperties"] {
            if schema[keyword].is_object() {
                schema[keyword] = self.expand(&schema[keyword], true);
            }
        }
        if is_whole && has_fields && !has_parts && schema.get("additionalProperties").is_none() {
            schema["additionalProperties"] = json!(false);
        }
        if schema["nullable"] == true {
            return json!({"nullable": true, "anyOf": [schema, {"type": "null"}]});
        }
        schema
    }
}

impl Operation<'_> {
    pub(super) fn check_request(&self, query: &HashMap<String, String>, body: &Value) -> Checked {
        let listed = self.definition["parameters"].as_array().into_iter().flatten();
        let parameters: Vec<Value> = listed.map(|parameter| self.description.resolve(parameter)).collect();
        let in_query = query.iter().map(|(name, text)| ("query", name.as_str(), text));
        let in_path = self.arguments.iter().map(|(name, text)| ("path", *name, text));
        for (place, name, text) in in_query.chain(in_path) {
            match parameters.iter().find(|parameter| parameter["in"] == place && parameter["name"] == name) {
                Some(parameter) => self.check_parameter(parameter, text).map_err(|fault| format!("{name}: {fault}"))?,
                None if place == "query" => return Err(format!("the description has no parameter {name:?}")),
                None => {}
            }
        }
        let wanted = self.description.resolve(&self.definition["requestBody"]);
        match json_schema(&wanted) {
            Some(_) if body.is_null() && wanted["required"] != true => Ok(()),
            Some(schema) => self.description.compile(schema).check(body),
            None if body.is_null() => Ok(()),
            None => Err("the description has no body for it".into()),
        }
    }

    /// A parameter is text, which may spell a number or a boolean.
    fn check_parameter(&self, parameter: &Value, text: &str) -> Checked {
        let schema = self.description.compile(&parameter["schema"]);
        schema.check(&json!(text)).or_else(|fault| schema.check(&serde_json::from_str(text).map_err(|_| fault)?))
    }

    /// Gives a response's body the required fields that the server does not model, and then checks it.
    pub(super) fn complete_response(&self, status: u16, body: &mut Value) -> Checked {
        let response = self.definition["responses"].get(status.to_string());
        let response = self.description.resolve(response.ok_or(format!("the description has no status {status}"))?);
        let Some(schema) = json_schema(&response) else {
            return Ok(());
        };
        let schema = self.description.compile(schema);
        complete(body, &schema.expanded);
        schema.check(body).map_err(|fault| format!("in the response: {fault}"))
    }
}

impl Schema {
    fn check(&self, value: &Value) -> Checked {
        self.validator.validate(value).map_err(|error| format!("at \"{}\", {error}", error.instance_path()))
    }
}

fn parse(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).expect("JSON")
}

fn json_schema(body: &Value) -> Option<&Value> {
    body["content"]["application/json"].get("schema")
}

/// The path's parameters, if it fits the template.
fn match_path<'a>(template: &'a str, path: &str) -> Option<HashMap<&'a str, String>> {
    // GitHub has some hundreds of templates, and this passes over most of them cheaply.
    if !path.starts_with(template.split('{').next()?) || !path.ends_with(template.rsplit('}').next()?) {
        return None;
    }
    let wanted: Vec<&str> = template.split('/').collect();
    let takes_the_rest = OF_MANY_SEGMENTS.contains(wanted.last()?);
    let given: Vec<&str> = path.splitn(if takes_the_rest { wanted.len() } else { usize::MAX }, '/').collect();
    if given.len() != wanted.len() {
        return None;
    }
    let mut arguments = HashMap::new();
    for (wanted, given) in wanted.into_iter().zip(given) {
        match wanted.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            Some(name) => drop(arguments.insert(name, percent_decode_str(given).decode_utf8_lossy().into_owned())),
            None if wanted == given => {}
            None => return None,
        }
    }
    Some(arguments)
}

/// The schemas of which a value must fit one.
fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["oneOf", "anyOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten()
}

/// Adds the required fields that are missing, at any depth. Of alternatives, the first is taken.
fn complete(value: &mut Value, schema: &Value) {
    if let Some(first) = alternatives(schema).next() {
        complete(value, first);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| complete(item, &schema["items"])),
        Value::Object(fields) => {
            for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                fields.entry(name).or_insert_with(|| placeholder(&schema["properties"][name]));
            }
            for (name, field) in fields {
                complete(field, &schema["properties"][name]);
            }
        }
        _ => {}
    }
}

/// The emptiest value that a schema allows, so that a client must cope with every null.
fn placeholder(schema: &Value) -> Value {
    if schema["nullable"] == true {
        return Value::Null;
    }
    if let Some(first) = schema["enum"].get(0) {
        return first.clone();
    }
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("string"), Some("date-time")) => json!("2020-01-01T00:00:00Z"),
        (Some("string"), Some("uri")) => json!("https://example.invalid/"),
        (Some("string"), _) => json!(""),
        (Some("integer" | "number"), _) => json!(0),
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        _ => alternatives(schema).next().map_or_else(|| json!({}), placeholder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description() -> Description {
        let note = json!({"type": "object", "required": ["id", "text", "edited_at"], "properties": {
            "id": {"type": "integer"}, "text": {"type": "string"}, "edited_at": {"type": "string", "nullable": true}}});
        let content = json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/note"}}}});
        let put = json!({
            "parameters": [{"name": "page", "in": "query", "schema": {"type": "integer"}}],
            "requestBody": content,
            "responses": {"200": content},
        });
        let whole = json!({"paths": {"/notes/{branch}": {"put": put}}, "components": {"schemas": {"note": note}}});
        Description::parse(&whole.to_string())
    }

    #[test]
    fn a_request_that_is_not_described_is_a_fault() {
        let description = description();
        assert!(description.operation("GET", "/notes/a").is_err());
        let operation = description.operation("PUT", "/notes/a/b%20c").unwrap();
        assert_eq!(operation.arguments["branch"], "a/b c");
        let check = |name: &str, text: &str, body: Value| {
            operation.check_request(&HashMap::from([(name.to_owned(), text.to_owned())]), &body)
        };
        assert_eq!(check("page", "2", json!({"id": 1, "text": "", "edited_at": null})), Ok(()));
        assert!(check("page", "two", Value::Null).is_err());
        assert!(check("limit", "2", Value::Null).is_err());
        assert!(check("page", "2", json!({"id": 1})).is_err());
        assert!(check("page", "2", json!({"id": 1, "text": "", "edited_at": null, "more": 1})).is_err());
    }

    #[test]
    fn a_response_is_completed_but_not_corrected() {
        let description = description();
        let operation = description.operation("PUT", "/notes/a").unwrap();
        let mut body = json!({"id": 7});
        assert_eq!(operation.complete_response(200, &mut body), Ok(()));
        assert_eq!(body, json!({"id": 7, "text": "", "edited_at": null}));
        assert!(operation.complete_response(201, &mut body).is_err());
        assert!(operation.complete_response(200, &mut json!({"id": "7"})).is_err());
        assert!(operation.complete_response(200, &mut json!({"body": ""})).is_err());
    }
}
