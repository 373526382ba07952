//! Templates and expressions, in Jinja's syntax. What they give is never read as a template or as shell text.
//!
//! A workflow's [`Step`] has such texts in its fields. Here they are filled in, and the step becomes a call to a tool.
//! A [`Script`] is a step's command: shell text, or a list of words. `with` holds the arguments of a tool or a
//! workflow.

use std::{collections::HashSet, io};

use minijinja::{
    Environment, ErrorKind, UndefinedBehavior,
    value::{Serde, ValueKind},
};
use serde_json::{Value, json};

use crate::{Kind, Step, definition::Script};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// About as many operations as one template may take.
const FUEL: u64 = 200_000;

/// The values that a template sees.
pub struct Scope(minijinja::Value);

/// The template engine, with its limits and Drover's filter.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(FUEL));
    environment.add_filter("fromjson", |text: &str| {
        let not_json = |error| minijinja::Error::new(ErrorKind::InvalidOperation, format!("it is not JSON ({error})"));
        serde_json::from_str::<Value>(text).map(|value| minijinja::Value::from(Serde(&value))).map_err(not_json)
    });
    environment.set_formatter(|out, _, value| Ok(out.write_str(&value_as_text(value)?)?));
    environment
}

fn value_as_text(value: &minijinja::Value) -> Result<String, minijinja::Error> {
    Ok(match value.kind() {
        // Programs read JSON, and not Python's `True` and `None`.
        ValueKind::Bool | ValueKind::None | ValueKind::Seq | ValueKind::Map => {
            serde_json::to_string(value).map_err(|_| ErrorKind::BadSerialization)?
        }
        _ => value.to_string(),
    })
}

/// Puts a backslash before each `$` and `@` that may begin a word.
fn escape_mentions(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if matches!(letter, '$' | '@') && !escaped.ends_with(char::is_alphanumeric) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

pub(crate) fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// The expression, if the text is nothing but one in braces.
fn sole_expression(text: &str) -> Option<&str> {
    text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{") && !inner.contains("}}"))
}

/// How a text in a workflow is read.
#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    /// One expression, with or without braces around it.
    Expression,
    /// Text with expressions in braces.
    Template,
}

/// The dotted names that a text uses.
pub(crate) fn variables_used(text: &str, syntax: Syntax) -> Result<HashSet<String>, String> {
    let environment = environment();
    let names = match syntax {
        Syntax::Expression => environment
            .compile_expression(sole_expression(text).unwrap_or(text))
            .map(|compiled| compiled.undeclared_variables(true)),
        Syntax::Template => environment.template_from_str(text).map(|compiled| compiled.undeclared_variables(true)),
    };
    let is_global = |name: &String| environment.globals().any(|(global, _)| global == name);
    Ok(names.map_err(describe_error)?.into_iter().filter(|name| !is_global(name)).collect())
}

fn describe_error(error: minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}

impl Scope {
    pub fn new(values: &Value) -> Self {
        Self(Serde(values).into())
    }

    fn evaluate(&self, expression: &str) -> Result<minijinja::Value, String> {
        let environment = environment();
        let value = environment
            .compile_expression(sole_expression(expression).unwrap_or(expression))
            .and_then(|compiled| compiled.eval(self.0.clone()));
        value.map_err(|error| format!("{} in `{expression}`", describe_error(error)))
    }

    /// Whether an expression is true.
    pub fn holds(&self, expression: &str) -> Result<bool, String> {
        self.evaluate(expression).map(|value| value.is_true())
    }

    /// Evaluates an expression to JSON.
    pub fn value(&self, expression: &str) -> Result<Value, String> {
        let value = self.evaluate(expression)?;
        if value.is_undefined() {
            return Err(format!("`{expression}` has no value"));
        }
        let text = collect_bounded(|out| {
            serde_json::to_writer(out, &value).map_err(|_| format!("the value of `{expression}` is too large"))
        })?;
        serde_json::from_str(&text).map_err(|error| error.to_string())
    }

    /// Renders a template.
    pub fn text(&self, template: &str) -> Result<String, String> {
        self.render(&environment(), template)
    }

