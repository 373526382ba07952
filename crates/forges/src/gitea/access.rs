//! Who may write to a repository on Gitea. No single call says so.
//!
//! Only a repository's administrators may ask for a user's permission, and the answer overlooks most teams. Anyone may
//! list its *assignees*. Those are all who may write, but in an organization also the members of teams that only read.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Gitea, wire::User};
use crate::api::encoded;
use crate::{Error, Result};

const READ_ACCESS: &str = "read who may write";

#[derive(Deserialize)]
struct Permission {
    permission: String,
}

#[derive(Deserialize)]
struct OrganizationRole {
    is_owner: bool,
}

#[derive(Deserialize)]
struct Team {
    id: u64,
    name: String,
    permission: String,
    /// Its access to each part of a repository.
    units_map: Option<HashMap<String, String>>,
}

/// What the token gets when it asks for one thing.
enum Lookup<T> {
    Found(T),
    Missing,
    Forbidden,
}

impl Gitea {
    pub(super) async fn ask_may_write(&self, login: &str) -> Result<bool> {
        let assignees: Option<Vec<User>> = self.api.get(READ_ACCESS, self.api.url("/assignees")).await?;
        if !assignees.unwrap_or_default().iter().any(|user| user.login.eq_ignore_ascii_case(login)) {
            return Ok(false);
        }
        let teams: Option<Vec<Team>> = match self.api.get(READ_ACCESS, self.api.url("/teams")).await {
            // A user's repository has no teams.
            Err(error) if error.is_refusal_with(&["not owned by an organization"]) => None,
            other => other?,
        };
        let (writing, reading): (Vec<_>, Vec<_>) = teams.unwrap_or_default().into_iter().partition(Team::may_write);
        // An assignee who is in no team that only reads is one because they may write.
        for team in &reading {
            if !matches!(self.membership(team, login).await?, Lookup::Missing) {
                return self.has_write_access(login, &writing).await;
            }
        }
        Ok(true)
    }

    /// Looks for a grant of write access. It is an error if there may be one that the token cannot see.
    async fn has_write_access(&self, login: &str, writing: &[Team]) -> Result<bool> {
        let user = encoded(login);
        let organization = self.api.repository.path.split('/').next().unwrap_or_default();
        let url = format!("{}/users/{user}/orgs/{organization}/permissions", self.api.api_address);
        let role = self.look_up::<OrganizationRole>(url).await?;
        if matches!(role, Lookup::Found(OrganizationRole { is_owner: true })) {
            return Ok(true);
        }
        let mut hidden_teams = Vec::new();
        for team in writing {
            if team.permission == "owner" && matches!(role, Lookup::Found(_)) {
                continue;
            }
            match self.membership(team, login).await? {
                Lookup::Found(_) => return Ok(true),
                Lookup::Missing => {}
                Lookup::Forbidden => hidden_teams.push(self.api.quote(&team.name)),
            }
        }
        let collaborator = self.api.url(&format!("/collaborators/{user}"));
        let is_hidden_collaborator = match self.look_up::<Permission>(format!("{collaborator}/permission")).await? {
            Lookup::Found(found) if is_write(&found.permission) => return Ok(true),
            Lookup::Found(_) | Lookup::Missing => false,
            Lookup::Forbidden => !matches!(self.look_up::<IgnoredAny>(collaborator).await?, Lookup::Missing),
        };
        let remedy = if !hidden_teams.is_empty() {
            format!(
                "give the token the scope read:organization, and add its user to the teams {}",
                hidden_teams.join(", ")
            )
        } else if is_hidden_collaborator {
            "make the token's user an administrator of the repository".to_owned()
        } else {
            return Ok(false);
        };
        Err(self
            .api
            .denied(READ_ACCESS, format_args!("it does not show whether {login} has only read access; {remedy}")))
    }

    /// Only a team's own members, and the organization's owners, may see who is in it. To someone outside the
    /// organization, Gitea says that the team is not there. So the whole list is read, whose absence is no answer.
    async fn membership(&self, team: &Team, login: &str) -> Result<Lookup<()>> {
        let url = format!("{}/teams/{}/members", self.api.api_address, team.id);
        match self.api.list::<User>(READ_ACCESS, url).await {
            Ok(members) if members.iter().any(|user| user.login.eq_ignore_ascii_case(login)) => Ok(Lookup::Found(())),
            Ok(_) => Ok(Lookup::Missing),
            Err(Error::Denied(_) | Error::NotFound(_)) => Ok(Lookup::Forbidden),
            Err(error) => Err(error),
        }
    }

    async fn look_up<T: DeserializeOwned>(&self, url: String) -> Result<Lookup<T>> {
        match self.api.get(READ_ACCESS, url).await {
            Ok(found) => Ok(Lookup::Found(found)),
            Err(Error::NotFound(_)) => Ok(Lookup::Missing),
            Err(Error::Denied(_)) => Ok(Lookup::Forbidden),
            Err(error) => Err(error),
        }
    }
}

impl Team {
    fn may_write(&self) -> bool {
        let code = self.units_map.as_ref().and_then(|units| units.get("repo.code"));
        matches!(self.permission.as_str(), "admin" | "owner") || code.is_some_and(|access| is_write(access))
    }
}

fn is_write(access: &str) -> bool {
    matches!(access, "write" | "admin" | "owner")
}
