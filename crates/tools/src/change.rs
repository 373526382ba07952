//! `write` and `edit`: work out a file's new bytes, show them as a diff, and have the executor put them in place.
//!
//! `run.permit` is what the call's review has allowed. `Outcome::Forestalled` means that the call was cancelled before
//! it ever ran. A file's `form` is its encoding and its line ends.

use std::{path::PathBuf, time::Duration};

use drover_exec::{Kind, Outcome, Stat, Write, WritePrecondition, digest, files::MAX_READ};
use drover_policy::{Action, judge};
use drover_protocol::{FileVersion, Mode, ToolOutcome, Verdict};
use similar::TextDiff;

use crate::{
    approval::{Permit, Question},
    file_access::{FileAccess, missing_path_error, path_hash},
    mask::{MASK, Masker},
    outcome::{describe_outcome, executor_failure},
    output::{Fallible, Output, count_with_noun},
    replace::{Replace, list_lines},
    text::{Text, TextFormat},
    tool::Run,
    tools::{MAY_WRITE, Tools},
};

const MAX_DIFF: usize = 256 << 10;
/// How long to search for the shortest diff. After that the diff is still right, but may be longer.
const MAX_DIFF_TIME: Duration = Duration::from_secs(1);

/// What a call wants done to a file.
pub enum Change {
    Write(String),
    Edit(Replace),
}

/// A change, worked out against the file as it is now.
struct Prepared {
    path: PathBuf,
    before: Option<Vec<u8>>,
    after: Vec<u8>,
    expect: WritePrecondition,
    /// What the model is told once it is made.
    report: String,
    /// What the agent then knows the file to be. `None` if it still holds changes that the agent has not read.
    seen: Option<FileVersion>,
}

impl Prepared {
    /// A hash that differs if the file's content changes, or a link comes to point at another file.
    fn hash(&self) -> String {
        let content = if let WritePrecondition::Digest(digest) = &self.expect { digest } else { "" };
        digest(format!("{content}:{}", self.path.display()).as_bytes())
    }

    fn creates(&self) -> bool {
        self.before.is_none()
    }

