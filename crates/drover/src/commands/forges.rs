//! `drover forges`: the GitHub, GitLab and Gitea servers, which are the `[forges.NAME]` entries of the settings.
//!
//! A *watch* is a repository and a label. Each issue that gets the label starts a session.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{Client, protocol::SettingsEntry};
use serde_json::Value;

use super::{
    entries::{self, EditOptions, EntryEdit, SessionDefaults, cell},
    secrets,
};
use crate::{
    connect,
    exit::usage_error,
    flags::folders::server_path,
    screen::{self, Format},
};

const SECTION: &str = "forges";

#[derive(Args)]
#[command(after_help = "For github.com and gitlab.com, a login with `gh` or `glab` is enough to open pull requests.

Examples:
  drover forges add work gitea --url https://git.example --token  Add a server, and type its token
  drover forges watch work owner/app --label drover               Work on issues that get this label")]
pub struct Forges {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the forges, and the repositories that are watched (the default)
    List,
    /// Add a GitHub, GitLab or Gitea server
    Add {
        /// A name of your choice
        name: String,
        /// The software that it runs
        #[arg(value_parser = ["github", "gitlab", "gitea"], ignore_case = true)]
        kind: String,
        #[command(flatten)]
        flags: ForgeFlags,
    },
    /// Show a forge's settings
    Show {
        /// The forge's name, from `drover forges`
        name: String,
    },
    /// Change a forge's settings or its token
    Edit {
        /// The forge's name, from `drover forges`
        name: String,
        #[command(flatten)]
        flags: ForgeFlags,
        #[command(flatten)]
        options: EditOptions,
    },
    /// Remove a forge and its token
    Remove {
        /// The forge's name, from `drover forges`
        name: String,
    },
    /// Start a session for each issue that gets a label, or change how those sessions run
    Watch(Watch),
    /// Stop starting sessions for a repository's issues
    Unwatch {
        /// The forge's name
        name: String,
        /// The repository, as owner/name
        repository: String,
        /// Stop watching only this label [default: all]
        #[arg(long)]
        label: Option<String>,
    },
}

#[derive(Args)]
struct ForgeFlags {
    /// Its web address. Leave it out for github.com and gitlab.com
    #[arg(long)]
    url: Option<String>,
    /// Store an access token for it. The token is asked for, or read from stdin
    #[arg(long)]
    token: bool,
    /// Whether Drover merges a pull request by itself once its checks pass. It does not wait for an approval
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    auto_merge: Option<bool>,
}

#[derive(Args)]
struct Watch {
    /// The forge's name
    name: String,
    /// The repository, as owner/name
    repository: String,
    /// The label that starts a session
    #[arg(long, default_value = "drover")]
    label: String,
    /// A clone of the repository [default for a new watch: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    sessions: SessionDefaults,
    /// A command that must pass before the work is done, such as 'npm test'
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
}

impl Forges {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(&client, self.format).await,
            Action::Add { name, kind, flags } => {
                let mut edit = EntryEdit::new(SECTION, &name);
                edit.set("kind", Some(kind.to_lowercase()));
                flags.apply(&mut edit).await?;
                edit.add(&client).await?;
                screen::note(format_args!("added {name}"));
                Ok(())
            }
            Action::Show { name } => entries::show(&client, SECTION, &name, self.format).await,
            Action::Edit { name, flags, options } => {
                let mut edit = EntryEdit::new(SECTION, &name);
                flags.apply(&mut edit).await?;
                edit.update(&client, &options).await
            }
            Action::Remove { name } => entries::remove(&client, SECTION, &name).await,
            Action::Watch(watch) => watch.run(&client).await,
            Action::Unwatch { name, repository, label } => {
                let mut watches = read_watches(&client, &name).await?;
                let count = watches.len();
                watches.retain(|watch| !is_watch_of(watch, &repository, label.as_deref()));
                if watches.len() == count {
                    return Err(usage_error(format!("{name} has no such watch; `drover forges` lists them")));
                }
                save_watches(&client, &name, watches).await
            }
        }
    }
}

impl ForgeFlags {
    async fn apply(self, edit: &mut EntryEdit) -> Result<()> {
        edit.set("url", self.url);
        edit.set("auto_merge", self.auto_merge);
        if self.token {
            edit.set_secret("token_secret", secrets::read_secret("token").await?);
            edit.remove("token_env");
        }
        Ok(())
    }
}

impl Watch {
    async fn run(self, client: &Client) -> Result<()> {
        let mut watches = read_watches(client, &self.name).await?;
        let place = watches.iter().position(|watch| is_watch_of(watch, &self.repository, Some(&self.label)));
        let mut watch = place.and_then(|place| watches.remove(place).as_object().cloned()).unwrap_or_default();

        let mut edit = EntryEdit::new(SECTION, &self.name);
        edit.set("repository", Some(&self.repository));
        edit.set("label", Some(&self.label));
        if self.folder.is_some() || place.is_none() {
            let environment = self.sessions.env.as_deref().or(watch.get("environment").and_then(Value::as_str));
            edit.set("cwd", Some(server_path(client, environment, self.folder.as_deref().unwrap_or(Path::new(".")))?));
        }
        edit.set("verify", self.verify);
        self.sessions.apply(&mut edit);
        watch.extend(edit.into_values());
        watches.insert(place.unwrap_or(watches.len()), watch.into());
        save_watches(client, &self.name, watches).await
    }
}

fn is_watch_of(watch: &Value, repository: &str, label: Option<&str>) -> bool {
    let has = |key: &str, wanted: &str| cell(&watch[key]).trim().eq_ignore_ascii_case(wanted.trim());
    has("repository", repository) && label.is_none_or(|label| has("label", label))
}

async fn read_watches(client: &Client, forge: &str) -> Result<Vec<Value>> {
    let found = client.entry(SECTION, forge).await?;
    // The values are then the last valid ones, and saving them would undo what the user has written since.
    if let Some(error) = found.error {
        return Err(usage_error(format!("cannot change the watches of {forge} until this is fixed: {error}")));
    }
    Ok(found.entry["watch"].as_array().cloned().unwrap_or_default())
}

async fn save_watches(client: &Client, forge: &str, watches: Vec<Value>) -> Result<()> {
    let mut edit = EntryEdit::new(SECTION, forge);
    edit.set("watch", (!watches.is_empty()).then_some(watches));
    edit.remove("watch");
    edit.update(client, &EditOptions::default()).await
}

async fn list(client: &Client, format: Format) -> Result<()> {
    // The status has the errors of entries, and also the problems of watches.
    for health in client.status().await?.settings.iter().filter(|health| health.section == SECTION) {
        health.errors.iter().chain(&health.notes).for_each(screen::warn);
    }
    let row = |forge: &SettingsEntry| {
        let watches = forge.entry["watch"].as_array().into_iter().flatten();
        let watched: Vec<_> =
            watches.map(|watch| format!("{} ({})", cell(&watch["repository"]), cell(&watch["label"]))).collect();
        [forge.name.clone(), cell(&forge.entry["kind"]), cell(&forge.entry["url"]), watched.join(", ")]
    };
    let if_empty = "no forges; github.com and gitlab.com work if you are logged in with `gh` or `glab`";
    format.print_list(&client.entries(SECTION).await?.items, if_empty, ["name", "kind", "address", "watches"], row)
}
