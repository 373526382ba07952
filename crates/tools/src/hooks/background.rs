//! Hooks with `async`, which hold nothing up and decide nothing.

use std::sync::Arc;

use drover_config::Hook;
use tokio::sync::Semaphore;

use super::{
    launch::Launch,
    reply::Reply,
    results::{MAX_MESSAGE, describe},
};
use crate::{output::shorten, tools::Tools};

/// How many may run on one server at the same time.
const MAX_RUNNING: usize = 64;
static PLACES: Semaphore = Semaphore::const_new(MAX_RUNNING);

/// Starts a hook and leaves it. Once it has ended, what it has for the model comes as a note, and a failure as a
/// warning.
pub(super) fn start(tools: &Tools, hook: &Hook, launch: Launch) -> Reply {
    let Ok(place) = PLACES.try_acquire() else {
        let skipped =
            format!("{} is skipped because {MAX_RUNNING} hooks are already running in the background", describe(hook));
        return Reply { message: Some(skipped), ..Reply::default() };
    };
    let services = Arc::clone(&tools.hook_services);
    let masker = Arc::clone(&tools.masker);
    let reports_block = hook.reports_late_block;
    let name = masker.mask(&describe(hook));
    tokio::spawn(async move {
        let Reply { block, context, message, failure, .. } = launch.run().await;
        drop(place);
        if let Some(why) = failure {
            // Such a hook mostly fails in the same way at every call, so the session is told once.
            let warning = format!("{name} failed in the background: {}", masker.mask(&why));
            let key = drover_exec::digest(warning.as_bytes());
            if services.has_run(&key).await != Ok(true) {
                // If this is not stored, the warning is only repeated.
                let _ = services.record_run(&key).await;
                services.warn(warning).await;
            }
        }
        let texts: Vec<_> = [block.filter(|_| reports_block), context, message].into_iter().flatten().collect();
        if !texts.is_empty() {
            let text = masker.mask(&texts.join("\n"));
            services.add_note(format!("A hook says: {}", shorten(text.trim(), MAX_MESSAGE))).await;
        }
    });
    Reply::default()
}
