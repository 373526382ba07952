//! The one place where history is repaired, for the native agent and the gateway alike.
//!
//! It works on one exchange at a time: what the model said in a step, and all that follows until it speaks again.
//! Afterwards every call has one result, the results come first and in the calls' order, names and ids are legal,
//! nothing is empty, and reasoning is there only if this provider wrote it. An entry that needed none of this, or only
//! other names, keeps its source.

use std::collections::{HashMap, VecDeque};

use crate::alias::{Ids, Names};
use crate::conversation::pick;
use crate::json::Edits;
use crate::{Dialect, Message, Part, Reasoning, Role, Target, Text, ToolResult};

const NO_RESULT: &str = "No result was recorded for this call.";

pub(crate) fn exchanges(messages: &[Message]) -> impl Iterator<Item = &[Message]> {
    messages.chunk_by(|before, after| before.role == Role::Assistant || after.role != Role::Assistant)
}

pub(crate) struct Repair<'a> {
    pub target: &'a Target,
    /// The provider speaks the dialect that the sources are in.
    pub verbatim: bool,
    pub keep_reasoning: bool,
    pub names: &'a mut Names,
    pub ids: &'a mut Ids,
}

impl Repair<'_> {
    pub fn exchange(&mut self, exchange: &[Message]) -> Vec<Message> {
        let mut said: Vec<_> = exchange.iter().filter_map(|message| self.tidy(message)).collect();
        let mut heard = said.split_off(said.iter().take_while(|message| message.role == Role::Assistant).count());
        // OpenAI refuses an item whose id it knows to have come with reasoning that is now missing.
        let spoken = exchange.iter().filter(|message| message.role == Role::Assistant).count();
        if !self.is_one_step(&said) || (self.target.dialect == Dialect::Responses && said.len() < spoken) {
            said.iter_mut().filter(|message| !message.parts.is_empty()).for_each(|message| message.source = None);
        }
        let mut edits = Edits::default();
        let places = pair(&said, &heard);
        let awaited = self.rename_calls(&mut said, &mut edits);
        if self.in_place(&heard, &places, awaited.len()) {
            for (result, &place) in results_mut(&mut heard).zip(places.iter().flatten()) {
                address(result, &awaited[place], &mut edits);
            }
        } else {
            heard = regroup(heard, &places, awaited);
        }
        said.append(&mut heard);
        for message in &mut said {
            message.source = message.source.as_ref().map(|source| edits.apply(source));
        }
        self.merge(said)
    }

    /// Leaves out what the provider would refuse, and the message if nothing remains.
    fn tidy(&self, message: &Message) -> Option<Message> {
        let strict = !self.verbatim || self.target.dialect == Dialect::Anthropic;
        let mut intact = self.verbatim;
        let mut parts = Vec::with_capacity(message.parts.len());
        let mut kept = false;
        for part in &message.parts {
            kept = match part {
                Part::Text(text) => !(strict && self.is_blank(text)),
                Part::Reasoning(reasoning) => self.returns(reasoning),
                Part::CacheMark(_) => kept,
                _ => true,
            };
            // A client holds what we wrapped for it, or an id with that inside, in place of what the provider wrote.
            let wrapped =
                matches!(part, Part::Reasoning(own) if own.issuer.as_ref().is_some_and(|by| !self.is_dialect(by)));
            intact &= kept && !wrapped;
            parts.extend(kept.then(|| part.clone()));
        }
        let source = if intact { message.source.clone() } else { None };
        (source.is_some() || !parts.is_empty()).then_some(Message { role: message.role, parts, source })
    }

    fn is_blank(&self, text: &Text) -> bool {
        let may_be_blank = || matches!(text.escaped().first(), Some(b' ' | b'\\'));
        text.is_empty()
            || (self.target.dialect == Dialect::Anthropic && may_be_blank() && text.decode().trim().is_empty())
    }

    /// A signature that passed through unwrapped is known only by its dialect.
    fn is_dialect(&self, issuer: &Text) -> bool {
        issuer.escaped() == self.target.dialect.name().as_bytes()
    }

    fn returns(&self, reasoning: &Reasoning) -> bool {
        let plain_is_taken = match self.target.dialect {
            Dialect::Chat => true,
            Dialect::Anthropic => false,
            Dialect::Responses | Dialect::Gemini => {
                self.verbatim && reasoning.issuer.as_ref().is_none_or(|by| self.is_dialect(by))
            }
        };
        let is_own = reasoning.issuer.as_ref().is_none_or(|by| self.is_dialect(by) || *by == self.target.issuer());
        let is_signed = reasoning.signature.is_some() && reasoning.issuer.is_some();
        self.keep_reasoning && is_own && (is_signed || plain_is_taken)
    }

    /// Whether the model's entries can stand as they are before the results of their calls.
    fn is_one_step(&self, said: &[Message]) -> bool {
        let calls = || said.iter().flat_map(|message| pick!(message.parts, Call));
        let is_signed = |message: &Message| pick!(message.parts, Reasoning).any(|own| own.signature.is_some());
        match self.target.dialect {
            _ if calls().next().is_none() => true,
            Dialect::Gemini => matches!(said, [only] if is_signed(only)),
            dialect => calls().all(|call| !call.id.is_empty()) && (dialect == Dialect::Responses || said.len() == 1),
        }
    }

    /// Gives each call its legal name and id, and returns an error result addressed to each.
    fn rename_calls(&mut self, said: &mut [Message], edits: &mut Edits) -> Vec<ToolResult> {
        self.ids.begin_step(self.target);
        let mut awaited = Vec::new();
        for part in said.iter_mut().flat_map(|message| &mut message.parts) {
            let Part::Call(call) = part else { continue };
            let id = self.ids.alias(&call.id, self.target);
            let name = self.names.alias(call.namespace.as_ref(), &call.name, call.freeform);
            rename(&mut call.id, &id, edits);
            rename(&mut call.name, &name, edits);
            if !self.verbatim {
                call.namespace = None;
                call.freeform = false;
            }
            awaited.push(ToolResult { name, freeform: call.freeform, ..ToolResult::new(id, Vec::new(), true) });
        }
        awaited
    }

    /// Whether each call has its result already, in the entries where the client's dialect wants it.
    fn in_place(&self, heard: &[Message], places: &[Option<usize>], calls: usize) -> bool {
        let entries = if matches!(self.target.dialect, Dialect::Chat | Dialect::Responses) { calls } else { 1 };
        let leading = heard.iter().take(entries).flat_map(|message| &message.parts);
        let leading = leading.filter(|part| !matches!(part, Part::CacheMark(_))).take(calls);
        let is_addressed = |result: &ToolResult| self.target.dialect == Dialect::Gemini || !result.call_id.is_empty();
        (self.verbatim || calls == 0)
            && places.len() == calls
            && places.iter().all(Option::is_some)
            && leading.filter(|part| matches!(part, Part::Result(result) if is_addressed(result))).count() == calls
    }

    /// Joins neighbours that the dialect wants as one entry.
    fn merge(&self, mut messages: Vec<Message>) -> Vec<Message> {
        let dialect = self.target.dialect;
        let alternates = matches!(dialect, Dialect::Anthropic | Dialect::Gemini);
        for message in messages.iter_mut().filter(|message| alternates && message.role == Role::System) {
            message.role = Role::User;
        }
        messages.dedup_by(|next, last| {
            let answers = dialect == Dialect::Gemini && matches!(last.parts.first(), Some(Part::Result(_)));
            let joins = (last.role == next.role && last.source.is_none() && next.source.is_none())
                && (last.role == Role::Assistant || (alternates && !answers));
            if joins {
                last.parts.append(&mut next.parts);
            }
            joins
        });
        messages
    }
}

