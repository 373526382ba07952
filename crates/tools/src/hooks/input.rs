//! A call as Claude Code would give it to a hook: `tool_name` and `tool_input`.
//!
//! A tool that Claude Code lacks needs no entry here: it keeps its own name and arguments.
//!
//! A *guard* here is a hook that can block a call, and a *matcher* is its pattern for the names of tools.
//!
//! A path that begins with [`OUTPUT_SCHEME`] names a long output that is stored as a blob, and no file.

use std::path::{Component, Path, PathBuf};

use drover_protocol::TaskStatus;
use serde_json::{Map, Value, json};

use crate::{
    builtin::plan::parse_tasks,
    file_call::APPLY_PATCH,
    output::{OUTPUT_SCHEME, shorten},
    registry::takes_path,
    tools::Tools,
};

/// The length of a spawn's `description`, which is the start of its task.
const MAX_DESCRIPTION: usize = 60;
/// The arguments that hold a call's path.
const PATH_KEYS: [&str; 2] = ["file_path", "path"];

/// A call with Claude Code's names for its tool and its arguments.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct HookCall {
    /// Claude Code's name for the tool, or Drover's where it has no such tool.
    pub name: String,
    /// The other names that a matcher may use.
    pub aliases: Vec<String>,
    pub input: Value,
}

pub(super) fn hook_call(tools: &Tools, tool: &str, arguments: &Value) -> HookCall {
    let mut call = translate(tool, arguments, |path| normalize_path(&tools.absolute_path(path)));
    if let Some(scoped) = scoped_mcp_name(tools, tool) {
        call.name = scoped;
    }
    call
}

/// The call under each name that its file or skill has, so that no spelling gets past a guard. Never empty.
pub(super) async fn call_variants(tools: &Tools, tool: &str, arguments: &Value) -> Vec<HookCall> {
    let mut calls = vec![hook_call(tools, tool, arguments)];
    let (key, others) = match (tool, arguments["path"].as_str(), arguments["name"].as_str()) {
        (_, Some(path), _) if takes_path(tool) && !path.starts_with(OUTPUT_SCHEME) => {
            let key = PATH_KEYS.into_iter().find(|key| calls[0].input[key].is_string()).unwrap_or("path");
            let real = tools.stat(path).await.ok().map(|found| found.path.display().to_string());
            (key, Vec::from_iter(real))
        }
        ("skill", _, Some(_)) => {
            let name = calls[0].input["skill"].as_str().unwrap_or_default();
            ("skill", tools.extras.skills.names(name).await)
        }
        _ => return calls,
    };
    for other in others {
        let mut call = calls[0].clone();
        call.input[key] = other.into();
        if !calls.contains(&call) {
            calls.push(call);
        }
    }
    calls
}

/// An inline command with its arguments in its text, which is where a guard looks for them. It is only for reading: the
/// command that runs has them in variables, so that they stay data. `None` for a call that has no such variables.
pub(super) fn with_variables_filled_in(tools: &Tools, tool: &str, arguments: &Value) -> Option<HookCall> {
    let variables = arguments["variables"].as_object().filter(|variables| tool == "shell" && !variables.is_empty())?;
    let mut command = arguments["command"].as_str()?.to_owned();
    for (name, value) in variables {
        command = command.replace(&format!("${{{name}}}"), value.as_str()?);
    }
    let mut call = hook_call(tools, tool, arguments);
    call.input["command"] = command.into();
    Some(call)
}

/// Claude Code calls a tool of a plugin's server `mcp__plugin_PLUGIN_SERVER__TOOL`.
fn scoped_mcp_name(tools: &Tools, tool: &str) -> Option<String> {
    let rest = tool.strip_prefix("mcp__")?;
    let server = &tools.extras.server_of(tool)?.spec().name;
    // `scoped_servers` has Claude Code's name for each server of a plugin, by Drover's name.
    let scoped = tools.extras.hooks.scoped_servers.get(server).unwrap_or(server);
    Some(sanitize_mcp_name(&format!("mcp__{scoped}{}", &rest[server.len()..])))
}

