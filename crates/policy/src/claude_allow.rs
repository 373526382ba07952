//! Translates an entry of Claude Code's `permissions.allow` into Drover's rules.
//!
//! The rules never cover more than the entry does in Claude Code. Where they cover less, the [`Translation`] has a
//! `problem` that says so. With a problem and no rules the entry is left out, and with neither it is about something
//! that Drover never asks about.

use std::path::Path;

use drover_protocol::{Rule, Subject, Verdict};

use crate::{
    check,
    claude_rules::{ClaudeRule, Translation},
    policy_context::{is_glob, normalize},
    rule::pattern_of_path,
    shell,
};

/// Claude Code's tools whose like in Drover asks only if a rule says so, and no rule that allows could lift that.
#[rustfmt::skip]
const TOOLS_THAT_NEVER_ASK: [&str; 14] = [
    "Skill", "SlashCommand", "Agent", "Task", "TodoWrite", "TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate",
    "TaskOutput", "TaskStop", "BashOutput", "KillShell",
];

/// `working` is the folder that `path` and `./path` start from, and `settings` the one for `/path`.
pub fn translate_claude_allow_rule(text: &str, working: &Path, settings: &Path) -> Translation {
    let translated = parse(text.trim()).and_then(|rule| translate(&rule, working, settings)).and_then(|translation| {
        // The error of `check` would repeat the rule, which may hold a secret.
        let is_valid = translation.rules.iter().all(|rule| check(rule).is_ok());
        if is_valid { Ok(translation) } else { Err("it is too long, or its pattern is not valid".to_owned()) }
    });
    translated.unwrap_or_else(|problem| Translation { rules: Vec::new(), problem: Some(problem) })
}

/// Translates an entry of `permissions.additionalDirectories`. No checkpoint covers such a folder, so a change there asks.
pub fn translate_claude_directory(written: &str, working: &Path) -> Translation {
    let path = if Path::new(written).starts_with("~") { written.into() } else { normalize(&working.join(written)) };
    let how =
        "the folder can be read without approval, but not changed; pass --add-dir to make it part of the workspace";
    let translation = narrowed(Subject::Read, &[&pattern_of_path(&path)], how);
    match translation.rules.iter().try_for_each(check) {
        Ok(()) => translation,
        Err(_) => Translation { rules: Vec::new(), problem: Some("it is not a path".to_owned()) },
    }
}

/// Parses a rule as strictly as Claude Code does.
fn parse(text: &str) -> Result<ClaudeRule, String> {
    let rule: ClaudeRule = text.parse()?;
    let rest = text.strip_prefix(&rule.tool).unwrap_or(text);
    let is_exact = match rule.specifier {
        Some(_) => rest.starts_with('('),
        None => matches!(rest, "" | "(*)"),
    };
    if is_exact { Ok(rule) } else { Err("it is not written as Tool or Tool(specifier)".to_owned()) }
}

fn exact(subject: Subject, patterns: &[&str]) -> Translation {
    let rules = patterns.iter().map(|pattern| Rule::new(Verdict::Allow, subject, *pattern)).collect();
    Translation { rules, problem: None }
}

fn narrowed(subject: Subject, patterns: &[&str], how: &str) -> Translation {
    Translation { problem: Some(how.to_owned()), ..exact(subject, patterns) }
}

fn translate(rule: &ClaudeRule, working: &Path, settings: &Path) -> Result<Translation, String> {
    let in_workspace = "it applies only in the workspace";
    Ok(match (rule.tool.as_str(), rule.specifier.as_deref()) {
        ("Bash", None) => exact(Subject::Tool, &["shell"]),
        ("Bash", Some(command)) => translate_command(command)?,
        ("Read", None) => exact(Subject::Read, &["/"]),
        ("Read", Some(path)) => exact(Subject::Read, &[&path_pattern(path, working, settings)?]),
        ("Edit", Some(path)) => exact(Subject::Write, &[&path_pattern(path, working, settings)?]),
        ("Edit", None) => narrowed(Subject::Tool, &["edit"], in_workspace),
        ("Write", None) => narrowed(Subject::Tool, &["write"], in_workspace),
        ("Grep", None) => narrowed(Subject::Tool, &["grep"], in_workspace),
        ("Glob", None) => narrowed(Subject::Tool, &["glob"], in_workspace),
        ("Write" | "MultiEdit" | "NotebookEdit", Some(_)) => {
            return Err("Claude Code ignores it too; write it as Edit(path)".to_owned());
        }
        ("Grep" | "Glob", Some(_)) => {
            return Err("Claude Code ignores it too; write it as Read(path)".to_owned());
        }
        ("WebFetch", None) => exact(Subject::Tool, &["fetch"]),
        ("WebFetch", Some(specifier)) => exact(Subject::Host, &[host_pattern(specifier)?]),
        ("WebSearch", None) => exact(Subject::Tool, &["WebSearch"]),
        (tool, _) if TOOLS_THAT_NEVER_ASK.contains(&tool) => exact(Subject::Tool, &[]),
        (tool, None) if tool.starts_with("mcp__") => translate_mcp(tool)?,
        (tool, _) if tool.contains('*') => {
            return Err("Claude Code does not support a wildcard there in an allow rule".to_owned());
        }
        (tool, None) => return Err(format!("Drover has no tool like {tool}")),
        (tool, Some(_)) => return Err(format!("Drover's rules cannot tell one call of {tool} from another")),
    })
}

