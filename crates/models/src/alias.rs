//! Legal spellings for tool names and call ids that a provider would refuse.
//!
//! An alias depends on the name alone, so it stays the same from turn to turn whatever other tools come and go.
//!
//! A *namespace* is a named group of tools, and a *freeform* tool takes plain text in place of JSON. A provider of
//! another dialect gets flat names, and ordinary functions.
//!
//! Here an *alias* is such a spelling, and not a name for models. `Text` is a string that keeps its JSON escapes;
//! `decode` removes them. The `Target` is the provider and model that are asked.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};

use crate::{Call, Dialect, Target, Text, Tool};

/// What stands between the readable part of an alias and its hash.
const HASH_SEPARATOR: &str = "_x";
const HASH_CHARS: usize = 12;
/// The longest name, and the longest id, that every dialect takes.
const SAFE_NAME_LENGTH: usize = 64;
const SAFE_ID_LENGTH: usize = 40;
/// Starts the id given to a call that came without one.
const GENERATED_ID_PREFIX: &str = "call_drv";

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// `length` letters and digits that stand for `parts`.
fn hash(parts: &[&str], length: usize) -> String {
    const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let digest = parts.iter().fold(Sha256::new(), |sum, part| sum.chain_update(part).chain_update([0xff])).finalize();
    digest.iter().take(length).map(|byte| char::from(DIGITS[usize::from(byte % 32)])).collect()
}

