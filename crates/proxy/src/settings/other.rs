//! Settings files whose secrets are taken out, and whose registries the proxy does not learn: those of Gradle, and
//! yarn's own. Their tools fail on a file that is hidden.

use super::reader::Reader;
use crate::secrets::is_secret_name;

const FILES: [&str; 3] = [".gradle/gradle.properties", ".yarnrc", ".yarnrc.yml"];

pub fn read(reader: &mut Reader) {
    for name in FILES {
        let Some(mut file) = reader.open(reader.home.join(name)) else { continue };
        let copy = without_secrets(&file.text);
        file.needs_copy = true;
        reader.offer_copy(file, &copy, None);
    }
}

/// The lines that are no comment, and that set no secret or go on with one.
fn without_secrets(text: &str) -> String {
    let mut copy = String::new();
    // The indentation of the secret setting that the last line belonged to, and whether that line ended in a backslash.
    let mut secret: Option<(usize, bool)> = None;
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', '!'])) {
        let indentation = line.len() - line.trim_start().len();
        let name =
            line.trim_start().split(['=', ' ']).next().unwrap_or_default().trim_end_matches(':').trim_matches('"');
        let is_continued = line.ends_with('\\');
        secret = match secret {
            Some((start, was_continued)) if was_continued || indentation > start => Some((start, is_continued)),
            _ if is_secret_name(name) || name.ends_with("Key") || name == "npmAuthIdent" => {
                Some((indentation, is_continued))
            }
            _ => None,
        };
        if secret.is_none() {
            copy += line;
            copy.push('\n');
        }
    }
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_with_all_their_lines() {
        let gradle = "org.gradle.jvmargs=-Xmx2g\r\nsigningKey=a\\\r\nb\r\n# old=c\r\nrepoPassword = d\r\nuser=me\r\n";
        assert_eq!(without_secrets(gradle), "org.gradle.jvmargs=-Xmx2g\nuser=me\n");
        let yarn = "npmScopes:\n  a:\n    npmAuthToken: >\n      b\n    npmRegistryServer: https://c\n";
        assert_eq!(without_secrets(yarn), "npmScopes:\n  a:\n    npmRegistryServer: https://c\n");
    }
}
