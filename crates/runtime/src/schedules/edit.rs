//! Editing a schedule. Its id, its history and its webhook's secret stay, and so do the runs that have begun.

use std::collections::BTreeMap;

use drover_effects::checks;
use drover_protocol::{NewSchedule, SCHEDULE, Schedule, SchedulePatch, SessionCreated};
use drover_requests::Result;
use drover_session::{Command, schedule::Timing};
use serde_json::{Value, json};

use super::{Schedules, bad_schedule, check_task, check_timing, fill_in_defaults};
use crate::actors::Submission;

/// Each field with those that cannot stand beside it. Setting it removes them.
const REPLACES: [(&str, &[&str]); 7] = [
    ("every_seconds", &["cron", "at"]),
    ("cron", &["every_seconds", "at"]),
    ("at", &["every_seconds", "cron"]),
    ("prompt", &["workflow", "inputs"]),
    ("workflow", &["prompt", "verify"]),
    ("session", &["session_id"]),
    ("session_id", &["session"]),
];

/// The fields of a definition that a request sets, or with `null` resets.
type Fields = BTreeMap<String, Value>;

impl Schedules {
    /// Edits, pauses or resumes a schedule. If an edit is refused, nothing changes.
    pub async fn update(&self, id: &str, SchedulePatch { paused, fields }: SchedulePatch) -> Result<Schedule> {
        let id = self.find(id).await?;
        let mut webhook_secret = None;
        let mut submissions = Vec::new();
        if !fields.is_empty() {
            let (settings, before) = self.settings_and_definition(&id, self.saved(&id).await?.edited).await?;
            let new = merge(&before, &fields)?;
            if new.webhook && !before.webhook {
                webhook_secret = Some(self.secret(&id)?);
            }
            submissions.push(self.prepare_edit(settings, before, new, &fields).await?);
        }
        // No run may begin between the two: an edit can make one due at once, and a resumed one must be as edited.
        match paused {
            Some(true) => submissions.insert(0, Command::Pause(true).into()),
            Some(false) => submissions.push(Command::Pause(false).into()),
            None => {}
        }
        for submission in submissions {
            self.sessions.actors.submit(&id, submission).await?;
        }
        Ok(Schedule { webhook_secret, ..self.get(id.as_str()).await? })
    }

    /// Checks what has changed in a definition, as for a new schedule, and gives the command that stores it.
    async fn prepare_edit(
        &self,
        mut settings: SessionCreated,
        before: NewSchedule,
        mut new: NewSchedule,
        fields: &Fields,
    ) -> Result<Submission> {
        fill_in_defaults(&mut new);
        if !Timing::is_same(&before, &new) {
            check_timing(&new)?;
        }
        let default_name = check_task(&new)?;
        // A name that came from the prompt or the workflow continues to follow it.
        if !fields.contains_key("name") && before.name == check_task(&before).ok() {
            new.name = None;
        }
        new.name = Some(checks::title(new.name.as_deref().unwrap_or(&default_name))?);

        let mut secret = None;
        if fields.contains_key("session") || fields.contains_key("session_id") {
            let sets_variables = fields.get("session").is_some_and(|session| session.get("env").is_some());
            let sets_mode = fields.get("session").is_some_and(|session| session.get("mode").is_some());
            let old = settings;
            // A change between new sessions and an existing one must not widen the runs' mode unasked.
            if let Some(session) = new.session.as_mut().filter(|_| !sets_mode) {
                session.mode.get_or_insert(old.mode);
            }
            (settings, secret) = self.settings_of_runs(&mut new).await?;
            if new.session_id.is_some() {
                settings.mode = settings.mode.min(old.mode);
            }
            // The variables are not in the definition, but encrypted beside it. They belong to one machine.
            if new.session.is_some() && !sets_variables && settings.environment == old.environment {
                settings.env = old.env;
            }
        }
        if let Some(workflow) = &new.workflow
            && ["workflow", "inputs", "session", "webhook"].iter().any(|name| fields.contains_key(*name))
        {
            self.check_workflow(workflow, &new, &settings).await?;
        }
        let edited = SessionCreated { agent: SCHEDULE.to_owned(), schedule: Some(new.into()), ..settings };
        let command = Command::EditSchedule { before: before.into(), edited: edited.into() };
        Ok(Submission { secrets: Vec::from_iter(secret), ..command.into() })
    }
}

/// The definition with these fields. Those of `session` are merged one by one, and any other is replaced whole.
fn merge(before: &NewSchedule, fields: &Fields) -> Result<NewSchedule> {
    let mut merged = json!(before);
    for (name, replaced) in REPLACES {
        if fields.get(name).is_some_and(|value| !value.is_null()) {
            for other in replaced {
                set(&mut merged, other, &Value::Null);
            }
        }
    }
    for (name, value) in fields {
        match (merged.get_mut(name), value) {
            (Some(session), Value::Object(settings)) if name == "session" => {
                for (name, value) in settings {
                    set(session, name, value);
                }
            }
            _ => set(&mut merged, name, value),
        }
    }
    serde_json::from_value(merged).map_err(|error| bad_schedule(&error.to_string()))
}

/// Sets a field of an object, or with `null` removes it.
fn set(object: &mut Value, name: &str, value: &Value) {
    let Some(object) = object.as_object_mut() else { return };
    if value.is_null() {
        object.remove(name);
    } else {
        object.insert(name.to_owned(), value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(fields: Value) -> Result<Value> {
        let session = json!({"cwd": "/app", "mode": "ask", "model": "main/m"});
        let before = json!({"cron": "0 9 * * *", "prompt": "old", "verify": "make", "session": session});
        let after = merge(&serde_json::from_value(before).unwrap(), &serde_json::from_value(fields).unwrap())?;
        Ok(json!(after))
    }

    #[test]
    fn a_field_that_is_left_out_stays_and_null_resets_one() {
        let after = merged(json!({"prompt": "new", "verify": null, "session": {"model": null, "worktree": true}}));
        let session = json!({"cwd": "/app", "mode": "ask", "worktree": true});
        let expected =
            json!({"cron": "0 9 * * *", "prompt": "new", "session": session, "missed": "once", "overlap": "skip"});
        assert_eq!(after.unwrap(), expected);
    }

    #[test]
    fn a_field_replaces_those_that_cannot_stand_beside_it() {
        let after = merged(json!({"every_seconds": 60, "workflow": "w", "session_id": "abc"})).unwrap();
        let expected =
            json!({"every_seconds": 60, "workflow": "w", "session_id": "abc", "missed": "once", "overlap": "skip"});
        assert_eq!(after, expected);
    }

    #[test]
    fn an_unknown_field_is_named() {
        for fields in [json!({"promt": "new"}), json!({"session": {"promt": "new"}})] {
            assert!(merged(fields).unwrap_err().to_string().contains("promt"));
        }
    }
}
