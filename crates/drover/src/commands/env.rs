//! `drover env` and `drover forward`.
//!
//! An environment's `sandbox_losses` are what its sandbox lacks, and its `sandbox_remedy` is the command that mends that.
//! A *forward* offers a port from inside a session's sandbox on the server's own localhost.

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use drover_client::{
    Client,
    protocol::{Environment, NewEnvironment, NewForward, SessionId},
};

use super::{
    entries::{self, EditOptions, EntryEdit},
    secrets,
};
use crate::{
    connect,
    exit::usage_error,
    screen::{self, Format, terminal_safe},
};

const SECTION: &str = "environments";

#[derive(Args)]
#[command(after_help = "Examples:
  drover env add build --ssh me@host                  Add a machine
  drover env add box --command -- docker exec -i box  Add a container
  drover env test build                               Check that it works")]
pub struct Env {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the environments, and whether each is connected (the default)
    List,
    /// Add a machine or a container
    Add(Add),
    /// Show an environment's settings
    Show {
        /// The environment's name
        id: String,
    },
    /// Change how an environment is reached
    Edit(Edit),
    /// Reconnect to an environment, and show which sandbox works there
    Test {
        /// The environment's name
        id: String,
    },
    /// Copy Drover to an environment again, and test it
    Deploy {
        /// The environment's name
        id: String,
    },
    /// Show the latest attempts to connect
    Logs {
        /// The environment's name
        id: String,
    },
    /// Remove an environment and its token
    Remove {
        /// The environment's name
        id: String,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("way")))]
struct Edit {
    /// The environment's name
    id: String,
    /// Reach it with ssh. The words after -- replace ssh's arguments
    #[arg(long, value_name = "DESTINATION", group = "way")]
    ssh: Option<String>,
    /// Reach `drover executor --listen` at this wss:// address
    #[arg(long, group = "way")]
    url: Option<String>,
    /// Reach it with the command after --
    #[arg(long, group = "way", requires = "words")]
    command: bool,
    /// Replace the token for its wss:// address. The token is asked for, or read from stdin
    #[arg(long)]
    token: bool,
    /// The fingerprint that the executor printed for its certificate
    #[arg(long)]
    fingerprint: Option<String>,
    /// The build of Drover to copy there, if this one would not run
    #[arg(long, value_name = "FILE")]
    binary: Option<String>,
    #[command(flatten)]
    options: EditOptions,
    /// The arguments for ssh, or with --command the command to run
    #[arg(last = true, conflicts_with = "url")]
    words: Vec<String>,
}

impl Edit {
    async fn run(self, client: &Client) -> Result<()> {
        let mut edit = EntryEdit::new(SECTION, &self.id);
        // A new way to reach it replaces the settings of the other two.
        let replaced: &[&str] = match (&self.ssh, &self.url, self.command) {
            (Some(_), ..) => &["url", "token_secret", "fingerprint", "command"],
            (_, Some(_), _) => &["ssh", "ssh_args", "command", "binary"],
            (_, _, true) => &["ssh", "ssh_args", "url", "token_secret", "fingerprint"],
            _ => &[],
        };
        replaced.iter().for_each(|key| edit.remove(key));
        edit.set("ssh", self.ssh);
        edit.set("url", self.url);
        edit.set("fingerprint", self.fingerprint);
        edit.set("binary", absolute(self.binary)?);
        edit.set_list(if self.command { "command" } else { "ssh_args" }, &self.words);
        if self.token {
            let name = format!("environment.{}", self.id);
            edit.set_named_secret("token_secret", name, secrets::read_secret("token").await?);
        }
        edit.update(client, &self.options).await
    }
}

fn absolute(path: Option<String>) -> Result<Option<String>> {
    Ok(path.map(std::path::absolute).transpose()?.map(|path| path.display().to_string()))
}

