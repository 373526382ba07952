//! The *jobs* of the terminal app: what a typed line asks of the server. Each runs in a task of its own, so the screen
//! never waits.
//!
//! `NATIVE` names Drover's own agent. A message's `env_inherited` says that its `env` is this process's whole
//! environment, whose secrets sandboxed commands do not get.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use drover_client::{
    Client,
    protocol::{
        Compaction, DiffQuery, Image, InteractionId, LeaveReason, Merge, NATIVE, NewMessage, NewPullRequest,
        NewSession, PlaceQuery, Resolution, Rewind, Session, SessionId, SessionPatch, SessionQuery,
    },
};

use super::{
    input::Completion,
    shell,
    text::{self, Lines},
};
use crate::{changes, connect, flags::values::parse_choice, input::read_file_or_stdin, variables};

const MAX_IMAGE_MIB: u64 = 5;
const MAX_FILES: usize = 20_000;
pub const COMMANDS: [(&str, &str); 14] = [
    ("/model", "PROVIDER/MODEL, from the next step"),
    ("/mode", "read-only, plan, ask, auto or full"),
    ("/effort", "none, minimal, low, medium, high, xhigh or max"),
    ("/compact", "Summarise the conversation, perhaps with a focus"),
    (
        "/rewind",
        "Undo the last turn, or a numbered one and all after it; `undo` takes that back; also --force, --partial",
    ),
    ("/diff", "What the session has done to the files"),
    ("/merge", "Merge the session's worktree into its base branch; also --force"),
    ("/pr", "Open or update the worktree's pull request; also --force"),
    ("/image", "Attach a FILE to the next message"),
    ("/new", "Begin another session"),
    ("/sessions", "Switch to another"),
    ("/inbox", "All that waits for you"),
    ("/help", "The keys"),
    ("/quit", "Leave; the work goes on"),
];

pub enum Job {
    Send(NewMessage),
    /// One of `COMMANDS`.
    Command {
        name: String,
        arguments: String,
    },
    /// The user's own `!COMMAND`.
    Shell(String),
    /// An answer to an approval, a question or a form.
    Resolve(InteractionId, Resolution),
    /// Switches to this session.
    Open(SessionId),
    /// Ends a session for its hooks, since another has taken its place.
    Leave(SessionId, LeaveReason),
    ListCompletions,
}

/// What a job has led to.
pub enum JobOutcome {
    Nothing,
    /// An interaction has been answered. The text says which, and how.
    Answered(String),
    /// What `/diff` shows. `tree` names the files, if they are a worktree's.
    Diff {
        lines: Lines,
        tree: Option<String>,
    },
    /// A merge or a pull request has been asked for.
    ChangeRequested,
    /// A rewind has ended. The lines say what it has changed and left.
    Rewound(Lines),
    Opened(Box<Session>),
    /// New settings for the session that the first message will make.
    NewSessionSettings(Box<NewSession>),
    Attached(Image),
    /// A `!COMMAND` has ended, with this output.
    ShellOutput(String),
    Sessions(Vec<Session>),
    Completions(Vec<Completion>),
}

/// What a job needs to know of the chat.
pub struct JobContext {
    pub session: Option<Session>,
    /// The settings of the session that the first message will make, if there is none yet.
    pub new_session: NewSession,
    /// The number of the latest turn that has not been rewound.
    pub last_turn: Option<u32>,
    /// The tree that `/diff` has shown, which is all that `/merge` and `/pr` may then deliver.
    pub shown_tree: Option<String>,
}

impl JobContext {
    pub async fn run(self, job: Job) -> Result<JobOutcome> {
        let client = connect::client().await?;
        Ok(match job {
            Job::Send(mut message) => {
                self.check_command(&client, &message.text).await?;
                // Fails if this process has another address for the model's provider, as in `OPENAI_BASE_URL`, which
                // the server lacks.
                connect::check_session_address(&client, self.agent(), self.model()).await?;
                let session = match &self.session {
                    Some(session) => session.clone(),
                    None => client.create_session(&self.new_session.clone().with_topic(&message.text)).await?,
                };
                // It is `None` if the session runs on another machine.
                message.env = variables::for_environment(&client, &session.environment);
                message.env_inherited = message.env.is_some();
                client.send_message(&session.id, &message).await?;
                JobOutcome::Opened(session.into())
            }
            Job::Command { name, arguments } => self.run_command(&client, &name, &arguments).await?,
            Job::Shell(command) => {
                let folder = self.local_folder(&client).context("this session's folder is on another machine")?;
                JobOutcome::ShellOutput(shell::run(&command, folder).await?)
            }
            Job::Resolve(id, resolution) => {
                JobOutcome::Answered(crate::watch::ask::answer_summary(&client.resolve(&id, &resolution).await?))
            }
            Job::Open(id) => JobOutcome::Opened(client.session(&id).await?.into()),
            Job::Leave(id, reason) => {
                // The session may have been deleted. Its hooks' warnings are in its own transcript.
                drop(client.leave(&id, reason).await);
                JobOutcome::Nothing
            }
            Job::ListCompletions => JobOutcome::Completions(self.completions(&client).await),
        })
    }

