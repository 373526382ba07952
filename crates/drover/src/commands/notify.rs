//! `drover notify`.
//!
//! A *channel* is a place that notifications go to, and a `Delivery` is one notification's fate on one channel. A channel
//! with no `preferences` takes no notifications.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{Category, Channel, Delivery, DeliveryQuery, DeliveryStatus, Preferences, PreferencesPatch},
};
use futures_util::future::try_join_all;

use super::{
    entries::{self, EditOptions, EntryEdit},
    secrets,
};
use crate::{
    connect,
    exit::{self, Exit},
    flags::values::parse_choice,
    screen::{self, Format, ago},
};

const SECTION: &str = "notify";

#[derive(Args)]
#[command(after_help = "Examples:
  drover notify add phone ntfy --url https://ntfy.sh/a-long-secret-topic
  drover notify test                     Send a message through every channel
  drover notify mute phone finished      Send nothing when a turn finishes
  drover notify quiet phone 22:00-07:00  Hold notifications at night")]
pub struct Notify {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the channels, and whether each works (the default)
    List,
    /// Add a channel
    Add {
        /// A name of your choice
        channel: String,
        /// Where it sends. `desktop` is the screen of the server's machine
        #[arg(value_parser = ["ntfy", "webhook", "desktop"], ignore_case = true)]
        kind: String,
        #[command(flatten)]
        flags: ChannelFlags,
    },
    /// Show a channel's settings, with its whole address
    Show {
        /// The channel's name, from `drover notify`
        channel: String,
    },
    /// Change a channel's address or token
    Edit {
        /// The channel's name, from `drover notify`
        channel: String,
        #[command(flatten)]
        flags: ChannelFlags,
        #[command(flatten)]
        options: EditOptions,
    },
    /// Remove a channel, with its token, its signing secret and its unsent notifications
    Remove {
        /// The channel's name, from `drover notify`
        channel: String,
    },
    /// Send a test message through one channel, or through all
    Test {
        /// The channel's name [default: all channels]
        channel: Option<String>,
    },
    /// Show the latest notifications, and whether each was sent
    Log {
        /// The channel's name [default: all channels]
        channel: Option<String>,
    },
    /// Stop sending some categories of notification to a channel
    Mute(Categories),
    /// Send muted categories again
    Unmute(Categories),
    /// Hold a channel's notifications during these hours
    Quiet {
        /// The channel's name, from `drover notify`
        channel: String,
        /// The quiet hours, such as 22:00-07:00, or off
        hours: String,
        /// The time zone of these hours, such as Europe/Paris [default: the server's time zone]
        #[arg(long)]
        timezone: Option<String>,
    },
    /// Print the secret that a webhook's messages are signed with
    Secret {
        /// The channel's name, from `drover notify`
        channel: String,
    },
}

#[derive(Args)]
struct ChannelFlags {
    /// The address of the webhook, or of the ntfy topic
    #[arg(long)]
    url: Option<String>,
    /// Store an access token for ntfy. The token is asked for, or read from stdin
    #[arg(long)]
    token: bool,
    /// Whether to send only the category and a link, and nothing about the work
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    brief: Option<bool>,
}

impl ChannelFlags {
    async fn into_edit(self, channel: &str) -> Result<EntryEdit> {
        let mut edit = EntryEdit::new(SECTION, channel);
        edit.set("url", self.url);
        edit.set("brief", self.brief);
        if self.token {
            edit.set_secret("token_secret", secrets::read_secret("token").await?);
        }
        Ok(edit)
    }
}

#[derive(Args)]
struct Categories {
    /// The channel's name, from `drover notify`
    channel: String,
    /// needs_you, finished, failed, budget_reached, environment_down, provider_down or schedule_failed
    #[arg(required = true, value_parser = |text: &str| parse_choice::<Category>(&text.replace('-', "_")))]
    categories: Vec<Category>,
}