/// A name with the characters that Claude Code keeps in the names of MCP tools.
pub fn sanitize_mcp_name(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

/// Gives a call Claude Code's names. Arguments that Claude Code lacks keep theirs, and so do those of a call that is
/// in its shape already.
fn translate(tool: &str, arguments: &Value, absolute: impl Fn(&str) -> PathBuf) -> HookCall {
    let mut aliases = vec![tool.to_owned()];
    let Some(given) = arguments.as_object() else {
        return HookCall { name: tool.to_owned(), aliases, input: arguments.clone() };
    };
    let mut input = Input(given.clone());
    if takes_path(tool)
        && let Some(path) = arguments["path"].as_str()
        && !path.starts_with(OUTPUT_SCHEME)
    {
        input.set("path", absolute(path).display().to_string());
    }
    let has_text = |key: &str| arguments[key].as_str().is_some_and(|text| !text.trim().is_empty());
    let name = match (tool, arguments["action"].as_str().unwrap_or_default()) {
        ("shell", _) => input.bash(),
        ("read", _) => input.renamed("Read", &[("path", "file_path")]),
        ("write", _) => input.renamed("Write", &[("path", "file_path")]),
        ("edit", _) => input.edit(),
        ("grep", _) => {
            input.set_default("output_mode", "content");
            "Grep"
        }
        ("glob", _) => "Glob",
        ("fetch", _) => {
            input.set_default("prompt", "");
            "WebFetch"
        }
        ("skill", _) => {
            if let Some(name) = arguments["name"].as_str() {
                input.set("name", name.trim().trim_start_matches('$').to_lowercase());
            }
            input.renamed("Skill", &[("name", "skill")])
        }
        ("spawn", _) => input.agent(),
        ("Task", _) => "Agent",
        ("ask", _) => input.questions(),
        ("plan", _) if !has_text("plan") && arguments["tasks"].is_array() => input.todos(),
        ("plan", _) => "ExitPlanMode",
        // What is typed may be a command for a shell, so the guards of commands must see it.
        ("process", "write") => {
            input.set_default("text", "");
            input.renamed("Bash", &[("text", "command")])
        }
        ("process", "read") => input.renamed("TaskOutput", &[("id", "task_id")]),
        ("process", "end") | ("child", "cancel") => input.renamed("TaskStop", &[("id", "task_id")]),
        ("child", "message") | ("parent", _) => {
            input.set_default("id", "parent");
            input.renamed("SendMessage", &[("id", "to"), ("text", "message")])
        }
        ("schedule", "add") => "CronCreate",
        ("schedule", "list") => "CronList",
        ("schedule", "remove") => "CronDelete",
        ("workflow", _) => input.renamed("Workflow", &[("inputs", "args")]),
        ("mcp_search", _) => "ToolSearch",
        ("mcp_resource", _) if has_text("uri") => "ReadMcpResourceTool",
        ("mcp_resource", _) => "ListMcpResourcesTool",
        _ => tool,
    };
    if name == "Agent" {
        // `Task` is its earlier name, which Claude Code still accepts.
        aliases.push("Task".to_owned());
    }
    if matches!(name, "Write" | "Edit") {
        // A patch is seen as these two, so a guard that names it must get them.
        aliases.push(APPLY_PATCH.to_owned());
    }
    HookCall { name: name.to_owned(), aliases, input: input.0.into() }
}

/// Arguments that are being translated. A method that is named for a tool returns that tool's name.
struct Input(Map<String, Value>);

impl Input {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        self.0.entry(key).or_insert(value.into());
    }

    fn is_true(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }

    fn renamed(&mut self, tool: &'static str, keys: &[(&str, &str)]) -> &'static str {
        for (own, foreign) in keys {
            if let Some(value) = self.0.shift_remove(*own) {
                self.set(foreign, value);
            }
        }
        tool
    }

    fn bash(&mut self) -> &'static str {
        if let Some(seconds) = self.0.get("timeout").and_then(Value::as_u64) {
            self.set("timeout", seconds.saturating_mul(1000));
        }
        if self.is_true("service") || self.is_true("pty") {
            self.set("background", true);
        }
        self.renamed("Bash", &[("background", "run_in_background"), ("outside", "dangerouslyDisableSandbox")])
    }

    fn edit(&mut self) -> &'static str {
        let keys = [("path", "file_path"), ("old", "old_string"), ("new", "new_string"), ("all", "replace_all")];
        let tool = self.renamed("Edit", &keys);
        self.set_default("replace_all", false);
        tool
    }

    fn agent(&mut self) -> &'static str {
        let task = self.0.get("task").and_then(Value::as_str).unwrap_or_default();
        let description = shorten(task.lines().next().unwrap_or_default(), MAX_DESCRIPTION).into_owned();
        self.set_default("description", description);
        if let Some(role) = self.0.get("role").and_then(Value::as_str) {
            // Roles are looked up without regard to case.
            self.set("role", role.trim().to_lowercase());
        }
        if self.0.shift_remove("worktree") == Some(Value::Bool(true)) {
            self.set("isolation", "worktree");
        }
        let keys = [("task", "prompt"), ("role", "subagent_type"), ("background", "run_in_background")];
        let tool = self.renamed("Agent", &keys);
        self.set_default("subagent_type", "general-purpose");
        tool
    }

    /// A form's fields follow its question, each as one more.
    fn questions(&mut self) -> &'static str {
        let question = |text: &Value, header: &Value, options: &Value| {
            let options = options.as_array().into_iter().flatten();
            let options: Vec<_> = options.map(|label| json!({"label": label, "description": ""})).collect();
            json!({"question": text, "header": header, "options": options, "multiSelect": false})
        };
        if let Some(text) = self.0.shift_remove("question") {
            let options = self.0.shift_remove("options").unwrap_or_default();
            let mut questions = vec![question(&text, &json!(""), &options)];
            for field in self.0.shift_remove("fields").unwrap_or_default().as_array().into_iter().flatten() {
                let text = field.get("description").unwrap_or(&field["name"]);
                questions.push(question(text, &field["name"], &field["options"]));
            }
            self.set("questions", questions);
        }
        "AskUserQuestion"
    }

    fn todos(&mut self) -> &'static str {
        let lines: Vec<String> =
            self.0.shift_remove("tasks").and_then(|tasks| serde_json::from_value(tasks).ok()).unwrap_or_default();
        let todos = parse_tasks(&lines).into_iter().map(|task| {
            let status = match task.status {
                TaskStatus::Completed => "completed",
                TaskStatus::InProgress => "in_progress",
                _ => "pending",
            };
            json!({"content": task.text, "status": status, "activeForm": task.text})
        });
        self.set("todos", todos.collect::<Vec<_>>());
        "TodoWrite"
    }
}

