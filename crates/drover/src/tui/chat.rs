//! The state of the terminal app. Keys change it in `keys` and `lines`, the server in `reports`, and `draw` shows it.

use std::collections::VecDeque;

use anyhow::Result;
use drover_client::protocol::{
    Interaction, InteractionId, LeaveReason, Mode, ModelInfo, NATIVE, NewSession, Project, Session, SessionPatch,
    Status as Activity,
};
use tokio::{task::JoinSet, time::Instant};

use super::{
    attachments::Attachments,
    children::Children,
    completion::{Completion, Completions},
    input::Input,
    jobs::{Job, JobContext, JobOutcome},
    mode::ModeSwitch,
    picker::Picker,
    prompt::Prompt,
    status::Status,
    text::Lines,
    transcript::Transcript,
};
use crate::screen::short_id;

#[derive(Default)]
pub struct Chat {
    /// The settings of the session that the first message will make, unless one has been opened.
    pub new_session: NewSession,
    /// That session's project, which has the mode and the model that it gets if it names none.
    pub project: Option<Project>,
    pub session: Option<Session>,
    /// How many of its turns had ended when it was opened. Their events are only replayed, and ring no bell.
    pub replayed_turns: u32,
    pub transcript: Transcript,
    pub children: Children,
    pub status: Status,
    pub models: Vec<ModelInfo>,
    pub is_offline: bool,

    pub input: Input,
    pub completions: Completions,
    pub attachments: Attachments,
    pub picker: Option<Picker>,
    pub mode_switch: Option<ModeSwitch>,
    pub earlier_messages: EarlierMessages,
    /// Up has found no older message, so the next one that is read is to be shown.
    pub awaits_older_message: bool,
    pub screen: Screen,

    pub prompt: Option<Prompt>,
    /// The interactions that have been answered here, and that the inbox may still list.
    pub answered: Vec<InteractionId>,
    /// When a line was last entered as an answer.
    pub answered_at: Option<Instant>,
    /// The interactions for which the bell has rung.
    pub announced: Vec<InteractionId>,

    /// What has been entered and waits. It is done in order, one at a time.
    pub queue: VecDeque<Queued>,
    pub running_job: JoinSet<Result<JobOutcome>>,
    /// The message that the running job is sending.
    pub outgoing: Option<Outgoing>,
    /// The user's own commands, which hold up no job.
    pub shells: JoinSet<Result<JobOutcome>>,
    /// The jobs that fetch lists, and hold up no other.
    pub lookups: JoinSet<Result<JobOutcome>>,

    pub is_leaving: bool,
    /// The loop must follow the session's events from the start.
    pub must_follow: bool,
    /// The loop must ask for the status now.
    pub must_poll: bool,
    /// The loop must interrupt the turn.
    pub must_interrupt: bool,
    /// The loop must ring the terminal's bell.
    pub must_ring: bool,
}

pub enum Queued {
    /// A message or a command. It is read only when its turn comes, since the jobs before it may change what it means.
    Line(String),
    Job(Job),
}

/// What is given back to the user if a message cannot be sent.
pub struct Outgoing {
    pub typed: String,
    pub attachments: Attachments,
}

/// How far the messages of the folder's other sessions have been read. That begins when somebody first looks for one.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum EarlierMessages {
    #[default]
    NotWanted,
    Wanted,
    Reading,
    Read,
}

/// How the user has arranged the screen.
#[derive(Default)]
pub struct Screen {
    /// Whether tool calls show all their output.
    pub is_expanded: bool,
    /// Whether the tasks and children may take most of the screen.
    pub shows_all_progress: bool,
    /// How many rows back the transcript is scrolled.
    pub scroll: usize,
    /// The transcript as it was when it was scrolled back, so that new text does not move what is being read.
    pub frozen_blocks: Option<Vec<Lines>>,
    /// How many rows PageUp and PageDown move it.
    pub page_rows: usize,
    pub width: usize,
    /// The index of the selected completion.
    pub selected: usize,
    /// Whether Esc has closed the completions. The next change to the text opens them again.
    pub hides_completions: bool,
    pub second_press: Option<SecondPress>,
    /// Whether the terminal has said that the user is in its window. Not all terminals say so.
    pub has_focus: bool,
}

/// What the key that was pressed last does if it is pressed again.
#[derive(Clone, Copy, PartialEq)]
pub enum SecondPress {
    EscClears,
    EscRemovesAttachments,
    CtrlCLeaves,
}

impl Chat {
    /// Switches to a session, or with `None` to a new one that the first message will make.
    pub fn open(&mut self, session: Option<Session>) {
        let was_busy = std::mem::take(&mut self.transcript).is_busy();
        self.transcript.greet(session.as_ref().map_or(&self.new_session.cwd, |session| &session.cwd));
        self.children = Children::default();
        self.attachments = Attachments::default();
        self.prompt = None;
        self.status.spend = Default::default();
        self.screen.scroll = 0;
        let reason = if session.is_some() { LeaveReason::Resume } else { LeaveReason::Clear };
        if let Some(former) = self.session.take() {
            if was_busy {
                let id = short_id(former.id.as_str());
                self.transcript.note(&format!("the session {id} is still working; to return to it, type /resume {id}"));
            }
            self.queue.push_front(Queued::Job(Job::Leave(former.id, reason)));
        }
        self.follow(session);
    }

