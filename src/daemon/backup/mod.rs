//! `lbaasd backup` and `lbaasd restore`.

pub mod file;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lbaasd_core::secrets::Vault;
use lbaasd_core::state::Records;

use self::file::{Backup, HEADING};
use super::DATABASE_FILE;
use super::config::Config;
use super::db_copy::{HELD, check_readable, release_lease, take_lease};
use crate::io::real::keys::read_key;
use crate::io::real::state_dir::{
    StateDir, create_private_dir, draft_of, found, remove_files, sync_parent, write_durably,
};
use crate::io::real::store::postgres::{DatabaseUrl, KeyPrint, Postgres};
use crate::io::real::store::sqlite::{Database, FORMAT_VERSION, files_of};
use crate::io::store::RawRow;

const NO_STATE_DIR: &str = "name the controller's folder with --state-dir, or its settings with --config";

/// Writes every record to a file. It takes no lock, so controllers go on serving.
pub async fn backup(config: Config, file: &Path) -> anyhow::Result<String> {
    let key_file = key_file(&config)?;
    let (rows, recorded) = match &config.database {
        Some(url) => {
            let database = Postgres::new(url)?;
            (database.peek().await?, database.settle_key(None).await?)
        }
        None => {
            let path = config.state_dir.as_ref().context(NO_STATE_DIR)?.join(DATABASE_FILE);
            let exists =
                path.try_exists().with_context(|| format!("cannot read {}: run as its owner", path.display()))?;
            ensure!(exists, "there is no database at {}: {NO_STATE_DIR}", path.display());
            (Database::open(&path)?.dump()?, None)
        }
    };
    ensure!(!rows.is_empty(), "the store is empty: no controller has run on it");
    let records = check_readable(&rows)?;
    ensure!(
        recorded.is_some() || opens(&key_file, &records)? != Some(false),
        "{} is not the store's key: name the right one with --key-file",
        key_file.display()
    );
    let count = rows.len();
    let print = recorded.map_or_else(|| key_print(&key_file), Ok)?;
    write(file, rows, print).with_context(|| format!("cannot back up to {}", file.display()))?;
    Ok(format!(
        "Wrote {count} records to {}.\nKeep the key {} too, and apart from it: no restore works without.",
        file.display(),
        key_file.display()
    ))
}

/// Puts a backup in the store's place. Nothing is touched until the file and the key have been checked.
pub async fn restore(config: Config, file: &Path) -> anyhow::Result<String> {
    let restore = async {
        let folder = config.state_dir.as_ref().context(NO_STATE_DIR)?;
        let key_file = key_file(&config)?;
        let mut backup = Backup::decode(&fs::read(file)?, FORMAT_VERSION)?;
        let records = check_readable(&backup.rows)?;
        let remedy = "put the one that was kept with the backup there, or name it with --key-file";
        ensure!(found(File::open(&key_file))?.is_some(), "there is no key at {}: {remedy}", key_file.display());
        // The secrets are the better witness.
        let print = key_print(&key_file)?;
        ensure!(
            opens(&key_file, &records)?.unwrap_or(print == backup.key_print),
            "{} is not its key: {remedy}",
            key_file.display()
        );
        backup.key_print = print;
        let state = StateDir::try_lock(folder)?.context(HELD)?;
        let kept = match &config.database {
            Some(url) => into_postgres(url, &state, &backup).await?,
            None => into_sqlite(&state, &backup)?,
        };
        let kept = kept.map(|path| format!("What the store held is kept in {}.\n", path.display()));
        Ok(format!(
            "Restored {} records, as of {}.\n{}Start the controller, with the key {}. Load balancers go back to what the \
             backup says; those made since keep serving, as orphans.",
            backup.rows.len(),
            backup.taken_at,
            kept.unwrap_or_default(),
            key_file.display()
        ))
    };
    restore.await.with_context(|| format!("cannot restore {}", file.display()))
}

