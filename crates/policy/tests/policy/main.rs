//! The policy: actions and rules in, verdicts out.
#![allow(clippy::unwrap_used)]

mod claude_allow;
mod claude_rules;

use std::path::PathBuf;

use drover_policy::{Access, Action, PolicyContext, check, confine, is_public, judge, readable_files_filter};
use drover_protocol::{Mode, Rule, Verdict};

const MODES: [Mode; 5] = [Mode::ReadOnly, Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full];

fn policy_context(mode: Mode, rules: &[&str]) -> PolicyContext {
    let rules: Vec<Rule> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    rules.iter().for_each(|rule| check(rule).unwrap());
    let real = |path: String| (path.clone(), vec![PathBuf::from("/work").join(path.replace('~', "/home"))]);
    PolicyContext {
        mode,
        resolved_paths: PolicyContext::sensitive_paths(rules.iter()).into_iter().map(real).collect(),
        rules,
        lacks_checkpoint: false,
        runs_tests: false,
        has_sandbox: true,
        workspace: vec!["/work".into()],
        temp: "/home/.drover/tmp".into(),
        git: vec!["/work/.git".into()],
        git_files: Vec::new(),
        guarded: vec!["/work/.husky".into()],
        rule_files: Vec::new(),
        drover_home: "/home/.drover".into(),
        private_home: None,
        private_files: Vec::new(),
        user_home: "/home".into(),
    }
}

fn action(written: &str) -> Action {
    match written.split_once(' ').unwrap() {
        ("read", path) => Action::Read(path.into()),
        ("write", path) => Action::Write(path.into()),
        ("network", script) => Action::Network(script.into()),
        ("outside", script) => Action::Outside(script.into()),
        ("host", host) => Action::Host(host.into()),
        ("address", address) => Action::Address("name.example".into(), address.parse().unwrap()),
        (_, script) => Action::Command(script.into()),
    }
}

/// A letter for each of the [`MODES`]: `y` allows, `?` asks and `n` denies.
#[track_caller]
fn table(rules: &[&str], rows: &[(&str, &str)]) {
    for (expected, written) in rows {
        let letter = |mode| ['y', '?', 'n'][judge(&[action(written)], &policy_context(mode, rules)).verdict as usize];
        assert_eq!(MODES.map(letter).iter().collect::<String>(), *expected, "{written}");
    }
}

#[test]
fn with_no_rule_the_mode_decides() {
    table(
        &[],
        &[
            ("yyyyy", "read /work/a"),
            ("???yy", "read /etc/hosts"),
            ("????y", "read /home/.ssh/id"),
            ("nnnny", "read /home/.drover/token"),
            ("yyyyy", "read /home/.drover/tmp/a"),
            ("nn?yy", "write /work/a"),
            ("nn??y", "write /workshop/a"),
            ("nn??y", "write /work/sub/.GIT/hooks/x"),
            ("nn??y", "write /work/.drover/config.toml"),
            ("yyyyy", "$ git status && ls -l | head -n 3 2>/dev/null"),
            ("nn?yy", "$ ls > list"),
            ("nn?yy", "$ ls; rm a"),
            ("nn?yy", "$ find . -delete"),
            ("nn?yy", "$ PATH=. ls"),
            ("nn?yy", "$ echo $(ls)"),
            ("nn?yy", "$ ls 'unclosed"),
            ("???yy", "$ cat ../secret"),
            ("nn??y", "network cargo fetch"),
            ("nn??y", "outside ls"),
            ("????y", "host example.com"),
        ],
    );
}

#[test]
fn every_part_of_a_command_must_be_allowed() {
    table(
        &["allow command cargo test *", "allow command make", "allow network cargo fetch *", "allow outside docker ps"],
        &[
            ("yyyyy", "$ cargo test"),
            ("yyyyy", "$ cd sub && 'cargo' te\\st -p x | tail"),
            ("yyyyy", "$ make"),
            ("nn?yy", "$ make install"),
            ("nn?yy", "$ cargo test; cargo publish"),
            ("nn?yy", "$ cargo test\nrm a"),
            ("nn?yy", "$ cargo test <(rm a)"),
            ("nn?yy", "$ cargo test $X"),
            ("nn?yy", "$ ./cargo test"),
            ("nn?yy", "$ RUSTC=x cargo test"),
            ("nnyyy", "network cargo fetch --locked | tail"),
            ("nn??y", "network cargo fetch && curl x"),
            ("nnyyy", "outside docker ps"),
            ("nn??y", "outside docker ps > /etc/x"),
            ("nn??y", "outside docker ps; cat /etc/shadow"),
        ],
    );
    table(&["allow command *", "allow network *"], &[("nnyyy", "$ $anything"), ("nnyyy", "network curl $url")]);
}

