//! Git's protocol when a transfer goes wrong, and Git LFS.

use std::io::{Read, Write};

use serde_json::json;

use super::{Server, assert_fails, ok};

const OLD: &str = "1111111111111111111111111111111111111111";
const NEW: &str = "2222222222222222222222222222222222222222";

/// These packets, and a flush.
fn packets(contents: &[&str]) -> String {
    contents.iter().map(|content| format!("{:04x}{content}", content.len() + 4)).collect::<String>() + "0000"
}

/// A forge whose branch `a` stands at [`OLD`].
async fn start() -> Server {
    let server = Server::start().await;
    let references = [format!("{NEW} refs/heads/a/b\0report-status side-band-64k\n"), format!("{OLD} refs/heads/a\n")];
    server.on("GET /info/refs", [ok(packets(&["# service=git\n"]) + &packets(&[&references[0], &references[1]]))]);
    server
}

#[tokio::test]
async fn a_push_has_succeeded_only_if_the_forge_says_so() {
    let server = start().await;
    let git = server.open("gitea").await.git;
    let report = |line| format!("\x01{}", packets(&["unpack ok\n", line]));
    let refusal = packets(&["\x02Protected\n", &report("ng refs/heads/a hook declined\n")]);
    let answers = [packets(&[&report("ok refs/heads/a\n")]), refusal, packets(&[]), "00".into()];
    server.on("POST /git-receive-pack", answers.map(ok));
    let push = || git.push("a", Some(OLD), Some(NEW), None);
    push().await.unwrap();
    assert_fails(push().await, &["Refused", "cannot push the branch a", "(hook declined): Protected"]);
    assert_fails(push().await, &["Unavailable"]);
    assert_fails(push().await, &["Unavailable"]);

    server.take();
    assert_fails(git.push("a", None, Some(NEW), None).await, &["Refused", "is now at 1111"]);
    assert_fails(git.push("a", Some(NEW), None, None).await, &["Refused", "is now at 1111"]);
    assert_fails(git.push("a\nb", None, Some(NEW), None).await, &["Refused", "not a valid branch name"]);
    assert_fails(git.push("a", Some(OLD), Some("HEAD"), None).await, &["Refused", "not a commit's id"]);
    assert!(server.take().iter().all(|request| request.line.starts_with("GET")));
}

#[tokio::test]
async fn a_pack_that_is_cut_off_is_no_pack() {
    let server = start().await;
    let git = server.open("gitea").await.git;
    let whole = packets(&["NAK\n", "\x01PA", "\x02progress", "\x01CK"]);
    let answers = [&whole, whole.trim_end_matches('0'), &packets(&["ERR not our ref"])];
    server.on("POST /git-upload-pack", answers.map(ok));
    let mut pack = String::new();
    git.fetch(NEW, &[OLD.into()]).await.unwrap().read_to_string(&mut pack).unwrap();
    assert_eq!(pack, "PACK");
    assert_fails(git.fetch(NEW, &[]).await, &["Unavailable"]);
    assert_fails(git.fetch(NEW, &[]).await, &["Refused", "not our ref"]);
}

#[tokio::test]
async fn a_large_file_goes_to_another_host_without_the_token() {
    let (server, store) = (Server::start().await, Server::start().await);
    let git = server.open("github").await.git;
    let upload = json!({"href": format!("{}/a", store.url), "header": {"X-Key": "k", "Transfer-Encoding": "chunked"}});
    let actions = json!({"upload": upload, "verify": {"href": format!("{}/verify", server.url)}});
    let refused = json!({"objects": [{"oid": "a", "error": {"code": 422, "message": "Too large"}}]});
    server.on("POST /batch", [ok(json!({"objects": [{"oid": "a", "actions": actions}, {"oid": "b"}]})), ok(refused)]);
    server.on("POST /verify", [ok("")]);
    store.on("PUT /a", [ok("")]);
    let objects = [("a".into(), 5), ("b".into(), 1)];
    let [missing] = git.missing_lfs_objects(&objects).await.unwrap().try_into().unwrap();
    let mut content = tempfile::tempfile().unwrap();
    content.write_all(b"large").unwrap();
    git.upload_lfs(missing, content).await.unwrap();

    let stored = &store.take()[0];
    assert!(stored.body == "large" && stored.headers["x-key"] == "k" && !stored.headers.contains_key("authorization"));
    let verified = server.take().pop().unwrap();
    assert!(verified.json() == json!({"oid": "a", "size": 5}) && verified.headers.contains_key("authorization"));
    assert_fails(git.missing_lfs_objects(&objects).await, &["Refused", "Too large"]);
}
