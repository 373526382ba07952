//! The error for a path that does not exist, with the names that may have been meant.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use drover_exec::Search;
use drover_policy::{Action, judge, readable_files_filter};
use drover_protocol::Verdict;

use crate::{output::Output, tools::Tools};

const MAX_SUGGESTIONS: usize = 5;
/// Below this likeness of two names, a suggestion would mislead.
const MIN_LIKENESS: f64 = 0.7;
/// The longest that an error waits for the search of a large workspace.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);

/// `written` is how the model wrote the path, and `path` is where that leads.
pub async fn missing_path_error(tools: &Tools, written: &str, path: &Path) -> Output {
    let mut near = similar_neighbours(tools, path).await.unwrap_or_default();
    near.extend(same_name_elsewhere(tools, path).await.unwrap_or_default());
    let is_readable = readable_files_filter(&tools.cwd, &tools.workspace.policy_context);
    let names: Vec<_> =
        near.iter().filter(|near| is_readable(near)).take(MAX_SUGGESTIONS).map(|near| tools.short_path(near)).collect();
    let start = if written.starts_with(['/', '~']) { String::new() } else { format!(" in {}", tools.cwd.display()) };
    let advice = if names.is_empty() {
        "Use glob to find a file.".to_owned()
    } else {
        format!("Near names: {}", names.join(", "))
    };
    Output::error(format!("{written} does not exist{start}. {advice}"))
}

async fn similar_neighbours(tools: &Tools, path: &Path) -> Option<Vec<PathBuf>> {
    let folder = path.parent().filter(|folder| may_read(tools, folder))?;
    let entries = tools.executor.entries(folder).await.ok()?;
    let name = path.file_name()?.to_str()?.to_owned();
    let similar = tools.run_blocking(move |_| Ok(similar_names(&name, entries))).await.ok()?;
    Some(similar.iter().map(|entry| folder.join(entry)).collect())
}

async fn same_name_elsewhere(tools: &Tools, path: &Path) -> Option<Vec<PathBuf>> {
    if !path.starts_with(&tools.cwd) || !may_read(tools, &tools.cwd) {
        return None;
    }
    // In a glob, `?` stands in for the characters that would have a meaning of their own.
    let glob = path.file_name()?.to_str()?.replace(['*', '[', ']', '{', '}', '\\'], "?");
    let search = Search {
        root: tools.cwd.clone(),
        glob: Some(glob),
        regex: None,
        context: 0,
        limit: MAX_SUGGESTIONS,
        private_paths: tools.workspace.policy_context.private_paths(),
        includes_ignored: false,
    };
    let found = tokio::time::timeout(MAX_SEARCH_TIME, tools.executor.search(search)).await.ok()?.ok()?;
    Some(found.hits.into_iter().map(|hit| hit.path).filter(|other| other.parent() != path.parent()).collect())
}

fn may_read(tools: &Tools, folder: &Path) -> bool {
    judge(&[Action::Read(folder.to_owned())], &tools.workspace.policy_context).verdict == Verdict::Allow
}

/// The three entries that are most like `name`: in another case, with a slip, or with another extension.
fn similar_names(name: &str, entries: Vec<String>) -> Vec<String> {
    let wanted = name.to_lowercase();
    let likeness = |entry: &str| {
        let entry = entry.trim_end_matches('/').to_lowercase();
        let spelling = strsim::normalized_damerau_levenshtein(&entry, &wanted);
        if Path::new(&entry).file_stem() == Path::new(&wanted).file_stem() {
            spelling.max(MIN_LIKENESS)
        } else {
            spelling
        }
    };
    let mut scored: Vec<_> = entries.into_iter().map(|entry| (likeness(&entry), entry)).collect();
    scored.retain(|(likeness, _)| *likeness >= MIN_LIKENESS);
    scored.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    scored.into_iter().take(3).map(|(_, entry)| entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_near_by_its_case_a_slip_or_its_extension() {
        let entries = ["README.md", "app.tsx", "parser.rs", "tests/", "zoo.rs"].map(str::to_owned);
        for (name, near) in [
            ("readme.md", "README.md"),
            ("pasrer.rs", "parser.rs"),
            ("app.js", "app.tsx"),
            ("test", "tests/"),
            ("a.rs", ""),
        ] {
            assert_eq!(similar_names(name, entries.to_vec()).concat(), near, "{name}");
        }
    }
}
