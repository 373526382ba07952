//! Telegram and Slack. Every test runs on both.

use drover_testkit::{
    APP_TOKEN, BOT_TOKEN, Chat, Drover, Gate, PROVIDER_KEY, Platform, Reply, Role, assert_holds, call, eventually, say,
    until,
};
use serde_json::json;

use crate::{installed, machines::repository, shell, text};

pub const OWNER: u64 = 1;
const STRANGER: u64 = 2;

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn telegram() { super::$test(super::Platform::Telegram).await }
            #[tokio::test]
            async fn slack() { super::$test(super::Platform::Slack).await }
        }
    )*};
}

on_both!(
    a_task_is_approved_by_button_after_a_crash,
    a_reply_streams_within_the_limits_and_stays_text,
    questions_are_answered_here_or_elsewhere_and_secrets_only_elsewhere,
    text_answers_only_the_question_that_its_writer_saw,
    only_listed_and_paired_users_are_heard,
    commands_steer_stop_and_start_anew_and_threads_are_apart,
    the_connection_follows_the_settings_and_shows_in_health,
    a_change_is_merged_by_the_button_of_its_latest_card_only
);

pub fn declaration(drover: &Drover, chat: &Chat, users: &[u64]) -> String {
    let app = if chat.platform == Platform::Slack { "app_token_secret = \"app\"" } else { "" };
    let users: Vec<_> = users.iter().map(|user| chat.user(*user)).collect();
    format!(
        "[chat.bot]\nkind = \"{:?}\"\nbase_url = {:?}\ntoken_secret = \"bot\"\n{app}\nusers = {users:?}\ncwd = {:?}\nmode = \"ask\"",
        chat.platform, chat.url, drover.work
    )
}

pub async fn set_secret(drover: &Drover, name: &str, value: &str) {
    assert_eq!(drover.attempt("PUT", &format!("/secrets/{name}"), json!({"value": value})).await.status, 200);
}

pub async fn connected(platform: Platform) -> (Drover, Chat) {
    connected_with(platform, |declared| declared).await
}

/// The same, with a bot whose settings `change` has changed.
async fn connected_with(platform: Platform, change: fn(String) -> String) -> (Drover, Chat) {
    let (mut drover, chat) = (installed().await, Chat::start(platform).await);
    drover.configure(
        "titles = false\nserver.public_url = \"https://drover.example\"",
        &change(declaration(&drover, &chat, &[OWNER])),
    );
    drover.start().await;
    set_secret(&drover, "bot", BOT_TOKEN).await;
    set_secret(&drover, "app", APP_TOKEN).await;
    standing(&drover, "ready").await;
    (drover, chat)
}

async fn standing(drover: &Drover, status: &str) -> serde_json::Value {
    eventually(status, async || {
        Some(drover.get("/channels/chat:bot").await).filter(|channel| channel["status"] == status)
    })
    .await
}

async fn session_count(drover: &Drover) -> usize {
    drover.get("/sessions").await["items"].as_array().expect("a page").len()
}

async fn a_task_is_approved_by_button_after_a_crash(platform: Platform) {
    let (mut drover, chat) = connected(platform).await;
    drover.model.on("MARK", [shell("echo x >> ran"), say("The answer is 42.")]);
    let task = chat.say(OWNER, None, "MARK <b> & all");
    let card = chat.shows("echo x >> ran").await;
    let connections = chat.room.lock().connections;
    drover.restart().await;
    until("a new connection", || chat.room.lock().connections > connections).await;
    let press = chat.press(OWNER, &card, "Allow");

    chat.shows("The answer is 42.").await;
    assert_eq!(chat.shows("Allowed").await.buttons, []);
    chat.repeat(task).await;
    chat.repeat(press).await;
    chat.say(OWNER, None, "/status");
    assert_holds(&chat.shows("idle, in turn 1").await.text, "https://drover.example/#/sessions/");
    assert_eq!(
        drover.model.last("MARK").texts(Role::User).iter().filter(|text| text.contains("MARK <b> & all")).count(),
        1
    );
    assert_eq!((drover.read("ran"), session_count(&drover).await), ("x\n".into(), 1));
    assert_eq!(chat.room.lock().whispers, ["Allowed"]);
}

async fn a_reply_streams_within_the_limits_and_stays_text(platform: Platform) {
    let ((drover, chat), gate) = (connected(platform).await, Gate::new());
    let markup = "<a href=\"tg://user?id=5\">you</a> <!channel> <@U9> &amp; @everyone";
    let rest = format!(" {markup} {PROVIDER_KEY} **bold**\n```\n{}```\nThe end.", "😀 a <line>\n".repeat(500));
    drover.model.on("MARK", [say("To begin").wait(&gate).say(rest)]);
    chat.room.lock().throttle = Some(2);
    chat.say(OWNER, None, "MARK");
    assert_eq!(chat.shows("To begin").await.text, "To begin");
    gate.open();
    chat.shows("The end.").await;

    let room = chat.room.lock();
    let whole: String = room.messages.iter().map(|message| message.text.replace('\u{2060}', "")).collect();
    assert_eq!(whole, format!("To begin {markup} [secret] bold\n{}\nThe end.", "😀 a <line>\n".repeat(500).trim_end()));
    assert_eq!((room.messages.len(), room.too_early), (2, 0));
}

