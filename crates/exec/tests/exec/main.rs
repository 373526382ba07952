//! The executor as a real process, through its client.

#![allow(clippy::unwrap_used)]

mod changes;
mod effects;
mod git_status;
mod limits;
mod undo;
mod worktrees;

use std::{path::PathBuf, time::Duration};

use drover_exec::{Command, Effect, Executor, Local, Outcome};
use tempfile::TempDir;

/// An executor with a home and a workspace of its own. It leaves when its home is deleted.
struct Bench {
    executor: Executor,
    local: Local,
    work: PathBuf,
    _root: TempDir,
}

impl Bench {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        // Too deep for a socket's address, as real homes can be.
        let (home, work) = (root.path().join("deep".repeat(30)), root.path().join("work"));
        [&home, &work].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
        let (program, grace) = (env!("CARGO_BIN_EXE_exec-test-executor").into(), Duration::from_secs(60));
        let local = Local {
            home,
            store: "store".into(),
            environment: "local".into(),
            program,
            arguments: Vec::new(),
            variables: Vec::new(),
            grace,
        };
        Self { executor: Executor::local(local.clone()), local, work, _root: root }
    }

    async fn effect(&self, id: &str) -> Effect {
        Effect { id: id.into(), incarnation: self.executor.incarnation().await.unwrap() }
    }

    fn command(&self, script: &str) -> Command {
        let env = [("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into();
        Command {
            session: "s".into(),
            script: script.into(),
            cwd: self.work.clone(),
            env,
            inherits_env: false,
            input: Default::default(),
            sandbox: None,
            is_trusted: false,
            authorship: None,
            timeout: Duration::from_secs(60),
        }
    }

    async fn collect(&self, effect: &Effect) -> (String, Outcome) {
        let mut output = Vec::new();
        loop {
            let chunk = self.executor.follow(effect, output.len() as u64).await.unwrap();
            output.extend(chunk.bytes);
            if let Some(outcome) = chunk.outcome {
                return (String::from_utf8(output).unwrap(), outcome);
            }
        }
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.work.join(name)).unwrap_or_default()
    }
}
