//! The terminal app, in a real terminal whose screen is emulated.

use drover_testkit::{Drover, Gate, Process, Role, call, say, until};
use rustix::process::Signal;
use serde_json::json;

use crate::{installed, machines::repository, shell, started, text};

struct App(Process);

impl App {
    async fn start(drover: &Drover, words: &[&str]) -> Self {
        let mut command = drover.command(words);
        command.env("EDITOR", "sed -i s/DRAFT/EDITED/");
        let app = Self(Process::in_terminal(command));
        app.sees("────").await;
        app
    }

    fn screen(&self) -> vt100::Screen {
        let mut terminal = vt100::Parser::new(30.try_into().expect("rows"), 100.try_into().expect("columns"), 0);
        terminal.process(self.0.written().as_bytes());
        terminal.screen().clone()
    }

    async fn sees(&self, words: &str) {
        until(&format!("the screen to show {words:?}"), || self.screen().contents().contains(words)).await;
    }

    async fn types(&mut self, keys: &str, words: &str) {
        self.0.send(keys);
        self.sees(words).await;
    }

    async fn has_left_the_terminal_as_it_was(&mut self) {
        self.0.finish().await.exits(0);
        let screen = self.screen();
        assert!(self.0.echoes() && !screen.alternate_screen() && !screen.bracketed_paste() && !screen.hide_cursor());
    }
}

#[tokio::test]
async fn a_turn_asks_survives_a_restart_and_is_rewound() {
    let mut drover = started().await;
    repository(&drover);
    let fields = json!([{"name": "host"}, {"name": "token", "secret": true}]);
    let script = [
        call("write", json!({"path": "note", "content": "fresh\n"})),
        shell("touch denied"),
        call("ask", json!({"question": "Where?", "fields": fields})),
        say("# Title\n\n- **bold** item\n\n\u{1b}]0;owned\u{7} &#27;[2J END"),
    ];
    drover.model.on("MARK", script);
    let mut app = App::start(&drover, &[]).await;
    app.types("/mode ask\r", " · ask · ").await;
    app.types("MARK\r", "+fresh").await;
    drover.crash().await;
    app.sees("offline").await;
    drover.start().await;
    app.sees("Allow?").await;
    app.types("y\r", "touch denied").await;
    app.sees("Allow?").await;
    app.types("n use make\r", "─ host").await;
    app.types("db\r", "─ token").await;
    app.types("hunter22", "••••••••").await;
    app.types("\r", "• bold item").await;
    app.sees(r"\u{1b}]0;owned\u{7} \u{1b}[2J END").await;
    app.sees("context").await;
    assert!(
        drover.read("note") == "fresh\n"
            && drover.model.last("MARK").mentions("use make")
            && !app.0.written().contains("hunter22")
    );

    let session = drover.get("/sessions").await["items"][0]["id"].take();
    drover.finish(text(&session)).await;
    app.types("/diff\r", "+++ b/note").await;
    app.types("/rewind\r", "removed note").await;
    app.sees("rewound").await;
    assert!(!drover.work.join("note").exists() && !app.screen().contents().contains("Title"));
    app.types("/rewind undo\r", "Title").await;
    app.0.send("\x04");
    app.has_left_the_terminal_as_it_was().await;
}

#[tokio::test]
async fn a_diff_a_rewind_and_its_undoing_show_their_warnings() {
    let drover = started().await;
    repository(&drover);
    drover.model.on("MARK", [shell("echo agent | tee a.txt b.txt; rm .git/info/exclude"), say("END")]);
    let mut app = App::start(&drover, &[]).await;
    app.types("MARK\r", "END").await;
    let session = drover.get("/sessions").await["items"][0]["id"].take();
    drover.finish(text(&session)).await;

    app.types("/diff\r", "in git's internal files, the session changed").await;
    app.types("/rewind\r", "in git's internal files, a rewind changes").await;
    app.sees("rewound to before turn 1").await;
    drover.write("a.txt", "mine\n");
    app.types("/rewind undo --partial\r", "a.txt has later changes").await;
    assert_eq!([drover.read("a.txt"), drover.read("b.txt")], ["mine\n", "agent\n"]);
}

#[tokio::test]
async fn keys_for_one_request_neither_answer_the_next_nor_steer() {
    let drover = started().await;
    let question = call("ask", json!({"question": "Which name?"}));
    drover.model.on("MARK", [shell("touch one"), shell("touch two"), shell("touch three"), question, say("END")]);
    let mut app = App::start(&drover, &["chat", "--mode", "ask"]).await;
    app.types("MARK\r", "Allow?").await;
    app.types("n LATE-REASON", "LATE-REASON").await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    app.sees("Already answered elsewhere").await;
    app.types("\ry\r", "not sent: the request was already answered").await;
    app.sees("Allow?").await;
    assert_eq!(drover.pending().await["body"], "touch two");

    app.types("y\ry\r", &format!("allowed: Run a command in {} touch two", drover.work.display())).await;
    app.sees("Allow?").await;
    assert_eq!(drover.pending().await["body"], "touch three");

    // Picking an item shows it anew, so the keys that follow come at a known moment.
    app.types("/inbox\r", "Enter picks").await;
    app.types("\ry\r", "not sent: it was begun before").await;
    app.sees("Allow?").await;
    app.types("y\r", "─ answer").await;
    app.types("/inbox\r", "Enter picks").await;
    app.types("\r\rEARLY", "This text was begun before").await;
    app.types("\r", "─ answer").await;
    app.types("chosen\r", "END").await;
    let request = drover.model.last("MARK");
    assert_eq!(request.texts(Role::Tool).last(), Some(&"chosen"));
    assert!(
        !request.mentions("LATE-REASON") && !request.mentions("EARLY") && !request.texts(Role::User).contains(&"y")
    );
}

