//! A namespace's nftables rules and the flows that they made, through `nft` and `conntrack`.

use std::collections::BTreeSet;

use lbaasd_core::dataplane;
use lbaasd_core::dataplane::nftables::{Objects, OpenFlows, Ruleset, TABLE, deleting_script};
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
        let listing = self.list_ruleset().await?;
        let mut open = OpenFlows::default();
        open.add_tracked(&self.flows().await?);
        for map in OpenFlows::maps(&dataplane::nftables::read_objects(&listing)) {
            open.add_map(&self.list(&format!("list map netdev {TABLE} {map}")).await?);
        }
        dataplane::nftables::read_forwarding(&listing, &open, self.0.number()?, into);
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
        let flows = if rules.may_disown_flows() { self.flows().await? } else { String::new() };
        let stale = BTreeSet::from_iter(dataplane::nftables::read_flows(&flows).filter(|flow| rules.disowns(flow)));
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
        nft(Some(self.0), &["netdev", "inet"].map(deleting_script).concat()).await
    }

    async fn read(&self) -> anyhow::Result<(Objects, Option<Digest>)> {
        let content = nftables::read(Some(self.0), TABLE, None).await?.content;
        let listing = if content.is_some() { self.list_ruleset().await? } else { Value::Null };
        Ok((dataplane::nftables::read_objects(&listing), content))
    }

    async fn list_ruleset(&self) -> anyhow::Result<Value> {
        self.list("--terse list ruleset").await
    }

    async fn list(&self, arguments: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&succeeded(run(Some(self.0), "nft", &format!("--json {arguments}"), "").await?)?)?)
    }

    async fn flows(&self) -> anyhow::Result<String> {
        succeeded(run(Some(self.0), "conntrack", "-L", "").await?)
    }

    async fn set_forwarding(&self, on: bool) -> anyhow::Result<()> {
        Ok(self.0.enter(move || Sysctls::forwarding(on).write()).await?)
    }
}
