//! Commands.

use drover_testkit::{PROVIDER_KEY, Reply, Role, assert_holds, call, is_alive, say, until};
use serde_json::{Value, json};

use crate::{shell, started, text};

fn commands<const N: usize>(commands: [&str; N]) -> [(&'static str, Value); N] {
    commands.map(|command| ("shell", json!({"command": command})))
}

#[tokio::test]
async fn each_ending_is_told_and_nothing_waits_for_input() {
    let drover = started().await;
    let cases = [
        ("echo out; echo err >&2; exit 3", "out\nerr\n[Exit code 3.]"),
        ("kill -9 $$", "[Killed by signal 9.]"),
        ("kill 0", "[Killed by signal 15.]"),
        ("cat; read line || echo no input", "no input\n"),
        ("cat /dev/tty 2>/dev/null || echo no terminal", "no terminal\n"),
        (r"printf '\033[31mred\033[0m \377'", "red \u{fffd}"),
        ("true", "[No output.]"),
        (
            "(apply_patch) 2>&1 | grep -o 'apply_patch: .*not found' | sed 's/command //'",
            "apply_patch: not found\n[apply_patch is not a program. Call your tool of that name, or if you have none, edit or write.]",
        ),
    ];
    let results = drover.calls(json!({}), &commands(cases.map(|(command, _)| command))).await;
    assert_eq!(results.iter().map(|result| text(&result["output"])).collect::<Vec<_>>(), cases.map(|(_, told)| told));
}

#[tokio::test]
async fn the_model_gets_a_head_and_a_tail_and_can_read_the_rest() {
    let drover = started().await;
    let read_on = Reply::with(|request| {
        let hint = request.texts(Role::Tool)[0].split_once("To see them, read ").unwrap().1;
        let words: Vec<_> = hint.split([' ', '.']).collect();
        call("read", json!({"path": words[0], "offset": words[3], "limit": 1}))
    });
    drover.model.on("MARK", [shell("seq 100000"), read_on, shell("yes | head -c 40000000; echo end"), say("done")]);
    drover.finish(&drover.begin("MARK").await).await;
    let last = drover.model.last("MARK");
    let [cut, rest, flood] = last.texts(Role::Tool)[..] else { panic!("{last:?}") };
    assert!(cut.starts_with("1\n2\n") && cut.ends_with("99999\n100000\n") && cut.len() < 17_000);
    let next = cut.lines().take_while(|line| !line.starts_with('[')).count() + 1;
    assert!(rest.starts_with(&format!("{next}\t{next}\n")), "{rest}");
    assert!(flood.ends_with("y\nend\n") && flood.len() < 17_000);
}

#[tokio::test]
async fn a_daemon_hangs_no_turn_and_can_be_listed_and_ended() {
    let mut drover = started().await;
    let daemon = |name| format!("sh -c 'echo $$ > {name}; while echo noise; do sleep 0.02; done' &");
    let results = drover.calls(json!({}), &commands([&daemon("a"), &daemon("b")])).await;
    assert_holds(&results[0]["output"], "It left processes running");
    let (first, second) = (drover.pid_in("a").await, drover.pid_in("b").await);
    drover.restart().await;
    let listed: Value = serde_json::from_str(&drover.cli(&["ps", "--json"]).await.exits(0).stdout).unwrap();
    assert_eq!([&listed[0]["pid"], &listed[1]["pid"]], [first, second]);
    drover.cli(&["kill", &text(&listed[0]["id"])[..8]]).await.exits(0);
    assert!(!is_alive(first));
    drover.cli(&["stop"]).await.exits(0).says("keep running").prints("echo $$ > b");
    assert!(is_alive(second) && drover.server_id().is_none());
    drover.cli(&["stop", "--all"]).await.exits(0);
    assert!(!is_alive(second) && drover.executor_ids().is_empty());

    drover.start().await;
    drover.calls(json!({}), &commands([&daemon("c")])).await;
    let third = drover.pid_in("c").await;
    drover.cli(&["stop", "--all"]).await.exits(0).says("were stopped too");
    until("the daemon to end", || !is_alive(third)).await;
}

#[tokio::test]
async fn commands_see_the_callers_variables_and_no_key() {
    let mut drover = started().await;
    drover.write("venv/bin/mine", "#!/bin/sh\necho \"in $VIRTUAL_ENV\"");
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(drover.work.join("venv/bin/mine"), executable).unwrap();
    drover.write("leak", format!("{PROVIDER_KEY} {}", drover.token()));
    let path = format!("{}/venv/bin:/usr/bin:/bin", drover.work.display());
    let variables = [("PATH", &*path), ("VIRTUAL_ENV", "venv"), ("COPY", PROVIDER_KEY), ("PRIVATE", "mine-alone")];
    drover.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let look = shell("mine; env > seen; cat leak")
        .call("read", json!({"path": "leak"}))
        .call("grep", json!({"pattern": "5150"}));
    drover.model.on("MARK", [look, say("done")]);
    drover.cli(&["run", "--mode", "full", "MARK"]).await.exits(0);
    let last = drover.model.last("MARK");
    assert!(last.mentions("in venv") && !last.mentions(PROVIDER_KEY) && !last.mentions(&drover.token()));
    assert!(drover.read("seen").contains("mine-alone") && !drover.read("seen").contains(PROVIDER_KEY));
    assert!(!drover.stores("mine-alone") && !drover.stores(PROVIDER_KEY));
}
