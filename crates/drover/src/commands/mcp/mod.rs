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
use drover_client::{Client, protocol::NewEntry};
use serde_json::{Map, Value, json};

use crate::{
    connect,
    exit::usage_error,
    flags::folders::LookupFlags,
    screen::{self, Format},
};

#[derive(Args)]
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
    /// Try the servers that a session here would have, and list them (the default)
    List,
    /// Write a server into the settings
    Add(Add),
    /// Take one out of the settings
    Remove { name: String },
    /// Copy servers from the files of Claude Code, Codex and Cursor
    Import {
        /// [default: ~/.claude.json, ~/.codex/config.toml and ~/.cursor/mcp.json]
        files: Vec<PathBuf>,
    },
    /// Sign in to one, with OAuth
    Login {
        name: String,
        /// The port on which to wait for the browser [default: any that is free]
        #[arg(long, default_value_t, hide_default_value = true)]
        port: u16,
    },
    /// Forget its tokens
    Logout { name: String },
    /// Show what one has lately written to stderr
    Logs { name: String },
    /// Be an MCP server on stdio, through which another agent starts sessions and reads skills
    Serve,
}

#[derive(Args)]
#[command(group(ArgGroup::new("way").required(true)))]
struct Add {
    name: String,
    /// Its Streamable HTTP address
    #[arg(long, group = "way")]
    url: Option<String>,
    /// A header to send. Write a key as ${NAME}, and store it with `drover secrets set NAME`
    #[arg(long, short = 'H', value_name = "NAME: VALUE", requires = "url")]
    header: Vec<String>,
    /// A variable for its program, in which ${NAME} is read likewise
    #[arg(long, short = 'e', value_name = "NAME=VALUE", conflicts_with = "url")]
    variable: Vec<String>,
    /// Add it only for the project in this folder
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Its program and arguments
    #[arg(last = true, group = "way")]
    command: Vec<String>,
}

impl Mcp {
    pub async fn run(self) -> Result<()> {
        // In other agents `--env` sets a server's variable. Here it would silently name an environment.
        if matches!(self.action, Some(Action::Add(_))) && self.lookup.env.is_some() {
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
                        "this project is not trusted as it stands, so its MCP servers may be missing; read it with `drover policy trust`",
                    );
                }
                let headers = ["name", "source", "status", "tools", "problem"];
                format.print_list(&client.mcp_servers(&query).await?.items, "no MCP servers", headers, |server| {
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
            Action::Add(add) => add.run(&client).await,
            Action::Remove { name } => {
                if !client.settings().await?["mcp"][&name].is_object() && !is_broken(&client, &name).await? {
                    return Err(usage_error(format!("the settings have no MCP server {name}")));
                }
                client.mcp_logout(&name, &Default::default()).await.ok();
                Ok(client.update_settings(&json!({"mcp": {name: null}})).await.map(drop)?)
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

/// Whether the settings have an entry of this name that has an error. Such an entry is not among the values in force.
async fn is_broken(client: &Client, name: &str) -> Result<bool> {
    Ok(client.status().await?.settings.iter().flat_map(|section| &section.errors).any(|error| error.contains(name)))
}

impl Add {
    async fn run(self, client: &Client) -> Result<()> {
        let Self { name, url, header, variable, project, command } = self;
        let mut entry = match command.split_first() {
            // A relative path is made absolute, since the program is not looked for in this folder.
            Some((program, args)) if program.contains('/') && !program.starts_with('$') => {
                json!({"command": std::path::absolute(program)?, "args": args})
            }
            Some((program, args)) => json!({"command": program, "args": args}),
            None => json!({"url": url}),
        };
        if let Some(folder) = project {
            let resolved =
                folder.canonicalize().map_err(|error| usage_error(format!("{}: {error}", folder.display())))?;
            entry["projects"] = json!([resolved]);
        }
        if !header.is_empty() {
            entry["headers"] = parse_pairs(&header, ':')?;
        }
        if !variable.is_empty() {
            entry["env"] = parse_pairs(&variable, '=')?;
        }
        let new = NewEntry { name: name.clone(), entry: serde_json::from_value(entry)?, ..NewEntry::default() };
        match client.add_entry("mcp", &new).await {
            Err(error) if error.code() == Some("name_in_use") => return Err(usage_error(error)),
            added => added?,
        };
        screen::note(format_args!("added {name}; `drover mcp` tries it"));
        Ok(())
    }
}

/// Makes an object of texts that each hold a name, the separator and a value.
fn parse_pairs(pairs: &[String], separator: char) -> Result<Value> {
    let mut object = Map::new();
    for pair in pairs {
        let Some((name, value)) = pair.split_once(separator) else {
            return Err(usage_error(format!("write NAME{separator}VALUE")));
        };
        object.insert(name.trim().to_owned(), Value::from(value.trim()));
    }
    Ok(Value::Object(object))
}
