//! Reads a provider's reply as its bytes arrive, whether it is a stream or one document.
//!
//! What has been read goes into a *draft*, the reply under construction. If the gateway's client speaks the provider's
//! dialect, the events are also *relayed*: kept as they are, to be passed on.
//!
//! `ToolAliases` maps the tool names that the provider was given back to the caller's. A `Cursor` reads the draft as
//! `PartChange`s: each part opens, grows and closes. `codec!` calls a function of the given dialect's module.

use bytes::Bytes;

use crate::alias::ToolAliases;
use crate::codec::codec;
use crate::draft::{Cursor, Draft, PartChange};
use crate::json::{Doc, Json};
use crate::origin::Relay;
use crate::{Dialect, Error, Part, Reply, Target, Usage, sse};

/// The largest event, or reply that is not streamed.
const MAX_EVENT_BYTES: usize = 64 << 20;
/// The most data in one stream.
const MAX_STREAM_BYTES: usize = 256 << 20;

/// Something new to show while a reply streams.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReplyDelta {
    Text(String),
    Reasoning(String),
    /// The model has begun to call the tool of this name.
    Call(String),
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
    size: usize,
    count_only: bool,
    ended: bool,
    cursor: Cursor,
    pub(crate) draft: Draft,
}

impl Decoder {
    pub(crate) fn new(target: &Target, names: ToolAliases, relay: Option<Relay>) -> Self {
        let draft = Draft::new(target.issuer(), names, relay);
        let cursor = Cursor::default();
        Self {
            dialect: target.dialect,
            body_format: BodyFormat::Unknown,
            size: 0,
            count_only: false,
            ended: false,
            cursor,
            draft,
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Makes it read the reply to a request for a count of tokens.
    pub(crate) fn count_only(&mut self) {
        self.count_only = true;
    }

    /// Takes the next bytes. Returns whether they held data; comments and pings do not count.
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
        if !self.draft.done && self.draft.stop.is_none() {
            return Err(Error::transient("the provider's reply ended before it was complete"));
        }
        self.close()
    }

    fn close(&mut self) -> Result<(), Error> {
        if !self.ended {
            self.draft.close()?;
            self.ended = true;
        }
        Ok(())
    }

    fn read_event(&mut self, event: sse::Event) -> Result<bool, Error> {
        if self.ended || &event.name[..] == b"ping" {
            return Ok(false);
        }
        self.size += event.data.len();
        if is_end_mark(&event.data) {
            self.draft.done = true;
        } else {
            let doc = parse(event.data.freeze())?;
            match doc.root().get("type").as_str() {
                "ping" | "keepalive" => return Ok(false),
                _ if &event.name[..] == b"error" => return Err(Error::from_json(self.dialect, None, doc.root())),
                _ => self.read(event.name, doc.root(), false)?,
            }
        }
        if self.draft.done {
            self.close()?;
        }
        Ok(true)
    }

    fn read(&mut self, name: Bytes, data: Json, whole: bool) -> Result<(), Error> {
        if data.get("error").is_truthy() || data.get("type").as_str() == "error" {
            return Err(Error::from_json(self.dialect, None, data));
        }
        let draft = &mut self.draft;
        if self.count_only {
            let count = data.get("input_tokens").or(data.get("totalTokens")).as_count();
            draft.usage.input =
                count.ok_or_else(|| Error::transient("the provider's reply holds no count of tokens"))?;
            draft.done = true;
            return Ok(());
        }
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
