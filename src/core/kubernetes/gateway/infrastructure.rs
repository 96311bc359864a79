//! What a Gateway asks of its load balancer as a whole: its annotations and its addresses.

use std::net::IpAddr;

use super::status::{IP_ADDRESS, published};
use super::{Gateway, INVALID_PARAMETERS, class_of, why_class_is_invalid};
use crate::kubernetes::addresses::AddressRequest;
use crate::kubernetes::annotations::Annotations;
use crate::kubernetes::cluster::{Cluster, Object};
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::objects::IpFamily;

pub fn annotations_of(gateway: &Object<Gateway>, cluster: &Cluster) -> Result<Annotations, Problem> {
    let invalid = |message: &str| Problem::new(INVALID_PARAMETERS, message);
    if let Some(problem) = class_of(gateway, cluster).and_then(|class| why_class_is_invalid(class)) {
        return Err(problem);
    }
    if gateway.spec.infrastructure.parameters_ref.is_some() {
        return Err(invalid("The Gateway has a 'parametersRef', but lbaasd takes its settings from annotations."));
    }
    let mut all = gateway.metadata.annotations.clone();
    all.extend(gateway.spec.infrastructure.annotations.clone());
    let annotations = Annotations::read(&all).map_err(|problem| invalid(&problem.message))?;
    if annotations.forwarding.is_some() || annotations.proxy_protocol.is_some() {
        return Err(invalid(
            "The annotations lbaasd.io/forwarding and lbaasd.io/proxy-protocol are only for Services.",
        ));
    }
    Ok(annotations)
}

pub fn address_request(
    gateway: &Gateway,
    Annotations { subnet, mut addresses, .. }: Annotations,
) -> Result<AddressRequest, Problem> {
    for given in &gateway.spec.addresses {
        let unsupported =
            || Problem::new("UnsupportedAddress", format!("The address '{:.80}' must be an IPAddress.", given.value));
        if given.kind.as_ref().is_some_and(|kind| kind != IP_ADDRESS) {
            return Err(unsupported());
        }
        // With no value it asks for any.
        if !given.value.is_empty() {
            let address: IpAddr = given.value.parse().map_err(|_| unsupported())?;
            addresses.extend(Some(address).filter(|it| !addresses.contains(it)));
        }
    }
    let families =
        IpFamily::ALL.into_iter().filter(|family| addresses.iter().any(|it| IpFamily::of(*it) == *family)).collect();
    Ok(AddressRequest { subnet, families, needs_all_families: true, addresses, published: published(gateway) })
}
