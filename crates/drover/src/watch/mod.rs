//! Follows a session to a `Goal`, such as the end of a turn or a merge: shows its progress, asks about its
//! interactions, and handles Ctrl-C.
//!
//! The `View` draws the progress. `keep_alive` starts another background server whenever one dies.

pub mod ask;
pub mod goal;
pub mod keyboard;
pub mod report;
pub mod view;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
};

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{
        ChangeStatus, EventData, Interaction, InteractionId, InteractionStatus, MessageId, Resolution, Session,
        SessionId, Status, TurnOutcome, Update,
    },
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::Notify,
    time::Instant,
};

use self::{
    goal::{Ending, Goal, Progress, Step},
    keyboard::Keyboard,
    view::View,
};
use crate::{connect, exit::Exit, screen};

#[derive(Args, Default)]
pub struct WatchFlags {
    /// Print each event as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// With no terminal, wait until approvals and questions are answered elsewhere, instead of exiting with code 3
    #[arg(long)]
    wait: bool,
}

/// The work to follow.
pub struct Followed {
    pub session: Session,
    pub goal: Goal,
    /// The `seq` after which its events begin.
    pub after: u64,
    /// Whether Ctrl-C interrupts the turn. If not, this command only looks on.
    pub is_own: bool,
    /// The message that this command sent.
    pub message: Option<MessageId>,
    /// The message is for the next turn, so the running one is somebody else's.
    pub queued: bool,
    /// Whether this command has asked for a merge, a check or a pull request.
    pub has_requested: bool,
}

impl Followed {
    /// A session's latest turn, from its start.
    pub fn latest_turn(session: Session) -> Self {
        Self::from_position(Goal::of_turn(&session), session.turn_after, session)
    }

    /// What a session does after the event whose `seq` is `after`.
    pub fn from_position(goal: Goal, after: u64, session: Session) -> Self {
        Self { session, goal, after, is_own: false, message: None, queued: false, has_requested: false }
    }
}

/// What has come of following a session.
pub struct Watched {
    pub ending: Ending,
    /// The latest warning on the screen.
    pub last_warning: Option<String>,
    /// How the awaited turn has ended, if it has.
    turn_outcome: Option<TurnOutcome>,
}

/// The position of a session's last event.
pub async fn last_event_position(client: &Client, id: &SessionId) -> Result<u64> {
    let mut head = client.session(id).await?.turn_after;
    while let Some(event) = client.events(id, head).await?.items.pop() {
        head = event.seq;
    }
    Ok(head)
}

/// A stream of Ctrl-C presses. From this call on, Ctrl-C no longer ends the process.
pub fn ctrl_c_signals() -> Result<Signal> {
    Ok(signal(SignalKind::interrupt())?)
}

/// An interaction that is being asked at the terminal.
struct OpenPrompt<'a> {
    id: InteractionId,
    /// Gives `None` if the person closes the input instead of answering.
    answer: LocalBoxFuture<'a, Result<Option<Resolution>>>,
}

impl WatchFlags {
    /// Follows a turn to its end. In a worktree it goes on until the change has settled, and says what has come of it.
    pub async fn follow_turn(&self, client: &Client, target: Followed, interrupts: Signal) -> Result<Exit> {
        let id = &target.session.id;
        let watched = self.follow(client, &target, interrupts).await;
        if matches!(watched, Err(_) | Ok(Watched { ending: Ending::Left, .. })) {
            let id = screen::short_id(id.as_str());
            screen::note(format_args!("\nthe session continues; to watch it again, run `drover attach {id}`"));
        }
        let Watched { ending, last_warning, turn_outcome } = watched?;
        let exit = match turn_outcome {
            Some(TurnOutcome::Completed) => Exit::Done,
            Some(TurnOutcome::Failed) => Exit::Failed,
            Some(TurnOutcome::Interrupted) | None => Exit::Interrupted,
        };
        let change = match ending {
            Ending::Settled(settled) => report::settled_change(client, id, settled).await?,
            Ending::NeedsAnswer => return Ok(Exit::Waiting),
            Ending::Blocked => return Ok(Exit::Failed),
            Ending::Left => return Ok(Exit::Interrupted),
            _ => return Ok(exit),
        };
        let is_overtaken = change.status == ChangeStatus::Working && change.attention.is_none();
        if change.wants_pull_request && exit == Exit::Done && !is_overtaken {
            return report::show_pull_request(&change, last_warning.as_deref(), self.json);
        }
        if !self.json {
            // Work that has failed its check is published too, as a draft.
            if let Some(pull_request) = &change.pull_request {
                screen::print(screen::terminal_safe(&pull_request.url))?;
            }
            report::show_next_steps(&change, last_warning.as_deref());
        }
        Ok(exit)
    }

    pub async fn follow(&self, client: &Client, target: &Followed, mut interrupts: Signal) -> Result<Watched> {
        let turn_outcome = Cell::new(None);
        // The Ctrl-C handler notifies this to tell `watch` that the turn is being interrupted.
        let stopping = Notify::new();
        // Warnings about the server go through the view too, since only it knows whether a line is open.
        let view = RefCell::new(View::new(self.json, target.session.id.clone(), target.message.clone()));
        // This runs beside `watch`, so that Ctrl-C works even while a request waits for a server. It ends only when the
        // user leaves.
        let handle_ctrl_c = async {
            interrupts.recv().await;
            if !target.is_own || turn_outcome.get().is_some() {
                return Ok(Ending::Left);
            }
            let stop = async {
                // A message that still waits is withdrawn, or it would start a turn with nobody watching.
                if let Some(message) = &target.message
                    && client.withdraw_message(&target.session.id, message).await.is_ok()
                    && target.queued
                {
                    screen::note("\nthe queued task was cancelled");
                    return Ok(Ending::Left);
                }
                stopping.notify_one();
                client.interrupt(&target.session.id).await?;
                std::future::pending().await
            };
            tokio::select! {
                _ = interrupts.recv() => Ok(Ending::Left),
                stopped = stop => stopped,
            }
        };
        let ended = tokio::select! {
            ended = self.watch(client, target, &view, &stopping, &turn_outcome) => ended,
            left = handle_ctrl_c => left,
            Err(gone) = connect::keep_alive(client, |text| view.borrow_mut().warn(text)) => Err(gone),
        };
        // Dropping the view takes the spinner away, and ends any open line.
        let last_warning = view.into_inner().last_warning.take();
        Ok(Watched { ending: ended?, last_warning, turn_outcome: turn_outcome.get() })
    }

