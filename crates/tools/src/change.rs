//! `write` and `edit`: work out a file's new bytes, show them as a diff, and have the executor put them in place.

use std::{path::PathBuf, time::Duration};

use drover_exec::{Effect, Expect, Kind, Outcome, Stat, Write, digest, files::MAX_READ};
use drover_policy::Action;
use drover_protocol::{FileVersion, Mode, ToolOutcome};
use similar::TextDiff;

use crate::{
    Output, Permit, Tools,
    edit::{Edit, list},
    mask::{MASK, Masker},
    outcome::{conclude, lost},
    output::{Ran, count},
    text::{Form, Text},
};

const MAX_DIFF: usize = 256 << 10;
/// After this the diff is still right, but may be longer than it need be.
const MAX_DIFF_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Change {
    Write(String),
    Edit(Edit),
}

/// A change, worked out against the file as it is now.
pub struct Plan {
    path: PathBuf,
    before: Option<Vec<u8>>,
    after: Vec<u8>,
    expect: Expect,
    /// What the model is told once it is made.
    report: String,
    /// What the agent then knows the file to be. `None` if it still holds changes that the agent has not read.
    seen: Option<FileVersion>,
}

impl Plan {
    /// Differs if the file's content changes, or a link comes to point at another file.
    pub fn basis(&self) -> String {
        let content = if let Expect::Digest(digest) = &self.expect { digest } else { "" };
        digest(format!("{content}:{}", self.path.display()).as_bytes())
    }

    pub fn creates(&self) -> bool {
        self.before.is_none()
    }

    pub fn diff(&self, name: &str, masker: &Masker) -> String {
        let plain = |bytes: &[u8]| match Text::decode(bytes) {
            Some(text) => text.plain(),
            None => format!("[{} bytes of binary data]\n", bytes.len()),
        };
        let (before, after) = (plain(self.before.as_deref().unwrap_or_default()), plain(&self.after));
        let diff = TextDiff::configure().timeout(MAX_DIFF_TIME).diff_lines(&before, &after);
        let name = name.replace(char::is_control, "\u{fffd}");
        let source = if self.creates() { "/dev/null" } else { &name };
        let mut diff = masker.mask(&diff.unified_diff().header(source, &name).to_string());
        let left_out = diff.split_off(diff.floor_char_boundary(MAX_DIFF)).len();
        if left_out > 0 {
            diff += &format!("\n[The change goes on: {left_out} more bytes of this diff are not shown.]\n");
        }
        diff
    }
}

impl Tools {
    pub(crate) async fn plan(&self, name: &str, file: Stat, change: Change) -> Ran<Plan> {
        let before = match (file.kind, &change) {
            (Kind::Missing, Change::Write(_)) => None,
            (Kind::Missing, Change::Edit(_)) => return Err(self.missing(name)),
            (Kind::Folder, _) => return Err(Output::error(format!("{name} is a folder, not a file."))),
            (Kind::Special, _) => {
                return Err(Output::error(format!("{name} is a pipe, socket or device, not a file.")));
            }
            (Kind::File, _) if file.size > MAX_READ as u64 => return Err(too_large(name)),
            (Kind::File, _) => Some(self.executor.read(&file.path, 0, MAX_READ).await?.bytes),
        };
        let (name, key) = (name.to_owned(), self.whole(&file.path));
        let last_seen = if before.is_some() { self.log.last_seen(&key).await.map_err(Output::error)? } else { None };
        self.compute(move |masker| {
            let made = match &change {
                Change::Write(content) => rewrite(&name, before.as_deref(), content, masker),
                Change::Edit(edit) => amend(&name, before.as_deref().unwrap_or_default(), edit, masker),
            };
            let (after, report) = made.map_err(|why| Output::error(format!("{name} was not changed. {why}")))?;
            if after.len() > MAX_READ {
                return Err(too_large(&name));
            }
            let present = before.as_deref().map(digest);
            let has_unseen_changes = last_seen.is_some() && last_seen != present && before.as_ref() != Some(&after);
            // An edit keeps all that it does not match, so it may go ahead.
            if has_unseen_changes && matches!(change, Change::Write(_)) {
                let why = "changed since you last read or wrote it, so nothing was written. Read it again, and keep those changes.";
                return Err(Output::error(format!("{name} {why}")));
            }
            let seen = (!has_unseen_changes).then(|| FileVersion { path: key, digest: digest(&after) });
            let expect = present.map_or(Expect::Absent, Expect::Digest);
            Ok(Plan { path: file.path, before, after, expect, report, seen })
        })
        .await
    }

