//! Reading in an external agent's place, where the agent's own tool would show a secret to its model.
//!
//! An ACP agent gives its tools' results straight to its model. Under its own login no gateway masks them either, so
//! the review is the only moment at which Drover can keep a secret back.

use drover_exec::{Kind, files::MAX_READ};
use drover_protocol::{CallId, RequestedAction};
use serde_json::Value;

use super::search::search_in_agents_place;
use crate::{
    mask::MASK,
    output::{Fallible, Output},
    review::{Review, Reviewed},
    search::STOPPED_EARLY,
    text::Text,
    tools::Tools,
};

impl Tools {
    /// Turns an allowed `read` or `grep` into its masked result, if it would come across a secret.
    pub async fn mask_in_agents_place(
        &self,
        id: &CallId,
        name: &str,
        input: &Value,
        request: Option<&RequestedAction>,
        reviewed: &mut Reviewed,
    ) {
        let (Review::Run { .. }, Some(RequestedAction::Read { paths })) = (&reviewed.review, request) else { return };
        let masked = match name {
            "read" => self.read_masked(input, paths).await,
            "grep" => self.search_masked(input, paths).await,
            _ => return,
        };
        let output = match masked {
            Ok(None) => return,
            Ok(Some(output)) => {
                let (output, warnings) = self.run_post_tool_hooks(id, name, input, output).await;
                reviewed.hooks.warnings.extend(warnings);
                output
            }
            Err(failure) => failure,
        };
        reviewed.review = Review::Finish(self.mask_and_shorten(output));
    }

    /// The lines that were asked for, unless all the files are known to hold no secret.
    async fn read_masked(&self, input: &Value, paths: &[String]) -> Fallible<Option<Output>> {
        let number = |name: &str| input[name].as_u64().and_then(|number| usize::try_from(number).ok());
        let skipped = number("offset").unwrap_or(1).saturating_sub(1);
        let mut may_hold_secret = false;
        let mut listing = format!("Drover read this for you, with any secret shown as {MASK}.\n");
        for path in paths {
            let found = self.stat(path).await?;
            if found.kind != Kind::File {
                continue;
            }
            let slice = self.executor.read(&found.path, 0, MAX_READ).await?;
            let Some(text) = Text::decode(&slice.bytes) else { continue };
            may_hold_secret |= slice.has_more || self.masker.finds_secret(&text.body);
            let lines = text.body.lines().zip(1..).skip(skipped).take(number("limit").unwrap_or(usize::MAX));
            listing += &format!("{path}:\n");
            listing.extend(lines.map(|(line, number)| format!("{number}\t{line}\n")));
            if slice.has_more {
                listing += "[The file is too long to read this way. Use a command for the rest.]\n";
            }
        }
        Ok(may_hold_secret.then(|| Output::ok(listing)))
    }

    /// The search's result, unless it is known to hold no secret.
    async fn search_masked(&self, input: &Value, paths: &[String]) -> Fallible<Option<Output>> {
        let found = search_in_agents_place(self, "grep", input, paths).await?;
        Ok((found.text.contains(MASK) || found.text.contains(STOPPED_EARLY)).then_some(found))
    }
}
