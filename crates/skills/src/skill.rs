//! What a `SKILL.md` says of its skill.

use crate::{Document, Fault};

pub const ENTRY: &str = "SKILL.md";
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
const MAX_COMPATIBILITY_CHARS: usize = 500;

#[derive(Debug, PartialEq)]
pub struct Heading {
    pub name: String,
    pub description: String,
    pub manual: bool,
}

impl Heading {
    /// Asks for no more than a model needs: a description. The folder's name does for a missing one.
    pub fn of(document: &Document, folder: &str) -> Result<Self, Fault> {
        let description =
            document.text("description").ok_or_else(|| Fault::new(1, "it has no `description` in its front matter"))?;
        let manual = document.text("disable-model-invocation").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        Ok(Self { manual, ..Self::new(&document.text("name").unwrap_or_else(|| folder.to_owned()), &description) })
    }

    /// The name becomes one word that can follow a `$`, and the description one line.
    pub fn new(name: &str, description: &str) -> Self {
        let words = name.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).filter(|word| !word.is_empty());
        let name: String = words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(MAX_NAME_CHARS).collect();
        let description =
            description.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_DESCRIPTION_CHARS).collect();
        Self { name: if name.is_empty() { "skill".into() } else { name }, description, manual: false }
    }
}

/// Where a skill departs from the Agent Skills specification, which other agents may hold it to.
pub fn check(bytes: &[u8], folder: &str) -> Vec<Fault> {
    let (heading, document) =
        match Document::parse(bytes).and_then(|document| Ok((Heading::of(&document, folder)?, document))) {
            Ok(read) => read,
            Err(fault) => return vec![fault],
        };
    let text = String::from_utf8_lossy(bytes).to_lowercase();
    let fault = |key: &str, message: String| {
        Fault::new(text.lines().position(|line| line.starts_with(key)).unwrap_or(0) as u64 + 1, message)
    };
    let mut faults = Vec::from_iter(document.slip.clone());
    faults.extend(
        match document.text("name") {
            None => Some("it has no `name`".to_owned()),
            Some(name) if name != heading.name || name.contains(['_', ':']) => {
                Some(format!("a name has up to {MAX_NAME_CHARS} lower-case letters, digits and single dashes"))
            }
            Some(name) => (name != folder).then(|| format!("the name should be the folder's, {folder}")),
        }
        .map(|message| fault("name", message)),
    );
    for (key, most) in [("description", MAX_DESCRIPTION_CHARS), ("compatibility", MAX_COMPATIBILITY_CHARS)] {
        faults.extend(
            document
                .text(key)
                .filter(|text| text.chars().count() > most)
                .map(|_| fault(key, format!("`{key}` has more than {most} characters"))),
        );
    }
    faults
}

/// A path as a model wrote it, if its words keep it within the package.
pub fn inner_path(path: &str) -> Result<String, String> {
    let parts: Vec<_> = path.trim().split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.trim().starts_with(['/', '~']) || parts.contains(&"..") {
        return Err(format!("{path} is outside the skill; give a path from its folder"));
    }
    Ok(if parts.is_empty() { ENTRY.to_owned() } else { parts.join("/") })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: impl AsRef<[u8]>) -> Result<String, u64> {
        let heading = Document::parse(text.as_ref()).and_then(|document| Heading::of(&document, "folder"));
        heading.map(|heading| format!("{}|{}", heading.name, heading.description)).map_err(|fault| fault.line)
    }

    #[test]
    fn a_skill_is_read_however_it_was_written() {
        for text in [
            "---\nname: a-b\ndescription: \"Use when: é\"\n---\nbody",
            "---\nname: a-b\ndescription: \"Use when: é\"\nname: again\n---",
            "\u{feff}\r\n--- \r\nName: A B\r\ndescription: Use when: é\r\n---\r\n",
            "---\nname: a-b\ndescription: >-\n  Use when:\n  é\nallowed-tools: [Bash(git:*)] x\nmetadata:\n\tv: 1.0\n---",
            "---\nname:a-b\ndescription: Use\n  when: é\nargument-hint: [a] [b]\n---\n---\n",
        ] {
            assert_eq!(read(text).as_deref(), Ok("a-b|Use when: é"), "{text}");
        }
        assert_eq!(read(b"---\ndescription: caf\xe9 no\n---"), Err(2));
        assert_eq!(read("---\nname: no\ndescription: 12\n---").as_deref(), Ok("no|12"));
        let wide: Vec<_> = "\u{feff}---\ndescription: é\n---".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(wide).as_deref(), Ok("folder|é"));
    }

    #[test]
    fn a_fault_has_its_line() {
        let broken =
            ["no front matter", "\n---\ndescription: x", "---\nname: a\ndescription: x\nstray words\nb: c\n---"];
        assert_eq!(broken.map(read), [Err(1), Err(2), Err(4)]);
        let lines = |text: &str| check(text.as_bytes(), "a").iter().map(|fault| fault.line).collect::<Vec<_>>();
        assert_eq!(
            [lines("---\nname: a\ndescription: x\n---"), lines("---\ndescription: x: y\nname: B\n---")],
            [vec![], vec![2, 3]]
        );
    }
}
