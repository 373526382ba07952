//! The `paths` of a rule: the files that it is for. As in Claude Code, they are read like the lines of a `.gitignore`.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;

const MAX_GLOBS: usize = 256;

#[derive(Debug)]
pub(super) struct Condition {
    /// As they are written.
    pub globs: Vec<String>,
    /// The folder that they start from.
    base: PathBuf,
    matcher: Gitignore,
}

impl Condition {
    /// Reads the value of `paths`. `None` if the rule is for every file. The error says what is wrong with the value.
    pub fn parse(paths: &Value, base: &Path) -> Result<Option<Self>, String> {
        let globs = match paths {
            Value::Null => Vec::new(),
            Value::String(text) => split(text),
            Value::Array(items) if items.iter().all(Value::is_string) => {
                items.iter().filter_map(Value::as_str).flat_map(split).collect()
            }
            _ => return Err("it is neither a string nor a list of strings".to_owned()),
        };
        if globs.iter().all(|glob| glob == "**") {
            return Ok(None);
        }
        if globs.len() > MAX_GLOBS {
            return Err(format!("it has more than {MAX_GLOBS} patterns"));
        }
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).map_err(|error| error.to_string())?;
        for glob in &globs {
            // Git takes such a bracket for a letter. Here it is more likely a list that was never closed.
            if glob.starts_with('[') && !glob.contains(']') {
                return Err(format!("{glob} has no closing bracket"));
            }
            let line = glob.strip_suffix("/**").unwrap_or(glob);
            let line = if line.starts_with("./") { &line[1..] } else { line };
            builder.add_line(None, line).map_err(|error| error.to_string())?;
        }
        let matcher = builder.build().map_err(|error| error.to_string())?;
        Ok(Some(Self { globs, base: base.to_owned(), matcher }))
    }

    /// Whether the rule is for this absolute path. A pattern that matches a folder matches all below it.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let Ok(below) = path.strip_prefix(&self.base) else { return false };
        let mut parts = below.ancestors().filter(|part| !part.as_os_str().is_empty());
        parts.any(|part| self.matcher.matched(part, is_folder || part != below).is_ignore())
    }
}

/// Whether the `paths` of a skill cover this absolute path. Patterns that cannot be read cover every path.
pub fn is_within_paths(globs: &[String], base: &Path, path: &Path) -> bool {
    match Condition::parse(&globs.into(), base) {
        Ok(Some(condition)) => condition.matches(path, /* is_folder */ false),
        Ok(None) | Err(_) => true,
    }
}

/// Splits a text at the commas outside braces. A list that was no valid YAML, since a pattern began with `*`, comes as
/// one text too.
fn split(text: &str) -> Vec<String> {
    let text = text.trim();
    let text = match text.strip_prefix("- ") {
        Some(items) => items.replace(" - ", ","),
        None => {
            let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            inner.filter(|inner| !inner.contains(']')).unwrap_or(text).to_owned()
        }
    };
    let mut depth = 0_usize;
    let is_separator = |letter: char| {
        match letter {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ',' && depth == 0
    };
    let globs = text.split(is_separator).map(|glob| glob.trim().trim_matches(['"', '\'']));
    globs.filter(|glob| !glob.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn patterns_match_as_the_lines_of_a_gitignore_do() {
        for (paths, is_match) in [
            (json!("*.ts"), true),
            (json!("a/**, src/**"), true),
            (json!(["src/**/*.{tsx,ts}"]), true),
            (json!("x"), true),
            (json!("src/*"), true),
            (json!("SRC/**"), true),
            (json!("./src/x/*.ts"), true),
            (json!("- **/*.go - **/*.ts"), true),
            (json!("[*.go, *.ts]"), true),
            (json!("/x/*.ts"), false),
            (json!("src/*.ts"), false),
            (json!(["*.ts", "!a.ts"]), false),
        ] {
            let condition = Condition::parse(&paths, Path::new("/w")).unwrap().unwrap();
            assert_eq!(condition.matches(Path::new("/w/src/x/a.ts"), false), is_match, "{paths}");
            assert!(!condition.matches(Path::new("/other/src/x/a.ts"), false), "{paths}");
        }
    }

    #[test]
    fn a_rule_with_no_pattern_is_for_all_and_a_bad_one_is_named() {
        for paths in [json!(null), json!([]), json!("**")] {
            assert!(Condition::parse(&paths, Path::new("/")).unwrap().is_none(), "{paths}");
        }
        assert!(Condition::parse(&json!("src/{a"), Path::new("/")).unwrap_err().contains("src/{a"));
        assert!(Condition::parse(&json!("[api/**"), Path::new("/")).unwrap_err().contains("closing bracket"));
        assert!(Condition::parse(&json!({"a": 1}), Path::new("/")).is_err());
    }
}
