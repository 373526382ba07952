//! Connecting a provider at the terminal: by its key or by its address. Each is tested, and one that fails leaves
//! nothing behind. `None` from any of these means that the user is to choose again.

use anyhow::Result;
use drover_client::{Client, protocol::NewEntry};
use drover_config::Preset;
use serde_json::json;

use super::dialog::{Dialog, find_entry, show_list};
use crate::{connect, exit::is_usage_error, screen};

/// How many of a provider's models are listed. Any other can be typed.
const MAX_LISTED_MODELS: usize = 15;
const DEFAULT_ADDRESS: &str = "http://127.0.0.1:11434/v1";

/// Asks for a well-known provider, its key and a model.
pub async fn connect_by_key(client: &Client, dialog: &mut Dialog) -> Result<Option<String>> {
    let presets: Vec<_> = Preset::with_plain_key().collect();
    let names: Vec<_> = presets.iter().map(|preset| preset.name.to_owned()).collect();
    let Preset { name, key_variables: [secret, ..], .. } =
        presets[dialog.pick("Which provider is the key for?", &names).await?]
    else {
        return Ok(None);
    };
    let is_known = client.status().await?.providers.iter().any(|known| known.name == *name && known.error.is_none());
    if is_known || client.secrets().await?.items.iter().any(|stored| stored.name == *secret) {
        screen::note(format_args!("{name} is set up already, so it keeps its key"));
        return use_existing(client, dialog, name).await;
    }
    match add_key(client, dialog, name, secret).await? {
        Some(models) => choose_model(client, dialog, name, models).await.map(Some),
        None => Ok(None),
    }
}

/// Asks for a provider's key until one works, and stores it as `secret`. Returns the provider's models.
pub async fn add_key(
    client: &Client,
    dialog: &mut Dialog,
    provider: &str,
    secret: &str,
) -> Result<Option<Vec<String>>> {
    screen::note("the key is not shown, and is stored encrypted; to go back, press Enter without a key");
    loop {
        let key = dialog.secret(&format!("API key for {provider}:")).await?;
        if key.is_empty() {
            return Ok(None);
        }
        if warn_if_refused(client.set_secret(secret, &key).await)?.is_none() {
            continue;
        }
        let tested = async {
            // A key for a company's gateway must not be tried at the public address.
            connect::check_address(client, &client.status().await?, provider).await?;
            test(client, provider).await
        };
        match tested.await {
            Ok(Some(models)) => return Ok(Some(models)),
            failed => {
                client.clear_secret(secret).await?;
                failed?;
                screen::note("that key was not stored");
            }
        }
    }
}

/// Asks for the address of a server that speaks OpenAI's Chat API, its key if it has one, and a model.
pub async fn connect_by_address(client: &Client, dialog: &mut Dialog) -> Result<Option<String>> {
    let address = complete_address(&dialog.line(&format!("Address [{DEFAULT_ADDRESS}]:")).await?);
    let key = dialog.secret("API key (Enter if it needs none):").await?;
    let declared = client.settings().await?["providers"].take();
    let mut name = "local".to_owned();
    for number in 2.. {
        if declared.get(&name).is_none() {
            break;
        }
        name = format!("local{number}");
    }
    let mut new = NewEntry { name: name.clone(), ..NewEntry::default() };
    new.entry.insert("api".to_owned(), json!("chat"));
    new.entry.insert("base_url".to_owned(), json!(address));
    if !key.is_empty() {
        let secret = format!("{name}-key");
        new.entry.insert("api_key_secret".to_owned(), json!(secret));
        new.secrets.insert(secret, key.into());
    }
    let Some(added) = warn_if_refused(client.add_entry("providers", &new).await)? else { return Ok(None) };
    let chosen = use_existing(client, dialog, &name).await;
    if !matches!(chosen, Ok(Some(_))) {
        client.update_settings(&json!({"providers": {name: null}})).await?;
        for secret in &added.secrets {
            client.clear_secret(secret).await?;
        }
    }
    chosen
}

/// Tests a provider that is set up, and asks for one of its models.
pub async fn use_existing(client: &Client, dialog: &mut Dialog, provider: &str) -> Result<Option<String>> {
    match test(client, provider).await? {
        Some(models) => choose_model(client, dialog, provider, models).await.map(Some),
        None => Ok(None),
    }
}

/// The provider's models, if its address and its key work. Otherwise the user is told why not.
async fn test(client: &Client, provider: &str) -> Result<Option<Vec<String>>> {
    screen::note(format_args!("testing {provider}…"));
    let tested = client.test_provider(provider).await?;
    if let Some(error) = tested.error {
        screen::error(error);
        return Ok(None);
    }
    screen::note(tested.untested.unwrap_or_else(|| format!("{provider} works")));
    Ok(Some(tested.models))
}

async fn choose_model(client: &Client, dialog: &mut Dialog, provider: &str, mut models: Vec<String>) -> Result<String> {
    let prefix = format!("{provider}/");
    // The model that the server would take by itself goes first.
    if let Some(default) = client.status().await?.model.filter(|model| model.starts_with(&prefix)) {
        models.retain(|model| *model != default);
        models.insert(0, default);
    }
    let listed = &models[..models.len().min(MAX_LISTED_MODELS)];
    if !listed.is_empty() {
        show_list("Which model?", listed);
    }
    let prompt = if listed.is_empty() { "Type the model's name:" } else { "Type a number or a model's name [1]:" };
    loop {
        let typed = dialog.line(prompt).await?;
        if let Some(index) = find_entry(&typed, listed) {
            return Ok(listed[index].clone());
        }
        let named = if typed.starts_with(&prefix) { typed.clone() } else { format!("{prefix}{typed}") };
        if models.contains(&named) || (models.is_empty() && !typed.is_empty()) {
            return Ok(named);
        }
        screen::note(format_args!("{provider} lists no model {typed:?}"));
    }
}

/// Shows the server's refusal of what was typed, and gives `None` for it. Any other error stays one.
fn warn_if_refused<T>(result: Result<T, drover_client::Error>) -> Result<Option<T>> {
    match result.map_err(anyhow::Error::from) {
        Err(error) if is_usage_error(&error) => {
            screen::error(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Adds what people leave out of a server's address: the scheme, and the `/v1` at its end.
fn complete_address(typed: &str) -> String {
    let typed = typed.trim_end_matches('/');
    if typed.is_empty() {
        return DEFAULT_ADDRESS.to_owned();
    }
    let (scheme, rest) = typed.split_once("://").unwrap_or(("http", typed));
    format!("{scheme}://{rest}{}", if rest.contains('/') { "" } else { "/v1" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_lack_its_scheme_and_its_path() {
        for typed in ["", "127.0.0.1:11434", "http://127.0.0.1:11434/", "127.0.0.1:11434/v1/"] {
            assert_eq!(complete_address(typed), DEFAULT_ADDRESS);
        }
        assert_eq!(complete_address("https://models.example/openai"), "https://models.example/openai");
    }
}
