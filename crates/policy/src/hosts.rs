//! Which hosts a sandboxed command may reach. The name is judged first, and its addresses only afterwards, since even
//! a DNS query can carry data out.
//!
//! A *registry* serves packages, and a *remote* is one of the repository's git remotes. The proxy asks these questions
//! for each connection.

use std::net::{IpAddr, Ipv4Addr};

use drover_protocol::{Mode, Rule, Subject, Verdict};
use serde::{Deserialize, Serialize};

use crate::{PolicyContext, claude_limits::is_claude_allow, is_public, rule::Matcher};

/// The part of a session's policy that its proxy needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostPolicy {
    /// The `host` rules.
    pub rules: Vec<Rule>,
    /// Whether a person may be asked. If not, whatever would ask is refused.
    pub may_ask: bool,
    /// Whether downloads from registries and from the repository's remotes need no approval.
    pub allows_registries: bool,
}

/// The hosts that Chromium and Firefox call by themselves when they start, for updates and the time. Asking about those
/// would stop each test that opens a browser.
const BROWSER_UPDATE_HOSTS: [&str; 10] = [
    "clients2.google.com",
    "redirector.gvt1.com",
    "update.googleapis.com",
    "android.clients.google.com",
    "optimizationguide-pa.googleapis.com",
    "content-autofill.googleapis.com",
    "safebrowsing.googleapis.com",
    "detectportal.firefox.com",
    "firefox.settings.services.mozilla.com",
    "aus5.mozilla.org",
];

/// What the proxy knows of a connection, apart from its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionFacts {
    /// It only reads, from a registry or a remote.
    pub is_download: bool,
    /// The user's own settings name this host and port, as a registry or a remote. A public registry counts too while
    /// it is only read, since a company may lead its name to a mirror, and the proxy checks its certificate.
    pub is_named_by_user: bool,
    /// What a person has said of this host in this turn.
    pub answer: Option<bool>,
}

/// What the policy says of a host's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostVerdict {
    Allow,
    Ask,
    Refuse(HostRefusal),
}

/// Why a host may not be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostRefusal {
    /// This rule denies it.
    Rule(Rule),
    /// A person has said no.
    Declined,
    /// It needs an approval, and the session's mode asks for none.
    ReadOnly,
    /// A browser calls it by itself, for updates and the like. No task needs that.
    BrowserUpdates,
    /// Its address is not public.
    Private,
}

impl HostPolicy {
    pub fn of(context: &PolicyContext, allows_registries: bool) -> Self {
        // Claude Code's `WebFetch` allows reading a host's pages. A command could also send data there.
        let is_for_commands = |rule: &&Rule| rule.subject == Subject::Host && !is_claude_allow(rule);
        Self {
            rules: context.rules.iter().filter(is_for_commands).cloned().collect(),
            may_ask: !matches!(context.mode, Mode::ReadOnly | Mode::Plan),
            allows_registries,
        }
    }

    /// Judges a name that [`crate::host_name()`] has returned, before it is resolved.
    pub fn judge_name(&self, host: &str, facts: ConnectionFacts) -> HostVerdict {
        // The strictest rule wins: verdicts are ordered allow, ask, deny.
        let rule = self.rules_for(host).max_by_key(|rule| rule.verdict);
        if let Some(rule) = rule
            && rule.verdict == Verdict::Deny
        {
            return HostVerdict::Refuse(HostRefusal::Rule(rule.clone()));
        }
        // No answer could open such an address, so nobody is asked.
        if let Some(address) = address_without_lookup(host)
            && let Err(refusal) = self.judge_address(host, address, facts, false)
        {
            return HostVerdict::Refuse(refusal);
        }
        let is_allowed = match rule {
            Some(rule) => rule.verdict == Verdict::Allow,
            None => facts.is_download && self.allows_registries,
        };
        match facts.answer {
            _ if is_allowed => HostVerdict::Allow,
            None if rule.is_none() && BROWSER_UPDATE_HOSTS.contains(&host) => {
                HostVerdict::Refuse(HostRefusal::BrowserUpdates)
            }
            Some(true) => HostVerdict::Allow,
            Some(false) => HostVerdict::Refuse(HostRefusal::Declined),
            None if self.may_ask => HostVerdict::Ask,
            None => HostVerdict::Refuse(HostRefusal::ReadOnly),
        }
    }

