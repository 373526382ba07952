//! A cache of the skill files that have been read from an MCP server. It lasts no longer than the connection.

use std::collections::HashMap;

const MAX_RESOURCES: usize = 100;
const MAX_BYTES: usize = 8 << 20;

/// A bounded cache of resources, by their URI. Once it is full, it keeps what it has and takes no more.
#[derive(Default)]
pub struct ReadCache {
    resources: HashMap<String, Vec<u8>>,
    bytes: usize,
}

impl ReadCache {
    pub fn get(&self, uri: &str) -> Option<Vec<u8>> {
        self.resources.get(uri).cloned()
    }

    /// Adds a resource, if there is room.
    pub fn offer(&mut self, uri: &str, bytes: &[u8]) {
        if self.resources.len() < MAX_RESOURCES
            && self.bytes + bytes.len() <= MAX_BYTES
            && !self.resources.contains_key(uri)
        {
            self.bytes += bytes.len();
            self.resources.insert(uri.to_owned(), bytes.to_vec());
        }
    }
}
