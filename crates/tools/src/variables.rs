//! Which variables are secret, by their names or by the shape of their values.

use std::{path::Path, sync::LazyLock};

use regex::bytes::RegexSet;

/// A name is secret if one of its words is among these, or ends with one of [`SECRET_ENDINGS`].
#[rustfmt::skip]
const SECRET_WORDS: [&str; 19] = [
    "KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "BEARER", "COOKIE", "CREDS", "DSN", "JWT", "SECRETS",
    "SSHPASS", "WEBHOOK", "PW", "SAS", "MNEMONIC", "HEADERS",
];
#[rustfmt::skip]
const SECRET_ENDINGS: [&str; 11] = [
    "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "APIKEY", "ACCESSKEY", "PRIVATEKEY",
    "SECRETKEY",
];
/// A name that ends with one of these words tells where a secret is, or how it is used.
#[rustfmt::skip]
const HARMLESS_LAST_WORDS: [&str; 22] = [
    "FILE", "DIR", "PATH", "HOME", "SOCK", "HELPER", "PROVIDER", "TYPE", "METHOD", "MODE", "LENGTH", "ENABLED",
    "DOMAIN", "HOST", "PORT", "PREFIX", "TTL", "RATE", "ISSUER", "AUDIENCE", "REGION", "COUNT",
];
/// The sessions of password managers.
const SECRET_NAME_STARTS: [&str; 2] = ["OP_SESSION", "BW_SESSION"];
/// Git's settings in variables: `GIT_CONFIG_COUNT`, and a `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n` for each.
const GIT_SETTING: &str = "GIT_CONFIG_KEY_";

/// Patterns of values that are secret whatever their variable is called.
const SHAPES: [&str; 12] = [
    r"\b(gh[pousr]_|github_pat_|gl[a-z]{2,4}-|npm_|pypi-|hf_|do[opr]_v1_|dckr_pat_|hv[sb]\.|shpat_|ya29\.)[\w.-]{20}",
    r"(^|[\s=:])(sk-|[sr]k_(live|test)_|xox[a-z]-|xapp-|whsec_|gsk_|xai-)[\w-]{20}",
    r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\bAIza[\w-]{35}",
    r"\bSG\.[\w-]{16,}\.[\w-]{16}",
    r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.",
    r"-----BEGIN [A-Z ]*PRIVATE KEY|AGE-SECRET-KEY-",
    // An address with a password, or with a token in place of a user.
    r"://[^/\s:@]*:[^\s@/]+@",
    r"https?://[\w-]{20,}@",
    r#"(?i)(password|passwd|secret|token|api[_-]?key|accountkey|[?&]sig|[?&]key)"?\s*[=:]\s*"?[^\s"&;/]{4}"#,
    r"(?i)authorization[:=]|\bbearer [\w.-]{8}",
    r"hooks\.slack\.com/services/|discord(app)?\.com/api/webhooks/",
];

/// Whether an environment variable holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    // Commands cannot work without these, so they never count as secret.
    let is_needed = matches!(name, "PATH" | "HOME" | "PWD" | "OLDPWD") || name.starts_with(GIT_SETTING);
    !is_needed
        && ((has_secret_name(name) && !is_switch(value) && !is_plain_for(name, value)) || has_secret_shape(value))
}

/// The secrets among variables or headers. Of `Bearer KEY` it gives the key, which may be shown without its scheme.
pub fn secrets_among(pairs: &std::collections::BTreeMap<String, String>) -> Vec<String> {
    let is_credential = |name: &str| ["authorization", "cookie"].iter().any(|end| name.to_lowercase().ends_with(end));
    let secrets = pairs.iter().filter(|(name, value)| is_credential(name) || is_secret(name, value));
    let key = |value: &String| match value.split_once(' ') {
        Some((scheme, key)) if ["bearer", "basic", "token"].contains(&&*scheme.to_lowercase()) => key.to_owned(),
        _ => value.clone(),
    };
    secrets.map(|(_, value)| key(value)).collect()
}

