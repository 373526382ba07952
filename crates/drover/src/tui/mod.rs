//! The terminal app: a chat with one session at a time, through the public client alone.

mod asking;
mod draw;
mod input;
mod jobs;
mod keys;
mod standing;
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
    protocol::{EventData, Image, Interaction, InteractionId, NewSession, Role, Session, Update},
};
use futures_util::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use self::{
    asking::Asking,
    input::Input,
    jobs::{Done, Job, Scene},
    keys::Choice,
    standing::Standing,
    terminal::Terminal,
    transcript::Transcript,
};
use crate::{
    connect,
    exit::usage,
    flags::{folders, session::SessionFlags},
    screen::{self, ago, short},
};

const FRAME: Duration = Duration::from_millis(16);
const LAST_WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    session_flags: SessionFlags,
    /// Go on with this folder's latest session
    #[arg(long = "continue")]
    latest: bool,
    /// Go on with this session
    #[arg(long, value_name = "ID", conflicts_with = "latest")]
    session: Option<String>,
}

#[derive(Default)]
struct Chat {
    /// What the first message makes, unless a session has been opened.
    new: NewSession,
    session: Option<Session>,
    transcript: Transcript,
    standing: Standing,
    windows: Vec<(String, u64)>,
    is_offline: bool,
    input: Input,
    /// What goes with the next message.
    images: Vec<Image>,
    outputs: String,
    asking: Option<Asking>,
    /// Those that the inbox may still list.
    answered: Vec<InteractionId>,
    /// When a line was last entered as an answer.
    answered_at: Option<Instant>,
    picker: Option<Vec<(String, Choice)>>,
    selected: usize,
    /// In rows: how far back the transcript is scrolled, and how far one key moves it.
    scroll: usize,
    page: usize,
    /// The transcript as it was when it was scrolled back, so that new text does not move what is being read.
    held: Option<Vec<text::Lines>>,
    /// They are done in order. The one under way comes with the text to hand back if it fails.
    jobs: VecDeque<Job>,
    working: JoinSet<(Result<Done>, Option<String>)>,
    /// The user's own commands, which hold up no job.
    shells: JoinSet<Result<Done>>,
    is_leaving: bool,
    /// What the loop is to do next.
    must_follow: bool,
    must_look: bool,
    must_interrupt: bool,
}

impl Start {
    pub async fn run(self) -> Result<()> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(usage("the chat needs a terminal; see `drover run` and `drover --help`"));
        }
        let client = connect::client().await?;
        let mut chat = Chat { new: self.session_flags.session(&client)?, ..Chat::default() };
        chat.input.set("");
        chat.open(match self.session {
            Some(id) => Some(client.session(&id.into()).await?),
            None if self.latest => Some(folders::latest(&client, chat.new.cwd.clone(), |_| true).await?),
            None => None,
        });
        chat.run(client).await?;
        if tokio::time::timeout(LAST_WAIT, chat.flush()).await.is_err() {
            screen::warn("the server has not answered, so what you entered last may not have reached it");
        }
        if let Some(session) = &chat.session {
            let runs_on = if chat.transcript.is_busy { "the turn goes on; " } else { "" };
            screen::note(format_args!(
                "{runs_on}come back with `drover chat --session {}`",
                short(session.id.as_str())
            ));
        }
        Ok(())
    }
}

