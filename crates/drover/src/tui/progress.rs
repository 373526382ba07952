//! The rows above the input that say how the work stands: the running turn, the agent's tasks and its children.

use std::time::Duration;

use drover_client::protocol::{Interaction, Task, TaskStatus, TurnOutcome};
use ratatui::{style::Stylize, text::Line};

use super::{
    children::Child,
    text::{Lines, count},
};
use crate::screen::one_line;

/// How long the spinner shows each of its frames.
pub const SPINNER_INTERVAL: Duration = Duration::from_millis(250);
const SPINNER: [&str; 4] = ["◐", "◓", "◑", "◒"];

pub fn working(elapsed: Duration) -> Line<'static> {
    let frame = SPINNER[(elapsed.as_millis() / SPINNER_INTERVAL.as_millis()) as usize % SPINNER.len()];
    let time = match elapsed.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    };
    Line::from(vec![format!("{frame} Working").cyan(), format!(" {time} · Esc interrupts").dim()])
}

/// A heading and the tasks, in at most `rows` rows. If not all fit, those from the first unfinished one on are shown.
pub fn tasks(tasks: &[Task], rows: usize, width: usize) -> Lines {
    if tasks.is_empty() || rows == 0 {
        return Vec::new();
    }
    let is_done = |task: &&Task| task.status == TaskStatus::Completed;
    let length = tasks.len().min(rows - 1);
    let first = tasks.iter().take_while(is_done).count().min(tasks.len() - length);
    let mut heading = format!("Tasks: {} of {} done", tasks.iter().filter(is_done).count(), tasks.len());
    if length < tasks.len() {
        heading += &format!(" · {} more (Ctrl-T)", tasks.len() - length);
    }
    let shown = tasks[first..first + length].iter().map(|task| task_line(task, width));
    std::iter::once(heading.dim().into()).chain(shown).collect()
}

pub fn task_line(task: &Task, width: usize) -> Line<'static> {
    let text = one_line(&task.text, width.saturating_sub(4).max(1));
    Line::from(match task.status {
        TaskStatus::Completed => vec!["  ✓ ".green(), text.dim()],
        TaskStatus::InProgress => vec!["  ▸ ".cyan(), text.bold()],
        _ => vec!["  ○ ".dim(), text.into()],
    })
}

/// A heading and the children, in at most `rows` rows. If not all fit, those that work come first.
pub fn children(mut children: Vec<&Child>, inbox: &[Interaction], rows: usize, width: usize) -> Lines {
    if children.is_empty() || rows == 0 {
        return Vec::new();
    }
    let working = children.iter().filter(|child| child.outcome.is_none()).count();
    let mut heading = format!("Children: {working} of {} working", children.len());
    if children.len() >= rows {
        children.sort_by_key(|child| child.outcome.is_some());
        heading += &format!(" · {} more (Ctrl-T)", children.split_off(rows - 1).len());
    }
    let line = |child: &Child| {
        let is_asking = inbox.iter().any(|waiting| waiting.session_id.as_ref() == Some(&child.id));
        child_line(child, is_asking, width)
    };
    std::iter::once(heading.dim().into()).chain(children.into_iter().map(line)).collect()
}

fn child_line(child: &Child, is_asking: bool, width: usize) -> Line<'static> {
    let (mark, state) = match child.outcome {
        None if is_asking => ("? ".yellow(), "needs you"),
        None => ("▸ ".cyan(), child.running_call.as_deref().unwrap_or("thinking")),
        Some(TurnOutcome::Completed) => ("✓ ".green(), "done"),
        Some(TurnOutcome::Interrupted) => ("✗ ".dim(), "interrupted"),
        Some(_) => ("✗ ".red(), "failed"),
    };
    let indent = "  ".repeat(child.depth + 1);
    let title = one_line(&child.title, (width / 2).max(1));
    Line::from(vec![indent.into(), mark, title.into(), format!(" · {state} · {}", count(child.calls, "call")).dim()])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_that_does_not_fit_shows_the_work_ahead() {
        let statuses = ["completed", "completed", "in_progress", "pending", "pending"];
        let task = |(number, status)| serde_json::from_value(json!({"text": format!("t{number}"), "status": status}));
        let list: Vec<Task> = (1..).zip(statuses).map(task).collect::<Result<_, _>>().unwrap();
        let shown = |rows| tasks(&list, rows, 40).iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(shown(3), ["Tasks: 2 of 5 done · 3 more (Ctrl-T)", "  ▸ t3", "  ○ t4"]);
        assert_eq!(shown(6)[..2], ["Tasks: 2 of 5 done", "  ✓ t1"]);
        assert!(shown(0).is_empty());
    }
}
