//! Ids. They are random throughout, with no time or type in front, so that a short prefix is already unique.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Crockford's base 32, which leaves out the letters that people misread.
#[cfg(feature = "internal")]
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

#[cfg(feature = "internal")]
fn encode(bits: u128) -> String {
    (0..20).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect()
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            /// The id that encodes the low 100 of these bits, which should be random or a hash.
            #[cfg(feature = "internal")]
            pub fn from_bits(bits: u128) -> Self {
                Self(encode(bits))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id)
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

ids! {
    /// Names a session. Routes also take a unique prefix of it.
    SessionId,
    /// Names an interaction. Routes also take a unique prefix of it.
    InteractionId,
    /// Names a message within its session.
    MessageId,
    /// Names a tool call, and the one effect that it may have. Drover makes it, since a model's ids may repeat.
    CallId,
    /// Names an image or a long output, which is kept beside its session's log.
    BlobId,
    /// Names variables that are kept encrypted beside a session's log. No route reads them.
    SecretId,
    /// Names a gateway key or a run token. Routes also take a unique prefix of it, or the key's name.
    KeyId,
    /// Names a device. Routes also take a unique prefix of it.
    DeviceId,
}
