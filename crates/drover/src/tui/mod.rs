//! The terminal app: a chat with one session at a time, through the public client alone.
//!
//! A *job* is a request to the server that a typed line leads to. The *prompt* is the interaction that is on the screen
//! to be answered.
//!
//! A prompt pauses before it takes keys, and after it is answered elsewhere. Its `deadline` is the end of that pause.
//! `keep_alive` starts another background server whenever one dies, and gives its warnings to a callback.
//!
//! `input.area` is the box that the user types in. `Job::ListCompletions` fetches what can be completed there. A
//! client's *patience* is how long it waits for a server that has gone away.

mod draw;
mod input;
mod jobs;
mod keys;
mod prompt;
mod shell;
mod status;
mod terminal;
mod text;
mod transcript;

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client, Updates,
    protocol::{EventData, Image, Interaction, InteractionId, LeaveReason, NewSession, Role, Session, Update},
};
use futures_util::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use self::{
    input::Input,
    jobs::{Job, JobContext, JobOutcome},
    keys::Choice,
    prompt::Prompt,
    status::Status,
    terminal::Terminal,
    transcript::Transcript,
};
use crate::{
    connect,
    exit::usage_error,
    flags::{folders, session::SessionFlags},
    leave::leave,
    screen::{self, ago, short_id},
};

const FRAME_INTERVAL: Duration = Duration::from_millis(16);
/// How long to wait, on leaving, for the last jobs to reach the server.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct ChatCommand {
    #[command(flatten)]
    session_flags: SessionFlags,
    /// Go on with this folder's latest session
    #[arg(long = "continue")]
    latest: bool,
    /// Go on with this session
    #[arg(long, value_name = "ID", conflicts_with = "latest")]
    session: Option<String>,
}

/// The whole state of the terminal app.
#[derive(Default)]
struct Chat {
    /// The settings of the session that the first message will make, unless one has been opened.
    new_session: NewSession,
    session: Option<Session>,
    transcript: Transcript,
    status: Status,
    /// Each model's id, with its context window in tokens.
    context_windows: Vec<(String, u64)>,
    is_offline: bool,
    input: Input,
    /// The images that go with the next message.
    images: Vec<Image>,
    /// The outputs of the user's own commands, which also go with it.
    shell_outputs: String,
    prompt: Option<Prompt>,
    /// The interactions that have been answered here, and that the inbox may still list.
    answered: Vec<InteractionId>,
    /// When a line was last entered as an answer.
    answered_at: Option<Instant>,
    /// The labels and choices of `/sessions` or `/inbox`, while that list is open.
    picker: Option<Vec<(String, Choice)>>,
    /// The index of the selected entry of the menu.
    selected: usize,
    /// How many rows back the transcript is scrolled.
    scroll: usize,
    /// How many rows PageUp and PageDown move it.
    page_rows: usize,
    /// The transcript as it was when it was scrolled back, so that new text does not move what is being read.
    frozen_blocks: Option<Vec<text::Lines>>,
    /// The jobs that wait. They run in order, one at a time.
    jobs: VecDeque<Job>,
    /// The job under way. It ends with its outcome, and with the typed text to hand back if it failed.
    running_job: JoinSet<(Result<JobOutcome>, Option<String>)>,
    /// The user's own commands, which hold up no job.
    shells: JoinSet<Result<JobOutcome>>,
    is_leaving: bool,
    /// The loop must follow the session's events from the start.
    must_follow: bool,
    /// The loop must ask for the status now.
    must_poll: bool,
    /// The loop must interrupt the turn.
    must_interrupt: bool,
}

