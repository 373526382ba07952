//! Steering, interrupting, naming, finding, moving and deleting sessions.

use drover_testkit::{Gate, Reply, Role, assert_holds, call, eventually, is_alive, say, until};
use serde_json::{Value, json};

use crate::{HOLD, PNG, shell, started, text};

#[tokio::test]
async fn a_message_steers_the_running_turn_and_a_queued_one_waits_for_the_next() {
    let (mut drover, gate) = (started().await, Gate::new());
    drover.model.on("FIRST", [shell("true").after(&gate)]);
    drover.model.on("STEER", [say("steered")]);
    drover.model.on("LATER", [say("later")]);
    let session = drover.begin("FIRST").await;
    gate.reached(1).await;
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "LATER", "queue": true})).await;
    drover.message(&session, "STEER").await;
    drover.restart().await;
    gate.open();
    assert_eq!([drover.finish(&session).await, drover.finish_turn(&session, 2).await], ["steered", "later"]);
    assert_eq!(drover.model.last("LATER").texts(Role::User), ["FIRST", "STEER", "LATER"]);
}

#[tokio::test]
async fn an_interrupt_ends_the_whole_process_tree_and_every_call_gets_a_result() {
    let drover = started().await;
    let escape = format!("echo begun; (setsid sh -c 'trap \"\" TERM HUP; echo $$ > pid; {HOLD}' &); {HOLD}");
    drover.model.on("MARK", [shell(&escape).call("shell", json!({"command": "touch second"}))]);
    drover.model.on("NEXT", [say("fine")]);
    let session = drover.begin("MARK").await;
    let pid = drover.pid_in("pid").await;
    drover.cli(&["sessions", "interrupt", &session[..6]]).await.exits(0);
    assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "interrupted");
    assert!(!is_alive(pid) && !drover.work.join("second").exists());
    drover.message(&session, "NEXT").await;
    drover.finish_turn(&session, 2).await;
    let last = drover.model.last("NEXT");
    assert_holds(last.texts(Role::Tool)[0], "begun");
    assert_holds(last.texts(Role::Tool)[1], "before this call ran");
}

#[tokio::test]
async fn an_interrupt_keeps_the_text_so_far_and_withdraws_what_was_asked() {
    let drover = started().await;
    drover.model.on("TALK", [say("so far").stall()]);
    let session = drover.begin("TALK").await;
    drover.follow(&session).await.find(|update| update["type"] == "delta").await;
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&session, "turn.finished", 1).await["text"], "so far");

    drover.model.on("ASK", [call("ask", json!({"question": "Why?"}))]);
    let session = drover.begin("ASK").await;
    let asked = drover.pending().await;
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["status"], "waiting");
    assert_eq!(drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await["status"], "idle");
    drover.resolve(&asked, json!({"decision": "dismiss"})).await.refuses(409, "already_resolved", "withdrawn");
}

#[tokio::test]
async fn titles_come_from_the_model_one_at_a_time_and_never_replace_the_users() {
    let (drover, gate) = (started().await, Gate::new());
    drover.model.on("MARK", [say("done")]);
    let titles = [say("\"A fine title\"\nand more").after(&gate), Reply::status(422, "{}"), say("Another")];
    drover.model.on_aside("MARK", Reply::in_turn(titles));
    let session = drover.begin_with("MARK the spot\nplease", json!({"title": null})).await;
    let (path, again) = (format!("/sessions/{session}"), format!("/sessions/{session}/title"));
    drover.finish(&session).await;
    gate.reached(1).await;
    assert_eq!(drover.post(&again, json!({})).await["title"], "MARK the spot");
    gate.open();
    assert_eq!(drover.event(&session, "title.set", 2).await["title"], "A fine title");
    assert_eq!(drover.model.asides().len(), 1);
    drover.cli(&["sessions", "retitle", &session]).await.exits(1).says("was not changed: chat/m");
    drover.cli(&["sessions", "retitle", &session]).await.exits(0).prints("Another");

    let late = Gate::new();
    drover.model.on_aside("MARK", say("Too late").after(&late));
    drover.post(&again, json!({})).await;
    late.reached(1).await;
    drover.cli(&["sessions", "rename", &session, "My", "own"]).await.exits(0);
    late.open();
    drover.attempt("POST", &again, json!({})).await.refuses(409, "title_given", "rename");
    assert_eq!(drover.get(&path).await["title"], "My own");
}