pub(crate) fn rename(name: &mut Text, alias: &Text, edits: &mut Edits) {
    if name != alias {
        if !name.is_empty() {
            edits.replace(name.escaped(), alias.escaped().clone());
        }
        *name = alias.clone();
    }
}

fn address(result: &mut ToolResult, to: &ToolResult, edits: &mut Edits) {
    rename(&mut result.call_id, &to.call_id, edits);
    rename(&mut result.name, &to.name, edits);
    result.freeform = to.freeform;
}

fn results_mut(messages: &mut [Message]) -> impl Iterator<Item = &mut ToolResult> {
    let parts = messages.iter_mut().flat_map(|message| &mut message.parts);
    parts.filter_map(|part| if let Part::Result(result) = part { Some(result) } else { None })
}

/// For each result, the position of the call that it answers: the first unanswered one with its id or, failing an id,
/// with its name.
fn pair(said: &[Message], heard: &[Message]) -> Vec<Option<usize>> {
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    let mut answered = Vec::new();
    for (place, call) in said.iter().flat_map(|message| pick!(message.parts, Call)).enumerate() {
        waiting.entry((true, &call.id)).or_default().push_back(place);
        waiting.entry((false, &call.name)).or_default().push_back(place);
        answered.push(false);
    }
    let mut claim = |key| {
        let queue = waiting.get_mut(&key)?;
        std::iter::from_fn(|| queue.pop_front()).find(|&place| !std::mem::replace(&mut answered[place], true))
    };
    let results = heard.iter().flat_map(|message| pick!(message.parts, Result));
    results
        .map(|result| {
            let by_id = result.call_id.filled().and_then(|id| claim((true, id)));
            by_id.or_else(|| claim((false, &result.name))).or_else(|| claim((true, &result.call_id)))
        })
        .collect()
}

/// Gathers the results into one message at the front. A result without a call stays where it was, as the user's text.
fn regroup(heard: Vec<Message>, places: &[Option<usize>], awaited: Vec<ToolResult>) -> Vec<Message> {
    let mut answers = vec![Vec::new(); awaited.len()];
    let mut places = places.iter();
    let mut rest = Vec::new();
    for mut message in heard {
        if pick!(message.parts, Result).next().is_some() {
            message.source = None;
            let mut moved_to = None;
            for part in std::mem::take(&mut message.parts) {
                match (part, moved_to.take()) {
                    (Part::Result(mut result), _) => match places.next() {
                        Some(&Some(place)) => {
                            address(&mut result, &awaited[place], &mut Edits::default());
                            answers[place].push(Part::Result(result));
                            moved_to = Some(place);
                        }
                        _ => {
                            let id = result.call_id.filled().unwrap_or(&result.name);
                            message.parts.push(Part::Text(format!("Result of the tool call {id}:").into()));
                            message.parts.append(&mut result.content);
                        }
                    },
                    (mark @ Part::CacheMark(_), Some(place)) => answers[place].push(mark),
                    (other, _) => message.parts.push(other),
                }
            }
        }
        rest.extend((message.source.is_some() || !message.parts.is_empty()).then_some(message));
    }
    let mut results = Vec::new();
    for (mut answer, missing) in answers.into_iter().zip(awaited) {
        if answer.is_empty() {
            answer.push(Part::Result(ToolResult { content: vec![Part::Text(NO_RESULT.into())], ..missing }));
        }
        results.append(&mut answer);
    }
    if !results.is_empty() {
        rest.insert(0, Message::new(Role::User, results));
    }
    rest
}
