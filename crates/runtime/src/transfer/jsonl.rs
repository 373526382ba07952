//! The JSONL form: each event as the API gives it, and after it a line for each blob that it names.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_effects::replay::ImportedLog;
use drover_protocol::{Attachment, BlobId, Event, EventData, Mode, Timestamp};
use drover_requests::{Error, Result};
use drover_session::{Report, State};
use drover_store::{Blob, Store};
use serde::{Deserialize, Serialize};

/// A line that is not an event.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
enum Extra {
    Blob { id: BlobId, media_type: String, base64: String },
}

fn attachments(event: &EventData) -> &[Attachment] {
    match event {
        EventData::MessageAdded(message) => &message.attachments,
        EventData::MessageQueued(queued) => &queued.message.attachments,
        EventData::ToolFinished(finished) => &finished.attachments,
        _ => &[],
    }
}

/// The lines for one event: the event itself, and its blobs.
pub(super) async fn lines(store: Store, event: Event) -> Result<String> {
    let mut lines = line(&event)?;
    let Some(session) = &event.session_id else { return Ok(lines) };
    for attachment in attachments(&event.data) {
        // A blob that retention has removed gets a line with no type and no bytes, so that the file does not look cut
        // short.
        let found = store.blob(session, &attachment.blob).await?;
        let (media_type, bytes) = found.map(|blob| (blob.media_type, blob.bytes)).unwrap_or_default();
        lines +=
            &line(&Extra::Blob { id: attachment.blob.clone(), media_type, base64: BASE64_STANDARD.encode(bytes) })?;
    }
    Ok(lines)
}

fn line(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map(|line| line + "\n").map_err(Error::internal)
}

/// A session as it was read from an export.
pub(super) struct Imported {
    pub state: State,
    pub events: Vec<(Timestamp, EventData)>,
    pub blobs: Vec<Blob>,
}

/// Replays a file, and ends any work that it shows under way. The session gets `mode`, unless it was in `read-only` or
/// `plan` mode, which it keeps.
pub(super) fn read(file: &[u8], mode: Mode, now: Timestamp) -> Result<Imported> {
    let invalid = |detail: String| Error::invalid("bad_export", detail);
    // PowerShell saves what a command prints as UTF-16, with a byte order mark.
    let (text, encoding, damaged) = encoding_rs::UTF_8.decode(file);
    if damaged {
        return Err(invalid(format!("the export is not valid {}", encoding.name())));
    }
    let mut copy = ImportedLog::default();
    let mut blobs = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        read_line(line, &mut copy, &mut blobs)
            .map_err(|cause| invalid(format!("line {number} of the export: {cause}")))?;
    }
    let restricted =
        copy.state.as_ref().map(|state| state.settings.mode).filter(|mode| matches!(mode, Mode::ReadOnly | Mode::Plan));
    let closed = copy.close(Report::Imported { mode: restricted.unwrap_or(mode) }, now);
    let (state, events) = closed.map_err(|cause| invalid(format!("the export cannot be used: {cause}")))?;
    let held: BTreeSet<_> = blobs.iter().map(|blob| &blob.id).collect();
    if let Some(lost) = events.iter().flat_map(|(_, event)| attachments(event)).find(|a| !held.contains(&a.blob)) {
        return Err(invalid(format!("the export is missing blob {}; the file may be incomplete", lost.blob)));
    }
    blobs.retain(|blob| !blob.media_type.is_empty());
    Ok(Imported { state, events, blobs })
}

/// Adds one line to the replayed events, or to the blobs.
fn read_line(line: &str, copy: &mut ImportedLog, blobs: &mut Vec<Blob>) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Kind {
        r#type: String,
    }
    if parse::<Kind>(line)?.r#type == "blob" {
        let Extra::Blob { id, media_type, base64 } = parse(line)?;
        let bytes = BASE64_STANDARD.decode(base64).map_err(|error| format!("the blob is damaged: {error}"))?;
        blobs.push(Blob { id, media_type, bytes });
        return Ok(());
    }
    let Event { at, data, .. } = parse(line)?;
    copy.append(at, data).map(drop)
}

fn parse<T: serde::de::DeserializeOwned>(line: &str) -> Result<T, String> {
    serde_json::from_str(line).map_err(|error| error.to_string().replace(" at line 1 column", " at column"))
}
