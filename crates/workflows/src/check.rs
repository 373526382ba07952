//! Reading a workflow's file, and finding all that is wrong with it before anything runs.
//!
//! A [`Definition`] is the parsed file, and a step's [`Kind`] is what it does, such as running a command. A *path*
//! names a value in the file, as `steps.2.run` does, and [`Locations`] gives its line and column.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Definition, Kind, Step,
    locations::Locations,
    template::{Syntax, is_template, variables_used},
};

pub const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_STEPS: usize = 100;
const MAX_REPEATS: u32 = 100;
/// The tools that a `tool` step may call. Those that take shell text or make sessions have kinds of step of their own.
/// A new tool is refused, with an error that names these, until it is added here.
const TOOLS: [&str; 11] =
    ["read", "write", "edit", "grep", "glob", "fetch", "ask", "skill", "child", "schedule", "cluster"];
const INTERPRETERS: [&str; 10] = ["sh", "bash", "dash", "zsh", "ksh", "fish", "python", "node", "perl", "ruby"];
const MODES: [&str; 5] = ["read-only", "plan", "ask", "auto", "full"];
/// The keys that only one kind of step takes.
const KEYS_BY_KIND: [(Kind, &[&str]); 2] = [
    (Kind::Prompt, &["agent", "model", "role", "mode", "environment", "cwd", "worktree", "output", "verify", "review"]),
    (Kind::Run, &["env", "network"]),
];

/// An error in a workflow's file, with its position.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub line: u64,
    pub column: u64,
    pub message: String,
}

impl Fault {
    /// The error as `FILE:LINE:COLUMN: MESSAGE`.
    pub fn at(&self, file: impl std::fmt::Display) -> String {
        format!("{file}:{}:{}: {}", self.line, self.column, self.message)
    }
}

/// Parses and checks a workflow's file. `check_call` is given the name of each workflow that this one runs, and says
/// what is wrong with that, if anything.
pub fn read(bytes: &[u8], check_call: impl Fn(&str) -> Option<String>) -> Result<Definition, Vec<Fault>> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(vec![Fault { line: 1, column: 1, message: format!("it is larger than {MAX_FILE_BYTES} bytes") }]);
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    if let Some(index) = text.lines().position(|line| line.contains('\0') || (is_damaged && line.contains('\u{fffd}')))
    {
        let message = "this line is not UTF-8; save the file as UTF-8".to_owned();
        return Err(vec![Fault { line: index as u64 + 1, column: 1, message }]);
    }
    let definition: Definition = parse_yaml(&text).map_err(|fault| vec![fault])?;
    let mut checker = Checker { definition: &definition, faults: Vec::new() };
    checker.check_workflow();
    for (number, step) in definition.steps.iter().enumerate().take(MAX_STEPS) {
        let path = format!("steps.{number}");
        if let Some(why) = step.workflow.as_deref().and_then(&check_call) {
            checker.report(format!("{path}.workflow"), why);
        }
        checker.check_step(&path, step, &definition.steps[..number]);
    }
    if checker.faults.is_empty() {
        return Ok(definition);
    }
    let places: Locations = parse_yaml(&text).unwrap_or_default();
    let locate = |(path, message): (String, String)| {
        let (line, column) = places.find(&path);
        Fault { line, column, message }
    };
    let mut faults: Vec<_> = checker.faults.into_iter().map(locate).collect();
    faults.sort_by(|one, other| (one.line, one.column, &one.message).cmp(&(other.line, other.column, &other.message)));
    Err(faults)
}

/// Parses YAML, and rewords the parser's errors for people.
fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { strict_booleans: true, with_snippet: false })
        .map_err(|error| {
            let (line, column) = error.location().map_or((1, 1), |location| (location.line(), location.column()));
            let full_message = error.to_string();
            let message =
                full_message.split(" at line").next().unwrap_or_default().split(", set ").next().unwrap_or_default();
            let message = match message {
                "invalid u32" | "invalid u64" => "this must be a whole number, with no quotes or unit",
                "expected string scalar" => "this must be text; if it starts with {{, put it in quotes",
                _ if message.starts_with("cannot deserialize null") => {
                    "this has no value; give it one, or leave it out"
                }
                _ => message,
            };
            Fault { line, column, message: message.to_owned() }
        })
}

/// Whether the word after these is a program's text, as after `sh -c`.
fn next_word_is_code(words: &[&str]) -> bool {
    let interprets = |word: &&str| {
        let program = word.rsplit('/').next().unwrap_or(word);
        let unversioned = program.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        INTERPRETERS.contains(&unversioned)
    };
    let is_flag = |word: &&str| word.starts_with('-') && !word.starts_with("--") && word.ends_with(['c', 'e']);
    words.first() == Some(&"eval") || words.last().is_some_and(is_flag) && words.iter().any(interprets)
}

