//! The *jobs* of the terminal app: what a typed line asks of the server. Each runs in a task of its own, so the screen
//! never waits.
//!
//! `NATIVE` names Drover's own agent. A message's `env_inherited` says that its `env` is this process's whole
//! environment, whose secrets sandboxed commands do not get.

use anyhow::{Context, Result, bail, ensure};
use drover_client::{
    Client,
    protocol::{
        Catalog, Compaction, DiffQuery, Image, InteractionId, LeaveReason, Merge, NATIVE, NewMessage, NewPullRequest,
        NewSession, PlaceQuery, Project, ProjectQuery, Resolution, Rewind, Session, SessionId, SessionPatch,
        SessionQuery,
    },
};

use super::{
    attachments::{read_image, typed_part},
    completion::{self, Completion},
    cost, diff, shell,
    text::{self, Lines, printable},
};
use crate::{changes, connect, variables, watch::ask};

pub enum Job {
    Send(Box<NewMessage>),
    /// Changes the session's settings or title. With no session, it changes those of the next one.
    Update(Box<SessionPatch>),
    /// With a focus, which may be empty.
    Compact(String),
    /// With the arguments as they were typed.
    Rewind(String),
    Diff,
    Merge {
        force: bool,
    },
    PullRequest {
        force: bool,
    },
    /// Reads the image at this path.
    Attach(String),
    /// Adds up the cost of the session and of these descendants.
    Cost(Vec<SessionId>),
    /// The user's own `!COMMAND`.
    Shell(String),
    /// An answer to an approval, a question or a form.
    Resolve(InteractionId, Resolution),
    /// Switches to this session.
    Open(SessionId),
    /// Ends a session for its hooks, since another has taken its place.
    Leave(SessionId, LeaveReason),
    /// Asks for the mode and the model that a new session would get.
    ReadProject,
    ListCommands,
    ListFiles,
    ListModels,
    ListSessions,
}