    /// Judges an address that an allowed name has turned out to have. `is_from_hosts_file` says that it comes from the
    /// machine's hosts file, which the owner of a domain cannot change.
    pub fn judge_address(
        &self,
        host: &str,
        address: IpAddr,
        facts: ConnectionFacts,
        is_from_hosts_file: bool,
    ) -> Result<(), HostRefusal> {
        let address = address.to_canonical();
        let spelled = address.to_string();
        // A wildcard is about names, and says nothing of where they lead.
        let denies = |rule: &&Rule| rule.verdict == Verdict::Deny && !rule.pattern.starts_with('*');
        if let Some(rule) = self.rules_for(&spelled).find(denies) {
            return Err(HostRefusal::Rule(rule.clone()));
        }
        let allows_exactly = |rule: &Rule| rule.verdict == Verdict::Allow && !rule.pattern.contains('*');
        let has_rule = self.rules_for(host).chain(self.rules_for(&spelled)).any(allows_exactly);
        // Approving anything but a download from localhost could make a rule, which would open all of its ports.
        let is_localhost = address_without_lookup(host).is_some_and(|address| address.is_loopback());
        let is_named_by_user = facts.is_named_by_user && self.allows_registries && (facts.is_download || !is_localhost);
        // Some clouds list their metadata service in the hosts file, under a name that does not look dangerous.
        let is_approved = facts.answer == Some(true)
            && is_from_hosts_file
            && address_without_lookup(host).is_none()
            && !is_link_local(address);
        if is_public(address) || has_rule || is_named_by_user || is_approved {
            Ok(())
        } else {
            Err(HostRefusal::Private)
        }
    }

    fn rules_for(&self, name: &str) -> impl Iterator<Item = &Rule> {
        // Only rules about paths need a context.
        let context = PolicyContext::default();
        self.rules
            .iter()
            .filter(move |rule| rule.subject == Subject::Host && Matcher::new(rule, &context).matches_name(name))
    }
}

