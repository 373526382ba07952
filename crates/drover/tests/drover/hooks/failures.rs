//! A guard that cannot be understood or run never lets a call pass.

use drover_testkit::assert_holds;
use serde_json::json;

use super::{asked, auto, hook, outcomes, run, trust, users_hooks, write};
use crate::{installed, started};

#[tokio::test]
async fn a_guard_that_fails_asks_or_with_on_failure_denies() {
    let drover = started().await;
    for (mut guard, reason) in [
        (json!({"command": "true", "matcher": "Write("}), "not a regular expression"),
        (json!({"command": "true", "if": "Write(a"}), "cannot be understood"),
        (json!({"command": "true", "if": "Read(b) || Write(a)"}), "must be one rule"),
        (json!({"type": "prompt", "prompt": "Is it safe?"}), "instead of a verdict"),
        (json!({"type": "python", "command": "vet"}), "the type \"python\""),
        (json!({"command": "no-such-guard", "args": []}), "exit code 127"),
        (json!({"command": "sh no-such-guard.sh"}), "no-such-guard.sh"),
        (json!({"command": "sleep 600", "timeout": 0.2}), "took more than"),
        (json!({"command": "echo OOPS >&2; exit 1"}), "exit code 1: OOPS"),
        (json!({"command": "sh", "args": ["-c", "kill -9 $$"]}), "exit code 137"),
        (json!({"command": "echo '{\"decision\": \"blo'"}), "not one JSON object"),
    ] {
        users_hooks(&drover, json!({"PreToolUse": [&guard]}));
        let title = asked(&drover, json!({}), &[write("a")]).await;
        assert!(title.contains(reason), "{title}");
        guard["onFailure"] = json!("block");
        users_hooks(&drover, json!({"PreToolUse": [&guard]}));
        assert_eq!(outcomes(&drover.calls(json!({}), &[write("a")]).await), ["denied"], "{guard}");
    }
    assert!(!drover.work.join("a").exists());
}

#[tokio::test]
async fn a_failed_guard_asks_in_every_mode_about_its_own_calls_and_a_person_can_allow_them() {
    let drover = started().await;
    drover.write("a", "x");
    users_hooks(&drover, json!({"PreToolUse": [hook("Read", "exit 1")]}));
    let calls = [("glob", json!({"pattern": "*"})), ("read", json!({"path": "a"}))];
    for mode in ["read-only", "plan", "ask", "auto", "full"] {
        assert_holds(&asked(&drover, json!({"mode": mode}), &calls).await, "Read a (the hook `exit 1` failed");
    }
    let allow = async { drover.allow(&drover.pending().await).await };
    assert_eq!(outcomes(&tokio::join!(drover.calls(auto(), &calls), allow).0), ["ok", "ok"]);
}

#[tokio::test]
async fn every_call_asks_while_a_file_of_hooks_cannot_be_read() {
    let mut drover = installed().await;
    drover.write("../home/.drover/plugins/installed.json", "[{");
    drover.start().await;
    assert_holds(&asked(&drover, json!({}), &[write("a")]).await, "installed.json");

    let drover = started().await;
    drover.write("../home/.drover/hooks.json", r#"{"hooks": {"PreToolUse": [],}}"#);
    assert_holds(&asked(&drover, json!({}), &[write("a")]).await, "hooks.json failed: not valid JSON");
    std::fs::remove_file(drover.home.join("hooks.json")).unwrap();
    std::os::unix::fs::symlink("gone", drover.home.join("hooks.json")).unwrap();
    assert_holds(&asked(&drover, json!({}), &[write("a")]).await, "No such file");
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_guard_that_the_sandbox_stops_asks_until_it_is_let_out() {
    let drover = started().await;
    drover.write("../home/.ssh/words", "forbidden\n");
    drover.write("guard.sh", "test -r ~/.ssh/words || exit 1; if grep -qf ~/.ssh/words; then exit 2; fi");
    trust(&drover, json!({"PreToolUse": [hook("Bash", "bash guard.sh")]})).await;
    assert_holds(&asked(&drover, auto(), &[run("touch forbidden")]).await, "policy allow outside");
    drover.cli(&["policy", "allow", "outside", "bash guard.sh"]).await.exits(0);
    assert_eq!(outcomes(&drover.calls(auto(), &[run("touch forbidden"), run("true")]).await), ["denied", "ok"]);
    assert!(!drover.work.join("forbidden").exists());
}
