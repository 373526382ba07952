//! `drover inbox`, `allow`, `deny` and `answer`.
//!
//! An `Interaction` is an approval, a question or a form that waits for a person, and a `Resolution` is the answer to one.
//! Its `ancestors` are the sessions above the one that asks. `ask::fields` are the parts of its answer, and a
//! field's `value` is what typed text means for it, such as the option with that number.

use anyhow::Result;
use clap::Args;
use console::style;
use drover_client::{
    Client,
    protocol::{Decision, Interaction, InteractionId, InteractionKind, InteractionStatus, Resolution, Scope},
};
use serde_json::Map;

use crate::{
    connect,
    exit::usage_error,
    flags::values::parse_choice,
    input::{MAX_PIPED_MIB, read_stdin},
    proof,
    screen::{self, Format, ago, one_line, short_id, terminal_safe},
    watch::{self, ask, keyboard::Keyboard},
};

/// The width of the list when stdout is not a terminal.
const LINE_WIDTH: usize = 160;
/// The column at which an item's details start.
const INDENT: usize = 10;
/// How many lines of a command or a question the list shows.
const MAX_BODY_LINES: usize = 6;

#[derive(Args)]
#[command(after_help = "Examples:
  drover inbox          List everything that is waiting
  drover inbox 4k7q     Show one item in full")]
pub struct Inbox {
    /// Show this item in full, with its diff
    id: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Inbox {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let Some(id) = self.id else { return list(&client, self.format).await };
        let interaction = match find(&client, &id).await {
            Ok(interaction) => interaction,
            // The list shows a change under its session's id.
            Err(unknown) => match client.change(&id.as_str().into()).await {
                Ok(detail) if detail.change.needs_person => return proof::print_whole(&detail, self.format),
                _ => return Err(unknown),
            },
        };
        if self.format.json {
            return screen::print_json(&interaction);
        }
        screen::print(ask::describe(&interaction, ask::Stream::Stdout))?;
        screen::note(match interaction.status {
            InteractionStatus::Pending => ask::how_to_answer(&interaction),
            InteractionStatus::Resolved => "this item has already been answered".to_owned(),
            InteractionStatus::Withdrawn => {
                "this item no longer needs an answer, because the agent's turn has ended".to_owned()
            }
        });
        Ok(())
    }
}

/// Lists the interactions that wait, and then the changes that need a person. As JSON it has only the interactions.
async fn list(client: &Client, format: Format) -> Result<()> {
    let interactions = ask::pending_interactions(client, None).await?;
    if format.json {
        return screen::print_json(&interactions);
    }
    let changes = proof::waiting_changes(client).await?;
    let problems = proof::forge_problems(&client.status().await?);
    problems.iter().for_each(screen::warn);
    if interactions.is_empty() && changes.is_empty() && problems.is_empty() {
        screen::note("nothing is waiting");
    }
    let columns = console::Term::stdout().size_checked().map_or(LINE_WIDTH, |(_, columns)| columns.into());
    for interaction in &interactions {
        screen::print(summary(interaction, columns))?;
    }
    proof::print_summaries(&changes)
}

