//! `lbaasd doctor`. It tries things in a namespace that ends with it, and changes nothing on the host.

mod findings;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use lbaasd_core::model::SwitchKind;
use lbaasd_core::to_json;
use nix::unistd::{AccessFlags, access};
use rtnetlink::{LinkBridge, LinkVeth, LinkVlan, LinkVxlan};

use self::findings::{Feature, HostFacts, OVS_PROGRAMS, PROGRAMS, wanted_capacity};
use super::config::Config;
use super::settings_check::check_settings;
use crate::io::real::bird;
use crate::io::real::haproxy::{Cgroups, banner};
use crate::io::real::host::ceilings::{ceilings, enough_for};
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::Netlink;
use crate::io::real::host::programs::{locate, run, succeeded};
use crate::io::real::host::users::Users;
use crate::io::real::nftables::bridge_filter;

const NAT_TRIAL: &str = "table inet lbaasd_doctor {
    chain trial { type nat hook prerouting priority -100; udp dport 9 dnat ip to 192.0.2.1; }
}\n";

/// Prints the findings, and fails if the host can run no load balancer.
pub async fn doctor(config: Config, json: bool) -> anyhow::Result<()> {
    let diagnosis = examine(&config).await.diagnose();
    let text = if json { to_json(&diagnosis) + "\n" } else { diagnosis.to_text() };
    // The verdict stands whether or not anybody reads to the end.
    drop(std::io::stdout().write_all(text.as_bytes()));
    ensure!(diagnosis.fit, "this host cannot run load balancers until each failure is mended");
    Ok(())
}

async fn examine(config: &Config) -> HostFacts {
    let scratch = scratch().await;
    let wanted = wanted_capacity(config.capacity);
    let haproxy = config.haproxy.clone().or_else(|| locate("haproxy"));
    let programs = PROGRAMS.map(|(name, ..)| name).into_iter().chain(OVS_PROGRAMS);
    let with_remedy = |(name, room): (String, usize)| (name.clone(), (room, enough_for(&name, wanted)));
    HostFacts {
        kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into(),
        haproxy: haproxy.map(|path| (path.display().to_string(), banner(&path).map_err(|error| error.to_string()))),
        programs: programs.filter(|name| locate(name).is_some()).collect(),
        features: match &scratch {
            Ok(scratch) => try_features(scratch).await,
            Err(_) => Vec::new(),
        },
        privileges: outcome(scratch),
        limits: ceilings().await.unwrap_or_default().into_iter().map(with_remedy).collect(),
        wanted,
        has_own_users: Users::available() == Users::Own,
        cgroups: Cgroups::find().map(|cgroups| cgroups.folders()).map_err(|error| format!("{error:#}")),
        settings: check_settings(config).await.into_iter().map(|(name, result)| (name, outcome(result))).collect(),
        bridge_filter: bridge_filter().await,
        bgp_sessions: match &config.state_dir {
            Some(folder) => bird::sessions_in(folder).await,
            None => Default::default(),
        },
        uses_ovs: config.switch != SwitchKind::Bridge,
    }
}

async fn scratch() -> anyhow::Result<Netlink> {
    let scratch = Namespace::scratch().await.context("cannot make a network namespace")?;
    for folder in ["/run", "/run/netns"].into_iter().filter(|folder| Path::new(folder).exists()) {
        access(folder, AccessFlags::W_OK).with_context(|| format!("cannot write to {folder}"))?;
    }
    Ok(scratch)
}

async fn try_features(scratch: &Netlink) -> Vec<(Feature, Result<(), String>)> {
    let mut tried = vec![
        (Feature::Veth, outcome(scratch.add(LinkVeth::new("one", "two")).await)),
        (Feature::Bridge, outcome(scratch.add(LinkBridge::new("trial")).await)),
        (Feature::Vxlan, outcome(scratch.add(LinkVxlan::new("tunnel", 1)).await)),
    ];
    if let Ok(Some(lower)) = scratch.link_named("one").await {
        tried.push((Feature::Vlan, outcome(scratch.add(LinkVlan::new("tagged", lower.index, 1)).await)));
    }
    if locate("nft").is_some() {
        tried.push((Feature::Nat, outcome(run(None, "nft", "--check --file -", NAT_TRIAL).await.and_then(succeeded))));
    }
    tried
}

fn outcome<T>(result: Result<T, impl Into<anyhow::Error>>) -> Result<(), String> {
    result.map(drop).map_err(|error| format!("{:#}", error.into()))
}
