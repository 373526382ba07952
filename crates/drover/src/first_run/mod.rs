//! The first minute: noticing that there is no model before any message is sent, and offering what this machine has.
//!
//! At a terminal the user picks one of the offers, and the choice goes into the server's settings. A script is told
//! the commands that would work.

mod dialog;
mod offers;
mod providers;

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{NATIVE, NewSession, ServerStatus, Session},
};
use serde_json::json;

use self::{
    dialog::Dialog,
    offers::{Offer, Offers},
};
use crate::{connect, exit::usage_error, screen};

/// The agent and the model that a command or its session names.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub agent: Option<&'a str>,
    pub model: Option<&'a str>,
}

impl<'a> Wanted<'a> {
    /// Whether the work needs a model of Drover's. An external agent has its own, unless one is named.
    pub fn needs_model(&self, status: &ServerStatus) -> bool {
        self.model.is_some() || self.agent.or(status.agent.as_deref()).is_none_or(|agent| agent.trim() == NATIVE)
    }

    fn model(&self, status: &'a ServerStatus) -> Option<&'a str> {
        self.model.or(status.model.as_deref())
    }

    /// Says why the work cannot start, if it has no model or its provider cannot be used.
    fn fault(&self, status: &ServerStatus) -> Option<String> {
        if !self.needs_model(status) {
            return None;
        }
        let fault = match self.model(status) {
            Some(model) => connect::provider_error(status, model)?,
            // The server's own note lists every provider's variable, which is too much to read here.
            None if status.providers.is_empty() && !has_broken_settings(status) => {
                "no model was found: no API key is set, and no local model server answers".to_owned()
            }
            None => format!("{}\nthe settings are in {}/config.toml", status.model_note.as_ref()?, status.home),
        };
        Some(match connect::keys_missing_on_server(status) {
            Some(missing) => format!("{fault}\n{missing}"),
            None => fault,
        })
    }
}

/// Whether the settings that choose the model have an error. No other model is offered in place of the one they mean.
fn has_broken_settings(status: &ServerStatus) -> bool {
    let mut sections = status.settings.iter().filter(|health| !health.errors.is_empty());
    sections.any(|health| matches!(&*health.section, "file" | "model" | "providers"))
}

/// Makes sure that a task has a model, and returns the server's status then. Without one it asks at the terminal if it
/// `may_ask`, and otherwise fails with the commands that would work.
pub async fn require_model(client: &Client, wanted: Wanted<'_>, may_ask: bool) -> Result<ServerStatus> {
    let (status, advice) = offer_model(client, wanted, may_ask).await?;
    advice.map_or(Ok(status), |advice| Err(usage_error(advice)))
}

/// The same before a chat, which may also open with no model: to read earlier sessions, for instance. `new` gets the
/// default agent, so that the chat can show it.
pub async fn before_chat(client: &Client, new: &mut NewSession, opened: Option<&Session>) -> Result<()> {
    let (agent, model) = match opened {
        Some(session) => (Some(session.agent.as_str()), session.model.clone()),
        None => (new.agent.as_deref(), connect::new_session_model(client, new).await),
    };
    let wanted = Wanted { agent, model: model.as_deref() };
    let (status, _) = offer_model(client, wanted, true).await?;
    if new.agent.is_none() && new.model.is_none() {
        new.agent = status.agent;
    }
    Ok(())
}

/// Returns the server's status, and what to tell the user if there is still no model.
async fn offer_model(client: &Client, wanted: Wanted<'_>, may_ask: bool) -> Result<(ServerStatus, Option<String>)> {
    let status = client.status().await?;
    let Some(fault) = wanted.fault(&status) else { return Ok((status, None)) };
    if has_broken_settings(&status) {
        return Err(usage_error(fault));
    }
    let offers = Offers::find(client, &status, wanted).await?;
    if offers.offers.is_empty() {
        return Err(usage_error(fault));
    }
    if may_ask && let Some(mut dialog) = Dialog::open()? {
        screen::warn(&fault);
        if choose(client, &mut dialog, &offers).await? {
            return Ok((client.status().await?, None));
        }
    }
    Ok((status, Some(format!("{fault}\n{}", offers.as_commands()))))
}

/// `drover setup`: makes the choice, or makes it again.
pub async fn set_up() -> Result<()> {
    let client = connect::client().await?;
    let status = client.status().await?;
    let offers = Offers::find(&client, &status, Wanted::default()).await?;
    let Some(mut dialog) = Dialog::open()? else {
        return Err(usage_error(format!("`drover setup` needs a terminal\n{}", offers.as_commands())));
    };
    if let Some(current) = status.agent.as_ref().or(status.model.as_ref()) {
        screen::note(format_args!("new sessions now use {current}"));
    }
    choose(&client, &mut dialog, &offers).await.map(drop)
}

/// Asks until an offer has worked, and saves it. Returns `false` if the user wants none.
async fn choose(client: &Client, dialog: &mut Dialog, offers: &Offers) -> Result<bool> {
    let mut labels: Vec<_> = offers.offers.iter().map(Offer::label).collect();
    labels.push("Not now".to_owned());
    offers.hints().for_each(screen::note);
    loop {
        let picked = dialog.pick("Which model or agent should Drover use?", &labels).await?;
        let model = match offers.offers.get(picked) {
            None => return Ok(false),
            Some(Offer::Agent { name, .. }) => {
                client.update_settings(&json!({"agent": {"default": name}})).await?;
                screen::note(format_args!("new sessions will use {name}; to change that, run `drover setup`"));
                return Ok(true);
            }
            Some(Offer::MissingKey { provider, secret }) => {
                if providers::add_key(client, dialog, provider, secret).await?.is_some() {
                    return Ok(true);
                }
                None
            }
            Some(Offer::Provider { name, .. }) => providers::use_existing(client, dialog, name).await?,
            Some(Offer::NewKey) => providers::connect_by_key(client, dialog).await?,
            Some(Offer::Address) => providers::connect_by_address(client, dialog).await?,
        };
        if let Some(model) = model {
            let mut patch = json!({"model": model});
            if offers.replaces_default_agent {
                patch["agent"] = json!({"default": null});
            }
            client.update_settings(&patch).await?;
            screen::note(format_args!("new sessions will use {model}; to change that, run `drover setup`"));
            return Ok(true);
        }
    }
}
