//! A forge, a used clone of its repository, and a Drover that has the bot's token.

use std::path::Path;

use drover_testkit::forge::{CheckState, Comment, Forge, ForgeKind, Pull, REPOSITORY, User, git};
use drover_testkit::{Drover, Gate, Reply, eventually, say};
use serde_json::{Value, json};

use crate::{agents, installed, machines::by_hand, shell, text};

/// It is in the user's `.env`, which each worktree gets a copy of.
pub const SECRET: &str = "w7Qx2LmV9tRb4KzN8cHd";
/// A heading of the repository's template for pull requests.
pub const TEMPLATE_HEADING: &str = "## Why this is needed";
/// The repository's check. It prints the secret, as a careless test would.
const CHECK: &str = "test -e installed && test ! -e broken && cat .env && echo all-is-well\n";
const COMMANDS: &str = "setup = \"touch installed\"\nverify = \"sh check.sh\"\nteardown = \"echo torn-down\"\n";

pub struct Scene {
    pub drover: Drover,
    pub forge: Forge,
}

impl Scene {
    /// With no server yet. `settings` follow the keys of the forge's table, and `WORK` in them stands for the clone.
    pub async fn new(kind: ForgeKind, settings: &str) -> Self {
        let template = match kind {
            ForgeKind::Gitea => ".gitea/pull_request_template.md",
            ForgeKind::Github => ".github/pull_request_template.md",
            ForgeKind::Gitlab => ".gitlab/merge_request_templates/Default.md",
        };
        let files = [
            ("README.md", "An app\n"),
            ("check.sh", CHECK),
            (".drover/config.toml", COMMANDS),
            (".gitignore", ".env\ninstalled\n"),
            (".worktreeinclude", ".env\n"),
            (template, &format!("{TEMPLATE_HEADING}\n\n<!-- Say why. -->\n")),
        ];
        let (forge, mut drover) = tokio::join!(Forge::start(kind, &files), installed());

        git(&drover.work, &["clone", "--quiet", &forge.remote_url(), "."]).await;
        drover.write(".env", format!("API_KEY={SECRET}\n"));
        by_hand(
            &drover,
            "git config --global user.name Tester; git config --global user.email tester@example.com
             echo mine > unpushed; git add unpushed; git commit -qm 'Keep this to myself'
             echo unsaved >> README.md; echo notes > untracked",
        );

        drover.env.insert("FORGE_KEY".into(), forge.people.token(User::Bot));
        let table = format!(
            "[forges.own]\nkind = {:?}\nurl = {:?}\ntoken_env = \"FORGE_KEY\"\npoll_seconds = 0.3\n{}",
            kind.name(),
            forge.proxy.url(),
            settings.replace("WORK", &format!("{:?}", drover.work)),
        );
        agents::declare_with(&drover, "", &table);
        Self { drover, forge }
    }

    /// Starts the server, and trusts the repository.
    pub async fn start(&mut self) {
        self.drover.start().await;
        self.drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    }

    pub async fn started(kind: ForgeKind) -> Self {
        let mut scene = Self::new(kind, "").await;
        scene.start().await;
        scene
    }

    /// Has the model run a script once it is told `mark`, and then answer.
    pub fn on(&self, mark: &str, script: &str, answer: &str) {
        self.drover.model.on(mark, [shell(script), say(answer)]);
    }

    /// The same, but the answer waits at the gate that is returned.
    pub fn on_with_gate(&self, mark: &str, script: &str, answer: &str) -> Gate {
        let gate = Gate::new();
        self.drover.model.on(mark, [shell(script), Reply::new().after(&gate).say(answer)]);
        gate
    }

    /// Begins a task that is to end in a pull request, and returns its session's id.
    pub async fn begin(&self, task: &str) -> String {
        self.drover.begin_with(task, json!({"pull_request": true, "mode": null, "title": task})).await
    }

    /// Whether the model has been sent this text.
    pub fn model_has_seen(&self, words: &str) -> bool {
        self.drover.model.requests().iter().any(|request| request.body.to_string().contains(words))
    }

    /// All changes, with no new look at their worktrees.
    pub async fn changes(&self) -> Vec<Value> {
        serde_json::from_value(self.drover.get("/changes?refresh=false").await["items"].take()).expect("a list")
    }

    /// `null` if it is not listed yet.
    pub async fn change(&self, id: &str) -> Value {
        self.forge.assert_as_described();
        self.changes().await.into_iter().find(|change| change["session_id"] == id).unwrap_or_default()
    }

    /// Waits until the change is as `fits` wants it. Each state on the way is printed, for a test that fails.
    pub async fn change_when(&self, id: &str, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let mut printed = String::new();
        eventually(what, async || {
            let change = self.change(id).await;
            let state = format!("{} {} {}", change["status"], change["attention"], change["pull_request"]);
            if state != printed {
                eprintln!("waiting for {what}: {state}");
                printed = state;
            }
            fits(&change).then_some(change)
        })
        .await
    }

