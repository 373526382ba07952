//! The routes for pairing, and for the devices that have paired.

use reqwest::Method;
use serde_json::json;

use crate::protocol::{Device, DeviceId, DevicePatch, IssuedDevice, Me, NewPairingCode, Page, PairingCode};
use crate::{Client, Error};

/// Devices.
impl Client {
    /// Makes a code that lets one device in, within two minutes.
    pub async fn create_pairing_code(&self, new: &NewPairingCode) -> Result<PairingCode, Error> {
        self.post(&["pairing-codes"], new).await
    }

    /// Who this client is.
    pub async fn me(&self) -> Result<Me, Error> {
        self.get(&["me"]).await
    }

    /// All devices, on one page.
    pub async fn devices(&self) -> Result<Page<Device>, Error> {
        self.get(&["devices"]).await
    }

    /// Changes a device's name or role.
    pub async fn update_device(&self, id: &DeviceId, patch: &DevicePatch) -> Result<Device, Error> {
        self.patch(&["devices", id.as_str()], patch).await
    }

    /// Forgets all wrong codes and passwords, which ends the wait before the next try to sign in.
    pub async fn unlock_sign_in(&self) -> Result<(), Error> {
        self.delete(&["sign-in", "attempts"]).await
    }

    /// Gives a device a new token, in place of its old one.
    pub async fn rotate_device(&self, id: &DeviceId) -> Result<IssuedDevice, Error> {
        self.post(&["devices", id.as_str(), "rotate"], &json!({})).await
    }

    /// Revokes a device, and closes its streams.
    pub async fn revoke_device(&self, id: &DeviceId) -> Result<(), Error> {
        self.delete(&["devices", id.as_str()]).await
    }

    /// Sets or clears the password, with which a device gets in as an owner.
    pub async fn set_password(&self, password: Option<&str>) -> Result<(), Error> {
        let Some(password) = password else { return self.delete(&["password"]).await };
        self.request(Method::PUT, &["password"], |request| request.json(&json!({"password": password}))).await.map(drop)
    }
}