/// In Claude Code a `*` stands for any text. In Drover it stands for one word or a part of one, and only at the end for
/// more words.
fn translate_command(specifier: &str) -> Result<Translation, String> {
    let prefix = specifier.strip_suffix(":*");
    let pattern = prefix.map_or_else(|| specifier.to_owned(), |prefix| format!("{prefix} *"));
    if specifier.contains(r"\*") || prefix.is_some_and(|prefix| prefix.contains('*') || prefix.trim().is_empty()) {
        return Err("Drover's rules cannot match a plain `*`".to_owned());
    }
    // Parsing drops a comment or a redirection, which would leave a `*` before it at the end.
    let may_lose_its_end = pattern.contains('*') && pattern.contains(['#', '<', '>', '&', ';']);
    let words = shell::words(&pattern).filter(|words| !words.is_empty() && !may_lose_its_end);
    let words = words.ok_or("it is not a single command in plain words")?;
    let wildcards = pattern.matches('*').count();
    // In Claude Code the quotes around a `*` are a part of what must match.
    if words.last().is_some_and(|word| word == "*") && !pattern.ends_with('*') {
        return Err("Drover's rules cannot match quotes".to_owned());
    }
    if wildcards == 0 || (wildcards == 1 && pattern.ends_with(" *")) {
        return Ok(exact(Subject::Command, &[&pattern]));
    }
    // After another wildcard, a final ` *` no longer matches nothing. A final `test*` also matches further words.
    let pattern = if pattern.ends_with('*') { format!("{pattern} *") } else { pattern };
    if wildcards == 1 && specifier.ends_with('*') {
        return Ok(exact(Subject::Command, &[&pattern]));
    }
    let how = "a `*` that is not at the end matches only one word, or the start or end of one";
    Ok(narrowed(Subject::Command, &[&pattern], how))
}

fn host_pattern(specifier: &str) -> Result<&str, String> {
    let host = specifier.strip_prefix("domain:").ok_or("it is not written as WebFetch(domain:HOST)")?.trim();
    if host != "*" && host.strip_prefix("*.").unwrap_or(host).contains('*') {
        return Err("Drover's rules support a wildcard only before a domain, as in *.example.com".to_owned());
    }
    Ok(host)
}

fn translate_mcp(name: &str) -> Result<Translation, String> {
    let rest = name.trim_start_matches("mcp__");
    let (server, tool) = rest.split_once("__").unwrap_or((rest, "*"));
    if server.is_empty() || server.contains('*') {
        return Err("Claude Code does not support a wildcard for the server in an allow rule".to_owned());
    }
    if tool.strip_suffix('*').unwrap_or(tool).contains('*') {
        return Err("Drover's rules support a wildcard only at the end of a tool's name".to_owned());
    }
    let pattern = format!("mcp__{server}__{tool}");
    // Without its plugin's name, the rule could cover another server.
    if server.starts_with("plugin_") {
        let how = "it applies only to Claude Code's own plugins because Drover names a server without its plugin";
        return Ok(narrowed(Subject::Tool, &[&pattern], how));
    }
    Ok(exact(Subject::Tool, &[&pattern]))
}

/// Drover's pattern for a path in gitignore's syntax.
fn path_pattern(written: &str, working: &Path, settings: &Path) -> Result<String, String> {
    if written.starts_with('!') {
        return Err("Drover does not support exceptions to rules".to_owned());
    }
    let anchors = [("//", Path::new("/")), ("~/", Path::new("~")), ("/", settings), ("./", working)];
    let anchored = anchors.iter().find_map(|(start, folder)| Some((*folder, written.strip_prefix(start)?)));
    let (folder, rest) = anchored.unwrap_or((working, written));
    if rest.trim_end_matches('/').split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err("Claude Code matches no path with it; start it from `//` or `~/`".to_owned());
    }
    // A name alone holds at any depth, but `src/**` only where it stands.
    let depth = if anchored.is_none() && !rest.trim_end_matches('/').contains('/') { "**/" } else { "" };
    // In Drover's patterns a folder covers all below it. A name that ends in a slash matches no file.
    let rest = match rest {
        "**" | "**/*" => return Ok(pattern_of_path(folder)),
        _ if rest.ends_with('/') => format!("{depth}{rest}*"),
        _ => format!("{depth}{}", rest.strip_suffix("/**").filter(|start| !is_glob(start)).unwrap_or(rest)),
    };
    let whole = folder.join(&rest).to_string_lossy().into_owned();
    if !is_glob(&whole) {
        return if rest.contains('\\') { Err("write it without `\\`".to_owned()) } else { Ok(whole) };
    }
    // Braces are plain characters in gitignore's syntax.
    let folder = globset::escape(folder.to_string_lossy().trim_end_matches('/'));
    Ok(format!("{folder}/{}", rest.replace('{', "[{]").replace('}', "[}]")))
}
