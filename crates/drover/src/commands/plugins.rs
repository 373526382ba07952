//! `drover plugins`.
//!
//! A *service* here is a long-running program that a plugin brings. In a preview, `installed` says that exactly this
//! version is installed already.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{BrowseMarketplace, Marketplace, MarketplacePlugin, NewPlugin, PlaceQuery, Plugin},
};
use drover_config::is_name;

use crate::{
    confirm::confirm,
    connect,
    exit::usage_error,
    flags::folders::{resolve_source, server_path},
    screen::{self, Format, terminal_safe},
};

/// How much of a plugin's description a table shows.
const DESCRIPTION_WIDTH: usize = 80;

#[derive(Args)]
#[command(after_help = "Examples:
  drover plugins browse anthropics/skills               List a marketplace's plugins
  drover plugins add document-skills@anthropics/skills  Review one, and install it")]
pub struct Plugins {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the plugins, and whether their background services run (the default)
    List,
    /// List a marketplace's plugins, or with no argument the known marketplaces
    Browse {
        /// Its name, a folder, a git URL, owner/repo or the URL of its marketplace.json
        marketplace: Option<String>,
        #[command(flatten)]
        within: WithinSource,
    },
    /// Show what a plugin would run, and install it
    Add {
        /// NAME@MARKETPLACE, or the plugin's own folder, git URL, owner/repo, archive URL or npm:PACKAGE
        source: String,
        #[command(flatten)]
        within: WithinSource,
        #[command(flatten)]
        flags: InstallFlags,
    },
    /// Fetch the newest version of a plugin, or change its options, and review it before it is installed
    Upgrade {
        /// The plugin's name, from `drover plugins`
        name: String,
        /// Another branch, tag or commit
        #[arg(long)]
        revision: Option<String>,
        #[command(flatten)]
        flags: InstallFlags,
    },
    /// Remove a plugin, and stop what it runs
    Remove {
        /// The plugin's name, from `drover plugins`
        name: String,
    },
    /// Show the latest output of a plugin's background services
    Logs {
        /// The plugin's name, from `drover plugins`
        name: String,
    },
}

#[derive(Args)]
struct WithinSource {
    /// A branch, a tag or a commit
    #[arg(long)]
    revision: Option<String>,
    /// A folder inside the source
    #[arg(long)]
    path: Option<String>,
}

#[derive(Args)]
struct InstallFlags {
    /// Set one of the plugin's options
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = parse_option)]
    options: Vec<(String, String)>,
    /// If its marketplace fetches it with a command, run that command without asking
    #[arg(long)]
    allow_command: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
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
            Action::Browse { marketplace: None, .. } => {
                let row = |known: &Marketplace| [known.name.clone(), known.source.clone() + &known.warnings.join("; ")];
                format.print_list(&known_marketplaces(&client).await?, "no marketplaces", ["name", "source"], row)
            }
            Action::Browse { marketplace: Some(written), within: WithinSource { revision, path } } => {
                let source = resolve_marketplace(&client, &written).await?;
                browse(&client, BrowseMarketplace { source, revision, path, cwd: cwd(&client) }, format).await
            }
            Action::Add { source, within: WithinSource { revision, path }, flags } => {
                let (plugin, source) = resolve_plugin(&client, &source).await?;
                let new = NewPlugin { source, revision, path, plugin, cwd: cwd(&client), ..NewPlugin::default() };
                install_with_dependencies(&client, new, &flags, format).await
            }
            Action::Upgrade { name, revision, flags } => {
                let installed = client.plugins().await?.items;
                let by_entry = || installed.iter().find(|old| old.plugin.as_ref() == Some(&name));
                let old = installed.iter().find(|old| old.name == name).or_else(by_entry).cloned();
                let old =
                    old.ok_or_else(|| usage_error(format!("there is no plugin {name}; `drover plugins` lists them")))?;
                let new = NewPlugin {
                    source: old.source,
                    revision: revision.or(old.revision),
                    path: old.path,
                    plugin: old.plugin,
                    ..NewPlugin::default()
                };
                install_with_dependencies(&client, new, &flags, format).await
            }
            Action::Remove { name } => Ok(client.remove_plugin(&name).await?),
            Action::Logs { name } => format.print_log(&client.plugin_logs(&name).await?.items),
        }
    }
}

