//! How clients reach a controller, and what a new store is furnished with for them.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum::body::Body;
use axum::http::Request;
use futures::FutureExt;
use ipnet::{IpNet, Ipv4Net};
use lbaasd_core::api;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Action, BootstrapSettings, Command};
use lbaasd_core::secrets::sample::{REVOCATION_LIST, certificate_with_key};
use lbaasd_core::state::{Records, Stored};
use lbaasd_core::testing::request;
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tower::ServiceExt;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::{NoSubscriber, with_default};

use super::clients::Job;
use crate::io::controller::Controller;
use crate::io::http::{self, Api, Claims, Tokens};
use crate::io::sim::api::{Fixtures, ReadApi};
use crate::io::sim::fakes::LAN;
use crate::io::sim::fakes::process::Process;
use crate::io::sim::model::{TENANT, object};
use crate::io::sim::site::{FAR_RANGE, FIXED_SECRET, KEY, SECOND_VIP_RANGE, VIP_RANGE, host_name};

/// The default network's, when the VIPs are on a LAN.
const UNUSED_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(10, 99, 0, 0), 26));

#[derive(Clone)]
pub struct Account {
    pub token: String,
    pub caller: Caller,
}

/// How clients reach a controller that is up.
#[derive(Clone)]
pub struct ApiClient {
    pub controller: Controller,
    pub router: Router,
    pub admin: Account,
    /// A member of another project.
    pub tenant: Account,
    pub jobs: mpsc::UnboundedSender<Job>,
    pub fixtures: Fixtures,
}

impl ApiClient {
    /// It may be cut short at any point, and then goes on from there.
    pub async fn furnish(
        controller: &Controller,
        process: &Process,
        jobs: mpsc::UnboundedSender<Job>,
        is_on_lan: bool,
    ) -> anyhow::Result<Self> {
        let store = FixtureBuilder(controller);
        let snapshot = controller.snapshot().context("not loaded")?;
        ensure!(snapshot.check_start().is_ok(), "the controller would refuse its own store");
        if snapshot.needs_bootstrap() {
            let gateway_host = host_name(0).parse().map_err(anyhow::Error::msg)?;
            store
                .execute(Action::Bootstrap(BootstrapSettings {
                    admin_password: PasswordHash(String::new()),
                    cidr: if is_on_lan { UNUSED_RANGE } else { VIP_RANGE },
                    gateway_host,
                }))
                .await?;
        }
        let project: Id<Project> = store.named(TENANT, json!({}), Action::CreateProject).await?;
        let user: Id<User> = store.named(TENANT, json!({}), |user| Action::CreateUser(user, None)).await?;
        let near = BootstrapSettings::network_id(VIP_RANGE);
        if is_on_lan {
            // With the ids that the default network would have had, so that the rest need not tell them apart.
            let network = json!({ "id": near, "provider:network_type": "flat", "provider:physical_network": LAN });
            let _: NetworkId = store.named(LAN, network, Action::CreateNetwork).await?;
            let subnet =
                json!({ "id": BootstrapSettings::subnet_id(VIP_RANGE), "network_id": near, "cidr": VIP_RANGE });
            let _: SubnetId = store.named(LAN, subnet, Action::CreateSubnet).await?;
        }
        if store.records()?.caller(user, project).is_none() {
            store.execute(Action::UpdateNetwork(near, request(json!({ "shared": true })))).await?;
            store.execute(Action::SetRole { user, project, role: store.find("member")?, granted: true }).await?;
        }
        let far: NetworkId =
            store.named("far", json!({ "shared": true, "router:external": true }), Action::CreateNetwork).await?;
        let subnet = |name, network, cidr: String| {
            store.named(name, json!({ "network_id": network, "cidr": cidr }), Action::CreateSubnet)
        };
        let (far_subnet, second_vip_subnet): (SubnetId, SubnetId) =
            (subnet("far", far, FAR_RANGE.to_string()).await?, subnet("second", near, SECOND_VIP_RANGE.into()).await?);
        let owner = ProjectId::from(project.uuid());
        let payload = certificate_with_key(0)? + REVOCATION_LIST;
        let secret = json!({ "payload": payload, "payload_content_type": "text/plain", "project_id": owner });
        let certificate: Id<Secret> = store.named(FIXED_SECRET, secret, Action::CreateSecret).await?;

        let tokens = Tokens::new(&KEY, Duration::ZERO)?;
        let account = |name| store.account(store.find(name)?, store.find(name)?, None);
        Ok(Self {
            admin: account("admin")?,
            tenant: account(TENANT)?,
            controller: controller.clone(),
            router: http::router_with_shared_routes(
                Api::new(controller.clone(), tokens, process.clock(), process.seed(), None).without_threads(),
            ),
            jobs,
            fixtures: Fixtures {
                vip_subnet: BootstrapSettings::subnet_id(VIP_RANGE).to_string(),
                second_vip_subnet: second_vip_subnet.to_string(),
                far_subnet: far_subnet.to_string(),
                far_network: far.to_string(),
                tenant_project: owner.to_string(),
                certificate: certificate.to_string(),
                has_real_peers: false,
            },
        })
    }

