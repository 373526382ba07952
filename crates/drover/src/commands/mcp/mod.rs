//! `drover mcp`: manages the MCP servers in the settings, or serves MCP itself.
//!
//! `LookupFlags` name the folder or the session whose servers are meant. A project's `settings` are the text of its
//! files that need trust, each under a heading with its name.

mod import;
mod login;
mod scopes;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args, Subcommand};
use drover_client::{
    Client,
    protocol::{McpServer, SettingsEntry},
};
use serde_json::{Map, Value};

use super::entries::{self, EditOptions, EntryEdit};
use crate::{
    connect,
    exit::usage_error,
    flags::folders::LookupFlags,
    screen::{self, Format},
};

const SECTION: &str = "mcp";

#[derive(Args)]
#[command(after_help = "Examples:
  drover mcp add tracker --url https://tracker.example/mcp  Add a server by its address
  drover mcp add files -- npx my-mcp-server                 Add a program
  drover mcp login tracker                                  Log in, if it needs that")]
pub struct Mcp {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    lookup: LookupFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Connect to the servers that a session in this folder can use, and list them (the default)
    List,
    /// Add a server
    #[command(group(ArgGroup::new("way").args(["url", "command"]).required(true)))]
    Add {
        /// A name of your choice
        name: String,
        #[command(flatten)]
        flags: ServerFlags,
    },
    /// Show a server's settings
    Show {
        /// The server's name, from `drover mcp`
        name: String,
    },
    /// Change a server's settings, or turn it off
    #[command(group(ArgGroup::new("way").args(["url", "command"])))]
    Edit {
        /// The server's name, from `drover mcp`
        name: String,
        #[command(flatten)]
        flags: ServerFlags,
        /// Whether agents get its tools
        #[arg(long, value_name = "true|false")]
        enabled: Option<bool>,
        #[command(flatten)]
        options: EditOptions,
    },
    /// Remove a server, and its login
    Remove {
        /// The server's name, from `drover mcp`
        name: String,
    },
    /// Copy servers from the settings of Claude Code, Codex and Cursor
    Import {
        /// The settings files to read [default: ~/.claude.json, ~/.codex/config.toml and ~/.cursor/mcp.json]
        files: Vec<PathBuf>,
    },
    /// Log in to a server with OAuth, in your browser
    Login {
        /// The server's name, from `drover mcp`
        name: String,
        /// The port on which to wait for the browser [default: any free port]
        #[arg(long, default_value_t, hide_default_value = true)]
        port: u16,
    },
    /// Log out of a server, by deleting its stored tokens
    Logout {
        /// The server's name, from `drover mcp`
        name: String,
    },
    /// Show a server's latest output on stderr
    Logs {
        /// The server's name, from `drover mcp`
        name: String,
    },
    /// Run Drover as an MCP server on stdio, so that another agent can start sessions and read skills
    Serve,
}

#[derive(Args)]
struct ServerFlags {
    /// Its Streamable HTTP address
    #[arg(long)]
    url: Option<String>,
    /// A header to send. Write a key as ${NAME}, and store it with `drover secrets set NAME`
    #[arg(long, short = 'H', value_name = "NAME: VALUE", conflicts_with = "command")]
    header: Vec<String>,
    /// An environment variable for its program. ${NAME} stands for a stored secret here too
    #[arg(long, short = 'e', value_name = "NAME=VALUE", conflicts_with = "url")]
    variable: Vec<String>,
    /// Use it only in the project in this folder
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Its program and arguments
    #[arg(last = true)]
    command: Vec<String>,
}