impl ChatCommand {
    pub async fn run(self) -> Result<()> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(usage_error("the chat needs a terminal; see `drover run` and `drover --help`"));
        }
        let client = connect::client().await?;
        let mut chat = Chat { new_session: self.session_flags.session(&client)?, ..Chat::default() };
        chat.input.set("");
        chat.open(match self.session {
            Some(id) => Some(client.session(&id.into()).await?),
            None if self.latest => {
                Some(folders::latest_session(&client, chat.new_session.cwd.clone(), |_| true).await?)
            }
            None => None,
        });
        crate::first_run::before_chat(&client, &mut chat.new_session, chat.session.as_ref()).await?;
        chat.run(client.clone()).await?;
        let has_answered = tokio::time::timeout(FLUSH_TIMEOUT, chat.flush_jobs()).await.is_ok();
        if !has_answered {
            screen::warn("the server has not answered, so what you entered last may not have reached it");
        }
        if let Some(session) = &chat.session {
            if has_answered {
                leave(&client, &session.id, LeaveReason::PromptInputExit).await;
            }
            let runs_on = if chat.transcript.is_busy { "the turn goes on; " } else { "" };
            screen::note(format_args!(
                "{runs_on}come back with `drover chat --session {}`",
                short_id(session.id.as_str())
            ));
        }
        Ok(())
    }
}

