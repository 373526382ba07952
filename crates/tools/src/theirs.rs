//! The calls that an outside agent runs itself: their hooks, and the searches that Drover runs in its place.

use std::path::Path;

use drover_policy::{Action, Judgement};
use drover_protocol::{CallId, Mode, Subject, ToolOutcome, Verdict};
use serde_json::Value;

use crate::{Output, Said, Tools, output::Ran};

/// What the hooks make of the result of an outside agent's call.
#[derive(Debug, Default)]
pub struct Feedback {
    /// What the model is to get in place of the output.
    pub output: Option<String>,
    /// What the model is to be told besides.
    pub note: Option<String>,
    /// For the user.
    pub warnings: Vec<String>,
}

/// A call as the native agent would have made it.
pub(crate) struct NativeCall<'a> {
    pub name: &'a str,
    arguments: Value,
}

/// A change of several files is one call for each. Its `diff` is only for people.
pub(crate) fn native_calls<'a>(name: &'a str, input: &'a Value) -> Vec<NativeCall<'a>> {
    if let ("edit", Some(files)) = (name, input["files"].as_array().filter(|files| !files.is_empty())) {
        let call = |file: &'a Value| NativeCall {
            name: file["name"].as_str().unwrap_or(name),
            arguments: file["input"].clone(),
        };
        return files.iter().map(call).collect();
    }
    let mut arguments = input.clone();
    if let ("write" | "edit", Some(fields)) = (name, arguments.as_object_mut()) {
        fields.shift_remove("diff");
    }
    vec![NativeCall { name, arguments }]
}

impl Tools {
    /// Judges the actions with each of the calls that they come from. The strictest verdict holds for all.
    pub(crate) async fn judge_each(
        &self,
        id: &CallId,
        calls: &[NativeCall<'_>],
        actions: Vec<Action>,
        approved: bool,
    ) -> (Judgement, Said) {
        let mut all = Judgement { verdict: Verdict::Allow, findings: Vec::new(), rules: Vec::new() };
        let mut all_said = Said::default();
        let mut rules_would_do = true;
        for call in calls {
            let (judged, said) = self.judge_with_hooks(id, call.name, &call.arguments, actions.clone(), approved).await;
            rules_would_do &= judged.verdict == Verdict::Allow || !judged.rules.is_empty();
            all.verdict = all.verdict.max(judged.verdict);
            add_new(&mut all.findings, judged.findings);
            add_new(&mut all.rules, judged.rules);
            add_new(&mut all_said.asks, said.asks);
            add_new(&mut all_said.context, said.context);
            add_new(&mut all_said.warnings, said.warnings);
            if all.verdict == Verdict::Deny {
                break;
            }
        }
        if !rules_would_do {
            all.rules.clear();
        }
        (all, all_said)
    }

    /// Runs the hooks that follow a call, for each of its files.
    pub async fn after_theirs(&self, id: &CallId, name: &str, input: &Value, output: &str) -> Feedback {
        let mut given = self.mask(output);
        if name == "read" {
            // As the native tool gives it.
            given = given.lines().zip(1..).map(|(line, number)| format!("{number}\t{line}\n")).collect();
        }
        let mut feedback = Feedback::default();
        let mut notes = Vec::new();
        for call in native_calls(name, input) {
            let (after, warnings) = self.after_tool(id, call.name, &call.arguments, Output::ok(given.clone())).await;
            add_new(&mut feedback.warnings, warnings);
            let added = after.text.strip_prefix(&given).filter(|rest| rest.is_empty() || rest.starts_with("\n[A hook"));
            match added {
                Some("") => {}
                Some(note) => add_new(&mut notes, vec![note.trim().to_owned()]),
                // The result of a change tells nothing that the model has not written itself.
                None if matches!(name, "write" | "edit") => add_new(&mut notes, vec![after.text]),
                None if name == "read" => feedback.output = Some(without_line_numbers(&after.text)),
                None => feedback.output = Some(after.text),
            }
        }
        let masked = self.mask(output);
        if feedback.output.is_none() && masked != output && !matches!(name, "write" | "edit") {
            feedback.output = Some(masked);
        }
        feedback.note = (!notes.is_empty()).then(|| notes.join("\n"));
        feedback
    }

    /// Runs a `grep` or a `glob` if the agent's own could reach a file that the policy keeps back, and otherwise gives `None`.
    pub(crate) async fn search_for_them(&self, name: &str, input: &Value, paths: &[String]) -> Ran<Option<Output>> {
        let pattern = input["pattern"].as_str();
        let glob = if name == "glob" { pattern } else { input["glob"].as_str() };
        let mut roots = Vec::new();
        for path in paths {
            roots.push((path, self.stat(path).await?));
        }
        if !roots.iter().any(|(_, root)| self.may_reach_too_far(&root.path, glob)) {
            return Ok(None);
        }
        let Some(pattern) = pattern else {
            let why = "The policy keeps back some of the files there, and Drover cannot filter this kind of search.";
            return Err(Output::new(ToolOutcome::Denied, why));
        };
        let regex = (name == "grep").then(|| format!("{}{pattern}", if input["-i"] == true { "(?i)" } else { "" }));
        let mut text =
            "Drover ran this search for you, without the files that the policy keeps back. It found:\n".to_owned();
        for (path, root) in roots {
            text += &self.search(path, root, glob, regex.as_deref()).await?.text;
        }
        Ok(Some(Output::ok(text)))
    }

    fn may_reach_too_far(&self, root: &Path, glob: Option<&str>) -> bool {
        let bounds = &self.ground.bounds;
        if bounds.rules.iter().any(|rule| rule.subject == Subject::Read && rule.verdict != Verdict::Allow) {
            return true;
        }
        let leads_out = glob.is_some_and(|glob| glob.starts_with(['/', '~']) || glob.contains(".."));
        let holds_credentials = bounds.private().iter().any(|private| private.starts_with(root) && private != root);
        bounds.mode != Mode::Full && (leads_out || holds_credentials)
    }
}

fn add_new<T: PartialEq>(known: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}

fn without_line_numbers(listing: &str) -> String {
    let lines = listing.lines().map(|line| match line.split_once('\t') {
        Some((number, rest)) if number.parse::<usize>().is_ok() => rest,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}
