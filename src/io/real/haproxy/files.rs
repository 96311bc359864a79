//! The files beside a configuration. A certificate is named for its contents, and a listener's have links too.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use lbaasd_core::dataplane::haproxy::{Files, HTTP_FOLDER, Rendered, TLS_FOLDER, secret_path};
use lbaasd_core::protocol::Secrets;

use crate::io::real::state_dir::{create_private_dir, found, write_if_changed};

/// A secret that is not given belongs to a last good version, and is there already.
pub fn write(folder: &Path, config: &Rendered, secrets: &Secrets) -> anyhow::Result<()> {
    let maps = Vec::from_iter(config.files.map_texts());
    let texts = config.files.texts.iter().chain(maps.iter().map(|(path, text)| (*path, text)));
    let texts = texts.map(|(path, text)| (path.clone(), text.as_bytes()));
    let secrets = config.secrets().filter_map(|digest| Some((secret_path(digest), secrets.get(digest)?.reveal())));
    for (path, bytes) in texts.chain(secrets) {
        let path = folder.join(path);
        create_private_dir(path.parent().unwrap_or(folder))?;
        write_if_changed(&path, bytes)?;
    }
    for (path, (_, digest)) in &config.files.certificates {
        let link = folder.join(path);
        let target = Path::new("..").join(secret_path(digest));
        if fs::read_link(&link).ok().as_ref() != Some(&target) {
            found(fs::remove_file(&link))?;
            std::os::unix::fs::symlink(target, link)?;
        }
    }
    Ok(())
}

pub fn remove_unused(folder: &Path, config: &Rendered) -> anyhow::Result<()> {
    let Files { texts, maps, certificates } = &config.files;
    let used =
        texts.keys().chain(maps.keys()).chain(certificates.keys()).cloned().chain(config.secrets().map(secret_path));
    let used: BTreeSet<_> = used.map(|path| folder.join(path)).collect();
    for name in [TLS_FOLDER, HTTP_FOLDER] {
        for entry in found(fs::read_dir(folder.join(name)))?.into_iter().flatten() {
            Some(entry?.path()).filter(|path| !used.contains(path)).map(fs::remove_file).transpose()?;
        }
        if !used.iter().any(|path| path.starts_with(folder.join(name))) {
            found(fs::remove_dir(folder.join(name)))?;
        }
    }
    Ok(())
}