#[test]
fn a_denial_wins_however_the_command_is_dressed() {
    let dressed = [
        "git push",
        "/usr/bin/git -C x push --force",
        "A=1 env -i git 'pu'sh",
        "true && (git push)",
        "if true; then git push; fi",
        "bash -lc 'git push'",
        "bash -c -e -- 'git push'",
        "for x in 1; do sh -c 'git push'; done",
        "eval git push",
        "echo `git push`",
        "for x in 1; do git push; done",
        "f() { git push; }; f",
        "echo $x | xargs git push",
        "git push 'unclosed",
    ];
    for script in dressed {
        table(&["allow command git *", "deny command git push"], &[("nnnnn", &format!("$ {script}"))]);
    }
    table(
        &["deny command git push", "ask command git commit"],
        &[("yyyyy", "$ echo git push"), ("????y", "$ git commit -m x")],
    );
}

#[test]
fn rules_for_paths_and_hosts() {
    let rules = [
        "allow write ~",
        "allow read ~/.aws",
        "deny read **/.env",
        "ask write src",
        "deny write /work/lock",
        "allow host *.example.com",
        "deny host bad.example.com",
    ];
    table(
        &rules,
        &[
            ("nnyyy", "write /home/notes"),
            ("yyyyy", "read /home/notes"),
            ("yyyyy", "read /home/.aws/config"),
            ("????y", "read /home/.ssh/id"),
            ("nnnny", "read /home/.drover/token"),
            ("nnnnn", "write /work/a/.env"),
            ("nnnnn", "$ cat a/../.env"),
            ("nn??y", "write /work/src/a"),
            ("yyyyy", "read /work/lock"),
            ("nnnnn", "$ echo > lock"),
            ("yyyyy", "host Docs.Example.com."),
            ("????y", "host badexample.com"),
            ("nnnnn", "host bad.example.com"),
        ],
    );
    let policy_context = policy_context(Mode::Auto, &rules);
    let found = ["/home/notes", "/home/a/.env", "/home/.ssh/id", "/home/.drover/token"]
        .map(|path| readable_files_filter("/home".as_ref(), &policy_context)(path.as_ref()));
    assert_eq!(found, [true, false, false, false]);
}

#[test]
fn a_denial_holds_however_its_pattern_is_spelled() {
    for (rule, covered) in [
        ("deny read **/keys/", "read /work/a/keys/id"),
        ("deny read key*/", "read /work/keys/id"),
        ("deny read ../other/*.pem", "read /other/a.pem"),
        ("deny host bücher.test", "host xn--bcher-kva.test"),
        ("deny host *.Bücher.test.", "host www.xn--bcher-kva.test"),
        ("deny host 2001:DB8:0:0::1", "host [2001:db8::1]"),
    ] {
        table(&[rule], &[("nnnnn", covered), ("yyyyy", "read /work/a"), ("????y", "host other.test")]);
    }
}

#[test]
fn an_address_that_is_not_public_takes_a_rule_that_names_it() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.169.254 172.31.255.255 192.168.0.1 224.0.0.1 255.255.255.255 \
                   :: ::1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:c0a8:1:: fc00::1 fd00:ec2::254 fe80::1 ff02::1 2001:db8::1";
    for address in private.split_whitespace() {
        table(&["allow host *", "allow host *.example"], &[("nnnnn", &format!("address {address}"))]);
        table(&["allow host name.example"], &[("yyyyy", &format!("address {address}"))]);
    }
    assert!(
        "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8"
            .split(' ')
            .all(|address| is_public(address.parse().unwrap()))
    );
    table(&["allow host name.example", "deny host 10.*"], &[("nnnnn", "address ::ffff:10.0.0.1")]);
}

#[test]
fn the_rules_that_an_approval_offers_end_the_asking_and_no_more() {
    for (written, offered) in [
        ("$ cargo test -p x && ls", &["allow command cargo test *"][..]),
        ("$ rm -r 'a b'; npm run x", &["allow command rm -r 'a b'", "allow command npm run x"]),
        ("$ make > out", &["allow command make", "allow write /work"]),
        ("write /etc/hosts", &["allow write /etc/hosts"]),
        ("network git fetch origin", &["allow network git fetch *"]),
        ("$ rm *", &[]),
        ("$ make; $x", &[]),
    ] {
        let rules = judge(&[action(written)], &policy_context(Mode::Ask, &[])).rules;
        assert_eq!(rules.iter().map(Rule::to_string).collect::<Vec<_>>(), offered, "{written}");
        assert_eq!(
            judge(&[action(written)], &policy_context(Mode::Ask, offered)).verdict == Verdict::Allow,
            !offered.is_empty(),
            "{written}"
        );
    }
}

#[test]
fn with_no_sandbox_every_command_asks() {
    let verdict = |mode, script: &str| {
        judge(&[Action::Command(script.into())], &PolicyContext { has_sandbox: false, ..policy_context(mode, &[]) })
            .verdict
    };
    assert_eq!(["ls", "make", "$x"].map(|script| verdict(Mode::Auto, script)), [Verdict::Ask; 3]);
    assert_eq!([verdict(Mode::ReadOnly, "make"), verdict(Mode::Full, "make")], [Verdict::Deny, Verdict::Allow]);
}