#[tokio::test]
async fn sessions_are_listed_by_the_page_and_found_by_their_words() {
    let drover = started().await;
    drover.model.on("MARK", [shell("echo Z$((1+1))rich"), say("The café is open")]);
    let mut ids = vec![drover.begin("MARK").await];
    drover.finish(&ids[0]).await;
    for title in ["Fix the \"parser\" (again)", "third 日本語のタイトルです"] {
        ids.insert(0, drover.session(json!({"title": title})).await);
    }
    let find = async |query: &[(&str, &str)]| drover.send(drover.api("GET", "/sessions").query(query)).await.json;
    let ids_of = |page: &Value| {
        page["items"].as_array().unwrap().iter().map(|it| text(&it["id"]).to_owned()).collect::<Vec<_>>()
    };
    let first = find(&[("limit", "2")]).await;
    let second = find(&[("after", text(&first["next"]))]).await;
    assert_eq!(([ids_of(&first), ids_of(&second)].concat(), &second["next"]), (ids.clone(), &Value::Null));
    for (words, found) in [
        ("CAFE open", &ids[2..]),
        ("z2rich", &ids[2..]),
        ("タイトル", &ids[..1]),
        ("ルトイタ", &[]),
        ("\"parser\" (again", &ids[1..2]),
        ("' OR NEAR(* --", &[]),
    ] {
        assert_eq!(ids_of(&find(&[("q", words)]).await), found, "{words}");
    }
    drover.cli(&["sessions", "search", "cafe"]).await.exits(0).prints("café").prints(&ids[2][..8]);
    drover.cli(&["sessions", "--limit", "2"]).await.exits(0).prints("third").says("raise --limit");
}

