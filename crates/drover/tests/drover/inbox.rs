//! Approvals, questions and forms.

use drover_testkit::{Role, assert_holds, call, say};
use serde_json::json;

use crate::{shell, started, text};

#[tokio::test]
async fn an_edits_approval_carries_its_diff_and_covers_only_that() {
    let drover = started().await;
    drover.write("a.txt", "one\ntwo\n");
    let edit = call("edit", json!({"path": "a.txt", "old": "two", "new": "2"}));
    drover.model.on("MARK", [edit.clone(), edit, say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked["diff"], " one\n-two\n+2\n");
    drover.cli(&["inbox"]).await.exits(0).prints("Edit a.txt");
    drover.cli(&["inbox", &text(&asked["id"])[..5]]).await.exits(0).prints("+2").says("drover allow");
    drover.write("a.txt", "mine\ntwo\n");
    drover.allow(&asked).await;
    assert_holds(&drover.event(&session, "tool.finished", 1).await["output"], "changed after the user saw the diff");
    drover.cli(&["allow", text(&drover.pending().await["id"])]).await.exits(0);
    drover.finish(&session).await;
    assert_eq!(drover.read("a.txt"), "mine\n2\n");
}

#[tokio::test]
async fn the_list_names_the_task_and_the_child_and_sets_the_command_apart() {
    let drover = started().await;
    drover.model.on("MARK", [call("spawn", json!({"task": "CHILD"})), say("done")]);
    drover.model.on("CHILD", [shell(&format!("rm old.txt\n{}rm new.txt", "true\n".repeat(5)))]);
    drover.begin_with("MARK", json!({"mode": "ask", "title": "Prepare the release"})).await;
    let asked = drover.pending().await;
    let id = &text(&asked["id"])[..8];
    let listed = drover.cli(&["inbox"]).await.exits(0).stdout;
    let lines: Vec<_> = listed.lines().map(str::trim).collect();
    assert!(lines[0].starts_with(id) && lines[1].starts_with("task    Prepare the release (session"), "{listed}");
    assert!(lines[2].starts_with("child   ") && lines[3] == "│ rm old.txt", "{listed}");
    assert_eq!(lines[9], format!("This item is shortened. `drover inbox {id}` shows all of it."));
    drover.cli(&["sessions"]).await.exits(0).prints("shell: rm old.txt");
    assert!(lines[10].starts_with(&format!("answer  `drover allow {id}")), "{listed}");
}

#[tokio::test]
async fn a_denials_reason_reaches_the_model_and_the_turn_goes_on() {
    let drover = started().await;
    drover.model.on("MARK", [shell("touch ran"), say("understood")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    drover.cli(&["deny", text(&drover.pending().await["id"]), "use", "make"]).await.exits(0);
    assert_eq!(drover.finish(&session).await, "understood");
    assert_holds(drover.model.last("MARK").texts(Role::Tool)[0], "use make");
    assert_eq!(drover.event(&session, "tool.finished", 1).await["outcome"], "denied");
    assert!(!drover.work.join("ran").exists());
}

#[tokio::test]
async fn of_answers_that_race_the_first_wins() {
    let drover = started().await;
    drover.model.on("MARK", [shell("echo x >> ran"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let asked = drover.pending().await;
    let decisions = ["allow", "deny"].repeat(5);
    let answers = decisions.iter().map(|decision| drover.resolve(&asked, json!({"decision": decision})));
    let answers = futures_util::future::join_all(answers).await;
    drover.finish(&session).await;
    let resolved = drover.events(&session, "interaction.resolved").await;
    let winner = &resolved[0]["resolution"]["decision"];
    for (answer, decision) in answers.iter().zip(decisions) {
        assert_eq!(answer.status, if winner == decision { 200 } else { 409 });
    }
    assert_eq!((resolved.len(), drover.read("ran").as_str()), (1, if winner == "allow" { "x\n" } else { "" }));
}

#[tokio::test]
async fn several_questions_wait_at_once_and_answers_must_fit() {
    let drover = started().await;
    let questions = call("ask", json!({"question": "Colour?", "options": ["red", "blue"]}))
        .call("ask", json!({"question": "Name?"}));
    drover.model.on("MARK", [questions, say("done")]);
    let session = drover.begin("MARK").await;
    drover.event(&session, "interaction.opened", 2).await;
    let mut asked = drover.events(&session, "interaction.opened").await;
    asked.sort_by_key(|asked| asked["title"].to_string());
    for unfit in [
        json!({"decision": "allow"}),
        json!({"decision": "submit"}),
        json!({"decision": "submit", "content": {"answer": "green"}}),
    ] {
        assert_eq!(drover.resolve(&asked[0], unfit).await.json["code"], "unfit_answer");
    }
    drover.cli(&["answer", text(&asked[1]["id"]), "--dismiss"]).await.exits(0);
    drover.cli(&["answer", text(&asked[0]["id"]), "2"]).await.exits(0);
    drover.finish(&session).await;
    let last = drover.model.last("MARK");
    assert_eq!(last.texts(Role::Tool)[0], "blue");
    assert_holds(last.texts(Role::Tool)[1], "dismissed");
}

#[tokio::test]
async fn a_secret_answer_reaches_commands_and_nothing_else() {
    let mut drover = started().await;
    let fields = json!([{"name": "port", "type": "integer"}, {"name": "word", "secret": true}]);
    let form = call("ask", json!({"question": "Log in", "fields": fields}));
    drover.model.on("MARK", [form, say("thanks")]);
    drover.model.on("USE", [shell("echo $SECRET_WORD | tee got"), say("done")]);
    let session = drover.begin("MARK").await;
    let asked = drover.pending().await;
    drover
        .cli(&["answer", text(&asked["id"]), "port=many", "word=hunter-two"])
        .await
        .exits(2)
        .says("the answer for port is not valid");
    drover.cli(&["answer", text(&asked["id"]), "port=22", "word=hunter-two"]).await.exits(0);
    drover.finish(&session).await;
    drover.restart().await;
    drover.message(&session, "USE").await;
    drover.finish_turn(&session, 2).await;
    assert_eq!(drover.read("got"), "hunter-two\n");
    assert_holds(drover.model.last("MARK").texts(Role::Tool)[0], r#"{"port":22,"word":"$SECRET_WORD"}"#);
    assert!(!drover.stores("hunter-two") && !drover.model.last("USE").mentions("hunter-two"));
}

#[tokio::test]
async fn read_only_changes_nothing_and_reading_in_the_workspace_is_free() {
    let drover = started().await;
    drover.write("a", "a");
    let calls = [
        ("read", json!({"path": "a"})),
        ("grep", json!({"pattern": "a"})),
        ("write", json!({"path": "a", "content": "b"})),
        ("shell", json!({"command": "rm a"})),
    ];
    let results = drover.calls(json!({"mode": "read-only"}), &calls).await;
    assert_eq!(
        results.iter().map(|result| text(&result["outcome"])).collect::<Vec<_>>(),
        ["ok", "ok", "denied", "denied"]
    );
    assert_eq!(drover.read("a"), "a");
}