impl Notify {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                // An entry that has never been valid is no channel.
                for entry in client.entries(SECTION).await?.items {
                    entry.error.iter().for_each(screen::warn);
                }
                list(format, &client.channels().await?.items)
            }
            Action::Add { channel, kind, flags } => {
                let mut edit = flags.into_edit(&channel).await?;
                edit.set("kind", Some(kind.to_lowercase()));
                edit.add(&client).await?;
                screen::note(format_args!("added {channel}; try it with `drover notify test {channel}`"));
                Ok(())
            }
            Action::Show { channel } => entries::show(&client, SECTION, declared(&channel)?, format).await,
            Action::Edit { channel, flags, options } => {
                flags.into_edit(declared(&channel)?).await?.update(&client, &options).await
            }
            Action::Remove { channel } => entries::remove(&client, SECTION, declared(&channel)?).await,
            Action::Test { channel } => return test(&client, format, channel).await,
            Action::Log { channel } => {
                let query = DeliveryQuery { channel, limit: Some(50), ..DeliveryQuery::default() };
                log(format, &client.deliveries(&query).await?.items)
            }
            Action::Mute(Categories { channel, categories }) => {
                let patch = PreferencesPatch { mute: categories, ..PreferencesPatch::default() };
                list(format, &[client.update_preferences(&channel, &patch).await?])
            }
            Action::Unmute(Categories { channel, categories }) => {
                let patch = PreferencesPatch { unmute: categories, ..PreferencesPatch::default() };
                list(format, &[client.update_preferences(&channel, &patch).await?])
            }
            Action::Quiet { channel, hours, timezone } => {
                list(format, &[client.update_preferences(&channel, &quiet_hours(&hours, timezone)?).await?])
            }
            Action::Secret { channel } => screen::print(client.signing_secret(&channel).await?.secret.expose()),
        }
        .map(|()| Exit::Done)
    }
}

async fn test(client: &Client, format: Format, channel: Option<String>) -> Result<Exit> {
    let all = client.channels().await?.items.into_iter().filter(|channel| channel.preferences.is_some());
    let names = channel.map_or_else(|| all.map(|channel| channel.name).collect(), |name| vec![name]);
    if names.is_empty() {
        return Err(exit::usage_error("there is no channel; add one with `drover notify add`"));
    }
    let deliveries = try_join_all(names.iter().map(|name| client.test_channel(name))).await?;
    log(format, &deliveries)?;
    Ok(if deliveries.iter().all(|delivery| delivery.status == DeliveryStatus::Sent) {
        Exit::Done
    } else {
        Exit::Failed
    })
}

/// The name of a channel in the settings. The list also has chat bots and browsers, which other commands manage.
fn declared(channel: &str) -> Result<&str> {
    match channel.split_once(':') {
        Some(("chat", bot)) => Err(exit::usage_error(format!("{bot} is a chat bot; use `drover bots`"))),
        Some(("device", _)) => Err(exit::usage_error(
            "this channel is a browser; turn its notifications off in that browser, or use `drover devices revoke`",
        )),
        _ => Ok(channel),
    }
}

/// The patch that sets the quiet hours. Empty hours mean none, and an empty time zone means the server's.
fn quiet_hours(hours: &str, timezone: Option<String>) -> Result<PreferencesPatch> {
    let (from, until) = match hours.split_once(['-', '–']) {
        Some((from, until)) if !from.is_empty() && !until.is_empty() => (from, until),
        _ if hours.eq_ignore_ascii_case("off") => ("", ""),
        _ => return Err(exit::usage_error("write the hours as 22:00-07:00, or off")),
    };
    Ok(PreferencesPatch {
        quiet_from: Some(from.to_owned()),
        quiet_until: Some(until.to_owned()),
        timezone: Some(timezone.unwrap_or_default()),
        ..PreferencesPatch::default()
    })
}

fn list(format: Format, channels: &[Channel]) -> Result<()> {
    format.print_list(
        channels,
        "no channels; add one with `drover notify add`",
        ["name", "kind", "address", "muted", "quiet", "status"],
        |channel| {
            let Preferences { muted, quiet } = channel.preferences.clone().unwrap_or_default();
            [
                channel.name.clone(),
                channel.kind.clone(),
                channel.address.clone().unwrap_or_default(),
                muted.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
                quiet.map(|hours| format!("{}-{}", hours.from, hours.until)).unwrap_or_default(),
                channel.error.clone().unwrap_or(channel.status.to_string()),
            ]
        },
    )
}

fn log(format: Format, deliveries: &[Delivery]) -> Result<()> {
    format.print_list(deliveries, "no notifications", ["when", "channel", "status", "what"], |delivery| {
        let error = delivery.error.as_ref().map(|error| format!("{error}: ")).unwrap_or_default();
        [
            ago(delivery.notification.at),
            delivery.channel.clone(),
            delivery.status.to_string(),
            error + &delivery.notification.title,
        ]
    })
}
