//! Claude Code's calls, by the names and the arguments that the native agent's would have; and their results.

use drover_protocol::Wish;
use drover_session::Announced;
use serde_json::{Value, json};

use crate::{
    asking::{Question, diff, plain, questions, theirs},
    changes::{self, FileChange},
    items, maybe,
    rpc::Refusal,
    shim::SERVER,
    text,
};

/// Where the text is in the result of each kind of tool.
const TEXT_FIELDS: [&str; 4] = ["/stdout", "/file/content", "/content", "/result"];

pub(super) fn is_drovers(tool: &str) -> bool {
    tool.starts_with(&format!("mcp__{SERVER}__"))
}

/// The call, and what it comes to. Arguments that the native tool lacks are kept, for the hooks.
pub(super) fn portable(id: &Value, tool: &str, input: &Value) -> (Announced, Result<Wish, Refusal>) {
    let path = ["file_path", "notebook_path", "path"]
        .iter()
        .find_map(|name| maybe(&input[name]))
        .unwrap_or_else(|| ".".into());
    let call = |name: &str, renamed: &[(&str, &str)]| theirs(id, name, rename(input, renamed));
    let read = || Ok(Wish::Read { paths: vec![path.clone()] });
    // These lead only to further calls, which are judged one by one. Rules for the tool, and hooks, still apply.
    let nothing = || Ok(Wish::Read { paths: Vec::new() });
    match tool {
        "Bash" => {
            let command = text(&input["command"]);
            let mut call = call("shell", &[("run_in_background", "background")]);
            if let Some(milliseconds) = input["timeout"].as_u64() {
                call.input["timeout"] = milliseconds.div_ceil(1000).into();
            }
            (call, Ok(Wish::Command { command, cwd: None, outside: false, reason: None, dismissible: false }))
        }
        "Read" => (call("read", &[("file_path", "path")]), read()),
        "Grep" => (call("grep", &[]), read()),
        "Glob" => (call("glob", &[]), read()),
        "Write" | "Edit" | "NotebookEdit" => change(id, tool, path, input),
        "WebFetch" => (call("fetch", &[]), Ok(Wish::Fetch { url: text(&input["url"]) })),
        "Skill" => (call("skill", &[("skill", "name")]), nothing()),
        "Agent" | "Task" if input["isolation"].is_null() => {
            (call("spawn", &[("prompt", "task"), ("subagent_type", "role")]), nothing())
        }
        _ if super::requests::GUARDABLE.contains(&tool) => (call(tool, &[]), nothing()),
        "ExitPlanMode" => (call("plan", &[]), Ok(Wish::Plan { plan: text(&input["plan"]) })),
        "AskUserQuestion" => {
            let asked = items(&input["questions"]).map(|asked| Question {
                text: text(&asked["question"]),
                options: &asked["options"],
                takes_any_text: true,
                is_secret: false,
            });
            (call("ask", &[]), questions(&asked.collect::<Vec<_>>(), true))
        }
        _ => (call(tool, &[]), Ok(Wish::Tool { name: tool.to_owned(), input: input.clone() })),
    }
}

fn change(id: &Value, tool: &str, path: String, input: &Value) -> (Announced, Result<Wish, Refusal>) {
    let old = text(&input["old_string"]);
    let new = text(match tool {
        "Write" => &input["content"],
        "Edit" => &input["new_string"],
        _ => &input["new_source"],
    });
    let all = input["replace_all"] == true;
    let diff = diff(&path, &old, &new) + if all { "[Wherever this text stands.]\n" } else { "" };
    let paths = vec![path.clone()];
    let file = match tool {
        "Write" => FileChange::Write { path, content: new },
        _ => FileChange::Edit { path, old, new, all },
    };
    (changes::announce(id, vec![file], &diff), Ok(Wish::Change { paths, diff, dismissible: false }))
}

fn rename(input: &Value, renamed: &[(&str, &str)]) -> Value {
    let mut fields = input.as_object().cloned().unwrap_or_default();
    for (theirs, ours) in renamed {
        if let Some(value) = fields.remove(*theirs) {
            fields.insert((*ours).to_owned(), value);
        }
    }
    fields.into()
}

/// The text of a tool's result.
pub(super) fn output(result: &Value) -> String {
    let mut output = plain(TEXT_FIELDS.iter().find_map(|field| result.pointer(field)).unwrap_or(result));
    if output.is_empty() {
        output = items(&result["filenames"]).map(text).collect::<Vec<_>>().join("\n");
    }
    output.extend(maybe(&result["stderr"]).map(|complaints| format!("\n{complaints}")));
    output
}

/// The same result with another text. Claude Code ignores a replacement that lacks the shape of the tool's result.
pub(super) fn with_output(mut result: Value, output: &str) -> Value {
    if result["stderr"].is_string() {
        result["stderr"] = "".into();
    }
    let field = TEXT_FIELDS.into_iter().find(|field| result.pointer(field).is_some());
    if field.is_none() && result["filenames"].is_array() {
        result["filenames"] = output.lines().collect();
    } else if let Some(place) = result.pointer_mut(field.unwrap_or_default()) {
        if place.is_array() {
            *place = json!([{"type": "text", "text": output}]);
        } else if place.is_string() {
            *place = output.into();
        }
    }
    result
}
