//! One stretch of talk with an agent's process: from the latest sync until there is something to commit.
//!
//! A stretch may be dropped anywhere, and the next begins from the same sync. Each line that is sent has a key that follows
//! from its cause, and the executor writes a key's line once, so nothing reaches the agent twice.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_agents::{Amendment, Answer, Content, Driver, Kind, Out, Word};
use drover_exec::{Executor, Outcome, Telling};
use drover_protocol::{AgentAttached, AgentSynced, Attachment, CallId, Declaration, DeltaKind, Role};
use drover_requests::{Error, Result};
use drover_session::{
    AgentEvent, Announced, Context, Effect, Entry, ExternalState, PendingRequest, Report, State, ToolResult,
};
use drover_tools::{HookFeedback, Masker, Notes, Output};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    ExternalAgent,
    activity::Doing,
    answer::{AnswerWatch, Ending, REMINDER},
    draft::Draft,
};
use crate::{
    agents,
    deltas::DeltaWriter,
    transcript::{ends, transcript},
};

const STARTING: Duration = Duration::from_secs(180);
/// For an agent to stop by itself, so that its own record of the conversation is in order.
const STOPPING: Duration = Duration::from_secs(3);
/// How much of its output may be read without a sync, since the executor keeps that.
const MAX_UNSYNCED: u64 = 4 << 20;
const MAX_TRANSCRIPT_BYTES: usize = 200 << 10;
const MAX_LAST_WORDS: usize = 1000;

/// What a stretch takes from the state.
pub(crate) struct PollInput {
    process: AgentAttached,
    external: ExternalState,
    syncs: u32,
    turn: u32,
    tools: Vec<Declaration>,
    answers: Vec<PendingRequest>,
    /// The whole history and its context, and where the agent has yet to be told of it.
    untold: Option<(Vec<Arc<Entry>>, Context, usize)>,
    is_stopping: bool,
    attempt: Option<u32>,
    /// Its open calls, by its own ids.
    calls: BTreeMap<String, CallId>,
    doing: Doing,
}

