//! What a command says once a change has settled: the address of its pull request, or what waits for a person.
//!
//! A *change* is a session's work in a worktree. Its `attention` says why Drover cannot go on without a person, and its
//! `blockers` say why a merge needs `--force`.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{AttentionKind, ChangeSettled, ChangeStatus, SessionId, WorktreeChange},
};

use crate::{
    exit::Exit,
    screen::{self, short_id, terminal_safe},
};

/// The change, with the status and the attention that it had when it settled. It may have moved on since.
pub async fn settled_change(client: &Client, id: &SessionId, settled: Option<ChangeSettled>) -> Result<WorktreeChange> {
    let mut change = client.change(id).await?.change;
    if let Some(settled) = settled {
        change.status = settled.status;
        change.attention = settled.attention;
    }
    Ok(change)
}

/// Says what waits for a person, and which commands deal with it. `last_warning` is on the screen already.
pub fn show_next_steps(change: &WorktreeChange, last_warning: Option<&str>) {
    if change.status == ChangeStatus::Working || !change.status.is_open() {
        return;
    }
    if let Some(attention) = &change.attention
        && !is_on_screen(&attention.text, last_warning)
    {
        screen::warn(&attention.text);
    }
    change.warnings.iter().for_each(|warning| screen::warn(&warning.text));
    screen::note(format_args!("{} · {} · {}", change.status.label(), change.size_text(), change.checks_text()));
    screen::note(format_args!("next: {}", next_steps(change)));
}

/// The commands that make sense for a change as it stands. It names no merge that would be refused.
fn next_steps(change: &WorktreeChange) -> String {
    let id = short_id(change.session_id.as_str());
    let more = format!("`drover run --session {id} TASK`");
    if let Some(pull_request) = &change.pull_request {
        format!("review {}, or ask for more changes with {more}", pull_request.url)
    } else if change.files == 0 {
        format!("{more}, or `drover discard {id}` to remove the worktree")
    } else if change.status == ChangeStatus::Failed {
        format!("`drover changes {id}`, then {more} or `drover discard {id}`")
    } else if !change.blockers.is_empty() {
        format!("`drover check {id}`, because {}", change.blockers.join("; "))
    } else {
        format!("`drover diff {id}`, then `drover merge {id}`, `drover pr {id}` or `drover discard {id}`")
    }
}

/// Prints the address of the change's pull request. It fails if there is none, or if that lacks the latest work.
///
/// `last_warning` is on the screen already, and is not said again. With `is_json`, the events have had the address.
pub fn show_pull_request(change: &WorktreeChange, last_warning: Option<&str>, is_json: bool) -> Result<Exit> {
    let id = short_id(change.session_id.as_str());
    if let Some(pull_request) = &change.pull_request {
        if !is_json {
            screen::print(terminal_safe(&pull_request.url))?;
        }
        if change.attention.is_none() && change.status != ChangeStatus::Failed {
            change.warnings.iter().for_each(|warning| screen::warn(&warning.text));
            let state = if pull_request.draft { "a draft until its checks pass".into() } else { change.status.label() };
            screen::note(format_args!("{state} · {} · {}", change.size_text(), change.checks_text()));
            return Ok(Exit::Done);
        }
    }
    let what = if change.pull_request.is_some() { "the pull request needs you" } else { "no pull request was opened" };
    screen::error(with_reason(what, &why_not_published(change), last_warning));
    if change.attention.as_ref().is_some_and(|attention| attention.kind == AttentionKind::Unreachable) {
        screen::note(format_args!("Drover keeps trying; to see the status, run `drover changes {id}`"));
    } else if change.files > 0 {
        screen::note(format_args!("the work is still in its worktree; to see it, run `drover changes {id}`"));
    }
    Ok(Exit::Failed)
}

fn why_not_published(change: &WorktreeChange) -> String {
    match &change.attention {
        Some(attention) => attention.text.clone(),
        None if change.files == 0 => "no file has changed".to_owned(),
        None if !change.blockers.is_empty() => change.blockers.join("; "),
        None => format!("the change's status is {}", change.status.label()),
    }
}

/// What has failed, and why, unless the latest warning has just said why.
pub fn with_reason(what: &str, reason: &str, last_warning: Option<&str>) -> String {
    if is_on_screen(reason, last_warning) { what.to_owned() } else { format!("{what}: {reason}") }
}

fn is_on_screen(reason: &str, last_warning: Option<&str>) -> bool {
    last_warning.is_some_and(|warning| warning.contains(reason))
}