fn is_identifier(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Collects the errors in a parsed workflow.
struct Checker<'a> {
    definition: &'a Definition,
    /// The dotted path of each wrong value, and its message.
    faults: Vec<(String, String)>,
}

impl<'a> Checker<'a> {
    fn report(&mut self, path: impl ToString, message: impl ToString) {
        self.faults.push((path.to_string(), message.to_string()));
    }

    /// Reports `otherwise` unless the condition holds.
    fn require(&mut self, holds: bool, path: impl ToString, otherwise: impl ToString) {
        if !holds {
            self.report(path, otherwise);
        }
    }

    /// Checks all but the steps themselves.
    fn check_workflow(&mut self) {
        let Definition { inputs, steps, result, budget, timeout_seconds, .. } = self.definition;
        self.require(
            (1..=MAX_STEPS).contains(&steps.len()),
            "steps",
            format_args!("a workflow must have 1 to {MAX_STEPS} steps"),
        );
        self.require(
            budget.and_then(|budget| budget.usd).is_none_or(|usd| usd >= 0.0),
            "budget.usd",
            "a budget cannot be below zero",
        );
        self.require(
            *timeout_seconds != Some(0),
            "timeout_seconds",
            "a timeout must be a number of seconds, 1 or more",
        );
        for (name, input) in inputs {
            self.require(
                is_identifier(name),
                format_args!("inputs.{name}"),
                "an input's name may contain only letters, digits and underscores",
            );
            if let Some(default) = &input.default
                && let Err(why) = input.coerce(default.clone())
            {
                self.report(format_args!("inputs.{name}.default"), format_args!("the default {why}"));
            }
        }
        self.check_templates(
            "result",
            &json!(result),
            Syntax::Template,
            &steps.iter().map(|step| &*step.id).collect(),
            &[],
        );
    }

    fn check_step(&mut self, path: &str, step: &'a Step, earlier: &[Step]) {
        self.check_fields(path, step, earlier);
        let before = self.check_needs(path, step, earlier);
        self.check_step_templates(path, step, &before);
    }

    /// Checks that a step has the right keys for its kind, and that their values are in range.
    fn check_fields(&mut self, path: &str, step: &Step, earlier: &[Step]) {
        let at = |key: &str| format!("{path}.{key}");
        let written = json!(step);
        let kind = step.kind();
        self.require(is_identifier(&step.id), at("id"), "an id may contain only letters, digits and underscores");
        self.require(
            earlier.iter().all(|other| other.id != step.id),
            at("id"),
            format_args!("a step {} already exists", step.id),
        );
        self.require(
            step.kinds().count() == 1,
            path,
            "a step must have exactly one of prompt, run, tool, approval and workflow",
        );
        let unset_values = [Value::Null, json!(false), json!({})];
        for (owner, keys) in KEYS_BY_KIND.iter().filter(|(owner, _)| step.kinds().all(|kind| kind != *owner)) {
            for key in keys.iter().filter(|key| !unset_values.contains(&written[**key])) {
                self.report(at(key), format_args!("only a step with `{}` takes `{key}`", owner.name()));
            }
        }
        self.require(
            step.with.is_empty() || matches!(kind, Kind::Tool | Kind::Workflow),
            at("with"),
            "only a step with `tool` or `workflow` takes `with`",
        );
        self.require(
            step.tool.as_deref().is_none_or(|tool| TOOLS.contains(&tool) || tool.starts_with("mcp_")),
            at("tool"),
            format_args!("this cannot be a step's tool; use {} or a tool of an MCP server", TOOLS.join(", ")),
        );
        self.require(
            step.mode.as_deref().is_none_or(|mode| is_template(mode) || MODES.contains(&mode)),
            at("mode"),
            format_args!("the modes are {}", MODES.join(", ")),
        );
        self.require(step.output.as_ref().is_none_or(Value::is_object), at("output"), "this must be a JSON Schema");
        self.require(
            step.timeout_seconds != Some(0),
            at("timeout_seconds"),
            "a timeout must be a number of seconds, 1 or more",
        );
        for (key, number, least) in
            [("rounds", step.rounds, 1), ("parallel", step.parallel, 1), ("retries", Some(step.retries), 0)]
        {
            self.require(
                number.is_none_or(|number| (least..=MAX_REPEATS).contains(&number)),
                at(key),
                format_args!("use a number from {least} to {MAX_REPEATS}"),
            );
        }
        for name in step.env.keys() {
            self.require(
                is_identifier(name),
                at(&format!("env.{name}")),
                "a variable's name may contain only letters, digits and underscores",
            );
        }
    }

