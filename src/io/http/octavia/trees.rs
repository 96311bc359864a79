//! A load balancer with all its parts, read at one moment and changed in one step.

use lbaasd_core::api::{TreeChanges, schema_of};
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::json;

use super::l7::{policies, rules};
use super::resources::{children, listeners, load_balancers, members, monitors, pools};
use super::status::{figures, member_figures, subject, whole};
use crate::io::http::call::Call;
use crate::io::http::collection::Collection;
use crate::io::http::error::{JsonTextReply, WriteReply};
use crate::io::http::routes::{Routes, wrapped};
use crate::io::http::view::{List, View};

pub fn routes() -> Routes {
    let tree = || wrapped("loadbalancer", json!({ "type": "object" }));
    Routes::default()
        .get("/loadbalancers/{id}/tree", "Show it with all its parts", show)
        .answering(tree)
        .put("/loadbalancers/{id}/tree", "Change any of its parts in one step", update)
        .taking("loadbalancer", schema_of::<TreeChanges>)
        .with_status(200)
        .answering(tree)
}

async fn update(mut call: Call) -> WriteReply {
    let id = subject::<LoadBalancer>(&call)?.id;
    let action = Action::UpdateTree(id, call.parse_body("loadbalancer")?);
    // This read does not queue with other long ones, as a 503 now would be taken for a refusal of the change.
    call.execute(action, |call, _| tree_view(call, subject(call)?)).await
}

async fn show(call: Call) -> JsonTextReply {
    whole(call, tree_view).await
}

fn tree_view(call: &Call, load_balancer: &LoadBalancer) -> JsonTextReply {
    let tree = load_balancers()
        .view(call, load_balancer)
        // It is there whatever `fields` asks for.
        .with("generation", json!(load_balancer.generation))
        .with("stats", figures(call.snapshot.load_balancer_statistics(load_balancer.id)));
    Ok(add_parts(call, load_balancer.id, tree).wrapped_in("loadbalancer").text())
}

/// As in Octavia, a create is answered with all that it has made. A client that names its `fields` is spared that.
pub fn add_parts_unless_narrowed<'a>(call: &'a Call, load_balancer: &LoadBalancer, view: View<'a>) -> View<'a> {
    if call.fields.is_none() { add_parts(call, load_balancer.id, view) } else { view }
}

fn add_parts<'a>(call: &'a Call, id: LoadBalancerId, tree: View<'a>) -> View<'a> {
    tree.with("listeners", each(call, listeners(), alive(call, id), add_to_listener))
        .with("pools", each(call, pools(), alive(call, id), add_to_pool))
}

fn add_to_listener<'a>(call: &'a Call, listener: &Listener, view: View<'a>) -> View<'a> {
    let policies = each(call, policies(), call.records().policies_of(listener.id), |call, policy, view| {
        view.with("rules", each(call, rules(), alive(call, policy.id), |_, _, view| view))
    });
    view.with("stats", figures(call.snapshot.listener_statistics(listener))).with("l7policies", policies)
}

fn add_to_pool<'a>(call: &'a Call, pool: &Pool, view: View<'a>) -> View<'a> {
    let monitor = call.records().alive_under::<PoolMonitor, _>(pool.id).find_map(|it| call.records().get(it.monitor));
    let members = each(call, members(), alive(call, pool.id), |call, member, view| {
        view.with("stats", member_figures(call, member))
    });
    view.with("healthmonitor", monitor.map(|monitor| monitors().view(call, monitor))).with("members", members)
}

/// Those that are being deleted can no longer be changed, so they are left out.
fn alive<R: Stored + Owned + Child, P>(call: &Call, parent: Id<P>) -> Vec<&R> {
    children::<R, P>(call, parent).into_iter().filter(|child| !child.life().deleted).collect()
}

fn each<'a, R: Stored>(
    call: &'a Call,
    collection: Collection<R>,
    records: Vec<&'a R>,
    add: fn(&'a Call, &R, View<'a>) -> View<'a>,
) -> List<'a> {
    List::of(records, move |record| add(call, record, collection.view(call, record)))
}