/// An interaction as the list shows it: what is asked, for which task, the command or question, and how to answer.
fn summary(interaction: &Interaction, columns: usize) -> String {
    let id = short_id(interaction.id.as_str());
    let request = &interaction.request;
    let width = columns.saturating_sub(INDENT).max(INDENT);
    let labelled = |label: &str, text: &str| format!("  {:<1$}{text}", style(label).dim(), INDENT - 2);
    let headline = style(format!("{id}  {}", one_line(&request.title, usize::MAX))).bold();
    let mut lines = vec![format!("{headline} · {}", ago(interaction.created_at))];

    let ancestors = interaction.ancestors.iter().map(|ancestor| (&ancestor.id, &ancestor.title));
    let own = interaction.session_id.iter().map(|session| (session, &interaction.session_title));
    for (depth, (session, title)) in ancestors.chain(own).enumerate() {
        let title = one_line(title.as_deref().unwrap_or("Untitled"), width);
        let text = format!("{title} (session {})", short_id(session.as_str()));
        lines.push(labelled(if depth == 0 { "task" } else { "child" }, &text));
    }

    let body = terminal_safe(request.body.trim_end());
    let mut is_cut = body.lines().count() > MAX_BODY_LINES;
    for line in body.lines().take(MAX_BODY_LINES) {
        let shown = console::truncate_str(line, width, "…");
        is_cut |= shown != line;
        lines.push(labelled("", &format!("{} {}", style("│").dim(), style(shown).cyan())));
    }
    if is_cut {
        lines.push(labelled("", &format!("This item is shortened. `drover inbox {id}` shows all of it.")));
    } else if request.diff.is_some() {
        lines.push(labelled("", &format!("`drover inbox {id}` shows the diff.")));
    } else if ask::fields(interaction).any(|field| request.kind == InteractionKind::Form || !field.options().is_empty())
    {
        lines.push(labelled("", &format!("`drover inbox {id}` shows the possible answers.")));
    }
    lines.push(labelled("answer", &ask::how_to_answer(interaction)));
    lines.join("\n") + "\n"
}

#[derive(Args)]
#[command(after_help = "Examples:
  drover allow 4k7q                    Allow it once
  drover allow 4k7q --scope project    Also allow it from now on in this project")]
pub struct Allow {
    /// The id from `drover inbox`, or the start of it
    id: String,
    /// Also allow the same action from now on: session, project or always. `drover inbox ID` shows the new rules
    #[arg(long, value_parser = parse_choice::<Scope>)]
    scope: Option<Scope>,
}

impl Allow {
    pub async fn run(self) -> Result<()> {
        resolve_approval(&self.id, ask::allow(self.scope)).await
    }
}

#[derive(Args)]
#[command(after_help = "Example:
  drover deny 4k7q \"Use the staging database instead\"")]
pub struct Deny {
    /// The id from `drover inbox`, or the start of it
    id: String,
    /// Your reason, which is passed to the agent
    reason: Vec<String>,
}

