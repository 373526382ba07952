//! The terminal app, in a real terminal whose screen is emulated.

use std::{fs::File, io::Read, process::Stdio};

use drover_testkit::{Drover, Gate, Process, Reply, Role, call, eventually, say, signal, until};
use rustix::{
    fs::OFlags,
    process::Signal,
    pty::{self, OpenptFlags},
};
use serde_json::json;
use vt100::Color;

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

    async fn stops_showing(&self, words: &str) {
        until(&format!("the screen to lose {words:?}"), || !self.screen().contents().contains(words)).await;
    }

    async fn has_rung(&self, times: usize) {
        until(&format!("{times} bells"), || self.0.written().matches('\x07').count() == times).await;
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
    app.types("/mode ask\r", "ask mode").await;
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
    app.stops_showing("context").await;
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
    app.types("\ry\r", "not sent: you began to type it before").await;
    app.sees("Allow?").await;
    app.types("y\r", "─ answer").await;
    app.types("/inbox\r", "Enter picks").await;
    app.types("\r\rEARLY", "You began this text before").await;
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
    assert!(!app.0.written().contains("trust"), "this project has nothing to trust");
    app.0.send("\x03");
    // Only the server sees that this is no image. The refused message leaves no empty session.
    drover.write("sound.wav", "RIFF0000WAVE");
    app.types("/image sound.wav\rREFUSED\r", "› REFUSED").await;
    app.sees("PNG").await;
    assert_eq!(drover.get("/sessions").await["items"], json!([]));
    app.types("\x03\x1b", "Esc again removes").await;
    app.0.send("\x1b");
    app.stops_showing("with [image]").await;
    app.types("!echo OUT$((1 + 1))\r", "OUT2").await;
    app.types("/image shot.png\r", "with [image]").await;
    app.types("\x1b[200~DRAFT\rpasted\x1b[201~\n$dep", "$deploy  Deploys").await;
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

    app.0.send("/new\r");
    app.stops_showing("ANSWER").await;
    app.types("\x1b[A\x1b[A", "› EDITED").await;
    app.types("\x03/sessions\r", "❯ ").await;
    app.sees(" ago").await;
    app.types("\r", "wider  c").await;
    app.0.resize(10, 20);
    app.types("/help\r", "Ctrl-D").await;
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
    app.types("/merge\r", "it was merged into main").await;
    app.sees("• shell echo is-torn-down").await;
    app.sees("now works in your own folder").await;
    assert_eq!(drover.read("check.sh"), "exit 0\n");
}

#[tokio::test]
async fn a_turn_shows_its_tasks_children_diffs_and_cost_and_its_output_expands() {
    let (drover, gate) = (started().await, Gate::new());
    drover.write("a.txt", "same\nold\n");
    repository(&drover);
    let script = [
        call("plan", json!({"tasks": ["[x] Count", "[>] Delegate"]})),
        shell("seq 101 110"),
        call("edit", json!({"path": "a.txt", "old": "same\nold", "new": "same\nnew"})),
        call("spawn", json!({"task": "HELPER"})),
        say("END"),
    ];
    drover.model.on("MARK", script);
    drover.model.on("HELPER", [shell("true"), say("helped").after(&gate)]);
    let mut app = App::start(&drover, &[]).await;
    app.types("MARK\r", "· thinking · 1 call").await;
    for words in ["Tasks: 1 of 2 done", "▸ Delegate", "Children: 1 of 1 working", "Esc interrupts"] {
        app.sees(words).await;
    }
    let screen = app.screen();
    let colour_at_edge = |words: &str| {
        let row = screen.rows(0, 100).position(|row| row.contains(words)).unwrap();
        screen.cell(row as u16, 99).unwrap().bgcolor()
    };
    assert_eq!(["same", "-old", "+new"].map(colour_at_edge), [Color::Default, Color::Idx(52), Color::Idx(22)]);
    app.sees("… 6 earlier lines (Ctrl-O shows all)").await;
    app.types("\x0f", "    105").await;
    app.types("\x0f", "6 earlier lines").await;

    app.has_rung(0).await;
    gate.open();
    app.sees("· done · 1 call").await;
    app.has_rung(1).await;
    app.types("/cost\r", "Cost of this session and its children").await;
    app.sees("Context: ").await;
    app.types("/compact\r", "has been summarised").await;
    app.stops_showing("context").await;
}