async fn questions_are_answered_here_or_elsewhere_and_secrets_only_elsewhere(platform: Platform) {
    let (drover, chat) = connected(platform).await;
    let secret = json!({"question": "Your token?", "fields": [{"name": "token", "secret": true}]});
    let questions =
        [json!({"question": "Which colour?", "options": ["red", "blue"]}), json!({"question": "Why so?"}), secret];
    let long = shell(&format!("touch {}", "long/".repeat(900)));
    drover.model.on("MARK", questions.into_iter().map(|question| call("ask", question)).chain([long, say("done")]));
    chat.say(OWNER, None, "MARK");
    chat.press(OWNER, &chat.shows("Which colour?").await, "blue");
    chat.shows("Why so?").await;
    chat.say(OWNER, None, "because");
    chat.say(OWNER, None, "AND-MORE");

    let card = chat.shows("must not be typed in a chat").await;
    chat.say(OWNER, None, "/new");
    chat.shows("starts a new session").await;
    chat.say(OWNER, None, "hunter2");
    chat.shows("not sent to the agent").await;
    let asked = drover.pending().await;
    assert_holds(&card.text, &format!("https://drover.example/#/inbox/{}", text(&asked["id"])));
    drover.resolve(&asked, json!({"decision": "dismiss"})).await;
    assert_eq!(chat.shows("Dismissed").await.id, card.id);
    chat.press(OWNER, &card, "Dismiss");
    chat.whispers("out of date: it was already dismissed").await;

    let is_kept = drover.stores("AND-MORE")
        || chat.room.lock().messages.iter().filter(|message| message.text.contains("not sent to the agent")).count()
            == 2;
    assert!(is_kept, "the second message is lost");
    let card = chat.shows("too long to show").await;
    assert_eq!(card.buttons.len(), 1);
    chat.press(OWNER, &card, "Deny");
    chat.shows("done").await;
    let results = drover.model.last("MARK").texts(Role::Tool).join("|");
    assert!(results.contains("blue") && results.contains("because") && !drover.stores("hunter2"), "{results}");
}

async fn text_answers_only_the_question_that_its_writer_saw(platform: Platform) {
    let (drover, chat) = connected(platform).await;
    let ask = |question| call("ask", json!({"question": question}));
    let both = ask("Left?").call("ask", json!({"question": "Right?"}));
    drover.model.on("MARK", [ask("First?"), ask("Second?"), ask("Third?"), both, say("done")]);
    chat.say(OWNER, None, "MARK");
    chat.shows("First?").await;
    drover.resolve(&drover.pending().await, json!({"decision": "submit", "content": {"answer": "one"}})).await;
    chat.shows("Second?").await;
    chat.say(OWNER, None, "LATE");
    chat.shows("already answered elsewhere").await;

    // The platform holds the next card back, so that its question waits before anyone can see it.
    chat.room.lock().throttle = Some(4);
    chat.say(OWNER, None, "two");
    eventually("the third question", async || (drover.pending().await["title"] == "Third?").then_some(())).await;
    chat.say(OWNER, None, "EARLY");
    chat.shows("before the question was shown").await;
    chat.shows("Third?").await;
    chat.say(OWNER, None, "three");

    let (left, _) = (chat.shows("Left?").await, chat.shows("Right?").await);
    chat.say(OWNER, None, "UNCLEAR");
    let labels = chat.shows("which question it answers").await.text;
    let label = |title| labels.lines().find_map(|line| line.strip_suffix(title)).expect("a label");
    match platform {
        Platform::Telegram => chat.reply(OWNER, &left, "four"),
        Platform::Slack => drop(chat.say(OWNER, None, &format!("{} four", label(": Left?")))),
    }
    chat.say(OWNER, None, &format!("{} AGAIN", label(": Left?")));
    chat.say(OWNER, None, &format!("{} five", label(": Right?")));
    chat.shows("done").await;
    assert_eq!(drover.model.last("MARK").texts(Role::Tool), ["one", "two", "three", "four", "five"]);
}

