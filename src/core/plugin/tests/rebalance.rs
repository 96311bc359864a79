//! Spreading load balancers again after a drain.

use serde_json::json;

use super::moves::{agent, answer, cluster, deploy, disable, hosts};
use crate::model::*;
use crate::plugin::Action;
use crate::testing::*;

#[test]
fn a_host_that_is_back_gets_its_share_by_the_fewest_moves() {
    let mut rig = cluster(3);
    disable(&mut rig, "c");
    let all = [(); 7].map(|()| deploy(&mut rig, json!({})));
    let rebalance = |rig: &mut Rig| {
        rig.run::<Agent>(Action::Rebalance).unwrap();
        answer(rig).iter().filter(|order| order.ends_with("stage")).count()
    };
    assert_eq!(rebalance(&mut rig), 0, "a drained host gets nothing");

    rig.run::<Agent>(Action::UpdateAgent(agent(&rig, "c"), request(json!({ "admin_state_up": true })))).unwrap();
    assert_eq!([rebalance(&mut rig), rebalance(&mut rig)], [2, 0]);
    let mut loads = ["a", "b", "c"].map(|host| all.iter().filter(|id| hosts(&rig, **id) == host).count());
    loads.sort_unstable();
    assert_eq!(loads, [2, 2, 3]);
}
