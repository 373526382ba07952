//! Finds the issues that somebody who may write has asked Drover to work on.
//!
//! A label counts however long ago it was set, since it is still there. A mention counts only if it was made since the
//! watch began.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drover_forges::{Comment, Forge, Issue, Result, text};
use drover_protocol::Timestamp;
use icu_normalizer::ComposingNormalizerBorrowed;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::forges::people::{Writers, is_bot};

/// How far before the latest change that was seen the next list of changed issues begins. A list may lag.
const OVERLAP: Duration = Duration::from_mins(5);
/// For how long an issue is read again after it has changed. A second change may leave its time as it is: GitHub and
/// Gitea count in seconds, and GitLab notes a comment's time only once a minute.
const SETTLING: Duration = Duration::from_secs(90);
/// How many requests one poll looks for.
const MAX_REQUESTS: usize = 10;

/// The times within which mentions are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Window {
    /// When the watch began.
    began: Timestamp,
    /// The mentions in issues that had last changed by then have been dealt with.
    read_to: Timestamp,
}

impl Window {
    pub fn beginning_at(now: Timestamp) -> Self {
        let began = whole_second(now);
        Self { began, read_to: began }
    }
}

/// The start of a time's second, since the forges' times are in whole seconds.
fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millis() / 1000 * 1000)
}

/// An issue that is to be started.
#[derive(Debug)]
pub(super) struct Request {
    pub issue: Issue,
    /// The place of its watch among those of the repository. A mention goes to the first.
    pub watch: usize,
    /// The login of whoever has asked.
    pub asker: String,
    pub may_author_write: bool,
    /// The comments that are heard.
    pub comments: Vec<Comment>,
}

/// What one poll has found.
pub(super) struct Found {
    /// The oldest issue first.
    pub requests: Vec<Request>,
    /// The issues that are asked for, but must be asked for again.
    pub held: Vec<(u64, Hold)>,
    /// The comments that mention Drover in each issue that has been started. Its session may have had some of them.
    pub mentions: Vec<(u64, Vec<Comment>)>,
    /// The window for the next poll, once all the requests have been started.
    pub next_window: Window,
}

/// Why an issue that was asked for is not started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    /// It is an outsider's, and has been edited since.
    Edited,
    /// The store has been restored from a backup since, which may lack the issue's session.
    Restored,
}

/// An open issue that has a watched label, or has changed lately.
struct Candidate {
    issue: Issue,
    /// The places of the watches whose labels it has.
    watches: Vec<usize>,
}

/// A label or a mention, by somebody who may write.
struct Ask {
    at: Timestamp,
    login: String,
}

enum Judgement {
    NotAsked,
    Held(Hold),
    Start(Box<Request>),
}

/// An issue that was not to be started when it was last read.
struct PassedOver {
    updated_at: Timestamp,
    watches: Vec<usize>,
    /// When it was first seen in this state.
    since: Instant,
    /// Whether it has been read since it has settled, and so need not be read again.
    is_final: bool,
    hold: Option<Hold>,
}

/// An issue that has been started, as it was last read.
struct Started {
    updated_at: Timestamp,
    /// When it was first seen in this state.
    since: Instant,
    /// Whether it has been read since it has settled, and so need not be read again.
    is_final: bool,
    mentions: Vec<Comment>,
}

/// Reads one repository's issues again and again.
#[derive(Default)]
pub(super) struct IssueReader {
    /// By the issue's number. It holds only those that are still listed.
    passed_over: BTreeMap<u64, PassedOver>,
    started: BTreeMap<u64, Started>,
    /// When the store was last restored from a backup.
    pub restored_at: Option<Timestamp>,
}

