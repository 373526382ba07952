//! A full disk under the home.

use drover_testkit::{Drover, Gate, Process, assert_holds, say, until};
use serde_json::json;

use crate::{installed, shell};

/// The disk lasts as long as the process that is given back.
async fn move_home_to_small_disk(drover: &mut Drover, mebibytes: u32) -> Process {
    let disk = drover.work.join("disk");
    drover.write("disk/.keep", "");
    let mount = format!(
        "mount -t tmpfs -o size={mebibytes}m,mode=700 none \"$0\" && cp \"$HOME/.drover/config.toml\" \"$0\" && echo ready && read _"
    );
    let mut holder = std::process::Command::new("unshare");
    holder.args(["--map-root-user", "--mount", "sh", "-c", &mount]).arg(&disk).env_clear().envs(&drover.env);
    let holder = Process::piped(holder);
    holder.shows("ready").await;
    // SQLite resolves links, so the server has to be where the disk is.
    let (inside, id) = (format!("/proc/{}/root{}", holder.id(), disk.display()), holder.id().to_string());
    drover.env.insert("DROVER_HOME".into(), disk.display().to_string());
    drover.home = inside.into();
    drover.launcher =
        ["nsenter", "--target", &id, "--user", "--mount", "--preserve-credentials"].map(String::from).into();
    holder
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount a small disk"]
async fn a_full_disk_is_named_and_the_turn_goes_on_once_there_is_room() {
    let (mut drover, gate) = (installed().await, Gate::new());
    let _disk = move_home_to_small_disk(&mut drover, 4).await;
    drover.start().await;

    drover.model.on("MARK", [say("word ".repeat(20_000)).after(&gate)]);
    let session = drover.begin("MARK").await;
    let mut stream = drover.follow(&session).await;
    gate.reached(1).await;
    let filler = drover.home.join("filler");
    assert_eq!(std::fs::write(&filler, vec![0; 8 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    let long = json!({"cwd": drover.work, "env": {"LONG": "x".repeat(500_000)}});
    drover.attempt("POST", "/sessions", long).await.refuses(507, "disk_full", "free some space");
    drover.attempt("PATCH", "/settings", json!({"titles": false})).await.refuses(507, "disk_full", "config.toml");
    gate.open();
    assert_holds(&stream.find(|update| update["data"]["kind"] == "notice").await, "is full");

    std::fs::remove_file(filler).unwrap();
    assert_eq!(drover.finish(&session).await.len(), 100_000);
    assert_eq!(drover.get("/sessions").await["items"].as_array().unwrap().len(), 1);
    assert_eq!(drover.get("/settings").await["model"], "chat/m");
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount a small disk"]
async fn a_session_that_fills_the_disk_can_be_stopped_and_deleted() {
    let mut drover = installed().await;
    let _disk = move_home_to_small_disk(&mut drover, 48).await;
    drover.start().await;
    drover.model.on("MARK", [shell("while :; do yes >> \"$TMPDIR/log\"; touch full; sleep 0.01; done 2>/dev/null")]);
    let session =
        drover.begin_with("MARK", json!({"mode": "auto", "cwd": crate::machines::beside(&drover, "other")})).await;
    until("the disk to fill", || drover.work.join("../other/full").exists()).await;

    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    drover.event(&session, "turn.finished", 1).await;
    drover.post("/gc", json!({})).await;
    assert_eq!(drover.attempt("DELETE", &format!("/sessions/{session}"), json!({})).await.status, 204);
    std::fs::write(drover.home.join("room"), vec![0; 24 << 20]).unwrap();
    assert_eq!(drover.home.join("reserve").metadata().unwrap().len(), 8 << 20);
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount a small disk"]
async fn a_workspace_that_is_larger_than_the_disk_does_not_fill_it() {
    let mut drover = installed().await;
    let _disk = move_home_to_small_disk(&mut drover, 48).await;
    drover.start().await;
    let other = crate::machines::beside(&drover, "other");
    for number in 0..8 {
        std::fs::write(other.join(number.to_string()), vec![number; 8 << 20]).unwrap();
    }
    let done = drover.calls(json!({"mode": "auto", "cwd": other}), &[("shell", json!({"command": "rm ?"}))]).await;
    assert_holds(&done[0]["output"], "there was no disk space for a copy");
    std::fs::write(drover.home.join("room"), vec![0; 8 << 20]).unwrap();
}
