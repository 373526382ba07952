//! A property: whatever two sessions and a person do in one repository, a rewind loses nothing that anyone else wrote.
//!
//! Each line and each commit message is a token that nobody writes twice, and that begins with its author's name.

use std::{collections::BTreeSet, fs, panic::AssertUnwindSafe, process};

use drover_exec::{Authorship, Command, Comparison, Restore, SelectedCheckpoint, Selection, TurnStart};
use drover_testkit::{Signal, is_alive, signal, until};
use fastrand::Rng;
use futures_util::FutureExt;

use crate::Bench;

/// With the last two, `HEAD` would be left on a branch that the rewind removes.
const SEEDS: [u64; 8] = [0, 1, 2, 3, 4, 14, 93, 109];
const MOVES: usize = 45;
const FILES: [&str; 6] = ["a", "b", "c", "dir/d", "dir/e", "ignored"];
const GIT: &str =
    "export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.com GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.com";
/// Prints every token in the files, in the index and in all that a ref or the stash leads to.
const TOKENS: &str = "find . -name .git -prune -o -type f -exec cat {} +; git diff --cached
    git log -p -m --all HEAD $(git stash list --format=%H)";

type Tokens = BTreeSet<String>;

#[derive(Default)]
struct Session {
    name: &'static str,
    turns: Vec<Turn>,
    /// The checkpoint of each rewind since the last turn, with the turns that it took away.
    rewinds: Vec<(String, Vec<Turn>)>,
    /// The lines that its commands have taken out of any file. Undoing a rewind does that again.
    displaced: Tokens,
}

struct Turn {
    checkpoint: String,
    /// The lines in files that its commands have destroyed.
    destroyed: Tokens,
}

struct World {
    bench: Bench,
    dice: Rng,
    count: usize,
    /// The tokens that have been taken out of the files or the history on purpose, at any time.
    given_up: Tokens,
    story: Vec<String>,
}

impl World {
    fn fresh(&mut self, name: &str) -> String {
        self.count += 1;
        format!("{name}-{}", self.count)
    }

    fn by_hand(&self, script: &str) -> String {
        let mut shell = process::Command::new("/bin/sh");
        shell.args(["-c", &format!("{GIT}; {script}")]).env_clear().env("PATH", "/usr/bin:/bin");
        String::from_utf8(shell.current_dir(&self.bench.work).output().unwrap().stdout).unwrap()
    }

    fn tokens(&self) -> Tokens {
        tokens_in(&self.by_hand(TOKENS))
    }

    fn lines(&self) -> Tokens {
        tokens_in(&FILES.map(|name| self.bench.read(name)).concat())
    }

    fn script(&mut self, author: &str) -> String {
        let token = self.fresh(&format!("token-{author}"));
        let [file, other] = [(); 2].map(|()| self.dice.choice(FILES).unwrap());
        let script = match self.dice.u8(..20) {
            0..5 => format!("echo {token} >> {file}"),
            5..7 => format!("sed -i '1i {token}' {file}"),
            7 => format!("echo {token} > {file}"),
            8 => format!("rm {file}"),
            9 => "rm -r dir".to_owned(),
            10 | 11 => format!("mv {file} {other}"),
            12 => format!("chmod {} {file}", self.dice.choice(["600", "640", "755"]).unwrap()),
            13 | 14 => format!("git add -A; git commit -qm {token}-commit"),
            15 => format!("git add {file}"),
            16 => self.dice.choice(["git stash -q", "git stash pop -q"]).unwrap().to_owned(),
            17 => self
                .dice
                .choice(["git reset -q --hard", "git reset -q --hard HEAD~", "git clean -fdxq"])
                .unwrap()
                .to_owned(),
            18 => format!("git switch -qc branch-{}", self.count),
            _ => self.dice.choice(["git switch -q main", "git gc -q"]).unwrap().to_owned(),
        };
        self.story.push(format!("{author}: {script}"));
        format!("{GIT}; mkdir -p dir; {script}")
    }

