//! Validates a person's answer to an interaction, and takes the secrets out of it.
//!
//! An answer's `scope` says for how long an approval holds; one beyond `Once` stores the request's policy `rules`.
//! `writeOnly` is the JSON Schema keyword with which a form marks a field as secret.

use drover_effects::validator;
use drover_protocol::{Decision, InteractionKind, Request, Resolution, Scope, Variables};
use drover_requests::{
    Error, Result,
    limits::{MAX_NOTE_BYTES, check_length},
};
use jsonschema::Validator;
use serde_json::Value;

const MAX_CONTENT_BYTES: usize = 64 << 10;

/// Validates an answer. Returns it as it may be logged, and the variables that its `writeOnly` values have become.
pub(crate) fn check(request: &Request, mut answer: Resolution) -> Result<(Resolution, Variables)> {
    let unfit = |detail: String| Error::invalid("unfit_answer", detail);
    let (usual, words) = match request.kind {
        InteractionKind::Approval => (&[Decision::Allow, Decision::Deny][..], "allow or deny"),
        InteractionKind::Question | InteractionKind::Form => (&[Decision::Submit][..], "submit"),
    };
    if !(usual.contains(&answer.decision) || (request.dismissible && answer.decision == Decision::Dismiss)) {
        let or_dismiss = if request.dismissible { " or dismiss" } else { "" };
        return Err(unfit(format!("this interaction must be answered with {words}{or_dismiss}")));
    }
    answer.scope = answer.scope.filter(|scope| *scope != Scope::Once);
    if answer.scope.is_some() && answer.decision != Decision::Allow {
        return Err(unfit("a scope can only be given with allow".into()));
    }
    if answer.scope.is_some() && request.rules.is_empty() {
        return Err(unfit("no rule can describe this request, so it can only be allowed once".into()));
    }
    check_length("the reason", answer.reason.as_deref().unwrap_or_default(), MAX_NOTE_BYTES)?;

    let secrets = match (answer.decision, &mut answer.content, &request.response_schema) {
        (Decision::Submit, None, _) => return Err(unfit("submit requires content".into())),
        (Decision::Submit, Some(content), schema) => {
            check_length("the answer", &content.to_string(), MAX_CONTENT_BYTES)?;
            let validator = validator(schema.as_ref().unwrap_or(&Value::Bool(true))).map_err(Error::internal)?;
            if let Err(error) = validator.validate(content) {
                // Masked, since the value may be a secret.
                return Err(unfit(format!(
                    "{} is not valid: {}",
                    field_name(error.instance_path().as_str()),
                    error.masked()
                )));
            }
            take_secrets(&validator, content)?
        }
        (_, Some(_), _) => return Err(unfit("content can only be given with submit".into())),
        (_, None, _) => Variables::new(),
    };
    Ok((answer, secrets))
}

/// What a person calls the part of an answer at a JSON pointer. A plain question has the one field `answer`.
fn field_name(pointer: &str) -> String {
    match pointer.trim_start_matches('/') {
        "" | "answer" => "the answer".to_owned(),
        field => format!("the answer for {field}"),
    }
}

/// Replaces each secret by the name of a variable. The validator finds them, so `$ref`, `allOf` and the like hide none.
fn take_secrets(validator: &Validator, content: &mut Value) -> Result<Variables> {
    let evaluation = validator.evaluate(content);
    let marked = evaluation.iter_annotations().filter(|entry| entry.annotations.value()["writeOnly"] == true);
    let mut places: Vec<_> = marked.map(|entry| entry.instance_location.to_string()).collect();
    places.sort();
    places.dedup();

    let mut secrets = Variables::new();
    for place in places {
        // A secret nested in another has already been replaced along with that.
        let Some(value) = content.pointer_mut(&place) else { continue };
        let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        let mut name = format!("SECRET{}", place.chars().map(letter).collect::<String>());
        while secrets.contains_key(&name) {
            name.push('_');
        }
        let secret = match std::mem::replace(value, format!("${name}").into()) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        if secret.contains('\0') {
            return Err(Error::invalid(
                "unfit_answer",
                format!("{} is not valid: a secret cannot contain a NUL character", field_name(&place)),
            ));
        }
        secrets.insert(name, secret);
    }
    Ok(secrets)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn submit(schema: Value, content: Value) -> Result<(Value, Value)> {
        let request = json!({"kind": "form", "title": "", "body": "", "response_schema": schema, "dismissible": true});
        let answer = Resolution { content: Some(content), ..Resolution::new(Decision::Submit) };
        let (answer, secrets) = check(&serde_json::from_value(request).unwrap(), answer)?;
        Ok((answer.content.unwrap(), json!(secrets)))
    }

    #[test]
    fn secrets_are_found_wherever_the_schema_marks_them() {
        let schema = json!({
            "$defs": {"secret": {"writeOnly": true}},
            "properties": {
                "a-b": {"type": "string", "writeOnly": true},
                "a_b": {"$ref": "#/$defs/secret"},
                "pins": {"items": {"allOf": [{"type": "integer"}, {"writeOnly": true}]}},
                "login": {"writeOnly": true, "properties": {"word": {"writeOnly": true}}},
            },
        });
        let content = json!({"a-b": "x", "a_b": "y", "pins": [7], "login": {"word": "z"}, "user": "me"});
        let logged = json!({
            "a-b": "$SECRET_A_B", "a_b": "$SECRET_A_B_", "pins": ["$SECRET_PINS_0"], "login": "$SECRET_LOGIN", "user": "me"
        });
        let secrets =
            json!({"SECRET_A_B": "x", "SECRET_A_B_": "y", "SECRET_PINS_0": "7", "SECRET_LOGIN": r#"{"word":"z"}"#});
        assert_eq!(submit(schema, content).unwrap(), (logged, secrets));
    }

    #[test]
    fn a_refusal_names_the_field_and_not_its_value() {
        let schema = json!({"properties": {"token": {"type": "string", "minLength": 20, "writeOnly": true}}});
        let refusal = submit(schema, json!({"token": "hunter2"})).unwrap_err().to_string();
        assert!(
            refusal.starts_with("the answer for token is not valid: ") && !refusal.contains("hunter2"),
            "{refusal}"
        );
    }
}