    /// Waits until the inbox has the change for this kind of reason, and returns what it says.
    pub async fn attention(&self, id: &str, kind: &str) -> String {
        let change = self.change_when(id, kind, |change| change["attention"]["kind"] == kind).await;
        assert_eq!(change["needs_person"], true);
        let said = text(&change["attention"]["text"]).to_owned();
        assert!(!said.contains(&self.forge.people.token(User::Bot)), "{said}");
        said
    }

    /// Waits until the change is in review, with nothing for a person, at another commit than `before`. It returns the
    /// pull as the forge shows it.
    pub async fn published(&self, id: &str, before: &str) -> Pull {
        let is_new = |change: &Value| {
            change["status"] == "in_review"
                && change["attention"].is_null()
                && change["pull_request"]["commit"] != before
        };
        let own = self.change_when(id, "a new commit in review", is_new).await["pull_request"].take();
        let number = own["number"].as_u64().expect("a number");
        self.pull_when(number, "the forge to show the push", |pull| own["commit"] == pull.head).await
    }

    /// Waits until the change has this final status, and its worktree has gone.
    pub async fn ended(&self, id: &str, status: &str) {
        let has_ended = |change: &Value| change["status"] == status && change["has_worktree"] == false;
        let change = self.change_when(id, status, has_ended).await;
        assert_eq!(change["needs_person"], false);
        let created = self.drover.log(&format!("/sessions/{id}/events")).await;
        let path = text(&created[0]["data"]["worktree"]["path"]);
        assert!(!Path::new(path).exists(), "{path} is still there");
    }

    /// Whether each action of the change that has begun has also ended.
    pub async fn is_at_rest(&self, id: &str) -> bool {
        let log = self.drover.log(&format!("/sessions/{id}/events")).await;
        let count = |kind: &str| log.iter().filter(|event| event["type"] == kind).count();
        count("change.action_started") == count("change.action_finished")
    }

    pub async fn at_rest(&self, id: &str) {
        eventually("the change to rest", async || self.is_at_rest(id).await.then_some(())).await;
    }

    pub async fn pull(&self, number: u64) -> Pull {
        self.forge.people.pulls().await.into_iter().find(|pull| pull.number == number).expect("a pull with that number")
    }

    pub async fn pull_when(&self, number: u64, what: &str, fits: impl Fn(&Pull) -> bool) -> Pull {
        eventually(what, async || {
            self.forge.assert_as_described();
            Some(self.pull(number).await).filter(&fits)
        })
        .await
    }

    /// The bot's comments on a pull or an issue.
    pub async fn answers(&self, number: u64) -> Vec<Comment> {
        self.forge.people.comments(number).await.into_iter().filter(|comment| comment.author == User::Bot).collect()
    }

    /// Waits until the bot has posted a comment that holds `words`.
    pub async fn answer(&self, number: u64, words: &str) -> Comment {
        eventually(&format!("the answer {words:?}"), async || {
            self.forge.assert_as_described();
            self.answers(number).await.into_iter().find(|comment| comment.text.contains(words))
        })
        .await
    }

    /// Lets a delayed push end once the check `lint` is running on it, as CI would have it.
    pub async fn start_ci(&self, id: &str, push: &Gate) {
        push.reached(1).await;
        let head = self.forge.head(text(&self.change(id).await["branch"])).await.expect("a pushed branch");
        self.forge.people.report_check(&head, "lint", CheckState::Pending, "").await;
        push.open();
    }

    /// Waits until Drover has had the time to act on the pull as it is now.
    pub async fn let_it_poll(&self, number: u64) {
        let paths = [format!("/pulls/{number}"), format!("/merge_requests/{number}")];
        self.wait_for_polls(|path| paths.iter().any(|end| path.ends_with(end))).await;
    }

    /// Waits for three more reads whose path fits: one that may be under way, a whole one, and the start of the next.
    pub async fn wait_for_polls(&self, fits: impl Fn(&str) -> bool) {
        let count = || self.forge.proxy.exchanges().iter().filter(|it| it.write.is_none() && fits(&it.path)).count();
        let before = count();
        drover_testkit::until(&format!("more polls of {REPOSITORY}"), || count() >= before + 3).await;
    }

    /// Asserts that the user's checkout is as they left it.
    #[track_caller]
    pub fn assert_checkout_is_untouched(&self) {
        let shown = by_hand(&self.drover, "git log -1 --format=%s; git status --porcelain");
        assert_eq!(shown, "Keep this to myself\n M README.md\n?? untracked");
    }
}
