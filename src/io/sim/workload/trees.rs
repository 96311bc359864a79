//! Calls that name several parts of a load balancer at once.

use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use super::calls::{Call, parse, post, request};
use super::{Target, Workload};
use crate::io::sim::model::{Edit, Kind, Name, object};

impl<'a> Workload<'a> {
    /// A pool for all the listeners of a load balancer, or one that names no parent, or two that disagree.
    pub(super) fn create_shared_pool(&mut self) -> Option<Call> {
        let (_, listener) = self.choose(|kind| kind == Kind::Listener)?;
        self.protocol = listener.text("protocol");
        let (pool, mut body, add) = self.new_resource(Kind::Pool, Some(&listener.root));
        let mut edits = vec![Edit::Invalid];
        match self.among(["shared", "shared", "parentless", "foreign"]) {
            "shared" => {
                let listeners = self.parts_of(&listener.root, Kind::Listener);
                listeners.first()?;
                body["loadbalancer_id"] = json!(self.among([true, false]).then(|| self.root_id(listener)));
                body["listeners"] = listeners.iter().map(|(_, shown)| json!({ "id": shown.id })).collect();
                let bind = |(name, _): &Target| Edit::Bind { listener: (*name).clone(), pool: pool.clone() };
                edits = [add].into_iter().chain(listeners.iter().map(bind)).collect();
            }
            "foreign" => {
                let (_, other) = self.audit.of_kind(Kind::LoadBalancer).find(|(name, _)| **name != listener.root)?;
                (body["loadbalancer_id"], body["listener_id"]) = (json!(other.id), json!(listener.id));
            }
            _ => {}
        }
        Some(post(Kind::Pool, "", body, edits, self.root_id(listener)))
    }

    /// One request that keeps, changes and drops listeners and pools, and may add one of each.
    pub(super) fn change_tree(&mut self) -> Option<Call> {
        let (name, shown) = self.choose(|kind| kind == Kind::LoadBalancer)?;
        let mut listeners = self.list_again(name, Kind::Listener);
        let mut pools = self.list_again(name, Kind::Pool);
        let mut added = Vec::new();
        if self.among([true, false]) {
            let (listener, mut listener_body, add_listener) = self.new_resource(Kind::Listener, Some(name));
            let (pool, pool_body, add_pool) = self.new_resource(Kind::Pool, Some(name));
            listener_body["default_pool"] = json!({ "name": pool });
            listeners.entries.push(listener_body);
            pools.entries.push(pool_body);
            pools.names.push(pool.clone());
            // The new pool counts against a quota before those that are dropped have gone.
            added = vec![add_pool, add_listener, Edit::Bind { listener, pool }, Edit::MayFail(403)];
        }
        let keep_only = |kind, names| Edit::KeepOnly { parent: name.clone(), kind, names };
        let edits = [
            vec![Edit::Set(name.clone(), Default::default()), keep_only(Kind::Listener, listeners.names)],
            pools.changes,
            listeners.changes,
            added,
            vec![keep_only(Kind::Pool, pools.names)],
        ];
        let tree = json!({ "listeners": listeners.entries, "pools": pools.entries });
        Some(Call {
            method: "PUT",
            path: format!("{}/tree", self.path(shown)),
            action: Some(Action::UpdateTree(parse(&shown.id), request(&tree))),
            body: json!({ "loadbalancer": tree }),
            by_tenant: false,
            is_sent_twice: false,
            edits: edits.concat(),
            subject: Some(shown.id.clone()),
            may_stop_traffic: true,
        })
    }

    fn list_again(&mut self, load_balancer: &Name, kind: Kind) -> Listing {
        let mut listing = Listing::default();
        for (name, shown) in self.parts_of(load_balancer, kind) {
            let mut entry = match self.among(["keep", "keep", "change", "change", "drop"]) {
                "keep" => json!({}),
                "change" => self.changes(shown),
                _ => continue,
            };
            listing.changes.push(Edit::Set(name.clone(), object(entry.clone())));
            entry["id"] = json!(shown.id);
            listing.entries.push(entry);
            listing.names.push(name.clone());
        }
        listing
    }

    pub(super) fn parts_of(&self, load_balancer: &Name, kind: Kind) -> Vec<Target<'a>> {
        let parts = self.audit.of_kind(kind).filter(|(_, part)| part.root == *load_balancer);
        parts.filter(|(_, part)| part.status() != "PENDING_DELETE").collect()
    }
}

/// A list in a request, and what the model makes of it.
#[derive(Default)]
struct Listing {
    entries: Vec<Value>,
    names: Vec<Name>,
    changes: Vec<Edit>,
}
