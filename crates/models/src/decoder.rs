//! Reads a provider's reply as its bytes arrive, whether it is a stream or one document.
//!
//! What has been read goes into a *draft*, the reply under construction. If the gateway's client speaks the provider's
//! dialect, the events are also *relayed*: kept as they are, to be passed on.
//!
//! `ToolAliases` maps the tool names that the provider was given back to the caller's. A `Cursor` reads the draft as
//! `PartChange`s: each part opens, grows and closes. `codec!` calls a function of the given dialect's module.
//!
//! *Markup* is reasoning or a call that a model has written into its text.

use bytes::Bytes;

use crate::alias::ToolAliases;
use crate::codec::codec;
use crate::draft::{Cursor, Draft, PartChange};
use crate::json::{Doc, Json};
use crate::markup::{KnownStarts, MarkupReader, ReplyOptions};
use crate::origin::Relay;
use crate::{Dialect, Error, Part, Reply, Request, Target, Usage, sse, truncation};

/// The largest event, or reply that is not streamed.
const MAX_EVENT_BYTES: usize = 64 << 20;
/// The most data in one stream.
const MAX_STREAM_BYTES: usize = 256 << 20;
/// How many pings in a row put off the timeout. A provider sends them while its model works in silence, but one that is
/// stuck may send them for ever.
const MAX_PINGS_IN_A_ROW: u32 = 360;

/// Something new to show while a reply streams.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReplyDelta {
    Text(String),
    Reasoning(String),
    /// The model has begun to call the tool of this name.
    Call(String),
    /// The text so far has turned out to be reasoning, and follows again as that.
    TextWithdrawn,
}

/// Whether the reply is a stream or one document, as its first byte shows.
enum BodyFormat {
    /// Nothing but white space has come.
    Unknown,
    Stream(sse::Reader),
    Whole(Vec<Bytes>),
}

/// Reads one reply.
pub struct Decoder {
    dialect: Dialect,
    body_format: BodyFormat,
    /// How many bytes of data have come.
    size: usize,
    /// The reply is only a count of tokens.
    count_only: bool,
    pings_in_a_row: u32,
    ended: bool,
    cursor: Cursor,
    /// How many words the prompt has, if the reply must fail when the server has cut it.
    prompt_words: Option<u64>,
    pub(crate) draft: Draft,
}

impl Decoder {
    pub(crate) fn new(target: &Target, names: ToolAliases, relay: Option<Relay>) -> Self {
        let mut draft = Draft::new(target.issuer(), names, relay);
        // Some models need the ids of their Responses items back in later requests.
        draft.keeps_item_ids = target.profile.replays_id_and_status;
        let cursor = Cursor::default();
        Self {
            dialect: target.dialect,
            body_format: BodyFormat::Unknown,
            size: 0,
            count_only: false,
            pings_in_a_row: 0,
            ended: false,
            cursor,
            prompt_words: None,
            draft,
        }
    }

    /// For a model with open weights, switches on the search for markup and the check for a prompt that the server has
    /// cut. A relayed reply stays as it is.
    pub(crate) fn adapt_to_model(
        &mut self,
        target: &Target,
        request: &Request,
        options: ReplyOptions,
        count_words: impl FnOnce() -> u64,
    ) {
        if target.profile.has_closed_weights {
            return;
        }
        // `is_for_agent` says that the gateway's client is a session's external agent.
        if options.is_for_agent && self.dialect == Dialect::Chat {
            // Local servers speak this dialect. An agent that speaks it too needs their markup read like any other.
            self.draft.relay = None;
            self.prompt_words = Some(count_words());
        }
        if self.draft.relay.is_none() {
            self.draft.markup = Some(MarkupReader::new(target, request, &mut self.draft.tool_aliases, options));
        }
    }

