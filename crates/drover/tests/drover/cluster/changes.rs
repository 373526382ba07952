//! Changes whose worktrees are on the disks of different nodes.

use serde_json::json;

use super::{Cluster, LONG_LEASE};
use crate::{
    changes::{listed, work, worktree},
    machines::{by_hand, repository},
};

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn the_leader_lists_and_lands_the_changes_of_another_node() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let [leader, home] = &mut cluster.nodes;
    repository(home);
    // All nodes ask the first one's model.
    std::mem::swap(&mut leader.model, &mut home.model);
    let verify = json!({"verify": "echo *.txt"});
    let first = work(home, "FIRST", "touch b.txt", verify.clone()).await;
    let second = work(home, "SECOND", "touch c.txt", verify).await;

    std::fs::write(worktree(leader, &first).await.join("by-hand"), "").unwrap();
    assert_eq!(listed(leader, "", "/checks/0/stale").await, json!([true, false]));
    let diff = leader.get(&format!("/changes/{first}/diff")).await;
    leader.post(&format!("/changes/{first}/revert"), json!({"path": "by-hand", "tree": diff["tree"]})).await;
    leader.post(&format!("/changes/{first}/merge"), json!({})).await;
    leader.post(&format!("/sessions/{second}/merge"), json!({})).await;
    assert_eq!(by_hand(home, "echo *"), "a.txt b.txt c.txt");
    assert_eq!(leader.get(&format!("/changes/{second}")).await["checks"][0]["output"], "a.txt b.txt c.txt\n");

    home.terminate().await;
    assert_eq!(listed(leader, "", "/status").await, json!(["merged", "merged"]));
}
