//! Reading the file, and the files that it names.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;

use super::in_file;
use crate::cli::manifest::{self, Manifest, Part};
use crate::cli::terminal::tell;
use crate::cli::{Exit, Failure, Outcome};

/// Also returns what messages are to call the file.
pub fn read(file: &Path) -> Outcome<(Manifest, &Path)> {
    let (bytes, file) = match file.to_str() {
        Some("-") => (read_input(), Path::new("standard input")),
        _ => (std::fs::read(file), file),
    };
    let bytes = bytes.map_err(|error| Failure(Exit::FileError, format!("cannot read {}: {error}", file.display())))?;
    let folder = file.parent().unwrap_or(file);
    let manifest = manifest::read(&UTF_8.decode(&bytes).0, &|name| read_named_file(&folder.join(name)));
    let manifest = manifest.map_err(|error| in_file(file, &error))?;
    for warning in manifest.load_balancers.iter().flatten().flat_map(Part::warnings) {
        tell(&format!("lbaasd: warning: {}, {warning}", file.display()));
    }
    Ok((manifest, file))
}

fn read_input() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// A certificate or a page.
fn read_named_file(path: &Path) -> io::Result<Vec<u8>> {
    const MOST_BYTES: usize = 1 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
}
