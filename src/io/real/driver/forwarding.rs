//! A namespace's nftables rules and the flows that they made, through `nft` and `conntrack`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::core::protocol::Measurement;
use crate::core::render::{self, Objects, Ruleset, TABLE};
use crate::io::real::namespace::{Namespace, set_sysctl};
use crate::io::real::programs::{nft, run, succeeded};

/// Forwarding is on for exactly as long as there may be rules. So a load balancer that has none
/// costs no process, and needs neither program.
const FORWARDING: [&str; 2] = ["ipv4/ip_forward", "ipv6/conf/all/forwarding"];

/// In the calling thread's namespace.
pub fn is_on() -> std::io::Result<bool> {
    Ok(std::fs::read_to_string(format!("/proc/sys/net/{}", FORWARDING[0]))?.trim() == "1")
}

pub struct Forwarding<'a>(pub &'a Namespace);

impl Forwarding<'_> {
    pub async fn inspect(&self) -> anyhow::Result<Objects> {
        Ok(render::read_objects(&self.list_ruleset().await?))
    }

    pub async fn measure(&self, into: &mut Measurement) -> anyhow::Result<()> {
        render::read_forwarding(&self.list_ruleset().await?, &self.flows().await?, self.0.number()?, into);
        Ok(())
    }

    pub async fn load(&self, rules: &Ruleset) -> anyhow::Result<()> {
        // The rules come first, since without them the namespace would forward anything.
        nft(Some(self.0), &rules.script(&self.inspect().await?)).await?;
        self.set_forwarding("1").await?;
        let stale =
            render::read_flows(&self.flows().await?).filter(|flow| rules.disowns(flow)).collect::<BTreeSet<_>>();
        for render::Flow { transport, to, reaches, .. } in stale {
            let (vip, port, member, member_port) = (to.ip(), to.port(), reaches.ip(), reaches.port());
            let arguments = format!(
                "-D -p {transport} -d {vip} --dport {port} --reply-src {member} --reply-port-src {member_port}"
            );
            let output = run(Some(self.0), "conntrack", &arguments, "").await?;
            // It also fails when the flows have ended by themselves.
            if !String::from_utf8_lossy(&output.stderr).contains("0 flow entries") {
                succeeded(output)?;
            }
        }
        nft(Some(self.0), &rules.marking_script()).await
    }

    pub async fn drop_rules(&self) -> anyhow::Result<()> {
        nft(Some(self.0), &format!("add table inet {TABLE}\ndelete table inet {TABLE}\n")).await?;
        self.set_forwarding("0").await
    }

    async fn list_ruleset(&self) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&succeeded(run(Some(self.0), "nft", "--json --terse list ruleset", "").await?)?)?)
    }

    async fn flows(&self) -> anyhow::Result<String> {
        succeeded(run(Some(self.0), "conntrack", "-L", "").await?)
    }

    async fn set_forwarding(&self, value: &'static str) -> anyhow::Result<()> {
        Ok(self.0.enter(move || FORWARDING.iter().try_for_each(|name| set_sysctl(name, value))).await?)
    }
}