#[test]
fn the_sandbox_holds_what_the_rules_say() {
    let access = |mode, script, approved: &[Action], path: &str| {
        let confined = confine(
            script,
            &policy_context(mode, &["allow write ~", "deny read ~/diary", "deny write /work/lock"]),
            approved,
        );
        PathBuf::from(path)
            .ancestors()
            .find_map(|above| confined.path_access.get(above).copied())
            .unwrap_or(Access::Read)
    };
    let paths = [
        "/work/a",
        "/home/a",
        "/work/lock",
        "/work/.git/hooks/x",
        "/etc",
        "/home/diary",
        "/home/.ssh",
        "/home/.drover",
    ];
    let (none, read, write) = (Access::None, Access::Read, Access::Write);
    assert_eq!(
        paths.map(|path| access(Mode::Auto, "make", &[], path)),
        [write, write, read, read, read, none, none, none]
    );
    let asked = paths.map(|path| Action::Write(path.into()));
    assert_eq!(
        paths.map(|path| access(Mode::Auto, "make", &asked, path)),
        [write, write, read, write, write, none, write, none]
    );
    assert_eq!([access(Mode::ReadOnly, "ls", &asked, "/work"), access(Mode::Ask, "ls", &[], "/work")], [read, read]);
}

#[test]
fn no_text_makes_the_analysis_fail_or_lose_a_denial() {
    let pieces = [
        "$(",
        ")",
        "(",
        "{ ",
        "}",
        "`",
        "'",
        "\"",
        "${",
        "$((",
        "<<E\n",
        "\nE\n",
        "[[ ",
        "if ",
        "case x in ",
        "\\",
        "é",
        " a ",
        ";",
        "|",
        "<(",
        "sh -c ",
        "case x in a) ",
        "(( ')' ')' ",
        "9999999999999999999999",
        "99999\\\n",
        "<<",
        "''",
        ">",
        " ~",
        " ~-",
    ];
    let (mut dice, policy_context) = (fastrand::Rng::with_seed(1), policy_context(Mode::Full, &["deny command rm *"]));
    let random =
        (0..1000).map(|_| (0..dice.usize(..24)).map(|_| pieces[dice.usize(..pieces.len())]).collect::<String>());
    for script in random.chain(pieces.iter().flat_map(|piece| [5, 19, 39, 5000].map(|count| piece.repeat(count)))) {
        assert_eq!(
            judge(&[Action::Command(format!("rm a\n{script}"))], &policy_context).verdict,
            Verdict::Deny,
            "{script}"
        );
    }
}

#[test]
fn a_command_past_a_limit_is_not_analysed() {
    let long = |bytes: usize| format!("$ ls {}", "x".repeat(bytes - "ls ".len()));
    let bracketed = |count: usize| format!("$ {}", "(ls); ".repeat(count));
    let nested = |depth: usize| format!("$ {}ls{}", "(ls; ".repeat(depth), " )".repeat(depth));
    for (within, past) in
        [(long(64 << 10), long((64 << 10) + 1)), (bracketed(40), bracketed(41)), (nested(6), nested(7))]
    {
        table(&[], &[("yyyyy", &within), ("nn?yy", &past)]);
    }
}

#[test]
fn what_git_runs_is_written_only_by_a_rule_or_an_approval_that_names_it() {
    let hook = Action::Write("/work/.husky/pre-commit".into());
    let folder = PathBuf::from("/work/.husky");
    for (rules, verdict, is_guarded) in [
        (&[][..], Verdict::Ask, true),
        (&["allow write /work"], Verdict::Ask, true),
        (&["allow write /work/.husky"], Verdict::Allow, false),
    ] {
        let policy_context = policy_context(Mode::Auto, rules);
        assert_eq!(judge(std::slice::from_ref(&hook), &policy_context).verdict, verdict, "{rules:?}");
        assert_eq!(confine("true", &policy_context, &[]).guarded.contains(&folder), is_guarded, "{rules:?}");
    }
    let approved = confine("true", &policy_context(Mode::Auto, &[]), &[Action::Write(folder.clone())]);
    assert_eq!((approved.path_access[&folder], approved.guarded.len()), (Access::Write, 0));
}

#[test]
fn a_reviewer_runs_any_command_but_only_in_a_sandbox_that_cannot_write() {
    let reviewer = PolicyContext { runs_tests: true, ..policy_context(Mode::ReadOnly, &[]) };
    let command = || Action::Command("cargo test > log".into());
    assert_eq!(judge(&[command()], &reviewer).verdict, Verdict::Allow);
    for action in [Action::Write("/work/a".into()), Action::Outside("make".into()), Action::Network("make".into())] {
        assert_eq!(judge(&[action], &reviewer).verdict, Verdict::Deny);
    }
    let confined = drover_policy::confine("cargo test", &reviewer, &[]);
    assert!(confined.path_access.values().all(|access| *access != drover_policy::Access::Write));
    assert_eq!(judge(&[command()], &PolicyContext { has_sandbox: false, ..reviewer }).verdict, Verdict::Deny);
}
