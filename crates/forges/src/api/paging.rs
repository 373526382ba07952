//! Reading a list through all its pages.

use drover_config::ForgeKind;
use http::HeaderMap;
use http::header::LINK;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{Answer, Api};
use crate::Result;

const MAX_PAGES: usize = 100;
/// The most that GitHub and GitLab give at once.
const PAGE_LENGTH: usize = 100;
/// The same for Gitea, unless its administrator has changed it.
const GITEA_PAGE_LENGTH: usize = 50;

/// How one list departs from the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct Paging {
    /// The field that holds the items, if a page is an object.
    pub field: Option<&'static str>,
    /// No further page is read once there are this many items.
    pub enough: Option<usize>,
    /// Whether `X-Total-Count` counts only the page, so that just an empty page shows the end.
    pub has_no_total: bool,
}

impl Paging {
    pub fn in_field(field: &'static str) -> Self {
        Self { field: Some(field), ..Self::default() }
    }
}

impl Api {
    pub async fn list<T: DeserializeOwned>(&self, action: &str, url: String) -> Result<Vec<T>> {
        self.list_with(action, url, Paging::default()).await
    }

    /// Reads all pages. A list that is too long is an error, since a part of it could hide a failed check or a reply.
    pub async fn list_with<T: DeserializeOwned>(&self, action: &str, url: String, paging: Paging) -> Result<Vec<T>> {
        let separator = if url.contains('?') { '&' } else { '?' };
        let first = match self.kind {
            ForgeKind::GitHub | ForgeKind::GitLab => format!("{url}{separator}per_page={PAGE_LENGTH}"),
            ForgeKind::Gitea => format!("{url}{separator}limit={GITEA_PAGE_LENGTH}"),
        };
        let numbered = |number: usize| format!("{first}&page={number}");
        let mut page_url = numbered(1);
        let mut items = Vec::new();
        for number in 1..=MAX_PAGES {
            let answer = self.get_answer(action, page_url).await?;
            let page: Vec<T> = self.parse_page(action, &answer, paging)?;
            let length = page.len();
            items.extend(page);
            if paging.enough.is_some_and(|enough| items.len() >= enough) {
                return Ok(items);
            }
            let link = next_link(&answer.headers);
            let has_more = match self.kind {
                // Gitea gives few lists a `Link`, and takes out of a page what the user may not see.
                ForgeKind::Gitea => length > 0 && (paging.has_no_total || items.len() < total(&answer.headers)),
                // A full page keeps its `ETag` when another comes to follow it, and "not modified" may have no `Link`.
                _ => link.is_some() || (answer.is_from_cache && length >= PAGE_LENGTH),
            };
            if !has_more {
                return Ok(items);
            }
            // A forge behind a proxy may not know its own address. The token never goes to the one that it names.
            let own_link = link.filter(|link| self.is_own(link));
            page_url = own_link.map_or_else(|| numbered(number + 1), String::from);
        }
        Err(self.refused(action, format_args!("the list has more than {MAX_PAGES} pages")))
    }

    fn parse_page<T: DeserializeOwned>(&self, action: &str, answer: &Answer, paging: Paging) -> Result<Vec<T>> {
        // Gitea writes an empty list as null.
        let items: Option<Vec<T>> = match paging.field {
            None => self.parse(action, &answer.body)?,
            Some(field) => {
                let mut object: serde_json::Map<String, Value> = self.parse(action, &answer.body)?;
                let items = object.remove(field).ok_or_else(|| self.unexpected(action, format_args!("no {field}")))?;
                serde_json::from_value(items).map_err(|cause| self.unexpected(action, cause))?
            }
        };
        Ok(items.unwrap_or_default())
    }
}

/// The length of the whole list. A list with none has one page.
fn total(headers: &HeaderMap) -> usize {
    headers.get("x-total-count").and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0)
}

fn next_link(headers: &HeaderMap) -> Option<Url> {
    let values = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    // An address may hold a comma, but no angle bracket.
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |parameter: &str| matches!(parameter.trim(), "rel=\"next\"" | "rel=next");
    let (address, _) = links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next))?;
    Url::parse(address).ok()
}
