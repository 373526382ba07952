use std::time::Duration;

use drover_config::{ForgeKind, Settings};

use crate::{errors, variables};

const GITEA: &str = "[forges.work]\nkind = 'gitea'\nurl = 'https://git.example/'\ntoken_env = 'FORGE'\n";
const WATCH: &str = "[[forges.work.watch]]\nrepository = 'owner/app'\nlabel = 'drover'\ncwd = '/app'\n";

fn parse(text: &str) -> Settings {
    Settings::parse(text, variables(&[("FORGE", " forge-4711\n"), ("HOOK", "hook-4711")]))
}

#[test]
fn a_forge_and_its_watch_have_defaults_and_forgive_spelling() {
    let watch = WATCH.replace("owner/app", " /owner/app.git ");
    let settings = parse(&format!("{}webhook_secret_env = 'HOOK'\n{watch}", GITEA.replace("'gitea'", "'Gitea'")));
    assert_eq!(errors(&settings), [""; 0]);
    let forge = &settings.forges["work"];
    assert_eq!((forge.kind, forge.address()), (ForgeKind::Gitea, "https://git.example"));
    assert_eq!((forge.poll, forge.auto_merge), (Duration::from_mins(1), false));
    let watch = &forge.watch[0];
    assert_eq!((&*watch.repository, watch.budget_usd, watch.timeout), ("owner/app", 10.0, Duration::from_hours(2)));
    assert_eq!(settings.forge_token("work"), Some("forge-4711"));
    assert_eq!(settings.forge_webhook_secret("work"), Some("hook-4711"));
    assert_eq!(settings.secret_values().collect::<Vec<_>>(), ["forge-4711", "hook-4711"]);

    assert!(parse("[forges.hub]\nkind = 'github'").forges["hub"].is_public());
}

#[test]
fn a_fault_in_a_forge_is_named_and_its_token_stays_secret() {
    let watching = |from: &str, to: &str| format!("{GITEA}{}", WATCH.replace(from, to));
    let cases = [
        (
            GITEA.replace("gitea", "bitbucket"),
            r#"unknown kind "bitbucket" in [forges.work]; use github, gitlab or gitea"#,
        ),
        (GITEA.replace("https://", ""), "url in [forges.work]: use an address that starts with http"),
        (GITEA.replace("example/", "example/api/v1"), "not the address of its API"),
        (GITEA.replace("example/", "example/owner/app.git"), ", not of a repository"),
        (GITEA.replace("url =", "# url ="), "url is missing"),
        (format!("{GITEA}token_secret = 'other'"), "token_env and token_secret are both set; remove one"),
        (format!("{GITEA}poll_seconds = 0"), "poll_seconds is too small"),
        (format!("{GITEA}poll_seconds = "), "config.toml:5"),
        (watching("owner/app", "https://git.example/owner/app"), "such as \"owner/app\""),
        (watching("owner/app", "owner/../app"), "such as \"owner/app\""),
        (watching("owner/app", "group/sub/app"), "only GitLab has subgroups"),
        (watching("drover", " "), "label must name one label"),
        (watching("cwd = '/app'", "cwd = 'app'"), "cwd must be the absolute path"),
        (watching("cwd = '/app'", ""), "cwd is missing"),
        (watching("label", "lable"), "did you mean label?"),
        (format!("{GITEA}{WATCH}budget_usd = 0"), "budget_usd must be a number above 0"),
        (format!("{GITEA}{WATCH}{WATCH}"), "two watches have the same repository and label"),
    ];
    for (text, expected) in cases {
        let settings = parse(&text);
        let found = errors(&settings).concat();
        assert!(found.contains(expected), "{text}\n{found}");
        assert!(settings.forges.is_empty() && settings.key_variables().any(|name| name == "FORGE"), "{text}");
    }
}

#[test]
fn a_private_forge_needs_the_name_of_a_token() {
    assert!(errors(&parse(&GITEA.replace("token_env", "# "))).concat().contains("add token_env or token_secret"));
    for token in ["ghp_0123456789abcdefghij", "0123456789abcdef0123456789abcdef01234567"] {
        let found = errors(&parse(&GITEA.replace("FORGE", token))).concat();
        assert!(found.contains("tokens are not kept in this file") && !found.contains(token), "{found}");
    }
}
