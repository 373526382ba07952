//! Opening the store that a home's settings name; moving it, copying it and checking it.
//!
//! `make_room_to_start` frees some reserved space if the disk is full. [`Ciphers`] are the server's keys for encryption
//! and for keyed hashes.

use std::path::Path;

use drover_config::{Cipher, Config, Home, Settings};
use drover_protocol::Variables;
use drover_runtime::Ciphers;
use drover_store::{Address, Store};
use serde_json::json;

use crate::{home_lock::HomeLock, start_error::StartError};

/// How many rows each table has.
pub type Copied = Vec<(&'static str, u64)>;

pub(crate) async fn open(home: &Home, settings: &Settings) -> Result<Store, StartError> {
    settings.check_store().map_err(StartError::settings)?;
    drover_runtime::make_room_to_start(home);
    match &settings.store.url {
        Some(url) => connect(home, settings, url).await,
        None => open_file(&home.database()).await,
    }
}

async fn open_file(path: &Path) -> Result<Store, StartError> {
    Store::open(path).await.map_err(|error| StartError::Other(format!("{}: {error}", path.display())))
}

/// Connects to a PostgreSQL store, as this home's node.
async fn connect(home: &Home, settings: &Settings, url: &str) -> Result<Store, StartError> {
    let password = settings.store_password().map_err(StartError::Settings)?;
    let address =
        Address::parse(url, password).map_err(|why| StartError::Settings(format!("the store's url: {why}")))?;
    Store::connect(address, &home.node().map_err(StartError::other)?).await.map_err(StartError::other)
}

/// Loads the home's keys, and compares them with the cluster's.
pub(crate) async fn ciphers(home: &Home, settings: &Settings, store: &Store) -> Result<Ciphers, StartError> {
    Ciphers::agree(store, Cipher::load(home, settings).map_err(StartError::other)?).await.map_err(StartError::other)
}

/// Opens the store, and fails if there is none yet.
async fn open_existing(home: &Home, settings: &Settings) -> Result<Store, StartError> {
    if settings.check_store().is_ok() && settings.store.url.is_none() && !home.database().exists() {
        return Err(StartError::Other(format!("there is no store in {}", home.path().display())));
    }
    open(home, settings).await
}

/// Copies the home's SQLite file to an empty database, and points the settings there. The file is left as it is.
pub async fn migrate(home: &Home, variables: Variables, url: &str) -> Result<Copied, StartError> {
    let config = Config::load(home, variables);
    let settings = config.current();
    if settings.store.url.is_some() {
        return Err(StartError::Settings(
            "the settings already name a database; to move drover.db, remove store.url first".into(),
        ));
    }
    let source = open_existing(home, &settings).await?;
    // A running server holds this lock, so none can write to the file during the copy.
    let _lock = HomeLock::acquire(home).await?;
    let target = connect(home, &settings, url).await?;
    let copied = source
        .copy_to(target.clone())
        .await
        .map_err(|error| StartError::Other(format!("cannot move to that database: {error}")))?;
    // Record this home's key as the cluster's now, before a node with another key can start.
    ciphers(home, &settings, &target).await?;
    let unsaved = |error| StartError::Other(format!("the data has moved, but store.url must be set by hand: {error}"));
    config.patch(&json!({"store": {"url": url}})).map(|_| copied).map_err(unsaved)
}

/// Copies either kind of store to a new SQLite file, while it is in use.
pub async fn back_up(home: &Home, variables: Variables, path: &Path) -> Result<Copied, StartError> {
    if path.symlink_metadata().is_ok() {
        return Err(StartError::Settings(format!("{} already exists; choose a new file name", path.display())));
    }
    let source = open_existing(home, &Config::load(home, variables).current()).await?;
    let target = open_file(path).await?;
    let copied = source.back_up_to(target.clone()).await;
    // Erasing also empties SQLite's journal into the file, which is then complete by itself. A failed backup is
    // removed, so that nobody takes it for a good one.
    let copied = target.erase_deleted_data().await.and(copied);
    if copied.is_err() {
        drop(std::fs::remove_file(path));
    }
    for suffix in ["-wal", "-shm"] {
        let mut journal = path.as_os_str().to_owned();
        journal.push(suffix);
        drop(std::fs::remove_file(journal));
    }
    copied.map_err(StartError::other)
}

/// Reads the whole store. Returns what is wrong with it, and how many events it has.
pub async fn check(home: &Home, variables: Variables) -> Result<(Vec<String>, u64), StartError> {
    open_existing(home, &Config::load(home, variables).current()).await?.check().await.map_err(StartError::other)
}
