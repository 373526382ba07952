//! Notifications.

use std::process::Command;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use drover_testkit::{
    Drover, Gate, PROVIDER_KEY, Process, Received, Receiver, Reply, assert_holds, call, eventually, say,
};
use serde_json::{Value, json};

use crate::{
    chat::set_secret,
    complete, installed,
    machines::{Machine, beside, by_hand, repository},
    new_key, shell, text,
};

pub const AT_ONCE: &str = "notifications.burst_seconds = 0";

/// With a webhook `hook`. In `rest`, `URL` stands for the receiver's.
pub async fn notifying(top: &str, rest: &str) -> (Drover, Receiver) {
    let (mut drover, receiver) = (installed().await, Receiver::start().await);
    let rest = format!("[notify.hook]\nkind = \"webhook\"\nurl = \"URL/hook\"\n{rest}").replace("URL", &receiver.url);
    drover.configure(&top.replace("URL", &receiver.url), &rest);
    drover.env.insert("PATH".into(), format!("{}:/usr/bin:/bin", beside(&drover, "bin").display()));
    drover.start().await;
    (drover, receiver)
}

pub fn notifications(receiver: &Receiver) -> Vec<Value> {
    receiver
        .all("/hook")
        .iter()
        .flat_map(|request| request.json["data"]["notifications"].as_array().expect("a list").clone())
        .collect()
}

async fn told(receiver: &Receiver, category: &str) -> Value {
    eventually(category, async || notifications(receiver).into_iter().find(|one| one["category"] == category)).await
}

/// Waits until a channel's deliveries have these statuses, the latest first.
pub async fn delivered(drover: &Drover, channel: &str, statuses: &[&str]) -> Vec<Value> {
    eventually(&format!("{statuses:?} in {channel}"), async || {
        let items = drover.get(&format!("/deliveries?channel={channel}")).await["items"].as_array()?.clone();
        items.iter().map(|item| text(&item["status"])).eq(statuses.iter().copied()).then_some(items)
    })
    .await
}

async fn python(check: &str, request: Value) -> Value {
    let mut python = Command::new(std::env::var("DROVER_TEST_PYTHON").expect("DROVER_TEST_PYTHON, from scripts/test"));
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drover/notify.py"), check]).env_clear();
    let mut python = Process::piped(python);
    python.send(request.to_string());
    python.close_input();
    serde_json::from_str(&python.finish().await.exits(0).stdout).expect("JSON")
}

fn with_key(request: Received, key: &str) -> Value {
    json!({"headers": request.headers, "body": request.body.to_vec(), "key": key})
}

