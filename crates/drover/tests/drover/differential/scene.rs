//! One side of a case: a home, a repository and a scripted model, with Claude Code or Drover to run in them.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use drover_testkit::{Drover, Output, Process, Reply, Request, call, eventually};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{node_program, repository},
    text,
};

const CLAUDE: &str = "../@anthropic-ai/claude-code-linux-x64/claude";
/// Claude Code's tools by Drover's names, and then its names for their arguments.
const TOOLS: [(&str, &str); 8] = [
    ("Bash", "shell"),
    ("Read", "read"),
    ("Write", "write"),
    ("Edit", "edit"),
    ("Grep", "grep"),
    ("Glob", "glob"),
    ("WebFetch", "fetch"),
    ("Skill", "skill"),
];
const ARGUMENTS: [(&str, &str); 2] = [("file_path", "path"), ("skill", "name")];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Claude,
    Drover,
}

pub struct Scene {
    pub side: Side,
    /// The folders, the variables and the model. On Claude Code's side no server ever starts.
    pub drover: Drover,
    /// Whether every edit and command asks. Otherwise they run, as in Drover's default mode.
    pub asks: bool,
    /// Where the prompt is given, within the repository.
    pub folder: &'static str,
    /// Further arguments for this side's command line.
    pub arguments: Vec<String>,
    /// Drover's session, once it has one.
    pub session: Option<String>,
    has_run: bool,
}

impl Scene {
    pub async fn new(side: Side) -> Self {
        let drover = installed().await;
        repository(&drover);
        Self { side, drover, asks: false, folder: "", arguments: Vec::new(), session: None, has_run: false }
    }

    /// Writes files in the repository, or in the home if the path begins with `~/`. A script is made executable.
    pub fn write(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            let path = path.strip_prefix("~/").map_or_else(|| (*path).to_owned(), |rest| format!("../home/{rest}"));
            self.drover.write(&path, content);
            if content.starts_with("#!") {
                fs::set_permissions(self.drover.work.join(path), fs::Permissions::from_mode(0o755)).expect("a script");
            }
        }
    }

    /// A reply that calls a tool, given in Claude Code's terms. A `file_path` is relative to the repository.
    pub fn call(&self, tool: &str, mut arguments: Value) -> Reply {
        if let Some(path) = arguments.get_mut("file_path") {
            *path = json!(self.drover.work.join(text(path)));
        }
        if self.side == Side::Claude {
            return call(tool, arguments);
        }
        let fields = arguments.as_object_mut().expect("an object");
        for (theirs, ours) in ARGUMENTS {
            if let Some(value) = fields.remove(theirs) {
                fields.insert(ours.to_owned(), value);
            }
        }
        call(TOOLS.iter().find(|(theirs, _)| *theirs == tool).map_or(tool, |(_, ours)| ours), arguments)
    }

    pub fn bash(&self, command: &str) -> Reply {
        self.call("Bash", json!({"command": command}))
    }

    /// Runs a prompt to its end, with the repository trusted, and denies whatever asks. A later prompt goes on with
    /// the same conversation. The model's replies are scripted with `self.drover.model`.
    pub async fn run(&mut self, prompt: &str) -> Output {
        let output = match self.side {
            Side::Claude => self.run_claude(prompt).await,
            Side::Drover => self.run_drover(prompt).await,
        };
        self.has_run = true;
        output
    }

    /// The requests of the agent's steps so far, without those for titles and the like.
    pub fn steps(&self) -> Vec<Request> {
        self.drover.model.requests().into_iter().filter(|request| !request.tools.is_empty()).collect()
    }

    /// The marks in the latest step's request, sorted. One that is there twice is listed twice.
    pub fn marks(&self) -> Vec<String> {
        self.steps().last().map(marks_in).unwrap_or_default()
    }

    /// Those of `names` that exist in the repository.
    pub fn existing<'a>(&self, names: &[&'a str]) -> Vec<&'a str> {
        names.iter().copied().filter(|name| self.drover.work.join(name).exists()).collect()
    }

    /// The real Claude Code in the repository, with the scratch home and the scripted model.
    pub fn claude(&self) -> Command {
        let mut command = Command::new(node_program(CLAUDE));
        command.env_clear().envs(&self.drover.env).current_dir(self.drover.work.join(self.folder));
        command.env("ANTHROPIC_BASE_URL", self.drover.model.url()).env("ANTHROPIC_API_KEY", "scripted");
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("ENABLE_TOOL_SEARCH", "false");
        command.env("CLAUDE_CODE_TMPDIR", self.drover.work.with_file_name("tmp"));
        command
    }

    async fn run_claude(&self, prompt: &str) -> Output {
        // With `-p` it denies what would ask. It takes the repository's files as trusted.
        let mut command = self.claude();
        command.args(["-p", prompt]).args(&self.arguments);
        if self.has_run {
            command.arg("--continue");
        }
        if self.asks {
            command.args(["--permission-mode", "manual"]);
        } else {
            command.args(["--permission-mode", "acceptEdits", "--allowedTools", "Bash,Skill,Grep,Glob"]);
        }
        let mut process = Process::piped(command);
        process.close_input();
        process.finish().await
    }

    async fn run_drover(&mut self, prompt: &str) -> Output {
        if self.drover.server_id().is_none() {
            self.drover.start().await;
        }
        let drover = &self.drover;
        let in_folder = |arguments: &[&str]| {
            let mut command = drover.command(arguments);
            command.current_dir(drover.work.join(self.folder));
            let mut process = Process::piped(command);
            process.close_input();
            process
        };
        in_folder(&["policy", "trust", "--yes"]).finish().await;
        let mut arguments = vec!["run", "--wait", prompt];
        arguments.extend(self.arguments.iter().map(String::as_str));
        if let Some(session) = &self.session {
            arguments.extend(["--session", session]);
        } else if self.asks {
            arguments.extend(["--mode", "ask"]);
        }
        let mut process = in_folder(&arguments);
        eventually("the run to end", async || {
            if let Some(asked) = drover.get("/interactions?status=pending").await["items"].get(0) {
                drover.resolve(asked, json!({"decision": "deny"})).await;
            }
            (!process.is_running()).then_some(())
        })
        .await;
        let feed = drover.log("/feed").await;
        let created = feed.iter().find(|event| event["type"] == "session.created");
        self.session = created.map(|event| text(&event["session_id"]).to_owned());
        process.finish().await
    }
}

/// The marks in a request, sorted, apart from those in the model's own replies.
pub fn marks_in(request: &Request) -> Vec<String> {
    let given = request.history.iter().filter(|entry| entry.role != drover_testkit::Role::Assistant);
    let words =
        given.flat_map(|entry| entry.text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-'));
    let mut marks: Vec<_> = words.filter_map(|word| word.strip_prefix("MARK-")).map(str::to_owned).collect();
    marks.sort();
    marks
}
