//! The checkpoints and worktrees of format 1, laid out here as that release made them.

use drover_testkit::Drover;
use serde_json::{Value, json};

use crate::{
    machines::{by_hand, repository},
    started,
    undo::turns,
};

/// Commits the workspace to a git store in the home, and gives the commit.
fn take_picture(drover: &Drover) -> String {
    by_hand(
        drover,
        r#"export GIT_DIR=~/.drover/checkpoints/$(printf %s "$PWD" | sha256sum | cut -c -32)
        mkdir -p $GIT_DIR/objects $GIT_DIR/refs/kept; echo 'ref: refs/heads/none' > $GIT_DIR/HEAD
        git --work-tree=. add -A
        id=$(git -c user.name=Drover -c user.email=drover@localhost commit-tree -m '{"huge":[],"private":["secret"],"has_git":false}' $(git write-tree))
        git update-ref refs/kept/$id $id; echo $id"#,
    )
}

/// Changes the session's events of one type while no server runs. `change` is also given each one's place among them.
async fn rewrite_events(drover: &mut Drover, kind: &str, change: impl Fn(usize, &mut Value)) {
    drover.cli(&["stop", "--all"]).await.exits(0);
    let store = rusqlite::Connection::open(drover.home.join("drover.db")).expect("a store of format 1");
    let mut query =
        store.prepare("SELECT seq, data FROM events WHERE type = ?1 ORDER BY seq").expect("a store of format 1");
    let rows: Vec<(i64, String)> =
        query.query_map([kind], |row| row.try_into()).expect("a store of format 1").flatten().collect();
    for (place, (seq, data)) in rows.into_iter().enumerate() {
        let mut data = serde_json::from_str(&data).expect("a store of format 1");
        change(place, &mut data);
        store
            .execute("UPDATE events SET data = ?2 WHERE seq = ?1", (seq, data.to_string()))
            .expect("a store of format 1");
    }
    by_hand(drover, "rm -rf ~/.drover/checkpoints/*/sessions ~/.drover/checkpoints/*/folders");
    drover.start().await;
}

#[tokio::test]
async fn its_checkpoints_rewind_one_after_another_and_spare_what_came_later() {
    let mut drover = started().await;
    by_hand(&drover, "echo 0 > a; echo s > secret; chmod 600 secret; echo .env > .gitignore; touch .env");
    let first = take_picture(&drover);
    by_hand(&drover, "echo 1 > a");
    let pictures = [first, take_picture(&drover)];
    let session = turns(&drover, json!({}), &["true", "echo 2 > a; rm secret .gitignore; touch made"]).await;
    rewrite_events(&mut drover, "turn.checkpointed", |turn, data| data["checkpoints"][0]["id"] = json!(pictures[turn]))
        .await;
    by_hand(&drover, "echo later > mine; touch -d 2001-01-01 mine");

    drover.cli(&["diff", &session]).await.exits(0).prints("-0\n+2\n");
    drover.cli(&["rewind", "--yes"]).await.exits(0).says("mine");
    assert_eq!(by_hand(&drover, "grep . *; stat -c %a secret"), "a:1\nmine:later\nsecret:s\n600");
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(by_hand(&drover, "cat .env; grep . *"), "a:0\nmine:later\nsecret:s");
    for _ in 0..2 {
        drover.cli(&["rewind", "--yes", "--undo"]).await.exits(0);
    }
    assert_eq!(by_hand(&drover, "echo *; cat a"), "a made mine\n2");
}

#[tokio::test]
async fn files_that_its_turns_made_stay_gone_and_one_from_between_them_stays() {
    let mut drover = started().await;
    drover.model.on(
        "MARK",
        ["touch one", "touch two"].into_iter().flat_map(|it| [crate::shell(it), drover_testkit::say("done")]),
    );
    by_hand(&drover, "echo 0 > a");
    let first = take_picture(&drover);
    let session = drover.begin("MARK").await;
    drover.finish(&session).await;
    // It is written well within the pause, by the kernel's coarse clock too.
    by_hand(&drover, "sleep 0.05; touch mine; sleep 0.05");
    let pictures = [first, take_picture(&drover)];
    drover.message(&session, "again").await;
    drover.finish_turn(&session, 2).await;
    rewrite_events(&mut drover, "turn.checkpointed", |turn, data| data["checkpoints"][0]["id"] = json!(pictures[turn]))
        .await;

    for (arguments, expected) in
        [(&[][..], "a mine one"), (&["--undo"], "a mine one two"), (&[], "a mine one"), (&[], "a mine")]
    {
        drover.cli(&[&["rewind", "--yes"], arguments].concat()).await.exits(0);
        assert_eq!(by_hand(&drover, "echo *"), expected);
    }
}

#[tokio::test]
async fn its_worktrees_are_worked_in_and_merged() {
    let mut drover = started().await;
    repository(&drover);
    drover
        .model
        .on("MARK", [crate::shell("echo more > more; git add more; git commit -qm more"), drover_testkit::say("done")]);
    let session = drover.session(json!({"mode": "auto"})).await;
    let (path, branch) = (drover.home.join("worktrees").join(&session), format!("drover/{session}"));
    by_hand(&drover, &format!("git worktree add -q --lock -b {branch} {0} HEAD; echo new > {0}/made", path.display()));
    let worktree = json!({"path": path, "branch": branch, "origin": drover.work});
    rewrite_events(&mut drover, "session.created", |_, data| {
        data["worktree"] = worktree.clone();
        data["cwd"] = json!(path);
    })
    .await;
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "MARK", "verify": "ls"})).await;
    drover.finish(&session).await;

    // The merge must bring it up to date, and check it again.
    by_hand(&drover, "touch meanwhile; git add meanwhile; git commit -qm meanwhile");
    drover.cli(&["diff", &session, "--names"]).await.exits(0).prints("added     made\nadded     more");
    drover.cli(&["merge", &session]).await.exits(0).says("into the branch main");
    drover_testkit::assert_holds(&drover.get(&format!("/changes/{session}")).await["checks"][0]["output"], "meanwhile");
    assert_eq!(by_hand(&drover, "cat made more; git branch; git worktree list | wc -l"), "new\nmore\n* main\n1");
}
