//! The files that opencode adds to the result of a read, with no request for them.
//!
//! It adds one file of instructions for each folder between the working folder and the file that it reads. It follows a
//! link there, and cannot be told not to. So the read is refused if the policy would not let the agent read such a file.

use drover_exec::Lookup;
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Mode, RequestedAction, ToolOutcome, Verdict};

use crate::{
    instructions::opencode_attaches_from,
    output::{Fallible, Output},
    review::{Review, Reviewed},
    tools::Tools,
};

/// It takes the first of these in each folder.
const NAMES: [&str; 2] = ["AGENTS.md", "CONTEXT.md"];

impl Tools {
    /// Refuses an allowed `read` of opencode's if it would show a file that is closed to the agent.
    pub async fn guard_attached_files(&self, request: Option<&RequestedAction>, reviewed: &mut Reviewed) {
        let (Review::Run { .. }, Some(RequestedAction::Read { paths })) = (&reviewed.review, request) else { return };
        if let Err(refusal) = self.check_attached_files(paths).await {
            reviewed.review = Review::Finish(self.mask_and_shorten(refusal));
        }
    }

    async fn check_attached_files(&self, paths: &[String]) -> Fallible<()> {
        let context = &self.workspace.policy_context;
        let mut lookups = Vec::new();
        for path in paths.iter().map(|path| context.expand(path)) {
            for folder in path.ancestors().skip(1).take_while(|folder| opencode_attaches_from(folder, &self.cwd)) {
                lookups.push(Lookup {
                    folder: folder.into(),
                    names: NAMES.map(Into::into).into(),
                    ..Lookup::default()
                });
            }
        }
        if lookups.is_empty() {
            return Ok(());
        }
        let in_auto_mode = PolicyContext { mode: context.mode.max(Mode::Auto), ..context.clone() };
        for found in self.executor.look_up(lookups, &self.cwd).await? {
            let Some((path, target)) = found.files.into_iter().find_map(|file| Some((file.path, file.resolved_path?)))
            else {
                continue;
            };
            if judge(&[Action::Read(target)], &in_auto_mode).verdict != Verdict::Allow {
                let why = format!(
                    "Your read tool would also show {}, which you may not read. Read the file with a command instead.",
                    path.display()
                );
                return Err(Output::new(ToolOutcome::Denied, why));
            }
        }
        Ok(())
    }
}
