//! Calls on LBaaS v1. The model does not follow these: hosts are held to what the API shows of them.

use serde_json::{Value, json};

use super::networking::{call, path};
use super::{Call, Workload, member_address};
use crate::io::sim::situations::{Situation, reach_if};

impl Workload<'_> {
    /// Builds up two pools with a VIP, members and monitors, and moves those between the pools.
    pub(super) fn use_v1(&mut self) -> Option<Call> {
        let api = self.api;
        let fixtures = self.fixtures;
        let [pools, vips, members, monitors] =
            ["pools", "vips", "members", "health_monitors"].map(|name| api.network_list(&format!("lb/{name}")));
        if pools.len() < 2 {
            let subnet = self.among([&fixtures.vip_subnet, &fixtures.far_subnet]);
            return Some(call(
                "POST",
                "lb/pools",
                json!({ "pool": { "subnet_id": subnet, "protocol": "HTTP", "lb_method": "ROUND_ROBIN" } }),
            ));
        }
        let pool = &pools[self.pick % pools.len()];
        let pick = self.pick / 2;
        let id = &pool["id"];
        let one_of = |all: &[Value]| all.get(pick % all.len().max(1)).cloned();
        let vip = json!({ "vip": { "pool_id": id, "subnet_id": fixtures.vip_subnet, "protocol": "HTTP", "protocol_port": 80 } });
        Some(match (self.among([0, 0, 1, 1, 2, 3, 3, 4]), one_of(&vips), one_of(&members), one_of(&monitors)) {
            (_, None, ..) => call("POST", "lb/vips", vip),
            (0, Some(vip), ..) => {
                reach_if(pool["vip_id"].is_null(), Situation::VipMovedToAnotherPool);
                call("PUT", &path("lb/vips", &vip), json!({ "vip": { "pool_id": id } }))
            }
            (1, _, Some(member), _) => {
                reach_if(member["pool_id"] != *id, Situation::MemberMovedToAnotherPool);
                call("PUT", &path("lb/members", &member), json!({ "member": { "pool_id": id } }))
            }
            (1 | 2, ..) => {
                let member =
                    json!({ "pool_id": id, "address": member_address(self.among([1, 2, 3])), "protocol_port": 8000 });
                call("POST", "lb/members", json!({ "member": member }))
            }
            (3, .., Some(monitor)) if monitors.len() > 1 || self.among([true, false]) => call(
                "POST",
                &format!("{}/health_monitors", path("lb/pools", pool)),
                json!({ "health_monitor": { "id": monitor["id"] } }),
            ),
            (3, ..) => {
                let monitor =
                    json!({ "type": self.among(["TCP", "PING"]), "delay": 5, "timeout": 1, "max_retries": 1 });
                call("POST", "lb/health_monitors", json!({ "health_monitor": monitor }))
            }
            _ => self.undo_v1()?,
        })
    }

    /// Removes one of the things that the calls above have made.
    pub fn undo_v1(&self) -> Option<Call> {
        let delete = |collection: &str| {
            let last = self.api.network_list(collection).into_iter().rfind(|it| it["status"] != "PENDING_DELETE")?;
            Some(call("DELETE", &path(collection, &last), Value::Null))
        };
        ["lb/vips", "lb/pools", "lb/health_monitors"].into_iter().find_map(delete)
    }
}
