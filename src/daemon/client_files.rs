//! What a new standalone store hands to its owner. There is no default password.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use crate::io::real::keys::random_secret;
use crate::io::real::state_dir::{StateDir, found, write_durably};

const ROOT_FILE: &str = "api-ca.crt";
/// What the files were last given, while that is no plain URL.
const HTTPS_URL_FILE: &str = "api-url";

/// Where a client on this host reaches the API.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    /// The authority that vouches for its certificate, as PEM, if that came with it.
    pub root: Option<Vec<u8>>,
}

pub fn local_address(mut listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => listen.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => listen.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listen
}

/// A database that went missing may come back, so the password that opens it is not replaced.
pub fn admin_password(state: &StateDir) -> anyhow::Result<String> {
    exported(state.path(), "PASSWORD").map_or_else(random_secret, Ok)
}

/// The rest of the files stays, since the operator may have edited them, or added other clouds.
pub fn replace_password(folder: &Path, new: &str) -> anyhow::Result<()> {
    let Some(old) = exported(folder, "PASSWORD") else { return Ok(()) };
    // `openrc` goes last, since it tells the old password.
    for (name, setting) in [("clouds.yaml", "password: "), ("openrc", "export OS_PASSWORD=")] {
        let Some(text) = found(std::fs::read_to_string(folder.join(name)))? else { continue };
        let value = if name == "openrc" { new.into() } else { lbaasd_core::to_json(&new) };
        let renewed = |line: &str| match line.split_once(setting) {
            Some((indent, present)) if unquoted(present) == unquoted(&old) => format!("{indent}{setting}{value}\n"),
            _ => format!("{line}\n"),
        };
        write_durably(&folder.join(name), &String::from_iter(text.lines().map(renewed)))?;
    }
    Ok(())
}

fn unquoted(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

fn exported(folder: &Path, name: &str) -> Option<String> {
    let openrc = std::fs::read_to_string(folder.join("openrc")).ok()?;
    let start = format!("export OS_{name}=");
    openrc.lines().find_map(|line| line.strip_prefix(&start)).filter(|value| !value.is_empty()).map(String::from)
}

/// When TLS has been turned on or off, the files would otherwise lead nowhere. A URL of the operator's own stays.
pub fn follow_scheme(state: &StateDir, local: SocketAddr, endpoint: &Endpoint) -> anyhow::Result<()> {
    let last = std::fs::read_to_string(state.join(HTTPS_URL_FILE)).unwrap_or_else(|_| format!("http://{local}"));
    let is_ours = exported(state.path(), "AUTH_URL") == Some(format!("{last}/identity/v3"));
    let is_same_root = std::fs::read(state.join(ROOT_FILE)).ok() == endpoint.root;
    match exported(state.path(), "PASSWORD").filter(|_| is_ours && (last != endpoint.url || !is_same_root)) {
        Some(password) => write_client_files(state, endpoint, &password),
        None => Ok(()),
    }
}

pub fn write_client_files(state: &StateDir, endpoint: &Endpoint, password: &str) -> anyhow::Result<()> {
    let auth_url = format!("{}/identity/v3", endpoint.url);
    let auth = [
        ("auth_url", auth_url.as_str()),
        ("username", "admin"),
        ("password", password),
        ("project_name", "admin"),
        ("user_domain_name", "Default"),
        ("project_domain_name", "Default"),
    ];
    let keep = |name, text: Option<&str>| match text {
        Some(text) => write_durably(&state.join(name), text),
        None => Ok(found(std::fs::remove_file(state.join(name))).map(drop)?),
    };
    keep(ROOT_FILE, endpoint.root.as_deref().map(String::from_utf8_lossy).as_deref())?;
    keep(HTTPS_URL_FILE, Some(&*endpoint.url).filter(|url| url.starts_with("https:")))?;
    let authority = endpoint.root.as_ref().map(|_| state.join(ROOT_FILE).display().to_string());
    let mut general = vec![("region_name", crate::io::http::REGION), ("identity_api_version", "3")];
    general.extend(authority.as_deref().map(|file| ("cacert", file)));
    let export = |(name, value): &(&str, &str)| match *name {
        "cacert" => format!("export OS_CACERT='{}'\n", value.replace('\'', r"'\''")),
        _ => format!("export OS_{}={value}\n", name.to_uppercase()),
    };
    write_durably(&state.join("openrc"), &auth.iter().chain(&general).map(export).collect::<String>())?;

    let entries = |indent: &str, pairs: &[(&str, &str)]| -> String {
        pairs.iter().map(|(name, value)| format!("{indent}{name}: {}\n", lbaasd_core::to_json(value))).collect()
    };
    let clouds = format!("clouds:\n  lbaasd:\n{}    auth:\n{}", entries("    ", &general), entries("      ", &auth));
    write_durably(&state.join("clouds.yaml"), &clouds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_password_leaves_those_of_other_clouds_alone() {
        let folder = tempfile::tempdir().unwrap();
        let clouds = |own: &str| format!("lbaasd:\n  password: \"{own}\"\nother:\n  password: older\n");
        std::fs::write(folder.path().join("openrc"), "export OS_PASSWORD=old\n").unwrap();
        std::fs::write(folder.path().join("clouds.yaml"), clouds("old")).unwrap();
        replace_password(folder.path(), "new").unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join("clouds.yaml")).unwrap(), clouds("new"));
        assert_eq!(exported(folder.path(), "PASSWORD").unwrap(), "new");
    }
}
