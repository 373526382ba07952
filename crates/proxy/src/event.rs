//! What the proxy tells its owner, the executor.

/// Something that the proxy's owner should act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// There is a new question for a person. `Proxy::questions` lists it.
    Asked,
    /// A command has reached this host for the first time.
    Reached(String),
}