impl Mcp {
    pub async fn run(self) -> Result<()> {
        // In other agents `--env` sets a server's variable. Here it would silently name an environment.
        if matches!(self.action, Some(Action::Add { .. } | Action::Edit { .. })) && self.lookup.env.is_some() {
            return Err(usage_error("--env names an environment; give the server a variable with -e NAME=VALUE"));
        }
        let client = connect::client().await?;
        let format = self.format;
        let query = self.lookup.query(&client)?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                if let Some(cwd) = query.cwd.clone()
                    && let Ok(project) = client
                        .project(&drover_client::protocol::ProjectQuery { cwd, environment: query.environment.clone() })
                        .await
                    && !project.trusted
                    && project
                        .settings
                        .is_some_and(|text| text.contains(".mcp.json <==") || text.contains("==> the MCP server "))
                {
                    screen::note(
                        "this project is not trusted, or has changed since you trusted it, so its own MCP servers may \
                         be missing; run `drover policy trust`",
                    );
                }
                let headers = ["name", "source", "status", "tools", "problem"];
                let servers = client.mcp_servers(&query).await?.items;
                note_unused(&client, &servers).await?;
                format.print_list(&servers, "no MCP servers", headers, |server| {
                    let problem = server.error.clone().unwrap_or_default();
                    [
                        server.name.clone(),
                        server.source.clone(),
                        server.status.to_string(),
                        server.tools.len().to_string(),
                        problem,
                    ]
                })
            }
            Action::Add { name, flags } => {
                flags.into_edit(&name)?.add(&client).await?;
                screen::note(format_args!("added {name}; run `drover mcp` to see whether it works"));
                Ok(())
            }
            Action::Show { name } => entries::show(&client, SECTION, &name, format).await,
            Action::Edit { name, flags, enabled, options } => {
                let mut edit = flags.into_edit(&name)?;
                edit.set("enabled", enabled);
                edit.update(&client, &options).await
            }
            Action::Remove { name } => {
                if client.entries(SECTION).await?.items.iter().all(|entry| entry.name != name) {
                    return Err(usage_error(format!(
                        "config.toml has no MCP server {name}; `drover mcp` shows where each server comes from"
                    )));
                }
                entries::remove(&client, SECTION, &name).await
            }
            Action::Import { files } => import::run(&client, files).await,
            Action::Login { name, port } => login::run(&client, &name, &query, port).await,
            Action::Logout { name } => Ok(client.mcp_logout(&name, &query).await?),
            Action::Logs { name } => format.print_log(&client.mcp_logs(&name, &query).await?.items),
            Action::Serve => {
                tokio::spawn(keep_awake(client.clone()));
                drover_mcp::serve::stdio(client, query.cwd).await.map_err(|why| anyhow!(why))
            }
        }
    }
}

/// Sends a request now and then, since a background server exits when it has long had none.
async fn keep_awake(client: Client) {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(30)).await;
        drop(client.status().await);
    }
}

/// Names the servers of the settings that a session in this folder does not get, since no list has them.
async fn note_unused(client: &Client, in_use: &[McpServer]) -> Result<()> {
    for SettingsEntry { name, entry, .. } in client.entries(SECTION).await?.items {
        let listed_name = entry["name"].as_str().unwrap_or(&name);
        if entry["enabled"] == false {
            screen::note(format_args!("{name} is off; to turn it on, run `drover mcp edit {name} --enabled true`"));
        } else if in_use.iter().all(|server| server.name != listed_name) {
            screen::note(format_args!("{name} is not used in this folder; `drover mcp show {name}` has its settings"));
        }
    }
    Ok(())
}

impl ServerFlags {
    fn into_edit(self, name: &str) -> Result<EntryEdit> {
        let mut edit = EntryEdit::new(SECTION, name);
        if let Some((program, args)) = self.command.split_first() {
            // A relative path is made absolute, since the program is not looked for in this folder.
            let is_path = program.contains('/') && !program.starts_with('$');
            edit.set(
                "command",
                Some(if is_path { std::path::absolute(program)? } else { program.into() }.to_string_lossy()),
            );
            edit.set("args", Some(args));
            edit.remove("url");
        }
        if self.url.is_some() {
            edit.set("url", self.url);
            edit.remove("command");
            edit.remove("args");
        }
        if let Some(folder) = self.project {
            let resolved =
                folder.canonicalize().map_err(|error| usage_error(format!("{}: {error}", folder.display())))?;
            edit.set("projects", Some([resolved.to_string_lossy()]));
        }
        if !self.header.is_empty() {
            edit.set("headers", Some(parse_pairs(&self.header, ':')?));
        }
        if !self.variable.is_empty() {
            edit.set("env", Some(parse_pairs(&self.variable, '=')?));
        }
        Ok(edit)
    }
}

/// Makes an object of texts that each hold a name, the separator and a value.
fn parse_pairs(pairs: &[String], separator: char) -> Result<Value> {
    let mut object = Map::new();
    for pair in pairs {
        let Some((name, value)) = pair.split_once(separator) else {
            return Err(usage_error(format!("write each header or variable as NAME{separator}VALUE")));
        };
        object.insert(name.trim().to_owned(), Value::from(value.trim()));
    }
    Ok(Value::Object(object))
}