#[tokio::test]
async fn input_is_pasted_completed_edited_and_recalled() {
    let drover = started().await;
    crate::skills::write_skill(&drover.home.join("skills/deploy"), "Deploys", "SKILL-BODY");
    drover.write("src/parser.rs", "");
    drover.write("shot.png", crate::png());
    drover.model.on("EDITED", [say("ANSWER\n\n| a | b |\n|---|---|\n| wider | `c` |")]);
    let mut app = App::start(&drover, &[]).await;
    app.types("/hlep\r", "there is no command /hlep").await;
    app.0.send("\x03");
    app.types("!echo OUT$((1 + 1))\r", "OUT2").await;
    app.types("/image shot.png\r", "with [image]").await;
    app.types("\x1b[200~DRAFT\rpasted\x1b[201~\n$dep", "$deploy Deploys").await;
    app.types("\t@pars", "@src/parser.rs").await;
    app.types("\t\x07", "EDITED").await;
    app.types("\r", "ANSWER").await;
    app.sees("a      b").await;
    app.sees("wider  c").await;
    let request = drover.model.last("EDITED");
    assert!(
        ["EDITED\npasted\n$deploy @src/parser.rs", "OUT2", "SKILL-BODY"].iter().all(|words| request.mentions(words))
    );
    assert!(request.body.to_string().contains("data:image/png"));

    app.types("/new\r", "· /help").await;
    app.types("\x1b[A\x1b[A", "OUT2").await;
    app.types("\x03/sessions\r", "Enter picks").await;
    app.types("\r", "ANSWER").await;
    app.0.resize(10, 20);
    app.types("/help\r", "next message").await;
    app.0.signal(Signal::TERM);
    app.has_left_the_terminal_as_it_was().await;
}

#[tokio::test]
async fn escape_interrupts_the_inbox_answers_others_and_leaving_stops_nothing() {
    let drover = started().await;
    drover.model.on("OTHER", [shell(&format!("touch other{}true", "\n".repeat(60))), say("done")]);
    let other = drover.begin_with("OTHER", json!({"mode": "ask"})).await;
    let gate = Gate::new();
    drover.model.on("SLOW", [shell("echo LIVE$((1 + 1)); sleep 600"), say("late").after(&gate)]);
    let mut app = App::start(&drover, &["chat", "--mode", "full"]).await;
    app.sees("1 in /inbox").await;
    app.types("/inbox\r", "Enter picks").await;
    app.types("\r", "more rows: PageDown. Allow?").await;
    app.sees("? Run a command").await;
    app.0.send("y\r");
    drover.finish(&other).await;

    app.types("SLOW\r", "LIVE2").await;
    app.types("\x1b", "interrupted").await;
    app.0.send("again\r/quit\r");
    app.has_left_the_terminal_as_it_was().await;
    gate.open();
    let session = drover.get("/sessions").await["items"][0]["id"].take();
    assert_eq!(drover.finish_turn(text(&session), 2).await, "late");
}

#[tokio::test]
async fn what_is_scrolled_back_to_stays_put_while_text_comes() {
    let (drover, gate) = (started().await, Gate::new());
    let lines = |name: &str| (1..=60).map(|number| format!("{name}-{number}.\n\n")).collect::<String>();
    drover.model.on("MARK", [say(lines("early")).wait(&gate).say(lines("late"))]);
    let mut app = App::start(&drover, &[]).await;
    app.types("MARK\r", "early-60.").await;
    app.types("\x1b[5~", "scrolled back").await;
    gate.open();
    app.sees("context").await;
    app.sees("early-40.").await;
    app.types("\x1b[6~", "late-60.").await;
}

#[tokio::test]
async fn without_a_terminal_it_says_what_to_use() {
    installed().await.cli(&[]).await.exits(2).says("drover run");
}

#[tokio::test]
async fn a_change_waits_in_the_inbox_and_is_merged_with_its_setup_and_teardown_on_the_screen() {
    let drover = started().await;
    drover.write(
        ".drover/config.toml",
        "setup = \"echo is-set-up\"\nteardown = \"echo is-torn-down\"\nverify = \"sh check.sh\"\n",
    );
    drover.write("check.sh", "exit 1\n");
    repository(&drover);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.model.on("MARK", [shell("echo 'exit 0' > check.sh"), say("END")]);
    let mut app = App::start(&drover, &["--worktree"]).await;
    app.types("/merge\r", "/merge needs a session that has a worktree").await;
    app.types("MARK\r", "the change is ready").await;
    app.sees("• shell echo is-set-up").await;
    app.sees("check.sh has changed").await;
    app.sees("1 in /inbox").await;
    app.types("/inbox\r", "ready · 1 file, +1 -1 · checks: 1 passed · 1 warning").await;
    app.types("\r/pr\r", "a pull request needs a remote").await;
    app.types("/diff\r", "+exit 0").await;
    let session = drover.get("/sessions").await["items"][0].take();
    let unseen = std::path::Path::new(session["worktree"]["path"].as_str().unwrap()).join("unseen");
    std::fs::write(&unseen, "").unwrap();
    app.types("/merge --force\r", "the files have changed since").await;
    std::fs::remove_file(unseen).unwrap();
    app.types("/merge\r", "it has landed on main").await;
    app.sees("• shell echo is-torn-down").await;
    app.sees("now works in your own folder").await;
    assert_eq!(drover.read("check.sh"), "exit 0\n");
}
