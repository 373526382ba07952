//! The OpenAPI file as a list of lines: one for each route, field, type and choice.
//!
//! A field goes by the route or the event that leads to it, so no line holds the name of a schema.

use std::collections::BTreeSet;

use serde_json::Value;

/// Stands for the `type` and `data` of an event, which several routes give and which are listed only once.
const EVENT: &str = "event";

pub fn lines(file: &Value) -> BTreeSet<String> {
    let schemas = Schemas(&file["components"]["schemas"]);
    let mut lines = BTreeSet::from_iter(schemas.lines(EVENT, schemas.event_data(), &[]));
    for (path, operations) in members(&file["paths"]) {
        for (method, operation) in members(operations) {
            let route = format!("{} {path}", method.to_uppercase());
            for parameter in elements(&operation["parameters"]).filter(|parameter| parameter["in"] == "query") {
                let name = parameter["name"].as_str().expect("a parameter's name");
                lines.extend(schemas.lines(&format!("{route} ?{name}"), &parameter["schema"], &[]));
            }
            if let Some(body) = operation.get("requestBody") {
                lines.extend(schemas.body_lines(&format!("{route} takes"), body));
            }
            for (status, reply) in members(&operation["responses"]) {
                // Every route fails in the same form.
                let place = if status == "default" { "error".to_owned() } else { format!("{route} {status}") };
                lines.extend(schemas.body_lines(&place, reply));
            }
            lines.insert(route);
        }
    }
    lines
}

/// The `type` of each kind of event.
pub fn event_types(file: &Value) -> Vec<&str> {
    elements(&Schemas(&file["components"]["schemas"]).event_data()["oneOf"]).filter_map(tag).collect()
}

/// The file's schemas, by their names.
#[derive(Clone, Copy)]
struct Schemas<'a>(&'a Value);

impl<'a> Schemas<'a> {
    fn event_data(self) -> &'a Value {
        members(self.0).map(|(_, schema)| schema).find(|schema| is_event_data(schema)).expect("the events' schema")
    }

    fn body_lines(self, place: &str, body: &Value) -> Vec<String> {
        match body.get("content") {
            Some(forms) => members(forms).flat_map(|(_, form)| self.lines(place, &form["schema"], &[])).collect(),
            None => vec![place.to_owned()],
        }
    }

    /// The lines of the value at `place`. `enclosing` names the schemas that have been entered on the way there.
    fn lines(self, place: &str, schema: &Value, enclosing: &[&str]) -> Vec<String> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.referred_lines(place, reference, enclosing);
        }
        let mut lines = Vec::new();
        let types = elements(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        lines.extend(types.filter(|name| !["null", "object"].contains(name)).map(|name| format!("{place}: {name}")));
        lines.extend(elements(&schema["enum"]).map(|choice| format!("{place} = {choice}")));
        for (name, field) in members(&schema["properties"]) {
            // An alternative goes by its tag and not by its number, so that more can be added anywhere.
            let field_place = match tag(schema) {
                Some(_) if name == "type" => continue,
                Some(tag) => format!("{place}({tag}).{name}"),
                None => format!("{place}.{name}"),
            };
            let field_lines = self.lines(&field_place, field, enclosing);
            if field_lines.is_empty() {
                lines.push(field_place);
            }
            lines.extend(field_lines);
        }
        for part in ["oneOf", "allOf", "anyOf"].into_iter().flat_map(|keyword| elements(&schema[keyword])) {
            lines.extend(self.lines(place, part, enclosing));
        }
        if schema["items"].is_object() {
            lines.extend(self.lines(&format!("{place}[]"), &schema["items"], enclosing));
        }
        lines
    }

    fn referred_lines(self, place: &str, reference: &str, enclosing: &[&str]) -> Vec<String> {
        let name = reference.trim_start_matches("#/components/schemas/");
        let schema = self.0.get(name).unwrap_or_else(|| panic!("{place} refers to {name}, which the file lacks"));
        if is_event_data(schema) {
            vec![format!("{place}: {EVENT}")]
        } else if enclosing.contains(&name) {
            vec![format!("{place}: recursive")]
        } else {
            self.lines(place, schema, &[enclosing, &[name]].concat())
        }
    }
}

fn is_event_data(schema: &Value) -> bool {
    elements(&schema["oneOf"]).any(|alternative| tag(alternative) == Some("session.created"))
}

/// The `type` by which an alternative is told from the others.
fn tag(schema: &Value) -> Option<&str> {
    schema["properties"]["type"]["enum"][0].as_str()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
