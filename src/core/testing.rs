//! What the core's tests share: a plugin with a store and an agent's link, driven by hand.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::machine::Machine;
use super::model::*;
use super::plugin::*;
use super::protocol::*;
use super::secrets::Vault;
use super::state::{Change, Records, Row, Stored};
use super::time::{Now, Timestamp, Uptime};
use crate::api::{self, Request};

pub const LINK: LinkId = LinkId(0);

pub fn fields(value: Value) -> Fields {
    Fields::from_field(value).unwrap()
}

pub fn request<T: Request>(value: Value) -> Arc<T> {
    api::parse(&fields(value))
}

pub fn committed_id<R>(outcome: CommandOutcome) -> Id<R> {
    let CommandOutcome::Committed(committed) = outcome else { panic!("not committed: {outcome:?}") };
    Id::new(committed.id)
}

pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn at(seconds: u64) -> Now {
    let time = Duration::from_secs(seconds);
    Now { uptime: Uptime(time), wall: Timestamp(0) + time }
}

/// Of a host that can do everything. Its name is one letter, which also gives its tunnel end.
pub fn profile(kind: AgentKind, host: &str) -> AgentProfile {
    AgentProfile {
        capabilities: [Capability::Nftables, Capability::Keepalived].map(|it| it.to_string()).into(),
        tunnel: Some(TunnelEnd::over_link(tunnel_end(host), 1500)),
        ..AgentProfile::new(kind, host.parse().unwrap())
    }
}

pub fn tunnel_end(host: &str) -> std::net::IpAddr {
    [172, 16, 0, host.as_bytes()[0]].into()
}

#[derive(Clone)]
pub struct Rig {
    pub plugin: Plugin,
    pub caller: Caller,
    pub subnet: SubnetId,
    pub seconds: u64,
    pub commits: Vec<Vec<Change>>,
    pub orders: Vec<Arc<Order>>,
    /// The link that each of them went to.
    pub recipients: Vec<LinkId>,
    pub watches: std::collections::BTreeMap<LinkId, Watch>,
}

impl Rig {
    /// A bootstrapped store, with no agent.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let cidr = "10.77.0.0/16".parse().unwrap();
        let caller = Caller::new("tenant".parse().unwrap(), Access::Administer);
        let plugin = start(Records::default(), 0);
        let subnet = BootstrapSettings::subnet_id(cidr);
        let mut rig = Self {
            plugin,
            caller,
            subnet,
            seconds: 0,
            commits: Vec::new(),
            orders: Vec::new(),
            recipients: Vec::new(),
            watches: Default::default(),
        };
        let bootstrap =
            BootstrapSettings { admin_password: PasswordHash(String::new()), cidr, gateway_host: "a".parse().unwrap() };
        rig.run::<Project>(Action::Bootstrap(bootstrap)).unwrap();
        rig
    }

    pub fn with_agent() -> Self {
        let mut rig = Self::new();
        rig.connect(Epoch::default(), Vec::new());
        rig
    }

    /// Starts again from the first `commits` commits.
    pub fn restart_from(&mut self, commits: usize) {
        self.commits.truncate(commits);
        let last: std::collections::BTreeMap<_, _> =
            self.commits.iter().flatten().map(|change| ((change.kind, change.id), &change.json)).collect();
        let rows =
            last.into_iter().filter_map(|((kind, _), json)| Some(Row { kind: kind.0.into(), json: json.clone()? }));
        self.plugin = start(Records::load(rows).unwrap(), 1);
        self.seconds = 0;
        self.step(Input::Tick);
    }

    pub fn step(&mut self, input: Input) -> Vec<Effect> {
        let effects = self.plugin.handle(at(self.seconds), input);
        for effect in &effects {
            match effect {
                Effect::Commit(changes) => self.commits.push(changes.clone()),
                Effect::Send(link, ToAgent::Order(order)) => {
                    self.orders.push(order.clone());
                    self.recipients.push(*link);
                }
                Effect::Send(link, ToAgent::Watch(watch)) => _ = self.watches.insert(*link, watch.clone()),
                _ => {}
            }
        }
        effects
    }

    pub fn say(&mut self, message: ToController) -> Vec<Effect> {
        self.step(Input::Message(LINK, message))
    }

    pub fn connect(&mut self, seen: Epoch, inventory: Vec<InventoryEntry>) {
        self.step(Input::Hello(LINK, None, Hello { profile: profile(AgentKind::LoadBalancer, "a"), seen }));
        self.say(ToController::Inventory(inventory));
    }

    /// Connects the load-balancer agent of the host "a", "b", ... over the link 0, 1, ...
    pub fn join(&mut self, link: u8, inventory: Vec<InventoryEntry>) {
        let profile = profile(AgentKind::LoadBalancer, &char::from(b'a' + link).to_string());
        self.step(Input::Hello(LinkId(link.into()), None, Hello { profile, seen: Epoch::default() }));
        self.step(Input::Message(LinkId(link.into()), ToController::Inventory(inventory)));
    }

    /// Lets time pass, with or without the agent's heartbeats.
    pub fn wait(&mut self, seconds: u64, heartbeats: bool) {
        self.wait_hearing(seconds, if heartbeats { &[0] } else { &[] });
    }

    pub fn wait_hearing(&mut self, seconds: u64, links: &[u64]) {
        for _ in 0..seconds {
            self.seconds += 1;
            for link in links {
                self.step(Input::Message(LinkId(*link), ToController::Heartbeat));
            }
            self.step(Input::Tick);
        }
    }

    pub fn last_order(&self) -> Arc<Order> {
        self.orders.last().unwrap().clone()
    }

    pub fn report(&mut self, order: &Order, outcome: Outcome) {
        self.say(ToController::Report(Report::new(order.id, order.stamp, outcome)));
    }

    /// Answers orders until no more come.
    pub fn apply_all(&mut self) {
        loop {
            let order = self.last_order();
            let count = self.orders.len();
            self.report(&order, if order.spec.is_some() { Outcome::Applied(Vec::new()) } else { Outcome::Removed });
            if self.orders.len() == count {
                return;
            }
        }
    }

    /// Also checks that a refusal commits nothing and sends nothing.
    pub fn run<R>(&mut self, action: Action) -> Result<Id<R>, Refusal> {
        let command = Command::new(self.caller.clone(), action);
        let mut effects = self.step(Input::Command(RequestId(0), command));
        let Some(Effect::Reply(_, result)) =
            effects.extract_if(.., |effect| matches!(effect, Effect::Reply(..))).next()
        else {
            panic!("no reply")
        };
        assert!(result.is_ok() || effects.is_empty(), "{effects:?}");
        result.map(committed_id)
    }

    pub fn load_balancer(&mut self, more: Value) -> LoadBalancerId {
        self.run(Action::CreateLoadBalancer(request(with(json!({ "vip_subnet_id": self.subnet }), more)))).unwrap()
    }

    pub fn listener(&mut self, parent: LoadBalancerId, protocol: &str, port: u16) -> ListenerId {
        self.run(Action::CreateListener(request(
            json!({ "loadbalancer_id": parent, "protocol": protocol, "protocol_port": port }),
        )))
        .unwrap()
    }

    pub fn pool(&mut self, more: Value) -> Result<PoolId, Refusal> {
        self.run(Action::CreatePool(request(with(json!({ "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN" }), more))))
    }

    pub fn records(&self) -> &Records {
        &self.plugin.snapshot().records
    }

    /// `None` once it has vanished.
    pub fn status<R: Stored + Tracked>(&self, id: Id<R>) -> Option<ProvisioningStatus> {
        Some(self.records().get(id)?.status(self.plugin.snapshot()).provisioning)
    }

    pub fn reason<R: Stored + Tracked>(&self, id: Id<R>) -> String {
        self.records().get(id).unwrap().status(self.plugin.snapshot()).reason.unwrap_or_default()
    }
}

