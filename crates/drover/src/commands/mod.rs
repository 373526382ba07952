//! The subcommands. Each module holds its own flags, from which help and completions are made.

mod agents;
mod attach;
mod changes;
mod devices;
mod diff;
mod doctor;
mod env;
mod executor;
mod inbox;
mod keys;
mod mcp;
mod merge;
mod models;
mod notify;
mod plugins;
mod policy;
mod processes;
mod run;
mod schedule;
mod secrets;
mod serve;
mod service;
mod sessions;
mod skills;
mod status;
mod store;
mod undo;
mod usage;
mod workflow;

use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

use crate::{exit::Exit, flags::folders::SessionChoice, screen::Format};

/// Runs coding agents while nobody watches.
#[derive(Parser)]
#[command(name = "drover", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Chat with an agent (the default)
    Chat(crate::tui::ChatCommand),
    /// Give an agent a task, and watch it work
    Run(Box<run::Run>),
    /// Watch a session's latest turn; Ctrl-C leaves it running
    Attach(attach::Attach),
    /// List, search, change, export and delete sessions
    Sessions(sessions::Sessions),
    /// List what waits for a person, or show one item whole
    Inbox(inbox::Inbox),
    /// Allow what an agent asks to do
    Allow(inbox::Allow),
    /// Refuse what an agent asks to do; its turn goes on
    Deny(inbox::Deny),
    /// Answer a question, or fill in a form
    Answer(inbox::AnswerCommand),
    /// Have a task or a workflow run later, again and again, or on a webhook
    #[command(visible_alias = "schedules")]
    Schedule(schedule::Schedules),
    /// Check, run and follow workflows
    #[command(subcommand, visible_alias = "workflows")]
    Workflow(workflow::Workflows),
    /// Show a session's file changes
    Diff(diff::Diff),
    /// Undo a session's turns, in the conversation and in the files
    Rewind(undo::Rewind),
    /// Make a session that begins with another's conversation, and print its id
    Fork(undo::Fork),
    /// List the work in worktrees, or show one change with its proof
    Changes(changes::Changes),
    /// Run a change's check again
    Check(changes::Check),
    /// Open or update a change's pull request, and print its address
    Pr(changes::PullRequest),
    /// Merge a session's worktree into the branch that it came from
    Merge(merge::Merge),
    /// Throw a session's worktree away
    Discard {
        #[command(flatten)]
        which: SessionChoice,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove the checkpoints, blobs, worktrees and sessions that have outlived their retention
    Gc(Format),
    /// List, change and try the rules for what agents may do
    Policy(policy::Policy),
    /// Add, test and remove the machines that agents work on
    Env(env::Env),
    /// List, show, check, begin and add skills
    Skills(skills::Skills),
    /// List the slash commands that a message may begin with
    Commands(skills::Commands),
    /// Add, try and sign in to MCP servers, or be one
    Mcp(mcp::Mcp),
    /// Install, upgrade and remove plugins
    Plugins(plugins::Plugins),
    /// Reach a server that a session has started in its sandbox
    Forward(env::Forward),
    /// List the commands that agents are running, and what they left behind
    Ps(Format),
    /// End a command from `ps`, with all its descendants
    Kill { id: String },
    /// List the agents, and whether each is installed
    Agents(agents::Agents),
    /// Be an ACP agent on stdio, through which an editor drives sessions
    Acp(crate::acp::Acp),
    /// List the models with their limits and prices, or update those
    Models(models::Models),
    /// Show tokens, cost and latency
    Usage(usage::Usage),
    /// Store providers' keys, encrypted
    Secrets(secrets::Secrets),
    /// Make and revoke keys for the gateway
    Keys(keys::Keys),
    /// Open the web app, signed in
    Open(devices::Open),
    /// Show a code that lets a phone or another browser in
    Pair(devices::Pair),
    /// List, rotate and revoke the devices that are in, or set a password for them
    Devices(devices::Devices),
    /// List, test and quieten the channels that reach people
    Notify(notify::Notify),
    /// Run the server in the foreground
    Serve(serve::Serve),
    /// Keep the server running with systemd
    #[command(subcommand)]
    Service(service::Service),
    /// Say how the server is
    Status(Format),
    /// List the servers that share a PostgreSQL store
    Nodes(Format),
    /// Move, back up and check the store
    #[command(subcommand)]
    Store(store::Store),
    /// Stop the server; open turns go on at its next start
    Stop {
        /// End the agents' commands too
        #[arg(long)]
        all: bool,
    },
    /// Check the installation, and list this project's instructions, hooks, skills and servers
    Doctor(doctor::Doctor),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    /// Let a server reach this machine over WebSocket
    Executor(executor::Executor),
}

