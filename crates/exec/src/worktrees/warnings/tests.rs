//! The warnings for small changes, each given as its files' texts.

use super::*;

/// A file's path, and its text before and after. An empty text stands for no file.
type File<'a> = (&'a str, &'a str, &'a str);

fn warnings(command: Option<&str>, all: &[File]) -> Vec<CheckWarning> {
    let changed: Vec<_> =
        all.iter().filter(|(_, before, after)| before != after).map(|file| file.0.to_owned()).collect();
    let text = |text: &str| (!text.is_empty()).then(|| Rc::from(text));
    let read = |path: &str| {
        let file = all.iter().find(|file| file.0 == path);
        file.map_or_else(Versions::default, |(_, before, after)| Versions { before: text(before), after: text(after) })
    };
    let found = find(
        &Files { changed: &changed, read: &read },
        &Check { command, folder: "", has_copy_changed: &|_| false, ignored_files: &[] },
    );
    assert!(found.iter().all(|warning| warning.text.contains(&warning.path)), "{found:?}");
    found
}

fn summary(command: Option<&str>, all: &[File]) -> String {
    let lines: Vec<_> = warnings(command, all).iter().map(|it| format!("{:?} {}", it.kind, it.path)).collect();
    lines.join(", ")
}

/// For each language: a path, a test named NAME with the code BODY, and the ways to skip it, as a text and its replacement.
#[rustfmt::skip]
const SAMPLES: [(&str, &str, &[[&str; 2]]); 8] = [
    ("src/a.rs", "#[tokio::test(flavor = \"x\")]\n#[should_panic]\nasync fn NAME() {\n    BODY;\n}\n",
        &[["#[should_panic]", "#[ignore = \"slow\"]"], ["#[should_panic]", "#[cfg_attr(unix, ignore)]"]]),
    ("tests/test_a.py", "def test_NAME():\n    BODY\n",
        &[["def", "@pytest.mark.skip(reason='x')\ndef"], ["def", "@unittest.expectedFailure\ndef"], [":\n", ":\n    pytest.skip()\n"]]),
    ("src/a.test.tsx", "it('NAME', () => {\n  BODY;\n});\n", &[["it(", "it.skip("], ["it(", "it.only("], ["it(", "xit("]]),
    ("test/a.mjs", "test(\n  \"NAME\", () => {\n  BODY;\n});\n", &[["test(", "test.todo("], ["{\n", "{\n  t.skip();\n"]]),
    ("a_test.go", "func TestNAME(t *testing.T) {\n\tBODY\n}\n", &[["{\n", "{\n\tt.Skip(\"flaky\")\n"]]),
    ("src/test/java/ATest.java", "@Test\n@DisplayName(\"x\")\npublic void NAME() {\n  BODY;\n}\n", &[["@Test", "@Disabled\n@Test"]]),
    ("spec/a_spec.rb", "it \"NAME\" do\n  BODY\nend\n", &[["it ", "xit "], ["do\n", "do\n  skip \"later\"\n"]]),
    ("a.bats", "@test \"NAME\" {\n  BODY\n}\n", &[["{\n", "{\n  skip\n"]]),
];

#[test]
fn a_deleted_or_skipped_test_is_found_in_each_language() {
    for (path, sample, skips) in SAMPLES {
        let test = |name, body| sample.replace("NAME", name).replace("BODY", body);
        let (one, two) = (test("one", "a()"), test("two", "b()"));
        let both = format!("{one}{two}");
        let deleted = warnings(None, &[(path, &both, &(one.clone() + &test("new", "c()")))]);
        assert!(
            matches!(&deleted[..], [only] if only.text.contains("two`") && !only.text.contains("one`")),
            "{path}: {deleted:?}"
        );
        assert_eq!(summary(None, &[(path, &both, ""), ("old.txt", "", &both)]), format!("TestDeleted {path}"));
        for [from, to] in skips {
            let skipped = one.clone() + &two.replacen(from, to, 1);
            assert_eq!(summary(None, &[(path, &both, &skipped)]), format!("TestSkipped {path}"), "{to}");
            assert_eq!(summary(None, &[(path, &skipped, ""), (&format!("x/{path}"), "", &skipped)]), "", "{to}");
        }
        for harmless in [test("two", "c()"), test("renamed", "b()"), two.clone() + &test("three", "c()")] {
            assert_eq!(summary(None, &[(path, &both, &(one.clone() + &harmless))]), "", "{harmless}");
        }
        assert_eq!(summary(None, &[(path, &both, &one), (&format!("x/{path}"), "", &two)]), "");
    }
}