    async fn watch(
        &self,
        client: &Client,
        target: &Followed,
        view: &RefCell<View>,
        stopping: &Notify,
        turn_outcome: &Cell<Option<TurnOutcome>>,
    ) -> Result<Ending> {
        let Followed { session, after, message, .. } = target;
        // There is no keyboard if nobody would see a question, or if this is a background job of the shell.
        let keyboard = if self.json { None } else { Keyboard::open() };
        let mut updates = client.follow_tree(&session.id, *after);
        let mut progress = Progress::new(target.goal, message.clone(), target.has_requested);
        let mut unasked = VecDeque::new();
        let mut prompt: Option<OpenPrompt> = None;
        let mut ignore_keys_until = Instant::now();
        // A turn that is joined midway may wait on interactions already. Their events are past, so they are fetched.
        if (message.is_some() || *after > session.turn_after) && session.status != Status::Idle {
            unasked.extend(
                ask::pending_interactions(client, Some(&session.id)).await?.into_iter().map(|pending| pending.id),
            );
        }
        loop {
            while prompt.is_none()
                && let Some(id) = unasked.pop_front()
            {
                let interaction = client.interaction(&id).await?;
                if interaction.status != InteractionStatus::Pending {
                    continue;
                }
                view.borrow_mut().pause();
                self.announce(&interaction, keyboard.is_some());
                match &keyboard {
                    Some(keyboard) => {
                        // The keyboard must be still for this long first, so that a key meant for something else is no
                        // answer.
                        let pause = (ignore_keys_until - Instant::now()).max(ask::PAUSE_BEFORE_ANSWER);
                        prompt = Some(OpenPrompt { id, answer: ask::ask(keyboard, interaction, pause).boxed_local() })
                    }
                    None if self.wait => view.borrow_mut().resume(),
                    None => return Ok(Ending::NeedsAnswer),
                }
            }
            tokio::select! {
                biased;
                () = stopping.notified() => {
                    prompt = None;
                    progress.is_stopping = true;
                    view.borrow_mut().resume();
                }
                Some(answer) = async { Some(prompt.as_mut()?.answer.as_mut().await) } => {
                    let Some((asked, resolution)) = prompt.take().zip(answer?) else {
                        screen::note("\nthe request is still waiting; to answer it later, run `drover inbox`");
                        return Ok(Ending::NeedsAnswer);
                    };
                    match client.resolve(&asked.id, &resolution).await {
                        Err(error) if error.code() == Some("unfit_answer") => {
                            screen::error(error);
                            unasked.push_front(asked.id);
                        }
                        Err(error) if error.code() == Some("already_resolved") => screen::warn(error),
                        answered => screen::note(ask::answer_summary(&answered?)),
                    }
                    view.borrow_mut().resume();
                }
                update = updates.next() => {
                    let update = update?;
                    view.borrow_mut().show(&update)?;
                    let Update::Event(event) = update else { continue };
                    let is_own = event.session_id.as_ref() == Some(&session.id);
                    match if is_own { progress.apply(&event.data) } else { Step::GoOn } {
                        Step::GoOn => {}
                        Step::TurnEnded(turn) => {
                            turn_outcome.set(Some(turn.outcome));
                            view.borrow_mut().finish(&turn)?;
                            if message.is_none() && is_at_rest(client, &session.id).await? {
                                return Ok(Ending::Settled(None));
                            }
                            if target.goal == Goal::TurnAndChange {
                                view.borrow_mut().end_json();
                            }
                        }
                        Step::End(ending) => {
                            if let Ending::Turn(turn) = &ending {
                                turn_outcome.set(Some(turn.outcome));
                                view.borrow_mut().finish(turn)?;
                            }
                            return Ok(ending);
                        }
                    }
                    match event.data {
                        EventData::InteractionOpened(opened) => unasked.push_back(opened.id),
                        EventData::InteractionResolved(resolved) if prompt.as_ref().is_some_and(|it| it.id == resolved.id) => {
                            prompt = None;
                            ignore_keys_until = Instant::now() + ask::PAUSE_AFTER_ANSWER_ELSEWHERE;
                            screen::note(match resolved.resolution {
                                Some(_) => "\nalready answered elsewhere",
                                None => "\nthe request was withdrawn before anyone answered",
                            });
                            view.borrow_mut().resume();
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn announce(&self, interaction: &Interaction, can_ask: bool) {
        if !self.json {
            screen::print_stderr(ask::describe(interaction, ask::Stream::Stderr));
        }
        if !can_ask {
            screen::note(format_args!("waiting for a person: {}", ask::how_to_answer(interaction)));
        }
    }
}

/// Whether the session's change has come to rest already. A turn that is followed late may have no event left to say so.
async fn is_at_rest(client: &Client, id: &SessionId) -> Result<bool> {
    Ok(client.change(id).await?.change.status != ChangeStatus::Working)
}
