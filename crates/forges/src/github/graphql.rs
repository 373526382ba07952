//! What only GitHub's GraphQL API can do: make a pull a draft or mark it ready, and say when an issue was edited.

use drover_protocol::Timestamp;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::GitHub;
use crate::Result;

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    data: Value,
    #[serde(default)]
    errors: Vec<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    #[serde(rename = "type")]
    kind: Option<String>,
    message: String,
}

impl GitHub {
    /// Runs a mutation whose only input is a pull.
    pub(super) async fn mutate_pull(&self, action: &str, mutation: &str, node_id: &str) -> Result<()> {
        let call = format!("{mutation}(input: {{pullRequestId: $id}})");
        let query = format!("mutation($id: ID!) {{ {call} {{ pullRequest {{ isDraft }} }} }}");
        self.graphql(action, &query, json!({"id": node_id})).await.map(drop)
    }

    pub(super) async fn body_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        const QUERY: &str = "query($owner: String!, $name: String!, $number: Int!) { \
                             repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } } }";
        let action = format!("read the history of #{issue}");
        let (owner, name) = self.api.repository.path.split_once('/').unwrap_or_default();
        let data = self.graphql(&action, QUERY, json!({"owner": owner, "name": name, "number": issue})).await?;
        let time = data.pointer("/repository/issue/lastEditedAt");
        let time = time.ok_or_else(|| self.api.unexpected(&action, "no lastEditedAt"))?;
        Option::deserialize(time).map_err(|cause| self.api.unexpected(&action, cause))
    }

    /// Gives a query's `data`. Its errors come in an answer whose status is a success.
    async fn graphql(&self, action: &str, query: &str, variables: Value) -> Result<Value> {
        let url = format!("{}/graphql", self.api.api_address.trim_end_matches("/v3"));
        let body = json!({"query": query, "variables": variables});
        let answer: Answer = self.api.write(action, Method::POST, url, body).await?;
        let Some(failure) = answer.errors.first() else { return Ok(answer.data) };
        let words = self.api.quote(&failure.message);
        Err(match failure.kind.as_deref() {
            Some("RATE_LIMITED" | "RATE_LIMIT") => self.api.rate_limited_in_body(action),
            Some("FORBIDDEN" | "INSUFFICIENT_SCOPES") => self.api.denied(
                action,
                format_args!(
                    "{words}; the token needs permission to write contents and pull requests, and to read issues"
                ),
            ),
            Some("INTERNAL" | "SERVICE_UNAVAILABLE") => self.api.unavailable(action, words),
            None if words.starts_with("Something went wrong") => self.api.unavailable(action, words),
            _ => self.api.refused(action, words),
        })
    }
}
