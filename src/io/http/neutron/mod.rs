//! Neutron's API. Networks, subnets and ports are here, with what all its resources share.

pub(super) mod agents;
mod lbaas;
mod quotas;
mod routers;
mod security;
mod tags;

use axum::Json;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use self::tags::tagged;
use super::call::{Call, RequestContext, time_text};
use super::collection::{Collection, Column, columns};
use super::error::{ApiError, Cause};
use super::routes::Routes;
use crate::io::http::collection::{creates, updates};

const EMPTY: [(); 0] = [];

/// Each alias with its name.
const EXTENSIONS: [(&str, &str); 24] = [
    ("agent", "Agents"),
    ("allowed-address-pairs", "Allowed address pairs"),
    ("dvr", "Distributed routers"),
    ("ext-gw-mode", "Routers without source NAT"),
    ("external-net", "External networks"),
    ("hm_max_retries_down", "A monitor's max_retries_down"),
    ("l7", "L7 policies and rules"),
    ("lb-graph", "A load balancer's whole tree in one request"),
    ("lb_network_vip", "A VIP by network"),
    ("lbaas", "LBaaS v1"),
    ("lbaas_agent_scheduler", "v1 pools and their agents"),
    ("lbaasv2", "LBaaS v2"),
    ("quotas", "Quotas on load balancers and their parts"),
    ("service-type", "Service providers"),
    ("shared_pools", "Pools that listeners share"),
    ("net-mtu", "A network's MTU"),
    ("port-security", "Port security"),
    ("provider", "Physical networks"),
    ("router", "Routers and floating IPs"),
    ("security-group", "Security groups"),
    ("standard-attr-tag", "Tags"),
    ("availability_zone", "Availability zones"),
    ("binding", "Port binding"),
    ("lbaas_agent_schedulerv2", "Load balancers and their agents"),
];

/// Inside OpenStack only what is about load balancers is served.
pub fn routes(standalone: bool) -> Routes {
    let networking = standalone.then(|| {
        tagged(networks(), "/networks")
            .merge(tagged(subnets(), "/subnets"))
            .merge(tagged(ports(), "/ports"))
            .merge(security::routes())
            .merge(routers::routes())
            // Clients look through these whether or not they use them.
            .get("/subnetpools", "List none", async |_: Call| Json(json!({ "subnetpools": [] })))
    });
    let resources = networking
        .unwrap_or_default()
        .merge(agents::routes())
        .merge(lbaas::routes())
        .merge(quotas::routes())
        .get("/extensions", "List the extensions", extensions)
        .get("/extensions/{alias}", "Show one", extension);
    resources.under("/v2.0").get("/", "List the API's versions", versions)
}

pub fn error_body(error: &ApiError) -> Value {
    let capital = |word: &str| word.get(..1).unwrap_or_default().to_uppercase() + word.get(1..).unwrap_or_default();
    let title = |kind: &Kind| kind.0.split('_').map(capital).collect::<String>();
    let kind = match &error.cause {
        Cause::Refused(refusal) => match &**refusal {
            Refusal::Network { name, .. } => (*name).into(),
            Refusal::AddressOutside { subnet_is_named, .. } => {
                format!("InvalidIpFor{}", if *subnet_is_named { "Subnet" } else { "Network" })
            }
            Refusal::NotFound { kind, .. } if *kind == FloatingIp::KIND => "FloatingIPNotFound".into(),
            Refusal::NotFound { kind, .. } => format!("{}NotFound", title(kind)),
            Refusal::InUse { kind, .. } => format!("{}InUse", title(kind)),
            Refusal::NowhereToGo { .. } => "AgentInUse".into(),
            Refusal::AddressInUse { .. } | Refusal::AddressHeldByOrphan { .. } => "IpAddressAlreadyAllocated".into(),
            Refusal::AddressesExhausted(_) => "IpAddressGenerationFailure".into(),
            Refusal::Forbidden | Refusal::AddressOutsidePools { .. } => "PolicyNotAuthorized".into(),
            Refusal::Unsupported { .. } => "NotImplemented".into(),
            _ => "InvalidInput".into(),
        },
        _ => format!("HTTP{}", error.title().replace(' ', "")),
    };
    json!({ "NeutronError": { "type": kind, "message": error.message, "detail": "" } })
}

async fn versions(request: RequestContext) -> Json<Value> {
    let links = json!([{ "rel": "self", "href": format!("{}{}/v2.0/", request.origin(), request.uri.path().trim_end_matches('/')) }]);
    Json(json!({ "versions": [{ "id": "v2.0", "status": "CURRENT", "links": links }] }))
}

fn extension_view((alias, name): (&str, &str)) -> Value {
    json!({ "alias": alias, "name": name, "description": name, "updated": "2026-12-25T00:00:00Z", "links": [] })
}

async fn extensions(_: Call) -> Json<Value> {
    Json(json!({ "extensions": EXTENSIONS.map(extension_view) }))
}

async fn extension(call: Call) -> Result<Json<Value>, ApiError> {
    let alias = call.path_value("alias");
    let found = EXTENSIONS.into_iter().find(|(own, _)| *own == alias);
    let found = found.ok_or_else(|| Refusal::NotFound { kind: Kind("extension"), id: alias.into() })?;
    Ok(Json(json!({ "extension": extension_view(found) })))
}

