//! Accounts from `clouds.yaml`, and the HTTP client that they are used with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, anyhow};
use axum::http::{Request, Response};
use bytes::Bytes;
use encoding_rs::UTF_8;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;

use crate::io::openstack::{Account, CloudSession, HttpTransport};

const LARGEST_ANSWER: usize = 256 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct CloudsFile {
    clouds: BTreeMap<String, Account>,
    #[serde(rename = "public-clouds")]
    profiles: BTreeMap<String, Account>,
}

/// The cloud of this name, from `file` or else from where OpenStack's clients look.
pub fn find_account(name: &str, file: Option<&Path>) -> anyhow::Result<Account> {
    find_account_over(Account::default(), name, file)
}

/// `secure.yaml` wins over `clouds.yaml`, and that over its `profile`. `rest` counts only if they are not enough to sign
/// in with, so that variables which were set for another cloud do no harm.
pub fn find_account_over(rest: Account, name: &str, file: Option<&Path>) -> anyhow::Result<Account> {
    let file = file.map(PathBuf::from).or_else(|| locate("clouds", Some("OS_CLIENT_CONFIG_FILE")));
    let files = Vec::from_iter(file.into_iter().chain(locate("secure", Some("OS_CLIENT_SECURE_FILE"))));
    let file = files.first().context("there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack")?;
    let mut clouds = BTreeMap::<String, Account>::new();
    for file in &files {
        for (name, account) in read(file)?.clouds {
            let below = clouds.remove(&name).unwrap_or_default();
            clouds.insert(name, account.over(below));
        }
    }
    let mut account = clouds.remove(name).with_context(|| {
        format!("{} has no cloud '{name}'; it has: {}", file.display(), Vec::from_iter(clouds.into_keys()).join(", "))
    })?;
    let mut remedy = "add it under 'auth'".to_owned();
    if let Some(profile) = account.profile.clone() {
        let profiles = locate("clouds-public", None).map(|file| read(&file)).transpose()?;
        match profiles.and_then(|mut file| file.profiles.remove(&profile)) {
            Some(below) => account = account.over(below),
            None => remedy += &format!(", or put its profile '{profile}' into clouds-public.yaml"),
        }
    }
    if account.credentials().is_err() && !account.is_direct() {
        account = account.over(rest);
    }
    match account.credentials() {
        Err(missing) if !account.is_direct() => {
            Err(anyhow!("{}: the cloud '{name}' lacks '{missing}': {remedy}", file.display()))
        }
        _ => Ok(account),
    }
}

fn locate(stem: &str, variable: Option<&str>) -> Option<PathBuf> {
    let own = env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .into_iter()
        .chain(env::home_dir().map(|home| home.join(".config")));
    let folders = own.chain(["/etc/xdg", "/etc"].map(PathBuf::from)).map(|folder| folder.join("openstack"));
    let files = [PathBuf::new()]
        .into_iter()
        .chain(folders)
        .flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(stem).with_extension(end)));
    variable.and_then(env::var_os).map(PathBuf::from).into_iter().chain(files).find(|file| file.is_file())
}

fn read(file: &Path) -> anyhow::Result<CloudsFile> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let text = UTF_8.decode(&bytes).0;
    // The parser's own message would quote the lines around the mistake, and so perhaps a password.
    serde_saphyr::from_str(&text).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        anyhow!(
            "{}, line {line}: this is not YAML as clouds.yaml has it: check the indentation and the quotes",
            file.display()
        )
    })
}

pub fn open_session(account: Account, patience: Duration) -> anyhow::Result<CloudSession> {
    let read = |path: &String| {
        let at_home = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
        fs::read(at_home.unwrap_or(path.into())).with_context(|| format!("cannot read {path}"))
    };
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent("lbaasd");
    // Sooner than servers close an idle connection, so that no request is sent into one that is closing.
    client = client.pool_idle_timeout(Duration::from_secs(1)).tls_danger_accept_invalid_certs(!account.verifies());
    if let Some(path) = &account.cacert {
        client = client.tls_certs_only(
            reqwest::Certificate::from_pem_bundle(&read(path)?).with_context(|| format!("{path} is not PEM"))?,
        );
    }
    if let Some(path) = &account.cert {
        let key = openssl::pkey::PKey::private_key_from_pem(&read(account.key.as_ref().unwrap_or(path))?)?;
        client = client.identity(reqwest::Identity::from_pkcs8_pem(&read(path)?, &key.private_key_to_pem_pkcs8()?)?);
    }
    Ok(CloudSession::new(Arc::new(client.build()?), account, patience))
}

impl HttpTransport for reqwest::Client {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Bytes>>> {
        // Only the innermost cause says what went wrong, and it names no URL.
        let plain =
            |error: reqwest::Error| io::Error::other(anyhow::Error::from(error.without_url()).root_cause().to_string());
        Box::pin(async move {
            let (parts, body) =
                Response::from(self.execute(request.try_into().map_err(plain)?).await.map_err(plain)?).into_parts();
            Ok(Response::from_parts(
                parts,
                Limited::new(body, LARGEST_ANSWER).collect().await.map_err(io::Error::other)?.to_bytes(),
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(text: &str) -> Result<Account, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        find_account("a", Some(file.path()))
            .map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
    }

    #[test]
    fn a_password_that_looks_like_a_number_stays_as_it_was_written() {
        let text = "\u{feff}clouds:\r\n  a:\r\n    verify: False\r\n    regions: [x]\r\n    auth: {auth_url: u, username: n, project_id: 1e3, password: 007}\r\n";
        let account = account(text).unwrap();
        let expected = ("007", "1e3", false);
        let auth = &account.credentials().unwrap()["auth"];
        let found = (
            auth["identity"]["password"]["user"]["password"].as_str().unwrap(),
            auth["scope"]["project"]["id"].as_str().unwrap(),
        );
        assert_eq!((found.0, found.1, account.verifies()), expected);
    }

    #[test]
    fn a_mistake_is_named_without_quoting_the_file() {
        assert_eq!(account("clouds: {b: {}}").unwrap_err(), "FILE has no cloud 'a'; it has: b");
        assert_eq!(
            account("clouds: {a: {auth: {auth_url: u}}}").unwrap_err(),
            "FILE: the cloud 'a' lacks 'username': add it under 'auth'"
        );
        let complaint = account("clouds:\n  a:\n    auth: [hunter2]").unwrap_err();
        assert!(complaint.starts_with("FILE, line 3: ") && !complaint.contains("hunter2"), "{complaint}");
    }
}
