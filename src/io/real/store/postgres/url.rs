//! A `postgres://` URL, with the TLS settings that libpq reads from one.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Context;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{Config, Host, SslMode};

/// It prints without its password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) config: Config,
    verifies: Verifies,
    /// Without it, the system's authorities are trusted.
    root_file: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verifies {
    Nothing,
    Authority,
    AuthorityAndName,
}

impl FromStr for DatabaseUrl {
    /// Never quotes the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err("must be a URL such as postgres://lbaasd:PASSWORD@192.0.2.9/lbaasd".into());
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        // A part of the password would otherwise be taken for a name, and be logged.
        if base.matches('@').count() > 1 || query.contains('@') {
            return Err("must have %40 for each '@', and %3F for each '?', in its names and its password".into());
        }
        let mut pairs: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |name: &str| {
            let pair = pairs.extract_if(.., |pair| pair.split('=').next() == Some(name)).last()?.replace('+', "%2B");
            form_urlencoded::parse(pair.as_bytes()).next().map(|(_, value)| value.into_owned())
        };
        let mode = take("sslmode");
        let root = take("sslrootcert");
        let certificate = take("sslcert");
        let key = take("sslkey");
        let keepalives_count = take("keepalives_count").map(|count| count.parse::<u32>()).transpose();
        let keepalives_count = keepalives_count.map_err(|_| "must have a whole number as its keepalives_count")?;
        // lbaasd always looks for the host that accepts writes, and always speaks UTF-8.
        if take("target_session_attrs").is_some_and(|it| !["any", "read-write", "primary"].contains(&&*it)) {
            return Err("must have a target_session_attrs of any, read-write or primary, since lbaasd writes".into());
        }
        take("client_encoding");
        if take("gssencmode").is_some_and(|mode| mode == "require") {
            return Err("cannot have gssencmode=require: use TLS".into());
        }
        if take("passfile").is_some() {
            return Err("cannot have a passfile: set PGPASSWORD, or put the password into the URL".into());
        }
        let mut config: Config = format!("{base}?{}", pairs.join("&"))
            .parse()
            .map_err(|error| format!("must be a URL as libpq takes it ({:#})", anyhow::Error::new(error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("must name a host, or a socket's folder as in ?host=/run/postgresql".into());
        }
        let is_system = root.as_deref() == Some("system");
        let root_file = root.filter(|_| !is_system).map(PathBuf::from);
        let if_rooted = if root_file.is_some() { Verifies::Authority } else { Verifies::Nothing };
        let (mode, verifies) = match mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" }) {
            "verify-full" => (SslMode::Require, Verifies::AuthorityAndName),
            _ if is_system => return Err("must have sslmode=verify-full with sslrootcert=system".into()),
            "verify-ca" if root_file.is_none() => return Err("must have an sslrootcert with sslmode=verify-ca".into()),
            "verify-ca" | "require" => (SslMode::Require, if_rooted),
            "prefer" => (SslMode::Prefer, if_rooted),
            "disable" => (SslMode::Disable, Verifies::Nothing),
            _ => return Err("must have an sslmode of disable, prefer, require, verify-ca or verify-full".into()),
        };
        config.ssl_mode(mode);
        if let Some(count) = keepalives_count {
            config.keepalives_retries(count);
        }
        let certificate_file = certificate.map(PathBuf::from);
        let key_file = key.map(PathBuf::from);
        Ok(Self { config, verifies, root_file, certificate_file, key_file })
    }
}

impl DatabaseUrl {
    pub(super) fn tls(&self) -> anyhow::Result<MakeTlsConnector> {
        let unreadable = |name: &str, file: &PathBuf| format!("cannot use the database's {name} {}", file.display());
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        let verifies = self.verifies;
        if verifies == Verifies::Nothing {
            builder.set_verify(SslVerifyMode::NONE);
        } else if let Some(file) = &self.root_file {
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(file).with_context(|| unreadable("sslrootcert", file))?;
        }
        if let Some(file) = &self.certificate_file {
            builder.set_certificate_chain_file(file).with_context(|| unreadable("sslcert", file))?;
            let key = self.key_file.as_ref().unwrap_or(file);
            builder.set_private_key_file(key, SslFiletype::PEM).with_context(|| unreadable("sslkey", key))?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(verifies == Verifies::AuthorityAndName);
            Ok(())
        });
        Ok(connector)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => folder.display().to_string(),
            }
        });
        write!(f, "postgres://{}/{}", hosts.collect::<Vec<_>>().join(","), self.config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_is_in_no_message() {
        let url: DatabaseUrl = "postgresql://me:hunter2@one,[::1]:6/db?application_name=x".parse().unwrap();
        assert_eq!(format!("{url:?}"), "postgres://one:5432,[::1]:6/db");
        for bad in [
            "mysql://me:hunter2@one/db",
            "postgres://me:x@hunter2@one/db",
            "postgres://me:hunter2?x@one/db",
            "postgres://me:hunter2/db",
            "postgres://me:hunter2@one/db?sslmode=always",
            "postgres://me:hunter2@one/db?colour=red",
            "postgres://me:hunter2@/db",
        ] {
            assert!(!bad.parse::<DatabaseUrl>().unwrap_err().contains("hunter2"), "{bad}");
        }
    }

    #[test]
    fn libpqs_other_parameters_are_taken_or_refused_by_name() {
        let parse = |query| format!("postgres://one/db?{query}").parse::<DatabaseUrl>();
        let url = parse("target_session_attrs=primary&keepalives_count=4&client_encoding=UTF8&gssencmode=disable");
        assert_eq!(url.unwrap().config.get_keepalives_retries(), Some(4));
        for query in ["passfile=x", "target_session_attrs=standby", "gssencmode=require", "service=x"] {
            assert!(parse(query).unwrap_err().contains(query.split('=').next().unwrap()), "{query}");
        }
    }

    #[test]
    fn a_named_authority_is_checked_in_every_mode_with_tls() {
        let verifies = |query| format!("postgres://one/db?{query}").parse::<DatabaseUrl>().ok().map(|url| url.verifies);
        assert_eq!(verifies("sslmode=require"), Some(Verifies::Nothing));
        assert_eq!(verifies("sslmode=require&sslrootcert=ca.crt"), Some(Verifies::Authority));
        assert_eq!(verifies("sslrootcert=system"), Some(Verifies::AuthorityAndName));
        assert_eq!(verifies("sslmode=verify-ca"), None);
    }
}