impl Chat {
    async fn run(&mut self, client: Client) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminal = Terminal::take()?;
        let poll = |chat: &Self, delay| {
            status::poll(client.clone(), chat.session.as_ref().map(|session| session.id.clone()), delay).boxed()
        };
        let mut event = terminal::next_event().boxed();
        let mut polling = poll(self, Duration::ZERO);
        let mut context_windows = status::context_windows(client.clone()).boxed().fuse();
        let mut keep_alive = connect::keep_alive(&client, |_| {}).boxed().fuse();
        let mut updates = None;
        let mut next_frame = Some(Instant::now());
        let mut interrupting = JoinSet::new();
        while !self.is_leaving {
            if std::mem::take(&mut self.must_follow) {
                updates = self
                    .session
                    .as_ref()
                    .map(|session| client.clone().with_patience(Duration::MAX).follow_tree(&session.id, 0));
            }
            if std::mem::take(&mut self.must_poll) {
                polling = poll(self, Duration::ZERO);
            }
            if std::mem::take(&mut self.must_interrupt)
                && let Some(session) = &self.session
            {
                let client = client.clone();
                let id = session.id.clone();
                interrupting.spawn(async move { client.interrupt(&id).await });
            }
            self.advance();
            let prompt_due = self.prompt.as_ref().and_then(|prompt| prompt.deadline(self.input.area.is_empty()));
            tokio::select! {
                () = sleep_until(prompt_due.unwrap_or_else(Instant::now)), if prompt_due.is_some() => {}
                () = sleep_until(next_frame.unwrap_or_else(Instant::now)), if next_frame.is_some() => {
                    terminal.0.draw(|frame| self.draw(frame))?;
                    next_frame = None;
                    continue;
                }
                happened = &mut event => {
                    self.handle_event(happened?, &mut terminal);
                    // Discards a Ctrl-C that was meant for the user's text editor.
                    interrupt.recv().now_or_never();
                    event = terminal::next_event().boxed();
                }
                update = next_update(&mut updates) => match update {
                    Ok(update) => self.apply_update(&update),
                    Err(error) => {
                        self.transcript.error(&error.to_string());
                        updates = None;
                    }
                },
                Some(ended) = self.running_job.join_next() => if let Ok((outcome, typed)) = ended {
                    self.finish_job(outcome, typed);
                },
                Some(ended) = self.shells.join_next() => if let Ok(outcome) = ended {
                    self.finish_job(outcome, None);
                },
                Some(ended) = interrupting.join_next() => if let Err(error) = ended? {
                    self.transcript.error(&error.to_string());
                    self.answered.clear();
                },
                polled = &mut polling => {
                    if self.is_offline && polled.is_ok() {
                        keep_alive = connect::keep_alive(&client, |_| {}).boxed().fuse();
                    }
                    self.apply_status(polled);
                    polling = poll(self, status::POLL_INTERVAL);
                }
                known = &mut context_windows => self.context_windows = known,
                Err(error) = &mut keep_alive => self.transcript.error(&format!("{error}; your next message starts it again")),
                _ = terminate.recv() => break,
                _ = hangup.recv() => break,
                _ = quit.recv() => break,
                _ = interrupt.recv() => break,
            }
            next_frame.get_or_insert_with(|| Instant::now() + FRAME_INTERVAL);
        }
        Ok(())
    }

    /// Begins the next job, and shows the next of this session's interactions unless something is being typed.
    fn advance(&mut self) {
        let is_input_empty = self.input.area.is_empty();
        if let Some(prompt) = &mut self.prompt
            && !prompt.tick_and_is_visible(is_input_empty)
        {
            self.prompt = None;
        }
        let is_due =
            |waiting: &&Interaction| self.is_from_open_session(waiting) && !self.answered.contains(&waiting.id);
        if self.prompt.is_none() && is_input_empty && self.picker.is_none() {
            self.prompt = self.status.inbox.iter().find(is_due).cloned().map(Prompt::new);
        }
        if !self.running_job.is_empty() {
            return;
        }
        let Some(mut job) = self.jobs.pop_front() else { return };
        // Makes the last rewind's report an ordinary entry of the transcript, so that this job's output follows it.
        self.transcript.settle_rewind_report();
        let mut typed = None;
        if let Job::Send(message) = &mut job {
            typed = Some(message.text.clone());
            message.text += &self.shell_outputs;
            message.images = self.images.clone();
        }
        self.running_job.spawn(self.job_context().run(job).map(|outcome| (outcome, typed)));
    }

    fn job_context(&self) -> JobContext {
        JobContext {
            session: self.session.clone(),
            new_session: self.new_session.clone(),
            last_turn: self.transcript.last_turn(),
            shown_tree: self.transcript.shown_tree.clone(),
        }
    }

    /// Sends what was entered just before leaving.
    async fn flush_jobs(&mut self) {
        loop {
            self.jobs.retain(|job| !matches!(job, Job::ListCompletions));
            self.advance();
            let Some(Ok((outcome, typed))) = self.running_job.join_next().await else { return };
            if let Err(error) = &outcome {
                screen::warn(error);
            }
            self.finish_job(outcome, typed);
        }
    }

    /// Whether the open session, or a descendant of it, is the one that asks.
    fn is_from_open_session(&self, waiting: &Interaction) -> bool {
        let mut asking_sessions = waiting.session_id.iter().chain(waiting.ancestors.iter().map(|above| &above.id));
        self.session.as_ref().is_some_and(|session| asking_sessions.any(|id| *id == session.id))
    }

    /// Applies a job's outcome. `typed` is the message that it sent, which goes back into the input if it failed.
    fn finish_job(&mut self, outcome: Result<JobOutcome>, typed: Option<String>) {
        if typed.is_some() && outcome.is_ok() {
            self.shell_outputs.clear();
            self.images.clear();
        }
        // The person has asked for something that changes the files, so the last diff no longer binds.
        if outcome
            .as_ref()
            .is_ok_and(|done| typed.is_some() || matches!(done, JobOutcome::Rewound(_) | JobOutcome::ChangeRequested))
        {
            self.transcript.shown_tree = None;
        }
        self.must_poll = true;
        match outcome {
            Ok(JobOutcome::Nothing | JobOutcome::ChangeRequested) => {}
            Ok(JobOutcome::Answered(receipt)) => self.transcript.note(&receipt),
            Ok(JobOutcome::Diff { lines, tree }) => {
                self.transcript.add(lines);
                self.transcript.shown_tree = tree;
            }
            Ok(JobOutcome::Rewound(lines)) => self.transcript.show_rewind_report(lines),
            Ok(JobOutcome::Opened(session)) if self.session.as_ref().is_some_and(|own| own.id == session.id) => {
                self.session = Some(*session)
            }
            Ok(JobOutcome::Opened(session)) => self.open(Some(*session)),
            Ok(JobOutcome::NewSessionSettings(new)) => self.new_session = *new,
            Ok(JobOutcome::Attached(image)) => self.images.push(image),
            Ok(JobOutcome::ShellOutput(output)) => {
                self.transcript.note(&output);
                self.shell_outputs += &format!("\n\nI have run this:\n{output}");
            }
            Ok(JobOutcome::Sessions(sessions)) => {
                let describe = |session: Session| {
                    let title = session.title.unwrap_or_default();
                    (
                        format!("{title} · {} · {} · {}", session.status, ago(session.updated_at), session.cwd),
                        Choice::Session(session.id),
                    )
                };
                self.picker = Some(sessions.into_iter().map(describe).collect());
            }
            Ok(JobOutcome::Completions(completions)) => self.input.completions = completions,
            Err(error) => {
                self.transcript.error(&format!("{error:#}"));
                self.answered.clear();
                if let Some(typed) = typed
                    && self.input.area.is_empty()
                {
                    self.input.set(&typed);
                }
            }
        }
    }

    /// Switches to a session, or with `None` to a new one that the first message will make.
    fn open(&mut self, session: Option<Session>) {
        self.transcript = Transcript::default();
        self.prompt = None;
        self.scroll = 0;
        self.status.cost.clear();
        self.shell_outputs.clear();
        self.images.clear();
        self.transcript
            .note(&format!("Drover, in {}", session.as_ref().map_or(&self.new_session.cwd, |session| &session.cwd)));
        let reason = if session.is_some() { LeaveReason::Resume } else { LeaveReason::Clear };
        if let Some(former) = std::mem::replace(&mut self.session, session) {
            self.jobs.push_back(Job::Leave(former.id, reason));
        }
        self.must_follow = true;
        self.must_poll = true;
        self.jobs.push_back(Job::ListCompletions);
    }

    fn apply_update(&mut self, update: &Update) {
        if let Update::Event(event) = update {
            self.must_poll |= event.data.kind().starts_with("interaction.")
                || matches!(
                    event.data,
                    EventData::TurnFinished(_) | EventData::ChangeSettled(_) | EventData::WorktreeClosed(_)
                );
            if event.session_id.as_ref() != self.session.as_ref().map(|session| &session.id) {
                return;
            }
            if matches!(event.data, EventData::TurnFinished(_))
                && !matches!(self.jobs.back(), Some(Job::ListCompletions))
            {
                self.jobs.push_back(Job::ListCompletions);
            }
            if let EventData::MessageAdded(message) = &event.data
                && message.role == Role::User
                && !self.transcript.is_sent_back(&message.id)
            {
                self.input.add_to_history(&message.text);
            }
            if matches!(event.data, EventData::WorktreeClosed(_)) {
                self.transcript
                    .note("the worktree has gone, so this session now works in your own folder; /new begins another");
            }
        }
        self.transcript.apply(update);
    }

    fn apply_status(&mut self, polled: Result<Status>) {
        self.is_offline = polled.is_err();
        let Ok(mut status) = polled else { return };
        let waits = |id: &InteractionId| status.inbox.iter().any(|waiting| waiting.id == *id);
        self.answered.retain(waits);
        if let Some(prompt) = &mut self.prompt
            && !waits(&prompt.interaction.id)
            && prompt.close_if_open()
        {
            let title = screen::one_line(&prompt.interaction.request.title, 100);
            self.transcript.note(&format!("already answered elsewhere, or withdrawn: {title}"));
        }
        self.session = status.session.take().or(self.session.take());
        self.status = status;
    }

    fn interrupt(&mut self) {
        if !self.shells.is_empty() {
            self.shells.abort_all();
            self.transcript.note("the command has been ended");
        } else if self
            .prompt
            .as_ref()
            .is_some_and(|prompt| prompt.is_closed() || !self.is_from_open_session(&prompt.interaction))
        {
            // One that no longer waits, or another session's that was picked from the inbox, is only put away.
            self.prompt = None;
            self.input.take();
        } else if self.transcript.is_busy {
            self.must_interrupt = true;
            // The interruption withdraws it. Half a secret must not be left to be shown, and sent as a message.
            if let Some(prompt) = self.prompt.take() {
                if prompt.is_secret() {
                    self.input.take();
                }
                self.answered.push(prompt.interaction.id);
            }
        }
    }
}

async fn next_update(updates: &mut Option<Updates>) -> Result<Update, drover_client::Error> {
    match updates {
        Some(updates) => updates.next().await,
        None => std::future::pending().await,
    }
}
