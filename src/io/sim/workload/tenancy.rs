//! Calls on the catalog and on quotas, and calls by the second project.

use lbaasd_core::plugin::Action;
use lbaasd_core::secrets::sample::certificate_with_key;
use serde_json::{Value, json};

use super::calls::{Call, post, request};
use super::{Intent, Target, Workload};
use crate::io::sim::model::{Edit, Entry, Kind, PAIR, TENANT, object};
use crate::io::sim::site::ZONES;

impl<'a> Workload<'a> {
    /// The fields of a new entry, which also serve to change one.
    pub(super) fn new_entry(&mut self, entry: Entry) -> Value {
        match entry {
            Entry::FlavorProfile => {
                // The first zone has two hosts only when there are three.
                let topology = if self.hosts >= 3 { self.among([PAIR, PAIR, "SINGLE"]) } else { "SINGLE" };
                let mut terms = json!({ "threads": self.among([3, 5]), "loadbalancer_topology": topology });
                if self.varies_settings {
                    terms["max_connections"] = json!(self.among([None, Some(2_000)]));
                    terms["memory_mb"] = json!(self.among([None, Some(4_096)]));
                }
                json!({ "flavor_data": terms.to_string() })
            }
            // Only the first zone is sure to have a host.
            Entry::ZoneProfile => json!({ "availability_zone_data": json!({ "compute_zone": ZONES[0] }).to_string() }),
            Entry::Flavor | Entry::Zone => json!({ "enabled": self.among([true, true, true, false]) }),
            Entry::Secret => {
                json!({ "payload": certificate_with_key(self.among([1, 2, 3])).ok(), "payload_content_type": "text/plain" })
            }
            Entry::Quota => {
                json!({ self.among(["loadbalancer", "listener", "pool", "member"]): self.among([0, 1, 2]) })
            }
        }
    }

    /// An offer, or first a profile for it; or a secret.
    pub(super) fn stock_catalog(&mut self) -> Option<Call> {
        let flavor = (Entry::Flavor, Some(Entry::FlavorProfile));
        let (entry, needs) =
            self.among([flavor, flavor, (Entry::Zone, Some(Entry::ZoneProfile)), (Entry::Secret, None)]);
        self.stock(entry, needs)
    }

    /// A whole tree with a flavor, which is mostly a pair's. It takes two calls before there is one.
    pub(super) fn create_pair(&mut self) -> Option<Call> {
        match self.entry(Entry::Flavor) {
            Some((name, shown)) => Some(self.create_tree_with(vec![("flavor_id", json!(shown.id), json!(name))])),
            None => self.stock(Entry::Flavor, Some(Entry::FlavorProfile)),
        }
    }

    /// The next of the calls that surely make a pair: its profile, its flavor, and then the load balancer.
    pub fn step_towards_a_pair(mut self) -> Option<Call> {
        // Each choice is then the first of its options.
        (self.knob, self.varies_settings) = (0, false);
        let catalog = &self.audit.catalog;
        let profile = catalog.iter().find(|(_, shown)| shown.text("flavor_data").contains(PAIR));
        let is_its_flavor = |(_, shown): &Target| {
            profile.is_some_and(|(name, _)| shown.parent.as_ref() == Some(name)) && shown.view["enabled"] == true
        };
        match catalog.iter().find(is_its_flavor) {
            Some((name, shown)) => Some(self.create_tree_with(vec![("flavor_id", json!(shown.id), json!(name))])),
            None => self.stock_under(Entry::Flavor, Some(Entry::FlavorProfile), profile),
        }
    }

    fn stock(&mut self, entry: Entry, needs: Option<Entry>) -> Option<Call> {
        self.stock_under(entry, needs, needs.and_then(|needed| self.entry(needed)))
    }

    fn stock_under(&mut self, entry: Entry, needs: Option<Entry>, profile: Option<Target>) -> Option<Call> {
        let kind = Kind::Catalog(needs.filter(|_| profile.is_none()).unwrap_or(entry));
        let (name, mut body, add) = self.new_resource(kind, profile.map(|(name, _)| name));
        let mut edits = vec![add];
        if let Some((profile, shown)) = profile {
            body[format!("{}_profile_id", kind.singular())] = json!(shown.id);
            edits.push(Edit::Use { entry: profile.clone(), by: name });
        } else if needs.is_some() {
            body["provider_name"] = json!("haproxy");
        }
        Some(post(kind, "", body, edits, None))
    }

