//! Single values that are checked as they are read.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Deref;
use std::time::Duration;

use drover_protocol::Hidden;
use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, IntoDeserializer};

const MAX_NAME_BYTES: usize = 64;
const MAX_MODEL_BYTES: usize = 256;

/// Defines a text type that is trimmed, and is valid whenever it exists.
macro_rules! checked_text {
    ($(#[$doc:meta])* $visible:vis $name:ident, $valid:expr, $advice:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
        #[serde(try_from = "String")]
        $visible struct $name(String);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let valid: fn(&str) -> bool = $valid;
                valid(text.trim()).then(|| Self(text.trim().to_owned())).ok_or($advice)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_text!(
    /// `provider/model`, an alias or `fast`.
    pub ModelName,
    |text| (1..=MAX_MODEL_BYTES).contains(&text.len()) && !text.contains(char::is_control),
    "use \"provider/model\" or the name of an alias"
);

checked_text!(
    pub SecretName,
    is_name,
    "a secret's name must have 1 to 64 letters, digits, dots, dashes and underscores"
);

checked_text!(
    pub(crate) VariableName,
    |text| is_name(text) && !text.contains(['-', '.']),
    "give the name of a variable, such as OPENAI_API_KEY, with no $, and not the key itself"
);

checked_text!(
    /// An HTTP address that holds no secret, so that it may be shown.
    pub WebUrl,
    |text| url::Url::parse(text).is_ok_and(|url| {
        let bare = url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
        bare && url.query().is_none() && matches!(url.scheme(), "http" | "https")
    }),
    "use an address that starts with http:// or https://, with no user, password or query in it"
);

checked_text!(
    /// An HTTP address that may hold a secret.
    pub HookUrl,
    |text| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https")),
    "use an address that starts with http:// or https://"
);

checked_text!(
    /// An SSH destination such as `me@host`, which `ssh` cannot mistake for an option.
    pub Destination,
    |text| {
        let is_plain = text.chars().all(|c| c.is_alphanumeric() || "@.:-_[]%/+".contains(c));
        is_plain && !text.is_empty() && !text.starts_with('-')
    },
    "give a destination such as me@host; options go in ssh_args"
);

checked_text!(
    /// The address of an executor's WebSocket.
    pub SocketUrl,
    |text| url::Url::parse(text).is_ok_and(|url| {
        url.scheme() == "wss" && url.username().is_empty() && url.query().is_none()
    }),
    "use an address that starts with wss://, with no user or query in it"
);

/// A provider's `base_url`. Its query may hold a secret, so it is kept apart.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct BaseUrl {
    /// With no slash at the end.
    pub address: String,
    pub query: Vec<(String, Hidden)>,
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const ADVICE: &str = "use an address that starts with http:// or https://, with no user, password or # in it";
        let (address, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        if query.contains('#') {
            return Err(ADVICE);
        }
        let address = WebUrl::try_from(address.to_owned()).map_err(|_| ADVICE)?;
        let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        Ok(Self {
            address: address.trim_end_matches('/').to_owned(),
            query: pairs.map(|(name, value)| (name, Hidden::from(value))).collect(),
        })
    }
}

/// Whether it has 1 to 64 letters, digits, dots, dashes and underscores.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

/// A list. One with a single item may be written as that item alone.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(Vec<T>);

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text in quotes, or a list of texts")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

/// Reads a number that cannot be below zero.
pub(crate) fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let number = f64::deserialize(deserializer)?;
    if number < 0.0 {
        return Err(de::Error::custom(format_args!("found {number}; use a number, 0 or more")));
    }
    Ok(Some(number))
}

/// A span of time, written in seconds.
pub(crate) fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(deserializer)?;
    if !(0.0..=f64::from(u32::MAX)).contains(&seconds) {
        return Err(de::Error::custom(format_args!("found {seconds}; use seconds from 0 to {}", u32::MAX)));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// A span of time, written in days.
pub(crate) fn days<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const MAX_DAYS: f64 = 36_500.0;
    let days = f64::deserialize(deserializer)?;
    if !(0.0..=MAX_DAYS).contains(&days) {
        return Err(de::Error::custom(format_args!("found {days}; use days from 0 to {MAX_DAYS}")));
    }
    Ok(Duration::from_hours(24).mul_f64(days))
}

pub(crate) fn optional_days<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    days(deserializer).map(Some)
}

pub(crate) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let address = String::deserialize(deserializer)?.trim().replace("localhost:", "127.0.0.1:").parse();
    address.map(Some).map_err(|_| de::Error::custom("use an IP address and a port, such as \"127.0.0.1:7717\""))
}

/// Each is an address, or a network as in `10.0.0.0/8`.
pub(crate) fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ipnet::IpNet>, D::Error> {
    let read = |text: &String| text.trim().parse().or_else(|_| text.trim().parse::<std::net::IpAddr>().map(Into::into));
    let networks: Result<_, _> = Vec::<String>::deserialize(deserializer)?.iter().map(read).collect();
    networks.map_err(|_| de::Error::custom("use IP addresses, or networks such as \"10.0.0.0/8\""))
}
