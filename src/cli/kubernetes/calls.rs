//! Carries the controller's calls to lbaasd's API.

use axum::http::StatusCode;
use lbaasd_core::kubernetes::{Answer, Call, Listing, LoadBalancerView, Reference, Vip, Wanted};
use lbaasd_core::model::{LoadBalancerId, ProvisioningStatus};
use serde_json::Value;

use crate::cli::client::{Client, view_in};
use crate::cli::manifest::{FileError, Part, Plan};
use crate::cli::{Exit, Failure, Outcome};
use crate::io::openstack::Reply;
use crate::io::real::kubernetes::ApiServer;

pub async fn list(client: &Client, tag: String) -> Result<Listing, String> {
    let listing = async {
        Ok(Listing {
            subnets: client.subnets().await?,
            load_balancers: client.tagged(&[tag], &LoadBalancerView::FIELDS).await?,
        })
    };
    listing.await.map_err(|Failure(_, words)| words)
}

pub async fn make(client: &Client, server: &ApiServer, owner: &Reference, call: Call) -> Answer {
    match attempt(client, server, owner, call).await {
        Ok(answer) => answer,
        Err(Failure(Exit::NotFound, _)) => Answer::Absent,
        Err(Failure(Exit::FileError, words)) => Answer::Refused(words),
        Err(Failure(_, words)) => Answer::Failed(words),
    }
}

async fn attempt(client: &Client, server: &ApiServer, owner: &Reference, call: Call) -> Outcome<Answer> {
    Ok(match call {
        Call::Find(tags) => client
            .tagged(&tags, &LoadBalancerView::FIELDS)
            .await?
            .into_iter()
            .next()
            .map_or(Answer::Absent, Answer::Found),
        Call::Show(id) => {
            Answer::Found(with_worst_part(client, client.show_load_balancer(&id.to_string()).await?).await?)
        }
        Call::Create { wanted, vips, key } => {
            let reply =
                client.create_tree(&new_tree(&wanted, &vips)?, Some(&key), false, &LoadBalancerView::FIELDS).await?;
            if Answer::says_key_is_used(&reply.message()) && !reply.status.is_success() {
                return Ok(Answer::KeyUsed);
            }
            let view: LoadBalancerView = view_in(accepted(&reply)?, "loadbalancer")?;
            tracing::info!("{owner}: made the load balancer {}", view.id);
            Answer::Found(view)
        }
        Call::TryCreate { wanted, vips } => {
            accepted(&client.create_tree(&new_tree(&wanted, &vips)?, None, true, &[]).await?)?;
            Answer::Done
        }
        Call::Update(id, wanted) => update(client, owner, id, &wanted).await?,
        Call::Delete(id) => {
            client.delete_load_balancer(&id.to_string()).await?;
            tracing::info!("{owner}: deleted the load balancer {id}");
            Answer::Done
        }
        Call::CheckOwner if server.uid(owner.kind, &owner.key).await?.as_ref() == Some(&owner.uid) => {
            Answer::OwnerExists
        }
        Call::CheckOwner => Answer::OwnerIsGone,
    })
}

async fn update(client: &Client, owner: &Reference, id: LoadBalancerId, wanted: &Wanted) -> Outcome<Answer> {
    let tree = client.tree(&id.to_string()).await?;
    let present = Part::of_tree(&tree.json, tree.load_balancer.resource.name_or_id());
    let plan = Plan::new(&part(wanted, &[])?, Some(&present)).map_err(refusal)?;
    if plan.diff.is_empty() {
        let worst = tree.worst().provisioning_status;
        let mut view: LoadBalancerView = serde_json::from_value(tree.json).map_err(anyhow::Error::from)?;
        view.provisioning_status = worst;
        return Ok(Answer::Found(view));
    }
    let reply = client.send_tree(&plan.body, Some(&tree.load_balancer), false).await?;
    if reply.status == StatusCode::PRECONDITION_FAILED {
        return Ok(Answer::Changed);
    }
    let view = view_in(accepted(&reply)?, "loadbalancer")?;
    tracing::debug!("{owner}: {}", plan.diff.join("; "));
    Ok(Answer::Found(view))
}

/// A load balancer stays ACTIVE when its host refuses one part, and then has a reason.
async fn with_worst_part(client: &Client, mut view: LoadBalancerView) -> Outcome<LoadBalancerView> {
    if view.provisioning_status == ProvisioningStatus::Active && view.status_reason.is_some() {
        let worst = client.tree(&view.id.to_string()).await?.worst().provisioning_status;
        view.provisioning_status = worst;
    }
    Ok(view)
}

fn new_tree(wanted: &Wanted, vips: &[Vip]) -> Outcome<Value> {
    Ok(Plan::new(&part(wanted, vips)?, None).map_err(refusal)?.body)
}

fn part(wanted: &Wanted, vips: &[Vip]) -> Outcome<Part> {
    let certificate = |name: &str| {
        wanted.certificate(name).map(|pem| pem.reveal().to_vec()).ok_or(std::io::ErrorKind::NotFound.into())
    };
    Part::of_entry(wanted.file_entry(vips), &certificate).map_err(refusal)
}

fn refusal(error: FileError) -> Failure {
    Failure(Exit::FileError, error.words)
}

/// A write that is answered with 404 may lack its subnet, so that is a refusal too.
fn accepted(reply: &Reply) -> Outcome<&Reply> {
    match reply.status {
        status if status.is_success() => Ok(reply),
        StatusCode::UNAUTHORIZED | StatusCode::REQUEST_TIMEOUT => Err(reply.unexpected().into()),
        _ => Err(Failure(Exit::FileError, reply.message())),
    }
}

#[cfg(test)]
mod tests {
    use lbaasd_core::kubernetes::sample::{Dice, load_balancers, subnets};
    use lbaasd_core::model::LoadBalancer;
    use lbaasd_core::plugin::Action;
    use lbaasd_core::testing::{Rig, request};
    use serde_json::json;

    use super::*;

    /// One refusal would keep a Gateway from following any of its routes.
    #[test]
    fn lbaasd_takes_whatever_a_cluster_asks_for() {
        let mut empty = Rig::with_agent();
        let network = empty.run::<lbaasd_core::model::Network>(Action::CreateNetwork(request(json!({})))).unwrap();
        let mut subnets = subnets();
        subnets.truncate(2);
        for subnet in &mut subnets {
            let version = if subnet.cidr.addr().is_ipv4() { 4 } else { 6 };
            let pool = json!([{ "start": subnet.cidr.hosts().nth(100), "end": subnet.cidr.hosts().nth(200) }]);
            let fields =
                json!({ "network_id": network, "cidr": subnet.cidr, "ip_version": version, "allocation_pools": pool });
            subnet.id = empty.run(Action::CreateSubnet(request(fields))).unwrap();
        }
        let mut count = 0;
        for seed in 0..300 {
            for (wanted, vips) in load_balancers(&Dice::new(seed).awkward_cluster(), &subnets) {
                let body = new_tree(&wanted, &vips).unwrap_or_else(|Failure(_, words)| panic!("seed {seed}: {words}"));
                let outcome = empty.clone().run::<LoadBalancer>(Action::CreateLoadBalancer(request(body)));
                assert_eq!(outcome.err().map(|it| it.to_string()), None, "seed {seed}");
                count += 1;
            }
        }
        assert!(count > 450, "{count}");
    }
}
