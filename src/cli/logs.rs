//! `lbaasd logs`.

use std::time::Duration;

use lbaasd_core::model::ProvisioningStatus;
use serde_json::Value;

use super::client::Client;
use super::json::text;
use super::sign_in::PATIENCE;
use super::terminal::{Progress, cell, say, tell};
use super::views::Listener;
use super::{Exit, Failure, Outcome};

#[derive(clap::Args)]
#[group(skip)]
pub struct Logs {
    /// A load balancer or a listener, by name or id
    name: String,
    /// Only the listener on this port
    #[arg(long)]
    port: Option<u16>,
    /// Keep showing new lines
    #[arg(short, long)]
    follow: bool,
    /// Turn the log on
    #[arg(long)]
    on: bool,
    /// Turn the log off
    #[arg(long, conflicts_with_all = ["on", "follow"])]
    off: bool,
}

impl Logs {
    pub(super) async fn run(&self, client: &Client, json: bool) -> Outcome {
        let mut listeners = self.listeners(client).await?;
        if self.on || self.off {
            for listener in &listeners {
                switch(client, listener, self.on).await?;
            }
            if !self.follow {
                return Ok(());
            }
        }
        listeners.retain(|listener| self.on || listener.access_log);
        if listeners.is_empty() {
            let name = &self.name;
            return Err(Failure(
                Exit::NotFound,
                format!("{name} keeps no access log: `lbaasd logs {name} --on` starts one"),
            ));
        }
        let mut shown = vec![Vec::new(); listeners.len()];
        loop {
            let mut new = Vec::new();
            for (listener, shown) in listeners.iter().zip(&mut shown) {
                let log = client.access_log(&listener.resource.id).await?;
                let lines = Vec::from_iter(log.lines.into_iter().filter(Value::is_object));
                // An empty answer may only mean that the host has not reported yet.
                if !lines.is_empty() {
                    new.extend(unseen(shown, &lines).iter().map(|line| (listener, line.clone())));
                    *shown = lines;
                }
            }
            new.sort_by(|(_, one), (_, other)| text(&one["time"]).cmp(text(&other["time"])));
            let is_read = new.into_iter().all(|(listener, line)| say(&written(listener, line, json)));
            if !(self.follow && is_read) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn listeners(&self, client: &Client) -> Outcome<Vec<Listener>> {
        let mut all = match client.directory().await?.find(&self.name) {
            Ok(view) => {
                client.tree(&view.resource.id).await?.into_view().listeners.into_iter().map(|it| it.listener).collect()
            }
            Err(missing @ Failure(Exit::NotFound, _)) => {
                let mut all = client.listeners().await?;
                all.retain(|listener| *listener.resource.name == self.name || listener.resource.id == self.name);
                match all.len() {
                    0 => return Err(missing),
                    1 => all,
                    _ => {
                        return Err(Failure(
                            Exit::FileError,
                            "several listeners have that name: give the load balancer's".into(),
                        ));
                    }
                }
            }
            Err(failure) => return Err(failure),
        };
        all.retain(|it| self.port.is_none_or(|port| it.protocol_port == port));
        all.retain(|it| !matches!(it.protocol.as_str(), "UDP" | "SCTP"));
        if all.is_empty() {
            let port = self.port.map(|port| format!(" on port {port}")).unwrap_or_default();
            return Err(Failure(Exit::NotFound, format!("{} has no TCP or HTTP listener{port}", self.name)));
        }
        Ok(all)
    }
}

/// Returns once the host has it, so that the next request is logged.
async fn switch(client: &Client, listener: &Listener, on: bool) -> Outcome {
    let id = &listener.resource.id;
    let label = listener.label();
    if listener.access_log != on {
        client.set_access_log(id, on).await?;
    }
    let state = |it: &Listener| format!("{label} is {} {}", it.resource.provisioning_status, it.resource.reason());
    let pending = |it: &Listener| it.resource.is_pending().then(|| state(it));
    let seen = Progress::new(PATIENCE).wait(async || client.listener(id).await, pending).await?;
    match seen.resource.provisioning_status {
        ProvisioningStatus::Active => {
            tell(&format!("The access log of {label} is {}.", if on { "on" } else { "off" }));
            Ok(())
        }
        ProvisioningStatus::Error => Err(Failure(Exit::Unwell, state(&seen))),
        _ => Err(Failure(Exit::TimedOut, state(&seen))),
    }
}

/// The log is a window that slides, so the last answer's end is this one's beginning.
fn unseen<'a>(shown: &[Value], lines: &'a [Value]) -> &'a [Value] {
    let overlap = (0..=shown.len().min(lines.len())).rev().find(|count| shown.ends_with(&lines[..*count]));
    &lines[overlap.unwrap_or_default()..]
}

fn written(listener: &Listener, mut line: Value, json: bool) -> String {
    if json {
        line["listener_id"] = listener.resource.id.as_str().into();
        return line.to_string();
    }
    let fields = ["time", "client", "member", "status", "bytes_out", "milliseconds", "ending", "request"];
    let [time, client, member, status, bytes, took, ending, request] =
        fields.map(|field| Some(cell(&line[field])).filter(|it| !it.is_empty()).unwrap_or("-".into()));
    format!("{time} {} {client} -> {member} {status} {bytes}B {took}ms {ending} {request}", listener.label())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn following_shows_each_line_once() {
        let lines = |text: &str| Vec::from_iter(text.chars().map(|letter| json!(letter)));
        for (shown, now, new) in [("", "ab", "ab"), ("ab", "ab", ""), ("abc", "bcde", "de"), ("ab", "xy", "xy")] {
            assert_eq!(unseen(&lines(shown), &lines(now)), lines(new));
        }
    }
}
