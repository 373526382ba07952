//! Devices: the browsers, phones and programs that have been let in with tokens of their own.
//!
//! [`Hidden`] is a string that is kept out of logs. A browser's *proof* is a value that its page sends beside the
//! cookie, since other ports of the host get the cookie too.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DeviceId, Hidden, Timestamp};

/// What a device may do. Each role includes the permissions of the roles before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum DeviceRole {
    /// Reads sessions, the inbox, schedules, workflows and usage.
    Viewer,
    /// Answers interactions, and interrupts.
    #[default]
    Approver,
    /// May use every route.
    Owner,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for DeviceRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A browser, phone or program that has signed in. Its token is not kept, only a hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Device {
    pub id: DeviceId,
    pub name: String,
    pub role: DeviceRole,
    pub created_at: Timestamp,
    /// When it was last used, to within a few minutes.
    pub seen_at: Timestamp,
}

/// The body of `PATCH /devices/{id}`, which returns the [`Device`]. What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct DevicePatch {
    pub name: Option<String>,
    pub role: Option<DeviceRole>,
}

/// The body of `POST /pairing-codes`, which returns 201 and a [`PairingCode`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct NewPairingCode {
    pub role: DeviceRole,
    /// Make only a link, and no six-digit code, which could be guessed.
    pub link_only: bool,
}

/// A code that pairs one device, through either its digits or its link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PairingCode {
    /// Its id in `GET /pairing-codes`. It cannot be used to sign in.
    #[serde(default)]
    pub id: String,
    /// Six digits; or with `link_only`, the secret that ends the link.
    pub code: Hidden,
    /// The address to open on the new device. It ends with a secret.
    pub link: Hidden,
    pub role: DeviceRole,
    pub expires_at: Timestamp,
}

/// A pairing code that can still be used. `GET /pairing-codes` returns a page of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct UnusedPairingCode {
    pub id: String,
    pub role: DeviceRole,
    pub expires_at: Timestamp,
}

/// The body of `POST /pair` and `POST /sign-in`. It has a `code` or a `password`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewDevice {
    pub name: String,
    /// The digits, or the secret that ends a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Hidden>,
    /// The server's password, which gives the device the role `owner`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Hidden>,
}

/// A device, with the only copy of its token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct IssuedDevice {
    pub device: Device,
    pub token: Hidden,
}

/// The reply of `POST /sign-in`, whose token is in a cookie.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SignedIn {
    pub device: Device,
    /// The cookie is accepted only with this value in the header `Drover-Proof`.
    pub proof: Hidden,
}

/// The reply of `GET /sign-in`: how a browser can sign in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SignInOptions {
    /// Whether a password is set.
    pub password: bool,
}

/// The reply of `GET /me`: who has made the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Me {
    pub role: DeviceRole,
    /// Null for the owner's token.
    pub device: Option<Device>,
}

/// The body of `PUT /password`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    pub password: Hidden,
}
