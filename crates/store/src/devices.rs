//! Signed-in devices, and the pairing codes and the password that let them in. It holds only hashes.
//!
//! A pairing code has two forms, either of which works: a link, and digits to type.
//!
//! A device's `role` is what it may do: viewer, approver or owner. The table `memos` holds the key-value rows.

use drover_protocol::{Device, DeviceId, DevicePatch, DeviceRole, Timestamp, UnusedPairingCode};

use crate::{
    KeyValue, Result, Store, Topic, key_values,
    notifications::SUBSCRIPTIONS,
    sql::{Row, args},
};

const COLUMNS: &str = "id, name, role, created_at, seen_at";

impl Store {
    /// Stores a pairing code. It replaces any with the same digits, and only the latest `max_codes` are kept.
    pub async fn add_pairing_code(
        &self,
        link_hash: String,
        digits_hash: String,
        role: DeviceRole,
        expires_at: Timestamp,
        max_codes: u32,
    ) -> Result<()> {
        self.write(move |sql| {
            sql.execute_deferred(
                "DELETE FROM pairing_codes WHERE digits = ?1 OR link NOT IN (SELECT link FROM pairing_codes ORDER BY expires_at DESC LIMIT ?2)",
                args![digits_hash, max_codes - 1],
            )?;
            let insert = "INSERT INTO pairing_codes VALUES (?1, ?2, ?3, ?4)";
            sql.execute_deferred(insert, args![link_hash, digits_hash, role.to_string(), expires_at])
        })
        .await
    }

    /// Stores a new device. With a pairing code, the device gets that code's role and uses it up; `None` if there is no
    /// such code. The device that it `replaces` is deleted, and hands over its push subscription and preferences. Past
    /// `max_devices`, those that have been away longest are deleted.
    pub async fn add_device(
        &self,
        mut device: Device,
        hash: Vec<u8>,
        code: Option<String>,
        replaces: Option<DeviceId>,
        max_devices: u32,
    ) -> Result<Option<Device>> {
        self.write_and_hint(Topic::Devices, move |sql| {
            if let Some(code) = code {
                let take = "DELETE FROM pairing_codes WHERE ?1 IN (link, digits) AND expires_at > ?2 RETURNING role";
                let Some(role) = sql.query_one(take, args![code, device.created_at], |row| role_from_row(row, 0))?
                else {
                    return Ok(None);
                };
                device.role = role;
            }
            sql.execute_deferred(
                &format!("INSERT INTO devices ({COLUMNS}, hash) VALUES (?1, ?2, ?3, ?4, ?4, ?5)"),
                args![device.id, device.name, device.role.to_string(), device.created_at, hash],
            )?;
            if let Some(earlier) = replaces {
                // The keys of a device's key-value rows hold its id.
                let hand_over = "UPDATE memos SET device_id = ?2, key = replace(key, ?1, ?2) WHERE device_id = ?1";
                sql.execute_deferred(hand_over, args![earlier, device.id])?;
                sql.execute_deferred("DELETE FROM devices WHERE id = ?1", args![earlier])?;
            }
            sql.execute_deferred(
                "DELETE FROM devices WHERE id <> ?2
                 AND id NOT IN (SELECT id FROM devices WHERE id <> ?2 ORDER BY seen_at DESC LIMIT ?1)",
                args![max_devices - 1, device.id],
            )?;
            Ok(Some(device))
        })
        .await
    }

    /// The pairing codes that are still valid, the oldest first. The id of each is the hash of its link.
    pub async fn pairing_codes(&self, now: Timestamp) -> Result<Vec<UnusedPairingCode>> {
        let query = "SELECT link, role, expires_at FROM pairing_codes WHERE expires_at > ?1 ORDER BY expires_at";
        self.read(move |sql| {
            sql.query_all(query, args![now], |row| {
                Ok(UnusedPairingCode { id: row.get(0)?, expires_at: row.get(2)?, role: role_from_row(row, 1)? })
            })
        })
        .await
    }

