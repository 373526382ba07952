//! Validates the rules and limits that a message brings for its run, and completes its rules.

use std::path::Path;

use drover_protocol::{Rule, RunLimits, Verdict};
use drover_requests::{Error, Result, limits::check_size};

const MAX_RULES: usize = 200;
/// The `source` of a run's rules that ask or deny. With one, a rule asks in `full` mode too.
const SOURCE: &str = "given for this run";

/// The limits as they are stored with the message, or `None` if they limit nothing. `cwd` is the session's folder.
pub fn accept(mut limits: RunLimits, cwd: &str) -> Result<Option<RunLimits>> {
    if limits == RunLimits::default() {
        return Ok(None);
    }
    check(&limits)?;
    let mut anchored = Vec::new();
    for rule in limits.rules.iter_mut().filter(|rule| rule.verdict != Verdict::Allow) {
        rule.source = Some(SOURCE.to_owned());
        // A relative path starts from each session's own folder. A child in another must not get at these files either.
        anchored.extend(drover_policy::anchored(rule, Path::new(cwd)));
    }
    // Of two rules that match, the later is the one that is named.
    limits.rules.splice(..0, anchored);
    Ok(Some(limits))
}

fn check(limits: &RunLimits) -> Result<()> {
    check_size("limits", limits.rules.len(), MAX_RULES, "rules")?;
    limits.rules.iter().try_for_each(check_rule).map_err(|why| Error::invalid("bad_rule", why))?;
    let fault = if limits.max_steps == Some(0) {
        "limits.max_steps must be 1 or more"
    } else if limits.budget.tokens == Some(0) {
        "limits.budget.tokens must be 1 or more"
    } else if limits.budget.usd.is_some_and(|usd| !usd.is_finite() || usd <= 0.0) {
        "limits.budget.usd must be above 0"
    } else {
        return Ok(());
    };
    Err(Error::invalid("bad_field", fault))
}

fn check_rule(rule: &Rule) -> Result<(), String> {
    if rule.project.is_some() || rule.source.is_some() {
        return Err(format!("the rule `{rule}`: a run's rule takes no `project` and no `source`"));
    }
    drover_policy::check(rule)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_rules(lines: &[&str]) -> RunLimits {
        RunLimits { rules: lines.iter().map(|line| line.parse().unwrap()).collect(), ..RunLimits::default() }
    }

    #[test]
    fn a_relative_path_that_is_closed_is_closed_from_every_folder() {
        let given = ["deny read ./keys/a", "ask write *.env", "deny read ~/x", "allow write out", "deny command rm *"];
        let rules = accept(with_rules(&given), "/app").unwrap().unwrap().rules;
        let lines: Vec<_> = rules.iter().map(Rule::to_string).collect();
        assert_eq!(lines, [&["deny read /app/keys/a", "ask write /app/**/*.env"][..], &given].concat());
        assert!(rules.iter().all(|rule| rule.source.is_some() == (rule.verdict != Verdict::Allow)));
    }

    #[test]
    fn limits_that_cannot_work_are_refused() {
        let refusal = |limits: Value| accept(serde_json::from_value(limits).unwrap(), "/").unwrap_err().to_string();
        assert!(refusal(json!({"max_steps": 0})).contains("max_steps"));
        assert!(refusal(json!({"budget": {"usd": -1}})).contains("usd"));
        assert!(refusal(json!({"budget": {"tokens": 0}})).contains("tokens"));
        assert!(refusal(json!(with_rules(&["allow command a | b"]))).contains("pipeline"));
        assert!(refusal(json!(with_rules(&["deny tool x"; MAX_RULES + 1]))).contains("200"));
        let with_source = json!({"verdict": "allow", "subject": "tool", "pattern": "x", "source": "me"});
        assert!(refusal(json!({"rules": [with_source]})).contains("`source`"));
        assert_eq!(accept(RunLimits::default(), "/").unwrap(), None);
    }
}
