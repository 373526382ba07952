//! `drover run`.
//!
//! A message's `env_inherited` says that its `env` is this process's whole environment, whose secrets sandboxed
//! commands do not get. The server's `model_note` says how it chose the default model, or why there is none.
//!
//! `client.home()` is Drover's home on this machine, and `None` if the server was given by its address. A followed turn
//! `is_own` if Ctrl-C interrupts it; otherwise the command only watches.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Args;
use drover_client::{
    Client,
    protocol::{
        Budget, ChangeQuery, ChangeStatus, Effort, Image, Mode, NewMessage, NewPullRequest, NewSession, Session,
        SessionPatch,
    },
};
use drover_server::{Server, StartError};

use super::serve;
use crate::{
    connect,
    exit::{Exit, usage_error},
    first_run::{self, Wanted},
    flags::{
        folders::{self, FolderFlags},
        limits::LimitFlags,
        values::{parse_choice, parse_seconds},
        worktree::WorktreeFlags,
    },
    input::{read_file_or_stdin, read_stdin},
    screen, variables,
    watch::{Followed, WatchFlags, goal::Goal},
};

const MAX_STDIN_MIB: u64 = 1;
const MAX_IMAGE_MIB: u64 = 5;
/// How long to wait for stdin before saying so, since a person may think that the command hangs.
const STDIN_NOTICE_DELAY: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  drover run \"Fix the failing test\"     Run a task, and watch it
  drover run --continue \"Now add docs\"  Continue this folder's latest session
  drover run --pr \"Add a search\"        Work on a new branch, and open a pull request

In a script or in CI, where nobody can answer:
  drover run --deny-asks --deny 'command git push *' --budget-usd 2 --max-steps 50 \"Fix the tests\"