impl Chat {
    async fn run(&mut self, client: Client) -> Result<()> {
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let mut quit = signal(SignalKind::quit())?;
        let (mut interrupt, mut terminal) = (signal(SignalKind::interrupt())?, Terminal::take()?);
        let look = |chat: &Self, delay| {
            standing::look(client.clone(), chat.session.as_ref().map(|session| session.id.clone()), delay).boxed()
        };
        let (mut event, mut looking) = (terminal::next_event().boxed(), look(self, Duration::ZERO));
        let mut windows = standing::windows(client.clone()).boxed().fuse();
        let mut keeping = connect::keep_alive(&client, |_| {}).boxed().fuse();
        let (mut updates, mut due, mut interrupting) = (None, Some(Instant::now()), JoinSet::new());
        while !self.is_leaving {
            if std::mem::take(&mut self.must_follow) {
                updates = self
                    .session
                    .as_ref()
                    .map(|session| client.clone().with_patience(Duration::MAX).follow_tree(&session.id, 0));
            }
            if std::mem::take(&mut self.must_look) {
                looking = look(self, Duration::ZERO);
            }
            if let (true, Some(session)) = (std::mem::take(&mut self.must_interrupt), &self.session) {
                let (client, id) = (client.clone(), session.id.clone());
                interrupting.spawn(async move { client.interrupt(&id).await });
            }
            self.carry_on();
            let asking_due = self.asking.as_ref().and_then(|asking| asking.deadline(self.input.area.is_empty()));
            tokio::select! {
                () = sleep_until(asking_due.unwrap_or_else(Instant::now)), if asking_due.is_some() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    terminal.0.draw(|frame| self.draw(frame))?;
                    due = None;
                    continue;
                }
                happened = &mut event => {
                    self.react(happened?, &mut terminal);
                    // A Ctrl-C that was meant for the editor.
                    interrupt.recv().now_or_never();
                    event = terminal::next_event().boxed();
                }
                update = next(&mut updates) => match update {
                    Ok(update) => self.take(&update),
                    Err(error) => {
                        self.transcript.complain(&error.to_string());
                        updates = None;
                    }
                },
                Some(ended) = self.working.join_next() => ended.into_iter().for_each(|(done, text)| self.finish(done, text)),
                Some(ended) = self.shells.join_next() => ended.into_iter().for_each(|done| self.finish(done, None)),
                Some(ended) = interrupting.join_next() => if let Err(error) = ended? {
                    self.transcript.complain(&error.to_string());
                    self.answered.clear();
                },
                seen = &mut looking => {
                    if self.is_offline && seen.is_ok() {
                        keeping = connect::keep_alive(&client, |_| {}).boxed().fuse();
                    }
                    self.see(seen);
                    looking = look(self, standing::EVERY);
                }
                known = &mut windows => self.windows = known,
                Err(error) = &mut keeping => self.transcript.complain(&format!("{error}; your next message starts it again")),
                _ = terminate.recv() => break,
                _ = hangup.recv() => break,
                _ = quit.recv() => break,
                _ = interrupt.recv() => break,
            }
            due.get_or_insert_with(|| Instant::now() + FRAME);
        }
        Ok(())
    }

    /// Begins the next job, and puts the next of this session's interactions. None is put while something is being typed.
    fn carry_on(&mut self) {
        let is_input_empty = self.input.area.is_empty();
        self.asking.take_if(|asking| !asking.advance(is_input_empty));
        let is_due = |waiting: &&Interaction| self.owns(waiting) && !self.answered.contains(&waiting.id);
        if self.asking.is_none() && is_input_empty && self.picker.is_none() {
            self.asking = self.standing.inbox.iter().find(is_due).cloned().map(Asking::new);
        }
        let Some(mut job) = self.jobs.pop_front_if(|_| self.working.is_empty()) else { return };
        let mut typed = None;
        if let Job::Send(message) = &mut job {
            typed = Some(message.text.clone());
            message.text += &self.outputs;
            message.images = self.images.clone();
        }
        self.working.spawn(self.scene().work(job).map(|done| (done, typed)));
    }

    fn scene(&self) -> Scene {
        Scene { session: self.session.clone(), new: self.new.clone(), last_turn: self.transcript.last_turn() }
    }

    /// Sends what was entered just before leaving.
    async fn flush(&mut self) {
        loop {
            self.jobs.retain(|job| !matches!(job, Job::Words));
            self.carry_on();
            let Some(Ok((done, typed))) = self.working.join_next().await else { return };
            done.as_ref().err().into_iter().for_each(screen::warn);
            self.finish(done, typed);
        }
    }

    fn owns(&self, waiting: &Interaction) -> bool {
        let mut askers = waiting.session_id.iter().chain(waiting.ancestors.iter().map(|above| &above.id));
        self.session.as_ref().is_some_and(|session| askers.any(|id| *id == session.id))
    }

    fn finish(&mut self, done: Result<Done>, typed: Option<String>) {
        if typed.is_some() && done.is_ok() {
            (self.outputs, self.images) = Default::default();
        }
        self.must_look = true;
        match done {
            Ok(Done::Nothing) => {}
            Ok(Done::Answered(receipt)) => self.transcript.note(&receipt),
            Ok(Done::Show(lines)) => self.transcript.add(lines),
            Ok(Done::Opened(session)) if self.session.as_ref().is_some_and(|own| own.id == session.id) => {
                self.session = Some(*session)
            }
            Ok(Done::Opened(session)) => self.open(Some(*session)),
            Ok(Done::Planned(new)) => self.new = *new,
            Ok(Done::Attached(image)) => self.images.push(image),
            Ok(Done::Ran(output)) => {
                self.transcript.note(&output);
                self.outputs += &format!("\n\nI have run this:\n{output}");
            }
            Ok(Done::Sessions(sessions)) => {
                let describe = |session: Session| {
                    let title = session.title.unwrap_or_default();
                    (
                        format!("{title} · {} · {} · {}", session.status, ago(session.updated_at), session.cwd),
                        Choice::Session(session.id),
                    )
                };
                self.picker = Some(sessions.into_iter().map(describe).collect());
            }
            Ok(Done::Words(words)) => self.input.words = words,
            Err(error) => {
                self.transcript.complain(&format!("{error:#}"));
                self.answered.clear();
                if let Some(typed) = typed.filter(|_| self.input.area.is_empty()) {
                    self.input.set(&typed);
                }
            }
        }
    }

    fn open(&mut self, session: Option<Session>) {
        (self.transcript, self.asking, self.scroll, self.standing.cost) = Default::default();
        (self.outputs, self.images) = Default::default();
        self.transcript.note(&format!("Drover, in {}", session.as_ref().map_or(&self.new.cwd, |session| &session.cwd)));
        (self.session, self.must_follow, self.must_look) = (session, true, true);
        self.jobs.push_back(Job::Words);
    }

    fn take(&mut self, update: &Update) {
        if let Update::Event(event) = update {
            self.must_look |=
                event.data.kind().starts_with("interaction.") || matches!(event.data, EventData::TurnFinished(_));
            if event.session_id.as_ref() != self.session.as_ref().map(|session| &session.id) {
                return;
            }
            if matches!(event.data, EventData::TurnFinished(_)) && !matches!(self.jobs.back(), Some(Job::Words)) {
                self.jobs.push_back(Job::Words);
            }
            if let EventData::MessageAdded(message) = &event.data
                && message.role == Role::User
            {
                self.input.remember(&message.text);
            }
        }
        self.transcript.apply(update);
    }

    fn see(&mut self, seen: Result<Standing>) {
        self.is_offline = seen.is_err();
        let Ok(mut standing) = seen else { return };
        let waits = |id: &InteractionId| standing.inbox.iter().any(|waiting| waiting.id == *id);
        self.answered.retain(waits);
        if let Some(asking) = &mut self.asking
            && !waits(&asking.interaction.id)
            && asking.close()
        {
            let title = screen::line(&asking.interaction.request.title, 100);
            self.transcript.note(&format!("already answered elsewhere, or withdrawn: {title}"));
        }
        self.session = standing.session.take().or(self.session.take());
        self.standing = standing;
    }

    fn interrupt(&mut self) {
        if !self.shells.is_empty() {
            self.shells.abort_all();
            self.transcript.note("the command has been ended");
        } else if self.asking.as_ref().is_some_and(|asking| asking.is_closed() || !self.owns(&asking.interaction)) {
            // One that no longer waits, or another session's that was picked from the inbox, is only put away.
            self.asking = None;
            self.input.take();
        } else if self.transcript.is_busy {
            self.must_interrupt = true;
            // The interruption withdraws it. Half a secret must not be left to be shown, and sent as a message.
            if let Some(asking) = self.asking.take() {
                if asking.is_secret() {
                    self.input.take();
                }
                self.answered.push(asking.interaction.id);
            }
        }
    }
}

async fn next(updates: &mut Option<Updates>) -> Result<Update, drover_client::Error> {
    match updates {
        Some(updates) => updates.next().await,
        None => std::future::pending().await,
    }
}
