//! Claude Code's rules: what each is translated to, and which calls it covers.

use std::path::{Path, PathBuf};

use drover_policy::{ClaudeRule, RuleBaseFolders, Translation, translate_claude_rule};
use drover_protocol::{Mode, Verdict};
use serde_json::json;

use super::policy_context;

fn translate_in(folder: &str, text: &str) -> Translation {
    let (working, settings) = ([PathBuf::from(folder)], [PathBuf::from("/settings")]);
    translate_claude_rule(text, Verdict::Deny, RuleBaseFolders { working: &working, settings: &settings })
}

fn spell(translation: &Translation) -> String {
    translation.rules.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[test]
fn rules_with_an_equivalent_are_translated() {
    for (text, expected) in [
        ("Bash", "deny tool shell"),
        (" bash( * ) ", "deny tool shell"),
        ("Bash(git push:*)", "deny command git push *"),
        ("Bash(git * main)", "deny command git * main"),
        ("Bash(timeout:*)", "deny command timeout *"),
        ("Read(./.env)", "deny read /work/**/.env; deny read /work/.env"),
        ("Read(secrets/**)", "deny read /work/**/secrets; deny read /work/secrets"),
        ("Read(./.env.*)", "deny read /work/**/.env.*"),
        ("Read(config/keys/)", "deny read /work/config/keys"),
        ("Read(../other/a)", "deny read /other/a"),
        ("Read(./**)", "deny read /work"),
        ("Read(//etc/shadow)", "deny read /etc/shadow"),
        ("Grep(~/notes/*.md)", "deny read ~/notes/*.md"),
        ("Edit(/src/**/*.ts)", "deny write /settings/src/**/*.ts"),
        ("Write(./Finance (2024)/a)", "deny write /work/Finance (2024)/a"),
        ("Edit", "deny tool edit; deny tool write"),
        ("WebFetch(domain:*.example.com)", "deny host *.example.com"),
        ("WebSearch", "deny tool WebSearch"),
        ("Web*", "deny tool fetch; deny tool Web*"),
        ("mcp__db", "deny tool mcp__db__*"),
        ("mcp__plugin_kit_db__drop", "deny tool mcp__plugin_kit_db__drop; deny tool mcp__db__drop"),
    ] {
        let translation = translate_in("/work", text);
        assert_eq!((spell(&translation).as_str(), translation.problem), (expected, None), "{text}");
    }
    assert_eq!(spell(&translate_in("/[id]", "Read(a/b)")), "deny read /[[]id[]]/a/b");
}

#[test]
fn a_rule_with_no_equivalent_asks_about_all_that_it_might_cover() {
    for (text, expected) in [
        ("Bash(curl * | sh)", "ask command curl *"),
        ("Bash(* | sh)", "ask command sh"),
        ("Bash(echo $TOKEN*)", "ask command echo '$TOKEN*'"),
        ("Bash(> /dev/sd*)", "ask write /dev/sd*"),
        ("Bash(* && *)", "ask tool shell"),
        ("Bash(run_in_background:true)", "ask tool shell"),
        ("Bash(rm *", "ask tool shell"),
        ("Edit(a", "ask tool edit; ask tool write; ask tool shell"),
        ("WebFetch(https://example.com/a)", "ask tool fetch"),
        ("WebFetch(domain:example.com/a)", "ask tool fetch"),
        ("Skill(deploy)", "ask tool skill"),
        ("mcp__db__query(drop)", "ask tool mcp__db__query"),
        ("rm -rf", "ask tool *"),
        ("Read(!sample.env)", ""),
    ] {
        let translation = translate_in("/work", text);
        assert_eq!(spell(&translation), expected, "{text}");
        assert!(translation.problem.is_some(), "{text}");
    }
}

#[test]
fn a_rule_covers_a_call_however_that_is_spelled() {
    for (expected, rule, tool, argument) in [
        (true, "Bash(git push *)", "Bash", "cd a && FOO=1 git push"),
        (false, "Bash(git push *)", "Bash", "git status"),
        (true, "Bash(git push *)", "Bash", "$RUN it"),
        (true, "Bash(git*--force*)", "Bash", "git push --force-with-lease"),
        (true, "Bash(*prod*)", "Bash", "deploy --to=production now"),
        (false, "Bash(ls *)", "Bash", "lsof"),
        (true, "Bash(./scripts/*)", "Bash", "scripts/deploy now"),
        (false, "Bash(./scripts/*)", "Bash", "ls"),
        (false, "Bash", "Read", "a"),
        (true, "Read(./.env)", "Read", "/work/src/../.env"),
        (true, "Read(./.env)", "Read", "/work/deep/.env"),
        (false, "Read(./.env)", "Read", "/work/.envrc"),
        (false, "Read(./.env)", "Write", "/work/.env"),
        (true, "Read(//work/.env)", "Read", ".env"),
        (true, "Read(~/notes/**)", "Read", "/home/notes/a/b"),
        (true, "Read(*.{pem,key})", "Read", "/work/a/b.key"),
        (true, "Read({{name}}/a)", "Read", "/work/{{name}}/a"),
        (true, "Read(a[b)", "Read", "/work/c/a[b"),
        (true, "Write(./prod/**)", "Write", "/work/./prod/b"),
        (true, "Edit(/prod/**)", "Write", "/work/prod/b"),
        (false, "Edit(/prod/**)", "Edit", "/work/a/prod/b"),
        (true, "WebFetch(domain:*.example.com)", "WebFetch", "https://me@A.example.com:8443/x"),
        (false, "WebFetch(domain:example.com)", "WebFetch", "https://example.org/example.com"),
        (true, "Task(Explore)", "Agent", ""),
        (true, "mcp__db", "mcp__db__query", ""),
        (false, "mcp__db", "mcp__db2__query", ""),
        (true, "mcp__*__drop", "mcp__db__drop", ""),
    ] {
        let input = json!({"command": argument, "file_path": argument, "url": argument});
        let parsed: ClaudeRule = rule.parse().unwrap();
        let covers = parsed.covers(tool, &input, Path::new("/work"), &policy_context(Mode::Auto, &[]));
        assert_eq!(covers, expected, "{rule} on {tool} {argument}");
    }
}
