//! Keeping routers and floating IPs with the ports that they serve.

use std::collections::BTreeSet;

use super::{Effect, Plugin};
use crate::model::*;

impl Plugin {
    /// Follows from the records that this step changed, so no rule has to remember routers.
    pub(super) fn follow_routing_changes(&mut self) {
        let records = &self.state.records;
        // Their load balancers may now need a physical network.
        let interfaces = records.edits::<Router>().flat_map(|edit| records.interfaces_of(edit.id));
        let new = records
            .edits::<Port>()
            .filter_map(|edit| edit.after)
            .filter(|port| matches!(port.service, Some(RouterRole::Interface(_))));
        let holders =
            interfaces.chain(new).flat_map(|it| records.under::<Port, _>(it.network)).filter_map(|port| port.held_by);
        self.moves.to_review.extend(holders.map(|holder| holder.load_balancer));

        for id in self.state.records.routers_concerned() {
            let (unserved, records, _) =
                self.transact(&Caller::internal(), |transaction| transaction.spread_router(id));
            self.state.records = records;
            let note =
                |host| format!("the router {id} has no gateway on {host}: its external network has no address left");
            self.effects.extend(unserved.into_iter().map(note).map(Effect::Note));
        }
        let records = &self.state.records;
        let ports = records.edits::<Port>().flat_map(|edit| records.ids(Key::under(edit.id)));
        self.follow_targets(ports.chain(records.edits::<FloatingIp>().map(|edit| edit.id)).collect());
    }

    /// Which copy of a pair is active is in no record, so it is looked at on every pulse.
    pub(super) fn follow_pairs(&mut self) {
        self.follow_targets(self.state.records.all().map(FloatingIp::id).collect());
    }

    fn follow_targets(&mut self, ids: BTreeSet<Id<FloatingIp>>) {
        for id in ids {
            let Some(floating) = self.state.records.get(id) else { continue };
            let host = floating.target.and_then(|target| self.state.serving_host(target.port)).cloned();
            if host != floating.host && !(planted!(FloatingIpStaysBehind) && floating.host.is_some()) {
                self.state.records.update(id, |floating| floating.host = host);
            }
        }
    }
}
