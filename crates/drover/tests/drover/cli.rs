//! The command line, as a script uses it.

use drover_testkit::{Gate, Process, Reply, Role, Signal, assert_holds, say, until};
use serde_json::{Value, json};

use crate::{HOLD, PNG, installed, png, shell, started, text};

#[tokio::test]
async fn run_starts_a_server_and_keeps_the_answer_apart_from_the_progress() {
    let drover = installed().await;
    drover.model.on(
        "MARK",
        [say("looking").call("shell", json!({"command": "echo a; echo b; exit 4"})), say("all ").say("done")],
    );
    let run = drover.cli(&["run", "--mode", "full", "MARK"]).await.exits(0);
    assert_eq!(run.stdout, "all done\n");
    run.says("looking\n• shell echo a; echo b; exit 4\n  shell error: [Exit code 4.] b\n20 tokens in, 10 out · ");
    drover.cli(&["status"]).await.exits(0).prints("chat/m");
    drover.cli(&["doctor"]).await.exits(0);
    drover.cli(&["stop"]).await.exits(0);
    drover.cli(&["status"]).await.exits(1).prints("no server is running");
}

#[tokio::test]
async fn a_piped_run_says_what_it_waits_for_and_shows_an_answer_that_was_not_the_last() {
    let drover = started().await;
    let job = drover_testkit::call("shell", json!({"command": HOLD, "background": true}));
    drover.model.on("MARK", [job, say("an early report"), say("it has ended")]);
    let mut process = Process::piped(drover.command(&["run", "--mode", "full", "MARK"]));
    process.close_input();
    let work = format!("work in the background: {HOLD}");
    process.shows(&format!("waiting for {work}")).await;
    let session = drover.get("/sessions").await["items"][0]["id"].take();
    drover.cli(&["sessions", "show", text(&session)]).await.exits(0).prints(&format!("waits for {work}"));
    drover.write("go", "");
    let run = process.finish().await;
    assert_eq!(run.stderr.matches(&work).count(), 1, "{}", run.stderr);
    assert_eq!(run.stdout, "it has ended\n");
    run.exits(0).says("an early report\n").says(&format!("has ended: ok ({HOLD})"));
}

#[tokio::test]
async fn run_takes_stdin_images_a_folder_and_tools() {
    let drover = started().await;
    drover.write("sub/dot.png", png());
    drover.model.on("MARK", [say("done")]);
    let arguments = ["run", "MARK", "this", "-C", "sub", "--image", "sub/dot.png", "--tools", "read, GREP"];
    drover.cli_with_input(&arguments, "\u{feff}piped\r\ntext\r\n").await.exits(0);
    let last = drover.model.last("MARK");
    assert_eq!(
        (last.texts(Role::User), &last.tools[..]),
        (vec!["MARK this\n\npiped\ntext"], &["read", "grep"].map(String::from)[..])
    );
    assert!(last.mentions("work/sub\n") && last.body.to_string().contains(PNG));

    drover.cli_with_input(&["run", "--continue", "-C", "sub"], "MARK again").await.exits(0);
    assert_eq!(drover.model.last("MARK").texts(Role::User).len(), 2);
}

#[tokio::test]
async fn without_an_id_the_session_is_a_persons_latest_in_this_repository() {
    let drover = started().await;
    drover.write("sub/file", "");
    crate::machines::repository(&drover);
    drover.model.on("MARK", [Reply::status(400, "{}")]);
    drover.model.on("TIMED", [say("ticked")]);
    drover.cli(&["run", "--title", "Mine", "MARK"]).await.exits(1);
    drover.cli(&["sessions"]).await.exits(0).prints(" failed ");
    drover.cli(&["schedule", "add", "TIMED"]).await.exits(2).says("--every");
    let schedule = drover.cli(&["schedule", "add", "--every", "1d", "TIMED"]).await.exits(0).stdout;
    drover.cli(&["schedule", "run", schedule.trim()]).await.exits(0);
    until("the schedule's run", || !drover.model.seen("TIMED").is_empty()).await;

    let mut attach = drover.command(&["attach"]);
    attach.current_dir(drover.work.join("sub"));
    Process::piped(attach).finish().await.exits(1).says("Mine");
    drover.cli(&["rewind"]).await.exits(0).says("no file was changed");
    drover.cli(&["attach"]).await.exits(2).says("has been rewound");
    drover.cli(&["rewind", "--undo"]).await.exits(0);
    drover.cli(&["attach"]).await.exits(1);
    drover.cli(&["fix the tests"]).await.exits(2).says("drover run TASK");
    drover.cli(&["--continue"]).await.exits(2).says("needs a terminal");
    drover.cli(&["--json", "sessions"]).await.exits(2).says("flags go after the command");
}