/// An absolute path without `.`, `..` or doubled slashes.
pub(super) fn normalize_path(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
        }
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_have_claude_codes_names_and_arguments() {
        let choice = json!({"label": "a", "description": ""});
        let cases = json!([
            ["read", {"path": "./src/..//.env", "limit": 2}, "Read", {"file_path": "/w/.env", "limit": 2}],
            ["write", {"path": "a", "content": "x"}, "Write", {"file_path": "/w/a", "content": "x"}],
            ["edit", {"path": "/a", "old": "x", "new": "y"},
                "Edit", {"file_path": "/a", "old_string": "x", "new_string": "y", "replace_all": false}],
            ["shell", {"command": "ls", "timeout": 5, "background": true, "outside": true},
                "Bash", {"command": "ls", "timeout": 5000, "run_in_background": true, "dangerouslyDisableSandbox": true}],
            ["shell", {"command": "ls", "service": true},
                "Bash", {"command": "ls", "service": true, "run_in_background": true}],
            ["grep", {"pattern": "x", "path": "../b"}, "Grep", {"pattern": "x", "path": "/b", "output_mode": "content"}],
            ["glob", {"pattern": "*"}, "Glob", {"pattern": "*"}],
            ["fetch", {"url": "u"}, "WebFetch", {"url": "u", "prompt": ""}],
            ["skill", {"name": " $Deploy"}, "Skill", {"skill": "deploy"}],
            ["spawn", {"task": "Look\naround", "role": "Scout", "worktree": true, "background": true}, "Agent", {
                "prompt": "Look\naround", "description": "Look", "subagent_type": "scout", "isolation": "worktree",
                "run_in_background": true
            }],
            ["ask", {"question": "Which?", "options": ["a"]}, "AskUserQuestion",
                {"questions": [{"question": "Which?", "header": "", "options": [choice], "multiSelect": false}]}],
            ["ask", {"questions": []}, "AskUserQuestion", {"questions": []}],
            ["plan", {"plan": "Do it"}, "ExitPlanMode", {"plan": "Do it"}],
            ["plan", {"tasks": ["[>] Go"]},
                "TodoWrite", {"todos": [{"content": "Go", "status": "in_progress", "activeForm": "Go"}]}],
            ["process", {"action": "write", "id": "c", "text": "rm a"},
                "Bash", {"action": "write", "id": "c", "command": "rm a"}],
            ["process", {"action": "end", "id": "c"}, "TaskStop", {"action": "end", "task_id": "c"}],
            ["parent", {"text": "hi"}, "SendMessage", {"to": "parent", "message": "hi"}],
            ["schedule", {"action": "add", "prompt": "p"}, "CronCreate", {"action": "add", "prompt": "p"}],
            ["workflow", {"name": "w", "inputs": {}}, "Workflow", {"name": "w", "args": {}}],
            ["mcp_resource", {"server": "s", "uri": "u"}, "ReadMcpResourceTool", {"server": "s", "uri": "u"}],
            ["mcp__s__t", {"path": "a"}, "mcp__s__t", {"path": "a"}],
        ]);
        for case in cases.as_array().unwrap() {
            let call =
                translate(case[0].as_str().unwrap(), &case[1], |path| normalize_path(&Path::new("/w").join(path)));
            assert_eq!((&json!(call.name), &call.input), (&case[2], &case[3]));
        }
    }
}
