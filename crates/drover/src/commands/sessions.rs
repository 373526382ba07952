//! `drover sessions`.
//!
//! A session's `turn_after` is the position after which its latest turn begins. Its `notice` says that its node is
//! away, and its `hosts` are those that its commands have reached. A `TranscriptFold` turns events into the `Item`s
//! that a person is shown.

mod table;

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{
        Compaction, EventData, ExportFormat, Session, SessionId, SessionPatch, SessionQuery, Status, TitleSet, Update,
    },
};

use crate::{
    confirm::confirm,
    connect,
    flags::values::parse_choice,
    input::read_file_or_stdin,
    screen::{self, Format, ago, compact_number, terminal_safe},
    transcript::{Item, TranscriptFold},
    watch::{ask, last_event_position},
};

const MAX_IMPORT_MIB: u64 = 256;
const EXAMPLES: &str = "\
Examples:
  drover sessions                     List sessions by project, with what each is doing
  drover sessions search login bug    Find the sessions that mention both words
  drover sessions show 4f2a           Show one session; the start of its id is enough";

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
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
    /// List only the sessions with this status: running, waiting or idle
    #[arg(long, value_parser = parse_choice::<Status>)]
    status: Option<Status>,
    /// The maximum number of sessions to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
}

#[derive(Subcommand)]
enum Action {
    /// List sessions by project, with what each is doing or how it ended (the default)
    List(Filter),
    /// Find sessions by the words in their titles, messages and tool results
    Search {
        /// The words to look for in titles and messages
        #[arg(required = true)]
        words: Vec<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show one session's settings and totals
    Show {
        /// The session's id, or the start of it
        id: SessionId,
    },
    /// Set a session's title. Drover never replaces a title that you have set
    Rename {
        /// The session's id, or the start of it
        id: SessionId,
        /// The new title
        #[arg(required = true)]
        title: Vec<String>,
    },
    /// Ask the model for a new title
    Retitle {
        /// The session's id, or the start of it
        id: SessionId,
    },
    /// Stop a session's current turn, and the commands that it is running
    Interrupt {
        /// The session's id, or the start of it
        id: SessionId,
    },
    /// Summarise a session's history, to make room in the model's context
    Compact {
        /// The session's id, or the start of it
        id: SessionId,
        /// What the summary should focus on
        focus: Vec<String>,
    },
    /// Print a session's whole conversation
    Export {
        /// The session's id, or the start of it
        id: SessionId,
        /// jsonl (for `drover sessions import`) or markdown (for reading)
        #[arg(long = "format", value_name = "FORMAT", default_value = "jsonl", value_parser = parse_choice::<ExportFormat>)]
        kind: ExportFormat,
    },
    /// Create a session from a JSONL export. Use - to read it from stdin
    Import {
        /// The exported file
        file: PathBuf,
    },
    /// Delete sessions and their child sessions. This cannot be undone
    Delete {
        /// The sessions' ids, or the start of each
        #[arg(required = true)]
        ids: Vec<SessionId>,
        /// Do not ask before deleting child sessions
        #[arg(short, long)]
        yes: bool,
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
                    bail!("the title was not changed: {error}");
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
            Action::Delete { ids, yes } => delete(client, &ids, yes).await,
        }
    }
}

async fn list(client: &Client, words: Option<String>, Filter { status, limit }: Filter, format: Format) -> Result<()> {
    let is_filtered = words.is_some() || status.is_some();
    let mut query = SessionQuery { q: words, status, ..SessionQuery::default() };
    let sessions = fetch(client, &mut query, limit).await?;
    if format.json {
        screen::print_json(&sessions)?;
    } else if sessions.is_empty() && is_filtered {
        screen::note("no sessions match");
    } else if sessions.is_empty() {
        screen::note("no sessions yet; to start one, run `drover run \"TASK\"`");
    } else {
        let width = console::Term::stdout().size_checked().map(|(_, columns)| columns.into());
        table::lines(&sessions, width).iter().try_for_each(screen::print)?;
    }
    if query.after.is_some() {
        screen::note("there are more sessions; to see them, raise --limit");
    }
    Ok(())
}

/// Up to `limit` of the sessions that a query selects. If there are more, its `after` is left at the next page.
async fn fetch(client: &Client, query: &mut SessionQuery, limit: u32) -> Result<Vec<Session>> {
    let mut sessions = Vec::new();
    while sessions.len() < limit as usize && (sessions.is_empty() || query.after.is_some()) {
        query.limit = Some(limit - sessions.len() as u32);
        let page = client.sessions(query).await?;
        query.after = page.next;
        if page.items.is_empty() {
            break;
        }
        sessions.extend(page.items);
    }
    Ok(sessions)
}

/// Deletes sessions, and names the descendants that go with each. At a terminal it first asks about those.
async fn delete(client: &Client, ids: &[SessionId], is_agreed: bool) -> Result<()> {
    // All are looked up first, so that nothing is deleted if one id is wrong.
    let named = futures_util::future::try_join_all(ids.iter().map(|id| client.session(id))).await?;
    let is_named = |id: &SessionId| named.iter().any(|session| session.id == *id);
    let mut trees: Vec<(&Session, Vec<Session>)> = Vec::new();
    for session in &named {
        let is_repeated = trees.iter().any(|(known, _)| known.id == session.id);
        if !is_repeated && !session.ancestors.iter().any(|ancestor| is_named(&ancestor.id)) {
            let mut query = SessionQuery { ancestor_id: Some(session.id.to_string()), ..SessionQuery::default() };
            trees.push((session, fetch(client, &mut query, u32::MAX).await?));
        }
    }

    let describe = |session: &Session| format!("{} {}", session.id, session.title.as_deref().unwrap_or_default());
    let unnamed: Vec<_> = trees.iter().flat_map(|(_, below)| below).filter(|child| !is_named(&child.id)).collect();
    if !unnamed.is_empty() && !is_agreed && io::stdin().is_terminal() {
        screen::note("A session's children are deleted with it:");
        for child in unnamed {
            screen::note(format_args!("  {}", describe(child)));
        }
        confirm("Delete them too?", is_agreed).await?;
    }
    for (session, descendants) in trees {
        client.delete_session(&session.id).await?;
        screen::note(format_args!("deleted {}", describe(session)));
        for child in &descendants {
            screen::note(format_args!("deleted its child {}", describe(child)));
        }
    }
    Ok(())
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
    let facts = [
        ("id", Some(session.id.to_string())),
        ("title", session.title.clone()),
        ("state", Some(session.state.label())),
        ("detail", Some(session.detail.clone()).filter(|detail| !detail.is_empty() && session.error.is_none())),
        ("status", Some(session.status.to_string())),
        ("waits for", waiting_reason(client, session).await?),
        ("error", session.error.clone()),
        ("node", session.node.clone()),
        ("notice", session.notice.clone()),
        ("project", Some(session.project.clone()).filter(|project| *project != session.cwd)),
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
        EventData::HooksRan(ran) => bail!("a hook blocked the summary: {}", ran.block.unwrap_or_default()),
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
