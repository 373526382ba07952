//! Claude Code's rules that allow: what each is translated to, and what it never opens.

use std::path::Path;

use drover_policy::{Action, HostPolicy, PolicyContext, Translation, confine, judge, translate_claude_allow_rule};
use drover_protocol::{Mode, Rule, Verdict};

use super::{MODES, action, policy_context};

fn translate(text: &str) -> Translation {
    translate_claude_allow_rule(text, Path::new("/work"), Path::new("/settings"))
}

fn spell(translation: &Translation) -> String {
    translation.rules.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

/// A context with rules of Drover's `own`, and then those of Claude Code.
fn context(mode: Mode, own: &[&str], allowed: &[&str]) -> PolicyContext {
    let mut context = policy_context(mode, own);
    let rules = allowed.iter().flat_map(|text| translate(text).rules);
    context.rules.extend(rules.map(|rule| Rule { source: Some("settings".to_owned()), ..rule }));
    context
}

/// A letter for each of the [`MODES`]: `y` allows, `?` asks and `n` denies.
#[track_caller]
fn table(own: &[&str], allowed: &[&str], rows: &[(&str, &str)]) {
    for (expected, written) in rows {
        let tool = match action(written) {
            Action::Write(_) => "write",
            Action::Read(_) => "read",
            Action::Host(_) | Action::Address(..) => "fetch",
            _ => "shell",
        };
        let actions = [Action::Tool(tool.to_owned()), action(written)];
        let letter = |mode| ['y', '?', 'n'][judge(&actions, &context(mode, own, allowed)).verdict as usize];
        assert_eq!(MODES.map(letter).iter().collect::<String>(), *expected, "{written}");
    }
}

#[test]
fn a_rule_with_an_equivalent_is_translated() {
    for (text, expected) in [
        ("Bash(*)", "allow tool shell"),
        ("Bash(npm run build)", "allow command npm run build"),
        ("Bash(npm run test:*)", "allow command npm run test *"),
        ("Bash(npm run test*)", "allow command npm run test* *"),
        ("Read", "allow read /"),
        ("Read(//tmp/**)", "allow read /tmp"),
        ("Read(~/notes/*.md)", "allow read ~/notes/*.md"),
        ("Edit(src/**)", "allow write /work/src"),
        ("Edit(/src/**/*.ts)", "allow write /settings/src/**/*.ts"),
        ("Edit(*.md)", "allow write /work/**/*.md"),
        ("Edit(docs/)", "allow write /work/**/docs/*"),
        ("Edit(./a.{b,c})", "allow write /work/a.[{]b,c[}]"),
        ("Edit(**)", "allow write /work"),
        ("WebFetch", "allow tool fetch"),
        ("WebFetch(domain:*.example.com)", "allow host *.example.com"),
        ("mcp__db", "allow tool mcp__db__*"),
        ("mcp__db__get_*", "allow tool mcp__db__get_*"),
        ("Skill(deploy)", ""),
        ("Agent(Explore)", ""),
    ] {
        let translation = translate(text);
        assert_eq!((spell(&translation).as_str(), translation.problem), (expected, None), "{text}");
    }
}

#[test]
fn a_command_that_wants_a_path_opened_asks_although_the_file_tools_may_write_there() {
    let context = context(Mode::Auto, &[], &["Edit(//srv/**)"]);
    let write = Action::Write("/srv/a".into());
    assert_eq!(judge(std::slice::from_ref(&write), &context).verdict, Verdict::Allow);
    assert_eq!(judge(&[Action::Command("make".to_owned()), write], &context).verdict, Verdict::Ask);
}

#[test]
fn any_other_is_narrowed_or_left_out() {
    for (text, expected) in [
        ("Bash(git * main)", "allow command git * main"),
        ("Bash(* --help *)", "allow command * --help * *"),
        ("Bash(echo '*')", ""),
        ("Write", "allow tool write"),
        ("mcp__plugin_kit_db", "allow tool mcp__plugin_kit_db__*"),
        ("Bash(make && make install)", ""),
        ("Bash(rm * # old)", ""),
        (r"Bash(rm \*)", ""),
        ("Bash(rm *:*)", ""),
        ("Bash(:*)", ""),
        ("Bash()", ""),
        ("bash", ""),
        ("Bash (ls)", ""),
        ("Write(src/**)", ""),
        ("Read(../other/**)", ""),
        ("Read(//)", ""),
        ("WebFetch(domain:example.*)", ""),
        ("WebFetch(https://example.com)", ""),
        ("*", ""),
        ("mcp__*", ""),
        ("mcp__db__query(select)", ""),
        // Drover has tools of these names, which Claude Code's rule says nothing of.
        ("Workflow", ""),
        ("Shell", ""),
    ] {
        let translation = translate(text);
        assert_eq!(spell(&translation), expected, "{text}");
        assert!(translation.problem.is_some(), "{text}");
    }
}

#[test]
fn a_command_is_spared_only_its_question() {
    table(
        &["ask command make install", "deny command make clean", "allow command just *"],
        &["Bash(make:*)", "Bash(just *)", "Bash(find *)", "Bash(flock a b)", "Bash(cat *)", "Bash(* --help *)"],
        &[
            ("nnyyy", "$ make test"),
            ("nn?yy", "$ make && rm a"),
            ("nn?yy", "$ make > out"),
            ("????y", "$ make install"),
            ("nnnnn", "$ make clean"),
            ("yyyyy", "$ just test"),
            ("nn?yy", "$ find . -delete"),
            ("nnyyy", "$ flock a b"),
            ("nn?yy", "$ npm --help"),
            ("???yy", "$ cat /home/.ssh/id"),
            ("nn??y", "network make"),
            ("nn??y", "outside make"),
        ],
    );
    table(&[], &["Bash"], &[("nnyyy", "$ rm $ALL > out"), ("nn?yy", "$ ls > .envrc"), ("nn??y", "outside ls")]);
    for rule in ["Bash", "Bash(make)"] {
        let unsandboxed = PolicyContext { has_sandbox: false, ..context(Mode::Auto, &[], &[rule]) };
        let actions = [Action::Tool("shell".to_owned()), action("$ make")];
        assert_eq!(judge(&actions, &unsandboxed).verdict, Verdict::Ask, "{rule}");
    }
}

#[test]
fn no_path_or_host_opens_credentials_or_widens_the_sandbox() {
    let allowed = ["Read", "Read(~/.ssh/**)", "Edit(//**)", "Edit(.git/**)", "Write", "WebFetch(domain:name.example)"];
    table(
        &[],
        &allowed,
        &[
            ("yyyyy", "read /etc/hosts"),
            ("????y", "read /home/.ssh/id"),
            ("nnnny", "read /home/.drover/token"),
            ("nnyyy", "write /work/a"),
            ("nnyyy", "write /srv/a"),
            ("nn??y", "write /home/.bashrc"),
            ("nn??y", "write /work/.git/hooks/a"),
            ("nn?yy", "write /work/.claude/settings.json"),
            ("yyyyy", "host name.example"),
            ("nnnnn", "address 10.0.0.1"),
        ],
    );
    let (with, without) = (context(Mode::Auto, &[], &allowed), context(Mode::Auto, &[], &[]));
    assert_eq!(confine("make", &with, &[]), confine("make", &without, &[]));
    assert_eq!(HostPolicy::of(&with, true), HostPolicy::of(&without, true));
}