    /// Checks a step's `needs`. Returns all the steps that end before it, directly or not.
    fn check_needs(&mut self, path: &str, step: &'a Step, earlier: &[Step]) -> BTreeSet<&'a str> {
        let at = |key: &str| format!("{path}.{key}");
        for (number, need) in step.needs.iter().enumerate() {
            self.require(
                self.find_step(need).is_some(),
                at(&format!("needs.{number}")),
                format_args!("there is no step {need}"),
            );
        }
        let mut before = BTreeSet::new();
        let cycle = self.find_cycle(step, &mut vec![&step.id], &mut before);
        // A cycle is reported once, at its first step.
        let is_first = earlier.iter().all(|other| !before.contains(&*other.id));
        if let Some(cycle) = cycle
            && is_first
        {
            self.report(at("needs"), format_args!("these steps wait for one another: {cycle}"));
        }
        before
    }

    /// Checks a step's expressions and templates. `before` are the steps whose results they may use.
    fn check_step_templates(&mut self, path: &str, step: &Step, before: &BTreeSet<&str>) {
        let at = |key: &str| format!("{path}.{key}");
        let written = json!(step);

        let mut locals = Vec::new();
        for key in ["if", "for_each"] {
            self.check_templates(&at(key), &written[key], Syntax::Expression, before, &locals);
        }
        if step.for_each.is_some() {
            locals.extend(["item", "index"]);
        }
        if step.until.is_some() {
            locals.extend(["round", "previous"]);
        }
        for key in [
            "prompt",
            "agent",
            "model",
            "role",
            "mode",
            "environment",
            "cwd",
            "env",
            "approval",
            "with",
            "run",
            "verify",
        ] {
            match written[key].as_str() {
                Some(text) if matches!(key, "run" | "verify") => self.require(
                    !is_template(text),
                    at(key),
                    "templates are not allowed in shell text; give a list of arguments, or pass the value in `env`",
                ),
                _ => self.check_templates(&at(key), &written[key], Syntax::Template, before, &locals),
            }
            let words: Vec<_> = written[key].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            for (number, word) in words.iter().enumerate() {
                if is_template(word) && next_word_is_code(&words[..number]) {
                    let message = "this would be run as code; pass the value as a separate argument, or in `env`";
                    self.report(at(&format!("{key}.{number}")), message);
                }
            }
            self.require(written[key] != json!([]), at(key), "the command is empty");
        }
        locals.push("this");
        self.check_templates(&at("until"), &written["until"], Syntax::Expression, before, &locals);
    }

    fn find_step(&self, id: &str) -> Option<&'a Step> {
        self.definition.steps.iter().find(|step| step.id == id)
    }

    /// Adds all the steps that must end before `step` to `seen`. Returns a chain of `needs` that leads back to the
    /// start of `chain`, if there is one.
    fn find_cycle(&self, step: &'a Step, chain: &mut Vec<&'a str>, seen: &mut BTreeSet<&'a str>) -> Option<String> {
        let mut cycle = None;
        for need in step.needs.iter().filter_map(|need| self.find_step(need)) {
            chain.push(&need.id);
            if chain[0] == need.id {
                cycle = cycle.or(Some(chain.join(" → ")));
            } else if seen.insert(&need.id) {
                cycle = cycle.or(self.find_cycle(need, chain, seen));
            }
            chain.pop();
        }
        cycle
    }

