//! What the model has been shown of skills, apart from the catalog in its context.

use drover_protocol::{Folder, LoadedSkill, SkillsUpdated};

/// How much text of the loaded skills is repeated after a summary. The latest skill always is.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// The lists of skills, and the whole skills, that are in the conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ShownSkills {
    roots: Vec<ShownRoot>,
    /// The skills whose whole text it has been given, the latest last.
    loaded: Vec<LoadedSkill>,
}

/// A folder of skills that the model knows of.
#[derive(Clone, Debug, PartialEq)]
struct ShownRoot {
    folder: Folder,
    /// The list of its skills. It is empty if there are none.
    text: String,
}

impl ShownSkills {
    pub fn roots(&self) -> impl Iterator<Item = &Folder> {
        self.roots.iter().map(|root| &root.folder)
    }

    /// Records an update, and returns the notes that tell the model what is new.
    pub fn update(&mut self, updated: &SkillsUpdated) -> Vec<String> {
        let mut notes = Vec::new();
        // `updated.shown` lists every root that the model knows of from now on. One has no `text` if the model has been
        // told of it already.
        let is_gone = |root: &mut ShownRoot| updated.shown.iter().all(|shown| shown.root != root.folder);
        for ShownRoot { folder, text } in self.roots.extract_if(.., is_gone) {
            if !text.is_empty() {
                notes.push(format!("The skills from {}:{} cannot be read for now.", folder.environment, folder.path));
            }
        }
        for shown in &updated.shown {
            let Some(text) = &shown.text else { continue };
            if !text.is_empty() {
                notes.push(text.clone());
            }
            self.roots.push(ShownRoot { folder: shown.root.clone(), text: text.clone() });
        }
        for skill in &updated.loaded {
            notes.push(skill.text.clone());
            self.keep(skill.clone());
        }
        notes
    }

    /// Keeps a skill's text, to be repeated after a summary.
    pub fn keep(&mut self, skill: LoadedSkill) {
        self.loaded.retain(|earlier| earlier.name != skill.name);
        self.loaded.push(skill);
        while self.loaded.len() > 1 && self.loaded_bytes() > MAX_KEPT_BYTES {
            self.loaded.remove(0);
        }
    }

    /// The texts to repeat after a summary.
    pub fn texts_to_keep(&self) -> impl Iterator<Item = &String> {
        let lists = self.roots.iter().map(|root| &root.text);
        let skills = self.loaded.iter().map(|skill| &skill.text);
        lists.chain(skills).filter(|text| !text.is_empty())
    }

    fn loaded_bytes(&self) -> usize {
        self.loaded.iter().map(|skill| skill.text.len()).sum()
    }
}
