//! The agents that can drive a session, and the tools that its caller brings.
//!
//! A call whose `executor` is `CALLER` is one that the client must run.

use reqwest::Method;
use serde_json::Value;

use crate::protocol::{
    Agent, CALLER, CallId, CallResult, EventData, Page, SessionId, ToolStarted, TurnFinished, Update,
};
use crate::{Client, Error};

/// Agents, and your own tools.
impl Client {
    /// The agents, on one page, and whether each is installed in that environment.
    pub async fn agents(&self, environment: Option<&str>) -> Result<Page<Agent>, Error> {
        self.with_long_timeout()?.list(&["agents"], &[("environment", environment)]).await
    }

    /// The same, with `signed_in` for Codex and Claude Code.
    pub async fn agents_with_logins(&self, environment: Option<&str>) -> Result<Page<Agent>, Error> {
        let query = [("environment", environment), ("check_login", Some("true"))];
        self.with_long_timeout()?.list(&["agents"], &query).await
    }

    /// Gives the result of a call to one of the session's `tools`. If it is too late, the error's code is `not_waiting`.
    pub async fn send_call_result(&self, id: &SessionId, call: &CallId, result: &CallResult) -> Result<(), Error> {
        let path = ["sessions", id.as_str(), "calls", call.as_str(), "result"];
        self.request(Method::POST, &path, |request| request.json(result)).await.map(drop)
    }

    /// Runs `tool` for each call to the session's `tools`, one at a time, until the agent's turn ends. It begins after the
    /// event whose `seq` is `after`. `tool` is given the tool's name and its arguments, which fit their schema.
    ///
    /// Calls wait in the session, so after a crash of your own this takes up those that have no result. One that was
    /// under way then is run again.
    pub async fn serve_tools(
        &self,
        id: &SessionId,
        mut after: u64,
        mut tool: impl AsyncFnMut(&str, Value) -> Result<String, String>,
    ) -> Result<TurnFinished, Error> {
        let mut open = Vec::<ToolStarted>::new();
        loop {
            let events = self.events(id, after).await?.items;
            let is_up_to_date = events.is_empty();
            for event in events {
                after = event.seq;
                match event.data {
                    EventData::ToolStarted(call) if call.executor == CALLER => open.push(call),
                    EventData::ToolFinished(done) => open.retain(|call| call.call_id != done.call_id),
                    EventData::TurnFinished(turn) if turn.only_runs.is_none() => return Ok(turn),
                    _ => {}
                }
            }
            if is_up_to_date && open.is_empty() {
                let mut updates = self.follow(id, after);
                while !matches!(updates.next().await?, Update::Event(_)) {}
            } else if is_up_to_date {
                let call = open.remove(0);
                let result = CallResult::from(tool(&call.name, call.input).await);
                match self.send_call_result(id, &call.call_id, &result).await {
                    Err(error) if error.code() == Some("not_waiting") => {}
                    returned => returned?,
                }
            }
        }
    }
}
