//! Looks at the files that a program's command line names, on the machine of Drover's server.

use std::{fs::File, io::Read, path::PathBuf};

use drover_mcp::Program;

use super::self_contained::Files;
use crate::programs::{find_on_path, is_shim};

/// How much of a wrapper script is read.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

impl Files for Program {
    fn script(&self, index: usize) -> Option<String> {
        let word = self.words.get(index)?;
        let path = if index == 0 { find_program(self, word)? } else { self.cwd.join(word) };
        let mut bytes = Vec::new();
        let file = path.is_file().then(|| File::open(&path))?.ok()?;
        file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
        (index > 0 || bytes.starts_with(b"#!")).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn is_shim(&self, program: &str) -> bool {
        find_program(self, program).is_some_and(|path| is_shim(&path))
    }
}

/// The file that `program` would run for this word.
fn find_program(program: &Program, word: &str) -> Option<PathBuf> {
    if word.contains('/') {
        return Some(program.cwd.join(word));
    }
    find_on_path(word, program.variables.get("PATH")?, &program.cwd)
}