    /// Tells it which models have begun earlier replies with reasoning that had no opening tag.
    pub(crate) fn use_known_starts(&mut self, known_starts: &KnownStarts) {
        if let Some(markup) = &mut self.draft.markup {
            markup.use_known_starts(known_starts);
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Makes it read the reply to a request for a count of tokens.
    pub(crate) fn count_only(&mut self) {
        self.count_only = true;
    }

    /// Takes the next bytes. Returns whether they show that the model is at work. Comments do not: proxies send them.
    pub fn feed(&mut self, chunk: Bytes) -> Result<bool, Error> {
        if let (BodyFormat::Unknown, Some(first)) = (&self.body_format, chunk.trim_ascii_start().first()) {
            let whole = matches!(first, b'{' | b'[');
            self.body_format =
                if whole { BodyFormat::Whole(Vec::new()) } else { BodyFormat::Stream(sse::Reader::default()) };
            // A stream cannot be relayed to a client that wants one document, nor the reverse.
            self.draft.relay.take_if(|relay| relay.stream == whole);
        }
        let mut progress = false;
        let mut held = 0;
        match &mut self.body_format {
            _ if self.ended => {}
            BodyFormat::Unknown => {}
            BodyFormat::Whole(chunks) => {
                self.size += chunk.len();
                progress = !chunk.trim_ascii().is_empty();
                held = self.size;
                chunks.push(chunk);
            }
            BodyFormat::Stream(reader) => {
                reader.push(&chunk);
                let events: Vec<_> = std::iter::from_fn(|| reader.next()).collect();
                held = reader.held();
                for event in events {
                    progress |= self.read_event(event)?;
                }
            }
        }
        if held > MAX_EVENT_BYTES || self.size > MAX_STREAM_BYTES {
            return Err(Error::invalid("the provider's reply is too large (64 MiB at once, 256 MiB in all)"));
        }
        Ok(progress)
    }

    /// Tells it that no more bytes will come. Fails if the reply was cut short.
    pub fn end(&mut self) -> Result<(), Error> {
        match std::mem::replace(&mut self.body_format, BodyFormat::Unknown) {
            _ if self.ended => return Ok(()),
            BodyFormat::Unknown => return Err(Error::transient("the provider's reply is empty")),
            BodyFormat::Stream(mut reader) => {
                reader.push(b"\n\n");
                // The last event counts without its blank line, unless it is itself cut short.
                let is_whole =
                    |event: &sse::Event| is_end_mark(&event.data) || parse(event.data.clone().freeze()).is_ok();
                if let Some(event) = reader.next().filter(is_whole) {
                    self.read_event(event)?;
                }
            }
            BodyFormat::Whole(mut chunks) => {
                let doc = parse(if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() })?;
                for reply in doc.root().one_or_many() {
                    self.read(Bytes::new(), reply, true)?;
                }
            }
        }
        // `done` is set by the event that ends a stream, and `stop` is the reason that the model gave for stopping.
        if !self.draft.done && self.draft.stop.is_none() {
            return Err(Error::transient("the provider's reply ended before it was complete"));
        }
        self.close()
    }

    fn close(&mut self) -> Result<(), Error> {
        if !self.ended {
            if let Some(words) = self.prompt_words
                && truncation::was_cut(self.draft.usage, || words)
            {
                return Err(Error::invalid(truncation::describe_cut(self.draft.usage, words)));
            }
            self.draft.close()?;
            self.ended = true;
        }
        Ok(())
    }

    fn read_event(&mut self, event: sse::Event) -> Result<bool, Error> {
        if self.ended {
            return Ok(false);
        }
        if &event.name[..] == b"ping" {
            return Ok(self.count_ping());
        }
        self.size += event.data.len();
        if is_end_mark(&event.data) {
            self.draft.done = true;
        } else {
            let doc = parse(event.data.freeze())?;
            match doc.root().get("type").as_str() {
                "ping" | "keepalive" => return Ok(self.count_ping()),
                _ if &event.name[..] == b"error" => return Err(Error::from_json(self.dialect, None, doc.root())),
                _ => self.read(event.name, doc.root(), false)?,
            }
        }
        self.pings_in_a_row = 0;
        if self.draft.done {
            self.close()?;
        }
        Ok(true)
    }

    /// Counts a ping, and returns whether it still puts off the timeout.
    fn count_ping(&mut self) -> bool {
        self.pings_in_a_row = self.pings_in_a_row.saturating_add(1);
        self.pings_in_a_row <= MAX_PINGS_IN_A_ROW
    }

    fn read(&mut self, name: Bytes, data: Json, whole: bool) -> Result<(), Error> {
        if data.get("error").is_truthy() || data.get("type").as_str() == "error" {
            return Err(Error::from_json(self.dialect, None, data));
        }
        let draft = &mut self.draft;
        if self.count_only {
            let count = data.get("input_tokens").or(data.get("totalTokens")).as_count();
            draft.usage.input = count.ok_or_else(|| Error::transient("the provider's reply has no token count"))?;
            draft.done = true;
            return Ok(());
        }
        // The codec says whether to pass this event on. It leaves in `edits` what must be changed in it first.
        let relayed = codec!(self.dialect, provider::read(data, whole, draft))?;
        let edits = std::mem::take(&mut draft.edits);
        if relayed
            && let Some(relay) = &mut draft.relay
            && let Some(raw) = data.raw()
        {
            let name = data.get("type").non_empty().map_or(name, |kind| kind.escaped().clone());
            relay.events.push((name, edits.apply(&raw)));
        }
        draft.check_size()
    }

    /// Whether the model has said anything. Until it has, another provider can be tried unnoticed.
    pub fn has_output(&self) -> bool {
        self.ended || self.draft.has_output()
    }

    pub fn stop_detail(&self) -> crate::StopDetail {
        self.draft.stop_detail()
    }

    pub fn has_call(&self) -> bool {
        self.draft.has_call()
    }

    /// Whether the reply is complete.
    pub fn is_done(&self) -> bool {
        self.ended
    }

    /// The latest figures that the provider gave.
    pub fn usage(&self) -> Usage {
        self.draft.usage
    }

    /// The next thing that has come since the last call.
    pub fn next_piece(&mut self) -> Option<ReplyDelta> {
        if std::mem::take(&mut self.draft.has_withdrawn_text) {
            return Some(ReplyDelta::TextWithdrawn);
        }
        loop {
            match self.cursor.next(&self.draft, self.ended)? {
                PartChange::Open(Part::Call(call)) => return Some(ReplyDelta::Call(call.name.to_string())),
                PartChange::Grow(Part::Text(_), more) => return Some(ReplyDelta::Text(more.to_string())),
                PartChange::Grow(Part::Reasoning(_), more) => return Some(ReplyDelta::Reasoning(more.to_string())),
                _ => {}
            }
        }
    }

    /// The reply so far.
    pub fn reply(&self) -> Reply {
        self.draft.reply()
    }
}

fn is_end_mark(data: &[u8]) -> bool {
    data.trim_ascii() == b"[DONE]"
}

/// Parses an event or a whole reply, replacing invalid UTF-8. Local servers cut characters in two when they run out of
/// tokens, which is no reason to lose the reply.
fn parse(data: Bytes) -> Result<Doc, Error> {
    Doc::parse(data.clone()).or_else(|_| Doc::parse(String::from_utf8_lossy(&data).into_owned().into())).map_err(
        |what| {
            let start = String::from_utf8_lossy(&data[..data.len().min(80)]);
            Error::transient(format!("the provider's reply is unreadable ({what}); it starts {start:?}"))
        },
    )
}
