//! The folder that holds all of lbaasd's files on a host.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use lbaasd_core::format;
use lbaasd_core::hash::sha256;

/// Of all the files but the database. Raised when an older release would misread one.
pub const FORMAT_VERSION: u32 = 1;
const FORMAT_FILE: &str = "format";

/// Held under a lock for as long as this value lives.
pub struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        Self::try_lock(path)?
            .with_context(|| format!("another lbaasd holds {}: stop it, or choose another --state-dir", path.display()))
    }

    /// Gives none while another process holds it.
    pub fn try_lock(path: &Path) -> anyhow::Result<Option<Self>> {
        let shown = path.display();
        let open = || {
            create_private_dir(path)?;
            io::Result::Ok((path.canonicalize()?, private_file().open(path.join("lock"))?))
        };
        let (path, lock) = open().with_context(|| Self::unwritable(path))?;
        match lock.try_lock() {
            Ok(()) => {
                let state = Self { path, _lock: lock };
                state.check_format().with_context(|| format!("cannot use the state folder {shown}"))?;
                Ok(Some(state))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock the state folder {shown}"))
            }
        }
    }

    fn check_format(&self) -> anyhow::Result<()> {
        let text = self.read_or_create(FORMAT_FILE, || Ok(FORMAT_VERSION.to_string()))?;
        Self::check_format_text(&text)
    }

    pub fn check_format_text(text: &str) -> anyhow::Result<()> {
        let found =
            text.parse().ok().context("its file 'format' is damaged: delete that, unless a newer lbaasd ran")?;
        Ok(format::check_within(found, FORMAT_VERSION)?)
    }

    pub fn unwritable(path: &Path) -> String {
        format!(
            "cannot write in the state folder {}; make it writable, or name another with --state-dir",
            path.display()
        )
    }

    /// Whether some process holds the folder. It changes no file.
    pub fn is_locked(path: &Path) -> bool {
        File::open(path.join("lock")).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// The link group that marks the interfaces made from this folder. The kernel sets it as it
    /// creates a link, so none of ours is ever without it.
    pub fn link_group(&self) -> u32 {
        Self::link_group_of(&self.path)
    }

    pub fn link_group_of(path: &Path) -> u32 {
        let hash = sha256(path.as_os_str().as_encoded_bytes());
        (u32::from_le_bytes(hash.as_chunks().0[0]) >> 1) | (1 << 30)
    }

    /// The text of a file that is written once, on first use.
    pub fn read_or_create(
        &self,
        name: &str,
        create: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<String> {
        let path = self.join(name);
        let text = match found(fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.display()))? {
            Some(text) => text,
            None => create().and_then(|text| write_durably(&path, &format!("{text}\n")).map(|()| text))?,
        };
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For a file that lbaasd can do without, and writes anew when it next has its contents.
pub fn read_json<T>(path: &Path, decode: fn(&[u8]) -> serde_json::Result<T>) -> Option<T> {
    let read = || anyhow::Ok(found(fs::read(path))?.map(|json| decode(&json)).transpose()?);
    read().inspect_err(|error| tracing::warn!("cannot read {}, and does without: {error}", path.display())).ok()?
}

/// Replaces a file so that a reader, or a restart, finds the old bytes or the new. One that is
/// right already is left, which lets a proxy restart on a full disk.
pub fn write_if_changed(path: &Path, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes.as_ref()) {
        Ok(())
    } else {
        replace(path, bytes.as_ref(), false)
    }
}

/// Like [`write_if_changed`], and it also survives a loss of power.
pub fn write_durably(path: &Path, text: &str) -> anyhow::Result<()> {
    replace(path, text.as_bytes(), true)
}

pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

fn replace(path: &Path, bytes: &[u8], durably: bool) -> anyhow::Result<()> {
    let write = || {
        // A backup may go to a folder of others, where a draft could be a link, or have another mode.
        found(fs::remove_file(draft_of(path)))?;
        let mut file = private_file().create_new(true).open(draft_of(path))?;
        file.write_all(bytes)?;
        if durably {
            file.sync_data()?;
        }
        fs::rename(draft_of(path), path)?;
        if durably { sync_parent(path) } else { Ok(()) }
    };
    // On a full disk, what was written takes up the last of the room.
    let written = write().inspect_err(|_| drop(fs::remove_file(draft_of(path))));
    // This reaches tenants as a status_reason, so it names no folder.
    written.with_context(|| format!("cannot write {}", path.file_name().unwrap_or_default().display()))
}

/// Those of them that exist.
pub fn remove_files(files: &[PathBuf]) -> io::Result<()> {
    files.iter().try_for_each(|file| found(fs::remove_file(file)).map(drop))
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Turns "no such file" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_link_in_a_drafts_place_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let [file, other] = ["file", "other"].map(|name| folder.path().join(name));
        fs::write(&other, "theirs").unwrap();
        std::os::unix::fs::symlink(&other, draft_of(&file)).unwrap();
        write_durably(&file, "ours").unwrap();
        assert_eq!([&file, &other].map(|it| fs::read_to_string(it).unwrap()), ["ours", "theirs"]);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
