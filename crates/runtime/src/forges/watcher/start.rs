//! Starts an issue's session, once.
//!
//! The session's id follows from the issue, and the store never takes an id twice, even after a deletion. So a crash or
//! a second leader can only repeat a start that then does nothing.

use drover_config::{ForgeKind, Watch};
use drover_forges::Forges;
use drover_protocol::{Budget, IssueLink, Message, MessageId, NATIVE, NewSession, SessionId, Timestamp};
use drover_requests::{Error, Result};
use drover_session::Command;

use super::{Watched, message, record, requests::Request};
use crate::forges::ForgeMonitor;

impl ForgeMonitor {
    /// The budget of this watch's sessions. It fails if they could not work, as with a missing folder or no model.
    pub(super) async fn budget_for(&self, watch: &Watch) -> Result<Budget> {
        let (created, _) = self.sessions.builder.build_without_worktree(session_of(watch)).await?;
        let settings = self.config.current();
        // An external agent chooses its own models.
        let mut has_price = false;
        if created.agent == NATIVE {
            let model = match created.model {
                Some(model) => model,
                None => self.router.default_model(&settings).await.map_err(Error::internal)?.model,
            };
            self.router.ensure_callable(&settings, &model).map_err(Error::internal)?;
            has_price = !self.router.limits(&settings, &model).await.has_unpriced_model;
        }
        Ok(Budget { usd: Some(watch.budget_usd), tokens: (!has_price).then_some(watch.max_tokens) })
    }

    /// Starts the session for an issue, unless it has had one. Its worktree begins at the branch `base`.
    pub(super) async fn start_issue(
        &self,
        watched: &Watched,
        watch: &Watch,
        request: &Request,
        base: &str,
    ) -> Result<()> {
        let store = &self.sessions.store;
        let seed = watched.seed_of(request.issue.number);
        let id = SessionId::from_bits(seed.0);
        if store.session(&id).await?.is_none() {
            let mask = self.masker();
            let title = message::title(&request.issue, &mask);
            let new = NewSession { base: Some(base.to_owned()), topic: Some(title.clone()), ..session_of(watch) };
            let repository = watched.repository.clone();
            let link = IssueLink { repository, number: request.issue.number, url: request.issue.url.clone() };
            let budget = self.budget_for(watch).await?;
            let (created, secret) = self.sessions.builder.build_for_issue(new, &id, link, budget).await?;

            // If the forge's entry has just gone, the rules of the one that hides most apply.
            let forge = Forges::settings(&self.config.current(), &watched.repository.forge);
            let kind = forge.map_or(ForgeKind::Gitea, |forge| forge.kind);
            let text = message::task(kind, &watched.repository.path, request, &mask);
            let mut message = Message::generated(MessageId::from_bits(seed.0), text);
            message.turn_options.verify.clone_from(&watch.verify);
            message.turn_options.deadline = Some(Timestamp::now() + watch.timeout);
            let comments = request.comments.iter().map(|comment| comment.id.clone()).collect();
            record::Heard { label: watch.label.clone(), comments }.save(store, watched, request.issue.number).await?;
            let first = Command::Send { message, queue: false };
            match self.sessions.open(id.clone(), created, Some(title), secret, Some(first)).await {
                Ok(_) => {}
                // It has had a session, which was deleted before the issue was marked.
                Err(Error::Invalid { code: "idempotency_key_reused", .. }) => {
                    self.sessions.remove_unused_worktree(&id).await;
                }
                // The next try takes over the worktree.
                Err(error) => return Err(error),
            }
        }
        record::mark_started(store, watched, request.issue.number, &id).await
    }
}

fn session_of(watch: &Watch) -> NewSession {
    NewSession {
        environment: watch.environment.clone(),
        agent: watch.agent.clone(),
        model: watch.model.as_deref().map(str::to_owned),
        mode: watch.mode,
        ..NewSession::new(watch.cwd.clone())
    }
}
