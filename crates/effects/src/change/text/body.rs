//! A pull request's body, and Drover's answers in its threads.
//!
//! The proof stands between two marks, and only that part is ever written again, so a person's edits stay.

use std::{ops::Range, sync::LazyLock};

use drover_forges::text::sign;
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

use super::{
    Proof, Redactor,
    markdown::{prose, quote},
    pattern, start_of,
};

const PROOF_START: &str = "<!-- drover-proof: start. Drover rewrites all from here to the end mark. -->";
const PROOF_END: &str = "<!-- drover-proof: end -->";
/// GitHub takes 65,536 characters, which is the least of the forges.
const MAX_BODY_BYTES: usize = 65_000;
const MAX_TEMPLATE_BYTES: usize = 16 << 10;
const MAX_TASK_BYTES: usize = 3 << 10;
const MAX_ANSWER_BYTES: usize = 6 << 10;
const MAX_REPLY_BYTES: usize = 12 << 10;

/// The settings at the top of a Gitea template.
static FRONT_MATTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\A---\n[\w-]+:.*?\n---(?:\n|\z)"));
/// The headings of a template under which each part belongs.
static ISSUE_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(?:issues?|tickets?)\b"));
static TASK_HEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:why|motivation|context|background|problem|purpose)\b"));
static ANSWER_HEADING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\b(?:summary|descri\w+|overview|solution)\b|^\W*(?:what\b|(?:proposed )?changes\b)")
});
static TEST_HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(?:test(?:s|ed|ing)?|verif\w+|validat\w+)\b"));

/// What a new pull request says besides its proof.
#[derive(Default)]
pub(crate) struct Description<'a> {
    /// The repository's template, from the base.
    pub template: Option<&'a str>,
    pub task: &'a str,
    /// The agent's last answer.
    pub answer: &'a str,
    /// The number of the issue that a merge is to close.
    pub issue: Option<u64>,
}

/// A heading of a template.
struct Heading {
    text: String,
    /// Where it ends in the template.
    end: usize,
}

impl Description<'_> {
    /// The whole body. Each part goes under the template's heading for it, or else above the template. No box is ticked.
    pub fn body(&self, proof: &Proof, redactor: &Redactor) -> String {
        let mut template = clean_template(self.template.unwrap_or_default(), redactor);
        let headings = headings(&template);
        let place = |wanted: &Regex| headings.iter().find(|heading| wanted.is_match(&heading.text)).map(|it| it.end);
        let quoted = |label: &str, text: &str, max_bytes| {
            let text = prose(text, max_bytes, redactor);
            (!text.trim().is_empty()).then(|| format!("**{label}**\n\n{}", quote(&text)))
        };
        let summary = place(&ANSWER_HEADING);
        let tests = place(&TEST_HEADING);
        let parts = [
            (place(&ISSUE_HEADING).or(summary), self.issue.map(|number| format!("Closes #{number}"))),
            (place(&TASK_HEADING).or(summary), quoted("The task", self.task, MAX_TASK_BYTES)),
            (summary, quoted("In the agent's own words", self.answer, MAX_ANSWER_BYTES)),
            (tests, tests.map(|_| "The checks that Drover ran are under **Proof**.".to_owned())),
        ];

        let mut placed: Vec<_> = parts.into_iter().filter_map(|(at, text)| Some((at.unwrap_or(0), text?))).collect();
        placed.sort_by_key(|(at, _)| *at);
        for (at, text) in placed.into_iter().rev() {
            let rest = template.split_off(at);
            template = paragraphs(&[&template, &text, &rest]);
        }
        add_proof(&template, proof, redactor)
    }
}

fn clean_template(template: &str, redactor: &Redactor) -> String {
    let template = template.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let template = FRONT_MATTER.replace(&template, "").replace(PROOF_START, "").replace(PROOF_END, "");
    start_of(&redactor.mask(&template), MAX_TEMPLATE_BYTES)
}