    /// Changes a device's name or role. `None` if there is no such device. If an owner loses its role, unused pairing
    /// codes are dropped, since it may have made one to come back with.
    pub async fn update_device(&self, id: DeviceId, patch: DevicePatch) -> Result<Option<Device>> {
        self.write_and_hint(Topic::Devices, move |sql| {
            let query = format!("SELECT {COLUMNS} FROM devices WHERE id = ?1");
            let Some(old) = sql.query_one(&query, args![id], device_from_row)? else { return Ok(None) };
            let role = patch.role.unwrap_or(old.role);
            if old.role == DeviceRole::Owner && role != DeviceRole::Owner {
                sql.execute_deferred("DELETE FROM pairing_codes", &[])?;
            }
            let name = patch.name.unwrap_or(old.name);
            let update = "UPDATE devices SET name = ?2, role = ?3 WHERE id = ?1";
            sql.execute_deferred(update, args![id, name, role.to_string()])?;
            Ok(Some(Device { name, role, ..old }))
        })
        .await
    }

    pub async fn device_by_hash(&self, hash: Vec<u8>) -> Result<Option<Device>> {
        self.read(move |sql| {
            sql.query_one(&format!("SELECT {COLUMNS} FROM devices WHERE hash = ?1"), args![hash], device_from_row)
        })
        .await
    }

    /// All devices, the oldest first.
    pub async fn devices(&self) -> Result<Vec<Device>> {
        self.read(|sql| {
            sql.query_all(&format!("SELECT {COLUMNS} FROM devices ORDER BY created_at, id"), &[], device_from_row)
        })
        .await
    }

    pub async fn mark_device_seen(&self, id: DeviceId, now: Timestamp) -> Result<()> {
        self.write(move |sql| sql.execute_deferred("UPDATE devices SET seen_at = ?2 WHERE id = ?1", args![id, now]))
            .await
    }

    /// Replaces the hash of a device's token, or with none deletes the device. Unused pairing codes are dropped, since
    /// the device may have made one to come back with. Its pushes end too, since whoever subscribed no longer has its
    /// token.
    pub async fn set_device_hash(&self, id: DeviceId, hash: Option<Vec<u8>>) -> Result<()> {
        self.write_and_hint(Topic::Devices, move |sql| {
            sql.execute_deferred("DELETE FROM pairing_codes", &[])?;
            key_values::put(sql, &KeyValue::deletion(SUBSCRIPTIONS, id.as_str()))?;
            match hash {
                Some(hash) => sql.execute("UPDATE devices SET hash = ?2 WHERE id = ?1", args![id, hash]),
                None => sql.execute("DELETE FROM devices WHERE id = ?1", args![id]),
            }
        })
        .await
        .map(drop)
    }

    pub async fn password(&self) -> Result<Option<String>> {
        self.read(|sql| sql.query_one("SELECT hash FROM password", &[], |row| row.get(0))).await
    }

    pub async fn set_password(&self, hash: Option<String>) -> Result<()> {
        self.write(move |sql| {
            sql.execute_deferred("DELETE FROM password", &[])?;
            hash.map_or(Ok(0), |hash| sql.execute("INSERT INTO password VALUES (?1)", args![hash]))
        })
        .await?;
        // So that no copy of the old hash stays in SQLite's journal.
        self.erase_deleted_data().await
    }
}

fn role_from_row(row: Row<'_>, column: usize) -> Result<DeviceRole> {
    Ok(serde_json::from_value(row.get::<String>(column)?.into())?)
}

fn device_from_row(row: Row<'_>) -> Result<Device> {
    Ok(Device {
        id: row.get(0)?,
        name: row.get(1)?,
        role: role_from_row(row, 2)?,
        created_at: row.get(3)?,
        seen_at: row.get(4)?,
    })
}
