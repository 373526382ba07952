//! A hook's `matcher`: which tools it is for.

use fancy_regex::Regex;

/// The regex syntax with which an expression matches a name by what the name is *not*.
const NEGATIONS: [&str; 3] = ["(?!", "(?<!", "[^"];

#[derive(Clone, Debug)]
pub(super) enum Matcher {
    All,
    /// Whole names, in any case.
    Names(Vec<String>),
    /// A regular expression. It may match anywhere in a name, and may look ahead and behind as in JavaScript.
    Expression(Box<Regex>),
}

impl Matcher {
    pub fn new(pattern: Option<&str>) -> Result<Self, String> {
        let Some(pattern) = pattern.filter(|pattern| *pattern != "*") else { return Ok(Self::All) };
        if pattern.chars().all(|letter| letter.is_alphanumeric() || "_-|, ".contains(letter)) {
            return Ok(Self::Names(pattern.split(['|', ',', ' ']).map(str::to_owned).collect()));
        }
        let expression = Regex::new(pattern)
            .map_err(|why| format!("its matcher {pattern:?} is not a regular expression ({why})"))?;
        Ok(Self::Expression(expression.into()))
    }

    /// Whether it matches a tool, by Claude Code's `name` for it or by one of its other names.
    pub fn matches(&self, name: &str, aliases: &[String]) -> bool {
        let mut names = [name].into_iter().chain(aliases.iter().map(String::as_str));
        match self {
            Self::All => true,
            Self::Names(wanted) => names.any(|name| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))),
            Self::Expression(expression) => {
                // An expression that exceeds the backtracking limit counts as a match: a hook that blocks calls had
                // better run too often.
                let is_match = |name| expression.is_match(name).unwrap_or(true);
                // `^(?!Read)` must leave out Read, though the alias `read` is not that word.
                let negates = NEGATIONS.iter().any(|sign| expression.as_str().contains(sign));
                if negates { is_match(name) } else { names.any(is_match) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_a_list_of_names_or_an_expression() {
        let tools = [("Read", "read"), ("Bash", "shell"), ("mcp__plugin_p_s__read", "mcp__s__read")];
        for (pattern, expected) in [
            ("*", [true, true, true]),
            ("Edit, bash", [false, true, false]),
            ("shell|Rea", [false, true, false]),
            ("^sh.*", [false, true, false]),
            ("^(?!Read).*", [false, true, true]),
            ("(?<!_)[Rr]ead$", [true, false, false]),
            ("mcp__plugin_p_s__.*", [false, false, true]),
            ("mcp__s__.*", [false, false, true]),
        ] {
            let matcher = Matcher::new(Some(pattern)).unwrap();
            assert_eq!(tools.map(|(name, own)| matcher.matches(name, &[own.to_owned()])), expected, "{pattern}");
        }
    }
}
