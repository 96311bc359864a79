//! LBaaS v2, under `/lbaas`.

use axum::http::StatusCode;
use lbaasd_core::plugin::Action;

use super::*;
use crate::io::http::error::WriteReply;
use crate::io::http::octavia::{self, children};
use crate::io::http::view::List;

pub fn routes() -> Routes {
    let agent = async |call: Call| {
        call.caller.needs(Access::Administer)?;
        hosting_agent(&call, load_balancers().find(&call)?.id)
    };
    let those_there = async |call: Call| hosted(&call, &load_balancers(), |it| vec![it.id]);
    load_balancers()
        .routes("/lbaas/loadbalancers")
        .merge(listeners().routes("/lbaas/listeners"))
        .merge(pools().routes("/lbaas/pools"))
        .merge(members().routes("/lbaas/pools/{parent}/members"))
        .merge(monitors().routes("/lbaas/healthmonitors"))
        .merge(policies().routes("/lbaas/l7policies"))
        .merge(rules().routes("/lbaas/l7policies/{parent}/rules"))
        .post("/lbaas/graphs", "Create a whole tree", create_graph)
        .get("/lbaas/loadbalancers/{id}/statuses", "Show the statuses of its whole tree", octavia::tree)
        .get("/lbaas/loadbalancers/{id}/stats", "Show its traffic", octavia::load_balancer_statistics)
        .get("/lbaas/loadbalancers/{id}/loadbalancer-hosting-agent", "Show its agent", agent)
        .get("/agents/{id}/agent-loadbalancers", "List an agent's load balancers", those_there)
}

pub fn reword(refusal: Refusal) -> Refusal {
    let (class, name) = match &refusal {
        Refusal::NotFound { kind, .. } if ![Subnet::KIND, Network::KIND, Agent::KIND].contains(kind) => {
            (Class::NotFound, "EntityNotFound")
        }
        Refusal::InUse { .. } | Refusal::HasChildren(_) => (Class::Conflict, "EntityInUse"),
        Refusal::PortTaken { .. } | Refusal::PortsOverlap(..) => {
            (Class::Conflict, "LoadBalancerListenerProtocolPortExists")
        }
        Refusal::DuplicateMonitor(_) => (Class::Conflict, "OneHealthMonitorPerPool"),
        Refusal::ProtocolMismatch { .. } => (Class::Conflict, "ListenerPoolProtocolMismatch"),
        Refusal::DefaultPoolAlreadySet { .. } => (Class::Conflict, "ListenerDefaultPoolAlreadySet"),
        Refusal::ListenerOnOtherLoadBalancer { .. } => (Class::Invalid, "ListenerAndPoolMustBeOnSameLoadbalancer"),
        Refusal::PoolWithoutLoadBalancer => (Class::Invalid, "PoolMustHaveLoadbalancer"),
        Refusal::BadPersistence(_) => (Class::Invalid, "SessionPersistenceConfigurationInvalid"),
        _ => return refusal,
    };
    class.named(name, refusal.to_string())
}

fn load_balancers() -> Collection<LoadBalancer> {
    let shown = &[
        "name",
        "description",
        "provider",
        "vip_address",
        "vip_port_id",
        "vip_subnet_id",
        "vip_network_id",
        "flavor_id",
        "listeners",
        "pools",
        "provisioning_status",
        "operating_status",
        "status_reason",
    ];
    Collection {
        translate: |call, fields, is_new| {
            let fields = accepting(
                call,
                fields,
                is_new,
                &["name", "description"],
                &["vip_subnet_id", "vip_network_id", "vip_address", "provider", "flavor_id"],
            )?;
            one_of(fields, "provider", &["haproxy", "octavia", "amphora"])
        },
        delete: Some(|_, id| Ok(Action::DeleteLoadBalancer { id, cascade: false })),
        ..showing(octavia::load_balancers(), shown)
    }
}

fn listeners() -> Collection<Listener> {
    const CHANGEABLE: &[&str] = &[
        "name",
        "description",
        "default_pool_id",
        "connection_limit",
        "default_tls_container_ref",
        "sni_container_refs",
    ];
    Collection {
        translate: |call, fields, is_new| {
            let mut fields =
                accepting(call, fields, is_new, CHANGEABLE, &["loadbalancer_id", "protocol", "protocol_port"])?;
            if let Some(pool) =
                fields.peek::<PoolId>("default_pool_id")?.filter(|_| is_new && !fields.has("loadbalancer_id"))
            {
                fields.insert("loadbalancer_id", call.records().require(pool)?.life.load_balancer.to_string());
            }
            one_of(fields, "protocol", &["TCP", "HTTP", "HTTPS", "TERMINATED_HTTPS"])
        },
        ..showing(
            octavia::listeners(),
            &[CHANGEABLE, &["loadbalancers", "protocol", "protocol_port", "l7policies"]].concat(),
        )
    }
}

