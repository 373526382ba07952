//! Named secrets. They arrive *sealed* (encrypted), so the store cannot read them.

use drover_protocol::Timestamp;

use crate::{
    Result, Store, Topic,
    sql::{Row, args},
};

#[derive(Clone, Debug, PartialEq)]
pub struct SealedSecret {
    pub name: String,
    pub sealed: Vec<u8>,
    pub updated_at: Timestamp,
}

impl Store {
    /// All stored secrets, in the order of their names.
    pub async fn secrets(&self) -> Result<Vec<SealedSecret>> {
        let read = |row: Row<'_>| Ok(SealedSecret { name: row.get(0)?, sealed: row.get(1)?, updated_at: row.get(2)? });
        self.read(move |sql| sql.query_all("SELECT name, sealed, updated_at FROM secrets ORDER BY name", &[], read))
            .await
    }

    /// Stores or replaces a secret. No copy of an earlier value stays in the file.
    pub async fn put_secret(&self, secret: SealedSecret) -> Result<()> {
        let upsert = "INSERT INTO secrets (name, sealed, updated_at) VALUES (?1, ?2, ?3)
                      ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed, updated_at = excluded.updated_at";
        self.write_and_hint(Topic::Secrets, move |sql| {
            sql.execute(upsert, args![secret.name, secret.sealed, secret.updated_at])
        })
        .await?;
        self.erase_deleted_data().await
    }

    /// Stores a secret unless its name is in use, and says whether it did.
    pub async fn add_secret(&self, secret: SealedSecret) -> Result<bool> {
        let insert = "INSERT INTO secrets (name, sealed, updated_at) VALUES (?1, ?2, ?3) ON CONFLICT (name) DO NOTHING";
        let added = self
            .write_and_hint(Topic::Secrets, move |sql| {
                sql.execute(insert, args![secret.name, secret.sealed, secret.updated_at])
            })
            .await?;
        Ok(added > 0)
    }

    /// Deletes a secret, and says whether there was one.
    pub async fn delete_secret(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        let deleted = self
            .write_and_hint(Topic::Secrets, move |sql| sql.execute("DELETE FROM secrets WHERE name = ?1", args![name]))
            .await?;
        self.erase_deleted_data().await.map(|()| deleted > 0)
    }
}
