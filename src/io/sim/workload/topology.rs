//! Giving a load balancer another topology or flavor.

use serde_json::json;

use super::{Call, Target, Workload};
use crate::io::sim::model::{Edit, Entry, Kind, PAIR, object};

impl<'a> Workload<'a> {
    pub(super) fn change_topology(&mut self) -> Option<Call> {
        let (name, shown) = self.could_be_a_pair()?;
        self.set_topology(name, if shown.text("topology") == PAIR { "SINGLE" } else { PAIR })
    }

    pub fn set_topology(&self, name: &str, topology: &str) -> Option<Call> {
        let call = self.update(self.audit.shown.get_key_value(name)?, json!({ "topology": topology }));
        Some(call.with_a_pause())
    }

    pub(super) fn change_flavor(&mut self) -> Option<Call> {
        let target @ (name, _) = self.could_be_a_pair()?;
        let flavor = self.entry(Entry::Flavor)?;
        let (flavor, id) = Some((flavor.0, &flavor.1.id)).filter(|_| self.among([true, true, false])).unzip();
        let mut call = self.update(target, json!({ "flavor_id": id }));
        call.edits = vec![Edit::Set(name.clone(), object(json!({ "flavor_id": flavor })))];
        call.edits.splice(..0, flavor.map(|flavor| Edit::Use { entry: flavor.clone(), by: name.clone() }));
        Some(call.with_a_pause())
    }

    /// A zone may have only one host, and a trial may take one of all the hosts away.
    fn could_be_a_pair(&self) -> Option<Target<'a>> {
        let target = self.choose(|kind| kind == Kind::LoadBalancer)?;
        (self.hosts >= 3 && target.1.view["availability_zone"].is_null()).then_some(target)
    }
}

impl Call {
    /// The VIPs change ports. It is refused while the store knows of no second host.
    fn with_a_pause(mut self) -> Self {
        self.edits.push(Edit::MayFail(409));
        Self { may_stop_traffic: true, ..self }
    }
}
