//! What people do on a forge and see there, in the same words for each kind.

use async_trait::async_trait;

/// The forge's users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Owner,
    /// The user whose token Drover has. It may write.
    Bot,
    /// A member who may only read.
    Reader,
    /// No member at all.
    Stranger,
}

impl User {
    pub(super) const ALL: [Self; 4] = [Self::Owner, Self::Bot, Self::Reader, Self::Stranger];

    pub fn login(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn named(login: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|user| user.login().eq_ignore_ascii_case(login))
    }
}

/// A pull request or a merge request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pull {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub state: PullState,
    pub is_draft: bool,
    pub branch: String,
    pub base: String,
    /// The commit at which its branch stands.
    pub head: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    pub author: User,
    pub text: String,
    /// The file and the line of its thread. `None` in the main conversation.
    pub place: Option<(String, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    Passed,
    Failed,
}

/// Each method that names no user acts as the owner. Issues and pulls share one series of numbers.
#[async_trait]
pub trait People: Send + Sync {
    /// The forge's own address, with no proxy before it.
    fn url(&self) -> &str;
    fn token(&self, user: User) -> String;
    /// The requests and responses so far that have departed from the forge's API description.
    fn faults(&self) -> Vec<String>;

    /// All pulls, the oldest first.
    async fn pulls(&self) -> Vec<Pull>;
    /// The comments of a pull or an issue, with those on lines.
    async fn comments(&self, number: u64) -> Vec<Comment>;

    /// Comments in the main conversation of a pull or an issue.
    async fn comment(&self, user: User, number: u64, text: &str);
    /// Asks for changes, in a review that has only this comment on a line.
    async fn review_line(&self, user: User, number: u64, place: (&str, u64), text: &str);
    async fn approve(&self, user: User, number: u64);
    /// Reports a check's result, as a CI service does. `log` goes where the forge keeps a check's log.
    async fn report_check(&self, commit: &str, name: &str, state: CheckState, log: &str);
    async fn merge(&self, number: u64);
    async fn close(&self, number: u64);

    /// Opens an issue, and returns its number.
    async fn open_issue(&self, user: User, title: &str, body: &str) -> u64;
    /// Has `user`, who is its author, replace an issue's text.
    async fn edit_issue(&self, user: User, issue: u64, body: &str);
    /// Puts a label on an issue. It works for any user, as for one who may triage or who could once write.
    async fn label(&self, user: User, issue: u64, label: &str);
    /// Has the forge refuse pushes to the branches `drover/*`, or take them again.
    async fn refuse_pushes(&self, refuses: bool);
}