#[derive(Args)]
#[command(group(ArgGroup::new("way").required(true)))]
struct Add {
    /// The environment's name
    id: String,
    /// Reach it with ssh. The words after -- are ssh's arguments
    #[arg(long, value_name = "DESTINATION", group = "way")]
    ssh: Option<String>,
    /// Reach `drover executor --listen` at this wss:// address. Its token is asked for, or read from stdin
    #[arg(long, group = "way")]
    url: Option<String>,
    /// Reach it with the command after --, such as docker exec -i box
    #[arg(long, group = "way", requires = "words")]
    command: bool,
    /// The fingerprint that the executor printed, if its certificate is self-signed
    #[arg(long, requires = "url")]
    fingerprint: Option<String>,
    /// The build of Drover to copy there, if this one would not run
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    binary: Option<String>,
    /// The arguments for ssh, or with --command the command to run
    #[arg(last = true, conflicts_with = "url")]
    words: Vec<String>,
}

impl Env {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::List => format.print_list(
                &client.environments().await?.items,
                "",
                ["id", "status", "address", "problem"],
                |found| {
                    [
                        found.id.clone(),
                        found.status.to_string(),
                        found.address.clone(),
                        found.error.clone().unwrap_or_default(),
                    ]
                },
            ),
            Action::Add(Add { id, ssh, url, command, fingerprint, binary, words }) => {
                let token = if url.is_some() { Some(secrets::read_secret("token").await?.into()) } else { None };
                let binary = absolute(binary)?;
                let words = Some(words).filter(|words| !words.is_empty());
                let (command, ssh_args) = if command { (words, None) } else { (None, words) };
                let added = client
                    .add_environment(&NewEnvironment { id, ssh, ssh_args, url, token, fingerprint, command, binary })
                    .await?;
                screen::note(format_args!("added {0}; try it with `drover env test {0}`", added.id));
                if format.json { screen::print_json(&added) } else { Ok(()) }
            }
            Action::Show { id } => entries::show(&client, SECTION, &id, format).await,
            Action::Edit(edit) => edit.run(&client).await,
            Action::Test { id } => report(&client.test_environment(&id).await?, format),
            Action::Deploy { id } => report(&client.deploy_environment(&id).await?, format),
            Action::Logs { id } => format.print_log(&client.environment_logs(&id).await?.items),
            Action::Remove { id } => Ok(client.remove_environment(&id).await?),
        }
    }
}

/// Prints the result of a test, and fails if the environment has.
fn report(tested: &Environment, format: Format) -> Result<()> {
    if format.json {
        screen::print_json(tested)?;
    }
    match &tested.error {
        Some(why) => bail!("{} has failed: {why}", tested.id),
        None if format.json => Ok(()),
        None => {
            let mut lines = vec![format!(
                "{} is ready; its sandbox is {}",
                tested.id,
                tested.sandbox.as_deref().unwrap_or_default()
            )];
            lines.extend(tested.sandbox_losses.iter().cloned());
            lines.extend(tested.sandbox_remedy.iter().map(|remedy| format!("for the full sandbox: {remedy}")));
            screen::print(terminal_safe(&lines.join("\n")))
        }
    }
}

#[derive(Args)]
pub struct Forward {
    /// The session's id, or the start of it
    id: SessionId,
    /// The port inside the sandbox. Leave it out to list the forwarded ports
    port: Option<u16>,
    /// The local port to forward from [default: any free port]
    #[arg(long, value_name = "PORT", requires = "port")]
    local: Option<u16>,
    /// Stop forwarding it
    #[arg(long, conflicts_with = "local")]
    close: bool,
    #[command(flatten)]
    format: Format,
}

impl Forward {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let forwards = match (self.port, self.close) {
            (Some(port), true) => return Ok(client.close_forward(&self.id, port).await?),
            (None, true) => {
                return Err(usage_error("--close needs a port, as in `drover forward SESSION 3000 --close`"));
            }
            (Some(port), false) => {
                vec![client.open_forward(&self.id, &NewForward { port, local_port: self.local }).await?]
            }
            (None, false) => client.forwards(&self.id).await?.items,
        };
        self.format.print_list(&forwards, "no port is forwarded", ["port", "address"], |forward| {
            let on_node =
                forward.node.as_ref().map(|node| format!(" on node {}", screen::short_id(node))).unwrap_or_default();
            [forward.port.to_string(), format!("http://127.0.0.1:{}{on_node}", forward.local_port)]
        })
    }
}
