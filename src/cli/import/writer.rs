//! Sending a load balancer to the destination.

use anyhow::Context;
use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use super::reader::segment;
use super::translation::{Prerequisite, ReservedAddresses, Translation};
use crate::io::openstack::CloudSession;
use crate::io::openstack::Service::LoadBalancer;

pub struct Writer {
    session: CloudSession,
    pub spared: ReservedAddresses,
}

impl Writer {
    /// Octavia would ignore `dry_run` and create, so nothing is sent before a route of lbaasd's own has answered.
    pub async fn new(session: CloudSession) -> anyhow::Result<Self> {
        let reply =
            session.call(LoadBalancer, Method::GET, "/lbaas/orphans", &Value::Null).await.context(super::HERE)?;
        anyhow::ensure!(reply.status != StatusCode::FORBIDDEN, "the destination's account needs the admin role");
        anyhow::ensure!(
            reply.status != StatusCode::NOT_FOUND,
            "the destination is not lbaasd: name that with --to or --state-dir"
        );
        reply.accepted().context(super::HERE)?;
        Ok(Self { session, spared: ReservedAddresses::default() })
    }

    /// The inner error is the destination's refusal. A VIP that turns out to be taken is given up.
    pub async fn create(
        &self,
        translation: &mut Translation,
        needs: &[Prerequisite],
        dry_run: bool,
    ) -> anyhow::Result<Result<(), String>> {
        let path = format!("/lbaas/loadbalancers?verbatim=true&dry_run={dry_run}");
        let mut prerequisites = std::collections::BTreeMap::<&str, Vec<&Value>>::new();
        for need in needs {
            prerequisites.entry(&need.list).or_default().push(&need.body);
        }
        loop {
            let mut body = translation.body.clone();
            (body["prerequisites"], body["spared_addresses"]) =
                (json!(prerequisites), json!(self.spared.around(translation)));
            let body = json!({ "loadbalancer": body });
            let reply = self.session.call(LoadBalancer, Method::POST, &path, &body).await.context(super::HERE)?;
            match translation.vip_named_in(&reply.message()).filter(|_| reply.status == StatusCode::CONFLICT) {
                _ if reply.status.is_success() => return Ok(Ok(())),
                None => return Ok(Err(reply.message())),
                Some(address) => {
                    translation.changes.push(format!("{address} is taken, so it gets another address"));
                    translation.give_up(address);
                }
            }
        }
    }

    pub async fn load_balancer(&self, id: &str) -> anyhow::Result<Value> {
        let path = format!("/lbaas/loadbalancers/{}", segment(id)?);
        let reply = self.session.call(LoadBalancer, Method::GET, &path, &Value::Null).await;
        Ok(reply.and_then(|reply| reply.accepted()).context(super::HERE)?["loadbalancer"].clone())
    }
}