#[tokio::test]
async fn deleting_leaves_no_trace_and_no_gap() {
    let drover = started().await;
    let command = format!("echo zebrafish; echo $$ > pid; {HOLD}");
    drover.model.on("MARK", [shell("yes zebrafish | head -5000"), shell(&command)]);
    let body = json!({"cwd": drover.work, "mode": "full", "title": "zebrafish"});
    let made = drover.send(drover.api("POST", "/sessions").header("idempotency-key", "k").json(&body)).await.json;
    let session = text(&made["id"]);
    drover.message(session, "MARK zebrafish").await;
    let (pid, mut stream) = (drover.pid_in("pid").await, drover.follow(session).await);
    assert!(drover.stores("zebrafish"));
    drover.cli(&["sessions", "delete", session, "nosuch"]).await.exits(2).says("no session nosuch");
    drover.cli(&["sessions", "delete", session]).await.exits(0);
    until("the command to end", || !is_alive(pid)).await;
    while stream.next().await.is_some() {}
    assert!(!drover.stores("zebrafish") && !drover.stores("ebrafis"));
    let feed = drover.log("/feed").await;
    assert!(feed.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert!(feed.iter().filter(|event| event["session_id"] == session).all(|event| event["type"] == "event.removed"));
    assert_eq!(drover.get(&format!("/usage?session_id={session}")).await["total"]["calls"], 2);
}

#[tokio::test]
async fn an_export_imports_elsewhere_however_it_was_saved_and_grants_nothing() {
    let (here, there) = (started().await, started().await);
    here.model.on(
        "MARK",
        [say("```\nlook").call("shell", json!({"command": "echo ü"})), call("ask", json!({"question": "So?"}))],
    );
    let session = here.session(json!({"env": {"PRIVATE": "only-here"}})).await;
    here.post(&format!("/sessions/{session}/messages"), json!({"text": "MARK", "images": [{"data": PNG}]})).await;
    here.pending().await;
    here.cli(&["sessions", "export", &session, "--format", "markdown"])
        .await
        .exits(0)
        .prints("# test")
        .prints("echo ü");
    let export = here.cli(&["sessions", "export", &session]).await.exits(0).stdout;
    assert!(!export.contains("only-here"));

    there.model.on("GO ON", [say("resumed")]);
    let windows = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [export.as_bytes(), windows.as_bytes(), &utf16] {
        let id = there.cli_with_input(&["sessions", "import", "-"], file).await.exits(0).stdout.trim().to_owned();
        let imported = there.get(&format!("/sessions/{id}")).await;
        assert_eq!([&imported["status"], &imported["title"]], ["idle", "test"]);
        assert_ne!(imported["mode"], "full");
        there.message(&id, "GO ON").await;
        there.finish_turn(&id, 2).await;
        let last = there.model.last("GO ON");
        assert!(last.mentions("ü\n") && last.body.to_string().contains(PNG));
    }
    assert_eq!(there.get("/interactions?status=pending").await["items"], json!([]));
    std::fs::remove_dir(&here.work).unwrap();
    let id = there.get("/sessions").await["items"][0]["id"].take();
    there.cli(&["run", "--session", text(&id), "GO ON"]).await.exits(1).says("does not exist");
    there.cli(&["run", "--session", text(&id), "-C", ".", "GO ON"]).await.exits(0);
    there.cli(&["run", "--continue", "GO ON"]).await.exits(0);
    let cut = &export[..export.len() - 20];
    there.cli_with_input(&["sessions", "import", "-"], cut).await.exits(2).says("of the export");
    assert_eq!(there.get("/sessions").await["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_change_of_settings_holds_from_the_next_step() {
    let (drover, gate) = (started().await, Gate::new());
    drover.model.on("MARK", [shell("touch first").after(&gate), say("done")]);
    let session = drover.begin("MARK").await;
    gate.reached(1).await;
    let patch = json!({"model": "chat/other", "mode": "read-only", "effort": "high"});
    assert_eq!(drover.attempt("PATCH", &format!("/sessions/{session}"), patch).await.status, 200);
    gate.open();
    eventually("the turn", async || drover.events(&session, "turn.finished").await.pop()).await;
    let last = drover.model.last("MARK").body;
    assert_eq!([&last["model"], &last["reasoning_effort"]], ["other", "high"]);
    assert!(!drover.work.join("first").exists());
}

#[tokio::test]
async fn the_list_says_what_each_session_does_or_how_it_ended_under_its_project() {
    let drover = started().await;
    drover.write("sub/file", "");
    crate::machines::repository(&drover);
    drover.model.on("DONE", [say("## All **done**\nMore")]);
    drover.model.on("FAILS", [Reply::status(400, r#"{"error": {"message": "NO-GOOD"}}"#)]);
    drover.model.on("MERGES", [shell("echo 1 > new"), say("made")]);
    drover.model.on("RUNS", [shell(HOLD)]);
    drover.model.on("ASKS", [call("ask", json!({"question": "Which one?"}))]);
    drover.model.on("PARENT", [call("spawn", json!({"task": "ASKS"}))]);
    let begin = async |mark: &str, mut settings: Value| {
        settings["cwd"] = json!(drover.work.join("sub"));
        settings["title"] = json!(mark);
        let id = text(&drover.post("/sessions", settings).await["id"]).to_owned();
        drover.message(&id, mark).await;
        id
    };
    let reaches = async |id: &str, state: &str, detail: &str| {
        eventually(&format!("{state}: {detail}"), async || {
            let session = drover.get(&format!("/sessions/{id}")).await;
            (session["state"] == state && text(&session["detail"]).contains(detail)).then_some(())
        })
        .await;
    };
    reaches(&begin("DONE", json!({})).await, "done", "All done").await;
    reaches(&begin("FAILS", json!({})).await, "failed", "NO-GOOD").await;
    let merged = begin("MERGES", json!({"worktree": true})).await;
    reaches(&merged, "ready", "1 file, +1 -0").await;
    drover.cli(&["merge", &merged]).await.exits(0);
    reaches(&merged, "merged", "1 file, +1 -0").await;
    let running = begin("RUNS", json!({})).await;
    reaches(&running, "running", "shell: ").await;
    let parent = begin("PARENT", json!({})).await;
    reaches(text(&drover.pending().await["session_id"]), "needs_you", "Which one?").await;
    reaches(&parent, "waiting", "Waiting for its child: ASKS").await;

    let listed = drover.cli(&["sessions"]).await.exits(0).stdout;
    let headings: Vec<_> = listed.lines().filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(headings, [drover.work.to_str().unwrap()]);
    for (state, title) in [("done", "DONE"), ("failed", "FAILS"), ("merged", "MERGES"), ("needs you", "└ ASKS")] {
        assert!(listed.lines().any(|line| line.contains(state) && line.contains(title)), "{listed}");
    }

    // A turn after the merge is the latest news.
    drover.message(&merged, "FAILS").await;
    reaches(&merged, "failed", "NO-GOOD").await;
    drover.cli(&["sessions", "interrupt", &running]).await.exits(0);
    reaches(&running, "interrupted", "").await;
    drover.cli(&["rewind", &running, "--yes"]).await.exits(0);
    reaches(&running, "undone", "").await;

    let mut terminal = drover_testkit::Process::in_terminal(drover.command(&["sessions", "delete", &parent]));
    terminal.shows("ASKS").await;
    terminal.shows("Delete them too? y or n:").await;
    terminal.send("n\n");
    terminal.finish().await.exits(1);
    reaches(&parent, "waiting", "ASKS").await;
}

#[tokio::test]
async fn odd_file_names_are_whole_in_a_diff() {
    let drover = started().await;
    crate::machines::repository(&drover);
    let script = r#"mkdir 'a b'; echo x | tee 'a b/c.txt' café.txt 'say "hi".txt' "$(printf 'two\nlines')""#;
    drover.model.on("MARK", [shell(script), say("made"), shell(script), say("made")]);
    for flags in [&["--worktree"][..], &[]] {
        drover.cli(&[&["run", "MARK"], flags].concat()).await.exits(0);
        for shape in ["--names", "--stat"] {
            let listed = drover.cli(&["diff", shape]).await.exits(0).stdout;
            for name in [" a b/c.txt", " café.txt", " say \"hi\".txt", " two\\nlines"] {
                assert_holds(&listed, name);
            }
        }
        let one = drover.cli(&["diff", "--", "café.txt"]).await.exits(0).stdout;
        assert!(one.contains("+++ b/café.txt\n") && one.matches("diff --git").count() == 1, "{one}");
    }
}