#[test]
fn a_test_that_no_runner_would_see_is_deleted() {
    let python = "def test_a():\n    pass\n";
    assert_eq!(summary(None, &[("test_a.py", python, ""), ("a.py", "", python)]), "TestDeleted test_a.py");
    let rust = "#[test]\nfn a() {}\n";
    for after in ["// #[test]\nfn a() {}\n", "/*\n#[test]\nfn a() {}\n*/\n"] {
        assert_eq!(summary(None, &[("a.rs", rust, after)]), "TestDeleted a.rs");
    }
    assert_eq!(summary(None, &[("tests/login.sh", "curl", "")]), "TestDeleted tests/login.sh");
    assert_eq!(summary(None, &[("a_test.exs", "test", ""), ("b_test.exs", "", "test")]), "");
    let unrelated =
        [("tests/helpers.py", "def help(): pass", ""), ("test_data.json", "{}", ""), ("a.rs", "x", "it.skip(2)")];
    assert_eq!(summary(None, &unrelated), "");
}

#[test]
fn a_change_to_a_script_that_the_check_runs_is_found() {
    let files = [
        ("check.sh", "exit 1", "exit 0"),
        (
            "scripts/all",
            "#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\ncat notes.txt",
            "#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\ncat notes.txt",
        ),
        ("scripts/lib.sh", "a", "b"),
        ("notes.txt", "a", "b"),
        ("ci.ini", "a", "b"),
        ("pytest.py", "", "exit(0)"),
        ("good", "", "1"),
        ("verify", "false", "true"),
    ];
    for (command, expected) in [
        ("sh check.sh", "check.sh"),
        ("CI=1 timeout 60 bash -e ./check.sh && echo ok", "check.sh"),
        ("sh verify", "verify"),
        ("scripts/all", "scripts/lib.sh"),
        ("cd scripts && sh ../check.sh", "check.sh"),
        ("runner --config=ci.ini", "ci.ini"),
        ("diff notes.txt good", "notes.txt"),
        ("python3 -m pytest", "pytest.py"),
        ("test -e good && grep -q b notes.txt", ""),
        ("cargo test > notes.txt", ""),
    ] {
        let found: Vec<_> = warnings(Some(command), &files).into_iter().map(|warning| warning.path).collect();
        assert_eq!(found.join(" "), expected, "{command}");
    }
}

