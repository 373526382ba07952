//! Finding secrets in a worktree: in the ignored files that were copied into it, and in what a push would publish.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Read},
};

use aho_corasick::AhoCorasick;
use drover_tools::{is_secret, password_in};

/// A shorter value turns up in too much unrelated text.
const MIN_VALUE_BYTES: usize = 8;
/// A shorter line of a private key is its last one, or a header.
const MIN_KEY_LINE_BYTES: usize = 40;
/// What stands on both sides of the words that begin and end a key.
const KEY_DASHES: &str = "-----";
const MAX_VALUES: usize = 2000;
/// How much of a commit's id a message shows.
const SHORT_ID_CHARS: usize = 10;

/// The values that look secret in files such as `.env`, settings in JSON, YAML or TOML, and private keys.
pub(super) fn secret_values(texts: &[String]) -> Vec<String> {
    let mut values = BTreeSet::new();
    for text in texts {
        values.extend(private_key_lines(text));
        for line in text.lines().map(str::trim) {
            // A file of JSON may be all on one line.
            let is_json = line.starts_with('{');
            values.extend(line.split(|letter| is_json && matches!(letter, ',' | '{' | '}')).flat_map(secrets_in_line));
        }
    }
    // A key is known by the lines of its body. Its first and its last line are the same in every key.
    values.retain(|value| !(value.contains(KEY_DASHES) && value.contains("PRIVATE KEY")));
    // A single word, such as `password` or `changeme`, is a placeholder.
    let is_word = |value: &str| value.len() <= 12 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    values.into_iter().filter(|value| value.len() >= MIN_VALUE_BYTES && !is_word(value)).take(MAX_VALUES).collect()
}

/// The lines of each private key in PEM form. It may be a value in quotes, and have `\n` or spaces for its line ends.
fn private_key_lines(text: &str) -> Vec<String> {
    let parts: Vec<_> = text.split(KEY_DASHES).collect();
    let keys = parts.windows(2).filter(|pair| pair[0].starts_with("BEGIN ") && pair[0].contains("PRIVATE KEY"));
    let mut lines = Vec::new();
    for pair in keys {
        let body = pair[1].replace("\\n", "\n").replace("\\r", "\n");
        // Some writers of JSON escape each slash, and the key may be printed in either way.
        for body in [body.replace("\\/", "/"), body] {
            let words = body.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=\\".contains(letter));
            let words = words.map(|word| word.trim_end_matches('\\'));
            lines.extend(words.filter(|word| word.len() >= MIN_KEY_LINE_BYTES).map(String::from));
        }
    }
    lines
}

/// The secrets in a line such as `NAME=value` or `"name": "value",`. A line may also be nothing but a token.
fn secrets_in_line(line: &str) -> Vec<String> {
    let line = line.trim_start_matches(['#', ' ']).trim_start_matches("export ");
    let (name, value) =
        line.split_once('=').filter(|(name, _)| !name.contains(": ")).or(line.split_once(':')).unwrap_or(("", line));
    let name = name.trim().trim_matches(['"', '\'']);
    let value = value.trim();
    // A program prints a value in double quotes with its escapes decoded.
    let decoded = serde_json::Deserializer::from_str(value).into_iter::<String>().next().and_then(Result::ok);
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].split(quote).next().unwrap_or_default(),
        _ => value.split(" #").next().unwrap_or_default().trim_end_matches([',', ' ']),
    };
    // It names another variable.
    if value.starts_with("${") || !is_secret(name, value) {
        return Vec::new();
    }
    // Of an address only the password is secret, and may be written elsewhere without the rest.
    let forms = decoded.iter().flat_map(|decoded| decoded.lines()).chain([value]);
    forms.map(|form| password_in(form).unwrap_or_else(|| form.to_owned())).collect()
}

/// Says where git objects hold one of the secrets. Each object is a line `TYPE ID SIZE PATH`, its content, and a line
/// end. Those of the type `published` come first, and a secret that they hold is none any longer.
pub(super) fn find_in_objects(objects: impl Read, secrets: &[String]) -> io::Result<Option<String>> {
    // A file may indent a secret's lines, or change their ends.
    let mut lines: Vec<_> = secrets.iter().flat_map(|secret| lines_to_find(secret)).collect();
    if lines.is_empty() {
        return Ok(None);
    }
    let mut searcher = AhoCorasick::new(&lines).map_err(io::Error::other)?;
    let mut objects = BufReader::new(objects);
    loop {
        let mut header = Vec::new();
        if objects.read_until(b'\n', &mut header)? == 0 {
            return Ok(None);
        }
        let header = String::from_utf8_lossy(&header);
        let damaged = || io::Error::other("the list of the commits' contents is damaged");
        let [kind, id, size, path] = header.trim_end_matches('\n').splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return Err(damaged());
        };
        let mut content = (&mut objects).take(size.parse().map_err(|_| damaged())?);
        if kind == "published" {
            let found = searcher.stream_find_iter(&mut content).map(|found| Ok(lines[found?.pattern().as_usize()]));
            let public = found.collect::<io::Result<BTreeSet<_>>>()?;
            if !public.is_empty() {
                lines.retain(|line| !public.contains(line));
                if lines.is_empty() {
                    return Ok(None);
                }
                searcher = AhoCorasick::new(&lines).map_err(io::Error::other)?;
            }
        } else if searcher.is_match(path) {
            return Ok(Some("the name of a file".to_owned()));
        } else if searcher.stream_find_iter(&mut content).next().transpose()?.is_some() {
            return Ok(Some(match kind {
                "commit" => format!("the message of the commit {}", id.get(..SHORT_ID_CHARS).unwrap_or(id)),
                "tree" => "the name of a file".to_owned(),
                _ => path.to_owned(),
            }));
        }
        objects.read_exact(&mut [0])?;
    }
}

