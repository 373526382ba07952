//! Adding, showing, changing and removing channels, chat bots, forges, MCP servers, environments and skills.

use drover_testkit::{APP_TOKEN, BOT_TOKEN, Chat, Drover, Platform, Receiver, assert_holds, eventually, until};
use serde_json::{Value, json};

use crate::{started, text};

fn settings(drover: &Drover) -> String {
    std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings")
}

async fn secret_names(drover: &Drover) -> Vec<String> {
    let listed = drover.get("/secrets").await;
    listed["items"].as_array().expect("a page").iter().map(|secret| text(&secret["name"]).to_owned()).collect()
}

async fn entry(drover: &Drover, path: &str) -> Value {
    drover.get(&format!("/settings/{path}")).await["entry"].take()
}

async fn wait_for_status(drover: &Drover, channel: &str, status: &str) {
    let path = format!("/channels/{channel}");
    eventually(status, async || {
        (drover.attempt("GET", &path, Value::Null).await.json["status"] == status).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_channel_is_changed_in_place_and_a_new_one_of_its_name_inherits_nothing() {
    let drover = started().await;
    let receiver = Receiver::start().await;
    let address = |path: &str| format!("{}/{path}", receiver.url);
    let signing_secret = async || drover.cli(&["notify", "secret", "team"]).await.exits(0).stdout;
    let private = address("private-path");
    let add_failing = ["notify", "add", "team", "webhook", "--url", &private];

    receiver.answer_with(503);
    drover.cli(&add_failing).await.exits(0);
    let first_secret = signing_secret().await;
    drover.cli(&["notify", "mute", "team", "finished"]).await.exits(0);
    drover.cli(&["notify", "test", "team"]).await.exits(1);
    drover.cli(&add_failing).await.exits(2).says("already");
    let listed = drover.cli(&["notify"]).await.prints(&address("…")).prints("finished").stdout;
    assert!(!listed.contains("private-path") && !drover.get("/settings/notify").await.to_string().contains("private"));
    drover.cli(&["notify", "show", "team"]).await.prints(&private);

    receiver.answer_with(200);
    drover.cli(&["notify", "edit", "team", "--url", &address("new")]).await.exits(0);
    wait_for_status(&drover, "team", "idle").await;
    drover.cli(&["notify", "test", "team"]).await.exits(0);
    assert_eq!((receiver.all("/new").len(), signing_secret().await), (1, first_secret.clone()));

    drover.cli(&["notify", "remove", "team"]).await.exits(0);
    drover.cli(&["notify", "edit", "team", "--brief"]).await.exits(2).says("there is no channel team");
    drover.cli(&["notify", "add", "team", "webhook", "--url", &address("new")]).await.exits(0);
    let channel = drover.get("/channels/team").await;
    assert_eq!((text(&channel["status"]), &channel["preferences"]["muted"]), ("idle", &json!([])));
    assert_eq!(drover.get("/deliveries").await["items"], json!([]));
    assert_ne!(signing_secret().await, first_secret);
}

#[tokio::test]
async fn a_token_is_stored_replaced_and_deleted_with_its_entry_and_a_refusal_changes_nothing() {
    let drover = started().await;
    let receiver = Receiver::start().await;
    let topic = format!("{}/topic", receiver.url);
    drover
        .cli_with_input(&["notify", "add", "my phone", "ntfy", "--url", &topic, "--token"], "tk_one\r\n")
        .await
        .exits(0);
    drover.cli(&["secrets"]).await.prints("notify.my phone");

    let before = (settings(&drover), secret_names(&drover).await);
    let no_topic = ["notify", "edit", "my phone", "--url", &receiver.url, "--token"];
    drover.cli_with_input(&no_topic, "tk_two").await.exits(2).says("topic");
    drover.cli(&["notify", "edit", "my phone", "--unset", "colour"]).await.exits(2).says("no setting colour");
    let other = Receiver::start().await;
    let elsewhere = format!("{}/topic", other.url);
    drover
        .cli(&["notify", "edit", "my phone", "--url", &elsewhere])
        .await
        .exits(2)
        .says("different server")
        .says("--yes");
    assert_eq!((settings(&drover), secret_names(&drover).await), before);
    for url in [&elsewhere, &topic] {
        drover.cli(&["notify", "edit", "my phone", "--url", url, "--yes"]).await.exits(0);
    }

    drover.cli_with_input(&["notify", "edit", "my phone", "--token"], "tk_two").await.exits(0);
    drover.cli(&["notify", "test"]).await.exits(0);
    assert_eq!(receiver.all("/")[0].headers["authorization"], "Bearer tk_two");
    assert!(secret_names(&drover).await.len() == 1 && !settings(&drover).contains("tk_"));
    drover.cli(&["notify", "remove", "my phone"]).await.exits(0);
    assert!(secret_names(&drover).await.is_empty());

    // A secret that the user has named stays, and an entry that has never been valid can be removed.
    drover.cli_with_input(&["secrets", "set", "mine"], "tk_mine").await.exits(0);
    let written =
        format!("[notify.a]\nkind = \"ntfy\"\nurl = {topic:?}\ntoken_secret = \"mine\"\n[notify.b]\nkind = \"owl\"");
    drover.configure("", &written);
    drover.cli(&["notify"]).await.exits(0).says("owl");
    for name in ["a", "b"] {
        drover.cli(&["notify", "remove", name]).await.exits(0);
    }
    assert!(secret_names(&drover).await == ["mine"] && !settings(&drover).contains("[notify."));
}

#[tokio::test]
async fn a_bot_follows_its_users_roles_and_takes_them_with_it_when_it_is_removed() {
    const USER: u64 = 2;
    let drover = started().await;
    let chat = Chat::start(Platform::Slack).await;
    let add = ["bots", "add", "bot", "slack", "--base-url", &chat.url];
    drover.cli_with_input(&add, BOT_TOKEN).await.exits(2).says("two lines");
    drover.cli_with_input(&add, format!("{BOT_TOKEN}\r\n{APP_TOKEN}\r\n")).await.exits(0).says("drover pair");
    wait_for_status(&drover, "chat:bot", "ready").await;
    drover.cli(&["bots"]).await.prints("ready").prints(&drover.work.display().to_string());

    let code = drover.post("/pairing-codes", json!({"role": "owner"})).await["code"].take();
    chat.say(USER, None, &format!("/pair {}", text(&code)));
    chat.shows("You are paired").await;
    let device = drover.get("/devices").await["items"][0]["id"].take();
    drover.cli(&["devices", "edit", text(&device), "--role", "viewer"]).await.exits(0);
    chat.say(USER, None, "a task");
    chat.shows("requires the role owner").await;

    let connections = chat.room.lock().connections;
    drover.cli(&["bots", "edit", "bot", "--mode", "plan", "--worktree"]).await.exits(0);
    until("a new connection", || chat.room.lock().connections > connections).await;
    drover.cli(&["bots", "show", "bot"]).await.prints("mode = \"plan\"").prints("worktree = true");

    drover.cli(&["bots", "remove", "bot"]).await.exits(0);
    assert_eq!(drover.get("/devices").await["items"], json!([]));
    assert!(secret_names(&drover).await.is_empty());
}

#[tokio::test]
async fn forges_servers_and_environments_are_changed_one_setting_at_a_time() {
    let drover = started().await;
    let receiver = Receiver::start().await;
    drover
        .cli_with_input(&["forges", "add", "work", "gitea", "--url", &receiver.url, "--token"], "t0ken")
        .await
        .exits(0);
    drover.cli(&["forges", "watch", "work", "owner/app", "--verify", "make"]).await.exits(0);
    drover.cli(&["forges", "watch", "work", "owner/app", "--mode", "ask"]).await.exits(0);
    let watch =
        json!({"repository": "owner/app", "label": "drover", "cwd": drover.work, "verify": "make", "mode": "ask"});
    assert_eq!(entry(&drover, "forges/work").await["watch"], json!([watch]));
    drover.cli(&["forges"]).await.prints("owner/app (drover)");
    drover.cli(&["forges", "unwatch", "work", "owner/app"]).await.exits(0);
    drover.cli(&["forges", "edit", "work", "--auto-merge"]).await.exits(0);
    let forge = json!({"kind": "gitea", "url": receiver.url, "token_secret": "forges.work.token", "auto_merge": true});
    assert_eq!(entry(&drover, "forges/work").await, forge);
    drover.cli(&["forges", "remove", "work"]).await.exits(0);

    drover.cli(&["mcp", "add", "files", "-e", "KEPT=private", "-e", "GONE=2", "--", "false"]).await.exits(0);
    drover
        .cli(&["mcp", "edit", "files", "--enabled", "false", "--unset", "env.GONE", "--", "true", "-v"])
        .await
        .exits(0);
    let server = json!({"command": "true", "args": ["-v"], "env": {"KEPT": "(hidden)"}, "enabled": false});
    assert_eq!(entry(&drover, "mcp/files").await, server);
    assert_holds(&settings(&drover), "private");
    drover.cli(&["mcp"]).await.exits(0).says("files is off");

    let socket = receiver.url.replace("http", "wss");
    drover.cli_with_input(&["env", "add", "box", "--url", &socket], "t0ken").await.exits(0);
    drover.cli(&["env", "edit", "box", "--command", "--", "env"]).await.exits(0);
    assert_eq!(entry(&drover, "environments/box").await, json!({"command": ["env"]}));
    assert!(secret_names(&drover).await.is_empty());
}

#[tokio::test]
async fn only_a_skill_in_drovers_home_is_removed_and_a_link_takes_nothing_with_it() {
    let drover = started().await;
    let skill = |name: &str| format!("---\nname: {name}\ndescription: Helps\n---\nBe brief.\n");
    for name in ["copied", "linked"] {
        drover.write(&format!("library/{name}/SKILL.md"), skill(name));
    }
    drover.write(".agents/skills/local/SKILL.md", skill("local"));
    drover.cli(&["skills", "add", "./library/copied"]).await.exits(0);
    let installed = drover.home.join("skills");
    std::os::unix::fs::symlink(drover.work.join("library/linked"), installed.join("other-name")).unwrap();

    for name in ["copied", "linked"] {
        drover.cli(&["skills", "remove", name]).await.exits(0);
        assert_eq!(drover.read(&format!("library/{name}/SKILL.md")), skill(name));
    }
    assert_eq!(std::fs::read_dir(&installed).unwrap().count(), 0);
    drover.cli(&["skills", "remove", "local"]).await.exits(1).says(".agents/skills/local");
    let outside = drover.work.join("library/copied").display().to_string();
    drover.cli(&["skills", "remove", &outside]).await.exits(2).says("there is no skill");

    // The skill `shared` is the user's, and the folder of that name in Drover's home holds another skill.
    let shared = drover.home.with_file_name(".agents").join("skills");
    for (folder, name) in [(shared.join("shared"), "shared"), (installed.join("shared"), "mine")] {
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("SKILL.md"), skill(name)).unwrap();
    }
    drover.cli(&["skills", "remove", "shared"]).await.says("yourself");
    drover.cli(&["skills", "remove", "mine"]).await.exits(0);

    std::fs::remove_dir(&installed).unwrap();
    std::os::unix::fs::symlink(&shared, &installed).unwrap();
    drover.cli(&["skills", "remove", "shared"]).await.says("is a link");
    assert!(shared.join("shared/SKILL.md").exists());
}
