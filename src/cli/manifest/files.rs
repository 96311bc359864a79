//! The other files that a file names: certificates, error pages and the bodies of fixed responses.

use std::io;

use encoding_rs::UTF_8;
use lbaasd_core::model::{PemText, SecretBytes};
use lbaasd_core::secrets::{Purpose, to_pem};
use serde_json::{Value, json};

use super::document::Node;
use super::read::spelling;
use super::values::as_text;
use super::{FileError, Part, suggest};

/// Reads a file by the name that it is given there.
pub type Files<'a> = &'a dyn Fn(&str) -> io::Result<Vec<u8>>;

/// What an item of `certificates` takes, for the reference and for messages.
pub const CERTIFICATE: [(&str, &str); 5] = [
    ("certificate", "A file in PEM, DER or PKCS#12. It may also hold the key and the chain, in any order."),
    ("key", "The file of its private key"),
    ("chain", "The file of its intermediates, in PEM, DER or PKCS#7"),
    ("passphrase", "That of the key, or of the PKCS#12 file"),
    ("passphrase_file", "A file whose first line is that passphrase"),
];

fn load(name: &str, files: Files) -> Result<Vec<u8>, String> {
    files(name).map_err(|error| format!("cannot read {name:.200}: {error}"))
}

impl Part {
    /// Gives a listener the certificates, and the references by which the API will show them.
    pub(super) fn take_certificates(&mut self, node: &Node, line: u64, files: Files) -> Result<(), FileError> {
        if let Some(name) = ["certificate", "sni_container_refs"].into_iter().find(|it| self.values.contains_key(it)) {
            return Err(self.mistake(name, format!("'{name}' cannot be given with 'certificates': remove one")));
        }
        let items = match node {
            Node::Scalar(Value::Null) => Vec::new(),
            Node::List(items) => items.iter().map(|item| (&item.value, item.referenced.line())).collect(),
            one => vec![(one, line)],
        };
        for (item, line) in items {
            let pem = certificate(item, files).map_err(|words| FileError { line, words })?;
            if self.certificates.iter().all(|(known, _)| known.0 != pem.0) {
                self.certificates.push((pem, line));
            }
        }
        let mut references = self.certificates.iter().map(|(pem, _)| json!(pem.reference()));
        let Some(default) = references.next() else {
            return Err(FileError { line, words: "'certificates' is empty: name a file, or remove it".into() });
        };
        let others = Vec::from_iter(references);
        self.values.insert("certificate", default);
        self.values.extend((!others.is_empty()).then(|| ("sni_container_refs", others.into())));
        self.lines.insert("certificates", line);
        Ok(())
    }
}

/// No message quotes the item, since it may hold a passphrase.
fn certificate(node: &Node, files: Files) -> Result<PemText, String> {
    let mut names = Vec::new();
    let mut passphrase = String::new();
    let entries = match Value::from(node) {
        Value::Object(entries) => Vec::from_iter(entries),
        name => vec![("certificate".into(), name)],
    };
    for (key, value) in entries {
        let key = spelling(&key);
        let text = as_text(value).map_err(|rule| format!("'{key:.64}' {rule}"))?;
        match key.as_str() {
            "certificate" | "key" | "chain" if text.contains("-----BEGIN") => {
                return Err(format!("'{key}' must be the name of a file, and not its contents"));
            }
            "certificate" | "key" | "chain" => names.push(text),
            "passphrase" => passphrase = text,
            "passphrase_file" => passphrase = UTF_8.decode(&load(&text, files)?).0.lines().take(1).collect(),
            _ => {
                return Err(format!("a certificate has no '{key:.64}': {}", suggest(&key, CERTIFICATE.map(|it| it.0))));
            }
        }
    }
    let read = |name: &String| {
        let bytes = load(name, files)?;
        // DER and PKCS#12 are not text.
        let (text, _, is_binary) = UTF_8.decode(&bytes);
        Ok(SecretBytes::new(if is_binary { bytes.as_slice() } else { text.as_bytes() }))
    };
    let parts = names.iter().map(read).collect::<Result<Vec<_>, String>>()?;
    let pem = to_pem(Purpose::Identity, &parts, passphrase.as_bytes());
    pem.map(PemText).map_err(|rule| {
        let is_key_apart = names.len() == 1 && rule.contains("no private key");
        let fix = if is_key_apart { ". For a key in another file, write {certificate: FILE, key: FILE}" } else { "" };
        format!("the certificate in {:.400} {rule}{fix}", names.join(" and "))
    })
}

/// Puts the text of the file that a response names in the place of its `file`.
pub fn with_body(mut response: Value, files: Files) -> Result<Value, String> {
    let Some(fields) = response.as_object_mut() else { return Ok(response) };
    let Some(name) = fields.remove("file") else { return Ok(response) };
    let name = as_text(name).map_err(|rule| format!("'file' {rule}"))?;
    let bytes = load(&name, files)?;
    let (text, _, has_errors) = UTF_8.decode(&bytes);
    if has_errors {
        return Err(format!("{name:.200} is not text in UTF-8: save it as that"));
    }
    if text.starts_with("HTTP/1.") {
        return Err(format!("{name:.200} begins with a status line and headers: leave only the page in it"));
    }
    if fields.insert("body".into(), text.into()).is_some() {
        return Err("'file' cannot be given with 'body': remove one".into());
    }
    let media_type = match name.to_ascii_lowercase().rsplit('.').next() {
        Some("json") => "application/json",
        Some("xml") => "application/xml",
        Some("txt") => "text/plain; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    fields.entry("content_type").or_insert(media_type.into());
    Ok(response)
}

/// A page may be only the name of its file.
pub fn with_error_pages(pages: Value, files: Files) -> Result<Value, String> {
    let Value::Object(pages) = pages else { return Ok(pages) };
    let read = |(status, page): (String, Value)| {
        Ok((status, with_body(if page.is_string() { json!({ "file": page }) } else { page }, files)?))
    };
    pages.into_iter().map(read).collect()
}
