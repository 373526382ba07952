//! `drover open`, `drover pair` and `drover devices`.
//!
//! A *device* is a browser that has signed in, which it does with a short-lived *pairing code*. A `link_only` code has
//! no digits to type. `expose` gives the text of a secret.

use std::process::{Command, Stdio};

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use console::style;
use drover_client::protocol::{Device, DevicePatch, DeviceRole, NewPairingCode};
use qrcode::{EcLevel, QrCode, render::unicode::Dense1x2};

use super::secrets;
use crate::{
    connect,
    flags::values::parse_choice,
    screen::{self, Format, ago, short_id, terminal_safe},
};

#[derive(Args)]
pub struct Open {
    /// Print the link, and do not start a browser
    #[arg(long)]
    print: bool,
}

impl Open {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let made = client.create_pairing_code(&NewPairingCode { role: DeviceRole::Owner, link_only: true }).await?;
        let local_server = client.home().map(|home| home.server()).transpose()?.flatten();
        let url =
            local_server.map(|server| server.url).or_else(|| std::env::var("DROVER_URL").ok()).unwrap_or_default();
        let link = format!("{}/#/pair/{}", url.trim().trim_end_matches('/'), made.code.expose());
        screen::print(terminal_safe(&link))?;
        if !self.print && !open_in_browser(&link) {
            screen::note("no browser could be started; open this link within two minutes");
        }
        Ok(())
    }
}

fn open_in_browser(link: &str) -> bool {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut browser = Command::new(std::env::var_os("BROWSER").unwrap_or_else(|| usual.into()));
    browser.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}

#[derive(Args)]
pub struct Pair {
    /// viewer (only watches), approver (also answers the inbox) or owner (does everything)
    #[arg(long, value_parser = parse_choice::<DeviceRole>, default_value = "approver")]
    role: DeviceRole,
    #[command(flatten)]
    format: Format,
}

impl Pair {
    pub async fn run(self) -> Result<()> {
        let made =
            connect::client().await?.create_pairing_code(&NewPairingCode { role: self.role, link_only: false }).await?;
        if self.format.json {
            return screen::print_json(&made);
        }
        let link = made.link.expose();
        let digits = made.code.expose();
        // The colours are fixed, whatever the terminal's own, since a scanner needs a light border around the code.
        let picture = QrCode::with_error_correction_level(link, EcLevel::L)?
            .render::<Dense1x2>()
            .dark_color(Dense1x2::Light)
            .light_color(Dense1x2::Dark)
            .build();
        picture.lines().try_for_each(|line| screen::print(style(line).white().bright().on_black()))?;
        let page = terminal_safe(link.split_once("/#").map_or(link, |(page, _)| page));
        screen::print(format_args!("Scan this, or open {page} and type {}", style(terminal_safe(digits)).bold()))?;
        screen::note(format_args!("the code signs one device in as {}, and expires in two minutes", made.role));
        if page.contains("://127.0.0.1") || page.contains("://[::1]") {
            screen::warn("only this machine can reach that address; for a phone, set server.public_url");
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  drover devices edit 3f2a --role viewer  Let a device only watch
  drover devices revoke 3f2a              Sign out a lost phone")]
pub struct Devices {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the devices that are signed in (the default)
    List,
    /// Rename a device, or change what it may do
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Edit {
        /// The device's id, or the start of it
        id: String,
        /// Its new name
        #[arg(long, group = "change")]
        name: Option<String>,
        /// viewer (only watches), approver (also answers the inbox) or owner (does everything)
        #[arg(long, group = "change", value_parser = parse_choice::<DeviceRole>)]
        role: Option<DeviceRole>,
    },
    /// Replace a device's token, and print the new one. It is shown only once
    Rotate {
        /// The device's id, or the start of it
        id: String,
    },
    /// Sign a device out. It must be paired again to sign in
    #[command(visible_alias = "remove")]
    Revoke {
        /// The device's id, or the start of it
        id: String,
    },
    /// Set a password that signs a device in as an owner. It is asked for, or read from stdin
    Password {
        /// Remove the password
        #[arg(long)]
        clear: bool,
    },
    /// End the wait that follows too many wrong codes or passwords
    Unlock,
}

impl Devices {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(self.format, &client.devices().await?.items),
            Action::Edit { id, name, role } => {
                list(self.format, &[client.update_device(&id.into(), &DevicePatch { name, role }).await?])
            }
            Action::Unlock => {
                client.unlock_sign_in().await?;
                screen::note("codes and passwords can be tried again now");
                Ok(())
            }
            Action::Rotate { id } => {
                let issued = client.rotate_device(&id.into()).await?;
                if self.format.json { screen::print_json(&issued) } else { screen::print(issued.token.expose()) }
            }
            Action::Revoke { id } => Ok(client.revoke_device(&id.into()).await?),
            Action::Password { clear: true } => Ok(client.set_password(None).await?),
            Action::Password { clear: false } => {
                Ok(client.set_password(Some(secrets::read_secret("password").await?.trim_end_matches('\n'))).await?)
            }
        }
    }
}

fn list(format: Format, devices: &[Device]) -> Result<()> {
    format.print_list(devices, "no devices; add one with `drover pair`", ["id", "role", "seen", "name"], |device| {
        [short_id(device.id.as_str()), device.role.to_string(), ago(device.seen_at), device.name.clone()]
    })
}