#[tokio::test]
async fn bad_arguments_exit_with_2_and_leave_no_session() {
    let drover = started().await;
    drover.write("notes.txt", "text");
    let cases: [(&[&str], &str); 9] = [
        (&[], "there is no task"),
        (&["x", "--mode", "wild"], "read-only"),
        (&["x", "-C", "gone"], "cannot use the folder gone"),
        (&["x", "--model", "nobody/m"], "unknown provider \"nobody\""),
        (&["x", "--image", "gone.png"], "cannot read gone.png"),
        (&["x", "--image", "notes.txt"], "not a PNG"),
        (&["x", "--tools", "fly"], "unknown tool"),
        (&["x", "--session", "zzzz"], "no session zzzz"),
        (&["x", "--continue"], "no session in"),
    ];
    for (arguments, words) in cases {
        drover.cli(&[&["run"], arguments].concat()).await.exits(2).says(words);
    }
    drover.cli_with_input(&["run"], "x".repeat(2 << 20)).await.exits(2).says("the limit is 1 MiB");
    assert_eq!(drover.cli(&["sessions", "--json"]).await.exits(0).stdout, "[]\n");
}

#[tokio::test]
async fn without_a_terminal_an_approval_exits_with_3_unless_told_to_wait() {
    let drover = installed().await;
    drover.model.on("MARK", [shell("echo x >> ran"), say("done")]);
    let run = drover.cli(&["run", "--mode", "ask", "MARK"]).await.exits(3).says("echo x >> ran");
    let asked = drover.pending().await;
    let (id, session) = (&text(&asked["id"])[..8], text(&asked["session_id"]));
    run.says(&format!("drover allow {id}"));
    drover.cli(&["run", "--session", session, "hurry"]).await.exits(3).says(id);
    let mut waiting = Process::piped(drover.command(&["attach", &session[..8], "--wait"]));
    waiting.shows("waiting for a person").await;
    drover.cli(&["allow", session]).await.exits(2).says(&format!("It waits for `drover allow {id}"));
    for too_short in ["", &id[..1], &id[..3]] {
        drover.cli(&["allow", too_short]).await.exits(2).says("at least 4 characters");
    }
    drover.cli(&["allow"]).await.exits(2);
    drover.cli(&["allow", &id[..4]]).await.exits(0).says("allowed: ");
    assert_eq!(waiting.finish().await.exits(0).stdout, "done\n");
    drover.cli(&["deny", id]).await.exits(1).says("already been allowed");
    drover.cli(&["attach", session]).await.exits(0).prints("done");
}

#[tokio::test]
async fn the_work_outlives_its_command_and_the_command_outlives_the_server() {
    let (mut drover, gate) = (installed().await, Gate::new());
    drover.model.on("MARK", [shell(&format!("echo $$ > pid; {HOLD}")), say("done").after(&gate)]);
    let mut run = Process::in_terminal(drover.command(&["run", "--mode", "full", "MARK"]));
    drover.pid_in("pid").await;
    run.signal(Signal::HUP);
    run.finish().await;
    drover.write("go", "");
    gate.reached(1).await;

    let session = drover.get("/sessions").await["items"][0]["id"].clone();
    let mut attached = Process::piped(drover.command(&["attach", text(&session)]));
    attached.shows("• shell").await;
    drover.restart().await;
    gate.open();
    let output = attached.finish().await.exits(0);
    assert_eq!((output.stdout.as_str(), output.stderr.matches("• shell").count()), ("done\n", 1));
}

#[tokio::test]
async fn run_starts_another_server_after_a_crash_but_not_after_a_stop() {
    let mut drover = installed().await;
    drover.model.on("MARK", [shell(&format!("echo $$ >> pid; {HOLD}")), say("half").stall()]);
    let mut run = Process::piped(drover.command(&["run", "--mode", "full", "MARK"]));
    run.close_input();
    drover.pid_in("pid").await;
    drover.crash().await;
    drover.write("go", "");
    drover.model.asked("MARK", 2).await;
    drover.cli(&["stop"]).await.exits(0);
    run.finish().await.exits(1).says("starting a new one").says("has been stopped").says("drover attach");
    assert_eq!((drover.read("pid").lines().count(), drover.server_id()), (1, None));
}

#[tokio::test]
async fn ctrl_c_takes_back_a_queued_message_and_is_heard_with_no_server() {
    let mut drover = started().await;
    drover.model.on("MARK", [shell(&format!("echo $$ > pid; {HOLD}")), say("done")]);
    let session = drover.begin("MARK").await;
    let mut queued = Process::in_terminal(drover.command(&["run", "--session", &session, "--queue", "oops"]));
    queued.shows("queued for the next turn").await;
    queued.send("\x03");
    queued.finish().await.exits(130).prints("the queued task was cancelled");
    drover.write("go", "");
    drover.finish(&session).await;
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["turns"], 1);

    drover.model.on("STALL", [say("half").stall()]);
    let mut run = Process::in_terminal(drover.command(&["run", "STALL"]));
    run.shows("half").await;
    drover.crash().await;
    run.shows("waiting for it to return").await;
    until("it to leave", || {
        run.signal(Signal::INT);
        !run.is_running()
    })
    .await;
    run.finish().await.exits(130);
}

