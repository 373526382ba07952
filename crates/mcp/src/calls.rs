//! Tool calls in flight. They belong to no session's task, since a session that waits for a person has none.
//!
//! A `Question` is a server's request for a person's input. A `CallChannel` is a watch channel with one call's progress
//! text, questions, answers and result. `Failure::Unknown` means that the call may or may not have run.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{Answer, Connection, Failure, Question, dispatcher::CallChannel};

/// Where a call stands: it has a question for a person, or it has its result.
pub enum Progress {
    Asks(Question),
    Done(Result<Value, Failure>),
}

struct Running {
    session: String,
    /// How many answers went to an earlier run of the call, which a crash cut off.
    earlier_answers: usize,
    /// How many of its answers no person has given.
    other_answers: usize,
    call: CallChannel,
    _task: AbortOnDropHandle<()>,
}

/// The calls in flight, by their ids.
#[derive(Default)]
pub struct Calls(Mutex<HashMap<String, Running>>);

impl Calls {
    /// Whether a call with this id has been started, and not yet ended.
    pub fn is_in_flight(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    /// Starts a call, unless one with this id is known. `answered` counts the questions that have been answered so far.
    pub fn start(&self, id: &str, session: &str, connection: Arc<Connection>, parameters: Value, answered: usize) {
        self.0.lock().entry(id.to_owned()).or_insert_with(|| {
            let call = CallChannel::default();
            let own = call.clone();
            let task = tokio::spawn(async move {
                let result = connection.request("tools/call", parameters, Some(&own)).await;
                own.send_modify(|state| state.result = Some(result));
            });
            Running {
                session: session.to_owned(),
                earlier_answers: answered,
                other_answers: 0,
                call,
                _task: AbortOnDropHandle::new(task),
            }
        });
    }

    /// Waits for the next question or the result. `latest` is the answer to the last question, if there has been one:
    /// giving it twice does no harm, since `answered` counts them. `live` gets all progress so far.
    pub async fn follow(&self, id: &str, answered: usize, latest: Option<Answer>, live: impl Fn(&str)) -> Progress {
        let Some((call, earlier_answers, other_answers)) =
            self.0.lock().get(id).map(|running| (running.call.clone(), running.earlier_answers, running.other_answers))
        else {
            return Progress::Done(Err(Failure::Unknown("the call is no longer running".into())));
        };
        call.send_modify(|state| {
            let is_next_answer = earlier_answers + state.answers.len() + 1 == answered + other_answers;
            if is_next_answer && state.waits_for_a_person() {
                state.answers.extend(latest);
            }
        });
        let mut state = call.subscribe();
        loop {
            {
                let state = state.borrow_and_update();
                live(&state.progress);
                match (&state.result, state.asked.get(state.answers.len())) {
                    (Some(result), _) => return Progress::Done(result.clone()),
                    (None, Some(question)) => return Progress::Asks(question.clone()),
                    (None, None) => {}
                }
            }
            let _ = state.changed().await;
        }
    }

    /// Answers the open question. This does not count among those that have been `answered`.
    pub fn answer_in_persons_place(&self, id: &str, answer: Answer) {
        let mut calls = self.0.lock();
        let Some(running) = calls.get_mut(id) else { return };
        running.call.send_modify(|state| {
            if state.waits_for_a_person() {
                state.answers.push(answer);
                running.other_answers += 1;
            }
        });
    }

    /// Forgets a call. Gives its result if it has one, and otherwise cancels it.
    pub fn end(&self, id: &str) -> Option<Result<Value, Failure>> {
        self.0.lock().remove(id)?.call.borrow().result.clone()
    }

    pub fn end_session(&self, session: &str) {
        self.0.lock().retain(|_, running| running.session != session);
    }
}
