//! `drover sessions`.
//!
//! A session's `turn_after` is the position after which its latest turn begins. Its `notice` says that its node is
//! away, and its `hosts` are those that its commands have reached. A `TranscriptFold` turns events into the `Item`s
//! that a person is shown.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{
        ChangeQuery, Compaction, EventData, ExportFormat, Session, SessionId, SessionPatch, SessionQuery, Status,
        TitleSet, TurnOutcome, Update, WorktreeChange,
    },
};

use crate::{
    connect,
    flags::values::parse_choice,
    input::read_file_or_stdin,
    screen::{self, Format, ago, compact_number, short_id, terminal_safe},
    transcript::{Item, TranscriptFold},
    watch::{ask, last_event_position},
};

const MAX_IMPORT_MIB: u64 = 256;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Sessions {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
struct Filter {
    /// Only those that are idle, running or waiting
    #[arg(long, value_parser = parse_choice::<Status>)]
    status: Option<Status>,
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
}

#[derive(Subcommand)]
enum Action {
    /// List sessions, the most recently changed first (the default)
    List(Filter),
    /// Find sessions by the words in their titles, messages and tool results
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show one session's settings and totals
    Show { id: SessionId },
    /// Give a session a title, which is then never replaced
    Rename {
        id: SessionId,
        #[arg(required = true)]
        title: Vec<String>,
    },
    /// Ask the model for a new title
    Retitle { id: SessionId },
    /// End the running turn, and its commands
    Interrupt { id: SessionId },
    /// Replace what the model sees of the history with a summary
    Compact {
        id: SessionId,
        /// What the summary should take most care over
        focus: Vec<String>,
    },
    /// Print a whole session
    Export {
        id: SessionId,
        /// jsonl, which can be imported, or markdown
        #[arg(long = "format", value_name = "FORMAT", default_value = "jsonl", value_parser = parse_choice::<ExportFormat>)]
        kind: ExportFormat,
    },
    /// Make a session from a JSONL export; - is stdin
    Import { file: PathBuf },
    /// Erase sessions, for good
    Delete {
        #[arg(required = true)]
        ids: Vec<SessionId>,
    },
}

impl Sessions {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List(self.filter)) {
            Action::List(filter) => list(client, None, filter, format).await,
            Action::Search { words, filter } => list(client, Some(words.join(" ")), filter, format).await,
            Action::Show { id } => show(client, &client.session(&id).await?, format).await,
            Action::Rename { id, title } => {
                let patch = SessionPatch { title: Some(title.join(" ")), ..SessionPatch::default() };
                show_title(&client.update_session(&id, &patch).await?, format)
            }
            Action::Retitle { id } => {
                let after = last_event_position(client, &id).await?;
                client.retitle(&id).await?;
                let set = wait_for_event(client, &id, after, |event| matches!(event, EventData::TitleSet(_))).await?;
                if let EventData::TitleSet(TitleSet { error: Some(error), .. }) = set {
                    bail!("the title stays as it is: {error}");
                }
                show_title(&client.session(&id).await?, format)
            }
            Action::Interrupt { id } => Ok(client.interrupt(&id).await.map(drop)?),
            Action::Compact { id, focus } => compact(client, &id, focus.join(" ")).await,
            Action::Export { id, kind } => {
                let file = client.export(&id, kind).await?;
                if io::stdout().is_terminal() {
                    return screen::print_text(&String::from_utf8_lossy(&file));
                }
                Ok(io::stdout().write_all(&file)?)
            }
            Action::Import { file } => {
                let session = client.import(&read_file_or_stdin(&file, MAX_IMPORT_MIB)?).await?;
                if format.json { screen::print_json(&session) } else { screen::print(session.id) }
            }
            Action::Delete { ids } => {
                // All are looked up first, so that a slip in one deletes none.
                let sessions = futures_util::future::try_join_all(ids.iter().map(|id| client.session(id))).await?;
                for session in sessions {
                    client.delete_session(&session.id).await?;
                    screen::note(format_args!("deleted {} {}", session.id, session.title.unwrap_or_default()));
                }
                Ok(())
            }
        }
    }
}

async fn list(client: &Client, words: Option<String>, Filter { status, limit }: Filter, format: Format) -> Result<()> {
    let mut query = SessionQuery { q: words, status, ..SessionQuery::default() };
    let mut sessions = Vec::new();
    while sessions.len() < limit as usize && (sessions.is_empty() || query.after.is_some()) {
        query.limit = Some(limit - sessions.len() as u32);
        let page = client.sessions(&query).await?;
        query.after = page.next;
        if page.items.is_empty() {
            break;
        }
        sessions.extend(page.items);
    }
    let changes = if format.json { HashMap::new() } else { changes_of(client, &sessions).await? };
    format.print_list(&sessions, "no sessions", ["id", "status", "changed", "folder", "title"], |session| {
        let title = [&session.title, &session.snippet].into_iter().flatten().cloned().collect::<Vec<_>>().join(": ");
        let title = match &session.parent_id {
            Some(parent) => format!("{title} (child of {})", short_id(parent.as_str())),
            None => title,
        };
        let (path, mark) = session.worktree.as_ref().map_or((&session.cwd, ""), |tree| (&tree.origin, " (worktree)"));
        let folder = format!("{}{mark}", path.rsplit('/').next().unwrap_or_default());
        let status = status_text(session, changes.get(&session.id));
        [short_id(session.id.as_str()), status, ago(session.updated_at), folder, title]
    })?;
    if query.after.is_some() {
        screen::note("there are more; raise --limit");
    }
    Ok(())
}

