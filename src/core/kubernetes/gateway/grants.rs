//! Whether an object may refer to one in another namespace.

use super::objects::{GROUP, Granted, Grantee};
use crate::kubernetes::cluster::{Cluster, Kind};
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::objects::Key;

/// The referring object is one of the Gateway API's, and the other is a Service or a Secret.
pub fn check(cluster: &Cluster, (from, namespace): (Kind, &str), (to, key): (Kind, &Key)) -> Result<(), Problem> {
    let is_from = |it: &Grantee| it.group == GROUP && it.kind == from.as_str() && it.namespace == namespace;
    let is_to = |it: &Granted| {
        it.group.is_empty() && it.kind == to.as_str() && it.name.as_ref().is_none_or(|name| *name == key.name)
    };
    let mut grants =
        cluster.grants.range(Key::new(&key.namespace, "")..).take_while(|(it, _)| it.namespace == key.namespace);
    if namespace == key.namespace
        || grants.any(|(_, it)| it.spec.from.iter().any(is_from) && it.spec.to.iter().any(is_to))
    {
        return Ok(());
    }
    let message = format!("No ReferenceGrant lets a {from} in the namespace {namespace} use the {to} {key}.");
    Err(Problem::new("RefNotPermitted", message))
}
