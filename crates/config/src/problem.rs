//! What is wrong with one part of the settings.

/// The section that stands for the file as a whole.
pub(crate) const WHOLE_FILE_SECTION: &str = "file";

/// A fault in one unit of the file: a top-level value, a section, or a named entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Problem {
    /// The keys of the unit at fault; none for the whole file.
    pub unit: Vec<String>,
    pub message: String,
    /// The unit has never had a good value, so it is missing from the settings.
    pub lost: bool,
    /// The variables that the faulty unit seems to take keys from.
    pub key_variables: Vec<String>,
}

impl Problem {
    pub(crate) fn section(&self) -> &str {
        self.unit.first().map_or(WHOLE_FILE_SECTION, String::as_str)
    }
}
