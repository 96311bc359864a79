//! From nothing to the first HTTP 200 through a VIP: lbaasd, in turns with the floor.

use crate::measure::{in_turns, median, quantile, timed};
use crate::report::{Target, time};
use crate::support::*;
use crate::{Run, client, floor};

pub fn run(run: &Run) {
    let (service, member) = (Service::start(), Backend::start("member"));
    floor::prepare(&service);
    let api = client::connect(&service);
    let by_api = |round| {
        let vip = floor::vip(2, round);
        let place = json!({ "vip_subnet_id": service.subnet, "vip_address": vip });
        let fields = with(tree(json!({}), json!({}), &[&member]), place);
        let (time, path) = timed(|| {
            let path = api.add("loadbalancers", fields);
            floor::await_200(vip);
            path
        });
        client::remove(&api, &path);
        floor::let_the_kernel_tidy();
        time
    };
    let by_hand = |round| floor::by_hand(&service, member.address, round);
    let rounds = run.size(41, 5);
    let times = in_turns(rounds, [&by_api as &dyn Fn(usize) -> f64, &by_hand], |side, round| side(round));

    run.report.ratio(
        "POST to the first HTTP 200, against the floor",
        time,
        times.each_ref().map(median),
        Target::AtMost(1.0),
    );
    let [ours, floor] =
        times.map(|times| format!("{} to {}", time(quantile(&times, 0.0)), time(quantile(&times, 1.0))));
    run.report.note(&format!("{rounds} rounds: lbaasd {ours}, the floor {floor}"));
}
