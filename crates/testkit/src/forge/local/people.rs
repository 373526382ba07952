//! What people do on a local forge. They change its state directly, since its API is there to test Drover's.

use async_trait::async_trait;
use jiff::Timestamp;

use super::site::{Check, Issue, Line, NoteKind, Verdict};
use super::{LocalForge, token_of};
use crate::forge::{CheckState, Comment, People, Pull, PullState, User};

#[async_trait]
impl People for LocalForge {
    fn url(&self) -> &str {
        &self.url
    }

    fn token(&self, user: User) -> String {
        token_of(user)
    }

    fn faults(&self) -> Vec<String> {
        self.server.faults.lock().clone()
    }

    async fn pulls(&self) -> Vec<Pull> {
        self.server.site.lock().pulls().to_vec()
    }

    async fn comments(&self, number: u64) -> Vec<Comment> {
        let site = self.server.site.lock();
        let written = site.notes_on(number).filter(|note| note.kind != NoteKind::Label && !note.text.is_empty());
        let comments = written.map(|note| Comment {
            author: note.author,
            text: note.text.clone(),
            place: match &note.kind {
                NoteKind::Line(line) => Some((line.path.clone(), line.number)),
                _ => None,
            },
        });
        comments.collect()
    }

    async fn comment(&self, user: User, number: u64, text: &str) {
        self.server.site.lock().add_note(number, user, NoteKind::Comment, text);
    }

    async fn review_line(&self, user: User, number: u64, (path, line): (&str, u64), text: &str) {
        let mut site = self.server.site.lock();
        let review = site.add_note(number, user, NoteKind::Review(Verdict::WantsChanges), "").id;
        let line = Line { path: path.into(), number: line, review, answers: None };
        site.add_note(number, user, NoteKind::Line(line), text);
    }

    async fn approve(&self, user: User, number: u64) {
        self.server.site.lock().add_note(number, user, NoteKind::Review(Verdict::Approves), "");
    }

    async fn report_check(&self, commit: &str, name: &str, state: CheckState, log: &str) {
        let checks = &mut self.server.site.lock().checks;
        let id = checks.len() as u64 + 5001;
        checks.push(Check { id, commit: commit.into(), name: name.into(), state, log: log.into() });
    }

    async fn merge(&self, number: u64) {
        assert!(self.server.site.lock().merge(number, None).is_ok(), "pull {number} cannot be merged");
    }

    async fn close(&self, number: u64) {
        self.server.site.lock().pull(number).expect("a pull to close").state = PullState::Closed;
    }

    async fn open_issue(&self, user: User, title: &str, body: &str) -> u64 {
        let mut site = self.server.site.lock();
        let number = site.next_number();
        let issue =
            Issue { number, author: user, title: title.into(), body: body.into(), created_at: Timestamp::now() };
        site.issues.push(issue);
        number
    }

    async fn edit_issue(&self, user: User, issue: u64, body: &str) {
        let mut site = self.server.site.lock();
        site.issues.iter_mut().find(|known| known.number == issue).expect("an issue to edit").body = body.into();
        site.add_note(issue, user, NoteKind::Edit, "");
    }

    async fn label(&self, user: User, issue: u64, label: &str) {
        self.server.site.lock().add_note(issue, user, NoteKind::Label, label);
    }

    async fn refuse_pushes(&self, refuses: bool) {
        self.server.repository.refuse_pushes(refuses);
    }
}