/// The address that a host stands for with no look-up, if it is an address itself or a usual name for this machine.
pub fn address_without_lookup(host: &str) -> Option<IpAddr> {
    const THIS_MACHINE: [&str; 8] = [
        "localhost",
        "localhost.localdomain",
        "localhost4",
        "localhost4.localdomain4",
        "localhost6",
        "localhost6.localdomain6",
        "ip6-localhost",
        "ip6-loopback",
    ];
    if THIS_MACHINE.contains(&host) || host.ends_with(".localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    host.parse().ok()
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::Verdict::{Allow, Ask, Deny};

    use super::*;

    const NOTHING: ConnectionFacts = ConnectionFacts { is_download: false, is_named_by_user: false, answer: None };
    const DOWNLOAD: ConnectionFacts = ConnectionFacts { is_download: true, ..NOTHING };
    const OWN: ConnectionFacts = ConnectionFacts { is_named_by_user: true, ..DOWNLOAD };
    const APPROVED: ConnectionFacts = ConnectionFacts { answer: Some(true), ..NOTHING };
    const DECLINED: ConnectionFacts = ConnectionFacts { answer: Some(false), ..NOTHING };

    fn policy(rules: &[(Verdict, &str)]) -> HostPolicy {
        let rules = rules.iter().map(|(verdict, pattern)| Rule::new(*verdict, Subject::Host, *pattern)).collect();
        HostPolicy { rules, may_ask: true, allows_registries: true }
    }

    #[test]
    fn a_browsers_updates_are_refused_unasked_unless_a_rule_allows_them() {
        let mut policy = HostPolicy { may_ask: true, ..HostPolicy::default() };
        assert_eq!(
            policy.judge_name("update.googleapis.com", NOTHING),
            HostVerdict::Refuse(HostRefusal::BrowserUpdates)
        );
        policy.rules.push(Rule::new(Verdict::Allow, Subject::Host, "*.googleapis.com"));
        assert_eq!(policy.judge_name("update.googleapis.com", NOTHING), HostVerdict::Allow);
    }

    #[test]
    fn rules_come_before_registries_and_registries_before_answers() {
        let policy = policy(&[(Allow, "*.a.test"), (Ask, "ask.a.test"), (Deny, "deny.a.test")]);
        let denied = HostVerdict::Refuse(HostRefusal::Rule(policy.rules[2].clone()));
        for (host, facts, expected) in [
            ("deny.a.test", ConnectionFacts { answer: Some(true), ..OWN }, denied),
            ("ask.a.test", DOWNLOAD, HostVerdict::Ask),
            ("ask.a.test", APPROVED, HostVerdict::Allow),
            ("www.a.test", DECLINED, HostVerdict::Allow),
            ("b.test", ConnectionFacts { answer: Some(false), ..DOWNLOAD }, HostVerdict::Allow),
            ("b.test", APPROVED, HostVerdict::Allow),
            ("b.test", DECLINED, HostVerdict::Refuse(HostRefusal::Declined)),
            ("b.test", NOTHING, HostVerdict::Ask),
            ("localhost", APPROVED, HostVerdict::Refuse(HostRefusal::Private)),
            ("10.0.0.1", NOTHING, HostVerdict::Refuse(HostRefusal::Private)),
            ("10.0.0.1", OWN, HostVerdict::Allow),
            ("10.0.0.1", ConnectionFacts { is_download: false, ..OWN }, HostVerdict::Ask),
            ("localhost", OWN, HostVerdict::Allow),
            ("localhost", ConnectionFacts { is_download: false, ..OWN }, HostVerdict::Refuse(HostRefusal::Private)),
        ] {
            assert_eq!(policy.judge_name(host, facts), expected, "{host} {facts:?}");
        }
    }

    #[test]
    fn the_mode_and_the_setting_narrow_it() {
        let rules = vec![Rule::new(Allow, Subject::Command, "*"), Rule::new(Allow, Subject::Host, "a.test")];
        let context = PolicyContext { mode: Mode::Plan, rules, ..PolicyContext::default() };
        let policy = HostPolicy::of(&context, false);
        assert_eq!(policy.rules.len(), 1);
        assert_eq!(policy.judge_name("a.test", NOTHING), HostVerdict::Allow);
        assert_eq!(policy.judge_name("b.test", OWN), HostVerdict::Refuse(HostRefusal::ReadOnly));
        assert_eq!(HostPolicy::of(&context, true).judge_name("b.test", OWN), HostVerdict::Allow);
    }

    #[test]
    fn a_private_address_needs_more_than_an_allowed_name() {
        let policy = policy(&[(Allow, "*.a.test"), (Allow, "exact.test"), (Allow, "10.0.0.2"), (Deny, "10.0.0.3")]);
        for (host, address, facts, is_from_hosts_file, is_allowed) in [
            ("b.test", "1.2.3.4", APPROVED, false, true),
            ("www.a.test", "10.0.0.1", NOTHING, true, false),
            ("exact.test", "10.0.0.1", NOTHING, false, true),
            ("b.test", "::ffff:10.0.0.2", APPROVED, false, true),
            ("exact.test", "10.0.0.3", OWN, true, false),
            ("b.test", "10.0.0.1", OWN, false, true),
            ("b.test", "10.0.0.1", DOWNLOAD, false, false),
            ("b.test", "10.0.0.1", APPROVED, false, false),
            ("b.test", "10.0.0.1", APPROVED, true, true),
            ("b.test", "fe80::7", APPROVED, true, false),
            ("ip6-localhost", "::1", APPROVED, true, false),
        ] {
            let verdict = policy.judge_address(host, address.parse().unwrap(), facts, is_from_hosts_file);
            assert_eq!(verdict.is_ok(), is_allowed, "{host} {address} {facts:?}");
        }
    }
}
