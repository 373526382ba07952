//! From a task to a merged pull request: on a real Gitea, and on local servers that play GitHub and GitLab.
//!
//! Each scenario is long, since starting a forge and Drover is what takes the time. All run in the default mode.

mod crashes;
mod deleting;
mod environments;
mod issues;
mod main_path;
mod outages;
mod scene;
mod stops;
mod unattended;

use drover_testkit::forge::ForgeKind;

use crate::agents::Agent;

macro_rules! on_each_forge {
    ($($module:ident::$test:ident),*) => {
        on_each_forge!(gitea Gitea $($module::$test),*);
        on_each_forge!(github Github $($module::$test),*);
        on_each_forge!(gitlab Gitlab $($module::$test),*);
    };
    ($name:ident $kind:ident $($module:ident::$test:ident),*) => {
        mod $name {$(
            #[tokio::test]
            #[ignore = "needs Gitea and the API descriptions, which scripts/test installs"]
            async fn $test() {
                super::$module::$test(super::ForgeKind::$kind).await;
            }
        )*}
    };
}

on_each_forge!(
    main_path::a_task_is_published_reviewed_mended_and_merged,
    crashes::each_write_happens_once_whenever_the_server_is_killed,
    stops::it_asks_when_the_base_fails_or_a_person_commits,
    stops::it_asks_after_five_rounds_and_merges_when_told,
    outages::what_the_forge_refuses_is_said_and_nothing_is_lost,
    issues::a_label_or_a_mention_starts_one_session
);

#[tokio::test]
#[ignore = "needs Gitea and Codex, which scripts/test installs"]
async fn codex_goes_the_whole_way_too() {
    main_path::go_the_whole_way(ForgeKind::Gitea, Agent::Codex).await;
}
