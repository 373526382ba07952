//! `drover secrets`: keys and tokens that the server stores encrypted, and that the settings refer to by name.

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::{
    connect,
    exit::usage_error,
    input::{MAX_PIPED_MIB, read_stdin},
    screen::{self, Format, ago, terminal_safe},
    watch::{self, keyboard::Keyboard},
};

#[derive(Args)]
#[command(after_help = "Examples:
  drover secrets set ANTHROPIC_API_KEY    Store a key; it is hidden as you type
  drover secrets clear ANTHROPIC_API_KEY  Delete it")]
pub struct Secrets {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the names, and what uses each. Values cannot be read back (the default)
    List,
    /// Add or replace a secret. Its value is asked for, or read from stdin
    Set {
        /// The secret's name, such as ANTHROPIC_API_KEY
        name: String,
    },
    /// Delete a secret
    #[command(visible_alias = "remove")]
    Clear {
        /// The secret's name, such as ANTHROPIC_API_KEY
        name: String,
    },
}

impl Secrets {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let headers = ["name", "changed", "used by", "problem"];
                self.format.print_list(&client.secrets().await?.items, "no secrets", headers, |secret| {
                    let problem = secret.error.clone().unwrap_or_default();
                    [secret.name.clone(), ago(secret.updated_at), secret.used_by.join(", "), problem]
                })
            }
            Action::Set { name } => {
                let secret = client.set_secret(&name, &read_secret(&name).await?).await?;
                screen::note(format_args!("stored {}", secret.name));
                if let Some(error) = &secret.error {
                    screen::warn(error);
                }
                Ok(())
            }
            Action::Clear { name } => Ok(client.clear_secret(&name).await?),
        }
    }
}

/// Asks for a secret, or reads it from stdin. It is never an argument, which other users and the shell's history would see.
pub async fn read_secret(name: &str) -> Result<String> {
    let Some(keyboard) = Keyboard::open_unless_piped() else { return read_stdin(MAX_PIPED_MIB) };
    let mut interrupts = watch::ctrl_c_signals()?;
    let prompt = format!("{}:", terminal_safe(name));
    let typed = tokio::select! {
        typed = keyboard.secret(&prompt) => typed?,
        _ = interrupts.recv() => None,
    };
    typed.ok_or_else(|| usage_error(format!("no {name} was entered, so nothing was changed")))
}

/// Asks for two secrets, or reads them from stdin, one on each line.
pub async fn read_two_secrets(first: &str, second: &str) -> Result<(String, String)> {
    if Keyboard::open_unless_piped().is_some() {
        return Ok((read_secret(first).await?, read_secret(second).await?));
    }
    let text = read_stdin(MAX_PIPED_MIB)?;
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [one, other] => Ok((one.to_owned(), other.to_owned())),
        _ => Err(usage_error(format!("stdin must have two lines: the {first}, and then the {second}"))),
    }
}
