//! `drover plugins`.
//!
//! A *service* here is a long-running program that a plugin brings. In a preview, `installed` says that exactly this
//! version is installed already.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{NewPlugin, Plugin},
};

use crate::{
    confirm::confirm,
    connect,
    exit::usage_error,
    flags::folders::SourceFlags,
    screen::{self, Format, terminal_safe},
};

#[derive(Args)]
pub struct Plugins {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the plugins, and how their services stand (the default)
    List,
    /// Show what a plugin would run, and install it
    Add {
        #[command(flatten)]
        source: SourceFlags,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Fetch one again from where it came, show it, and install that
    Upgrade {
        name: String,
        /// Another branch, tag or commit
        #[arg(long)]
        revision: Option<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove one, and end what it runs
    Remove { name: String },
    /// Show what its services have lately said
    Logs { name: String },
}

impl Plugins {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::List => format.print_list(
                &client.plugins().await?.items,
                "no plugins",
                ["name", "version", "source", "services"],
                row,
            ),
            Action::Add { source, yes } => {
                let new = NewPlugin {
                    source: source.resolve()?,
                    revision: source.revision,
                    path: source.path,
                    ..NewPlugin::default()
                };
                install(&client, new, yes, format).await
            }
            Action::Upgrade { name, revision, yes } => {
                let old = client.plugins().await?.items.into_iter().find(|plugin| plugin.name == name);
                let old = old.ok_or_else(|| usage_error(format!("there is no plugin {name}")))?;
                let new = NewPlugin {
                    source: old.source,
                    revision: revision.or(old.revision),
                    path: old.path,
                    ..NewPlugin::default()
                };
                install(&client, new, yes, format).await
            }
            Action::Remove { name } => Ok(client.remove_plugin(&name).await?),
            Action::Logs { name } => format.print_log(&client.plugin_logs(&name).await?.items),
        }
    }
}

fn row(plugin: &Plugin) -> [String; 4] {
    let services = plugin.services.iter().map(|service| {
        format!(
            "{} is {}{}",
            service.name,
            service.status,
            service.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default()
        )
    });
    let state = plugin.error.clone().into_iter().chain(services).collect::<Vec<_>>().join("; ");
    [plugin.name.clone(), plugin.version.clone().unwrap_or_default(), origin(plugin), state]
}

fn origin(plugin: &Plugin) -> String {
    plugin.commit.as_ref().map_or_else(|| plugin.source.clone(), |commit| format!("{} at {commit:.12}", plugin.source))
}

/// Shows what a plugin would run, asks, and then installs exactly what was shown. A request with no `approve` is only a
/// preview.
async fn install(client: &Client, new: NewPlugin, yes: bool, format: Format) -> Result<()> {
    let shown = client.add_plugin(&new).await?;
    let version = shown.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    screen::note(format_args!("{}{version}, from {}", shown.name, origin(&shown)));
    let lines = [shown.description.clone()].into_iter().filter(|text| !text.is_empty());
    let provides = shown.provides.iter().map(|what| format!("provides the {what}"));
    let runs = shown.runs.iter().map(|what| format!("runs, with no sandbox, the {what}"));
    lines.chain(provides).chain(runs).for_each(|line| screen::note(format_args!("  {line}")));
    shown.warnings.iter().for_each(screen::warn);
    let is_replaced = |old: &&Plugin| {
        !shown.installed && (old.name == shown.name || (&old.source, &old.path) == (&shown.source, &shown.path))
    };
    for old in client.plugins().await?.items.iter().filter(is_replaced) {
        screen::note(format_args!("  replaces {}, from {}", old.name, origin(old)));
    }
    confirm("Install it?", yes || shown.installed).await?;
    let plugin = client.add_plugin(&NewPlugin { approve: Some(shown.hash), ..new }).await?;
    match (format.json, shown.installed) {
        (true, _) => screen::print_json(&plugin),
        (_, true) => screen::print(terminal_safe(&format!("{} is up to date", plugin.name))),
        _ => screen::print(terminal_safe(&format!("installed {}", plugin.name))),
    }
}
