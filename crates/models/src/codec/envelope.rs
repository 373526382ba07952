//! Carries reasoning through a client of another dialect, in a field that the client returns untouched.
//!
//! The reasoning travels as an *envelope*: Base64 of a marker and a JSON list. It says which provider issued each
//! signature, so that the signature goes back there and nowhere else. It is not encrypted and proves nothing: a client
//! that makes one up only sends its provider a signature that will be refused.
//!
//! A *signature* is opaque data that a provider wants back with its reasoning, and the `issuer` is that provider.
//! `Text` is a string that keeps its JSON escapes, and `Raw` is the bytes of one JSON value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::json::{Doc, emit_with, list, obj};
use crate::media::decode_base64;
use crate::{Part, Raw, Reasoning, Text};

/// The marker at the start of an envelope. It has six bytes, so that its Base64 is always the same eight characters.
const MAGIC: &[u8] = b"drover";
const MAGIC_IN_BASE64: &[u8] = b"ZHJvdmVy";

/// Packs the reasoning among these parts into an envelope. Any other part becomes a `null`, which keeps its position.
/// The envelope is in Base64, since Google's SDKs decode a signature.
pub(crate) fn wrap_reasoning<'a>(parts: impl IntoIterator<Item = &'a Part> + Clone) -> Text {
    let entry = |part: &'a Part| {
        emit_with(move |out| match part {
            Part::Reasoning(own) => {
                out.put(obj! {"by": &own.issuer, "text": own.text.non_empty(), "signature": &own.signature})
            }
            _ => out.put(Raw::NULL),
        })
    };
    let entries: Vec<_> = parts.into_iter().map(entry).collect();
    Text::from_escaped(STANDARD.encode([MAGIC, Raw::of(list(&entries)).bytes()].concat()))
}

/// Unpacks an envelope into its parts, with empty text for each that was not reasoning. `None` if this is no envelope,
/// and an empty list if it is damaged.
pub(crate) fn unwrap_reasoning(signature: &Text) -> Option<Vec<Part>> {
    if !signature.escaped().starts_with(MAGIC_IN_BASE64) {
        return None;
    }
    let doc =
        decode_base64(&signature.decode()).and_then(|bytes| Doc::parse(bytes.get(MAGIC.len()..)?.to_vec().into()).ok());
    let parts = doc.iter().flat_map(|doc| doc.root().items()).map(|entry| match entry.get("by").non_empty() {
        None => Part::Text(Text::default()),
        issuer => Part::Reasoning(Reasoning {
            text: entry.get("text").text(),
            signature: entry.get("signature").non_empty(),
            issuer,
        }),
    });
    Some(parts.collect())
}
