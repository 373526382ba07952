//! Work on the files that the executor is only told of: external agents' calls, and those to MCP servers.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{State, guards::Excuse};
use crate::{files::real_with_links, wire::Activity};

/// The activities under way, by their keys. The inner lock is fair, so the changes to one are made in the order in
/// which they came.
#[derive(Default)]
pub struct Activities(Mutex<HashMap<String, Known>>);

struct Known {
    session: String,
    turn: u32,
    current: Arc<tokio::sync::Mutex<Current>>,
}

#[derive(Default)]
struct Current {
    activity: Option<Activity>,
    excuses: Vec<u64>,
}

/// Records the activity under a key. `None` says that it has paused or ended.
pub async fn set(state: &Arc<State>, key: String, activity: Option<Activity>) {
    let current = {
        let mut all = state.activities.0.lock();
        let current = all.get(&key).map(|known| known.current.clone());
        match &activity {
            Some(Activity { session, turn, .. }) => {
                let current = current.unwrap_or_default();
                all.insert(key.clone(), Known { session: session.clone(), turn: *turn, current: current.clone() });
                current
            }
            None => {
                let Some(current) = current else { return };
                current
            }
        }
    };
    let mut current = current.lock_owned().await;
    if current.activity != activity {
        let state = state.clone();
        // It fails only if the executor is leaving.
        let _ = spawn_blocking(move || change(&state, &key, &mut current, activity)).await;
    }
}

fn change(state: &State, key: &str, current: &mut Current, activity: Option<Activity>) {
    current.excuses.drain(..).for_each(|excuse| state.guards.accept(excuse));
    match (&activity, &current.activity) {
        (Some(new), _) => {
            state.undo.begin(key, &new.session, &new.authorship, &new.cwd, new.is_in_background);
            let paths: Vec<_> = new.approved_paths.iter().map(|path| real_with_links(&new.cwd.join(path)).0).collect();
            if !paths.is_empty() {
                current.excuses.push(state.guards.excuse(Excuse { session: None, paths }));
            }
            if new.is_trusted {
                let excuse = Excuse { session: Some(new.session.clone()), paths: vec!["/".into()] };
                current.excuses.push(state.guards.excuse(excuse));
            }
        }
        (None, Some(old)) => state.undo.end(key, &old.session, &old.cwd),
        (None, None) => {}
    }
    current.activity = activity;
}

/// Ends all of a session's that began in this turn or before.
pub async fn end_turn(state: &Arc<State>, session: &str, turn: u32) {
    let is_over = |known: &Known| known.session == session && known.turn <= turn;
    let keys: Vec<_> =
        state.activities.0.lock().iter().filter(|(_, known)| is_over(known)).map(|(key, _)| key.clone()).collect();
    for key in keys {
        if state.activities.0.lock().get(&key).is_some_and(is_over) {
            set(state, key, None).await;
        }
    }
    state.activities.0.lock().retain(|_, known| !is_over(known));
}