impl Deny {
    pub async fn run(self) -> Result<()> {
        let mut resolution = Resolution::new(Decision::Deny);
        resolution.reason = Some(self.reason.join(" ")).filter(|reason| !reason.is_empty());
        resolve_approval(&self.id, resolution).await
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  drover answer 4k7q 2                   Choose the second option
  drover answer 4k7q \"Keep the old API\"  Answer in your own words
  drover answer 4k7q region=eu           Fill in a form")]
pub struct AnswerCommand {
    /// The id from `drover inbox`, or the start of it
    id: String,
    /// Your answer: text, an option's number, or NAME=VALUE pairs for a form. If you leave it out, Drover prompts for it
    /// or reads stdin (JSON for a form), which keeps secrets out of the shell's history
    answer: Vec<String>,
    /// Close the question without answering it
    #[arg(long, conflicts_with = "answer")]
    dismiss: bool,
}

impl AnswerCommand {
    pub async fn run(self) -> Result<()> {
        let interaction = find_to_answer(&self.id).await?;
        let id = interaction.id.clone();
        if self.dismiss {
            return resolve(&id, Resolution::new(Decision::Dismiss)).await;
        }
        let keyboard = Keyboard::open_unless_piped();
        let resolution = match (interaction.request.kind, &self.answer[..], keyboard) {
            (InteractionKind::Approval, ..) => {
                return Err(usage_error(format!("this is an approval; use {}", ask::how_to_answer(&interaction))));
            }
            (_, [], Some(keyboard)) => {
                screen::print_stderr(ask::describe(&interaction, ask::Stream::Stderr));
                let mut interrupts = watch::ctrl_c_signals()?;
                let answer = tokio::select! {
                    answer = ask::ask(&keyboard, interaction, ask::PAUSE_BEFORE_ANSWER) => answer?,
                    _ = interrupts.recv() => None,
                };
                answer.ok_or_else(|| usage_error("no answer was given"))?
            }
            (InteractionKind::Question, words, _) if ask::fields(&interaction).count() > 1 => {
                if words.len() != ask::fields(&interaction).count() {
                    return Err(usage_error(format!(
                        "give one answer for each question: {}",
                        ask::how_to_answer(&interaction)
                    )));
                }
                ask::submit_answers(
                    ask::fields(&interaction).zip(words).map(|(field, word)| field.value(word)).collect(),
                )
            }
            (InteractionKind::Question, [], None) => {
                question_resolution(&interaction, read_stdin(MAX_PIPED_MIB)?.trim_end())?
            }
            (InteractionKind::Question, words, _) => question_resolution(&interaction, &words.join(" "))?,
            (InteractionKind::Form, [], None) => {
                let content = serde_json::from_str(&read_stdin(MAX_PIPED_MIB)?);
                ask::submit(content.map_err(|error| usage_error(format!("stdin is not JSON: {error}")))?)
            }
            (InteractionKind::Form, pairs, _) => form_resolution(&interaction, pairs)?,
        };
        resolve(&id, resolution).await
    }
}

fn question_resolution(interaction: &Interaction, text: &str) -> Result<Resolution> {
    if text.trim().is_empty() {
        return Err(usage_error("the answer is empty; to close the question without an answer, use --dismiss"));
    }
    let answer = ask::fields(interaction).next().map_or_else(|| text.into(), |field| field.value(text));
    Ok(ask::submit_answers(vec![answer]))
}

fn form_resolution(interaction: &Interaction, pairs: &[String]) -> Result<Resolution> {
    let entry = |pair: &String| {
        // The pair is not repeated in the error, since it may be a secret.
        let (name, text) = pair.split_once('=').ok_or_else(|| usage_error("a form takes its answers as NAME=VALUE"))?;
        let field = ask::fields(interaction).find(|field| field.name == name);
        Ok((name.to_owned(), field.map_or_else(|| text.into(), |field| field.value(text))))
    };
    Ok(ask::submit(pairs.iter().map(entry).collect::<Result<Map<_, _>>>()?.into()))
}

/// Finds an interaction by its id. A session's id is an easy mistake, so the error then says what that session waits
/// for.
async fn find(client: &Client, id: &str) -> Result<Interaction> {
    let unknown = match client.interaction(&id.into()).await {
        Ok(interaction) => return Ok(interaction),
        Err(error) => error,
    };
    let Ok(session) = client.session(&id.into()).await else { return Err(unknown.into()) };
    let mut ways: Vec<_> =
        ask::pending_interactions(client, Some(&session.id)).await?.iter().map(ask::how_to_answer).collect();
    if client.change(&session.id).await.is_ok_and(|detail| detail.change.needs_person) {
        ways.push(format!("a review of its change: `drover changes {id}`"));
    }
    let waits = if ways.is_empty() { "nothing".to_owned() } else { ways.join("; and ") };
    Err(usage_error(format!("{id} is a session, and not an item of the inbox. It waits for {waits}")))
}

/// The shortest id that an answer takes. With a shorter one, a typing error could name an item that nobody has looked at.
const MIN_ID_CHARACTERS: usize = 4;

async fn find_to_answer(id: &str) -> Result<Interaction> {
    if id.chars().count() < MIN_ID_CHARACTERS {
        return Err(usage_error(format!(
            "the id {id:?} is too short; give at least {MIN_ID_CHARACTERS} characters of an id from `drover inbox`"
        )));
    }
    find(&connect::client().await?, id).await
}

async fn resolve_approval(id: &str, resolution: Resolution) -> Result<()> {
    let interaction = find_to_answer(id).await?;
    if interaction.request.kind != InteractionKind::Approval {
        return Err(usage_error(format!("this is not an approval; use {}", ask::how_to_answer(&interaction))));
    }
    resolve(&interaction.id, resolution).await
}

async fn resolve(id: &InteractionId, resolution: Resolution) -> Result<()> {
    let answered = connect::client().await?.resolve(id, &resolution).await?;
    screen::note(ask::answer_summary(&answered));
    if resolution.scope.is_some_and(|scope| scope != Scope::Once) {
        for rule in &answered.request.rules {
            screen::note(format_args!("added: {rule}"));
        }
    }
    Ok(())
}
