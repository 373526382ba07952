//! The skills that a session has brought in. Their hooks hold for the rest of its life, past summaries and rewinds.

use std::collections::{BTreeMap, BTreeSet};

use drover_protocol::{CallId, EventData, ToolOutcome};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsedSkills {
    /// As the model or the user wrote them, in lower case.
    pub names: BTreeSet<String>,
    /// The `skill` calls that are running, and what each has asked for.
    reading: BTreeMap<CallId, String>,
}

impl UsedSkills {
    pub(crate) fn apply(&mut self, event: &EventData) {
        match event {
            EventData::ToolStarted(call) if call.name == "skill" => {
                let name = call.input["name"].as_str().unwrap_or_default();
                self.reading.insert(call.call_id.clone(), name.trim().trim_start_matches('$').to_lowercase());
            }
            EventData::ToolFinished(call) => {
                let name = self.reading.remove(&call.call_id);
                if call.outcome == ToolOutcome::Ok {
                    self.names.extend(name);
                }
            }
            EventData::SkillsUpdated(updated) => {
                self.names.extend(updated.loaded.iter().map(|skill| skill.name.to_lowercase()));
            }
            _ => {}
        }
    }
}
