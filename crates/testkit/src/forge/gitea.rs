//! A real Gitea, and what people do there through its API.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{CheckState, Comment, PAGE_SIZE, People, Pull, PullState, REPOSITORY, User};
use crate::{Process, eventually, http_client, within};

const PASSWORD: &str = "only-for-this-test";
const MERGE_PAUSE: Duration = Duration::from_millis(100);
const PROTECTED: &str = "drover/*";

/// The files of a database that has only its administrator. It is made once, since that is slow.
static FIRST_DATABASE: OnceCell<Vec<(&str, Vec<u8>)>> = OnceCell::const_new();

pub(super) struct Gitea {
    url: String,
    client: reqwest::Client,
    /// In the order of [`User::ALL`].
    tokens: Vec<String>,
    _server: Process,
}

impl Gitea {
    /// Starts one that keeps its files in `folder`, and makes the users and the empty repository.
    pub(super) async fn start(folder: &Path) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port").port();
        fs::write(folder.join("app.ini"), settings(folder, port)).expect("Gitea's settings");
        fs::create_dir_all(folder.join("data")).expect("a folder");
        for (name, content) in FIRST_DATABASE.get_or_init(|| make_database(folder)).await {
            fs::write(folder.join(name), content).expect("Gitea's database");
        }

        let (url, client) = (format!("http://127.0.0.1:{port}"), http_client());
        let mut server = Process::piped(command(folder, "web"));
        eventually("Gitea to listen", async || {
            assert!(server.is_running(), "Gitea ended");
            client.get(format!("{url}/api/healthz")).send().await.ok()
        })
        .await;

        let mut gitea = Self { url, client, tokens: Vec::new(), _server: server };
        for user in User::ALL {
            let token = gitea.add_user(&user.login()).await;
            gitea.tokens.push(token);
        }
        let create = gitea.client.post(format!("{}/api/v1/user/repos", gitea.url));
        succeed(create.bearer_auth(gitea.token(User::Owner)).json(&json!({"name": "app", "default_branch": "main"})))
            .await;
        gitea.grant(User::Bot, "write").await;
        gitea.grant(User::Reader, "read").await;
        gitea
    }

    /// Returns the new user's token.
    async fn add_user(&self, login: &str) -> String {
        let post =
            |path: &str| self.client.post(format!("{}/api/v1{path}", self.url)).basic_auth("root", Some(PASSWORD));
        let email = format!("{login}@example.invalid");
        let user = json!({"username": login, "email": email, "password": PASSWORD, "must_change_password": false});
        succeed(post("/admin/users").json(&user)).await;
        // The bot has no more than Drover needs.
        let scopes =
            if login == "bot" { json!(["write:repository", "write:issue", "read:user"]) } else { json!(["all"]) };
        let token = post(&format!("/users/{login}/tokens")).json(&json!({"name": "test", "scopes": scopes}));
        text(&succeed(token).await["sha1"])
    }

    async fn grant(&self, user: User, permission: &str) {
        let path = format!("/collaborators/{}", user.login());
        self.send(User::Owner, "PUT", &path, json!({"permission": permission})).await;
    }

    /// A request for `path`, under the repository.
    fn request(&self, user: User, method: &str, path: &str) -> reqwest::RequestBuilder {
        let url = format!("{}/api/v1/repos/{REPOSITORY}{path}", self.url);
        self.client.request(method.parse().expect("an HTTP method"), url).bearer_auth(self.token(user))
    }

    async fn send(&self, user: User, method: &str, path: &str, body: Value) -> Value {
        succeed(self.request(user, method, path).json(&body)).await
    }

    /// A list that Gitea does not split into pages.
    async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(succeed(self.request(User::Owner, "GET", path)).await).expect("a list")
    }

    /// A list over all its pages. `path` ends in `?` or `&`.
    async fn pages(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        for page in 1.. {
            let more = self.list(&format!("{path}page={page}&limit={PAGE_SIZE}")).await;
            let is_last = more.len() < PAGE_SIZE;
            items.extend(more);
            if is_last {
                break;
            }
        }
        items
    }
}

#[async_trait]
impl People for Gitea {
    fn url(&self) -> &str {
        &self.url
    }

    fn token(&self, user: User) -> String {
        self.tokens[user as usize].clone()
    }

    fn faults(&self) -> Vec<String> {
        Vec::new()
    }

    async fn pulls(&self) -> Vec<Pull> {
        let listed = self.pages("/pulls?state=all&sort=oldest&").await;
        let read = |pull: &Value| Pull {
            number: pull["number"].as_u64().expect("a number"),
            title: text(&pull["title"]),
            body: text(&pull["body"]),
            state: match pull["state"].as_str() {
                Some("open") => PullState::Open,
                _ if pull["merged"] == true => PullState::Merged,
                _ => PullState::Closed,
            },
            is_draft: pull["draft"] == true,
            branch: text(&pull["head"]["label"]),
            base: text(&pull["base"]["ref"]),
            head: text(&pull["head"]["sha"]),
        };
        listed.iter().map(read).collect()
    }

    async fn comments(&self, number: u64) -> Vec<Comment> {
        let mut listed = self.list(&format!("/issues/{number}/comments")).await;
        if self.pulls().await.iter().any(|pull| pull.number == number) {
            for review in self.pages(&format!("/pulls/{number}/reviews?")).await {
                listed.extend(self.list(&format!("/pulls/{number}/reviews/{}/comments", review["id"])).await);
                if review["body"] != "" {
                    listed.push(review);
                }
            }
        }
        let read = |comment: &Value| Comment {
            author: User::named(&text(&comment["user"]["login"])).expect("a known user"),
            text: text(&comment["body"]),
            place: comment["path"].as_str().map(String::from).zip(comment["position"].as_u64()),
        };
        listed.iter().map(read).collect()
    }