    async fn run_command(self, client: &Client, name: &str, rest: &str) -> Result<JobOutcome> {
        let id = || self.session.as_ref().map(|session| &session.id).context("there is no session yet");
        let has_worktree = self.session.as_ref().is_some_and(|session| session.worktree.is_some());
        let mut patch = SessionPatch::default();
        let invalid = |expected| anyhow::anyhow!("{name}: {expected}");
        match name {
            "/model" if rest.is_empty() => {
                let known: Vec<_> = client.models().await?.items.into_iter().map(|model| model.id).collect();
                bail!("name a model, as in /model PROVIDER/MODEL. {}", known.join(", "));
            }
            "/model" => patch.model = Some(rest.to_owned()),
            "/mode" => patch.mode = Some(parse_choice(rest).map_err(invalid)?),
            "/effort" => patch.effort = Some(parse_choice(rest).map_err(invalid)?),
            "/compact" => {
                let focus = Some(rest.to_owned()).filter(|focus| !focus.is_empty());
                return Ok(client.compact(id()?, &Compaction { focus }).await.map(|_| JobOutcome::Nothing)?);
            }
            "/rewind" => {
                let (flags, words): (Vec<_>, Vec<_>) = rest.split_whitespace().partition(|word| word.starts_with("--"));
                if let Some(unknown) = flags.iter().find(|flag| !["--force", "--partial"].contains(flag)) {
                    anyhow::bail!("there is no {unknown}; /rewind takes --force and --partial");
                }
                let turn = match &*words.join(" ") {
                    "undo" => None,
                    "" => Some(self.last_turn.context("there is no turn to undo")?),
                    number => Some(number.parse().context("give a turn's number, from 1")?),
                };
                let force = flags.contains(&"--force");
                let partial = flags.contains(&"--partial");
                let asked = Rewind { turn, undo: turn.is_none(), dry_run: false, force, partial };
                let undone = client.rewind(id()?, &asked).await?;
                let files = undone
                    .changes
                    .iter()
                    .map(|change| format!("{} {}", changes::verb(change, changes::UNDONE_VERBS), change.path));
                let refs = undone.refs.iter().map(changes::ref_undo_line);
                let lines: Vec<_> =
                    files.chain(refs).chain(undone.warnings.clone()).chain(changes::copy_lines(&undone)).collect();
                return Ok(JobOutcome::Rewound(text::lines(&lines.join("\n"), Default::default())));
            }
            "/diff" => {
                // Asked for first, so that it never names files that are newer than those shown.
                let tree = if has_worktree { client.change_diff(id()?).await.ok().map(|diff| diff.tree) } else { None };
                let diff = client.diff(id()?, &DiffQuery::default()).await?;
                let refs = diff.refs.iter().map(changes::ref_line);
                let notes: Vec<_> = refs.chain(changes::ignored_lines(&diff)).chain(diff.warnings).collect();
                let shown = diff.patch + &notes.join("\n");
                let lines = text::highlight_diff(if shown.is_empty() { "no file has changed" } else { &shown });
                return Ok(JobOutcome::Diff { lines, tree });
            }
            // Both only ask for it. The transcript shows what follows.
            "/merge" | "/pr" => {
                ensure!(["", "--force"].contains(&rest), "{name} takes only --force");
                ensure!(
                    has_worktree,
                    "{name} needs a session that has a worktree; `drover chat --worktree` begins one"
                );
                let force = !rest.is_empty();
                let tree = self.shown_tree.clone();
                if name == "/merge" {
                    client.queue_merge(id()?, &Merge { force, tree }).await?;
                } else {
                    client.open_pull_request(id()?, &NewPullRequest { force, tree }).await?;
                }
                return Ok(JobOutcome::ChangeRequested);
            }
            "/image" => return Ok(JobOutcome::Attached(read_image(rest)?)),
            // Only `/sessions` is left, since the other commands need no server and never become jobs.
            _ => return Ok(JobOutcome::Sessions(client.sessions(&SessionQuery::default()).await?.items)),
        }
        Ok(match &self.session {
            Some(session) => JobOutcome::Opened(client.update_session(&session.id, &patch).await?.into()),
            None => {
                let new = self.new_session;
                JobOutcome::NewSessionSettings(
                    NewSession {
                        model: patch.model.or(new.model),
                        mode: patch.mode.or(new.mode),
                        effort: patch.effort.or(new.effort),
                        ..new
                    }
                    .into(),
                )
            }
        })
    }

