//! Security groups and their rules.

use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::Value;

use super::{nameless, owned, tagged};
use crate::io::http::call::Call;
use crate::io::http::collection::{Collection, columns, creates, updates};
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    tagged(groups(), "/security-groups").merge(rules().routes("/security-group-rules"))
}

fn groups() -> Collection<SecurityGroup> {
    fn rules_of(call: &Call, group: &SecurityGroup) -> Vec<Value> {
        let columns = rules().columns;
        let view = |rule| columns.iter().map(|column| (column.name, column.value(call, rule))).collect();
        call.records().under(group.id).map(view).collect()
    }
    let columns = columns![call, group: SecurityGroup {
        "stateful" => true,
        "shared" => false,
        "security_group_rules" => rules_of(call, group),
    }];
    Collection {
        create: creates(Action::CreateSecurityGroup),
        update: updates(Action::UpdateSecurityGroup),
        delete: Some(|_, id| Ok(Action::DeleteSecurityGroup(id))),
        ..owned("security_group", "security_groups", columns)
    }
}

fn rules() -> Collection<SecurityRule> {
    let columns = columns![call, rule: SecurityRule {
        "security_group_id" => rule.group,
        "direction" => rule.allows.direction,
        "ethertype" => rule.allows.packets.ethertype,
        "protocol" => rule.allows.packets.protocol,
        "port_range_min" => rule.allows.packets.min,
        "port_range_max" => rule.allows.packets.max,
        "remote_ip_prefix" => rule.allows.remote_prefix,
        "remote_group_id" => rule.allows.remote_group,
    }];
    Collection {
        create: creates(Action::CreateSecurityRule),
        delete: Some(|_, id| Ok(Action::DeleteSecurityRule(id))),
        ..nameless(owned("security_group_rule", "security_group_rules", columns))
    }
}
