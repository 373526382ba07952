//! What a `SKILL.md` says of its skill.
//!
//! A [`Document`] is a Markdown file with its front matter parsed, and a [`Fault`] is an error with its line.

use crate::{Document, Fault, Options};

/// The name of a skill's main file.
pub const ENTRY: &str = "SKILL.md";
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
/// The most that is listed of `description` and `when_to_use` together.
const MAX_LISTED_CHARS: usize = 1536;
const MAX_COMPATIBILITY_CHARS: usize = 500;

/// What a catalog needs from a skill's front matter.
#[derive(Debug, PartialEq)]
pub struct Heading {
    pub name: String,
    pub description: String,
    /// Whether only the user may bring the skill in, with `$name`.
    pub manual: bool,
}

impl Heading {
    /// Reads the heading. A missing name is taken from the folder, and a missing description from the body.
    pub fn of(document: &Document, folder: &str) -> Result<Self, Fault> {
        let mut description =
            document.description().ok_or_else(|| Fault::new(1, "it has no `description` and no text"))?;
        description.extend(document.text("when-to-use").map(|when| format!(" - {when}")));
        let manual = Options::of(document).is_manual;
        Ok(Self { manual, ..Self::new(&document.text("name").unwrap_or_else(|| folder.to_owned()), &description) })
    }

    /// The name becomes one word that can follow a `$`, and the description one line.
    pub fn new(name: &str, description: &str) -> Self {
        let words = name.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).filter(|word| !word.is_empty());
        let name: String = words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(MAX_NAME_CHARS).collect();
        let description =
            description.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_LISTED_CHARS).collect();
        Self { name: if name.is_empty() { "skill".into() } else { name }, description, manual: false }
    }
}

/// Finds where a skill departs from the Agent Skills specification, which other agents may hold it to.
pub fn check(bytes: &[u8], folder: &str) -> Vec<Fault> {
    let document = match Document::parse(bytes) {
        Ok(document) => document,
        Err(fault) => return vec![fault],
    };
    let heading = match Heading::of(&document, folder) {
        Ok(heading) => heading,
        Err(fault) => return vec![fault],
    };
    let text = String::from_utf8_lossy(bytes).to_lowercase();
    let fault = |key: &str, message: String| {
        Fault::new(text.lines().position(|line| line.starts_with(key)).unwrap_or(0) as u64 + 1, message)
    };
    // `strict_error` is set if the front matter could be read only after a repair.
    let mut faults = Vec::from_iter(document.strict_error.clone());
    if document.text("description").is_none() {
        faults.push(fault("description", "it has no `description` in its front matter".to_owned()));
    }
    match document.text("name") {
        None => faults.push(fault("name", "it has no `name`".to_owned())),
        Some(name) if name != heading.name || name.contains(['_', ':']) => {
            let rule = format!("a name may have up to {MAX_NAME_CHARS} lower-case letters, digits and single dashes");
            faults.push(fault("name", rule));
        }
        Some(name) if name != folder => {
            faults.push(fault("name", format!("the name should match the folder's name, {folder}")))
        }
        Some(_) => {}
    }
    for (key, max) in [("description", MAX_DESCRIPTION_CHARS), ("compatibility", MAX_COMPATIBILITY_CHARS)] {
        if document.text(key).is_some_and(|text| text.chars().count() > max) {
            faults.push(fault(key, format!("`{key}` has more than {max} characters")));
        }
    }
    faults
}

/// Whether a skill's `agents/openai.yaml` says that only the user may bring the skill in.
pub fn is_manual_for_codex(settings: &[u8]) -> bool {
    let settings = serde_saphyr::from_str::<serde_json::Value>(&encoding_rs::UTF_8.decode(settings).0);
    settings.is_ok_and(|settings| settings["policy"]["allow_implicit_invocation"] == false)
}

/// Normalises a path that a model wrote, and refuses one that leads out of the skill's folder. An empty one means
/// `SKILL.md`.
pub fn path_within_skill(path: &str) -> Result<String, String> {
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
    fn a_heading_is_made_of_what_there_is() {
        assert_eq!(read("# Title\nMore").as_deref(), Ok("folder|Title"));
        assert_eq!(read("---\ndescription: A\nwhen_to_use: B\n---").as_deref(), Ok("folder|A - B"));
        for (flag, is_manual) in
            [("yes", true), ("On", true), ("1", true), ("'true'", true), ("NO", false), ("0", false)]
        {
            let document =
                Document::parse(format!("---\ndisable-model-invocation: {flag}\n---\nA").as_bytes()).unwrap();
            assert_eq!(Heading::of(&document, "a").unwrap().manual, is_manual, "{flag}");
        }
    }

    #[test]
    fn a_fault_has_its_line() {
        let broken = ["", "\n---\ndescription: x", "---\nname: a\ndescription: x\nstray words\nb: c\n---"];
        assert_eq!(broken.map(read), [Err(1), Err(2), Err(4)]);
        let lines = |text: &str| check(text.as_bytes(), "a").iter().map(|fault| fault.line).collect::<Vec<_>>();
        assert_eq!(
            [lines("---\nname: a\ndescription: x\n---"), lines("---\ndescription: x: y\nname: B\n---")],
            [vec![], vec![2, 3]]
        );
    }
}