fn parse_option(written: &str) -> Result<(String, String), String> {
    let (key, value) = written.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// The current folder, whose project may name marketplaces. Another machine's server need not have it.
fn cwd(client: &Client) -> Option<String> {
    client.home().and_then(|_| server_path(client, None, Path::new(".")).ok())
}

async fn known_marketplaces(client: &Client) -> Result<Vec<Marketplace>> {
    let place = PlaceQuery { cwd: cwd(client), ..PlaceQuery::default() };
    Ok(client.marketplaces(&place).await?.items)
}

async fn is_known_marketplace(client: &Client, name: &str) -> Result<bool> {
    Ok(is_name(name) && known_marketplaces(client).await?.iter().any(|known| known.name.eq_ignore_ascii_case(name)))
}

/// A marketplace as the server takes it. A known name wins over a folder, which a repository could have put here.
async fn resolve_marketplace(client: &Client, written: &str) -> Result<String> {
    let is_by_name =
        is_name(written) && (!Path::new(written).exists() || is_known_marketplace(client, written).await?);
    if is_by_name { Ok(written.to_owned()) } else { resolve_source(written) }
}

/// Parses `NAME@MARKETPLACE`, or a plugin's own source. Returns the name, if there is one, and the source.
async fn resolve_plugin(client: &Client, written: &str) -> Result<(Option<String>, String)> {
    if let Some((name, marketplace)) = split_name(written)
        && (!Path::new(written).exists() || is_known_marketplace(client, marketplace).await?)
    {
        return Ok((Some(name.to_owned()), resolve_marketplace(client, marketplace).await?));
    }
    if is_name(written) && !Path::new(written).exists() && client.home().is_some() {
        let advice = format!("for a marketplace's plugin, write {written}@MARKETPLACE");
        return Err(usage_error(format!("there is no folder {written}; {advice}")));
    }
    Ok((None, resolve_source(written)?))
}

/// Splits `NAME@MARKETPLACE`. `None` for anything else, such as the git address `git@host:path`.
fn split_name(written: &str) -> Option<(&str, &str)> {
    let (name, rest) = written.split_once('@')?;
    let is_host_and_path = |(host, path): (&str, &str)| is_name(host) && host != "npm" && !path.starts_with("//");
    (is_name(name) && !rest.is_empty() && !rest.split_once(':').is_some_and(is_host_and_path)).then_some((name, rest))
}

async fn browse(client: &Client, asked: BrowseMarketplace, format: Format) -> Result<()> {
    let marketplace = client.browse_marketplace(&asked).await?;
    marketplace.warnings.iter().for_each(screen::warn);
    let row = |plugin: &MarketplacePlugin| {
        let about = match &plugin.error {
            Some(why) => format!("cannot be added: {why}"),
            None => screen::one_line(&plugin.description, DESCRIPTION_WIDTH),
        };
        let installed = if plugin.installed { "yes" } else { "" };
        [plugin.name.clone(), plugin.version.clone().unwrap_or_default(), installed.to_owned(), about]
    };
    format.print_list(&marketplace.plugins, "no plugins", ["name", "version", "installed", "description"], row)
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
    let mut origin = plugin.fetched_from.clone().unwrap_or_else(|| plugin.source.clone());
    origin.extend(plugin.commit.as_ref().map(|commit| format!(" at {commit:.12}")));
    origin.extend(plugin.fetched_from.as_ref().map(|_| format!(", as {} lists it", plugin.source)));
    origin
}

/// Installs a plugin, and then those of its marketplace that it depends on. Each is shown and asked about.
async fn install_with_dependencies(
    client: &Client,
    new: NewPlugin,
    flags: &InstallFlags,
    format: Format,
) -> Result<()> {
    let options = BTreeMap::from_iter(flags.options.clone());
    let plugin = install(client, NewPlugin { options, ..new.clone() }, flags, format).await?;
    let mut seen = BTreeSet::new();
    let mut wanted = VecDeque::from(plugin.needs.clone());
    while let Some(name) = wanted.pop_front() {
        if seen.insert(name.clone()) {
            let needed = NewPlugin { plugin: Some(name), ..new.clone() };
            wanted.extend(install(client, needed, flags, format).await?.needs);
        }
    }
    if format.json { screen::print_json(&plugin) } else { Ok(()) }
}

/// Shows what a plugin would run, asks, and then installs exactly what was shown. A request with no `approve` is only a
/// preview.
async fn install(client: &Client, mut new: NewPlugin, flags: &InstallFlags, format: Format) -> Result<Plugin> {
    let mut shown = client.add_plugin(&new).await?;
    if let Some(command) = shown.fetch_command {
        screen::note(format_args!("{} is fetched by a command that runs with no sandbox: {command}", shown.name));
        // `--yes` is not enough, since this runs before anything of the plugin can be shown.
        if !flags.allow_command && (flags.yes || !std::io::IsTerminal::is_terminal(&std::io::stdin())) {
            return Err(usage_error("nothing was done; to run that command, add --allow-command"));
        }
        confirm("Run it?", flags.allow_command).await?;
        new.allow_command = Some(command);
        shown = client.add_plugin(&new).await?;
    }
    let version = shown.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    screen::note(format_args!("{}{version}, from {}", shown.name, origin(&shown)));
    let lines = [shown.description.clone()].into_iter().filter(|text| !text.is_empty());
    let provides = shown.provides.iter().map(|what| format!("provides the {what}"));
    let runs = shown.runs.iter().map(|what| format!("runs, with no sandbox, the {what}"));
    lines.chain(provides).chain(runs).for_each(|line| screen::note(format_args!("  {line}")));
    if shown.provides.is_empty() && shown.runs.is_empty() {
        screen::note("  provides nothing that Drover can use");
    }
    shown.warnings.iter().for_each(screen::warn);
    for old in client.plugins().await?.items.iter().filter(|old| shown.replaces.contains(&old.name)) {
        screen::note(format_args!("  replaces {}, from {}", old.name, origin(old)));
    }
    confirm("Install it?", flags.yes || shown.installed).await?;
    let plugin = client.add_plugin(&NewPlugin { approve: Some(shown.hash), ..new }).await?;
    if !format.json {
        let name = &plugin.name;
        let said = if shown.installed { format!("{name} is up to date") } else { format!("installed {name}") };
        screen::print(terminal_safe(&said))?;
    }
    Ok(plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_from_the_user_of_a_git_address() {
        for marketplace in ["team", "acme/all", "./all", "https://a.test/m.json", "git@git.test:all", "npm:@acme/all"] {
            assert_eq!(split_name(&format!("kit@{marketplace}")), Some(("kit", marketplace)));
        }
        for source in ["git@git.test:acme/kit", "ssh://git@git.test/kit", "acme/kit@v2", "npm:kit@1", "kit@"] {
            assert_eq!(split_name(source), None, "{source}");
        }
    }
}
