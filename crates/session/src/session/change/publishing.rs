//! Publishing a change: committing and pushing it, opening its pull request, and keeping the proof there true.
//!
//! To *adopt* somebody else's commit on the change's branch is to merge it into the worktree, so that no push loses it.

use drover_protocol::{
    AttentionKind, ChangeAction, ChangeEnded, CheckResult, CheckWarning, ForgeRepository, PullRequest, PullRequestView,
    ReviewResult, Timestamp, UpdateSource, WorktreeClosed, WorktreeCommand,
};

use super::{ChangeState, next::Next};

/// How many of its pushed commits a change remembers.
const MAX_OWN_COMMITS: usize = 50;

/// What is known of the change's branch and its pull request on the forge.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Publishing {
    /// Whether the change is to have a pull request.
    pub is_wanted: bool,
    /// Whether the worktree may hold finished work that the forge lacks. An edit by hand is pushed only on request.
    has_work: bool,
    is_forced: bool,
    /// The commits that Drover has pushed or tried to push, the latest last.
    own_commits: Vec<String>,
    pushed: Option<Pushed>,
    /// Somebody else's commit at the head of the branch, until it is adopted.
    other_commit: Option<OtherCommit>,
    /// The latest of somebody else's commits that has been adopted.
    pub adopted_commit: Option<String>,
    pub pull_request: Option<PullRequest>,
    /// Whether Drover has last made it a draft. A person's own choice stands until the checks give a new answer.
    has_asked_for_draft: bool,
    /// How many of the agent's turns have ended. Each adds to the cost that the proof shows.
    turns: u32,
    /// What the pull request's proof shows, and what it is about to show.
    described: Option<Description>,
    describing: Option<Description>,
}

/// The latest push that has succeeded.
#[derive(Clone, Debug, PartialEq)]
struct Pushed {
    repository: ForgeRepository,
    commit: String,
    tree: Option<String>,
    /// Whether somebody has since set the branch back to an earlier commit.
    is_taken_back: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct OtherCommit {
    id: String,
    /// Whether a person has asked Drover to go on since it was seen.
    may_adopt: bool,
}

/// All that calls for a new proof in the pull request when it changes.
#[derive(Clone, Debug, PartialEq)]
struct Description {
    commit: Option<String>,
    turns: u32,
    checks: Vec<CheckResult>,
    review: Option<ReviewResult>,
    warnings: Vec<CheckWarning>,
}

impl Publishing {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, ..Self::default() }
    }

    pub fn request(&mut self, is_forced: bool) {
        self.is_wanted = true;
        self.has_work = true;
        self.is_forced = is_forced;
    }

    pub fn add_work(&mut self) {
        self.has_work = true;
    }

    pub fn forget_work(&mut self) {
        self.has_work = false;
    }

    pub fn has_unpublished_work(&self) -> bool {
        self.is_wanted && self.has_work
    }

    /// What a person has forced was about the work that they had seen.
    pub fn begin_turn(&mut self) {
        self.is_forced = false;
    }

    pub fn end_turn(&mut self, has_finished_work: bool) {
        self.turns += 1;
        self.has_work = has_finished_work;
    }

    pub fn pushed_commit(&self) -> Option<&str> {
        self.pushed.as_ref().map(|pushed| pushed.commit.as_str())
    }

    pub fn add_own_commit(&mut self, commit: &str) {
        self.own_commits.retain(|known| known != commit);
        self.own_commits.drain(..self.own_commits.len().saturating_sub(MAX_OWN_COMMITS - 1));
        self.own_commits.push(commit.to_owned());
    }

    /// Whether the forge's branch has this commit from Drover's latest push.
    fn has_pushed(&self, commit: &str) -> bool {
        self.pushed.as_ref().is_some_and(|pushed| pushed.commit == commit && !pushed.is_taken_back)
    }

    /// Whether Drover has pushed this commit, or has taken it in.
    pub fn knows(&self, commit: &str) -> bool {
        self.own_commits.iter().chain(&self.adopted_commit).any(|known| known == commit)
    }

    /// Takes in the commit at which the forge shows the branch.
    pub fn observe_head(&mut self, view: &PullRequestView) {
        let head = view.head.as_str();
        if self.other_commit.as_ref().is_some_and(|other| other.id == head) {
            return;
        }
        if !self.knows(head) {
            return self.add_other_commit(head);
        }
        // Right after a push, a forge may still show the commit before it.
        let Some(pushed) = self.pushed.as_mut().filter(|pushed| view.has_settled && !pushed.is_taken_back) else {
            return;
        };
        if self.own_commits.iter().take_while(|own| **own != pushed.commit).any(|earlier| earlier == head) {
            pushed.is_taken_back = true;
            self.add_other_commit(head);
        }
    }

    pub fn add_other_commit(&mut self, id: &str) {
        self.other_commit = Some(OtherCommit { id: id.to_owned(), may_adopt: false });
    }

    pub fn allow_adopting(&mut self) {
        if let Some(other) = &mut self.other_commit {
            other.may_adopt = true;
        }
    }

    pub fn on_adopted(&mut self) {
        if let Some(other) = self.other_commit.take() {
            self.adopted_commit = Some(other.id);
        }
    }

    pub fn on_opened(&mut self, at: Timestamp, number: u64, url: &str, draft: bool) {
        let Some(Pushed { repository, commit, .. }) = self.pushed.clone() else { return };
        self.pull_request = Some(PullRequest { number, url: url.to_owned(), repository, draft, commit, pushed_at: at });
        self.has_asked_for_draft = draft;
    }
}

