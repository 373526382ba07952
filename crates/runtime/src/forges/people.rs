//! Who is heard on a forge: only people who may write to the repository, and only in what its pages show.

use std::collections::BTreeMap;

use drover_forges::{Comment, Error, Forge, Result, text};

/// Finds out who may write to one repository. It serves one poll, and asks about each login once.
pub(super) struct Writers<'a> {
    api: &'a dyn Forge,
    known: BTreeMap<String, bool>,
}

impl<'a> Writers<'a> {
    pub fn new(api: &'a dyn Forge) -> Self {
        Self { api, known: BTreeMap::new() }
    }

    /// Whether this user may write. If the forge cannot say now, the whole poll fails, and a later one hears them.
    pub async fn includes(&mut self, login: &str) -> Result<bool> {
        if let Some(may_write) = self.known.get(login) {
            return Ok(*may_write);
        }
        let may_write = match self.api.may_write(login).await {
            // Such as a user who has been deleted.
            Err(Error::NotFound(_) | Error::Refused(_)) => false,
            answer => answer?,
        };
        self.known.insert(login.to_owned(), may_write);
        Ok(may_write)
    }

    /// The comments that are heard, each with only its visible text.
    ///
    /// Drover's own are known by their signature and not by their author, since people give it their own token.
    pub async fn hear(&mut self, comments: Vec<Comment>) -> Result<Vec<Comment>> {
        let mut heard = Vec::new();
        for comment in comments {
            if is_bot(&comment.author) || text::signature(&comment.text).is_some() {
                continue;
            }
            let text = text::visible(&comment.text).trim().to_owned();
            if !text.is_empty() && self.includes(&comment.author).await? {
                heard.push(Comment { text, ..comment });
            }
        }
        Ok(heard)
    }
}

/// Whether a login is that of a GitHub app, of Gitea's Actions, or of a GitLab access token or service account.
pub(super) fn is_bot(login: &str) -> bool {
    let is_access_token = match login.split('_').collect::<Vec<_>>()[..] {
        ["project" | "group", id, rest, ..] => id.parse::<u64>().is_ok() && rest.starts_with("bot"),
        _ => false,
    };
    is_access_token || login.ends_with("[bot]") || login == "gitea-actions" || login.starts_with("service_account_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bots_are_known_by_their_logins() {
        for login in ["codecov[bot]", "gitea-actions", "project_7_bot_4ffca2", "group_12_bot", "service_account_6018"] {
            assert!(is_bot(login), "{login}");
        }
        for login in ["bot", "talbot", "project_x_bot", "group_7"] {
            assert!(!is_bot(login), "{login}");
        }
    }
}
