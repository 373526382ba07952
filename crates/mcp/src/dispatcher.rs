//! Passes what a server sends unasked, such as questions and progress, to the call that it is about.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use drover_protocol::VERSION;

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientConfig, ElicitRequestParams, ElicitResult, Implementation, ProgressNotificationParam, ProgressToken,
        ProtocolVersion,
    },
    service::{NotificationContext, RequestContext},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::Failure;

const AMBIGUOUS_CALL_NOTE: &str = "(The server is running several calls, perhaps for other sessions, and does not say which one this is \
         for.)";
const MAX_QUESTIONS: usize = 32;
const MAX_PROGRESS_BYTES: usize = 64 << 10;

/// A question that a server puts to a person (an elicitation).
#[derive(Clone, Debug)]
pub enum Question {
    Form { message: String, schema: Value },
    Url { message: String, url: String },
}

/// A person's answer to a [`Question`].
#[derive(Clone, Debug)]
pub enum Answer {
    Accept(Option<Value>),
    Decline,
    Cancel,
}

/// One call's progress, questions, answers and result so far.
#[derive(Default)]
pub(crate) struct CallState {
    pub progress: String,
    pub asked: Vec<Question>,
    pub answers: Vec<Answer>,
    pub result: Option<Result<Value, Failure>>,
}

/// A call's state, shared between the task that runs it and whoever follows it.
pub(crate) type CallChannel = watch::Sender<CallState>;

/// A call in flight, and the token by which the server's progress reports name it.
type Registration = (CallChannel, Option<ProgressToken>);

impl CallState {
    pub fn waits_for_a_person(&self) -> bool {
        self.asked.len() > self.answers.len()
    }
}

/// Puts the parameters of an `elicitation/create` to a person, and gives its result.
pub(crate) async fn ask_person(call: &CallChannel, request: &Value) -> Value {
    let text = |name: &str| request[name].as_str().unwrap_or_default().to_owned();
    let message = text("message");
    let schema = &request["requestedSchema"];
    let question = if schema.is_object() {
        Question::Form { message, schema: schema.clone() }
    } else {
        Question::Url { message, url: text("url") }
    };
    let mut index = 0;
    let is_asked = call.send_if_modified(|state| {
        index = state.asked.len();
        if index < MAX_QUESTIONS {
            state.asked.push(question);
        }
        index < MAX_QUESTIONS
    });
    if !is_asked {
        return json!({"action": "cancel"});
    }
    let mut state = call.subscribe();
    let answered = state.wait_for(|state| state.answers.len() > index).await;
    match answered.ok().and_then(|state| state.answers.get(index).cloned()) {
        Some(Answer::Accept(Some(Value::Object(mut content)))) => {
            for (name, field) in
                schema["properties"].as_object().into_iter().flatten().filter(|(_, field)| !field["default"].is_null())
            {
                content.entry(name).or_insert_with(|| field["default"].clone());
            }
            json!({"action": "accept", "content": content})
        }
        Some(Answer::Accept(_)) => json!({"action": "accept"}),
        Some(Answer::Decline) => json!({"action": "decline"}),
        Some(Answer::Cancel) | None => json!({"action": "cancel"}),
    }
}

/// Handles a server's own requests and notifications on one connection.
#[derive(Clone, Default)]
pub(crate) struct Dispatcher {
    /// The calls in flight, the oldest first.
    calls: watch::Sender<Vec<Registration>>,
    pub tools_changed: Arc<AtomicBool>,
    /// The result of `roots/list`. With `None`, roots are not offered.
    pub roots: Option<Value>,
}

impl Dispatcher {
    pub fn new(root: Option<&Path>) -> Self {
        let uri = root.and_then(|folder| reqwest::Url::from_file_path(folder).ok());
        Self { roots: uri.map(|uri| json!({"roots": [{"uri": uri.as_str()}]})), ..Self::default() }
    }

    pub fn register(&self, call: &CallChannel, token: Option<ProgressToken>) {
        self.calls.send_modify(|calls| match calls.iter_mut().find(|(known, _)| known.same_channel(call)) {
            Some(known) => known.1 = token,
            None => calls.push((call.clone(), token)),
        });
    }

    pub fn unregister(&self, call: &CallChannel) {
        self.calls.send_modify(|calls| calls.retain(|(known, _)| !known.same_channel(call)));
    }

    /// Asks through any call in flight, and through another if that one ends. Before MCP version 2026-07-28, a server's
    /// request does not say which call it is for.
    async fn ask_through_any_call(&self, request: Value) -> Value {
        let mut registered = self.calls.subscribe();
        loop {
            let calls: Vec<_> = registered.borrow().iter().map(|(call, _)| call.clone()).collect();
            let Some(call) = calls.iter().find(|call| !call.borrow().waits_for_a_person()).or(calls.first()) else {
                return json!({"action": "cancel"});
            };
            let mut shown = request.clone();
            if calls.len() > 1 {
                shown["message"] =
                    format!("{}\n{AMBIGUOUS_CALL_NOTE}", request["message"].as_str().unwrap_or_default()).into();
            }
            tokio::select! {
                answer = ask_person(call, &shown) => return answer,
                _ = registered.wait_for(|calls| calls.iter().all(|(known, _)| !known.same_channel(call))) => {}
            }
        }
    }
}

impl ClientHandler for Dispatcher {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = json!({"elicitation": {"form": {}, "url": {}}});
        if self.roots.is_some() {
            capabilities["roots"] = json!({});
        }
        let capabilities = serde_json::from_value(capabilities).unwrap_or_default();
        ClientConfig::new(capabilities, Implementation::new("drover", VERSION))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    #[allow(deprecated, reason = "MCP has deprecated roots, but servers still ask for them")]
    async fn list_roots(&self, _: RequestContext<RoleClient>) -> Result<rmcp::model::ListRootsResult, ErrorData> {
        Ok(self.roots.clone().and_then(|roots| serde_json::from_value(roots).ok()).unwrap_or_default())
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let result = context.ct.run_until_cancelled(self.ask_through_any_call(json!(request))).await;
        serde_json::from_value(result.unwrap_or_else(|| json!({"action": "cancel"})))
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_progress(&self, notification: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let total = notification.total.map(|total| format!("/{total}")).unwrap_or_default();
        let text = format!("{}{total} {}", notification.progress, notification.message.unwrap_or_default());
        for (call, _) in
            self.calls.borrow().iter().filter(|(_, token)| token.as_ref() == Some(&notification.progress_token))
        {
            call.send_modify(|state| {
                if state.progress.len() + text.len() < MAX_PROGRESS_BYTES {
                    state.progress.extend([text.trim_end(), "\n"]);
                }
            });
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, SeqCst);
    }
}