impl IssueReader {
    /// In the issues that have been `started`, it looks only for mentions. `labels` has each watch's label.
    pub async fn read(
        &mut self,
        api: &dyn Forge,
        labels: &[String],
        window: Window,
        started: &BTreeSet<u64>,
    ) -> Result<Found> {
        // A file may hold an accent as a character of its own, and a browser sends the forge the composed letter.
        let nfc = ComposingNormalizerBorrowed::new_nfc();
        let labels: &Vec<_> = &labels.iter().map(|label| nfc.normalize(label).into_owned()).collect();
        let mut candidates = list_candidates(api, labels, window).await?;
        let latest_change = candidates.values().map(|candidate| candidate.issue.updated_at).max();
        let read_to = latest_change.unwrap_or_default().max(window.read_to);
        let mut writers = Writers::new(api);
        let issues = candidates.values().map(|candidate| &candidate.issue);
        let issues = issues.filter(|issue| started.contains(&issue.number)).collect();
        let mentions = self.read_mentions(api, &mut writers, issues, window.began).await?;
        let mut found =
            Found { requests: Vec::new(), held: Vec::new(), mentions, next_window: Window { read_to, ..window } };
        candidates.retain(|number, _| !started.contains(number));
        self.passed_over.retain(|number, known| {
            let is_same = |now: &Candidate| now.issue.updated_at == known.updated_at && now.watches == known.watches;
            candidates.get(number).is_some_and(is_same)
        });

        for (number, candidate) in candidates {
            let known = self.passed_over.get(&number);
            if known.is_some_and(|known| known.is_final) {
                continue;
            }
            if found.requests.len() == MAX_REQUESTS {
                found.next_window = window;
                break;
            }
            let since = known.map_or_else(Instant::now, |known| known.since);
            let is_final = since.elapsed() >= SETTLING;
            let updated_at = candidate.issue.updated_at;
            let watches = candidate.watches.clone();
            match judge(api, &mut writers, candidate, labels, window.began, self.restored_at).await? {
                Judgement::Start(request) => {
                    self.passed_over.remove(&number);
                    found.requests.push(*request);
                }
                judgement => {
                    let hold = if let Judgement::Held(hold) = judgement { Some(hold) } else { None };
                    self.passed_over.insert(number, PassedOver { updated_at, watches, since, is_final, hold });
                }
            }
        }
        found.held = self.passed_over.iter().filter_map(|(number, known)| Some((*number, known.hold?))).collect();
        Ok(found)
    }

    /// The mentions in each of these started issues that has any.
    async fn read_mentions(
        &mut self,
        api: &dyn Forge,
        writers: &mut Writers<'_>,
        issues: Vec<&Issue>,
        began: Timestamp,
    ) -> Result<Vec<(u64, Vec<Comment>)>> {
        self.started.retain(|number, known| {
            issues.iter().any(|issue| issue.number == *number && issue.updated_at == known.updated_at)
        });
        for issue in issues {
            let known = self.started.get(&issue.number);
            if known.is_some_and(|known| known.is_final) {
                continue;
            }
            let since = known.map_or_else(Instant::now, |known| known.since);
            let is_final = since.elapsed() >= SETTLING;
            let own_login = api.own_login().await?;
            let mut comments = api.issue_comments(issue.number).await?;
            comments.retain(|comment| comment.created_at >= began && text::mentions(&comment.text, &own_login));
            let mentions = writers.hear(comments).await?;
            self.started.insert(issue.number, Started { updated_at: issue.updated_at, since, is_final, mentions });
        }
        let with_mentions = self.started.iter().filter(|(_, known)| !known.mentions.is_empty());
        Ok(with_mentions.map(|(number, known)| (*number, known.mentions.clone())).collect())
    }
}

async fn list_candidates(api: &dyn Forge, labels: &[String], window: Window) -> Result<BTreeMap<u64, Candidate>> {
    let since = Timestamp::from_millis(window.read_to.as_millis() - OVERLAP.as_millis() as i64);
    let mut candidates = BTreeMap::new();
    for issue in api.issues_changed_since(since).await? {
        candidates.insert(issue.number, Candidate { issue, watches: Vec::new() });
    }
    for (place, label) in labels.iter().enumerate() {
        for issue in api.labelled_issues(label).await? {
            candidates.entry(issue.number).or_insert(Candidate { issue, watches: Vec::new() }).watches.push(place);
        }
    }
    Ok(candidates)
}

