//! What only GitHub's GraphQL API does: making a pull a draft or ready, and saying when an issue was edited.
//!
//! Each query is checked against GitHub's schema by the npm package `@octokit/graphql-schema`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::shapes::{PULL_NODE, time};
use crate::forge::REPOSITORY;
use crate::forge::local::description::Checked;
use crate::forge::local::request::{Answer, Request};
use crate::forge::local::site::{NoteKind, Site};

/// Each mutation, and whether it leaves a draft.
const MUTATIONS: [(&str, bool); 2] = [("markPullRequestReadyForReview", false), ("convertPullRequestToDraft", true)];

const VALIDATE: &str = "import { validate } from '@octokit/graphql-schema';\
    for (const error of validate(process.argv[1])) console.error(error.message);";

/// The queries that have been checked, since that takes a second.
static CHECKED: LazyLock<Mutex<HashMap<String, Checked>>> = LazyLock::new(Mutex::default);

pub(in crate::forge::local) fn graphql(site: &Mutex<Site>, request: &Request) -> Checked<Answer> {
    let query = request.text("query");
    CHECKED.lock().entry(query.into()).or_insert_with(|| validate(query)).clone()?;
    let mut site = site.lock();
    let data = match MUTATIONS.into_iter().find(|(name, _)| query.contains(name)) {
        Some((mutation, is_draft)) => set_draft(&mut site, request, is_draft).map(|result| json!({mutation: result})),
        None if query.contains("lastEditedAt") => read_issue(&site, request),
        None => return Err("this server does not play that query yet".into()),
    };
    // GraphQL's errors come with the status 200.
    let missing = || json!({"data": null, "errors": [{"type": "NOT_FOUND", "message": "Could not resolve to a node"}]});
    Ok(Answer::json(200, data.map_or_else(missing, |data| json!({"data": data}))))
}

/// The value of the variable that the query gives for an argument.
fn argument<'a>(request: &'a Request, name: &str) -> Option<&'a Value> {
    let mut variables = request.body["variables"].as_object()?.iter();
    let is_given = |variable: &str| request.text("query").contains(&format!("{name}: ${variable}"));
    variables.find_map(|(variable, value)| is_given(variable).then_some(value))
}

fn set_draft(site: &mut Site, request: &Request, is_draft: bool) -> Option<Value> {
    let number = argument(request, "pullRequestId")?.as_str()?.strip_prefix(PULL_NODE)?.parse().ok()?;
    site.pull(number)?.is_draft = is_draft;
    Some(json!({"pullRequest": {"isDraft": is_draft}}))
}

fn read_issue(site: &Site, request: &Request) -> Option<Value> {
    let repository = format!("{}/{}", argument(request, "owner")?.as_str()?, argument(request, "name")?.as_str()?);
    let number = argument(request, "number")?.as_u64()?;
    site.issues.iter().find(|issue| issue.number == number && repository == REPOSITORY)?;
    let edit = site.notes_on(number).rfind(|note| note.kind == NoteKind::Edit);
    Some(json!({"repository": {"issue": {"lastEditedAt": edit.map(|edit| time(edit.created_at))}}}))
}

fn validate(query: &str) -> Checked {
    let variable = |name| std::env::var_os(name).unwrap_or_else(|| panic!("{name}, which scripts/test sets"));
    let mut node = Command::new("node");
    node.env_clear().env("PATH", variable("DROVER_TEST_PATH")).current_dir(variable("DROVER_TEST_NODE_MODULES"));
    let output = node.args(["--input-type=module", "--eval", VALIDATE, "--", query]).output().expect("Node");
    if output.status.success() && output.stderr.is_empty() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).into_owned())
}
