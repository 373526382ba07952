//! A schedule in words.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{LOCAL, Missed, NewSchedule, NewSession, Overlap, Schedule, Timestamp},
};

use crate::screen::{self, Format};

/// What starts a further line of a field, so that it stands under the first.
const NEXT_LINE: &str = "\n          ";

pub fn print(schedule: &Schedule, format: Format) -> Result<()> {
    if format.json {
        return screen::print_json(schedule);
    }
    let definition = &schedule.definition;
    let inputs = definition.inputs.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    });
    let missed = match definition.missed {
        Missed::Skip => "skip: times that pass while the server is off are skipped",
        Missed::All => "all: each time that passes while the server is off gets a run",
        _ => "once: times that pass while the server is off get one run together",
    };
    let overlap = match definition.overlap {
        Overlap::Queue => "queue: a new run waits until the earlier one has ended",
        Overlap::Allow => "allow: a new run starts even while another is running",
        _ => "skip: a new run is skipped while another is running",
    };
    let timeout =
        definition.timeout_seconds.map(|seconds| if seconds == 0 { "none".into() } else { span_text(seconds) });
    let mut fields = vec![
        ("id", Some(schedule.id.to_string())),
        ("name", definition.name.clone()),
        ("task", definition.prompt.clone()),
        ("workflow", definition.workflow.clone()),
        ("inputs", lines(inputs)),
        ("verify", definition.verify.clone()),
        ("when", Some(trigger_text(definition))),
        ("timezone", definition.timezone.clone()),
        ("next", lines(next_times(schedule))),
        ("webhook", definition.webhook.then(|| format!("POST /hooks/{}", schedule.id))),
        ("session", definition.session_id.as_ref().map(ToString::to_string)),
    ];
    fields.extend(definition.session.iter().flat_map(session_fields));
    fields.extend([
        ("missed", Some(missed.to_owned())),
        ("overlap", Some(overlap.to_owned())),
        ("timeout", timeout),
        ("runs", Some(format!("{} in all, {} running or queued", schedule.runs, schedule.open))),
    ]);
    screen::print_fields(
        fields.into_iter().map(|(name, value)| (name, value.map(|text| text.replace('\n', NEXT_LINE)))),
    )
}

fn session_fields(session: &NewSession) -> Vec<(&'static str, Option<String>)> {
    let worktree = match (session.pull_request, session.worktree) {
        (true, _) => "yes, and a pull request is opened",
        (false, true) => "yes",
        (false, false) => "no",
    };
    let other_folders = session.add_dirs.iter().cloned();
    let other_folders = other_folders.chain(session.environments.iter().map(folder_text));
    vec![
        ("folder", Some(session.cwd.clone())),
        ("also in", lines(other_folders)),
        ("env", Some(session.environment.as_deref().unwrap_or(LOCAL).to_owned())),
        ("mode", session.mode.map(|mode| mode.to_string())),
        ("agent", Some(session.agent.as_deref().unwrap_or("the default").to_owned())),
        ("model", Some(session.model.as_deref().unwrap_or("the default").to_owned())),
        ("effort", session.effort.and_then(|effort| serde_json::json!(effort).as_str().map(str::to_owned))),
        (
            "tools",
            session.allowed_tools.as_ref().map(|tools| if tools.is_empty() { "none".into() } else { tools.join(", ") }),
        ),
        ("skills in", lines(session.roots.iter().map(folder_text))),
        ("worktree", Some(worktree.to_owned())),
        ("base", session.base.clone()),
    ]
}

fn folder_text(folder: &drover_client::protocol::Folder) -> String {
    format!("{}:{}", folder.environment, folder.path)
}

/// The texts, one to a line. `None` if there are none.
fn lines(texts: impl IntoIterator<Item = String>) -> Option<String> {
    let texts: Vec<_> = texts.into_iter().collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}

/// Prints the webhook's address and secret, if the reply has the secret.
pub async fn print_webhook_secret(client: &Client, schedule: &Schedule) -> Result<()> {
    let Some(secret) = &schedule.webhook_secret else { return Ok(()) };
    screen::note(format_args!(
        "To start a run, POST to {}/hooks/{}. Sign the request with this secret, which is shown only now:",
        client.status().await?.url,
        schedule.id
    ));
    screen::print(secret)
}

/// What starts a schedule's runs, such as `every 15m, webhook`.
pub fn trigger_text(schedule: &NewSchedule) -> String {
    let triggers = [
        schedule.every_seconds.map(|seconds| format!("every {}", span_text(seconds))),
        schedule.cron.clone(),
        schedule.at.as_ref().map(|at| format!("once, at {at}")),
        schedule.webhook.then(|| "webhook".into()),
    ];
    triggers.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A span as the flags take it, in the largest unit that keeps it exact.
fn span_text(seconds: u32) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

/// A schedule's next times, in its own time zone. If it has none, the one line says why.
pub fn next_times(schedule: &Schedule) -> Vec<String> {
    let zone = schedule.definition.timezone.as_deref().unwrap_or("UTC").trim();
    let local = |at: &Timestamp| {
        let zoned = jiff::Timestamp::from_millisecond(at.as_millis()).and_then(|moment| moment.in_tz(zone));
        zoned.map_or_else(|_| at.to_string(), |zoned| zoned.strftime("%a %F %T %Z").to_string())
    };
    if schedule.paused {
        return vec!["paused".to_owned()];
    }
    if schedule.next.is_empty() {
        return vec![if schedule.definition.webhook { "on a webhook" } else { "never" }.to_owned()];
    }
    schedule.next.iter().map(local).collect()
}
