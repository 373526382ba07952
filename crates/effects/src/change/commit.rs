//! Committing what a worktree holds, with a message that describes it.

use std::sync::Arc;

use drover_environments::RepositoryFacts;
use drover_protocol::{EventData, Message, Role};
use drover_requests::Result;
use drover_session::{Entry, without_prompt};

use super::{
    ChangeRunner,
    failure::ActionResult,
    text::{Cause, Redactor, Work},
};

/// The last message that the agent was sent, unless a compaction has replaced it.
pub(crate) fn latest_request(entries: &[Arc<Entry>]) -> Option<Message> {
    entries.iter().rev().find_map(|entry| match &**entry {
        Entry::Message(message) if message.role == Role::User => Some(message.clone()),
        _ => None,
    })
}

impl ChangeRunner {
    pub(super) async fn commit(&self, force: bool) -> ActionResult {
        let checkout = self.checkout().await?;
        let facts = checkout.facts().await?;
        let redactor = self.redactor(&checkout, &facts).await?;
        let work = self.work(&facts, self.cause(&facts).await?);
        let mut written = None;
        // With no files, an earlier try has made the commit already.
        if let Some(model) = &self.model
            && !work.files.is_empty()
            && let Some(reply) = model.commit_message(work.for_model(&redactor)).await
        {
            written = work.written_message(&reply, &redactor);
        }
        let message = written.unwrap_or_else(|| work.plain_message(&redactor));
        Ok(checkout.commit(&message, force, self.change.check_command()).await?)
    }

    /// One line for the whole change, for its pull request or its merge.
    pub(super) fn title(&self, facts: &RepositoryFacts, redactor: &Redactor) -> String {
        self.work(facts, Cause::Task).title(redactor)
    }

    fn work<'a>(&'a self, facts: &'a RepositoryFacts, cause: Cause) -> Work<'a> {
        Work {
            title: self.summary.title.as_deref(),
            task: &self.change.task,
            answer: &self.change.answer,
            cause,
            files: &facts.uncommitted_files,
            recent_messages: &facts.recent_messages,
            own_subjects: &facts.own_subjects,
            commit_template: facts.commit_template.as_deref(),
        }
    }

    /// What has led to the next commit. A change's first commit holds all that was done for its task.
    async fn cause(&self, facts: &RepositoryFacts) -> Result<Cause> {
        let Some(request) = &self.latest_request else { return Ok(Cause::Task) };
        let text = without_prompt(&request.text);
        if facts.own_subjects.is_empty() || text.starts_with(&self.change.task) {
            return Ok(Cause::Task);
        }
        let latest = self.factory.store.latest_events(&self.factory.session, &["change.sent_back"], None, 1).await?;
        Ok(match latest.items.into_iter().next().map(|event| event.data) {
            Some(EventData::ChangeSentBack(sent)) if sent.message_id == request.id => {
                if !sent.feedback.is_empty() {
                    Cause::Feedback
                } else if !sent.checks.is_empty() {
                    Cause::Checks(sent.checks)
                } else {
                    Cause::Other(sent.reason)
                }
            }
            _ => Cause::Request(text),
        })
    }
}
