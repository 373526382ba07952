//! One suite for every way to an executor, and what is particular to each.

use std::fs;

use drover_testkit::{Drover, PROVIDER_KEY, Reply, assert_holds, call, eventually, say};
use serde_json::{Value, json};

use crate::{
    HOLD, installed,
    machines::{Line, Machine, appears, beside, by_hand, repository, standing},
    shell, started, text,
};

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn the_suite_holds_here() {
    suite(started().await, None).await;
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn the_suite_holds_through_a_command() {
    let drover = started().await;
    let machine = Machine::by_command(&drover);
    suite(drover, Some(machine)).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH, which scripts/test installs"]
async fn the_suite_holds_over_ssh() {
    let mut drover = installed().await;
    let machine = Machine::by_ssh(&mut drover).await;
    drover.start().await;
    suite(drover, Some(machine)).await;
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn the_suite_holds_over_websocket() {
    let drover = started().await;
    let machine = Machine::by_websocket(&drover).await;
    suite(drover, Some(machine)).await;
}

async fn suite(mut drover: Drover, machine: Option<Machine>) {
    drover.configure("executor.health_seconds = 0.1", "");
    let (id, home) =
        machine.as_ref().map_or(("local", drover.env["HOME"].clone().into()), |far| ("box", far.home.clone()));
    if let Some(machine) = &machine {
        assert_eq!(drover.post("/environments", machine.declaration.clone()).await["status"], "idle");
    }
    let there = json!({"environment": id, "mode": "auto"});
    repository(&drover);
    by_hand(&drover, &format!("cp -n ~/.gitconfig {} || true", home.display()));
    tools_work_within_the_sandbox(&drover, &there, &home).await;
    work_is_undone_and_merged(&drover, &there).await;
    a_dev_server_is_forwarded(&drover, &there).await;

    // A command neither dies nor runs again, whatever happens to the way to it.
    drover.model.on("SLOW", [shell(&format!("echo x >> ran; {HOLD}; echo $((6 * 7)); touch ended")), say("done")]);
    let session = drover.begin_with("SLOW", there.clone()).await;
    appears(&drover.work.join("ran")).await;
    if let Some(machine) = &machine {
        machine.set(Line::Dead);
        let is_noticed = async || drover.get("/environments/box/logs").await.to_string().contains("does not answer");
        eventually("the health sweep", async || is_noticed().await.then_some(())).await;
        standing(&drover, "ready").await;
        machine.set(Line::Cut);
        assert!(standing(&drover, "failed").await["error"].is_string());
    }
    drover.restart().await;
    drover.write("go", "");
    appears(&drover.work.join("ended")).await;
    machine.iter().for_each(|machine| machine.set(Line::Up));
    drover.finish(&session).await;
    assert_eq!(
        (drover.read("ran"), &drover.event(&session, "tool.finished", 1).await["output"]),
        ("x\n".into(), &json!("42\n"))
    );

    drover.model.on("ENDLESS", [shell("touch began; sleep 600 & sleep 600")]);
    let session = drover.begin_with("ENDLESS", there).await;
    appears(&drover.work.join("began")).await;
    assert_eq!(drover.get("/processes").await["items"][0]["environment"], id);
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&session, "tool.finished", 1).await["outcome"], "interrupted");
    assert_eq!(drover.get("/processes").await["items"], json!([]));
    drover.cli(&["stop", "--all"]).await.exits(0);
}

async fn tools_work_within_the_sandbox(drover: &Drover, there: &Value, home: &std::path::Path) {
    fs::write(drover.home.join("AGENTS.md"), "FROM-THE-SERVER").expect("a new file");
    drover.write("AGENTS.md", "FROM-THE-FOLDER");
    let calls = [
        ("write", json!({"path": "new/b.txt", "content": "needle\n"})),
        ("edit", json!({"path": "new/b.txt", "old": "needle", "new": "pin"})),
        ("grep", json!({"pattern": "^pin"})),
        ("shell", json!({"command": "echo $HOME; cat new/b.txt; seq 200000 | tail -n 1"})),
        ("shell", json!({"command": "touch ~/escaped"})),
        ("read", json!({"path": "~/.drover/executors"})),
    ];
    let done = drover.calls(there.clone(), &calls).await;
    assert_eq!(done[2]["output"], "new/b.txt:1:pin\n");
    assert_eq!(done[3]["output"], format!("{}\npin\n200000\n", home.display()));
    assert_holds(&done[4]["output"], "written to ~/escaped in a private copy of the home");
    assert!(!home.join("escaped").exists());
    assert_eq!(done[5]["outcome"], "denied");
    let request = drover.model.requests().pop().expect("a request").body;
    ["FROM-THE-SERVER", "FROM-THE-FOLDER"].iter().for_each(|words| assert_holds(&request, words));

    let unconfined = json!({"environment": there["environment"]});
    let seen = drover.calls(unconfined, &[("shell", json!({"command": "env > seen"}))]).await;
    let given = fs::read_to_string(home.join("given")).unwrap_or_default();
    assert_eq!(seen[0]["outcome"], "ok");
    assert!(drover.read("seen").contains("HOME=") && !(drover.read("seen") + &given).contains(PROVIDER_KEY));
}

async fn work_is_undone_and_merged(drover: &Drover, there: &Value) {
    let mut fields = there.clone();
    fields["worktree"] = true.into();
    drover
        .model
        .on("TREE", [shell("echo two >> a.txt; git commit -qam second"), say("one"), shell("rm a.txt"), say("two")]);
    let session = drover.begin_with("TREE", fields).await;
    drover.finish(&session).await;
    drover.message(&session, "more").await;
    drover.finish_turn(&session, 2).await;
    assert_holds(&drover.get(&format!("/sessions/{session}/diff?turn=2")).await["patch"], "-one\n-two\n");
    drover.post(&format!("/sessions/{session}/rewind"), json!({})).await;
    assert_eq!(drover.read("a.txt"), "one\n");
    drover.post(&format!("/sessions/{session}/merge"), json!({})).await;
    assert_eq!(by_hand(drover, "cat a.txt; git log -1 --format=%s; git branch"), "one\ntwo\nsecond\n* main");
}

async fn a_dev_server_is_forwarded(drover: &Drover, there: &Value) {
    let serve = "python3 -m http.server 8123 >/dev/null 2>&1 & until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.02; done";
    drover.write("large.txt", "0123456789".repeat(100_000));
    drover.model.on("SERVE", [shell(serve), say("done")]);
    let session = drover.begin_with("SERVE", there.clone()).await;
    drover.finish(&session).await;
    let forward: Value =
        serde_json::from_str(&drover.cli(&["forward", &session, "8123", "--json"]).await.exits(0).stdout)
            .expect("JSON");
    let get = || drover_testkit::http_client().get(format!("http://127.0.0.1:{}/large.txt", forward[0]["local_port"]));
    assert!(drover.send(get()).await.text == drover.read("large.txt"));
    drover.cli(&["forward", &session]).await.exits(0).prints("8123");
    drover.cli(&["forward", &session, "8123", "--close"]).await.exits(0);
    eventually("the port to close", async || get().send().await.err()).await;
    drover.cli(&["sessions", "delete", &session]).await.exits(0);
    assert_eq!(drover.get("/processes").await["items"], json!([]));
}

#[tokio::test]
async fn the_command_line_manages_them_and_the_binary_is_copied_only_when_needed() {
    let drover = started().await;
    let machine = Machine::by_command(&drover);
    let words = machine.declaration["command"].as_array().unwrap().iter().map(text);
    let add: Vec<_> = ["env", "add", "box", "--command", "--"].into_iter().chain(words).collect();
    drover.cli(&add).await.exits(0);
    drover.cli(&add).await.exits(0);
    drover.cli(&["env", "add", "box", "--ssh", "other"]).await.exits(1).says("remove it first");
    drover.cli(&["env"]).await.exits(0).prints("box    idle");
    assert!(!machine.home.join("link").exists(), "it connected before anything needed it");

    let copies = async || drover.cli(&["env", "logs", "box"]).await.exits(0).stdout.matches("copying").count();
    drover.cli(&["env", "test", "box"]).await.exits(0).prints("box is ready; its sandbox is");
    drover.cli(&["env", "test", "box"]).await.exits(0);
    assert_eq!((copies().await, machine.binaries().len()), (1, 1));
    fs::rename(&machine.binaries()[0], machine.home.join(".drover/bin/drover-of-another-version")).unwrap();
    drover.cli(&["env", "test", "box"]).await.exits(0);
    drover.cli(&["env", "deploy", "box"]).await.exits(0);
    assert_eq!((copies().await, machine.binaries().len()), (3, 2));

    fs::create_dir(machine.home.join("project")).unwrap();
    drover.model.on("MARK", [shell("echo $HOME > where"), say("done")]);
    drover.cli(&["run", "--env", "box", "-C", "project", "MARK"]).await.exits(0);
    assert_eq!(fs::read_to_string(machine.home.join("project/where")).unwrap().trim(), machine.home.to_str().unwrap());
    drover.cli(&["run", "--env", "box", "-C", "nowhere", "hi"]).await.exits(2).says("in the environment box");

    machine.set(Line::Cut);
    drover.cli(&["env", "test", "box"]).await.exits(1).says("no route");
    drover.cli(&["doctor"]).await.prints("box failed: no route");
    drover.cli(&["env", "remove", "box"]).await.exits(0);
    drover.cli(&["run", "--env", "box", "hi"]).await.exits(2).says("unknown environment \"box\"; use local");
}

#[tokio::test]
async fn a_declaration_that_cannot_work_is_refused_or_fails_with_its_reason() {
    let drover = started().await;
    for (declaration, words) in [
        (json!({"id": "local", "ssh": "host"}), "own machine"),
        (json!({"id": "a/b", "ssh": "host"}), "letters"),
        (json!({"id": "box", "ssh": "-oProxyCommand=x"}), "options go in ssh_args"),
        (json!({"id": "box"}), "set one of"),
        (json!({"id": "box", "url": "ws://127.0.0.1:1", "token": "t"}), "wss://"),
        (json!({"id": "box", "url": "wss://127.0.0.1:1"}), "a token is required"),
    ] {
        drover.attempt("POST", "/environments", declaration).await.refuses(422, "bad_environment", words);
    }

    let (far, bin) = (beside(&drover, "far"), beside(&drover, "bin"));
    by_hand(
        &drover,
        &format!(
            "cd {}; printf '#!/bin/sh\\necho Linux riscv64' > uname; printf '#!/bin/sh\\necho 0' > other; chmod +x *",
            bin.display()
        ),
    );
    let command = json!(["env", format!("HOME={}", far.display()), format!("PATH={}:/usr/bin:/bin", bin.display())]);
    drover.post("/environments", json!({"id": "alien", "command": command})).await;
    drover.cli(&["env", "test", "alien"]).await.exits(1).says("it is Linux riscv64").says("set `binary`");
    drover.attempt("POST", "/sessions", json!({"cwd": "/", "environment": "alien"})).await.refuses(
        502,
        "environment_unreachable",
        "riscv64",
    );
    drover.post("/environments", json!({"id": "damaged", "command": command, "binary": bin.join("other")})).await;
    drover.cli(&["env", "test", "damaged"]).await.exits(1).says("it arrived damaged");
    drover
        .post("/environments", json!({"id": "built", "command": command, "binary": env!("CARGO_BIN_EXE_drover")}))
        .await;
    drover.cli(&["env", "test", "built"]).await.exits(0);
}

#[tokio::test]
#[ignore = "needs OpenSSH, which scripts/test installs"]
async fn a_host_whose_key_is_unknown_or_changed_is_refused() {
    let mut drover = installed().await;
    let machine = Machine::by_ssh(&mut drover).await;
    drover.start().await;
    drover.post("/environments", machine.declaration.clone()).await;
    for change in ["echo \"$(cut -d' ' -f1 known) $(cat user.pub)\" > changed; mv changed known", "rm known"] {
        by_hand(&drover, &format!("cd ../keys; {change}"));
        drover.cli(&["env", "test", "box"]).await.exits(1).says("Host key verification failed");
    }
    assert!(machine.binaries().is_empty());
}

#[tokio::test]
async fn a_listening_executor_takes_only_its_token_and_is_known_by_its_certificate() {
    let drover = started().await;
    let machine = Machine::by_websocket(&drover).await;
    let [url, token, fingerprint] = ["url", "token", "fingerprint"].map(|name| text(&machine.declaration[name]));
    let other = "0".repeat(64);
    for (id, token, fingerprint, words) in [
        ("guess", "a-token-that-is-wrong", Some(fingerprint), "token"),
        ("impostor", token, Some(&*other), "`fingerprint` must be"),
        ("unsigned", token, None, "`fingerprint` must be"),
    ] {
        let pin = fingerprint.into_iter().flat_map(|pin| ["--fingerprint", pin]);
        drover
            .cli_with_input(&["env", "add", id, "--url", url].into_iter().chain(pin).collect::<Vec<_>>(), token)
            .await
            .exits(0);
        drover.cli(&["env", "test", id]).await.exits(1).says(words);
    }
    assert!(!drover.stores(token.trim()) && !machine.home.join(".drover/executors").exists());
    drover.cli(&["env", "remove", "guess"]).await.exits(0);
    assert!(!drover.cli(&["secrets"]).await.exits(0).prints("environment.impostor").stdout.contains("guess"));
}

#[tokio::test]
async fn tools_pick_a_further_environment_by_name_and_the_agent_shares_the_registry() {
    let drover = started().await;
    drover.calls(json!({}), &[]).await;
    let alone = drover.model.requests().pop().unwrap();
    assert!(!alone.tools.contains(&"cluster".into()) && !alone.body["tools"][0].to_string().contains("environment"));

    let machine = Machine::by_command(&drover);
    drover.post("/environments", machine.declaration.clone()).await;
    let far = beside(&drover, "far/project");
    let add = json!({"action": "add", "id": "more", "ssh": "me@example.invalid"});
    let replies = [
        call("shell", json!({"command": "echo $HOME > where", "environment": "box"})),
        call("write", json!({"path": "here", "content": ""})),
        call("read", json!({"path": "where", "environment": "other"})),
        call("cluster", json!({"action": "list"})),
        call("cluster", add),
        say("done"),
    ];
    drover.model.on("MARK", replies);
    let session =
        drover.cli(&["run", "--also", "box:project", "--detach", "MARK"]).await.exits(0).stdout.trim().to_owned();
    let asked = drover.pending().await;
    assert_eq!(asked["body"], "Add the environment more, reached by ssh me@example.invalid");
    drover.allow(&asked).await;
    drover.finish(&session).await;
    let done = drover.events(&session, "tool.finished").await;
    assert_eq!(fs::read_to_string(far.join("where")).unwrap().trim(), machine.home.to_str().unwrap());
    assert_holds(&done[2]["output"], "must be one of local, box");
    assert_holds(&done[3]["output"], "box (through sh): ready");
    assert_eq!(drover.get("/environments/more").await["status"], "idle");

    drover.cli(&["rewind", "--yes"]).await.exits(0).prints("remove    here").prints("remove    box:");
    assert!(!far.join("where").exists() && !drover.work.join("here").exists());
}

#[tokio::test]
async fn a_root_in_a_lazy_environment_joins_a_later_step_and_delays_none() {
    let drover = started().await;
    let machine = Machine::by_command(&drover);
    let hold = format!(
        "until [ -e {}/go ]; do sleep 0.02; done; {}",
        drover.work.display(),
        text(&machine.declaration["command"][2])
    );
    drover.post("/environments", json!({"id": "box", "command": ["sh", "-c", hold, "-"]})).await;
    drover.post("/environments", json!({"id": "broken", "command": ["false"]})).await;
    let gate = drover_testkit::Gate::new();
    drover.model.on("MARK", [Reply::new().wait(&gate).call("glob", json!({"pattern": "*"})), say("done")]);
    let [here, far, missing, broken] =
        ["local", "box", "missing", "broken"].map(|id| json!({"environment": id, "path": "/skills"}));
    let session = drover.begin_with("MARK", json!({"roots": [here, far, missing, broken]})).await;
    gate.reached(1).await;
    assert_eq!(drover.get("/environments/box").await["status"], "starting");
    drover.write("go", "");
    standing(&drover, "ready").await;
    gate.open();
    drover.finish(&session).await;
    let steps = drover.events(&session, "step.started").await;
    assert_eq!([&steps[0]["roots"], &steps[1]["roots"]], [&json!([here]), &json!([here, far])]);
}

#[tokio::test]
async fn a_broken_declaration_is_listed_as_failed() {
    let drover = started().await;
    drover.configure("", "[environments.box]\nshh = \"host\"");
    drover.cli(&["env"]).await.exits(0).prints("failed").prints("shh");
}
