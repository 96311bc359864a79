//! Certificates for one test, made with the `openssl` command.

use base64::Engine;

use super::{Api, json, sh, text};

pub struct Pki(tempfile::TempDir);

impl Pki {
    /// With an authority in `ca.crt`.
    pub fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.sh(&format!("{NEW_KEY} -x509 -subj /CN=ca -keyout ca.key -out ca.crt"));
        pki
    }

    /// Runs a command in the folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("cd {}; {script}", self.0.path().display()))
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Makes `NAME.crt`, `.key`, `.pem` (both) and `.p12`, for the host `NAME.example`.
    pub fn issue(&self, name: &str) -> &Self {
        self.issue_to(name, &format!("/O=Tests/CN={name}"))
    }

    pub fn issue_to(&self, name: &str, subject: &str) -> &Self {
        self.sh(&format!(
            "{NEW_KEY} -subj {subject} -addext subjectAltName=DNS:{name}.example -keyout {name}.key -out {name}.csr
             openssl x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -copy_extensions copy -out {name}.crt
             cat {name}.crt {name}.key > {name}.pem
             openssl pkcs12 -export -in {name}.crt -inkey {name}.key -passout pass: -out {name}.p12"
        ));
        self
    }

    /// Makes `ca.crl`.
    pub fn revoke(&self, name: &str) -> &Self {
        self.sh(&format!(
            r"printf '[ca]\ndefault_ca=it\n[it]\ndatabase=index\ndefault_md=sha256\n' > ca.conf; touch index
              openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -revoke {name}.crt
              openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -gencrl -crldays 2 -out ca.crl"
        ));
        self
    }

    /// Stores a file as a secret, and returns its reference.
    #[track_caller]
    pub fn store(&self, api: &Api, file: &str) -> String {
        let payload = base64::engine::general_purpose::STANDARD.encode(std::fs::read(self.path(file)).unwrap());
        let secret = json!({ "payload": payload, "payload_content_type": "application/octet-stream", "payload_content_encoding": "base64" });
        text(&api.expect(201, "POST", "/key-manager/v1/secrets/", secret)["secret_ref"])
    }
}

const NEW_KEY: &str = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
