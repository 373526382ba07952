//! What has happened to an issue on Gitea. Its API has a timeline, but only its pages know of edits to the body.

use drover_protocol::Timestamp;
use serde::Deserialize;

use super::{Gitea, wire};
use crate::Result;
use crate::api::Paging;

/// How much later than an event Gitea may mark the issue as changed. Its times are in whole seconds.
const UPDATE_DELAY_MILLIS: i64 = 1000;

/// The menu of an issue's versions, which is empty until the body is first edited.
#[derive(Deserialize)]
struct Versions {
    #[serde(deserialize_with = "Option::deserialize")]
    results: Option<Vec<Version>>,
}

#[derive(Deserialize)]
struct Version {
    /// The entry's HTML, which ends with its time.
    name: String,
}

impl Gitea {
    pub(super) async fn timeline(&self, issue: u64) -> Result<Vec<wire::TimelineEvent>> {
        let url = self.api.url(&format!("/issues/{issue}/timeline"));
        let paging = Paging { has_no_total: true, ..Paging::default() };
        self.api.list_with(&format!("read the history of #{issue}"), url, paging).await
    }

    pub(super) async fn body_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        let action = format!("read the history of #{issue}");
        let page = format!("{}/{}/issues/{issue}", self.api.web_address, self.api.repository.path);
        let versions = self.api.get::<Versions>(&action, format!("{page}/content-history/list?comment_id=0")).await;
        if let Some(times) = versions.ok().and_then(Versions::times) {
            return Ok(times.into_iter().max());
        }
        // Pages take no token, so a private repository has none to show. Then any change may have been an edit.
        let issue: wire::Issue = self.api.get(&action, self.api.url(&format!("/issues/{issue}"))).await?;
        Ok(Some(Timestamp::from_millis(crate::Issue::from(issue).updated_at.as_millis() - UPDATE_DELAY_MILLIS)))
    }
}

impl Versions {
    /// The time of each version. `None` if any cannot be read.
    fn times(self) -> Option<Vec<Timestamp>> {
        let time = |version: &Version| {
            let (time, _) = version.name.rsplit_once("datetime=\"")?.1.split_once('"')?;
            serde_json::from_value(time.into()).ok()
        };
        self.results.iter().flatten().map(time).collect()
    }
}