    /// Runs a script as the person, or in a session's turn.
    async fn act(&mut self, session: Option<&mut Session>) {
        let (tokens, lines) = (self.tokens(), self.lines());
        match session {
            None => {
                let script = self.script("user");
                self.by_hand(&script);
            }
            Some(session) => {
                if session.turns.is_empty() || !session.rewinds.is_empty() || self.dice.bool() {
                    self.begin_turn(session).await;
                }
                let script = self.script(session.name);
                let authorship = Some(Authorship { ancestors: Vec::new(), may_write: true });
                let command = Command { session: session.name.into(), authorship, ..self.bench.command(&script) };
                let before = FILES.map(|name| tokens_in(&self.bench.read(name)));
                self.bench.executor.run_to_end(command).await.unwrap();
                for (name, lines) in FILES.iter().zip(before) {
                    session.displaced.extend(&lines - &tokens_in(&self.bench.read(name)));
                }
                session.turns.last_mut().unwrap().destroyed.extend(&lines - &self.tokens());
            }
        }
        self.given_up.extend(&tokens - &self.tokens());
        self.given_up.extend(&lines - &self.lines());
    }

    async fn begin_turn(&mut self, session: &mut Session) {
        let checkpoint = self.fresh(session.name);
        let start = TurnStart {
            session: session.name.into(),
            checkpoint: checkpoint.clone(),
            folders: vec![self.bench.work.clone()],
            private_paths: Vec::new(),
            max_bytes: u64::MAX,
        };
        self.bench.executor.begin_turn(start).await.unwrap();
        self.story.push(format!("turn {checkpoint}"));
        session.rewinds.clear();
        session.turns.push(Turn { checkpoint, destroyed: Tokens::new() });
    }

    /// Rewinds some turns, or undoes the latest rewind.
    async fn take_back(&mut self, session: &mut Session) {
        let id = self.fresh("rewind");
        let is_undo = !session.rewinds.is_empty() && self.dice.bool();
        let (checkpoints, expected): (Vec<_>, Tokens) = if is_undo {
            let (checkpoint, turns) = session.rewinds.pop().unwrap();
            session.turns.extend(turns);
            (vec![checkpoint], Tokens::new())
        } else if session.turns.is_empty() {
            return;
        } else {
            let turns = session.turns.split_off(self.dice.usize(..session.turns.len()));
            let checkpoints = turns.iter().map(|turn| turn.checkpoint.clone()).collect();
            let destroyed = turns.iter().flat_map(|turn| turn.destroyed.clone()).collect();
            session.rewinds.push((id.clone(), turns));
            (checkpoints, destroyed)
        };
        self.story.push(format!("{}: {id} takes back {checkpoints:?}", session.name));
        let (tokens, lines) = (self.tokens(), self.lines());
        let report = self.restore(session.name, checkpoints, id).await;

        let is_anothers = |token: &&String| !token.starts_with(&format!("token-{}-", session.name));
        let may_go = |token: &String| self.given_up.contains(token) || (is_undo && session.displaced.contains(token));
        let (tokens_now, story) = (self.tokens(), self.story.join("\n"));
        let lost: Vec<_> = tokens.difference(&tokens_now).filter(is_anothers).filter(|it| !may_go(it)).collect();
        assert!(lost.is_empty(), "{lost:?} were lost:\n{story}\n{report:?}");
        let still_gone: Vec<_> = expected.difference(&tokens_now).filter(is_anothers).collect();
        assert!(
            still_gone.is_empty() || !report.left.is_empty(),
            "{still_gone:?} did not come back:\n{story}\n{report:?}"
        );
        assert_eq!(self.by_hand("git fsck --no-dangling --no-reflogs >/dev/null 2>&1; echo $?"), "0\n", "{story}");
        self.given_up.extend(&tokens - &tokens_now);
        self.given_up.extend(&lines - &self.lines());
    }

    /// Now and then the executor is killed meanwhile, and is asked again.
    async fn restore(&mut self, session: &str, checkpoints: Vec<String>, id: String) -> Comparison {
        let selection = Selection {
            session: session.into(),
            checkpoints: checkpoints.into_iter().map(|id| SelectedCheckpoint { id, format1: None }).collect(),
            folders: vec![self.bench.work.clone()],
            private_paths: Vec::new(),
            max_bytes: u64::MAX,
        };
        let restore = Restore { selection, id: Some(id), is_forced: false, is_partial: true };
        if self.dice.u8(..4) == 0 {
            let (executor, restore) = (self.bench.executor.clone(), restore.clone());
            let attempt = tokio::spawn(async move { executor.restore(restore).await });
            for _ in 0..self.dice.usize(..30) {
                self.bench.executor.list().await.unwrap();
            }
            self.crash().await;
            drop(attempt.await);
        }
        self.bench.executor.restore(restore).await.unwrap()
    }

