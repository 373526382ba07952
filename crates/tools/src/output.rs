//! What a call gives back, and how a long text is cut to fit.

use std::borrow::Cow;

use async_trait::async_trait;
use drover_policy::Judgement;
use drover_protocol::{Attachment, BlobId, FileVersion, ToolOutcome};

use crate::mask::Masker;

/// The most bytes of a long output that the model sees.
const MAX_SHOWN: usize = 16 << 10;
/// The most of one line that `read` shows.
pub const MAX_LINE: usize = 2000;
/// The prefix that makes a blob's id a path for `read`.
pub const OUTPUT_SCHEME: &str = "output:";

/// One session's images and long outputs. Errors are in words for the model.
#[async_trait]
pub trait Blobs: Send + Sync {
    async fn put(&self, media_type: &str, bytes: Vec<u8>) -> Result<BlobId, String>;
    async fn get(&self, id: &BlobId) -> Result<Option<Vec<u8>>, String>;
}

/// A callback that shows a running command's output. It gets each piece, masked, with its byte offset. Very fast output
/// leaves gaps.
pub type LiveOutput<'a> = &'a (dyn Fn(u64, &str) + Sync);

/// What a call gives back.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub outcome: ToolOutcome,
    /// For the model: bounded, and with secrets masked.
    pub text: String,
    /// An image, or the whole of a text that was cut.
    pub attachments: Vec<Attachment>,
    /// The files that the call has read or written.
    pub files: Vec<FileVersion>,
    /// A command's exit code, if it has exited by itself.
    pub exit_code: Option<i32>,
    /// Why the turn must end after this call, if a hook says so.
    pub stops_turn: Option<String>,
}

/// The result of one stage of a call. The error is the call's output, so that `?` can end the call early.
pub type Fallible<T = Output> = Result<T, Output>;

impl Output {
    pub(crate) fn new(outcome: ToolOutcome, text: impl Into<String>) -> Self {
        Self {
            outcome,
            text: text.into(),
            attachments: Vec::new(),
            files: Vec::new(),
            exit_code: None,
            stops_turn: None,
        }
    }

    pub(crate) fn ok(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Ok, text)
    }

    pub(crate) fn error(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Error, text)
    }

    /// The output of a call that the policy denies.
    pub(crate) fn denied(judged: &Judgement) -> Self {
        let reasons: Vec<_> = judged.reasons().collect();
        Self::new(ToolOutcome::Denied, format!("The policy denies {}.", reasons.join("; ")))
    }

    /// Makes an output of a text of any length. Secrets are masked. A long text is cut, and kept whole in a blob.
    pub async fn masked(outcome: ToolOutcome, text: &str, masker: &Masker, blobs: &dyn Blobs) -> Self {
        Self::bounded(outcome, masker.mask(text), MAX_SHOWN, blobs).await
    }

    /// Keeps the head and tail of a long text, and puts the whole in a blob. The text must be masked already.
    /// `max_bytes` lowers the usual limit.
    pub(crate) async fn bounded(outcome: ToolOutcome, text: String, max_bytes: usize, blobs: &dyn Blobs) -> Self {
        let shown = max_bytes.min(MAX_SHOWN);
        if text.len() <= shown {
            return Self::new(outcome, text);
        }
        // The end matters more: errors and totals are there.
        let head_bytes = shown * 3 / 8;
        let head = &text[..text.floor_char_boundary(head_bytes)];
        let head = head.rfind('\n').filter(|end| head.len() - end < MAX_LINE).map_or(head, |end| &head[..=end]);
        let tail = &text[text.ceil_char_boundary(text.len() - (shown - head_bytes))..];
        let tail = tail.find('\n').filter(|end| *end < MAX_LINE).map_or(tail, |end| &tail[end + 1..]);
        let stored = store_attachment(blobs, "text/plain; charset=utf-8", text.clone().into_bytes()).await;
        let rest = match &stored {
            Ok(whole) => {
                let next = wrapped_lines(head).count() + usize::from(head.ends_with('\n'));
                format!("To see them, read {OUTPUT_SCHEME}{} with offset {next}.", whole.blob)
            }
            Err(error) => format!("They could not be kept: {error}"),
        };
        let left_out = text.len() - head.len() - tail.len();
        let head = head.strip_suffix('\n').unwrap_or(head);
        let text = format!("{head}\n[{left_out} bytes are left out here. {rest}]\n{tail}");
        Self { attachments: stored.into_iter().collect(), ..Self::new(outcome, text) }
    }
}

/// The output for a failed request that changes nothing. For any other, see `outcome::executor_failure`.
impl From<drover_exec::Error> for Output {
    fn from(error: drover_exec::Error) -> Self {
        Self::error(error.to_string())
    }
}

/// Stores bytes as a blob of the session.
pub async fn store_attachment(blobs: &dyn Blobs, media_type: &str, bytes: Vec<u8>) -> Result<Attachment, String> {
    let size = bytes.len() as u64;
    Ok(Attachment { blob: blobs.put(media_type, bytes).await?, media_type: media_type.to_owned(), size })
}

/// The lines of a kept output, with long ones wrapped, so that `read` can reach every byte.
pub fn wrapped_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| {
        let mut rest = Some(line);
        std::iter::from_fn(move || {
            let (row, more) = rest.map(|rest| rest.split_at(rest.floor_char_boundary(MAX_LINE)))?;
            rest = Some(more).filter(|more| !more.is_empty());
            Some(row)
        })
    })
}

/// Cuts a text to `limit` bytes. Mask it first: a secret that has been cut is no longer found.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]).into() }
}

/// A number with its noun, such as `1 line` or `2 lines`.
pub fn count_with_noun(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