    pub async fn request(&self, who: &Account, method: &str, path: &str, body: String) -> anyhow::Result<(u16, Value)> {
        self.send(who, Request::builder().method(method).uri(path), body).await
    }

    pub async fn send(
        &self,
        who: &Account,
        head: axum::http::request::Builder,
        body: String,
    ) -> anyhow::Result<(u16, Value)> {
        let request = head.header("x-auth-token", &who.token).body(Body::from(body))?;
        let response = self.router.clone().oneshot(request).await?;
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    pub fn account_of(&self, credential: &ApplicationCredential) -> anyhow::Result<Account> {
        FixtureBuilder(&self.controller).account(credential.user, credential.project, Some(credential.id))
    }

    pub fn v1_load_balancers(&self) -> BTreeSet<LoadBalancerId> {
        let snapshot = self.controller.snapshot();
        let all = snapshot.iter().flat_map(|snapshot| snapshot.records.all::<LoadBalancer>());
        all.filter(|it| it.family == ApiFamily::V1).map(|it| it.id).collect()
    }
}

impl ReadApi for ApiClient {
    /// Reads are served from a snapshot and never wait, so the simulation can stand still for one.
    fn get(&self, path: &str, key: &str) -> anyhow::Result<Value> {
        let read = || self.request(&self.admin, "GET", path, String::new()).now_or_never();
        // A trace leaves these reads out.
        let is_traced = LevelFilter::current() != LevelFilter::OFF;
        let reply = if is_traced { with_default(NoSubscriber::new(), read) } else { read() };
        let (status, mut body) = reply.context("a read waited")??;
        ensure!(status == 200, "GET {path} answered {status}: {body}");
        Ok(body[key].take())
    }
}

struct FixtureBuilder<'a>(&'a Controller);

impl FixtureBuilder<'_> {
    fn records(&self) -> anyhow::Result<Records> {
        self.0.snapshot().map(|snapshot| snapshot.records.clone()).context("not loaded")
    }

    async fn execute(&self, action: Action) -> anyhow::Result<uuid::Uuid> {
        // So that a record can be given its id.
        Ok(self.0.commit(Command { verbatim: true, ..Command::internal(action) }).await?.id)
    }

    fn account(
        &self,
        user: Id<User>,
        project: Id<Project>,
        credential: Option<Id<ApplicationCredential>>,
    ) -> anyhow::Result<Account> {
        let (issued_at, expires_at) = (Timestamp(0), Timestamp(i64::MAX));
        let claims = Claims { user, project: Some(project), credential, issued_at, expires_at, stamp: None };
        let caller = claims.caller(&self.records()?).context("no role")?;
        Ok(Account { token: Tokens::new(&KEY, Duration::ZERO)?.issue(&claims), caller })
    }

    fn find<R: Stored>(&self, name: &str) -> anyhow::Result<Id<R>> {
        let is_named = |record: &Value| record["name"] == name || record["common"]["name"] == name;
        self.records()?.all::<R>().find(|record| is_named(&json!(record))).map(R::id).context("missing")
    }

    /// The record of this name, which is made from `fields` if there is none.
    async fn named<R: Stored, T: api::Request>(
        &self,
        name: &str,
        mut fields: Value,
        create: fn(Arc<T>) -> Action,
    ) -> anyhow::Result<Id<R>> {
        self.records()?;
        if let Ok(id) = self.find(name) {
            return Ok(id);
        }
        fields["name"] = json!(name);
        self.execute(create(api::parse_verbatim(&object(fields).into()))).await.map(Id::new)
    }
}
