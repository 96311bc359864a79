//! Turns an intent and two dice into a call that makes sense, or nearly, in the present state.

mod agents;
mod calls;
pub mod networking;
mod routes;
mod settings;
mod tenancy;
mod topology;
mod trees;
mod v1;

use lbaasd_core::enum_with_all;
use serde_json::{Value, json};

use super::site::PORTS;

pub use self::calls::{Call, parse, purge};
use self::calls::{delete_action, post, request, update_action};
use super::api::{Fixtures, ReadApi};
use super::audit::{Audit, Shown};
use super::model::{Edit, Kind, Name, object, pools_for};
use super::site::{FAR_RANGE, VIP_RANGE};
use lbaasd_core::plugin::Action;

/// Few, so that calls and faults keep meeting on the same ones.
const MOST_LOAD_BALANCERS: usize = 5;
/// Those of members, and of their checks.
pub const MEMBER_PORTS: [u16; 3] = [8000, 8001, 9000];

enum_with_all! {
    /// Every intent is legal in every state: with nothing to work on, it creates a load balancer.
    Intent {
        CreateLoadBalancer, CreateTree, CreateListener, CreatePool, CreateMember, CreateMonitor, CreatePolicy, CreateRule,
        Update, Toggle, SetDefaultPool, ReplaceMembers, DeleteChild, DeleteNewest, DeleteLoadBalancer, FailOver, SendBadInput,
        ChangeRoutes, PurgeOrphan, StockCatalog, ChangeCatalog, SetQuota, CreateFromCatalog, SetCertificate, SetBackup,
        ActAsTenant, ChangeAlgorithm,
        CreatePair,
        ToggleAgent,
        Route,
        Secure,
        UseV1,
        CreateSharedPool,
        ChangeTree,
        CreateRoute, ChangeRoute, ChangeHttpSettings,
        ChangeTopology, ChangeFlavor, Rebalance, CreateTwice,
    }
}

impl Intent {
    pub const OF_ROUTES: [Self; 3] = [Self::CreateRoute, Self::ChangeRoute, Self::ChangeHttpSettings];
    pub const OF_OPERATORS: [Self; 4] = [Self::ChangeTopology, Self::ChangeFlavor, Self::Rebalance, Self::CreateTwice];

    /// Whether the first release could not do what it asks for.
    pub fn needs_new_agents(self) -> bool {
        Self::OF_ROUTES.contains(&self) || Self::OF_OPERATORS.contains(&self)
    }
}

pub struct Workload<'a> {
    pub audit: &'a Audit,
    pub api: &'a dyn ReadApi,
    pub fixtures: &'a Fixtures,
    pub hosts: usize,
    pub last_name: &'a mut u32,
    /// Chooses what to work on.
    pub pick: usize,
    /// Chooses the values.
    pub knob: usize,
    /// Of the listener that a new pool is for, or the pool that a new monitor is for. It will mostly fit that.
    pub protocol: &'a str,
    pub varies_settings: bool,
}

type Target<'a> = (&'a Name, &'a Shown);

impl<'a> Workload<'a> {
    pub fn call(mut self, intent: Intent) -> Call {
        self.try_call(intent).unwrap_or_else(|| self.create_load_balancer(true))
    }

