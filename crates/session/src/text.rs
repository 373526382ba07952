//! Shortening texts, so that they fit a model's context window or a list.

/// A text is never cut to less than this.
const MIN_CUT_BYTES: usize = 256;
/// The longest line that a list of sessions shows, in characters.
const MAX_LINE_CHARS: usize = 160;

/// The first line of a text that has any words, without a heading's marks, and cut to fit a list.
pub(crate) fn first_line(text: &str) -> String {
    let has_words = |line: &&str| line.contains(char::is_alphanumeric) && !line.starts_with("```");
    let line = text.lines().map(str::trim).find(has_words).unwrap_or_default();
    let line = line.trim_start_matches('#').strip_prefix(' ').unwrap_or(line);
    match line.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

/// The head and the tail of a text, about `max_bytes` bytes in all.
pub fn head_and_tail(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(max_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{} […] {}", &text[..head], &text[tail..])
}

/// The size to cut the longest of some texts to, so that all fit in `room` and the short ones stay whole. `None` if
/// they fit as they are.
pub(crate) fn size_to_cut_to(mut sizes: Vec<usize>, mut room: usize) -> Option<usize> {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size > share {
            return Some(share.max(MIN_CUT_BYTES));
        }
        room -= size;
    }
    None
}

/// Joins texts as paragraphs, in about `room` bytes. The longest are cut first.
pub(crate) fn join_within(texts: &[String], room: usize) -> String {
    let max_bytes = size_to_cut_to(texts.iter().map(String::len).collect(), room).unwrap_or(usize::MAX);
    let paragraphs: Vec<_> = texts.iter().map(|text| head_and_tail(text, max_bytes)).collect();
    // With very many texts, even `MIN_CUT_BYTES` of each is too much, so the whole is cut too.
    head_and_tail(&paragraphs.join("\n\n"), room.saturating_add(4 * MIN_CUT_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_shows_the_first_line_with_words() {
        assert_eq!(first_line("\n---\n## All done\nMore"), "All done");
        assert_eq!(first_line("```json\n{\"a\": 1}\n```"), "{\"a\": 1}");
        assert_eq!(first_line("#12 is fixed\r\n"), "#12 is fixed");
        assert_eq!(first_line(&"é".repeat(500)), "é".repeat(MAX_LINE_CHARS) + "…");
    }
}