async fn judge(
    api: &dyn Forge,
    writers: &mut Writers<'_>,
    Candidate { issue, watches }: Candidate,
    labels: &[String],
    began: Timestamp,
    restored_at: Option<Timestamp>,
) -> Result<Judgement> {
    let mut asks = Vec::new();
    let mut watch = None;
    for place in watches {
        if let Some(labelling) = api.labelling(issue.number, &labels[place]).await?
            && writers.includes(&labelling.login).await?
        {
            watch.get_or_insert(place);
            asks.push(Ask { at: labelling.at, login: labelling.login });
        }
    }

    // Permissions are looked up only for a mention, since most issues have nothing to do with Drover.
    let own_login = api.own_login().await?;
    let is_mention = |at: Timestamp, text: &str| at >= began && text::mentions(text, &own_login);
    let comments = api.issue_comments(issue.number).await?;
    let mentions = comments.iter().filter(|comment| is_mention(comment.created_at, &comment.text)).cloned().collect();
    for mention in writers.hear(mentions).await? {
        asks.push(Ask { at: mention.created_at, login: mention.author });
    }
    if is_mention(issue.created_at, &issue.body) && !is_bot(&issue.author) && writers.includes(&issue.author).await? {
        asks.push(Ask { at: issue.created_at, login: issue.author.clone() });
    }
    let Some(latest) = asks.into_iter().max_by_key(|ask| ask.at) else { return Ok(Judgement::NotAsked) };
    // A watch that has begun since the restore has started nothing before it.
    if restored_at.is_some_and(|restored| began < whole_second(restored) && latest.at < whole_second(restored)) {
        return Ok(Judgement::Held(Hold::Restored));
    }

    // The issue's text was read before this, so an edit that it holds cannot be missed.
    let may_author_write = writers.includes(&issue.author).await?;
    if !may_author_write && api.issue_edited_at(issue.number).await?.is_some_and(|edited| edited > latest.at) {
        return Ok(Judgement::Held(Hold::Edited));
    }
    let comments = writers.hear(comments).await?;
    let request = Request { issue, watch: watch.unwrap_or(0), asker: latest.login, may_author_write, comments };
    Ok(Judgement::Start(request.into()))
}

#[cfg(test)]
mod tests {
    use drover_forges::Labelling;

    use super::*;
    use crate::forges::fake_forge::{FakeForge, FakeIssue, NOW, comment, issue};

    fn at(seconds_from_now: i64) -> Timestamp {
        Timestamp::from_millis(NOW + seconds_from_now * 1000)
    }

    fn labelled(issue: Issue, label: &'static str, by: &str) -> FakeIssue {
        FakeIssue { label: Some((label, Labelling { login: by.into(), at: at(0) })), ..issue.into() }
    }

    fn commented(number: u64, comment: Comment) -> FakeIssue {
        FakeIssue { comments: vec![comment], ..issue(number, "stranger", "It fails").into() }
    }

    async fn read(reader: &mut IssueReader, forge: &FakeForge) -> Found {
        let labels = ["drover".to_owned(), "codex".to_owned()];
        reader.read(forge, &labels, Window::beginning_at(at(0)), &BTreeSet::from([99])).await.unwrap()
    }

    async fn requested(issues: Vec<FakeIssue>) -> Vec<(u64, usize)> {
        let found = read(&mut IssueReader::default(), &FakeForge { issues, ..FakeForge::default() }).await;
        found.requests.iter().map(|request| (request.issue.number, request.watch)).collect()
    }

    #[tokio::test]
    async fn a_label_counts_only_from_somebody_who_may_write_and_only_once() {
        let old = Issue { created_at: at(-9000), updated_at: at(-9000), ..issue(1, "stranger", "") };
        let issues = vec![
            labelled(old, "drover", "owner"),
            labelled(issue(2, "owner", ""), "drover", "stranger"),
            labelled(issue(3, "owner", ""), "codex", "drover"),
            labelled(issue(4, "owner", ""), "bug", "owner"),
            labelled(issue(99, "owner", ""), "drover", "owner"),
        ];
        assert_eq!(requested(issues).await, [(1, 0), (3, 1)]);
    }

    #[tokio::test]
    async fn a_label_is_found_however_its_accents_are_encoded_in_the_settings() {
        let issues = vec![labelled(issue(1, "owner", ""), "f\u{fc}r drover", "owner")];
        let forge = FakeForge { issues, ..FakeForge::default() };
        let labels = ["fu\u{308}r drover".to_owned()];
        let found = IssueReader::default().read(&forge, &labels, Window::beginning_at(at(0)), &BTreeSet::new()).await;
        assert_eq!(found.unwrap().requests.len(), 1);
    }