    /// Refuses a lone `/word` that names no command, since a typing error is not worth a turn.
    async fn check_command(&self, client: &Client, text: &str) -> Result<()> {
        let Some(name) = text.trim_end().strip_prefix('/') else { return Ok(()) };
        // An external agent may have commands of its own.
        let is_external = self.agent().is_some_and(|agent| agent != NATIVE);
        if is_external || !name.chars().all(char::is_alphabetic) {
            return Ok(());
        }
        let (known, is_complete) = self.commands_and_skills(client).await;
        ensure!(
            !is_complete || known.iter().any(|known| known.word[1..].to_lowercase() == name.to_lowercase()),
            "there is no command /{name}; type / to see them. To use this project's commands, run `drover policy trust`"
        );
        Ok(())
    }

    fn agent(&self) -> Option<&str> {
        match &self.session {
            Some(session) => Some(&session.agent),
            None => self.new_session.agent.as_deref(),
        }
    }

    fn model(&self) -> Option<&str> {
        self.session.as_ref().map_or(&self.new_session.model, |session| &session.model).as_deref()
    }

    fn cwd(&self) -> &str {
        self.session.as_ref().map_or(&self.new_session.cwd, |session| &session.cwd)
    }

    fn environment(&self) -> Option<&str> {
        match &self.session {
            Some(session) => Some(&session.environment),
            None => self.new_session.environment.as_deref(),
        }
    }

    /// The session's folder, if it is on this machine.
    fn local_folder(&self, client: &Client) -> Option<&str> {
        connect::is_local(client, self.environment()).then(|| self.cwd())
    }

    /// The completions for commands and skills, and whether all of them could be listed.
    async fn commands_and_skills(&self, client: &Client) -> (Vec<Completion>, bool) {
        let query = PlaceQuery {
            cwd: Some(self.cwd().to_owned()),
            environment: self.environment().map(str::to_owned),
            session_id: self.session.as_ref().map(|session| session.id.to_string()),
            ..PlaceQuery::default()
        };
        let commands = client.commands(&query).await;
        let skills = client.skills(&query).await;
        let is_complete = commands.is_ok() && skills.is_ok();
        let mut completions = Vec::new();
        for (name, description) in COMMANDS {
            completions.push(Completion { word: name.to_owned(), description: description.to_owned() });
        }
        for command in commands.map(|page| page.items).unwrap_or_default() {
            let word = format!("/{}", command.name.trim_start_matches('/'));
            completions.push(Completion { word, description: command.description });
        }
        for skill in skills.map(|list| list.items).unwrap_or_default() {
            completions.push(Completion { word: format!("${}", skill.name), description: skill.description });
        }
        (completions, is_complete)
    }

    /// All completions. What cannot be listed is left out, with no error.
    async fn completions(&self, client: &Client) -> Vec<Completion> {
        let (mut completions, _) = self.commands_and_skills(client).await;
        if let Some(folder) = self.local_folder(client).map(str::to_owned) {
            let files = tokio::task::spawn_blocking(move || file_completions(&folder)).await;
            completions.extend(files.unwrap_or_default());
        }
        completions
    }
}

/// The files and folders below `folder` that git does not ignore, each as `@path`.
fn file_completions(folder: &str) -> Vec<Completion> {
    let complete = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(folder).ok()?.to_str()?;
        Some(Completion { word: format!("@{path}"), description: String::new() })
    };
    // The first entry is the folder itself.
    ignore::Walk::new(folder).flatten().skip(1).take(MAX_FILES).filter_map(complete).collect()
}

fn read_image(written: &str) -> Result<Image> {
    const SIGNATURES: [&[u8]; 4] = [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"];
    let path = Path::new(written.trim_matches(['\'', '"']));
    ensure!(path.is_file(), "there is no file {written:?}");
    let bytes = read_file_or_stdin(path, MAX_IMAGE_MIB)?;
    ensure!(SIGNATURES.iter().any(|start| bytes.starts_with(start)), "{written} is no PNG, JPEG, GIF or WebP file");
    Ok(Image::from_base64(STANDARD.encode(bytes)))
}