fn pools() -> Collection<Pool> {
    let shown = &[
        "name",
        "description",
        "loadbalancers",
        "listeners",
        "members",
        "healthmonitor_id",
        "protocol",
        "lb_algorithm",
    ];
    let mut pools = showing(octavia::pools(), shown);
    pools.columns.extend(columns![call, pool: Pool { "session_persistence" => persistence(pool) }]);
    Collection {
        translate: |call, fields, is_new| {
            let fields = accepting(
                call,
                fields,
                is_new,
                &["name", "description", "lb_algorithm", "session_persistence"],
                &["listener_id", "loadbalancer_id", "protocol"],
            )?;
            one_of(one_of(fields, "protocol", PROTOCOLS)?, "lb_algorithm", ALGORITHMS)
        },
        ..pools
    }
}

fn members() -> Collection<Member> {
    Collection {
        translate: |call, fields, is_new| {
            let fields =
                accepting(call, fields, is_new, &["name", "weight"], &["address", "protocol_port", "subnet_id"])?;
            if is_new && !fields.has("subnet_id") {
                Err(fields.invalid("subnet_id", "is required"))
            } else {
                Ok(fields)
            }
        },
        ..showing(octavia::members(), &["name", "address", "protocol_port", "subnet_id", "weight"])
    }
}

fn monitors() -> Collection<Monitor> {
    const CHANGEABLE: &[&str] =
        &["name", "delay", "timeout", "max_retries", "max_retries_down", "http_method", "url_path", "expected_codes"];
    Collection {
        translate: |call, fields, is_new| {
            one_of(accepting(call, fields, is_new, CHANGEABLE, &["pool_id", "type"])?, "type", MONITOR_TYPES)
        },
        ..showing(octavia::monitors(), &[CHANGEABLE, &["pools", "type"]].concat())
    }
}

fn policies() -> Collection<Policy> {
    const CHANGEABLE: &[&str] = &["name", "description", "action", "position", "redirect_pool_id", "redirect_url"];
    Collection {
        translate: |call, fields, is_new| accepting(call, fields, is_new, CHANGEABLE, &["listener_id"]),
        ..showing(octavia::policies(), &[CHANGEABLE, &["listener_id", "rules"]].concat())
    }
}

fn rules() -> Collection<Rule> {
    const CHANGEABLE: &[&str] = &["type", "compare_type", "key", "value", "invert"];
    Collection {
        translate: |call, fields, is_new| accepting(call, fields, is_new, CHANGEABLE, &["tenant_id"]),
        ..showing(octavia::rules(), CHANGEABLE)
    }
}

async fn create_graph(mut call: Call) -> WriteReply {
    let mut graph = call.request.fields_under("graph")?.only(&["loadbalancer", "tenant_id", "project_id"])?;
    let mut fields: Fields = graph.required("loadbalancer")?;
    if let Some(project) = graph.optional::<String>("project_id")?.or(graph.optional("tenant_id")?) {
        fields.insert("project_id", project);
    }
    let action = Action::CreateLoadBalancer(call.parse(&fields));
    call.take_idempotency_key()?;
    call.execute(action, |call, id| Ok((StatusCode::CREATED, graph_view(call, Id::new(id))?))).await
}

/// The whole tree, with each part in place of its id.
fn graph_view(call: &Call, id: LoadBalancerId) -> JsonTextReply {
    let records = call.records();
    let pool = move |id: Option<PoolId>| {
        let pool = records.get(id?)?;
        let members = members();
        let view = pools()
            .view(call, pool)
            .with("members", List::of(children(call, pool.id), move |member| members.view(call, member)))
            .with("healthmonitor", records.shown_monitor(pool.id).map(|monitor| monitors().view(call, monitor)));
        Some(view)
    };
    let policy = move |policy: &Policy| {
        let rules = rules();
        policies()
            .view(call, policy)
            .with("rules", List::of(children(call, policy.id), move |rule| rules.view(call, rule)))
            .with("redirect_pool", pool(policy.verdict.single_pool()))
    };
    let listener = move |listener: &Listener| {
        listeners()
            .view(call, listener)
            .with("l7policies", List::of(records.policies_of(listener.id), policy))
            .with("default_pool", pool(listener.default_pool))
    };
    let whole =
        load_balancers().view(call, records.require(id)?).with("listeners", List::of(children(call, id), listener));
    Ok(whole.wrapped_in("loadbalancer").wrapped_in("graph").text())
}