impl Command {
    /// Builds the tokio runtime for this command. Only a server has work for more than one thread.
    pub fn runtime(&self) -> io::Result<Runtime> {
        let mut builder = match self {
            Self::Serve(serve) => {
                // This detaches a background server from its terminal, which must happen before any thread exists.
                serve.prepare();
                server_runtime()
            }
            // With `--no-daemon`, this process may be the server too.
            Self::Run(run) if run.no_daemon => server_runtime(),
            _ => Builder::new_current_thread(),
        };
        builder.enable_all().build()
    }

    pub async fn run(self) -> Result<Exit> {
        match self {
            Self::Run(run) => return run.run().await,
            Self::Attach(attach) => return attach.run().await,
            Self::Status(format) => return status::status(format).await,
            Self::Doctor(doctor) => return doctor.run().await,
            Self::Notify(notify) => return notify.run().await,
            Self::Policy(policy) => return policy.run().await,
            Self::Workflow(workflows) => return workflows.run().await,
            Self::Store(store) => return store.run().await,
            Self::Check(check) => return check.run().await,
            Self::Pr(pull_request) => return pull_request.run().await,
            Self::Merge(merge) => return merge.run().await,
            Self::Discard { which, yes } => return merge::discard(which, yes).await,
            Self::Nodes(format) => store::nodes(format).await,
            Self::Chat(chat) => chat.run().await,
            Self::Schedule(schedules) => schedules.run().await,
            Self::Diff(diff) => diff.run().await,
            Self::Rewind(rewind) => rewind.run().await,
            Self::Fork(fork) => fork.run().await,
            Self::Changes(changes) => changes.run().await,
            Self::Gc(format) => undo::collect_garbage(format).await,
            Self::Agents(agents) => agents.run().await,
            Self::Acp(acp) => acp.run().await,
            Self::Env(env) => env.run().await,
            Self::Skills(skills) => skills.run().await,
            Self::Commands(commands) => commands.run().await,
            Self::Mcp(mcp) => mcp.run().await,
            Self::Plugins(plugins) => plugins.run().await,
            Self::Forward(forward) => forward.run().await,
            Self::Sessions(sessions) => sessions.run().await,
            Self::Inbox(inbox) => inbox.run().await,
            Self::Allow(allow) => allow.run().await,
            Self::Deny(deny) => deny.run().await,
            Self::Answer(answer) => answer.run().await,
            Self::Ps(format) => processes::list(format).await,
            Self::Kill { id } => processes::kill(&id).await,
            Self::Stop { all } => processes::stop(all).await,
            Self::Models(models) => models.run().await,
            Self::Usage(usage) => usage.run().await,
            Self::Secrets(secrets) => secrets.run().await,
            Self::Keys(keys) => keys.run().await,
            Self::Open(open) => open.run().await,
            Self::Pair(pair) => pair.run().await,
            Self::Devices(devices) => devices.run().await,
            Self::Serve(serve) => serve.run().await,
            Self::Service(service) => service.run().await,
            Self::Man { folder } => Ok(clap_mangen::generate_to(Arguments::command(), folder)?),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "drover", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Executor(executor) => executor.run().await,
        }
        .map(|()| Exit::Done)
    }
}

/// A runtime on half of the cores, which leaves the rest to the store and to the agents' commands. A server mostly waits,
/// and each further thread costs a wake-up at every hand-over.
fn server_runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    builder
}
