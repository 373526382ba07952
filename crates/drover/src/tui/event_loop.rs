//! The app's one loop: it waits for a key, an event, a job or a clock, applies that to the chat, and draws.
//!
//! `keep_alive` starts another background server whenever one dies, and gives its warnings to a callback. A client's
//! *patience* is how long it waits for a server that has gone away.

use std::time::Duration;

use anyhow::Result;
use drover_client::{
    Client, Updates,
    protocol::{Interaction, Update},
};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    chat::{Chat, EarlierMessages, Queued},
    history,
    jobs::Job,
    progress::SPINNER_INTERVAL,
    prompt::Prompt,
    status,
    terminal::{self, Terminal},
};
use crate::{connect, screen};

const FRAME_INTERVAL: Duration = Duration::from_millis(16);

impl Chat {
    /// Runs until the user leaves, a signal comes, or the terminal closes.
    pub async fn run(&mut self, client: Client) -> Result<()> {
        match self.run_in_terminal(client).await {
            Err(_) if terminal::has_closed() => Ok(()),
            ended => ended,
        }
    }

    async fn run_in_terminal(&mut self, client: Client) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminal = Terminal::take()?;
        let poll = |chat: &Self, delay| {
            let session = chat.session.as_ref().map(|session| session.id.clone());
            status::poll(client.clone(), session, chat.children.with_stale_spending(), delay).boxed()
        };
        let mut event = terminal::next_event().boxed();
        let mut polling = poll(self, Duration::ZERO);
        let mut keep_alive = connect::keep_alive(&client, |_| {}).boxed().fuse();
        let mut updates = None;
        let mut earlier_messages = stream::empty().boxed();
        let mut next_frame = Some(Instant::now());
        let mut interrupting = JoinSet::new();
        self.look_up(Job::ListModels);
        loop {
            self.advance();
            if self.is_leaving {
                return Ok(());
            }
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
            if std::mem::take(&mut self.must_ring) {
                terminal.ring_bell()?;
            }
            if self.earlier_messages == EarlierMessages::Wanted {
                self.earlier_messages = EarlierMessages::Reading;
                earlier_messages = history::earlier_messages(client.clone(), self.new_session.cwd.clone());
            }
            tokio::select! {
                () = sleep_until_some(self.next_deadline()) => {}
                () = sleep_until_some(next_frame) => {
                    terminal.draw(|frame| self.draw(frame))?;
                    let has_spinner = self.transcript.is_busy() && self.prompt.is_none();
                    next_frame = has_spinner.then(|| Instant::now() + SPINNER_INTERVAL);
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
                        self.transcript.busy_since = None;
                        updates = None;
                    }
                },
                Some(ended) = self.running_job.join_next() => self.finish_job(ended?),
                Some(ended) = self.lookups.join_next() => self.finish_lookup(ended?),
                // One that Esc has stopped has no outcome.
                Some(ended) = self.shells.join_next() => if let Ok(outcome) = ended {
                    self.apply_outcome(outcome);
                },
                Some(ended) = interrupting.join_next() => if let Err(error) = ended? {
                    self.transcript.error(&error.to_string());
                    self.answered.clear();
                },
                messages = earlier_messages.next(), if self.earlier_messages == EarlierMessages::Reading => {
                    self.apply_earlier_messages(messages);
                }
                polled = &mut polling => {
                    if self.is_offline && polled.is_ok() {
                        keep_alive = connect::keep_alive(&client, |_| {}).boxed().fuse();
                    }
                    self.apply_status(polled);
                    polling = poll(self, status::POLL_INTERVAL);
                }
                Err(error) = &mut keep_alive => self.transcript.error(&format!("{error}; your next message starts it again")),
                _ = terminate.recv() => return Ok(()),
                _ = hangup.recv() => return Ok(()),
                _ = quit.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
            }
            let soon = Instant::now() + FRAME_INTERVAL;
            next_frame = Some(next_frame.map_or(soon, |planned| planned.min(soon)));
        }
    }

    /// When [`Self::advance`] next has something to do because of the time.
    fn next_deadline(&self) -> Option<Instant> {
        let prompt = self.prompt.as_ref().and_then(|prompt| prompt.deadline(self.input.is_empty()));
        let mode = self.mode_switch.as_ref().and_then(|switch| switch.due);
        prompt.into_iter().chain(mode).min()
    }

    /// Does what has become due: it shows the next request, sends a new mode, and begins the next job.
    fn advance(&mut self) {
        if self.mode_switch.as_ref().and_then(|switch| switch.due).is_some_and(|due| due <= Instant::now()) {
            self.settle_mode();
        }
        self.start_next_job();
        if self.running_job.is_empty() {
            self.mode_switch.take_if(|switch| switch.due.is_none());
        }
        self.show_next_prompt();
    }

    /// Shows the next of this session's interactions, unless something is being typed.
    fn show_next_prompt(&mut self) {
        let is_input_empty = self.input.is_empty();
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
    }

    fn start_next_job(&mut self) {
        while self.running_job.is_empty()
            && let Some(queued) = self.queue.pop_front()
        {
            // Makes the last rewind's report an ordinary entry of the transcript, so that this job's output follows it.
            self.transcript.settle_rewind_report();
            let job = match queued {
                Queued::Job(job) => Ok(Some(job)),
                Queued::Line(typed) => self.job_for_line(typed),
            };
            match job {
                Ok(Some(job)) => drop(self.running_job.spawn(self.job_context().run(job))),
                Ok(None) => {}
                Err(error) => self.transcript.error(&error.to_string()),
            }
        }
    }

    /// Sends what was entered just before leaving.
    pub async fn flush_jobs(&mut self) {
        self.settle_mode();
        loop {
            self.start_next_job();
            // A lookup would start a server that has stopped, for a list that nobody will see.
            self.lookups.abort_all();
            let Some(Ok(outcome)) = self.running_job.join_next().await else { return };
            if let Err(error) = &outcome {
                screen::warn(error);
            }
            self.finish_job(outcome);
        }
    }
}

async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

async fn next_update(updates: &mut Option<Updates>) -> Result<Update, drover_client::Error> {
    match updates {
        Some(updates) => updates.next().await,
        None => std::future::pending().await,
    }
}
