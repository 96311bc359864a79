//! A namespace's nftables rules and the flows that they made, through `nft` and `conntrack`.

use std::collections::BTreeSet;

use lbaasd_core::dataplane;
use lbaasd_core::dataplane::nftables::{Objects, Ruleset, TABLE};
use lbaasd_core::protocol::{Digest, Measurement};
use serde_json::Value;

use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::programs::{nft, run, succeeded};
use crate::io::real::host::sysctls::Sysctls;
use crate::io::real::nftables;

pub struct Forwarding<'a>(pub &'a Namespace);

impl Forwarding<'_> {
    pub async fn inspect(&self) -> anyhow::Result<Objects> {
        let (objects, content) = self.read().await?;
        Ok(dataplane::nftables::verified(objects, content))
    }

    pub async fn measure(&self, into: &mut Measurement) -> anyhow::Result<()> {
        dataplane::nftables::read_forwarding(&self.list_ruleset().await?, &self.flows().await?, self.0.number()?, into);
        Ok(())
    }

    pub async fn load(&self, rules: &Ruleset) -> anyhow::Result<()> {
        let (present, content) = self.read().await?;
        let script = if dataplane::nftables::has_drifted(&present, content) {
            tracing::info!("mending changed nftables rules for {:?}", rules.spec.vips);
            // This wakes a dormant table, which the kernel does only in a transaction of its own.
            nft(Some(self.0), &format!("add table inet {TABLE}\n")).await?;
            rules.rebuilding_script(&present)
        } else {
            rules.script(&present)
        };
        // The rules come first, since without them the namespace would forward anything.
        let loaded = nftables::load(Some(self.0), TABLE, &script).await?;
        self.set_forwarding(true).await?;
        let stale = dataplane::nftables::read_flows(&self.flows().await?)
            .filter(|flow| rules.disowns(flow))
            .collect::<BTreeSet<_>>();
        for dataplane::nftables::Flow { transport, to, reaches, .. } in stale {
            let vip = to.ip();
            let port = to.port();
            let member = reaches.ip();
            let member_port = reaches.port();
            let arguments = format!(
                "-D -p {transport} -d {vip} --dport {port} --reply-src {member} --reply-port-src {member_port}"
            );
            let output = run(Some(self.0), "conntrack", &arguments, "").await?;
            // It also fails when the flows have ended by themselves.
            if !String::from_utf8_lossy(&output.stderr).contains("0 flow entries") {
                succeeded(output)?;
            }
        }
        nft(Some(self.0), &rules.marking_script(loaded.and_then(|reading| reading.content))).await
    }

    pub async fn drop_rules(&self) -> anyhow::Result<()> {
        self.set_forwarding(false).await?;
        nft(Some(self.0), &format!("add table inet {TABLE}\ndelete table inet {TABLE}\n")).await
    }

    async fn read(&self) -> anyhow::Result<(Objects, Option<Digest>)> {
        let objects = dataplane::nftables::read_objects(&self.list_ruleset().await?);
        Ok((objects, nftables::read(Some(self.0), TABLE, None).await?.content))
    }

    async fn list_ruleset(&self) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&succeeded(run(Some(self.0), "nft", "--json --terse list ruleset", "").await?)?)?)
    }

    async fn flows(&self) -> anyhow::Result<String> {
        succeeded(run(Some(self.0), "conntrack", "-L", "").await?)
    }

    async fn set_forwarding(&self, on: bool) -> anyhow::Result<()> {
        Ok(self.0.enter(move || Sysctls::forwarding(on).write()).await?)
    }
}