    pub(super) fn change_catalog(&mut self) -> Option<Call> {
        let entry = self.among([Entry::FlavorProfile, Entry::Flavor, Entry::ZoneProfile, Entry::Zone, Entry::Secret]);
        let target = self.entry(entry)?;
        if entry == Entry::Secret || self.among([true, false]) {
            return Some(self.delete_entry(target));
        }
        let changes = self.new_entry(entry);
        Some(self.update(target, changes))
    }

    pub fn delete_entry(&self, target @ (_, shown): Target) -> Call {
        let mut call = self.delete(target, false);
        // A deleted load balancer uses its flavor and its zone until its host lets go.
        call.edits.extend(shown.parent.as_ref().map(|_| Edit::MayFail(409)));
        call
    }

    pub(super) fn set_quota(&mut self) -> Call {
        let kind = Kind::Catalog(Entry::Quota);
        let path = format!("{}/{}", kind.path(""), self.fixtures.tenant_project);
        if self.among([true, false, false, false]) {
            let edits = vec![Edit::Remove { name: TENANT.into(), cascade: false }];
            return Call { method: "DELETE", path, edits, ..Call::default() };
        }
        let mut limits = kind.defaults().clone();
        limits.extend(object(self.new_entry(Entry::Quota)));
        let body = json!({ "quota": limits });
        let edits = vec![Edit::Add { name: TENANT.into(), kind, parent: None, settings: limits }];
        Call { method: "PUT", path, body, edits, ..Call::default() }
    }

    /// A whole tree with a flavor, a zone and an additional VIP, as far as the dice and the catalog go.
    pub(super) fn create_from_catalog(&mut self) -> Call {
        let mut extras = Vec::new();
        for (field, entry) in [("flavor_id", Entry::Flavor), ("availability_zone", Entry::Zone)] {
            let offer = self.entry(entry).filter(|_| self.among([true, true, false]));
            extras.extend(offer.map(|(name, shown)| (field, json!(shown.id), json!(name))));
        }
        if self.among([true, false]) {
            let vips = json!([{ "subnet_id": self.fixtures.second_vip_subnet }]);
            extras.push(("additional_vips", vips.clone(), vips));
        }
        if self.among([true, false]) {
            extras.push(("project_id", json!(self.fixtures.tenant_project), json!(TENANT)));
        }
        self.create_tree_with(extras)
    }

    /// Each extra is a field, with its value for the API and its value for the model.
    fn create_tree_with(&mut self, extras: Vec<(&str, Value, Value)>) -> Call {
        let mut call = self.create_load_balancer(true);
        let body = &mut call.body["loadbalancer"];
        let name = body["name"].as_str().unwrap_or_default().to_owned();
        for (field, sent, modelled) in extras {
            body[field] = sent;
            let entry = modelled.as_str().filter(|_| field != "project_id");
            call.edits.extend(entry.map(|entry| Edit::Use { entry: entry.into(), by: name.clone() }));
            call.edits.push(Edit::Set(name.clone(), object(json!({ field: modelled }))));
        }
        call.action = Some(Action::CreateLoadBalancer(request(body)));
        call
    }

    pub(super) fn set_certificate(&mut self) -> Option<Call> {
        let (secret, shown) = self.entry(Entry::Secret)?;
        let listener = self.audit.shown.iter().find(|(_, shown)| shown.text("protocol") == "TERMINATED_HTTPS")?;
        let mut call = self.update(listener, json!({ "default_tls_container_ref": format!("{secret}/{}", shown.id) }));
        call.edits.insert(0, Edit::Use { entry: secret.clone(), by: listener.0.clone() });
        Some(call)
    }

    /// On its own load balancers, on the administrator's, or on what no tenant may do.
    pub(super) fn act_as_tenant(&mut self) -> Option<Call> {
        use Intent::*;
        let intent =
            self.among([CreateTree, CreateListener, CreateMember, ReplaceMembers, Update, DeleteChild, SetQuota]);
        let mut call = match intent {
            CreateTree if !self.is_crowded() => {
                self.create_tree_with(vec![("project_id", json!(self.fixtures.tenant_project), json!(TENANT))])
            }
            _ => self.try_call(intent)?,
        };
        let subject = call.subject.as_deref().and_then(|id| self.audit.name_of(id));
        call.edits.splice(
            ..0,
            subject.cloned().map(Edit::AsTenant).into_iter().chain((intent == SetQuota).then_some(Edit::Forbidden)),
        );
        Some(Call { by_tenant: true, ..call })
    }

    pub(super) fn entry(&self, entry: Entry) -> Option<Target<'a>> {
        let entries: Vec<Target> =
            self.audit.catalog.iter().filter(|(_, shown)| shown.kind == Kind::Catalog(entry)).collect();
        entries.get(self.pick % entries.len().max(1)).copied()
    }
}
