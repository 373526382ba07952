//! What a typed line asks for. Each is done apart from the screen, which so never waits for a server.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use drover_client::{
    Client,
    protocol::{
        Compaction, DiffQuery, Image, InteractionId, NATIVE, NewMessage, NewSession, PlaceQuery, Resolution, Rewind,
        Session, SessionId, SessionPatch, SessionQuery,
    },
};
use tokio::io::AsyncReadExt;

use super::text::{self, Lines};
use crate::{changes, connect, flags::values::choice, input::read, variables};

const MAX_IMAGE_MIB: u64 = 5;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MAX_FILES: usize = 20_000;
pub const COMMANDS: [(&str, &str); 12] = [
    ("/model", "PROVIDER/MODEL, from the next step"),
    ("/mode", "read-only, plan, ask, auto or full"),
    ("/effort", "none, minimal, low, medium or high"),
    ("/compact", "Summarise the conversation, perhaps with a focus"),
    (
        "/rewind",
        "Undo the last turn, or a numbered one and all after it; `undo` takes that back; also --force, --partial",
    ),
    ("/diff", "What the session has done to the files"),
    ("/image", "Attach a FILE to the next message"),
    ("/new", "Begin another session"),
    ("/sessions", "Switch to another"),
    ("/inbox", "All that waits for you"),
    ("/help", "The keys"),
    ("/quit", "Leave; the work goes on"),
];

pub enum Job {
    Send(NewMessage),
    Command(String, String),
    Shell(String),
    Resolve(InteractionId, Resolution),
    Open(SessionId),
    Words,
}

pub enum Done {
    Nothing,
    /// With a line that says which request got which answer.
    Answered(String),
    Show(Lines),
    Opened(Box<Session>),
    /// For the session that the first message will make.
    Planned(Box<NewSession>),
    Attached(Image),
    Ran(String),
    Sessions(Vec<Session>),
    Words(Vec<(String, String)>),
}

/// What a job needs to know of the chat.
pub struct Scene {
    pub session: Option<Session>,
    pub new: NewSession,
    pub last_turn: Option<u32>,
}

impl Scene {
    pub async fn work(self, job: Job) -> Result<Done> {
        let client = connect::client().await?;
        Ok(match job {
            Job::Send(mut message) => {
                self.check_command(&client, &message.text).await?;
                let session = match &self.session {
                    Some(session) => session.clone(),
                    None => client.create_session(&self.new).await?,
                };
                message.env = variables::for_environment(&client, &session.environment);
                message.env_inherited = message.env.is_some();
                client.send_message(&session.id, &message).await?;
                Done::Opened(session.into())
            }
            Job::Command(name, rest) => self.command(&client, &name, &rest).await?,
            Job::Shell(command) => Done::Ran(
                shell(&command, self.folder(&client).context("this session's folder is on another machine")?).await?,
            ),
            Job::Resolve(id, resolution) => {
                Done::Answered(crate::watch::ask::receipt(&client.resolve(&id, &resolution).await?))
            }
            Job::Open(id) => Done::Opened(client.session(&id).await?.into()),
            Job::Words => Done::Words(self.words(&client).await),
        })
    }