/// What a job has led to.
pub enum JobOutcome {
    Nothing,
    /// A message has reached this session, which it may have started.
    Sent(Box<Session>),
    /// `session` is the open one with its new settings, if there is one.
    Updated {
        patch: Box<SessionPatch>,
        session: Option<Box<Session>>,
    },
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
    Attached(Image),
    Cost(String),
    ShellOutput {
        command: String,
        output: String,
    },
    Project(Box<Project>),
    Commands(Vec<Completion>),
    Files(Vec<Completion>),
    Models(Catalog),
    Sessions(Vec<Session>),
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
        let client = &connect::client().await?;
        Ok(match job {
            Job::Send(message) => JobOutcome::Sent(self.send(client, *message).await?.into()),
            Job::Update(patch) => {
                let session = match &self.session {
                    Some(session) => Some(client.update_session(&session.id, &patch).await?.into()),
                    None => None,
                };
                JobOutcome::Updated { patch, session }
            }
            Job::Compact(focus) => {
                let focus = Some(focus).filter(|focus| !focus.is_empty());
                client.compact(self.id()?, &Compaction { focus }).await?;
                JobOutcome::Nothing
            }
            Job::Rewind(arguments) => JobOutcome::Rewound(self.rewind(client, &arguments).await?),
            Job::Diff => self.diff(client).await?,
            // These two only ask for it. The transcript shows what follows.
            Job::Merge { force } => {
                let merge = Merge { force, tree: self.shown_tree.clone() };
                client.queue_merge(self.id_with_worktree("/merge")?, &merge).await?;
                JobOutcome::ChangeRequested
            }
            Job::PullRequest { force } => {
                let request = NewPullRequest { force, tree: self.shown_tree.clone() };
                client.open_pull_request(self.id_with_worktree("/pr")?, &request).await?;
                JobOutcome::ChangeRequested
            }
            Job::Attach(path) => JobOutcome::Attached(read_image(&path)?),
            Job::Cost(mut sessions) => {
                let has_children = !sessions.is_empty();
                sessions.extend(self.session.map(|session| session.id));
                JobOutcome::Cost(cost::report(&cost::by_model(client, &sessions).await?, has_children))
            }
            Job::Shell(command) => {
                let folder = self.local_folder(client);
                let folder =
                    folder.context("cannot run a !command, because this session's folder is on another machine")?;
                JobOutcome::ShellOutput { output: shell::run(&command, folder).await?, command }
            }
            Job::Resolve(id, resolution) => {
                JobOutcome::Answered(ask::answer_summary(&client.resolve(&id, &resolution).await?))
            }
            Job::Open(id) => JobOutcome::Opened(client.session(&id).await?.into()),
            Job::Leave(id, reason) => {
                // The session may have been deleted. Its hooks' warnings are in its own transcript.
                drop(client.leave(&id, reason).await);
                JobOutcome::Nothing
            }
            // Nobody has asked for the next three, so their failures are not shown.
            Job::ReadProject => {
                let project = connect::project_of(client, &self.new_session).await;
                project.map_or(JobOutcome::Nothing, |project| JobOutcome::Project(project.into()))
            }
            Job::ListCommands => {
                let listed = completion::commands_and_skills(client, &self.place()).await;
                listed.map_or(JobOutcome::Nothing, JobOutcome::Commands)
            }
            Job::ListFiles => {
                let folder = self.local_folder(client).map(str::to_owned);
                let files = tokio::task::spawn_blocking(|| folder.map(|folder| completion::files(&folder))).await;
                JobOutcome::Files(files.ok().flatten().unwrap_or_default())
            }
            Job::ListModels => JobOutcome::Models(client.models().await?),
            Job::ListSessions => JobOutcome::Sessions(self.sessions(client).await?),
        })
    }

    async fn send(&self, client: &Client, mut message: NewMessage) -> Result<Session> {
        self.check_command(client, &message.text).await?;
        // The checks fail if this process has another address for the model's provider, as in `OPENAI_BASE_URL`, which
        // the server lacks.
        let session = match &self.session {
            Some(session) => {
                connect::check_session_address(client, self.agent(), session.model.as_deref()).await?;
                session.clone()
            }
            None => {
                connect::check_new_session_address(client, &self.new_session).await?;
                client.create_session(&self.new_session.clone().with_topic(&message.text)).await?
            }
        };
        // It is `None` if the session runs on another machine.
        message.env = variables::for_environment(client, &session.environment);
        message.env_inherited = message.env.is_some();
        if let Err(error) = client.send_message(&session.id, &message).await {
            // An error with a code is the server's refusal, so a new session is sure to be empty.
            if self.session.is_none() && error.code().is_some() {
                drop(client.delete_session(&session.id).await);
            }
            return Err(error.into());
        }
        Ok(session)
    }

    /// Refuses a lone `/word` that names no command, since a typing error is not worth a turn.
    async fn check_command(&self, client: &Client, text: &str) -> Result<()> {
        let Some(name) = typed_part(text).trim_end().strip_prefix('/') else { return Ok(()) };
        // An external agent may have commands of its own.
        let is_external = self.agent().is_some_and(|agent| agent != NATIVE);
        if is_external || !name.chars().all(char::is_alphabetic) {
            return Ok(());
        }
        let Ok(own) = completion::commands_and_skills(client, &self.place()).await else { return Ok(()) };
        if completion::has_name(&own, name) {
            return Ok(());
        }
        let query = ProjectQuery { cwd: self.cwd().to_owned(), environment: self.environment().map(str::to_owned) };
        let advice = if client.project(&query).await.is_ok_and(|project| project.trust.is_some() && !project.trusted) {
            ". To use this project's commands, run `drover policy trust`"
        } else {
            ""
        };
        bail!("there is no command /{name}; type / to see them{advice}")
    }

    /// Rewinds, and says what that has changed and left.
    async fn rewind(&self, client: &Client, arguments: &str) -> Result<Lines> {
        let (flags, words): (Vec<_>, Vec<_>) = arguments.split_whitespace().partition(|word| word.starts_with("--"));
        if let Some(unknown) = flags.iter().find(|flag| !["--force", "--partial"].contains(flag)) {
            bail!("unknown flag {unknown}; /rewind takes --force and --partial");
        }
        let turn = match &*words.join(" ") {
            "undo" => None,
            "" => Some(self.last_turn.context("there is no turn to undo")?),
            number => Some(number.parse().ok().context("/rewind takes a turn's number, from 1, or the word undo")?),
        };
        let force = flags.contains(&"--force");
        let partial = flags.contains(&"--partial");
        let asked = Rewind { turn, undo: turn.is_none(), dry_run: false, force, partial };
        let undone = client.rewind(self.id()?, &asked).await?;
        let files = undone
            .changes
            .iter()
            .map(|change| format!("{} {}", changes::verb(change, changes::UNDONE_VERBS), change.path));
        let refs = undone.refs.iter().map(changes::ref_undo_line);
        let lines: Vec<_> =
            files.chain(refs).chain(undone.warnings.clone()).chain(changes::copy_lines(&undone)).collect();
        Ok(text::lines(&lines.join("\n"), Default::default()))
    }

    async fn diff(&self, client: &Client) -> Result<JobOutcome> {
        let id = self.id()?;
        // Asked for first, so that it never names files that are newer than those shown.
        let tree = if self.has_worktree() { client.change_diff(id).await.ok().map(|diff| diff.tree) } else { None };
        let changed = client.diff(id, &DiffQuery::default()).await?;
        let mut lines = diff::highlight(&printable(&changed.patch));
        let refs = changed.refs.iter().map(changes::ref_line);
        let notes: Vec<_> = refs.chain(changes::ignored_lines(&changed)).chain(changed.warnings.clone()).collect();
        lines.extend(text::lines(&notes.join("\n"), Default::default()));
        if lines.is_empty() {
            lines.push("no file has changed".into());
        }
        Ok(JobOutcome::Diff { lines, tree })
    }

    /// The latest sessions: first those of the app's folder, then the open one's children, then all others.
    async fn sessions(&self, client: &Client) -> Result<Vec<Session>> {
        // The parent "none" leaves out child sessions.
        let top = SessionQuery { parent_id: Some("none".into()), ..SessionQuery::default() };
        let mut queries = vec![SessionQuery { cwd: Some(self.new_session.cwd.clone()), ..top }];
        if let Some(open) = &self.session {
            queries.push(SessionQuery { parent_id: Some(open.id.to_string()), ..SessionQuery::default() });
        }
        queries.push(SessionQuery::default());
        let mut sessions: Vec<Session> = Vec::new();
        for query in queries {
            let mut page = match client.sessions(&query).await {
                Ok(page) => page.items,
                // The open session has been deleted.
                Err(error) if error.code() == Some("not_found") => continue,
                Err(error) => return Err(error.into()),
            };
            page.retain(|listed| !sessions.iter().any(|known| known.id == listed.id));
            sessions.extend(page);
        }
        Ok(sessions)
    }

    fn id(&self) -> Result<&SessionId> {
        self.session.as_ref().map(|session| &session.id).context("there is no session yet; send a message first")
    }

    fn has_worktree(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.worktree.is_some())
    }

    fn id_with_worktree(&self, command: &str) -> Result<&SessionId> {
        ensure!(
            self.has_worktree(),
            "{command} needs a session that has a worktree; start one with `drover --worktree`"
        );
        self.id()
    }

    fn agent(&self) -> Option<&str> {
        match &self.session {
            Some(session) => Some(&session.agent),
            None => self.new_session.agent.as_deref(),
        }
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

    fn place(&self) -> PlaceQuery {
        PlaceQuery {
            cwd: Some(self.cwd().to_owned()),
            environment: self.environment().map(str::to_owned),
            session_id: self.session.as_ref().map(|session| session.id.to_string()),
            ..PlaceQuery::default()
        }
    }
}
