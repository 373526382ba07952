//! The two mutations of GitHub's GraphQL API that its REST API lacks: a pull becomes a draft, or ready.
//!
//! Each query is checked against GitHub's schema by the npm package `@octokit/graphql-schema`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::json;

use super::shapes::PULL_NODE;
use crate::forge::local::description::Checked;
use crate::forge::local::request::{Answer, Request};
use crate::forge::local::site::Site;

/// Each mutation, and whether it leaves a draft.
const MUTATIONS: [(&str, bool); 2] = [("markPullRequestReadyForReview", false), ("convertPullRequestToDraft", true)];

const VALIDATE: &str = "import { validate } from '@octokit/graphql-schema';\
    for (const error of validate(process.argv[1])) console.error(error.message);";

/// The queries that have been checked, since that takes a second.
static CHECKED: LazyLock<Mutex<HashMap<String, Checked>>> = LazyLock::new(Mutex::default);

pub(in crate::forge::local) fn graphql(site: &Mutex<Site>, request: &Request) -> Checked<Answer> {
    let query = request.text("query");
    CHECKED.lock().entry(query.into()).or_insert_with(|| validate(query)).clone()?;
    let (mutation, is_draft) = MUTATIONS
        .into_iter()
        .find(|(name, _)| query.contains(name))
        .ok_or("this server does not play that query yet")?;
    let mut variables = request.body["variables"].as_object().into_iter().flatten();
    let number = variables.find_map(|(name, value)| {
        let is_used = query.contains(&format!("pullRequestId: ${name}"));
        value.as_str()?.strip_prefix(PULL_NODE)?.parse().ok().filter(|_| is_used)
    });
    let mut site = site.lock();
    // GraphQL's errors come with the status 200.
    let Some(pull) = number.and_then(|number| site.pull(number)) else {
        let error = json!({"type": "NOT_FOUND", "message": "Could not resolve to a node with that global id"});
        return Ok(Answer::json(200, json!({"data": {mutation: null}, "errors": [error]})));
    };
    pull.is_draft = is_draft;
    let result = json!({"clientMutationId": null, "pullRequest": {"isDraft": is_draft}});
    Ok(Answer::json(200, json!({"data": {mutation: result}})))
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
