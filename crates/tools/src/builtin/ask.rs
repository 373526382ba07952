//! `ask`: a question or a form for a person.
//!
//! The call never runs: its review always asks, and the person's answer is its result.

use std::collections::HashSet;

use drover_protocol::{InteractionKind, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    approval::Question,
    output::{Fallible, Output, shorten},
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
};

const MAX_CHOICES: usize = 32;
const MAX_TITLE: usize = 200;

pub struct Ask;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    question: String,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    fields: Vec<Field>,
}

impl Tool for Ask {
    type Args = Args;

    const NAME: &str = "ask";
    const DESCRIPTION: &str = "Ask the user and wait, if you cannot go on otherwise. Give options for a choice, or \
        fields for a form. A secret field reaches your commands as a variable.";
    const READ_ONLY: bool = true;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.allows_for_native_agent(Self::NAME)
    }

    fn check(args: &Args) -> Result<(), String> {
        if args.question.trim().is_empty() {
            return Err("`question` is empty".to_owned());
        }
        if !args.options.is_empty() && !args.fields.is_empty() {
            return Err("give `options` or `fields`, not both; a field may have options of its own".to_owned());
        }
        if args.options.len().max(args.fields.len()) > MAX_CHOICES {
            return Err(format!("there are more than {MAX_CHOICES} options or fields"));
        }
        let mut names = HashSet::new();
        for field in &args.fields {
            // Names become variables, which are upper case.
            let repeated = !names.insert(field.name.to_ascii_uppercase());
            if let Some(problem) = field.problem() {
                return Err(format!("the field {:?} {problem}", field.name));
            }
            if repeated {
                return Err(format!("the field {:?} is given twice", field.name));
            }
        }
        Ok(())
    }

    async fn actions(_tools: &Tools, _args: &Args) -> Fallible<Intent> {
        Ok(Intent::default())
    }

    fn needs_person(_args: &Args, _approved: bool) -> bool {
        true
    }

    async fn question(_tools: &Tools, args: &Args, _intent: Intent) -> Fallible<Option<Question>> {
        Ok(Some(Question::new(args.request())))
    }

    async fn run(_tools: &Tools, _args: &Args, _run: &Run<'_>) -> Fallible<RunResult> {
        Err(Output::error("This call is answered by a person, not run."))
    }
}

/// One field of a form. A misspelt `secret` must not pass, or the answer would be logged in clear.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Field {
    name: String,
    description: Option<String>,
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["string", "integer", "number", "boolean"]))]
    kind: Option<String>,
    options: Option<Vec<String>>,
    secret: Option<bool>,
}

impl Args {
    fn request(&self) -> Request {
        let (kind, properties): (_, Map<_, _>) = if self.fields.is_empty() {
            (InteractionKind::Question, Map::from_iter([("answer".to_owned(), value_schema("string", &self.options))]))
        } else {
            (InteractionKind::Form, self.fields.iter().map(|field| (field.name.clone(), field.schema())).collect())
        };
        let required: Vec<_> = properties.keys().collect();
        let schema =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let question = self.question.trim();
        let title = shorten(question.lines().next().unwrap_or_default(), MAX_TITLE).into_owned();
        let body = if title == question { String::new() } else { question.to_owned() };
        Request { kind, response_schema: Some(schema), dismissible: true, ..Request::approval(title, body) }
    }
}

impl Field {
    fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or("string")
    }

    fn options(&self) -> &[String] {
        self.options.as_deref().unwrap_or_default()
    }

    fn problem(&self) -> Option<&'static str> {
        let plain = self.name.starts_with(|first: char| !first.is_ascii_digit())
            && self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !plain {
            Some("needs a name of letters, digits and _, such as api_key")
        } else if !matches!(self.kind(), "string" | "integer" | "number" | "boolean") {
            Some("must have the type string, integer, number or boolean")
        } else if self.kind() != "string" && (self.secret == Some(true) || !self.options().is_empty()) {
            Some("must have the type string, to be secret or have options")
        } else if self.options().len() > MAX_CHOICES {
            Some("has too many options")
        } else {
            None
        }
    }

    fn schema(&self) -> Value {
        let mut schema = value_schema(self.kind(), self.options());
        if let Some(description) = &self.description {
            schema["description"] = json!(description);
        }
        if self.secret == Some(true) {
            schema["writeOnly"] = json!(true);
        }
        schema
    }
}

fn value_schema(kind: &str, options: &[String]) -> Value {
    let mut seen = HashSet::new();
    let options: Vec<_> = options.iter().filter(|option| seen.insert(*option)).collect();
    if options.is_empty() { json!({"type": kind}) } else { json!({"type": kind, "enum": options}) }
}
