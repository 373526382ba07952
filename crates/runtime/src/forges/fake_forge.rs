//! A forge in memory, for tests. It has one pull request, and refuses every write.
//!
//! The token's user is `drover`. Everyone may write but `stranger`, and there is no user `deleted`.

use async_trait::async_trait;
use drover_forges::{Comment, CommitCheck, Error, Forge, Issue, Labelling, NewPull, Pull, Result, Verdict};
use drover_protocol::{PullRequestState, Timestamp};
use parking_lot::Mutex;

/// When the comments and the issues were written, in milliseconds.
pub(super) const NOW: i64 = 1_800_000_000_000;

pub(super) struct FakeForge {
    pub pull: Pull,
    pub pull_comments: Vec<Comment>,
    pub verdicts: Vec<Verdict>,
    pub checks: Vec<CommitCheck>,
    pub base_checks: Vec<CommitCheck>,
    /// The log of every check.
    pub log: Result<String>,
    pub issues: Vec<FakeIssue>,
    pub permission_failure: Option<Error>,
    pub calls: Mutex<Vec<&'static str>>,
}

pub(super) struct FakeIssue {
    pub issue: Issue,
    pub label: Option<(&'static str, Labelling)>,
    pub edited_at: Option<Timestamp>,
    pub comments: Vec<Comment>,
}

pub(super) fn mask(text: &str) -> String {
    text.replace("SECRET", "[masked]")
}

pub(super) fn comment(author: &str, text: &str) -> Comment {
    Comment {
        id: format!("{author} {text}"),
        author: author.into(),
        text: text.into(),
        created_at: Timestamp::from_millis(NOW),
        thread: None,
        path: None,
        line: None,
        is_approval: false,
    }
}

pub(super) fn issue(number: u64, author: &str, body: &str) -> Issue {
    Issue {
        number,
        url: format!("https://git.example/owner/app/issues/{number}"),
        author: author.into(),
        title: "A title".into(),
        body: body.into(),
        created_at: Timestamp::from_millis(NOW),
        updated_at: Timestamp::from_millis(NOW),
    }
}

impl From<Issue> for FakeIssue {
    fn from(issue: Issue) -> Self {
        Self { issue, label: None, edited_at: None, comments: Vec::new() }
    }
}

impl Default for FakeForge {
    fn default() -> Self {
        let pull = Pull {
            number: 1,
            url: "https://git.example/owner/app/pulls/1".into(),
            state: PullRequestState::Open,
            is_draft: true,
            body: String::new(),
            head: "head".into(),
            base: "main".into(),
            may_conflict: false,
        };
        Self {
            pull,
            pull_comments: Vec::new(),
            verdicts: Vec::new(),
            checks: Vec::new(),
            base_checks: Vec::new(),
            log: Ok(String::new()),
            issues: Vec::new(),
            permission_failure: None,
            calls: Mutex::default(),
        }
    }
}

impl FakeForge {
    /// The names of the methods that have been called.
    pub fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().clone()
    }

    fn answer<T>(&self, method: &'static str, value: T) -> Result<T> {
        self.calls.lock().push(method);
        Ok(value)
    }

    fn issue(&self, number: u64) -> Result<&FakeIssue> {
        self.issues.iter().find(|fake| fake.issue.number == number).ok_or(Error::NotFound("no such issue".into()))
    }

    fn issues_with(&self, is_wanted: impl Fn(&FakeIssue) -> bool) -> Vec<Issue> {
        self.issues.iter().filter(|fake| is_wanted(fake)).map(|fake| fake.issue.clone()).collect()
    }
}

fn refuse_write<T>() -> Result<T> {
    Err(Error::Refused("following and watching only read".into()))
}

#[async_trait]
impl Forge for FakeForge {
    async fn own_login(&self) -> Result<String> {
        self.answer("own_login", "drover".into())
    }

    async fn default_branch(&self) -> Result<String> {
        self.answer("default_branch", "main".into())
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        match &self.permission_failure {
            Some(error) => Err(error.clone()),
            None if login == "deleted" => Err(Error::NotFound("no such user".into())),
            None => self.answer("may_write", login != "stranger"),
        }
    }

    async fn pulls_from(&self, _: &str) -> Result<Vec<Pull>> {
        self.answer("pulls_from", vec![self.pull.clone()])
    }

    async fn pull(&self, _: u64) -> Result<Pull> {
        self.answer("pull", self.pull.clone())
    }

    async fn open_pull(&self, _: &NewPull) -> Result<Pull> {
        refuse_write()
    }

    async fn set_body(&self, _: u64, _: &str) -> Result<()> {
        refuse_write()
    }

    async fn set_draft(&self, _: u64, _: bool) -> Result<()> {
        refuse_write()
    }

    async fn merge_pull(&self, _: u64, _: &str) -> Result<()> {
        refuse_write()
    }

    async fn close_pull(&self, _: u64) -> Result<()> {
        refuse_write()
    }

    async fn pull_comments(&self, _: u64) -> Result<Vec<Comment>> {
        self.answer("pull_comments", self.pull_comments.clone())
    }

    async fn verdicts(&self, _: u64) -> Result<Vec<Verdict>> {
        self.answer("verdicts", self.verdicts.clone())
    }

    async fn reply(&self, _: u64, _: Option<&str>, _: &str) -> Result<()> {
        refuse_write()
    }

    async fn checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        self.answer("checks", if commit == "base" { self.base_checks.clone() } else { self.checks.clone() })
    }

    async fn check_log(&self, _: &CommitCheck) -> Result<String> {
        self.answer("check_log", self.log.clone())?
    }

    async fn branch_head(&self, branch: &str) -> Result<Option<String>> {
        self.answer("branch_head", (branch == "main").then(|| "base".into()))
    }

    async fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>> {
        let has_label = |fake: &FakeIssue| fake.label.as_ref().is_some_and(|(name, _)| *name == label);
        self.answer("labelled_issues", self.issues_with(has_label))
    }

    async fn issues_changed_since(&self, since: Timestamp) -> Result<Vec<Issue>> {
        self.answer("issues_changed_since", self.issues_with(|fake| fake.issue.updated_at >= since))
    }

    async fn labelling(&self, issue: u64, _: &str) -> Result<Option<Labelling>> {
        self.answer("labeller", self.issue(issue)?.label.clone().map(|(_, labelling)| labelling))
    }

    async fn issue_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        self.answer("issue_edited_at", self.issue(issue)?.edited_at)
    }

    async fn issue_comments(&self, issue: u64) -> Result<Vec<Comment>> {
        self.answer("issue_comments", self.issue(issue)?.comments.clone())
    }
}
