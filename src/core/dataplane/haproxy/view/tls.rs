//! TLS settings, as the words of a `bind` or a `server` line.

use super::{Files, words};
use crate::dataplane::haproxy::{TLS_FOLDER, secret_path};
use crate::model::*;

pub fn bind_words(listener: ListenerId, tls: &ListenerTls, files: &mut Files) -> Vec<String> {
    // A list of its own keeps a listener from presenting another's certificate. The first is the default.
    let path = format!("{TLS_FOLDER}/{listener}.list");
    let mut line = words(["ssl", "crt-list", &path, "alpn", &tls.handshake.alpn.joined()]);
    let list = files.texts.entry(path).or_default();
    for (place, secret) in tls.certificates().enumerate() {
        let path = format!("{TLS_FOLDER}/{listener}-{place}.pem");
        list.extend([&path, "\n"]);
        files.certificates.insert(path, (listener, secret.digest.clone()));
    }
    line.extend(handshake_words(&tls.handshake));
    line.extend(match tls.client_authentication {
        ClientAuthentication::None => Vec::new(),
        ClientAuthentication::Optional => trust_words(&tls.client_trust, "optional"),
        ClientAuthentication::Mandatory => trust_words(&tls.client_trust, "required"),
    });
    line
}

pub fn server_words(tls: &PoolTls, reads_http: bool) -> Vec<String> {
    let mut line = words(["ssl", "sni", "ssl_fc_sni"]);
    line.extend(tls.certificate.iter().flat_map(|secret| words(["crt", &secret_path(&secret.digest)])));
    // The default offers h2, which bytes that are only passed on cannot be turned into.
    if reads_http || tls.handshake.alpn != AlpnProtocols::default() {
        line.extend(words(["alpn", &tls.handshake.alpn.joined()]));
    }
    // Few members take a WebSocket over HTTP/2, and haproxy would send one over any such connection that is open.
    if reads_http && tls.handshake.alpn.offers(AlpnProtocol::H2) && tls.handshake.alpn.offers(AlpnProtocol::Http1_1) {
        line.extend(words(["ws", "h1"]));
    }
    line.extend(handshake_words(&tls.handshake));
    line.extend(trust_words(&tls.trust, "required"));
    line
}

fn trust_words(trust: &Trust, verify: &str) -> Vec<String> {
    let Some(authority) = &trust.authority else { return words(["verify", "none"]) };
    let mut line = words(["verify", verify, "ca-file", &secret_path(&authority.digest)]);
    line.extend(trust.revocations.iter().flat_map(|secret| words(["crl-file", &secret_path(&secret.digest)])));
    line
}

fn handshake_words(handshake: &Handshake) -> Vec<String> {
    let [oldest, newest] = handshake.versions.range();
    let name = |version: TlsVersion| if version == TlsVersion::V1_0 { "TLSv1.0".into() } else { version.to_string() };
    let mut line = words(["ssl-min-ver", &name(oldest), "ssl-max-ver", &name(newest)]);
    let [suites, mut ciphers] = handshake.ciphers.split();
    if oldest < TlsVersion::V1_2 {
        // At any higher level OpenSSL 3 refuses these versions, whatever else is set.
        ciphers = format!("{}:@SECLEVEL=0", if ciphers.is_empty() { "DEFAULT" } else { &ciphers });
    }
    let lists = [("ciphersuites", suites), ("ciphers", ciphers)];
    line.extend(lists.iter().filter(|(_, list)| !list.is_empty()).flat_map(|(keyword, list)| words([keyword, list])));
    line
}
