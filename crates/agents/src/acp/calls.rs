//! An ACP agent's calls, by the names and the arguments that the native agent's would have.

use drover_protocol::Wish;
use drover_session::Announced;
use serde_json::{Value, json};

use crate::{
    asking::{diff, theirs},
    changes::{self, FileChange},
    items, maybe, text,
};

/// Whether a call reads something, but does not say what yet.
pub(super) fn is_vague(call: &Value) -> bool {
    matches!(call["kind"].as_str(), Some("read" | "search"))
        && call["rawInput"].is_null()
        && call["locations"].is_null()
}

pub(super) fn is_change(call: &Value) -> bool {
    matches!(call["kind"].as_str(), Some("edit" | "delete" | "move"))
}

/// The call, and what it comes to. What does not say plainly what it does is an unknown tool.
pub(super) fn portable(call: &Value) -> (Announced, Wish) {
    let (id, input, paths) = (&call["toolCallId"], &call["rawInput"], paths(call));
    if is_change(call) && !paths.is_empty() {
        let mut whole_diff: String = diffs(call).map(unified).collect();
        if whole_diff.is_empty() {
            whole_diff = maybe(&input["diff"]).unwrap_or_else(|| format!("{input:#}"));
        }
        let files = paths.iter().flat_map(|path| file_changes(call, path, paths.len() == 1)).collect();
        let announced = changes::announce(id, files, &whole_diff);
        return (announced, Wish::Change { paths, diff: whole_diff, dismissible: false });
    }
    match (call["kind"].as_str().unwrap_or_default(), maybe(&input["command"]), maybe(&input["url"])) {
        ("execute", Some(command), _) => {
            let cwd = maybe(&input["workdir"]).or(maybe(&input["cwd"]));
            let announced = theirs(id, "shell", json!({"command": command}));
            (announced, Wish::Command { command, cwd, outside: false, reason: None, dismissible: false })
        }
        ("read", ..) if !paths.is_empty() => {
            let arguments = json!({"path": paths[0], "offset": input["offset"], "limit": input["limit"]});
            (theirs(id, "read", without_nulls(arguments)), Wish::Read { paths })
        }
        ("search", ..) => {
            let name = if call["tool"] == "glob" { "glob" } else { "grep" };
            let mut arguments = if input.is_object() { input.clone() } else { json!({}) };
            if let Some(glob) = arguments.as_object_mut().and_then(|fields| fields.remove("include")) {
                arguments["glob"] = glob;
            }
            let paths = if paths.is_empty() { vec![".".into()] } else { paths };
            (theirs(id, name, arguments), Wish::Read { paths })
        }
        ("fetch", _, Some(url)) => (theirs(id, "fetch", json!({"url": url})), Wish::Fetch { url }),
        _ => {
            let name = text(&call["title"]);
            (theirs(id, &name, input.clone()), Wish::Tool { name, input: input.clone() })
        }
    }
}

fn diffs(call: &Value) -> impl Iterator<Item = &Value> {
    items(&call["content"]).filter(|part| part["type"] == "diff")
}

fn unified(part: &Value) -> String {
    diff(&text(&part["path"]), &text(&part["oldText"]), &text(&part["newText"]))
}

/// Every path that a call names, each once.
fn paths(call: &Value) -> Vec<String> {
    let listed = diffs(call).chain(items(&call["locations"])).map(|part| &part["path"]);
    let mut paths: Vec<_> = listed.filter_map(maybe).collect();
    // In opencode's request for a patch, `filepath` is a list of names for a person to read.
    if paths.is_empty() || !call["rawInput"]["files"].is_array() {
        paths.extend(
            ["filePath", "filepath", "file_path", "path"].iter().filter_map(|name| maybe(&call["rawInput"][name])),
        );
    }
    paths.sort();
    paths.dedup();
    paths
}

/// What a call does to one of its files. The model's own arguments are used if they are about that file alone.
fn file_changes(call: &Value, path: &str, is_only_file: bool) -> Vec<FileChange> {
    let input = &call["rawInput"];
    let argument = |names: [&str; 2]| names.iter().find_map(|name| input[name].as_str()).map(str::to_owned);
    let mut changes = Vec::new();
    for part in diffs(call).filter(|part| part["path"] == path) {
        let is_moved_here = items(&input["files"]).any(|file| file["movePath"] == path);
        changes.push(if call["tool"] == "write" || is_moved_here || maybe(&part["oldText"]).is_none() {
            FileChange::Write { path: path.to_owned(), content: text(&part["newText"]) }
        } else {
            FileChange::of_diff(path.to_owned(), &unified(part))
        });
    }
    let path = path.to_owned();
    let old = argument(["oldString", "old_string"]).filter(|old| !old.is_empty());
    match (old, argument(["newString", "new_string"]), input["content"].as_str()) {
        (Some(old), Some(new), _) if is_only_file => {
            let all = input["replaceAll"] == true || input["replace_all"] == true;
            vec![FileChange::Edit { path, old, new, all }]
        }
        (.., Some(content)) if is_only_file => vec![FileChange::Write { path, content: content.to_owned() }],
        _ if changes.is_empty() => vec![FileChange::removal(path, String::new())],
        _ => changes,
    }
}

fn without_nulls(mut arguments: Value) -> Value {
    if let Some(fields) = arguments.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    arguments
}