#[tokio::test]
async fn shift_tab_and_the_pickers_change_settings_and_answer_nothing() {
    let mut drover = installed().await;
    drover.model.on_models(Reply::status(200, json!({"data": [{"id": "large"}, {"id": "small"}]})));
    drover.start().await;
    drover.write(".drover/config.toml", "mode = \"ask\"\nmodel = \"chat/large\"\n");
    repository(&drover);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.model.on("MARK", [shell("touch made"), say("END")]);
    let mut app = App::start(&drover, &[]).await;
    app.sees("ask mode").await;
    app.sees("chat/large").await;
    app.types("?", "show all tool output").await;
    app.types("\x7fMARK\r", "Allow?").await;
    app.has_rung(1).await;

    let request = drover.pending().await;
    let session = format!("/sessions/{}", text(&request["session_id"]));
    let has = async |field: &str, value: &str| {
        eventually(value, async || (drover.get(&session).await[field] == value).then_some(())).await;
    };
    app.types("\x1b[Z\x1b[Z", "auto mode").await;
    has("mode", "auto").await;
    app.types("/model\r", "chat/small").await;
    // The second Enter comes after the list has closed.
    app.types("chat sma\r\r", "the model is now chat/small").await;
    has("model", "chat/small").await;
    app.types("/mode\rfull\r", "full mode: no sandbox").await;
    has("mode", "full").await;
    assert!(drover.pending().await["id"] == request["id"] && !drover.work.join("made").exists());
    app.has_rung(1).await;

    app.0.send("/rename Greeting\r/clear\r");
    app.stops_showing("touch made").await;
    app.sees("auto mode").await;
    app.sees("chat/small").await;
    app.types("/resume greet\r", "Greeting  needs you").await;
    app.types("\r", "Allow?").await;
    app.types("y\r", "END").await;
}

#[tokio::test]
async fn earlier_sessions_messages_are_found_and_a_users_own_init_runs() {
    let drover = started().await;
    drover.model.otherwise(say("ANSWER"));
    for message in ["mend the parser 🇳🇴", "write the docs"] {
        drover.finish(&drover.begin(message).await).await;
    }
    drover.write("other/file", "");
    let elsewhere = json!({"cwd": drover.work.join("other")});
    drover.finish(&drover.begin_with("another parser", elsewhere).await).await;
    drover.model.on("AGENTS.md at the top", [say("BUILT-IN")]);
    drover.model.on("MY-OWN", [say("OWN-ANSWER")]);
    let mut app = App::start(&drover, &[]).await;
    app.types("\x1b[A", "› write the docs").await;
    app.types("\x03\x12parser", "❯ mend the parser").await;
    assert!(!app.screen().contents().contains("another"));
    app.types("\r\x7fnow\r", "ANSWER").await;
    assert!(drover.model.requests().iter().any(|request| request.mentions("mend the parser now")));

    app.types("/clear\r/init\r", "BUILT-IN").await;
    std::fs::create_dir_all(drover.home.join("commands")).unwrap();
    std::fs::write(drover.home.join("commands/init.md"), "MY-OWN").unwrap();
    app.types("/clear\r/init\r", "OWN-ANSWER").await;
}

#[tokio::test]
async fn it_leaves_in_good_order_when_its_terminal_closes() {
    let drover = started().await;
    // Only a controlling terminal sends SIGHUP.
    for sends_hangup in [true, false] {
        let near = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&near).unwrap();
        let name = pty::ptsname(&near, Vec::new()).unwrap();
        let far = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, 0.into()).unwrap();
        let size = rustix::termios::Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&far, size).unwrap();
        rustix::fs::fcntl_setfl(&near, OFlags::NONBLOCK).unwrap();
        let end = || Stdio::from(far.try_clone().unwrap());
        let mut command = tokio::process::Command::from(drover.command(&[]));
        let mut app = command.stdin(end()).stdout(end()).stderr(end()).kill_on_drop(true).spawn().unwrap();

        let mut near = File::from(near);
        let mut written = Vec::new();
        until("the app to draw", || {
            // It fails once all that there is so far has been read.
            near.read_to_end(&mut written).ok();
            String::from_utf8_lossy(&written).contains("────")
        })
        .await;
        drop(near);
        if sends_hangup {
            signal(app.id().unwrap(), Signal::HUP);
        }
        let status = eventually("the app to leave", async || app.try_wait().unwrap()).await;
        assert_eq!(status.code(), Some(0), "{status}");
    }
}