fn owned<R: Stored + Owned>(singular: &'static str, plural: &'static str, own: Vec<Column<R>>) -> Collection<R> {
    let mut all = columns![call, record: R {
        "id" => record.id(),
        "name" => record.common().name,
        "description" => record.common().description,
        "project_id" => record.common().project_id,
        "tenant_id" => record.common().project_id,
        "tags" => record.common().tags,
        "created_at" => time_text(record.common().created_at, "Z"),
        "updated_at" => time_text(record.common().updated_at.unwrap_or(record.common().created_at), "Z"),
    }];
    all.extend(own);
    Collection { readable: |call, record| in_own_project(call, record), ..Collection::new(singular, plural, all) }
}

/// For a resource that has no name. The SDK would take an empty one for a floating IP's address.
fn nameless<R>(mut collection: Collection<R>) -> Collection<R> {
    collection.columns.retain(|column| column.name != "name");
    collection
}

/// Neutron does not admit that another project's resource exists.
fn hidden_unless<R: Record>(visible: bool, record: &R) -> Result<(), Refusal> {
    if visible { Ok(()) } else { Err(Refusal::not_found::<R>(record.id())) }
}

fn in_own_project<R: Owned>(call: &Call, record: &R) -> Result<(), Refusal> {
    hidden_unless(call.caller.needs_in(&record.common().project_id, Access::Read).is_ok(), record)
}

fn network_type(network: &Network) -> NetworkType {
    match &network.physical {
        None => NetworkType::Vxlan,
        Some(Physical { vlan: None, .. }) => NetworkType::Flat,
        Some(_) => NetworkType::Vlan,
    }
}

fn segmentation_id(network: &Network) -> Option<u32> {
    network
        .physical
        .as_ref()
        .map_or(Some(Segment::of(network.id).0), |physical| physical.vlan.map(|vlan| u16::from(vlan).into()))
}

fn address_pairs(port: &Port) -> Vec<Value> {
    let view = |(mac, range): &(Mac, ipnet::IpNet)| {
        let address =
            if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.to_string() };
        json!({ "mac_address": mac.to_string(), "ip_address": address })
    };
    port.security.iter().flat_map(|security| &security.address_pairs).map(view).collect()
}

fn networks() -> Collection<Network> {
    let columns = columns![call, network: Network {
        "admin_state_up" => network.common.admin_state_up,
        "status" => if network.common.admin_state_up { "ACTIVE" } else { "DOWN" },
        "shared" => network.shared,
        "mtu" => network.mtu,
        "subnets" => call.records().subnets_of(network.id).iter().map(|subnet| subnet.id).collect::<Vec<_>>(),
        "router:external" => network.external,
        "port_security_enabled" => network.port_security,
        "bgp" => network.bgp.as_ref().filter(|_| call.caller.is_admin()),
        "announced" => network.bgp.is_some(),
        "provider:network_type" => call.caller.is_admin().then(|| network_type(network)),
        "provider:physical_network" => network.physical.as_ref().filter(|_| call.caller.is_admin()).map(|physical| &physical.name),
        "provider:segmentation_id" => segmentation_id(network).filter(|_| call.caller.is_admin()),
    }];
    Collection {
        readable: |call, network| {
            hidden_unless(call.records().visible_network(&call.caller, network.id).is_some(), network)
        },
        create: creates(Action::CreateNetwork),
        update: updates(Action::UpdateNetwork),
        delete: Some(|_, id| Ok(Action::DeleteNetwork(id))),
        ..owned("network", "networks", columns)
    }
}

fn subnets() -> Collection<Subnet> {
    let columns = columns![call, subnet: Subnet {
        "network_id" => subnet.network,
        "cidr" => subnet.cidr,
        "ip_version" => if subnet.cidr.addr().is_ipv4() { 4 } else { 6 },
        "gateway_ip" => subnet.gateway,
        "allocation_pools" => subnet.allocation_pools,
        "host_routes" => subnet.host_routes,
        "enable_dhcp" => subnet.enable_dhcp,
        "dns_nameservers" => subnet.dns_nameservers,
        "ipv6_address_mode" => subnet.ipv6_address_mode,
        "ipv6_ra_mode" => subnet.ipv6_ra_mode,
        "subnetpool_id" => Value::Null,
        "service_types" => EMPTY,
    }];
    Collection {
        readable: |call, subnet| hidden_unless(call.records().usable_subnet(&call.caller, subnet.id).is_some(), subnet),
        create: creates(Action::CreateSubnet),
        update: updates(Action::UpdateSubnet),
        delete: Some(|_, id| Ok(Action::DeleteSubnet(id))),
        ..owned("subnet", "subnets", columns)
    }
}

fn ports() -> Collection<Port> {
    let columns = columns![call, port: Port {
        "admin_state_up" => port.common.admin_state_up,
        "status" => if call.snapshot.is_up(port) { "ACTIVE" } else { "DOWN" },
        "network_id" => port.network,
        "mac_address" => port.mac.to_string(),
        "fixed_ips" => port.fixed_ips,
        "device_id" => port.device_id,
        "device_owner" => port.device_owner,
        "binding:host_id" => port.host.as_deref().filter(|_| call.caller.is_admin()).unwrap_or_default(),
        "binding:vnic_type" => "normal",
        "port_security_enabled" => port.security.is_some(),
        "security_groups" => port.groups().collect::<Vec<_>>(),
        "allowed_address_pairs" => address_pairs(port),
    }];
    Collection {
        readable: |call, port| {
            hidden_unless(!matches!(port.service, Some(RouterRole::Leg { .. })), port).and(in_own_project(call, port))
        },
        narrow: |call| (!call.caller.is_admin()).then(|| vec![Key::Project(call.caller.project.clone())]),
        create: creates(Action::CreatePort),
        update: updates(Action::UpdatePort),
        delete: Some(|_, id| Ok(Action::DeletePort(id))),
        ..owned("port", "ports", columns)
    }
}
