//! Codex's notifications, as reports to the session.
//!
//! `pending_messages` counts the messages that Codex has not yet put in a turn. `Withdrawn` says that a request needs
//! no answer any more, and `GaveUp` that the agent has stopped without finishing.
//!
//! `approvals_awaiting_search` are commands' approvals that wait while Codex's own record is searched, to learn whether
//! the command leaves the sandbox. `patches` are the file changes that Codex may still ask about. `limit_resets_at` is
//! set only while the subscription's usage limit is reached.

use drover_protocol::Usage;
use drover_session::AgentEvent;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{items::Item, state::Codex};
use crate::{
    calls::{PlanEntry, plan_event},
    driver::{DriverOutput, Out, unreadable_text},
    json::{default_if_unreadable, non_empty, read},
    rpc::Id,
};

/// Codex reads no API key from its variables when a program drives it.
const LOGIN_ADVICE: &str = "Codex is not signed in; run `codex login`, or `codex login --with-api-key` for a key, or give \
                            it one of Drover's models with --model";

/// The parameters of a notification about a thread: the main one, or that of a subagent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InThread<T> {
    thread_id: String,
    #[serde(flatten)]
    params: T,
}

/// The parameters of a notification about a turn, and also the result of `turn/start`.
#[derive(Deserialize)]
pub(super) struct TurnUpdate {
    turn: Turn,
}

#[derive(Deserialize)]
struct Turn {
    id: String,
    status: TurnStatus,
    error: Option<TurnError>,
}

#[derive(Deserialize)]
struct TurnError {
    message: String,
    /// Some kinds are objects, and none of those matters here.
    #[serde(rename = "codexErrorInfo", default, deserialize_with = "default_if_unreadable")]
    kind: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LimitsUpdate {
    rate_limits: Limits,
}

/// A subscription's usage in a short and a long period, such as five hours and a week.
#[derive(Deserialize)]
struct Limits {
    primary: Option<LimitWindow>,
    secondary: Option<LimitWindow>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LimitWindow {
    used_percent: f64,
    /// In Unix seconds.
    resets_at: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum TurnStatus {
    Completed,
    Interrupted,
    Failed,
    #[serde(other)]
    InProgress,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delta {
    item_id: String,
    delta: String,
}

#[derive(Deserialize)]
struct ItemUpdate {
    item: Item,
}

#[derive(Deserialize)]
struct PlanUpdate {
    plan: Vec<PlanEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestResolved {
    request_id: Id,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsageUpdate {
    token_usage: ThreadUsage,
}

#[derive(Deserialize)]
struct ThreadUsage {
    last: Tokens,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    cached_input_tokens: u64,
}

impl Codex {
    pub(super) fn on_notification(&mut self, method: &str, params: &Value, out: &mut Out) {
        match self.read_notification(method, params, out) {
            Ok(()) => {}
            // Nothing else would end the turn.
            Err(error) if method == "turn/completed" => out.fail_turn(unreadable_text(method, error)),
            Err(error) => out.warn_unreadable(method, error),
        }
        // This fails the turn if Codex has run a command without the approval that it had to ask for.
        self.check_for_unasked_command(method, params, out);
    }

    fn read_notification(&mut self, method: &str, params: &Value, out: &mut Out) -> serde_json::Result<()> {
        match method {
            "turn/started" | "turn/completed" => {
                if let Some(update) = self.in_main_thread(params)? {
                    self.on_turn_update(update, out);
                }
            }
            "item/agentMessage/delta" => {
                if let Some(Delta { delta, .. }) = self.in_main_thread(params)? {
                    out.report(DriverOutput::Text(delta));
                }
            }
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                if let Some(Delta { delta, .. }) = self.in_main_thread(params)? {
                    out.report(DriverOutput::Reasoning(delta));
                }
            }
            "item/commandExecution/outputDelta" => {
                let Delta { item_id, delta } = read(params)?;
                out.report(DriverOutput::Output { id: item_id, text: delta });
            }
            "item/started" => self.on_item_started(read::<ItemUpdate>(params)?.item, out),
            "item/completed" => {
                let InThread { thread_id, params: ItemUpdate { item } } = read(params)?;
                self.on_item_completed(item, thread_id == self.thread, out);
            }
            "turn/plan/updated" => {
                if let Some(PlanUpdate { plan: entries }) = self.in_main_thread(params)? {
                    out.event(plan_event(entries));
                }
            }
            "serverRequest/resolved" => {
                let key = read::<RequestResolved>(params)?.request_id.to_string();
                self.approvals_awaiting_search.remove(&key);
                out.event(AgentEvent::Withdrawn(key));
            }
            "account/rateLimits/updated" => {
                let Limits { primary, secondary } = read::<LimitsUpdate>(params)?.rate_limits;
                let used_up = [primary, secondary].into_iter().flatten().filter(|window| window.used_percent >= 100.0);
                self.limit_resets_at = used_up.filter_map(|window| window.resets_at).max();
            }
            "thread/tokenUsage/updated" => {
                let tokens = read::<UsageUpdate>(params)?.token_usage.last;
                out.report(DriverOutput::Used(Usage {
                    input_tokens: tokens.input_tokens,
                    output_tokens: tokens.output_tokens,
                    cache_read_tokens: tokens.cached_input_tokens,
                }));
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads a notification's parameters. Gives `None` if they are about a subagent's thread.
    fn in_main_thread<T: DeserializeOwned>(&self, params: &Value) -> serde_json::Result<Option<T>> {
        let InThread { thread_id, params } = read(params)?;
        Ok((thread_id == self.thread).then_some(params))
    }

    fn on_turn_failed(&self, error: Option<TurnError>, out: &mut Out) {
        let is_over_limit = error.as_ref().is_some_and(|error| error.kind.as_deref() == Some("usageLimitExceeded"));
        let reason = non_empty(error.map(|error| error.message)).unwrap_or_else(|| "Codex gave no reason".to_owned());
        // An API key with no credit gives the same kind of error, and waiting does not cure that.
        if is_over_limit && (self.limit_resets_at.is_some() || reason.contains("usage limit")) {
            out.report_usage_limit(reason, self.limit_resets_at);
        } else if self.lacks_login {
            out.event(AgentEvent::Errored(format!("{reason}. {LOGIN_ADVICE}")));
        } else {
            out.event(AgentEvent::Errored(reason));
        }
    }

    /// Notes the turn's status, and reports if Codex has nothing more to do.
    pub(super) fn on_turn_update(&mut self, TurnUpdate { turn }: TurnUpdate, out: &mut Out) {
        if turn.id != self.turn {
            self.turn = turn.id;
            self.has_completed = false;
        }
        match turn.status {
            TurnStatus::Failed => self.on_turn_failed(turn.error, out),
            TurnStatus::Interrupted if self.pending_messages == 0 => out.event(AgentEvent::GaveUp(None)),
            TurnStatus::Completed => self.has_completed = true,
            TurnStatus::Interrupted | TurnStatus::InProgress => {}
        }
        if self.has_completed && self.pending_messages == 0 {
            self.approvals_awaiting_search.clear();
            self.patches.clear();
            self.commands_not_yet_asked.clear();
            out.report(DriverOutput::Stopped);
        }
    }
}