#[tokio::test]
async fn no_daemon_hands_other_turns_over() {
    let (drover, mine, theirs) = (installed().await, Gate::new(), Gate::new());
    drover.model.on("MINE", [say("mine").after(&mine)]);
    drover.model.on("THEIRS", [say("theirs").after(&theirs)]);
    let mut run = Process::in_terminal(drover.command(&["run", "--no-daemon", "MINE"]));
    mine.reached(1).await;
    let other = drover.begin("THEIRS").await;
    mine.open();
    run.finish().await.exits(0).prints("takes over");
    theirs.open();
    assert_eq!(drover.finish(&other).await, "theirs");
}

#[tokio::test]
async fn a_server_that_a_command_started_leaves_when_idle_but_not_while_something_waits() {
    let drover = installed().await;
    drover.model.on("MARK", [shell("touch ran"), say("done")]);
    let session = drover.cli(&["run", "--mode", "ask", "--detach", "MARK"]).await.exits(0).stdout.trim().to_owned();
    let (asked, first) = (drover.pending().await, drover.server_id());
    drover.attempt("PATCH", "/settings", json!({"server": {"idle_seconds": 0.001}})).await;
    for _ in 0..5 {
        drover.cli(&["sessions", "show", &session]).await.exits(0).prints("waiting");
    }
    assert_eq!(drover.server_id(), first);
    drover.allow(&asked).await;
    until("the server to leave", || drover.server_id().is_none() && drover.executor_ids().is_empty()).await;
    assert!(drover.work.join("ran").exists());
}

#[tokio::test]
async fn no_daemon_serves_for_one_turn_or_uses_the_server_that_runs() {
    let mut drover = installed().await;
    drover.model.on("MARK", [shell("true"), say("done")]);
    drover.cli(&["run", "--no-daemon", "--mode", "full", "MARK"]).await.exits(0).prints("done");
    assert_eq!(drover.server_id(), None);
    drover.start().await;
    drover.cli(&["run", "--no-daemon", "--continue", "MARK"]).await.exits(0).prints("done");
    assert_eq!(drover.get("/sessions").await["items"][0]["turns"], 2);
}

#[tokio::test]
async fn a_server_elsewhere_is_reached_by_its_address_and_one_of_another_version_is_named() {
    let (server, mut client) = (started().await, installed().await);
    server.model.on("MARK", [Reply::status(400, "{}")]);
    client.env.extend([("DROVER_URL".into(), server.url()), ("DROVER_TOKEN".into(), "wrong".into())]);
    client.cli(&["inbox"]).await.exits(2).says("nor the owner's token");
    client.env.insert("DROVER_TOKEN".into(), server.token());
    client.cli(&["run", "MARK"]).await.exits(1);
    assert_eq!((server.model.seen("MARK").len(), client.server_id()), (2, None));

    let path = server.home.join("server.json");
    let mut file: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    file["version"] = "0.0.1".into();
    std::fs::write(path, file.to_string()).unwrap();
    server.cli(&["inbox"]).await.exits(0).says("the server is version 0.0.1").says("drover stop");
}

#[tokio::test]
async fn every_listing_has_json_and_every_shell_its_completions() {
    let drover = started().await;
    for listing in ["sessions", "inbox", "ps", "status", "doctor", "models", "usage", "secrets", "keys"] {
        let printed = drover.cli(&[listing, "--json"]).await.exits(0).stdout;
        assert!(serde_json::from_str::<Value>(&printed).is_ok(), "{listing}: {printed}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(&drover.cli(&["completions", shell]).await.exits(0).stdout, "no-daemon");
    }
}

#[tokio::test]
async fn a_service_takes_the_place_of_a_running_server_and_needs_systemd() {
    let mut drover = started().await;
    let (bin, unit) = (
        crate::machines::beside(&drover, "a \"b\" 5%"),
        drover.home.with_file_name(".config/systemd/user/drover.service"),
    );
    drover.env.insert("PATH".into(), bin.display().to_string());
    drover.cli(&["service", "install"]).await.exits(1).says("without systemd");
    assert!(!unit.exists() && drover.server_id().is_some());

    drover.write("script", "#!/bin/sh\necho \"$@\" >> asked\n");
    crate::machines::by_hand(&drover, "/bin/cp script \"$PATH/systemctl\"; /bin/chmod +x \"$PATH/systemctl\"");
    drover.cli(&["service", "install"]).await.exits(0);
    let written = std::fs::read_to_string(&unit).unwrap();
    assert!(
        written.contains("/a \\\"b\\\" 5%%\"\n")
            && written.contains("drover\" serve\n")
            && drover.server_id().is_none(),
        "{written}"
    );
    drover.cli(&["service", "uninstall"]).await.exits(0);
    assert!(
        !unit.exists()
            && drover.read("asked").contains("--user enable drover.service\n--user restart drover.service\n")
    );
}