    pub(crate) async fn change(
        &self,
        name: &str,
        file: Ran<Stat>,
        change: Change,
        effect: &Effect,
        permit: &Permit,
    ) -> Ran {
        let planned = async {
            let plan = self.plan(name, file?, change).await?;
            if permit.basis.as_ref().is_some_and(|basis| *basis != plan.basis()) {
                let why = "changed after the user saw the diff, so nothing was written. Read it again.";
                return Err(Output::error(format!("{name} {why}")));
            }
            Ok(plan)
        };
        match planned.await {
            Ok(Plan { path, after, expect, report, seen, .. }) => {
                let is_guarded = !permit.approved && self.ground.bounds.mode != Mode::Full;
                let guard = is_guarded.then(|| self.ground.sandbox("", &[Action::Command(String::new())]));
                let (session, authorship) = (self.session.to_string(), self.authorship(true));
                let write = Write { path, expect, note: report, guard, session, authorship };
                let written = self.executor.write(effect, write, &after).await;
                let output = conclude(written.map_err(lost)?);
                Ok(if output.outcome == ToolOutcome::Ok { Output { file: seen, ..output } } else { output })
            }
            // The file may look wrong just because this very call changed it, before the server restarted.
            Err(failure) => {
                self.executor.cancel(effect).await.map_err(lost)?;
                match self.executor.outcome(effect).await.map_err(lost)? {
                    Outcome::Forestalled => Err(failure),
                    earlier => Ok(conclude(earlier)),
                }
            }
        }
    }
}

fn too_large(name: &str) -> Output {
    Output::error(format!("{name} is over {} MiB, too large for this tool. Use a shell command.", MAX_READ >> 20))
}

/// A model sees neither encoding nor line ends, so a text file that it replaces keeps both.
fn rewrite(name: &str, before: Option<&[u8]>, content: &str, masker: &Masker) -> Result<(Vec<u8>, String), String> {
    let old = before.and_then(Text::decode);
    if old.as_ref().is_some_and(|old| content.contains(MASK) && masker.finds(&old.body)) {
        return Err(format!("It holds a secret, which you see as {MASK} and would overwrite. Use edit on the rest."));
    }
    let form = old.map_or(Form::PLAIN, |old| old.form);
    let converts = form.line_end != "\n" && !content.contains('\r');
    let body = if converts { content.replace('\n', form.line_end) } else { content.to_owned() };
    let verb = if before.is_some() { "Replaced" } else { "Created" };
    let mut report = format!("{verb} {name} ({}).", count(content.lines().count(), "line"));
    if converts {
        report += &format!(" Its lines still end in {:?}.", form.line_end);
    }
    let kept = if form == Form::PLAIN {
        Some(body.clone().into_bytes())
    } else {
        form.encode(body.trim_start_matches('\u{feff}'))
    };
    if kept.is_none() {
        report += " It is now UTF-8, as its old encoding lacks some of these characters.";
    }
    Ok((kept.unwrap_or_else(|| body.into_bytes()), report))
}

fn amend(name: &str, before: &[u8], edit: &Edit, masker: &Masker) -> Result<(Vec<u8>, String), String> {
    let text = Text::decode(before).ok_or("It is a binary file.")?;
    let edited = edit.apply(&text, masker, MAX_READ)?;
    let after = text.replace(before, &edited.replacements)?;
    Ok((after, format!("Edited {name}: {} at {}.", count(edited.lines.len(), "replacement"), list(&edited.lines))))
}
