//! `drover bots`: the bots on Telegram and Slack, which are the `[chat.NAME]` entries of the settings.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{Client, protocol::SettingsEntry};

use super::{
    entries::{self, EditOptions, EntryEdit, SessionDefaults, cell},
    secrets,
};
use crate::{
    connect,
    flags::folders::server_path,
    screen::{self, Format},
};

const SECTION: &str = "chat";

#[derive(Args)]
#[command(after_help = "Examples:
  drover bots add mine telegram --user 123456789  Add a bot that works in this folder
  drover bots edit mine --worktree true           Give each of its sessions a worktree")]
pub struct Bots {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the bots, and whether each is connected (the default)
    List,
    /// Add a bot. Its token is asked for, or read from stdin; for Slack, the bot token and then the app token
    Add {
        /// A name of your choice
        name: String,
        /// The chat service
        #[arg(value_parser = ["telegram", "slack"], ignore_case = true)]
        kind: String,
        #[command(flatten)]
        flags: BotFlags,
    },
    /// Show a bot's settings
    Show {
        /// The bot's name, from `drover bots`
        name: String,
    },
    /// Change a bot's settings or tokens
    Edit {
        /// The bot's name, from `drover bots`
        name: String,
        #[command(flatten)]
        flags: BotFlags,
        /// Replace its tokens. They are asked for, or read from stdin
        #[arg(long)]
        token: bool,
        #[command(flatten)]
        options: EditOptions,
    },
    /// Remove a bot and its tokens, and sign out the users who paired with it
    Remove {
        /// The bot's name, from `drover bots`
        name: String,
    },
}

#[derive(Args)]
struct BotFlags {
    /// The folder that its sessions work in [default for a new bot: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The id of a user who has full control. Can be repeated; the list replaces the old one
    #[arg(long = "user", value_name = "ID")]
    users: Vec<String>,
    #[command(flatten)]
    sessions: SessionDefaults,
    /// Whether each session works in a git worktree of its own
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    worktree: Option<bool>,
    /// Use this address in place of Telegram's or Slack's API
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
}

impl Bots {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(&client, self.format).await,
            Action::Add { name, kind, flags } => {
                let kind = kind.to_lowercase();
                let mut edit = EntryEdit::new(SECTION, &name);
                edit.set("kind", Some(&kind));
                let folder = flags.folder.as_deref().unwrap_or(Path::new("."));
                edit.set("cwd", Some(server_path(&client, flags.sessions.env.as_deref(), folder)?));
                flags.apply(&mut edit);
                read_tokens(&mut edit, &kind).await?;
                edit.add(&client).await?;
                screen::note(format_args!("added {name}; `drover bots` shows whether it is connected"));
                if flags.users.is_empty() {
                    screen::note(
                        "the bot has no users yet; run `drover pair --role owner`, and send the bot /pair CODE",
                    );
                }
                Ok(())
            }
            Action::Show { name } => entries::show(&client, SECTION, &name, self.format).await,
            Action::Edit { name, flags, token, options } => {
                let old = client.entry(SECTION, &name).await?.entry;
                let mut edit = EntryEdit::new(SECTION, &name);
                if let Some(folder) = &flags.folder {
                    let environment = flags.sessions.env.as_deref().or(old["environment"].as_str());
                    edit.set("cwd", Some(server_path(&client, environment, folder)?));
                }
                flags.apply(&mut edit);
                if token {
                    read_tokens(&mut edit, &cell(&old["kind"]).to_lowercase()).await?;
                }
                edit.update(&client, &options).await
            }
            Action::Remove { name } => entries::remove(&client, SECTION, &name).await,
        }
    }
}

impl BotFlags {
    /// Sets all but the folder.
    fn apply(&self, edit: &mut EntryEdit) {
        edit.set_list("users", &self.users);
        edit.set("worktree", self.worktree);
        edit.set("base_url", self.base_url.as_ref());
        self.sessions.apply(edit);
    }
}

async fn read_tokens(edit: &mut EntryEdit, kind: &str) -> Result<()> {
    if kind != "slack" {
        edit.set_secret("token_secret", secrets::read_secret("bot token").await?);
        return Ok(());
    }
    let (bot_token, app_token) = secrets::read_two_secrets("bot token (xoxb-…)", "app token (xapp-…)").await?;
    edit.set_secret("token_secret", bot_token);
    edit.set_secret("app_token_secret", app_token);
    Ok(())
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let channels = client.channels().await?.items;
    let row = |bot: &SettingsEntry| {
        let channel = channels.iter().find(|channel| channel.name == format!("{SECTION}:{}", bot.name));
        let status = channel.map(|channel| channel.error.clone().unwrap_or(channel.status.to_string()));
        let [kind, folder, users] = ["kind", "cwd", "users"].map(|key| cell(&bot.entry[key]));
        [bot.name.clone(), kind, folder, users, bot.error.clone().or(status).unwrap_or_default()]
    };
    let headers = ["name", "kind", "folder", "users", "status"];
    format.print_list(
        &client.entries(SECTION).await?.items,
        "no chat bots; add one with `drover bots add`",
        headers,
        row,
    )
}
