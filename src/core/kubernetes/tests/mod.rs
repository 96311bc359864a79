mod gateways;
mod routing;
mod services;
mod simulation;

use serde_json::Value;

use super::sample::{load_balancers, subnets};
use super::{Kind, cluster};

/// Of the one load balancer that the objects ask for.
fn assert_snapshot(name: &str, objects: &[(Kind, Value)]) {
    let (wanted, vips) = load_balancers(objects, &subnets()).remove(0);
    let mut entry = wanted.file_entry(&vips);
    cluster::drop_nulls(&mut entry);
    crate::dataplane::tests::assert_snapshot(name, &format!("{entry:#}"));
}