fn has_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    if words.clone().next_back().is_some_and(|last| HARMLESS_LAST_WORDS.contains(&last)) {
        return false;
    }
    SECRET_NAME_STARTS.iter().any(|start| name.starts_with(start))
        || words.any(|word| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// Whether the value shows that the name's word has its everyday meaning, as in `AUTH_URL` or `SORT_KEY=created_at`.
fn is_plain_for(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_address =
        url::Url::parse(value).is_ok_and(|url| url.has_host() && url.query().is_none() && url.username().is_empty());
    let is_about_data = ["SORT", "PRIMARY", "FOREIGN", "PARTITION", "CACHE", "PUBLIC"]
        .iter()
        .any(|word| name.contains(&format!("{word}_KEY")));
    let is_column = value.len() < 20 && value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    // An address under one of these names, such as a webhook's, has its secret in its path.
    let is_secret_address =
        name.contains("HOOK") || SECRET_ENDINGS.iter().chain(&["KEY", "DSN"]).any(|end| name.ends_with(end));
    (is_address && !is_secret_address) || (is_about_data && is_column)
}

fn is_switch(value: &str) -> bool {
    ["", "0", "1", "true", "false", "yes", "no", "on", "off"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}

fn has_secret_shape(value: &str) -> bool {
    static FINDER: LazyLock<Option<RegexSet>> =
        LazyLock::new(|| regex::bytes::RegexSetBuilder::new(SHAPES).unicode(false).build().ok());
    FINDER.as_ref().is_none_or(|finder| finder.is_match(value.as_bytes()))
}

/// A `PATH` without the folders that an agent can put programs in, for what runs with no sandbox.
pub fn search_path_without_workspace(search_path: &str, workspace: &[impl AsRef<Path>]) -> String {
    let is_safe =
        |folder: &&str| folder.starts_with('/') && !workspace.iter().any(|own| Path::new(folder).starts_with(own));
    search_path.split(':').filter(is_safe).collect::<Vec<_>>().join(":")
}

/// The password of an address, which a program may print by itself.
pub fn password_in(value: &str) -> Option<String> {
    url::Url::parse(value.trim()).ok()?.password().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_secret_if_its_name_says_that_it_is_the_secret() {
        let address = "https://example.com/deploy/8f3a";
        assert!(is_secret("DEPLOY_SECRET", address) && is_secret("PING_KEY", address));
        assert!(!is_secret("AUTH_URL", address) && !is_secret("TOKEN_ENDPOINT", address));
    }

    #[test]
    fn secrets_are_known_by_name() {
        let secret = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN PGPASSWORD MYSQL_PWD npm_config__authToken \
                      CARGO_REGISTRIES_MINE_TOKEN stripe_key SENTRY_DSN OP_SESSION_me GH_PAT API_KEY2 TWINE_PASSWORD SECRETKEY DB_PW";
        let plain = "TOKENIZERS_PARALLELISM MAX_TOKENS SSH_AUTH_SOCK KEYBOARD_LAYOUT PASSWORD_STORE_DIR GIT_ASKPASS PWD \
                     GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 XDG_SESSION_ID PYTHONPATH AWS_REGION MONKEY AUTH0_DOMAIN TOKEN_TTL";
        for name in secret.split(' ') {
            assert!(is_secret(name, "abc"), "{name}");
        }
        for name in plain.split(' ') {
            assert!(!is_secret(name, "abc"), "{name}");
        }
        for (name, value) in [("USE_AUTH", "true"), ("AUTH_URL", "http://localhost:3000/a"), ("SORT_KEY", "created_at")]
        {
            assert!(!is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn secrets_are_known_by_shape() {
        let tail = "a1".repeat(20);
        let secret = [
            format!("ghp_{tail}"),
            format!("glpat-{tail}"),
            format!("sk-ant-{tail}"),
            format!("xoxb-{tail}"),
            format!("https://{tail}@git.example/a"),
            format!("eyJ{tail}.eyJ{tail}.x"),
            format!("AKIA{}", "B".repeat(16)),
            "postgres://app:hunter2@db/app".into(),
            "redis://:hunter2@db".into(),
            "Server=db;Password=hunter2;".into(),
            "-Dhttp.proxyPassword=hunter2".into(),
            "Authorization: Basic YTpi".into(),
            "-----BEGIN OPENSSH PRIVATE KEY-----\nx".into(),
        ];
        let plain = [
            "postgres://app@db:5432/app",
            "http://proxy:3128/a@b",
            "ssh://git@host:22/repo",
            "/home/me/task-runner-with-a-long-name/bin",
            "/opt/secret:/usr/bin",
            "0123456789abcdef0123456789abcdef01234567",
        ];
        for value in &secret {
            assert!(is_secret("X", value), "{value}");
        }
        for value in &plain {
            assert!(!is_secret("X", value), "{value}");
        }
    }
}
