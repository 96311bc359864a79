//! Routers and floating IPs.

use std::sync::Arc;

use axum::Json;
use lbaasd_core::api::RouterInterface;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use super::{EMPTY, nameless, owned, tagged};
use crate::io::http::call::Call;
use crate::io::http::collection::{Collection, columns, creates, updates};
use crate::io::http::error::WriteReply;
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    let change = |action| move |call: Call| change_interface(call, action);
    tagged(routers(), "/routers")
        .put("/routers/{id}/add_router_interface", "Join a subnet", change(Action::AddRouterInterface as fn(_, _) -> _))
        .put("/routers/{id}/remove_router_interface", "Leave a subnet", change(Action::RemoveRouterInterface))
        .merge(tagged(floating_ips(), "/floatingips"))
}

fn routers() -> Collection<Router> {
    fn gateway(call: &Call, router: &Router) -> Option<Value> {
        let mut ports: Vec<&Port> = call.records().gateways_of(router.id).collect();
        ports.sort_by_key(|port| port.common.created_at);
        let addresses: Vec<&FixedIp> = ports.into_iter().flat_map(|port| &port.fixed_ips).collect();
        Some(
            json!({ "network_id": router.external_network?, "enable_snat": router.snat, "external_fixed_ips": addresses }),
        )
    }
    let columns = columns![call, router: Router {
        "admin_state_up" => router.common.admin_state_up,
        "status" => if router.common.admin_state_up { "ACTIVE" } else { "DOWN" },
        "external_gateway_info" => gateway(call, router),
        "distributed" => true,
        "ha" => false,
        "routes" => EMPTY,
    }];
    Collection {
        create: creates(Action::CreateRouter),
        update: updates(Action::UpdateRouter),
        delete: Some(|_, id| Ok(Action::DeleteRouter(id))),
        ..owned("router", "routers", columns)
    }
}

async fn change_interface(mut call: Call, action: fn(RouterId, Arc<RouterInterface>) -> Action) -> WriteReply {
    let router = routers().find(&call)?.clone();
    let before = call.snapshot.clone();
    let action = action(router.id, call.parse(&call.request.body()?));
    let reply = |call: &Call, id| {
        let id = PortId::new(id);
        let port = call.records().get(id).or(before.records.get(id));
        let subnets: Vec<SubnetId> = port.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id).collect();
        Ok(Json(json!({
            "id": router.id,
            "project_id": router.common.project_id,
            "tenant_id": router.common.project_id,
            "port_id": id,
            "network_id": port.map(|port| port.network),
            "subnet_id": subnets.first(),
            "subnet_ids": subnets,
        })))
    };
    call.execute(action, reply).await
}

fn floating_ips() -> Collection<FloatingIp> {
    fn is_served(call: &Call, floating: &FloatingIp) -> bool {
        let mut gateways = floating.target.into_iter().flat_map(|target| call.records().gateways_of(target.router));
        floating.host.is_some() && gateways.any(|port| port.host == floating.host && call.snapshot.is_up(port))
    }
    let columns = columns![call, floating: FloatingIp {
        "floating_ip_address" => floating.address.ip_address,
        "floating_network_id" => floating.network,
        "port_id" => floating.target.map(|target| target.port),
        "fixed_ip_address" => floating.target.map(|target| target.address),
        "router_id" => floating.target.map(|target| target.router),
        "status" => if is_served(call, floating) { "ACTIVE" } else { "DOWN" },
    }];
    Collection {
        create: creates(Action::CreateFloatingIp),
        update: updates(Action::UpdateFloatingIp),
        delete: Some(|_, id| Ok(Action::DeleteFloatingIp(id))),
        ..nameless(owned("floatingip", "floatingips", columns))
    }
}
