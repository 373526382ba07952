//! Two conversions of a JSON Schema: merging a union at its root into one object, and reading Gemini's own format. Both
//! are rare and touch small documents, so they work on a `serde_json` tree and not on `Raw`, the unparsed bytes.

use serde_json::{Map, Value, json};

use crate::Raw;
use crate::json::{Doc, Json};

const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// The schema as one object type, if it is not one already. It accepts whatever any branch of a union did.
pub(crate) fn object_root(schema: &Raw) -> Option<Raw> {
    let doc = Doc::parse(schema.bytes().clone()).ok()?;
    if doc.root().get("type").as_str() == "object" && !UNIONS.iter().any(|key| doc.root().get(key).is_some()) {
        return None;
    }
    let whole: Value = serde_json::from_slice(schema.bytes()).ok()?;
    let mut root = whole.as_object()?.clone();
    let mut properties = Map::new();
    let mut required = required_names(&whole);
    add_properties(&mut properties, &whole);
    for union in UNIONS {
        let Some(Value::Array(branches)) = root.shift_remove(union) else { continue };
        let referred = |branch: &Value| whole.pointer(branch["$ref"].as_str()?.strip_prefix('#')?);
        let branches: Vec<_> = branches.iter().map(|branch| referred(branch).unwrap_or(branch)).collect();
        for branch in &branches {
            add_properties(&mut properties, branch);
        }
        let in_all = |name: &Value| branches.iter().all(|branch| required_names(branch).contains(name));
        for name in branches.iter().flat_map(|branch| required_names(branch)) {
            if !required.contains(&name) && (union == "allOf" || in_all(&name)) {
                required.push(name);
            }
        }
    }
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    Some((&Value::Object(root)).into())
}

fn required_names(schema: &Value) -> Vec<Value> {
    schema["required"].as_array().cloned().unwrap_or_default()
}

fn add_properties(all: &mut Map<String, Value>, schema: &Value) {
    for (name, own) in schema["properties"].as_object().into_iter().flatten() {
        let known = all.entry(name).or_insert_with(|| own.clone());
        if known != own {
            match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) => choices.push(own.clone()),
                None => *known = json!({"anyOf": [known, own]}),
            }
        }
    }
}

/// Gemini's own kind of schema, with its `OBJECT` and `nullable`, as JSON Schema.
pub(crate) fn from_gemini(schema: Json) -> Option<Raw> {
    let schema: Value = serde_json::from_slice(schema.slice()).ok().filter(Value::is_object)?;
    Some((&standardise(schema)).into())
}

fn standardise(schema: Value) -> Value {
    let members = match schema {
        Value::Object(members) => members,
        Value::Array(schemas) => return schemas.into_iter().map(standardise).collect(),
        other => return other,
    };
    let nullable = members.get("nullable") == Some(&Value::Bool(true));
    let mut standard = Map::new();
    for (key, value) in members {
        let mut words = key.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let key = words.fold(first, |key, word| {
            let mut chars = word.chars();
            key + &chars.next().map(|c| c.to_uppercase().to_string()).unwrap_or_default() + chars.as_str()
        });
        let value = match (key.as_str(), value) {
            ("nullable" | "propertyOrdering", _) => continue,
            ("type", Value::String(kind)) if nullable => json!([kind.to_lowercase(), "null"]),
            ("type", Value::String(kind)) => kind.to_lowercase().into(),
            ("ref", Value::String(path)) => path.replace("#/defs/", "#/$defs/").into(),
            ("properties" | "defs", Value::Object(named)) => {
                Value::Object(named.into_iter().map(|(name, schema)| (name, standardise(schema))).collect())
            }
            ("items" | "anyOf" | "additionalProperties", inner) => standardise(inner),
            // Protocol buffers write 64-bit numbers as strings.
            (bound, Value::String(n)) if bound.starts_with("min") || bound.starts_with("max") => {
                n.parse::<u64>().map_or(Value::String(n), Value::from)
            }
            (_, other) => other,
        };
        standard.insert(if key == "ref" || key == "defs" { format!("${key}") } else { key }, value);
    }
    standard.into()
}
