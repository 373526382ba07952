//! Shows a change as a card, which is a chat message with buttons, and carries out the press of such a button.
//!
//! A *change* is a session's work in a worktree. A button's data names the files that its card was about, so a button
//! on an old card merges or discards no work that came later. A *place* is a chat, or a thread in one.

use std::time::Duration;

use drover_protocol::{AttentionKind, ChangeStatus, Merge, NewPullRequest, SessionId, WorktreeChange};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;
use serde::{Deserialize, Serialize};

use super::{
    Bot, ChatThread, Update,
    card::{Card, Style},
};
use crate::change_news;

/// What the data of a change's button begins with. That of an interaction's button begins with its id.
const PREFIX: &str = "change";
/// How much of a git tree's id a button holds. Telegram takes 64 bytes of data.
const TREE_CHARACTERS: usize = 12;
/// The scope of the key-value rows that say which session each card of a change is about.
pub(super) const CARDS: &str = "change cards";
/// How long the worker waits for a discard. Its teardown may need an approval, which is another job of that worker.
const DISCARD_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Action {
    Merge,
    PullRequest,
    Check,
    /// Asks whether to discard.
    Discard,
    ConfirmDiscard,
}

impl Action {
    const ALL: [Self; 5] = [Self::Merge, Self::PullRequest, Self::Check, Self::Discard, Self::ConfirmDiscard];

    /// Its name in a button's data.
    fn word(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::PullRequest => "pr",
            Self::Check => "check",
            Self::Discard => "discard",
            Self::ConfirmDiscard => "confirm",
        }
    }
}

/// A button on a change's card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ChangeButton {
    session: SessionId,
    action: Action,
    /// The start of the git tree that its card was about.
    tree: String,
}

impl ChangeButton {
    /// The button that this data stands for. `None` if it is not a change's.
    pub fn parse(data: &str) -> Option<Self> {
        let [PREFIX, session, word, tree] = data.split(' ').collect::<Vec<_>>()[..] else { return None };
        let action = Action::ALL.into_iter().find(|action| action.word() == word)?;
        Some(Self { session: session.into(), action, tree: tree.to_owned() })
    }
}

fn short_tree(change: &WorktreeChange) -> String {
    format!("{:.TREE_CHARACTERS$}", change.tree.as_deref().unwrap_or("none"))
}

/// A button's label and data.
fn button(change: &WorktreeChange, label: &str, action: Action) -> (String, String) {
    (label.to_owned(), format!("{PREFIX} {} {} {}", change.session_id, action.word(), short_tree(change)))
}

/// Whether a change has ended, and waits only for a discard. An outage leaves the inbox by itself.
fn can_be_dismissed(change: &WorktreeChange) -> bool {
    let attention = change.attention.as_ref();
    !change.status.is_open() && attention.is_some_and(|attention| attention.kind != AttentionKind::Unreachable)
}

/// The buttons for what can be done with a change now. No button forces a merge.
fn buttons(change: &WorktreeChange) -> Vec<(String, String)> {
    let mut buttons = Vec::new();
    if !change.status.is_open() {
        if can_be_dismissed(change) && change.has_worktree {
            buttons.push(button(change, "Discard", Action::Discard));
        } else if can_be_dismissed(change) {
            // It only tells where its work is kept, so nothing can be lost.
            buttons.push(button(change, "Dismiss", Action::ConfirmDiscard));
        }
        return buttons;
    }
    if change.status == ChangeStatus::Working {
        return buttons;
    }
    if change.files > 0 && change.blockers.is_empty() {
        buttons.push(button(change, "Merge", Action::Merge));
    }
    if change.checks.iter().any(|check| !check.from_forge && (check.stale || !check.passed)) {
        buttons.push(button(change, "Check again", Action::Check));
    }
    if change.files > 0 && change.pull_request.is_none() {
        buttons.push(button(change, "Open a pull request", Action::PullRequest));
    } else if change.pull_request.is_some() && change.attention.is_some() {
        buttons.push(button(change, "Continue the pull request", Action::PullRequest));
    }
    buttons.push(button(change, "Discard", Action::Discard));
    buttons
}

impl Bot {
    pub(super) fn change_card(&self, headline: &str, change: &WorktreeChange) -> Card {
        let advice =
            if change.status.is_open() { "Reply to ask for more changes, or see the whole change: " } else { "" };
        let card = Card::default()
            .with(Style::Bold, headline)
            .with(Style::Plain, &format!("\n{}\n{advice}", self.channels.describe_change(change)))
            .with(Style::Link, &self.channels.web_link(&change_news::page(change)));
        Card { buttons: buttons(change), ..card }
    }

