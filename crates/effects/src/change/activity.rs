//! How a session and its descendants have worked, read from their logs and from the meter's sums.

use std::collections::HashMap;

use drover_protocol::{
    Activity, AnsweredApproval, Decision, EventData, InteractionId, InteractionKind, InteractionResolved, SessionId,
    Usage, UsageGroup,
};
use drover_requests::Result;
use drover_store::{Scope, Store};

use super::text::start_of;

/// The most entries in each list.
const MAX_LISTED: usize = 200;
const MAX_APPROVAL_BYTES: usize = 300;

/// The activity of a session's whole tree. Flush the meter first, or the cost lacks the latest calls.
pub async fn activity(store: &Store, id: &SessionId) -> Result<Activity> {
    let mut reader = ActivityReader::default();
    let mut after = 0;
    loop {
        let events = store.tree_events(id, after, u32::MAX).await?.items;
        let Some(last) = events.last() else { break };
        after = last.seq;
        for event in events {
            reader.read(event.data);
        }
    }
    let mut activity = reader.activity;

    let scope = Scope { session: Some(id.clone()), ..Scope::default() };
    let (by_model, spend) = store.usage(scope, UsageGroup::Model, None, MAX_LISTED as u32).await?;
    for model in by_model.items.into_iter().filter_map(|row| row.group) {
        add_once(&mut activity.models, model);
    }
    // The meter also counts titles and commit messages. Only the logs count an agent that uses its own login.
    let logged = activity.usage;
    activity.usage = Usage {
        input_tokens: spend.input_tokens.max(logged.input_tokens),
        output_tokens: spend.output_tokens.max(logged.output_tokens),
        cache_read_tokens: spend.cache_read_tokens.max(logged.cache_read_tokens),
    };
    activity.cost_usd = spend.cost_usd;
    activity.unpriced_calls = spend.unpriced_calls;
    Ok(activity)
}

/// Gathers an [`Activity`] from events. A turn that was rewound still counts, since it did happen.
#[derive(Default)]
struct ActivityReader {
    activity: Activity,
    /// The approvals that have no answer yet.
    open: HashMap<InteractionId, AnsweredApproval>,
}

impl ActivityReader {
    fn read(&mut self, event: EventData) {
        let activity = &mut self.activity;
        match event {
            EventData::SessionCreated(created) if created.workflow.is_none() => {
                add_once(&mut activity.agents, created.agent);
            }
            EventData::SessionUpdated(updated) => {
                if let Some(agent) = updated.agent {
                    add_once(&mut activity.agents, agent);
                }
            }
            EventData::MessageAdded(message) => {
                if let Some(model) = message.model {
                    add_once(&mut activity.models, model);
                }
                activity.usage += message.usage.unwrap_or_default();
            }
            EventData::HostReached(reached) => add_once(&mut activity.hosts, reached.host),
            EventData::ToolStarted(started) if started.name == "shell" && !started.sandboxed => {
                activity.unsandboxed_commands += 1;
            }
            EventData::InteractionOpened(opened) if opened.request.kind == InteractionKind::Approval => {
                // The body of a question about a host only explains the question.
                let body = if opened.host.is_some() { "" } else { &opened.request.body };
                let approval = AnsweredApproval {
                    title: start_of(&opened.request.title, MAX_APPROVAL_BYTES),
                    body: start_of(body, MAX_APPROVAL_BYTES),
                    allowed: false,
                };
                self.open.insert(opened.id, approval);
            }
            EventData::InteractionResolved(resolved) => self.add_answer(resolved),
            _ => {}
        }
    }

    /// Lists an approval that has been answered. One that was withdrawn is left out.
    fn add_answer(&mut self, resolved: InteractionResolved) {
        if let Some(approval) = self.open.remove(&resolved.id)
            && let Some(resolution) = resolved.resolution
            && self.activity.approvals.len() < MAX_LISTED
        {
            let allowed = resolution.decision == Decision::Allow;
            self.activity.approvals.push(AnsweredApproval { allowed, ..approval });
        }
    }
}

fn add_once(list: &mut Vec<String>, item: String) {
    if list.len() < MAX_LISTED && !item.is_empty() && !list.contains(&item) {
        list.push(item);
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::{HostReached, InteractionOpened, Request, Resolution, ToolStarted};

    use super::*;

    fn started(name: &str, sandboxed: bool) -> EventData {
        let call_id = drover_protocol::CallId::from_bits(1);
        let input = serde_json::Value::Null;
        ToolStarted { call_id, name: name.into(), input, executor: "e".into(), environment: "local".into(), sandboxed }
            .into()
    }

    #[test]
    fn it_lists_answered_approvals_each_host_once_and_commands_with_no_sandbox() {
        let mut reader = ActivityReader::default();
        for (number, decision) in [(1, Some(Decision::Allow)), (2, Some(Decision::Deny)), (3, None)] {
            let id = InteractionId::from_bits(number);
            let request = Request::approval("Run a command", format!("make {number}"));
            reader.read(InteractionOpened::new(id.clone(), None, request).into());
            reader.read(InteractionResolved { id, resolution: decision.map(Resolution::new), secret: None }.into());
            reader.read(HostReached { host: "registry.example".into() }.into());
        }
        for event in [started("shell", true), started("shell", false), started("read", false)] {
            reader.read(event);
        }
        let activity = reader.activity;
        let answers: Vec<_> = activity.approvals.iter().map(|it| (it.body.as_str(), it.allowed)).collect();
        assert_eq!(answers, [("make 1", true), ("make 2", false)]);
        assert_eq!(activity.hosts, ["registry.example"]);
        assert_eq!(activity.unsandboxed_commands, 1);
    }
}
