//! The command line, as a person at a terminal uses it.

use drover_testkit::{Gate, Process, Role, assert_holds, call, is_alive, say, until};
use serde_json::json;

use crate::{HOLD, shell, started, text};

#[tokio::test]
async fn text_streams_under_a_spinner_and_is_shown_once() {
    let (drover, before, during) = (started().await, Gate::new(), Gate::new());
    drover.model.on("MARK", [say("first half").wait(&during).say(", second half").after(&before)]);
    let mut run = Process::in_terminal(drover.command(&["run", "MARK"]));
    run.shows("thinking").await;
    before.open();
    run.shows("first half").await;
    during.open();
    let screen = run.finish().await.exits(0).prints("first half, second half").prints("10 tokens in, 5 out").stdout;
    assert_eq!(screen.matches("first half").count(), 1);
    assert_holds(&screen, "\x1b[2m");
}

#[tokio::test]
async fn approvals_are_asked_inline_and_keys_typed_ahead_count_for_nothing() {
    let (drover, gate) = (started().await, Gate::new());
    let write = |path| call("write", json!({"path": path, "content": "new\n"}));
    drover.model.on("MARK", [write("a").after(&gate), write("b"), write("c"), say("done")]);
    let mut run = Process::in_terminal(drover.command(&["run", "--mode", "ask", "MARK"]));
    let asks =
        async |run: &Process, count| until("a question", || run.written().matches("Allow?").count() == count).await;
    run.send("yes\n");
    run.shows("yes").await;
    gate.open();
    asks(&run, 1).await;
    run.shows("+new").await;
    run.send("n, not that one\n");
    asks(&run, 2).await;
    run.send("what\n");
    asks(&run, 3).await;
    run.send("y\n");
    asks(&run, 4).await;
    drover.allow(&drover.pending().await).await;
    run.finish().await.exits(0).prints("answered elsewhere");
    assert_eq!(["a", "b", "c"].map(|name| drover.read(name)), ["", "new\n", "new\n"]);
    assert_holds(drover.model.last("MARK").texts(Role::Tool)[0], "not that one");
}

#[tokio::test]
async fn keys_for_one_approval_do_not_answer_the_next() {
    let drover = started().await;
    drover.model.on("MARK", ["one", "two", "three"].map(|name| shell(&format!("touch {name}"))));
    let mut run = Process::in_terminal(drover.command(&["run", "--mode", "ask", "MARK"]));
    let asks =
        async |run: &Process, count| until("a question", || run.written().matches("Allow?").count() == count).await;
    asks(&run, 1).await;
    run.send("n not toda");
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    run.shows("already answered elsewhere").await;
    run.shows("  touch two").await;
    run.send("y\n");
    asks(&run, 2).await;
    assert_eq!(drover.pending().await["body"], "touch two");

    // The same keys again and again, also once the next one is on the screen, for as long as it has no prompt.
    let mut presses_since_shown = 0;
    until("several presses at the next approval", || {
        let screen = run.written();
        if screen.matches("Allow?").count() == 2 {
            run.send("y\n");
        }
        presses_since_shown += usize::from(screen.contains("  touch three"));
        presses_since_shown == 5
    })
    .await;
    asks(&run, 3).await;
    run.shows(&format!("allowed: Run a command in {} touch two", drover.work.display())).await;
    run.send("\x04");
    run.finish().await.exits(3);
    assert_eq!(drover.pending().await["body"], "touch three");
    assert!(run.echoes());
}

#[tokio::test]
async fn a_form_is_asked_field_by_field_and_a_secret_is_not_echoed() {
    let drover = started().await;
    let fields = json!([{"name": "sure", "type": "boolean"}, {"name": "word", "secret": true}]);
    drover.model.on("MARK", [call("ask", json!({"question": "Log in", "fields": fields})), say("done")]);
    let mut run = Process::in_terminal(drover.command(&["run", "MARK"]));
    run.shows("sure:").await;
    run.send("y\n");
    run.shows("word:").await;
    assert!(!run.echoes());
    run.send("hunter-two\n");
    run.shows("tokens in").await;
    assert!(run.echoes() && !run.finish().await.exits(0).stdout.contains("hunter"));
    assert!(drover.model.last("MARK").mentions(r#"{"sure":true,"word":"$SECRET_WORD"}"#));
}

#[tokio::test]
async fn ctrl_c_interrupts_a_run_and_only_leaves_an_attach() {
    let drover = started().await;
    drover.model.on("MARK", [shell(&format!("echo $$ > pid; echo live-$((1+1)); {HOLD}"))]);
    let mut run = Process::in_terminal(drover.command(&["run", "--mode", "full", "MARK"]));
    let pid = drover.pid_in("pid").await;
    let session = drover.get("/sessions").await["items"][0]["id"].clone();
    let mut attached = Process::in_terminal(drover.command(&["attach", text(&session)]));
    attached.shows("live-2").await;
    attached.send("\x03");
    attached.finish().await.exits(130).prints("the session continues");
    assert!(is_alive(pid));
    run.send("\x03");
    run.finish().await.exits(130).prints("interrupted");
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn nothing_that_a_model_writes_can_steer_the_terminal_and_no_color_is_obeyed() {
    let mut drover = started().await;
    drover.env.insert("NO_COLOR".into(), "1".into());
    let trick = "\x1b]0;owned\x07\x1b[31m\rharmless";
    drover.model.on("MARK", [say(trick).call("shell", json!({"command": format!("touch '{trick}'")}))]);
    drover.model.on_aside("MARK", say(trick));
    let mut run = Process::in_terminal(drover.command(&["run", "--mode", "ask", "MARK"]));
    run.shows("Allow?").await;
    run.send("\x04");
    let mut screen = run.finish().await.exits(3).stdout;
    let asked = drover.pending().await;
    let (id, session) = (text(&asked["id"]), text(&asked["session_id"]));
    for arguments in
        [&["inbox"][..], &["inbox", id], &["sessions"], &["sessions", "export", session, "--format", "markdown"]]
    {
        screen += &Process::in_terminal(drover.command(arguments)).finish().await.exits(0).stdout;
    }
    // The spinner erases its own line.
    assert!(!screen.replace("\x1b[2K", "").contains(['\x1b', '\x07']) && !screen.contains("\rharmless"), "{screen:?}");
}
