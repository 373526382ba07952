//! A pull request's checks, and for each one that has failed its log and whether the base fails it too.

use std::collections::{BTreeMap, BTreeSet};

use drover_forges::{CommitCheck, Error, Forge, Pull, Result, text};
use drover_protocol::{ForgeCheck, ForgeCheckState};

use crate::forges::start_of;

/// How much of a failed check's description and log is kept, together.
const MAX_LOG_BYTES: usize = 8 << 10;
const MAX_DESCRIPTION_BYTES: usize = 2 << 10;
const MAX_NAME_BYTES: usize = 256;
/// How many checks a view lists. Those that have passed are the first to be left out.
const MAX_CHECKS: usize = 200;
/// How many failed checks bring their logs.
const MAX_LOGS: usize = 10;
/// How many polls may fail for a log, before its check is reported without it.
const MAX_LOG_FAILURES: u32 = 2;

/// Hides the known secrets in a text.
pub(super) type Mask<'a> = &'a (dyn Fn(&str) -> String + Send + Sync);

/// The logs of one pull request's failed checks, so that each is fetched once.
#[derive(Default)]
pub(super) struct CheckLogs {
    /// The end of each log, by the name that the forge has for it.
    fetched: BTreeMap<String, String>,
    /// How many polls in a row have failed for a log.
    failures: u32,
}

impl CheckLogs {
    pub async fn checks_of(&mut self, api: &dyn Forge, pull: &Pull, mask: Mask<'_>) -> Result<Vec<ForgeCheck>> {
        let mut found = api.checks(&pull.head).await?;
        // In a fixed order, so that two polls can be compared.
        found.sort_by_cached_key(|check| {
            (check.state == ForgeCheckState::Passed, !has_failed(check), check.name.clone())
        });
        found.truncate(MAX_CHECKS);
        self.fetched.retain(|name, _| found.iter().any(|check| has_failed(check) && check.log.as_ref() == Some(name)));
        let failed_on_base =
            if found.iter().any(has_failed) { failures_of_base(api, pull).await? } else { BTreeSet::new() };

        let mut checks = Vec::new();
        for (place, check) in found.into_iter().enumerate() {
            let mut log = String::new();
            if has_failed(&check) {
                let end = if place < MAX_LOGS { self.log_of(api, &check, mask).await? } else { "" };
                let description = start_of(&mask(&plain(&text::visible(&check.description))), MAX_DESCRIPTION_BYTES);
                let end = end_of(end, MAX_LOG_BYTES - description.len() - 1);
                log = format!("{description}\n{end}").trim().to_owned();
            }
            let name = mask(&plain(&check.name)).replace('\n', " ");
            checks.push(ForgeCheck {
                name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
                state: check.state,
                fails_on_base: has_failed(&check) && failed_on_base.contains(&check.name),
                // Whoever reports a check chooses its address, and people are shown it as a link.
                url: check
                    .url
                    .filter(|url| url.starts_with("https://") || url.starts_with("http://"))
                    .map(|url| mask(&url)),
                log,
            });
        }
        self.failures = 0;
        Ok(checks)
    }

    async fn log_of(&mut self, api: &dyn Forge, check: &CommitCheck, mask: Mask<'_>) -> Result<&str> {
        let Some(name) = &check.log else { return Ok("") };
        if !self.fetched.contains_key(name) {
            let log = match api.check_log(check).await {
                Ok(log) => log,
                Err(error @ Error::Unavailable { .. }) if self.failures < MAX_LOG_FAILURES => {
                    self.failures += 1;
                    return Err(error);
                }
                Err(error) => format!("[Its log cannot be read: {error}]"),
            };
            // Secrets are masked after the codes that could split one have gone, and before a cut could halve one.
            self.fetched.insert(name.clone(), end_of(&mask(&plain(&log)), MAX_LOG_BYTES).to_owned());
        }
        Ok(self.fetched.get(name).map_or("", String::as_str))
    }
}

fn has_failed(check: &CommitCheck) -> bool {
    check.state == ForgeCheckState::Failed
}

/// The names of the checks that the head of the base branch fails.
async fn failures_of_base(api: &dyn Forge, pull: &Pull) -> Result<BTreeSet<String>> {
    let Some(commit) = api.branch_head(&pull.base).await? else { return Ok(BTreeSet::new()) };
    Ok(api.checks(&commit).await?.into_iter().filter(has_failed).map(|check| check.name).collect())
}

/// A text without terminal codes, and without the characters that no screen shows. A log is not Markdown, so all that
/// looks like markup in it stays.
fn plain(text: &str) -> String {
    text::without_invisible(&console::strip_ansi_codes(text).replace("\r\n", "\n").replace('\r', "\n"))
}

fn end_of(text: &str, max_bytes: usize) -> &str {
    let text = text.trim_end();
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forges::fake_forge::{FakeForge, mask};

    fn check(name: &str, state: ForgeCheckState) -> CommitCheck {
        let description = format!("{name} says<!-- hidden -->");
        CommitCheck { name: name.into(), state, description, url: Some("javascript:x".into()), log: Some(name.into()) }
    }

    fn failing(log: Result<String>) -> FakeForge {
        FakeForge { checks: vec![check("test", ForgeCheckState::Failed)], log, ..FakeForge::default() }
    }

    #[tokio::test]
    async fn a_failed_check_brings_the_clean_end_of_its_log_once() {
        let log = format!("{}\r\n\x1b[31mVec<T>\x1b[0m\u{e0041} SEC\x1b[1mRET\n", "é".repeat(9000));
        let mut forge = failing(Ok(log));
        forge.checks.insert(0, check("build", ForgeCheckState::Passed));
        let mut logs = CheckLogs::default();
        let checks = logs.checks_of(&forge, &forge.pull, &mask).await.unwrap();
        let [failed, passed] = &checks[..] else { panic!("{checks:?}") };
        assert!(
            failed.log.starts_with("test says\néé") && failed.log.ends_with("é\nVec<T> [masked]"),
            "{}",
            failed.log
        );
        assert!(failed.log.len() <= MAX_LOG_BYTES);
        assert_eq!((failed.fails_on_base, &failed.url, passed.log.as_str()), (false, &None, ""));

        assert_eq!(logs.checks_of(&forge, &forge.pull, &mask).await.unwrap(), checks);
        assert_eq!(forge.calls().iter().filter(|call| **call == "check_log").count(), 1);
    }

    #[tokio::test]
    async fn a_check_fails_on_the_base_only_if_that_fails_the_same_one() {
        let mut forge = failing(Ok(String::new()));
        for (name, state, is_same) in [
            ("lint", ForgeCheckState::Failed, false),
            ("test", ForgeCheckState::Pending, false),
            ("test", ForgeCheckState::Failed, true),
        ] {
            forge.base_checks = vec![check(name, state)];
            let checks = CheckLogs::default().checks_of(&forge, &forge.pull, &mask).await.unwrap();
            assert_eq!(checks[0].fails_on_base, is_same);
        }
    }

    #[tokio::test]
    async fn a_log_that_cannot_be_read_holds_up_its_check_only_for_two_polls() {
        let forge = failing(Err(Error::Unavailable { message: "down".into(), wait: None }));
        let mut logs = CheckLogs::default();
        for _ in 0..MAX_LOG_FAILURES {
            assert!(logs.checks_of(&forge, &forge.pull, &mask).await.is_err());
        }
        let checks = logs.checks_of(&forge, &forge.pull, &mask).await.unwrap();
        assert!(checks[0].log.starts_with("test says\n[Its log cannot be read"), "{checks:?}");
    }
}