fn start(records: Records, seed: u8) -> Plugin {
    let settings = Settings {
        apply_timeout: Duration::from_secs(30),
        agent_down_after: Duration::from_secs(5),
        heartbeat: Duration::from_secs(1),
        strategy: Default::default(),
        default_limits: Limited::ALL.map(|limited| (limited, Limit::default())).into(),
        vault: Vault::new(b"key"),
        in_cloud: false,
        acme_directory: Some("https://ca.example/directory".into()),
        has_dns_servers: true,
        traffic_pace: TrafficPace::default(),
    };
    Plugin::start(records, Arc::new(settings), [seed; 32], at(0))
}

/// The order that the plugin sends for a load balancer made from these fields.
pub fn order_for(tree: Value) -> Arc<Order> {
    let mut rig = Rig::with_agent();
    rig.load_balancer(with(json!({ "vip_address": "10.77.0.80" }), tree));
    rig.last_order()
}

/// A listener on port 80 with a pool of two members, all HTTP unless the fields differ.
pub fn tree(listener: Value, pool: Value) -> Value {
    let members = json!([{ "address": "192.0.2.1", "protocol_port": 8000, "weight": 3 }, { "address": "2001:db8::2", "protocol_port": 8000 }]);
    let pool =
        with(json!({ "name": "pool", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": members }), pool);
    json!({ "listeners": [with(json!({ "protocol": "HTTP", "protocol_port": 80, "default_pool": pool }), listener)] })
}

/// What a host that has applied an order says of it.
pub fn inventory_entry(order: &Order) -> InventoryEntry {
    let report = Report::new(order.id, order.stamp, Outcome::Applied(Vec::new()));
    InventoryEntry {
        report,
        ports: order.spec.iter().flat_map(Spec::held).collect(),
        observation: Observation::default(),
    }
}

/// Makes a flavor, and returns the field with which a load balancer becomes a pair.
pub fn as_pair(rig: &mut Rig) -> Value {
    let data = json!({ "loadbalancer_topology": "ACTIVE_STANDBY" }).to_string();
    let profile = request(json!({ "name": "pair", "provider_name": "haproxy", "flavor_data": data }));
    let profile: Id<Flavor> = rig.run(Action::Flavors(OfferAction::CreateProfile(profile))).unwrap();
    let flavor = request(json!({ "name": "pair", "flavor_profile_id": profile }));
    json!({ "flavor_id": rig.run::<Flavor>(Action::Flavors(OfferAction::Create(flavor))).unwrap() })
}

/// The order for the first copy of a pair.
pub fn pair_order(tree: Value) -> Arc<Order> {
    let mut rig = Rig::with_agent();
    let pair = with(as_pair(&mut rig), json!({ "vip_address": "10.77.0.80" }));
    rig.load_balancer(with(pair, tree));
    rig.last_order()
}