Exit codes: 0 done, 1 failed or at a limit, 2 wrong arguments or settings, 3 waiting for an answer, 130 interrupted";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("reviewer").multiple(true))]
#[command(group = clap::ArgGroup::new("earlier").conflicts_with_all(["worktree", "base"]))]
pub struct Run {
    /// The task. Piped input is added to it, or is the task if there is none
    prompt: Vec<String>,
    #[command(flatten)]
    location: FolderFlags,
    /// The model to use: provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    /// The agent to use: native, codex, claude, or another that `drover agents` lists
    #[arg(long, conflicts_with = "earlier")]
    agent: Option<String>,
    #[command(flatten)]
    worktree: WorktreeFlags,
    /// Also work in this folder on another machine (see `drover env`)
    #[arg(long, value_name = "ENV:DIR", conflicts_with = "earlier")]
    also: Vec<String>,
    /// Also take skills from this folder
    #[arg(long, value_name = "[ENV:]DIR")]
    root: Vec<String>,
    /// What the agent may do without approval: read-only, plan, ask, auto or full
    #[arg(long, value_parser = parse_choice::<Mode>)]
    mode: Option<Mode>,
    /// How much the model reasons: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_parser = parse_choice::<Effort>)]
    effort: Option<Effort>,
    /// Continue this folder's latest session
    #[arg(long = "continue", group = "earlier", conflicts_with = "env")]
    latest: bool,
    /// Continue this session. With -C, also move it to that folder
    #[arg(long, value_name = "ID", group = "earlier", conflicts_with = "env")]
    session: Option<String>,
    /// If the session is working, wait until it has finished instead of adding the task to its turn
    #[arg(long, requires = "earlier")]
    queue: bool,
    /// The session's title, instead of a generated one
    #[arg(long)]
    title: Option<String>,
    /// Give the agent only these tools, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Let the agent work in this folder too
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// Attach a PNG, JPEG, GIF or WebP file
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Require an answer in JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Run this command when the agent is done, and send the agent back to work if it fails
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// Have a second agent review the work, and send the first back if it finds faults
    #[arg(long, group = "reviewer")]
    review: bool,
    /// Have a reviewer judge the requests of child sessions before you are asked
    #[arg(long, group = "reviewer")]
    screen: bool,
    /// The reviewer's agent [default: the session's]
    #[arg(long, value_name = "AGENT", requires = "reviewer")]
    review_agent: Option<String>,
    /// The reviewer's model [default: the session's]
    #[arg(long, value_name = "MODEL", requires = "reviewer")]
    review_model: Option<String>,
    /// How often --verify and --review may send the agent back to work before the turn fails [default: 3]
    #[arg(long)]
    rounds: Option<u32>,
    /// Fail the turn after this long, as in 90s, 15m or 2h
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
    timeout: Option<u32>,
    /// Print the session's id and leave it running
    #[arg(long, conflicts_with_all = ["wait", "no_daemon"])]
    detach: bool,
    /// If no server is running, run one inside this command instead of in the background
    #[arg(long)]
    pub no_daemon: bool,
    #[command(flatten)]
    watch: WatchFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Run {
    pub async fn run(self) -> Result<Exit> {
        let message = self.message().await?;
        let client = Client::from_env()?;
        let home = match client.home() {
            Some(home) if self.no_daemon => home,
            _ => return self.send_and_watch(&connect::client().await?, message).await,
        };
        // Unless it is asked for, the log would only clutter the turn's output.
        if crate::logging::is_requested() {
            crate::logging::start(None)?;
        }
        let leave_when_idle = false;
        let server = match Server::start(serve::options(home, None, leave_when_idle)?).await {
            // Another server holds the home's lock, so that one is used.
            Err(StartError::Locked(_)) => return self.send_and_watch(&connect::client().await?, message).await,
            started => started?,
        };
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let mut served = tokio::spawn(server.run(async { drop(stopped.await) }));
        let exit = tokio::select! {
            exit = self.send_and_watch(&client, message) => exit,
            _ = &mut served => anyhow::bail!("the server was stopped; the turn will continue when it starts again"),
        };
        let is_needed = is_server_needed(&client).await;
        drop(stop);
        served.await?;
        if is_needed {
            screen::note("there are other turns, schedules or pull requests, so a background server takes over");
            connect::client().await?;
        }
        exit
    }

    async fn message(&self) -> Result<NewMessage> {
        let mut text = self.prompt.join(" ");
        if !io::stdin().is_terminal() {
            let mut piped = tokio::task::spawn_blocking(|| read_stdin(MAX_STDIN_MIB));
            let piped = match tokio::time::timeout(STDIN_NOTICE_DELAY, &mut piped).await {
                Ok(piped) => piped,
                Err(_) => {
                    screen::note("waiting for stdin to end; if there is no input, add </dev/null");
                    piped.await
                }
            }??;
            let parts = [if text == "-" { "" } else { &text }, piped.trim_end()];
            text = parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
        }
        if text.trim().is_empty() && self.image.is_empty() {
            return Err(usage_error("there is no task; give it as an argument, or pipe it in"));
        }
        let image = |path: &PathBuf| Ok(Image::from_base64(STANDARD.encode(read_file_or_stdin(path, MAX_IMAGE_MIB)?)));
        let schema = |path: &PathBuf| {
            drover_config::read_document(&read_file_or_stdin(path, MAX_STDIN_MIB)?, false)
                .map_err(|why| usage_error(format!("{}: {why}", path.display())))
        };
        let reviewer =
            || drover_client::protocol::Reviewer { agent: self.review_agent.clone(), model: self.review_model.clone() };
        Ok(NewMessage {
            verify: self.verify.clone(),
            review: self.review.then(reviewer),
            screen: self.screen.then(reviewer),
            rounds: self.rounds,
            timeout_seconds: self.timeout,
            output_schema: self.output_schema.as_ref().map(schema).transpose()?,
            text,
            // The server would queue a message with limits in any case.
            queue: self.queue || self.limits.limits().is_some(),
            images: self.image.iter().map(image).collect::<Result<_>>()?,
            env: None,
            env_inherited: false,
            limits: self.limits.limits(),
        })
    }

    async fn send_and_watch(self, client: &Client, mut message: NewMessage) -> Result<Exit> {
        let earlier = self.earlier_session(client).await?;
        self.check_model(client, earlier.as_ref(), &message).await?;
        let is_new = earlier.is_none();
        if self.worktree.pr && earlier.as_ref().is_some_and(|session| session.worktree.is_none()) {
            return Err(usage_error(
                "--pr needs a session that has a worktree; to create one, run `drover run --pr TASK`",
            ));
        }
        let session = match earlier {
            Some(session) => {
                client.update_session(&session.id, &self.settings_patch(client, Some(&session.environment))?).await?
            }
            None => client.create_session(&self.new_session(client)?.with_topic(&message.text)).await?,
        };
        if let Some(worktree) = &session.worktree
            && is_new
        {
            screen::note(format_args!("working in {}, on the branch {}", worktree.path, worktree.branch));
        }
        message.env = variables::for_environment(client, &session.environment);
        message.env_inherited = message.env.is_some();
        let interrupts = crate::watch::ctrl_c_signals()?;
        let accepted = match client.send_message(&session.id, &message).await {
            Ok(accepted) => accepted,
            Err(refused) => {
                // An error with a code is the server's refusal, so the new session is sure to be empty.
                if is_new && refused.code().is_some() {
                    drop(client.delete_session(&session.id).await);
                }
                return Err(refused.into());
            }
        };
        let has_requested = self.worktree.pr && !is_new;
        if has_requested {
            let asked = client.open_pull_request(&session.id, &NewPullRequest::default()).await;
            asked.context("the task was sent and its turn continues, but no pull request will be opened")?;
        }
        if self.detach {
            if self.watch.json { screen::print_json(&session) } else { screen::print(&session.id) }?;
            return Ok(Exit::Done);
        }
        let id = session.id.clone();
        let target = Followed {
            goal: if has_requested { Goal::TurnAndPullRequest } else { Goal::of_turn(&session) },
            has_requested,
            session,
            after: accepted.after,
            message: Some(accepted.id),
            queued: message.queue && !is_new,
            is_own: true,
        };
        let exit = self.watch.follow_turn(client, target, interrupts).await;
        crate::leave::leave(client, &id, drover_client::protocol::LeaveReason::Other).await;
        exit
    }

    /// Refuses a turn that is sure to fail because a setting is missing or wrong, and warns of any other problems.
    async fn check_model(&self, client: &Client, earlier: Option<&Session>, message: &NewMessage) -> Result<()> {
        let model = match earlier {
            Some(session) => self.model.clone().or(session.model.clone()),
            None => connect::new_session_model(client, &self.new_session(client)?).await,
        };
        let wanted = Wanted {
            agent: earlier.map(|session| &session.agent).or(self.agent.as_ref()).map(String::as_str),
            model: model.as_deref(),
        };
        let may_ask = !self.watch.json && !self.limits.deny_asks;
        let status = first_run::require_model(client, wanted, may_ask).await?;
        if client.home().is_none() {
            connect::warn_of_version_mismatch(&status.version);
        }
        status.settings.iter().flat_map(|section| &section.errors).for_each(screen::warn);
        let Some(model) = wanted.model.or(status.model.as_deref()).filter(|_| wanted.needs_model(&status)) else {
            return Ok(());
        };
        // These are the API keys that are set in this process, but not in the server's.
        if let Some(missing_keys) = connect::keys_missing_on_server(&status) {
            screen::warn(missing_keys);
        }
        if let (None, Some(note)) = (wanted.model, &status.model_note) {
            screen::note(note);
        }
        // Fails if this process has another address for the provider, as in `OPENAI_BASE_URL`, and the server lacks it.
        connect::check_address(client, &status, model).await?;
        match &message.limits {
            Some(limits) => check_budget(client, limits.budget, model).await,
            None => Ok(()),
        }
    }

    /// The session that `--session` or `--continue` names.
    async fn earlier_session(&self, client: &Client) -> Result<Option<Session>> {
        Ok(match &self.session {
            Some(id) => Some(client.session(&id.as_str().into()).await?),
            None if self.latest => {
                Some(folders::latest_session(client, self.location.cwd(client, None)?, |_| true).await?)
            }
            None => None,
        })
    }

    fn new_session(&self, client: &Client) -> Result<NewSession> {
        let environment = self.location.env.as_deref();
        let SessionPatch { title, model, mode, effort, allowed_tools, add_dirs, roots, .. } =
            self.settings_patch(client, environment)?;
        Ok(NewSession {
            agent: self.agent.clone(),
            environment: self.location.env.clone(),
            // The worktree is made with the caller's git.
            env: (self.worktree.wants_worktree() && connect::is_local(client, environment)).then(variables::all),
            env_inherited: true,
            add_dirs: add_dirs.unwrap_or_default(),
            environments: self
                .also
                .iter()
                .map(|written| folders::parse_qualified_folder(client, written))
                .collect::<Result<_>>()?,
            roots: roots.unwrap_or_default(),
            title,
            model,
            mode,
            effort,
            allowed_tools,
            ..self.worktree.session(self.location.cwd(client, environment)?)
        })
    }

    /// The session's settings that the flags give. Folders are resolved in `environment`.
    fn settings_patch(&self, client: &Client, environment: Option<&str>) -> Result<SessionPatch> {
        let names = |tools: &Vec<String>| {
            tools.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
        };
        let folder = |path: &PathBuf| folders::server_path(client, environment, path);
        let folders = self.add_dir.iter().map(folder).collect::<Result<Vec<_>>>()?;
        let roots = self
            .root
            .iter()
            .map(|written| folders::parse_qualified_folder(client, written))
            .collect::<Result<Vec<_>>>()?;
        Ok(SessionPatch {
            cwd: self.session.as_ref().and(self.location.folder.as_ref()).map(folder).transpose()?,
            title: self.title.clone(),
            model: self.model.clone(),
            mode: self.mode,
            effort: self.effort,
            allowed_tools: self.tools.as_ref().map(names),
            add_dirs: Some(folders).filter(|folders| !folders.is_empty()),
            roots: Some(roots).filter(|roots| !roots.is_empty()),
        })
    }
}

/// Whether a server has work left: a turn, a schedule, or a change that it is merging or following.
async fn is_server_needed(client: &Client) -> bool {
    if client.status().await.is_ok_and(|status| status.running + status.schedules > 0) {
        return true;
    }
    let query = ChangeQuery { open: Some(true), refresh: Some(false), ..ChangeQuery::default() };
    let open = crate::proof::all_changes(client, query).await.unwrap_or_default();
    open.iter().any(|change| change.status == ChangeStatus::Working || change.pull_request.is_some())
}

/// Refuses a budget that would count nothing: one in dollars alone, for a model with no price.
async fn check_budget(client: &Client, budget: Budget, model: &str) -> Result<()> {
    if budget.usd.is_none() || budget.tokens.is_some() {
        return Ok(());
    }
    match client.prices(&[model]).await?.items.into_iter().find(|known| known.price.is_none()) {
        Some(unpriced) => Err(usage_error(format!(
            "--budget-usd cannot count {0}, whose price is unknown; use --budget-tokens, or set the price with \
             `drover prices set {0} --input USD --output USD`",
            unpriced.model
        ))),
        None => Ok(()),
    }
}