    /// Checks each text within a value, as a template or as a bare expression. `before` are the steps whose results it
    /// may use, and `locals` the further variables, such as `item`.
    fn check_templates(&mut self, path: &str, value: &Value, syntax: Syntax, before: &BTreeSet<&str>, locals: &[&str]) {
        let inner: Vec<_> = match value {
            Value::Array(items) => items.iter().enumerate().map(|(number, item)| (number.to_string(), item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).collect(),
            _ => Vec::new(),
        };
        for (key, value) in inner {
            self.check_templates(&format!("{path}.{key}"), value, syntax, before, locals);
        }
        let used = match value.as_str().map(|text| variables_used(text, syntax)) {
            None => return,
            Some(Err(why)) => return self.report(path, why),
            Some(Ok(used)) => used,
        };
        for name in used {
            match name.split('.').collect::<Vec<_>>()[..] {
                ["inputs", input, ..] => self.require(
                    self.definition.inputs.contains_key(input),
                    path,
                    format_args!("there is no input {input}"),
                ),
                ["steps", id, ..] if self.find_step(id).is_none() => {
                    self.report(path, format_args!("there is no step {id}"))
                }
                ["steps", _, field, ..] | ["this" | "previous", field, ..]
                    if !["ok", "output", "session"].contains(&field) =>
                {
                    self.report(path, format_args!("a result has ok, output and session, but no {field}"))
                }
                ["steps", id, ..] => self.require(
                    before.contains(id),
                    path,
                    format_args!("this uses the step {id}, so add that to `needs`"),
                ),
                [first, ..] => self.require(
                    matches!(first, "inputs" | "steps") || locals.contains(&first),
                    path,
                    format_args!("{first} is not defined here"),
                ),
                [] => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scope;

    fn faults(text: &str) -> Vec<String> {
        read(text.as_bytes(), |name| (name == "lost").then(|| "no such".into()))
            .err()
            .unwrap_or_default()
            .iter()
            .map(|fault| fault.at("f"))
            .collect()
    }

    #[test]
    fn those_that_ship_pass_however_they_are_saved() {
        for (name, text) in crate::BUILT_IN {
            let wide: Vec<_> =
                format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(faults(text), [""; 0], "{name}");
            assert_eq!(read(&wide, |_| None), read(text.as_bytes(), |_| None));
        }
    }

    #[test]
    fn a_file_in_a_legacy_encoding_is_refused_with_its_line() {
        let faults = read(b"steps:\n# caf\xe9 au lait\n", |_| None).expect_err("a fault");
        assert_eq!(faults[0].at("f"), "f:2:1: this line is not UTF-8; save the file as UTF-8");
    }

    #[test]
    fn the_published_schema_is_the_formats() {
        let published: Value = serde_json::from_str(include_str!("../../../docs/workflow.schema.json")).unwrap();
        assert!(published == crate::schema(), "run `drover workflow schema > docs/workflow.schema.json`");
    }

    #[test]
    fn each_fault_has_its_line_and_column() {
        for (steps, fault) in [
            ("- id: a\n  promt: x", "f:3:3: unknown field `promt`"),
            ("- id: a", "f:2:3: a step must have exactly one of"),
            ("- {id: a, run: x}\n- {id: a, run: x}", "f:3:8: a step a already exists"),
            (
                "- {id: a, run: x, needs: [b]}\n- {id: b, run: x, needs: [c]}\n- {id: c, run: x, needs: [a]}",
                "f:2:26: these steps wait for one another: a → b → c → a",
            ),
            ("- {id: a, run: x, needs: [z]}", "f:2:27: there is no step z"),
            ("- id: a\n  run: echo {{ inputs }}", "f:3:8: templates are not allowed in shell text"),
            ("- {id: a, tool: shell}", "f:2:17: this cannot be"),
            (
                "- {id: a, run: x}\n- id: b\n  run: [echo, '{{ steps.a.output }}']",
                "f:4:15: this uses the step a, so add that to `needs`",
            ),
            ("- {id: a, prompt: '{{ inputs.x }}'}", "f:2:19: there is no input x"),
            ("- {id: a, prompt: '{{ item }}'}", "f:2:19: item is not defined here"),
            ("- {id: a, run: x, if: '1 +'}", "f:2:23: syntax error"),
            ("- {id: a, run: x, model: m}", "f:2:26: only a step with `prompt` takes `model`"),
            ("- {id: a, run: x, until: this.ok, rounds: 101}", "f:2:43: use a number from 1 to 100"),
            ("- {id: a, run: [/bin/bash, -ec, 'echo {{ 1 }}']}", "f:2:33: this would be run as code"),
            ("- {id: a, run: x, until: this.success}", "f:2:26: a result has ok, output and session, but no success"),
            ("- {id: a, run: x, timeout_seconds: 10m}", "f:2:36: this must be a whole number"),
            ("- {id: a, workflow: lost}", "f:2:21: no such"),
        ] {
            let found = faults(&format!("steps:\n{steps}"));
            assert!(found.len() == 1 && found[0].starts_with(fault), "{steps}\n{found:?}");
        }
    }

    #[test]
    fn a_value_stays_one_argument_and_no_template_runs_away() {
        let definition = read(
            b"inputs: {x: {}, n: {type: integer, default: 2}}\nsteps: [{id: a, run: [echo, '{{ inputs.x }}']}]",
            |_| None,
        )
        .unwrap();
        let bind = |given: Value| definition.bind(given.as_object().unwrap().clone());
        let scope = Scope::new(&json!({"inputs": bind(json!({"x": "a; $(b) '{{ 1 }}", "n": "3"})).unwrap()}));
        let command = scope.call(&definition.steps[0]).unwrap().1["command"].take();
        assert_eq!(shlex::split(command.as_str().unwrap()).unwrap(), ["echo", "a; $(b) '{{ 1 }}"]);
        assert_eq!(scope.value("inputs.n + 1"), Ok(json!(4)));
        assert_eq!(scope.text("{{ true }} {{ '{\"a\": null}' | fromjson }}").unwrap(), r#"true {"a":null}"#);
        assert!(
            [json!({}), json!({"x": 1}), json!({"x": "", "y": ""}), json!({"x": "", "n": "two"})]
                .into_iter()
                .all(|given| bind(given).is_err())
        );
        for runaway in [
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "{{ 'x' * 2000000 }}",
            "{{ inputs.y }}",
        ] {
            assert!(scope.text(runaway).is_err(), "{runaway}");
        }
    }
}