/// The changes of these sessions. A session that has never had a worktree has no entry.
async fn changes_of(client: &Client, sessions: &[Session]) -> Result<HashMap<SessionId, WorktreeChange>> {
    let mut changes = HashMap::new();
    let Some(oldest) = sessions.iter().map(|session| session.created_at).min() else { return Ok(changes) };
    let mut query = ChangeQuery { refresh: Some(false), ..ChangeQuery::default() };
    loop {
        let page = client.changes(&query).await?;
        // The latest come first, and none can have changed before its session was made.
        let is_past_them = page.items.last().is_none_or(|change| change.updated_at < oldest);
        changes.extend(page.items.into_iter().map(|change| (change.session_id.clone(), change)));
        query.after = page.next;
        if is_past_them || query.after.is_none() {
            return Ok(changes);
        }
    }
}

/// A session's status. For an idle one that has a `change`, how that stands says more.
fn status_text(session: &Session, change: Option<&WorktreeChange>) -> String {
    match (session.status, session.outcome) {
        _ if session.error.is_some() => "set aside".to_owned(),
        (Status::Idle, _) if let Some(change) = change => {
            let needs = if change.attention.is_some() { ", needs you" } else { "" };
            format!("{}{needs}", change.status.label())
        }
        (Status::Idle, Some(TurnOutcome::Failed)) => "idle, failed".to_owned(),
        (Status::Idle, Some(TurnOutcome::Interrupted)) => "idle, interrupted".to_owned(),
        (status, _) => status.to_string(),
    }
}

/// What the session's turn waits for, if it waits and the server's records say why.
async fn waiting_reason(client: &Client, session: &Session) -> Result<Option<String>> {
    if session.status != Status::Waiting || session.error.is_some() {
        return Ok(None);
    }
    if let Some(pending) = ask::pending_interactions(client, Some(&session.id)).await?.first() {
        return Ok(Some(format!("a person: {}", ask::how_to_answer(pending))));
    }
    let mut fold = TranscriptFold::default();
    let mut reason = None;
    let mut after = session.turn_after;
    loop {
        let events = client.events(&session.id, after).await?.items;
        let Some(last) = events.last() else { return Ok(reason) };
        after = last.seq;
        for event in events {
            let update = Update::Event(event);
            match fold.apply(&update) {
                Some(Item::Waiting(work)) => reason = Some(work),
                Some(Item::Retrying { .. } | Item::Outage(_)) => reason = Some("the model's provider".to_owned()),
                Some(Item::StepStarted(_) | Item::Reply(_) | Item::CallStarted(_)) => reason = None,
                _ => {}
            }
        }
    }
}

async fn show(client: &Client, session: &Session, format: Format) -> Result<()> {
    if format.json {
        return screen::print_json(session);
    }
    let used = session.usage;
    let change = changes_of(client, std::slice::from_ref(session)).await?.remove(&session.id);
    let facts = [
        ("id", Some(session.id.to_string())),
        ("title", session.title.clone()),
        ("status", Some(status_text(session, change.as_ref()))),
        ("waits for", waiting_reason(client, session).await?),
        ("error", session.error.clone()),
        ("node", session.node.clone()),
        ("notice", session.notice.clone()),
        ("folder", Some(session.cwd.clone())),
        ("env", Some(session.environment.clone())),
        ("branch", session.worktree.as_ref().map(|worktree| format!("{}, from {}", worktree.branch, worktree.origin))),
        ("fork of", session.forked_from.as_ref().map(ToString::to_string)),
        ("model", session.model.clone()),
        ("mode", Some(session.mode.to_string())),
        ("turns", Some(session.turns.to_string())),
        (
            "tokens",
            Some(format!("{} in, {} out", compact_number(used.input_tokens), compact_number(used.output_tokens))),
        ),
        ("hosts", (!session.hosts.is_empty()).then(|| session.hosts.join(", "))),
        ("changed", Some(ago(session.updated_at))),
    ];
    screen::print_fields(facts)
}

fn show_title(session: &Session, format: Format) -> Result<()> {
    if format.json {
        screen::print_json(session)
    } else {
        screen::print(terminal_safe(session.title.as_deref().unwrap_or("")))
    }
}

async fn compact(client: &Client, id: &SessionId, focus: String) -> Result<()> {
    let after = last_event_position(client, id).await?;
    let session = client.compact(id, &Compaction { focus: Some(focus).filter(|focus| !focus.is_empty()) }).await?;
    if session.status == Status::Waiting {
        screen::note("the history will be summarised before the next step");
        return Ok(());
    }
    let ends = |event: &EventData| match event {
        EventData::StepFailed(failed) => failed.retry_at.is_none(),
        EventData::HooksRan(ran) => ran.event == "PreCompact" && ran.block.is_some(),
        other => matches!(other, EventData::HistoryCompacted(_) | EventData::TurnFinished(_)),
    };
    match wait_for_event(client, id, after, ends).await? {
        EventData::HistoryCompacted(compacted) => screen::print_text(&compacted.summary),
        EventData::StepFailed(failed) => bail!("the history could not be summarised: {}", failed.error),
        EventData::HooksRan(ran) => bail!("a hook has blocked the summary: {}", ran.block.unwrap_or_default()),
        _ => bail!("the turn ended before the history was summarised"),
    }
}

/// Waits for the first event after `after` that `fits`.
async fn wait_for_event(
    client: &Client,
    id: &SessionId,
    after: u64,
    fits: impl Fn(&EventData) -> bool,
) -> Result<EventData> {
    let mut updates = client.follow(id, after);
    loop {
        match updates.next().await? {
            Update::Event(event) if fits(&event.data) => return Ok(event.data),
            _ => {}
        }
    }
}
