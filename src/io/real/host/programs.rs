//! Finding and running the programs that lbaasd has do a part of its work.

use std::env;
use std::path::PathBuf;
use std::process::{Output, Stdio};

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::namespace::Namespace;

/// A program on `PATH`, or where distributions put those that are for root.
pub fn locate(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

pub fn require(name: &str) -> anyhow::Result<PathBuf> {
    locate(name).with_context(|| {
        let package = if name == "nft" {
            "nftables"
        } else if name == "bird" {
            "bird2"
        } else if name.starts_with("ovs-") {
            "openvswitch-switch"
        } else {
            name
        };
        format!("the host lacks the program '{name}' (apt-get install {package})")
    })
}

/// Runs a program to its end, in a namespace or on the host itself.
pub async fn run(namespace: Option<&Namespace>, program: &str, arguments: &str, input: &str) -> anyhow::Result<Output> {
    let mut command = Command::new(require(program)?);
    command
        .args(arguments.split_whitespace())
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = match namespace {
        Some(namespace) => namespace.enter(move || command.spawn()).await?,
        None => command.spawn()?,
    };
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes()).await?;
    }
    Ok(child.wait_with_output().await?)
}

pub async fn nft(namespace: Option<&Namespace>, script: &str) -> anyhow::Result<()> {
    succeeded(run(namespace, "nft", "--file -", script).await?).map(drop)
}

pub fn succeeded(output: Output) -> anyhow::Result<String> {
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).lines().take(2).collect::<Vec<_>>().join(" ")
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