async fn only_listed_and_paired_users_are_heard(platform: Platform) {
    let (drover, chat) = connected(platform).await;
    drover.model.on("MARK", [shell("touch one"), shell("touch two")]);
    (0..6).for_each(|_| drop(chat.say(STRANGER, None, "/pair 000000")));
    chat.say(STRANGER, None, "UNHEARD");
    chat.say(OWNER, None, "MARK");
    let card = chat.shows("touch one").await;
    chat.press(STRANGER, &card, "Allow");
    chat.whispers("do not have permission to answer").await;
    assert_eq!(drover.pending().await["body"], "touch one");

    let code = drover.post("/pairing-codes", json!({"role": "approver"})).await["code"].take();
    chat.say(STRANGER, None, &format!("/pair {}", text(&code)));
    chat.shows("You are paired").await;
    chat.say(STRANGER, None, "UNHEARD");
    chat.shows("requires the role owner").await;
    chat.press(STRANGER, &card, "Allow");
    let card = chat.shows("touch two").await;

    let device = drover.get("/devices").await["items"][0]["id"].take();
    drover.cli(&["devices", "revoke", text(&device)]).await.exits(0);
    let connections = chat.room.lock().connections;
    drover.configure("", &declaration(&drover, &chat, &[]));
    until("a new connection", || chat.room.lock().connections > connections).await;
    chat.press(STRANGER, &card, "Allow");
    chat.press(OWNER, &card, "Allow");
    until("both refusals", || {
        chat.room.lock().whispers.iter().filter(|text| text.contains("do not have permission")).count() == 3
    })
    .await;
    assert_eq!(drover.pending().await["body"], "touch two");
    assert!(!drover.stores("UNHEARD"));
}

async fn commands_steer_stop_and_start_anew_and_threads_are_apart(platform: Platform) {
    let ((drover, chat), gate) = (connected(platform).await, Gate::new());
    drover.model.on("FIRST", [Reply::new().wait(&gate).call("glob", json!({"pattern": "*"}))]);
    drover.model.on("STEERED", [say("working").stall()]);
    drover.model.on("SECOND", [say("anew")]);
    drover.model.on("THREAD", [Reply::status(400, r#"{"error": {"message": "no such luck"}}"#)]);
    chat.say(OWNER, None, "FIRST");
    gate.reached(1).await;
    chat.say(OWNER, None, "STEERED");
    chat.say(OWNER, None, "/status");
    chat.shows("running, in turn 1").await;
    gate.open();
    chat.shows("working").await;
    chat.say(OWNER, None, "/stop");
    chat.shows("Stopped.").await;

    chat.say(OWNER, None, "/new");
    chat.say(OWNER, None, "SECOND");
    chat.say(OWNER, Some(5), "THREAD");
    assert_eq!((chat.shows("anew").await.thread, chat.shows("no such luck").await.thread), (None, Some(5)));
    assert!(!drover.model.last("SECOND").mentions("FIRST"));
    assert_eq!(session_count(&drover).await, 3);
}

async fn the_connection_follows_the_settings_and_shows_in_health(platform: Platform) {
    let (drover, chat) = connected(platform).await;
    let connections = chat.room.lock().connections;
    chat.room.lock().hang_up = true;
    until("a new connection", || chat.room.lock().connections > connections).await;
    standing(&drover, "ready").await;

    set_secret(&drover, "bot", "1:wrong-token").await;
    let error = standing(&drover, "failed").await["error"].take();
    assert_holds(&error, if platform == Platform::Slack { "invalid_auth" } else { "401: Unauthorized" });
    drover.cli(&["status"]).await.says("chat:bot: ");
    set_secret(&drover, "bot", BOT_TOKEN).await;
    standing(&drover, "ready").await;
    chat.room.lock().is_blocked = true;
    chat.say(OWNER, None, "/help");
    assert_holds(&standing(&drover, "failed").await["error"], "cannot post");
    chat.room.lock().is_blocked = false;
    chat.say(OWNER, None, "/help");
    chat.shows("/stop interrupts").await;
    standing(&drover, "ready").await;
}

async fn a_change_is_merged_by_the_button_of_its_latest_card_only(platform: Platform) {
    let (drover, chat) =
        connected_with(platform, |declared| declared.replace("mode = \"ask\"", "worktree = true")).await;
    repository(&drover);
    drover.model.on("MARK", [shell("echo 1 > one"), say("Made one."), shell("echo 2 > two"), say("Made two.")]);
    chat.say(OWNER, None, "MARK");
    let first = chat.shows("1 file, +1 -0").await;
    assert_holds(&first.text, "Ready for review");
    chat.press(STRANGER, &first, "Merge");
    chat.whispers("Only an owner").await;
    if platform == Platform::Telegram {
        chat.say(OWNER, None, "/new");
        chat.reply(OWNER, &first, "and another");
    } else {
        chat.say(OWNER, None, "and another");
    }
    let second = chat.shows("2 files, +2 -0").await;
    chat.press(OWNER, &first, "Merge");
    chat.whispers("its files have changed").await;
    chat.press(OWNER, &second, "Discard");
    let question = chat.shows("and all its work?").await;
    assert_eq!(drover.read("one"), "");

    chat.press(OWNER, &second, "Merge");
    assert_eq!(chat.shows("Merged").await.buttons, []);
    assert_eq!([drover.read("one"), drover.read("two")], ["1\n", "2\n"]);
    chat.press(OWNER, &question, "Yes, discard it");
    chat.whispers("already merged").await;

    drover.model.on("NEXT", [shell("echo 3 > three; echo 3 >> one"), say("Made three.")]);
    chat.say(OWNER, None, "NEXT");
    chat.shows("2 files, +2 -0 · no checks\nTask: NEXT").await;
    assert_eq!(drover.read("three"), "", "the next task is done in a worktree too");
}
