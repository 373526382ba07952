//! The crash simulator: the real actors and session machine, on a paused clock, with a store, a model, an executor, an
//! external agent and a user that are made up from a seed.
//!
//! Each seed is run once with no fault, then once for each side of each commit with a crash there, and then with many
//! faults together. `DROVER_SEED=N` runs one seed alone.
//!
//! [`Outside`] is all that outlives a crash, and a [`Node`] is one life of the server. A *breach* is a broken
//! invariant. A *situation* is a hard case, such as a step cut by a crash, that some run must meet.

mod agent;
mod changes;
mod checks;
mod external;
mod hooks;
mod host;
mod unattended;
mod user;
mod waking;

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use drover_runtime::actors::Actors;
use fastrand::Rng;
use tokio::sync::watch;

use self::host::{Fault, Node, Outside, Shared};

const SEEDS: u64 = 352;
/// With these there are children, commands in the background, schedules and workflows, so a seed takes far longer.
const UNATTENDED: Range<u64> = 176..272;
/// With these the user's sessions have an external agent.
const EXTERNAL: Range<u64> = 256..320;
/// With these the sessions work in worktrees, whose changes are merged or become pull requests.
const CHANGES: Range<u64> = 320..SEEDS;
/// Their runs have many commits, so a crash is tried at only one in so many, which each seed picks anew.
const CHANGES_STRIDE: usize = 4;
/// With one seed in so many, the sessions have hooks for every event of their lives.
const HOOKS_STRIDE: u64 = 5;
/// How many tests the seeds are divided among, so that they run in parallel.
const SHARES: u64 = 4;
/// How long a run may take on the paused clock, which leaps ahead whenever everything waits.
const TIMEOUT: Duration = Duration::from_hours(2);

/// Runs until the user has nothing left to do, and gives what the outside world saw.
fn run(seed: u64, faults: BTreeMap<usize, Fault>) -> Shared {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime");
    runtime.block_on(async {
        let outside = Outside::new(seed, faults.clone());
        let boot = || {
            let node = Arc::new(Node::new(outside.clone()));
            (node.crashed.clone(), Actors::start(node))
        };
        let (mut crashed, actors) = boot();
        let server = watch::Sender::new(actors);
        let supervise = async {
            loop {
                crashed.notified().await;
                let dead = server.borrow().clone();
                dead.stop().await;
                let downtime = outside.lock().finish_crash();
                tokio::time::sleep(downtime).await;
                let actors;
                (crashed, actors) = boot();
                server.send_replace(actors);
            }
        };
        tokio::select! {
            biased;
            () = supervise => {}
            () = user::act(seed, &outside, &server), if !CHANGES.contains(&seed) => {}
            () = changes::act(seed, &outside, &server), if CHANGES.contains(&seed) => {}
            () = changes::serve(&outside, &server), if CHANGES.contains(&seed) => {}
            () = unattended::watch_jobs(&outside, &server), if UNATTENDED.contains(&seed) => {}
            () = tokio::time::sleep(TIMEOUT) => outside.lock().breach("a turn never ended"),
        }
        checks::at_end(&mut outside.lock());
        let world = outside.lock();
        assert!(
            world.breaches.is_empty(),
            "DROVER_SEED={seed}, with {faults:?}: {:?}\n{}",
            world.breaches,
            world.logs_as_text()
        );
        drop(world);
        outside
    })
}

fn simulate(share: u64) {
    let only = std::env::var("DROVER_SEED").ok().map(|seed| seed.parse().expect("DROVER_SEED is a number"));
    let seeds = only.map_or(0..SEEDS, |seed| seed..seed + 1).filter(|seed| seed % SHARES == share);
    let mut met = Vec::new();
    for seed in seeds {
        let commits = run(seed, BTreeMap::new()).lock().commits;
        let mut random = Rng::with_seed(seed);
        let stride = if CHANGES.contains(&seed) { CHANGES_STRIDE } else { 1 };
        for commit in (random.usize(..stride)..commits).step_by(stride) {
            for fault in [Fault::CrashBefore, Fault::CrashAfter] {
                met.extend(checks::situations(&run(seed, BTreeMap::from([(commit, fault)])).lock()));
            }
        }
        let kinds = [Fault::CrashBefore, Fault::CrashAfter, Fault::ErrorBefore, Fault::ErrorAfter];
        for _ in 0..4 {
            run(seed, (0..8).map(|_| (random.usize(..commits + 8), kinds[random.usize(..4)])).collect());
        }
    }
    // Without this, a change could make the seeds miss a hard case, and nobody would notice.
    if only.is_none() {
        let all = [
            &checks::SITUATIONS[..],
            &unattended::SITUATIONS,
            &external::SITUATIONS,
            &changes::SITUATIONS,
            &hooks::SITUATIONS,
        ];
        for situation in all.concat() {
            assert!(met.contains(&situation), "no run met {situation}");
        }
    }
}

#[test]
fn first_share_of_the_seeds() {
    simulate(0);
}

#[test]
fn second_share_of_the_seeds() {
    simulate(1);
}

#[test]
fn third_share_of_the_seeds() {
    simulate(2);
}

#[test]
fn fourth_share_of_the_seeds() {
    simulate(3);
}

#[test]
fn a_seed_gives_the_same_logs_each_time() {
    let logs = || run(7, BTreeMap::from([(3, Fault::CrashAfter), (6, Fault::ErrorBefore)])).lock().logs_as_text();
    assert_eq!(logs(), logs());
}