    async fn comment(&self, user: User, number: u64, text: &str) {
        self.send(user, "POST", &format!("/issues/{number}/comments"), json!({"body": text})).await;
    }

    async fn review_line(&self, user: User, number: u64, (path, line): (&str, u64), text: &str) {
        // Gitea's API wants a body with a request for changes, so it gets one that shows nothing.
        let comment = json!({"path": path, "new_position": line, "body": text});
        let review = json!({"event": "REQUEST_CHANGES", "body": "<!-- -->", "comments": [comment]});
        self.send(user, "POST", &format!("/pulls/{number}/reviews"), review).await;
    }

    async fn approve(&self, user: User, number: u64) {
        self.send(user, "POST", &format!("/pulls/{number}/reviews"), json!({"event": "APPROVED"})).await;
    }

    /// Only a runner of Gitea Actions can store a log, so it becomes the status's description.
    async fn report_check(&self, commit: &str, name: &str, state: CheckState, log: &str) {
        let state = match state {
            CheckState::Pending => "pending",
            CheckState::Passed => "success",
            CheckState::Failed => "failure",
        };
        let status = json!({"state": state, "context": name, "description": log});
        self.send(User::Owner, "POST", &format!("/statuses/{commit}"), status).await;
    }

    async fn merge(&self, number: u64) {
        let merge =
            || self.request(User::Owner, "POST", &format!("/pulls/{number}/merge")).json(&json!({"Do": "merge"}));
        within("Gitea to merge", async {
            // It refuses while it is still finding out whether the pull merges cleanly.
            while !merge().send().await.expect("Gitea's response").status().is_success() {
                tokio::time::sleep(MERGE_PAUSE).await;
            }
        })
        .await;
    }

    async fn close(&self, number: u64) {
        self.send(User::Owner, "PATCH", &format!("/pulls/{number}"), json!({"state": "closed"})).await;
    }

    async fn open_issue(&self, user: User, title: &str, body: &str) -> u64 {
        let issue = self.send(user, "POST", "/issues", json!({"title": title, "body": body})).await;
        issue["number"].as_u64().expect("a number")
    }

    async fn edit_issue(&self, user: User, issue: u64, body: &str) {
        self.send(user, "PATCH", &format!("/issues/{issue}"), json!({"body": body})).await;
    }

    /// Gitea lets only writers set labels, so any other user may write for a moment, and then only read.
    async fn label(&self, user: User, issue: u64, label: &str) {
        if !self.pages("/labels?").await.iter().any(|known| known["name"] == label) {
            self.send(User::Owner, "POST", "/labels", json!({"name": label, "color": "#336699"})).await;
        }
        let is_outsider = matches!(user, User::Reader | User::Stranger);
        if is_outsider {
            self.grant(user, "write").await;
        }
        self.send(user, "POST", &format!("/issues/{issue}/labels"), json!({"labels": [label]})).await;
        if is_outsider {
            self.grant(user, "read").await;
        }
    }

    async fn refuse_pushes(&self, refuses: bool) {
        if refuses {
            let rule = json!({"rule_name": PROTECTED, "enable_push": false});
            self.send(User::Owner, "POST", "/branch_protections", rule).await;
        } else {
            let path = format!("/branch_protections/{}", PROTECTED.replace('/', "%2F"));
            self.send(User::Owner, "DELETE", &path, json!({})).await;
        }
    }
}

async fn make_database(folder: &Path) -> Vec<(&'static str, Vec<u8>)> {
    Process::piped(command(folder, "migrate")).finish().await.exits(0);
    let create =
        format!("admin user create --admin --username root --email root@example.invalid --password {PASSWORD}");
    Process::piped(command(folder, &format!("{create} --must-change-password=false"))).finish().await.exits(0);
    let read = |name| Some((name, fs::read(folder.join(name)).ok()?));
    ["data/gitea.db", "data/gitea.db-wal"].into_iter().filter_map(read).collect()
}

fn settings(folder: &Path, port: u16) -> String {
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {folder}\n\
         [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
         PUBLIC_URL_DETECTION = auto\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
         [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 60000\n\
         [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2$1$16\n\
         [api]\nMAX_RESPONSE_ITEMS = {PAGE_SIZE}\nDEFAULT_PAGING_NUM = {PAGE_SIZE}\n\
         [queue]\nTYPE = channel\n[indexer]\nISSUE_INDEXER_TYPE = db\n\
         [cron]\nENABLED = false\n[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error\n",
        folder = folder.display()
    )
}

fn command(folder: &Path, arguments: &str) -> Command {
    let program = std::env::var_os("DROVER_TEST_GITEA").expect("DROVER_TEST_GITEA, which scripts/test sets");
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", folder).current_dir(folder);
    command.arg("--config").arg(folder.join("app.ini")).args(arguments.split(' '));
    command
}

/// Sends a request, which must succeed, and returns its JSON if it has any.
async fn succeed(request: reqwest::RequestBuilder) -> Value {
    let response = within("Gitea's response", request.send()).await.expect("Gitea's response");
    let (status, url) = (response.status(), response.url().clone());
    let body = response.text().await.expect("a whole body");
    assert!(status.is_success(), "Gitea answered {url} with {status}: {body}");
    serde_json::from_str(&body).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}