impl PollInput {
    pub fn of(state: &State, syncs: u32, tools: Vec<Declaration>) -> Option<Self> {
        Some(Self {
            process: state.external.process.clone()?,
            external: state.external.clone(),
            turn: state.turns,
            answers: state.answers_due().cloned().collect(),
            untold: state.unsent_from().map(|from| (state.history.entries.clone(), state.history.latest.clone(), from)),
            is_stopping: state.must_end_process(),
            attempt: state.steps.current.as_ref().map(|step| step.attempt),
            calls: state.calls().iter().map(|call| (call.call.upstream_id.clone(), call.call.id.clone())).collect(),
            doing: Doing::of(state),
            syncs,
            tools,
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// Of its output, up to the end of the last line that has been heard.
    offset: u64,
    is_ready: bool,
    /// It has been told nothing of the session yet.
    is_fresh: bool,
    thread: Option<String>,
    draft: Draft,
    #[serde(default)]
    answer: AnswerWatch,
    driver: Value,
}

struct Poll<'a> {
    agent: &'a ExternalAgent,
    input: &'a PollInput,
    executor: Executor,
    process: drover_exec::Effect,
    driver: Box<dyn Driver>,
    memo: Memo,
    /// Where the latest sync left off.
    settled: u64,
    deltas: DeltaWriter,
    /// How much of each call's output has been shown.
    shown: BTreeMap<String, u64>,
    /// The end of what it wrote that was no message.
    last_words: String,
    news: Vec<AgentEvent>,
    synced: AgentSynced,
    /// Hooks have run or a reminder has been sent, which a sync keeps from happening again.
    needs_sync: bool,
}

impl ExternalAgent {
    pub(crate) async fn converse(self, input: PollInput, deltas: DeltaWriter) -> Report {
        let (syncs, process) = (input.syncs, super::effect(&input.process));
        let talk = async {
            let (memo, kind) =
                (Memo::deserialize(&input.external.driver_state).unwrap_or_default(), agents::kind(&self.agent()?));
            let (executor, driver, settled) = (
                self.factory.snapshot.executor(&self.factory.own.environment)?.clone(),
                kind.driver(&memo.driver),
                memo.offset,
            );
            let (shown, last_words, news, synced) = Default::default();
            let process = process.clone();
            Poll {
                agent: &self,
                input: &input,
                executor,
                process,
                driver,
                memo,
                settled,
                deltas,
                shown,
                last_words,
                news,
                synced,
                needs_sync: false,
            }
            .run()
            .await
        };
        let reason = match talk.await {
            Ok((news, synced)) => return Report::Polled { syncs, events: news, synced },
            Err(error) => error.to_string(),
        };
        if let Ok(executor) = self.factory.snapshot.executor(&self.factory.own.environment)
            && executor.cancel(&process).await.is_ok()
        {
            drop(executor.acknowledge(&process).await);
            drop(self.sweep(&input.process).await);
            drop(executor.set_activity(&process.id, None).await);
        }
        let executor =
            async { self.factory.snapshot.executor(&self.factory.own.environment).ok()?.incarnation().await.ok() };
        let with_executor = executor.await.is_some_and(|now| now != input.process.executor);
        let masked = self.factory.masker().await.map(|masker| masker.mask(&reason));
        Report::AgentEnded { syncs, with_executor, reason: masked.unwrap_or_else(|error| error.to_string()) }
    }

    /// Codex's sandbox makes empty stand-ins for the folders that it guards, and leaves them if it is ended in a command.
    async fn sweep(&self, process: &AgentAttached) -> Result<()> {
        let workspace = self.factory.workspace(&self.factory.own.environment).await?;
        for folder in workspace
            .folders
            .iter()
            .filter(|_| process.sandboxed && self.agent().is_ok_and(|agent| agents::kind(&agent) == Kind::Codex))
        {
            let command = drover_exec::Command {
                session: self.factory.session.to_string(),
                script: "rmdir .git .codex .agents .aws".into(),
                cwd: folder.into(),
                env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
                inherit: false,
                input: Default::default(),
                sandbox: None,
                is_trusted: false,
                authorship: None,
                timeout: STOPPING,
            };
            workspace.executor.run_to_end(command).await.map_err(lost)?;
        }
        Ok(())
    }

    /// Each a media type, and base 64.
    async fn images(&self, attachments: &[Attachment]) -> Result<Vec<(String, String)>> {
        let mut images = Vec::new();
        for image in attachments.iter().filter(|attachment| attachment.is_image()) {
            let blob = self.factory.store.blob(&self.factory.session, &image.blob).await?;
            images.extend(blob.map(|blob| (blob.media_type, BASE64_STANDARD.encode(blob.bytes))));
        }
        Ok(images)
    }
}

impl Poll<'_> {
    /// An error says why the process is of no more use.
    async fn run(mut self) -> Result<(Vec<AgentEvent>, AgentSynced)> {
        let input = self.input;
        if input.is_stopping {
            drop(timeout(STOPPING, self.stop()).await);
            // Only ending its whole tree is sure to end its commands.
            return Err(Error::internal("the turn has been stopped"));
        }
        let masker = self.agent.factory.masker().await?;
        if input.external.driver_state.is_null() {
            self.launch().await?;
        } else if !self.memo.is_ready {
            let late = |_| Error::internal(format!("it was not ready within {STARTING:?}"));
            timeout(STARTING, self.listen(&masker)).await.map_err(late)??;
        } else if !input.answers.is_empty() || input.untold.is_some() {
            self.announce(Some(&input.doing)).await?;
            self.answer().await?;
            self.say().await?;
        } else {
            self.announce(Some(&input.doing)).await?;
            self.listen(&masker).await?;
        }
        if self.synced.stopped || self.news.iter().any(|news| matches!(news, AgentEvent::Finished { .. })) {
            let mut doing = input.doing.clone();
            for news in &self.news {
                if let AgentEvent::Finished { id, .. } = news {
                    doing.finish(id);
                }
            }
            self.announce((!self.synced.stopped).then_some(&doing)).await?;
            self.news.extend(
                Notes::take(&self.executor, &self.agent.factory.session, &masker)
                    .await
                    .into_warnings()
                    .into_iter()
                    .map(AgentEvent::Warning),
            );
        }
        for news in &mut self.news {
            match news {
                AgentEvent::Finished { result, .. } => {
                    let output =
                        Output::masked(result.outcome, &result.output, &masker, &self.agent.factory.blobs()).await;
                    *result = ToolResult {
                        outcome: output.outcome,
                        output: output.text,
                        attachments: output.attachments,
                        file: None,
                    };
                }
                AgentEvent::Warning(text) | AgentEvent::GaveUp(Some(text)) => *text = masker.mask(text),
                _ => {}
            }
        }
        self.memo.driver = self.driver.memo();
        // One that has been told nothing is not worth resuming.
        let thread = self.memo.thread.take_if(|_| self.memo.is_ready && !self.memo.is_fresh);
        Ok((self.news, AgentSynced { ready: self.memo.is_ready, memo: json!(self.memo), thread, ..self.synced }))
    }

    /// Tells the executor what the agent is doing to the files. With `None`, it has stopped.
    async fn announce(&mut self, doing: Option<&Doing>) -> Result<()> {
        let (agent, kind) = (self.agent, agents::kind(&self.agent.agent()?));
        let activity =
            doing.and_then(|doing| doing.activity(&agent.factory.session, &agent.factory.own, kind, self.input.turn));
        self.executor.set_activity(&self.process.id, activity).await.map_err(lost)
    }

    async fn launch(&mut self) -> Result<()> {
        let input = self.input;
        let plan = self.agent.plan(&input.process.process, input.external.thread.clone(), input.tools.clone()).await?;
        self.executor.launch(&self.process, plan.command, plan.launch).await.map_err(lost)?;
        let mut out = Out::default();
        self.driver.open(&plan.setup, &mut out);
        self.take("open", out).await
    }

    async fn answer(&mut self) -> Result<()> {
        let agent = self.agent;
        for owed in &self.input.answers {
            let mut resolution = owed.resolution.clone();
            if let Some((secret, content)) =
                owed.secret.as_ref().zip(resolution.as_mut().and_then(|said| said.content.as_mut()))
            {
                reveal(content, &agent.factory.workspaces.vault.open(&agent.factory.session, secret).await?);
            }
            let images = agent.images(owed.result.as_ref().map_or(&[], |result| &result.attachments)).await?;
            let mut out = Out::default();
            self.driver.answer(
                &owed.request,
                &Answer { is_allowed: owed.is_allowed, resolution, result: owed.result.as_ref(), images },
                &mut out,
            );
            self.take(&format!("answer {}", owed.call.id), out).await?;
            self.synced.answered.push(owed.call.id.clone());
        }
        Ok(())
    }

    /// A message at a time, with the notes around it, so that its key stands for the same words whatever has come since.
    async fn say(&mut self) -> Result<()> {
        let Some((entries, context, from)) = &self.input.untold else { return Ok(()) };
        let (mut parts, mut content, mut told) = (Vec::new(), Content::default(), *from);
        if std::mem::take(&mut self.memo.is_fresh) {
            parts.extend(self.opening(context, &entries[..*from]));
        }
        let mut has_message = false;
        for entry in &entries[*from..] {
            match &**entry {
                Entry::Message(message) if message.role == Role::User => {
                    if std::mem::replace(&mut has_message, true) {
                        break;
                    }
                    content.images = self.agent.images(&message.attachments).await?;
                    parts.push(message.text.clone());
                }
                Entry::Message(message) if message.role == Role::System => parts.push(note(&message.text)),
                Entry::ContextChange(text) | Entry::Instruction(text) | Entry::Summary(text) => parts.push(note(text)),
                _ => {}
            }
            told += 1;
        }
        content.text = parts.join("\n\n");
        let (key, mut out) = (format!("{} {} {from}", self.process.id, self.input.turn), Out::default());
        self.driver.say(&key, content, &mut out);
        self.memo.answer.expect();
        self.synced.told = Some(told as u32);
        self.take(&key, out).await
    }

    /// For an agent that knows nothing of the session.
    fn opening(&self, context: &Context, earlier: &[Arc<Entry>]) -> impl Iterator<Item = String> + use<> {
        let transcript = (!earlier.is_empty()).then(|| {
            let text = ends(&transcript(earlier), MAX_TRANSCRIPT_BYTES);
            format!("You take over this conversation. What has been done in it has been done:\n\n{}", text.trim_end())
        });
        // An agent that is kept from the repository's settings does not read its instructions either.
        [Some(context.instructions.clone()), Some(context.skills.clone()), transcript]
            .into_iter()
            .flatten()
            .filter(|text| !text.is_empty())
            .map(|text| note(&text))
    }

    async fn stop(&mut self) -> Result<()> {
        if self.memo.is_ready {
            let (mut out, masker) = (Out::default(), self.agent.factory.masker().await?);
            self.driver.interrupt(&mut out);
            self.take(&format!("interrupt {}", self.input.turn), out).await?;
            while !self.synced.stopped && !self.news.drain(..).any(|news| matches!(news, AgentEvent::GaveUp(_))) {
                self.listen(&masker).await?;
            }
        }
        Ok(())
    }

    /// Hears lines until one of them is worth a commit. It stops there, since the next may be about that one's events.
    async fn listen(&mut self, masker: &Masker) -> Result<()> {
        let step = self.input.attempt.map(|attempt| self.deltas.of(Effect::Step { attempt }));
        step.iter().for_each(|deltas| self.memo.draft.show(deltas));
        let (was_ready, mut unheard) = (self.memo.is_ready, Vec::new());
        loop {
            let wanted = self.memo.offset + unheard.len() as u64;
            let chunk = self.executor.follow(&self.process, wanted).await.map_err(lost)?;
            if chunk.offset != wanted {
                return Err(Error::internal("it wrote more than could be kept"));
            }
            let is_mid_line = !chunk.bytes.contains(&b'\n');
            unheard.extend(chunk.bytes);
            let mut heard = 0;
            for line in
                unheard.split_inclusive(|byte| *byte == b'\n').take_while(|line| !is_mid_line && line.ends_with(b"\n"))
            {
                heard += line.len();
                self.hear(line, step.as_ref(), masker).await?;
                let is_much = self.memo.offset - self.settled > MAX_UNSYNCED;
                let has_news = !self.news.is_empty() || self.synced.stopped || self.memo.is_ready != was_ready;
                if has_news || is_much || self.needs_sync {
                    return Ok(());
                }
            }
            unheard.drain(..heard);
            if let Some(outcome) = chunk.outcome {
                return Err(Error::internal(format!("{}{}", ending(outcome), self.last_words)));
            }
        }
    }

    async fn hear(&mut self, line: &[u8], step: Option<&DeltaWriter>, masker: &Masker) -> Result<()> {
        self.memo.offset += line.len() as u64;
        let Ok(message) = serde_json::from_slice(line) else {
            let text = String::from_utf8_lossy(line);
            self.last_words.extend(text.strip_prefix("# ").map(|text| format!("\n{}", text.trim_end())));
            self.last_words
                .drain(..self.last_words.ceil_char_boundary(self.last_words.len().saturating_sub(MAX_LAST_WORDS)));
            return Ok(());
        };
        let mut out = Out::default();
        self.driver.hear(&message, &self.input.tools, &mut out);
        for word in std::mem::take(&mut out.words) {
            match &word {
                Word::Text(text) => self.memo.answer.hear(text, false),
                Word::WholeText(text) => self.memo.answer.hear(text, true),
                Word::Call(_) | Word::News(AgentEvent::Asked { .. }) => self.memo.answer.expect(),
                _ => {}
            }
            let (draft, news) = (&mut self.memo.draft, &mut self.news);
            match word {
                Word::Text(text) => draft.write(DeltaKind::Text, &text, false, step, news),
                Word::Reasoning(text) => draft.write(DeltaKind::Reasoning, &text, false, step, news),
                Word::WholeText(text) => draft.write(DeltaKind::Text, &text, true, step, news),
                Word::WholeReasoning(text) => draft.write(DeltaKind::Reasoning, &text, true, step, news),
                Word::Output { id, text } => self.show_output(id, &masker.mask(&text)),
                Word::Ran { call, output, request } => {
                    let amendment = self.run_hooks(&call, &output).await?;
                    self.driver.amend(&request, &amendment, &mut out);
                }
                Word::Stopped if !self.input.is_stopping => self.check_answer(&mut out),
                other => out.words.push(other),
            }
        }
        self.take(&format!("line {}", self.memo.offset), out).await
    }

    /// Runs the hooks that follow one of the agent's own calls.
    async fn run_hooks(&mut self, call: &Announced, output: &str) -> Result<Amendment> {
        let tools = self
            .agent
            .factory
            .tools_at(self.agent.factory.workspace(&self.agent.factory.own.environment).await?)
            .await?;
        let id = self.input.calls.get(&call.id).cloned().unwrap_or_else(|| call.id.as_str().into());
        let HookFeedback { output, note, warnings } =
            tools.after_external_call(&id, &call.name, &call.input, output).await;
        self.news.extend(warnings.into_iter().map(AgentEvent::Warning));
        self.needs_sync = true;
        Ok(Amendment { output, note })
    }

    /// The agent has stopped, which ends its work only if it has answered.
    fn check_answer(&mut self, out: &mut Out) {
        match self.memo.answer.stop() {
            Ending::Answered => out.words.push(Word::Stopped),
            Ending::Failed(why) => out.words.push(Word::News(AgentEvent::GaveUp(Some(why)))),
            Ending::Remind => {
                self.memo.draft.finish(None, &mut self.news);
                let key = format!("{} reminder {}", self.process.id, self.memo.offset);
                self.driver.say(&key, Content { text: note(REMINDER), images: Vec::new() }, out);
                self.needs_sync = true;
            }
        }
    }

    fn show_output(&mut self, id: String, text: &str) {
        if let Some(call) = self.input.calls.get(&id) {
            // From the offset of its line, so that the pieces stay in order from one stretch to the next.
            let offset = self.shown.entry(id).or_insert(self.memo.offset);
            self.deltas.of(Effect::Run(call.clone())).write(DeltaKind::Output, *offset, text);
            *offset += text.len() as u64;
        }
    }

    /// Sends the driver's lines, and notes its words.
    async fn take(&mut self, cause: &str, out: Out) -> Result<()> {
        for (number, (line, is_aside)) in out.lines.into_iter().enumerate() {
            let telling =
                Telling { key: format!("{cause} {number}"), is_aside, turn: self.input.turn, settled: self.settled };
            match self.executor.tell(&self.process, telling, format!("{line}\n").as_bytes()).await {
                // Listening will tell how it ended. A new process is told what this one was not.
                Err(drover_exec::Error::Unknown) if cause == "open" || cause.starts_with("line") => {}
                told => told.map_err(lost)?,
            }
        }
        for word in out.words {
            match word {
                Word::Ready { is_fresh } => (self.memo.is_ready, self.memo.is_fresh) = (true, is_fresh),
                Word::Thread(thread) => self.memo.thread = Some(thread),
                Word::Call(call) => self.memo.draft.finish(Some(call), &mut self.news),
                Word::Used(usage) => *self.synced.usage.get_or_insert_default() += usage,
                Word::Broken(why) => return Err(Error::Internal(why)),
                Word::Stopped => {
                    self.memo.draft.finish(None, &mut self.news);
                    self.synced.stopped = true;
                }
                Word::News(news) => {
                    if matches!(news, AgentEvent::Asked { .. } | AgentEvent::GaveUp(_)) {
                        self.memo.draft.finish(None, &mut self.news);
                    }
                    self.news.push(news);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn note(text: &str) -> String {
    format!("<drover>\n{text}\n</drover>")
}

/// Puts back the values that the log has only by the names of their variables.
fn reveal(content: &mut Value, secrets: &drover_protocol::Variables) {
    match content {
        Value::String(name) => name
            .strip_prefix('$')
            .and_then(|name| secrets.get(name))
            .into_iter()
            .for_each(|secret| secret.clone_into(name)),
        Value::Array(items) => items.iter_mut().for_each(|item| reveal(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| reveal(field, secrets)),
        _ => {}
    }
}

fn lost(error: drover_exec::Error) -> Error {
    match error {
        drover_exec::Error::Unknown => Error::internal("it has gone, or its executor has"),
        other => Error::internal(other),
    }
}

fn ending(outcome: Outcome) -> String {
    match outcome {
        Outcome::Exited { code, .. } => format!("it exited with code {code}"),
        Outcome::Signalled { signal } => format!("it was ended by signal {signal}"),
        Outcome::Failed { reason } => reason,
        _ => "it was ended".to_owned(),
    }
}
