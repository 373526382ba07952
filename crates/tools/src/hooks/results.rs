//! What the hooks of one event have said, together.

use drover_config::Hook;
use drover_protocol::Verdict;

use super::reply::Reply;
use crate::{output::shorten, tools::Tools};

/// The most bytes of one message from a hook.
pub(super) const MAX_MESSAGE: usize = 10_000;
/// How much of a command names its hook in a message.
const MAX_NAME: usize = 100;

#[derive(Default)]
pub struct HookResults {
    /// The reasons for which hooks block.
    pub blocks: Vec<String>,
    /// The reasons for which hooks want a person to decide.
    pub asks: Vec<String>,
    /// An objection for each hook that has failed before a call.
    pub failures: Vec<Objection>,
    /// Why a hook ends the turn, with `continue: false`.
    pub stop: Option<String>,
    /// Further text for the model.
    pub context: Vec<String>,
    /// For the user: the hooks that failed, and what others had to tell.
    pub warnings: Vec<String>,
}

/// Why a call may not simply run.
#[derive(Clone, PartialEq)]
pub struct Objection {
    pub verdict: Verdict,
    pub reason: String,
}

impl HookResults {
    /// Adds a hook's reply. If the hook has failed, returns a sentence that says why.
    pub(super) fn record(&mut self, tools: &Tools, hook: &Hook, reply: Reply) -> Option<String> {
        let clean = |text: String| shorten(tools.mask(&text).trim(), MAX_MESSAGE).into_owned();
        extend_unique(&mut self.blocks, reply.block.map(clean));
        extend_unique(&mut self.asks, reply.ask.map(clean));
        extend_unique(&mut self.context, reply.context.map(clean));
        extend_unique(&mut self.warnings, reply.message.map(clean));
        self.stop = self.stop.take().or(reply.stop.map(clean));
        let failure = reply.failure.map(|why| clean(format!("{} failed: {why}", describe(hook))));
        extend_unique(&mut self.warnings, failure.clone());
        failure
    }

    pub(crate) fn objections(&self) -> Vec<Objection> {
        let objection = |verdict, why| Objection { verdict, reason: format!("a hook says: {why}") };
        let stop = self.stop.iter().filter(|why| !self.blocks.contains(why));
        let blocks = self.blocks.iter().chain(stop).map(|why| objection(Verdict::Deny, why));
        let asks = self.asks.iter().map(|why| objection(Verdict::Ask, why));
        blocks.chain(asks).chain(self.failures.iter().cloned()).collect()
    }

    pub(crate) fn denies(&self) -> bool {
        self.objections().iter().any(|objection| objection.verdict == Verdict::Deny)
    }
}

/// Names a hook in a message.
pub(super) fn describe(hook: &Hook) -> String {
    match &hook.program {
        Ok(program) => format!("the hook `{}`", shorten(&program.to_string(), MAX_NAME)),
        Err(_) => format!("a hook of {}", hook.source.name),
    }
}

/// Adds the items that are not there yet. The parts of one call mostly give the same results.
pub(crate) fn extend_unique<T: PartialEq>(known: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}
