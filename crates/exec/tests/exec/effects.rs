//! No effect runs twice, and no result is lost.

use drover_exec::{Effect, Error, Executor, FileWrite, NewContent, Outcome, Write, WritePrecondition};
use drover_testkit::{is_alive, until};

use crate::Bench;

#[tokio::test]
async fn an_id_starts_once_and_its_result_is_kept_until_acknowledged() {
    let mut bench = Bench::new();
    let (effect, command) = (bench.effect("one").await, bench.command("echo x >> ran; echo out; exit 3"));
    for _ in 0..2 {
        bench.executor.start(&effect, command.clone()).await.unwrap();
        assert_eq!(bench.collect(&effect).await, ("out\n".into(), Outcome::Exited { code: 3, daemon: false }));
        bench.executor = Executor::local(bench.local.clone());
    }
    bench.executor.acknowledge(&effect).await.unwrap();
    bench.executor.start(&effect, command).await.unwrap();
    assert_eq!(bench.executor.outcome(&effect).await, Err(Error::Unknown));
    assert_eq!(bench.read("ran"), "x\n");
}

#[tokio::test]
async fn an_effect_goes_to_its_own_incarnation_alone_and_a_cancel_may_come_first() {
    let bench = Bench::new();
    let (effect, command) = (bench.effect("one").await, bench.command("echo x >> ran"));
    let foreign = Effect { incarnation: "another".into(), ..effect.clone() };
    assert_eq!(bench.executor.start(&foreign, command.clone()).await, Err(Error::Unknown));
    bench.executor.cancel(&effect).await.unwrap();
    bench.executor.start(&effect, command).await.unwrap();
    assert_eq!((bench.executor.outcome(&effect).await, bench.read("ran")), (Ok(Outcome::Forestalled), String::new()));
}

#[tokio::test]
async fn a_write_is_made_once_and_only_on_what_was_seen() {
    let bench = Bench::new();
    let write = Write {
        files: vec![FileWrite {
            path: bench.work.join("file"),
            expect: WritePrecondition::Absent,
            content: NewContent::Bytes { range: 0..3, moved_from: None },
        }],
        note: "made".into(),
        guard: None,
        authorship: Default::default(),
        session: "s".into(),
    };
    let (first, second) = (bench.effect("one").await, bench.effect("two").await);
    for content in [b"one", b"two"] {
        assert_eq!(
            bench.executor.write(&first, write.clone(), content).await,
            Ok(Outcome::Written { note: "made".into() })
        );
    }
    assert_eq!(bench.executor.write(&second, write, b"three").await, Ok(Outcome::Stale));
    assert_eq!(bench.read("file"), "one");
}

#[tokio::test]
async fn a_command_that_kills_its_supervisor_is_ended_and_harms_no_other() {
    let bench = Bench::new();
    let (rogue, other) = (bench.effect("rogue").await, bench.effect("other").await);
    bench.executor.start(&other, bench.command("until [ -e go ]; do sleep 0.02; done")).await.unwrap();
    bench.executor.start(&rogue, bench.command("setsid sleep 600 & echo $! > pid; kill -9 $PPID; wait")).await.unwrap();
    assert_eq!(bench.executor.outcome(&rogue).await, Ok(Outcome::Lost));
    until("its child to end", || !is_alive(bench.read("pid").trim().parse().unwrap())).await;
    std::fs::write(bench.work.join("go"), "").unwrap();
    assert_eq!(bench.executor.outcome(&other).await, Ok(Outcome::Exited { code: 0, daemon: false }));
}

#[tokio::test]
async fn an_executor_of_another_version_drains_beside_the_new_one() {
    let mut bench = Bench::new();
    let old = bench.effect("old").await;
    bench.executor.start(&old, bench.command("echo $$ > pid; sleep 600")).await.unwrap();
    until("the command", || bench.read("pid").ends_with('\n')).await;
    let (pid, versions) = (bench.read("pid").trim().parse().unwrap(), bench.local.home.join("executors/store-local"));
    let present = std::fs::read_dir(&versions).unwrap().next().unwrap().unwrap().path();
    std::fs::rename(present, versions.join("v0")).unwrap();
    let _keeps_the_old_one = std::mem::replace(&mut bench.executor, Executor::local(bench.local.clone()));
    assert_ne!(bench.effect("new").await.incarnation, old.incarnation);
    assert!(is_alive(pid) && bench.executor.outcome(&old).await == Err(Error::Unknown));
    bench.executor.shutdown().await.unwrap();
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn an_earlier_owner_can_neither_start_nor_cancel_nor_release() {
    let bench = Bench::new();
    let ([old, new], other) =
        ([0, 1].map(|epoch| bench.executor.as_owner("s", epoch)), bench.executor.as_owner("t", 0));
    let (effect, late) = (bench.effect("one").await, bench.effect("two").await);
    new.start(&effect, bench.command("echo x >> ran")).await.unwrap();
    for refused in [
        old.start(&late, bench.command("echo y >> ran")).await,
        old.cancel(&effect).await,
        old.acknowledge(&effect).await,
    ] {
        assert_eq!(refused, Err(Error::Refused("another node has taken the session over".into())));
    }
    assert_eq!(
        (other.outcome(&effect).await, bench.read("ran")),
        (Ok(Outcome::Exited { code: 0, daemon: false }), "x\n".into())
    );
}
