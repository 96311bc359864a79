//! A load balancer with all its parts, read at one moment and changed in one step.

use axum::Json;
use lbaasd_core::api::{TreeChanges, schema_of};
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::l7::{policies, rules};
use super::resources::{children, listeners, load_balancers, members, monitors, pools};
use super::status::{figures, member_figures, subject, whole};
use crate::io::http::call::Call;
use crate::io::http::collection::Collection;
use crate::io::http::error::{Reply, WriteReply};
use crate::io::http::listing;
use crate::io::http::routes::{Routes, wrapped};

pub fn routes() -> Routes {
    let tree = || wrapped("loadbalancer", json!({ "type": "object" }));
    Routes::default()
        .get("/loadbalancers/{id}/tree", "Show it with all its parts", show)
        .answering(200, tree())
        .put("/loadbalancers/{id}/tree", "Change any of its parts in one step", update)
        .taking("loadbalancer", schema_of::<TreeChanges>)
        .answering(200, tree())
}

async fn update(mut call: Call) -> WriteReply {
    let id = subject::<LoadBalancer>(&call)?.id;
    let action = Action::UpdateTree(id, call.parse_body("loadbalancer")?);
    // This read does not queue with other long ones, as a 503 now would be taken for a refusal of the change.
    call.execute(action, |call, _| tree_view(call, subject(call)?)).await
}

async fn show(call: Call) -> Reply {
    whole(call, tree_view).await
}

fn tree_view(call: &Call, load_balancer: &LoadBalancer) -> Reply {
    let mut tree = view(call, &load_balancers(), load_balancer);
    // It is there whatever `fields` asks for.
    tree["generation"] = json!(load_balancer.generation);
    tree["stats"] = figures(call.snapshot.load_balancer_statistics(load_balancer.id));
    add_parts(call, load_balancer, &mut tree);
    Ok(Json(json!({ "loadbalancer": tree })))
}

/// As in Octavia, a create is answered with all that it has made. A client that names its `fields` is spared that.
pub fn add_parts_unless_narrowed(call: &Call, load_balancer: &LoadBalancer, view: &mut Value) {
    if call.fields.is_none() {
        add_parts(call, load_balancer, view);
    }
}

fn add_parts(call: &Call, load_balancer: &LoadBalancer, tree: &mut Value) {
    tree["listeners"] = each(call, &listeners(), alive(call, load_balancer.id), |listener, view| {
        view["stats"] = figures(call.snapshot.listener_statistics(listener));
        view["l7policies"] = each(call, &policies(), call.records().policies_of(listener.id), |policy, view| {
            view["rules"] = each(call, &rules(), alive(call, policy.id), |_, _| {});
        });
    });
    tree["pools"] = each(call, &pools(), alive(call, load_balancer.id), |pool, node| {
        let monitor =
            call.records().alive_under::<PoolMonitor, _>(pool.id).find_map(|it| call.records().get(it.monitor));
        node["healthmonitor"] = monitor.map(|monitor| view(call, &monitors(), monitor)).into();
        node["members"] = each(call, &members(), alive(call, pool.id), |member, view| {
            view["stats"] = member_figures(call, member);
        });
    });
}

/// Those that are being deleted can no longer be changed, so they are left out.
fn alive<R: Stored + Owned + Child, P>(call: &Call, parent: Id<P>) -> Vec<&R> {
    children::<R, P>(call, parent).into_iter().filter(|child| !child.life().deleted).collect()
}

fn view<R: Stored>(call: &Call, collection: &Collection<R>, record: &R) -> Value {
    listing::view(call, &collection.columns, record)
}

fn each<R: Stored>(call: &Call, collection: &Collection<R>, records: Vec<&R>, add: impl Fn(&R, &mut Value)) -> Value {
    let node = |record| {
        let mut node = view(call, collection, record);
        add(record, &mut node);
        node
    };
    records.into_iter().map(node).collect()
}
