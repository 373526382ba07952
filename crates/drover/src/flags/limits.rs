//! The flags that give one run its own rules and limits.

use std::num::{NonZeroU32, NonZeroU64};

use clap::Args;
use drover_client::protocol::{Budget, Rule, RunLimits, Verdict};

use super::values::parse_positive;

#[derive(Args)]
#[command(next_help_heading = "Rules and limits for this run only")]
pub struct LimitFlags {
    /// Allow something without asking, as in 'command cargo test *' or 'host example.com'. May be repeated
    #[arg(long, value_name = "RULE", value_parser = |text: &str| parse_rule(Verdict::Allow, text))]
    allow: Vec<Rule>,
    /// Ask before something, as in 'write src'. May be repeated
    #[arg(long, value_name = "RULE", value_parser = |text: &str| parse_rule(Verdict::Ask, text))]
    ask: Vec<Rule>,
    /// Refuse something, as in 'command git push *' or 'read .env'. May be repeated
    #[arg(long, value_name = "RULE", value_parser = |text: &str| parse_rule(Verdict::Deny, text))]
    deny: Vec<Rule>,
    /// Never wait for a person: deny each approval and question, tell the agent why, and continue
    #[arg(long, conflicts_with = "wait")]
    pub deny_asks: bool,
    /// Fail once the run has cost this many dollars
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    budget_usd: Option<f64>,
    /// Fail once the run has used this many tokens, counting input and output
    #[arg(long, value_name = "TOKENS", value_parser = parse_positive::<NonZeroU64>)]
    budget_tokens: Option<NonZeroU64>,
    /// Fail if the run needs more model calls than this
    #[arg(long, value_name = "STEPS", value_parser = parse_positive::<NonZeroU32>)]
    max_steps: Option<NonZeroU32>,
}

impl LimitFlags {
    /// `None` if no flag is given.
    pub fn limits(&self) -> Option<RunLimits> {
        let limits = RunLimits {
            rules: [&self.allow[..], &self.ask, &self.deny].concat(),
            budget: Budget { usd: self.budget_usd, tokens: self.budget_tokens.map(u64::from) },
            max_steps: self.max_steps.map(u32::from),
            deny_asks: self.deny_asks,
        };
        (limits != RunLimits::default()).then_some(limits)
    }
}

/// Parses what follows the verdict in `drover policy allow SUBJECT PATTERN`.
fn parse_rule(verdict: Verdict, text: &str) -> Result<Rule, String> {
    format!("{verdict} {text}").parse().map_err(|_| {
        format!(
            "a rule must be a subject and a pattern, in one pair of quotes: --{verdict} 'command cargo test *'. The \
             subjects are command, network, outside, read, write, host and tool"
        )
    })
}

fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok();
    amount.filter(|usd| usd.is_finite() && *usd > 0.0).ok_or("write an amount above 0, such as 2.50")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_written_as_for_the_policy_command() {
        assert_eq!(parse_rule(Verdict::Deny, " Command  git push *").unwrap().to_string(), "deny command git push *");
        for wrong in ["command", "Bash(git push)", "git push", ""] {
            assert!(parse_rule(Verdict::Allow, wrong).unwrap_err().contains("--allow 'command cargo test *'"));
        }
    }

    #[test]
    fn a_budget_is_an_amount_above_zero() {
        assert_eq!(["2.50", "$3"].map(parse_dollars), [Ok(2.5), Ok(3.0)]);
        assert!(["0", "-1", "inf", "NaN", "2,5"].iter().all(|text| parse_dollars(text).is_err()));
    }
}