    fn try_call(&mut self, intent: Intent) -> Option<Call> {
        Some(match intent {
            Intent::CreateLoadBalancer
            | Intent::CreateTree
            | Intent::CreateFromCatalog
            | Intent::CreatePair
            | Intent::CreateTwice
                if self.is_crowded() =>
            {
                self.try_call(Intent::DeleteLoadBalancer)?
            }
            Intent::CreateLoadBalancer => self.create_load_balancer(false),
            Intent::CreateTree => self.create_load_balancer(true),
            Intent::CreateListener => self.create(Kind::Listener, self.choose(|kind| kind == Kind::LoadBalancer)?),
            Intent::CreatePool => self.create_pool(self.choose(|kind| kind <= Kind::Listener)?)?,
            Intent::CreateMember => self.create(Kind::Member, self.choose(|kind| kind == Kind::Pool)?),
            Intent::CreateMonitor => {
                let pool = self.choose(|kind| kind == Kind::Pool)?;
                self.protocol = pool.1.text("protocol");
                self.create(Kind::Monitor, pool)
            }
            Intent::CreateSharedPool => self.create_shared_pool()?,
            Intent::ChangeTree => self.change_tree()?,
            Intent::CreatePolicy => self.create_policy(self.choose(|kind| kind == Kind::Listener)?),
            Intent::CreateRoute => self.create_route()?,
            Intent::ChangeRoute => self.change_route()?,
            Intent::ChangeHttpSettings => self.change_http_settings()?,
            Intent::CreateRule => match self.choose(|kind| kind == Kind::Policy) {
                Some(policy) => self.create(Kind::Rule, policy),
                None => self.try_call(Intent::CreatePolicy)?,
            },
            Intent::FailOver => {
                let target = self.choose(|kind| kind == Kind::LoadBalancer)?;
                let path = format!("{}/failover", self.path(target.1));
                let action = Action::FailOver(parse(&target.1.id), None);
                Call { path, action: Some(action), ..self.update(target, json!({})) }
            }
            Intent::Update => self
                .choose(|_| true)
                .map(|target| (target, self.changes(target.1)))
                .map(|(target, changes)| self.update(target, changes))?,
            Intent::Toggle => {
                let disabled = self.audit.shown.iter().find(|(_, shown)| shown.view["admin_state_up"] == false);
                let target = disabled.filter(|_| !self.knob.is_multiple_of(3)).or(self.choose(|_| true))?;
                self.update(target, json!({ "admin_state_up": target.1.view["admin_state_up"] == false }))
            }
            Intent::SetDefaultPool => self.set_default_pool(self.choose(|kind| kind == Kind::Listener)?),
            Intent::ReplaceMembers => self.replace_members(self.choose(|kind| kind == Kind::Pool)?),
            Intent::DeleteChild => self.delete(self.choose(|kind| kind != Kind::LoadBalancer)?, false),
            // It often undoes a change that its host is in the middle of.
            Intent::DeleteNewest => {
                let number = |(name, _): &Target| name.rsplit('-').next()?.parse::<u32>().ok();
                self.delete(
                    self.audit
                        .shown
                        .iter()
                        .filter(|(_, shown)| shown.status() != "PENDING_DELETE")
                        .max_by_key(number)?,
                    true,
                )
            }
            Intent::DeleteLoadBalancer => {
                self.delete(self.choose(|kind| kind == Kind::LoadBalancer)?, !self.knob.is_multiple_of(5))
            }
            Intent::SendBadInput => self.bad_input()?,
            Intent::ChangeRoutes => self.change_routes(),
            Intent::StockCatalog => self.stock_catalog()?,
            Intent::ChangeCatalog => self.change_catalog().or_else(|| self.stock_catalog())?,
            Intent::SetQuota => self.set_quota(),
            Intent::CreateFromCatalog => self.create_from_catalog(),
            Intent::SetCertificate => self.set_certificate().or_else(|| self.stock_catalog())?,
            Intent::SetBackup => {
                let member = self.choose(|kind| kind == Kind::Member)?;
                self.update(member, json!({ "backup": member.1.view["backup"] == false }))
            }
            Intent::ChangeAlgorithm => {
                self.update(self.choose(|kind| kind == Kind::Pool)?, json!({ "lb_algorithm": "SOURCE_IP" }))
            }
            Intent::ActAsTenant => self.act_as_tenant()?,
            Intent::ChangeTopology => self.change_topology()?,
            Intent::ChangeFlavor => self.change_flavor().or_else(|| self.stock_catalog())?,
            Intent::Rebalance => Call::rebalance(),
            Intent::CreateTwice => Call { action: None, is_sent_twice: true, ..self.create_load_balancer(true) },
            Intent::CreatePair => self.create_pair()?,
            Intent::ToggleAgent => self.toggle_agent()?,
            Intent::Route => self.route()?,
            Intent::Secure => self.secure()?,
            Intent::UseV1 => self.use_v1()?,
            Intent::PurgeOrphan => match self.audit.orphans.get(self.pick % self.audit.orphans.len().max(1)) {
                Some(orphan) => purge(orphan),
                None => self.try_call(Intent::Update)?,
            },
        })
    }

    fn is_crowded(&self) -> bool {
        self.audit.of_kind(Kind::LoadBalancer).count() >= MOST_LOAD_BALANCERS
    }

