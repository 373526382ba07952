//! The subcommands. Each module holds its own flags, from which help and completions are made.

mod agents;
mod attach;
mod bots;
mod budgets;
mod changes;
mod devices;
mod diff;
mod doctor;
mod entries;
mod env;
mod executor;
mod forges;
mod help;
mod inbox;
mod keys;
mod mcp;
mod merge;
mod models;
mod notify;
mod plugins;
mod policy;
mod prices;
mod processes;
mod providers;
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

use std::{
    ffi::OsString,
    io::{self, Write},
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

use crate::{exit::Exit, flags::folders::SessionChoice, screen::Format};

/// Runs coding agents while nobody watches.
#[derive(Parser)]
#[command(name = "drover", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// Parses the command line. It exits after it has printed the help or an error.
    pub fn from_words(words: Vec<OsString>) -> Self {
        let matches = help::with_groups(Self::command()).get_matches_from(words);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Chat with an agent in the terminal (the default command)
    Chat(crate::tui::ChatCommand),
    /// Give an agent a task, and watch it work
    Run(Box<run::Run>),
    /// Watch a running session; Ctrl-C stops only the watching
    Attach(attach::Attach),
    /// List, search, change, export and delete sessions
    Sessions(sessions::Sessions),
    /// List the approvals, questions and changes that are waiting for you
    Inbox(inbox::Inbox),
    /// Allow what an agent asks to do
    Allow(inbox::Allow),
    /// Deny what an agent asks to do; it continues without that
    Deny(inbox::Deny),
    /// Answer a question, or fill in a form
    Answer(inbox::AnswerCommand),
    /// Run a task or a workflow later, repeatedly, or on a webhook
    #[command(visible_alias = "schedules")]
    Schedule(schedule::Schedules),
    /// List, check and run workflows, which are tasks in several steps
    #[command(subcommand, visible_alias = "workflows")]
    Workflow(workflow::Workflows),
    /// Show a session's file changes
    Diff(diff::Diff),
    /// Undo a session's turns, in the conversation and in the files
    Rewind(undo::Rewind),
    /// Copy a session's conversation into a new session
    Fork(undo::Fork),
    /// List the work that is ready for review, with the results of its checks
    Changes(changes::Changes),
    /// Run a change's tests (its --verify command) again
    Check(changes::Check),
    /// Open or update a change's pull request
    Pr(changes::PullRequest),
    /// Merge a change into the branch that it started from
    Merge(merge::Merge),
    /// Delete a change and its worktree
    Discard {
        #[command(flatten)]
        which: SessionChoice,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
    /// Free disk space: delete expired checkpoints, worktrees and sessions
    Gc(Format),
    /// List, change and test the rules for what agents may do
    Policy(policy::Policy),
    /// Add, test and remove the machines that agents work on
    Env(env::Env),
    /// List, create, install and remove skills
    Skills(skills::Skills),
    /// List the slash commands that you can use in a message
    Commands(skills::Commands),
    /// Add, test and sign in to MCP servers, or run Drover as one
    Mcp(mcp::Mcp),
    /// Install, upgrade and remove plugins
    Plugins(plugins::Plugins),
    /// Forward a local port to a server that runs in a session's sandbox
    Forward(env::Forward),
    /// List the commands and background processes that agents are running
    Ps(Format),
    /// Stop a command that `ps` lists, with all its child processes
    Kill {
        /// The id from `drover ps`
        id: String,
    },
    /// Choose what new sessions work with: an API key, a local server, Codex or Claude Code
    Setup,
    /// List the agents, or choose the default one
    Agents(agents::Agents),
    /// Connect an editor to Drover, over the Agent Client Protocol on stdio
    Acp(crate::acp::Acp),
    /// List the models with their limits and prices, or choose the default one
    Models(models::Models),
    /// List, add, change, test and remove model providers
    #[command(visible_alias = "provider")]
    Providers(providers::Providers),
    /// List, set and remove models' prices
    #[command(visible_alias = "price")]
    Prices(prices::Prices),
    /// List, set and remove limits on spending
    #[command(visible_alias = "budget")]
    Budgets(budgets::Budgets),
    /// Show tokens, cost and latency
    Usage(usage::Usage),
    /// Store API keys and other secrets, encrypted
    Secrets(secrets::Secrets),
    /// Manage the keys that other programs use to call models through Drover
    Keys(keys::Keys),
    /// Open the web app, signed in
    Open(devices::Open),
    /// Show a code that signs in a phone or another browser
    Pair(devices::Pair),
    /// List and sign out devices, or set a password for signing in
    Devices(devices::Devices),
    /// Add, test and mute the channels that notify you
    Notify(notify::Notify),
    /// Add, change and remove chat bots on Telegram and Slack
    Bots(bots::Bots),
    /// Connect GitHub, GitLab or Gitea, and start work from their issues
    Forges(forges::Forges),
    /// Run the server in the foreground
    Serve(serve::Serve),
    /// Keep the server running with systemd
    #[command(subcommand)]
    Service(service::Service),
    /// Show the server's status
    Status(Format),
    /// List the servers that share a PostgreSQL database
    Nodes(Format),
    /// Back up, check and move the database
    #[command(subcommand)]
    Store(store::Store),
    /// Stop the server; unfinished work continues when it starts again
    Stop {
        /// Also stop the commands that agents are running
        #[arg(long)]
        all: bool,
    },
    /// Check the installation, and list this project's instructions, hooks, skills and servers
    Doctor(doctor::Doctor),
    /// Print the completion script for a shell
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    /// Let a Drover server run agents on this machine, over WebSocket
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
            Self::Setup => crate::first_run::set_up().await,
            Self::Agents(agents) => agents.run().await,
            Self::Acp(acp) => acp.run().await,
            Self::Env(env) => env.run().await,
            Self::Bots(bots) => bots.run().await,
            Self::Forges(forges) => forges.run().await,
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
            Self::Providers(providers) => providers.run().await,
            Self::Prices(prices) => prices.run().await,
            Self::Budgets(budgets) => budgets.run().await,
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
