//! The interactions of all sessions, and their answers.
//!
//! An approval's `scope` says where the request's policy `rules` hold from now on. The [`Vault`] seals secret answers.

use std::sync::Arc;

use drover_accounts::Vault;
use drover_protocol::{Interaction, InteractionQuery, InteractionStatus, Page, Resolution, Rule, Scope};
use drover_requests::{
    Error, Result,
    ids::{find_session, unique_match},
    limits::page_length,
};
use drover_session::{Command, Refusal};
use drover_store::Store;

use crate::{
    actors::{Actors, Submission},
    answers,
};

#[derive(Clone)]
pub struct Inbox {
    store: Store,
    actors: Arc<Actors>,
    vault: Vault,
}

impl Inbox {
    pub(crate) fn new(store: Store, actors: Arc<Actors>, vault: Vault) -> Self {
        Self { store, actors, vault }
    }

    pub async fn list(&self, mut query: InteractionQuery) -> Result<Page<Interaction>> {
        if let Some(session) = &mut query.session_id {
            *session = find_session(&self.store, session).await?.to_string();
        }
        let length = page_length(query.limit);
        Ok(self.store.interactions(query, length).await?)
    }

    pub async fn get(&self, prefix: &str) -> Result<Interaction> {
        let id = unique_match(
            "inbox item",
            prefix,
            self.store.interaction_ids_with_prefix(&prefix.to_ascii_lowercase()).await?,
        )?;
        self.store.interaction(&id).await?.ok_or_else(|| Error::NotFound { what: "inbox item", id: id.to_string() })
    }

    /// Answers an interaction on behalf of `person`. The first answer wins. Giving the same one again succeeds, and
    /// changes nothing.
    pub async fn resolve(&self, prefix: &str, resolution: Resolution, person: String) -> Result<Interaction> {
        let asked = self.get(prefix).await?;
        let id = asked.id.clone();
        let session = asked.session_id.clone().ok_or(Refusal::NotPending)?;
        // `check` validates the answer, and takes its secret values out so that the rest may be logged.
        let (resolution, secrets) = match answers::check(&asked.request, resolution) {
            Err(_) if asked.status != InteractionStatus::Pending => return Err(too_late(&asked)),
            checked => checked?,
        };
        let sealed = (!secrets.is_empty()).then(|| self.vault.encrypt(id.as_str(), &secrets)).transpose()?;
        let secret = sealed.as_ref().map(|sealed| sealed.id.clone());

        if asked.status == InteractionStatus::Pending {
            let input =
                Command::Resolve { id: id.clone(), resolution: resolution.clone(), secret: secret.clone(), person };
            // The request's rules name its project. A rule with no project holds everywhere.
            let rules = match resolution.scope {
                Some(Scope::Project) => asked.request.rules,
                Some(Scope::Always) => {
                    asked.request.rules.into_iter().map(|rule| Rule { project: None, ..rule }).collect()
                }
                _ => Vec::new(),
            };
            let submission = Submission { secrets: Vec::from_iter(sealed), rules, ..input.into() };
            match self.actors.submit(&session, submission).await {
                Ok(_) | Err(Error::Refused(Refusal::NotPending)) => {}
                Err(error) => return Err(error),
            }
        }

        // The request succeeds if the answer that has won is this one, or equal to it. A secret's id follows from its
        // values, so the session has that id only if the winner gave the same ones.
        let resolved = self.get(id.as_str()).await?;
        let same_secrets = match &secret {
            Some(secret) => self.vault.contains(&session, secret).await?,
            None => true,
        };
        let same = |first: &Resolution| {
            (first.decision, &first.content, first.scope)
                == (resolution.decision, &resolution.content, resolution.scope)
        };
        if same_secrets && resolved.resolution.as_ref().is_some_and(same) {
            Ok(resolved)
        } else {
            Err(too_late(&resolved))
        }
    }
}

/// The error for an interaction that has already been resolved.
fn too_late(interaction: &Interaction) -> Error {
    use drover_protocol::Decision::{Allow, Deny, Dismiss, Submit};
    let how = match interaction.resolution.as_ref().map(|resolution| resolution.decision) {
        Some(Allow) => "allowed",
        Some(Deny) => "denied",
        Some(Dismiss) => "dismissed",
        Some(Submit) => "answered",
        None => "withdrawn because its turn ended",
    };
    Error::Resolved { id: interaction.id.to_string(), how }
}
