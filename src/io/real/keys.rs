//! Making secrets, and reading the files in which people keep them.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use encoding_rs::UTF_8;
use lbaasd_core::hash::hmac_sha256;
use lbaasd_core::model::{SecretBytes, Seed};

pub fn random_seed() -> anyhow::Result<Seed> {
    let mut seed = Seed::default();
    getrandom::fill(&mut seed).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
    Ok(seed)
}

pub fn random_secret() -> anyhow::Result<String> {
    random_seed().map(hex::encode)
}

/// What a run of a process is known by in the lease.
pub fn random_holder() -> anyhow::Result<i64> {
    Ok(i64::from_le_bytes(random_seed()?.as_chunks().0[0]))
}

/// A secret for one purpose, which is the same wherever the key is.
pub fn derive_secret(key: &str, purpose: &str) -> String {
    hex::encode(hmac_sha256(key.as_bytes(), &[purpose.as_bytes()]))
}

/// A key that was named is never made anew: a new one would open no secret.
pub fn read_key(file: &Path) -> anyhow::Result<String> {
    let shown = file.display();
    let remedy = "copy the controllers' key, or make the first with `openssl rand -hex 32`";
    let bytes =
        std::fs::read(file).map_err(|error| anyhow::anyhow!("cannot read the key {shown} ({error}): {remedy}"))?;
    // `openssl rand -base64` wraps a long key.
    let key = secret_lines(&UTF_8.decode(&bytes).0).into_iter().map(|(_, line)| line).collect::<Vec<_>>().join("\n");
    ensure!(key.len() >= 32 && key.is_ascii(), "{shown} must hold a key of at least 32 ASCII characters: {remedy}");
    Ok(key)
}

/// The one line of the file that is neither blank nor a comment. It is read at each use, so that it
/// can be replaced without a restart.
pub fn read_join_token(file: &Path) -> anyhow::Result<SecretBytes> {
    let shown = file.display();
    let bytes = std::fs::read(file).with_context(|| format!("cannot read the join token {shown}"))?;
    let text = UTF_8.decode(&bytes).0;
    let remedy = "copy the file 'join-token' from the controller's state folder";
    match secret_lines(&text)[..] {
        [(_, token)] if token.len() <= 1024 => Ok(SecretBytes::new(token)),
        [] => bail!("{shown} must hold one line with the join token: {remedy}"),
        [(line, _)] | [_, (line, _), ..] => {
            bail!(
                "{shown}, line {line}: it must hold one line with the join token: put '#' before a remark, or {remedy}"
            )
        }
    }
}

/// The lines that say something, by number, without comments and the quotes around them.
fn secret_lines(text: &str) -> Vec<(usize, &str)> {
    // A generated secret may begin with '#' too.
    if text.trim().len() >= 32 && text.trim().starts_with('#') && !text.trim().contains(char::is_whitespace) {
        return vec![(1, text.trim())];
    }
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| {
        let starts_comment = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
        let line = line[..line.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(line.len())].trim();
        ['"', '\''].iter().find_map(|quote| line.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(line)
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    }

    #[test]
    fn secrets_as_people_save_them_read_like_clean_ones() {
        let secret = "aB#3".repeat(10);
        let utf16: Vec<u8> = format!("\u{feff}{secret}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let remarks = format!("\u{feff}# caf\u{e9}\r\n\r\n  \"{secret}\"  # since May\r\n");
        for file in [saved(&secret), saved(utf16), saved(remarks), saved(format!("# old Mac\r{secret}\r"))] {
            assert_eq!(read_key(file.path()).unwrap(), secret);
            assert_eq!(read_join_token(file.path()).unwrap().reveal(), secret.as_bytes());
        }
        for key in [format!("#{secret}"), format!("{secret}\n{secret}")] {
            assert_eq!(read_key(saved(&key).path()).unwrap(), key);
        }
    }

    #[test]
    fn a_stray_line_in_the_token_file_is_named_and_not_shown() {
        let message = read_join_token(saved("# note\r\nToken:\r\nsesame\r\n").path()).unwrap_err().to_string();
        assert!(message.contains(", line 3: ") && !message.contains("sesame"), "{message}");
    }
}