    /// Renders a prompt so that no value in it can name a skill or a file. `None` if the template itself names neither.
    fn written_mentions(&self, template: &str) -> Result<Option<String>, String> {
        if !template.contains(['$', '@']) {
            return Ok(None);
        }
        let mut environment = environment();
        environment.set_formatter(|out, _, value| Ok(out.write_str(&escape_mentions(&value_as_text(value)?))?));
        self.render(&environment, template).map(Some)
    }

    fn render(&self, environment: &Environment, template: &str) -> Result<String, String> {
        let rendered = collect_bounded(|out| {
            let compiled = environment.template_from_str(template).map_err(describe_error)?;
            compiled.render_captured_to(self.0.clone(), out).map(drop).map_err(describe_error)
        });
        rendered.map_err(|why| format!("{why} in `{:.80}`", template.trim()))
    }

    /// Renders each text within a value. A text that is one expression keeps the type of its value.
    fn render_value(&self, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) if sole_expression(text).is_some() => self.value(text)?,
            Value::String(text) => self.text(text)?.into(),
            Value::Array(items) => items.iter().map(|item| self.render_value(item)).collect::<Result<_, _>>()?,
            Value::Object(fields) => Value::Object(
                fields
                    .iter()
                    .map(|(name, field)| Ok((name.clone(), self.render_value(field)?)))
                    .collect::<Result<_, String>>()?,
            ),
            other => other.clone(),
        })
    }

    /// The shell text of a command. The words of a list are rendered, and then quoted.
    fn render_script(&self, script: &Script) -> Result<String, String> {
        let words = match script {
            Script::Text(text) => return Ok(text.clone()),
            Script::Words(words) => words.iter().map(|word| self.text(word)).collect::<Result<Vec<_>, _>>()?,
        };
        shlex::try_join(words.iter().map(String::as_str)).map_err(|_| "an argument contains a NUL character".to_owned())
    }

    /// The tool that does a step, and its arguments.
    pub fn call(&self, step: &Step) -> Result<(String, Value), String> {
        // A field that renders as empty is left out, so that an input can leave it to the default.
        let optional = |text: &Option<String>| {
            Ok::<_, String>(
                text.as_deref().map(|text| self.text(text)).transpose()?.filter(|text| !text.trim().is_empty()),
            )
        };
        let script = |script: &Option<Script>| script.as_ref().map(|script| self.render_script(script)).transpose();
        let with = || self.render_value(&step.with.clone().into());
        let (tool, mut arguments) = match step.kind() {
            Kind::Prompt => {
                let arguments = json!({
                    "task": optional(&step.prompt)?.ok_or("its prompt is empty")?, "title": step.id, "agent": optional(&step.agent)?,
                    "model": optional(&step.model)?, "role": optional(&step.role)?, "mode": optional(&step.mode)?,
                    "environment": optional(&step.environment)?, "cwd": optional(&step.cwd)?, "worktree": step.worktree,
                    "output_schema": step.output, "verify": script(&step.verify)?, "review": step.review, "rounds": step.rounds,
                    "written": self.written_mentions(step.prompt.as_deref().unwrap_or_default())?,
                });
                ("spawn", arguments)
            }
            Kind::Run => {
                let variables = step.env.iter().map(|(name, value)| Ok((name.clone(), self.text(value)?.into())));
                let variables = Value::Object(variables.collect::<Result<_, String>>()?);
                ("shell", json!({"command": script(&step.run)?, "network": step.network, "variables": variables}))
            }
            Kind::Tool => (step.tool.as_deref().unwrap_or_default(), with()?),
            Kind::Approval => ("approval", json!({"text": optional(&step.approval)?})),
            Kind::Workflow => ("workflow", json!({"name": step.workflow, "inputs": with()?})),
        };
        if let Some(fields) = arguments.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        Ok((tool.to_owned(), arguments))
    }
}

/// Collects what `write` writes, and fails if that is more than [`MAX_TEXT_BYTES`].
fn collect_bounded(write: impl FnOnce(&mut io::Cursor<&mut [u8]>) -> Result<(), String>) -> Result<String, String> {
    let mut buffer = vec![0; MAX_TEXT_BYTES];
    let mut out = io::Cursor::new(&mut buffer[..]);
    let written = write(&mut out);
    let length = out.position() as usize;
    written.map_err(|why| if length == MAX_TEXT_BYTES { format!("more than {MAX_TEXT_BYTES} bytes") } else { why })?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}