/// A secret of one line is looked for whole. Of a longer one, each line that is not too common is.
fn lines_to_find(secret: &str) -> Vec<&str> {
    let mut lines: Vec<_> = secret.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.len() > 1 {
        lines.retain(|line| line.len() >= MIN_VALUE_BYTES && !line.starts_with("-----"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_looks_secret_is_taken_from_a_file() {
        let key_line = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAA";
        let texts = [
            "PORT=3000\nAPP_NAME=my-application\nexport API_TOKEN='tok-1 #x' # mine\nDB_PASSWORD=password\n\
             DATABASE_URL=postgres://app:pw-4711-x@db/app\nSECRET=${OTHER_SECRET}\n# OLD_SECRET=old-0815-x\n"
                .to_owned(),
            r#"{"host":"example.test","client_secret":"json-secret-1"}"#.to_owned(),
            "mail:\n  password: yaml=secret-1\n".to_owned(),
            format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{key_line}\nAA==\n-----END OPENSSH PRIVATE KEY-----\n"),
        ];
        assert_eq!(
            secret_values(&texts),
            [key_line, "json-secret-1", "old-0815-x", "pw-4711-x", "tok-1 #x", "yaml=secret-1"]
        );
    }

    #[test]
    fn a_key_is_taken_line_by_line_however_its_file_holds_it() {
        let lines = ["A".repeat(63) + "/", "n".repeat(62) + "+="];
        let key = |end: &str| {
            ["-----BEGIN RSA PRIVATE KEY-----", &lines[0], &lines[1], "-----END RSA PRIVATE KEY-----"].join(end)
        };
        for text in [
            format!("PRIVATE_KEY=\"{}\"\nPORT=3000", key("\r\n")),
            format!("export SIGNER='{}'", key("\\n")),
            format!("PEM={}", key(" ")),
            format!("tls:\n  key: |\n    {}", key("\n    ")),
            format!(r#"{{"type":"service_account","private_key":"{}\n"}}"#, key("\\r\\n")),
            serde_json::json!({"credentials": serde_json::json!({"key": key("\n")}).to_string()}).to_string(),
        ] {
            let values = secret_values(std::slice::from_ref(&text));
            assert!(lines.iter().all(|line| values.contains(line)), "{text}: {values:?}");
            assert!(!values.iter().any(|value| value.contains("PRIVATE KEY")), "{values:?}");
        }
        assert!(secret_values(&[key("\\n").replace('/', "\\/")]).contains(&lines[0]));
        assert_eq!(secret_values(&[key("\n").replace("RSA PRIVATE KEY", "CERTIFICATE")]), [""; 0]);
        assert!(secret_values(&[r#""password": "pw\u0026-4711","#.into()]).contains(&"pw&-4711".into()));
    }

    #[test]
    fn a_secret_is_found_in_a_message_a_name_or_a_file() {
        let objects = "commit 0123456789abcdef 9 \nin-commit\ntree 1 7 \nin-tree\nblob 2 0 empty\n\nblob 3 9 a/in-path b\nx\nin-blob\n";
        let find = |secret: &str| find_in_objects(objects.as_bytes(), &[String::new(), secret.to_owned()]).unwrap();
        assert_eq!(find("in-commit").as_deref(), Some("the message of the commit 0123456789"));
        assert_eq!(find("in-tree").as_deref(), Some("the name of a file"));
        assert_eq!(find("a/in-path").as_deref(), Some("the name of a file"));
        assert_eq!(find("in-blob").as_deref(), Some("a/in-path b"));
        assert_eq!(find("elsewhere"), None);
        let edited = format!("published 9 7 -\nin-blob\n{objects}");
        assert_eq!(find_in_objects(edited.as_bytes(), &["in-blob".to_owned(), "other".to_owned()]).unwrap(), None);
        assert!(find_in_objects(&objects.as_bytes()[..30], &["secret".to_owned()]).is_err());
    }
}