    /// Does what a button asks for, and gives the reply for whoever pressed it. The publisher tells what comes of it.
    pub(super) async fn press_change_button(&self, pressed: ChangeButton) -> Result<Card> {
        let changes = &self.channels.changes;
        let id = pressed.session.as_str();
        if self.load_binding(&pressed.session).await?.is_none() {
            return Ok(Card::plain("Its session has been deleted."));
        }
        let change = changes.detail(id).await?.change;
        let clears_it = can_be_dismissed(&change) && matches!(pressed.action, Action::Discard | Action::ConfirmDiscard);
        if !change.status.is_open() && !clears_it {
            return Ok(Card::plain(&format!("It was already {}.", change.status.label())));
        }
        if short_tree(&change) != pressed.tree {
            return Ok(self
                .change_card("Nothing was done because its files have changed. This is its current state:", &change));
        }
        Ok(Card::plain(match pressed.action {
            Action::Merge => {
                changes.merge(id, Merge { force: false, tree: change.tree }).await?;
                "It is in the merge queue."
            }
            Action::PullRequest => {
                changes.pull_request(id, NewPullRequest { force: false, tree: change.tree }).await?;
                "It is being pushed."
            }
            Action::Check => {
                changes.check(id).await?;
                "It is being checked."
            }
            Action::Discard => {
                let question = format!("Discard {} and all its work?", self.channels.mask(&change.branch));
                let buttons = vec![button(&change, "Yes, discard it", Action::ConfirmDiscard)];
                return Ok(Card { buttons, ..Card::plain(&question) });
            }
            Action::ConfirmDiscard => {
                self.begin_discard(pressed.session).await?;
                if change.has_worktree { "It is being discarded." } else { "It was removed from the inbox." }
            }
        }))
    }

    /// Has a change discarded, and waits only long enough to hear of a refusal.
    async fn begin_discard(&self, id: SessionId) -> Result<()> {
        let sessions = self.channels.sessions.clone();
        let discarding = tokio::spawn(async move { sessions.discard(id.as_str()).await });
        match tokio::time::timeout(DISCARD_WAIT, discarding).await {
            Ok(ended) => ended.map_err(Error::internal)?.map(drop),
            Err(_) => Ok(()),
        }
    }

    /// Whether the session's change has been merged or discarded.
    pub(super) async fn has_change_ended(&self, session: &SessionId) -> Result<bool> {
        Ok(self.channels.store.change(session).await?.is_some_and(|change| !change.status.is_open()))
    }

    /// Records which session a card is about, so that a reply to it goes there even after `/new`.
    pub(super) async fn remember_card(&self, place: &ChatThread, message: &str, session: &SessionId) -> Result<()> {
        let row = KeyValue::new(&self.key_scope(CARDS), &card_key(place, message), session).of_session(session);
        Ok(self.channels.store.put_key_values([row]).await?)
    }

    /// The session whose change's card this update replies to, if it does.
    pub(super) async fn session_replied_to(&self, update: &Update) -> Result<Option<SessionId>> {
        let Some(message) = &update.reply_to else { return Ok(None) };
        Ok(self.channels.store.key_value(&self.key_scope(CARDS), &card_key(&update.place, message)).await?)
    }
}

fn card_key(place: &ChatThread, message: &str) -> String {
    format!("{} {message}", place.chat)
}

#[cfg(test)]
mod tests {
    use drover_protocol::{Attention, CheckResult};

    use super::*;

    fn labels(change: &WorktreeChange) -> Vec<String> {
        buttons(change).into_iter().map(|(label, _)| label).collect()
    }

    #[test]
    fn a_card_offers_only_what_can_be_done() {
        let ready = WorktreeChange {
            status: ChangeStatus::Ready,
            needs_person: true,
            has_worktree: true,
            files: 1,
            ..WorktreeChange::default()
        };
        assert_eq!(labels(&ready), ["Merge", "Open a pull request", "Discard"]);
        let checks = vec![CheckResult { passed: true, stale: true, ..CheckResult::default() }];
        let stale = WorktreeChange { checks, blockers: vec!["stale".into()], ..ready.clone() };
        assert_eq!(labels(&stale), ["Check again", "Open a pull request", "Discard"]);
        let attention = |kind| Some(Attention { kind, text: String::new() });
        let not_removed =
            WorktreeChange { status: ChangeStatus::Merged, attention: attention(AttentionKind::Refused), ..ready };
        assert_eq!(labels(&not_removed), ["Discard"]);
        let kept = WorktreeChange { has_worktree: false, ..not_removed };
        assert_eq!(labels(&kept), ["Dismiss"]);
        assert!(labels(&WorktreeChange { attention: attention(AttentionKind::Unreachable), ..kept }).is_empty());
    }
}
