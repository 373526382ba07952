//! The differential suite: the same set-ups, given to the real Claude Code and to Drover on a scripted model.
//!
//! A case is one function, which [`on_both`] runs once for each side. It writes a set-up, runs a prompt, and returns
//! what it has seen: which marks reached the model, or which files exist. A *mark* is a word that begins with `MARK-`.
//! The two results must then be the same, or differ as a row of `docs/claude-code.md` says.

mod guards;
mod hooks;
mod instructions;
mod lifecycle;
mod permissions;
mod plugins;
mod scene;
mod servers;
mod skills;

use std::fmt::Debug;

pub use self::scene::{Scene, Side};

const DIFFERENCES: &str = include_str!("../../../../../docs/claude-code.md");

/// What one case has seen on each side.
#[derive(Debug)]
pub struct Both<T> {
    pub claude: T,
    pub drover: T,
}

/// Runs a case against each side at once, each with a home, a repository and a model of its own.
pub async fn on_both<T>(case: impl AsyncFn(&mut Scene) -> T) -> Both<T> {
    let on = async |side| case(&mut Scene::new(side).await).await;
    let (claude, drover) = tokio::join!(on(Side::Claude), on(Side::Drover));
    Both { claude, drover }
}

impl<T> Both<T> {
    /// One part of each side's result.
    pub fn map<U>(&self, part: impl Fn(&T) -> U) -> Both<U> {
        Both { claude: part(&self.claude), drover: part(&self.drover) }
    }

    /// Asserts that each side has seen `expected`. Naming it keeps two sides that did nothing from agreeing.
    #[track_caller]
    pub fn agree_on<E: Debug>(&self, expected: E)
    where
        T: PartialEq<E> + Debug,
    {
        assert_eq!(self.claude, expected, "Claude Code does not do what the case expects");
        assert_eq!(self.drover, expected, "Drover differs from Claude Code");
    }

    /// Asserts a deliberate difference. `row` is the first cell of the manual's row for it.
    #[track_caller]
    pub fn differ<E: Debug>(&self, row: &str, claude: E, drover: E)
    where
        T: PartialEq<E> + PartialEq + Debug,
    {
        assert!(DIFFERENCES.contains(&format!("\n| {row} |")), "docs/claude-code.md has no row for {row:?}");
        assert!(self.claude != self.drover, "the sides agree on {:?}, so the row {row:?} is outdated", self.drover);
        assert_eq!(self.claude, claude, "Claude Code does not do what the case expects");
        assert_eq!(self.drover, drover, "Drover does not do what the case expects");
    }
}