impl ChangeState {
    pub fn pull_request(&self) -> Option<&PullRequest> {
        self.publishing.pull_request.as_ref()
    }

    /// The repository that the change has been pushed to.
    pub fn repository(&self) -> Option<&ForgeRepository> {
        self.publishing.pushed.as_ref().map(|pushed| &pushed.repository)
    }

    /// The commits that Drover has pushed or tried to push, the latest last.
    pub fn own_commits(&self) -> &[String] {
        &self.publishing.own_commits
    }

    /// Whether the worktree's files are exactly those that the forge has.
    pub(super) fn is_tree_pushed(&self) -> bool {
        let pushed = self.publishing.pushed.as_ref().and_then(|pushed| pushed.tree.as_deref());
        pushed.is_some() && pushed == self.tree()
    }

    /// Records that there is nothing to publish, once an inspection shows that.
    pub(super) fn forget_published_work(&mut self) {
        let is_pushed = self.committed().is_some_and(|inspection| self.publishing.has_pushed(&inspection.head));
        if is_pushed && self.publishing.other_commit.is_none() {
            self.publishing.has_work = false;
            self.publishing.is_forced = false;
        }
    }

    pub(super) fn on_pushed(&mut self, at: Timestamp, commit: &str, repository: &ForgeRepository) {
        let tree = self.inspection.as_ref().map(|inspection| inspection.tree.clone());
        let publishing = &mut self.publishing;
        publishing.pushed =
            Some(Pushed { repository: repository.clone(), commit: commit.to_owned(), tree, is_taken_back: false });
        // What a person has forced was about this push alone.
        publishing.is_forced = false;
        if let Some(pull) = &mut publishing.pull_request {
            pull.commit = commit.to_owned();
            pull.pushed_at = at;
        }
        self.following.on_pushed();
    }

    fn description(&self) -> Description {
        Description {
            commit: self.publishing.pushed_commit().map(str::to_owned),
            turns: self.publishing.turns,
            checks: self.check_results(),
            review: self.review_result(),
            warnings: self.warnings().to_vec(),
        }
    }

    pub(super) fn begin_describing(&mut self) {
        self.publishing.describing = Some(self.description());
    }

