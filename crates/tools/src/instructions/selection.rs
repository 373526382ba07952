//! Choosing among the files that apply together: no text is given twice, and all of it stays within the limits.

use std::cmp::Reverse;

use drover_protocol::InstructionScope;

use super::{
    file::{File, Problem},
    markdown::{Section, sections},
};

pub(super) const MAX_TOTAL_BYTES: usize = 128 << 10;
const MAX_FILES: usize = 128;
/// With less room than this, a file that does not fit is left out and not cut.
const MIN_PART_BYTES: usize = 1 << 10;
/// A shorter section is a repeat only under the same heading. A word such as "Never." may well stand under two.
const MIN_DISTINCT_BYTES: usize = 80;

/// Leaves out each file that repeats an earlier one, and the sections that a file shares with its neighbour. The files
/// that the agent reads by itself count as the earliest.
pub(super) fn remove_repeats(files: &mut [File]) {
    let mut order: Vec<_> = (0..files.len()).filter(|index| files[*index].is_in_use()).collect();
    order.sort_by_key(|index| !files[*index].is_known);
    let mut earlier = Vec::<File>::new();
    for index in order {
        let file = &mut files[index];
        let whole = file.clone();
        for other in &earlier {
            remove_repeat(file, &whole, other);
        }
        if file.is_in_use() {
            earlier.push(whole);
        }
    }
}

/// Takes out of `file` what `other` says. `whole` is the file as it was before any such change.
fn remove_repeat(file: &mut File, whole: &File, other: &File) {
    if !file.is_in_use() {
        return;
    }
    let repeats = |what: &str| Problem::intended(format!("{what} {}", other.path.display()));
    if other.machine == file.machine && other.resolved_path == file.resolved_path {
        file.omission = Some(repeats("it is read once, as"));
    } else if file.text.is_empty() {
        // It has nothing to repeat.
    } else if has_same_words(&whole.text, &other.text) {
        file.omission = Some(repeats("it has the same text as"));
    } else if are_neighbours(file, other) && !file.is_known {
        let rest = without_shared_text(&file.text, &other.text);
        if rest.is_empty() {
            file.omission = Some(repeats("all of its text is in"));
        } else if rest.len() < file.text.len() {
            file.text = rest.into();
            file.caveats.push(repeats("without the sections that it shares with"));
        }
    }
}

/// Whether two files are likely to be versions of one, as the `AGENTS.md` and the `CLAUDE.md` of one folder are.
fn are_neighbours(one: &File, other: &File) -> bool {
    one.folder == other.folder && one.scope == other.scope && !one.is_rule && !other.is_rule
}

fn has_same_words(one: &str, other: &str) -> bool {
    one.split_whitespace().eq(other.split_whitespace())
}

/// The text without the sections that `other` has too, and without a whole copy of that.
fn without_shared_text(text: &str, other: &str) -> String {
    let text = format!("\n{text}\n").replacen(&format!("\n{other}\n"), "\n", 1);
    let others = sections(other);
    let is_shared = |section: &Section<'_>| {
        let is_distinct = section.body.trim().len() >= MIN_DISTINCT_BYTES;
        others.iter().any(|other| {
            has_same_words(section.body, other.body) && (is_distinct || has_same_words(section.heading, other.heading))
        })
    };
    let mut kept = Vec::new();
    // The level of the next heading that stays. A shared section keeps its heading if a section below it stays.
    let mut next_level = 0;
    for section in sections(&text).iter().rev() {
        let level = section.heading.bytes().take_while(|byte| *byte == b'#').count();
        if !is_shared(section) {
            kept.push(format!("{}{}", section.heading, section.body));
            next_level = level;
        } else if level < next_level {
            kept.push(section.heading.to_owned());
            next_level = level;
        }
    }
    kept.reverse();
    kept.concat().trim_start_matches('\n').trim_end().to_owned()
}

/// Cuts or leaves out what does not fit. The room goes first to an administrator's files. Then it goes to the main files
/// before rules and imports, and among equals to the most specific.
pub(super) fn fit(files: &mut [File], max_bytes: usize) {
    let takes_room = |file: &&mut File| file.is_in_use() && !file.is_known && !file.text.is_empty();
    let mut order: Vec<_> = files.iter_mut().filter(takes_room).collect();
    order.sort_by_key(|file| {
        let is_main = !file.is_rule && file.imported_by.is_none();
        let depth = if file.scope == InstructionScope::User { 0 } else { file.folder.iter().count() };
        let is_personal = file.scope == InstructionScope::Local;
        Reverse((file.scope == InstructionScope::Managed, is_main, depth, is_personal))
    });
    let mut room = max_bytes;
    for (index, file) in order.into_iter().enumerate() {
        if index >= MAX_FILES || (file.text.len() > room && room < MIN_PART_BYTES) {
            let reason = format!("they have reached {} KiB or {MAX_FILES} files", max_bytes >> 10);
            file.omission = Some(Problem::new(reason, "shorten them, or move parts to rules with `paths`"));
            continue;
        }
        if file.text.len() > room {
            file.cut_to(room);
        }
        room = room.saturating_sub(file.text.len());
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn file(path: &str, text: &str) -> File {
        let folder = Path::new(path).parent().unwrap().to_owned();
        File { path: path.into(), resolved_path: path.into(), folder, text: text.into(), ..File::default() }
    }

    /// What is left of the second file.
    fn rest(first: &str, second: &str) -> Option<String> {
        let mut files = [file("/w/AGENTS.md", first), file("/w/CLAUDE.md", second)];
        remove_repeats(&mut files);
        assert_eq!(&*files[0].text, first);
        files[1].is_in_use().then(|| files[1].text.to_string())
    }

    #[test]
    fn neighbours_give_no_text_twice() {
        let long = "word ".repeat(20) + "end";
        assert_eq!(rest("a b", "a\nb"), None);
        assert_eq!(rest(&format!("# AGENTS.md\n{long}"), &format!("# CLAUDE.md\n{long}")), None);
        assert_eq!(rest("a", "a\nb").unwrap(), "b");
        assert_eq!(rest("a", "a b").unwrap(), "a b");
        assert_eq!(rest("# A\na\n# B\nb\n# C\nc", "# A\na\n# B\nb\n## New\nn").unwrap(), "# B\n## New\nn");
        assert_eq!(rest("# Push\nNever.", "# Merge\nNever.").unwrap(), "# Merge\nNever.");
    }

    #[test]
    fn a_file_that_the_agent_reads_itself_hides_an_earlier_copy() {
        let mut files = [file("/a/CLAUDE.md", "same"), File { is_known: true, ..file("/b/AGENTS.md", "same") }];
        remove_repeats(&mut files);
        assert!(!files[0].is_in_use() && files[1].is_in_use());
    }

    #[test]
    fn the_most_specific_file_gets_its_room_first() {
        let long = "word ".repeat(1000);
        let rule = File { is_rule: true, ..file("/w/a/b/rule.md", &long) };
        let mut files = [file("/w/AGENTS.md", &long), file("/w/a/AGENTS.md", &long), rule];
        fit(&mut files, 7000);
        assert_eq!(*files[1].text, long);
        assert!(files[0].text.len() < 2100 && files[0].caveats[0].reason.contains("first 2000 bytes"));
        assert!(files[2].omission.as_ref().is_some_and(|omission| omission.remedy.is_some()));
    }
}
