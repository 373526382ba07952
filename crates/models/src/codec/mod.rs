//! A codec for each dialect, in three files: `provider` writes requests and reads replies, `request` reads a client's
//! request, and `reply` writes its answer. No codec knows of another; what they share is in the files beside them.

pub(crate) mod anthropic;
pub(crate) mod chat;
mod envelope;
mod failure;
pub(crate) mod gemini;
mod reader;
pub(crate) mod responses;
mod writer;

pub(crate) use envelope::{unwrap_reasoning, wrap_reasoning};
pub(crate) use reader::RequestReader;
pub use writer::Framing;
pub(crate) use writer::ReplyWriter;

use crate::{Part, Request, Target, Tool, ToolChoice};

/// Calls a function that every codec has: `codec!(dialect, provider::read(...))`.
macro_rules! codec {
    ($dialect:expr, $file:ident::$function:ident $arguments:tt) => {
        match $dialect {
            $crate::Dialect::Chat => $crate::codec::chat::$file::$function $arguments,
            $crate::Dialect::Responses => $crate::codec::responses::$file::$function $arguments,
            $crate::Dialect::Anthropic => $crate::codec::anthropic::$file::$function $arguments,
            $crate::Dialect::Gemini => $crate::codec::gemini::$file::$function $arguments,
        }
    };
}

pub(crate) use codec;

/// The input for the part of a request that comes before the first message. Tools already have names that the provider
/// accepts.
pub(crate) struct RequestPreamble<'a> {
    pub request: &'a Request,
    /// The provider and the model that are asked.
    pub target: &'a Target,
    /// The system prompt: text, and the marks that ask the provider to cache up to there.
    pub system: Vec<Part>,
    pub tools: Vec<Tool>,
    pub choice: Option<ToolChoice>,
}

impl RequestPreamble<'_> {
    pub fn max_tokens(&self) -> Option<u64> {
        self.request.max_tokens.map(|asked| self.target.clamp_max_tokens(asked))
    }

    /// The value of OpenAI's `parallel_tool_calls`, which it refuses when there are no tools.
    pub fn parallel_tool_calls(&self) -> Option<bool> {
        (self.request.serial_calls && !self.tools.is_empty()).then_some(false)
    }
}
