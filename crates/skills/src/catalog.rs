//! What the model is told of the skills: a name for each, and as much of its description as there is room for.
//!
//! A `manual` skill is not listed: only the user can bring it in, with `$name`.

use std::collections::HashSet;

use drover_protocol::Skill;

const BUDGET_PERCENT: u64 = 2;
const BYTES_PER_TOKEN: u64 = 4;
const BUDGET_IF_UNKNOWN: usize = 8000;
const ELLIPSIS: &str = "…";
/// The room for a description in a line that has only the name.
const NO_DESCRIPTION: usize = 0;

/// How many bytes the list of skills may take, for a model with this context window.
pub fn budget(context_window: Option<u64>) -> usize {
    context_window
        .map_or(BUDGET_IF_UNKNOWN, |tokens| (tokens.saturating_mul(BUDGET_PERCENT * BYTES_PER_TOKEN) / 100) as usize)
}

/// Makes the names unique. The first keeps a name, and a later one gets its source in front, and then a number.
pub fn name_uniquely<'a>(named: impl IntoIterator<Item = (&'a mut String, &'a str)>) {
    let mut taken = HashSet::new();
    for (name, source) in named {
        let qualified = format!("{}:{name}", source.to_lowercase());
        let mut choices =
            [name.clone(), qualified.clone()].into_iter().chain((2..).map(|number| format!("{qualified}-{number}")));
        *name = choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default();
    }
}

/// The catalog of skills, as the model sees it.
#[derive(Debug)]
pub struct Listing {
    /// A line for each skill.
    pub text: String,
    pub warning: Option<String>,
}

/// Lists the skills in at most `budget` bytes. Descriptions are shortened evenly. If even the names do not fit, the
/// last skills are left out.
pub fn list<'a>(skills: impl IntoIterator<Item = &'a Skill>, budget: usize) -> Listing {
    let mut skills: Vec<_> = skills.into_iter().filter(|skill| !skill.manual).collect();
    let mut used = 0;
    let fitting = skills.iter().take_while(|skill| {
        used += catalog_line(skill, NO_DESCRIPTION).len();
        used <= budget
    });
    let left_out = skills.split_off(fitting.count());
    let size = |max_bytes: usize| skills.iter().map(|skill| catalog_line(skill, max_bytes).len()).sum::<usize>();
    let longest = skills.iter().map(|skill| skill.description.len()).max().unwrap_or(0);
    // A binary search for the greatest length of a description at which the whole list fits.
    let max_bytes = Vec::from_iter(1..=longest).partition_point(|max_bytes| size(*max_bytes) <= budget);
    Listing {
        text: skills.iter().map(|skill| catalog_line(skill, max_bytes)).collect(),
        warning: left_out.first().map(|first| {
            format!(
                "{} skills, starting with {}, do not fit in the model's catalog; `$name` still loads one",
                left_out.len(),
                first.name
            )
        }),
    }
}

/// One skill's line, with its description cut to `max_bytes`.
fn catalog_line(Skill { name, description, .. }: &Skill, max_bytes: usize) -> String {
    if (1..=max_bytes).contains(&description.len()) {
        return format!("- {name}: {description}\n");
    }
    if max_bytes <= ELLIPSIS.len() || description.is_empty() {
        return format!("- {name}\n");
    }
    let start = &description[..description.floor_char_boundary(max_bytes - ELLIPSIS.len())];
    format!("- {name}: {start}{ELLIPSIS}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_shrink_evenly_before_any_skill_is_left_out() {
        let skill = |name: &str, description: &str| Skill {
            name: name.into(),
            description: description.into(),
            ..Skill::default()
        };
        let skills = [skill("a", "short"), skill("b", &"é".repeat(20)), skill("c", &"x".repeat(90))];
        assert_eq!(list(&skills, 45).text, "- a: short\n- b: éééé…\n- c: xxxxxxxx…\n");
        for budget in 0..200 {
            let Listing { text, warning } = list(&skills, budget);
            assert!(text.len() <= budget);
            assert_eq!((text.lines().count(), warning.is_some()), ((budget / 4).min(3), budget < 12));
        }
    }
}