    /// Begins to follow a session, and leaves the screen as it is.
    pub fn follow(&mut self, session: Option<Session>) {
        let ended_turns = |session: &Session| session.turns.saturating_sub((session.status != Activity::Idle).into());
        self.replayed_turns = session.as_ref().map_or(0, ended_turns);
        self.session = session;
        self.must_follow = true;
        self.must_poll = true;
        if self.session.is_none() {
            self.look_up(Job::ReadProject);
        }
        self.refresh_completions();
    }

    pub fn refresh_completions(&mut self) {
        self.look_up(Job::ListCommands);
        self.look_up(Job::ListFiles);
    }

    pub fn enqueue(&mut self, job: Job) {
        self.queue.push_back(Queued::Job(job));
    }

    pub fn look_up(&mut self, job: Job) {
        self.lookups.spawn(self.job_context().run(job));
    }

    pub fn job_context(&self) -> JobContext {
        JobContext {
            session: self.session.clone(),
            new_session: self.new_session.clone(),
            last_turn: self.transcript.last_turn(),
            shown_tree: self.transcript.shown_tree.clone(),
        }
    }

    /// Sends the mode that Shift-Tab has led to, so that it holds for whatever is entered next.
    pub fn settle_mode(&mut self) {
        if let Some(switch) = &mut self.mode_switch
            && switch.due.take().is_some()
        {
            let patch = SessionPatch { mode: Some(switch.mode), ..SessionPatch::default() };
            self.enqueue(Job::Update(patch.into()));
        }
    }

    /// Whether the open session, or a descendant of it, is the one that asks.
    pub fn is_from_open_session(&self, waiting: &Interaction) -> bool {
        let mut asking_sessions = waiting.session_id.iter().chain(waiting.ancestors.iter().map(|above| &above.id));
        self.session.as_ref().is_some_and(|session| asking_sessions.any(|id| *id == session.id))
    }

    pub fn is_typing_secret(&self) -> bool {
        self.prompt.as_ref().is_some_and(Prompt::is_secret)
    }

    /// Whether the keys are on the screen. The `?` stays in the input, so a message may still begin with one.
    pub fn shows_help(&self) -> bool {
        self.input.text() == "?" && self.prompt.is_none() && self.picker.is_none()
    }

    /// The completions that are on the screen.
    pub fn menu(&self) -> Vec<Completion> {
        // With a recalled line, Up and Down must go on through the history.
        if self.picker.is_some() || self.input.is_recalled() || self.screen.hides_completions || self.is_typing_secret()
        {
            return Vec::new();
        }
        self.completions.matching(self.input.editor.before_cursor())
    }

    pub fn mode(&self) -> Option<Mode> {
        let chosen = self.mode_switch.as_ref().map(|switch| switch.mode);
        let named = chosen.or(self.session.as_ref().map(|session| session.mode)).or(self.new_session.mode);
        named.or_else(|| self.project.as_ref()?.mode)
    }

    pub fn external_agent(&self) -> Option<&str> {
        let agent = self.session.as_ref().map(|session| &session.agent).or(self.new_session.agent.as_ref());
        agent.map(String::as_str).filter(|agent| *agent != NATIVE)
    }

    pub fn model(&self) -> Option<&str> {
        let named = self.session.as_ref().map_or(&self.new_session.model, |session| &session.model).as_deref();
        // An external agent takes no default.
        if named.is_some() || self.external_agent().is_some() {
            return named;
        }
        // A session got its project's model when it was created.
        let of_project = if self.session.is_none() { self.project.as_ref()?.model.as_deref() } else { None };
        of_project.or(self.status.model.as_deref())
    }

    pub fn effort(&self) -> Option<String> {
        let effort = self.session.as_ref().map_or(self.new_session.effort, |session| session.effort)?;
        Some(format!("{effort:?}").to_lowercase())
    }

    /// How much of the model's context the latest reply has used.
    pub fn context(&self) -> Option<ContextUse> {
        let (model, tokens) = self.transcript.context.as_ref()?;
        let window = self.models.iter().find(|known| known.id == *model).and_then(|known| known.context_window);
        Some(ContextUse { tokens: *tokens, window: window.filter(|window| *window > 0) })
    }
}

pub struct ContextUse {
    pub tokens: u64,
    /// How many tokens the model takes, if that is known.
    pub window: Option<u64>,
}

impl ContextUse {
    pub fn percent(&self) -> Option<u64> {
        Some(self.tokens * 100 / self.window?)
    }
}