/// The new database is whole before it takes the name of the old.
fn into_sqlite(state: &StateDir, backup: &Backup) -> anyhow::Result<Option<PathBuf>> {
    let path = state.join(DATABASE_FILE);
    let draft = draft_of(&path);
    remove_files(&files_of(&draft))?;
    Database::open(&draft)?.fill(&backup.rows)?;
    ensure!(Database::open(&draft)?.dump()? == backup.rows, "the new database reads back differently");

    let old = files_of(&path);
    let kept = match path.exists().then(|| anyhow::Ok(Database::open(&path)?.dump()?)) {
        Some(Ok(rows)) => keep(state, rows, backup.key_print.clone())?,
        // What cannot be read is kept byte for byte.
        _ if old.iter().any(|file| file.exists()) => {
            let folder = unused_name(state, "");
            create_private_dir(&folder)?;
            for file in &old {
                found(fs::rename(file, folder.join(file.file_name().unwrap_or_default())))?;
            }
            Some(folder)
        }
        _ => None,
    };
    remove_files(&old[1..])?;
    fs::rename(&draft, &path)?;
    sync_parent(&path)?;
    Ok(kept)
}

async fn into_postgres(url: &DatabaseUrl, state: &StateDir, backup: &Backup) -> anyhow::Result<Option<PathBuf>> {
    let database = Postgres::new(url)?;
    let (fence, lease) = take_lease(&database).await?;
    let replace = async {
        let old = database.dump(fence).await?;
        let print = database.settle_key(None).await?;
        let kept = keep(state, old.clone(), print.unwrap_or_else(|| backup.key_print.clone()))?;
        database.replace(fence, &old, &backup.rows, &backup.key_print).await?;
        ensure!(database.dump(fence).await? == backup.rows, "the database reads back differently: restore again");
        Ok(kept)
    };
    let replaced = replace.await;
    let released = release_lease(&database, lease).await;
    replaced.and_then(|kept| released.map(|()| kept))
}

/// As a backup, so that restoring that undoes the restore.
fn keep(state: &StateDir, rows: Vec<RawRow>, key_print: String) -> anyhow::Result<Option<PathBuf>> {
    let file = (!rows.is_empty()).then(|| unused_name(state, ".backup"));
    file.map(|file| write(&file, rows, key_print).map(|()| file)).transpose()
}

fn unused_name(state: &StateDir, ending: &str) -> PathBuf {
    let mut number = 1;
    loop {
        let path = state.join(&format!("replaced-{number}{ending}"));
        if !path.exists() {
            return path;
        }
        number += 1;
    }
}

fn write(file: &Path, rows: Vec<RawRow>, key_print: String) -> anyhow::Result<()> {
    // A slip of the hand must not replace the key, the database or a device.
    if let Some(present) = found(fs::metadata(file))? {
        let mut start = Vec::new();
        if present.is_file() {
            File::open(file)?.take(HEADING.len() as u64).read_to_end(&mut start)?;
        }
        let is_spare = present.is_file() && (start.is_empty() || start == HEADING.as_bytes());
        ensure!(is_spare, "it exists and is no backup: name a new file");
    }
    let taken_at = format!("{:.0}", jiff::Timestamp::now());
    write_durably(&std::path::absolute(file)?, &Backup { format: FORMAT_VERSION, taken_at, key_print, rows }.encode())
}

fn key_file(config: &Config) -> anyhow::Result<PathBuf> {
    config.key_file.clone().or_else(|| Some(config.state_dir.as_ref()?.join("key"))).context(NO_STATE_DIR)
}

fn opens(key_file: &Path, records: &Records) -> anyhow::Result<Option<bool>> {
    Ok(records.secrets_open_with(&Vault::new(read_key(key_file)?.as_bytes())))
}

fn key_print(file: &Path) -> anyhow::Result<String> {
    Ok(KeyPrint::new(&read_key(file)?, file).as_str().into())
}