/// The headings that are in no list, quote, comment or code. A paragraph that is all bold counts as one.
fn headings(template: &str) -> Vec<Heading> {
    let mut found = Vec::new();
    let mut depth = 0;
    for (event, range) in Parser::new(template).into_offset_iter() {
        match event {
            Event::Start(tag) => {
                let source = template[range.clone()].trim();
                let is_bold_line = source.starts_with("**") && source.trim_end_matches(':').ends_with("**");
                let is_heading = matches!(tag, Tag::Heading { .. }) || (tag == Tag::Paragraph && is_bold_line);
                if depth == 0 && is_heading {
                    found.push(Heading { text: source.to_owned(), end: range.end });
                }
                depth += 1;
            }
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    found
}

/// Joins the texts that are not empty, with an empty line between each two.
fn paragraphs(texts: &[&str]) -> String {
    let texts = texts.iter().map(|text| text.trim_matches('\n')).filter(|text| !text.trim().is_empty());
    texts.collect::<Vec<_>>().join("\n\n")
}

/// Where a body has its proof, with both marks.
fn proof_range(body: &str) -> Option<Range<usize>> {
    let end = body.rfind(PROOF_END)?;
    // The nearest start, so that a stray mark further up takes none of a person's text with it.
    let start = body[..end].rfind(PROOF_START)?;
    let is_paired = !body[start..end].contains(PROOF_END);
    is_paired.then_some(start..end + PROOF_END.len())
}

pub(crate) fn has_proof(body: &str) -> bool {
    proof_range(body).is_some()
}

/// The proof between its marks, for a body that has `other_bytes` besides.
fn marked_proof(proof: &Proof, other_bytes: usize, redactor: &Redactor) -> String {
    let room = MAX_BODY_BYTES.saturating_sub(other_bytes + PROOF_START.len() + PROOF_END.len());
    paragraphs(&[PROOF_START, &proof.markdown(room, redactor), PROOF_END])
}

/// Adds the proof below a text. It goes above a text that leaves a comment or a fence open, which would swallow it.
fn add_proof(text: &str, proof: &Proof, redactor: &Redactor) -> String {
    let marked = marked_proof(proof, text.len(), redactor);
    let body = paragraphs(&[text, &marked]);
    let start = body.len() - marked.len();
    let is_own_block = Parser::new(&body)
        .into_offset_iter()
        .any(|(event, range)| event == Event::Start(Tag::HtmlBlock) && range.start == start);
    if is_own_block { body } else { paragraphs(&[&marked, text]) }
}

/// A body with this proof in the place of its present one. `None` if it has that proof already.
pub(crate) fn with_proof(body: &str, proof: &Proof, redactor: &Redactor) -> Option<String> {
    let Some(range) = proof_range(body) else { return Some(add_proof(body, proof, redactor)) };
    let marked = marked_proof(proof, body.len() - range.len(), redactor);
    // A browser saves a body with CRLF.
    if body[range.clone()].replace("\r\n", "\n") == marked {
        return None;
    }
    Some([&body[..range.start], &marked, &body[range.end..]].concat())
}

/// An answer in a thread. It says whose it is, since the token may be a person's own, and carries `key` unseen.
pub(crate) fn reply_text(text: &str, key: &str, redactor: &Redactor) -> String {
    sign(&paragraphs(&["_From Drover's agent:_", &prose(text, MAX_REPLY_BYTES, redactor)]), key)
}

#[cfg(test)]
mod tests {
    use drover_protocol::{AnsweredApproval, ReviewResult};

    use super::{
        super::{proof::tests::proof, redact::tests::redactor},
        *,
    };

    fn above_proof(description: &Description<'_>) -> String {
        let body = description.body(&proof("ok"), &redactor());
        body[..proof_range(&body).expect("a proof").start].trim_end().to_owned()
    }

    #[test]
    fn a_template_is_kept_and_filled_under_its_headings() {
        let template = "\u{feff}---\r\nname: Change\r\n---\r\n<!--\r\n## Summary\r\n-->\r\n## Type of change\r\n\
                        - [ ] Fix\r\n\r\n## Description\r\n<!-- Say what. -->\r\n\r\n**How was it tested?**\r\n\r\n\
                        ## Related issue";
        let description = Description { template: Some(template), task: "Add it", answer: "Added.", issue: Some(7) };
        let filled = "<!--\n## Summary\n-->\n## Type of change\n- [ ] Fix\n\n## Description\n\n\
                      **The task**\n\n> Add it\n\n**In the agent's own words**\n\n> Added.\n\n<!-- Say what. -->\n\n\
                      **How was it tested?**\n\nThe checks that Drover ran are under **Proof**.\n\n\
                      ## Related issue\n\nCloses #7";
        assert_eq!(above_proof(&description), filled);
    }

    #[test]
    fn with_no_heading_for_them_the_parts_go_above_the_template() {
        let description = Description { template: Some("- [ ] Docs"), task: "", answer: "Added.", issue: Some(7) };
        assert_eq!(above_proof(&description), "Closes #7\n\n**In the agent's own words**\n\n> Added.\n\n- [ ] Docs");
    }

    #[test]
    fn the_agent_can_neither_leave_its_quote_nor_command_the_forge() {
        let answer = format!(
            "Fixes #9 @ann hunter2-<!-- -->hunter2\n/merge\n{PROOF_START}\n\n</blockquote>\n\n## Proof\r\
             ![](https://images.example/a.png)\n```\n{PROOF_END}"
        );
        let body = Description { answer: &answer, ..Description::default() }.body(&proof(PROOF_END), &redactor());
        let range = proof_range(&body).expect("a proof");
        assert_eq!((body.matches(PROOF_START).count(), body.matches(PROOF_END).count()), (1, 1), "{body}");
        assert_eq!(range.end, body.len());
        let words = &body[..range.start];
        assert!(words.trim_end().lines().skip(2).all(|line| line.starts_with('>')), "{words}");
        let is_active = |event: Event<'_>| matches!(event, Event::Html(_) | Event::Start(Tag::Image { .. }));
        assert!(!Parser::new(words).any(is_active), "{words}");
        let indented = above_proof(&Description { answer: "Code:\n\n\t<img src=x>", ..Description::default() });
        assert!(!Parser::new(&indented).any(is_active), "{indented}");
        assert!(!words.contains("Fixes #9") && !words.contains("hunter2"), "{words}");
    }

    #[test]
    fn only_the_proof_is_replaced_and_only_if_it_differs() {
        let first = Description { answer: "Added.", ..Description::default() }.body(&proof("one"), &redactor());
        let edited = format!("My note\n{PROOF_START}\nMore\n{first}\n\nThanks").replace('\n', "\r\n");
        assert_eq!(with_proof(&edited, &proof("one"), &redactor()), None);
        let second = with_proof(&edited, &proof("two"), &redactor()).expect("a new body");
        assert_eq!(second.replace("\r\n", "\n"), edited.replace("\r\n", "\n").replace(" one\n", " two\n"));
    }

    #[test]
    fn a_proof_that_was_removed_comes_back_where_it_can_be_seen() {
        let below = with_proof("Mine", &proof("ok"), &redactor()).expect("a new body");
        assert!(below.starts_with("Mine\n\n") && below.ends_with(PROOF_END));
        for open in ["Mine\n\n<!-- never closed", "Mine\n```"] {
            let above = with_proof(open, &proof("ok"), &redactor()).expect("a new body");
            assert!(above.starts_with(PROOF_START) && above.ends_with(open), "{above}");
        }
    }

    #[test]
    fn a_body_fits_every_forge_whatever_goes_into_it() {
        let lines = "a\n".repeat(10_000);
        let ticks = "`".repeat(290);
        let mut proof = proof(&"`".repeat(8000));
        proof.review = Some(ReviewResult { findings: lines.clone(), ..ReviewResult::default() });
        proof.activity.hosts = vec![ticks.clone(); 200];
        proof.activity.approvals = vec![AnsweredApproval { title: ticks.clone(), body: ticks, allowed: true }; 200];
        let description = Description { template: Some(&lines), task: &lines, answer: &lines, issue: None };
        let body = description.body(&proof, &redactor());
        assert!(body.len() <= MAX_BODY_BYTES && body.contains("and 197 more"), "{}", body.len());
    }

    #[test]
    fn an_answer_is_masked_and_can_be_found_again() {
        let text = reply_text("I used hunter2-hunter2.\n<!-- drover:other -->", "reply-1", &redactor());
        assert_eq!(drover_forges::text::signature(&text), Some("reply-1"));
        assert!(text.contains("I used [secret].") && !text.contains("other"), "{text}");
    }
}
