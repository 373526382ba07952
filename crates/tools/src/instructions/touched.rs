//! The paths that a call works on, for any agent. An external agent's call has the name and the arguments of the native
//! agent's tool.

use std::{collections::BTreeSet, path::PathBuf};

use drover_policy::PolicyContext;
use serde_json::Value;

use crate::{
    change::{file_calls, parse_patch},
    file_call::{APPLY_PATCH, EDIT, WRITE},
};

const MAX_PATHS: usize = 256;

/// A call, as far as it shows where the agent works.
#[derive(Clone, Copy)]
pub struct CallAtWork<'a> {
    pub name: &'a str,
    pub input: &'a Value,
    /// The folder that a command starts in, unless that is the working folder.
    pub folder: Option<&'a str>,
}

pub(super) struct TouchedPath {
    /// Absolute. Its links are not resolved.
    pub path: PathBuf,
    pub may_be_folder: bool,
}

impl CallAtWork<'_> {
    /// Whether a call of this tool can bring in instructions. A search does not: it looks at everything.
    pub fn works_on_paths(&self) -> bool {
        matches!(self.name, "read" | "shell" | WRITE | EDIT | APPLY_PATCH)
    }

    /// Whether the agent has all the text of the call's file afterwards.
    pub(super) fn shows_whole_file(&self) -> bool {
        self.name == WRITE || (self.name == "read" && self.input["offset"].is_null() && self.input["limit"].is_null())
    }

    /// `subfolders` names the folders in the working folder.
    pub(super) fn touched_paths(&self, context: &PolicyContext, subfolders: &BTreeSet<String>) -> Vec<TouchedPath> {
        let text = |key: &str| self.input[key].as_str().unwrap_or_default();
        let files = match self.name {
            "shell" => return self.paths_of_command(text("command"), context, subfolders),
            APPLY_PATCH => {
                let changes = parse_patch(text("input")).unwrap_or_default();
                file_calls(&changes).into_iter().map(|file| file.path).collect()
            }
            "read" | WRITE | EDIT => {
                // An external agent's change of several files has a call for each in `files`.
                let parts = self.input["files"].as_array().into_iter().flatten().map(|part| &part["input"]);
                [self.input]
                    .into_iter()
                    .chain(parts)
                    .filter_map(|input| input["path"].as_str())
                    .map(Into::into)
                    .collect()
            }
            _ => Vec::new(),
        };
        let touched = files.iter().map(|path| TouchedPath { path: context.expand(path), may_be_folder: false });
        touched.take(MAX_PATHS).collect()
    }

    fn paths_of_command(
        &self,
        script: &str,
        context: &PolicyContext,
        subfolders: &BTreeSet<String>,
    ) -> Vec<TouchedPath> {
        let cwd = context.expand(".");
        let folder = context.expand(self.folder.unwrap_or("."));
        let mut touched = vec![TouchedPath { path: folder.clone(), may_be_folder: true }];
        for named in context.named_paths(script, &folder) {
            // Most words are no folder, and looking into each would cost every command a request.
            let looks_like_folder = match named.path.file_name() {
                Some(name) if named.path.parent() == Some(&cwd) => subfolders.contains(&*name.to_string_lossy()),
                _ => named.path.extension().is_none(),
            };
            touched.push(TouchedPath { may_be_folder: named.is_folder || looks_like_folder, path: named.path });
        }
        touched
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The paths that a call touches in `/w`, each with a slash if it is looked into.
    fn touched(name: &str, input: Value) -> String {
        let context = PolicyContext { workspace: vec!["/w".into()], ..PolicyContext::default() };
        let paths = CallAtWork { name, input: &input, folder: None }.touched_paths(&context, &["src".into()].into());
        let show = |it: &TouchedPath| format!("{}{}", it.path.display(), if it.may_be_folder { "/" } else { "" });
        paths.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_file_of_a_change_counts() {
        let patch = "*** Begin Patch\n*** Add File: a/new\n+x\n*** Delete File: b/old\n*** End Patch";
        assert_eq!(touched("apply_patch", json!({"input": patch})), "/w/a/new /w/b/old");
        assert_eq!(touched("edit", json!({"files": [{"input": {"path": "a"}}, {"input": {"path": "/b"}}]})), "/w/a /b");
    }

    #[test]
    fn only_words_that_look_like_folders_are_looked_into() {
        assert_eq!(
            touched("shell", json!({"command": "make all src a/b a/c.ts"})),
            "/w/ /w/all /w/src/ /w/a/b/ /w/a/c.ts"
        );
    }
}