    fn choose(&self, wanted: impl Fn(Kind) -> bool) -> Option<Target<'a>> {
        let candidates: Vec<Target> = self.audit.shown.iter().filter(|(_, shown)| wanted(shown.kind)).collect();
        candidates.get(self.pick % candidates.len().max(1)).copied()
    }

    fn among<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        self.one_of(&options)
    }

    /// Uses up a little of the knob.
    fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        let choice = options[self.knob % options.len()].clone();
        self.knob = self.knob / options.len() + self.knob % 1021 * 31;
        choice
    }

    fn new_resource(&mut self, kind: Kind, parent: Option<&Name>) -> (Name, Value, Edit) {
        *self.last_name += 1;
        let name = format!("{}-{}", kind.singular(), self.last_name);
        let mut body = match kind {
            Kind::LoadBalancer => json!({ "vip_subnet_id": self.fixtures.vip_subnet }),
            Kind::Listener => {
                self.protocol = self.among(["HTTP", "HTTP", "TCP", "TERMINATED_HTTPS", "UDP"]);
                let certificate = (self.protocol == "TERMINATED_HTTPS").then_some(&self.fixtures.certificate);
                json!({ "protocol": self.protocol, "protocol_port": self.among(PORTS), "default_tls_container_ref": certificate })
            }
            Kind::Pool => {
                let fitting = pools_for(self.protocol)[0];
                let protocol = self.among([fitting, fitting, fitting, fitting, "TCP", "UDP"]);
                json!({ "protocol": protocol, "lb_algorithm": "ROUND_ROBIN", "drain_timeout": self.among([None, None, Some(4)]) })
            }
            Kind::Member => {
                let subnet = self.among([None, None, Some(&self.fixtures.vip_subnet), Some(&self.fixtures.far_subnet)]);
                json!({ "address": member_address(self.among([1, 2, 3, 4, 5, 6])), "protocol_port": 8000, "subnet_id": subnet })
            }
            Kind::Monitor => {
                json!({ "type": self.among(["TCP", "TCP", "PING"]), "delay": 5, "timeout": 1, "max_retries": 1 })
            }
            Kind::Policy => json!({ "action": "REJECT", "position": self.among([None, Some(1)]) }),
            Kind::Rule => json!({ "type": "PATH", "compare_type": "CONTAINS" }),
            Kind::Catalog(entry) => self.new_entry(entry),
        };
        if let Some(body) = body.as_object_mut().filter(|_| self.varies_settings) {
            self.vary_new(kind, body);
        }
        // A rule has no name, so its value stands in for one.
        if kind == Kind::Rule {
            body["value"] = json!(name);
        }
        let edit = Edit::Add { name: name.clone(), kind, parent: parent.cloned(), settings: object(body.clone()) };
        if kind != Kind::Rule {
            body["name"] = json!(name);
        }
        (name, body, edit)
    }

    fn changes(&mut self, shown: &Shown) -> Value {
        if self.varies_settings && self.among([true, true, false]) {
            return self.any_settings(shown.kind, &shown.view);
        }
        match shown.kind {
            Kind::LoadBalancer => json!({ "tags": [self.among(["red", "green", "blue"])] }),
            Kind::Listener => json!({ "connection_limit": self.among([None, Some(1000), Some(1001)]) }),
            Kind::Pool => json!({ "lb_algorithm": self.among(["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP"]) }),
            Kind::Member => json!({ "weight": self.among([None, Some(0), Some(2), Some(7)]) }),
            Kind::Monitor => json!({ "delay": self.among([3, 5, 9]) }),
            Kind::Policy => json!({ "position": self.among([1, 2, 9]) }),
            Kind::Rule => json!({ "invert": self.among([true, false]) }),
            Kind::Catalog(entry) => self.new_entry(entry),
        }
    }

    fn create_load_balancer(&mut self, with_tree: bool) -> Call {
        let (name, mut body, edit) = self.new_resource(Kind::LoadBalancer, None);
        let mut edits = vec![edit];
        if let Some(offset) = self.among([None, Some(1), Some(2), Some(3)]) {
            body["vip_address"] = json!(VIP_RANGE.hosts().nth(offset));
            edits.push(Edit::MayFail(409));
        }
        if with_tree {
            let (listener_name, mut listener, add_listener) = self.new_resource(Kind::Listener, Some(&name));
            let (pool_name, mut pool, add_pool) = self.new_resource(Kind::Pool, Some(&name));
            let (_, member, add_member) = self.new_resource(Kind::Member, Some(&pool_name));
            pool["members"] = json!([member]);
            listener["default_pool"] = pool;
            body["listeners"] = json!([listener]);
            edits.extend([add_listener, add_pool, add_member, Edit::Bind { listener: listener_name, pool: pool_name }]);
        }
        post(Kind::LoadBalancer, "", body, edits, None)
    }

    pub fn create_load_balancer_at(mut self, vip: std::net::IpAddr) -> Call {
        let (_, mut body, add) = self.new_resource(Kind::LoadBalancer, None);
        body["vip_address"] = json!(vip);
        post(Kind::LoadBalancer, "", body, vec![add, Edit::MayFail(409)], None)
    }

    /// It needs all that a host can lack.
    pub fn create_udp_load_balancer(mut self) -> Call {
        let (name, mut body, add) = self.new_resource(Kind::LoadBalancer, None);
        let settings = object(json!({ "name": format!("udp-{name}"), "protocol": "UDP", "protocol_port": PORTS[0] }));
        body["listeners"] = json!([settings]);
        let listener = Edit::Add { name: format!("udp-{name}"), kind: Kind::Listener, parent: Some(name), settings };
        post(Kind::LoadBalancer, "", body, vec![add, listener], None)
    }

    fn create(&mut self, kind: Kind, (parent, shown): Target) -> Call {
        let (_, mut body, edit) = self.new_resource(kind, Some(parent));
        if !matches!(kind, Kind::Member | Kind::Rule) {
            body[format!("{}_id", shown.kind.singular())] = json!(shown.id);
        }
        post(kind, &shown.id, body, vec![edit], self.root_id(shown))
    }

    /// On a load balancer, or on a listener that then gets it as its default.
    fn create_pool(&mut self, target @ (listener, shown): Target<'a>) -> Option<Call> {
        if shown.kind == Kind::LoadBalancer {
            return Some(self.create(Kind::Pool, target));
        }
        self.protocol = shown.text("protocol");
        let (pool, mut body, edit) = self.new_resource(Kind::Pool, Some(shown.parent.as_ref()?));
        body["listener_id"] = json!(shown.id);
        Some(post(
            Kind::Pool,
            "",
            body,
            vec![edit, Edit::Bind { listener: listener.clone(), pool }],
            self.root_id(shown),
        ))
    }

    /// With one rule. It rejects, or leads to a pool of its load balancer.
    fn create_policy(&mut self, (listener, shown): Target) -> Call {
        let (policy, mut body, add_policy) = self.new_resource(Kind::Policy, Some(listener));
        let (_, mut rule, mut add_rule) = self.new_resource(Kind::Rule, Some(&policy));
        // Where TLS is passed through, only `CreateRoute` makes a policy that is accepted.
        if let (Edit::Add { settings, .. }, "HTTPS") = (&mut add_rule, shown.text("protocol")) {
            rule["type"] = json!("PATH");
            rule["key"] = Value::Null;
            *settings = object(rule.clone());
        }
        (body["listener_id"], body["rules"]) = (json!(shown.id), json!([rule]));
        let mut edits = vec![add_policy, add_rule];
        if let Some((name, pool)) =
            self.audit.of_kind(Kind::Pool).filter(|(_, pool)| pool.root == shown.root).nth(self.knob % 3)
        {
            (body["action"], body["redirect_pool_id"]) = (json!("REDIRECT_TO_POOL"), json!(pool.id));
            edits.push(Edit::Set(policy, object(json!({ "action": body["action"], "redirect_pool_id": name }))));
        }
        post(Kind::Policy, "", body, edits, self.root_id(shown))
    }

    pub fn update(&self, (name, shown): Target, changes: Value) -> Call {
        let id = &shown.id;
        Call {
            method: "PUT",
            path: self.path(shown),
            action: update_action(shown.kind, id, &changes),
            subject: self.root_id(shown),
            may_stop_traffic: shown.kind <= Kind::Listener && changes["admin_state_up"] == false,
            body: json!({ shown.kind.singular(): changes }),
            edits: vec![Edit::Set(name.clone(), object(changes))],
            ..Call::default()
        }
    }

    /// Mostly a pool of the same load balancer; sometimes another's, or none.
    fn set_default_pool(&mut self, listener @ (name, shown): Target) -> Call {
        let anywhere = self.among([false, false, false, true]);
        let pools: Vec<Target> =
            self.audit.of_kind(Kind::Pool).filter(|(_, pool)| anywhere || pool.root == shown.root).collect();
        let pool = pools.get(self.knob % (pools.len() + 1));
        let edit = Edit::Set(name.clone(), object(json!({ "default_pool_id": pool.map(|(name, _)| name) })));
        Call {
            edits: vec![edit],
            ..self.update(listener, json!({ "default_pool_id": pool.map(|(_, pool)| &pool.id) }))
        }
    }

    fn replace_members(&mut self, (pool, shown): Target) -> Call {
        let mut members = Vec::new();
        for last_byte in 1..=5 {
            if let Some(weight) = self.among([None, None, Some(1), Some(3)]) {
                let (name, ..) = self.new_resource(Kind::Member, None);
                let member = json!({ "name": name, "address": member_address(last_byte), "protocol_port": 8000, "weight": weight });
                members.push((name, object(member)));
            }
        }
        let body = json!({ "members": members.iter().map(|(_, member)| member).collect::<Vec<_>>() });
        Call {
            method: "PUT",
            path: Kind::Member.path(&shown.id),
            action: Some(Action::SetMembers { pool: parse(&shown.id), request: request(&body), additive_only: false }),
            body,
            edits: vec![Edit::ReplaceMembers { pool: pool.clone(), members }],
            subject: self.root_id(shown),
            ..Call::default()
        }
    }

    pub fn delete(&self, (name, shown): Target, cascade: bool) -> Call {
        Call {
            method: "DELETE",
            path: format!("{}?cascade={cascade}", self.path(shown)),
            body: Value::Null,
            action: delete_action(shown.kind, &shown.id, cascade),
            edits: vec![Edit::Remove { name: name.clone(), cascade }],
            subject: self.root_id(shown),
            may_stop_traffic: shown.kind <= Kind::Listener,
            ..Call::default()
        }
    }

    /// A good change with a bad field after it, none of which may take effect.
    fn bad_input(&mut self) -> Option<Call> {
        let target = self.choose(|_| true)?;
        let mut changes = self.changes(target.1);
        changes["colour"] = json!("red");
        Some(Call { edits: vec![Edit::Invalid], ..self.update(target, changes) })
    }

    /// One command that changes every load balancer.
    fn change_routes(&mut self) -> Call {
        let mut destination = self.among(["198.51.100.0/24", "203.0.113.0/24"]);
        if self.varies_settings {
            // Half of the members are in this one.
            destination = self.among([destination, "192.0.2.0/30"]);
        }
        let routes = vec![json!({ "destination": destination, "nexthop": VIP_RANGE.hosts().next() })];
        let changes = json!({ "host_routes": routes });
        Call {
            method: "PUT",
            path: format!("/network/v2.0/subnets/{}", self.fixtures.vip_subnet),
            action: Some(Action::UpdateSubnet(parse(&self.fixtures.vip_subnet), request(&changes))),
            body: json!({ "subnet": changes }),
            edits: vec![Edit::SetHostRoutes(routes)],
            ..Call::default()
        }
    }

    fn path(&self, shown: &Shown) -> String {
        let parent =
            shown.parent.as_ref().and_then(|parent| self.audit.shown.get(parent)).map_or("", |parent| &parent.id);
        format!("{}/{}", shown.kind.path(parent), shown.id)
    }

    fn root_id(&self, shown: &Shown) -> Option<String> {
        self.audit.shown.get(&shown.root).map(|root| root.id.clone())
    }
}

/// Every address that a member, or its check, is given.
pub fn member_addresses() -> Vec<std::net::IpAddr> {
    (1..=7).map(member_address).chain(FAR_RANGE.hosts().skip(50).take(2)).collect()
}

pub fn member_address(last_byte: u8) -> std::net::IpAddr {
    [192, 0, 2, last_byte].into()
}