#[tokio::test]
async fn each_category_is_told_once_with_its_link_and_no_secret() {
    let top = format!("{AT_ONCE}\nserver.public_url = \"https://drover.example/\"");
    let (drover, receiver) = notifying(&top, "").await;
    drover.model.on("ASKS", [shell("touch it"), say(format!("used {PROVIDER_KEY}"))]);
    let session = drover.begin_with("ASKS", json!({"mode": "ask"})).await;
    let (asked, needed) = (drover.pending().await, told(&receiver, "needs_you").await);
    assert_eq!((&needed["session_id"], &needed["interaction_id"]), (&json!(session), &asked["id"]));
    assert_eq!(needed["link"], format!("https://drover.example/#/inbox/{}", text(&asked["id"])));
    drover.allow(&asked).await;
    let finished = told(&receiver, "finished").await;
    assert_eq!((text(&finished["title"]), text(&finished["body"])), ("Finished: test", "used [secret]"));
    drover.post(&format!("/sessions/{session}/fork"), json!({})).await;

    drover.model.on("FAILS", [Reply::status(400, r#"{"error": {"message": "no luck"}}"#)]);
    let failing = drover.begin("FAILS").await;
    drover.event(&failing, "turn.finished", 1).await;
    drover.message(&failing, "FAILS").await;
    drover.event(&failing, "turn.finished", 2).await;
    let schedule = drover
        .post("/schedules", json!({"every_seconds": 9999, "prompt": "FAILS", "session": {"cwd": drover.work}}))
        .await;
    drover.post(&format!("/schedules/{}/runs", text(&schedule["id"])), json!({})).await;
    assert_eq!(told(&receiver, "schedule_failed").await["title"], "Schedule failed: FAILS");

    let key = new_key(&drover, &["poor", "--tokens", "0"]).await;
    for _ in 0..2 {
        assert_eq!(complete(&drover, &key, "chat/m").await.status, 429);
    }
    let machine = Machine::by_command(&drover);
    std::fs::write(machine.home.join("down"), "").unwrap();
    drover.post("/environments", machine.declaration.clone()).await;
    drover.post("/environments/box/test", json!({})).await;
    assert_holds(&told(&receiver, "environment_down").await["body"], "no route");
    let categories: Vec<_> = notifications(&receiver).iter().map(|one| text(&one["category"]).to_owned()).collect();
    assert_eq!(
        categories,
        ["needs_you", "finished", "failed", "schedule_failed", "budget_reached", "environment_down"]
    );
}

#[tokio::test]
async fn a_childs_end_is_not_told_and_a_spent_budget_is() {
    let (drover, receiver) = notifying(&format!("{AT_ONCE}\nbudgets.session.tokens = 20"), "").await;
    drover.model.on("PARENT", [call("spawn", json!({"task": "CHILD"})), say("done")]);
    drover.model.on("CHILD", [say("from below")]);
    drover.begin("PARENT").await;
    assert_eq!(told(&receiver, "budget_reached").await["interaction_id"], drover.pending().await["id"]);
    assert_eq!(notifications(&receiver).len(), 1);
}

#[tokio::test]
async fn a_message_is_retried_across_a_crash_and_a_dead_channel_delays_no_other() {
    let (mut drover, receiver) = notifying(AT_ONCE, "[notify.dead]\nkind = \"webhook\"\nurl = \"URL/hang\"").await;
    receiver.answer_with(503);
    drover.model.on("MARK", [say("done")]);
    drover.begin("MARK").await;
    let first = receiver.nth("/hook", 1).await;
    receiver.nth("/hook", 2).await;
    assert_eq!(delivered(&drover, "hook", &["pending"]).await[0]["error"], "it answered 503 Service Unavailable");
    drover.cli(&["doctor"]).await.prints("hook: it answered 503");
    drover.crash().await;
    receiver.answer_with(204);
    drover.start().await;

    delivered(&drover, "hook", &["sent"]).await;
    delivered(&drover, "dead", &["pending"]).await;
    assert!(
        receiver
            .all("/hook")
            .iter()
            .all(|again| again.headers["webhook-id"] == first.headers["webhook-id"] && again.body == first.body)
    );
    drover.cli(&["notify", "log", "hook"]).await.exits(0).prints("sent").prints("Finished: test");
    receiver.answer_with(410);
    drover.cli(&["notify", "test", "hook"]).await.exits(1).prints("410 Gone");
    drover.cli(&["notify", "test", "nothing"]).await.says("there is no channel nothing");
}

#[tokio::test]
async fn quiet_hours_hold_and_merge_and_what_is_muted_or_answered_is_left_out() {
    let (drover, receiver) = notifying(AT_ONCE, "").await;
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let hours = format!("{:02}:00-{:02}:00", hour % 24, (hour + 2) % 24);
    drover.cli(&["notify", "quiet", "hook", &hours, "--timezone", "UTC"]).await.exits(0).prints(&hours);
    drover.cli(&["notify", "quiet", "hook", "25:00-7:00"]).await.says("\"25:00\" is not a valid time of day");
    drover.cli(&["notify", "mute", "hook", "finished"]).await.exits(0);
    drover.model.on("MARK", [shell("touch it"), say("done")]);
    let answered = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    drover.allow(&drover.pending().await).await;
    drover.finish(&answered).await;
    for _ in 0..2 {
        drover.begin_with("MARK", json!({"mode": "ask"})).await;
    }
    delivered(&drover, "hook", &["pending"; 3]).await;
    assert!(receiver.all("/hook").is_empty());

    drover.cli(&["notify", "quiet", "hook", "off"]).await.exits(0);
    delivered(&drover, "hook", &["sent", "sent", "dropped"]).await;
    let titles: Vec<_> = receiver.all("/hook").iter().map(|request| request.json["data"]["title"].clone()).collect();
    assert_eq!(titles, ["2 updates, 2 waiting for you"]);
    drover.attempt("DELETE", &format!("/sessions/{answered}"), json!({})).await;
    delivered(&drover, "hook", &["sent", "sent"]).await;
}

#[tokio::test]
async fn a_watcher_gets_no_pop_up_but_a_reminder() {
    let top = format!("{AT_ONCE}\nnotifications.remind_seconds = 1");
    let (drover, receiver) = notifying(
        &top,
        "[notify.phone]\nkind = \"ntfy\"\nurl = \"URL/ntfy/mine\"\ntoken_secret = \"ntfy\"\nbrief = true",
    )
    .await;
    set_secret(&drover, "ntfy", "tk_of_the_test").await;
    let gate = Gate::new();
    drover.model.on("MARK", [shell("touch it").after(&gate), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let _watching = drover.follow(&session).await;
    gate.open();
    let (asked, reminder) = (drover.pending().await, receiver.nth("/ntfy/", 1).await);
    let link = format!("{}/#/inbox/{}", drover.url(), text(&asked["id"]));
    assert_eq!(
        reminder.json,
        json!({"topic": "mine", "title": "Needs you", "message": link, "click": link, "priority": 4})
    );
    assert_eq!(reminder.headers["authorization"], "Bearer tk_of_the_test");
    let sent = &delivered(&drover, "phone", &["sent"]).await[0];
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert!(time(&sent["due_at"]) >= time(&sent["notification"]["at"]) + 1000);

    drover.allow(&asked).await;
    told(&receiver, "finished").await;
    delivered(&drover, "phone", &["sent"]).await;
}

#[tokio::test]
async fn what_a_watcher_has_seen_is_not_told_after_a_restart_and_a_channel_that_goes_takes_its_news() {
    let (mut drover, receiver) = notifying(AT_ONCE, "[notify.phone]\nkind = \"ntfy\"\nurl = \"URL/mine\"").await;
    drover.cli(&["notify", "mute", "hook", "finished"]).await.exits(0);
    drover.model.on("MARK", [say("done")]);
    drover.model.on("LATER", [say("later")]);
    drover.cli(&["run", "MARK"]).await.exits(0);
    eventually("the position to be saved", async || {
        let store = rusqlite::Connection::open(drover.home.join("drover.db")).ok()?;
        store.query_one("SELECT 1 FROM memos WHERE scope = 'positions' AND value <> '0'", [], |_| Ok(())).ok()
    })
    .await;
    drover.restart().await;
    drover.begin("LATER").await;
    assert_eq!(receiver.nth("/", 1).await.json["message"], "later");
    delivered(&drover, "phone", &["sent"]).await;
    drover.configure("", "");
    delivered(&drover, "phone", &[]).await;
}

#[tokio::test]
async fn a_desktop_gets_text_and_no_key() {
    let (drover, _receiver) = notifying(AT_ONCE, "[notify.desk]\nkind = \"desktop\"").await;
    let script = format!("#!/bin/sh\n(printf '%s|' \"$@\"; env) > {}/shown\n", drover.work.display());
    drover.write("../bin/script", script);
    by_hand(&drover, "cp ../bin/script ../bin/notify-send; chmod +x ../bin/notify-send");
    drover.model.on("MARK", [say("-u <b>$(id)</b> \\n")]);
    drover.begin("MARK").await;
    delivered(&drover, "desk", &["sent"]).await;
    assert_holds(&drover.read("shown"), "--|Finished: test|-u &lt;b&gt;$(id)&lt;/b&gt; \\\\n\nhttp://");
    assert!(!drover.read("shown").contains(PROVIDER_KEY));
}

#[tokio::test]
#[ignore = "needs the Standard Webhooks library, which scripts/test installs"]
async fn the_official_library_accepts_both_kinds_of_secret() {
    let (drover, receiver) =
        notifying("", "[notify.own]\nkind = \"webhook\"\nurl = \"URL/own?a=b\"\nsigning_secret = \"given\"").await;
    drover.cli(&["notify", "test", "own"]).await.exits(1).prints("run `drover secrets set given`");
    let given = "whsec_c2lnbmluZyBzZWNyZXQgb2YgdGhlIHRlc3Q=";
    set_secret(&drover, "given", given).await;
    drover.cli(&["notify", "test"]).await.exits(0);
    let made = drover.cli(&["notify", "secret", "hook"]).await.exits(0).stdout;
    for (path, key) in [("/hook", made.trim()), ("/own", given)] {
        assert_eq!(
            python("webhook", with_key(receiver.nth(path, 1).await, key)).await["data"]["title"],
            "A test from Drover"
        );
    }
    drover.cli(&["notify", "secret", "own"]).await.exits(1);
}

#[tokio::test]
#[ignore = "needs http_ece, which scripts/test installs"]
async fn a_device_gets_web_push_that_another_library_decrypts() {
    let top = format!("{AT_ONCE}\nnotifications.push_origins = [\"URL\"]\nserver.public_url = \"https://drover.lan\"");
    let (drover, receiver) = notifying(&top, "").await;
    // Like Apple's, this service refuses a contact whose host does not resolve.
    const BAD_TOKEN: (u16, &str) = (403, r#"{"reason":"BadJwtToken"}"#);
    receiver.answer_by(|request| {
        let claims = request.headers.get("authorization").and_then(|header| header.split('.').nth(1));
        let claims = BASE64_URL_SAFE_NO_PAD.decode(claims.unwrap_or_default()).expect("base 64");
        if String::from_utf8_lossy(&claims).contains("drover.lan") { BAD_TOKEN } else { (201, "") }
    });
    let code = drover.post("/pairing-codes", json!({"role": "viewer"})).await["code"].take();
    let token = drover.post("/pair", json!({"code": code, "name": "phone"})).await["token"].take();
    let ask = async |method, path: &str, body: Value| {
        drover.send(drover.request(method, &format!("/api/v1{path}")).bearer_auth(text(&token)).json(&body)).await
    };
    let (keys, endpoint, other) =
        (python("keys", json!({})).await, format!("{}/push", receiver.url), Receiver::start().await);
    ask("PUT", "/push", json!({"endpoint": other.url, "keys": keys})).await.refuses(
        422,
        "bad_subscription",
        "not a known push service",
    );
    ask("PUT", "/push", json!({"endpoint": endpoint, "keys": {"p256dh": "AA", "auth": "AA"}})).await.refuses(
        422,
        "bad_subscription",
        "keys",
    );
    let channel = ask("PUT", "/push", json!({"endpoint": endpoint, "expirationTime": null, "keys": keys})).await.json;
    assert_eq!(
        ask("PUT", "/channels/me/preferences", json!({"muted": ["failed"]})).await.json["name"],
        channel["name"]
    );
    assert_eq!(ask("PUT", "/channels/hook/preferences", json!({})).await.status, 403);
    assert_eq!(ask("POST", "/channels/me/test", json!({})).await.json["status"], "sent");

    drover.model.on("MARK", [say("\"é".repeat(5000))]);
    let session = drover.begin("MARK").await;
    let (pushed, key) =
        (receiver.nth("/push", 3).await, ask("GET", "/push", json!({})).await.json["public_key"].take());
    assert_eq!(pushed.headers["authorization"], receiver.nth("/push", 2).await.headers["authorization"]);
    assert!(pushed.body.len() <= 4096);
    let content = python("push", with_key(pushed, text(&key))).await;
    assert_eq!((text(&content["title"]), text(&content["aud"])), ("Finished: test", &*receiver.url));
    assert_holds(&content["url"], &format!("/#/sessions/{session}"));

    delivered(&drover, text(&channel["name"]), &["sent", "sent"]).await;
    receiver.answer_by(|_| BAD_TOKEN);
    let refused = ask("POST", "/channels/me/test", json!({})).await.json;
    assert_eq!(refused["error"], "it answered 403 Forbidden: BadJwtToken");
    receiver.answer_with(410);
    drover.begin("MARK").await;
    eventually("the subscription to go", async || {
        (ask("GET", "/channels/me", json!({})).await.status == 404).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_change_is_told_once_with_its_size_and_checks_and_a_check_that_changes_nothing_is_not() {
    let (drover, receiver) = notifying(AT_ONCE, "").await;
    repository(&drover);
    drover.model.on("MARK", [shell("echo 1 > made"), say(format!("used {PROVIDER_KEY}")), say("Now in your folder.")]);
    drover.cli(&["run", "--worktree", "--verify", "true", "MARK"]).await.exits(0);
    let ready = told(&receiver, "finished").await;
    assert_eq!(ready["body"], "1 file, +1 -0 · checks: 1 passed\nTask: MARK\nAnswer: used [secret]");
    assert!(text(&ready["title"]).starts_with("Ready for review: ") && text(&ready["link"]).ends_with("/review"));

    for words in [&["check"][..], &["merge"], &["run", "--continue", "more"]] {
        drover.cli(words).await.exits(0);
    }
    let latest = delivered(&drover, "hook", &["sent", "sent"]).await;
    assert_eq!(latest[0]["notification"]["body"], "Now in your folder.");
}

#[tokio::test]
async fn commands_that_change_preferences_at_the_same_time_lose_none() {
    let (drover, _receiver) = notifying("", "").await;
    let mute = async |category| drover.cli(&["notify", "mute", "hook", category]).await.exits(0);
    let quiet = drover.cli(&["notify", "quiet", "hook", "22:00-07:00"]);
    tokio::join!(mute("finished"), mute("failed"), mute("needs-you"), quiet);
    let preferences = drover.get("/channels/hook").await["preferences"].take();
    assert_eq!((preferences["muted"].as_array().unwrap().len(), text(&preferences["quiet"]["from"])), (3, "22:00"));
}