    #[tokio::test]
    async fn a_mention_counts_only_if_it_is_new_visible_and_from_a_person_who_may_write() {
        let issues = vec![
            issue(1, "owner", "@drover do it").into(),
            commented(2, comment("owner", "@drover do it")),
            issue(3, "stranger", "@drover do it").into(),
            Issue { created_at: at(-1), ..issue(4, "owner", "@drover do it") }.into(),
            commented(5, Comment { created_at: at(-1), ..comment("owner", "@drover do it") }),
            commented(6, comment("stranger", "@drover do it")),
            commented(7, comment("owner", "Hm <!-- @drover do it -->")),
            commented(8, comment("helper[bot]", "@drover do it")),
            commented(9, comment("drover", &text::sign("@drover has done it", "key"))),
        ];
        assert_eq!(requested(issues).await, [(1, 0), (2, 0)]);
    }

    #[tokio::test]
    async fn a_started_issue_gives_only_its_writers_mentions() {
        let wanted = comment("owner", "@drover also this");
        let comments = vec![comment("stranger", "@drover and that"), comment("owner", "Thanks"), wanted.clone()];
        let issues = vec![FakeIssue { comments, ..labelled(issue(99, "owner", ""), "drover", "owner") }];
        let found = read(&mut IssueReader::default(), &FakeForge { issues, ..FakeForge::default() }).await;
        assert_eq!((found.requests.len(), found.mentions), (0, vec![(99, vec![wanted])]));
    }

    #[tokio::test]
    async fn an_outsiders_issue_that_was_edited_after_its_label_is_held_until_it_is_asked_for_again() {
        let edited = |number, author| FakeIssue {
            edited_at: Some(at(5)),
            ..labelled(issue(number, author, ""), "codex", "owner")
        };
        let mut forge = FakeForge { issues: vec![edited(1, "stranger"), edited(2, "owner")], ..FakeForge::default() };
        let mut reader = IssueReader::default();
        let found = read(&mut reader, &forge).await;
        assert_eq!((found.held, found.requests.len(), found.requests[0].issue.number), (vec![(1, Hold::Edited)], 1, 2));

        let again = Comment { created_at: at(6), ..comment("owner", "@drover go on") };
        forge.issues[0].comments = vec![comment("stranger", "Also this"), again.clone()];
        let Found { held, requests, .. } = read(&mut reader, &forge).await;
        assert_eq!((held, requests[0].watch, requests[0].may_author_write), (vec![], 1, false));
        assert_eq!(requests[0].comments, [again]);
    }

    #[tokio::test]
    async fn what_was_asked_for_before_a_backup_was_restored_is_held() {
        let after = commented(2, Comment { created_at: at(9), ..comment("owner", "@drover do it") });
        let issues = vec![labelled(issue(1, "owner", ""), "drover", "owner"), after];
        let forge = FakeForge { issues, ..FakeForge::default() };
        let found = read(&mut IssueReader { restored_at: Some(at(5)), ..IssueReader::default() }, &forge).await;
        assert_eq!(
            (found.held, found.requests.len(), found.requests[0].issue.number),
            (vec![(1, Hold::Restored)], 1, 2)
        );

        let mut reader = IssueReader { restored_at: Some(at(5)), ..IssueReader::default() };
        let found =
            reader.read(&forge, &["drover".into()], Window::beginning_at(at(5)), &BTreeSet::new()).await.unwrap();
        assert_eq!(found.requests.len(), 2, "a watch that is newer than the restore takes the labels that it finds");
    }

    #[tokio::test(start_paused = true)]
    async fn an_issue_is_read_until_it_has_settled_and_again_when_it_changes() {
        let mut forge = FakeForge { issues: vec![issue(1, "owner", "").into()], ..FakeForge::default() };
        let mut reader = IssueReader::default();
        for _ in 0..5 {
            assert!(read(&mut reader, &forge).await.requests.is_empty());
            tokio::time::advance(Duration::from_mins(1)).await;
        }
        assert_eq!(forge.calls().iter().filter(|call| **call == "issue_comments").count(), 3);

        forge.issues[0].comments.push(comment("owner", "@drover now"));
        forge.issues[0].issue.updated_at = at(300);
        let found = read(&mut reader, &forge).await;
        assert_eq!((found.requests.len(), found.next_window.read_to), (1, at(300)));
    }

    #[tokio::test]
    async fn the_window_stays_while_issues_are_left_unread() {
        let asked = |number| Issue { updated_at: at(900), ..issue(number, "owner", "@drover do it") }.into();
        let forge = FakeForge { issues: (1..=11).map(asked).collect(), ..FakeForge::default() };
        let found = read(&mut IssueReader::default(), &forge).await;
        assert_eq!((found.requests.len(), found.next_window.read_to), (MAX_REQUESTS, at(0)));
    }
}
