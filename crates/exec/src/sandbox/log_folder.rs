//! Lets a sandboxed hook write logs into a folder that it must not read, such as `~/.claude`.
//!
//! The hook finds an empty folder in its place. Once it has ended, each log that it has written there is appended to the
//! real file. So it can neither read nor shorten a log, and it can change no other file.

use std::{
    fs::{self, OpenOptions},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use super::spec::{Replacement, SandboxSpec};
use crate::{
    files::{open, remove_tree},
    wire::{Access, Mechanism},
};

const LOGS: &str = "logs";
const TEXT_ENDINGS: [&str; 4] = ["txt", "jsonl", "ndjson", "csv"];
/// The most bytes that one run adds to one log.
const MAX_BYTES: u64 = 8 << 20;
/// The most files and folders of one run that are looked at.
const MAX_ENTRIES: usize = 64;

/// Whether a path, from the top of the real folder, is that of a log. No program runs or obeys such a file.
pub fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let ending = name.rsplit('.').next().unwrap_or_default();
    let is_text = TEXT_ENDINGS.contains(&ending);
    if path.components().count() == 1 {
        // The word must stand alone, since `CLAUDE.md` may import a file such as `backlog.txt`.
        let mut words = name.split(|letter: char| !letter.is_alphabetic());
        ending == "log" || (is_text && words.any(|word| matches!(word, "log" | "logs")))
    } else {
        path.starts_with(LOGS) && (ending == "log" || is_text)
    }
}

/// The folder that one command finds in place of the real one. It is removed when this is dropped.
pub(crate) struct LogFolder {
    real: PathBuf,
    stand_in: PathBuf,
}

impl LogFolder {
    /// Adds the folder to a sandbox. Gives `None` unless that hides `real` and can replace it. No command may be able
    /// to write in `scratch`.
    pub fn attach(spec: &mut SandboxSpec, real: &Path, scratch: &Path) -> Option<Self> {
        let real = real.canonicalize().ok().filter(|real| real.is_dir())?;
        if spec.mechanism != Mechanism::Namespaces || spec.access_to(&real) != Access::None {
            return None;
        }
        let stand_in = tempfile::tempdir_in(scratch.canonicalize().ok()?).ok()?.keep();
        let folder = Self { real, stand_in };
        if folder.real.join(LOGS).is_dir() {
            fs::create_dir(folder.stand_in.join(LOGS)).ok()?;
        }
        spec.replacements.insert(folder.real.clone(), Replacement::LogFolder(folder.stand_in.clone()));
        Some(folder)
    }

    /// Appends each log to its real file. Gives a sentence for each file that is not kept.
    pub fn deliver(self) -> Vec<String> {
        let mut notices = Vec::new();
        for path in self.written_files() {
            let real = self.real.join(&path);
            if !is_log(&path) {
                notices.push(format!(
                    "A sandboxed hook wrote {}, and Drover discarded it. Only logs are kept: *.log, and text files in {}.",
                    real.display(),
                    self.real.join(LOGS).display()
                ));
            } else if let Err(error) = append(&self.stand_in.join(&path), &real) {
                notices.push(format!("A hook's output could not be added to {}: {error}.", real.display()));
            }
        }
        notices
    }

    /// The files that have content, from the top of the folder. The empty ones are mostly mount points.
    fn written_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![PathBuf::new()];
        let mut room = MAX_ENTRIES;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.stand_in.join(&folder)).into_iter().flatten().flatten().take(room) {
                room -= 1;
                // This does not follow a link.
                match entry.metadata() {
                    Ok(found) if found.is_dir() => folders.push(folder.join(entry.file_name())),
                    Ok(found) if found.is_file() && found.len() > 0 => files.push(folder.join(entry.file_name())),
                    _ => {}
                }
            }
        }
        files
    }
}

impl Drop for LogFolder {
    fn drop(&mut self) {
        remove_tree(&self.stand_in);
    }
}

fn append(written: &Path, real: &Path) -> io::Result<()> {
    let mut bytes = Vec::new();
    open(written)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is more than {} MiB", MAX_BYTES >> 20)));
    }
    real.parent().map_or(Ok(()), fs::create_dir_all)?;
    // One write, so that the lines of hooks that run side by side do not mix.
    OpenOptions::new().create(true).append(true).open(real)?.write_all(&bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_nothing_runs_or_obeys_is_a_log() {
        for path in ["audit.log", "bash-command-log.txt", "Tool_Log.JSONL", "logs/2027/a.jsonl"] {
            assert!(is_log(Path::new(path)), "{path}");
        }
        for path in [
            "settings.json",
            "history.jsonl",
            "backlog.txt",
            "CLAUDE.md",
            "log.sh",
            "logs/a.sh",
            "skills/log/notes.txt",
        ] {
            assert!(!is_log(Path::new(path)), "{path}");
        }
    }
}