    async fn crash(&mut self) {
        self.story.push("the executor is killed".into());
        self.bench.executor.incarnation().await.unwrap();
        let inside = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let lock = inside(self.bench.local.home.join("executors")).flat_map(inside).next().unwrap().join("lock");
        let id = fs::read_to_string(lock).unwrap().trim().parse().unwrap();
        signal(id, Signal::KILL);
        until("the executor to end", || !is_alive(id)).await;
        self.bench.executor = drover_exec::Executor::local(self.bench.local.clone());
    }
}

fn tokens_in(text: &str) -> Tokens {
    text.lines()
        .filter_map(|line| Some(line[line.find("token-")?..].trim().to_owned()))
        .filter(|token| !token.contains(' '))
        .collect()
}

async fn play(seed: u64) {
    let story = vec![format!("seed {seed}")];
    let mut world = World { bench: Bench::new(), dice: Rng::with_seed(seed), count: 0, given_up: Tokens::new(), story };
    world.by_hand(
        "git init -q -b main; echo ignored > .git/info/exclude; mkdir dir
        for name in a b dir/d ignored; do seq -f \"token-user-$name-%g\" 4 > $name; done; git add -A; git commit -qm first",
    );
    let mut sessions = ["one", "two"].map(|name| Session { name, ..Session::default() });
    for _ in 0..MOVES {
        let session = &mut sessions[world.dice.usize(..2)];
        match world.dice.u8(..20) {
            0..5 => world.act(None).await,
            5..14 => world.act(Some(session)).await,
            14..19 => world.take_back(session).await,
            _ => world.crash().await,
        }
    }
}

#[tokio::test]
async fn a_rewind_that_an_edit_overtakes_after_a_crash_is_taken_back_and_fails() {
    let mut world =
        World { bench: Bench::new(), dice: Rng::with_seed(0), count: 0, given_up: Tokens::new(), story: Vec::new() };
    let mut session = Session { name: "s", ..Session::default() };
    world.by_hand("echo old > a; echo old > b");
    world.begin_turn(&mut session).await;
    let authorship = Some(Authorship { ancestors: Vec::new(), may_write: true });
    let executor = &world.bench.executor;
    executor.run(Command { authorship, ..world.bench.command("echo new > a; echo new > b") }).await.unwrap();
    let selection = Selection {
        session: "s".into(),
        checkpoints: vec![SelectedCheckpoint { id: session.turns[0].checkpoint.clone(), format1: None }],
        folders: vec![world.bench.work.clone()],
        private_paths: Vec::new(),
        max_bytes: u64::MAX,
    };
    let restore = Restore { selection, id: Some("rewind".into()), is_forced: false, is_partial: false };
    executor.restore(restore.clone()).await.unwrap();
    world.by_hand("echo mine > b");
    // A rewind that was finished stays so.
    executor.restore(restore.clone()).await.unwrap();
    assert_eq!(world.by_hand("cat a b"), "old\nmine\n");

    // Without the last line of its plan, it is one that a crash has cut short.
    world.by_hand("find .. -name '*.plan' -exec sed -i '$d' {} +");
    let failure = executor.restore(restore).await.unwrap_err().to_string();
    assert!(failure.contains("b changed while the rewind was interrupted"), "{failure}");
    assert_eq!(world.by_hand("cat a b"), "new\nmine\n");
}

/// `DROVER_SEEDS` asks for more.
#[tokio::test]
async fn no_rewind_loses_what_anyone_else_wrote() {
    let more = 0..std::env::var("DROVER_SEEDS").map_or(0, |count| count.parse().unwrap());
    let mut failed = Vec::new();
    for seed in SEEDS.into_iter().chain(more) {
        if AssertUnwindSafe(play(seed)).catch_unwind().await.is_err() {
            failed.push(seed);
        }
    }
    assert_eq!(failed, [0; 0], "these seeds have failed");
}
