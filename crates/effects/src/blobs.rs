//! Blobs, which are images and long outputs named by their content, and the tools' view of a session's blobs and log.
//!
//! A finished call records the path and the `digest` of each file that it has read or written. `last_seen` finds the
//! latest digest for a path, so that a tool can tell whether somebody else has changed the file since.

use async_trait::async_trait;
use drover_protocol::{BlobId, Event, EventData, MessageId, SessionId};
use drover_requests::ids::hash;
use drover_store::{Blob, Store};

/// Makes a blob, whose id is the hash of its bytes.
pub fn blob(media_type: &str, bytes: Vec<u8>) -> Blob {
    Blob { id: BlobId::from_bits(hash(&bytes)), media_type: media_type.to_owned(), bytes }
}

/// One session's blobs and log, as its tools see them.
pub(crate) struct SessionBlobs {
    pub store: Store,
    pub session: SessionId,
    /// The messages that are left out of the conversation, since a hook may pass that on to a model.
    pub withheld_prompts: Vec<MessageId>,
}

#[async_trait]
impl drover_tools::Blobs for SessionBlobs {
    async fn put(&self, media_type: &str, bytes: Vec<u8>) -> Result<BlobId, String> {
        let blob = blob(media_type, bytes);
        let id = blob.id.clone();
        self.store.put_blob(&self.session, blob).await.map(|()| id).map_err(|error| error.to_string())
    }

    async fn get(&self, id: &BlobId) -> Result<Option<Vec<u8>>, String> {
        let blob = self.store.blob(&self.session, id).await.map_err(|error| error.to_string())?;
        Ok(blob.map(|blob| blob.bytes))
    }
}

#[async_trait]
impl drover_tools::SessionLog for SessionBlobs {
    async fn conversation(&self) -> Result<Vec<Event>, String> {
        let kinds = ["message.added", "tool.finished"];
        let page = self.store.latest_events(&self.session, &kinds, None, u32::MAX).await;
        let mut events = page.map_err(|error| error.to_string())?.items;
        let withheld = &self.withheld_prompts;
        events.retain(|event| !matches!(&event.data, EventData::MessageAdded(added) if withheld.contains(&added.id)));
        Ok(events)
    }

    async fn last_seen(&self, path: &str) -> Result<Option<String>, String> {
        // A file is mostly read just before it is changed, so the first page is short.
        let mut before = None;
        let mut limit = 16;
        loop {
            let page = self.store.latest_events(&self.session, &["tool.finished"], before, limit).await;
            let page = page.map_err(|error| error.to_string())?;
            let mut files = page.items.into_iter().flat_map(|event| match event.data {
                EventData::ToolFinished(call) => call.file.into_iter().chain(call.more_files).collect(),
                _ => Vec::new(),
            });
            let found = files.find(|file| file.path == path);
            if found.is_some() || page.next.is_none() {
                return Ok(found.map(|file| file.digest));
            }
            before = page.next;
            limit = u32::MAX;
        }
    }
}
