//! Turning secrets into a PEM file takes as long as they ask for, so it is no work for a step. A command that needs
//! it runs to its end with a stand-in, names what is unread, and is given again with the PEM files.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Purpose, Vault, certificates};
use crate::hash::sha256;
use crate::model::{Encrypted, SecretBytes, SecretDigest};

/// Of the secrets that one command refers to, counted at each reference.
const MOST_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct PemSource {
    pub purpose: Purpose,
    /// One secret, or a container's certificate, key and intermediates.
    pub parts: Vec<Encrypted>,
    pub passphrase: Option<Encrypted>,
}

/// The same for the same bytes, whichever secrets hold them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PemKey(Purpose, Vec<Vec<u8>>, bool);

/// A PEM file, or what completes "'the field' ...".
pub type PemResult = Result<(SecretDigest, Encrypted), String>;
pub type PemFiles = BTreeMap<PemKey, PemResult>;

impl PemSource {
    pub fn read(&self, vault: &Vault) -> (PemKey, PemResult) {
        let open =
            |encrypted| vault.decrypt(encrypted).map_err(|_| "refers to a secret that lbaasd's key does not open");
        let read = || {
            let parts = self.parts.iter().map(open).collect::<Result<Vec<_>, _>>()?;
            let passphrase = self.passphrase.as_ref().map(open).transpose()?;
            let passphrase = passphrase.as_ref().map_or(&[][..], |it| it.reveal());
            let pem = certificates::to_pem(self.purpose, &parts, passphrase.strip_suffix(b"\n").unwrap_or(passphrase))?;
            let digest = SecretDigest(hex::encode(&sha256(pem.reveal())[..16]));
            Ok((digest, vault.encrypt(&pem).map_err(|refusal| refusal.to_string())?))
        };
        (self.mark(), read())
    }

    fn all(&self) -> impl Iterator<Item = &Encrypted> {
        self.parts.iter().chain(&self.passphrase)
    }

    fn mark(&self) -> PemKey {
        PemKey(
            self.purpose,
            self.all().map(|encrypted| Vault::mark(encrypted).into()).collect(),
            self.passphrase.is_some(),
        )
    }
}

/// One command's PEM files, and those that it lacks.
#[derive(Default)]
pub struct PemCache {
    /// With none, secrets are read on the spot. That is for lbaasd's own commands.
    pub pem_files: Option<Arc<PemFiles>>,
    unread: BTreeMap<PemKey, PemSource>,
    bytes: usize,
}

impl PemCache {
    pub fn look_up(&mut self, wanted: PemSource, vault: &Vault) -> PemResult {
        self.bytes += wanted.all().map(Encrypted::size).sum::<usize>();
        if self.bytes > MOST_BYTES {
            return Err(format!("takes this request past the {MOST_BYTES} bytes of secrets that it may refer to"));
        }
        let Some(pem_files) = &self.pem_files else { return wanted.read(vault).1 };
        pem_files.get(&wanted.mark()).cloned().unwrap_or_else(|| {
            self.unread.insert(wanted.mark(), wanted);
            Ok((SecretDigest(String::new()), Encrypted::new(SecretBytes::new([]))))
        })
    }

    pub fn take_unread(&mut self) -> Vec<PemSource> {
        std::mem::take(&mut self.unread).into_values().collect()
    }
}
