//! The routes for what agents may do.

use reqwest::Method;

use crate::protocol::{Explanation, Policy, PolicyCheck, Project, ProjectQuery};
use crate::{Client, Error};

impl Client {
    /// The rules, and the projects that are trusted.
    pub async fn policy(&self) -> Result<Policy, Error> {
        self.get(&["policy"]).await
    }

    /// Replaces the policy. If its revision is not the latest, the error's code is `stale_revision`.
    pub async fn set_policy(&self, policy: &Policy) -> Result<Policy, Error> {
        self.put(&["policy"], policy).await
    }

    /// Explains the verdict on a command, without running it.
    pub async fn check_command(&self, check: &PolicyCheck) -> Result<Explanation, Error> {
        self.with_long_timeout()?.post(&["policy", "check"], check).await
    }

    /// The project that a folder belongs to, and its settings.
    pub async fn project(&self, query: &ProjectQuery) -> Result<Project, Error> {
        self.with_long_timeout()?.request(Method::GET, &["project"], |request| request.query(query)).await?.parse()
    }
}
