//! A command's output: its start in a file and its end in memory, so that a full disk still leaves the end.
//!
//! The start is the *head*, and the end is the *tail*. An external agent's *side channel* is a pipe beside its stdout,
//! whose lines are merged into the output.

use std::{
    collections::VecDeque,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
};

/// The most bytes that are kept of the start of an output.
pub const MAX_HEAD: usize = 8 << 20;
/// The most bytes that are kept of the end of an output.
pub const MAX_TAIL: usize = 128 << 10;
/// The most of an agent's output that is held while the server has yet to store it.
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
const MAX_CHUNK: usize = 256 << 10;

pub struct Spool {
    path: PathBuf,
    /// Open while the command writes. Most print no more than the tail holds, and need no file.
    file: Option<File>,
    /// How many bytes the file holds.
    head_len: u64,
    tail: VecDeque<u8>,
    len: u64,
    /// It is an agent's output: all of it stays in `tail` until it is released.
    keeps_everything: bool,
    is_mid_line: bool,
    /// The side channel's lines that wait until the command has finished its current line.
    pending_lines: Vec<u8>,
}

impl Spool {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            head_len: 0,
            tail: VecDeque::new(),
            len: 0,
            keeps_everything: false,
            is_mid_line: false,
            pending_lines: Vec::new(),
        }
    }

    pub fn keep_until_released(&mut self) {
        self.keeps_everything = true;
    }

    /// Drops the output before this offset, which the server has committed.
    pub fn release_before(&mut self, offset: u64) {
        self.tail.drain(..self.tail.len().saturating_sub(self.len.saturating_sub(offset) as usize));
    }

    /// Adds a line of the side channel, as soon as the command's own line has ended.
    pub fn insert_line(&mut self, line: &[u8]) {
        if !self.is_mid_line {
            self.append(line);
        } else if self.pending_lines.len() < MAX_UNCOMMITTED_BYTES {
            self.pending_lines.extend(line);
        }
    }

    /// How much the command has written, kept or not.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn append(&mut self, bytes: &[u8]) {
        if !self.keeps_everything && self.len == self.tail.len() as u64 && self.tail.len() + bytes.len() > MAX_TAIL {
            self.file = File::create(&self.path).ok();
            self.save(&Vec::from(self.tail.clone()));
        }
        self.save(bytes);
        self.len += bytes.len() as u64;
        self.tail.extend(bytes);
        self.tail.drain(
            ..self.tail.len().saturating_sub(if self.keeps_everything { MAX_UNCOMMITTED_BYTES } else { MAX_TAIL }),
        );
        self.is_mid_line = !bytes.ends_with(b"\n");
        if !self.is_mid_line && !self.pending_lines.is_empty() {
            let lines = std::mem::take(&mut self.pending_lines);
            self.append(&lines);
        }
    }

    fn save(&mut self, bytes: &[u8]) {
        let fitting = &bytes[..bytes.len().min(MAX_HEAD - self.head_len as usize)];
        match &self.file {
            Some(file) if self.head_len < MAX_HEAD as u64 && file.write_all_at(fitting, self.head_len).is_ok() => {
                self.head_len += fitting.len() as u64;
            }
            _ => self.file = None,
        }
    }

    pub fn finish(&mut self) {
        self.file = None;
    }

    /// All that is kept, each piece with its offset. `None` for an agent's output, which means nothing without its
    /// process.
    pub fn pieces(&self) -> Option<Vec<(u64, Vec<u8>)>> {
        let mut pieces = Vec::<(u64, Vec<u8>)>::new();
        let mut offset = 0;
        while offset < self.len && !self.keeps_everything {
            let (start, bytes) = self.read(offset);
            let end = start + bytes.len() as u64;
            match pieces.last_mut() {
                Some((_, piece)) if start == offset => piece.extend(bytes),
                _ => pieces.push((start, bytes)),
            }
            offset = end;
        }
        (!self.keeps_everything).then_some(pieces)
    }

    /// The first bytes kept at or after `offset`, and where they start.
    pub fn read(&self, offset: u64) -> (u64, Vec<u8>) {
        let tail_start = self.len - self.tail.len() as u64;
        if offset < self.head_len.min(tail_start) {
            let mut bytes = vec![0; MAX_CHUNK.min((self.head_len - offset) as usize)];
            if File::open(&self.path).and_then(|file| file.read_exact_at(&mut bytes, offset)).is_ok() {
                return (offset, bytes);
            }
        }
        let start = offset.clamp(tail_start, self.len);
        (start, self.tail.range((start - tail_start) as usize..).take(MAX_CHUNK).copied().collect())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