    fn diff(&self, name: &str, masker: &Masker) -> String {
        let plain = |bytes: &[u8]| match Text::decode(bytes) {
            Some(text) => text.with_unix_line_ends(),
            None => format!("[{} bytes of binary data]\n", bytes.len()),
        };
        let before = plain(self.before.as_deref().unwrap_or_default());
        let after = plain(&self.after);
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

/// The question that shows a change to a person as a diff.
pub async fn question(tools: &Tools, path: &str, file: Stat, change: Change) -> Fallible<Question> {
    let name = tools.short_path(&file.path);
    let body = tools.full_path(&file.path);
    let is_readable =
        judge(&[Action::Read(file.path.clone())], &tools.workspace.policy_context).verdict == Verdict::Allow;
    let verb = if matches!(change, Change::Edit(_)) { "Edit" } else { "Replace" };
    let hash_of_path = path_hash(&file);
    match prepare(tools, path, file, change).await {
        Ok(prepared) => {
            let verb = if prepared.creates() { "Create" } else { verb };
            let mut question = Question::approval(format!("{verb} {name}"), body).with_expected_hash(prepared.hash());
            question.request.diff = Some(tools.run_blocking(move |masker| Ok(prepared.diff(&name, masker))).await?);
            Ok(question)
        }
        Err(failure) if is_readable => Err(failure),
        // The failure may quote the file, and reading that takes an approval. No prepared change has this hash, so the
        // approval cannot lead to a write.
        Err(_) => {
            let why = "The change does not apply. Allowing it lets the agent see why, which may quote the file.";
            Ok(Question::approval(format!("{verb} {name}"), format!("{body}\n{why}")).with_expected_hash(hash_of_path))
        }
    }
}

/// Makes a change, unless the file is no longer the one that was allowed.
pub async fn apply(tools: &Tools, tool: &str, path: &str, change: Change, run: &Run<'_>) -> Fallible {
    let prepared = match prepare_as_permitted(tools, tool, path, change, run.permit).await {
        Ok(prepared) => prepared,
        // The file may look wrong just because this very call changed it, before the server restarted.
        Err(failure) => {
            tools.executor.cancel(run.effect).await.map_err(executor_failure)?;
            return match tools.executor.outcome(run.effect).await.map_err(executor_failure)? {
                Outcome::Forestalled => Err(failure),
                earlier => Ok(describe_outcome(earlier)),
            };
        }
    };
    let is_guarded = !run.permit.approved && tools.mode() != Mode::Full;
    let write = Write {
        path: prepared.path,
        expect: prepared.expect,
        note: prepared.report,
        guard: is_guarded.then(|| tools.workspace.sandbox("", &[Action::Command(String::new())])),
        session: tools.session.to_string(),
        authorship: tools.authorship(MAY_WRITE),
    };
    let mut output =
        describe_outcome(tools.executor.write(run.effect, write, &prepared.after).await.map_err(executor_failure)?);
    if output.outcome == ToolOutcome::Ok {
        output.file = prepared.seen;
    }
    Ok(output)
}

async fn prepare_as_permitted(
    tools: &Tools,
    tool: &str,
    path: &str,
    change: Change,
    permit: &Permit,
) -> Fallible<Prepared> {
    let file = FileAccess::Write.resolve(tools, tool, path, permit).await?;
    let prepared = prepare(tools, path, file, change).await?;
    if permit.was_shown_other_than(&prepared.hash()) {
        let why = "changed after the user saw the diff, so nothing was written. Read it again.";
        return Err(Output::error(format!("{path} {why}")));
    }
    Ok(prepared)
}

/// Works out a change against the file as it is now. `name` is how the model wrote its path.
async fn prepare(tools: &Tools, name: &str, file: Stat, change: Change) -> Fallible<Prepared> {
    let before = match (file.kind, &change) {
        (Kind::Missing, Change::Write(_)) => None,
        (Kind::Missing, Change::Edit(_)) => return Err(missing_path_error(tools, name)),
        (Kind::Folder, _) => return Err(Output::error(format!("{name} is a folder, not a file."))),
        (Kind::Special, _) => {
            return Err(Output::error(format!("{name} is a pipe, socket or device, not a file.")));
        }
        (Kind::File, _) if file.size > MAX_READ as u64 => return Err(too_large(name)),
        (Kind::File, _) => Some(tools.executor.read(&file.path, 0, MAX_READ).await?.bytes),
    };
    let name = name.to_owned();
    let key = tools.full_path(&file.path);
    let last_seen = if before.is_some() { tools.log.last_seen(&key).await.map_err(Output::error)? } else { None };
    tools
        .run_blocking(move |masker| {
            let made = match &change {
                Change::Write(content) => rewrite(&name, before.as_deref(), content, masker),
                Change::Edit(edit) => apply_edit(&name, before.as_deref().unwrap_or_default(), edit, masker),
            };
            let (after, report) = made.map_err(|why| Output::error(format!("{name} was not changed. {why}")))?;
            if after.len() > MAX_READ {
                return Err(too_large(&name));
            }
            let present = before.as_deref().map(digest);
            let has_unseen_changes = last_seen.is_some() && last_seen != present && before.as_ref() != Some(&after);
            // An edit keeps all that it does not match, so it may go ahead.
            if has_unseen_changes && matches!(change, Change::Write(_)) {
                let why = "changed since you last read or wrote it, so nothing was written. \
                Read it again, and keep those changes.";
                return Err(Output::error(format!("{name} {why}")));
            }
            let seen = (!has_unseen_changes).then(|| FileVersion { path: key, digest: digest(&after) });
            let expect = present.map_or(WritePrecondition::Absent, WritePrecondition::Digest);
            Ok(Prepared { path: file.path, before, after, expect, report, seen })
        })
        .await
}

fn too_large(name: &str) -> Output {
    Output::error(format!("{name} is over {} MiB, too large for this tool. Use a shell command.", MAX_READ >> 20))
}

/// A file's new bytes, and the report for the model. A model sees neither encoding nor line ends, so a file keeps both.
fn rewrite(name: &str, before: Option<&[u8]>, content: &str, masker: &Masker) -> Result<(Vec<u8>, String), String> {
    let old = before.and_then(Text::decode);
    if old.as_ref().is_some_and(|old| content.contains(MASK) && masker.finds_secret(&old.body)) {
        return Err(format!("It holds a secret, which you see as {MASK} and would overwrite. Use edit on the rest."));
    }
    let form = old.map_or(TextFormat::UTF8_UNIX, |old| old.form);
    let converts = form.line_end != "\n" && !content.contains('\r');
    let body = if converts { content.replace('\n', form.line_end) } else { content.to_owned() };
    let verb = if before.is_some() { "Replaced" } else { "Created" };
    let mut report = format!("{verb} {name} ({}).", count_with_noun(content.lines().count(), "line"));
    if converts {
        report += &format!(" Its lines still end in {:?}.", form.line_end);
    }
    let kept = if form == TextFormat::UTF8_UNIX {
        Some(body.clone().into_bytes())
    } else {
        form.encode(body.trim_start_matches('\u{feff}'))
    };
    if kept.is_none() {
        report += " It is now UTF-8, as its old encoding lacks some of these characters.";
    }
    Ok((kept.unwrap_or_else(|| body.into_bytes()), report))
}

fn apply_edit(name: &str, before: &[u8], edit: &Replace, masker: &Masker) -> Result<(Vec<u8>, String), String> {
    let text = Text::decode(before).ok_or("It is a binary file.")?;
    let edited = edit.apply(&text, masker, MAX_READ)?;
    let after = text.replace(before, &edited.replacements)?;
    Ok((
        after,
        format!(
            "Edited {name}: {} at {}.",
            count_with_noun(edited.lines.len(), "replacement"),
            list_lines(&edited.lines)
        ),
    ))
}