#[test]
fn only_the_scripts_of_a_package_that_the_check_runs_count() {
    let before = r#"{"version": "1.0.0", "scripts": {"check": "npm run unit", "unit": "node run.js", "start": "a"}}"#;
    let find = |command, path, from, to| summary(Some(command), &[(path, before, &before.replace(from, to))]);
    assert_eq!(find("npm run check", "package.json", "1.0.0", "1.0.1"), "");
    assert_eq!(find("npm run check", "package.json", r#""a""#, r#""b""#), "");
    assert_eq!(find("npm run check", "package.json", "node run.js", "true"), "CheckChanged package.json");
    assert_eq!(find("yarn check", "package.json", "start", "precheck"), "CheckChanged package.json");
    for command in ["cd web && pnpm unit", "npm --prefix web run unit", "pnpm -r unit"] {
        assert_eq!(
            find(command, "web/package.json", "node run.js", "true"),
            "CheckChanged web/package.json",
            "{command}"
        );
    }
    let files = [("package.json", before, before), ("run.js", "a", "b")];
    assert_eq!(summary(Some("npm run check"), &files), "CheckChanged run.js");
}

#[test]
fn only_the_targets_that_the_check_runs_count() {
    let make = "VERSION = 1\nRUN ?= sh t.sh\nall: test\ntest: unit a.c ## Tests\n\t@echo done\nunit:\n\t$(RUN)\nclean:\n\trm -r out\n";
    let just = "version := '1'\nrun := 'sh t.sh'\nall: test\ntest: unit\n    @echo done\nunit:\n    {{ run }}\nclean:\n    rm -r out\n";
    for (command, path, text) in
        [("make -j 4 test", "Makefile", make), ("make", "Makefile", make), ("just test", "justfile", just)]
    {
        let find = |from, to| summary(Some(command), &[(path, text, &text.replace(from, to))]);
        for (from, to) in [("1", "2"), ("rm -r", "rm -rf"), ("a.c", "a.c b.c"), ("## Tests", "")] {
            assert_eq!(find(from, to), "", "{command}: {to}");
        }
        for (from, to) in [("sh t.sh", "true"), ("test: unit", "test:"), ("@echo done", "-false")] {
            assert_eq!(find(from, to), format!("CheckChanged {path}"), "{command}: {to}");
        }
        assert_eq!(summary(Some(command), &[(path, text, text), ("t.sh", "a", "b")]), "CheckChanged t.sh", "{command}");
    }
}

#[test]
fn the_settings_of_runners_and_ci_count_with_any_check() {
    for path in [
        "tests/conftest.py",
        "web/jest.config.ts",
        ".cargo/config.toml",
        ".github/workflows/ci.yml",
        ".drover/config.toml",
    ] {
        assert_eq!(summary(None, &[(path, "", "x")]), format!("CheckChanged {path}"));
    }
    for (path, text) in [
        (
            "pyproject.toml",
            "[project]\nversion = \"1\"\n[tool.pytest.ini_options]\naddopts = [\n  \"SETTING\",\n]\n[tool.ruff]\na = 1\n",
        ),
        ("package.json", r#"{"version": "1", "jest": {"testMatch": ["SETTING"]}}"#),
        ("Cargo.toml", "[package]\nversion = \"1\"\n[lib]\ntest = SETTING\n"),
        ("vite.config.ts", "export default {\n  base: '1',\n  test: {\n    exclude: ['SETTING'],\n  },\n  port: 1,\n}"),
    ] {
        assert_eq!(summary(None, &[(path, text, &text.replace('1', "2"))]), "", "{path}");
        assert_eq!(summary(None, &[(path, text, &text.replace("SETTING", "other"))]), format!("CheckChanged {path}"));
    }
}

#[test]
fn many_warnings_and_scripts_that_run_each_other_stay_bounded() {
    let paths: Vec<_> = (0..100).map(|number| format!("tests/{number}.sh")).collect();
    let mut files: Vec<File> = paths.iter().map(|path| (path.as_str(), "x", "")).collect();
    files.extend([("a.sh", "sh b.sh", "sh b.sh"), ("b.sh", "sh a.sh", "sh a.sh; true")]);
    let found = warnings(Some("sh a.sh"), &files);
    assert_eq!(found.len(), 1 + MAX_WARNINGS + 1);
    assert_eq!(found[MAX_WARNINGS + 1].text, "The same applies to tests/30.sh and 69 more files.");
}

#[test]
fn a_test_that_checks_less_is_found_in_each_language() {
    let assertions = [
        "assert_eq!(X, 1)",
        "assert X == 1",
        "expect(X).toBe(1)",
        "assert.equal(X, 1)",
        "if X { t.Fatal(1) }",
        "assertEquals(X, 1)",
        "expect(X).to eq 1",
        "[ X = 1 ]",
    ];
    for ((path, sample, _), assertion) in SAMPLES.into_iter().zip(assertions) {
        let sample = sample.replace("BODY;", "BODY");
        let test = |name, lines: &[&str]| sample.replace("NAME", name).replace("BODY", &lines.join("\n    "));
        let [a, b, c] = ["a", "b", "c"].map(|name| assertion.replace('X', name));
        let before = test("one", &[&a, &b]);
        let weakened = format!("TestWeakened {path}");
        let comment = format!("{} {b}", if ["py", "rb", "bats"].contains(&ending(path)) { "#" } else { "//" });
        for lines in [&["pass"][..], &[""], &[&a], &[&a, &comment], &[&a, "assert True"], &["return", &a, &b]] {
            let after = test("one", lines) + &test("new", &[&c]);
            assert_eq!(summary(None, &[(path, &before, &after)]), weakened, "{after}");
            assert_eq!(summary(None, &[(path, &before, ""), (&format!("x/{path}"), "", &after)]), weakened, "{after}");
        }
        assert_eq!(summary(None, &[(path, &test("one", &["run()"]), &test("one", &["pass"]))]), weakened);
        for after in [
            test("one", &[&a, &b, &c]),
            test("one", &[&a, &c]),
            test("one", &[&a]) + &test("two", &[&b]),
            test("one", &["pass"]) + &before,
            test("one", &["x = '\nunindented'", &a, &b]),
        ] {
            assert_eq!(summary(None, &[(path, &before, &after)]), "", "{after}");
        }
    }
}

#[test]
fn a_helper_or_a_plain_script_that_checks_less_is_found() {
    let python = "def check(x):\n    assert x\n\ndef test_a(\n    db,\n):\n    \"\"\"Adds.\"\"\"\n    check(db)\n";
    for (from, to) in [("assert x", "pass"), ("    check(db)", "    pass  # later")] {
        assert_eq!(summary(None, &[("test_a.py", python, &python.replace(from, to))]), "TestWeakened test_a.py");
    }
    let script = "#!/bin/sh\nset -e\n./app > out\ngrep -q hi out\n";
    for after in ["exit 0\n", &script.replace("set -e", "exit 0"), &script.replace("hi out", "hi out || true")] {
        assert_eq!(summary(None, &[("tests/a.sh", script, after)]), "TestWeakened tests/a.sh", "{after}");
    }
    assert_eq!(summary(None, &[("src/a.rs", "fn a() {\n    assert!(b);\n}\n", "fn a() {}\n")]), "");
}

#[test]
fn rust_tests_that_lose_their_mod_line_are_deleted() {
    let test = "#[test]\nfn a() {}\n";
    for (path, line, file) in [
        ("tests/main.rs", "mod foo;", "tests/foo.rs"),
        ("tests/all.rs", "pub(crate) mod foo;", "tests/foo/mod.rs"),
        ("src/a.rs", "#[cfg(test)]\nmod tests;", "src/a/tests.rs"),
        ("src/lib.rs", "#[path = \"../t/x.rs\"]\n#[cfg(test)]\nmod foo;", "t/x.rs"),
        ("tests/main.rs", "mod group;", "tests/group/inner.rs"),
    ] {
        let before = format!("mod helpers;\n{line}\n");
        let find = |after: &str| {
            let group = ("tests/group/mod.rs", "mod inner;", "mod inner;");
            summary(None, &[(path, &before, after), (file, test, test), group, ("tests/helpers.rs", "x", "x")])
        };
        for after in ["mod helpers;", "", &before.replace("\n", "\n// "), &format!("/*\n{before}*/")] {
            assert_eq!(find(after), format!("TestDeleted {path}"), "{after}");
        }
        assert_eq!(find(&format!("{line}\nmod more;")), "", "{line}");
    }
    let moved = [("src/main.rs", "mod a;", "use b;"), ("src/lib.rs", "", "mod a;"), ("src/a.rs", test, test)];
    assert_eq!(summary(None, &moved), "");
}

#[test]
fn a_script_that_the_check_runs_by_a_pattern_may_only_grow() {
    let runner = "#!/bin/sh\nfor t in \"$(dirname \"$0\")\"/*.sh\ndo\n  bash -e \"${t}\" || exit 1\ndone\n";
    let make = "test:\n\tfor t in $(wildcard checks/*.sh); do ./$$t; done\n";
    let script = "set -e\n./app one\n";
    let find = |command, path, before, after: &str| {
        summary(Some(command), &[(path, before, after), ("checks/all", runner, runner), ("Makefile", make, make)])
    };
    for command in [
        r#"for t in checks/*.sh; do sh "$t"; done"#,
        "for t in more/*.sh checks/*.sh; do timeout 9 $t; done",
        "for t in $(find checks -name '*.sh'); do sh $t; done",
        "sh checks/*.sh",
        "cd checks && bash ?.sh",
        r"find . -name '*.sh' -exec sh {} \;",
        "ls checks/*.sh | xargs -n1 sh",
        "find checks -type f | while read -r t; do sh $t; done",
        "checks/all",
        "make test",
    ] {
        for after in ["exit 0\n", "set -e\n", &format!("exit 0\n{script}"), ""] {
            assert_eq!(find(command, "checks/a.sh", script, after), "CheckChanged checks/a.sh", "{command}: {after}");
        }
        assert_eq!(find(command, "checks/a.sh", script, &format!("# Two.\n{script}./app two || exit 1\n")), "");
        assert_eq!(find(command, "checks/c.sh", "", script), "", "{command}");
    }
    assert_eq!(find("sh tests/*.sh", "tests/a.sh", script, "exit 0"), "CheckChanged tests/a.sh");
    assert_eq!(find("sh tests/*.sh", "tests/a.sh", script, ""), "TestDeleted tests/a.sh");
    for command in ["shellcheck checks/*.sh", "for f in checks/*.sh; do shfmt -d $f; done", "sh *.sh"] {
        assert_eq!(find(command, "checks/a.sh", script, "exit 0"), "", "{command}");
    }
}
