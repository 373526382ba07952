//! The real Codex, Claude Code and opencode, on a scripted model.

mod boundaries;
mod call_hooks;
mod claude;
mod codex;
mod commands;
mod copies;
mod instructions;
mod logins;
mod outages;
mod own;
mod plugins;
mod run_limits;
mod runaways;
mod settings;
mod skills;
mod suite;

use drover_testkit::{Drover, Reply, call};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{node_program, program},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Native,
    Codex,
    Claude,
    Opencode,
}

/// All three declared, with no server yet.
pub async fn declared(top: &str) -> Drover {
    let drover = installed().await;
    declare(&drover, top);
    drover
}

const CODEX: &str = "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex";

fn package(path: &str) -> String {
    node_program(&format!("../{path}"))
}

fn declare(drover: &Drover, top: &str) {
    declare_with(drover, top, "");
}

/// `tables` follow those of the agents.
pub fn declare_with(drover: &Drover, top: &str, tables: &str) {
    let agents = format!(
        "[agents.codex]\nkind = \"codex\"\ncommand = {:?}\n[agents.claude]\nkind = \"claude\"\ncommand = {:?}\n\
         [agents.opencode]\nkind = \"acp\"\ncommand = [{:?}, \"acp\", \"--pure\"]\n{tables}",
        package(CODEX),
        package("@anthropic-ai/claude-code-linux-x64/claude"),
        package("opencode-linux-x64/bin/opencode"),
    );
    drover.configure(&format!("sandbox.bubblewrap = {:?}\n{top}", program("bwrap")), &agents);
}

async fn started() -> Drover {
    let mut drover = declared("").await;
    drover.start().await;
    drover
}

impl Agent {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Each on a dialect that is not its own.
    pub fn fields(self, mode: &str) -> Value {
        json!({"agent": self.name(), "mode": mode, "model": if self == Self::Claude { "chat/m" } else { "anthropic/m" }})
    }

    fn shell_call(self, command: &str) -> (&'static str, Value) {
        match self {
            Self::Native => ("shell", json!({"command": command})),
            Self::Codex => ("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
            Self::Claude => ("Bash", json!({"command": command})),
            Self::Opencode => ("bash", json!({"command": command, "description": "Runs it"})),
        }
    }

    pub fn shell(self, command: &str) -> Reply {
        let (tool, arguments) = self.shell_call(command);
        call(tool, arguments)
    }

    pub fn create(self, drover: &Drover, name: &str, line: &str) -> Reply {
        let (path, content) = (drover.work.join(name), format!("{line}\n"));
        match self {
            Self::Native => call("write", json!({"path": path, "content": content})),
            Self::Codex => call(
                "apply_patch",
                json!({"input": format!("*** Begin Patch\n*** Add File: {name}\n+{line}\n*** End Patch")}),
            ),
            Self::Claude => call("Write", json!({"file_path": path, "content": content})),
            Self::Opencode => call("write", json!({"filePath": path, "content": content})),
        }
    }

    pub fn read(self, drover: &Drover, name: &str) -> Reply {
        let path = drover.work.join(name);
        match self {
            Self::Native => call("read", json!({"path": path})),
            Self::Codex => self.shell(&format!("cat {name}")),
            Self::Claude => call("Read", json!({"file_path": path})),
            Self::Opencode => call("read", json!({"filePath": path})),
        }
    }

    /// One of Drover's tools.
    fn drovers(self, tool: &str, arguments: Value) -> Reply {
        let prefix = match self {
            Self::Native | Self::Codex => "",
            Self::Claude => "mcp__drover__",
            Self::Opencode => "drover_",
        };
        call(&format!("{prefix}{tool}"), arguments)
    }
}

/// A script for one more turn, and that turn's message.
async fn go_on(drover: &Drover, session: &str, mark: &str, replies: impl IntoIterator<Item = Reply>) {
    drover.model.on(mark, replies);
    drover.message(session, mark).await;
}

async fn resolve(drover: &Drover, resolution: Value) -> Value {
    let asked = drover.pending().await;
    let response = drover.resolve(&asked, resolution).await;
    assert_eq!(response.status, 200, "{}", response.text);
    asked
}
