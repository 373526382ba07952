//! From a session's history to a model's prompt. The prompt is kept between steps, so each converts only what is new.
//!
//! The [`Context`] is the text of the system prompt: `facts` about the workspace, the project's `instructions`, and the
//! list of `skills`. The session's own `declarations` describe the tools that are not built in.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_models::{Call, Effort, Media, Message, Part, Prompt, Raw, Reasoning, Request, Role, Tool, ToolResult};
use drover_protocol::{self as protocol, Attachment, ToolOutcome};
use drover_session::{Context, Entry, State};
use parking_lot::Mutex;

use super::ModelCaller;

const SYSTEM: &str = include_str!("system.txt");

/// What the start of a prompt depends on. When any of it changes, the prompt is built anew.
#[derive(PartialEq)]
struct PromptHead {
    /// How many times the history has been compacted.
    generation: u32,
    /// How many times earlier entries have been elided or left out.
    omissions: u32,
    tools: Vec<String>,
    declarations: Arc<[protocol::Declaration]>,
    effort: Option<protocol::Effort>,
}

/// A prompt, and what it was built from.
struct BuiltPrompt {
    head: PromptHead,
    /// How many of the history's entries it holds.
    entries: usize,
    prompt: Prompt,
}

/// Keeps a session's prompt between steps.
///
/// A step takes the prompt out and puts it back. If the step is dropped between the two, the next builds another.
#[derive(Clone, Default)]
pub(crate) struct Cache(Arc<Mutex<Option<BuiltPrompt>>>);

/// All that a step needs to bring the prompt up to date.
pub(crate) struct PromptUpdate {
    cache: Cache,
    head: PromptHead,
    start: Start,
    new: Vec<Arc<Entry>>,
    entries: usize,
}

/// What the new entries are added to.
enum Start {
    Kept(Box<Prompt>),
    Fresh(Context),
}

/// A prompt that is up to date.
pub(crate) struct CurrentPrompt {
    cache: Cache,
    built: BuiltPrompt,
}

impl Cache {
    /// Takes the prompt out, with the entries that it lacks.
    pub fn catch_up(&self, state: &State) -> PromptUpdate {
        let history = &state.history;
        let head = PromptHead {
            generation: history.generation,
            omissions: history.omissions,
            tools: state.tools().to_vec(),
            declarations: state.declarations.clone(),
            effort: state.effort(),
        };
        let (start, converted) = match self.0.lock().take().filter(|built| built.head == head) {
            Some(built) => (Start::Kept(Box::new(built.prompt)), built.entries),
            None => (Start::Fresh(history.system_context.clone().unwrap_or_default()), 0),
        };
        PromptUpdate {
            cache: self.clone(),
            head,
            start,
            new: history.entries[converted..].to_vec(),
            entries: history.entries.len(),
        }
    }
}

impl CurrentPrompt {
    pub fn prompt(&mut self) -> &mut Prompt {
        &mut self.built.prompt
    }

    /// Puts it back for the next step.
    pub fn keep(self) {
        *self.cache.0.lock() = Some(self.built);
    }
}

impl ModelCaller {
    /// Appends the new entries to the kept prompt, or to a new one.
    pub(crate) async fn build_prompt(
        &self,
        PromptUpdate { cache, head, start, new, entries }: PromptUpdate,
    ) -> Result<CurrentPrompt, String> {
        let mut prompt = match start {
            Start::Kept(prompt) => *prompt,
            Start::Fresh(context) => Prompt::new(self.empty_request(&head, &context)?),
        };
        for entry in new {
            prompt.push(self.message(Arc::unwrap_or_clone(entry)).await?);
        }
        Ok(CurrentPrompt { cache, built: BuiltPrompt { head, entries, prompt } })
    }

    /// A request with no messages yet: the system prompt, the tools and the options.
    fn empty_request(&self, head: &PromptHead, context: &Context) -> Result<Request, String> {
        let system = [SYSTEM, &context.facts, &context.instructions, &context.skills].map(str::trim);
        let system: Vec<_> = system.into_iter().filter(|text| !text.is_empty()).collect();
        let offered = drover_tools::declarations().filter(|tool| head.tools.iter().any(|name| name == tool.name));
        let environments = self.environments.clone();
        let declare = |name: &str, description: &str, schema: &serde_json::Value| {
            let schema = Raw::parse(schema.to_string()).map_err(|error| error.to_string())?;
            Ok(Tool::new(name.to_owned(), description.to_owned(), schema))
        };
        let builtin = offered
            .map(|tool| tool.for_environments(&environments))
            .map(|tool| declare(tool.name, tool.description, &tool.parameters));
        let tools = builtin
            .chain(head.declarations.iter().map(|tool| declare(&tool.name, &tool.description, &tool.parameters)));
        Ok(Request {
            system: vec![system.join("\n\n").into()],
            tools: tools.collect::<Result<_, String>>()?,
            effort: head.effort.map(Effort::from),
            stream: true,
            cache: true,
            cache_key: Some(self.session.as_str().into()),
            ..Request::default()
        })
    }

    /// Converts one entry of the history to a model's message.
    async fn message(&self, entry: Entry) -> Result<Message, String> {
        // Many chat templates refuse a system message anywhere but first.
        let note =
            |text: &str| Message::new(Role::User, vec![Part::Text(format!("<drover>\n{text}\n</drover>").into())]);
        Ok(match entry {
            Entry::ContextChange(text) | Entry::Instruction(text) | Entry::Summary(text) => note(&text),
            Entry::Message(message) => match message.role {
                protocol::Role::System => note(&message.text),
                protocol::Role::User => {
                    Message::new(Role::User, self.content(message.text, &message.attachments).await?)
                }
                protocol::Role::Assistant => {
                    Message::new(Role::Assistant, message.parts.into_iter().filter_map(part).collect())
                }
            },
            Entry::Result { upstream_id, result } => {
                let content = self.content(result.output, &result.attachments).await?;
                let result = ToolResult::new(upstream_id, content, result.outcome != ToolOutcome::Ok);
                Message::new(Role::User, vec![Part::Result(result)])
            }
        })
    }

    async fn content(&self, text: String, attachments: &[Attachment]) -> Result<Vec<Part>, String> {
        let mut parts = Vec::new();
        if !text.is_empty() {
            parts.push(Part::Text(text.into()));
        }
        for image in attachments.iter().filter(|attachment| attachment.is_image()) {
            let blob = self.store.blob(&self.session, &image.blob).await.map_err(|error| error.to_string())?;
            parts.push(match blob {
                Some(blob) => Part::Media(Media::inline(blob.media_type, BASE64_STANDARD.encode(blob.bytes))),
                None => Part::Text("(An image stood here, which is no longer stored.)".into()),
            });
        }
        Ok(parts)
    }
}

fn part(part: protocol::Part) -> Option<Part> {
    Some(match part {
        protocol::Part::Text { text } => Part::Text(text.into()),
        protocol::Part::Reasoning { text, signature, issuer } => Part::Reasoning(Reasoning {
            text: text.into(),
            signature: signature.map(Into::into),
            issuer: issuer.map(Into::into),
        }),
        protocol::Part::ToolCall(call) => Part::Call(Call::new(call.upstream_id, call.name, call.arguments)),
        protocol::Part::Unknown => return None,
    })
}
