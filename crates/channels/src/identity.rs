//! Keeping what is stored about a channel from passing to another channel of the same name.
//!
//! A channel's *destination* is a keyed hash of where it sends. A channel that is added or removed through the API
//! leaves nothing behind. One that is taken out of the file by hand keeps its secret, its preferences and its paired
//! users, and has them again only if it comes back with the same destination: a file that is empty for a moment must
//! not break a webhook's receiver.

use std::collections::BTreeMap;

use drover_config::{Settings, new_token};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;
use serde::{Deserialize, Serialize};

use crate::{Channels, HEALTH_SCOPE, POSITIONS_SCOPE, POSTING_SUFFIX, SALTS_SCOPE, chat, notify::PREFERENCES_SCOPE};

/// The scope of the key-value rows that hold each channel's [`Declaration`].
const DECLARATIONS_SCOPE: &str = "declarations";

/// How a channel was last seen in the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Declaration {
    destination: String,
    is_removed: bool,
}

/// What no longer holds for a channel.
#[derive(Debug, PartialEq)]
enum Outdated {
    Nothing,
    Health,
    Everything,
}

/// The row to store for a channel that now has this destination, or with `None` is not declared.
fn follow(known: Option<Declaration>, destination: Option<String>) -> (Option<Declaration>, Outdated) {
    let Some(destination) = destination else {
        return (known.map(|known| Declaration { is_removed: true, ..known }), Outdated::Health);
    };
    let outdated = match known {
        Some(known) if known.destination != destination && known.is_removed => Outdated::Everything,
        Some(known) if known.destination != destination => Outdated::Health,
        _ => Outdated::Nothing,
    };
    (Some(Declaration { destination, is_removed: false }), outdated)
}

impl Channels {
    /// Forgets all about a channel's name, unless the settings have an entry of that name. It does nothing for a
    /// section that holds no channels.
    pub async fn forget_undeclared(&self, section: &str, entry: &str) -> Result<()> {
        let name = match section {
            "notify" => entry.to_owned(),
            "chat" => format!("{}{entry}", chat::NAME_PREFIX),
            _ => return Ok(()),
        };
        let settings = self.config.current_after_save().await;
        // The name may also be that of a browser's channel, or of a chat.
        let is_in_use = self.targets().await?.contains_key(&name) || self.destinations(&settings).contains_key(&name);
        if is_in_use || is_unreadable(&settings, &name) {
            return Ok(());
        }
        self.store.put_key_values([KeyValue::deletion(DECLARATIONS_SCOPE, &name)]).await?;
        self.forget_everything(&name).await
    }

    /// Compares the channels in the settings with those that were last seen, and forgets what no longer holds.
    pub(crate) async fn follow_declarations(&self) -> Result<()> {
        let settings = self.config.current();
        let destinations = self.destinations(&settings);
        let stored: BTreeMap<_, Declaration> = self.store.key_values(DECLARATIONS_SCOPE).await?.into_iter().collect();
        let new_names = destinations.keys().filter(|name| !stored.contains_key(*name));
        for name in stored.keys().chain(new_names) {
            let known = stored.get(name).cloned();
            let destination = destinations.get(name).cloned();
            if follow(known.clone(), destination.clone()).0 == known || is_unreadable(&settings, name) {
                continue;
            }
            // The row is read again, since a request may have deleted it meanwhile.
            let key = name.clone();
            let update = move |known, _| {
                let (row, outdated) = follow(known, destination);
                (row.map(|row| KeyValue::new(DECLARATIONS_SCOPE, &key, row)), outdated)
            };
            match self.store.update_key_value(DECLARATIONS_SCOPE, name, update).await? {
                Outdated::Nothing => {}
                Outdated::Health => self.forget_health(name).await?,
                Outdated::Everything => self.forget_everything(name).await?,
            }
        }
        Ok(())
    }

    /// The destination of each channel and chat in the settings.
    fn destinations(&self, settings: &Settings) -> BTreeMap<String, String> {
        let hash = |address: &str| self.cipher.fingerprint(format!("destination {address}").as_bytes());
        let mut destinations = BTreeMap::new();
        for (name, declared) in settings.notify() {
            destinations.insert(name.clone(), hash(declared.url.as_deref().unwrap_or_default()));
        }
        for (name, declared) in settings.chats() {
            let token = settings.secret(&declared.token_secret).unwrap_or_default();
            let address = format!("{} {token}", declared.base_url.as_deref().unwrap_or_default());
            destinations.insert(format!("{}{name}", chat::NAME_PREFIX), hash(&address));
        }
        destinations
    }

    async fn forget_health(&self, name: &str) -> Result<()> {
        let posting = format!("{name}{POSTING_SUFFIX}");
        let rows = [KeyValue::deletion(HEALTH_SCOPE, name), KeyValue::deletion(HEALTH_SCOPE, &posting)];
        Ok(self.store.put_key_values(rows).await?)
    }

    async fn forget_everything(&self, name: &str) -> Result<()> {
        self.forget_health(name).await?;
        if name.starts_with(chat::NAME_PREFIX) {
            self.store.put_key_values([KeyValue::deletion(POSITIONS_SCOPE, name)]).await?;
            return chat::forget(self, name).await;
        }
        self.store.drop_deliveries(name).await?;
        let salt = new_token("").map_err(Error::internal)?;
        let rows = [KeyValue::deletion(PREFERENCES_SCOPE, name), KeyValue::new(SALTS_SCOPE, name, salt)];
        Ok(self.store.put_key_values(rows).await?)
    }
}

/// Whether an error in the file hides whether this channel is declared.
fn is_unreadable(settings: &Settings, name: &str) -> bool {
    let path = name.strip_prefix(chat::NAME_PREFIX).map_or(["notify", name], |chat| ["chat", chat]);
    settings.load_error_at(&path).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_channel_that_comes_back_with_another_destination_loses_everything() {
        let seen = |is_removed| Some(Declaration { destination: "here".into(), is_removed });
        for (known, destination, outdated) in [
            (None, Some("here"), Outdated::Nothing),
            (seen(false), Some("here"), Outdated::Nothing),
            (seen(false), Some("there"), Outdated::Health),
            (seen(false), None, Outdated::Health),
            (seen(true), Some("here"), Outdated::Nothing),
            (seen(true), Some("there"), Outdated::Everything),
        ] {
            assert_eq!(follow(known.clone(), destination.map(str::to_owned)).1, outdated, "{known:?} {destination:?}");
        }
        assert_eq!(follow(seen(false), None).0, seen(true));
        assert_eq!(follow(None, None).0, None);
    }
}