    async fn command(self, client: &Client, name: &str, rest: &str) -> Result<Done> {
        let id = || self.session.as_ref().map(|session| &session.id).context("there is no session yet");
        let (mut patch, unfit) = (SessionPatch::default(), |expected| anyhow::anyhow!("{name}: {expected}"));
        match name {
            "/model" if rest.is_empty() => {
                let known: Vec<_> = client.models().await?.items.into_iter().map(|model| model.id).collect();
                bail!("name a model, as in /model PROVIDER/MODEL. {}", known.join(", "));
            }
            "/model" => patch.model = Some(rest.to_owned()),
            "/mode" => patch.mode = Some(choice(rest).map_err(unfit)?),
            "/effort" => patch.effort = Some(choice(rest).map_err(unfit)?),
            "/compact" => {
                let focus = Some(rest.to_owned()).filter(|focus| !focus.is_empty());
                return Ok(client.compact(id()?, &Compaction { focus }).await.map(|_| Done::Nothing)?);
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
                let (force, partial) = (flags.contains(&"--force"), flags.contains(&"--partial"));
                let asked = Rewind { turn, undo: turn.is_none(), dry_run: false, force, partial };
                let undone = client.rewind(id()?, &asked).await?;
                let files = undone.changes.iter().map(|change| format!("put back {}", change.path));
                let refs = undone.refs.iter().map(changes::of_ref_undone);
                let lines: Vec<_> =
                    files.chain(refs).chain(undone.warnings.clone()).chain(changes::of_copies(&undone)).collect();
                return Ok(Done::Show(text::lines(&lines.join("\n"), Default::default())));
            }
            "/diff" => {
                let diff = client.diff(id()?, &DiffQuery::default()).await?;
                let refs = diff.refs.iter().map(changes::of_ref);
                let notes: Vec<_> = refs.chain(changes::of_ignored(&diff)).chain(diff.warnings).collect();
                let shown = diff.patch + &notes.join("\n");
                return Ok(Done::Show(text::diff(if shown.is_empty() { "no file has changed" } else { &shown })));
            }
            "/image" => {
                let path = Path::new(rest.trim_matches(['\'', '"']));
                ensure!(path.is_file(), "there is no file {rest:?}");
                let (bytes, starts): (_, [&[u8]; 4]) =
                    (read(path, MAX_IMAGE_MIB)?, [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"]);
                ensure!(
                    starts.iter().any(|start| bytes.starts_with(start)),
                    "{rest} is no PNG, JPEG, GIF or WebP file"
                );
                return Ok(Done::Attached(Image::from_base64(STANDARD.encode(bytes))));
            }
            _ => return Ok(Done::Sessions(client.sessions(&SessionQuery::default()).await?.items)),
        }
        Ok(match &self.session {
            Some(session) => Done::Opened(client.update_session(&session.id, &patch).await?.into()),
            None => {
                let new = self.new;
                Done::Planned(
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

    /// A lone `/word` that stands for nothing is a slip, and not worth a turn. An outside agent may know it.
    async fn check_command(&self, client: &Client, text: &str) -> Result<()> {
        let agent = self.session.as_ref().map(|session| &session.agent).or(self.new.agent.as_ref());
        let name = text.trim_end().strip_prefix('/').filter(|name| name.chars().all(char::is_alphabetic));
        let Some(name) = name.filter(|_| agent.is_none_or(|agent| agent == NATIVE)) else { return Ok(()) };
        let (known, is_whole) = self.commands_and_skills(client).await;
        ensure!(
            !is_whole || known.iter().any(|(word, _)| word[1..].to_lowercase() == name.to_lowercase()),
            "there is no command /{name}; type / to see them. A project's own count after `drover policy trust`"
        );
        Ok(())
    }

    fn place(&self) -> (&str, Option<&str>) {
        self.session.as_ref().map_or((&self.new.cwd, self.new.environment.as_deref()), |session| {
            (&session.cwd, Some(&session.environment))
        })
    }

    /// If it is on this machine.
    fn folder(&self, client: &Client) -> Option<&str> {
        let (cwd, environment) = self.place();
        connect::is_local(client, environment).then_some(cwd)
    }

    /// Also says whether all of them could be listed.
    async fn commands_and_skills(&self, client: &Client) -> (Vec<(String, String)>, bool) {
        let (cwd, environment) = self.place();
        let place = PlaceQuery {
            cwd: Some(cwd.to_owned()),
            environment: environment.map(str::to_owned),
            session_id: self.session.as_ref().map(|session| session.id.to_string()),
            ..PlaceQuery::default()
        };
        let mut words = COMMANDS.map(|(name, about)| (name.to_owned(), about.to_owned())).to_vec();
        let (commands, skills) = (client.commands(&place).await, client.skills(&place).await);
        let is_whole = commands.is_ok() && skills.is_ok();
        let commands = commands.into_iter().flat_map(|page| page.items);
        words.extend(
            commands.map(|command| (format!("/{}", command.name.trim_start_matches('/')), command.description)),
        );
        let skills = skills.into_iter().flat_map(|list| list.items);
        words.extend(skills.map(|skill| (format!("${}", skill.name), skill.description)));
        (words, is_whole)
    }

    /// What cannot be listed is only not completed.
    async fn words(&self, client: &Client) -> Vec<(String, String)> {
        let (mut words, _) = self.commands_and_skills(client).await;
        if let Some(folder) = self.folder(client).map(str::to_owned) {
            let walk = move || {
                let name =
                    |entry: ignore::DirEntry| Some(format!("@{}", entry.path().strip_prefix(&folder).ok()?.to_str()?));
                ignore::Walk::new(&folder)
                    .flatten()
                    .skip(1)
                    .take(MAX_FILES)
                    .filter_map(name)
                    .map(|name| (name, String::new()))
                    .collect::<Vec<_>>()
            };
            words.extend(tokio::task::spawn_blocking(walk).await.unwrap_or_default());
        }
        words
    }
}

/// It is the user's own, so neither the policy nor the sandbox has a say. Dropping this ends it.
async fn shell(command: &str, folder: &str) -> Result<String> {
    struct Group(Option<rustix::process::Pid>);
    impl Drop for Group {
        fn drop(&mut self) {
            self.0.inspect(|group| _ = rustix::process::kill_process_group(*group, rustix::process::Signal::KILL));
        }
    }

    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", &format!("exec 2>&1\n{command}")]).current_dir(folder).process_group(0);
    let mut child = shell
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start a shell")?;
    let mut group = Group(child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed())));
    let (mut output, mut pipe) = (Vec::new(), child.stdout.take().context("the shell has no output")?);
    (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
    let cut =
        if tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await? > 0 { "\n[The rest is left out.]" } else { "" };
    let status = child.wait().await?;
    group.0 = None;
    let failure = if status.success() { String::new() } else { format!("\n[{status}]") };
    Ok(format!("$ {command}\n{}{cut}{failure}", console::strip_ansi_codes(String::from_utf8_lossy(&output).trim_end())))
}