/// A spelling that all dialects take: what is legal of `readable`, then a hash of `identity`.
fn respell(readable: &str, identity: &[&str], length: usize) -> Text {
    let lead = (!readable.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')).then_some('_');
    let legal = lead.into_iter().chain(readable.chars().map(|c| if is_plain(c) { c } else { '_' }));
    let kept: String = legal.take(length - HASH_SEPARATOR.len() - HASH_CHARS).collect();
    format!("{kept}{HASH_SEPARATOR}{}", hash(identity, HASH_CHARS)).into()
}

/// Whether the dialect accepts this tool name. One that looks like an alias is refused, and so is itself aliased, so
/// that it can never be taken for one.
fn is_legal_name(name: &str, dialect: Dialect) -> bool {
    let is_hash =
        |tail: &[u8]| tail.starts_with(HASH_SEPARATOR.as_bytes()) && tail[1..].iter().all(u8::is_ascii_alphanumeric);
    let like_alias =
        name.as_bytes().last_chunk::<{ HASH_SEPARATOR.len() + HASH_CHARS }>().is_some_and(|tail| is_hash(tail));
    let legal = match dialect {
        Dialect::Chat | Dialect::Responses => name.len() <= 64 && name.chars().all(is_plain),
        Dialect::Anthropic => name.len() <= 128 && name.chars().all(is_plain),
        Dialect::Gemini => {
            name.len() <= 128
                && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && name.chars().all(|c| is_plain(c) || c == '.' || c == ':')
        }
    };
    legal && !like_alias && !name.is_empty()
}

/// The names that one provider is given, and the way back to the caller's own.
#[derive(Debug, Clone)]
pub(crate) struct ToolAliases {
    dialect: Dialect,
    /// The provider speaks the client's dialect, and so knows its namespaces.
    keeps_namespaces: bool,
    /// By alias, the tool's original name, namespace and kind, held as a `Call` with no id or arguments.
    originals: HashMap<Text, Call>,
    /// Names outside any namespace, which a flattened name must not land on. Only filled if there is a namespace.
    taken: HashSet<Text>,
}

impl ToolAliases {
    pub fn new(dialect: Dialect, keeps_namespaces: bool, tools: &[Tool]) -> Self {
        let mut taken = HashSet::new();
        if tools.iter().any(|tool| tool.namespace.is_some()) {
            taken.extend(tools.iter().filter(|tool| tool.namespace.is_none()).map(|tool| tool.name.clone()));
        }
        Self { dialect, keeps_namespaces, originals: HashMap::new(), taken }
    }

    /// The name by which the provider is to know this tool.
    pub fn alias(&mut self, namespace: Option<&Text>, name: &Text, freeform: bool) -> Text {
        let (namespace, freeform) = if self.keeps_namespaces { (None, false) } else { (namespace, freeform) };
        let space = namespace.map(Text::decode).unwrap_or_default();
        let own = name.decode();
        let mut alias = if namespace.is_some() { format!("{space}__{own}").into() } else { name.clone() };
        let is_another = |call: &Call| call.namespace.as_ref() != namespace;
        let clashes =
            namespace.is_some() && (self.taken.contains(&alias) || self.originals.get(&alias).is_some_and(is_another));
        if clashes || !is_legal_name(&alias.decode(), self.dialect) {
            alias = respell(&alias.decode(), &[&space, &own], SAFE_NAME_LENGTH);
        }
        if freeform || alias != *name {
            let call = || Call { name: name.clone(), namespace: namespace.cloned(), freeform, ..Call::default() };
            self.originals.entry(alias.clone()).or_insert_with(call);
        }
        alias
    }

    /// A call, without id or arguments, of the tool that the provider knows as `name`.
    pub fn restore(&self, name: Text) -> Call {
        self.originals.get(&name).cloned().unwrap_or_else(|| Call { name, ..Call::default() })
    }

    pub fn any_changed(&self) -> bool {
        !self.originals.is_empty()
    }
}

/// An id for a call that came without one, or with another call's.
pub(crate) fn new_id() -> Text {
    format!("{GENERATED_ID_PREFIX}{:016x}", fastrand::u64(..)).into()
}

/// Gives each call of a conversation an id that its provider takes, the same one every turn.
#[derive(Debug, Default)]
pub(crate) struct CallIdAliases {
    /// The ids that have been handed out, in order.
    given: Vec<Text>,
    /// The ids that may not be given again.
    used: HashSet<Text>,
}

impl CallIdAliases {
    pub fn count(&self) -> usize {
        self.given.len()
    }

    /// Forgets all but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        for id in self.given.drain(count..) {
            self.used.remove(&id);
        }
    }

    /// Starts the calls of another step. Only Anthropic and Responses want ids unique across steps. Elsewhere they go
    /// back as issued: some models count from zero each time.
    pub fn begin_step(&mut self, target: &Target) {
        if matches!(target.dialect, Dialect::Chat | Dialect::Gemini) {
            self.used.clear();
        }
    }

    /// The id by which the provider is to know this call. It is the call's own, if that is legal and unused.
    pub fn alias(&mut self, id: &Text, target: &Target) -> Text {
        let own = id.decode();
        let legal = match target.dialect {
            Dialect::Gemini if own.is_empty() || own.starts_with(GENERATED_ID_PREFIX) => return Text::default(),
            Dialect::Gemini => true,
            Dialect::Chat if target.is_mistral() => own.len() == 9 && own.chars().all(|c| c.is_ascii_alphanumeric()),
            // Kimi's ids hold the tool's name, however long, and it reads them back.
            Dialect::Chat => {
                own.len() <= 40 || (own.starts_with("functions.") && target.model_name_contains(&["kimi"]))
            }
            Dialect::Responses => own.len() <= 64,
            Dialect::Anthropic => own.chars().all(is_plain),
        };
        let respelled = |salt: &str| match target.is_mistral() {
            true => hash(&[&own, salt], 9).into(),
            false => respell(if own.is_empty() { "call" } else { &own }, &[&own, salt], SAFE_ID_LENGTH),
        };
        let mut alias = if legal && !own.is_empty() { id.clone() } else { respelled("") };
        let mut salt = self.given.len();
        while !self.used.insert(alias.clone()) {
            alias = respelled(&salt.to_string());
            salt += 1;
        }
        self.given.push(alias.clone());
        alias
    }
}