    pub(super) fn on_described(&mut self, at: Timestamp, draft: Option<bool>) {
        let publishing = &mut self.publishing;
        publishing.described = publishing.describing.take();
        if let Some(draft) = draft
            && let Some(pull) = &mut publishing.pull_request
        {
            // Some checks skip a draft, and start only now.
            if !draft {
                pull.pushed_at = at;
                self.following.unsettle();
            }
            pull.draft = draft;
            publishing.has_asked_for_draft = draft;
            self.following.set_draft(draft);
        }
    }

    /// Whether the pull request should be a draft. `None` while the forge's checks have yet to say.
    pub(super) fn should_be_draft(&self) -> Option<bool> {
        if self.merge.as_ref().is_some_and(|merge| merge.is_forced) {
            Some(false)
        } else if !self.blockers().is_empty() {
            Some(true)
        } else {
            self.have_forge_checks_ended().then_some(false)
        }
    }

    /// The step that deals with somebody else's commit on the branch, if there is one. The worktree must be committed.
    pub(super) fn next_adopting_step(&self) -> Option<Next> {
        let other = self.publishing.other_commit.as_ref()?;
        if other.may_adopt {
            return Some(Next::Act(ChangeAction::Update { source: UpdateSource::ForgeBranch }));
        }
        let (commit, branch) = (&other.id, &self.worktree.branch);
        let text = if self.own_commits().contains(commit) {
            format!(
                "Someone reset the branch {branch} to {commit:.10}, so Drover stopped working on it. To push Drover's \
                 later work again, run `drover pr`"
            )
        } else {
            format!(
                "Someone else committed {commit:.10} to the branch {branch}, so Drover stopped working on it. To \
                 include that commit and continue, run `drover pr`"
            )
        };
        Some(Next::pause(AttentionKind::OtherCommit, text))
    }

    /// The next step towards a pull request that has all finished work. A schedule's run that has changed nothing just ends.
    pub(super) fn next_publishing_step(&self, is_scheduled: bool) -> Option<Next> {
        let publishing = &self.publishing;
        if publishing.other_commit.as_ref().is_some_and(|other| !other.may_adopt) {
            return self.next_adopting_step();
        }
        if !publishing.has_unpublished_work() {
            let pushed = publishing.pushed.as_ref().filter(|pushed| !pushed.is_taken_back)?;
            return self.next_outward_step(&pushed.commit, false);
        }
        let Some(inspection) = self.committed() else { return Some(self.commit_step(publishing.is_forced)) };
        if let Some(next) = self.next_adopting_step() {
            return Some(next);
        }
        if inspection.files == 0 && publishing.pushed.is_none() {
            if is_scheduled {
                return Some(Next::End(ChangeEnded { closed: WorktreeClosed::default(), on_forge: false }));
            }
            return Some(Next::pause(AttentionKind::Refused, "No pull request was opened because no file has changed"));
        }
        if self.may_recheck() {
            return Some(Next::Run(WorktreeCommand::Verify));
        }
        self.next_outward_step(&inspection.head, publishing.is_forced)
    }

    /// The next write that the forge needs in order to show the commit `head`, with its answers and its proof.
    pub(super) fn next_outward_step(&self, head: &str, force: bool) -> Option<Next> {
        let publishing = &self.publishing;
        if !publishing.has_pushed(head) {
            // Drover's own later commits contain an adopted one, so none of them may be replaced any more.
            let replaces = if publishing.adopted_commit.is_some() { Vec::new() } else { self.own_commits().to_vec() };
            return Some(Next::Act(ChangeAction::Push { commit: head.to_owned(), replaces, force }));
        }
        if publishing.pull_request.is_none() {
            return Some(Next::Act(ChangeAction::Open));
        }
        // The proof in the state is about the worktree's files, and answers may speak of them too.
        if !self.is_tree_pushed() {
            return None;
        }
        if let Some(reply) = self.following.next_reply() {
            return Some(Next::Act(reply));
        }
        let draft = self.should_be_draft().filter(|draft| *draft != publishing.has_asked_for_draft);
        let is_described = publishing.described.as_ref() == Some(&self.description());
        (draft.is_some() || !is_described).then_some(Next::Act(ChangeAction::Describe { draft }))
    }
}
