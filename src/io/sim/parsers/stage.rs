//! The one small deployment that the inputs speak of.

use std::sync::{Arc, LazyLock};

use lbaasd_core::lease::FencingToken;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Effect, Input, LinkId, Plugin, Tracked};
use lbaasd_core::protocol::*;
use lbaasd_core::state::{Change, Records};
use lbaasd_core::testing::{Rig, as_pair, profile, tree, with};
use lbaasd_core::time::Timestamp;
use serde_json::json;

use crate::io::clock::Clock;
use crate::io::controller::Controller;
use crate::io::store::{CommitError, Store};

pub const L2_LINK: LinkId = LinkId(9);

pub struct Stage {
    /// Two hosts, with a load balancer that serves and a pair that is still pending.
    pub rig: Rig,
    /// Of the one that serves.
    pub order: Arc<Order>,
    pub wiring: Wiring,
}

pub static STAGE: LazyLock<Stage> = LazyLock::new(|| {
    let mut rig = Rig::with_agent();
    rig.step(Input::Hello(L2_LINK, None, hello(AgentKind::L2)));
    let rules = json!([{ "type": "PATH", "compare_type": "STARTS_WITH", "value": "/a" }]);
    let listener = json!({ "access_log": true, "l7policies": [{ "action": "REJECT", "rules": rules }] });
    let monitor = |kind| json!({ "healthmonitor": { "type": kind, "delay": 5, "timeout": 3, "max_retries": 2 } });
    rig.load_balancer(with(tree(listener, monitor("HTTP")), json!({ "name": "web", "tags": ["a", "b"] })));
    rig.apply_all();
    let order = rig.last_order();
    rig.join(1, Vec::new());
    let pair = as_pair(&mut rig);
    let udp = json!({ "protocol": "UDP" });
    rig.load_balancer(with(tree(udp.clone(), with(udp, monitor("UDP-CONNECT"))), pair));
    let effects = rig.step(Input::Message(L2_LINK, ToController::PortsUp(Default::default())));
    let wiring = effects.into_iter().find_map(|effect| match effect {
        Effect::Send(_, ToAgent::Wiring(wiring)) => Some(wiring),
        _ => None,
    });
    Stage { rig, order, wiring: wiring.unwrap() }
});

impl Stage {
    pub fn proxy(&self) -> &ProxySpec {
        &self.order.spec.as_ref().unwrap().proxy
    }

    pub fn listener(&self) -> ListenerId {
        *self.proxy().listeners.keys().next().unwrap()
    }

    pub fn members(&self) -> impl Iterator<Item = &MemberId> {
        self.proxy().pools.values().flat_map(|pool| pool.members.keys())
    }
}

pub fn hello(kind: AgentKind) -> Hello {
    Hello { profile: profile(kind, "a"), seen: Epoch::default() }
}

/// What the API works out when it is asked.
pub fn read_everything(plugin: &Plugin) {
    let snapshot = plugin.snapshot();
    for load_balancer in snapshot.records.all::<LoadBalancer>() {
        let id = load_balancer.id;
        _ = (snapshot.explain(load_balancer, Timestamp(0)), snapshot.history(id), snapshot.reloads(load_balancer));
        _ = (load_balancer.operating_status(snapshot), snapshot.load_balancer_statistics(id));
    }
    for member in snapshot.records.all() {
        _ = snapshot.member_statistics(member);
    }
}

/// Takes every commit, and keeps none.
struct Forgetful(Records);

impl Store for Forgetful {
    async fn load(&mut self, _: Option<FencingToken>) -> anyhow::Result<Records> {
        Ok(self.0.clone())
    }

    async fn commit(&mut self, _: Vec<Change>) -> Result<(), CommitError> {
        Ok(())
    }
}

pub fn clock() -> Clock {
    Clock::new(|| Timestamp(0))
}

/// With its loop, which reads do not need.
pub async fn controller(rig: &Rig) -> (Controller, impl Future<Output = anyhow::Result<()>> + use<>) {
    let settings = Arc::unwrap_or_clone(rig.plugin.snapshot().settings.clone());
    let (controller, running) =
        Controller::start(Forgetful(rig.records().clone()), settings, [0; 32], clock()).await.unwrap();
    (controller, running.run())
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}
